#include "admin/connections.h"

#include "base/json_writer.h"
#include "proxy/tunnel.h"

struct listing {
    struct buf *out;
    const struct route *route;
    const char *only;
};

static void put_address(struct buf *out, const char *key, const union address *address)
{
    char text[ADDRESS_TEXT_SIZE];
    put_string(out, key, address ? address_format(address, text) : NULL);
}

static void open_row(struct buf *out, const struct route *route)
{
    put_open(out, NULL, '{');
    put_string(out, "route", route->name);
    put_string(out, "rule", route->rule->name);
}

/* `client` may be NULL. */
static void put_holder(struct buf *out, const union address *client, duration_t held)
{
    struct peer_description holder = {0};
    if (client)
        proxy_describe_client(client, &holder);
    put_address(out, "client", client);
    put_string(out, "user", holder.user[0] ? holder.user : NULL);
    put_string(out, "unit", holder.unit[0] ? holder.unit : NULL);
    put_seconds(out, "held_seconds", client ? held : NEVER);
}

static void put_waiting(const struct call_view *view, void *context)
{
    const struct listing *listing = context;
    if (view->phase != PHASE_WAITING)
        return;
    open_row(listing->out, listing->route);
    put_holder(listing->out, view->client, view->elapsed);
    put_close(listing->out, '}');
}

static void put_tunnel(const struct tunnel_view *view, void *context)
{
    const struct listing *listing = context;
    if (!route_selected(view->route, listing->only))
        return;
    open_row(listing->out, view->route);
    put_holder(listing->out, view->client, view->age);
    put_close(listing->out, '}');
}

static void put_connection(const struct connection_view *view, void *context)
{
    const struct listing *listing = context;
    struct buf *out = listing->out;
    const char *protocol = view->http2 ? "HTTP/2" : "HTTP/1.1";
    open_row(out, listing->route);
    put_address(out, "address", view->address);
    put_string(out, "state", pool_conn_state_name(view->state));
    put_string(out, "protocol", view->address ? protocol : NULL);
    put_seconds(out, "age_seconds", view->age);
    put_seconds(out, "idle_seconds", view->idle);
    put_number(out, "requests", view->requests);
    put_number(out, "streams", view->streams);
    put_holder(out, view->client, view->held);
    put_bool(out, "pinned", view->pinned);
    put_bool(out, "retiring", view->retiring);
    put_close(out, '}');
}

void connections_render(struct buf *out, const struct overview *overview, const char *only)
{
    put_open(out, NULL, '{');
    put_open(out, "connections", '[');
    FOR_EACH_ROUTE (route, overview->upstreams) {
        if (route_selected(route, only))
            route_each_connection(route, put_connection, &(struct listing){out, route, only});
    }
    put_close(out, ']');
    put_open(out, "waiting", '[');
    FOR_EACH_ROUTE (route, overview->upstreams) {
        if (route_selected(route, only))
            route_each_call(route, put_waiting, &(struct listing){out, route, only});
    }
    put_close(out, ']');
    put_open(out, "tunnels", '[');
    proxy_each_tunnel(overview->clients, put_tunnel, &(struct listing){out, .only = only});
    put_close(out, ']');
    put_close(out, '}');
}
