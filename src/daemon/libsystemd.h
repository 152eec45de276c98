/*
 * The service manager, through libsystemd. The library is loaded only if a manager has started this
 * process, so a host without it needs none. Without it, these answer as if no manager ran.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SYSTEMD_FIRST_SOCKET 3

/* How many sockets were passed. Call it once, before any thread starts. */
int systemd_take_sockets(void);
/* Whether systemd_notify() reaches a manager. */
bool systemd_is_listening(void);
void systemd_notify(const char *state);
bool systemd_watchdog_period(uint64_t *microseconds);
