#include "doctor/tally.h"

#define WORDS (sizeof(struct tally) / sizeof(uint64_t))

bool blames_upstream(enum error_type type)
{
    return type != ERROR_CONNECTION_LIMIT_REACHED && type != ERROR_HTTP_REQUEST_ERROR &&
           type != ERROR_HTTP_REQUEST_DENIED && type != ERROR_DESTINATION_IP_PROHIBITED;
}

static bool is_timeout(enum error_type type)
{
    return type == ERROR_CONNECTION_TIMEOUT || type == ERROR_CONNECTION_READ_TIMEOUT ||
           type == ERROR_CONNECTION_WRITE_TIMEOUT || type == ERROR_HTTP_RESPONSE_TIMEOUT;
}

struct tally tally_of_counters(const struct counters *counters)
{
    struct tally tally = {
        .requests = counters->requests,
        .reused = counters->reused,
        .opened = counters->opened,
        .stale = counters->stale,
        .retries = counters->retries,
        .tunnels = counters->opaque_tunnels,
        .answers = counters->tunnels - counters->opaque_tunnels,
        .rejected = counters->errors[ERROR_CONNECTION_LIMIT_REACHED],
        .failed_dials = counters->failed_dials,
        .rate_limited = counters->rate_limited,
        .abandoned = counters->abandoned,
        .rejected_certificates = counters->rejected_certificates,
        .tunnel_connect_time = counters->tunnel_connect_time,
        .hosts_replaced = counters->hosts_replaced,
        .irregular = counters->irregular,
        .kept = counters->kept,
        .ejections = counters->ejections,
        .leases = counters->leases,
        .lease_time = counters->lease_time,
        .waits = histogram_count(&counters->lease_wait),
        .wait_time = counters->lease_wait.sum,
        .attempts = histogram_count(&counters->response),
        .attempt_time = counters->response.sum,
    };
    memcpy(tally.tunnelled, counters->tunnelled, sizeof(tally.tunnelled));
    memcpy(tally.closed, counters->closed, sizeof(tally.closed));
    memcpy(tally.responses, counters->responses, sizeof(tally.responses));
    for (size_t i = 0; i < STATUS_CLASSES; i++)
        tally.answers += counters->responses[i];
    for (enum error_type type = 0; type < ERROR_TYPES; type++) {
        tally.errors += counters->errors[type];
        tally.failed[type] = blames_upstream(type) ? counters->errors[type] : 0;
        tally.failures += tally.failed[type];
        tally.timeouts += is_timeout(type) ? counters->errors[type] : 0;
    }
    return tally;
}

struct tally tally_of_route(const struct route *route)
{
    struct tally tally = tally_of_counters(&route->counters);
    struct pool_snapshot pool = route_snapshot(route);
    tally.queued_at_route_max = pool.queued_at_route_max;
    tally.queued_at_total_max = pool.queued_at_total_max;
    return tally;
}

void tally_add(struct tally *sum, const struct tally *tally)
{
    for (size_t i = 0; i < WORDS; i++)
        ((uint64_t *)sum)[i] += ((const uint64_t *)tally)[i];
}

struct tally tally_since(struct tally later, const struct tally *earlier)
{
    for (size_t i = 0; i < WORDS; i++)
        ((uint64_t *)&later)[i] -= ((const uint64_t *)earlier)[i];
    return later;
}
