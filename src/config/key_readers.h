/* Who may use a client certificate if its rule names no `users`: those who could read its key. */
#pragma once

#include "config/config.h"

/* Whether the rule has a client certificate, and the files leave `users` unset. */
bool rule_defaults_to_key_readers(const struct config *, const struct rule *);

/*
 * Sets `users` of each such rule to root, this process's user, and whoever the key's permissions,
 * its ACL and its folders let read it. It may wait for the network.
 */
void key_readers_look_up(struct config *);
