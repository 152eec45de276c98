/* Addresses, hosts, ports and URLs. */
#include <ctype.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <strings.h>

#include "config/config.h"
#include "config/report.h"
#include "config/values.h"

#define DNS_PORT 53

static bool parse_listener(const struct input *in, void *value)
{
    const struct slice unix_prefix = SLICE("unix:");
    const char *text = in->text;
    if (slice_starts_nocase(slice_of(text), unix_prefix) && text[unix_prefix.len])
        text = arena_printf(in->arena, "unix:%s", resolve_path(in, text + unix_prefix.len));
    else if (strpbrk(text, "@, "))
        return fail(in->problem, "%s is not one address; a list is written [A, B]",
                    quote(text).text);
    return listen_address_parse(value, text, in->problem);
}

static json_t *print_listener(const struct value_type *type, const void *value)
{
    (void)type;
    char text[LISTEN_TEXT_SIZE];
    return text_to_json(listen_address_format(value, text));
}

const struct value_type listener_type = {
    .parse = parse_listener, .print = print_listener, .size = sizeof(struct listen_address)};

static bool parse_network(const struct input *in, void *value)
{
    if (!network_parse(value, in->text))
        return fail(in->problem, "%s is not an address, or a network such as 10.0.0.0/8",
                    quote(in->text).text);
    network_shorten(value, ((struct network *)value)->prefix_bits);
    return true;
}

static json_t *print_network(const struct value_type *type, const void *value)
{
    (void)type;
    return json_string(network_format(value, (char[NETWORK_TEXT_SIZE]){0}));
}

const struct value_type network_type = {
    .parse = parse_network, .print = print_network, .size = sizeof(struct network)};

static bool parse_port(const struct input *in, void *value)
{
    uint64_t port;
    if (!slice_to_number(slice_of(in->text), &port) || port == 0 || port > UINT16_MAX)
        return fail(in->problem, "%s is not a port from 1 to 65535", quote(in->text).text);
    *(uint16_t *)value = (uint16_t)port;
    return true;
}

static json_t *print_port(const struct value_type *type, const void *value)
{
    (void)type;
    return json_integer(*(const uint16_t *)value);
}

const struct value_type port_type = {.parse = parse_port, .print = print_port};

static bool parse_port_range(const struct input *in, void *value)
{
    struct slice text = slice_of(strcasecmp(in->text, "any") == 0 ? "1-65535" : in->text);
    size_t dash = slice_find(text, '-');
    uint64_t first, last;
    if (!slice_to_number(slice_first(text, dash), &first) ||
        !slice_to_number(dash < text.len ? slice_from(text, dash + 1) : text, &last) ||
        first == 0 || first > last || last > UINT16_MAX)
        return fail(in->problem, "%s is not a port from 1 to 65535, FIRST-LAST, or any",
                    quote(in->text).text);
    *(struct port_range *)value = (struct port_range){(uint16_t)first, (uint16_t)last};
    return true;
}

static json_t *print_port_range(const struct value_type *type, const void *value)
{
    (void)type;
    const struct port_range *range = value;
    if (range->first == range->last)
        return json_integer(range->first);
    if (range->first == 1 && range->last == UINT16_MAX)
        return json_string("any");
    return json_sprintf("%u-%u", range->first, range->last);
}

const struct value_type port_range_type = {
    .parse = parse_port_range, .print = print_port_range, .size = sizeof(struct port_range)};

/* Like endpoint_parse(), but an IPv6 address with no port needs no brackets. */
static const char *parse_host(struct endpoint *endpoint, const char *text)
{
    union address address;
    if (address_parse(&address, text, 0)) {
        *endpoint = (struct endpoint){0};
        address_format(&address, endpoint->host);
        return NULL;
    }
    if (strchr(text, '/'))
        return "it takes no scheme, path or prefix length";
    if (strpbrk(text, ", "))
        return "a list is written [A, B]";
    return endpoint_parse_setting(endpoint, slice_of(text));
}

static bool parse_address(const char *text, union address *address)
{
    struct endpoint endpoint;
    return !parse_host(&endpoint, text) && address_of_setting(address, &endpoint, text);
}

static bool parse_ip(const struct input *in, void *value)
{
    return (parse_address(in->text, value) && address_port(value) == 0) ||
           fail(in->problem, "%s is not an IP address; for a name or a port, use connect_to",
                quote(in->text).text);
}

static bool parse_dns_server(const struct input *in, void *value)
{
    if (!parse_address(in->text, value))
        return fail(in->problem, "%s is not an IP address, with or without a port",
                    quote(in->text).text);
    if (address_port(value) == 0)
        address_set_port(value, DNS_PORT);
    return true;
}

static json_t *print_address(const struct value_type *type, const void *value)
{
    (void)type;
    char text[ADDRESS_TEXT_SIZE];
    return json_string(address_format(value, text));
}

