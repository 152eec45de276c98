/* The two halves of a stream, as each sees the other: its socket, and the TLS on top of that. */
#pragma once

#include "net/stream.h"

/* If not, the owner is woken when it may. */
bool socket_read_may_succeed(struct stream *);
ssize_t socket_read(struct stream *, char *into, size_t room, int flags);
ssize_t socket_write(struct stream *, struct slice, int flags);
/* Turns what a system call returned into a count or an IO_ value, and remembers it. */
ssize_t socket_read_result(struct stream *, ssize_t result);
ssize_t socket_write_result(struct stream *, ssize_t result);

ssize_t tls_read(struct stream *, char *into, size_t room);
ssize_t tls_peek(struct stream *);
bool tls_has_input(const struct stream *);
ssize_t tls_write(struct stream *, struct slice);
/* Sends close_notify. False while that still waits to be written. */
bool tls_shutdown(struct stream *);
void tls_moved(struct stream *);
void tls_detach(struct stream *);
const char *tls_error(const struct stream *);
/* OpenSSL's SSL_R_ code for that error, or 0. */
int tls_error_reason(const struct stream *);
enum error_type tls_error_type(const struct stream *);
