/* The life of a request, from top to bottom. Its two directions run independently. */
#include "proxy/exchange.h"

#include "proxy/abandonment.h"
#include "proxy/capture/relay_loop.h"
#include "proxy/intercept/intercept.h"
#include "proxy/reply.h"
#include "proxy/tunnel.h"

#define PIECES_PER_STEP 1024
/* An app that has seen a refusal may stop sending without closing, as curl does. */
#define REFUSED_UPLOAD_SILENCE (5 * SECOND)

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
    struct channel *channel;
    struct route *route;
    struct access_entry access;
    char *authority; /* only if the response is to hide the upstream's TLS */

    enum upload_state upload;
    bool finishes_upload; /* even once the response is whole */
    uint64_t upload_size; /* UINT64_MAX if that is not known */

    enum download_state download;
    unsigned status;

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

static uint64_t upload_left(const struct exchange *exchange)
{
    return exchange->upload == UPLOAD_WHOLE ? 0 : exchange->upload_size - exchange->call.body_size;
}

/*
 * Log no status if the client has left. Finding that out costs a system call, so skip it when the
 * log is off.
 */
static void log_status(struct exchange *exchange, unsigned status)
{
    bool has_left =
        access_log_is_on(exchange->channel->client) && abandonment_ask(&exchange->abandonment);
    exchange->access.status = has_left ? 0 : status;
}

/* `response` is NULL for a call that failed. */
static void review_interception(struct exchange *exchange, const struct head *response)
{
    struct channel *channel = exchange->channel;
    if (channel->client->stream.tls &&
        intercept_review_call(channel->client, &exchange->call, response))
        channel->keep_alive = false;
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

struct exchange *exchange_start(struct channel *channel, const struct head *head,
                                const struct target *target)
{
    struct client *client = channel->client;
    struct proxy *proxy = client_proxy(client);
    struct route *route = target_acquire_route(target, client);
    struct exchange *exchange = recycler_take(&proxy->spare_exchanges, sizeof(*exchange));
    *exchange = (struct exchange){
        .channel = channel,
        .route = route,
        .upload = channel->request_ended ? UPLOAD_WHOLE : UPLOAD_RELAYING,
        .upload_size = head->has_length ? head->length : UINT64_MAX,
        .authority = hides_tls(target, route)
                         ? xstrndup(target->authority.ptr, target->authority.len)
                         : NULL,
    };
    access_begin(&exchange->access, client, head, target);
    exchange->access.began = *channel->since;
    *channel->since = task_now(channel->task);
    proxy->in_exchange++;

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
        .from_http2 = client->chose_http2,
        .hide_tls_of = exchange->authority ? &route->destination.endpoint : NULL,
        .way_in = target->authority};
    const struct call_plan plan = {.route = route,
                                   .owner = channel->task,
                                   .client = &client->address,
                                   .pair = target->pair,
                                   .would_dial = !client->served,
                                   .public_only = target->public_only,
                                   .pin = &client->pin,
                                   .pin_owner = &client->task};
    call_start(&exchange->call, &plan, head, &changes);
    abandonment_init(&exchange->abandonment, channel, &exchange->call);
    return exchange;
}

/* Ending */

static enum progress end(struct exchange *exchange, enum exchange_ending how)
{
    struct channel *channel = exchange->channel;
    struct client *client = channel->client;
    struct proxy *proxy = client_proxy(client);
    call_finish(&exchange->call);
    exchange->access.bytes_out = channel->downloaded;
    access_end(&exchange->access, client, exchange->route, &exchange->call.record);
    apps_count_request(&proxy->apps, &client->peer, exchange->route, exchange->call.record.saved);
    route_release(exchange->route);
    free(exchange->authority);
    proxy->in_exchange--;
    recycler_give(&proxy->spare_exchanges, exchange, sizeof(*exchange));
    channel->type->end(channel, how);
    return OVER;
}

void exchange_abort(struct exchange *exchange)
{
    end(exchange, EXCHANGE_CUT_SHORT);
}

