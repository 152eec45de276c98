/* An exchange over HTTP/1: takes the framing off its request, and puts framing on its response. */
#pragma once

#include "proxy/target.h"

/* Puts the client in CLIENT_IN_EXCHANGE, and moves it on when that is over. */
void http1_start_exchange(struct client *, const struct head *, const struct target *);
