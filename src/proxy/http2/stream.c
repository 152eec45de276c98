/* The life of a stream, as the channel of an exchange. */
#include "net/tcp.h"
#include "proxy/abandonment.h"
#include "proxy/exchange.h"
#include "proxy/http2/state.h"
#include "proxy/reply.h"
#include "proxy/request.h"

#define STEPS_PER_TURN 32
/* What the budget is charged for a stream's own state, its exchange's, and nghttp2's. */
#define STREAM_COST (2 * KIB)

/* Whether the app still waits */

/* Our own record is too late if we were kept from running, and the kernel's then shows that. */
static duration_t since_last_input(const struct app_stream *stream, const struct tcp_times *times)
{
    return MAX(clock_now() - stream->last_input, times->since_data);
}

static duration_t longest_wait(const struct channel *channel)
{
    struct tcp_times times = tcp_times(channel->client->stream.fd);
    return since_last_input(app_stream_of(channel), &times);
}

static bool is_too_early_to_doubt(const struct channel *channel)
{
    /* The clock is read again, as this turn may have stalled. So may a long sleep before it. */
    mono_t since = MIN(app_stream_of(channel)->last_input, channel->task->loop->last_turn);
    return clock_now() - since <= AT_ONCE;
}

/* A reset may lie unread, behind the frames of any stream. */
static void ask(struct channel *channel, bool is_unanswered)
{
    (void)is_unanswered;
    struct app_stream *stream = app_stream_of(channel);
    bool is_known = stream->closed || app_session_catch_up(stream->h2);
    if (!stream->gone)
        channel->presence.state = is_known ? PRESENCE_ASSUMED : PRESENCE_PROBED;
    if (!is_known)
        task_yield(&stream->task);
}

static bool has_left_at_once(const struct app_stream *stream, enum leaving how)
{
    /* It may be we who are late. It had left by the time of the last packet. */
    struct tcp_times times = tcp_times(stream->channel.client->stream.fd);
    duration_t ago = how == LEFT_BY_RESET   ? times.since_data
                     : how == LEFT_BY_CLOSE ? MIN(times.since_data, times.since_ack)
                                            : 0;
    return since_last_input(stream, &times) - ago <= AT_ONCE;
}

static void detach(struct app_stream *stream)
{
    nghttp2_session_set_stream_user_data(stream->h2->session, stream->id, NULL);
    stream->closed = true;
    window_close(&stream->window);
    app_response_discard(stream);
}

void app_stream_close(struct app_stream *stream, enum leaving how)
{
    if (stream->closed)
        return;
    detach(stream);
    task_wake(&stream->task);
    if (stream->h2->in_head == stream)
        stream->h2->in_head = NULL;
    if (stream->phase == STREAM_IN_HEAD ||
        (stream->phase == STREAM_UNADMITTED && how == LEFT_UNSERVED))
        stream->phase = STREAM_FINISHING;
    if (stream->phase == STREAM_FINISHING || (stream->end_received && stream->end_sent))
        return;
    /* Only a whole request can have been meant to go on alone. */
    if (how == LEFT_UNSERVED || !(stream->end_received || stream->length == 0))
        stream->last_input = 0;
    stream->gone = true;
    stream->channel.presence.state =
        has_left_at_once(stream, how) ? PRESENCE_LEFT_AT_ONCE : PRESENCE_GAVE_UP;
}

/* Ending */

static void leave_unadmitted(struct app_stream *stream)
{
    if (stream->unadmitted_link.tqe_prev)
        TAILQ_REMOVE(&stream->h2->unadmitted, stream, unadmitted_link);
    stream->unadmitted_link.tqe_prev = NULL;
    buf_clear(&stream->fields);
    free(stream->refusal);
    stream->refusal = NULL;
}

void app_stream_free(struct app_stream *stream)
{
    struct app_session *h2 = stream->h2;
    struct client *client = h2->client;
    if (stream->exchange)
        exchange_abort(stream->exchange);
    detach(stream);
    leave_unadmitted(stream);
    buf_clear(&stream->input);
    buf_clear(&stream->trailers_in);
    task_cancel(&stream->task);
    LIST_REMOVE(stream, link);
    if (--h2->stream_count == 0) {
        h2->idle_since = task_now(&client->task);
        task_wake(&client->task);
    }
    client->task.loop->buffers.budget.used -= STREAM_COST;
    recycler_give(&client_proxy(client)->spare_streams, stream, sizeof(*stream));
}

static void reset(struct app_stream *stream, uint32_t code)
{
    if (stream->closed)
        return;
    nghttp2_submit_rst_stream(stream->h2->session, NGHTTP2_FLAG_NONE, stream->id, code);
    detach(stream);
    task_wake(&stream->h2->client->task);
}

static void end(struct channel *channel, enum exchange_ending how)
{
    struct app_stream *stream = app_stream_of(channel);
    goaway_note_request(stream->h2, channel->keep_alive);
    stream->exchange = NULL;
    stream->phase = STREAM_FINISHING;
    stream->since = task_now(&stream->task);
    app_request_consume(channel, &(struct body_piece){.consumed = buf_len(&stream->input)});
    if (how == EXCHANGE_UNREAD || how == EXCHANGE_REFUSED)
        reset(stream, how == EXCHANGE_REFUSED ? NGHTTP2_REFUSED_STREAM : NGHTTP2_CANCEL);
    app_response_flush(channel);
    task_wake(&stream->task);
}

