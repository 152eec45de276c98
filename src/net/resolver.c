#include "net/resolver.h"

#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>

#include "net/address_book.h"

#define SHORTEST_TTL SECOND
#define LONGEST_TTL HOUR
#define RETRY_WHILE_DOWN (2 * SECOND)
/* How long a query holds dials up when they have an expired answer to fall back on. */
#define STALE_PATIENCE (500 * MILLISECOND)
#define IN_USE_AFTER_CLOSE (30 * SECOND)
#define ASK_FOR_IPV4_AFTER (250 * MILLISECOND)
#define MISSES_BEFORE_GONE 3
#define SHUN_FOR (30 * SECOND)

struct host {
    struct resolver *resolver;
    struct task task;
    LIST_HEAD(, host_watch) watches;
    unsigned connections;
    bool has_closed_one;
    mono_t in_use_until; /* even with no connection */

    struct address_book book;
    mono_t expires; /* NEVER for a literal, or a name in dns.hosts */
    struct dns_query *query, *ipv4_query;
    mono_t asked;
    unsigned answers;
    enum dns_outcome outcome;
    const char *error;

    UT_hash_handle hh;
    char name[];
};

struct resolver {
    struct loop *loop;
    struct log *log;
    const struct dns_settings *settings;
    struct dns_client *client;
    struct host *hosts;
};

static void announce(struct host *host)
{
    host->answers++;
    struct host_watch *watch;
    LIST_FOREACH (watch, &host->watches, link) {
        if (watch->task)
            task_wake(watch->task);
    }
}

static void ask(struct host *host)
{
    if (host->query)
        return;
    host->query = dns_query_start(host->resolver->client, host->name, AF_UNSPEC, &host->task);
    host->asked = task_now(&host->task);
    task_wake_at(&host->task, host->asked + ASK_FOR_IPV4_AFTER);
}

static void stop_asking(struct host *host)
{
    dns_query_end(host->query);
    dns_query_end(host->ipv4_query);
    host->query = host->ipv4_query = NULL;
}

static void take_answer(struct host *host, const struct dns_answer *answer)
{
    mono_t now = task_now(&host->task);
    bool resolver_down = answer->outcome == DNS_TIMED_OUT || answer->outcome == DNS_FAILED;
    host->outcome = answer->outcome;
    host->error = answer->error;
    host->expires = now + RETRY_WHILE_DOWN;
    if (answer->outcome == DNS_FOUND)
        host->expires = now + MIN(MAX(answer->ttl, SHORTEST_TTL), LONGEST_TTL);
    if (!resolver_down)
        address_book_update(&host->book, answer->found.addresses, answer->found.count,
                            MISSES_BEFORE_GONE);
    else if (host->book.current > 0)
        log_warn(host->resolver->log, "cannot refresh %s: %s; keeping its last addresses",
                 host->name, answer->error);
    announce(host);
}

/*
 * Some resolvers drop AAAA queries, and c-ares holds the A records back until that one has timed
 * out. So a dial that has nothing to go on asks for them alone, and need not wait for the rest.
 */
static void hedge_with_ipv4(struct host *host)
{
    if (host->book.current > 0 || !task_due(&host->task, host->asked + ASK_FOR_IPV4_AFTER))
        return;
    if (!host->ipv4_query)
        host->ipv4_query =
            dns_query_start(host->resolver->client, host->name, AF_INET, &host->task);
    const struct dns_answer *answer = dns_query_answer(host->ipv4_query);
    if (answer && answer->outcome == DNS_FOUND)
        take_answer(host, answer);
}

static bool is_in_use(const struct host *host)
{
    return host->connections > 0 || task_now(&host->task) < host->in_use_until;
}

static void run_host(struct task *task)
{
    struct host *host = CONTAINER_OF(task, struct host, task);
    const struct dns_answer *answer = host->query ? dns_query_answer(host->query) : NULL;
    if (answer) {
        bool interrupted = answer->outcome == DNS_INTERRUPTED;
        if (!interrupted)
            take_answer(host, answer);
        stop_asking(host);
        if (interrupted)
            ask(host);
    } else if (host->query) {
        hedge_with_ipv4(host);
    }
    if (is_in_use(host) && task_due(task, host->expires))
        ask(host);
}

static int compare_to_static(const void *name, const void *entry)
{
    return strcmp(name, ((const struct static_host *)entry)->name);
}

static const struct static_host *find_static(const struct dns_settings *settings, struct slice name)
{
    struct endpoint plain;
    if (settings->host_count == 0 || endpoint_parse_setting(&plain, name))
        return NULL;
    return bsearch(plain.host, settings->hosts, settings->host_count, sizeof(*settings->hosts),
                   compare_to_static);
}

/* Settles a name that needs no query. False if it needs one. */
static bool fix_addresses(struct host *host)
{
    const struct static_host *entry = find_static(host->resolver->settings, slice_of(host->name));
    union address literal;
    if (entry) {
        address_book_update(&host->book, entry->addresses, entry->address_count, 1);
    } else if (address_parse(&literal, host->name, 0)) {
        address_book_update(&host->book, &literal, 1, 1);
    } else {
        return false;
    }
    host->expires = NEVER;
    stop_asking(host);
    return true;
}

