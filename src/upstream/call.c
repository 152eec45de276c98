#include "upstream/call.h"

#include <assert.h>

#include "http/writer.h"
#include "upstream/wire_log.h"

/* An app that leaves sooner than this says nothing of the upstream. */
#define WAITED_IN_VAIN SECOND

static mono_t now_of(const struct call *call)
{
    return task_now(call->plan.owner);
}

static const struct transport *transport_of(const struct call *call)
{
    assert(call->state == CALL_ACTIVE);
    return call->attempt.conn->transport;
}

/* Letting go of a connection */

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

static bool is_backends_fault(const struct call *call, enum outcome outcome)
{
    const struct attempt *attempt = &call->attempt;
    if (attempt->status || attempt->loss >= LOSS_REFUSED)
        return false;
    if (outcome == OUTCOME_ABANDONED)
        return call_request_sent(call) && !call->must_arrive &&
               now_of(call) - attempt->began >= WAITED_IN_VAIN;
    bool died_new = attempt->loss == LOSS_CONNECTION_DIED && !attempt->reused;
    return died_new ||
           (outcome == OUTCOME_FAILED && call->failure.type != ERROR_PROXY_CONFIGURATION_ERROR);
}

static void count_attempt(struct call *call, enum outcome outcome)
{
    const struct attempt *attempt = &call->attempt;
    struct counters *counters = &call->plan.route->counters;
    duration_t held = now_of(call) - attempt->began;
    call->record.sent = call->record.sent || attempt->written_at;
    counters->leases++;
    counters->lease_time += (uint64_t)held;
    counters->irregular += attempt->irregular;
    counters->stale += outcome == OUTCOME_LOST ||
                       (outcome == OUTCOME_CROSSED && attempt->loss == LOSS_CONNECTION_DIED);
    if (attempt->written_at && !attempt->status)
        histogram_record(&counters->response, held);
}

/* Some servers ask only for certain paths, and so only once they have the request. */
static void note_certificate_request(struct call *call)
{
    const struct connection *conn = call->attempt.conn;
    if (conn->stream.tls && !conn->was_asked_for_certificate &&
        tls_client_was_asked_for_certificate(stream_ssl(&conn->stream)))
        call->was_asked_for_certificate = true;
}

/* The one place that passes an outcome on: to the counters, the backend, and then the pool. */
static struct lease_end end_attempt(struct call *call)
{
    const struct call_plan *plan = &call->plan;
    struct connection *conn = call->attempt.conn;
    note_certificate_request(call);
    struct lease_end end = attempt_end(call);
    count_attempt(call, end.outcome);
    /* A 421 says that this connection does not lead to the server for its name. */
    if (!end.close && (call->attempt.status == 421 || end.outcome == OUTCOME_LOST))
        end.close = end.outcome == OUTCOME_LOST ? CLOSE_TIMEOUT : CLOSE_CONNECTION_CLOSE;
    if (end.close)
        connection_retire(conn, end.close);
    if (is_backends_fault(call, end.outcome)) {
        static const struct failure unanswered = {.cause = "an app gave up waiting for its answer"};
        route_note_backend_failure(plan->route, conn->backend,
                                   call->failure.type ? &call->failure : &unanswered);
    } else if (!end.close && call->logs_in && !conn->drained) {
        pin_login(plan->pin, &call->waiter.lease, plan->pin_owner, plan->client);
    } else if (!end.close && end.keeps) {
        plan->route->counters.kept++;
        pin_keep(plan->pin, conn, plan->pin_owner);
    }
    return end;
}

/* Lets go of whatever the call holds or waits for. */
static void release(struct call *call)
{
    struct route *route = call->plan.route;
    struct lease *lease = &call->waiter.lease;
    struct lease_end end = {.outcome = OUTCOME_UNUSED};
    if (call->state == CALL_RESOLVING) {
        call->record.opening.resolving = now_of(call) - call->asked_at;
        lookup_stop(&call->lookup);
    } else if (call->state == CALL_ACTIVE) {
        end = end_attempt(call);
    } else {
        record_wait(call,
                    lease->rejection == REJECT_DIAL_FAILED ? &route->dial_failure_times : NULL);
        if (lease->state == LEASE_HELD)
            task_wake(&connection_of(lease->conn)->task);
    }
    pool_release(&route->upstreams->pool, now_of(call), lease, end);
    call->state = CALL_OVER;
}

void call_finish(struct call *call)
{
    if (call->link.tqe_prev) {
        if (call->state != CALL_OVER)
            release(call);
        TAILQ_REMOVE(&call->plan.route->calls, call, link);
        call->link.tqe_prev = NULL;
    }
    buf_clear(&call->request.packed);
    buf_clear(&call->body);
    buf_clear(&call->trailers);
}

