/* The head of an HTTP message, parsed. Its slices point into the bytes that it came from. */
#pragma once

#include "base/slice.h"

#define MAX_FIELDS 512

/* The fields that a proxy has to understand. */
enum field_id {
    FIELD_OTHER,
    FIELD_AUTHORIZATION,
    FIELD_CONNECTION,
    FIELD_CONTENT_LENGTH,
    FIELD_DATE,
    FIELD_DESTINATION,
    FIELD_EXPECT,
    FIELD_HOST,
    FIELD_HTTP2_SETTINGS,
    FIELD_IDEMPOTENCY_KEY,
    FIELD_KEEP_ALIVE,
    FIELD_LOCATION,
    FIELD_MAX_FORWARDS,
    FIELD_PROXY_AUTHENTICATE,
    FIELD_PROXY_AUTHORIZATION,
    FIELD_PROXY_CONNECTION,
    FIELD_SET_COOKIE,
    FIELD_TE,
    FIELD_TRAILER,
    FIELD_TRANSFER_ENCODING,
    FIELD_UPGRADE,
    FIELD_VIA,
};

struct field {
    struct slice name, value;
    enum field_id id;
    bool hop_by_hop; /* by its nature, or because Connection names it */
    bool folded;     /* the value holds line breaks; write_field_value() makes spaces of them */
};

enum framing {
    FRAMING_NONE,
    FRAMING_LENGTH,
    FRAMING_CHUNKED,
    FRAMING_UNTIL_CLOSE,
};

struct head {
    struct slice text;           /* all of it, with the empty line */
    struct slice method, target; /* of a request */
    unsigned status;             /* of a response */
    struct slice reason;
    bool http10;

    enum framing framing;
    bool has_length; /* also true of a response to HEAD, which has no body */
    uint64_t length;
    bool keep_alive; /* its sender will go on using the connection */
    bool irregular;  /* a response that had to be mended, so its connection is not used again */
    bool upgrade;    /* Connection says so, and there is an Upgrade */

    uint32_t present; /* a bit for each field_id */
    size_t field_count;
    struct field fields[MAX_FIELDS];
};

/* What a Keep-Alive field says; -1 where it is silent. */
struct keep_alive_hint {
    int64_t timeout_seconds;
    int64_t requests_left;
};

/* A control character in `name` may pass for a dash or a digit. */
enum field_id field_identify(struct slice name);
bool field_is_hop_by_hop(enum field_id);

static inline bool head_has(const struct head *head, enum field_id id)
{
    return head->present & (1U << id);
}

/* The head must have room for it. */
static inline void head_add(struct head *head, const struct field *field)
{
    head->fields[head->field_count++] = *field;
    head->present |= 1U << field->id;
}

/* The value of the first such field, or an empty slice. */
struct slice head_value(const struct head *, enum field_id);
size_t head_count(const struct head *, enum field_id);
/* Whether any such field has `item` in its comma-separated list, in any case. */
bool head_lists(const struct head *, enum field_id, struct slice item);

struct keep_alive_hint head_keep_alive_hint(const struct head *);
/* NTLM and Negotiate log in a connection, not a request. */
bool head_logs_in_connection(const struct head *);

/* Takes the next item off a comma-separated list. False at its end. */
bool list_next(struct slice *list, struct slice *item);

bool method_is_safe(struct slice method);
bool method_is_idempotent(struct slice method);

/* The usual phrase, or "Status". */
const char *status_reason(unsigned status);
