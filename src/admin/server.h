/*
 * evhttp, with the bounds that it lacks: on the number of connections, on the time that a whole
 * request may take, and on unparsed input. It also rests while descriptors run short.
 */
#pragma once

#include <event2/http.h>

#include "admin/parts.h"
#include "upstream/upstreams.h"

struct server;

/* Must reply, or call server_send_parts() or server_postpone(), before it returns. */
typedef void request_handler(struct server *, struct evhttp_request *, void *context);

struct server *server_new(struct upstreams *, request_handler *, void *context);
void server_free(struct server *);

/* Keeps a request for a later reply. */
void server_postpone(struct server *, struct evhttp_request *);
/* One that was kept for this path, to reply to now; or NULL if no connection waits for that. */
struct evhttp_request *server_resume(struct server *, const char *path);

/* Accepts on `fd`, which it owns, in place of any other; -1 is off. Open connections stay. */
void server_listen(struct server *, int fd);

/* Sends a 200 with `first`, then each further part once the last has left. Takes both. */
void server_send_parts(struct server *, struct evhttp_request *, struct buf *first, struct parts *);
