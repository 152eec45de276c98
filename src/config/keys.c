#include "config/keys.h"

#include "config/config.h"

#define IN_CONFIG(member) offsetof(struct config, member)
#define IN_RULE(member) offsetof(struct rule, member)

/* Each ends with `initial`, and then with any more fields. */
#define VALUE(name_, type_, offset_, ...)                                              \
    {                                                                                  \
        .name = (name_), .type = &(type_), .offset = (offset_), .initial = __VA_ARGS__ \
    }
#define OPTIONAL(name_, type_, offset_, ...) \
    VALUE(name_, type_, offset_, __VA_ARGS__, .shape = KEY_OPTIONAL)
#define LIST(name_, type_, offset_, count_offset_, ...) \
    VALUE(name_, type_, offset_, __VA_ARGS__, .shape = KEY_LIST, .count_offset = (count_offset_))
#define PROTECTS .protects = true
#define SECTION(name_, keys_)                                  \
    {                                                          \
        .name = (name_), .shape = KEY_SECTION, .keys = (keys_) \
    }

#define IN_ROUTE(member) IN_RULE(settings.member)
#define IN_POOL(member) IN_RULE(settings.pool.member)
#define RULE_ONLY_KEYS 4

static const struct key tls_keys[] = {
    VALUE("verify", boolean_type, IN_ROUTE(tls.verify), "true", PROTECTS),
    VALUE("ca_file", path_type, IN_ROUTE(tls.ca_file), NULL, PROTECTS),
    VALUE("cert_file", path_type, IN_ROUTE(tls.cert_file), NULL, PROTECTS),
    VALUE("key_file", path_type, IN_ROUTE(tls.key_file), NULL, PROTECTS),
    VALUE("server_name", server_name_type, IN_ROUTE(tls_server_name), NULL, PROTECTS),
    VALUE("min_version", tls_version_type, IN_ROUTE(tls.min_version), "system", PROTECTS),
    VALUE("legacy", boolean_type, IN_ROUTE(tls.legacy), "false", PROTECTS),
    {0},
};

static const struct key rule_keys[] = {
    LIST("match", match_or_network_type, IN_RULE(matches), IN_RULE(match_count), NULL),
    VALUE("name", rule_name_type, IN_RULE(name), NULL),
    LIST("listen", listener_type, IN_RULE(listen.addresses), IN_RULE(listen.count), NULL),
    {.name = "connect_to",
     .shape = KEY_LIST,
     .prints_one_alone = true,
     PROTECTS,
     .type = &endpoint_type,
     .offset = IN_RULE(connect_to),
     .count_offset = IN_RULE(connect_to_count)},

    [RULE_ONLY_KEYS] = VALUE("max_per_route", limit_type, IN_POOL(max_per_route), "4096"),
    VALUE("max_pending", limit_or_zero_type, IN_POOL(max_pending), "off"),
    VALUE("max_connecting", limit_type, IN_POOL(max_connecting), "off"),
    VALUE("lease_timeout", timeout_type, IN_POOL(lease_timeout), "30s"),
    VALUE("connect_timeout", timeout_type, IN_ROUTE(connect_timeout), "10s"),
    VALUE("response_timeout", timeout_type, IN_ROUTE(response_timeout), "off"),
    VALUE("tunnel_timeout", timeout_type, IN_ROUTE(tunnel_timeout), "off"),
    VALUE("ttl", timeout_or_zero_type, IN_POOL(ttl), "10m"),
    VALUE("idle_timeout", timeout_type, IN_POOL(idle_timeout), "5m"),
    VALUE("validate_after_inactivity", timeout_or_zero_type, IN_POOL(validate_after_inactivity),
          "2s"),
    OPTIONAL("validate_request", validation_type, IN_ROUTE(validate_request), "off"),
    VALUE("validate_timeout", timeout_type, IN_ROUTE(validate_timeout), "1s"),
    VALUE("learn_idle_timeout", boolean_type, IN_POOL(learn_idle_timeout), "true"),
    VALUE("max_requests", limit_type, IN_POOL(max_requests), "off"),
    VALUE("min_idle", count_type, IN_POOL(min_idle), "0"),
    VALUE("reuse_order", reuse_order_type, IN_POOL(reuse_order), "lifo"),
    VALUE("retry", retry_type, IN_ROUTE(retry), "safe", PROTECTS),
    VALUE("abandoned_writes", abandoned_writes_type, IN_ROUTE(abandoned_writes), "auto", PROTECTS),
    VALUE("eject_after", limit_type, IN_ROUTE(eject_after), "5"),
    VALUE("tcp_keepalive", tcp_keepalive_type, IN_ROUTE(tcp_keepalive), "30s"),
    VALUE("scheme", scheme_type, IN_ROUTE(scheme), "keep", PROTECTS),
    VALUE("rewrite_to_http", boolean_type, IN_ROUTE(rewrite_to_http), "false"),
    VALUE("keep_host", boolean_type, IN_ROUTE(keep_host), "false", PROTECTS),
    VALUE("http_version", http_version_type, IN_ROUTE(http_version), "mirror"),
    OPTIONAL("parent", parent_type, IN_ROUTE(parent), "off", PROTECTS),
    VALUE("parent_ca_file", path_type, IN_ROUTE(parent_ca_file), NULL, PROTECTS),
    VALUE("intercept", intercept_type, IN_ROUTE(intercept), "false"),
    VALUE("deny", boolean_type, IN_ROUTE(deny), "false", PROTECTS),
    LIST("users", allowed_user_type, IN_ROUTE(users.items), IN_ROUTE(users.count), "any", PROTECTS),
    VALUE("wire_log", boolean_type, IN_ROUTE(wire_log), "false", PROTECTS),
    {.name = "tls", .shape = KEY_SECTION, .keys = tls_keys, PROTECTS},
    {0},
};
_Static_assert(COUNT_OF(rule_keys) <= MAX_KEYS_IN_SECTION, "the largest section must fit");

