#include "http2/library.h"

#include <stdlib.h>

#include "http/body.h"

nghttp2_session *h2_session_new(enum h2_side side, nghttp2_session_callbacks *callbacks,
                                void *context)
{
    nghttp2_option *options = NULL;
    nghttp2_option_new(&options);
    nghttp2_option_set_no_auto_window_update(must_exist(options), 1);
    nghttp2_option_set_no_http_messaging(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, 2 * MIB);
#if HAVE_NGHTTP2_MAX_CONTINUATIONS
    /* Its own limit is 8, but Tomcat writes a head in frames of 1 KiB. */
    nghttp2_option_set_max_continuations(options, 4096);
#endif
#if NGHTTP2_VERSION_NUM >= 0x014300
    /* Data still on its way to a stream that we reset counts as a glitch. */
    nghttp2_option_set_glitch_rate_limit(options, UINT32_MAX, UINT32_MAX);
#endif

    nghttp2_session *session = NULL;
    if (side == H2_SERVER)
        nghttp2_session_server_new2(&session, callbacks, context, options);
    else
        nghttp2_session_client_new2(&session, callbacks, context, options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return must_exist(session);
}

const char *h2_check_field(const struct field *field)
{
    const struct slice name = field->name, value = field->value;
    if (!nghttp2_check_header_name((const uint8_t *)name.ptr, name.len) || name.ptr[0] == ':')
        return "a header name is not a token in lower case";
    if (!nghttp2_check_header_value((const uint8_t *)value.ptr, value.len))
        return "a header value holds a control character";
    switch (field->id) {
    case FIELD_CONNECTION:
    case FIELD_KEEP_ALIVE:
    case FIELD_PROXY_CONNECTION:
    case FIELD_TRANSFER_ENCODING:
    case FIELD_UPGRADE:
        return "it has a header that only HTTP/1 allows";
    default:
        return NULL;
    }
}

bool h2_submit_trailers(nghttp2_session *session, int32_t stream_id, struct slice trailers)
{
    if (trailers.len == 0)
        return false;
    nghttp2_nv *pairs = xcalloc(trailers.len / 3 + 1, sizeof(*pairs)); /* "a:\n" at least */
    size_t count = 0;
    for (struct field field; trailer_next(&trailers, &field);) {
        if (!field.folded)
            pairs[count++] = h2_pair(field.name, field.value);
    }
    bool submitted = count > 0 && !nghttp2_submit_trailer(session, stream_id, pairs, count);
    free(pairs);
    return submitted;
}
