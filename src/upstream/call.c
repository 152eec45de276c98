#include "upstream/call.h"

#include <assert.h>

#include "upstream/wire_log.h"

/* An app that leaves sooner than this says nothing of the upstream. */
#define WAITED_IN_VAIN SECOND
/* HPACK readers take no longer field, and end the whole connection over one. */
#define LONGEST_HTTP2_FIELD (64 * KIB)
/* How long an upstream that ignores Expect has, beyond a round trip, to refuse the request. */
#define CONTINUE_PATIENCE (100 * MILLISECOND)

static mono_t now_of(const struct call *call)
{
    return task_now(call->plan.owner);
}

static const struct transport *transport_of(const struct call *call)
{
    assert(call->state == CALL_ACTIVE);
    return call->transfer.attempt.conn->transport;
}

/* Getting a connection */

/* One request gets a dial of its own to try an ejected backend, but never waits for the slot. */
static bool claims_trial(struct route *route, mono_t now)
{
    if (now < route->backends->next_trial ||
        !pool_has_slot_for(&route->upstreams->pool, &route->pool))
        return false;
    route->backends->next_trial = now + SECOND; /* in case the request leaves before its dial */
    return true;
}

static void ask_pool(struct call *call, bool fresh, bool again)
{
    struct route *route = call->plan.route;
    call->state = CALL_QUEUED;
    call->asked_at = now_of(call);
    call->has_pinned_lease = false;
    call->transfer.attempt = (struct attempt){0};
    struct lease_options options = {
        .fresh = fresh || (call->transfer.needs_http1 && route_may_use_http2(route)) ||
                 (!again && claims_trial(route, now_of(call))),
        .again = again,
        .no_replay = call->no_replay,
    };
    pool_request(&route->upstreams->pool, now_of(call), &call->lease, &route->pool, options);
}

/* `dial` is the one made for this call, or NULL. */
static void record_wait(struct call *call, const struct open_times *dial)
{
    duration_t elapsed = now_of(call) - call->asked_at;
    histogram_record(&call->plan.route->counters.lease_wait, elapsed);
    if (dial) {
        call->record.opening.resolving += dial->resolving;
        call->record.opening.connecting = dial->connecting;
        call->record.opening.tls = dial->tls;
        elapsed -= dial->resolving + dial->connecting + dial->tls;
    }
    call->record.waited += MAX(elapsed, 0);
}

/* A reused connection that dies was most likely closed for being idle, and is no such case. */
static bool went_unanswered(const struct call *call, duration_t held)
{
    const struct transfer *transfer = &call->transfer;
    const struct attempt *attempt = &transfer->attempt;
    if (attempt->status || transfer->failure.type == ERROR_PROXY_CONFIGURATION_ERROR)
        return false;
    if (transfer->failure.type)
        return attempt->loss == LOSS_FINAL ||
               (attempt->loss == LOSS_CONNECTION_DIED && !attempt->reused);
    return call_request_sent(call) && !transfer->must_arrive && held >= WAITED_IN_VAIN;
}

static void end_attempt(struct call *call)
{
    struct attempt *attempt = &call->transfer.attempt;
    struct connection *conn = attempt->conn;
    struct counters *counters = &conn->route->counters;
    duration_t held = now_of(call) - attempt->began;
    call->record.sent = call->record.sent || attempt->written;
    counters->leases++;
    counters->lease_time += (uint64_t)held;
    if (attempt->written && !attempt->status)
        histogram_record(&counters->response, held);
    enum close_reason obstacle = connection_end(conn, &call->transfer);
    if (obstacle)
        connection_retire(conn, obstacle);
    if (went_unanswered(call, held))
        route_note_backend_failure(conn->route, conn->backend);
    else if (!obstacle && call->pins && !conn->drained)
        pin_make(call->plan.pin, &call->lease, call->plan.owner, call->plan.client);
}

