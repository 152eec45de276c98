#include "proxy/proxy.h"

#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "peer/socket_table.h"
#include "proxy/capture/port.h"
#include "proxy/intercept/interceptor.h"
#include "proxy/session.h"

struct proxy *proxy_new(struct upstreams *upstreams)
{
    struct proxy *proxy = xmalloc(sizeof(*proxy));
    *proxy = (struct proxy){.io = upstreams->io,
                            .upstreams = upstreams,
                            .cap = UNLIMITED,
                            .descriptors = UNLIMITED,
                            .socket_table = socket_table_open(),
                            .names = peer_names_new(upstreams->io->loop)};
    proxy->interceptor = interceptor_new(proxy->io);
    proxy->apps.names = proxy->names;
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
    for (struct proxy_listener *next, *each = LIST_FIRST(&proxy->listeners); each; each = next) {
        next = LIST_NEXT(each, link);
        proxy_listener_close(each, false);
    }
    for (struct client *next, *each = LIST_FIRST(&proxy->clients); each; each = next) {
        next = LIST_NEXT(each, link);
        session_end(each);
    }
    interceptor_free(proxy->interceptor);
    apps_clear(&proxy->apps);
    peer_names_free(proxy->names);
    close(proxy->socket_table);
    recycler_clear(&proxy->spare_clients);
    recycler_clear(&proxy->spare_channels);
    recycler_clear(&proxy->spare_streams);
    recycler_clear(&proxy->spare_exchanges);
    free(proxy);
}

void proxy_reconfigure(struct proxy *proxy)
{
    struct proxy_listener *listener;
    LIST_FOREACH (listener, &proxy->listeners, link)
        capture_port_reconfigure(listener->capture);
    struct client *client;
    LIST_FOREACH (client, &proxy->clients, link)
        session_reconfigure(client);
}

void proxy_cap_clients(struct proxy *proxy, unsigned most, unsigned descriptors)
{
    proxy->cap = most;
    proxy->descriptors = descriptors;
    proxy_wake_listeners(proxy);
}

unsigned proxy_max_clients(const struct proxy *proxy)
{
    return MIN(proxy->cap, proxy_config(proxy)->limits.max_clients);
}

void proxy_drain(struct proxy *proxy, enum drain drain, struct task *done)
{
    proxy->drains_for_upgrade = drain == DRAIN_FOR_UPGRADE;
    struct client *client;
    LIST_FOREACH (client, &proxy->clients, link)
        task_wake(&client->task);
    proxy->drained = done;
    task_wake(done);
}

bool proxy_is_drained(const struct proxy *proxy)
{
    return proxy->counters.clients == 0 && LIST_EMPTY(&proxy->listeners);
}

unsigned proxy_retry_interception(struct proxy *proxy, const struct endpoint *host)
{
    return interceptor_retry(proxy->interceptor, host);
}

const struct proxy_counters *proxy_counters(const struct proxy *proxy)
{
    return &proxy->counters;
}

struct apps *proxy_apps(struct proxy *proxy)
{
    return &proxy->apps;
}

void proxy_describe_client(const union address *client, struct peer_description *description)
{
    client_describe(CONTAINER_OF(client, struct client, address), description);
}
