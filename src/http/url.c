#include "http/url.h"

#include <arpa/inet.h>
#include <stdio.h>

static bool is_name_byte(char lower)
{
    return (lower >= 'a' && lower <= 'z') || (lower >= '0' && lower <= '9') || lower == '-' ||
           lower == '.' || lower == '_';
}

static const char *parse_name(struct endpoint *endpoint, struct slice name)
{
    if (name.len > 0 && name.ptr[name.len - 1] == '.')
        name.len--;
    if (name.len == 0)
        return "the host is empty";
    if (name.len > MAX_HOST_LEN)
        return "the host is longer than 253 bytes";
    for (size_t i = 0; i < name.len; i++) {
        char byte = ascii_lower(name.ptr[i]);
        if (!is_name_byte(byte))
            return byte & 0x80 ? "the host is not ASCII; write it in punycode (xn--)"
                               : "the host holds a character that no host name can";
        if (byte == '.' && (i == 0 || i == name.len - 1 || name.ptr[i - 1] == '.'))
            return "the host has an empty label";
        endpoint->host[i] = byte;
    }
    endpoint->host[name.len] = '\0';
    return NULL;
}

static const char *parse_ipv6(struct endpoint *endpoint, struct slice literal)
{
    char text[INET6_ADDRSTRLEN] = "";
    struct in6_addr address;
    if (literal.len < sizeof(text))
        memcpy(text, literal.ptr, literal.len);
    if (strlen(text) != literal.len || inet_pton(AF_INET6, text, &address) != 1)
        return "the host in brackets is not an IPv6 address";
    inet_ntop(AF_INET6, &address, endpoint->host, sizeof(endpoint->host));
    return NULL;
}

static const char *parse_port(struct endpoint *endpoint, struct slice after_host)
{
    uint64_t port = 0;
    if (after_host.len > 0 && after_host.ptr[0] != ':')
        return "the host is followed by something other than a port";
    if (after_host.len > 1 &&
        (!slice_to_number(slice_from(after_host, 1), &port) || port == 0 || port > UINT16_MAX))
        return "the port is not a number from 1 to 65535";
    endpoint->port = (uint16_t)port;
    return NULL;
}

const char *endpoint_parse(struct endpoint *endpoint, struct slice text)
{
    const char *fault;
    size_t host_end;
    if (text.len > 0 && text.ptr[0] == '[') {
        host_end = slice_find(text, ']') + 1;
        if (host_end > text.len)
            return "the host has no closing bracket";
        fault = parse_ipv6(endpoint, slice_from(slice_first(text, host_end - 1), 1));
    } else {
        host_end = slice_find(text, ':');
        fault = parse_name(endpoint, slice_first(text, host_end));
    }
    return fault ? fault : parse_port(endpoint, slice_from(text, host_end));
}

const char *url_parse(struct url *url, struct slice text)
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

    const char *fault = endpoint_parse(&url->endpoint, url->authority);
    if (!fault && url->endpoint.port == 0)
        url->endpoint.port = default_port(url->https);
    return fault;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

const char *endpoint_format(const struct endpoint *endpoint, const char *prefix,
                            char text[ENDPOINT_TEXT_SIZE])
{
    bool ipv6 = strchr(endpoint->host, ':') != NULL;
    int len =
        snprintf(text, ENDPOINT_TEXT_SIZE, ipv6 ? "%.8s[%s]" : "%.8s%s", prefix, endpoint->host);
    if (endpoint->port)
        (void)snprintf(text + len, ENDPOINT_TEXT_SIZE - (size_t)len, ":%u", endpoint->port);
    return text;
}
