#include "upstream/pin.h"

void pin_make(struct pin **pin, struct lease *lease, struct task *owner,
              const union address *client)
{
    pin_end(pin);
    *pin = xmalloc(sizeof(**pin));
    **pin = (struct pin){*lease, owner, client};
    connection_of(lease->conn)->pin = *pin;
    *lease = (struct lease){0};
}

static struct lease unpin(struct pin **pin)
{
    struct lease lease = (*pin)->lease;
    connection_of(lease.conn)->pin = NULL;
    free(*pin);
    *pin = NULL;
    return lease;
}

bool pin_take(struct pin **pin, const struct route *route, struct lease *lease)
{
    pin_check(pin);
    if (!*pin || (*pin)->lease.route != &route->pool)
        return false;
    *lease = unpin(pin);
    return true;
}

void pin_end(struct pin **pin)
{
    if (!*pin)
        return;
    struct lease lease = unpin(pin);
    struct connection *conn = connection_of(lease.conn);
    pool_release(connection_pool(conn), task_now(&conn->task), &lease);
}

void pin_check(struct pin **pin)
{
    const struct connection *conn = *pin ? connection_of((*pin)->lease.conn) : NULL;
    if (conn && (conn->dead || conn->drained))
        pin_end(pin);
}
