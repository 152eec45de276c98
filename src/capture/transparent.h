/*
 * tproxy delivers only to a transparent listener, and making one takes a privilege that the daemon
 * lacks. So the daemon lends its listeners to the monitor, which sets the option and closes them.
 *
 * They travel over an abstract unix socket, the "inbox", since a pod's containers share a network
 * but no files. It is named after the port from which the monitor connects to the daemon.
 */
#pragma once

#include <sys/types.h>

#include "net/address.h"

bool transparent_set(int fd);

/* The daemon's end */

/* Sends a listener that is not yet transparent, if `monitor_user` is the one who has the inbox. */
void transparent_lend(int listener, const union address *monitor, uid_t monitor_user);

/* The monitor's end */

/* The inbox for a socket that is bound, or -1. */
int transparent_open_inbox(int fd);
/* Makes transparent what `daemon_user` has lent, if it listens on `port` of loopback. */
void transparent_serve_inbox(int inbox, uid_t daemon_user, uint16_t port);