static enum progress abandon(struct exchange *exchange)
{
    *exchange->channel->gone = true;
    return end(exchange, EXCHANGE_CUT_SHORT);
}

static enum progress report(struct exchange *exchange, const struct failure *failure)
{
    struct channel *channel = exchange->channel;
    route_note_failure(exchange->route, failure);
    review_interception(exchange, NULL);
    exchange->access.error = failure->type;
    if (is_answered(exchange)) {
        /* A malformed response can still be taken back, if none of it has left. */
        if (exchange->download != DOWNLOAD_UNCOMMITTED ||
            failure->type == ERROR_HTTP_RESPONSE_INCOMPLETE)
            return end(exchange, EXCHANGE_CUT_SHORT);
        buf_truncate(channel->output, channel->before_response);
    }
    log_status(exchange, failure->status);
    if (!channel_owns_socket(channel) && replay_is_left_to_app(&exchange->call))
        return end(exchange, EXCHANGE_REFUSED);
    channel->downloaded = 0;
    reply_with_failure(channel, exchange->route, failure, exchange->call.is_head);
    return end(exchange, EXCHANGE_COMPLETE);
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
             !budget_is_tight(client_budget(exchange->channel->client))));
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

static enum body_news copy_upload(struct exchange *exchange, bool may_read)
{
    struct channel *channel = exchange->channel;
    struct body_piece piece;
    enum body_news news = channel->type->read_body(channel, &piece, may_read);
    if (news == BODY_PIECE) {
        call_add_body(&exchange->call, &piece, channel->request_ended);
        channel->type->consume(channel, &piece);
    }
    return news;
}

static enum body_news take_from_app(struct exchange *exchange, bool may_read)
{
    struct channel *channel = exchange->channel;
    struct pipe_store *pipes = &client_proxy(channel->client)->io->pipes;
    bool can_splice = channel->type->can_splice_body && channel->type->can_splice_body(channel) &&
                      call_can_take_pipe(&exchange->call);
    struct pipe *pipe = can_splice ? pipe_take(pipes) : NULL;
    if (!pipe)
        return copy_upload(exchange, may_read);
    enum body_news news = channel->type->splice_body(channel, pipe);
    if (news == BODY_PIECE)
        call_add_pipe(&exchange->call, pipe, channel->request_ended);
    else
        pipe_give(pipes, pipe);
    return news;
}

static enum progress relay_upload(struct exchange *exchange)
{
    struct channel *channel = exchange->channel;
    enum progress progress = STUCK;
    while (wants_upload(exchange)) {
        switch (take_from_app(exchange, progress == STUCK)) {
        case BODY_PIECE:
            exchange->access.bytes_in = exchange->call.body_size;
            if (channel->request_ended)
                exchange->upload = UPLOAD_WHOLE;
            break;
        case BODY_ARRIVED:
            break;
        case BODY_WAITS:
            return progress;
        case BODY_ENDED_SHORT:
            return end_upload_short(exchange);
        case BODY_LOST:
            return abandon(exchange);
        case BODY_MALFORMED:
            return blame_client(exchange, channel->fault == trailers_too_large ? 431 : 400,
                                channel->fault);
        }
        progress = MOVED;
        *channel->since = task_now(channel->task);
    }
    return progress;
}

/* The response, from the call to the client */

/* An upstream that accepted may still be reading. After a refusal, a little is worth sending. */
static bool is_upload_worth_finishing(const struct exchange *exchange, const struct head *head)
{
    return !exchange->call.awaits_continue &&
           (head->status < 300 || (upload_left(exchange) <= SHORT_REMAINDER && head->keep_alive));
}

