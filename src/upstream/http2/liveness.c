#include "upstream/http2/liveness.h"

#include "net/tcp.h"

/* Servers with gRPC's rule end a connection that sends more PINGs between two answers. */
#define MOST_PINGS 2

static mono_t now_of(const struct liveness *liveness)
{
    return task_now(&liveness->conn->task);
}

/* `validate_after_inactivity: 0` is about idle connections; no answer can come in no time. */
static duration_t longest_silence(const struct liveness *liveness)
{
    duration_t after = route_settings(liveness->conn->route)->pool.validate_after_inactivity;
    return after > 0 ? after : SECOND;
}

/* False if no PING is out afterwards. */
static bool send_ping(struct liveness *liveness)
{
    struct connection *conn = liveness->conn;
    if (liveness->pinged_at || liveness->unresponsive || conn->dead ||
        liveness->pings == MOST_PINGS)
        return liveness->pinged_at != 0;
    liveness->pings++;
    nghttp2_submit_ping(liveness->session, NGHTTP2_FLAG_NONE, NULL);
    liveness->pinged_at = now_of(liveness);
    task_wake(&conn->task);
    return true;
}

bool liveness_ping(struct liveness *liveness)
{
    if (!send_ping(liveness))
        return false;
    pool_conn_validating(connection_pool(liveness->conn), &liveness->conn->pool);
    return true;
}

bool liveness_admit(struct liveness *liveness, const struct call *call)
{
    const struct pool_conn *conn = &liveness->conn->pool;
    if (liveness->unresponsive || conn->state == CONN_VALIDATING)
        return false;
    mono_t since = MAX(MAX(liveness->last_heard, liveness->silent_since), conn->born);
    bool is_silent = now_of(liveness) - since >= longest_silence(liveness);
    if (!call->no_replay && !call->is_write) {
        if (is_silent)
            send_ping(liveness);
        return true;
    }
    /* The pool has judged an idle age, but knows nothing of a silence before it. */
    bool was_idle = call->attempt.conn_idled > 0 && !liveness->was_left;
    return !(liveness->pinged_at || (is_silent && !was_idle)) || !liveness_ping(liveness);
}

static void give_up(struct liveness *liveness)
{
    struct connection *conn = liveness->conn;
    mono_t pinged_at = liveness->pinged_at;
    liveness->unresponsive = liveness->last_heard <= pinged_at;
    liveness->pinged_at = liveness->silent_since = 0;
    if (conn->pool.leases > 0)
        connection_retire(conn, CLOSE_TIMEOUT);
    pool_conn_unresponsive(connection_pool(conn), &conn->pool, pinged_at);
    struct call *call;
    TAILQ_FOREACH (call, &conn->calls, attempt.link) {
        call->attempt.unresponsive = liveness->unresponsive;
        task_wake(call->plan.owner);
    }
}

void liveness_check(struct liveness *liveness)
{
    struct connection *conn = liveness->conn;
    if (liveness->pinged_at) {
        if (task_due(&conn->task,
                     liveness->pinged_at + route_settings(conn->route)->validate_timeout))
            give_up(liveness);
    } else if (liveness->silent_since &&
               task_due(&conn->task, liveness->silent_since + longest_silence(liveness))) {
        liveness->silent_since = 0;
        if (liveness->was_left || !TAILQ_EMPTY(&conn->calls))
            liveness_ping(liveness);
    }
}

void liveness_note_pong(struct liveness *liveness)
{
    struct connection *conn = liveness->conn;
    conn->has_retransmitted = tcp_has_retransmitted(conn->stream.fd);
    if (liveness->pinged_at)
        pool_conn_validated(connection_pool(conn), now_of(liveness), &conn->pool);
    liveness->pinged_at = liveness->silent_since = 0;
}

static bool is_pending(const struct liveness *liveness, struct unacknowledged request)
{
    return request.exists && !connection_has_delivered(liveness->conn, request.offset);
}

void liveness_note_input(struct liveness *liveness)
{
    liveness->last_heard = now_of(liveness);
    if (liveness->silent_since)
        liveness->silent_since = liveness->last_heard;
    liveness->was_left = liveness->unresponsive = false;
    liveness->withdrawn.exists = is_pending(liveness, liveness->withdrawn);
    liveness->must_arrive.exists = is_pending(liveness, liveness->must_arrive);
}

void liveness_note_answer(struct liveness *liveness)
{
    liveness->pings = 0;
    liveness_expect_more(liveness);
}

void liveness_expect_more(struct liveness *liveness)
{
    if (!liveness->silent_since)
        liveness->silent_since = now_of(liveness);
}

void liveness_note_end(struct liveness *liveness, const struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    if (attempt->receiving == RECEIVED_ALL || !attempt->written_at || attempt->conn->dead)
        return;
    liveness->was_left = true;
    struct unacknowledged request = {call->is_write && attempt->receiving == RECEIVED_NOTHING,
                                     attempt->offset};
    bool on_its_way = is_pending(liveness, request);
    if (on_its_way)
        *(call->must_arrive ? &liveness->must_arrive : &liveness->withdrawn) = request;
    if (attempt->spoiled == CLOSE_TIMEOUT || (on_its_way && !call->must_arrive))
        liveness_ping(liveness);
}

bool liveness_needs_reset(const struct liveness *liveness)
{
    const struct connection *conn = liveness->conn;
    if (!liveness->withdrawn.exists || !(liveness->unresponsive || TAILQ_EMPTY(&conn->calls)))
        return false;
    const struct call *call;
    TAILQ_FOREACH (call, &conn->calls, attempt.link) {
        if (call->must_arrive && call->attempt.written_at &&
            !connection_has_delivered(conn, call->attempt.offset))
            return false;
    }
    return is_pending(liveness, liveness->withdrawn) &&
           !is_pending(liveness, liveness->must_arrive);
}
