/*
 * The settings in force: an immutable snapshot of a file and its drop-ins, counted by reference.
 * `off` is UNLIMITED for a count, NEVER for a duration and NULL for a pointer.
 */
#pragma once

#include "base/log.h"
#include "ca/ca.h"
#include "config/accounts.h"
#include "config/arena.h"
#include "dns/settings.h"
#include "http/url.h"
#include "net/listener.h"
#include "pool/limits.h"
#include "tls/context.h"

enum retry_policy {
    RETRY_NEVER,
    RETRY_SAFE,
    RETRY_IDEMPOTENT,
    RETRY_KEYED,
    RETRY_ALWAYS,
};

enum abandoned_writes {
    ABANDONED_AUTO,
    ABANDONED_SEND,
    ABANDONED_DROP,
};

enum scheme_policy {
    SCHEME_KEEP,
    SCHEME_HTTPS,
};

enum http_version {
    HTTP_VERSION_1_1,
    HTTP_VERSION_MIRROR,
    HTTP_VERSION_AUTO,
    HTTP_VERSION_2,
};

enum intercept_policy {
    INTERCEPT_OFF,
    INTERCEPT_ON,
    INTERCEPT_ALWAYS,
};

enum parent_kind {
    PARENT_HTTP,
    PARENT_HTTPS,
    PARENT_SOCKS5,
};

struct parent_proxy {
    enum parent_kind kind;
    struct endpoint endpoint;
    char *authorization; /* "Basic ...", the login message of SOCKS, or NULL; a secret */
};

struct validation_request {
    char *method; /* GET, HEAD or OPTIONS */
    char *path;
};

struct route_settings {
    struct pool_limits pool;
    duration_t connect_timeout;
    duration_t response_timeout;
    duration_t tunnel_timeout;
    struct validation_request *validate_request;
    duration_t validate_timeout;
    enum retry_policy retry;
    unsigned eject_after;
    enum abandoned_writes abandoned_writes;
    duration_t tcp_keepalive;
    enum scheme_policy scheme;
    bool rewrite_to_http;
    bool keep_host;
    enum http_version http_version;
    struct parent_proxy *parent;
    char *parent_ca_file;
    struct tls_context *parent_tls_context; /* NULL unless the parent is https:// */
    enum intercept_policy intercept;
    bool deny;
    struct account_list users;
    bool wire_log;
    struct tls_settings tls;
    char *tls_server_name;           /* NULL for the route's host */
    struct tls_context *tls_context; /* never NULL; one for all rules with the same identity */
};

struct listen_list {
    struct listen_address *addresses;
    size_t count;
};

/* One pattern of a rule. A user whom the rule leaves out goes on to `next`. */
struct rule_match {
    const struct rule *rule;
    const struct endpoint *pattern;
    const struct rule_match *next; /* the very same pattern in a later rule, or NULL */
};

struct rule {
    char *name;          /* unique among all rules; "defaults" for what no rule matches */
    const char *drop_in; /* the included file that holds it, as one line of UTF-8; else NULL */
    unsigned line;       /* where it starts, there or in the main file */
    /* The host is a name, an address, a network, "*.SUFFIX" or "*"; port 0 is every port. */
    struct endpoint *matches;
    size_t match_count;
    struct rule_match *links;    /* one for each of `matches` */
    struct listen_list listen;   /* if any, there is one match, and it names one host */
    struct endpoint *connect_to; /* NULL for none; port 0 keeps the route's port */
    size_t connect_to_count;
    struct route_settings settings;
};

struct limits {
    unsigned max_total;
    unsigned max_clients;
    size_t max_header_size; /* at most 1 MiB */
    size_t max_buffered;    /* SIZE_MAX for `off` */
    duration_t client_head_timeout;
    duration_t client_idle_timeout;
    duration_t client_stall_timeout;
    unsigned tls_threads; /* or TLS_THREADS_AUTO */
};

struct port_range {
    uint16_t first, last;
};

#define CAPTURE_LISTENERS 2

struct capture_settings {
    struct account_list users, groups;
    struct port_range *ports;
    size_t port_count;
    struct network *except;
    size_t except_count;
    uint16_t port;
    struct listen_list listen; /* that port on 127.0.0.1 and then ::1; empty if capture is off */
};

/* Something in the file that is allowed, but can't be what its author meant. */
struct config_warning {
    struct config_warning *next;
    char text[]; /* "FILE:LINE:COLUMN: cause" */
};

struct config {
    unsigned references;
    char *path; /* NULL for the built-in defaults */

