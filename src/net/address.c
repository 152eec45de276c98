#include "net/address.h"

#include <arpa/inet.h>
#include <stdio.h>

static struct slice ip_bytes(const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return (struct slice){(const char *)&address->v4.sin_addr, sizeof(struct in_addr)};
    if (address->any.sa_family == AF_INET6)
        return (struct slice){(const char *)&address->v6.sin6_addr, sizeof(struct in6_addr)};
    return SLICE("");
}

bool address_parse(union address *address, const char *ip, uint16_t port)
{
    memset(address, 0, sizeof(*address));
    if (inet_pton(AF_INET, ip, &address->v4.sin_addr) == 1)
        address->any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, ip, &address->v6.sin6_addr) == 1)
        address->any.sa_family = AF_INET6;
    else
        return false;
    address_set_port(address, port);
    address_unmap(address);
    return true;
}

bool address_of_setting(union address *address, const struct endpoint *endpoint, const char *text)
{
    bool literal = text[0] == '[' || address_parse(address, text, 0);
    return (literal || slice_starts_nocase(slice_of(text), slice_of(endpoint->host))) &&
           address_parse(address, endpoint->host, endpoint->port);
}

void address_unmap(union address *address)
{
    if (address->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        return;
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = address->v6.sin6_port};
    v4.sin_addr.s_addr = address->v6.sin6_addr.s6_addr32[3];
    address->v4 = v4;
}

socklen_t address_size(const union address *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

uint16_t address_port(const union address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

void address_set_port(union address *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

static char *write_decimal(char *text, unsigned number)
{
    char *end = text + 1;
    for (unsigned rest = number / 10; rest > 0; rest /= 10)
        end++;
    for (char *digit = end; digit > text; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}

/* Each line of the access log has two, and inet_ntop() and printf() would double its cost. */
static void format_ipv4(const union address *address, char *text)
{
    struct slice bytes = ip_bytes(address);
    for (size_t i = 0; i < bytes.len; i++) {
        text = write_decimal(text, (uint8_t)bytes.ptr[i]);
        *text++ = i + 1 < bytes.len ? '.' : ':';
    }
    *(address_port(address) ? write_decimal(text, address_port(address)) : text - 1) = '\0';
}

const char *address_format(const union address *address, char text[ADDRESS_TEXT_SIZE])
{
    char ip[INET6_ADDRSTRLEN];
    sa_family_t family = address->any.sa_family;
    if (family == AF_INET)
        format_ipv4(address, text);
    else if (!inet_ntop(family, ip_bytes(address).ptr, ip, sizeof(ip)))
        (void)snprintf(text, ADDRESS_TEXT_SIZE, "pid %d", (int)address->local.pid);
    else if (address_port(address) == 0)
        (void)snprintf(text, ADDRESS_TEXT_SIZE, "%s", ip);
    else
        (void)snprintf(text, ADDRESS_TEXT_SIZE, "[%s]:%u", ip, address_port(address));
    return text;
}

bool address_same_ip(const union address *a, const union address *b)
{
    return slice_equal(ip_bytes(a), ip_bytes(b));
}

bool address_equal(const union address *a, const union address *b)
{
    return address_same_ip(a, b) && address_port(a) == address_port(b);
}

bool address_is_wildcard(const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

bool address_is_loopback(const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == 127;
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool address_is_host_only(const union address *address)
{
    if (address_is_loopback(address) || address_is_wildcard(address))
        return true;
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
    uint32_t ip = ntohl(address->v4.sin_addr.s_addr);
    return ip >> 24 == 0 || ip >> 16 == (169 << 8 | 254);
}

bool endpoint_is_host_only(const struct endpoint *endpoint)
{
    union address address;
    if (address_parse(&address, endpoint->host, 0))
        return address_is_host_only(&address);
    const char *last_dot = strrchr(endpoint->host, '.');
    return strcmp(last_dot ? last_dot + 1 : endpoint->host, "localhost") == 0;
}

bool network_parse(struct network *network, const char *text)
{
    char ip[INET6_ADDRSTRLEN];
    size_t ip_len = strcspn(text, "/");
    if (ip_len >= sizeof(ip))
        return false;
    (void)snprintf(ip, sizeof(ip), "%.*s", (int)ip_len, text);
    if (!address_parse(&network->base, ip, 0))
        return false;

    uint64_t most = ip_bytes(&network->base).len * 8;
    uint64_t bits = most;
    if (text[ip_len] == '/' && !slice_to_number(slice_of(text + ip_len + 1), &bits))
        return false;
    /* In ::ffff:10.0.0.0/104, the first 96 bits are those of the mapping. */
    if (most == 32 && strchr(ip, ':') && bits >= 96)
        bits -= 96;
    network->prefix_bits = (unsigned)bits;
    return bits <= most;
}

void network_shorten(struct network *network, unsigned bits)
{
    bool is_v4 = network->base.any.sa_family == AF_INET;
    uint8_t *bytes =
        is_v4 ? (uint8_t *)&network->base.v4.sin_addr : network->base.v6.sin6_addr.s6_addr;
    network->prefix_bits = bits;
    for (unsigned bit = bits; bit < (is_v4 ? 32 : 128); bit++)
        bytes[bit / 8] &= (uint8_t) ~(0x80U >> bit % 8);
}

const char *network_format(const struct network *network, char text[NETWORK_TEXT_SIZE])
{
    (void)snprintf(text, NETWORK_TEXT_SIZE, "%s/%u",
                   address_format(&network->base, (char[ADDRESS_TEXT_SIZE]){0}),
                   (uint8_t)network->prefix_bits);
    return text;
}

bool network_contains(const struct network *network, const union address *address)
{
    struct slice base = ip_bytes(&network->base);
    struct slice ip = ip_bytes(address);
    size_t whole = network->prefix_bits / 8;
    unsigned rest = network->prefix_bits % 8;
    if (base.len != ip.len || memcmp(base.ptr, ip.ptr, whole) != 0)
        return false;
    return rest == 0 || (unsigned char)(base.ptr[whole] ^ ip.ptr[whole]) >> (8 - rest) == 0;
}
