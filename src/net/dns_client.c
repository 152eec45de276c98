#include "net/dns_client.h"

#include <ares.h>
#include <event2/event.h>
#include <resolv.h>
#include <stdlib.h>
#include <sys/stat.h>

#define FIRST_TRY_MILLISECONDS 1000 /* each further try waits twice as long */
#define TRIES 3
#define RESOLV_CONF_CHECK SECOND

struct dns_socket {
    struct event *event;
    LIST_ENTRY(dns_socket) link;
};

struct dns_client {
    struct task task;
    ares_channel channel;
    const struct dns_settings *settings;
    LIST_HEAD(, dns_socket) sockets;
    struct stat resolv_conf;
    mono_t next_check;
};

struct dns_query {
    struct task *owner; /* NULL once ended: c-ares can't cancel one query */
    bool answered;
    struct dns_answer answer;
};

static void run_timeouts(struct task *task)
{
    struct dns_client *client = CONTAINER_OF(task, struct dns_client, task);
    ares_process_fd(client->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    struct timeval wait;
    if (ares_timeout(client->channel, NULL, &wait))
        task_wake_at(task, task_now(task) + wait.tv_sec * SECOND + wait.tv_usec + MILLISECOND);
}

static void on_socket_ready(evutil_socket_t fd, short what, void *context)
{
    struct dns_client *client = context;
    ares_process_fd(client->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    task_wake(&client->task);
}

static void on_socket_state(void *context, ares_socket_t fd, int readable, int writable)
{
    struct dns_client *client = context;
    struct dns_socket *socket;
    LIST_FOREACH (socket, &client->sockets, link) {
        if (event_get_fd(socket->event) == fd)
            break;
    }
    if (socket) {
        LIST_REMOVE(socket, link);
        event_free(socket->event);
        free(socket);
    }
    if (!readable && !writable)
        return;
    short what = (short)(EV_PERSIST | (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));
    socket = xmalloc(sizeof(*socket));
    socket->event =
        must_exist(event_new(client->task.loop->events, fd, what, on_socket_ready, client));
    event_add(socket->event, NULL);
    LIST_INSERT_HEAD(&client->sockets, socket, link);
}

static void use_servers(ares_channel channel, const struct dns_settings *settings)
{
    struct buf list = {0};
    for (size_t i = 0; i < settings->server_count; i++)
        buf_printf(&list, "%s%s", i ? "," : "",
                   address_format(&settings->servers[i], (char[ADDRESS_TEXT_SIZE]){0}));
    if (list.data)
        ares_set_servers_ports_csv(channel, list.data);
    buf_clear(&list);
}

/* This c-ares reads resolv.conf only for a new channel. On failure the old one stays. */
static int renew_channel(struct dns_client *client)
{
    struct ares_options options = {.timeout = FIRST_TRY_MILLISECONDS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = client};
    ares_channel channel;
    int status = ares_init_options(&channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
    if (status != ARES_SUCCESS)
        return status;
    use_servers(channel, client->settings);
    if (client->channel)
        ares_destroy(client->channel);
    client->channel = channel;
    stat(_PATH_RESCONF, &client->resolv_conf);
    return ARES_SUCCESS;
}

static void follow_resolv_conf(struct dns_client *client)
{
    if (task_now(&client->task) < client->next_check)
        return;
    client->next_check = task_now(&client->task) + RESOLV_CONF_CHECK;
    struct stat now;
    const struct stat *before = &client->resolv_conf;
    if (stat(_PATH_RESCONF, &now) == 0 &&
        (now.st_ino != before->st_ino || now.st_size != before->st_size ||
         now.st_ctim.tv_sec != before->st_ctim.tv_sec ||
         now.st_ctim.tv_nsec != before->st_ctim.tv_nsec))
        renew_channel(client);
}

struct dns_client *dns_client_new(struct loop *loop, const struct dns_settings *settings,
                                  struct problem *problem)
{
    struct dns_client *client = xcalloc(1, sizeof(*client));
    client->settings = settings;
    task_init(&client->task, loop, run_timeouts);
    int status = renew_channel(client);
    if (status == ARES_SUCCESS)
        return client;
    free(client);
    fail(problem, "cannot start the DNS client: %s", ares_strerror(status));
    return NULL;
}

void dns_client_free(struct dns_client *client)
{
    ares_destroy(client->channel);
    task_cancel(&client->task);
    free(client);
}

bool dns_client_configure(struct dns_client *client, const struct dns_settings *settings)
{
    bool changed = settings->server_count != client->settings->server_count;
    for (size_t i = 0; !changed && i < settings->server_count; i++)
        changed = !address_equal(&settings->servers[i], &client->settings->servers[i]);
    client->settings = settings;
    if (changed)
        renew_channel(client);
    return changed;
}

static enum dns_outcome outcome_of(int status)
{
    switch (status) {
    case ARES_SUCCESS:
    case ARES_ENOTFOUND:
    case ARES_ENODATA:
    case ARES_EBADNAME:
        return DNS_NO_SUCH_NAME; /* until an address turns up */
    case ARES_ETIMEOUT:
        return DNS_TIMED_OUT;
    case ARES_EDESTRUCTION:
        return DNS_INTERRUPTED;
    default:
        return DNS_FAILED;
    }
}

static void read_addresses(struct dns_answer *answer, const struct ares_addrinfo *result)
{
    struct address_list *found = &answer->found;
    for (const struct ares_addrinfo_node *node = result->nodes;
         node && found->count < MAX_HOST_ADDRESSES; node = node->ai_next) {
        union address *address = &found->addresses[found->count++];
        memcpy(address, node->ai_addr, MIN(node->ai_addrlen, sizeof(*address)));
        address_unmap(address);
        answer->ttl = MIN(answer->ttl, node->ai_ttl * SECOND);
        answer->outcome = DNS_FOUND;
    }
    for (const struct ares_addrinfo_cname *alias = result->cnames; alias; alias = alias->next)
        answer->ttl = MIN(answer->ttl, alias->ttl * SECOND);
}

static void on_answer(void *context, int status, int timeouts, struct ares_addrinfo *result)
{
    (void)timeouts;
    struct dns_query *query = context;
    query->answered = true;
    query->answer.outcome = outcome_of(status);
    query->answer.error = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    query->answer.ttl = NEVER;
    if (result) {
        read_addresses(&query->answer, result);
        ares_freeaddrinfo(result);
    }
    if (query->owner)
        task_wake(query->owner);
    else
        free(query);
}

struct dns_query *dns_query_start(struct dns_client *client, const char *name, int family,
                                  struct task *owner)
{
    follow_resolv_conf(client);
    struct dns_query *query = xcalloc(1, sizeof(*query));
    query->owner = owner;
    /* Sorting would open a socket for each address, and the dialer has an order of its own. */
    const struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_family = family};
    ares_getaddrinfo(client->channel, name, NULL, &hints, on_answer, query);
    task_wake(&client->task);
    return query;
}

const struct dns_answer *dns_query_answer(const struct dns_query *query)
{
    return query->answered ? &query->answer : NULL;
}

void dns_query_end(struct dns_query *query)
{
    if (query && query->answered)
        free(query);
    else if (query)
        query->owner = NULL;
}
