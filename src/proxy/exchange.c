/* The life of a request, from top to bottom. Its two directions run independently. */
#include "proxy/exchange.h"

#include "http/writer.h"
#include "proxy/abandonment.h"
#include "proxy/access_log.h"
#include "proxy/capture/relay_loop.h"
#include "proxy/reply.h"
#include "proxy/tunnel.h"

#define UPLOAD_READ (64 * KIB)
#define OUTPUT_BATCH (48 * KIB)
#define PIECES_PER_STEP 1024
/* An app that has seen a refusal may stop sending without closing, as curl does. */
#define REFUSED_UPLOAD_SILENCE (5 * SECOND)
/* A larger response may still be in the kernel at the close, where a stray byte would reset it. */
#define SAFE_TO_CLOSE_ON (32 * KIB)

/* The request's body, as it is taken from the client. */
enum upload_state {
    UPLOAD_RELAYING,      /* as fast as the call has room */
    UPLOAD_READING_AHEAD, /* without that limit, as the client has little more to send */
    UPLOAD_WHOLE,
    UPLOAD_BROKEN_OFF, /* the client has seen a refusal and stopped short, and still reads */
};

/* The response, as it is taken from the call. */
enum download_state {
    DOWNLOAD_AWAITING_HEAD,
    DOWNLOAD_UNCOMMITTED, /* none of it has been written, so an error can still take its place */
    DOWNLOAD_RELAYING,
    DOWNLOAD_WHOLE,
};

struct exchange {
    struct client *client;
    struct route *route;
    struct access_entry access;
    bool http10, is_head;
    bool keep_alive; /* as the client asked, and then as it was told */
    char *authority; /* only if the response is to hide the upstream's TLS */

    enum upload_state upload;
    struct body body;
    bool finishes_upload; /* even once the response is whole */

    enum download_state download;
    unsigned status;
    enum framing framing;   /* towards the client */
    size_t before_response; /* output that precedes the final head */
    uint64_t downloaded;
    struct pipe *pipe; /* what it holds follows the client's output */

    uint64_t discarded; /* of the response, as the client had left */
    struct abandonment abandonment;
    struct call call;
};

enum progress {
    STUCK,
    MOVED,
    OVER, /* the exchange has been freed */
};

static bool is_answered(const struct exchange *exchange)
{
    return exchange->download != DOWNLOAD_AWAITING_HEAD;
}

static bool is_uploading(const struct exchange *exchange)
{
    return exchange->upload == UPLOAD_RELAYING || exchange->upload == UPLOAD_READING_AHEAD;
}

/*
 * Log no status if the client has left. Finding that out costs a system call, so skip it when the
 * log is off.
 */
static void log_status(struct exchange *exchange, unsigned status)
{
    bool has_left = access_log_is_on(exchange->client) && abandonment_ask(&exchange->abandonment);
    exchange->access.status = has_left ? 0 : status;
}

/* Starting */

static struct slice upstream_host(const struct target *target,
                                  const struct destination *destination,
                                  char text[ENDPOINT_TEXT_SIZE])
{
    if (target->rule->settings.keep_host && target->host_field.len > 0)
        return target->host_field;
    if (target->host.len > 0 && target->asked.port == destination->endpoint.port)
        return target->host;
    return slice_of(destination_authority(destination, text));
}

static bool hides_tls(const struct target *target, const struct route *route)
{
    return target->rule->settings.rewrite_to_http && route->destination.https &&
           !target->asked_for_tls && target->authority.len > 0;
}

static void note_end_of_upload(struct exchange *exchange)
{
    if (body_is_done(&exchange->body))
        exchange->upload = UPLOAD_WHOLE;
}

