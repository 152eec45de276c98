#include "cli/app_env/app_env.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/asset.h"
#include "base/file.h"
#include "base/units.h"
#include "cli/admin_client.h"
#include "http/url.h"

#define MAX_ANSWER_SIZE (64 * KIB)

extern const struct asset node_preload[];

const char *inherited(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

void app_env_set(struct app_env *env, const char *name, const char *value)
{
    assert(env->count < MAX_VARIABLES);
    env->variables[env->count++] = (struct variable){name, value};
}

const char *app_env_folder(struct app_env *env, struct slice content)
{
    uint64_t digest[SHA256_DIGEST_LENGTH / sizeof(uint64_t)];
    SHA256((const unsigned char *)content.ptr, content.len, (unsigned char *)digest);
    return arena_printf(&env->arena, "%s/%016" PRIx64, env->folder, digest[0]);
}

static bool holds(const char *path, struct slice content, mode_t mode)
{
    struct stat status;
    struct buf present = {0};
    bool is_same = stat(path, &status) == 0 && (status.st_mode & ALLPERMS) == mode &&
                   file_read(path, content.len, &present) &&
                   slice_equal(buf_slice(&present), content);
    buf_clear(&present);
    return is_same;
}

void app_env_write(struct app_env *env, const char *path, struct slice content, mode_t mode)
{
    const char *folder = dirname(arena_copy(&env->arena, path, strlen(path) + 1));
    if (!holds(path, content, mode) &&
        !(folder_make(folder) && file_replace(path, content, mode))) {
        fail(env->problem, "cannot write %s: %s", path, strerror(errno));
        env->failed = true;
    }
    cache_note_output(&env->cache, path);
}

const char *app_env_save(struct app_env *env, const char *name, struct slice content, mode_t mode)
{
    const char *path = arena_printf(&env->arena, "%s/%s", app_env_folder(env, content), name);
    app_env_write(env, path, content, mode);
    return path;
}

char *app_env_ask(struct app_env *env, const char *command)
{
    char *answer = arena_alloc(&env->arena, MAX_ANSWER_SIZE + 1);
    const char *quiet = arena_printf(&env->arena, "exec %s </dev/null 2>/dev/null", command);
    /* NOLINTNEXTLINE(cert-env33-c): every command is a constant. */
    FILE *output = popen(quiet, "re");
    if (output) {
        size_t len = fread(answer, 1, MAX_ANSWER_SIZE, output);
        if (len > 0 && answer[len - 1] == '\n')
            answer[len - 1] = '\0';
        pclose(output);
    }
    return answer;
}

bool is_public(const char *path)
{
    char *real = realpath(path, NULL);
    bool is_open = real != NULL;
    for (mode_t right = S_IROTH; is_open && *real; right = S_IXOTH) {
        struct stat status;
        is_open = stat(real, &status) == 0 && (status.st_mode & right);
        *strrchr(real, '/') = '\0';
    }
    free(real);
    return is_open;
}

/* Newer Node has a setting for a proxy. Node 20 has none, so it loads a script that gives it one.
 */
static void set_up_node(struct app_env *env)
{
    app_env_set(env, "NODE_USE_ENV_PROXY", "1");
    const char *path = app_env_save(env, "keepwarm.cjs", node_preload->content, 0644);
    const char *own = inherited("NODE_OPTIONS");
    app_env_set(env, "NODE_OPTIONS",
                strstr(own, path) ? own
                                  : arena_printf(&env->arena, "--require \"%s\"%s%s", path,
                                                 *own ? " " : "", own));
}

/* How this host reaches a listener of the daemon whose admin address is `admin`. */
static void aim_at(struct app_env *env, union address listener, const struct listen_address *admin)
{
    env->proxy.port = address_port(&listener);
    bool is_elsewhere = !listen_address_is_unix(admin) && !address_is_loopback(&admin->ip) &&
                        !address_is_wildcard(&admin->ip);
    if (address_is_wildcard(&listener) && is_elsewhere)
        listener = admin->ip;
    else if (address_is_wildcard(&listener))
        address_parse(&listener, listener.any.sa_family == AF_INET ? "127.0.0.1" : "::1", 0);
    address_set_port(&listener, 0);
    address_format(&listener, env->proxy.host);
    char url[ENDPOINT_TEXT_SIZE];
    env->proxy_url = arena_printf(&env->arena, "%s", endpoint_format(&env->proxy, "http://", url));
}

static bool ask_for_listener(struct app_env *env, const struct listen_address *admin)
{
    json_t *config = admin_get_json(admin, "/config?upstreams=off", env->problem);
    if (!config)
        return false;
    const json_t *listeners = json_object_get(config, "listen");
    for (size_t i = 0; i < json_array_size(listeners) && !env->proxy_url; i++) {
        const char *text = json_string_value(json_array_get(listeners, i));
        struct listen_address listener;
        if (text && listen_address_parse(&listener, text, env->problem) &&
            !listen_address_is_unix(&listener))
            aim_at(env, listener.ip, admin);
    }
    json_decref(config);
    return env->proxy_url ||
           fail(env->problem, "the daemon has no TCP address under listen, and proxy "
                              "variables can't name a unix socket");
}

static bool ask_for_ca(struct app_env *env, const struct listen_address *admin)
{
    struct admin_reply reply;
    if (!admin_get(admin, "/ca.pem", &reply, env->problem))
        return false;
    if (reply.status == 200)
        env->ca_pem = arena_printf(&env->arena, "%.*s", SLICE_ARGS(buf_slice(&reply.body)));
    buf_clear(&reply.body);
    return reply.status == 200 || reply.status == 404 ||
           fail(env->problem, "the daemon answered /ca.pem with %d", reply.status);
}

/* Whether a proxy variable's value leads somewhere other than the daemon. */
static bool is_other_proxy(const struct app_env *env, const char *value)
{
    char *text = xasprintf("http://%s", strstr(value, "://") ? strstr(value, "://") + 3 : value);
    struct url url;
    bool is_ours =
        !url_parse(&url, slice_of(text)) && url.endpoint.port == env->proxy.port &&
        (endpoint_equal(&url.endpoint, &env->proxy) || endpoint_is_host_only(&url.endpoint));
    free(text);
    return *value && !is_ours;
}

static bool has_parent(const json_t *rule)
{
    const char *parent = json_string_value(json_object_get(rule, "parent"));
    return parent && strstr(parent, "://");
}

/* Calls that the user's proxy carried would now go direct. Its URL may hold a password. */
static void warn_of_replaced_proxy(const struct app_env *env, const struct listen_address *admin)
{
    static const char *const names[] = {"https_proxy", "HTTPS_PROXY", "http_proxy",
                                        "HTTP_PROXY",  "all_proxy",   "ALL_PROXY"};
    size_t name = 0;
    while (name < COUNT_OF(names) && !is_other_proxy(env, inherited(names[name])))
        name++;
    if (name == COUNT_OF(names))
        return;
    json_t *config = admin_get_json(admin, "/config", &(struct problem){""});
    const json_t *rules = json_object_get(config, "upstreams");
    bool found = has_parent(json_object_get(config, "defaults"));
    for (size_t i = 0; i < json_array_size(rules); i++)
        found = found || has_parent(json_array_get(rules, i));
    if (config && !found)
        (void)fprintf(stderr,
                      "keepwarm: the proxy in your %s is no longer used, and the daemon has no "
                      "parent, so calls go direct; to keep that proxy, set it as defaults.parent\n",
                      names[name]);
    json_decref(config);
}

bool app_env_prepare(struct app_env *env, const struct listen_address *admin, const char *folder,
                     struct problem *problem)
{
    env->folder = folder;
    env->problem = problem;
    cache_init(&env->cache);
    if (!ask_for_listener(env, admin) || !ask_for_ca(env, admin))
        return false;
    warn_of_replaced_proxy(env, admin);
    app_env_set(env, "http_proxy", env->proxy_url);
    app_env_set(env, "https_proxy", env->proxy_url);
    app_env_set(env, "HTTP_PROXY", env->proxy_url);
    app_env_set(env, "HTTPS_PROXY", env->proxy_url);
    app_env_set(env, "PERL_LWP_ENV_PROXY", "1");
    if (env->ca_pem)
        set_up_trust(env);
    set_up_java(env);
    set_up_node(env);
    set_up_php(env);
    return !env->failed;
}

void app_env_clear(struct app_env *env)
{
    cache_clear(&env->cache);
    arena_clear(&env->arena);
}