/* Lets go of whatever the call holds or waits for. */
static void release(struct call *call)
{
    struct route *route = call->plan.route;
    if (call->state == CALL_RESOLVING) {
        call->record.opening.resolving = now_of(call) - call->asked_at;
        lookup_stop(&call->lookup);
    } else if (call->state == CALL_ACTIVE) {
        end_attempt(call);
    } else {
        bool dial_failed = call->lease.rejection == REJECT_DIAL_FAILED;
        record_wait(call, dial_failed ? &route->dial_failure_times : NULL);
        if (call->lease.state == LEASE_HELD)
            task_wake(&connection_of(call->lease.conn)->task);
    }
    pool_release(&route->upstreams->pool, now_of(call), &call->lease);
    call->state = CALL_OVER;
}

static void resolve(struct call *call)
{
    struct route *route = call->plan.route;
    struct failure failure;
    mono_t deadline = call->asked_at + route_settings(route)->connect_timeout;
    enum lookup_result result = lookup_step(&call->lookup, deadline, &failure);
    if (result == LOOKUP_WAITING)
        return;
    release(call);
    /* A lookup also fails for want of a descriptor, which only a dial can free. */
    if (result == LOOKUP_FOUND || (!call->plan.public_only && !has_spare_descriptor()))
        ask_pool(call, false, false);
    else
        call->transfer.failure = failure;
}

static bool suits_http2(const struct head *request)
{
    if (request->text.len <= LONGEST_HTTP2_FIELD)
        return true;
    bool suits = request->target.len <= LONGEST_HTTP2_FIELD;
    for (size_t i = 0; i < request->field_count; i++)
        suits = suits && MAX(request->fields[i].name.len, request->fields[i].value.len) <=
                             LONGEST_HTTP2_FIELD;
    return suits;
}

void call_start(struct call *call, const struct call_plan *plan, const struct head *request,
                const struct request_changes *changes)
{
    assert(!call->link.tqe_prev);
    struct route *route = plan->route;
    struct transfer *transfer = &call->transfer;
    transfer_init(transfer, plan->owner, request, changes);
    transfer->client = plan->client;
    call->plan = *plan;
    call->record.first_byte = -1;
    call->asked_at = now_of(call);
    call->replay.repeatable = request_is_repeatable(request, route_settings(route)->retry);
    call->no_replay = !call->replay.repeatable || request->framing == FRAMING_CHUNKED ||
                      request->length > buf_allowance(&transfer->body, TRANSFER_WINDOW);
    route->counters.requests++;
    TAILQ_INSERT_TAIL(&route->calls, call, link);

    call->has_pinned_lease = *plan->pin && pin_take(plan->pin, route, &call->lease);
    call->pins = call->has_pinned_lease || head_logs_in_connection(request);
    transfer->needs_http1 = call->pins || changes->upgrade || !suits_http2(request);
    if (call->has_pinned_lease)
        call->state = CALL_QUEUED;
    else if (plan->public_only || TAILQ_EMPTY(&route->pool.conns))
        lookup_start(&call->lookup, route->backends, plan->public_only, plan->owner);
    else
        ask_pool(call, false, false);
}

void call_answered(struct call *call)
{
    assert(call->state == CALL_QUEUED);
    const struct route *route = call->plan.route;
    struct failure *failure = &call->transfer.failure;
    if (call->lease.rejection == REJECT_DIAL_FAILED)
        *failure = route->dial_failure;
    else if (call->lease.rejection)
        failure_set(failure, ERROR_CONNECTION_LIMIT_REACHED, "%s, %s)",
                    call->lease.rejection == REJECT_QUEUE_FULL
                        ? "no connection is free, and the queue is full (max_pending"
                        : "no connection came free in time (lease_timeout",
                    pool_route_limit_reached(&route->upstreams->pool, &route->pool));
    task_wake(call->plan.owner);
}

/* The connection can't take the request. Nothing was sent, so this is no replay. */
static void change_connection(struct call *call, const struct connection *conn, bool reused)
{
    bool died_new = !reused && conn->dead;
    if (died_new) {
        call->record.address = conn->backend->address;
        route_note_backend_failure(conn->route, conn->backend);
    }
    if (!reused && ++call->replay.refusals > MAX_REFUSALS) {
        failure_set(&call->transfer.failure, ERROR_CONNECTION_TERMINATED,
                    "the upstream closed the connection, or spoke, before any request");
        return;
    }
    release(call);
    ask_pool(call, died_new && conn->capacity == 1, true);
}

