#include "dns/resolver.h"

#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>

#define SHORTEST_TTL SECOND
#define LONGEST_TTL HOUR
#define RETRY_WHILE_DOWN (2 * SECOND)
/* How long a query holds dials up when they have an expired answer to fall back on. */
#define STALE_PATIENCE (500 * MILLISECOND)
#define IN_USE_AFTER_CLOSE (30 * SECOND)
/* Some resolvers drop AAAA queries, so IPv4 addresses wait no longer than this for the others. */
#define IPV6_PATIENCE (250 * MILLISECOND)
/* Others fail every one, so a name with no IPv6 address so far is not asked again as soon. */
#define RETRY_FOR_IPV6 (30 * SECOND)
#define MOST_FORMER_ADDRESSES 64

struct former_address {
    union address address;
    mono_t replaced;
};

/* The last answer for one family, which stands while its own query fails. */
struct family_answer {
    union address *addresses;
    size_t count;
    bool awaited; /* from the query under way */
};

struct host {
    struct resolver *resolver;
    struct task task;
    LIST_HEAD(, host_watch) watches;
    unsigned connections;
    bool has_closed_one;
    mono_t in_use_until; /* even with no connection */

    mono_t expires;  /* NEVER for a literal, or a name in dns.hosts */
    duration_t lead; /* how much sooner it is refreshed, so that no request outlives it */
    unsigned turn;
    struct family_answer families[DNS_FAMILIES];
    struct former_address *former; /* of earlier answers */
    size_t former_count;
    struct dns_query *query;
    mono_t asked;
    unsigned answers;
    bool timed_out;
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
    host->query = dns_query_start(host->resolver->client, host->name, &host->task);
    host->families[DNS_IPV4].awaited = host->families[DNS_IPV6].awaited = true;
    host->asked = task_now(&host->task);
}

static void stop_asking(struct host *host)
{
    dns_query_end(host->query);
    host->query = NULL;
}

static void forget_answers(struct host *host)
{
    for (size_t i = 0; i < DNS_FAMILIES; i++) {
        free(host->families[i].addresses);
        host->families[i] = (struct family_answer){0};
    }
    free(host->former);
    host->former = NULL;
    host->former_count = 0;
}

static enum dns_family family_of(const union address *address)
{
    return address->any.sa_family == AF_INET ? DNS_IPV4 : DNS_IPV6;
}

/* Its own entry, or else a new one, or else the oldest. */
static struct former_address *place_of_former(struct host *host, const union address *address)
{
    struct former_address *oldest = host->former;
    for (size_t i = 0; i < host->former_count; i++) {
        if (address_same_ip(&host->former[i].address, address))
            return &host->former[i];
        oldest = host->former[i].replaced < oldest->replaced ? &host->former[i] : oldest;
    }
    if (host->former_count == MOST_FORMER_ADDRESSES)
        return oldest;
    host->former = xrealloc(host->former, (host->former_count + 1) * sizeof(*host->former));
    return &host->former[host->former_count++];
}

static void retire_answer(struct host *host, struct family_answer *family)
{
    for (size_t i = 0; i < family->count; i++)
        *place_of_former(host, &family->addresses[i]) =
            (struct former_address){family->addresses[i], task_now(&host->task)};
    family->count = 0;
}

static void add_address(struct host *host, const union address *address)
{
    struct family_answer *family = &host->families[family_of(address)];
    family->addresses = xrealloc(family->addresses, (family->count + 1) * sizeof(*address));
    family->addresses[family->count++] = *address;
}

static bool has_addresses(const struct host *host)
{
    return host->families[DNS_IPV4].count + host->families[DNS_IPV6].count > 0;
}

/* How soon the answer makes another query due. */
static duration_t lifetime_of(const struct host *host, enum dns_family family,
                              const struct dns_answer *answer)
{
    if (answer->outcome == DNS_FOUND)
        return MIN(MAX(answer->ttl, SHORTEST_TTL), LONGEST_TTL);
    if (!dns_servers_failed(answer))
        return LONGEST_TTL;
    return family == DNS_IPV6 && host->families[family].count == 0 ? RETRY_FOR_IPV6
                                                                   : RETRY_WHILE_DOWN;
}

