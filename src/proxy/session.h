/* The life of a client: takes it from state to state, reads its requests in turn, and ends it. */
#pragma once

#include "proxy/client.h"

/* Takes an accepted socket. A client that may not come in is told so, and no more. */
void session_start(struct proxy_listener *, int fd, const union address *);
/* Applies a reload to it. */
void session_reconfigure(struct client *);
/* Ends it where it stands, and frees the client. */
void session_end(struct client *);
