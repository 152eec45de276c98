#include "admin/findings/holders.h"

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
