#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/config.h"
#include "config/quantity.h"

/* Last, because it makes a macro of fail(). */
#include <cmocka.h>

static struct config *parse(const char *yaml)
{
    struct problem problem;
    struct config *config = config_parse(slice_of(yaml), &problem);
    if (!config)
        fail_msg("%s\nwas refused: %s", yaml, problem.text);
    return must_exist(config);
}

static void assert_refused(const char *yaml, const char *expected)
{
    struct problem problem = {"nothing"};
    if (config_parse(slice_of(yaml), &problem) || !strstr(problem.text, expected))
        fail_msg("%.200s\nexpected \"%s\", got: %s", yaml, expected, problem.text);
}

static char *canonical(const char *yaml)
{
    struct config *config = parse(yaml);
    json_t *json = config_to_json(config);
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    config_unref(config);
    return text;
}

static void assert_same_meaning(const char *a, const char *b)
{
    char *left = canonical(a);
    char *right = canonical(b);
    assert_string_equal(left, right);
    free(left);
    free(right);
}

static struct endpoint endpoint_of(const char *text)
{
    struct endpoint endpoint;
    assert_null(endpoint_parse(&endpoint, slice_of(text)));
    return endpoint;
}

static const char *rule_for(const struct config *config, const char *asked)
{
    struct endpoint endpoint = endpoint_of(asked);
    return config_match(config, &endpoint)->name;
}

static void an_empty_file_has_the_defaults(void **state)
{
    (void)state;
    struct config *config = parse("");
    const struct route_settings *settings = &config->defaults.settings;
    assert_int_equal(address_port(&config->listen.addresses[0].ip), 3180);
    assert_int_equal(address_port(&config->admin->ip), 3181);
    assert_int_equal(config->socket_access.mode, 0660);
    assert_int_equal(config->socket_access.group, (gid_t)-1);
    assert_int_equal(config->limits.max_header_size, 64 * KIB);
    assert_int_equal(settings->pool.max_requests, UNLIMITED);
    assert_int_equal(settings->pool.idle_timeout, 5 * MINUTE);
    assert_int_equal(settings->retry, RETRY_SAFE);
    assert_true(settings->tls.verify);
    assert_null(settings->parent);
    assert_null(config->access_log);
    assert_null(config->warnings);
    config_unref(config);
}

