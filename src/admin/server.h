/*
 * The admin endpoint's HTTP/1 server. It bounds the number of connections, the size of a request,
 * and the time that a request and its reply may take. A request's body is read and ignored.
 */
#pragma once

#include "admin/parts.h"
#include "http/message.h"
#include "upstream/upstreams.h"

struct server;

/* Valid until it is answered, or until the handler returns if it is postponed. */
struct admin_request {
    const struct head *head; /* NULL once the handler has returned */
    int fd;
    bool keep_alive;   /* clear it to close the connection after the reply */
    struct buf fields; /* whole lines, for the head of the reply */
};

/* Must call server_reply(), server_reply_in_parts() or server_postpone() before it returns. */
typedef void request_handler(struct admin_request *, void *context);

struct server *server_new(struct upstreams *, request_handler *, void *context);
void server_free(struct server *);

/* Accepts on `fd`, which it owns, in place of any other; -1 is off. Open connections stay. */
void server_listen(struct server *, int fd);

void server_reply(struct admin_request *, unsigned status, struct slice body);
/*
 * Sends a 200, and asks for each part once the last has left. Takes the parts.
 * A reply of one part gets a Content-Length.
 */
void server_reply_in_parts(struct admin_request *, struct parts *);

/* Keeps a request until `event`, which is a constant. */
void server_postpone(struct admin_request *, const char *event);
/* One that is kept for this event, to reply to now; or NULL if no connection waits for it. */
struct admin_request *server_resume(struct server *, const char *event);
