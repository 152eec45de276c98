/*
 * Tells whether the app still waits for its answer and, if it has left, whether it ever meant to.
 * That takes some work, since an app that has only finished sending sends the same FIN.
 */
#pragma once

#include "proxy/client.h"

/* How much of an upload that is held up may be read, to see what lies behind it. */
#define MOST_READ_AHEAD (256 * KIB)

enum presence_state {
    PRESENCE_ASSUMED,
    PRESENCE_PROBED,      /* it sent a FIN; if it has closed, a reset is on its way */
    PRESENCE_HALF_CLOSED, /* it sent a FIN, and was still there at the last look */
    PRESENCE_LEFT_AT_ONCE,
    PRESENCE_GAVE_UP, /* it waited and then left, or it can't be told which */
};

/* Zeroed for each request. */
struct presence {
    enum presence_state state;
    bool finished_at_once; /* what the kernel said of its FIN, before a probe overwrote that */
    mono_t next_look;      /* 0 for none */
    mono_t probed_at;
};

/*
 * These set the client's `gone` once it has left. `status_line_is_next` says that nothing else will
 * be written to it first, so that the start of one can serve as a probe.
 */

/* Follows the client's events, from `start` on. Costs nothing before then, or while it is quiet. */
void presence_watch(struct presence *, struct client *, mono_t start, bool status_line_is_next);
/* Asks the kernel now. The answer is still to come while the state is PRESENCE_PROBED. */
void presence_ask(struct presence *, struct client *, bool status_line_is_next);
/*
 * The same for an upload that is held up, where the FIN may be stuck behind unread bytes. No event
 * tells of such a close, so with `again` the client is woken for the next look.
 */
void presence_ask_behind_upload(struct presence *, struct client *, bool again);

/* The longest that it can have waited since its last bytes. Asks the kernel. */
duration_t presence_longest_wait(const struct client *);

/* Whether its last bytes are so recent that it can't have given up yet. Makes no system call. */
bool presence_is_too_early_to_doubt(const struct client *);

/*
 * Whether it waited, and then sent close_notify. Python's asyncio gives up in that way, and keeps
 * its socket open until we close too.
 */
bool presence_find_late_close_notify(struct client *);

/* For an upload that is held up: whether the client has reset, or its FIN is not far ahead. */
bool presence_find_end_of_upload(struct client *);
