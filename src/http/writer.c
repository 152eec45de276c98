#include "http/writer.h"

#include "http/field.h"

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
    size_t len = name.len + value.len + strlen(": \r\n");
    char *line = mempcpy(buf_reserve(out, len), name.ptr, name.len);
    line = mempcpy(mempcpy(line, ": ", 2), value.ptr, value.len);
    mempcpy(line, "\r\n", 2);
    buf_commit(out, len);
}

static void write_number_field(struct buf *out, struct slice name, uint64_t number)
{
    write_name(out, name);
    buf_append_number(out, number);
    end_line(out);
}

void write_parsed_field(struct buf *out, const struct field *field)
{
    if (!field->folded) {
        write_field(out, field->name, field->value);
        return;
    }
    write_name(out, field->name);
    write_field_value(out, field);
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
    } else if (!field->hop_by_hop) {
        write_parsed_field(out, field);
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

static void write_target(struct buf *out, struct slice path, const struct parent_hop *parent)
{
    if (parent)
        buf_printf(out, "http://%s", parent->authority);
    if (!parent || path.ptr[0] != '*')
        buf_append(out, path);
}

/* HTTP/2 may split Cookie into crumbs, and HTTP/1 allows only one (RFC 9113, 8.2.3). */
static void write_fields_of_http2(struct buf *out, struct slice fields)
{
    struct buf cookie = {.store = out->store};
    for (struct field field; packed_field_next(&fields, &field);) {
        if (!slice_equal(field.name, SLICE("cookie"))) {
            write_field(out, field.name, field.value);
        } else if (field.value.len > 0) {
            buf_append(&cookie, buf_len(&cookie) > 0 ? SLICE("; ") : SLICE(""));
            buf_append(&cookie, field.value);
        }
    }
    if (buf_len(&cookie) > 0)
        write_field(out, SLICE("cookie"), buf_slice(&cookie));
    buf_clear(&cookie);
}

void write_request(struct buf *out, const struct request *request, const struct parent_hop *parent)
{
    buf_reserve(out, buf_len(&request->packed) + HEAD_SLACK);
    buf_append(out, request_method(request));
    buf_append(out, SLICE(" "));
    write_target(out, request_path(request), parent);
    buf_append(out, SLICE(" HTTP/1.1\r\n"));
    if (parent && parent->authorization)
        write_field(out, SLICE("Proxy-Authorization"), slice_of(parent->authorization));
    struct slice fields = request_fields(request);
    if (request->from_http2) {
        write_fields_of_http2(out, fields);
    } else {
        for (struct field field; packed_field_next(&fields, &field);)
            write_field(out, field.name, field.value);
    }
    if (request->upgrade)
        buf_append(out, SLICE("Connection: Upgrade\r\n"));
    else if (request->keep_alive[0])
        write_field(out, SLICE("Connection"), slice_of(request->keep_alive));
    end_head(out, request->framing, SLICE(""));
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

static void write_mended_status_line(struct buf *out, const struct head *head)
{
    buf_printf(out, "HTTP/1.1 %u ", head->status);
    write_on_one_line(out, head->reason);
    end_line(out);
}

static bool write_without_tls(struct buf *out, const struct field *field,
                              const struct response_changes *changes)
{
    struct url url;
    if (field->id == FIELD_LOCATION && !field->folded && !url_parse(&url, field->value) &&
        url.https && endpoint_equal(&url.endpoint, changes->hide_tls_of)) {
        write_name(out, field->name);
        buf_append(out, SLICE("http://"));
        buf_append(out, changes->way_in);
        buf_append(out, slice_from(field->value, (size_t)(url.path.ptr - field->value.ptr)));
    } else if (field->id == FIELD_SET_COOKIE) {
        struct buf value = {.store = out->store};
        write_field_value(&value, field);
        struct slice rest = buf_slice(&value);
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
        buf_clear(&value);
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
    if (head->irregular)
        write_mended_status_line(out, head);
    else
        write_status_line(out, head->status, head->reason);

    bool length_written = false;
    for (const struct field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        bool may_hide = changes->hide_tls_of && !field->hop_by_hop;
        if (field->id == FIELD_UPGRADE && (head->status == 101 || head->status == 426))
            write_parsed_field(out, field);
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