static void use_lease(struct call *call)
{
    struct connection *conn = connection_of(call->lease.conn);
    bool reused = call->lease.reused || call->has_pinned_lease;
    /* The name may have led elsewhere when this connection was opened. */
    if (call->plan.public_only && address_is_host_only(&conn->backend->address)) {
        fail_as_host_only(&call->transfer.failure);
    } else if (connection_begin(conn, &call->transfer, reused, call->lease.conn_idled)) {
        if (call->pins)
            connection_retire(conn, CLOSE_CONNECTION_CLOSE);
        call->record.reused = reused;
        call->record.address = conn->backend->address;
        record_wait(call, reused ? NULL : &conn->times);
        call->state = CALL_ACTIVE;
    } else {
        change_connection(call, conn, reused);
    }
}

/* The request */

void call_send(struct call *call)
{
    struct transfer *transfer = &call->transfer;
    if (call->state == CALL_QUEUED && call->lease.state == LEASE_HELD)
        use_lease(call);
    if (call->state == CALL_RESOLVING) {
        resolve(call);
    } else if (call->state == CALL_QUEUED && transfer->failure.type) {
        release(call);
    } else if (call->state == CALL_ACTIVE) {
        if (!transfer->attempt.caught_up && !transfer->attempt.send_failed)
            transport_of(call)->send(transfer);
        transfer_drop_sent(transfer);
    }
}

bool call_has_arrived(const struct call *call)
{
    const struct attempt *attempt = &call->transfer.attempt;
    return attempt->heard || (call->state == CALL_ACTIVE && attempt->written &&
                              connection_has_delivered(attempt->conn, attempt->offset));
}

/* The response */

bool call_awaits_upstream(const struct call *call)
{
    const struct transfer *transfer = &call->transfer;
    return transfer->request_ended || transfer->awaits_continue ||
           !(transfer->attempt.caught_up || transfer->attempt.send_failed);
}

static bool has_timed_out(struct call *call)
{
    struct transfer *transfer = &call->transfer;
    mono_t deadline =
        transfer->attempt.active_at + route_settings(call->plan.route)->response_timeout;
    if (!call_awaits_upstream(call) || !task_due(call->plan.owner, deadline))
        return false;
    if (transfer->attempt.status)
        failure_set(&transfer->failure, ERROR_CONNECTION_READ_TIMEOUT,
                    "the upstream fell silent in mid-response (response_timeout)");
    else if (!transfer->attempt.caught_up)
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
    const struct attempt *attempt = &call->transfer.attempt;
    struct route *route = call->plan.route;
    bool died = attempt->loss == LOSS_CONNECTION_DIED;
    route->counters.stale += died && attempt->reused;
    /* A connection that keeps refusing gets no further chance. */
    if (attempt->loss == LOSS_REFUSED && call->replay.refusals == MAX_REFUSALS - 1)
        connection_retire(attempt->conn, CLOSE_GOAWAY);
    /* An idle sibling has probably died too. Requests that were lost together share a new one. */
    bool doubts_siblings = attempt->conn_idled > 0 && route->pool.size > 1;
    bool fresh = died && (attempt->conn->capacity == 1 || doubts_siblings);
    bool again = replay_decide(&call->replay, &call->transfer, route_settings(route)->retry);
    release(call);
    if (!again)
        return false;
    route->counters.retries++;
    call->record.retried = true;
    call->transfer.failure.type = ERROR_NONE;
    ask_pool(call, fresh, true);
    return true;
}

/* A request that loses nothing by it leaves a connection that has stopped answering. */
static bool gives_up_on_connection(struct call *call)
{
    struct transfer *transfer = &call->transfer;
    struct attempt *attempt = &transfer->attempt;
    if (!attempt->unresponsive || attempt->heard || (attempt->written && transfer->is_write) ||
        replay_obstacle(&call->replay, transfer, LOSS_CONNECTION_DIED,
                        route_settings(call->plan.route)->retry))
        return false;
    attempt->loss = LOSS_CONNECTION_DIED;
    failure_set(&transfer->failure, ERROR_CONNECTION_TERMINATED,
                "the connection stopped answering");
    return true;
}

