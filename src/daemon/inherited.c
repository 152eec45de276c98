#include "daemon/inherited.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define REFUSALS_PER_TURN 64

static void refuse_clients(evutil_socket_t listener, short what, void *context)
{
    (void)what, (void)context;
    hang_up_on_waiting_clients(listener, REFUSALS_PER_TURN);
}

static void add(struct inherited *inherited, struct loop *loop, int fd)
{
    struct inherited_socket *socket = &inherited->sockets[inherited->count];
    if (!listener_address(fd, &socket->address)) {
        log_warn(inherited->log, "ignoring descriptor %d from systemd: not a listening socket", fd);
        return;
    }
    evutil_make_socket_nonblocking(fd);
    socket->fd = fd;
    /* On edges, so that running out of descriptors doesn't make it spin. */
    socket->refusal =
        must_exist(event_new(loop->events, fd, EV_READ | EV_ET | EV_PERSIST, refuse_clients, NULL));
    inherited->count++;
}

void inherited_collect(struct inherited *inherited, const struct handover *handover,
                       struct loop *loop, struct log *log)
{
    *inherited = (struct inherited){.log = log};
    inherited->sockets = xcalloc(MAX(handover->count, 1), sizeof(*inherited->sockets));
    for (size_t i = 0; i < handover->count; i++) {
        if (handover->sockets[i].source == SOCKET_SYSTEMD)
            add(inherited, loop, handover->sockets[i].fd);
    }
}

void inherited_destroy(struct inherited *inherited)
{
    for (size_t i = 0; i < inherited->count; i++) {
        event_free(inherited->sockets[i].refusal);
        close(inherited->sockets[i].fd);
    }
    free(inherited->sockets);
    *inherited = (struct inherited){0};
}

/* As /var/run/x and /run/x are. */
static bool same_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

struct inherited_socket *inherited_find(const struct inherited *inherited,
                                        const struct listen_address *address)
{
    for (size_t i = 0; i < inherited->count; i++) {
        const struct listen_address *passed = &inherited->sockets[i].address;
        if (listen_address_equal(passed, address) || same_file(passed->path, address->path))
            return &inherited->sockets[i];
    }
    return NULL;
}

const struct inherited_socket *inherited_rival(const struct inherited *inherited,
                                               const struct listen_address *address)
{
    for (size_t i = 0; i < inherited->count; i++) {
        const struct listen_address *passed = &inherited->sockets[i].address;
        if (!listen_address_is_unix(address) && !listen_address_is_unix(passed) &&
            address_port(&passed->ip) == address_port(&address->ip))
            return &inherited->sockets[i];
    }
    return NULL;
}

void inherited_set_in_use(struct inherited *inherited, struct inherited_socket *socket, bool in_use)
{
    if (in_use) {
        event_del(socket->refusal);
    } else if (!event_pending(socket->refusal, EV_READ, NULL)) {
        char text[LISTEN_TEXT_SIZE];
        log_warn(inherited->log,
                 "systemd listens on %s, which the configuration doesn't list: clients there are "
                 "turned away until it is listed, or its socket unit is stopped",
                 listen_address_format(&socket->address, text));
        event_add(socket->refusal, NULL);
    }
}
