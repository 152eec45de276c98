#include "upstream/call.h"

#include "net/tcp.h"
#include "upstream/replay.h"

static struct upstreams *upstreams_of(const struct call *call)
{
    return call->plan.route->upstreams;
}

static mono_t now_of(const struct call *call)
{
    return task_now(call->plan.owner);
}

/* Pins */

static void release_lease(struct route *route, struct lease *lease)
{
    pool_release(&route->upstreams->pool, route->upstreams->io->loop->now, lease);
}

/* Takes the lease out of a pin. */
static struct lease unpin(struct pin **pin)
{
    struct lease lease = (*pin)->lease;
    connection_of(lease.conn)->pin = NULL;
    free(*pin);
    *pin = NULL;
    return lease;
}

void pin_end(struct pin **pin)
{
    if (!*pin)
        return;
    struct lease lease = unpin(pin);
    release_lease(connection_of(lease.conn)->route, &lease);
}

void pin_check(struct pin **pin)
{
    if (*pin && connection_of((*pin)->lease.conn)->dead)
        pin_end(pin);
}

static void pin_lease(struct call *call)
{
    pin_end(call->plan.pin);
    struct pin *pin = xmalloc(sizeof(*pin));
    *pin = (struct pin){call->lease, call->plan.owner, call->plan.client};
    pin->lease.reused = true;
    pin->lease.conn_idled = 0;
    connection_of(pin->lease.conn)->pin = *call->plan.pin = pin;
    call->lease = (struct lease){0};
}

/* Getting a connection */

static void ask_pool(struct call *call, bool fresh, bool again)
{
    struct route *route = call->plan.route;
    call->state = CALL_QUEUED;
    call->asked_at = now_of(call);
    call->transfer.attempt = (struct attempt){0};
    struct lease_options options = {
        .fresh = fresh || (call->needs_http1 && route_may_use_http2(route)),
        .again = again,
        .cautious = !call->repeatable || call->transfer.framing != FRAMING_NONE,
    };
    pool_request(&route->upstreams->pool, now_of(call), &call->lease, &route->pool, options);
}

/* `dial` is the one made for this call, or NULL. */
static void record_wait(struct call *call, const struct open_times *dial)
{
    duration_t elapsed = now_of(call) - call->asked_at;
    if (dial) {
        call->record.opening = *dial;
        elapsed -= dial->resolving + dial->connecting + dial->tls;
    }
    call->record.waited += MAX(elapsed, 0);
}

static void let_go(struct call *call)
{
    struct transfer *transfer = &call->transfer;
    struct connection *conn = transfer->attempt.conn;
    if (call->state != CALL_ACTIVE) {
        bool dial_failed = call->lease.rejection == REJECT_DIAL_FAILED;
        histogram_record(&call->plan.route->counters.lease_wait, now_of(call) - call->asked_at);
        record_wait(call, dial_failed ? &call->plan.route->dial_failure_times : NULL);
    }
    if (conn) {
        call->record.sent = call->record.sent || transfer->attempt.written;
        enum close_reason obstacle = transfer_end(transfer);
        if (transfer->attempt.written && call->record.first_byte < 0)
            histogram_record(&conn->route->counters.response, now_of(call) - transfer->attempt.began);
        conn->route->counters.leases++;
        conn->route->counters.lease_time += (uint64_t)(now_of(call) - transfer->attempt.began);
        if (obstacle)
            connection_retire(conn, obstacle);
        else if (call->pins)
            pin_lease(call);
    } else if (call->lease.state == LEASE_HELD) {
        task_wake(&connection_of(call->lease.conn)->task);
    }
    release_lease(call->plan.route, &call->lease);
    host_watch_stop(&call->vetting);
    call->state = CALL_OVER;
}

