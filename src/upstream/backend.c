#include "upstream/backend.h"

#include <assert.h>
#include <stdlib.h>

struct backends *backends_new(struct resolver *resolver, const struct rule *rule,
                              const struct destination *destination)
{
    struct parent *parent = parent_new(&rule->settings);
    size_t count = MAX(rule->connect_to_count, 1);
    struct backends *set = xcalloc(1, sizeof(*set) + count * sizeof(set->names[0]));
    *set = (struct backends){1, resolver, .parent = parent, .name_count = count};
    for (struct backend_name *name = set->names; name < set->names + count; name++) {
        name->set = set;
        name->target = rule_target(rule, (size_t)(name - set->names), destination);
        name->first_hop = parent ? parent->proxy.endpoint : name->target;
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
    parent_free(set->parent);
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

struct backend *backends_next(const struct backends *set, const struct backend *after)
{
    const struct backend_name *name = after ? after->name : set->names;
    struct backend *next = after ? TAILQ_NEXT(after, link) : TAILQ_FIRST(&name->backends);
    while (!next || host_has_dropped(name->dns.host, &next->address)) {
        if (!next && ++name == set->names + set->name_count)
            return NULL;
        next = next ? TAILQ_NEXT(next, link) : TAILQ_FIRST(&name->backends);
    }
    return next;
}

/* The order of a dial */

enum preference {
    TRY_IN_TURN,
    TRY_LATE,
    TRY_LAST,
};

/* Lower is better. Every name's first good address comes before any name's second one. */
static uint64_t rank_of(const struct backend *backend, enum preference preference, unsigned place)
{
    return (uint64_t)preference << 48 | (uint64_t)place << 32 | backend->name->load;
}

/* If the order is full, the worst falls off its end. */
static void insert(struct backend_order *order, struct backend *backend)
{
    size_t at = order->count;
    for (; at > 0 && backend->rank < order->backends[at - 1]->rank; at--)
        order->backends[at] = order->backends[at - 1];
    order->backends[at] = backend;
    order->count = MIN(order->count + 1, MAX_HOST_ADDRESSES);
}

/* The dials of a burst begin before any has ended, so each counts from its start. */
static void count_dial(const struct backend_order *order, int change)
{
    if (order->count > 0)
        order->backends[0]->name->load += (unsigned)change;
}

static enum preference preference_of(const struct backend *backend, mono_t now,
                                     const union address *avoid)
{
    if (backend_is_ejected(backend, now))
        return TRY_LAST;
    bool avoided =
        now < backend->left_out_until || (avoid && address_equal(avoid, &backend->address));
    return avoided ? TRY_LATE : TRY_IN_TURN;
}

void backends_order(struct backends *set, mono_t now, const union address *avoid,
                    struct backend_order *order)
{
    order->count = 0;
    for (size_t n = 0; n < set->name_count; n++) {
        struct backend_name *name = &set->names[(set->turn + n) % set->name_count];
        struct address_list addresses;
        host_dial_order(name->dns.host, &addresses);
        forget_backends(name, false);
        for (unsigned i = 0, place = 0; i < addresses.count; i++) {
            struct backend *backend = find_or_add(name, &addresses.addresses[i]);
            enum preference preference = preference_of(backend, now, avoid);
            backend->rank = rank_of(backend, preference, place);
            insert(order, backend);
            place += preference == TRY_IN_TURN;
        }
    }
    set->turn++;
    for (size_t i = 0; i < order->count; i++)
        hold(order->backends[i]);
    count_dial(order, +1);
}

void backends_order_one(struct backends *set, const union address *address,
                        struct backend_order *order)
{
    forget_backends(set->names, false);
    *order = (struct backend_order){{find_or_add(set->names, address)}, 1};
    hold(order->backends[0]);
    count_dial(order, +1);
}

void backends_order_others(struct backends *set, const union address *address,
                           struct backend_order *order)
{
    static const sa_family_t families[] = {AF_INET, AF_INET6};
    struct address_list others;
    host_dial_order(set->names->dns.host, &others);
    count_dial(order, -1);
    for (size_t n = 0; n < COUNT_OF(families); n++) {
        for (size_t i = 0; i < others.count && order->count < MAX_HOST_ADDRESSES; i++) {
            const union address *other = &others.addresses[i];
            if (other->any.sa_family != families[n] || address_same_ip(other, address))
                continue;
            order->backends[order->count] = find_or_add(set->names, other);
            hold(order->backends[order->count++]);
        }
    }
    count_dial(order, +1);
}

void backend_order_remove(struct backend_order *order, struct backend *backend)
{
    assert(order->count > 0);
    size_t kept = 0;
    count_dial(order, -1);
    for (size_t i = 0; i < order->count; i++) {
        if (order->backends[i] != backend)
            order->backends[kept++] = order->backends[i];
    }
    order->count = kept;
    count_dial(order, +1);
    release(backend);
}

/* Health */

bool backend_has_alternative(const struct backend *backend, mono_t now)
{
    FOR_EACH_BACKEND (other, backend->name->set) {
        if (other != backend && !other->lacks_family &&
            preference_of(other, now, NULL) == TRY_IN_TURN)
            return true;
    }
    return false;
}

void backend_gain_connection(struct backend *backend, struct backend_use *use)
{
    hold(backend);
    LIST_INSERT_HEAD(&backend->connections, use, link);
    backend->name->load++;
    host_count_connection(backend->name->dns.host, +1);
}

void backend_lose_connection(struct backend *backend, struct backend_use *use)
{
    assert(backend->holders > 0 && backend->name->load > 0);
    LIST_REMOVE(use, link);
    backend->name->load--;
    host_count_connection(backend->name->dns.host, -1);
    release(backend);
}

void backend_note_failed_dial(struct backend *backend, mono_t now, bool lacks_family)
{
    backend->left_out_until = now + BACKEND_PAUSE;
    backend->lacks_family = lacks_family;
}

void backend_note_dial(struct backend *backend, mono_t now)
{
    if (!backend_is_ejected(backend, now))
        backend->left_out_until = 0;
    backend->lacks_family = false;
}

bool backend_note_failure(struct backend *backend, mono_t now, unsigned eject_after)
{
    /* Requests that were on their way before the ejection say nothing new. */
    if (backend_is_ejected(backend, now) || ++backend->failures < eject_after ||
        !backend_has_alternative(backend, now))
        return false;
    backend->ejected = true;
    backend->left_out_until = now + BACKEND_PAUSE;
    return true;
}

bool backend_allow_replacement(struct backend *backend, mono_t now, mono_t born)
{
    if (backend->replacing_since && now < backend->replacing_since + BACKEND_PAUSE)
        return born < backend->replacing_since;
    backend->replacing_since = now;
    return true;
}
