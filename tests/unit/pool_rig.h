/* A pool on a fake clock, whose orders are carried out at once and whose invariants are checked. */
#pragma once

#include "pool/pool.h"

#define RIG_ROUTES 4
#define RIG_LEASES 48

struct rig {
    struct pool pool;
    mono_t now;
    struct pool_route routes[RIG_ROUTES];
    struct lease leases[RIG_LEASES];
    unsigned dials;
    unsigned closed[CLOSE_REASONS];
    bool limits_were_lowered; /* so leases may still exceed them */
};

/* Generous limits, with every timer off but `lease_timeout`. */
struct pool_limits rig_limits(void);

void rig_start(struct rig *, unsigned max_total, const struct pool_limits *);
/* Asserts that nothing is left once every lease is released and every connection retired. */
void rig_finish(struct rig *);

/* Carries out what the pool asks for. Dials and validations are left under way. */
void rig_settle(struct rig *);
/* Lets time pass, stopping at each of the pool's deadlines. */
void rig_wait(struct rig *, duration_t);

struct lease *rig_request(struct rig *, size_t lease, size_t route, struct lease_options);
void rig_release(struct rig *, size_t lease);
/* Completes the route's dials, and any that follow. */
void rig_connect(struct rig *, size_t route, unsigned capacity);

/* The route's first connection in this state, or NULL. */
struct pool_conn *rig_find(struct rig *, size_t route, enum conn_state);
