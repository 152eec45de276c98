#include "admin/connections.h"

#include "base/json_writer.h"

struct listing {
    struct buf *out;
    const struct route *route;
};

static void put_address(struct buf *out, const char *key, const union address *address)
{
    char text[ADDRESS_TEXT_SIZE];
    put_string(out, key, address ? address_format(address, text) : NULL);
}

static void put_connection(const struct connection_view *view, void *context)
{
    const struct listing *listing = context;
    struct buf *out = listing->out;
    const char *protocol = view->http2 ? "HTTP/2" : "HTTP/1.1";
    put_open(out, NULL, '{');
    put_string(out, "route", listing->route->name);
    put_string(out, "rule", listing->route->rule->name);
    put_address(out, "address", view->address);
    put_string(out, "state", pool_conn_state_name(view->state));
    put_string(out, "protocol", view->address ? protocol : NULL);
    put_seconds(out, "age_seconds", view->age);
    put_seconds(out, "idle_seconds", view->idle);
    put_number(out, "requests", view->requests);
    put_number(out, "streams", view->streams);
    put_address(out, "client", view->client);
    struct peer_description holder = {0};
    if (view->client)
        proxy_describe_client(view->client, &holder);
    put_string(out, "user", holder.user[0] ? holder.user : NULL);
    put_string(out, "unit", holder.unit[0] ? holder.unit : NULL);
    put_seconds(out, "held_seconds", view->client ? view->held : NEVER);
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
            route_each_connection(route, put_connection, &(struct listing){out, route});
    }
    put_close(out, ']');
    put_close(out, '}');
}
