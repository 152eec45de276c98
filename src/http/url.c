#include "http/url.h"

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
