/* Booleans, keywords, numbers, names and paths. */
#include <openssl/prov_ssl.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "config/config.h"
#include "config/quantity.h"
#include "config/report.h"
#include "config/values.h"
#include "net/stream.h"

#define MAX_COUNT 1000000000
#define MAX_THREADS 256
#define MIN_HEADER_SIZE 256
#define MAX_RULE_NAME_LEN 300
/* The most that Linux takes is a little over this. */
#define MAX_TCP_KEEPALIVE (9 * HOUR)

static bool is_one_of(const char *text, const char *words)
{
    for (struct slice rest = slice_of(words); rest.len > 0;) {
        if (slice_equal_nocase(slice_split(&rest, ' '), slice_of(text)))
            return true;
    }
    return false;
}

bool means_off(const char *text)
{
    return is_one_of(text, "off false no");
}

static bool means_on(const char *text)
{
    return is_one_of(text, "on true yes");
}

static bool parse_boolean(const struct input *in, void *value)
{
    *(bool *)value = means_on(in->text);
    return means_on(in->text) || means_off(in->text) ||
           fail(in->problem, "%s is not true or false", quote(in->text).text);
}

static json_t *print_boolean(const struct value_type *type, const void *value)
{
    (void)type;
    return json_boolean(*(const bool *)value);
}

const struct value_type boolean_type = {.parse = parse_boolean, .print = print_boolean};

static bool parse_intercept(const struct input *in, void *value)
{
    bool always = is_one_of(in->text, "always");
    *(enum intercept_policy *)value = always               ? INTERCEPT_ALWAYS
                                      : means_on(in->text) ? INTERCEPT_ON
                                                           : INTERCEPT_OFF;
    return always || means_on(in->text) || means_off(in->text) ||
           fail(in->problem, "%s is not true, false or always", quote(in->text).text);
}

static json_t *print_intercept(const struct value_type *type, const void *value)
{
    (void)type;
    enum intercept_policy policy = *(const enum intercept_policy *)value;
    return policy == INTERCEPT_ALWAYS ? json_string("always") : json_boolean(policy);
}

const struct value_type intercept_type = {.parse = parse_intercept, .print = print_intercept};

static const char *canonical_keyword(const struct value_type *type, int value)
{
    const struct keyword *keyword = type->keywords;
    while (keyword->value != value)
        keyword++;
    return keyword->text;
}

static bool parse_keyword(const struct input *in, void *value)
{
    const char *text = means_off(in->text) ? "off" : in->text;
    struct problem choices = {""};
    for (const struct keyword *keyword = in->type->keywords; keyword->text; keyword++) {
        if (strcasecmp(text, keyword->text) == 0) {
            *(int *)value = keyword->value;
            return true;
        }
        if (keyword->text == canonical_keyword(in->type, keyword->value))
            fail(&choices, "%s%s%s", choices.text, *choices.text ? ", " : "", keyword->text);
    }
    return fail(in->problem, "%s is not one of %s", quote(in->text).text, choices.text);
}

static json_t *print_keyword(const struct value_type *type, const void *value)
{
    return json_string(canonical_keyword(type, *(const int *)value));
}

#define KEYWORDS(...)                                           \
    {                                                           \
        .parse = parse_keyword, .print = print_keyword,         \
        .keywords = (const struct keyword[]){__VA_ARGS__, {0}}, \
    }

const struct value_type log_level_type =
    KEYWORDS({"error", LEVEL_ERROR}, {"warn", LEVEL_WARN}, {"info", LEVEL_INFO},
             {"debug", LEVEL_DEBUG}, {"warning", LEVEL_WARN});
const struct value_type reuse_order_type = KEYWORDS({"lifo", REUSE_LIFO}, {"fifo", REUSE_FIFO});
const struct value_type retry_type =
    KEYWORDS({"never", RETRY_NEVER}, {"safe", RETRY_SAFE}, {"idempotent", RETRY_IDEMPOTENT},
             {"keyed", RETRY_KEYED}, {"always", RETRY_ALWAYS}, {"off", RETRY_NEVER});
const struct value_type abandoned_writes_type =
    KEYWORDS({"auto", ABANDONED_AUTO}, {"send", ABANDONED_SEND}, {"drop", ABANDONED_DROP});
const struct value_type scheme_type = KEYWORDS({"keep", SCHEME_KEEP}, {"https", SCHEME_HTTPS});
const struct value_type http_version_type =
    KEYWORDS({"mirror", HTTP_VERSION_MIRROR}, {"1.1", HTTP_VERSION_1_1},
             {"auto", HTTP_VERSION_AUTO}, {"2", HTTP_VERSION_2}, {"HTTP/1.1", HTTP_VERSION_1_1},
             {"2.0", HTTP_VERSION_2}, {"HTTP/2", HTTP_VERSION_2}, {"h2", HTTP_VERSION_2});