static struct host *find_or_add_host(struct resolver *resolver, const char *name)
{
    struct host *host;
    size_t len = strlen(name);
    HASH_FIND(hh, resolver->hosts, name, len, host);
    if (host)
        return host;
    host = xcalloc(1, sizeof(*host) + len + 1);
    memcpy(host->name, name, len + 1);
    host->resolver = resolver;
    task_init(&host->task, resolver->loop, run_host);
    fix_addresses(host);
    HASH_ADD_KEYPTR(hh, resolver->hosts, host->name, len, host);
    return host;
}

void host_watch_start(struct host_watch *watch, struct resolver *resolver, const char *name,
                      struct task *task)
{
    *watch = (struct host_watch){.host = find_or_add_host(resolver, name), .task = task};
    LIST_INSERT_HEAD(&watch->host->watches, watch, link);
}

void host_watch_endpoint(struct host_watch *watch, struct resolver *resolver,
                         const struct endpoint *endpoint, struct task *task)
{
    char name[MAX_HOST_LEN + 2];
    (void)snprintf(name, sizeof(name), "%s%s", endpoint->host, endpoint->absolute ? "." : "");
    host_watch_start(watch, resolver, name, task);
}

bool resolver_would_search(struct resolver *resolver, const char *name)
{
    return !find_static(resolver->settings, slice_of(name));
}

void host_watch_stop(struct host_watch *watch)
{
    struct host *host = watch->host;
    if (!host)
        return;
    LIST_REMOVE(watch, link);
    watch->host = NULL;
    if (!LIST_EMPTY(&host->watches))
        return;
    HASH_DEL(host->resolver->hosts, host);
    stop_asking(host);
    task_cancel(&host->task);
    address_book_clear(&host->book);
    free(host);
}

/* An expired answer serves at once while the name is in use, since a refresh is under way. */
static bool has_usable_answer(const struct host *host)
{
    return host->book.current > 0 && (task_now(&host->task) < host->expires || is_in_use(host));
}

enum lookup_result host_lookup(struct host_watch *watch, struct failure *failure)
{
    struct host *host = watch->host;
    if (!has_usable_answer(host) && !watch->waiting) {
        watch->waiting = true;
        watch->answers_seen = host->answers;
        ask(host);
    }
    bool over = has_usable_answer(host) || watch->answers_seen != host->answers ||
                (host->book.current > 0 && task_due(watch->task, host->asked + STALE_PATIENCE));
    if (!over)
        return LOOKUP_WAITING;
    watch->waiting = false;
    if (host->book.current > 0)
        return LOOKUP_FOUND;
    failure_set(failure, host->outcome == DNS_TIMED_OUT ? ERROR_DNS_TIMEOUT : ERROR_DNS_ERROR,
                "cannot resolve %.120s: %s (dns)", host->name, host->error);
    return LOOKUP_FAILED;
}

void host_dial_order(struct host *host, struct address_list *order)
{
    address_book_dial_order(&host->book, task_now(&host->task), order);
}

bool host_has_address_where(const struct host *host, bool (*test)(const union address *))
{
    for (size_t i = 0; i < host->book.count; i++) {
        if (host->book.entries[i].misses == 0 && test(&host->book.entries[i].address))
            return true;
    }
    return false;
}

void host_report_dial(struct host *host, const union address *address, bool connected)
{
    struct known_address *known = address_book_find(&host->book, address);
    if (known)
        known->shunned_until = connected ? 0 : task_now(&host->task) + SHUN_FOR;
}

void host_count_connection(struct host *host, int change)
{
    host->connections += (unsigned)change;
    /* A name that is dialled again and again is in use between its connections too. */
    if (change < 0 && host->has_closed_one)
        host->in_use_until = task_now(&host->task) + IN_USE_AFTER_CLOSE;
    host->has_closed_one = host->has_closed_one || change < 0;
    task_wake_at(&host->task, host->query ? NEVER : host->expires);
}

bool host_has_dropped(const struct host *host, const union address *address)
{
    return !address_book_find(&host->book, address);
}

struct resolver *resolver_new(struct loop *loop, struct log *log,
                              const struct dns_settings *settings, struct problem *problem)
{
    struct dns_client *client = dns_client_new(loop, settings, problem);
    if (!client)
        return NULL;
    struct resolver *resolver = xmalloc(sizeof(*resolver));
    *resolver = (struct resolver){.loop = loop, .log = log, .settings = settings, .client = client};
    return resolver;
}

void resolver_free(struct resolver *resolver)
{
    dns_client_free(resolver->client);
    free(resolver);
}

void resolver_configure(struct resolver *resolver, const struct dns_settings *settings)
{
    bool servers_changed = dns_client_configure(resolver->client, settings);
    resolver->settings = settings;
    for (struct host *host = resolver->hosts; host; host = host->hh.next) {
        bool was_fixed = host->expires == NEVER;
        if (fix_addresses(host)) {
            announce(host);
        } else if (was_fixed) {
            address_book_clear(&host->book);
            host->expires = 0;
            announce(host);
        } else if (servers_changed) {
            host->expires = host->in_use_until = 0;
            task_wake(&host->task);
        }
    }
}