static void pass_head(struct exchange *exchange, const struct head *head)
{
    struct channel *channel = exchange->channel;
    struct proxy *proxy = client_proxy(channel->client);
    if (head->status >= 200 || head->status == 101) {
        log_status(exchange, head->status);
        review_interception(exchange, head);
        exchange->download = DOWNLOAD_UNCOMMITTED;
        exchange->status = head->status;
        exchange->finishes_upload = is_upload_worth_finishing(exchange, head);
        channel->before_response = buf_len(channel->output);
    }
    struct response_changes changes = {
        .via = proxy_via(proxy, head->http10, false),
        .date = reply_date(proxy),
        .hide_tls_of = exchange->authority ? &exchange->route->destination.endpoint : NULL,
        .way_in = slice_of(exchange->authority ? exchange->authority : ""),
    };
    /* An upstream that is closing may not take the rest. */
    channel->type->write_head(channel, head, &changes,
                              exchange->upload == UPLOAD_WHOLE ||
                                  (exchange->finishes_upload && head->keep_alive));
    exchange->call.takes_chunks = channel->takes_chunks;
}

static void pass_piece(struct exchange *exchange, const struct body_piece *piece)
{
    struct channel *channel = exchange->channel;
    const struct attempt *attempt = &exchange->call.attempt;
    channel->downloaded += piece->data.len - piece->framing;
    if (channel->downloaded >= OUTPUT_BATCH && attempt->conn->transport->kind == KIND_HTTP2)
        stream_pace(&channel->client->stream);
    channel->type->write_body(channel, piece, attempt->receiving == RECEIVED_ALL,
                              exchange->download == DOWNLOAD_RELAYING);
}

/* Takes a pipe, if the body can go through one. */
static bool prepare_splice(struct exchange *exchange)
{
    struct channel *channel = exchange->channel;
    struct client *client = channel->client;
    if (client->stream.tls || !call_can_splice(&exchange->call) || client->gone)
        return false;
    assert(channel_owns_socket(channel));
    if (!channel->pipe)
        channel->pipe = pipe_take(&client_proxy(client)->io->pipes);
    return channel->pipe != NULL;
}

static enum parse_result take_from_call(struct exchange *exchange)
{
    enum parse_result result;
    if (!is_answered(exchange)) {
        struct head head;
        if ((result = call_read_head(&exchange->call, &head)) == PARSE_DONE)
            pass_head(exchange, &head);
    } else if (prepare_splice(exchange)) {
        result = call_splice(&exchange->call, exchange->channel->pipe);
        exchange->channel->downloaded += exchange->channel->pipe->held;
    } else {
        struct body_piece piece;
        if ((result = call_read_body(&exchange->call, &piece)) == PARSE_DONE)
            pass_piece(exchange, &piece);
    }
    return result;
}

static bool wants_download(const struct exchange *exchange)
{
    return exchange->download != DOWNLOAD_WHOLE && !channel_is_full(exchange->channel);
}

