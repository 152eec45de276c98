/* The retry rule: when a request may be sent a second time. Nothing else decides that. */
#pragma once

#include "config/config.h"
#include "upstream/attempt.h"

/* How often an upstream may turn one request away, unprocessed, while serving no other. */
#define MAX_REFUSALS 3

/* What the rule knows of one request. */
struct replay {
    bool repeatable; /* sending it twice does no harm */
    bool replayed;
    unsigned refusals;
};

/* Whether the policy lets it be sent again even if the upstream may have acted on it. */
bool request_is_repeatable(const struct head *request, enum retry_policy);

/* Why the request must not be sent again after such a loss, or NULL if it may. */
const char *replay_obstacle(const struct call *, enum loss);

/*
 * Whether a call whose attempt has failed gets another, which this counts. If not, the failure
 * gains the reason.
 */
bool replay_decide(struct call *);

/* Whether a failed call is known not to have been acted on, and only its app still has its body. */
bool replay_is_left_to_app(const struct call *);
