#include "daemon/libsystemd.h"

#include <dlfcn.h>
#include <stdlib.h>

/* NULL unless the manager has set `variable`, and the library is there. */
static void *find(const char *variable, const char *function)
{
    if (!HAVE_SYSTEMD || !getenv(variable))
        return NULL;
    /* Once it is loaded, this opens no file. */
    void *library = dlopen("libsystemd.so.0", RTLD_NOW);
    return library ? dlsym(library, function) : NULL;
}

int systemd_take_sockets(void)
{
    int (*listen_fds)(int unset_environment) = find("LISTEN_FDS", "sd_listen_fds");
    return listen_fds ? listen_fds(true) : 0;
}

bool systemd_is_listening(void)
{
    return find("NOTIFY_SOCKET", "sd_notify");
}

void systemd_notify(const char *state)
{
    int (*notify)(int unset_environment, const char *) = find("NOTIFY_SOCKET", "sd_notify");
    if (notify)
        notify(false, state);
}

bool systemd_watchdog_period(uint64_t *microseconds)
{
    int (*enabled)(int unset_environment, uint64_t *) =
        find("WATCHDOG_USEC", "sd_watchdog_enabled");
    return enabled && enabled(false, microseconds) > 0;
}