/* Some apps take a reset for a failure even after the answer, so a short upload is left to end. */
static bool is_about_to_end(const struct app_stream *stream)
{
    return !stream->expects_continue && !stream->channel.fault &&
           stream->length - stream->received <= SHORT_REMAINDER;
}

static void finish(struct app_stream *stream)
{
    duration_t patience = client_limits(stream->h2->client)->client_stall_timeout;
    if (stream->end_sent) {
        if (!is_about_to_end(stream) || task_due(&stream->task, stream->since + CLOSING_GRACE))
            reset(stream, NGHTTP2_NO_ERROR);
    } else if (!stream->response_ended && buf_len(&stream->output) == 0) {
        reset(stream, NGHTTP2_INTERNAL_ERROR);
    } else if (!stream->closed && task_due(&stream->task, stream->since + patience)) {
        reset(stream, NGHTTP2_CANCEL);
    }
    if (stream->closed)
        app_stream_free(stream);
}

static void run(struct task *task)
{
    struct app_stream *stream = CONTAINER_OF(task, struct app_stream, task);
    if (stream->phase == STREAM_FINISHING) {
        finish(stream);
        return;
    }
    /* Counted across runs, as this task and the client's can wake each other for ever. */
    if (stream->turn != task_now(task))
        stream->steps = 0;
    stream->turn = task_now(task);
    while (stream->steps < STEPS_PER_TURN && stream->exchange && exchange_step(stream->exchange))
        stream->steps++;
    if (stream->steps == STEPS_PER_TURN)
        task_yield(task);
}

/* Starting */

static const struct channel_type http2_type = {
    .read_body = app_request_read_body,
    .consume = app_request_consume,
    .write_head = app_response_write_head,
    .write_body = app_response_write_body,
    .flush = app_response_flush,
    .end = end,
    .ask = ask,
    .longest_wait = longest_wait,
    .is_too_early_to_doubt = is_too_early_to_doubt,
};

struct app_stream *app_stream_new(struct app_session *h2, int32_t id)
{
    struct client *client = h2->client;
    struct loop *loop = client->task.loop;
    struct app_stream *stream =
        recycler_take(&client_proxy(client)->spare_streams, sizeof(*stream));
    *stream = (struct app_stream){.channel = {.type = &http2_type,
                                              .client = client,
                                              .task = &stream->task,
                                              .output = &stream->output,
                                              .since = &stream->since,
                                              .gone = &stream->gone,
                                              .keep_alive = true},
                                  .h2 = h2,
                                  .id = id,
                                  .since = loop->now,
                                  .length = UINT64_MAX};
    stream->fields = stream->input = stream->trailers_in = loop_buf(loop);
    stream->output = stream->trailers_out = loop_buf(loop);
    task_init(&stream->task, loop, run);
    LIST_INSERT_HEAD(&h2->streams, stream, link);
    h2->stream_count++;
    h2->in_head = stream;
    client->acknowledged = false;
    loop->buffers.budget.used += STREAM_COST;
    return stream;
}

void app_stream_end_head(struct app_stream *stream, const struct failure *failure)
{
    assert(stream->phase == STREAM_IN_HEAD);
    if (failure) {
        stream->refusal = memcpy(xmalloc(sizeof(*failure)), failure, sizeof(*failure));
        buf_clear(&stream->fields);
    }
    stream->phase = STREAM_UNADMITTED;
    stream->h2->in_head = NULL;
    TAILQ_INSERT_TAIL(&stream->h2->unadmitted, stream, unadmitted_link);
}

/* False to wait. */
static bool serve(struct app_stream *stream)
{
    struct channel *channel = &stream->channel;
    struct client *client = channel->client;
    struct head head;
    struct target target;
    struct failure failure;
    const char *fault = app_request_read_head(stream, &head);
    if (fault) {
        failure_set_bad_request(&failure, fault);
        reply_refuse_on(channel, NULL, NULL, &failure);
        return true;
    }
    enum admission admission = request_admit(client, &head, &target, &failure);
    if (admission == ADMISSION_WAITS)
        return false;
    goaway_note_request(stream->h2, head.keep_alive && client_may_stay(client));
    if (admission != ADMISSION_GRANTED) {
        reply_refuse_on(channel, &head, admission == ADMISSION_ANSWERED ? &target : NULL, &failure);
        return true;
    }
    if (stream->window.windows)
        window_note_head(&stream->window, (int64_t)stream->length);
    stream->phase = STREAM_IN_EXCHANGE;
    stream->exchange = exchange_start(channel, &head, &target);
    task_wake(&stream->task);
    return true;
}

bool app_stream_admit(struct app_stream *stream)
{
    if (stream->phase == STREAM_UNADMITTED && stream->refusal)
        reply_refuse_on(&stream->channel, NULL, NULL, stream->refusal);
    else if (stream->phase == STREAM_UNADMITTED && !serve(stream))
        return false;
    stream->h2->client->served = true;
    leave_unadmitted(stream);
    return true;
}