void exchange_start(struct client *client, const struct head *head, const struct target *target)
{
    assert(client->state == CLIENT_READING);
    struct proxy *proxy = client_proxy(client);
    struct route *route = target_acquire_route(target, client);
    struct exchange *exchange = recycler_take(&proxy->spare_exchanges, sizeof(*exchange));
    *exchange = (struct exchange){
        .client = client,
        .route = route,
        .http10 = head->http10,
        .is_head = slice_equal(head->method, SLICE("HEAD")),
        .keep_alive = head->keep_alive,
        .authority = hides_tls(target, route)
                         ? xstrndup(target->authority.ptr, target->authority.len)
                         : NULL,
    };
    access_begin(&exchange->access, client, head, target);
    body_start(&exchange->body, head->framing, head->length);
    note_end_of_upload(exchange);
    client->exchange = exchange;
    client_enter(client, CLIENT_IN_EXCHANGE);

    if (target->host_differs && !target->rule->settings.keep_host)
        route->counters.hosts_replaced++;
    char host[ENDPOINT_TEXT_SIZE];
    /* If the relay is captured too, Via shows that the request has come back. */
    bool may_loop = relay_loop_is_possible(client, target->rule) && !route->destination.https;
    const struct request_changes changes = {
        .path = target->path,
        .host = upstream_host(target, &route->destination, host),
        .via = proxy_via(proxy, head->http10, may_loop),
        .upgrade = request_upgrades(head),
        .hide_tls_of = exchange->authority ? &route->destination.endpoint : NULL,
        .way_in = target->authority};
    const struct call_plan plan = {.route = route,
                                   .owner = &client->task,
                                   .client = &client->address,
                                   .pair = target->pair,
                                   .would_dial = !client->served,
                                   .public_only = target->public_only,
                                   .pin = &client->pin};
    call_start(&exchange->call, &plan, head, &changes);
    abandonment_init(&exchange->abandonment, client, &exchange->call);
}

/* Ending */

static void release(struct exchange *exchange)
{
    struct proxy *proxy = client_proxy(exchange->client);
    exchange->client->exchange = NULL;
    call_finish(&exchange->call);
    exchange->access.bytes_out = exchange->downloaded;
    access_end(&exchange->access, exchange->client, exchange->route, &exchange->call.record);
    apps_count_request(&proxy->apps, &exchange->client->peer, exchange->route,
                       exchange->call.record.saved);
    if (exchange->pipe)
        pipe_give(&proxy->io->pipes, exchange->pipe);
    route_release(exchange->route);
    free(exchange->authority);
    recycler_give(&proxy->spare_exchanges, exchange, sizeof(*exchange));
}

static enum progress end(struct exchange *exchange, enum client_ending ending)
{
    struct client *client = exchange->client;
    if (ending != END_RESET && exchange->upload != UPLOAD_WHOLE)
        ending = END_LINGER;
    if (ending == END_CLOSE &&
        (buf_len(&client->input) > 0 || exchange->downloaded > SAFE_TO_CLOSE_ON))
        ending = END_LINGER;
    release(exchange);
    client_finish(client, ending);
    return OVER;
}

/* No end is invented: the client gets what came, and then sees the body stop short. */
static enum progress cut_short(struct exchange *exchange)
{
    return end(exchange, exchange->framing == FRAMING_UNTIL_CLOSE ? END_RESET : END_CLOSE);
}

void exchange_abort(struct exchange *exchange)
{
    cut_short(exchange);
}

static enum progress abandon(struct exchange *exchange)
{
    exchange->client->gone = true;
    return cut_short(exchange);
}

static enum progress report(struct exchange *exchange, const struct failure *failure)
{
    struct client *client = exchange->client;
    route_note_failure(exchange->route, failure);
    exchange->access.error = failure->type;
    if (is_answered(exchange)) {
        /* A malformed response can still be taken back, if none of it has left. */
        if (exchange->download != DOWNLOAD_UNCOMMITTED ||
            failure->type == ERROR_HTTP_RESPONSE_INCOMPLETE)
            return cut_short(exchange);
        buf_truncate(&client->output, exchange->before_response);
    }
    log_status(exchange, failure->status);
    exchange->downloaded = 0;
    bool keep_alive =
        exchange->keep_alive && exchange->upload == UPLOAD_WHOLE && client_may_stay(client);
    reply_write_failure(client, exchange->route, failure,
                        (struct reply_style){keep_alive, exchange->is_head});
    return end(exchange, keep_alive ? END_KEEP_ALIVE : END_CLOSE);
}

static enum progress blame_client(struct exchange *exchange, unsigned status, const char *fault)
{
    struct failure failure;
    failure_set_bad_request(&failure, fault);
    failure.status = status;
    return report(exchange, &failure);
}

/* The request's body, from the client to the call */

