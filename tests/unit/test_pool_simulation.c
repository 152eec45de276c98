/*
 * The pool's promises, against seeded apps and upstreams. Each upstream has its own idle clock, and
 * the pool learns of it only what a real one could see.
 */
#include "pool_rig.h"

#define TICK (20 * MILLISECOND)
#define ONE_WAY (2 * TICK)
#define DIAL_TIME (8 * TICK)
#define STREAMS 3
#define RUNS 60
#define TICKS 2500

/* The routes, by what is at their far end. */
enum {
    CLOSES,
    FORGETS,
    CRASHES,
    MULTIPLEXES
};

struct app {
    bool is_busy, has_sent;
    mono_t asked_at, done_at;
    struct lease_end end;
};

struct world {
    struct rig *rig;
    unsigned seed;
    duration_t closes_after, forgets_after;
    bool is_roomy, has_lost_one;
    size_t app_count;
    struct app apps[RIG_LEASES];
};

/* Over all runs, so that a promise is not kept only because nothing put it to the test. */
static struct {
    unsigned old_writes, losses, crashes, kept, rejections;
} seen;

static const struct address_pair pairs[] = {
    {.to.v4 = {AF_INET, .sin_addr = {1}}, .from.v4.sin_family = AF_INET},
    {.to.v4 = {AF_INET, .sin_addr = {2}}, .from.v4.sin_family = AF_INET},
};

static unsigned roll(struct world *world, unsigned sides)
{
    return (unsigned)rand_r(&world->seed) % sides;
}

static void choose_limits(struct world *world)
{
    struct rig *rig = world->rig;
    bool roomy = world->is_roomy;
    rig->limits = (struct pool_limits){
        .max_per_route = roomy ? UNLIMITED : 1 + roll(world, 6),
        .max_pending = roomy ? UNLIMITED : roll(world, 12),
        .max_connecting = 1 + roll(world, 4),
        .max_requests = roll(world, 3) ? UNLIMITED : 1 + roll(world, 5),
        .min_idle = roll(world, 3) / 2,
        .lease_timeout = (1 + roll(world, 4)) * SECOND,
        .ttl = roll(world, 8) ? (5 + roll(world, 60)) * SECOND : 0,
        .idle_timeout = (2 + roll(world, 20)) * SECOND,
        .validate_after_inactivity = roll(world, 4) * SECOND,
        .has_validate_request = roll(world, 4) == 0,
        .learn_idle_timeout = true,
        .reuse_order = roll(world, 2) ? REUSE_LIFO : REUSE_FIFO,
    };
    rig_configure(rig, roomy ? UNLIMITED : 1 + roll(world, 12));
}

/* The upstreams */

static size_t route_of(const struct world *world, const struct pool_conn *conn)
{
    return (size_t)(conn->route - world->rig->routes);
}

/* What a request that is sent on it now will meet. */
static enum outcome fate_of(const struct world *world, struct pool_conn *conn)
{
    duration_t age = world->rig->now + ONE_WAY - rig_conn_of(conn)->last_traffic;
    if (route_of(world, conn) == CLOSES && age >= world->closes_after)
        return OUTCOME_CROSSED;
    return route_of(world, conn) == FORGETS && age >= world->forgets_after ? OUTCOME_LOST
                                                                           : OUTCOME_ANSWERED;
}

/* True if anything happened to it. */
static bool run_connection(struct world *world, struct pool_conn *conn)
{
    struct rig *rig = world->rig;
    struct rig_conn *real = rig_conn_of(conn);
    size_t route = route_of(world, conn);
    if (pool_conn_is_dialing(conn) && rig->now - conn->born >= DIAL_TIME) {
        real->last_traffic = rig->now;
        if (roll(world, 12) == 0)
            rig_fail(rig, conn);
        else
            rig_ready(rig, conn, route == MULTIPLEXES && conn->kinds == KIND_HTTP2 ? STREAMS : 1);
    } else if (conn->state == CONN_VALIDATING) {
        bool passes = fate_of(world, conn) == OUTCOME_ANSWERED;
        real->last_traffic = rig->now;
        if (passes)
            pool_conn_validated(&rig->pool, rig->now, conn);
        else
            pool_conn_unresponsive(&rig->pool, conn, rig->now);
        rig_settle(rig);
    } else if (route == CLOSES && pool_conn_is_idle(conn) &&
               rig->now - real->last_traffic >= world->closes_after + ONE_WAY) {
        rig_drop(rig, conn);
    } else {
        return false;
    }
    return true;
}