const struct value_type ip_type = {
    .parse = parse_ip, .print = print_address, .size = sizeof(union address)};
const struct value_type dns_server_type = {
    .parse = parse_dns_server, .print = print_address, .size = sizeof(union address)};

static bool is_number(const char *text)
{
    uint64_t number;
    return slice_to_number(slice_of(text), &number);
}

static bool parse_endpoint(const struct input *in, void *value)
{
    const char *fault = is_number(in->text) ? "the host is missing" : parse_host(value, in->text);
    return !fault ||
           fail(in->problem, "%s is not HOST or HOST:PORT: %s", quote(in->text).text, fault);
}

/* Parses "x" in place of the star, so that a wildcard is held to the rules for a name. */
static const char *parse_wildcard(struct endpoint *match, const char *text)
{
    char *as_name = xasprintf("x%s", text + 1);
    const char *fault = parse_host(match, as_name);
    free(as_name);
    if (fault)
        return fault;
    match->host[0] = '*';
    const char *last_dot = strrchr(match->host, '.');
    return last_dot && is_number(last_dot + 1) ? "a wildcard covers names, not addresses" : NULL;
}

static bool parse_match(const struct input *in, void *value)
{
    const char *text = in->text;
    if (text[0] == '.')
        return fail(in->problem, "%s starts with a dot; for subdomains, write \"*.example.com\"",
                    quote(text).text);
    if (strchr(text, '*')) {
        const char *fault = strrchr(text, '*') == text && strchr(".:", text[1])
                                ? parse_wildcard(value, text)
                                : "the star stands alone, or first as in \"*.example.com\"";
        if (fault)
            return fail(in->problem, "%s is not a wildcard: %s", quote(text).text, fault);
    } else if (!parse_endpoint(in, value)) {
        return false;
    }
    /* A rule covers a name with and without its trailing dot. */
    ((struct endpoint *)value)->absolute = false;
    return true;
}

static bool parse_match_or_network(const struct input *in, void *value)
{
    struct network network;
    char *ip = xstrndup(in->text, strcspn(in->text, "/"));
    bool is_network = strchr(in->text, '/') && ip[0] &&
                      !ip[strspn(ip, "0123456789abcdefABCDEF.:")] &&
                      (isdigit((uint8_t)ip[0]) || strchr(ip, ':'));
    free(ip);
    if (!is_network)
        return parse_match(in, value);
    if (!parse_network(in, &network))
        return fail(in->problem, "%s; a network covers every port", in->problem->text);
    struct endpoint *match = value;
    *match = (struct endpoint){0};
    if (network.prefix_bits == (network.base.any.sa_family == AF_INET ? 32 : 128))
        address_format(&network.base, match->host);
    else
        network_format(&network, match->host);
    return true;
}

static json_t *print_endpoint(const struct value_type *type, const void *value)
{
    (void)type;
    char text[ENDPOINT_TEXT_SIZE];
    return json_string(endpoint_format(value, "", text));
}

const struct value_type endpoint_type = {
    .parse = parse_endpoint, .print = print_endpoint, .size = sizeof(struct endpoint)};
const struct value_type match_type = {
    .parse = parse_match, .print = print_endpoint, .size = sizeof(struct endpoint)};
const struct value_type match_or_network_type = {
    .parse = parse_match_or_network, .print = print_endpoint, .size = sizeof(struct endpoint)};

static bool parse_server_name(const struct input *in, void *value)
{
    struct endpoint name;
    *(char **)value = NULL;
    if (means_off(in->text))
        return true;
    const char *fault = parse_host(&name, in->text);
    if (fault || name.port)
        return fail(in->problem, "%s is not a host name: %s", quote(in->text).text,
                    fault ? fault : "it takes no port");
    *(char **)value = arena_printf(in->arena, "%s", name.host);
    return true;
}

const struct value_type server_name_type = {.parse = parse_server_name, .print = print_text};

static char *basic_authorization(struct arena *arena, struct slice userinfo)
{
    bool has_password = slice_find(userinfo, ':') < userinfo.len;
    struct buf plain = {0};
    url_decode(&plain, userinfo);
    buf_append(&plain, has_password ? SLICE("") : SLICE(":"));
    unsigned char *base64 = xmalloc(EVP_ENCODE_LENGTH(buf_len(&plain)));
    EVP_EncodeBlock(base64, (const unsigned char *)buf_slice(&plain).ptr, (int)buf_len(&plain));
    char *field = arena_printf(arena, "Basic %s", base64);
    free(base64);
    buf_clear(&plain);
    return field;
}

