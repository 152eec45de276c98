/* Hosts, ports and request targets. */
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

struct url {
    bool https;
    struct endpoint endpoint; /* with the scheme's port if none was given */
    struct slice authority;   /* HOST[:PORT] as written */
    struct slice path;        /* with its query, without a fragment; may be empty or start at "?" */
};

/* The parsers return NULL, or a constant phrase that names the fault and quotes no input. */

/* HOST or HOST:PORT, where an IPv6 address is in brackets. */
const char *endpoint_parse(struct endpoint *, struct slice text);
/* The same for the config file, where a faulty address such as 10.0.0.256 counts as a name. */
const char *endpoint_parse_setting(struct endpoint *, struct slice text);
/* An absolute http:// or https:// URL. The slices point into `text`. */
const char *url_parse(struct url *, struct slice text);
/* The same, but it leaves the authority unread, and `endpoint` unset. */
const char *url_split(struct url *, struct slice text);

/* A trailing dot makes no difference here. */
bool endpoint_equal(const struct endpoint *, const struct endpoint *);

/* Writes `prefix` (a scheme and "://", or ""), then HOST with its dot, then :PORT unless it is 0.
 */
const char *endpoint_format(const struct endpoint *, const char *prefix,
                            char text[ENDPOINT_TEXT_SIZE]);

static inline uint16_t default_port(bool https)
{
    return https ? 443 : 80;
}

static inline const char *scheme_prefix(bool https)
{
    return https ? "https://" : "http://";
}
