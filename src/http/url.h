/* URLs and request targets. */
#pragma once

#include "base/buf.h"
#include "base/endpoint.h"

struct url {
    bool https;
    struct endpoint endpoint; /* with the scheme's port if none was given */
    struct slice authority;   /* HOST[:PORT] as written */
    struct slice path;        /* with its query, without a fragment; may be empty or start at "?" */
};

/* The parsers return NULL, or a constant phrase that names the fault and quotes no input. */

/* An absolute http:// or https:// URL. The slices point into `text`. */
const char *url_parse(struct url *, struct slice text);
/* The same, but it leaves the authority unread, and `endpoint` unset. */
const char *url_split(struct url *, struct slice text);

/* Appends `text` with each %XX as its byte. Any other "%" stays. */
void url_decode(struct buf *, struct slice text);

static inline uint16_t default_port(bool https)
{
    return https ? 443 : 80;
}

static inline const char *scheme_prefix(bool https)
{
    return https ? "https://" : "http://";
}
