#include "doctor/findings/record.h"

#include <stdlib.h>

void record_sign(struct record *record, const struct symptoms *symptoms)
{
    const struct route *route = symptoms->route;
    record->limits = route_settings(route)->pool;
    record->max_total = route->upstreams->config->limits.max_total;
    record->last_5xx = route->last_5xx;
    record->learned_idle_timeout = symptoms->pool.learned_idle_timeout;
    record->path_forgets = route->pool.safe_age.needs_answers;
    record->usual_close = symptoms->usual_close;
    record->crowding = symptoms->crowding;
    if (symptoms->news.failures > 0 && blames_upstream(route->last_failure.type))
        record->failure = route->last_failure;
    else if (symptoms->news.failed_dials > 0)
        record->failure = route->dial_failure;
}

void record_moment(struct record *record, uint64_t size, struct buf *words)
{
    if (size >= record->worst_size && buf_len(words) > 0) {
        free(record->worst);
        record->worst = xstrndup(buf_slice(words).ptr, buf_len(words));
        record->worst_size = size;
    }
    buf_clear(words);
}

void record_clear(struct record *record)
{
    free(record->worst);
    *record = (struct record){0};
}
