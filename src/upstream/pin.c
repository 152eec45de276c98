#include "upstream/pin.h"

#include <assert.h>

static void replace(struct pin **pin, struct pin value)
{
    pin_end(pin);
    *pin = value.conn->pin = xmalloc(sizeof(**pin));
    **pin = value;
}

static void unpin(struct pin **pin)
{
    if ((*pin)->conn)
        (*pin)->conn->pin = NULL;
    free(*pin);
    *pin = NULL;
}

void pin_login(struct pin **pin, struct lease *lease, struct task *owner,
               const union address *client)
{
    assert(lease->state == LEASE_HELD);
    lease->conn_idled = 0; /* what befalls it later says nothing of the pool's idle connections */
    replace(pin, (struct pin){connection_of(lease->conn), *lease, owner, client});
    *lease = (struct lease){0};
}

bool pin_take_login(struct pin **pin, const struct route *route, struct lease *lease)
{
    pin_check(pin);
    if (!*pin || (*pin)->lease.route != &route->pool)
        return false;
    *lease = (*pin)->lease;
    unpin(pin);
    return true;
}

void pin_keep(struct pin **pin, struct connection *conn, struct task *owner)
{
    if (*pin && (*pin)->lease.state == LEASE_HELD)
        connection_retire(conn, CLOSE_CONNECTION_CLOSE);
    else if (!conn->pin)
        replace(pin, (struct pin){.conn = conn, .owner = owner});
}

void pin_end(struct pin **pin)
{
    if (!*pin)
        return;
    struct connection *conn = (*pin)->conn;
    if (conn) {
        connection_retire(conn, CLOSE_CONNECTION_CLOSE);
        pool_release(connection_pool(conn), task_now(&conn->task), &(*pin)->lease,
                     (struct lease_end){.outcome = OUTCOME_UNUSED});
    }
    unpin(pin);
}

void pin_check(struct pin **pin)
{
    if (*pin && (!(*pin)->conn || (*pin)->conn->dead || (*pin)->conn->drained))
        pin_end(pin);
}
