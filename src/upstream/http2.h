/* The HTTP/2 transport: many transfers on one connection, whose own task reads and writes it. */
#pragma once

#include "upstream/connection.h"

extern const struct transport http2_transport;

struct h2_session *h2_session_new(struct connection *);
/* Says goodbye if it can. NULL is ignored. */
void h2_session_free(struct h2_session *);

/* From the connection's task: reads, then writes. Sets `dead` when the connection ends. */
void h2_session_run(struct h2_session *);

/* How many streams the peer allows; 0 until it has said. */
unsigned h2_session_capacity(const struct h2_session *);

/* Checks that the peer answers within `validate_timeout`, and tells the pool. */
void h2_session_ping(struct h2_session *);
