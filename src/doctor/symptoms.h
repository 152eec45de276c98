/* What one look at a route shows. The monitor looks every second, and whenever somebody asks. */
#pragma once

#include "doctor/tally.h"

/* The calls that are in one phase now. */
struct unfinished {
    unsigned count;
    duration_t total, longest;
};

/* The requests that one limit holds back. */
struct held_back {
    uint64_t joined;  /* began to wait since the last look */
    uint64_t queued;  /* those, and the ones that were waiting then */
    unsigned pending; /* now */
    unsigned limit;   /* its value when it last held one back */
};

/* Why a connection had to give up its place. */
enum crowding {
    CROWDED_OTHERWISE, /* a lowered limit, or too few file descriptors */
    CROWDED_BY_ROUTE,
    CROWDED_BY_TOTAL,
};

/* What outlasts a quiet spell. Zeroed is nothing known. */
struct habits {
    duration_t response_time; /* of the slower of its recent answers */
    bool has_answered;
    unsigned most_leased;
};

/* Zero it before the first look, and keep it for the next. */
struct symptoms {
    const struct route *route;
    struct tally news; /* since the last look */
    struct pool_snapshot pool;
    struct pool_gauges peaks;    /* since the last look */
    struct unfinished waiting;   /* for a connection */
    struct unfinished answering; /* waiting for the head of the response */
    struct held_back at_route_max, at_total_max;

    /* The upstream has had calls for this long, and has answered none of them. */
    duration_t silence;
    uint64_t unanswered;
    bool stalled; /* it may be hanging, so a larger pool may not help */
    bool hanging; /* for so long, or at such a cost, that it is not merely slow */
    bool stuck;   /* requests are pending, and no connection has come free for as long as a hang */

    /* Answers that needed a new connection only because an earlier one was closed. */
    uint64_t reopened;
    enum close_reason usual_close; /* the commonest reason for those closes */
    enum crowding crowding;        /* at the latest eviction */

    /* The rest is for symptoms.c alone. */
    duration_t none_freed_for;
    uint64_t given_up; /* in this silence */
    mono_t silent_since, last_unanswered;
    uint64_t growth, wasted; /* connections added and closed, for which no answer has paid yet */
    mono_t last_wasted;
};

/* Takes the route's peaks. `news` is what it has counted since the last look. */
void symptoms_update(struct symptoms *, struct route *, const struct tally *news, struct habits *,
                     mono_t now);

void unfinished_add(struct unfinished *sum, struct unfinished);
