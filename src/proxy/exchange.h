/* One request and its response, between a channel and a call. */
#pragma once

#include "proxy/channel.h"

/* It keeps nothing of `head` or `target`. The channel's `since` is when the request began. */
struct exchange *exchange_start(struct channel *, const struct head *, const struct target *);

/* False to wait. When the exchange is over it frees itself, and ends its channel. */
bool exchange_step(struct exchange *);

/* Ends it where it stands. */
void exchange_abort(struct exchange *);
