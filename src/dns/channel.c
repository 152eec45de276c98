#include "dns/channel.h"

#include <ares.h>
#include <event2/event.h>
#include <stdlib.h>

#define FIRST_TRY_MILLISECONDS 1000 /* each further try waits twice as long */
#define TRIES 3
/* Newer c-ares waits only 250 ms at first if earlier answers were fast, so it needs more tries. */
#define SHORT_TRIES 6
#define LONGEST_TRY_MILLISECONDS 2000
/* To find its next timeout, c-ares 1.18 looks at every question. A steady tick costs less. */
#define TICK (50 * MILLISECOND)

struct dns_socket {
    struct event *event;
    LIST_ENTRY(dns_socket) link;
};

struct dns_channel {
    struct task task;
    /*
     * The first goes on to the next server after SERVFAIL or REFUSED, but c-ares 1.18 then reports
     * both as no contact. The second takes any reply as final, and is asked to learn which it was.
     */
    ares_channel ares, verbatim;
    LIST_HEAD(, dns_socket) sockets;
    unsigned load;
};

struct dns_question {
    struct dns_channel *channel;
    struct task *owner; /* NULL once ended */
    struct dns_answer answer;
    bool asked_verbatim;
    int family;
    char name[];
};

static void keep_ticking(struct dns_channel *channel)
{
    if (channel->load > 0)
        task_wake_at(&channel->task, task_now(&channel->task) + TICK);
}

static void process(struct dns_channel *channel, ares_socket_t readable, ares_socket_t writable)
{
    ares_process_fd(channel->ares, readable, writable);
    ares_process_fd(channel->verbatim, readable, writable);
}

