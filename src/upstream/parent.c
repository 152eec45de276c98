#include "upstream/parent.h"

#include "http/field.h"
#include "http/writer.h"

#define MOST_INTERIM 8
#define LONGEST_SCHEME 24

void parent_request_start(struct parent_request *request, const struct backend_name *name)
{
    const char *authority = endpoint_format(&name->target, "", (char[ENDPOINT_TEXT_SIZE]){0});
    const char *authorization = name->set->parent_authorization;
    buf_printf(&request->output, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority, authority);
    if (authorization)
        write_field(&request->output, SLICE("Proxy-Authorization"), slice_of(authorization));
    buf_append(&request->output, SLICE("\r\n"));
}

void parent_request_clear(struct parent_request *request)
{
    buf_clear(&request->output);
    buf_clear(&request->input);
    *request = (struct parent_request){0};
}

void failure_blame_parent(struct failure *failure)
{
    struct failure own = *failure;
    failure_set(failure, own.type, "parent proxy: %.200s (parent)", own.cause);
    failure->status = 502;
}

/* Lists the schemes that a 407 offers, and returns whether Basic is one of them. */
static bool list_schemes(struct buf *out, const struct head *head)
{
    bool basic = false;
    for (const struct field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        struct slice list = field->id == FIELD_PROXY_AUTHENTICATE ? field->value : SLICE("");
        for (struct slice item; list_next(&list, &item);) {
            struct slice scheme = slice_first(slice_split(&item, ' '), LONGEST_SCHEME);
            if (token_length(scheme) < scheme.len)
                continue; /* a parameter of the scheme before it */
            basic = basic || slice_equal_nocase(scheme, SLICE("Basic"));
            buf_printf(out, "%s%.*s", buf_len(out) ? ", " : "", SLICE_ARGS(scheme));
        }
    }
    return basic;
}

void fail_as_refused_by_parent(struct failure *failure, const struct head *head)
{
    struct buf schemes = {0};
    if (head->status == 407 && !list_schemes(&schemes, head) && buf_len(&schemes) > 0)
        failure_set(failure, ERROR_PROXY_CONFIGURATION_ERROR,
                    "the parent proxy answered 407 and offers only %.*s; keepwarm can log in "
                    "only with Basic (parent)",
                    SLICE_ARGS(slice_first(buf_slice(&schemes), 100)));
    else
        failure_set(failure, ERROR_PROXY_CONFIGURATION_ERROR,
                    "the parent proxy answered %u %s%s (parent)", head->status,
                    status_reason(head->status),
                    head->status == 407 ? "; check its user and password" : "");
    buf_clear(&schemes);
}

static enum parse_result judge_reply(struct parent_request *request, size_t limit,
                                     struct failure *failure)
{
    struct head head;
    struct head_input input = {buf_slice(&request->input), limit, &request->scanned};
    enum parse_result result = response_parse(&head, input, true, failure);
    if (result == PARSE_FAILED)
        failure_blame_parent(failure);
    if (result != PARSE_DONE || head.status / 100 == 2)
        return result;
    if (head.status < 200 && head.status != 101 && ++request->interim_replies <= MOST_INTERIM) {
        buf_clear(&request->input);
        return PARSE_MORE;
    }
    fail_as_refused_by_parent(failure, &head);
    return PARSE_FAILED;
}

enum parse_result parent_request_step(struct parent_request *request, struct stream *stream,
                                      size_t head_limit, struct failure *failure)
{
    ssize_t len = stream_flush(stream, &request->output);
    /* A byte at a time, as whatever follows the head belongs to the tunnel. */
    while (len > 0 && (len = stream_fill(stream, &request->input, 1)) > 0) {
        enum parse_result result = judge_reply(request, head_limit, failure);
        if (result != PARSE_MORE)
            return result;
    }
    if (len == IO_AGAIN)
        return PARSE_MORE;
    failure_set(failure, ERROR_CONNECTION_TERMINATED, "it hung up on CONNECT");
    failure_blame_parent(failure);
    return PARSE_FAILED;
}