/* A client on another host is checked against the name's addresses before anything is dialled. */
static void vet(struct call *call)
{
    struct failure *failure = &call->transfer.failure;
    enum lookup_result result = host_lookup(&call->vetting, failure);
    mono_t deadline = call->asked_at + route_settings(call->plan.route)->connect_timeout;
    if (result == LOOKUP_FOUND && host_has_address_where(call->vetting.host, address_is_host_only))
        fail_as_host_only(failure);
    else if (result == LOOKUP_FOUND)
        ask_pool(call, false, false);
    else if (result == LOOKUP_WAITING && task_due(call->plan.owner, deadline))
        failure_set(failure, ERROR_DNS_TIMEOUT, "no DNS answer in time (connect_timeout)");
}

void call_start(struct call *call, const struct call_plan *plan, const struct head *request,
                const struct request_changes *changes)
{
    struct route *route = plan->route;
    struct transfer *transfer = &call->transfer;
    transfer_init(transfer, plan->owner);
    write_request(&transfer->request, request, changes);
    transfer->client = plan->client;
    transfer->head_size = buf_len(&transfer->request);
    transfer->framing = request->framing;
    transfer->request_ended = request->framing != FRAMING_CHUNKED && request->length == 0;
    transfer->is_head = slice_equal(request->method, SLICE("HEAD"));
    transfer->wants_upgrade = changes->upgrade;
    transfer->wants_trailers = head_lists(request, FIELD_TE, SLICE("trailers"));
    transfer->awaits_continue = !transfer->request_ended && !request->http10 &&
                                head_lists(request, FIELD_EXPECT, SLICE("100-continue"));

    call->plan = *plan;
    call->record.first_byte = -1;
    call->asked_at = now_of(call);
    call->pins = head_logs_in_connection(request);
    call->repeatable = request_is_repeatable(request, route_settings(route)->retry);
    route->counters.requests++;
    TAILQ_INSERT_TAIL(&route->calls, call, link);
    if (*plan->pin && (*plan->pin)->lease.route == &route->pool) {
        call->lease = unpin(plan->pin);
        call->pins = true;
        call->state = CALL_QUEUED;
    }
    call->needs_http1 = call->pins || changes->upgrade;
    if (call->state == CALL_QUEUED)
        return;
    if (plan->public_only)
        host_watch_start(&call->vetting, route->upstreams->resolver, route_target(route).host,
                         plan->owner);
    else
        ask_pool(call, false, false);
}

void call_answered(struct call *call)
{
    const struct route *route = call->plan.route;
    const char *limit = pool_route_limit_reached(&upstreams_of(call)->pool, &route->pool);
    struct failure *failure = &call->transfer.failure;
    if (call->lease.rejection == REJECT_DIAL_FAILED)
        *failure = route->dial_failure;
    else if (call->lease.rejection == REJECT_QUEUE_FULL)
        failure_set(failure, ERROR_CONNECTION_LIMIT_REACHED,
                    "no connection is free, and the queue is full (max_pending, %s)", limit);
    else if (call->lease.rejection == REJECT_TIMEOUT)
        failure_set(failure, ERROR_CONNECTION_LIMIT_REACHED,
                    "no connection came free in time (lease_timeout, %s)", limit);
    task_wake(call->plan.owner);
}

static void record_lease(struct call *call, const struct connection *conn)
{
    histogram_record(&conn->route->counters.lease_wait, now_of(call) - call->asked_at);
    call->record.reused = call->lease.reused;
    record_wait(call, call->lease.reused ? NULL : &conn->times);
}

static void use_lease(struct call *call)
{
    struct connection *conn = connection_of(call->lease.conn);
    /* The name may have led elsewhere when this connection was opened. */
    if (call->plan.public_only && address_is_host_only(&conn->address)) {
        fail_as_host_only(&call->transfer.failure);
        return;
    }
    if (!(call->needs_http1 && conn->h2) && transfer_begin(&call->transfer, conn)) {
        if (call->pins)
            connection_retire(conn, CLOSE_CONNECTION_CLOSE);
        record_lease(call, conn);
        call->record.address = conn->address;
        call->state = CALL_ACTIVE;
    } else if (call->lease.reused || ++call->refusals <= MAX_REFUSALS) {
        /* Nothing was sent, so this is no replay. */
        let_go(call);
        ask_pool(call, false, true);
    } else {
        failure_set(&call->transfer.failure, ERROR_CONNECTION_TERMINATED,
                    "the upstream closed the connection, or spoke, before any request");
    }
}

