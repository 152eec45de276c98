/*
 * The head of a request as the upstream is to get it, in no protocol's syntax. It owns its bytes,
 * so it outlasts the app's input and can be sent again. End-to-end fields keep their case, order
 * and repeats.
 */
#pragma once

#include "http/packed_fields.h"
#include "http/url.h"

struct request_changes {
    struct slice path; /* empty, or starting at "?", where the URL had none */
    struct slice host;
    struct slice via; /* our entry, or empty for none */
    bool upgrade;     /* pass Upgrade on */
    bool from_http2;

    /* If set: a Destination on http://`way_in`, or on this endpoint's host, becomes https://`host`.
     */
    const struct endpoint *hide_tls_of;
    struct slice way_in;
};

struct request {
    struct buf packed; /* the method, the path, and then the fields */
    uint32_t method_len, path_len;
    enum framing framing;
    bool upgrade;
    bool from_http2;     /* its cookies may then be in several fields */
    bool takes_trailers; /* the app said so, in TE */
    /* The app's Connection if that says only keep-alive, as a signature may cover it; else "". */
    char keep_alive[sizeof("keep-alive")];
};

/* `packed` must be an empty buffer. The caller clears it afterwards. */
void request_init(struct request *, const struct head *, const struct request_changes *);

static inline struct slice request_method(const struct request *request)
{
    return slice_first(buf_slice(&request->packed), request->method_len);
}

/* With its query. It starts with "/", or is "*". */
static inline struct slice request_path(const struct request *request)
{
    return slice_first(slice_from(buf_slice(&request->packed), request->method_len),
                       request->path_len);
}

/* For packed_field_next(). Host is always among them. */
static inline struct slice request_fields(const struct request *request)
{
    return slice_from(buf_slice(&request->packed), request->method_len + request->path_len);
}

/* The hops that a TRACE or OPTIONS may still take; -1 for no limit. */
int64_t request_hops_left(const struct head *);
/* Whether it asks for an upgrade that can pass through; one to HTTP/2 can't. */
bool request_upgrades(const struct head *);
