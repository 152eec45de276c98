#include "http/request.h"

#include "http/field.h"

/* Room for the fields that are added, so that one block usually holds the whole head. */
#define HEAD_SLACK 256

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

static void add_field(struct request *request, enum field_id id, struct slice name,
                      struct slice value)
{
    packed_field_add(&request->packed, &(struct field){name, value, .id = id});
}

static void add_number(struct request *request, const struct field *field, uint64_t number)
{
    struct buf digits = {.store = request->packed.store};
    buf_append_number(&digits, number);
    add_field(request, field->id, field->name, buf_slice(&digits));
    buf_clear(&digits);
}

static bool is_way_in(const struct url *url, const struct request_changes *changes)
{
    struct endpoint way_in;
    if (url->https || endpoint_parse(&way_in, changes->way_in))
        return false;
    way_in.port = way_in.port ? way_in.port : default_port(false);
    return endpoint_equal(&url->endpoint, &way_in) ||
           (strcmp(url->endpoint.host, changes->hide_tls_of->host) == 0 &&
            (url->endpoint.port == default_port(false) ||
             url->endpoint.port == changes->hide_tls_of->port));
}

static void write_value(struct buf *out, const struct field *field,
                        const struct request_changes *changes)
{
    struct field rest = *field;
    struct url url;
    if (field->id == FIELD_DESTINATION && changes->hide_tls_of && !field->folded &&
        !url_parse(&url, field->value) && is_way_in(&url, changes)) {
        buf_append(out, SLICE("https://"));
        buf_append(out, changes->host);
        rest.value = slice_from(field->value, (size_t)(url.path.ptr - field->value.ptr));
    }
    write_field_value(out, &rest);
}

static void pass_field(struct request *request, const struct field *field,
                       const struct request_changes *changes)
{
    if (!field->folded && field->id != FIELD_DESTINATION) {
        packed_field_add(&request->packed, field);
        return;
    }
    struct buf value = {0};
    write_value(&value, field, changes);
    add_field(request, field->id, field->name, buf_slice(&value));
    buf_clear(&value);
}

static void add_method_and_path(struct request *request, struct slice method, struct slice path)
{
    struct buf *out = &request->packed;
    buf_append(out, method);
    if (path.len == 0 && slice_equal(method, SLICE("OPTIONS")))
        buf_append(out, SLICE("*"));
    else if (path.len == 0 || path.ptr[0] != '/')
        buf_append(out, SLICE("/"));
    buf_append(out, path);
    request->method_len = (uint32_t)method.len;
    request->path_len = (uint32_t)(buf_len(out) - method.len);
}

static bool is_passed_on(const struct request *request, const struct head *head,
                         const struct field *field)
{
    if (field->id == FIELD_UPGRADE)
        return request->upgrade;
    /* HTTP/1.0 has no 100 Continue. */
    return !field->hop_by_hop && field->id != FIELD_CONTENT_LENGTH &&
           (field->id != FIELD_EXPECT || !head->http10);
}

static void note_keep_alive(struct request *request, const struct head *head)
{
    struct slice value = head_value(head, FIELD_CONNECTION);
    if (!slice_equal_nocase(value, SLICE("keep-alive")) || head_count(head, FIELD_CONNECTION) > 1)
        value = SLICE("");
    memcpy(request->keep_alive, value.ptr, value.len);
    request->keep_alive[value.len] = '\0';
}

void request_init(struct request *request, const struct head *head,
                  const struct request_changes *changes)
{
    request->framing = head->framing;
    request->upgrade = changes->upgrade;
    request->from_http2 = changes->from_http2;
    request->takes_trailers = head_lists(head, FIELD_TE, SLICE("trailers"));
    note_keep_alive(request, head);
    buf_reserve(&request->packed, head->text.len + HEAD_SLACK);
    add_method_and_path(request, head->method, changes->path);
    if (!head_has(head, FIELD_HOST))
        add_field(request, FIELD_HOST, SLICE("Host"), changes->host);

    bool owes_length = head->has_length;
    int64_t hops = request_hops_left(head);
    for (const struct field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        if (field->id == FIELD_HOST) {
            add_field(request, field->id, field->name, changes->host);
        } else if (field->id == FIELD_MAX_FORWARDS && hops > 0) {
            add_number(request, field, (uint64_t)hops - 1);
        } else if (field->id == FIELD_CONTENT_LENGTH && owes_length) {
            /* It stays in its place, once, whatever Connection says of it. */
            add_number(request, field, head->length);
            owes_length = false;
        } else if (is_passed_on(request, head, field)) {
            pass_field(request, field, changes);
        }
    }
    if (changes->via.len > 0)
        add_field(request, FIELD_VIA, SLICE("Via"), changes->via);
}
