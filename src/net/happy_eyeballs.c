#include "net/happy_eyeballs.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "net/tcp.h"

/* In place of an errno, for an attempt that was still waiting at the deadline. */
#define OUT_OF_TIME (-1)

void eyeballs_start(struct eyeballs *eyeballs, const struct address_list *order,
                    const union address *source, struct task *owner)
{
    *eyeballs = (struct eyeballs){.owner = owner, .order = *order, .source = *source};
    address_set_port(&eyeballs->source, 0);
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        eyeballs->attempts[i].fd = -1;
}

void eyeballs_add(struct eyeballs *eyeballs, const union address *address)
{
    eyeballs->order.addresses[eyeballs->order.count++] = *address;
}

void eyeballs_stop(struct eyeballs *eyeballs)
{
    for (size_t i = 0; i < MIN(eyeballs->started, MAX_ATTEMPTS); i++)
        stream_close(&eyeballs->attempts[i]);
}

void fail_as_host_only(struct failure *failure)
{
    failure_set(failure, ERROR_DESTINATION_IP_PROHIBITED,
                "a client on another host may not reach a loopback or link-local address, unless "
                "a rule names the host (upstreams)");
}

static struct stream *attempt_at(struct eyeballs *eyeballs, size_t index)
{
    return &eyeballs->attempts[index % MAX_ATTEMPTS];
}

static size_t first_in_flight(const struct eyeballs *eyeballs)
{
    return eyeballs->started > MAX_ATTEMPTS ? eyeballs->started - MAX_ATTEMPTS : 0;
}

bool eyeballs_failure(const struct eyeballs *eyeballs, size_t index, struct failure *failure)
{
    int error = eyeballs->errors[index];
    if (!error)
        return false;
    const char *address =
        address_format(&eyeballs->order.addresses[index], (char[ADDRESS_TEXT_SIZE]){0});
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

static void fail_attempt(struct eyeballs *eyeballs, size_t index, int error)
{
    eyeballs->errors[index] = error;
    stream_close(attempt_at(eyeballs, index));
    eyeballs->next_start = 0;
}

static void give_up_before(struct eyeballs *eyeballs, size_t end, int error)
{
    for (size_t i = first_in_flight(eyeballs); i < end; i++) {
        if (attempt_at(eyeballs, i)->fd >= 0)
            fail_attempt(eyeballs, i, error);
    }
}

static bool bind_source(int fd, const union address *source)
{
    /* The port is then chosen by connect(), which can use one port for several destinations. */
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    return bind(fd, &source->any, address_size(source)) == 0;
}

/* False if there was no descriptor for it. */
static bool start_attempt(struct eyeballs *eyeballs)
{
    size_t index = eyeballs->started;
    const union address *address = &eyeballs->order.addresses[index];
    struct stream *stream = attempt_at(eyeballs, index);
    if (stream->fd >= 0)
        fail_attempt(eyeballs, index - MAX_ATTEMPTS, ETIMEDOUT);

    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return false;
    eyeballs->started++;
    eyeballs->next_start = task_now(eyeballs->owner) + ATTEMPT_DELAY;
    stream_open(stream, fd, eyeballs->owner);
    tcp_suit_path(fd, address);
    bool binds = eyeballs->source.any.sa_family == address->any.sa_family;
    if (fd < 0 || (binds && !bind_source(fd, &eyeballs->source)) ||
        (connect(fd, &address->any, address_size(address)) != 0 && errno != EINPROGRESS)) {
        fail_attempt(eyeballs, index, errno);
        return true;
    }
    stream->readable = stream->writable = false;
    stream_watch(stream);
    return true;
}

static bool take_winner(struct eyeballs *eyeballs, struct stream *into)
{
    for (size_t i = first_in_flight(eyeballs); i < eyeballs->started; i++) {
        struct stream *stream = attempt_at(eyeballs, i);
        if (stream->fd < 0 || !stream->writable)
            continue;
        int error = 0;
        /* A failure makes the socket readable too. */
        if (stream->readable)
            getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
        if (error) {
            fail_attempt(eyeballs, i, error);
            continue;
        }
        give_up_before(eyeballs, i, ETIMEDOUT);
        eyeballs->winner = i;
        setsockopt(stream->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        stream_move(into, stream, eyeballs->owner);
        return true;
    }
    return false;
}

static bool any_in_flight(const struct eyeballs *eyeballs)
{
    for (size_t i = 0; i < MAX_ATTEMPTS; i++) {
        if (eyeballs->attempts[i].fd >= 0)
            return true;
    }
    return false;
}

bool has_spare_descriptor(void)
{
    int fd = eventfd(0, EFD_CLOEXEC);
    return fd >= 0 && close(fd) == 0;
}

enum dial_result eyeballs_step(struct eyeballs *eyeballs, mono_t deadline, struct stream *into)
{
    if (take_winner(eyeballs, into))
        return DIAL_DONE;
    while (eyeballs->started < eyeballs->order.count &&
           task_due(eyeballs->owner, eyeballs->next_start)) {
        if (start_attempt(eyeballs))
            continue;
        if (!any_in_flight(eyeballs))
            return DIAL_NO_DESCRIPTOR;
        break;
    }
    if (any_in_flight(eyeballs) && !task_due(eyeballs->owner, deadline))
        return DIAL_WAITING;
    give_up_before(eyeballs, eyeballs->started, OUT_OF_TIME);
    return DIAL_FAILED;
}
