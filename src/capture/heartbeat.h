/*
 * How the daemon tells `keepwarm capture` that it can take connections. The monitor in that process
 * connects to the capture port from MONITOR_IP, with a transparent socket to prove its privilege.
 * The daemon sends it one byte at each beat, and it answers with a struct capture_state.
 */
#pragma once

#include "net/address.h"
#include "net/stream.h"

#define MONITOR_IP "127.0.31.82"

#define BEAT_READY 'y'
/* The monitor stops capturing, and then closes the connection to say that it has. */
#define BEAT_PAUSE 'n'

#define BEAT_INTERVAL (400 * MILLISECOND)
/* The kernel captures for this long after a beat, so a hang of either process ends capture. */
#define BEAT_LIFETIME (1500 * MILLISECOND)

struct capture_state {
    char pause_reason[256]; /* empty while new connections are captured */
    char tells_users_apart; /* see firewall.h; not a bool, as any byte may arrive */
};

/* The daemon's end. */
struct heartbeat {
    struct task *owner;
    struct stream monitors[4];
    size_t next_place;
    mono_t due;
    bool ready;
    struct capture_state answer;
    mono_t answer_expires;
    mono_t last_captured; /* by an answer; at first, the start */
};

void heartbeat_init(struct heartbeat *, struct task *owner);
/* Closes every connection. A monitor then looks at the file again, and reconnects. */
void heartbeat_hang_up(struct heartbeat *);

bool is_monitor_address(const union address *peer);
/* Takes a monitor's connection. With no room left, the oldest is closed. */
void heartbeat_add(struct heartbeat *, int fd);

/* Call it whenever the owner is woken. Returns whether any monitor is still connected. */
bool heartbeat_step(struct heartbeat *, bool ready);

/* Why new connections go direct, by the monitor's last answer. NULL if they are captured. */
const char *heartbeat_pause_reason(const struct heartbeat *);
