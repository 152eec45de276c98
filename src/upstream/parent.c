#include "upstream/parent.h"

#include "http/field.h"
#include "http/writer.h"
#include "tls/client.h"

#define MOST_INTERIM 8
#define LONGEST_SCHEME 24

struct parent *parent_new(const struct route_settings *settings)
{
    if (!settings->parent)
        return NULL;
    struct parent *parent = xmalloc(sizeof(*parent));
    *parent = (struct parent){.proxy = *settings->parent};
    if (parent->proxy.authorization)
        parent->proxy.authorization = xstrdup(parent->proxy.authorization);
    if (settings->parent_tls_context)
        parent->tls = tls_context_ref(settings->parent_tls_context);
    return parent;
}

void parent_free(struct parent *parent)
{
    if (!parent)
        return;
    free(parent->proxy.authorization);
    tls_context_unref(parent->tls);
    free(parent);
}

bool parents_are_equal(const struct route_settings *one, const struct route_settings *other)
{
    const struct parent_proxy *a = one->parent, *b = other->parent;
    if (!a || !b)
        return a == b;
    return a->kind == b->kind && endpoint_equal(&a->endpoint, &b->endpoint) &&
           a->endpoint.absolute == b->endpoint.absolute &&
           strcmp(a->authorization ? a->authorization : "",
                  b->authorization ? b->authorization : "") == 0 &&
           (a->kind != PARENT_HTTPS ||
            memcmp(&one->parent_tls_context->identity, &other->parent_tls_context->identity,
                   sizeof(struct tls_identity)) == 0);
}

bool parent_takes_requests(const struct rule *rule, const struct destination *destination)
{
    const struct parent_proxy *parent = rule->settings.parent;
    return parent && parent->kind != PARENT_SOCKS5 && !destination->https && !rule->connect_to;
}

static void write_connect(struct buf *out, const struct endpoint *target, const char *authorization)
{
    const char *authority = endpoint_format(target, "", (char[ENDPOINT_TEXT_SIZE]){0});
    buf_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority, authority);
    if (authorization)
        write_field(out, SLICE("Proxy-Authorization"), slice_of(authorization));
    buf_append(out, SLICE("\r\n"));
}

void parent_request_start(struct parent_request *request, const struct parent *parent,
                          const struct endpoint *target, struct stream *stream,
                          struct tls_runtime *runtime)
{
    const struct parent_proxy *proxy = &parent->proxy;
    request->parent = parent;
    request->wants_tunnel = target != NULL;
    if (parent->tls)
        stream_start_tls(stream, runtime,
                         tls_client_new(parent->tls, proxy->endpoint.host, ALPN_HTTP1, NULL),
                         SLICE(""));
    if (proxy->kind == PARENT_SOCKS5) {
        request->socks = (struct socks){target, .login = proxy->authorization};
        socks_start(&request->socks, &request->output);
    } else if (target) {
        write_connect(&request->output, target, proxy->authorization);
    }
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

/* Its type is not that of a TLS failure, which would be held against the upstream. */
static enum parse_result shake_hands(struct stream *stream, struct failure *failure)
{
    ssize_t result = stream_handshake(stream);
    if (result > 0 || result == IO_AGAIN)
        return result > 0 ? PARSE_DONE : PARSE_MORE;
    if (result == IO_ERROR && stream_error_type(stream) == ERROR_TLS_CERTIFICATE_ERROR)
        failure_set(failure, ERROR_PROXY_CONFIGURATION_ERROR,
                    "the parent proxy's certificate is not accepted: %s (parent, parent_ca_file)",
                    stream_error(stream));
    else
        failure_set(failure, ERROR_PROXY_CONFIGURATION_ERROR,
                    "the TLS handshake with the parent proxy failed: %s; its port may be for "
                    "http:// (parent)",
                    result == IO_EOF ? "it hung up" : stream_error(stream));
    return PARSE_FAILED;
}

enum parse_result parent_request_step(struct parent_request *request, struct stream *stream,
                                      size_t head_limit, struct failure *failure)
{
    enum parse_result result = request->parent->tls ? shake_hands(stream, failure) : PARSE_DONE;
    if (result != PARSE_DONE || !request->wants_tunnel)
        return result;
    bool is_socks = request->parent->proxy.kind == PARENT_SOCKS5;
    ssize_t len;
    /* A byte at a time, as whatever follows the reply belongs to the tunnel. */
    while ((len = stream_flush(stream, &request->output)) > 0 &&
           (len = stream_fill(stream, &request->input, 1)) > 0) {
        result = is_socks ? socks_step(&request->socks, &request->input, &request->output, failure)
                          : judge_reply(request, head_limit, failure);
        if (result != PARSE_MORE)
            return result;
    }
    if (len == IO_AGAIN)
        return PARSE_MORE;
    bool has_cause = len == IO_ERROR && request->parent->tls;
    failure_set(failure, ERROR_CONNECTION_TERMINATED, "it hung up on %s%s%s",
                is_socks ? "the SOCKS 5 request" : "CONNECT", has_cause ? ": " : "",
                has_cause ? stream_error(stream) : "");
    failure_blame_parent(failure);
    return PARSE_FAILED;
}