static enum parse_result follow_up(struct call *call, enum parse_result result)
{
    if (result == PARSE_DONE ||
        (result == PARSE_MORE && !has_timed_out(call) && !gives_up_on_connection(call)))
        return result;
    return recover(call) ? PARSE_MORE : PARSE_FAILED;
}

static void note_head(struct call *call, const struct head *head)
{
    const struct attempt *attempt = &call->transfer.attempt;
    struct route *route = call->plan.route;
    wire_log_response(route, head);
    if (head->status == 100)
        call->transfer.awaits_continue = false;
    if (!attempt->status)
        return;
    call->record.first_byte = now_of(call) - attempt->began;
    call->record.sent = true;
    route->counters.reused += attempt->reused;
    route_note_response(route, head->status, call->record.first_byte);
    connection_note_status(attempt->conn, head->status);
}

/* Some servers, such as nginx, honour Expect only over HTTP/1.1. The app would wait in vain. */
static void learn_about_expect(struct call *call, unsigned status)
{
    if (call->transfer.owed_continue && call_is_multiplexed(call) &&
        (status == 100 || status / 100 == 2)) {
        call->plan.route->ignores_expect = status != 100;
        call->transfer.owed_continue = false;
    }
}

static bool is_continue_overdue(const struct call *call)
{
    const struct attempt *attempt = &call->transfer.attempt;
    return call_awaits_continue(call) && call->plan.route->ignores_expect &&
           call_is_multiplexed(call) &&
           task_due(call->plan.owner,
                    attempt->began + attempt->conn->times.connecting + CONTINUE_PATIENCE);
}

static void make_continue(struct call *call, struct head *head)
{
    memset(head, 0, offsetof(struct head, fields));
    head->status = 100;
    head->reason = slice_of(status_reason(head->status));
    call->transfer.awaits_continue = false;
    call->made_continue = true;
}

enum parse_result call_read_head(struct call *call, struct head *head)
{
    if (call->state != CALL_ACTIVE)
        return call->state == CALL_OVER ? PARSE_FAILED : PARSE_MORE;
    enum parse_result result = transport_of(call)->read_head(&call->transfer, head);
    if (result == PARSE_DONE)
        learn_about_expect(call, head->status);
    /* At a second 100, some apps would send the body again. */
    if (result == PARSE_DONE && head->status == 100 && call->made_continue) {
        call->made_continue = false;
        result = transport_of(call)->read_head(&call->transfer, head);
    }
    if (result == PARSE_MORE && is_continue_overdue(call)) {
        make_continue(call, head);
        return PARSE_DONE;
    }
    if (result == PARSE_DONE)
        note_head(call, head);
    return follow_up(call, result);
}

enum parse_result call_read_body(struct call *call, struct body_piece *piece)
{
    return follow_up(call, transport_of(call)->read_body(&call->transfer, piece));
}

bool call_is_multiplexed(const struct call *call)
{
    return transport_of(call)->multiplexes;
}

bool call_can_splice(const struct call *call)
{
    const struct transport *transport = transport_of(call);
    return transport->can_splice && transport->can_splice(&call->transfer);
}

enum parse_result call_splice(struct call *call, struct pipe *pipe)
{
    return follow_up(call, transport_of(call)->splice(&call->transfer, pipe));
}

uint64_t call_unread_cost(const struct call *call)
{
    bool worth_reading = call->state == CALL_ACTIVE && !call->pins && transport_of(call)->unread;
    return worth_reading ? transport_of(call)->unread(&call->transfer) : UINT64_MAX;
}

void call_take_stream(struct call *call, struct stream *into, struct buf *early_bytes)
{
    transport_of(call)->take_stream(&call->transfer, into, early_bytes);
}

void call_finish(struct call *call)
{
    if (!call->link.tqe_prev)
        return;
    if (call->state != CALL_OVER)
        release(call);
    transfer_destroy(&call->transfer);
    TAILQ_REMOVE(&call->plan.route->calls, call, link);
    call->link.tqe_prev = NULL;
}
