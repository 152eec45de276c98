#include "http/message.h"

#include "base/memory.h"

#define LONGEST_KNOWN_NAME 19

/* By length, so that most names are told apart without a comparison. */
static const struct {
    const char *name;
    enum field_id id;
} known_fields[LONGEST_KNOWN_NAME + 1][4] = {
    [2] = {{"te", FIELD_TE}},
    [3] = {{"via", FIELD_VIA}},
    [4] = {{"host", FIELD_HOST}, {"date", FIELD_DATE}},
    [6] = {{"expect", FIELD_EXPECT}},
    [7] = {{"upgrade", FIELD_UPGRADE}, {"trailer", FIELD_TRAILER}},
    [8] = {{"location", FIELD_LOCATION}},
    [10] = {{"connection", FIELD_CONNECTION},
            {"keep-alive", FIELD_KEEP_ALIVE},
            {"set-cookie", FIELD_SET_COOKIE}},
    [11] = {{"destination", FIELD_DESTINATION}},
    [12] = {{"max-forwards", FIELD_MAX_FORWARDS}},
    [13] = {{"authorization", FIELD_AUTHORIZATION}},
    [14] = {{"content-length", FIELD_CONTENT_LENGTH}, {"http2-settings", FIELD_HTTP2_SETTINGS}},
    [15] = {{"idempotency-key", FIELD_IDEMPOTENCY_KEY}},
    [16] = {{"proxy-connection", FIELD_PROXY_CONNECTION}},
    [17] = {{"transfer-encoding", FIELD_TRANSFER_ENCODING}},
    [18] = {{"proxy-authenticate", FIELD_PROXY_AUTHENTICATE}},
    [19] = {{"proxy-authorization", FIELD_PROXY_AUTHORIZATION}},
};

/* `known` has only lower-case letters, digits and dashes, which all have the bit 0x20. */
static bool is_named(struct slice name, const char *known)
{
    size_t i = 0;
    for (uint32_t letters; i + sizeof(letters) <= name.len; i += sizeof(letters)) {
        memcpy(&letters, name.ptr + i, sizeof(letters));
        letters |= 0x20202020;
        if (memcmp(&letters, known + i, sizeof(letters)) != 0)
            return false;
    }
    for (; i < name.len; i++) {
        if ((name.ptr[i] | 0x20) != known[i])
            return false;
    }
    return true;
}

enum field_id field_identify(struct slice name)
{
    if (name.len > LONGEST_KNOWN_NAME)
        return FIELD_OTHER;
    for (size_t i = 0; known_fields[name.len][i].name; i++) {
        if (is_named(name, known_fields[name.len][i].name))
            return known_fields[name.len][i].id;
    }
    return FIELD_OTHER;
}

bool field_is_hop_by_hop(enum field_id id)
{
    switch (id) {
    case FIELD_CONNECTION:
    case FIELD_HTTP2_SETTINGS:
    case FIELD_KEEP_ALIVE:
    case FIELD_PROXY_AUTHENTICATE:
    case FIELD_PROXY_AUTHORIZATION:
    case FIELD_PROXY_CONNECTION:
    case FIELD_TE:
    case FIELD_TRANSFER_ENCODING:
    case FIELD_UPGRADE:
        return true;
    default:
        return false;
    }
}

struct slice head_value(const struct head *head, enum field_id id)
{
    for (size_t i = 0; head_has(head, id) && i < head->field_count; i++) {
        if (head->fields[i].id == id)
            return head->fields[i].value;
    }
    return SLICE("");
}

size_t head_count(const struct head *head, enum field_id id)
{
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++)
        count += head->fields[i].id == id;
    return count;
}

bool list_next(struct slice *list, struct slice *item)
{
    while (list->len > 0) {
        *item = slice_trim_lines(slice_split(list, ','));
        if (item->len > 0)
            return true;
    }
    return false;
}

