/*
 * The listening sockets that a process starts with: from systemd, or from the keepwarm process that
 * it is to replace.
 *
 * An upgrade runs between two versions, so what follows may be added to but never changed.
 *
 * 1. The old process starts the new one with $KEEPWARM_HANDOVER, a JSON object that gives the
 *    descriptors. The new one's standard error is at first the channel between them, so that even a
 *    failure to load the binary comes back as text.
 * 2. The new process does all that can fail. It then sends a NUL byte, or else its reason as text.
 * 3. The old process answers with a NUL byte and stops accepting. Only now does the new one accept
 *    a client or remove a socket file, so until now it could be killed with no loss. Since 0.3,
 * that byte carries a descriptor of the state, in the format of its file. A plain read discards it.
 * 4. The channel stays open for the orders of generations.h, and goes along in later upgrades.
 */
#pragma once

#include "net/listener.h"

#define HANDOVER_VARIABLE "KEEPWARM_HANDOVER"

enum socket_source {
    SOCKET_BOUND,   /* by keepwarm, for an address in the configuration */
    SOCKET_SYSTEMD, /* by a socket unit */
    SOCKET_CONTROL, /* by keepwarm, for $KEEPWARM_CONTROL */
};

struct passed_socket {
    int fd;
    enum socket_source source;
};

struct handover {
    int channel; /* -1 unless this is an upgrade */
    struct passed_socket *sockets;
    size_t count;
    struct socket_access access; /* that the files of the bound sockets have */
    int *older;                  /* channels to the processes that were replaced and still run */
    size_t older_count;
    int state; /* from handover_confirm(), for its caller to close; otherwise -1 */
};

void handover_add(struct handover *, int fd, enum socket_source);
void handover_add_older(struct handover *, int channel);
/* Closes `channel`, but no other descriptor. */
void handover_clear(struct handover *);

/* For the old process: "NAME=VALUE" for the environment, to free(). */
char *handover_describe(const struct handover *, int stderr_fd);
/* For the old process: tells the new one to serve. Passes and closes `state`, unless it is -1. */
void handover_release(int channel, int state);

/* The rest is for the process that is starting. Call this before any thread starts. */
bool handover_receive(struct handover *, struct problem *);

/*
 * In an upgrade, says that this process is ready and waits to be told to serve.
 * The channel then moves to `older`.
 */
bool handover_confirm(struct handover *, struct problem *);

/*
 * Start-up has failed. Tells the old process why; or with none, hangs up on the clients that wait
 * at systemd's sockets, so that they fail now and not at their own timeouts.
 */
void handover_fail(const struct handover *, const struct problem *);

/* Closes up to `most` of the connections that wait at a non-blocking listening socket. */
void hang_up_on_waiting_clients(int listener, unsigned most);
