/*
 * A listener for captured connections. It beats for `keepwarm capture`, and before it closes it has
 * that stop capturing, so that no app is refused.
 */
#pragma once

#include "proxy/internal.h"

struct capture_port *capture_port_new(struct proxy_listener *);
/* NULL is ignored. */
void capture_port_free(struct capture_port *);

/* Takes an accepted connection if it is a monitor's. */
bool capture_port_take_monitor(struct capture_port *, int fd, const union address *peer);

/* After a reload: has `keepwarm capture` read the file too. NULL is ignored. */
void capture_port_reconfigure(struct capture_port *);

/* Starts to end capture. The listener is woken when capture_port_may_close() turns true. */
void capture_port_withdraw(struct capture_port *);
bool capture_port_may_close(const struct capture_port *);
