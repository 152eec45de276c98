/* What nghttp2 reports of the frames that come from an app, and go to it. */
#include "proxy/http2/state.h"

#define FRAME_HEADER_SIZE 9
/* Once the budget is spent, a connection may hold only this many streams to tell the app so. */
#define MOST_REFUSALS 32

static struct app_stream *stream_of(const struct app_session *h2, int32_t id)
{
    return id ? nghttp2_session_get_stream_user_data(h2->session, id) : NULL;
}

static int on_headers_start(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct app_session *h2 = context;
    int32_t id = frame->hd.stream_id;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST || h2->goaway.state == GOAWAY_FINAL)
        return 0;
    if (h2->stream_count >= MOST_REFUSALS && !budget_admits(client_budget(h2->client), 0))
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
    else
        nghttp2_session_set_stream_user_data(session, id, app_stream_new(h2, id));
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                     void *context)
{
    (void)session, (void)flags;
    struct app_stream *stream = stream_of(context, frame->hd.stream_id);
    const struct slice key = {(const char *)name, name_len};
    const struct slice text = slice_trim((struct slice){(const char *)value, value_len});
    if (stream && stream->phase == STREAM_IN_HEAD)
        app_request_take_field(stream, key, text);
    else if (stream && frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        app_request_take_trailer(stream, key, text);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t len, void *context)
{
    (void)flags;
    struct app_session *h2 = context;
    nghttp2_session_consume_connection(session, len);
    struct app_stream *stream = stream_of(h2, id);
    if (stream)
        app_request_take_data(stream, (struct slice){(const char *)data, len});
    /* nghttp2 allows the protocol's larger window until the app confirms ours, which may be never.
     */
    return h2->overrun > NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct app_session *h2 = context;
    struct app_stream *stream = stream_of(h2, frame->hd.stream_id);
    bool acknowledges = frame->hd.flags & NGHTTP2_FLAG_ACK;
    if (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) {
        h2->mid_request = !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
        if (stream)
            app_request_end_frame(stream, frame);
    } else if (frame->hd.type == NGHTTP2_RST_STREAM) {
        goaway_note_reset(h2);
        if (stream)
            app_stream_close(stream, LEFT_BY_RESET);
    } else if (frame->hd.type == NGHTTP2_SETTINGS && acknowledges) {
        windows_note_confirmation(&h2->windows, task_now(&h2->client->task));
    } else if (frame->hd.type == NGHTTP2_PING && acknowledges) {
        goaway_note_pong(h2);
    }
    return 0;
}

static int on_data_sending(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                           size_t len, nghttp2_data_source *source, void *context)
{
    (void)session, (void)source;
    struct app_session *h2 = context;
    struct buf *output = &h2->client->output;
    buf_append(output, (struct slice){(const char *)header, FRAME_HEADER_SIZE});
    app_response_take_data(stream_of(h2, frame->hd.stream_id), len);
    return buf_len(output) < buf_allowance(output, H2_WRITE_BATCH) ? 0 : NGHTTP2_ERR_PAUSE;
}

static int on_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct app_stream *stream = stream_of(context, frame->hd.stream_id);
    if (frame->hd.type == NGHTTP2_GOAWAY) {
        goaway_note_announced(context);
    } else if (frame->hd.type == NGHTTP2_RST_STREAM) {
        goaway_note_reset(context);
    } else if (stream && frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
        stream->end_sent = true;
        task_wake(&stream->task);
    }
    return 0;
}

/* Either both ends have finished, or nghttp2 has reset it for breaking the protocol. */
static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    (void)session, (void)code;
    struct app_stream *stream = stream_of(context, id);
    if (stream)
        app_stream_close(stream, LEFT_UNSERVED);
    return 0;
}

nghttp2_session *app_frames_new(struct app_session *h2)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(must_exist(callbacks),
                                                            on_headers_start);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, on_data_sending);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    return h2_session_new(H2_SERVER, callbacks, h2);
}
