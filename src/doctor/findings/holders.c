#include "doctor/findings/holders.h"

#include "proxy/proxy.h"

/* A host has few users and units that call one upstream. */
#define MAX_HOLDERS 16

static void note_lease(const struct connection_view *view, void *context)
{
    struct long_leases *leases = context;
    /* An HTTP/2 connection with room for more streams is in nobody's way. */
    if (!view->client || view->state == CONN_SHARED || view->held < leases->threshold)
        return;
    leases->count++;
    if (view->held >= leases->longest) {
        leases->longest = view->held;
        leases->holder = *view->client;
    }
}

struct long_leases leases_longer_than(const struct route *route, duration_t threshold)
{
    struct long_leases leases = {.threshold = threshold};
    route_each_connection(route, note_lease, &leases);
    return leases;
}

struct holders {
    struct holder {
        struct peer_description who;
        unsigned connections;
    } each[MAX_HOLDERS];
    size_t count;
    unsigned held;
};

static bool is_same(const struct peer_description *a, const struct peer_description *b)
{
    return strcmp(a->user, b->user) == 0 && strcmp(a->unit, b->unit) == 0;
}

static void note_holder(const struct connection_view *view, void *context)
{
    struct holders *holders = context;
    if (!view->client)
        return;
    holders->held++;
    struct peer_description who = {0};
    proxy_describe_client(view->client, &who);
    size_t index = 0;
    while (index < holders->count && !is_same(&holders->each[index].who, &who))
        index++;
    if (!who.user[0] || index == MAX_HOLDERS)
        return;
    if (index == holders->count)
        holders->each[holders->count++].who = who;
    holders->each[index].connections++;
}

void describe_holders(struct buf *out, const struct route *route)
{
    struct holders holders = {0};
    route_each_connection(route, note_holder, &holders);
    const struct holder *most = holders.each;
    for (size_t i = 1; i < holders.count; i++) {
        if (holders.each[i].connections > most->connections)
            most = &holders.each[i];
    }
    if (holders.count > 0)
        buf_printf(out, " User %s%s%s held %u of the %u in use.", most->who.user,
                   most->who.unit[0] ? " in " : "", most->who.unit, most->connections,
                   holders.held);
}