const struct value_type tls_version_type =
    KEYWORDS({"system", TLS_SYSTEM_VERSION}, {"1.0", TLS1_VERSION}, {"1.1", TLS1_1_VERSION},
             {"1.2", TLS1_2_VERSION}, {"1.3", TLS1_3_VERSION}, {"TLSv1", TLS1_VERSION},
             {"TLSv1.1", TLS1_1_VERSION}, {"TLSv1.2", TLS1_2_VERSION}, {"TLSv1.3", TLS1_3_VERSION});

/* Digits, which YAML lets an author group with "_". */
static bool parse_whole_number(const struct input *in, unsigned *number)
{
    const char *text = in->text + (in->text[0] == '+');
    if (strspn(text, "0123456789") == 0 || text[strspn(text, "0123456789_")])
        return fail(in->problem, "%s is not a whole number in digits alone, or off",
                    quote(in->text).text);
    uint64_t sum = 0;
    for (; *text && sum <= MAX_COUNT; text++)
        sum = *text == '_' ? sum : sum * 10 + (uint64_t)(*text - '0');
    *number = (unsigned)sum;
    return sum <= MAX_COUNT ||
           fail(in->problem, "%s is more than %d", quote(in->text).text, MAX_COUNT);
}

static bool refuse_zero(const struct input *in)
{
    return fail(in->problem, "0 is not allowed; for no limit, write off");
}

static bool parse_count(const struct input *in, void *value)
{
    *(unsigned *)value = 0;
    return means_off(in->text) || parse_whole_number(in, value);
}

static bool parse_limit(const struct input *in, void *value)
{
    unsigned *limit = value;
    *limit = UNLIMITED;
    if (!means_off(in->text) && !parse_whole_number(in, limit))
        return false;
    return *limit > 0 || in->type->allows_zero || refuse_zero(in);
}

static json_t *print_count(const struct value_type *type, const void *value)
{
    (void)type;
    unsigned count = *(const unsigned *)value;
    return count == UNLIMITED ? json_string("off") : json_integer(count);
}

const struct value_type count_type = {.parse = parse_count, .print = print_count};
const struct value_type limit_type = {.parse = parse_limit, .print = print_count};
const struct value_type limit_or_zero_type = {
    .parse = parse_limit, .print = print_count, .allows_zero = true};

static bool parse_threads(const struct input *in, void *value)
{
    unsigned *threads = value;
    *threads = TLS_THREADS_AUTO;
    return strcasecmp(in->text, "auto") == 0 ||
           (parse_count(in, value) && *threads <= MAX_THREADS) ||
           fail(in->problem, "%s is not auto, or a number from 0 to %d", quote(in->text).text,
                MAX_THREADS);
}

static json_t *print_threads(const struct value_type *type, const void *value)
{
    (void)type;
    unsigned threads = *(const unsigned *)value;
    return threads == TLS_THREADS_AUTO ? json_string("auto") : json_integer(threads);
}

const struct value_type threads_type = {.parse = parse_threads, .print = print_threads};

static bool parse_timeout(const struct input *in, void *value)
{
    duration_t *timeout = value;
    *timeout = NEVER;
    if (!means_off(in->text) && !duration_parse(timeout, in->text, in->problem))
        return false;
    return *timeout > 0 || in->type->allows_zero || refuse_zero(in);
}

static bool parse_tcp_keepalive(const struct input *in, void *value)
{
    const duration_t *idle = value;
    return parse_timeout(in, value) &&
           (*idle == NEVER || (*idle >= SECOND && *idle <= MAX_TCP_KEEPALIVE) ||
            fail(in->problem, "%s is not between 1s and 9h, or off", quote(in->text).text));
}

static json_t *print_timeout(const struct value_type *type, const void *value)
{
    (void)type;
    char text[QUANTITY_TEXT_SIZE];
    return json_string(duration_format(*(const duration_t *)value, text));
}

const struct value_type timeout_type = {.parse = parse_timeout, .print = print_timeout};
const struct value_type timeout_or_zero_type = {
    .parse = parse_timeout, .print = print_timeout, .allows_zero = true};
const struct value_type tcp_keepalive_type = {.parse = parse_tcp_keepalive, .print = print_timeout};