static bool wants_upload(const struct exchange *exchange)
{
    const struct call *call = &exchange->call;
    return is_uploading(exchange) &&
           (call_has_room(call) ||
            (exchange->upload == UPLOAD_READING_AHEAD && call_can_send(call) &&
             !budget_is_tight(client_budget(exchange->client))));
}

/* A client that sees a refusal may close its side, and then read the rest (RFC 9112, 9.5). */
static enum progress end_upload_short(struct exchange *exchange)
{
    if (!is_answered(exchange))
        return blame_client(exchange, 400, "the body ends before its stated end");
    if (exchange->status < 300 && exchange->download != DOWNLOAD_WHOLE)
        return abandon(exchange);
    exchange->upload = UPLOAD_BROKEN_OFF;
    exchange->finishes_upload = false;
    return MOVED;
}

static enum progress relay_upload(struct exchange *exchange)
{
    struct client *client = exchange->client;
    enum progress progress = STUCK;
    while (wants_upload(exchange)) {
        struct body_piece piece;
        const char *fault = body_read(&exchange->body, buf_slice(&client->input), &piece);
        if (fault)
            return blame_client(exchange, fault == trailers_too_large ? 431 : 400, fault);
        if (piece.consumed > 0) {
            call_add_body(&exchange->call, &piece, body_is_done(&exchange->body));
            exchange->access.bytes_in += piece.data.len;
            buf_consume(&client->input, piece.consumed);
            note_end_of_upload(exchange);
        } else if (progress == MOVED && buf_len(&client->input) == 0) {
            break;
        } else {
            ssize_t len = client_read(client, UPLOAD_READ, true);
            if (len == IO_AGAIN)
                break;
            if (len <= 0)
                return len == IO_EOF ? end_upload_short(exchange) : abandon(exchange);
        }
        progress = MOVED;
        client->since = task_now(&client->task);
    }
    return progress;
}

/* The response, from the call to the client */

/* An upstream that accepted may still be reading. After a refusal, a little is worth sending. */
static bool is_upload_worth_finishing(const struct exchange *exchange, const struct head *head)
{
    const struct body *upload = &exchange->body;
    if (exchange->call.awaits_continue)
        return false;
    bool little_left = body_is_done(upload) ||
                       (upload->framing == FRAMING_LENGTH && upload->remaining <= SHORT_REMAINDER);
    return head->status < 300 || (little_left && head->keep_alive);
}

static void decide_delivery(struct exchange *exchange, const struct head *head)
{
    log_status(exchange, head->status);
    exchange->download = DOWNLOAD_UNCOMMITTED;
    exchange->status = head->status;
    exchange->before_response = buf_len(&exchange->client->output);
    exchange->framing = head->framing;
    if (head->framing == FRAMING_CHUNKED || head->framing == FRAMING_UNTIL_CLOSE)
        exchange->framing = exchange->http10 ? FRAMING_UNTIL_CLOSE : FRAMING_CHUNKED;
    exchange->finishes_upload = is_upload_worth_finishing(exchange, head);
    /* An upstream that is closing may not take the rest, and the client's connection then ends. */
    bool upload_will_end =
        exchange->upload == UPLOAD_WHOLE || (exchange->finishes_upload && head->keep_alive);
    exchange->keep_alive = exchange->keep_alive && client_may_stay(exchange->client) &&
                           exchange->framing != FRAMING_UNTIL_CLOSE && upload_will_end;
}

static void pass_head(struct exchange *exchange, const struct head *head)
{
    struct client *client = exchange->client;
    struct proxy *proxy = client_proxy(client);
    if (head->status >= 200 || head->status == 101)
        decide_delivery(exchange, head);
    else if (exchange->http10)
        return;
    const struct response_changes changes = {
        .framing = exchange->framing,
        .keep_alive = exchange->keep_alive,
        .idle_timeout = client_limits(client)->client_idle_timeout,
        .via = proxy_via(proxy, head->http10, false),
        .date = reply_date(proxy),
        .hide_tls_of = exchange->authority ? &exchange->route->destination.endpoint : NULL,
        .way_in = slice_of(exchange->authority ? exchange->authority : ""),
    };
    write_response(&client->output, head, &changes);
}