    struct listen_list listen;
    struct listen_address *admin;
    struct socket_access socket_access;
    bool via;
    duration_t shutdown_timeout;
    char *state_dir; /* NULL if off */
    enum log_level log_level;
    char *access_log; /* "stderr", or an absolute path */
    struct dns_settings dns;
    struct limits limits;
    struct capture_settings capture;
    struct ca *ca; /* not NULL if any rule intercepts */

    struct rule defaults;
    struct rule *rules; /* those of the drop-ins come first */
    size_t rule_count;
    bool limits_users; /* any rule does, or the defaults */

    struct config_warning *warnings;

    /* The rest is for this folder alone. */
    char **includes; /* absolute patterns */
    size_t include_count;
    struct account socket_group;
    struct network *allow;
    size_t allow_count;
    struct port_range *connect_ports;
    size_t connect_port_count;
    char *ca_cert_file, *ca_key_file;
    struct rule_index *index;
    struct origin *origins;
    struct tls_contexts *tls_contexts;
    struct arena arena;
};

struct config_source {
    const char *path; /* NULL for the built-in defaults */
    /* From the command line, in place of the file's; NULL where not given. */
    const char *const *listen; /* ends with NULL */
    const char *admin;
    const char *log_level;
};

/* NULL on any fault, with "FILE:LINE:COLUMN: cause" as the problem. */
struct config *config_load(const struct config_source *, struct problem *);

/*
 * The three steps of config_load(), for a reload. The second is needed only if
 * config_has_accounts(). It may wait for the network, and may run on any thread, one at a time.
 * The third shares the TLS contexts of `previous` where nothing changed; that may be NULL.
 */
struct config *config_read(const struct config_source *, struct problem *);
bool config_look_up_accounts(struct config *, struct problem *);
bool config_load_credentials(struct config *, const struct config *previous, struct problem *);
bool config_has_accounts(const struct config *);

/* For tests and fuzzers: loads from memory and opens no file, so has no CA or TLS contexts. */
struct config *config_parse(struct slice yaml, struct problem *);

/* Reads `admin` alone, so that secrets and variables elsewhere needn't be at hand. Off fails. */
bool config_load_admin(const char *path, struct listen_address *, struct problem *);

/* The same for `capture`. The rest of the snapshot has the defaults, and matches nothing. */
struct config *config_load_capture(const char *path, struct problem *);

/* False for a pipe, which would block or read as an empty file. `path` may be NULL. */
bool config_check_rereadable(const char *path, struct problem *);

/* The system's file if it exists, else NULL. */
const char *config_default_path(void);

struct config *config_ref(struct config *);
/* NULL is ignored. */
void config_unref(struct config *);

/* The first rule that matches what the app asked for, or the defaults. Never scans the rules. */
const struct rule *config_match(const struct config *, const struct endpoint *asked);

/* How that rule matches. NULL for the defaults. */
const struct rule_match *config_first_match(const struct config *, const struct endpoint *asked);
/* Whether `rule` gets what is asked from any user. */
bool config_leads_to(const struct config *, const struct endpoint *asked, const struct rule *rule);

/* The rule of this name, the defaults included, or NULL. Never scans the rules. */
const struct rule *config_rule_named(const struct config *, const char *name);

bool config_allows_client(const struct config *, const union address *);
bool config_allows_connect_port(const struct config *, uint16_t port);

/* Where requests go: the scheme, host and port of a route. */
struct destination {
    bool https;
    struct endpoint endpoint;
};

/* HOST, with :PORT unless that is the scheme's own: what a Host field says. */
const char *destination_authority(const struct destination *, char text[ENDPOINT_TEXT_SIZE]);

/* Where a request for `asked` goes under this rule, once `scheme` has had its say. */
void rule_destination(const struct rule *, bool https, const struct endpoint *asked,
                      struct destination *);

/* Where connections to a destination lead, by entry `index` of `connect_to` if there is any. */
struct endpoint rule_target(const struct rule *, size_t index, const struct destination *);

/* Where match `index` leads for `listen` and `min_idle`. False for a wildcard. */
bool rule_fixed_destination(const struct rule *, size_t index, struct destination *);

/* Whether `users` keeps anybody out. */
bool rule_limits_users(const struct rule *);

/* Whether a match gives this very host, not a wildcard that covers it. */
bool rule_names_host(const struct rule *, const char *host);

/* The settings in canonical form with secrets masked, as a new jansson object. */
struct json_t *config_to_json(const struct config *);
/* The same in pieces: all but `upstreams`, and one item of that. */
struct json_t *config_to_json_without_rules(const struct config *);
struct json_t *rule_to_json(const struct rule *);

/*
 * The settings that a rule gives its routes, as a new jansson array of {"key", "value"}. Those that
 * the file sets also have "line" and "rule", which is this rule's name or "defaults", and "file"
 * if that is a drop-in.
 */
struct json_t *config_explain(const struct config *, const struct rule *);