/* Getting a connection */

enum asking {
    ASK_FIRST,
    ASK_AGAIN, /* and keep its place in the queue */
    ASK_FRESH, /* for a connection that is opened for it */
};

static void ask_pool(struct call *call, enum asking asking)
{
    struct route *route = call->plan.route;
    struct lease *lease = &call->waiter.lease;
    bool needs_http1 = call->logs_in || call->request.upgrade;
    const struct needs needs = {
        .pair = call->plan.pair,
        .kind = needs_http1 ? KIND_HTTP1 : route_kind_for(route, call->request.from_http2),
        .fresh = asking == ASK_FRESH,
        .no_replay = call->no_replay,
        .is_write = call->is_write,
        /* Only a reset of the whole connection takes a write back from the kernel. */
        .alone = call->is_write && route_settings(route)->abandoned_writes != ABANDONED_SEND,
    };
    call->state = CALL_QUEUED;
    call->asked_at = now_of(call);
    call->has_pinned_lease = false;
    call->attempt = (struct attempt){0};
    call->waiter.spent = asking == ASK_FIRST ? call->record.opening.resolving : 0;
    pool_request(&route->upstreams->pool, now_of(call), lease, &route->pool, needs,
                 asking == ASK_AGAIN && lease->since ? lease->since : now_of(call),
                 pin_kept(*call->plan.pin));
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
        ask_pool(call, ASK_FIRST);
    else
        call->failure = failure;
}

void call_init(struct call *call, const struct call_plan *plan, const struct head *request,
               const struct request_changes *changes)
{
    assert(!call->plan.owner);
    call->plan = *plan;
    call->request.packed = call->body = call->trailers = loop_buf(plan->owner->loop);
    request_init(&call->request, request, changes);
    call->whole = true;
    call->request_ended = request->framing != FRAMING_CHUNKED && request->length == 0;
    call->is_head = slice_equal(request->method, SLICE("HEAD"));
    call->is_write = !method_is_safe(request->method);
    call->awaits_continue = !call->request_ended && !request->http10 &&
                            head_lists(request, FIELD_EXPECT, SLICE("100-continue"));
}

void call_start(struct call *call, const struct call_plan *plan, const struct head *request,
                const struct request_changes *changes)
{
    struct route *route = plan->route;
    call_init(call, plan, request, changes);
    call->waiter.owner = plan->owner;
    call->waiter.failure = &call->failure;
    call->waiter.avoid = &call->record.address; /* the backend that has just failed it, if any */
    call->record.first_byte = -1;
    call->started_at = call->asked_at = now_of(call);
    call->replay.repeatable = request_is_repeatable(request, route_settings(route)->retry);
    call->no_replay = !call->replay.repeatable || request->framing == FRAMING_CHUNKED ||
                      request->length > buf_allowance(&call->body, CALL_WINDOW);
    route->counters.requests++;
    route->last_call_had_no_replay = call->no_replay;
    *(changes->from_http2 ? &route->has_http2_apps : &route->has_http1_apps) = true;
    TAILQ_INSERT_TAIL(&route->calls, call, link);

    call->has_pinned_lease = *plan->pin && pin_take_login(plan->pin, route, &call->waiter.lease);
    call->logs_in = call->has_pinned_lease || head_logs_in_connection(request);
    if (call->has_pinned_lease)
        call->state = CALL_QUEUED;
    else if (plan->public_only || (TAILQ_EMPTY(&route->pool.conns) && !plan->pair))
        lookup_start(&call->lookup, route->backends, plan->public_only, plan->owner);
    else
        ask_pool(call, ASK_FIRST);
}

/* The connection can't take the request. Nothing was sent, so this is no replay. */
static void change_connection(struct call *call, const struct connection *conn, bool reused)
{
    bool died_new = !reused && conn->dead;
    struct failure failure;
    failure_set(&failure, ERROR_CONNECTION_TERMINATED,
                "the upstream closed the connection, or spoke, before any request");
    if (died_new) {
        call->record.address = conn->backend->address;
        route_note_backend_failure(conn->route, conn->backend, &failure);
    }
    if (!reused && ++call->replay.refusals > MAX_REFUSALS) {
        call->failure = failure;
        return;
    }
    release(call);
    ask_pool(call, died_new && conn->pool.capacity == 1 ? ASK_FRESH : ASK_AGAIN);
}

