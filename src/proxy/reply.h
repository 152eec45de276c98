/* Responses of keepwarm's own. */
#pragma once

#include "proxy/channel.h"

struct reply_style {
    bool keep_alive;
    bool answers_head;
};

/* The time of day, as a Date field gives it. */
struct slice reply_date(struct proxy *);

/* Writes the whole response that reports a failure. `route` may be NULL. */
void reply_with_failure(struct channel *, const struct route *, const struct failure *,
                        bool answers_head);
/* The same in HTTP/1, for a client that has no channel. */
void reply_write_failure(struct client *, const struct route *, const struct failure *,
                         struct reply_style);

/*
 * Answers a request that goes no further, and counts and logs that. `head` and `target` are NULL if
 * it did not get as far as having them.
 */
void reply_refuse_on(struct channel *, const struct head *, const struct target *,
                     const struct failure *);
/*
 * The same in HTTP/1, and it finishes the client. With a target alone, the answer is a reset.
 */
void reply_refuse(struct client *, const struct head *, const struct target *,
                  const struct failure *);

/* Appends the answer to a CONNECT that has succeeded. */
void reply_write_established(struct client *);
