/* Gives a response to nghttp2, which makes frames of it as fast as the app's windows allow. */
#include "http/field.h"
#include "proxy/http2/state.h"

/* Writing to the stream's output */

static void add_field(struct buf *heads, struct slice name, struct slice value)
{
    packed_field_add(heads, &(struct field){name, value, .id = FIELD_OTHER});
}

static void add_number(struct buf *heads, struct slice name, uint64_t number)
{
    struct buf digits = {.store = heads->store};
    buf_append_number(&digits, number);
    add_field(heads, name, buf_slice(&digits));
    buf_clear(&digits);
}

static void pass_field(struct buf *heads, const struct field *field)
{
    if (!field->folded) {
        add_field(heads, field->name, field->value);
        return;
    }
    struct buf value = {.store = heads->store};
    write_field_value(&value, field);
    add_field(heads, field->name, slice_trim(buf_slice(&value)));
    buf_clear(&value);
}

/* The app's time to read runs from when there is something to read. */
static void note_output(struct app_stream *stream)
{
    if (buf_len(&stream->output) == 0)
        stream->since = task_now(&stream->task);
}

void app_response_write_head(struct channel *channel, const struct head *head,
                             struct response_changes *changes, bool upload_will_end)
{
    (void)upload_will_end;
    struct app_stream *stream = app_stream_of(channel);
    struct buf *heads = &stream->output;
    note_output(stream);
    add_number(heads, SLICE(":status"), head->status);
    bool owes_length = head->has_length;
    for (const struct field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        if (field->id == FIELD_CONTENT_LENGTH && owes_length) {
            add_number(heads, field->name, head->length);
            owes_length = false;
        } else if (field->id != FIELD_CONTENT_LENGTH && !field->hop_by_hop) {
            pass_field(heads, field);
        }
    }
    if (head->status >= 200 && !head_has(head, FIELD_DATE))
        add_field(heads, SLICE("date"), changes->date);
    if (changes->via.len > 0)
        add_field(heads, SLICE("via"), changes->via);
    stream->heads_len = buf_len(heads);
    stream->response_ended =
        head->status >= 200 && (stream->is_head || head->framing == FRAMING_NONE ||
                                (head->framing == FRAMING_LENGTH && head->length == 0));
}

void app_response_write_body(struct channel *channel, const struct body_piece *piece, bool last,
                             bool is_committed)
{
    (void)is_committed;
    struct app_stream *stream = app_stream_of(channel);
    if (stream->response_ended)
        return;
    note_output(stream);
    buf_append(&stream->output, piece->data);
    buf_append(&stream->trailers_out, piece->trailers);
    stream->response_ended = last;
    /* The end alone leaves the output empty, so no flush may follow. */
    if (last && buf_len(&stream->output) == 0)
        app_response_flush(channel);
}

static void leave_unsent(struct app_stream *stream)
{
    if (stream->unsent_link.tqe_prev)
        TAILQ_REMOVE(&stream->h2->unsent, stream, unsent_link);
    stream->unsent_link.tqe_prev = NULL;
}

void app_response_discard(struct app_stream *stream)
{
    leave_unsent(stream);
    buf_clear(&stream->output);
    buf_clear(&stream->trailers_out);
    stream->heads_len = 0;
}

void app_response_flush(struct channel *channel)
{
    struct app_stream *stream = app_stream_of(channel);
    if (stream->closed) {
        app_response_discard(stream);
    } else if (stream->heads_len > 0 && !stream->unsent_link.tqe_prev) {
        TAILQ_INSERT_TAIL(&stream->h2->unsent, stream, unsent_link);
        task_wake(&channel->client->task);
    } else if (stream->deferred) {
        stream->deferred = false;
        nghttp2_session_resume_data(stream->h2->session, stream->id);
        task_wake(&channel->client->task);
    }
}

/* Handing it to nghttp2 */

static void take_output(struct app_stream *stream, size_t len)
{
    if (channel_is_full(&stream->channel) || len == buf_len(&stream->output))
        task_wake(&stream->task);
    buf_consume(&stream->output, len);
    stream->since = task_now(&stream->task);
}

void app_response_take_data(struct app_stream *stream, size_t len)
{
    buf_append(&stream->h2->client->output, slice_first(buf_slice(&stream->output), len));
    take_output(stream, len);
}

static ssize_t provide_body(nghttp2_session *session, int32_t id, uint8_t *into, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)into, (void)source, (void)context;
    struct app_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (!stream)
        return NGHTTP2_ERR_DEFERRED; /* until its reset has been sent */
    size_t len = MIN(buf_len(&stream->output), room);
    if (stream->response_ended && len == buf_len(&stream->output)) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (h2_submit_trailers(session, id, buf_slice(&stream->trailers_out)))
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    } else if (len == 0) {
        stream->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    return (ssize_t)len;
}

static void submit_head(struct app_stream *stream)
{
    nghttp2_nv pairs[MAX_FIELDS + 3]; /* with :status, Date and Via */
    size_t count = 0;
    struct slice rest = slice_first(buf_slice(&stream->output), stream->heads_len);
    struct field field;
    for (struct slice next = rest;
         packed_field_next(&next, &field) && (count == 0 || field.name.ptr[0] != ':'); rest = next)
        pairs[count++] = h2_pair(field.name, field.value);
    assert(count > 0);
    size_t size = stream->heads_len - rest.len;
    bool has_body = !stream->response_ended || buf_len(&stream->output) > size ||
                    buf_len(&stream->trailers_out) > 0;
    nghttp2_session *session = stream->h2->session;
    if (pairs[0].value[0] == '1')
        nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, stream->id, NULL, pairs, count, NULL);
    else
        nghttp2_submit_response(session, stream->id, pairs, count,
                                has_body ? &(nghttp2_data_provider){.read_callback = provide_body}
                                         : NULL);
    stream->heads_len -= size;
    take_output(stream, size);
}

bool app_response_submit_next(struct app_session *h2)
{
    struct app_stream *stream = TAILQ_FIRST(&h2->unsent);
    if (!stream)
        return false;
    leave_unsent(stream);
    while (stream->heads_len > 0)
        submit_head(stream);
    return true;
}
