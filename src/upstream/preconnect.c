#include "upstream/preconnect.h"

#include "pool/conn.h"
#include "pool/match.h"
#include "upstream/connection.h"

static struct needs needs_of(const struct preconnect_plan *plan)
{
    return (struct needs){.pair = plan->pair,
                          .kind = route_kind_for(plan->route, plan->app_uses_http2),
                          .no_replay = plan->route->last_call_had_no_replay};
}

static bool has_suitable(const struct preconnect_plan *plan, enum conn_state state)
{
    const struct needs needs = needs_of(plan);
    mono_t now = plan->route->upstreams->io->loop->now;
    bool must_be_safe = needs.no_replay && state == CONN_IDLE;
    const struct pool_conn *conn;
    TAILQ_FOREACH (conn, &plan->route->pool.in_state[state], state_link) {
        if (conn_suits(conn, &needs) && (!must_be_safe || conn_is_safe_at(conn, now)))
            return true;
    }
    return false;
}

bool preconnect_is_useful(const struct preconnect_plan *plan)
{
    const struct pool_route *pool = &plan->route->pool;
    return !has_suitable(plan, CONN_IDLE) && !has_suitable(plan, CONN_SHARED) &&
           route_has_slot(&plan->route->upstreams->pool, pool) &&
           route_dialing(pool) + pool->pending_count < pool->limits.max_connecting;
}

bool preconnect_has_proof(const struct preconnect_plan *plan)
{
    const struct needs needs = needs_of(plan);
    struct pool_conn *conn;
    TAILQ_FOREACH (conn, &plan->route->pool.conns, route_link) {
        if (!pool_conn_is_dialing(conn) && !conn->retiring && conn_suits(conn, &needs) &&
            !connection_of(conn)->was_asked_for_certificate)
            return true;
    }
    return false;
}

static void ask_pool(struct preconnect *preconnect)
{
    struct route *route = preconnect->route;
    mono_t now = task_now(&preconnect->task);
    pool_request(&route->upstreams->pool, now, &preconnect->waiter.lease, &route->pool,
                 preconnect->needs, now, NULL);
}

static void let_go(struct preconnect *preconnect)
{
    struct lease *lease = &preconnect->waiter.lease;
    lookup_stop(&preconnect->lookup);
    if (lease->state == LEASE_HELD)
        task_wake(&connection_of(lease->conn)->task);
    pool_release(&preconnect->route->upstreams->pool, task_now(&preconnect->task), lease,
                 (struct lease_end){.outcome = OUTCOME_UNUSED});
}

static void run(struct task *task)
{
    struct preconnect *preconnect = CONTAINER_OF(task, struct preconnect, task);
    struct lookup *lookup = &preconnect->lookup;
    if (lookup->owner) {
        mono_t deadline = lookup->began + route_settings(preconnect->route)->connect_timeout;
        if (lookup_step(lookup, deadline, &preconnect->failure) == LOOKUP_FOUND) {
            lookup_stop(lookup);
            ask_pool(preconnect);
        }
    }
    if (preconnect->waiter.lease.state != LEASE_HELD && !preconnect->failure.type)
        return;
    let_go(preconnect);
    preconnect->is_over = true;
    task_wake(preconnect->owner);
}

struct preconnect *preconnect_start(const struct preconnect_plan *plan, bool fresh,
                                    struct task *owner)
{
    struct route *route = plan->route;
    struct preconnect *preconnect = xmalloc(sizeof(*preconnect));
    *preconnect = (struct preconnect){.owner = owner,
                                      .route = route,
                                      .needs = needs_of(plan),
                                      .waiter = {.owner = &preconnect->task,
                                                 .failure = &preconnect->failure,
                                                 .is_preconnect = true}};
    /* If all that it has are dials, any of those is as good as a new one. */
    preconnect->needs.fresh = fresh && route->pool.size > route_dialing(&route->pool);
    if (plan->pair) {
        preconnect->pair = *plan->pair;
        preconnect->needs.pair = &preconnect->pair;
    }
    route_hold(route);
    task_init(&preconnect->task, owner->loop, run);
    task_wake(&preconnect->task);
    /* As for a call: a name that doesn't resolve must hold no slot. */
    if (plan->public_only || (TAILQ_EMPTY(&route->pool.conns) && !plan->pair))
        lookup_start(&preconnect->lookup, route->backends, plan->public_only, &preconnect->task);
    else
        ask_pool(preconnect);
    return preconnect;
}

void preconnect_free(struct preconnect *preconnect)
{
    if (!preconnect)
        return;
    let_go(preconnect);
    task_cancel(&preconnect->task);
    route_release(preconnect->route);
    free(preconnect);
}
