#include "dns/client.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

/* Of one channel: an A and an AAAA question for each of 4,096 names. */
#define MAX_QUESTIONS 8192
#define FILES_CHECK SECOND
/* For one name of the search list. It leaves time for the next within the usual connect_timeout. */
#define LONGEST_SILENCE_SECONDS 7

/* An error that names a search domain. Callers keep the text, so each is stored once, for good. */
struct domain_error {
    struct domain_error *next;
    char *text;
};

struct dns_client {
    struct loop *loop;
    const struct dns_settings *settings;
    struct host_files files;
    mono_t next_check;
    /*
     * When the current channel is full, the previous one gives up its questions and takes over. So
     * dead servers cost the oldest lookups, and a new one never waits for room.
     */
    struct dns_channel *current, *previous;
    struct domain_error *errors;
};

struct dns_query {
    struct dns_client *client;
    struct task *owner;
    const char *name;
    char candidate[DNS_NAME_SIZE]; /* the name that is being asked */
    unsigned tried;                /* names of the search list */
    bool settled;                  /* on that name */
    struct dns_question *questions[DNS_FAMILIES];
    mono_t silent_at;
    struct dns_answer failure; /* of the first name that the servers failed on; or zeroed */
};

static const int socket_families[DNS_FAMILIES] = {AF_INET, AF_INET6};

/* c-ares 1.18 reads resolv.conf only for a new channel. On failure the old ones stay. */
static const char *renew_channels(struct dns_client *client)
{
    const char *error = NULL;
    struct dns_channel *current = dns_channel_new(client->loop, client->settings, &error);
    struct dns_channel *previous = dns_channel_new(client->loop, client->settings, &error);
    dns_channel_free(error ? current : client->current);
    dns_channel_free(error ? previous : client->previous);
    if (!error) {
        client->current = current;
        client->previous = previous;
    }
    return error;
}

static void follow_files(struct dns_client *client)
{
    if (client->loop->now < client->next_check)
        return;
    client->next_check = client->loop->now + FILES_CHECK;
    if (host_files_refresh(&client->files))
        renew_channels(client);
}

struct dns_client *dns_client_new(struct loop *loop, const struct dns_settings *settings,
                                  struct problem *problem)
{
    struct dns_client *client = xmalloc(sizeof(*client));
    *client = (struct dns_client){.loop = loop, .settings = settings};
    host_files_refresh(&client->files);
    const char *error = renew_channels(client);
    if (!error)
        return client;
    dns_client_free(client);
    fail(problem, "cannot start the DNS client: %s", error);
    return NULL;
}

void dns_client_free(struct dns_client *client)
{
    dns_channel_free(client->current);
    dns_channel_free(client->previous);
    host_files_clear(&client->files);
    for (struct domain_error *next, *each = client->errors; each; each = next) {
        next = each->next;
        free(each->text);
        free(each);
    }
    free(client);
}

bool dns_client_configure(struct dns_client *client, const struct dns_settings *settings)
{
    bool changed = settings->server_count != client->settings->server_count;
    for (size_t i = 0; !changed && i < settings->server_count; i++)
        changed = !address_equal(&settings->servers[i], &client->settings->servers[i]);
    client->settings = settings;
    client->next_check = 0;
    if (changed)
        renew_channels(client);
    return changed;
}

bool dns_client_would_search(struct dns_client *client, const char *name)
{
    follow_files(client);
    return host_files_candidate(&client->files, name, 1, (char[DNS_NAME_SIZE]){0});
}

static struct dns_channel *channel_with_room(struct dns_client *client)
{
    struct dns_channel *full = client->current;
    if (dns_channel_load(full) >= MAX_QUESTIONS) {
        dns_channel_give_up(client->previous);
        client->current = client->previous;
        client->previous = full;
    }
    return client->current;
}

static void end_questions(struct dns_query *query)
{
    for (size_t i = 0; i < DNS_FAMILIES; i++)
        dns_question_end(query->questions[i]);
}

static bool try_hosts_file(struct dns_query *query, const char *name)
{
    struct address_list listed;
    if (!host_files_find(&query->client->files, name, &listed))
        return false;
    end_questions(query);
    for (size_t i = 0; i < DNS_FAMILIES; i++)
        query->questions[i] = dns_question_answered(&listed, socket_families[i]);
    query->settled = true;
    task_wake(query->owner);
    return true;
}

/* As long as the C library would wait for all of its tries. */
static duration_t patience(const struct dns_client *client)
{
    const struct host_files *files = &client->files;
    size_t servers = client->settings->server_count;
    const uint64_t factors[] = {files->timeout, files->attempts,
                                servers ? servers : files->server_count};
    uint64_t seconds = 1;
    for (size_t i = 0; i < COUNT_OF(factors); i++)
        seconds *= MIN(MAX(factors[i], 1), LONGEST_SILENCE_SECONDS);
    return (duration_t)MIN(seconds, LONGEST_SILENCE_SECONDS) * SECOND;
}

