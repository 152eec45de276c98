#include "proxy/apps.h"

/* A weekly job keeps its row. */
#define ROW_LIFETIME (8 * 24 * HOUR)
/* When the table is full, each call of a row counts as a minute of youth, up to this many. */
#define MOST_CREDIT 1440

static void drop(struct apps *apps, struct app_row *row)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc,clang-analyzer-core.NullDereference): uthash */
    HASH_DEL(apps->rows, row);
    timer_cancel(&apps->ranks, &row->rank);
    free(row->user);
    free(row->unit);
    free(row->route);
    free(row);
}

/* So that a crawler's many single calls push out each other, and not a real app. */
static mono_t worth(const struct app_row *row)
{
    uint64_t calls = MIN(row->counts.requests + row->counts.tunnels, MOST_CREDIT);
    return row->last_call + (duration_t)calls * MINUTE;
}

/* Every request pays for this, and uthash's own goes byte by byte. */
static unsigned hash_of(struct app_key key)
{
    return (unsigned)((key.route_id + key.uid * 1021 + key.cgroup * 65537) * 0x9e3779b97f4a7c15 >>
                      32);
}

/* A row's worth only grows, so its rank is brought up to date only when it comes first. */
static struct app_row *take_least_worthy(struct apps *apps)
{
    for (;;) {
        struct timer *rank = timers_pop_due(&apps->ranks, NEVER);
        struct app_row *row = CONTAINER_OF(rank, struct app_row, rank);
        if (worth(row) <= rank->at)
            return row;
        timer_set_by(&apps->ranks, rank, worth(row));
    }
}

static struct app_row *add(struct apps *apps, struct app_key key, const char *route)
{
    if (HASH_COUNT(apps->rows) == MAX_APP_ROWS)
        drop(apps, take_least_worthy(apps));
    struct app_row *row = xmalloc(sizeof(*row));
    *row = (struct app_row){.route = xstrdup(route), .key = key};
    timer_set_by(&apps->ranks, &row->rank, -NEVER);
    HASH_ADD_BYHASHVALUE(hh, apps->rows, key, sizeof(key), hash_of(key), row);
    return row;
}

/* Returns whether the names are final. */
static bool look_up_names(struct apps *apps, struct app_row *row)
{
    struct peer peer = {.identified = true, .uid = (uid_t)row->key.uid, .cgroup = row->key.cgroup};
    struct peer_description who;
    bool final = peer_describe(apps->names, &peer, &who);
    free(row->user);
    free(row->unit);
    row->user = xstrdup(who.user);
    row->unit = xstrdup(who.unit);
    return final;
}

static struct app_row *row_of(struct apps *apps, const struct peer *peer, const struct route *route)
{
    struct app_key key = {route->id, peer->identified ? peer->uid : UNKNOWN_USER, peer->cgroup};
    struct app_row *row;
    HASH_FIND_BYHASHVALUE(hh, apps->rows, &key, sizeof(key), hash_of(key), row);
    if (!row) {
        row = add(apps, key, route->name);
        look_up_names(apps, row); /* now, as the cgroup of a short job is soon gone */
    }
    row->last_call = route->upstreams->io->loop->now;
    return row;
}

void apps_count_request(struct apps *apps, const struct peer *peer, const struct route *route,
                        duration_t saved)
{
    struct app_counts *counts = &row_of(apps, peer, route)->counts;
    counts->requests++;
    counts->saved += (uint64_t)saved;
    counts->not_pooled = TUNNEL_REASONS;
}

void apps_count_tunnel(struct apps *apps, const struct peer *peer, const struct route *route,
                       enum tunnel_reason reason, duration_t connect_time)
{
    struct app_counts *counts = &row_of(apps, peer, route)->counts;
    counts->tunnels++;
    counts->would_save += (uint64_t)tunnel_would_save(connect_time);
    counts->not_pooled = reason;
}

/* A unit gets a new cgroup at each start, and a route that was forgotten gets a new id. */
static void absorb_namesake(struct apps *apps, struct app_row *row)
{
    FOR_EACH_APP(other, apps)
    {
        if (!other->named || strcmp(other->route, row->route) != 0 ||
            strcmp(other->user, row->user) != 0 || strcmp(other->unit, row->unit) != 0)
            continue;
        row->counts.requests += other->counts.requests;
        row->counts.tunnels += other->counts.tunnels;
        row->counts.saved += other->counts.saved;
        row->counts.would_save += other->counts.would_save;
        if (other->last_call > row->last_call) {
            row->counts.not_pooled = other->counts.not_pooled;
            row->last_call = other->last_call;
        }
        drop(apps, other);
        return;
    }
}

void apps_tidy(struct apps *apps, mono_t now)
{
    for (struct app_row *next, *row = apps->rows; row; row = next) {
        if (!row->named && look_up_names(apps, row)) {
            absorb_namesake(apps, row);
            row->named = true;
        }
        next = row->hh.next;
        if (now - row->last_call > ROW_LIFETIME)
            drop(apps, row);
    }
}

bool app_row_host(const struct app_row *row, struct endpoint *host)
{
    struct slice name = slice_of(row->route);
    struct url url;
    if (url_parse(&url, slice_split(&name, ' ')) != NULL)
        return false;
    *host = url.endpoint;
    return true;
}

/* Interception identifies the app, so its later calls may well go to another row. */
void apps_reconsider(struct apps *apps, const struct config *config)
{
    FOR_EACH_APP(row, apps)
    {
        struct endpoint host;
        if (row->counts.not_pooled == TUNNEL_INTERCEPT_OFF && app_row_host(row, &host) &&
            config_match(config, &host)->settings.intercept)
            row->counts.not_pooled = TUNNEL_REASONS;
    }
}

void apps_restore(struct apps *apps, const char *user, const char *unit, const char *route,
                  struct app_counts counts, mono_t last_call)
{
    if (apps->restored == MAX_APP_ROWS)
        return;
    /* No route has the id 0. */
    struct app_row *row = add(apps, (struct app_key){.cgroup = ++apps->restored}, route);
    row->user = xstrdup(user);
    row->unit = xstrdup(unit);
    row->counts = counts;
    row->last_call = last_call;
    absorb_namesake(apps, row);
    row->named = true;
}

void apps_clear(struct apps *apps)
{
    for (struct app_row *next, *row = apps->rows; row; row = next) {
        next = row->hh.next;
        drop(apps, row);
    }
    timers_clear(&apps->ranks);
}