/* Takes the answers that are there and were still awaited. NULL stands for one that is not there.
 */
static void take_answers(struct host *host, const struct dns_answer *answers[DNS_FAMILIES])
{
    bool is_first = host->families[DNS_IPV4].awaited;
    const char *kept_despite = NULL;
    mono_t now = task_now(&host->task);
    if (is_first)
        host->expires = NEVER;
    for (enum dns_family i = 0; i < DNS_FAMILIES; i++) {
        struct family_answer *family = &host->families[i];
        const struct dns_answer *answer = answers[i];
        if (!answer || !family->awaited)
            continue;
        family->awaited = false;
        host->expires = MIN(host->expires, now + lifetime_of(host, i, answer));
        if (i == DNS_IPV4 ||
            (dns_servers_failed(answer) && !dns_servers_failed(answers[DNS_IPV4]))) {
            host->timed_out = answer->outcome == DNS_TIMED_OUT;
            host->error = answer->error;
        }
        if (dns_servers_failed(answer)) {
            kept_despite = family->count > 0 ? answer->error : kept_despite;
            continue;
        }
        retire_answer(host, family);
        for (size_t j = 0; j < answer->count; j++)
            add_address(host, &answer->addresses[j]);
    }
    if (!has_addresses(host))
        host->expires = now + RETRY_WHILE_DOWN;
    host->lead = MIN(2 * (now - host->asked), (host->expires - now) / 4);
    if (kept_despite)
        log_warn(host->resolver->log, "cannot refresh %s: %s; keeping its last addresses",
                 host->name, kept_despite);
    announce(host);
}

static bool was_interrupted(const struct dns_answer *answer)
{
    return answer && answer->outcome == DNS_INTERRUPTED;
}

static void follow_query(struct host *host)
{
    const struct dns_answer *v4 = dns_query_answer(host->query, DNS_IPV4);
    const struct dns_answer *v6 = dns_query_answer(host->query, DNS_IPV6);
    if (was_interrupted(v4) || was_interrupted(v6)) {
        stop_asking(host);
        ask(host);
    } else if (v4 && v6) {
        take_answers(host, (const struct dns_answer *[]){v4, v6});
        stop_asking(host);
    } else if (v4 && v4->outcome == DNS_FOUND && host->families[DNS_IPV4].awaited &&
               task_due(&host->task, host->asked + IPV6_PATIENCE)) {
        take_answers(host, (const struct dns_answer *[]){v4, NULL});
    }
}

static bool is_in_use(const struct host *host)
{
    return host->connections > 0 || task_now(&host->task) < host->in_use_until;
}

static mono_t refresh_time(const struct host *host)
{
    return host->expires == NEVER ? NEVER : host->expires - host->lead;
}

