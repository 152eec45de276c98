#include "upstream/upstreams.h"

#include "upstream/dial.h"
#include "upstream/saved_routes.h"
#include "upstream/waiter.h"

static void carry_out(const struct pool_action *action)
{
    struct route *route = CONTAINER_OF(action->route, struct route, pool);
    switch (action->verb) {
    case POOL_GRANT:
    case POOL_REJECT:
        waiter_answered(waiter_of(action->lease), route);
        break;
    case POOL_DIAL:
        dial_start(route, action);
        /* So that min_idle doesn't keep alive for ever a host that was used once. */
        if (!route->permanent &&
            route->upstreams->io->loop->now - route->last_used > UNUSED_LIFETIME)
            route_keep_warm(route, false);
        break;
    case POOL_VALIDATE:
        connection_of(action->conn)->transport->validate(connection_of(action->conn));
        break;
    case POOL_CLOSE:
        connection_free(connection_of(action->conn));
        break;
    }
}

static void run_pool(struct task *task)
{
    struct upstreams *upstreams = CONTAINER_OF(task, struct upstreams, task);
    for (struct pool_action action; pool_next(&upstreams->pool, task_now(task), &action);)
        carry_out(&action);
    task_wake_at(task, pool_deadline(&upstreams->pool));
    task_wake_at(task, routes_forget_unused(upstreams));
}

static void wake_pool(struct pool *pool)
{
    task_wake(&CONTAINER_OF(pool, struct upstreams, pool)->task);
}

struct upstreams *upstreams_new(struct io *io, struct config *config, struct problem *problem)
{
    struct resolver *resolver = resolver_new(io->loop, io->log, &config->dns, problem);
    if (!resolver)
        return NULL;
    struct upstreams *upstreams = xmalloc(sizeof(*upstreams));
    *upstreams = (struct upstreams){.io = io, .resolver = resolver};
    TAILQ_INIT(&upstreams->unused);
    task_init(&upstreams->task, io->loop, run_pool);
    pool_init(&upstreams->pool, config->limits.max_total, (unsigned)clock_now(), wake_pool);
    saved_routes_init(upstreams);
    upstreams_configure(upstreams, config);
    return upstreams;
}

void upstreams_free(struct upstreams *upstreams)
{
    upstreams_stop_warming(upstreams);
    FOR_EACH_ROUTE (route, upstreams)
        route_drain(route);
    upstreams_settle(upstreams);
    routes_free(upstreams);
    task_cancel(&upstreams->task);
    pool_destroy(&upstreams->pool);
    resolver_free(upstreams->resolver);
    config_unref(upstreams->config);
    free(upstreams);
}

void upstreams_settle(struct upstreams *upstreams)
{
    run_pool(&upstreams->task);
}

void upstreams_stop_warming(struct upstreams *upstreams)
{
    upstreams->draining = true;
    FOR_EACH_ROUTE (route, upstreams)
        route_keep_warm(route, false);
}

void upstreams_counters(const struct upstreams *upstreams, struct counters *total)
{
    *total = upstreams->forgotten;
    FOR_EACH_ROUTE (route, upstreams)
        counters_add(total, &route->counters);
}
