/* libsystemd; in a build without it, what it answers where no service manager runs. */
#pragma once

#if HAVE_SYSTEMD
#include <systemd/sd-daemon.h>
#else
#include <stdint.h>

#define SD_LISTEN_FDS_START 3

static inline int sd_listen_fds(int unset_environment)
{
    (void)unset_environment;
    return 0;
}

static inline int sd_notify(int unset_environment, const char *state)
{
    (void)unset_environment, (void)state;
    return 0;
}

static inline int sd_watchdog_enabled(int unset_environment, const uint64_t *period)
{
    (void)unset_environment, (void)period;
    return 0;
}
#endif