static bool parse_header_size(const struct input *in, void *value)
{
    size_t *size = value;
    *size = 0;
    if (!means_off(in->text) && !size_parse(size, in->text, in->problem))
        return false;
    return (*size >= MIN_HEADER_SIZE && *size <= MIB) ||
           fail(in->problem, "%s is not between %dB and 1MiB", quote(in->text).text,
                MIN_HEADER_SIZE);
}

static json_t *print_size(const struct value_type *type, const void *value)
{
    (void)type;
    char text[QUANTITY_TEXT_SIZE];
    size_t size = *(const size_t *)value;
    return json_string(size == SIZE_MAX ? "off" : size_format(size, text));
}

static bool parse_budget(const struct input *in, void *value)
{
    size_t *size = value;
    *size = SIZE_MAX;
    if (!means_off(in->text) && !size_parse(size, in->text, in->problem))
        return false;
    return *size >= MIB || fail(in->problem, "%s is less than 1MiB", quote(in->text).text);
}

const struct value_type budget_type = {.parse = parse_budget, .print = print_size};
const struct value_type header_size_type = {.parse = parse_header_size, .print = print_size};

/* A tool that rewrites 0660 in decimal makes 432, which the test of the owner's bit catches. */
static bool parse_file_mode(const struct input *in, void *value)
{
    const char *digits = in->text + (strncmp(in->text, "0o", 2) == 0 ? 2 : 0);
    unsigned long mode = strtoul(digits, NULL, 8);
    *(mode_t *)value = (mode_t)mode;
    return (!digits[strspn(digits, "01234567")] && mode <= ACCESSPERMS && (mode & S_IWUSR)) ||
           fail(in->problem, "%s is not an octal mode that lets the owner write, such as \"0660\"",
                quote(in->text).text);
}

static json_t *print_file_mode(const struct value_type *type, const void *value)
{
    (void)type;
    return json_sprintf("%04o", *(const mode_t *)value);
}

const struct value_type file_mode_type = {.parse = parse_file_mode, .print = print_file_mode};

json_t *text_to_json(const char *text)
{
    if (!text)
        return json_null();
    json_t *json = json_string(text);
    if (json)
        return json;
    struct buf escaped = {0};
    log_append_escaped(&escaped, slice_of(text));
    json = json_stringn(buf_slice(&escaped).ptr, buf_len(&escaped));
    buf_clear(&escaped);
    return json;
}

json_t *print_text(const struct value_type *type, const void *value)
{
    (void)type;
    return text_to_json(*(char *const *)value);
}

char *resolve_path(const struct input *in, const char *path)
{
    if (path[0] == '/')
        return arena_printf(in->arena, "%s", path);
    while (strncmp(path, "./", 2) == 0)
        path += 2;
    return arena_printf(in->arena, "%s/%s", strcmp(in->folder, "/") == 0 ? "" : in->folder, path);
}

static bool parse_path(const struct input *in, void *value)
{
    if (strstr(in->text, "-----BEGIN"))
        return fail(in->problem, "write the path of a file, not what it holds");
    if (in->text[0] == '~')
        return fail(in->problem, "only a shell knows ~; write ${HOME}");
    *(char **)value = means_off(in->text) ? NULL : resolve_path(in, in->text);
    return true;
}

const struct value_type path_type = {
    .parse = parse_path, .print = print_text, .size = sizeof(char *)};

static bool parse_access_log(const struct input *in, void *value)
{
    if (means_on(in->text) || is_one_of(in->text, "stdout - syslog journal journald none"))
        return fail(in->problem, "write off, stderr or a path; a file named %s is ./%s", in->text,
                    in->text);
    if (!is_one_of(in->text, "stderr /dev/stderr"))
        return parse_path(in, value);
    *(char **)value = arena_printf(in->arena, "stderr");
    return true;
}

static json_t *print_access_log(const struct value_type *type, const void *value)
{
    return *(char *const *)value ? print_text(type, value) : json_string("off");
}

const struct value_type access_log_type = {.parse = parse_access_log, .print = print_access_log};

static bool parse_rule_name(const struct input *in, void *value)
{
    json_t *as_utf8 = json_string(in->text);
    bool is_text = as_utf8 != NULL;
    json_decref(as_utf8);
    if (!is_text || strlen(in->text) > MAX_RULE_NAME_LEN)
        return fail(in->problem, "a name is at most %d bytes of UTF-8", MAX_RULE_NAME_LEN);
    *(char **)value = arena_printf(in->arena, "%s", in->text);
    return true;
}

const struct value_type rule_name_type = {.parse = parse_rule_name, .print = print_text};
