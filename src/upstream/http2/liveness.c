#include "upstream/http2/liveness.h"

/* `validate_after_inactivity: 0` is about idle connections; no answer can come in no time. */
static duration_t patience(const struct connection *conn)
{
    duration_t after = route_settings(conn->route)->pool.validate_after_inactivity;
    return after > 0 ? after : SECOND;
}

void liveness_ping(struct liveness *liveness, struct connection *conn, nghttp2_session *session)
{
    if (liveness->pinged_at || liveness->unresponsive || conn->dead)
        return;
    pool_conn_validating(connection_pool(conn), &conn->pool);
    nghttp2_submit_ping(session, NGHTTP2_FLAG_NONE, NULL);
    liveness->pinged_at = task_now(&conn->task);
    task_wake(&conn->task);
}

void liveness_note_pong(struct liveness *liveness, struct connection *conn)
{
    if (liveness->pinged_at)
        pool_conn_validated(connection_pool(conn), task_now(&conn->task), &conn->pool, true);
    liveness->pinged_at = liveness->silent_since = 0;
}

static bool is_pending(const struct unacknowledged *request, const struct connection *conn)
{
    return request->exists && !connection_has_delivered(conn, request->offset);
}

void liveness_note_input(struct liveness *liveness, struct connection *conn)
{
    liveness->last_heard = task_now(&conn->task);
    if (liveness->silent_since)
        liveness->silent_since = liveness->last_heard;
    liveness->was_left = liveness->unresponsive = false;
    liveness->withdrawn.exists = is_pending(&liveness->withdrawn, conn);
    liveness->insisted.exists = is_pending(&liveness->insisted, conn);
}

void liveness_expect_more(struct liveness *liveness, mono_t now)
{
    if (!liveness->silent_since)
        liveness->silent_since = now;
}

bool liveness_note_end(struct liveness *liveness, const struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    if (attempt->response_read || !attempt->written || attempt->conn->dead)
        return false;
    liveness->was_left = true;
    bool on_its_way = transfer->is_write && !attempt->heard &&
                      !connection_has_delivered(attempt->conn, attempt->offset);
    if (on_its_way)
        *(transfer->must_arrive ? &liveness->insisted : &liveness->withdrawn) =
            (struct unacknowledged){true, attempt->offset};
    return attempt->spoiled == CLOSE_TIMEOUT || (on_its_way && !transfer->must_arrive);
}

bool liveness_is_in_doubt(const struct liveness *liveness, const struct connection *conn)
{
    /* The pool sees to one that was idle. */
    return !TAILQ_EMPTY(&conn->transfers) &&
           task_now(&conn->task) - MAX(liveness->last_heard, liveness->silent_since) >=
               patience(conn);
}

static void give_up(struct liveness *liveness, struct connection *conn)
{
    liveness->unresponsive = liveness->last_heard <= liveness->pinged_at;
    liveness->pinged_at = liveness->silent_since = 0;
    if (conn->pool.leases > 0)
        connection_retire(conn, CLOSE_TIMEOUT);
    pool_conn_unresponsive(connection_pool(conn), &conn->pool);
    struct transfer *transfer;
    TAILQ_FOREACH (transfer, &conn->transfers, link) {
        transfer->attempt.unresponsive = liveness->unresponsive;
        task_wake(transfer->owner);
    }
}

bool liveness_check(struct liveness *liveness, struct connection *conn)
{
    if (liveness->pinged_at) {
        if (task_due(&conn->task,
                     liveness->pinged_at + route_settings(conn->route)->validate_timeout))
            give_up(liveness, conn);
        return false;
    }
    if (!liveness->silent_since || !task_due(&conn->task, liveness->silent_since + patience(conn)))
        return false;
    liveness->silent_since = 0;
    return liveness->was_left || !TAILQ_EMPTY(&conn->transfers);
}

bool liveness_calls_for_reset(const struct liveness *liveness, const struct connection *conn)
{
    if (!liveness->withdrawn.exists || !(liveness->unresponsive || TAILQ_EMPTY(&conn->transfers)))
        return false;
    const struct transfer *transfer;
    TAILQ_FOREACH (transfer, &conn->transfers, link) {
        if (transfer->must_arrive && transfer->attempt.written &&
            !connection_has_delivered(conn, transfer->attempt.offset))
            return false;
    }
    return is_pending(&liveness->withdrawn, conn) && !is_pending(&liveness->insisted, conn);
}