static void run_upstreams(struct world *world)
{
    for (size_t route = 0; route < RIG_ROUTES; route++) {
        const struct conn_list *conns = &world->rig->routes[route].conns;
        for (struct pool_conn *conn = TAILQ_FIRST(conns); conn;)
            conn = run_connection(world, conn) ? TAILQ_FIRST(conns) : TAILQ_NEXT(conn, route_link);
    }
    const struct pool_route *crashing = &world->rig->routes[CRASHES];
    assert_int_equal(pool_route_snapshot(crashing).learned_idle_timeout, NEVER);
    assert_false(crashing->safe_age.needs_answers);
}

/* The apps */

static struct pool_conn *kept_for(const struct rig *rig, size_t route, const struct app *app)
{
    struct pool_conn *conn = TAILQ_FIRST(&rig->routes[route].conns);
    while (conn && rig_conn_of(conn)->owner != app)
        conn = TAILQ_NEXT(conn, route_link);
    return conn;
}

static void ask(struct world *world, struct app *app, struct lease *lease)
{
    struct rig *rig = world->rig;
    size_t route = roll(world, RIG_ROUTES);
    bool is_write = roll(world, 2);
    const struct needs needs = {
        .pair = roll(world, 6) ? NULL : &pairs[roll(world, 2)],
        .kind = route == MULTIPLEXES && roll(world, 8) ? KIND_HTTP2 : KIND_HTTP1,
        .fresh = roll(world, 15) == 0,
        .no_replay = is_write,
        .alone = is_write,
    };
    *app = (struct app){.is_busy = true, .asked_at = rig->now};
    pool_request(&rig->pool, rig->now, lease, &rig->routes[route], needs, rig->now,
                 kept_for(rig, route, app));
}

static void check_grant(const struct world *world, const struct app *app, const struct lease *lease)
{
    struct pool_conn *conn = lease->conn;
    const struct needs *needs = &lease->needs;
    assert_true(!rig_conn_of(conn)->owner || rig_conn_of(conn)->owner == app);
    assert_true(needs->pair ? address_pair_equal(needs->pair, &conn->pair) : !conn->is_chosen);
    assert_true(needs->kind == KIND_HTTP2 || conn->capacity == 1);
    assert_true(!needs->fresh || !lease->reused);
    assert_true(!world->is_roomy || conn->alone == 0 || conn->leases == 1);
    assert_true(conn->requests <= world->rig->limits.max_requests ||
                world->rig->limits_were_lowered);
}

static void send_request(struct world *world, struct app *app, const struct lease *lease)
{
    enum outcome outcome = fate_of(world, lease->conn);
    size_t route = route_of(world, lease->conn);
    check_grant(world, app, lease);
    app->has_sent = true;
    app->done_at = world->rig->now;
    if (roll(world, 5) == 0) {
        app->end.outcome = OUTCOME_UNUSED;
        return;
    }
    /* Nothing can foretell a firewall, so it may cost the writes that are out when it first shows.
     */
    if (lease->needs.no_replay && !(outcome == OUTCOME_LOST && !world->has_lost_one))
        assert_int_equal(outcome, OUTCOME_ANSWERED);
    seen.old_writes += lease->needs.no_replay && lease->conn_idled > SECOND;

    if (route == CRASHES && roll(world, 6) == 0)
        outcome = roll(world, 2) ? OUTCOME_FAILED : OUTCOME_ABANDONED;
    app->done_at += outcome == OUTCOME_LOST ? 0 : 2 * ONE_WAY + roll(world, 20) * TICK;
    app->end = (struct lease_end){outcome, outcome == OUTCOME_ANSWERED ? CLOSE_NONE : CLOSE_ERROR,
                                  route != MULTIPLEXES && roll(world, 10) == 0};
}