bool head_lists(const struct head *head, enum field_id id, struct slice item)
{
    for (size_t i = 0; head_has(head, id) && i < head->field_count; i++) {
        struct slice list = head->fields[i].value;
        for (struct slice listed; head->fields[i].id == id && list_next(&list, &listed);) {
            if (slice_equal_nocase(listed, item))
                return true;
        }
    }
    return false;
}

static void read_hint_parameter(struct keep_alive_hint *hint, struct slice parameter)
{
    struct slice name = slice_trim(slice_split(&parameter, '='));
    struct slice value = slice_trim(parameter);
    if (value.len > 2 && value.ptr[0] == '"')
        value = slice_first(slice_from(value, 1), value.len - 2);
    uint64_t number;
    if (!slice_to_number(slice_split(&value, '.'), &number) || number > INT32_MAX)
        return;
    if (slice_equal_nocase(name, SLICE("timeout")))
        hint->timeout_seconds = (int64_t)number;
    else if (slice_equal_nocase(name, SLICE("max")))
        hint->requests_left = (int64_t)number;
}

struct keep_alive_hint head_keep_alive_hint(const struct head *head)
{
    struct keep_alive_hint hint = {-1, -1};
    for (size_t i = 0; head_has(head, FIELD_KEEP_ALIVE) && i < head->field_count; i++) {
        struct slice list = head->fields[i].value;
        for (struct slice item;
             head->fields[i].id == FIELD_KEEP_ALIVE && list_next(&list, &item);) {
            while (item.len > 0)
                read_hint_parameter(&hint, slice_split(&item, ';'));
        }
    }
    return hint;
}

bool head_logs_in_connection(const struct head *head)
{
    for (size_t i = 0; head_has(head, FIELD_AUTHORIZATION) && i < head->field_count; i++) {
        /* By prefix: pinning for a scheme that needs none costs a connection, and no more. */
        struct slice value = head->fields[i].value;
        if (head->fields[i].id == FIELD_AUTHORIZATION &&
            (slice_starts_nocase(value, SLICE("NTLM")) ||
             slice_starts_nocase(value, SLICE("Negotiate"))))
            return true;
    }
    return false;
}

bool method_is_safe(struct slice method)
{
    return slice_equal(method, SLICE("GET")) || slice_equal(method, SLICE("HEAD")) ||
           slice_equal(method, SLICE("OPTIONS")) || slice_equal(method, SLICE("TRACE"));
}

bool method_is_idempotent(struct slice method)
{
    return method_is_safe(method) || slice_equal(method, SLICE("PUT")) ||
           slice_equal(method, SLICE("DELETE"));
}

const char *status_reason(unsigned status)
{
    static const struct {
        unsigned status;
        const char *reason;
    } reasons[] = {
        {100, "Continue"},
        {101, "Switching Protocols"},
        {102, "Processing"},
        {103, "Early Hints"},
        {200, "OK"},
        {201, "Created"},
        {202, "Accepted"},
        {203, "Non-Authoritative Information"},
        {204, "No Content"},
        {205, "Reset Content"},
        {206, "Partial Content"},
        {207, "Multi-Status"},
        {300, "Multiple Choices"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {303, "See Other"},
        {304, "Not Modified"},
        {307, "Temporary Redirect"},
        {308, "Permanent Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {402, "Payment Required"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {406, "Not Acceptable"},
        {407, "Proxy Authentication Required"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {410, "Gone"},
        {411, "Length Required"},
        {412, "Precondition Failed"},
        {413, "Content Too Large"},
        {414, "URI Too Long"},
        {415, "Unsupported Media Type"},
        {416, "Range Not Satisfiable"},
        {417, "Expectation Failed"},
        {421, "Misdirected Request"},
        {422, "Unprocessable Content"},
        {423, "Locked"},
        {424, "Failed Dependency"},
        {425, "Too Early"},
        {426, "Upgrade Required"},
        {428, "Precondition Required"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {451, "Unavailable For Legal Reasons"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
        {505, "HTTP Version Not Supported"},
        {507, "Insufficient Storage"},
        {508, "Loop Detected"},
        {511, "Network Authentication Required"},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        if (reasons[i].status == status)
            return reasons[i].reason;
    }
    return "Status";
}
