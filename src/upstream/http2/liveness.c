#include "upstream/http2/liveness.h"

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

void liveness_ping(struct liveness *liveness)
{
    struct connection *conn = liveness->conn;
    if (liveness->pinged_at || liveness->unresponsive || conn->dead)
        return;
    pool_conn_validating(connection_pool(conn), &conn->pool);
    nghttp2_submit_ping(liveness->session, NGHTTP2_FLAG_NONE, NULL);
    liveness->pinged_at = now_of(liveness);
    task_wake(&conn->task);
}

bool liveness_admit(struct liveness *liveness)
{
    duration_t silence = now_of(liveness) - MAX(liveness->last_heard, liveness->silent_since);
    if (silence >= longest_silence(liveness))
        liveness_ping(liveness);
    return !liveness->pinged_at && !liveness->unresponsive;
}

static void give_up(struct liveness *liveness)
{
    struct connection *conn = liveness->conn;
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
        if (liveness->was_left || !TAILQ_EMPTY(&conn->transfers))
            liveness_ping(liveness);
    }
}

void liveness_note_pong(struct liveness *liveness)
{
    struct connection *conn = liveness->conn;
    if (liveness->pinged_at)
        pool_conn_validated(connection_pool(conn), now_of(liveness), &conn->pool, true);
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

void liveness_expect_more(struct liveness *liveness)
{
    if (!liveness->silent_since)
        liveness->silent_since = now_of(liveness);
}

void liveness_note_end(struct liveness *liveness, const struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    if (attempt->response_read || !attempt->written || attempt->conn->dead)
        return;
    liveness->was_left = true;
    struct unacknowledged request = {transfer->is_write && !attempt->heard, attempt->offset};
    bool on_its_way = is_pending(liveness, request);
    if (on_its_way)
        *(transfer->must_arrive ? &liveness->must_arrive : &liveness->withdrawn) = request;
    if (attempt->spoiled == CLOSE_TIMEOUT || (on_its_way && !transfer->must_arrive))
        liveness_ping(liveness);
}

bool liveness_needs_reset(const struct liveness *liveness)
{
    const struct connection *conn = liveness->conn;
    if (!liveness->withdrawn.exists || !(liveness->unresponsive || TAILQ_EMPTY(&conn->transfers)))
        return false;
    const struct transfer *transfer;
    TAILQ_FOREACH (transfer, &conn->transfers, link) {
        if (transfer->must_arrive && transfer->attempt.written &&
            !connection_has_delivered(conn, transfer->attempt.offset))
            return false;
    }
    return is_pending(liveness, liveness->withdrawn) &&
           !is_pending(liveness, liveness->must_arrive);
}
