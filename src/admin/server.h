/*
 * evhttp, with the bounds that it lacks: on the number of connections, on the time that a whole
 * request may take, and on unparsed input. It also rests while descriptors run short.
 */
#pragma once

#include <event2/http.h>

#include "upstream/upstreams.h"

struct server;

/* Must reply before it returns. */
typedef void request_handler(struct evhttp_request *, void *context);

struct server *server_new(struct upstreams *, request_handler *, void *context);
void server_free(struct server *);

/* Accepts on `fd`, which it owns, in place of any other; -1 is off. Open connections stay. */
void server_listen(struct server *, int fd);