static void pass_piece(struct exchange *exchange, const struct body_piece *piece)
{
    struct buf *output = &exchange->client->output;
    exchange->downloaded += piece->data.len;
    if (exchange->downloaded >= OUTPUT_BATCH &&
        exchange->call.attempt.conn->transport->kind == KIND_HTTP2)
        stream_pace(&exchange->client->stream);
    if (exchange->download == DOWNLOAD_RELAYING && exchange->framing != FRAMING_CHUNKED &&
        piece->data.len >= OUTPUT_BATCH)
        client_write(exchange->client, piece->data);
    else
        body_write(output, exchange->framing, piece->data);
    if (exchange->call.attempt.receiving == RECEIVED_ALL)
        body_write_end(output, exchange->framing, piece->trailers);
}

static bool is_piping(const struct exchange *exchange)
{
    return exchange->pipe && exchange->pipe->held > 0;
}

/* Takes a pipe, if the body can go through one. */
static bool prepare_splice(struct exchange *exchange)
{
    struct client *client = exchange->client;
    if (!call_can_splice(&exchange->call) || client->stream.tls || client->gone)
        return false;
    if (!exchange->pipe)
        exchange->pipe = pipe_take(&client_proxy(client)->io->pipes);
    return exchange->pipe != NULL;
}

static enum parse_result take_from_call(struct exchange *exchange)
{
    enum parse_result result;
    if (!is_answered(exchange)) {
        struct head head;
        if ((result = call_read_head(&exchange->call, &head)) == PARSE_DONE)
            pass_head(exchange, &head);
    } else if (prepare_splice(exchange)) {
        result = call_splice(&exchange->call, exchange->pipe);
        exchange->downloaded += exchange->pipe->held;
    } else {
        struct body_piece piece;
        if ((result = call_read_body(&exchange->call, &piece)) == PARSE_DONE)
            pass_piece(exchange, &piece);
    }
    return result;
}

static bool is_output_full(const struct exchange *exchange)
{
    const struct buf *output = &exchange->client->output;
    return is_piping(exchange) || buf_len(output) >= buf_allowance(output, OUTPUT_BATCH);
}

static bool wants_download(const struct exchange *exchange)
{
    return exchange->download != DOWNLOAD_WHOLE && !is_output_full(exchange);
}

static enum progress relay_download(struct exchange *exchange)
{
    enum progress progress = STUCK;
    const uint64_t enough = exchange->downloaded + OUTPUT_BATCH;
    for (unsigned pieces = 0;
         pieces < PIECES_PER_STEP && exchange->downloaded < enough && wants_download(exchange);
         pieces++) {
        enum parse_result result = take_from_call(exchange);
        if (result == PARSE_FAILED)
            return report(exchange, &exchange->call.failure);
        if (result == PARSE_MORE)
            return STUCK;
        if (exchange->call.attempt.receiving == RECEIVED_ALL)
            exchange->download = DOWNLOAD_WHOLE;
        progress = MOVED;
    }
    return progress;
}

/* True if that has made room for more. */
static bool deliver(struct exchange *exchange)
{
    struct client *client = exchange->client;
    bool was_full = is_output_full(exchange);
    if (exchange->download == DOWNLOAD_UNCOMMITTED)
        exchange->download = DOWNLOAD_RELAYING;
    exchange->discarded += client->gone ? buf_len(&client->output) : 0;
    if (client_flush(client) && is_piping(exchange)) {
        size_t held = exchange->pipe->held;
        if (client->gone || pipe_flush(exchange->pipe, &client->stream) == IO_ERROR) {
            client->gone = true;
            pipe_give(&client_proxy(client)->io->pipes, exchange->pipe);
            exchange->pipe = NULL;
        } else if (exchange->pipe->held < held) {
            client->since = task_now(&client->task);
        }
    }
    return was_full && !is_output_full(exchange);
}

/* Completion */

static bool is_call_complete(const struct exchange *exchange)
{
    const struct call *call = &exchange->call;
    return exchange->download == DOWNLOAD_WHOLE &&
           (call_request_sent(call) || !call_can_send(call) || !exchange->finishes_upload);
}