static void finish(struct world *world, struct app *app, struct lease *lease)
{
    struct rig_conn *real = rig_conn_of(lease->conn);
    if (app->end.outcome != OUTCOME_UNUSED)
        real->last_traffic = world->rig->now - ONE_WAY;
    if (app->end.keeps)
        real->owner = app;
    world->has_lost_one |= app->end.outcome == OUTCOME_LOST;
    seen.losses += app->end.outcome == OUTCOME_LOST;
    seen.crashes += app->end.outcome == OUTCOME_FAILED;
    seen.kept += app->end.keeps;
    app->is_busy = false;
    rig_end(world->rig, lease, app->end);
}

static void run_app(struct world *world, struct app *app, struct lease *lease, unsigned pace)
{
    struct rig *rig = world->rig;
    if (!app->is_busy) {
        if (roll(world, pace) == 0)
            ask(world, app, lease);
    } else if (lease->state == LEASE_HELD) {
        if (!app->has_sent)
            send_request(world, app, lease);
        if (rig->now >= app->done_at)
            finish(world, app, lease);
    } else if (lease->state == LEASE_NONE || roll(world, 200) == 0) {
        seen.rejections += lease->rejection != REJECT_NONE;
        app->is_busy = false;
        pool_release(&rig->pool, rig->now, lease, (struct lease_end){.outcome = OUTCOME_UNUSED});
    } else {
        /* Every waiter is answered: by lease_timeout, or else by the dial that it had by then. */
        assert_true(rig->now - app->asked_at <= 4 * SECOND + 2 * DIAL_TIME);
    }
}

static void run_world(struct world *world)
{
    struct rig *rig = world->rig;
    choose_limits(world);
    pool_route_set_dial_capacity(&rig->routes[MULTIPLEXES], 2 * STREAMS);
    pool_route_keep_warm(&rig->pool, &rig->routes[CLOSES], true, KIND_HTTP1);
    pool_route_keep_warm(&rig->pool, &rig->routes[MULTIPLEXES], true, KIND_HTTP2);
    unsigned pace = 1;
    for (int tick = 0; tick < TICKS; tick++) {
        if (tick % 250 == 0)
            pace = roll(world, 3) ? 20 * (unsigned)world->app_count : 1 + roll(world, 30);
        if (roll(world, 3000) == 0)
            choose_limits(world);
        run_upstreams(world);
        /* Several things may happen in one turn of the loop. */
        for (size_t i = 0; i < world->app_count; i++)
            run_app(world, &world->apps[i], &rig->leases[i], pace);
        rig_settle(rig);
        /* A grant is used in the turn in which it is made. */
        for (size_t i = 0; i < world->app_count; i++) {
            if (rig->leases[i].state == LEASE_HELD && !world->apps[i].has_sent)
                run_app(world, &world->apps[i], &rig->leases[i], pace);
        }
        rig_wait(rig, TICK);
    }
}

static void the_promises_hold(void **state)
{
    for (unsigned run = 1; run <= RUNS; run++) {
        rig_setup(state);
        struct world world = {.rig = *state, .seed = run, .is_roomy = run % 3 == 0};
        world.closes_after = SECOND + roll(&world, 150) * TICK;
        world.forgets_after = SECOND + roll(&world, 150) * TICK;
        world.app_count = 1 + roll(&world, 24);
        run_world(&world);
        rig_teardown(state);
    }
    assert_true(seen.old_writes > 100 && seen.losses > 5 && seen.crashes > 100 && seen.kept > 100 &&
                seen.rejections > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_promises_hold)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