static void run_timeouts(struct task *task)
{
    struct dns_channel *channel = CONTAINER_OF(task, struct dns_channel, task);
    process(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    keep_ticking(channel);
}

static void on_socket_ready(evutil_socket_t fd, short what, void *context)
{
    process(context, what & EV_READ ? fd : ARES_SOCKET_BAD, what & EV_WRITE ? fd : ARES_SOCKET_BAD);
}

static void on_socket_state(void *context, ares_socket_t fd, int readable, int writable)
{
    struct dns_channel *channel = context;
    struct dns_socket *socket;
    LIST_FOREACH (socket, &channel->sockets, link) {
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
        must_exist(event_new(channel->task.loop->events, fd, what, on_socket_ready, channel));
    event_add(socket->event, NULL);
    LIST_INSERT_HEAD(&channel->sockets, socket, link);
}

static int use_servers(ares_channel ares, const struct dns_settings *settings)
{
    struct buf list = {0};
    for (size_t i = 0; i < settings->server_count; i++)
        buf_printf(&list, "%s%s", i ? "," : "",
                   address_format(&settings->servers[i], (char[ADDRESS_TEXT_SIZE]){0}));
    int status = list.data ? ares_set_servers_ports_csv(ares, list.data) : ARES_SUCCESS;
    buf_clear(&list);
    return status;
}

static int open_ares(ares_channel *ares, struct dns_channel *channel,
                     const struct dns_settings *settings, int flags)
{
    /* No hosts file, no search list, and no cache that a reload would not clear. */
    struct ares_options options = {.flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES | flags,
                                   .lookups = (char[]){"b"},
                                   .timeout = FIRST_TRY_MILLISECONDS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = channel};
    int chosen = ARES_OPT_FLAGS | ARES_OPT_LOOKUPS | ARES_OPT_DOMAINS | ARES_OPT_TIMEOUTMS |
                 ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
#ifdef ARES_OPT_QUERY_CACHE
    chosen |= ARES_OPT_QUERY_CACHE;
#endif
#if ARES_VERSION >= 0x012000
    options.tries = SHORT_TRIES;
    options.maxtimeout = LONGEST_TRY_MILLISECONDS;
    chosen |= ARES_OPT_MAXTIMEOUTMS;
#endif
    int status = ares_init_options(ares, &options, chosen);
    if (status == ARES_SUCCESS && (status = use_servers(*ares, settings)) != ARES_SUCCESS)
        ares_destroy(*ares);
    return status;
}

struct dns_channel *dns_channel_new(struct loop *loop, const struct dns_settings *settings,
                                    const char **error)
{
    struct dns_channel *channel = xcalloc(1, sizeof(*channel));
    task_init(&channel->task, loop, run_timeouts);
    int status = open_ares(&channel->ares, channel, settings, 0);
    if (status == ARES_SUCCESS) {
        status = open_ares(&channel->verbatim, channel, settings, ARES_FLAG_NOCHECKRESP);
        if (status == ARES_SUCCESS)
            return channel;
        ares_destroy(channel->ares);
    }
    *error = ares_strerror(status);
    free(channel);
    return NULL;
}

void dns_channel_free(struct dns_channel *channel)
{
    if (!channel)
        return;
    ares_destroy(channel->ares);
    ares_destroy(channel->verbatim);
    task_cancel(&channel->task);
    free(channel);
}

unsigned dns_channel_load(const struct dns_channel *channel)
{
    return channel->load;
}

void dns_channel_give_up(struct dns_channel *channel)
{
    ares_cancel(channel->ares);
    ares_cancel(channel->verbatim);
}

static struct dns_answer answer_for(int status)
{
    struct dns_answer answer = {
        .outcome = DNS_FAILED, .error = ares_strerror(status), .ttl = NEVER};
    switch (status) {
    case ARES_SUCCESS: /* until an address turns up */
    case ARES_ENODATA:
        answer.outcome = DNS_NO_ADDRESS;
        answer.error = ares_strerror(ARES_ENODATA);
        break;
    case ARES_ENOTFOUND:
    case ARES_EBADNAME:
        answer.outcome = DNS_NO_SUCH_NAME;
        break;
    case ARES_ECANCELLED:
        answer.error = "too many lookups are unanswered";
        answer.outcome = DNS_TIMED_OUT;
        break;
    case ARES_ETIMEOUT:
        answer.outcome = DNS_TIMED_OUT;
        break;
    case ARES_ESERVFAIL:
        answer.outcome = DNS_SERVFAIL;
        break;
    case ARES_EDESTRUCTION:
        answer.outcome = DNS_INTERRUPTED;
        break;
    default:
        break;
    }
    return answer;
}

static void add_address(struct dns_answer *answer, const union address *address, duration_t ttl)
{
    if (answer->count == MAX_HOST_ADDRESSES)
        return;
    answer->addresses = xrealloc(answer->addresses, (answer->count + 1) * sizeof(*address));
    answer->addresses[answer->count++] = *address;
    answer->ttl = MIN(answer->ttl, ttl);
    answer->outcome = DNS_FOUND;
}

static void read_addresses(struct dns_answer *answer, const struct ares_addrinfo *result)
{
    for (const struct ares_addrinfo_node *node = result->nodes; node; node = node->ai_next) {
        union address address = {0};
        memcpy(&address, node->ai_addr, MIN(node->ai_addrlen, sizeof(address)));
        address_unmap(&address);
        add_address(answer, &address, node->ai_ttl * SECOND);
    }
    for (const struct ares_addrinfo_cname *alias = result->cnames; alias; alias = alias->next)
        answer->ttl = MIN(answer->ttl, alias->ttl * SECOND);
}

static void question_free(struct dns_question *question)
{
    free(question->answer.addresses);
    free(question);
}

static void send_question(struct dns_question *, ares_channel);

static void on_answer(void *context, int status, int timeouts, struct ares_addrinfo *result)
{
    (void)timeouts;
    struct dns_question *question = context;
    if (status == ARES_ECONNREFUSED && question->owner && !question->asked_verbatim) {
        question->asked_verbatim = true;
        send_question(question, question->channel->verbatim);
        return;
    }
    question->channel->load--;
    question->answer = answer_for(status);
    if (result) {
        read_addresses(&question->answer, result);
        ares_freeaddrinfo(result);
    }
    if (question->owner)
        task_wake(question->owner);
    else
        question_free(question);
}

static void send_question(struct dns_question *question, ares_channel ares)
{
    /* Sorting would open a socket for each address, and Happy Eyeballs has an order of its own. */
    const struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT,
                                              .ai_family = question->family};
    ares_getaddrinfo(ares, question->name, NULL, &hints, on_answer, question);
}

struct dns_question *dns_ask(struct dns_channel *channel, const char *name, int family,
                             struct task *owner)
{
    size_t size = strlen(name) + 1;
    struct dns_question *question = xmalloc(sizeof(*question) + size);
    *question = (struct dns_question){.channel = channel, .owner = owner, .family = family};
    memcpy(question->name, name, size);
    channel->load++;
    send_question(question, channel->ares);
    keep_ticking(channel);
    return question;
}

struct dns_question *dns_question_answered(const struct address_list *list, int family)
{
    struct dns_question *question = xmalloc(sizeof(*question));
    *question = (struct dns_question){.answer = answer_for(ARES_ENODATA)};
    for (size_t i = 0; i < list->count; i++) {
        if (list->addresses[i].any.sa_family == family)
            add_address(&question->answer, &list->addresses[i], 0);
    }
    return question;
}

struct dns_answer *dns_question_answer(struct dns_question *question)
{
    return &question->answer;
}

void dns_question_end(struct dns_question *question)
{
    if (question && question->answer.outcome == DNS_WAITING)
        question->owner = NULL;
    else if (question)
        question_free(question);
}
