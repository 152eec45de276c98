#include "proxy/proxy.h"

#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "proxy/client.h"
#include "proxy/internal.h"

struct proxy *proxy_new(struct upstreams *upstreams)
{
    struct proxy *proxy = xmalloc(sizeof(*proxy));
    *proxy = (struct proxy){.io = upstreams->io, .upstreams = upstreams, .cap = UNLIMITED};
    /* Its own for each process, so that a chain of two keepwarms is not taken for a loop. */
    uint32_t id = 0;
    RAND_bytes((unsigned char *)&id, sizeof(id));
    (void)snprintf(proxy->via[false], VIA_SIZE, "1.1 keepwarm-%08x", id);
    (void)snprintf(proxy->via[true], VIA_SIZE, "1.0 keepwarm-%08x", id);
    return proxy;
}

void proxy_free(struct proxy *proxy)
{
    proxy->drained = NULL;
    for (struct entrance *next, *each = LIST_FIRST(&proxy->entrances); each; each = next) {
        next = LIST_NEXT(each, link);
        entrance_close(each, false);
    }
    for (struct client *next, *each = LIST_FIRST(&proxy->clients); each; each = next) {
        next = LIST_NEXT(each, link);
        client_free(each);
    }
    recycler_clear(&proxy->spare_clients);
    recycler_clear(&proxy->spare_exchanges);
    free(proxy);
}

void proxy_drain(struct proxy *proxy, struct task *done)
{
    proxy->drained = done;
    task_wake(done);
}

const struct proxy_counters *proxy_counters(const struct proxy *proxy)
{
    return &proxy->counters;
}

struct slice proxy_date(struct proxy *proxy)
{
    mono_t now = proxy->io->loop->now;
    if (now >= proxy->date_expires) {
        struct tm utc;
        (void)strftime(proxy->date, sizeof(proxy->date), "%a, %d %b %Y %H:%M:%S GMT",
                       gmtime_r(&(time_t){time(NULL)}, &utc));
        proxy->date_expires = now + SECOND / 2;
    }
    return (struct slice){proxy->date, sizeof(proxy->date) - 1};
}

struct slice proxy_via(const struct proxy *proxy, bool http10)
{
    return (struct slice){proxy->via[http10], proxy_config(proxy)->via ? VIA_SIZE - 1 : 0};
}