/* The request */

bool call_has_room(const struct call *call)
{
    return call->state != CALL_OVER && transfer_has_room(&call->transfer);
}

void call_add_body(struct call *call, const struct body_piece *piece, bool last)
{
    transfer_add_body(&call->transfer, piece, last);
}

void call_send(struct call *call)
{
    if (call->state == CALL_VETTING)
        vet(call);
    if (call->state == CALL_QUEUED && call->lease.state == LEASE_HELD)
        use_lease(call);
    if (call->state == CALL_ACTIVE)
        transfer_send(&call->transfer);
    else if (call->transfer.failure.type && call->state != CALL_OVER)
        let_go(call);
}

bool call_request_sent(const struct call *call)
{
    return transfer_request_sent(&call->transfer);
}

bool call_has_connection(const struct call *call)
{
    return call->lease.state == LEASE_HELD;
}

bool call_has_begun(const struct call *call)
{
    return call->transfer.attempt.written;
}

bool call_has_arrived(const struct call *call)
{
    return transfer_has_arrived(&call->transfer);
}

void call_insist(struct call *call)
{
    call->transfer.must_arrive = true;
}

bool call_can_send(const struct call *call)
{
    return call->state != CALL_OVER && !call->transfer.attempt.send_failed;
}

bool call_awaits_continue(const struct call *call)
{
    return call->transfer.awaits_continue;
}

/* The response */

static bool is_upstreams_turn(const struct transfer *transfer)
{
    return transfer->request_ended || transfer->awaits_continue ||
           transfer->attempt.sent < buf_len(&transfer->request);
}

static bool has_timed_out(struct call *call)
{
    struct transfer *transfer = &call->transfer;
    mono_t deadline =
        transfer->attempt.active_at + route_settings(call->plan.route)->response_timeout;
    if (!is_upstreams_turn(transfer) || !task_due(call->plan.owner, deadline))
        return false;
    if (transfer->attempt.status)
        failure_set(&transfer->failure, ERROR_CONNECTION_READ_TIMEOUT,
                    "the upstream fell silent in mid-response (response_timeout)");
    else if (transfer->attempt.sent < buf_len(&transfer->request))
        failure_set(&transfer->failure, ERROR_CONNECTION_WRITE_TIMEOUT,
                    "the upstream stopped reading the request (response_timeout)");
    else
        failure_set(&transfer->failure, ERROR_HTTP_RESPONSE_TIMEOUT,
                    "the upstream did not answer in time (response_timeout)");
    transfer->attempt.spoiled = CLOSE_TIMEOUT;
    return true;
}

/* Ends a failed attempt. True if the request is queued for another. */
static bool recover(struct call *call)
{
    struct attempt *attempt = &call->transfer.attempt;
    struct route *route = call->plan.route;
    bool multiplexed = attempt->h2 != NULL;
    if (attempt->loss == LOSS_CONNECTION_DIED && call->lease.reused) {
        route->counters.stale++;
        if (!multiplexed)
            connection_dropped(attempt->conn, call->lease.conn_idled, attempt->spoiled);
    }
    if (attempt->loss == LOSS_CONNECTION_DIED && attempt->conn->ends_at_parent)
        failure_set(&call->transfer.failure, call->transfer.failure.type,
                    "the connection to the parent proxy ended before any response (parent)");
    /* A connection that keeps refusing gets no further chance. */
    if (attempt->loss == LOSS_REFUSED && call->refusals == MAX_REFUSALS - 1)
        connection_retire(attempt->conn, CLOSE_GOAWAY);
    /* An idle sibling has probably died too. Streams that were lost together share a new one. */
    bool doubts_siblings = call->lease.conn_idled > 0 && route_snapshot(route).size > 1;
    bool fresh = attempt->loss == LOSS_CONNECTION_DIED && (!multiplexed || doubts_siblings);
    bool again = replay_decide(call);
    let_go(call);
    if (!again)
        return false;
    route->counters.retries++;
    call->record.retried = true;
    call->transfer.failure.type = ERROR_NONE;
    ask_pool(call, fresh, true);
    return true;
}

