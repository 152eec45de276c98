/* What both sides of HTTP/2 do with nghttp2 in the same way. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "http/message.h"

/* The most streams on one connection: what one failure may take with it. */
#define H2_MOST_STREAMS 1000
/* How many bytes of frames are made before they are written. */
#define H2_WRITE_BATCH (64 * KIB)

enum h2_side {
    H2_CLIENT,
    H2_SERVER,
};

/*
 * Frees the callbacks. The session opens no window by itself, and checks no message: some versions
 * of nghttp2 end the whole connection over one bad message, or pass over a bad field.
 */
nghttp2_session *h2_session_new(enum h2_side, nghttp2_session_callbacks *, void *context);

/* nghttp2 copies both, and puts the name in lower case. */
static inline nghttp2_nv h2_pair(struct slice name, struct slice value)
{
    return (nghttp2_nv){(uint8_t *)name.ptr, (uint8_t *)value.ptr, name.len, value.len, 0};
}

/* For a field that is no pseudo-header. NULL, or a phrase that names the fault. */
const char *h2_check_field(const struct field *);

/* Takes whole lines, as in a body's last piece. False if none of them is sent. */
bool h2_submit_trailers(nghttp2_session *, int32_t stream_id, struct slice trailers);
