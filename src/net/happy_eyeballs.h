/* Opens a TCP connection to the first of several addresses that answers, as RFC 8305 does. */
#pragma once

#include "net/address.h"
#include "net/stream.h"

#define MAX_ATTEMPTS 4
#define ATTEMPT_DELAY (250 * MILLISECOND)

enum dial_result {
    DIAL_WAITING,
    DIAL_DONE,
    DIAL_FAILED,
    DIAL_NO_DESCRIPTOR, /* step again once one is free, or give up */
};

/* Zeroed is stopped. */
struct eyeballs {
    struct task *owner;
    struct address_list order;
    union address source;
    size_t started;
    size_t winner;
    mono_t next_start;
    struct stream attempts[MAX_ATTEMPTS]; /* address N's is at N % MAX_ATTEMPTS */
    int errors[MAX_HOST_ADDRESSES];
};

/* Each address has its port. Those of the family of `source` are dialled from that IP address. */
void eyeballs_start(struct eyeballs *, const struct address_list *, const union address *source,
                    struct task *owner);
/* One more address to race, after the others. */
void eyeballs_add(struct eyeballs *, const union address *);
/* Call it whenever the owner is woken. When done, `into` is open to address number `winner`. */
enum dial_result eyeballs_step(struct eyeballs *, mono_t deadline, struct stream *into);
/* Whether the attempt at address number `index` has failed, or lost to a later one; and why. */
bool eyeballs_failure(const struct eyeballs *, size_t index, struct failure *);
void eyeballs_stop(struct eyeballs *);

bool has_spare_descriptor(void);

/* The refusal of an address that only clients on this host may reach. */
void fail_as_host_only(struct failure *);
