#include "http/url.h"

#include <ctype.h>
#include <stdlib.h>

const char *url_split(struct url *url, struct slice text)
{
    url->https = slice_starts_nocase(text, SLICE("https://"));
    if (!url->https && !slice_starts_nocase(text, SLICE("http://")))
        return "the URL does not start with http:// or https://";
    text = slice_from(text, strlen(scheme_prefix(url->https)));
    text = slice_first(text, slice_find(text, '#'));

    size_t start = 0;
    size_t end = 0;
    for (; end < text.len && text.ptr[end] != '/' && text.ptr[end] != '?'; end++) {
        if (text.ptr[end] == '@')
            start = end + 1;
    }
    url->authority = slice_from(slice_first(text, end), start);
    url->path = slice_from(text, end);
    return NULL;
}

const char *url_parse(struct url *url, struct slice text)
{
    const char *fault = url_split(url, text);
    if (!fault)
        fault = endpoint_parse(&url->endpoint, url->authority);
    if (!fault && url->endpoint.port == 0)
        url->endpoint.port = default_port(url->https);
    return fault;
}

void url_decode(struct buf *out, struct slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        char byte = text.ptr[i];
        if (byte == '%' && i + 2 < text.len && isxdigit((uint8_t)text.ptr[i + 1]) &&
            isxdigit((uint8_t)text.ptr[i + 2])) {
            byte = (char)strtol((char[]){text.ptr[i + 1], text.ptr[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        buf_append(out, (struct slice){&byte, 1});
    }
}
