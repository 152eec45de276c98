/*
 * The names of a peer's user and systemd unit. A user database may be slow, so a thread finds them
 * and they are cached; a question gets whatever is known so far.
 */
#pragma once

#include "base/loop.h"
#include "peer/peer.h"

#define PEER_NAME_SIZE 256

/* Printable ASCII. Each is empty if unknown. */
struct peer_description {
    char user[PEER_NAME_SIZE]; /* the number, until the name is known */
    char unit[PEER_NAME_SIZE];
};

struct peer_names *peer_names_new(struct loop *);
/* Does not wait for a lookup that is under way. */
void peer_names_free(struct peer_names *);

/*
 * For a peer that has been identified. Starts to look up the names that it lacks, and is false
 * while such a first lookup is under way.
 */
bool peer_describe(struct peer_names *, const struct peer *, struct peer_description *);
