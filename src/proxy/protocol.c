#include "proxy/protocol.h"

#include "base/memory.h"
#include "http/parser.h"
#include "tls/hello.h"

#define TLS_HANDSHAKE_START "\x16\x03"

static bool may_become(struct slice start, const char *whole)
{
    return slice_equal(start, slice_first(slice_of(whole), start.len));
}

static bool may_become_url(struct slice start)
{
    return may_become(slice_first(start, 1), "/") ||
           may_become(slice_first(start, strlen("http")), "http");
}

/* Another protocol may send a bare word and wait, so only these are waited for. */
static bool may_become_method(struct slice start)
{
    static const char *const methods[] = {
        "GET ",   "HEAD ",  "POST ",   "PUT ",      "DELETE ",    "OPTIONS ", "PATCH ",
        "TRACE ", "QUERY ", "PURGE ",  "PROPFIND ", "PROPPATCH ", "MKCOL ",   "COPY ",
        "MOVE ",  "LOCK ",  "UNLOCK ", "REPORT ",   "SEARCH ",    "CONNECT ", "PRI "};
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (may_become(start, methods[i]))
            return true;
    }
    return false;
}

enum protocol protocol_of(struct slice bytes)
{
    if (may_become(slice_first(bytes, 2), TLS_HANDSHAKE_START))
        return bytes.len < 2 ? PROTOCOL_UNDECIDED : PROTOCOL_TLS;
    if (client_hello_is_in_old_format(bytes))
        return PROTOCOL_TLS;
    struct slice text = slice_from(bytes, leading_line_breaks(bytes));
    struct slice line = slice_first(text, slice_find(text, '\n'));
    struct slice method = slice_first(line, slice_find(line, ' ') + 1);
    struct slice rest = slice_from(line, method.len);
    for (size_t i = 0; i < method.len; i++) {
        if ((uint8_t)method.ptr[i] >= 0x7f || (method.ptr[i] < ' ' && method.ptr[i] != '\r'))
            return PROTOCOL_OTHER;
    }
    bool has_url = memchr(line.ptr, ' ', line.len) && may_become_url(rest);
    /* A lone CR may be the start of a stray line break. */
    if (line.len == text.len)
        return may_become(line, "\r") || may_become_method(method) || has_url ? PROTOCOL_UNDECIDED
                                                                              : PROTOCOL_OTHER;
    if (slice_equal(line, SLICE("PRI * HTTP/2.0\r")))
        return PROTOCOL_OTHER_HTTP;
    /* A path that was read from a file may end in a line break. */
    if (!memmem(line.ptr, line.len, " HTTP/", strlen(" HTTP/")))
        return has_url && may_become_method(method) ? PROTOCOL_OTHER_HTTP : PROTOCOL_OTHER;
    return rest.ptr[0] == '/' || rest.ptr[0] == '*' ? PROTOCOL_HTTP1 : PROTOCOL_HTTP1_TO_PROXY;
}