/* The message of RFC 1929: a 1, and then the user and the password, each after its length. */
static char *socks_login(struct arena *arena, struct slice userinfo)
{
    const struct slice user = slice_split(&userinfo, ':');
    char *message = arena_printf(arena, "\1");
    for (int i = 0; message && i < 2; i++) {
        struct buf decoded = {0};
        url_decode(&decoded, i == 0 ? user : userinfo);
        struct slice part = buf_slice(&decoded);
        bool fits = part.len > 0 && part.len <= UINT8_MAX && slice_find(part, '\0') == part.len;
        message =
            fits ? arena_printf(arena, "%s%c%.*s", message, (int)part.len, SLICE_ARGS(part)) : NULL;
        buf_clear(&decoded);
    }
    return message;
}

static const char *const parent_schemes[] = {
    [PARENT_HTTP] = "http://", [PARENT_HTTPS] = "https://", [PARENT_SOCKS5] = "socks5://"};

/* Takes the scheme off `text`. False if it has an unknown one. */
static bool take_parent_scheme(struct slice *text, enum parent_kind *kind)
{
    /* curl's name for leaving DNS to the proxy, as keepwarm always does. */
    struct slice scheme = SLICE("socks5h://");
    *kind = PARENT_SOCKS5;
    for (size_t i = 0; !slice_starts_nocase(*text, scheme); i++) {
        if (i == COUNT_OF(parent_schemes)) {
            *kind = PARENT_HTTP;
            return !strstr(text->ptr, "://");
        }
        *kind = (enum parent_kind)i;
        scheme = slice_of(parent_schemes[i]);
    }
    *text = slice_from(*text, scheme.len);
    return true;
}

/* No message quotes the text, which holds a password. The last "@" ends it, whatever it holds. */
static bool parse_parent(const struct input *in, void *value)
{
    struct parent_proxy *parent = value;
    struct slice text = slice_of(in->text);
    if (!take_parent_scheme(&text, &parent->kind))
        return fail(in->problem, "only http://, https:// and socks5:// are supported");

    const char *at_sign = strrchr(text.ptr, '@');
    if (at_sign) {
        struct slice userinfo = slice_first(text, (size_t)(at_sign - text.ptr));
        parent->authorization = parent->kind == PARENT_SOCKS5
                                    ? socks_login(in->arena, userinfo)
                                    : basic_authorization(in->arena, userinfo);
        if (!parent->authorization)
            return fail(
                in->problem,
                "SOCKS takes a user and a password, each of 1 to 255 bytes and with no NUL");
        text = slice_from(text, userinfo.len + 1);
    }
    if (text.len > 0 && text.ptr[text.len - 1] == '/')
        text.len--;
    const char *fault = endpoint_parse_setting(&parent->endpoint, text);
    if (fault || !parent->endpoint.port)
        return fail(in->problem, "%s; write %s[USER:PASSWORD@]HOST:PORT",
                    fault ? fault : "the port is missing", parent_schemes[parent->kind]);
    return true;
}

static json_t *print_parent(const struct value_type *type, const void *value)
{
    (void)type;
    const struct parent_proxy *parent = value;
    char text[ENDPOINT_TEXT_SIZE];
    return json_sprintf("%s%s%s", parent_schemes[parent->kind], parent->authorization ? "***@" : "",
                        endpoint_format(&parent->endpoint, "", text));
}

const struct value_type parent_type = {
    .parse = parse_parent, .print = print_parent, .size = sizeof(struct parent_proxy)};

static bool is_request_path(struct slice path)
{
    for (size_t i = 0; i < path.len; i++) {
        if (!isgraph((unsigned char)path.ptr[i]) || path.ptr[i] == '#')
            return false;
    }
    return path.len > 0 && path.ptr[0] == '/';
}

static bool parse_validation(const struct input *in, void *value)
{
    static const char *const safe_methods[] = {"HEAD", "GET", "OPTIONS"};
    struct validation_request *request = value;
    struct slice path = slice_of(in->text);
    struct slice method = in->text[0] == '/' ? SLICE("HEAD") : slice_split(&path, ' ');
    path = slice_trim(path);
    for (size_t i = 0; i < COUNT_OF(safe_methods); i++) {
        if (slice_equal_nocase(method, slice_of(safe_methods[i])))
            request->method = arena_printf(in->arena, "%s", safe_methods[i]);
    }
    bool asks_server =
        slice_equal_nocase(method, SLICE("OPTIONS")) && slice_equal(path, SLICE("*"));
    if (!request->method || !(asks_server || is_request_path(path)))
        return fail(in->problem, "%s is not HEAD, GET or OPTIONS and a path, as in HEAD /health",
                    quote(in->text).text);
    request->path = arena_printf(in->arena, "%.*s", SLICE_ARGS(path));
    return true;
}

/* A query may hold a token. */
static json_t *print_validation(const struct value_type *type, const void *value)
{
    (void)type;
    const struct validation_request *request = value;
    int len = (int)strcspn(request->path, "?");
    return json_sprintf("%s %.*s%s", request->method, len, request->path,
                        request->path[len] ? "?***" : "");
}

const struct value_type validation_type = {.parse = parse_validation,
                                           .print = print_validation,
                                           .size = sizeof(struct validation_request)};
