/* Opens a TCP connection to a name: looks it up, then races its addresses as RFC 8305 does. */
#pragma once

#include "net/resolver.h"
#include "net/stream.h"

#define MAX_ATTEMPTS 4

enum dial_result {
    DIAL_WAITING,
    DIAL_DONE,
    DIAL_FAILED,
    DIAL_NO_DESCRIPTOR, /* step again once one is free, or give up */
};

struct dialer {
    struct task *owner;
    struct host_watch dns;
    uint16_t port;
    bool public_only; /* refuses loopback and link-local addresses */
    mono_t resolved;  /* 0 until then */

    struct address_list order;
    size_t started;
    mono_t next_start;
    struct stream attempts[MAX_ATTEMPTS]; /* address N's is at N % MAX_ATTEMPTS */
    struct failure last_failure;
    const union address *winner;
};

void dialer_start(struct dialer *, struct resolver *, const struct endpoint *, bool public_only,
                  struct task *owner);
/* Call it whenever the owner is woken. When done, `into` is open and `winner` is its address. */
enum dial_result dialer_step(struct dialer *, struct stream *into, struct failure *);
/* Says what it was waiting for, and holds that against the addresses tried. */
void dialer_time_out(struct dialer *, struct failure *);
void dialer_stop(struct dialer *);

/* The refusal of an address that only clients on this host may reach. */
void fail_as_host_only(struct failure *);
