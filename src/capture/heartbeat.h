/*
 * How the daemon tells `keepwarm capture` that it can take connections. The monitor in that process
 * connects to the capture port from MONITOR_IP, and the daemon sends it one byte at each beat.
 */
#pragma once

#include "net/address.h"
#include "net/stream.h"

#define MONITOR_IP "127.0.31.82"

#define BEAT_READY 'y'
/* The monitor stops redirecting, and then closes the connection to say that it has. */
#define BEAT_PAUSE 'n'

#define BEAT_INTERVAL (400 * MILLISECOND)
/* The kernel redirects for this long after a beat, so a hang of either process ends capture. */
#define BEAT_LIFETIME (1500 * MILLISECOND)

/* The daemon's end. */
struct heartbeat {
    struct task *owner;
    struct stream monitors[4];
    size_t next_place;
    mono_t due;
    bool ready;
};

void heartbeat_init(struct heartbeat *, struct task *owner);
/* Closes every connection. A monitor then looks at the file again, and reconnects. */
void heartbeat_hang_up(struct heartbeat *);

bool is_monitor_address(const union address *peer);
/* Takes a monitor's connection. With no room left, the oldest is closed. */
void heartbeat_add(struct heartbeat *, int fd);

/* Call it whenever the owner is woken. Returns whether any monitor is still connected. */
bool heartbeat_step(struct heartbeat *, bool ready);