static void use_lease(struct call *call)
{
    const struct lease *lease = &call->waiter.lease;
    struct connection *conn = connection_of(lease->conn);
    bool reused = lease->reused || call->has_pinned_lease;
    /* The name may have led elsewhere when this connection was opened. */
    if (call->plan.public_only && address_is_host_only(&conn->backend->address)) {
        fail_as_host_only(&call->failure);
    } else if (attempt_begin(call, conn, reused, lease->conn_idled)) {
        if (call->logs_in)
            connection_retire(conn, CLOSE_CONNECTION_CLOSE);
        call->record.reused = reused && !(conn->is_preconnected && conn->pool.requests == 1);
        call->record.address = conn->backend->address;
        record_wait(call, call->record.reused ? NULL : &conn->times);
        call->state = CALL_ACTIVE;
    } else {
        change_connection(call, conn, reused);
    }
}

mono_t call_ordinary_dial_end(const struct call *call)
{
    const struct lease *lease = &call->waiter.lease;
    if (call->state == CALL_OVER || call->record.sent || lease->delayed)
        return 0;
    mono_t latest = call->started_at + LONGEST_ORDINARY_DIAL;
    mono_t end = call->state == CALL_ACTIVE ? call->attempt.began : now_of(call);
    if (end >= latest)
        return 0;
    if (!call_has_connection(call))
        return latest;
    const struct connection *conn = connection_of(lease->conn);
    bool was_ready = conn->pool.idle_since <= call->started_at;
    return was_ready || conn->has_retransmitted ? 0 : end;
}

/* The request */

bool call_has_room(const struct call *call)
{
    size_t window = buf_allowance(&call->body, CALL_WINDOW);
    return call->state != CALL_OVER && !call->attempt.pipe &&
           (call->body_size <= window || call_unsent(call).len < window);
}

static void note_more_body(struct call *call, size_t len, bool last)
{
    assert(!call->request_ended);
    if (call->attempt.sending == SENDING_CAUGHT_UP) {
        call_note_progress(call);
        call->attempt.sending = SENDING_BEHIND;
    }
    call->body_size += len;
    call->request_ended = last;
    call->awaits_continue = false;
}

void call_add_body(struct call *call, const struct body_piece *piece, bool last)
{
    note_more_body(call, piece->data.len, last);
    buf_append(&call->body, piece->data);
    buf_append(&call->trailers, piece->trailers);
}

/* What goes through a pipe can't be kept for a replay. */
bool call_can_take_pipe(const struct call *call)
{
    return call->state == CALL_ACTIVE && !call->whole &&
           call->attempt.sending == SENDING_CAUGHT_UP && call->request.framing == FRAMING_LENGTH &&
           transport_of(call)->splice && !call->attempt.conn->stream.tls;
}

void call_add_pipe(struct call *call, struct pipe *pipe, bool last)
{
    assert(call_can_take_pipe(call));
    note_more_body(call, pipe->held, last);
    call->attempt.pipe = pipe;
}

/* Lets go of what has been sent, unless it is worth keeping for a replay. */
static void drop_sent(struct call *call)
{
    struct attempt *attempt = &call->attempt;
    /* Until some of it has left, a request of any size can go elsewhere. */
    if (buf_len(&call->body) == 0 || !attempt->written_at)
        return;
    if (call->whole && attempt->receiving == RECEIVED_NOTHING &&
        call->body_size <= buf_allowance(&call->body, CALL_WINDOW))
        return;
    buf_consume(&call->body,
                attempt->sending == SENDING_FAILED ? buf_len(&call->body) : attempt->sent);
    attempt->sent = 0;
    call->whole = false;
}

void call_send(struct call *call)
{
    assert(call->plan.owner);
    if (call->state == CALL_QUEUED && call_has_connection(call))
        use_lease(call);
    if (call->state == CALL_RESOLVING) {
        resolve(call);
    } else if (call->state == CALL_QUEUED && call->failure.type) {
        release(call);
    } else if (call->state == CALL_ACTIVE) {
        if (call->attempt.sending == SENDING_BEHIND)
            transport_of(call)->send(call);
        drop_sent(call);
    }
}

bool call_has_arrived(const struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    return attempt->receiving != RECEIVED_NOTHING ||
           (call->state == CALL_ACTIVE && attempt->written_at &&
            connection_has_delivered(attempt->conn, attempt->offset));
}

/* The response */

