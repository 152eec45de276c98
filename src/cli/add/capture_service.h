/* The steps for `keepwarm capture`. Without systemd, the operator starts and stops it. */
#pragma once

#include "cli/add/change.h"

bool capture_service_start(struct change *);

/* Stops what `add` started, and removes its rules once that breaks no connection. */
bool capture_service_stop(struct change *);

/* Asks the daemon, and waits a little while it is not. The problem is the daemon's reason. */
bool capture_await_active(const struct site *, struct problem *);
