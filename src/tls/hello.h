/* Reads what a TLS client asks for from its first bytes, without answering it. */
#pragma once

#include "base/endpoint.h"
#include "base/units.h"

/* With its record headers. A longer one is unreadable. */
#define LONGEST_CLIENT_HELLO (64 * KIB)

enum hello_result {
    HELLO_MORE,
    HELLO_DONE,
    HELLO_NOT_TLS,
    HELLO_UNREADABLE, /* it starts as TLS does, but is malformed or too long */
};

struct client_hello {
    struct endpoint server; /* from SNI, with port 0. The host is empty if there is no valid one */
    bool offers_http1;      /* by ALPN, or by offering nothing */
    uint64_t random;        /* some of the bytes that set it apart from every other hello */
};

/* The hello may span several records. It is filled in only with HELLO_DONE. */
enum hello_result client_hello_read(struct slice bytes, struct client_hello *);
