#include "tls/hello.h"

#include <openssl/ssl.h>

#include "base/buf.h"

#define VERSION_AND_RANDOM_SIZE (2 + SSL3_RANDOM_SIZE)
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

static bool read_protocols(struct slice data, bool *offers_http1)
{
    struct slice protocols, protocol;
    if (!take_vector(&data, 2, &protocols))
        return false;
    *offers_http1 = false;
    while (take_vector(&protocols, 1, &protocol))
        *offers_http1 |=
            slice_equal(protocol, SLICE("http/1.1")) || slice_equal(protocol, SLICE("http/1.0"));
    return true;
}

static bool read_body(struct slice body, struct client_hello *hello)
{
    *hello = (struct client_hello){.offers_http1 = true};
    struct slice start, skipped, extensions = SLICE("");
    /* The session id, the ciphers and the compression methods. */
    if (!take_bytes(&body, VERSION_AND_RANDOM_SIZE, &start) || !take_vector(&body, 1, &skipped) ||
        !take_vector(&body, 2, &skipped) || !take_vector(&body, 1, &skipped) ||
        (body.len > 0 && !take_vector(&body, 2, &extensions)))
        return false;
    memcpy(&hello->random, start.ptr + start.len - sizeof(hello->random), sizeof(hello->random));
    bool named = false;
    while (extensions.len > 0) {
        size_t type;
        struct slice data;
        if (!take_number(&extensions, 2, &type) || !take_vector(&extensions, 2, &data))
            return false;
        /* Of two names, the server might go by the one that no rule has seen. */
        if (type == TLSEXT_TYPE_server_name && (named || !read_server_name(data, &hello->server)))
            return false;
        named |= type == TLSEXT_TYPE_server_name;
        if (type == TLSEXT_TYPE_application_layer_protocol_negotiation &&
            !read_protocols(data, &hello->offers_http1))
            return false;
    }
    return true;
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
    struct buf joined = {0};
    enum hello_result result =
        read_records(slice_first(bytes, LONGEST_CLIENT_HELLO), &joined, hello);
    buf_clear(&joined);
    return result == HELLO_MORE && bytes.len >= LONGEST_CLIENT_HELLO ? HELLO_UNREADABLE : result;
}
