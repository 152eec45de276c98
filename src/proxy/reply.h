/* Responses of keepwarm's own. */
#pragma once

#include "proxy/target.h"

struct reply_style {
    bool keep_alive;
    bool answers_head;
};

/* The time of day, as a Date field gives it. */
struct slice reply_date(struct proxy *);

/* Appends the response that reports a failure to the client's output. `route` may be NULL. */
void reply_write_failure(struct client *, const struct route *, const struct failure *,
                         struct reply_style);

/*
 * Answers a request that goes no further, counts and logs that, and finishes the client. `head`
 * and `target` are NULL if it did not get as far as having them. With a target alone, the
 * answer is a reset.
 */
void reply_refuse(struct client *, const struct head *, const struct target *,
                  const struct failure *);

/* The same for a request whose Max-Forwards has run out. */
void reply_as_last_hop(struct client *, const struct head *, const struct target *);

/* Appends the answer to a CONNECT that has succeeded. */
void reply_write_established(struct client *);
