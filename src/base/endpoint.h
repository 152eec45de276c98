/* A host and a port. */
#pragma once

#include "base/slice.h"

#define MAX_HOST_LEN 253
/* "https://[HOST]:65535" and a NUL. A name's trailing dot takes the place of the brackets. */
#define ENDPOINT_TEXT_SIZE (MAX_HOST_LEN + 17)

/*
 * A host and port in canonical form, so that equal meanings compare equal. However an address was
 * written, as 127.1, 0x7f000001 or [::ffff:127.0.0.1], it has its usual form here.
 */
struct endpoint {
    uint16_t port;               /* 0 if none was given */
    char host[MAX_HOST_LEN + 1]; /* lower case; no brackets and no trailing dot */
    bool absolute;               /* a name that ended with a dot, so no search list applies */
};

/* The parsers return NULL, or a constant phrase that names the fault and quotes no input. */

/* HOST or HOST:PORT, where an IPv6 address is in brackets. */
const char *endpoint_parse(struct endpoint *, struct slice text);
/* The same for the config file, where a faulty address such as 10.0.0.256 counts as a name. */
const char *endpoint_parse_setting(struct endpoint *, struct slice text);

/* A trailing dot makes no difference here. */
bool endpoint_equal(const struct endpoint *, const struct endpoint *);

/* Writes `prefix`, such as "https://", then HOST with its dot, then :PORT unless that is 0. */
const char *endpoint_format(const struct endpoint *, const char *prefix,
                            char text[ENDPOINT_TEXT_SIZE]);

/* A rule's match may be a network, such as 10.0.0.0/8, or a wildcard. */
static inline bool endpoint_is_network(const struct endpoint *match)
{
    return strchr(match->host, '/') != NULL;
}

static inline bool endpoint_is_one_host(const struct endpoint *match)
{
    return match->host[0] != '*' && !endpoint_is_network(match);
}
