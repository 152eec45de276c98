#include "net/dialer.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "net/tcp.h"

#define ATTEMPT_DELAY (250 * MILLISECOND)

void dialer_start(struct dialer *dialer, struct resolver *resolver, const struct endpoint *endpoint,
                  bool public_only, struct task *owner)
{
    *dialer = (struct dialer){.owner = owner, .port = endpoint->port, .public_only = public_only};
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        dialer->attempts[i].fd = -1;
    host_watch_start(&dialer->dns, resolver, endpoint->host, owner);
}

void dialer_stop(struct dialer *dialer)
{
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        stream_close(&dialer->attempts[i]);
    host_watch_stop(&dialer->dns);
}

void fail_as_host_only(struct failure *failure)
{
    failure_set(failure, ERROR_DESTINATION_IP_PROHIBITED,
                "a client on another host may not reach a loopback or link-local address, unless "
                "a rule names the host (upstreams)");
}

static struct stream *attempt_at(struct dialer *dialer, size_t index)
{
    return &dialer->attempts[index % MAX_ATTEMPTS];
}

static size_t first_in_flight(const struct dialer *dialer)
{
    return dialer->started > MAX_ATTEMPTS ? dialer->started - MAX_ATTEMPTS : 0;
}

static void fail_attempt(struct dialer *dialer, size_t index, int error)
{
    const union address *address = &dialer->order.addresses[index];
    enum error_type type = ERROR_DESTINATION_IP_UNROUTABLE;
    if (error == ECONNREFUSED || error == ECONNRESET || error == EPIPE)
        type = error == ECONNREFUSED ? ERROR_CONNECTION_REFUSED : ERROR_CONNECTION_TERMINATED;
    else if (error == ETIMEDOUT)
        type = ERROR_CONNECTION_TIMEOUT;
    /* An address of a family that this host lacks says less than one that answered. */
    if (!dialer->last_failure.type || type != ERROR_DESTINATION_IP_UNROUTABLE)
        failure_set(&dialer->last_failure, type, "cannot connect to %s: %s",
                    address_format(address, (char[ADDRESS_TEXT_SIZE]){0}), strerror(error));
    host_report_dial(dialer->dns.host, address, false);
    stream_close(attempt_at(dialer, index));
    dialer->next_start = 0;
}

static void give_up_before(struct dialer *dialer, size_t end)
{
    for (size_t i = first_in_flight(dialer); i < end; i++) {
        if (attempt_at(dialer, i)->fd >= 0)
            fail_attempt(dialer, i, ETIMEDOUT);
    }
}

/* False if there was no descriptor for it. */
static bool start_attempt(struct dialer *dialer)
{
    size_t index = dialer->started;
    union address *address = &dialer->order.addresses[index];
    struct stream *stream = attempt_at(dialer, index);
    if (stream->fd >= 0)
        fail_attempt(dialer, index - MAX_ATTEMPTS, ETIMEDOUT);

    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return false;
    dialer->started++;
    dialer->next_start = task_now(dialer->owner) + ATTEMPT_DELAY;
    address_set_port(address, dialer->port);
    stream_open(stream, fd, dialer->owner);
    tcp_suit_path(fd, address);
    if (fd < 0 ||
        (connect(fd, &address->any, address_size(address)) != 0 && errno != EINPROGRESS)) {
        fail_attempt(dialer, index, errno);
        return true;
    }
    stream->readable = stream->writable = false;
    stream_watch(stream);
    return true;
}

static bool take_winner(struct dialer *dialer, struct stream *into)
{
    for (size_t i = first_in_flight(dialer); i < dialer->started; i++) {
        struct stream *stream = attempt_at(dialer, i);
        if (stream->fd < 0 || !stream->writable)
            continue;
        int error = 0;
        getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
        if (error) {
            fail_attempt(dialer, i, error);
            continue;
        }
        give_up_before(dialer, i);
        dialer->winner = &dialer->order.addresses[i];
        host_report_dial(dialer->dns.host, dialer->winner, true);
        setsockopt(stream->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        stream_move(into, stream, dialer->owner);
        return true;
    }
    return false;
}

static bool any_in_flight(const struct dialer *dialer)
{
    for (size_t i = 0; i < MAX_ATTEMPTS; i++) {
        if (dialer->attempts[i].fd >= 0)
            return true;
    }
    return false;
}

/* c-ares reports the lack of one as a server that can't be reached. */
static bool has_spare_descriptor(void)
{
    int fd = eventfd(0, EFD_CLOEXEC);
    return fd >= 0 && close(fd) == 0;
}

static enum dial_result resolve(struct dialer *dialer, struct failure *failure)
{
    enum lookup_result result = host_lookup(&dialer->dns, failure);
    if (result == LOOKUP_WAITING)
        return DIAL_WAITING;
    if (result == LOOKUP_FAILED)
        return has_spare_descriptor() ? DIAL_FAILED : DIAL_NO_DESCRIPTOR;
    if (dialer->public_only && host_has_address_where(dialer->dns.host, address_is_host_only)) {
        fail_as_host_only(failure);
        return DIAL_FAILED;
    }
    host_dial_order(dialer->dns.host, &dialer->order);
    dialer->resolved = task_now(dialer->owner);
    return DIAL_DONE;
}

enum dial_result dialer_step(struct dialer *dialer, struct stream *into, struct failure *failure)
{
    enum dial_result result = dialer->resolved ? DIAL_DONE : resolve(dialer, failure);
    if (result != DIAL_DONE || take_winner(dialer, into))
        return result;
    while (dialer->started < dialer->order.count && task_due(dialer->owner, dialer->next_start)) {
        if (!start_attempt(dialer))
            return any_in_flight(dialer) ? DIAL_WAITING : DIAL_NO_DESCRIPTOR;
    }
    if (any_in_flight(dialer))
        return DIAL_WAITING;
    *failure = dialer->last_failure;
    return DIAL_FAILED;
}

void dialer_time_out(struct dialer *dialer, struct failure *failure)
{
    if (!dialer->resolved) {
        failure_set(failure, ERROR_DNS_TIMEOUT, "no DNS answer in time (connect_timeout)");
        return;
    }
    give_up_before(dialer, dialer->started);
    failure_set(failure, ERROR_CONNECTION_TIMEOUT, "no answer from %s in time (connect_timeout)",
                address_format(&dialer->order.addresses[0], (char[ADDRESS_TEXT_SIZE]){0}));
}
