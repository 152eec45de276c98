#include "admin/reply.h"

#include <event2/buffer.h>
#include <stdio.h>
#include <stdlib.h>

#define CONTENT_POLICY                                                          \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

void reply_add_header(struct evhttp_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

static void add_usual_headers(struct evhttp_request *request, const char *content_type)
{
    reply_add_header(request, "Content-Type", content_type);
    reply_add_header(request, "Cache-Control", "no-store");
    reply_add_header(request, "Content-Security-Policy", CONTENT_POLICY);
    reply_add_header(request, "Cross-Origin-Resource-Policy", "same-origin");
    reply_add_header(request, "X-Content-Type-Options", "nosniff");
}

static void send_reply(struct evhttp_request *request, int status, const char *content_type)
{
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    char length[sizeof("18446744073709551615")];
    (void)snprintf(length, sizeof(length), "%zu", evbuffer_get_length(body));
    add_usual_headers(request, content_type);
    reply_add_header(request, "Content-Length", length);
    /* evhttp would send the body even so. */
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(body, evbuffer_get_length(body));
    evhttp_send_reply(request, status, NULL, NULL);
}

static void free_block(const void *data, size_t len, void *block)
{
    (void)data, (void)len;
    free(block);
}

void reply_buf(struct evhttp_request *request, const char *content_type, struct buf *body)
{
    struct slice bytes = buf_slice(body);
    if (evbuffer_add_reference(evhttp_request_get_output_buffer(request), bytes.ptr, bytes.len,
                               free_block, body->data) != 0)
        buf_clear(body);
    *body = (struct buf){0};
    send_reply(request, STATUS_OK, content_type);
}

void reply_in_parts(struct server *server, struct evhttp_request *request, const char *content_type,
                    struct parts *parts)
{
    struct buf first = {0};
    if (parts->next(parts, &first) && evhttp_request_get_command(request) != EVHTTP_REQ_HEAD) {
        add_usual_headers(request, content_type);
        server_send_parts(server, request, &first, parts);
    } else {
        parts->free(parts);
        reply_buf(request, content_type, &first);
    }
}

void reply_json_text(struct evhttp_request *request, struct buf *body)
{
    buf_append(body, SLICE("\n"));
    reply_buf(request, JSON_TYPE, body);
}

char *json_to_text(json_t *json)
{
    char *dump = must_exist(json_dumps(json, JSON_INDENT(2)));
    char *text = xasprintf("%s\n", dump);
    free(dump);
    json_decref(json);
    return text;
}

void reply_json(struct evhttp_request *request, json_t *body)
{
    char *text = json_to_text(body);
    reply_copy(request, JSON_TYPE, slice_of(text));
    free(text);
}

void reply_copy(struct evhttp_request *request, const char *content_type, struct slice body)
{
    evbuffer_add(evhttp_request_get_output_buffer(request), body.ptr, body.len);
    send_reply(request, STATUS_OK, content_type);
}

void reply_line(struct evhttp_request *request, int status, const char *line)
{
    evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", line);
    send_reply(request, status, "text/plain; charset=utf-8");
}
