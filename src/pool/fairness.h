/* Policy: which route gets the next slot while max_total is reached. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

#include "pool/limits.h"

/* Longer than a handshake, so that a slot which moves after this is worth the one that it costs. */
#define LONG_WAIT SECOND

/* A route's place in line. Zeroed is not in line. */
struct claim {
    struct claim_list *list;
    unsigned size; /* the route's connections */
    mono_t since;  /* when its oldest waiter came */
    TAILQ_ENTRY(claim) link;
};

struct fairness {
    TAILQ_HEAD(claim_list, claim) shut_out, others; /* the routes with no connection go first */
};

static inline void fairness_leave(struct claim *claim)
{
    if (claim->list)
        TAILQ_REMOVE(claim->list, claim, link);
    claim->list = NULL;
}

/* Joins the line at the back. A claim that is already in line keeps its place. */
static inline void fairness_join(struct fairness *fairness, struct claim *claim, unsigned size,
                                 mono_t since)
{
    struct claim_list *list = size == 0 ? &fairness->shut_out : &fairness->others;
    if (claim->list != list) {
        fairness_leave(claim);
        TAILQ_INSERT_TAIL(list, claim, link);
    }
    *claim = (struct claim){list, size, since, claim->link};
}

static inline struct claim *fairness_next(const struct fairness *fairness)
{
    return TAILQ_FIRST(TAILQ_EMPTY(&fairness->shut_out) ? &fairness->others : &fairness->shut_out);
}

/* Whether it wins a free connection's slot from a route with this size and oldest waiter. */
static inline bool fairness_wins(const struct claim *claim, unsigned size, mono_t since, mono_t now)
{
    /* Each move costs a handshake, so equal shares stay as they are unless one route is stuck. */
    return claim->size == 0 || claim->size + 2 <= size ||
           (claim->since < since && now - claim->since >= LONG_WAIT);
}
