#include "base/endpoint.h"

#include <arpa/inet.h>
#include <stdio.h>

static bool is_name_byte(char lower)
{
    return (lower >= 'a' && lower <= 'z') || (lower >= '0' && lower <= '9') || lower == '-' ||
           lower == '.' || lower == '_';
}

static const char faulty_address[] = "the host is neither a name nor a valid IPv4 address";

/* Reads the spellings that getaddrinfo() and curl read: octal, hexadecimal, and fewer parts. */
static const char *normalize_ipv4(struct endpoint *endpoint)
{
    char *host = endpoint->host;
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) != 1) {
        /* Programs disagree on what 10.0.0.09 means, so no rule could be sure to cover it. */
        if (!inet_aton(host, &address))
            return strchr(host, '.') && !host[strspn(host, "0123456789.")] ? faulty_address : NULL;
        inet_ntop(AF_INET, &address, host, sizeof(endpoint->host));
    }
    endpoint->absolute = false;
    return NULL;
}

static const char *parse_name(struct endpoint *endpoint, struct slice name)
{
    endpoint->absolute = name.len > 0 && name.ptr[name.len - 1] == '.';
    name.len -= endpoint->absolute;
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
    return name.ptr[0] >= '0' && name.ptr[0] <= '9' ? normalize_ipv4(endpoint) : NULL;
}

static const char *parse_ipv6(struct endpoint *endpoint, struct slice literal)
{
    char text[INET6_ADDRSTRLEN] = "";
    struct in6_addr address;
    if (literal.len < sizeof(text))
        memcpy(text, literal.ptr, literal.len);
    if (slice_find(literal, '%') < literal.len)
        return "an IPv6 address with a zone is not supported";
    if (strlen(text) != literal.len || inet_pton(AF_INET6, text, &address) != 1)
        return "the host in brackets is not an IPv6 address";
    if (IN6_IS_ADDR_V4MAPPED(&address))
        inet_ntop(AF_INET, &address.s6_addr[12], endpoint->host, sizeof(endpoint->host));
    else
        inet_ntop(AF_INET6, &address, endpoint->host, sizeof(endpoint->host));
    endpoint->absolute = false;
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

const char *endpoint_parse_setting(struct endpoint *endpoint, struct slice text)
{
    const char *fault = endpoint_parse(endpoint, text);
    return fault == faulty_address ? parse_port(endpoint, slice_from(text, slice_find(text, ':')))
                                   : fault;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

const char *endpoint_format(const struct endpoint *endpoint, const char *prefix,
                            char text[ENDPOINT_TEXT_SIZE])
{
    bool ipv6 = strchr(endpoint->host, ':') && !endpoint_is_network(endpoint);
    const char *after = ipv6 ? "]" : endpoint->absolute ? "." : "";
    int len = snprintf(text, ENDPOINT_TEXT_SIZE, "%.8s%s%s%s", prefix, ipv6 ? "[" : "",
                       endpoint->host, after);
    if (endpoint->port)
        (void)snprintf(text + len, ENDPOINT_TEXT_SIZE - (size_t)len, ":%u", endpoint->port);
    return text;
}
