#include "net/dialer.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "net/tcp.h"

#define ATTEMPT_DELAY (250 * MILLISECOND)

/* In place of an errno, for an attempt that was still waiting at the deadline. */
#define OUT_OF_TIME (-1)

void dialer_start(struct dialer *dialer, const struct address_list *order, struct task *owner)
{
    *dialer = (struct dialer){.owner = owner, .order = *order};
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        dialer->attempts[i].fd = -1;
}

void dialer_stop(struct dialer *dialer)
{
    for (size_t i = 0; i < MIN(dialer->started, MAX_ATTEMPTS); i++)
        stream_close(&dialer->attempts[i]);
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

bool dialer_failure(const struct dialer *dialer, size_t index, struct failure *failure)
{
    int error = dialer->errors[index];
    if (!error)
        return false;
    const char *address =
        address_format(&dialer->order.addresses[index], (char[ADDRESS_TEXT_SIZE]){0});
    enum error_type type = ERROR_DESTINATION_IP_UNROUTABLE;
    if (error == ECONNREFUSED || error == ECONNRESET || error == EPIPE)
        type = error == ECONNREFUSED ? ERROR_CONNECTION_REFUSED : ERROR_CONNECTION_TERMINATED;
    else if (error == ETIMEDOUT)
        type = ERROR_CONNECTION_TIMEOUT;
    if (error == OUT_OF_TIME)
        failure_set(failure, ERROR_CONNECTION_TIMEOUT,
                    "no answer from %s in time (connect_timeout)", address);
    else
        failure_set(failure, type, "cannot connect to %s: %s", address, strerror(error));
    return true;
}

static void fail_attempt(struct dialer *dialer, size_t index, int error)
{
    dialer->errors[index] = error;
    stream_close(attempt_at(dialer, index));
    dialer->next_start = 0;
}

static void give_up_before(struct dialer *dialer, size_t end, int error)
{
    for (size_t i = first_in_flight(dialer); i < end; i++) {
        if (attempt_at(dialer, i)->fd >= 0)
            fail_attempt(dialer, i, error);
    }
}

/* False if there was no descriptor for it. */
static bool start_attempt(struct dialer *dialer)
{
    size_t index = dialer->started;
    const union address *address = &dialer->order.addresses[index];
    struct stream *stream = attempt_at(dialer, index);
    if (stream->fd >= 0)
        fail_attempt(dialer, index - MAX_ATTEMPTS, ETIMEDOUT);

    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return false;
    dialer->started++;
    dialer->next_start = task_now(dialer->owner) + ATTEMPT_DELAY;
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
        /* A failure makes the socket readable too. */
        if (stream->readable)
            getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
        if (error) {
            fail_attempt(dialer, i, error);
            continue;
        }
        give_up_before(dialer, i, ETIMEDOUT);
        dialer->winner = i;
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

bool has_spare_descriptor(void)
{
    int fd = eventfd(0, EFD_CLOEXEC);
    return fd >= 0 && close(fd) == 0;
}

enum dial_result dialer_step(struct dialer *dialer, mono_t deadline, struct stream *into)
{
    if (take_winner(dialer, into))
        return DIAL_DONE;
    while (dialer->started < dialer->order.count && task_due(dialer->owner, dialer->next_start)) {
        if (start_attempt(dialer))
            continue;
        if (!any_in_flight(dialer))
            return DIAL_NO_DESCRIPTOR;
        break;
    }
    if (any_in_flight(dialer) && !task_due(dialer->owner, deadline))
        return DIAL_WAITING;
    give_up_before(dialer, dialer->started, OUT_OF_TIME);
    return DIAL_FAILED;
}