static void ask(struct dns_query *query, const char *candidate)
{
    end_questions(query);
    query->tried++;
    (void)snprintf(query->candidate, sizeof(query->candidate), "%s", candidate);
    query->silent_at = task_now(query->owner) + patience(query->client);
    task_wake_at(query->owner, query->silent_at);
    struct dns_channel *channel = channel_with_room(query->client);
    for (size_t i = 0; i < DNS_FAMILIES; i++)
        query->questions[i] = dns_ask(channel, candidate, socket_families[i], query->owner);
}

struct dns_query *dns_query_start(struct dns_client *client, const char *name, struct task *owner)
{
    follow_files(client);
    struct dns_query *query = xmalloc(sizeof(*query));
    *query = (struct dns_query){.client = client, .owner = owner, .name = name};
    char candidate[DNS_NAME_SIZE];
    host_files_candidate(&client->files, name, 0, candidate);
    if (client->files.dns_first || !try_hosts_file(query, name))
        ask(query, candidate);
    return query;
}

static bool is_denial(const struct dns_answer *answer)
{
    return answer->outcome == DNS_NO_ADDRESS || answer->outcome == DNS_NO_SUCH_NAME;
}

/* curl and systemd take a name below localhost for loopback, as RFC 6761 says. */
static bool try_after_dns(struct dns_query *query)
{
    if (query->client->files.dns_first && try_hosts_file(query, query->name))
        return true;
    bool is_below_localhost =
        fnmatch("*.localhost", query->name, 0) == 0 || fnmatch("*.localhost.", query->name, 0) == 0;
    return is_below_localhost && try_hosts_file(query, "localhost");
}

/* The search domain that `candidate` adds to the name, without its dots. Empty if it adds none. */
static struct slice domain_of(const struct dns_query *query, const char *candidate)
{
    size_t start = strlen(query->name) + 1;
    size_t end = strlen(candidate) - 1;
    return end > start ? (struct slice){candidate + start, end - start} : SLICE("");
}

static const char *blame_domain(struct dns_client *client, struct slice domain, const char *error)
{
    char *text = xasprintf("in the search domain %.*s: %s", SLICE_ARGS(domain), error);
    for (const struct domain_error *each = client->errors; each; each = each->next) {
        if (strcmp(each->text, text) == 0) {
            free(text);
            return each->text;
        }
    }
    struct domain_error *added = xmalloc(sizeof(*added));
    *added = (struct domain_error){client->errors, text};
    client->errors = added;
    return text;
}

static void note_failure(struct dns_query *query, const struct dns_answer *answer)
{
    if (dns_servers_failed(&query->failure) || is_denial(answer))
        return;
    query->failure =
        answer->outcome == DNS_WAITING
            ? (struct dns_answer){.outcome = DNS_TIMED_OUT, .error = "no DNS server answered"}
            : *answer;
    struct slice domain = domain_of(query, query->candidate);
    if (domain.len > 0)
        query->failure.error = blame_domain(query->client, domain, query->failure.error);
}

/*
 * As in glibc, a denial or SERVFAIL leads to the next search domain. After silence or another
 * failure in a domain, only the name as it was given is left to try. False if nothing is left.
 */
static bool ask_next(struct dns_query *query, const struct dns_answer *v4,
                     const struct dns_answer *v6)
{
    bool tries_domains = domain_of(query, query->candidate).len == 0 || is_denial(v4) ||
                         is_denial(v6) || v4->outcome == DNS_SERVFAIL ||
                         v6->outcome == DNS_SERVFAIL;
    char next[DNS_NAME_SIZE];
    for (; host_files_candidate(&query->client->files, query->name, query->tried, next);
         query->tried++) {
        if (!tries_domains && domain_of(query, next).len > 0)
            continue;
        note_failure(query, v4->outcome == DNS_NO_ADDRESS ? v6 : v4);
        ask(query, next);
        return true;
    }
    return false;
}

/* Goes along the search list until a name has an address, or none is left. */
static void search(struct dns_query *query)
{
    struct dns_answer *v4 = dns_question_answer(query->questions[DNS_IPV4]);
    struct dns_answer *v6 = dns_question_answer(query->questions[DNS_IPV6]);
    query->settled = v4->outcome == DNS_FOUND || v6->outcome == DNS_FOUND ||
                     v4->outcome == DNS_INTERRUPTED || v6->outcome == DNS_INTERRUPTED;
    if (query->settled)
        return;
    bool has_both = v4->outcome != DNS_WAITING && v6->outcome != DNS_WAITING;
    /* Some servers never answer for AAAA, and a name that doesn't exist needs no second opinion. */
    if ((has_both || v4->outcome == DNS_NO_SUCH_NAME || task_due(query->owner, query->silent_at)) &&
        ask_next(query, v4, v6))
        return;
    query->settled = has_both;
    if (!query->settled || try_after_dns(query))
        return;
    /* The name may exist where the servers failed, so a denial elsewhere is not the last word. */
    note_failure(query, v4);
    if (dns_servers_failed(&query->failure))
        *v4 = *v6 = query->failure;
}

const struct dns_answer *dns_query_answer(struct dns_query *query, enum dns_family family)
{
    if (!query->settled)
        search(query);
    const struct dns_answer *answer = dns_question_answer(query->questions[family]);
    return query->settled && answer->outcome != DNS_WAITING ? answer : NULL;
}

void dns_query_end(struct dns_query *query)
{
    if (query)
        end_questions(query);
    free(query);
}