/* Fails the attempt once the upstream has been silent for too long. */
static bool time_out(struct call *call)
{
    mono_t deadline = call->attempt.active_at + route_settings(call->plan.route)->response_timeout;
    if (!call_awaits_upstream(call) || !task_due(call->plan.owner, deadline))
        return false;
    if (call->attempt.status)
        failure_set(&call->failure, ERROR_CONNECTION_READ_TIMEOUT,
                    "the upstream fell silent in mid-response (response_timeout)");
    else if (call->attempt.sending != SENDING_CAUGHT_UP)
        failure_set(&call->failure, ERROR_CONNECTION_WRITE_TIMEOUT,
                    "the upstream stopped reading the request (response_timeout)");
    else
        failure_set(&call->failure, ERROR_HTTP_RESPONSE_TIMEOUT,
                    "the upstream did not answer in time (response_timeout)");
    call->attempt.spoiled = CLOSE_TIMEOUT;
    return true;
}

/* A request that loses nothing by it leaves a connection that has stopped answering. */
static bool leave_silent_connection(struct call *call)
{
    struct attempt *attempt = &call->attempt;
    if (!attempt->unresponsive || attempt->receiving != RECEIVED_NOTHING ||
        (attempt->written_at && call->is_write) || replay_obstacle(call, LOSS_CONNECTION_DIED))
        return false;
    attempt->loss = LOSS_CONNECTION_DIED;
    attempt->spoiled = CLOSE_VALIDATION_FAILED;
    failure_set(&call->failure, ERROR_CONNECTION_READ_TIMEOUT, "the connection stopped answering");
    return true;
}

/* Ends a failed attempt. True if the request is queued for another. */
static bool recover(struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    struct route *route = call->plan.route;
    /* A connection that keeps refusing gets no further chance. */
    if (attempt->loss == LOSS_REFUSED && call->replay.refusals == MAX_REFUSALS - 1)
        connection_retire(attempt->conn, CLOSE_GOAWAY);
    /* An idle sibling has probably died too. Requests that were lost together share a new one. */
    bool doubts_siblings = attempt->conn_idled > 0 && route->pool.size > 1;
    bool fresh = attempt->loss == LOSS_CONNECTION_DIED &&
                 (attempt->conn->pool.capacity == 1 || doubts_siblings);
    bool again = replay_decide(call);
    release(call);
    if (!again)
        return false;
    route->counters.retries++;
    call->record.retried = true;
    call->failure.type = ERROR_NONE;
    ask_pool(call, fresh ? ASK_FRESH : ASK_AGAIN);
    return true;
}

static enum parse_result follow_up(struct call *call, enum parse_result result)
{
    if (result == PARSE_DONE ||
        (result == PARSE_MORE && !time_out(call) && !leave_silent_connection(call)))
        return result;
    return recover(call) ? PARSE_MORE : PARSE_FAILED;
}

static void note_head(struct call *call, const struct head *head)
{
    const struct attempt *attempt = &call->attempt;
    struct route *route = call->plan.route;
    wire_log_response(route, head);
    if (head->status == 100)
        call->awaits_continue = false;
    if (!attempt->status)
        return;
    note_certificate_request(call);
    call->record.first_byte = now_of(call) - attempt->began;
    call->record.sent = true;
    route->counters.reused += call->record.reused;
    if (call->record.reused && call->plan.would_dial && !call->record.retried)
        call->record.saved = MAX(route->handshake_time - call->record.waited, 0);
    route->counters.saved_time += (uint64_t)call->record.saved;
    route_note_response(route, head->status, call->record.first_byte);
    connection_note_status(attempt->conn, head->status);
}

enum parse_result call_read_head(struct call *call, struct head *head)
{
    assert(!call->attempt.status);
    if (call->state != CALL_ACTIVE)
        return call->state == CALL_OVER ? PARSE_FAILED : PARSE_MORE;
    enum parse_result result = transport_of(call)->read_head(call, head);
    if (result == PARSE_DONE)
        note_head(call, head);
    return follow_up(call, result);
}

enum parse_result call_read_body(struct call *call, struct body_piece *piece)
{
    assert(call->attempt.receiving == RECEIVING_BODY);
    return follow_up(call, transport_of(call)->read_body(call, piece));
}

bool call_can_splice(const struct call *call)
{
    const struct transport *transport = transport_of(call);
    return transport->can_splice && transport->can_splice(call);
}

enum parse_result call_splice(struct call *call, struct pipe *pipe)
{
    assert(call->attempt.receiving == RECEIVING_BODY);
    return follow_up(call, transport_of(call)->splice(call, pipe));
}

uint64_t call_unread_cost(const struct call *call)
{
    bool worth_reading = call->state == CALL_ACTIVE && !call->logs_in && transport_of(call)->unread;
    return worth_reading ? transport_of(call)->unread(call) : UINT64_MAX;
}
