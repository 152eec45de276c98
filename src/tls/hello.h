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

#define MOST_HELLO_CODES 256

/* What a hello lists, without GREASE. It is empty if the hello has no such list. */
struct hello_codes {
    uint16_t count;
    uint16_t codes[MOST_HELLO_CODES];
};

struct client_hello {
    struct endpoint server; /* from SNI, with port 0. The host is empty if there is no valid one */
    uint16_t version;       /* the highest that it offers, up to TLS 1.3 */
    struct hello_codes ciphers, groups, signatures;
    bool has_alpn, offers_h2, offers_http11, offers_http10;
    bool offers_encrypt_then_mac; /* as OpenSSL and GnuTLS do, and Java and Go do not */
    uint64_t random;              /* some of the bytes that set it apart from every other hello */
    /*
     * A digest of its ciphers, groups, signatures and ALPN, which tells one TLS stack from another.
     * Versions and extensions are left out, since they change when a client resumes a session.
     */
    uint32_t shape;
};

/* Whether these bytes begin a TLS hello in the format of SSL 2, as Java 6 sends it. */
bool client_hello_is_in_old_format(struct slice bytes);

/* The hello may span several records. It is filled in only with HELLO_DONE. */
enum hello_result client_hello_read(struct slice bytes, struct client_hello *);

static inline bool hello_lists(const struct hello_codes *list, uint16_t code)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->codes[i] == code)
            return true;
    }
    return false;
}