static enum parse_result follow_up(struct call *call, enum parse_result result)
{
    if (result == PARSE_DONE || (result == PARSE_MORE && !has_timed_out(call)))
        return result;
    return recover(call) ? PARSE_MORE : PARSE_FAILED;
}

static enum parse_result take_final_head(struct call *call, const struct head *head)
{
    struct attempt *attempt = &call->transfer.attempt;
    struct route *route = call->plan.route;
    if (head->status == 407 && attempt->conn->ends_at_parent) {
        fail_as_refused_by_parent(&call->transfer.failure, head->status);
        attempt->spoiled = CLOSE_ERROR;
        return PARSE_FAILED;
    }
    /* Some servers announce their idle timeout with a 408, and this one crossed the request. */
    if (head->status == 408 && !head->keep_alive && call->lease.reused && call_request_sent(call))
        connection_dropped(attempt->conn, call->lease.conn_idled, CLOSE_CONNECTION_CLOSE);
    call->record.first_byte = now_of(call) - attempt->began;
    call->record.sent = true;
    route->counters.reused += call->lease.reused;
    route_note_response(route, head->status, call->record.first_byte);
    return PARSE_DONE;
}

enum parse_result call_read_head(struct call *call, struct head *head)
{
    if (call->state != CALL_ACTIVE)
        return call->state == CALL_OVER ? PARSE_FAILED : PARSE_MORE;
    enum parse_result result = transfer_read_head(&call->transfer, head);
    if (result == PARSE_DONE && call->transfer.attempt.status)
        result = take_final_head(call, head);
    return follow_up(call, result);
}

enum parse_result call_read_body(struct call *call, struct body_piece *piece)
{
    return follow_up(call, transfer_read_body(&call->transfer, piece));
}

bool call_can_splice(struct call *call)
{
    return transfer_can_splice(&call->transfer);
}

enum parse_result call_splice(struct call *call, struct pipe *pipe)
{
    return follow_up(call, transfer_splice(&call->transfer, pipe));
}

bool call_response_read(const struct call *call)
{
    return transfer_response_read(&call->transfer);
}

const struct failure *call_failure(const struct call *call)
{
    return &call->transfer.failure;
}

uint64_t call_unread_cost(const struct call *call)
{
    const struct attempt *attempt = &call->transfer.attempt;
    if (call->state != CALL_ACTIVE || attempt->h2 || call->pins ||
        (attempt->status && !attempt->keep_alive))
        return UINT64_MAX;
    return attempt->body.remaining;
}

void call_take_stream(struct call *call, struct stream *into, struct buf *early_bytes)
{
    struct transfer *transfer = &call->transfer;
    struct stream *stream = &transfer->attempt.conn->stream;
    transfer_take_back(transfer);
    buf_append(early_bytes, buf_slice(&transfer->response));
    tcp_bound_retransmission(stream->fd, NEVER);
    if (stream->tls)
        tls_client_keep_no_sessions(stream_ssl(stream));
    stream_move(into, stream, call->plan.owner);
    transfer->attempt.spoiled = CLOSE_UPGRADED;
}

void call_finish(struct call *call)
{
    if (call->state != CALL_OVER)
        let_go(call);
    transfer_destroy(&call->transfer);
    if (call->link.tqe_prev)
        TAILQ_REMOVE(&call->plan.route->calls, call, link);
    call->link.tqe_prev = NULL;
}

void route_each_call(const struct route *route, call_visitor *visit, void *context)
{
    const struct call *call;
    TAILQ_FOREACH (call, &route->calls, link) {
        struct call_view view = {PHASE_WAITING, now_of(call) - call->asked_at, call->plan.client};
        if (call->state == CALL_ACTIVE) {
            view.phase = call->transfer.attempt.status        ? PHASE_RELAYING
                         : is_upstreams_turn(&call->transfer) ? PHASE_AWAITING
                                                              : PHASE_SENDING;
            view.elapsed = now_of(call) - call->transfer.attempt.began;
        }
        visit(&view, context);
    }
}
