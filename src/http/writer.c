#include "http/writer.h"

/* Room for the fields that are added, so that one block usually holds the whole head. */
#define HEAD_SLACK 256

static void write_name(struct buf *out, struct slice name)
{
    buf_append(out, name);
    buf_append(out, SLICE(": "));
}

static void end_line(struct buf *out)
{
    buf_append(out, SLICE("\r\n"));
}

void write_field(struct buf *out, struct slice name, struct slice value)
{
    write_name(out, name);
    buf_append(out, value);
    end_line(out);
}

static void write_number_field(struct buf *out, struct slice name, uint64_t number)
{
    write_name(out, name);
    buf_append_number(out, number);
    end_line(out);
}

static void write_unfolded(struct buf *out, const struct field *field)
{
    buf_append(out, field->name);
    buf_append(out, SLICE(":"));
    for (struct slice rest = field->value; rest.len > 0;) {
        struct slice line = slice_split(&rest, '\n');
        line = slice_trim(slice_split(&line, '\r'));
        buf_append(out, line.len > 0 ? SLICE(" ") : SLICE(""));
        buf_append(out, line);
    }
    end_line(out);
}

/* Content-Length stays in its place, once, whatever Connection says of it. */
static void pass_field(struct buf *out, const struct head *head, const struct field *field,
                       bool *length_written)
{
    if (field->id == FIELD_CONTENT_LENGTH) {
        if (head->has_length && !*length_written)
            write_number_field(out, field->name, head->length);
        *length_written = true;
    } else if (field->hop_by_hop) {
        return;
    } else if (field->folded) {
        write_unfolded(out, field);
    } else {
        write_field(out, field->name, field->value);
    }
}

static void end_head(struct buf *out, enum framing framing, struct slice via)
{
    if (framing == FRAMING_CHUNKED)
        buf_append(out, SLICE("Transfer-Encoding: chunked\r\n"));
    if (via.len > 0)
        write_field(out, SLICE("Via"), via);
    end_line(out);
}

/* Requests */

int64_t request_hops_left(const struct head *head)
{
    uint64_t hops;
    bool counts = head_has(head, FIELD_MAX_FORWARDS) &&
                  (slice_equal(head->method, SLICE("TRACE")) ||
                   slice_equal(head->method, SLICE("OPTIONS"))) &&
                  slice_to_number(head_value(head, FIELD_MAX_FORWARDS), &hops);
    return counts ? (int64_t)hops : -1;
}

bool request_upgrades(const struct head *head)
{
    return head->upgrade && !head_lists(head, FIELD_UPGRADE, SLICE("h2c"));
}

static void write_request_line(struct buf *out, struct slice method, struct slice path)
{
    buf_append(out, method);
    if (path.len == 0 && slice_equal(method, SLICE("OPTIONS")))
        buf_append(out, SLICE(" *"));
    else
        buf_append(out, path.len > 0 && path.ptr[0] == '/' ? SLICE(" ") : SLICE(" /"));
    buf_append(out, path);
    buf_append(out, SLICE(" HTTP/1.1\r\n"));
}

void write_request(struct buf *out, const struct head *head, const struct request_changes *changes)
{
    buf_reserve(out, head->text.len + HEAD_SLACK);
    write_request_line(out, head->method, changes->path);
    if (!head_has(head, FIELD_HOST))
        write_field(out, SLICE("Host"), changes->host);

    bool length_written = false;
    int64_t hops = request_hops_left(head);
    for (const struct field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        if (field->id == FIELD_HOST)
            write_field(out, field->name, changes->host);
        else if (field->id == FIELD_MAX_FORWARDS && hops > 0)
            write_number_field(out, field->name, (uint64_t)hops - 1);
        else if (field->id == FIELD_UPGRADE && changes->upgrade)
            write_field(out, field->name, field->value);
        else if (field->id != FIELD_EXPECT || !head->http10) /* HTTP/1.0 has no 100 Continue */
            pass_field(out, head, field, &length_written);
    }
    if (changes->upgrade)
        buf_append(out, SLICE("Connection: Upgrade\r\n"));
    end_head(out, head->framing, changes->via);
}

/* Responses */

void write_status_line(struct buf *out, unsigned status, struct slice reason)
{
    buf_append(out, SLICE("HTTP/1.1 "));
    buf_append_number(out, status);
    buf_append(out, SLICE(" "));
    buf_append(out, reason);
    end_line(out);
}

static bool write_without_tls(struct buf *out, const struct field *field,
                              const struct response_changes *changes)
{
    struct url url;
    if (field->id == FIELD_LOCATION && !url_parse(&url, field->value) && url.https &&
        endpoint_equal(&url.endpoint, changes->hide_tls_of)) {
        write_name(out, field->name);
        buf_append(out, SLICE("http://"));
        buf_append(out, changes->way_in);
        buf_append(out, slice_from(field->value, (size_t)(url.path.ptr - field->value.ptr)));
    } else if (field->id == FIELD_SET_COOKIE) {
        struct slice rest = field->value;
        write_name(out, field->name);
        buf_append(out, slice_split(&rest, ';'));
        while (rest.len > 0) {
            struct slice attribute = slice_split(&rest, ';');
            struct slice name = slice_first(attribute, slice_find(attribute, '='));
            if (slice_equal_nocase(slice_trim(name), SLICE("Secure")))
                continue;
            buf_append(out, SLICE(";"));
            buf_append(out, attribute);
        }
    } else {
        return false;
    }
    end_line(out);
    return true;
}

void write_persistence(struct buf *out, bool keep_alive, duration_t idle_timeout)
{
    if (!keep_alive) {
        buf_append(out, SLICE("Connection: close\r\n"));
        return;
    }
    buf_append(out, SLICE("Connection: keep-alive\r\n"));
    if (idle_timeout >= SECOND && idle_timeout != NEVER) {
        buf_append(out, SLICE("Keep-Alive: timeout="));
        buf_append_number(out, (uint64_t)(idle_timeout / SECOND));
        end_line(out);
    }
}

void write_response(struct buf *out, const struct head *head,
                    const struct response_changes *changes)
{
    buf_reserve(out, head->text.len + HEAD_SLACK);
    write_status_line(out, head->status, head->reason);

    bool length_written = false;
    for (const struct field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        bool may_hide = changes->hide_tls_of && !field->hop_by_hop && !field->folded;
        if (field->id == FIELD_UPGRADE && (head->status == 101 || head->status == 426))
            write_field(out, field->name, field->value);
        else if (!may_hide || !write_without_tls(out, field, changes))
            pass_field(out, head, field, &length_written);
    }
    if (head->status == 101)
        buf_append(out, SLICE("Connection: Upgrade\r\n"));
    if (head->status >= 200) {
        if (!head_has(head, FIELD_DATE))
            write_field(out, SLICE("Date"), changes->date);
        write_persistence(out, changes->keep_alive, changes->idle_timeout);
    }
    end_head(out, changes->framing, changes->via);
}
