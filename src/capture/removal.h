/* Takes off the host everything that `keepwarm capture` leaves there. */
#pragma once

#include "base/problem.h"

/*
 * Deletes its firewall table, routing rules and routes, and succeeds too if there were none. It
 * needs CAP_NET_ADMIN, and changes nothing while `keepwarm capture` runs. Captured connections that
 * are still open break, so first stop that process, and let them end.
 */
bool capture_remove(struct problem *);
