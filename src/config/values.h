/* The kinds of value that a key can take: how each is read, and its canonical form. */
#pragma once

#include <jansson.h>

#include "base/problem.h"
#include "config/arena.h"

/* One value on its way in. */
struct input {
    const char *text; /* not empty, trimmed, and with variables filled in */
    const struct value_type *type;
    const char *folder;  /* where relative paths start; absolute */
    struct arena *arena; /* for whatever the value points to */
    struct problem *problem;
};

struct keyword {
    const char *text;
    int value;
};

struct value_type {
    bool (*parse)(const struct input *, void *value);
    json_t *(*print)(const struct value_type *, const void *value);
    size_t size;                    /* needed where values are listed or optional */
    const struct keyword *keywords; /* the first for each value is canonical */
    bool allows_zero;
};

/* In plain_values.c. */
extern const struct value_type boolean_type, count_type, limit_type, limit_or_zero_type,
    timeout_type, timeout_or_zero_type, tcp_keepalive_type, header_size_type, budget_type,
    file_mode_type, path_type, access_log_type, rule_name_type, log_level_type, reuse_order_type,
    retry_type, abandoned_writes_type, scheme_type, http_version_type, tls_version_type,
    threads_type, intercept_type;

/* In network_values.c. */
extern const struct value_type listener_type, network_type, port_type, port_range_type, ip_type,
    dns_server_type, endpoint_type, match_type, match_or_network_type, server_name_type,
    parent_type, validation_type;

/* In accounts.c. */
extern const struct value_type allowed_user_type, captured_user_type, captured_group_type,
    group_type;

/* "off", or what YAML takes to mean the same. */
bool means_off(const char *text);

/* The absolute form of `path`, in the arena. */
char *resolve_path(const struct input *, const char *path);

/* A string, or null for NULL. Bytes that are not UTF-8 come out escaped. */
json_t *text_to_json(const char *text);
/* Prints a `char *`. */
json_t *print_text(const struct value_type *, const void *value);
