/* Tells from an app's first bytes which protocol it speaks. */
#pragma once

#include "base/slice.h"

enum protocol {
    PROTOCOL_UNDECIDED,
    PROTOCOL_HTTP1,
    PROTOCOL_HTTP1_TO_PROXY, /* CONNECT, or a whole URL */
    PROTOCOL_OTHER_HTTP,     /* HTTP/2 without TLS, or a request line that lacks its version */
    PROTOCOL_TLS,
    PROTOCOL_OTHER,
};

/* It stays undecided only while the bytes are few, or could become a request line. */
enum protocol protocol_of(struct slice bytes);

/* Whether it is, or may yet become, HTTP without TLS. `scheme: https` lets none of that out. */
static inline bool protocol_is_plain_http(enum protocol protocol)
{
    return protocol != PROTOCOL_TLS && protocol != PROTOCOL_OTHER;
}