static enum progress relay_download(struct exchange *exchange)
{
    enum progress progress = STUCK;
    const struct channel *channel = exchange->channel;
    const uint64_t enough = channel->downloaded + OUTPUT_BATCH;
    for (unsigned pieces = 0;
         pieces < PIECES_PER_STEP && channel->downloaded < enough && wants_download(exchange);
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
    struct channel *channel = exchange->channel;
    if (exchange->download == DOWNLOAD_UNCOMMITTED)
        exchange->download = DOWNLOAD_RELAYING;
    if (channel_is_empty(channel))
        return false;
    bool was_full = channel_is_full(channel);
    exchange->discarded += *channel->gone ? buf_len(channel->output) : 0;
    channel->type->flush(channel);
    return was_full && !channel_is_full(channel);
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
    struct client *client = exchange->channel->client;
    assert(channel_owns_socket(exchange->channel));
    /* A tunnel writes its bytes as they are, unaware that some of this head may have left. */
    client_flush(client);
    tunnel_upgrade(client, &exchange->call, &exchange->access);
    return end(exchange, EXCHANGE_UPGRADED);
}

static enum progress conclude(struct exchange *exchange)
{
    if (exchange->status == 101)
        return hand_over_to_tunnel(exchange);
    /* The connection goes back now, however slowly the client takes the last of the response. */
    call_finish(&exchange->call);
    return channel_is_piping(exchange->channel) ? STUCK : end(exchange, EXCHANGE_COMPLETE);
}

/* Waiting, and giving up */

static enum verdict judge(struct exchange *exchange)
{
    const struct call *call = &exchange->call;
    enum verdict verdict = abandonment_judge(&exchange->abandonment, is_uploading(exchange));
    bool is_futile =
        *exchange->channel->gone && (exchange->upload == UPLOAD_BROKEN_OFF ||
                                     (exchange->discarded > SHORT_REMAINDER &&
                                      (call_request_sent(call) || !call_can_send(call))));
    return is_futile ? VERDICT_GIVE_UP : verdict;
}

/* Only reading the rest of an upload that is held up shows how its client ended it. */
static bool start_reading_ahead(struct exchange *exchange)
{
    if (exchange->upload != UPLOAD_RELAYING || call_has_room(&exchange->call) ||
        !channel_owns_socket(exchange->channel))
        return false;
    struct client *client = exchange->channel->client;
    bool may_hide_close_notify = client->stream.tls && upload_left(exchange) <= MOST_READ_AHEAD &&
                                 !call_has_arrived(&exchange->call);
    if (!may_hide_close_notify && !presence_find_end_of_upload(client))
        return false;
    exchange->upload = UPLOAD_READING_AHEAD;
    return true;
}

static enum progress check_stalls(struct exchange *exchange)
{
    struct channel *channel = exchange->channel;
    struct client *client = channel->client;
    duration_t patience = client_limits(client)->client_stall_timeout;
    bool not_reading = !channel_is_empty(channel);
    bool not_sending = (wants_upload(exchange) || exchange->upload == UPLOAD_BROKEN_OFF) &&
                       !exchange->call.awaits_continue;
    if (!not_reading && exchange->download == DOWNLOAD_WHOLE) {
        if (!wants_upload(exchange))
            patience = route_settings(exchange->route)->response_timeout;
        if (exchange->status >= 300)
            patience = MIN(patience, REFUSED_UPLOAD_SILENCE);
        return task_due(channel->task, *channel->since + patience) ? end(exchange, EXCHANGE_UNSENT)
                                                                   : STUCK;
    }
    if (!(not_reading || not_sending) || !task_due(channel->task, *channel->since + patience))
        return STUCK;
    if (!not_reading)
        return blame_client(exchange, 408, "the body stalled (limits.client_stall_timeout)");
    log_warn(client_proxy(client)->io->log,
             "%s: client %s stopped reading the response (limits.client_stall_timeout)",
             exchange->route->name, address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0}));
    *channel->gone = true;
    return end(exchange, EXCHANGE_UNREAD);
}

bool exchange_step(struct exchange *exchange)
{
    const bool *gone = exchange->channel->gone;
    assert(exchange->channel->client->state != CLIENT_DONE);
    enum progress upload = relay_upload(exchange);
    if (upload == OVER)
        return true;
    enum verdict verdict = judge(exchange);
    if (verdict == VERDICT_GIVE_UP)
        return abandon(exchange);

    bool was_gone = *gone;
    bool had_room = call_has_room(&exchange->call);
    if (verdict == VERDICT_GO_ON)
        call_send(&exchange->call);
    enum progress download = verdict == VERDICT_GO_ON ? relay_download(exchange) : STUCK;
    if (download == OVER || (is_call_complete(exchange) && conclude(exchange) == OVER))
        return true;

    bool made_room = deliver(exchange) || (!had_room && call_has_room(&exchange->call));
    if (made_room || download == MOVED || *gone != was_gone ||
        (upload == MOVED && wants_upload(exchange)) || start_reading_ahead(exchange))
        return true;
    if (*gone && judge(exchange) == VERDICT_GIVE_UP)
        return abandon(exchange);
    return check_stalls(exchange) == OVER;
}
