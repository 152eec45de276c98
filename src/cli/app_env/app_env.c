#include "cli/app_env/app_env.h"

#include <assert.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/asset.h"
#include "base/file.h"
#include "cli/admin_client.h"

extern const struct asset node_preload[], php_prepend[];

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

void app_env_cannot_write(struct app_env *env, const char *path)
{
    fail(env->problem, "cannot write %s: %s", path, strerror(errno));
    env->failed = true;
}

/* The folder is named for the content, so no run changes what an earlier one handed out. */
const char *app_env_save(struct app_env *env, const char *name, struct slice content, mode_t mode)
{
    uint64_t digest[SHA256_DIGEST_LENGTH / sizeof(uint64_t)];
    SHA256((const unsigned char *)content.ptr, content.len, (unsigned char *)digest);
    char *folder = arena_printf(&env->arena, "%s/%016" PRIx64, env->folder, digest[0]);
    char *path = arena_printf(&env->arena, "%s/%s", folder, name);
    if (!folder_make(folder) || !file_replace(path, content, mode))
        app_env_cannot_write(env, path);
    return path;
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

/* The prepended file stands in for the user's own, which the ini file saves and it then runs. */
static const char *save_php_ini(struct app_env *env)
{
    char proxy[ENDPOINT_TEXT_SIZE];
    struct buf ini = {0};
    buf_printf(&ini, "keepwarm.proxy = \"%s\"\n", endpoint_format(&env->proxy, "tcp://", proxy));
    buf_printf(&ini, "keepwarm.own_prepend_file = \"${auto_prepend_file}\"\n");
    buf_printf(&ini, "auto_prepend_file = \"%s\"\n",
               app_env_save(env, "prepend.php", php_prepend->content, 0644));
    buf_printf(&ini, "keepwarm.variables[no_proxy] = \"${no_proxy}\"\n"
                     "keepwarm.variables[NO_PROXY] = \"${NO_PROXY}\"\n");
    if (env->ca_pem)
        buf_printf(&ini, "keepwarm.bundle = \"%s\"\ncurl.cainfo = \"%s\"\n", env->openssl_bundle,
                   env->php_curl_bundle);
    const char *path = app_env_save(env, "keepwarm.ini", buf_slice(&ini), 0644);
    buf_clear(&ini);
    return path;
}

/* Whether app_env_save() made this folder, under any --dir, for an ini file. */
static bool holds_our_ini(struct app_env *env, const char *folder)
{
    return fnmatch("*/????????????????", folder, 0) == 0 &&
           access(arena_printf(&env->arena, "%s/keepwarm.ini", folder), F_OK) == 0;
}

/*
 * An empty entry in the list stands for PHP's usual folder. An earlier run's entry is dropped, or
 * its prepended file would be taken for the user's own.
 */
static void set_up_php(struct app_env *env)
{
    const char *ini = save_php_ini(env);
    const char *kept = "";
    for (char *rest = arena_printf(&env->arena, "%s", inherited("PHP_INI_SCAN_DIR")); rest;) {
        const char *folder = strsep(&rest, ":");
        if (!holds_our_ini(env, folder))
            kept = arena_printf(&env->arena, "%s%s:", kept, folder);
    }
    app_env_set(env, "PHP_INI_SCAN_DIR",
                arena_printf(&env->arena, "%s%.*s", kept, (int)(strrchr(ini, '/') - ini), ini));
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

bool app_env_prepare(struct app_env *env, const struct listen_address *admin, const char *folder,
                     struct problem *problem)
{
    env->folder = folder;
    env->problem = problem;
    if (!ask_for_listener(env, admin) || !ask_for_ca(env, admin))
        return false;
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
    arena_clear(&env->arena);
}
