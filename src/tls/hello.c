#include "tls/hello.h"

#include <openssl/ssl.h>

#include "base/buf.h"

#define OLD_FORMAT_START 4 /* the length, the type and the major version */
/* Each arrival has the records read again, so their number is bounded too. */
#define MOST_RECORDS 1024

/* Each of these takes from the front of `rest`, and fails if it is too short. */

static bool take_bytes(struct slice *rest, size_t len, struct slice *bytes)
{
    if (rest->len < len)
        return false;
    *bytes = slice_first(*rest, len);
    *rest = slice_from(*rest, len);
    return true;
}

static bool take_number(struct slice *rest, size_t width, size_t *number)
{
    struct slice digits;
    if (!take_bytes(rest, width, &digits))
        return false;
    *number = 0;
    for (size_t i = 0; i < width; i++)
        *number = *number << 8 | (uint8_t)digits.ptr[i];
    return true;
}

/* A length of `width` bytes, and then that many bytes. */
static bool take_vector(struct slice *rest, size_t width, struct slice *bytes)
{
    size_t len;
    return take_number(rest, width, &len) && take_bytes(rest, len, bytes);
}

static bool read_server_name(struct slice data, struct endpoint *server)
{
    struct slice names, name;
    size_t type;
    if (!take_vector(&data, 2, &names) || !take_number(&names, 1, &type) ||
        !take_vector(&names, 2, &name))
        return false;
    if (type != TLSEXT_NAMETYPE_host_name || endpoint_parse(server, name))
        server->host[0] = '\0';
    server->port = 0;
    return true;
}

/* A client picks these at random, to keep servers tolerant (RFC 8701). */
static bool is_grease(size_t code)
{
    return (code & 0x0f0f) == 0x0a0a && code >> 8 == (code & 0xff);
}

/* Codes of 3 bytes are SSL 2's. Those of them that fit in 2 bytes are TLS's own. */
static void read_codes(struct slice codes, size_t width, struct hello_codes *list)
{
    for (size_t code; list->count < MOST_HELLO_CODES && take_number(&codes, width, &code);) {
        if (code <= UINT16_MAX && !is_grease(code))
            list->codes[list->count++] = (uint16_t)code;
    }
}

static bool read_list(struct slice data, size_t length_width, struct hello_codes *list)
{
    struct slice codes;
    if (!take_vector(&data, length_width, &codes))
        return false;
    read_codes(codes, 2, list);
    return true;
}

static bool read_versions(struct slice data, struct client_hello *hello)
{
    struct hello_codes versions = {0};
    if (!read_list(data, 1, &versions))
        return false;
    hello->version = TLS1_3_VERSION;
    while (hello->version > SSL3_VERSION && !hello_lists(&versions, hello->version))
        hello->version--;
    return true;
}

static bool read_protocols(struct slice data, struct client_hello *hello)
{
    struct slice protocols, protocol;
    if (!take_vector(&data, 2, &protocols))
        return false;
    hello->has_alpn = true;
    while (take_vector(&protocols, 1, &protocol)) {
        hello->offers_h2 |= slice_equal(protocol, SLICE("h2"));
        hello->offers_http11 |= slice_equal(protocol, SLICE("http/1.1"));
        hello->offers_http10 |= slice_equal(protocol, SLICE("http/1.0"));
    }
    return true;
}

static bool read_extension(size_t type, struct slice data, struct client_hello *hello)
{
    switch (type) {
    case TLSEXT_TYPE_server_name:
        return read_server_name(data, &hello->server);
    case TLSEXT_TYPE_application_layer_protocol_negotiation:
        return read_protocols(data, hello);
    case TLSEXT_TYPE_supported_versions:
        return read_versions(data, hello);
    case TLSEXT_TYPE_supported_groups:
        return read_list(data, 2, &hello->groups);
    case TLSEXT_TYPE_signature_algorithms:
        return read_list(data, 2, &hello->signatures);
    case TLSEXT_TYPE_encrypt_then_mac:
        hello->offers_encrypt_then_mac = true;
        return true;
    default:
        return true;
    }
}

/* FNV-1a. The state file holds shapes, so a change here makes every app a new one. */
static uint32_t shape_of(const struct client_hello *hello)
{
    const uint32_t prime = 16777619;
    const struct hello_codes *lists[] = {&hello->ciphers, &hello->groups, &hello->signatures};
    uint32_t shape = 2166136261;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < lists[i]->count; j++)
            shape = (shape ^ lists[i]->codes[j]) * prime;
    }
    return (shape ^ (uint32_t)(hello->has_alpn | hello->offers_h2 << 1)) * prime;
}

