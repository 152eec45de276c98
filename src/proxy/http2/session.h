/* A client that speaks HTTP/2. Each of its streams is the channel of one exchange. */
#pragma once

#include "proxy/client.h"

/* Puts the client in CLIENT_IN_HTTP2. Its input holds the first bytes. */
void http2_start(struct client *);
/* False to wait. When all is over it frees itself, and moves the client on. */
bool http2_step(struct app_session *);
/* After a reload: has the app open a new connection, which is judged by the new rules. */
void http2_reconsider(struct app_session *);
/* Ends it, and its exchanges, where they stand. */
void http2_abort(struct app_session *);