static enum progress hand_over_to_tunnel(struct exchange *exchange)
{
    /* A tunnel writes its bytes as they are, unaware that some of this head may have left. */
    client_flush(exchange->client);
    tunnel_upgrade(exchange->client, &exchange->call, &exchange->access);
    release(exchange);
    return OVER;
}

static enum progress conclude(struct exchange *exchange)
{
    if (exchange->status == 101)
        return hand_over_to_tunnel(exchange);
    /* The connection goes back now, however slowly the client takes the last of the response. */
    call_finish(&exchange->call);
    if (is_piping(exchange))
        return STUCK;
    return end(exchange, exchange->keep_alive ? END_KEEP_ALIVE : END_CLOSE);
}

/* Waiting, and giving up */

static enum verdict judge(struct exchange *exchange)
{
    const struct call *call = &exchange->call;
    enum verdict verdict = abandonment_judge(&exchange->abandonment, is_uploading(exchange));
    bool is_futile =
        exchange->client->gone && (exchange->upload == UPLOAD_BROKEN_OFF ||
                                   (exchange->discarded > SHORT_REMAINDER &&
                                    (call_request_sent(call) || !call_can_send(call))));
    return is_futile ? VERDICT_GIVE_UP : verdict;
}

/* Only reading the rest of an upload that is held up shows how its client ended it. */
static bool start_reading_ahead(struct exchange *exchange)
{
    if (exchange->upload != UPLOAD_RELAYING || call_has_room(&exchange->call))
        return false;
    const struct body *body = &exchange->body;
    bool may_hide_close_notify = exchange->client->stream.tls && body->framing == FRAMING_LENGTH &&
                                 body->remaining <= MOST_READ_AHEAD &&
                                 !call_has_arrived(&exchange->call);
    if (!may_hide_close_notify && !presence_find_end_of_upload(exchange->client))
        return false;
    exchange->upload = UPLOAD_READING_AHEAD;
    return true;
}

static enum progress check_stalls(struct exchange *exchange)
{
    struct client *client = exchange->client;
    duration_t patience = client_limits(client)->client_stall_timeout;
    bool not_reading = buf_len(&client->output) > 0 || is_piping(exchange);
    bool not_sending = (wants_upload(exchange) || exchange->upload == UPLOAD_BROKEN_OFF) &&
                       !exchange->call.awaits_continue;
    if (!not_reading && exchange->download == DOWNLOAD_WHOLE) {
        if (!wants_upload(exchange))
            patience = route_settings(exchange->route)->response_timeout;
        if (exchange->status >= 300)
            patience = MIN(patience, REFUSED_UPLOAD_SILENCE);
        return task_due(&client->task, client->since + patience) ? end(exchange, END_CLOSE) : STUCK;
    }
    if (!(not_reading || not_sending) || !task_due(&client->task, client->since + patience))
        return STUCK;
    if (!not_reading)
        return blame_client(exchange, 408, "the body stalled (limits.client_stall_timeout)");
    log_warn(client_proxy(client)->io->log,
             "%s: client %s stopped reading the response (limits.client_stall_timeout)",
             exchange->route->name, address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0}));
    client->gone = true;
    return end(exchange, END_RESET);
}

bool exchange_step(struct exchange *exchange)
{
    struct client *client = exchange->client;
    assert(client->state == CLIENT_IN_EXCHANGE);
    enum progress upload = relay_upload(exchange);
    if (upload == OVER)
        return true;
    enum verdict verdict = judge(exchange);
    if (verdict == VERDICT_GIVE_UP)
        return abandon(exchange);

    bool was_gone = client->gone;
    bool had_room = call_has_room(&exchange->call);
    if (verdict == VERDICT_GO_ON)
        call_send(&exchange->call);
    enum progress download = verdict == VERDICT_GO_ON ? relay_download(exchange) : STUCK;
    if (download == OVER || (is_call_complete(exchange) && conclude(exchange) == OVER))
        return true;

    bool made_room = deliver(exchange) || (!had_room && call_has_room(&exchange->call));
    if (made_room || download == MOVED || client->gone != was_gone ||
        (upload == MOVED && wants_upload(exchange)) || start_reading_ahead(exchange))
        return true;
    if (client->gone && judge(exchange) == VERDICT_GIVE_UP)
        return abandon(exchange);
    return check_stalls(exchange) == OVER;
}