const struct key *const route_keys = &rule_keys[RULE_ONLY_KEYS];

static const struct key log_keys[] = {
    VALUE("level", log_level_type, IN_CONFIG(log_level), "info"),
    VALUE("access", access_log_type, IN_CONFIG(access_log), "off"),
    {0},
};

static const struct key host_keys[] = {
    LIST("hosts", ip_type, offsetof(struct static_host, addresses),
         offsetof(struct static_host, address_count), NULL),
    {0},
};

static const struct key dns_keys[] = {
    LIST("servers", dns_server_type, IN_CONFIG(dns.servers), IN_CONFIG(dns.server_count), NULL),
    {.name = "hosts", .shape = KEY_HOSTS, .offset = IN_CONFIG(dns), .keys = host_keys},
    {0},
};

static const struct key limit_keys[] = {
    VALUE("max_total", limit_type, IN_CONFIG(limits.max_total), "8192"),
    VALUE("max_clients", limit_type, IN_CONFIG(limits.max_clients), "16384"),
    VALUE("max_header_size", header_size_type, IN_CONFIG(limits.max_header_size), "64KiB"),
    VALUE("max_buffered", budget_type, IN_CONFIG(limits.max_buffered), "128MiB"),
    VALUE("client_head_timeout", timeout_type, IN_CONFIG(limits.client_head_timeout), "60s"),
    VALUE("client_idle_timeout", timeout_type, IN_CONFIG(limits.client_idle_timeout), "5m"),
    VALUE("client_stall_timeout", timeout_type, IN_CONFIG(limits.client_stall_timeout), "off"),
    VALUE("tls_threads", threads_type, IN_CONFIG(limits.tls_threads), "auto"),
    {0},
};

static const struct key ca_keys[] = {
    VALUE("cert_file", path_type, IN_CONFIG(ca_cert_file), NULL),
    VALUE("key_file", path_type, IN_CONFIG(ca_key_file), NULL),
    {0},
};

#define IN_CAPTURE(member) IN_CONFIG(capture.member)

static const struct key capture_keys[] = {
    LIST("users", captured_user_type, IN_CAPTURE(users.items), IN_CAPTURE(users.count), NULL),
    LIST("groups", captured_group_type, IN_CAPTURE(groups.items), IN_CAPTURE(groups.count), NULL),
    LIST("ports", port_range_type, IN_CAPTURE(ports), IN_CAPTURE(port_count), "[80, 443]",
         PROTECTS),
    LIST("except", network_type, IN_CAPTURE(except), IN_CAPTURE(except_count), NULL, PROTECTS),
    VALUE("port", port_type, IN_CAPTURE(port), "3182"),
    {0},
};

const struct key config_keys[] = {
    LIST("listen", listener_type, IN_CONFIG(listen.addresses), IN_CONFIG(listen.count),
         "127.0.0.1:3180", PROTECTS),
    OPTIONAL("admin", listener_type, IN_CONFIG(admin), "127.0.0.1:3181", PROTECTS),
    LIST("allow", network_type, IN_CONFIG(allow), IN_CONFIG(allow_count), "[127.0.0.0/8, '::1']",
         PROTECTS),
    VALUE("socket_mode", file_mode_type, IN_CONFIG(socket_access.mode), "0660", PROTECTS),
    VALUE("socket_group", group_type, IN_CONFIG(socket_group), "off"),
    LIST("connect_ports", port_range_type, IN_CONFIG(connect_ports), IN_CONFIG(connect_port_count),
         "443", PROTECTS),
    VALUE("via", boolean_type, IN_CONFIG(via), "false"),
    VALUE("shutdown_timeout", timeout_type, IN_CONFIG(shutdown_timeout), "30s"),
    VALUE("state_dir", path_type, IN_CONFIG(state_dir), NULL), /* see read_initial_values() */
    SECTION("log", log_keys),
    SECTION("dns", dns_keys),
    SECTION("limits", limit_keys),
    SECTION("ca", ca_keys),
    SECTION("capture", capture_keys),
    LIST("include", path_type, IN_CONFIG(includes), IN_CONFIG(include_count), NULL),
    {.name = "defaults",
     .shape = KEY_SECTION,
     .offset = IN_CONFIG(defaults),
     .keys = &rule_keys[RULE_ONLY_KEYS]},
    {.name = "upstreams", .shape = KEY_RULES, .keys = rule_keys},
    {0},
};