static void equal_meanings_print_alike(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        {"", "# nothing\n"},
        {"", "{upstreams: {}, dns: {hosts: []}, log: []}"},
        {"", "---\nlog:\nvia: ~\ndefaults: {ttl: null}\nupstreams:\n-\n...\n---\n"},
        {"via: on\n", "\xef\xbb\xbfVIA: Yes\r\n"},
        {"listen: 80", "listen: ['LOCALHOST:80']"},
        {"listen: 'unix:/a/b'", "listen: UNIX:./a/b"},
        {"admin: off", "admin: false"},
        {"allow: 10.0.0.0/8", "allow: [10.1.2.3/8]"},
        {"socket_mode: 0600", "socket_mode: 0o600"},
        {"connect_ports: any", "connect_ports: [1-65535]"},
        {"log: {level: warn, access: stderr}", "log: {level: WARNING, access: /dev/stderr}"},
        {"dns: {servers: '::1'}", "dns: {servers: ['[0::1]:53']}"},
        {"dns: {hosts: {a: 1.1.1.1, b: 2.2.2.2}}", "dns: {hosts: {B.: [2.2.2.2], A: 1.1.1.1}}"},
        {"limits: {max_header_size: 8192}", "limits: {max_header_size: 8 kB}"},
        {"limits: {max_total: 10000}", "Limits: {MAX-TOTAL: 10_000}"},
        {"defaults: {max_per_route: 5}", "defaults: {maxPerRoute: ' 5 '}"},
        {"defaults: {ttl: 90s}", "defaults:\n  ttl: >\n    1.5 Min\n"},
        {"defaults: {retry: never}", "defaults: {retry: no}"},
        {"defaults: {http_version: 2}", "defaults: {http_version: 2.0}"},
        {"defaults: {validate_request: HEAD /a}", "defaults: {validate_request: /a}"},
        {"defaults: {parent: 'http://p:1'}", "defaults: {parent: 'HTTP://P:1/'}"},
        {"defaults: {parent: 'socks5://p:1'}", "defaults: {parent: 'socks5h://p:1'}"},
        {"upstreams: [match: 10.0.0.0/8]", "upstreams: [match: '::ffff:10.1.2.3/104']"},
        {"upstreams: [match: 10.0.0.1]", "upstreams: [match: 10.0.0.1/32]"},
        {"upstreams: [match: 'fd00::/8']", "upstreams: [match: 'FD12:0::1/8']"},
        {"defaults: {tls: {min_version: 1.3}}", "defaults: {tls: {min_version: TLSv1.3}}"},
        {"upstreams: [match: a.b]", "upstreams: [{match: [A.B.], name: a.b}]"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_same_meaning(pairs[i][0], pairs[i][1]);
}

static void the_canonical_form_reads_back(void **state)
{
    (void)state;
    const char *yaml = "listen: [1, '[::1]:2', 'unix:s']\nadmin: off\nconnect_ports: [1, 5-9]\n"
                       "dns: {hosts: {a: [1.1.1.1, '::2']}}\ndefaults: {ttl: 1d1ms, min_idle: 1}\n"
                       "upstreams: [{match: ['*.a:1', '::1'], connect_to: b, ttl: off}]";
    char *printed = canonical(yaml);
    assert_same_meaning(yaml, printed);
    free(printed);
}

static void faults_are_named_with_their_place(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"log:\n\tlevel: info", ":2:1: invalid YAML"},
        {"log:\n\tlevel: info", "has a tab"},
        {"listen: [::1]:3180", "IPv6 address in quotes"},
        {"listen:\n- [::1]:3180", "IPv6 address in quotes"},
        {"allow: [::1]", "IPv6 address in quotes"},
        {"upstreams:\n- match: *.example.com", "wildcard in quotes"},
        {"listen: [${A}]", "variable in quotes"},
        {"log:\n  level: info\n access: off", "check the indentation"},
        {"via: 'on\n\n", "from line 1"},
        {"\n# caf\xe9 au lait", ":2:7: invalid trailing UTF-8 octet; save the file"},
        {"via:\xc2\xa0on\n\nlog:", ":1:5: a no-break space"},
        {"log:\n\xc2\xa0 level: info", "no-break space"},
        {"via: \xe2\x80\x9con\xe2\x80\x9d", "(not plain ASCII) is not true or false"},
        {"```yaml\nvia: on\n```", "Markdown fence"},
        {"via:on", "a colon and a space"},
        {"via: on\n---\nvia: off", ":2:1: a second document"},
        {"via: !env X", "tag \"!env\" is not supported"},
        {"via: *nothing", "no anchor"},
        {"x-a: &a [*a]", "no anchor"},
        {"via: \"a\\0b\"", "NUL"},
        {"via: on\nVIA: on", ":2:1: duplicate key \"VIA\"; the first is on line 1"},
        {"dns: {hosts: {a: 1.1.1.1, A: 1.1.1.2}}", "duplicate key \"A\""},
        {"defaults: {<<: 1}", "<< takes a map"},
        {"defaults:\n  max_per_rout: 1",
         ":2:3: unknown key \"max_per_rout\"; did you mean max_per_"},
        {"upstream: []", "did you mean upstreams?"},
        {"ttl: 1s", "belongs under defaults"},
        {"log.level: info", "belongs under log"},
        {"defaults: {ca_file: a}", "belongs under tls"},
        {"defaults: {match: a}", "belongs in a rule"},
        {"log: {via: on}", "belongs at the top level"},
        {"log: debug", "log takes keys and values"},
        {"via: [on]", "via takes one value, not a list"},
        {"via: flase", ":1:6: via: \"flase\" is not true or false"},
        {"via: ''", "the value is empty"},
        {"listen: 70000", "not between 1 and 65535"},
        {"listen: 1, 2", "a list is written"},
        {"allow: 10.0.0.0/33", "not an address"},
        {"socket_mode: 432", "octal"},
        {"socket_group: no-such-group", "there is no group"},
        {"connect_ports: [0]", "not a port"},
        {"log: {access: true}", "off, stderr or a path"},
        {"dns: {hosts: {a: b}}", "not an IP address"},
        {"dns: {hosts: {a: []}}", "a has no address"},
        {"limits: {max_total: 0}", "write off"},
        {"limits: {max_total: -1}", "not a whole number"},
        {"limits: {max_total: 1.024}", "not a whole number"},
        {"limits: {max_total: 99999999999999999999999}", "more than"},
        {"limits: {max_header_size: 2MiB}", "not between"},
        {"defaults: {ttl: 30}", "30s for seconds or 30ms for milliseconds"},
        {"defaults: {lease_timeout: 0s}", "write off"},
        {"defaults: {tcp_keepalive: 10ms}", "between 1s and 9h"},
        {"defaults: {retry: twice}", "not one of never, safe, idempotent, keyed, always"},
        {"defaults: {validate_request: POST /pay}", "HEAD, GET or OPTIONS"},
        {"defaults: {validate_request: \"GET /\\r\\nA: b\"}", "control character"},
        {"defaults: {parent: 'socks4://p:1'}", "only http://, https:// and socks5://"},
        {"defaults: {parent: 'socks5://u@p:1'}", "a user and a password"},
        {"defaults: {parent: 'socks5://u:%00@p:1'}", "no NUL"},
        {"defaults: {parent: 'http://p'}", "the port is missing"},
        {"defaults: {tls: {ca_file: ~/a}}", "${HOME}"},
        {"upstreams: {match: a}", "a list of rules"},
        {"upstreams: [a]", "- match: HOST"},
        {"upstreams:\n- ttl: 1s", ":2:3: the rule has no match"},
        {"upstreams: [match: 'https://a']", "no scheme"},
        {"upstreams: [match: 10.0.0.0/33]", "a network such as"},
        {"upstreams: [match: '10.0.0.0/8:443']", "every port"},
        {"upstreams: [{match: 10.0.0.0/8, listen: 1}]", "one host"},
        {"upstreams: [{match: a, connect_to: 10.0.0.0/8}]", "prefix length"},
        {"upstreams: [match: .a.b]", "for subdomains"},
        {"upstreams: [match: 'a.*']", "the star stands alone"},
        {"upstreams: [match: '*.0.0.1']", "names, not addresses"},
        {"upstreams: [{match: a, connect_to: 8443}]", "the host is missing"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void contradictions_are_refused_where_they_arise(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"defaults:\n  max_per_route: 2\n  min_idle: 3", ":3:13: min_idle (3) is above max_per_"},
        {"defaults: {min_idle: 3}\nupstreams:\n- match: a\n  max_per_route: 2", ":4:18: min_idle"},
        {"limits: {max_total: 2}\ndefaults: {min_idle: 3}", ":2:22: min_idle (3) is above limits"},
        {"defaults: {min_idle: 1, ttl: 0}", "ttl 0"},
        {"defaults:\n  tls:\n    cert_file: a", ":3:16: cert_file needs key_file"},
        {"ca: {key_file: a}", "key_file needs cert_file"},
        {"upstreams:\n- match: a\n  intercept: true", ":3:14: intercept needs ca"},
        {"upstreams:\n- match: '*.a'\n  listen: 1", ":3:11: listen leads to one host"},
        {"upstreams: [{match: [a, b], listen: 1}]", "can't be a list"},
        {"listen:\n- 1\n- localhost:1", ":3:3: listen 127.0.0.1:1 clashes"},
        {"listen: [0.0.0.0:1, 1]", "clashes with listen 0.0.0.0:1"},
        {"listen: 3181", ":1:9: admin 127.0.0.1:3181 clashes"},
        {"upstreams: [{match: a, listen: 3180}]", "clashes"},
        {"listen: []", "listen is empty"},
        {"upstreams:\n- {match: a, name: n}\n- {match: b, name: n}", "the rule on line 2"},
        {"upstreams: [{match: a, name: defaults}]", "is kept for"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void settings_without_effect_draw_a_warning(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"upstreams:\n- match: '*.a'\n- match: '*.b.a'", ":3:10: *.b.a never gets this far"},
        {"upstreams: [{match: a, rewrite_to_http: on}]", "without scheme: https"},
        {"upstreams: [{match: a, validate_request: /, validate_after_inactivity: off}]", "never"},
        {"upstreams: [{match: a, listen: 1, deny: on}]", "refused by deny"},
        {"listen: 0.0.0.0:1", "allow admits only loopback"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct config *config = parse(cases[i][0]);
        assert_non_null(strstr(config->warnings ? config->warnings->text : "", cases[i][1]));
        config_unref(config);
    }
    struct config *config = parse("upstreams: [match: 'a:1', match: a, match: '*']");
    assert_null(config->warnings);
    config_unref(config);
}

static void own_keys_win_over_merged_ones_and_earlier_merges_over_later(void **state)
{
    (void)state;
    assert_same_meaning("x-a: &a {ttl: 1s, max_requests: 1}\n"
                        "x-b: &b {<<: *a, maxRequests: 2, min_idle: 2}\n"
                        "defaults: {TTL: 3s, <<: [*b, *a, {min_idle: 4, retry: keyed}]}",
                        "defaults: {ttl: 3s, max_requests: 2, min_idle: 2, retry: keyed}");
}

static void a_rule_inherits_what_it_does_not_set(void **state)
{
    (void)state;
    struct config *config =
        parse("upstreams: [{match: a, ttl: , parent: off, tls: {ca_file: off}}]\n"
              "defaults: {ttl: 1s, parent: 'p:1', tls: {verify: no, ca_file: c}}");
    const struct route_settings *settings = &config->rules[0].settings;
    assert_int_equal(settings->pool.ttl, SECOND);
    assert_false(settings->tls.verify);
    assert_null(settings->tls.ca_file);
    assert_null(settings->parent);
    assert_string_equal(config->defaults.settings.tls.ca_file, "/c");
    config_unref(config);
}

static void variables_come_from_the_environment(void **state)
{
    (void)state;
    setenv("KW_NAME", "${KW_UNSET} b", true);
    unsetenv("KW_UNSET");
    struct config *config = parse("upstreams:\n- match: a\n  name: ${KW_NAME}$${c}${KW_UNSET:-d}$");
    assert_string_equal(config->rules[0].name, "${KW_UNSET} b${c}d$");
    config_unref(config);
    assert_refused("via: ${KW_UNSET}", ":1:6: via: the environment variable KW_UNSET is not set");
    assert_refused("via: ${KW_NAME:-${KW_NAME}}", "another variable");
    assert_refused("via: ${KW_NAME", "a variable is ${NAME}");
}

static void passwords_are_decoded_and_never_shown(void **state)
{
    (void)state;
    const char *yaml = "defaults: {parent: 'http://u:s%33cr@t/+@p:1', validate_request: '/?s3cr'}";
    struct config *config = parse(yaml);
    assert_string_equal(config->defaults.settings.parent->authorization, "Basic dTpzM2NyQHQvKw==");
    config_unref(config);
    char *printed = canonical(yaml);
    assert_null(strstr(printed, "cr"));
    assert_null(strstr(printed, "dTpz"));
    free(printed);

    static const char *const mistakes[] = {
        "defaults: {parent: 'http://u:s3cr@p:x'}",
        "defaults: {parent: 'ftp://u:s3cr@p:1'}",
        "defaults: {parent: 'http://u:s3cr'}",
        "defaults: {'parent:http://u:s3cr@p:1': }",
        "defaults: parent:http://u:s3cr@p:1",
        "upstreams: [match: 'u:s3cr@a']",
        "listen: http://u:s3cr@p:1",
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        struct problem problem;
        assert_null(config_parse(slice_of(mistakes[i]), &problem));
        assert_null(strstr(problem.text, "s3cr"));
    }
}

static void assert_repetition_refused(const char *start, const char *piece, size_t count,
                                      const char *expected)
{
    struct buf yaml = {0};
    buf_append(&yaml, slice_of(start));
    while (count--)
        buf_append(&yaml, slice_of(piece));
    buf_printf(&yaml, "%c", '\0');
    assert_refused(buf_slice(&yaml).ptr, expected);
    buf_clear(&yaml);
}

static void input_past_a_limit_is_refused(void **state)
{
    (void)state;
    assert_repetition_refused("", "########", MIB, "limit of 4 MiB");
    assert_repetition_refused("x-a: ", "[", 100000, "32 levels");
    assert_repetition_refused("via: ", "a", 4097, "longer than 4096");
    assert_repetition_refused("upstreams:\n", "-\n", 50001, "more than 50000 rules");
    assert_repetition_refused("x-a: &a [0]\n", "x-b: &b [*a, *a]\nx-a: &a [*b, *b]\n", 40,
                              "limit of 16 MiB");
    assert_repetition_refused("x-a: &a {k: 0}\n",
                              "x-b: &b {<<: [*a, *a]}\nx-a: &a {<<: [*b, *b]}\n", 40,
                              "limit of 16 MiB");
}

static void durations_are_read_and_written(void **state)
{
    (void)state;
    static const char *const good[][2] = {
        {"0", "0"},         {"0.0s", "0"},    {"500ms", "500ms"}, {".5s", "500ms"},
        {"1.5s", "1500ms"}, {"5 min", "5m"},  {"1h30m", "1h30m"}, {"1 hour 2 SECS", "1h2s"},
        {"86400s", "1d"},   {"365d", "365d"}, {"0.07s", "70ms"},
    };
    static const char *const bad[] = {"",      "s",    "5",    "-5s",    "1,5s", "1.2.3s",
                                      "1e3s",  "0x1s", "1s1h", "1s1s",   "1m30", "366d",
                                      "0.1ms", "infs", "1:30", "5 weeks"};
    struct problem problem;
    duration_t duration;
    char text[QUANTITY_TEXT_SIZE];
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(duration_parse(&duration, good[i][0], &problem));
        assert_string_equal(duration_format(duration, text), good[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(duration_parse(&duration, bad[i], &problem));
}

static void rules_are_matched_in_order_and_named_uniquely(void **state)
{
    (void)state;
    struct config *config = parse("upstreams: [match: 'a.b:1', match: '*.b', match: ['a.b:1', c],"
                                  " {match: '::1', name: c}, match: c, match: '*:2']");
    assert_string_equal(rule_for(config, "A.B:1"), "a.b:1");
    assert_string_equal(rule_for(config, "x.a.b:2"), "*.b");
    assert_string_equal(rule_for(config, "c:2"), "a.b:1#3");
    assert_string_equal(rule_for(config, "[0::1]:1"), "c");
    assert_string_equal(rule_for(config, "b:2"), "*:2");
    assert_string_equal(rule_for(config, "ab:1"), "defaults");
    assert_ptr_equal(config_rule_named(config, "c#5"), &config->rules[4]);
    assert_ptr_equal(config_rule_named(config, "defaults"), &config->defaults);
    assert_null(config_rule_named(config, "d"));
    config_unref(config);
}

static bool covers(const struct endpoint *match, const struct endpoint *asked)
{
    size_t len = strlen(asked->host);
    size_t suffix = strlen(match->host) - 1;
    bool by_host = match->host[0] == '*'
                       ? len > suffix && strcmp(asked->host + len - suffix, match->host + 1) == 0
                       : strcmp(asked->host, match->host) == 0;
    return by_host && (match->port == 0 || match->port == asked->port);
}

static void append_random_labels(struct buf *out, int count, unsigned *seed)
{
    while (count--)
        buf_printf(out, ".%s", (const char *[]){"a", "b", "ab"}[rand_r(seed) % 3]);
}

static struct config *random_rules(unsigned *seed)
{
    struct buf yaml = {0};
    buf_printf(&yaml, "upstreams:\n");
    for (int i = 0; i < 20; i++) {
        buf_printf(&yaml, "- match: '%s", rand_r(seed) % 2 ? "*" : "a");
        append_random_labels(&yaml, (rand_r(seed) % 11 + 3) / 4, seed);
        buf_printf(&yaml, "%s'\n", (const char *[]){"", ":1", ":2"}[rand_r(seed) % 3]);
    }
    buf_printf(&yaml, "%c", '\0');
    struct config *config = parse(buf_slice(&yaml).ptr);
    buf_clear(&yaml);
    return config;
}

static void the_index_agrees_with_a_scan_of_the_rules(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 100; round++) {
        unsigned seed = round;
        struct config *config = random_rules(&seed);
        for (int i = 0; i < 100; i++) {
            struct buf text = {0};
            append_random_labels(&text, 1 + rand_r(&seed) % 4, &seed);
            buf_printf(&text, ":%d%c", 1 + rand_r(&seed) % 3, '\0');
            struct endpoint asked = endpoint_of(buf_slice(&text).ptr + 1);
            buf_clear(&text);
            const struct rule *expected = &config->defaults;
            for (size_t j = config->rule_count; j-- > 0;)
                expected = covers(config->rules[j].matches, &asked) ? &config->rules[j] : expected;
            assert_ptr_equal(config_match(config, &asked), expected);
        }
        config_unref(config);
    }
}

static void a_match_without_a_port_leads_to_the_usual_one(void **state)
{
    (void)state;
    static const char *const expected[] = {"http://a:80",    "https://b:443", "https://c:443",
                                           "https://d:8443", "https://e:443", "http://f:443"};
    struct config *config =
        parse("ca: {cert_file: c, key_file: k}\n"
              "upstreams: [match: a, {match: b, scheme: https}, {match: 'c:80', scheme: https},"
              " {match: 'd:8443', intercept: on}, {match: e, intercept: on}, match: 'f:443',"
              " match: '*.g']");
    struct destination to;
    char route[ENDPOINT_TEXT_SIZE];
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_true(rule_fixed_destination(&config->rules[i], 0, &to));
        assert_string_equal(endpoint_format(&to.endpoint, scheme_prefix(to.https), route),
                            expected[i]);
    }
    assert_false(rule_fixed_destination(&config->rules[6], 0, &to));
    assert_true(rule_names_host(&config->rules[0], "a"));
    assert_false(rule_names_host(&config->rules[6], "x.g"));
    config_unref(config);
}

static void clients_and_connect_ports_are_guarded(void **state)
{
    (void)state;
    struct config *config = parse("allow: [192.0.2.0/25]\nconnect_ports: [443, 8000-8001]");
    union address client;
    assert_true(address_parse(&client, "192.0.2.127", 1) && config_allows_client(config, &client));
    assert_true(address_parse(&client, "192.0.2.128", 1) && !config_allows_client(config, &client));
    assert_true(config_allows_client(config, &(union address){.local = {AF_UNIX, 1}}));
    assert_true(config_allows_connect_port(config, 8001));
    assert_false(config_allows_connect_port(config, 8002));
    config_unref(config);
}

static struct config *load(const char *yaml, const struct config *previous)
{
    char path[] = "/tmp/keepwarm-test-XXXXXX";
    FILE *file = must_exist(fdopen(mkstemp(path), "w"));
    assert_true(fputs(yaml, file) >= 0 && fclose(file) == 0);
    struct problem problem;
    struct config *config = config_read(&(struct config_source){.path = path}, &problem);
    assert_int_equal(remove(path), 0);
    assert_true(config && config_load_credentials(config, previous, &problem));
    return must_exist(config);
}

static void tls_contexts_are_shared_within_a_file_and_across_a_reload(void **state)
{
    (void)state;
    struct config *first = load("defaults: {tls: {verify: no}}\n"
                                "upstreams: [match: a, {match: b, tls: {min_version: 1.3}}]",
                                NULL);
    struct tls_context *strict = first->rules[1].settings.tls_context;
    assert_ptr_equal(first->rules[0].settings.tls_context, first->defaults.settings.tls_context);
    assert_ptr_not_equal(strict, first->defaults.settings.tls_context);

    struct config *second = load("defaults: {tls: {verify: no, min_version: 1.3}}", first);
    config_unref(first);
    assert_ptr_equal(second->defaults.settings.tls_context, strict);
    assert_int_equal(strict->references, 1);
    config_unref(second);
}

static void the_command_line_replaces_the_file(void **state)
{
    (void)state;
    struct problem problem;
    struct config_source source = {
        .listen = (const char *[]){"1", "unix:/s", NULL}, .admin = "off", .log_level = "DEBUG"};
    struct config *config = must_exist(config_load(&source, &problem));
    assert_int_equal(config->listen.count, 2);
    assert_string_equal(config->listen.addresses[1].path, "/s");
    assert_null(config->admin);
    assert_int_equal(config->log_level, LEVEL_DEBUG);
    config_unref(config);

    assert_null(config_load(&(struct config_source){.admin = "3180"}, &problem));
    assert_non_null(strstr(problem.text, "the command line: admin 127.0.0.1:3180 clashes"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_file_has_the_defaults),
        cmocka_unit_test(equal_meanings_print_alike),
        cmocka_unit_test(the_canonical_form_reads_back),
        cmocka_unit_test(faults_are_named_with_their_place),
        cmocka_unit_test(contradictions_are_refused_where_they_arise),
        cmocka_unit_test(settings_without_effect_draw_a_warning),
        cmocka_unit_test(own_keys_win_over_merged_ones_and_earlier_merges_over_later),
        cmocka_unit_test(a_rule_inherits_what_it_does_not_set),
        cmocka_unit_test(variables_come_from_the_environment),
        cmocka_unit_test(passwords_are_decoded_and_never_shown),
        cmocka_unit_test(input_past_a_limit_is_refused),
        cmocka_unit_test(durations_are_read_and_written),
        cmocka_unit_test(rules_are_matched_in_order_and_named_uniquely),
        cmocka_unit_test(the_index_agrees_with_a_scan_of_the_rules),
        cmocka_unit_test(a_match_without_a_port_leads_to_the_usual_one),
        cmocka_unit_test(clients_and_connect_ports_are_guarded),
        cmocka_unit_test(tls_contexts_are_shared_within_a_file_and_across_a_reload),
        cmocka_unit_test(the_command_line_replaces_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
