/* Relays bytes both ways, unread, after a CONNECT or an upgrade. It has no place in the pool. */
#pragma once

#include "proxy/access_log.h"

/* Both put the client in CLIENT_IN_TUNNEL. */
void tunnel_connect(struct client *, const struct head *, const struct target *);
/* Takes the connection of a call that got a 101, and the log entry. */
void tunnel_upgrade(struct client *, struct call *, struct access_entry *);

/* False to wait. When the tunnel is over it frees itself, and moves the client on. */
bool tunnel_step(struct tunnel *);
void tunnel_close(struct tunnel *);
