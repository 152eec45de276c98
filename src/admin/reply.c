#include "admin/reply.h"

#include <stdlib.h>

#include "http/writer.h"

#define CONTENT_POLICY                                                          \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

void reply_add_header(struct admin_request *request, const char *name, const char *value)
{
    write_field(&request->fields, slice_of(name), slice_of(value));
}

static void add_usual_headers(struct admin_request *request, const char *content_type)
{
    reply_add_header(request, "Content-Type", content_type);
    reply_add_header(request, "Cache-Control", "no-store");
    reply_add_header(request, "Content-Security-Policy", CONTENT_POLICY);
    reply_add_header(request, "Cross-Origin-Resource-Policy", "same-origin");
    reply_add_header(request, "X-Content-Type-Options", "nosniff");
}

void reply_buf(struct admin_request *request, const char *content_type, struct buf *body)
{
    reply_copy(request, content_type, buf_slice(body));
    buf_clear(body);
}

void reply_in_parts(struct admin_request *request, const char *content_type, struct parts *parts)
{
    add_usual_headers(request, content_type);
    server_reply_in_parts(request, parts);
}

void reply_json_text(struct admin_request *request, struct buf *body)
{
    buf_append(body, SLICE("\n"));
    reply_buf(request, JSON_TYPE, body);
}

void reply_json(struct admin_request *request, json_t *body)
{
    char *dump = must_exist(json_dumps(body, JSON_INDENT(2)));
    struct buf text = {0};
    buf_append(&text, slice_of(dump));
    free(dump);
    json_decref(body);
    reply_json_text(request, &text);
}

void reply_copy(struct admin_request *request, const char *content_type, struct slice body)
{
    add_usual_headers(request, content_type);
    server_reply(request, STATUS_OK, body);
}

void reply_line(struct admin_request *request, int status, const char *line)
{
    char *text = xasprintf("%s\n", line);
    add_usual_headers(request, "text/plain; charset=utf-8");
    server_reply(request, (unsigned)status, slice_of(text));
    free(text);
}
