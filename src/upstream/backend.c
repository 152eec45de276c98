#include "upstream/backend.h"

#include <arpa/inet.h>
#include <stdlib.h>

#define AVOID_FOR (10 * SECOND)

static void set_host(struct endpoint *endpoint, const union address *address)
{
    const void *ip = address->any.sa_family == AF_INET ? (const void *)&address->v4.sin_addr
                                                       : &address->v6.sin6_addr;
    inet_ntop(address->any.sa_family, ip, endpoint->host, sizeof(endpoint->host));
    endpoint->absolute = false;
}

struct backends *backends_new(struct resolver *resolver, const struct rule *rule,
                              const struct destination *destination, const union address *only)
{
    const struct parent_proxy *parent = rule->settings.parent;
    size_t count = 1;
    struct backends *set = xcalloc(1, sizeof(*set) + count * sizeof(set->names[0]));
    *set = (struct backends){1, resolver, .has_parent = parent != NULL, .name_count = count};
    if (parent && parent->authorization)
        set->parent_authorization = xstrdup(parent->authorization);
    for (struct backend_name *name = set->names; name < set->names + count; name++) {
        name->set = set;
        name->target = rule_target(rule, destination);
        if (only)
            set_host(&name->target, only);
        name->first_hop = parent ? parent->endpoint : name->target;
        TAILQ_INIT(&name->backends);
        host_watch_endpoint(&name->dns, resolver, &name->first_hop, NULL);
    }
    return set;
}

/* Frees the name's backends that nothing holds: all of them, or those that DNS has dropped. */
static void forget_backends(struct backend_name *name, bool all)
{
    for (struct backend *next, *backend = TAILQ_FIRST(&name->backends); backend; backend = next) {
        next = TAILQ_NEXT(backend, link);
        if (backend->holders > 0 || !(all || host_has_dropped(name->dns.host, &backend->address)))
            continue;
        TAILQ_REMOVE(&name->backends, backend, link);
        tls_sessions_clear(&backend->sessions);
        free(backend);
    }
}

void backends_unref(struct backends *set)
{
    if (!set || --set->references > 0)
        return;
    for (struct backend_name *name = set->names; name < set->names + set->name_count; name++) {
        forget_backends(name, true);
        host_watch_stop(&name->dns);
    }
    free(set->parent_authorization);
    free(set);
}

static void hold(struct backend *backend)
{
    backend->holders++;
    backend->name->set->references++;
}

static void release(struct backend *backend)
{
    backend->holders--;
    backends_unref(backend->name->set);
}

static struct backend *find_or_add(struct backend_name *name, const union address *address)
{
    struct backend *backend;
    TAILQ_FOREACH (backend, &name->backends, link) {
        if (address_same_ip(&backend->address, address))
            return backend;
    }
    backend = xmalloc(sizeof(*backend));
    *backend = (struct backend){.name = name, .address = *address};
    address_set_port(&backend->address, name->first_hop.port);
    TAILQ_INSERT_TAIL(&name->backends, backend, link);
    return backend;
}

/* Lower is better. Each member counts only where those before it are equal. */
struct rank {
    unsigned trouble;
    unsigned place_in_name; /* so every name's first address comes before any second one */
    unsigned name_connections;
};

static bool is_better(const struct rank *a, const struct rank *b)
{
    if (a->trouble != b->trouble)
        return a->trouble < b->trouble;
    if (a->place_in_name != b->place_in_name)
        return a->place_in_name < b->place_in_name;
    return a->name_connections < b->name_connections;
}

/* If the order is full, the worst falls off its end. */
static void insert(struct backend_order *order, struct rank *ranks, struct backend *backend,
                   struct rank rank)
{
    size_t at = order->count;
    order->count = MIN(order->count + 1, COUNT_OF(order->backends));
    for (; at > 0 && is_better(&rank, &ranks[at - 1]); at--) {
        if (at < order->count) {
            order->backends[at] = order->backends[at - 1];
            ranks[at] = ranks[at - 1];
        }
    }
    if (at < order->count) {
        order->backends[at] = backend;
        ranks[at] = rank;
    }
}

void backends_order(struct backends *set, mono_t now, struct backend_order *order)
{
    struct rank ranks[COUNT_OF(order->backends)];
    order->count = 0;
    for (size_t n = 0; n < set->name_count; n++) {
        struct backend_name *name = &set->names[(set->turn + n) % set->name_count];
        struct address_list addresses;
        host_dial_order(name->dns.host, &addresses);
        forget_backends(name, false);
        for (unsigned i = 0, place = 0; i < addresses.count; i++) {
            struct backend *backend = find_or_add(name, &addresses.addresses[i]);
            unsigned trouble = now < backend->avoided_until;
            insert(order, ranks, backend, (struct rank){trouble, place, name->connections});
            place += !trouble;
        }
    }
    set->turn++;
    for (size_t i = 0; i < order->count; i++)
        hold(order->backends[i]);
}

void backend_order_remove(struct backend_order *order, struct backend *backend)
{
    size_t kept = 0;
    for (size_t i = 0; i < order->count; i++) {
        if (order->backends[i] != backend)
            order->backends[kept++] = order->backends[i];
    }
    order->count = kept;
    release(backend);
}

void backend_gain_connection(struct backend *backend)
{
    hold(backend);
    backend->avoided_until = 0;
    backend->name->connections++;
    host_count_connection(backend->name->dns.host, +1);
}

void backend_lose_connection(struct backend *backend)
{
    backend->name->connections--;
    host_count_connection(backend->name->dns.host, -1);
    release(backend);
}

void backend_note_failed_dial(struct backend *backend, mono_t now)
{
    backend->avoided_until = now + AVOID_FOR;
}
