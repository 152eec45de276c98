/* A pool on a fake clock, whose orders are carried out at once and whose invariants are checked. */
#pragma once

#include "unit.h"

#include "pool/pool.h"

#define RIG_ROUTES 4
#define RIG_LEASES 48

/* A connection, and what only its upstream knows of it. */
struct rig_conn {
    struct pool_conn conn;
    mono_t last_traffic;
    const void *owner; /* the only client that may have it, or NULL */
};

static inline struct rig_conn *rig_conn_of(struct pool_conn *conn)
{
    return CONTAINER_OF(conn, struct rig_conn, conn);
}

struct rig {
    struct pool pool;
    mono_t now;
    struct pool_limits limits; /* generous, with every timer off but `lease_timeout` */
    struct pool_route routes[RIG_ROUTES];
    struct lease leases[RIG_LEASES];
    enum http_kind kinds[RIG_ROUTES]; /* what each route's requests ask for, unless they say */
    size_t requests;                  /* the leases that rig_ask() has used */
    unsigned dials;
    unsigned closed[CLOSE_REASONS];
    bool limits_were_lowered; /* so leases may still exceed them */
};

/* A test whose state is a rig. At its end, nothing may be left once everything is released. */
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)
int rig_setup(void **state);
int rig_teardown(void **state);

/* From now on the route's requests ask for HTTP/2, and expect this many streams. */
void rig_multiplex(struct rig *, size_t route, unsigned capacity);
/* Gives `rig->limits` to every route. */
void rig_configure(struct rig *, unsigned max_total);
/* Carries out what the pool asks for. Dials and validations are left under way. */
void rig_settle(struct rig *);
/* Lets time pass, stopping at each of the pool's deadlines. */
void rig_wait(struct rig *, duration_t);

struct lease *rig_ask_with(struct rig *, size_t route, struct needs);
struct lease *rig_ask(struct rig *, size_t route);
struct lease *rig_ask_fresh(struct rig *, size_t route);
/* Asks, completes any dial with this capacity, and asserts that the lease is held. */
struct lease *rig_hold(struct rig *, size_t route, unsigned capacity);
/* With an answer, if it is held. */
void rig_release(struct rig *, struct lease *);
void rig_end(struct rig *, struct lease *, struct lease_end);
unsigned rig_waiters(const struct rig *, size_t route);
/* Opens a connection, serves one request on it, and leaves it idle. */
struct pool_conn *rig_idle(struct rig *, size_t route, unsigned capacity);

void rig_ready(struct rig *, struct pool_conn *, unsigned capacity);
void rig_fail(struct rig *, struct pool_conn *);
/* The upstream closes it. */
void rig_drop(struct rig *, struct pool_conn *);
/* Completes the route's dials, and any that follow. */
void rig_connect(struct rig *, size_t route, unsigned capacity);
/* The route's oldest dial, or NULL. */
struct pool_conn *rig_dial(struct rig *, size_t route);

#define assert_held(lease) assert_int_equal((lease)->state, LEASE_HELD)
#define assert_waiting(lease) assert_in_range((lease)->state, LEASE_PENDING, LEASE_WAITING)