static void run_host(struct task *task)
{
    struct host *host = CONTAINER_OF(task, struct host, task);
    if (host->query)
        follow_query(host);
    if (!is_in_use(host))
        return;
    /* An answer also ages while the daemon is paused, which task_due() would leave out. */
    if (task_now(task) >= refresh_time(host))
        ask(host);
    else
        task_wake_at(task, refresh_time(host));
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
    if (!entry && !address_parse(&literal, host->name, 0))
        return false;
    forget_answers(host);
    for (size_t i = 0; i < (entry ? entry->address_count : 1); i++)
        add_address(host, entry ? &entry->addresses[i] : &literal);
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

void host_watch_endpoint(struct host_watch *watch, struct resolver *resolver,
                         const struct endpoint *endpoint, struct task *task)
{
    char name[DNS_NAME_SIZE];
    (void)snprintf(name, sizeof(name), "%s%s", endpoint->host, endpoint->absolute ? "." : "");
    *watch = (struct host_watch){.host = find_or_add_host(resolver, name), .task = task};
    LIST_INSERT_HEAD(&watch->host->watches, watch, link);
}

bool resolver_would_search(struct resolver *resolver, const char *name)
{
    return !find_static(resolver->settings, slice_of(name)) &&
           dns_client_would_search(resolver->client, name);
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
    forget_answers(host);
    free(host);
}

/* An expired answer serves at once while the name is in use, since a refresh is under way. */
static bool has_usable_answer(const struct host *host)
{
    return has_addresses(host) && (task_now(&host->task) < host->expires || is_in_use(host));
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
                (has_addresses(host) && task_due(watch->task, host->asked + STALE_PATIENCE));
    if (!over)
        return LOOKUP_WAITING;
    watch->waiting = false;
    if (has_addresses(host))
        return LOOKUP_FOUND;
    failure_set(failure, host->timed_out ? ERROR_DNS_TIMEOUT : ERROR_DNS_ERROR,
                "cannot resolve %.120s: %s (dns)", host->name, host->error);
    return LOOKUP_FAILED;
}

bool host_may_answer_soon(struct host_watch *watch)
{
    const struct host *host = watch->host;
    return (host->answers == 0 || has_addresses(host)) &&
           !task_due(watch->task, host->asked + STALE_PATIENCE);
}

void host_dial_order(struct host *host, struct address_list *order)
{
    const struct family_answer *families[] = {&host->families[DNS_IPV6], &host->families[DNS_IPV4]};
    order->count = 0;
    for (size_t nth = 0; nth < MAX(families[0]->count, families[1]->count); nth++) {
        for (size_t i = 0; i < COUNT_OF(families) && order->count < MAX_HOST_ADDRESSES; i++) {
            if (nth < families[i]->count)
                order->addresses[order->count++] =
                    families[i]->addresses[(nth + host->turn) % families[i]->count];
        }
    }
    host->turn++;
}

bool host_has_address_where(const struct host *host, bool (*test)(const union address *))
{
    for (size_t family = 0; family < DNS_FAMILIES; family++) {
        for (size_t i = 0; i < host->families[family].count; i++) {
            if (test(&host->families[family].addresses[i]))
                return true;
        }
    }
    return false;
}

void host_count_connection(struct host *host, int change)
{
    host->connections += (unsigned)change;
    /* A name that is dialled again and again is in use between its connections too. */
    if (change < 0 && host->has_closed_one)
        host->in_use_until = task_now(&host->task) + IN_USE_AFTER_CLOSE;
    host->has_closed_one = host->has_closed_one || change < 0;
    task_wake_at(&host->task, host->query ? NEVER : refresh_time(host));
}

bool host_has_dropped(const struct host *host, const union address *address)
{
    const struct family_answer *family = &host->families[family_of(address)];
    for (size_t i = 0; i < family->count; i++) {
        if (address_same_ip(&family->addresses[i], address))
            return false;
    }
    return true;
}

bool host_has_given(const struct host *host, const union address *address)
{
    for (size_t i = 0; i < host->former_count; i++) {
        if (address_same_ip(&host->former[i].address, address) &&
            task_now(&host->task) - host->former[i].replaced < LONGEST_TTL)
            return true;
    }
    return !host_has_dropped(host, address);
}

bool host_await_address(struct host_watch *watch, const union address *address)
{
    struct host *host = watch->host;
    if (!watch->has_asked_again) {
        enum lookup_result result = host_lookup(watch, &(struct failure){0});
        if (result != LOOKUP_FOUND || host->expires == NEVER || host_has_given(host, address))
            return result == LOOKUP_WAITING;
        watch->has_asked_again = true;
        ask(host);
    }
    return host->query && host->families[family_of(address)].awaited;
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
            forget_answers(host);
            host->expires = 0;
            announce(host);
        } else if (servers_changed) {
            host->expires = host->in_use_until = 0;
            task_wake(&host->task);
        }
    }
}
