/* Listens to the daemon's heartbeat, and keeps connections captured for as long as it goes on. */
#pragma once

#include "capture/heartbeat.h"
#include "capture/obstacle.h"
#include "capture/ruleset.h"
#include "net/stream.h"

struct monitor {
    struct task *owner;
    struct log *log;
    struct ruleset ruleset;
    struct obstacle obstacle;
    int socket_table;
    struct config *config;
    const char *user_name; /* of the daemon, or NULL */
    uid_t daemon_user;     /* NO_ACCOUNT until it is known */

    struct stream daemon;
    int inbox;      /* see transparent.h; open from the dial until the first beat, or else -1 */
    bool has_heard; /* a beat on this connection */
    mono_t silent_at, retry_at, repair_at;
    uint32_t generation; /* of the firewall, when `state` was read from it */
    bool capturing;
    struct capture_state state;
    char status[320]; /* empty until it first captures, or knows why it cannot */
};

/*
 * The daemon's user is `user_name`, which may be a number. With NULL it is the user of the first
 * daemon that answers. Call monitor_stop() whether or not this succeeds.
 */
bool monitor_start(struct monitor *, struct task *owner, struct log *, const char *user_name,
                   struct config *, struct problem *);
void monitor_stop(struct monitor *);

/* All or nothing. Takes a reference to the config, of which it reads only `capture`. */
bool monitor_configure(struct monitor *, struct config *, struct problem *);

/* While it is not, the owner is woken before each attempt to connect. */
static inline bool monitor_is_connected(const struct monitor *monitor)
{
    return monitor->daemon.fd >= 0;
}

/* Call it whenever the owner is woken. False if capture cannot go on. */
bool monitor_step(struct monitor *, struct problem *);