/* What both formats end with. */
static void finish(struct client_hello *hello, struct slice random)
{
    memcpy(&hello->random, random.ptr + random.len - sizeof(hello->random), sizeof(hello->random));
    hello->shape = shape_of(hello);
}

static bool read_body(struct slice body, struct client_hello *hello)
{
    *hello = (struct client_hello){0};
    size_t version;
    struct slice random, session, ciphers, compression, extensions = SLICE("");
    if (!take_number(&body, 2, &version) || !take_bytes(&body, SSL3_RANDOM_SIZE, &random) ||
        !take_vector(&body, 1, &session) || !take_vector(&body, 2, &ciphers) ||
        !take_vector(&body, 1, &compression) ||
        (body.len > 0 && !take_vector(&body, 2, &extensions)))
        return false;
    hello->version = (uint16_t)MIN(version, TLS1_2_VERSION);
    read_codes(ciphers, 2, &hello->ciphers);
    bool named = false;
    while (extensions.len > 0) {
        size_t type;
        struct slice data;
        if (!take_number(&extensions, 2, &type) || !take_vector(&extensions, 2, &data))
            return false;
        /* Of two names, the server might go by the one that no rule has seen. */
        if ((type == TLSEXT_TYPE_server_name && named) || !read_extension(type, data, hello))
            return false;
        named |= type == TLSEXT_TYPE_server_name;
    }
    finish(hello, random);
    return true;
}

static bool may_be_in_old_format(struct slice bytes)
{
    return bytes.len > 0 && bytes.ptr[0] & 0x80 &&
           (bytes.len < 3 || bytes.ptr[2] == SSL2_MT_CLIENT_HELLO) &&
           (bytes.len < 4 || bytes.ptr[3] == SSL3_VERSION_MAJOR);
}

bool client_hello_is_in_old_format(struct slice bytes)
{
    return bytes.len >= OLD_FORMAT_START && may_be_in_old_format(bytes);
}

/* RFC 5246, appendix E.2. */
static enum hello_result read_old_format(struct slice bytes, struct client_hello *hello)
{
    size_t len, type, version, ciphers_len, session_len, random_len;
    struct slice body, ciphers, session, random;
    if (bytes.len < OLD_FORMAT_START || !take_number(&bytes, 2, &len) ||
        !take_bytes(&bytes, len & 0x7fff, &body))
        return HELLO_MORE;
    *hello = (struct client_hello){0};
    if (!take_number(&body, 1, &type) || !take_number(&body, 2, &version) ||
        !take_number(&body, 2, &ciphers_len) || !take_number(&body, 2, &session_len) ||
        !take_number(&body, 2, &random_len) || !take_bytes(&body, ciphers_len, &ciphers) ||
        !take_bytes(&body, session_len, &session) || !take_bytes(&body, random_len, &random) ||
        random.len < sizeof(hello->random))
        return HELLO_UNREADABLE;
    hello->version = (uint16_t)MIN(version, TLS1_2_VERSION);
    read_codes(ciphers, 3, &hello->ciphers);
    finish(hello, random);
    return HELLO_DONE;
}

static bool may_be_handshake_record(struct slice bytes)
{
    return (bytes.len < 1 || bytes.ptr[0] == SSL3_RT_HANDSHAKE) &&
           (bytes.len < 2 || bytes.ptr[1] == SSL3_VERSION_MAJOR);
}

static enum hello_result read_records(struct slice bytes, struct buf *joined,
                                      struct client_hello *hello)
{
    for (unsigned records = 0; records < MOST_RECORDS; records++) {
        struct slice type_and_version, fragment, body;
        if (!may_be_handshake_record(bytes))
            return records == 0 ? HELLO_NOT_TLS : HELLO_UNREADABLE;
        if (!take_bytes(&bytes, 3, &type_and_version) || !take_vector(&bytes, 2, &fragment))
            return HELLO_MORE;
        buf_append(joined, fragment);
        struct slice message = buf_slice(joined);
        size_t type;
        if (!take_number(&message, 1, &type) || type != SSL3_MT_CLIENT_HELLO)
            return HELLO_UNREADABLE;
        if (take_vector(&message, 3, &body))
            return read_body(body, hello) ? HELLO_DONE : HELLO_UNREADABLE;
    }
    return HELLO_UNREADABLE;
}

enum hello_result client_hello_read(struct slice bytes, struct client_hello *hello)
{
    if (may_be_in_old_format(bytes))
        return read_old_format(bytes, hello);
    struct buf joined = {0};
    enum hello_result result =
        read_records(slice_first(bytes, LONGEST_CLIENT_HELLO), &joined, hello);
    buf_clear(&joined);
    return result == HELLO_MORE && bytes.len >= LONGEST_CLIENT_HELLO ? HELLO_UNREADABLE : result;
}
