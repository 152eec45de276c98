#include "upstream/attempt.h"

#include <assert.h>

#include "net/tcp.h"
#include "upstream/call.h"
#include "upstream/wire_log.h"

bool attempt_begin(struct call *call, struct connection *conn, bool reused, duration_t idled)
{
    assert(!conn->connector && !call->attempt.conn);
    mono_t now = task_now(call->plan.owner);
    call->attempt = (struct attempt){.conn = conn,
                                     .reused = reused,
                                     .conn_idled = idled,
                                     .began = now,
                                     .active_at = now,
                                     .offset = conn->stream.written};
    if (conn->dead || !conn->transport->begin(call)) {
        call->attempt.conn = NULL;
        return false;
    }
    TAILQ_INSERT_TAIL(&conn->calls, call, attempt.link);
    wire_log_request(conn->route, &call->request);
    return true;
}

static void save_loss(const struct route *route)
{
    if (!route->pool.safe_age.needs_answers)
        state_changed(route->upstreams->io->state);
}

void attempt_note_lost(struct call *call)
{
    const struct connection *conn = call->attempt.conn;
    assert(call_has_connection(call));
    call->attempt.unresponsive = true;
    save_loss(conn->route);
    pool_lease_lost(connection_pool(conn), task_now(call->plan.owner), &call->waiter.lease);
}

void attempt_drop_pipe(struct attempt *attempt)
{
    if (attempt->pipe)
        pipe_give(&attempt->conn->route->upstreams->io->pipes, attempt->pipe);
    attempt->pipe = NULL;
}

struct lease_end attempt_end(struct call *call)
{
    struct connection *conn = call->attempt.conn;
    assert(conn);
    attempt_drop_pipe(&call->attempt);
    TAILQ_REMOVE(&conn->calls, call, attempt.link);
    struct lease_end end = conn->transport->end(call);
    if (end.outcome == OUTCOME_LOST)
        save_loss(conn->route);
    call->attempt.conn = NULL;
    return end;
}

bool attempt_is_lost(const struct attempt *attempt)
{
    const struct connection *conn = attempt->conn;
    return attempt->written_at && !connection_has_delivered(conn, attempt->offset) &&
           tcp_is_retransmitting(conn->stream.fd);
}

/* An upstream that ends the connection later than this has had the request, and has failed. */
static bool has_ended_at_once(const struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    duration_t soon = attempt->conn->route->pool.round_trip + SHORTEST_IDLE_TIMEOUT;
    return call->failure.type == ERROR_CONNECTION_TERMINATED &&
           (attempt->loss == LOSS_CONNECTION_DIED || attempt->loss == LOSS_GOING_AWAY) &&
           (!attempt->written_at || task_now(call->plan.owner) - attempt->written_at < soon);
}

enum outcome attempt_outcome(const struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    if (attempt->receiving == RECEIVED_ALL)
        return OUTCOME_ANSWERED;
    if (attempt->receiving == RECEIVED_NOTHING && attempt->reused) {
        bool was_reset = attempt->conn->stream.cut_short;
        if (has_ended_at_once(call))
            return was_reset && attempt->conn_idled >= SHORTEST_IDLE_TIMEOUT ? OUTCOME_LOST
                                                                             : OUTCOME_CROSSED;
        if (attempt_is_lost(attempt))
            return OUTCOME_LOST;
    }
    if (!attempt->written_at)
        return OUTCOME_UNUSED;
    return call->failure.type ? OUTCOME_FAILED : OUTCOME_ABANDONED;
}
