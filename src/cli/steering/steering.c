#include "cli/steering/steering.h"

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

void steer(struct steering *steering, const char *name, const char *value)
{
    assert(steering->count < MAX_VARIABLES);
    steering->variables[steering->count++] = (struct variable){name, value};
}

void steering_cannot_write(struct steering *steering, const char *path)
{
    fail(steering->problem, "cannot write %s: %s", path, strerror(errno));
    steering->failed = true;
}

/* The folder is named for the content, so no run changes what an earlier one handed out. */
const char *steering_save(struct steering *steering, const char *name, struct slice content,
                          mode_t mode)
{
    uint64_t digest[SHA256_DIGEST_LENGTH / sizeof(uint64_t)];
    SHA256((const unsigned char *)content.ptr, content.len, (unsigned char *)digest);
    char *folder = arena_printf(&steering->arena, "%s/%016" PRIx64, steering->folder, digest[0]);
    char *path = arena_printf(&steering->arena, "%s/%s", folder, name);
    if (!folder_make(folder) || !file_replace(path, content, mode))
        steering_cannot_write(steering, path);
    return path;
}

/* Newer Node has a setting for a proxy. Node 20 has none, so it loads a script that gives it one.
 */
static void steer_node(struct steering *steering)
{
    steer(steering, "NODE_USE_ENV_PROXY", "1");
    const char *path = steering_save(steering, "keepwarm.cjs", node_preload->content, 0644);
    const char *own = inherited("NODE_OPTIONS");
    steer(steering, "NODE_OPTIONS",
          strstr(own, path)
              ? own
              : arena_printf(&steering->arena, "--require \"%s\"%s%s", path, *own ? " " : "", own));
}

/* The prepended file stands in for the user's own, which the ini file saves and it then runs. */
static const char *save_php_ini(struct steering *steering)
{
    char proxy[ENDPOINT_TEXT_SIZE];
    struct buf ini = {0};
    buf_printf(&ini, "keepwarm.proxy = \"%s\"\n",
               endpoint_format(&steering->proxy, "tcp://", proxy));
    buf_printf(&ini, "keepwarm.own_prepend_file = \"${auto_prepend_file}\"\n");
    buf_printf(&ini, "auto_prepend_file = \"%s\"\n",
               steering_save(steering, "prepend.php", php_prepend->content, 0644));
    buf_printf(&ini, "keepwarm.variables[no_proxy] = \"${no_proxy}\"\n"
                     "keepwarm.variables[NO_PROXY] = \"${NO_PROXY}\"\n");
    if (steering->ca_pem)
        buf_printf(&ini, "keepwarm.bundle = \"%s\"\ncurl.cainfo = \"%s\"\n",
                   steering->openssl_bundle, steering->php_curl_bundle);
    const char *path = steering_save(steering, "keepwarm.ini", buf_slice(&ini), 0644);
    buf_clear(&ini);
    return path;
}

/* Whether steering_save() made this folder, under any --dir, for an ini file. */
static bool is_our_ini_folder(struct steering *steering, const char *folder)
{
    return fnmatch("*/????????????????", folder, 0) == 0 &&
           access(arena_printf(&steering->arena, "%s/keepwarm.ini", folder), F_OK) == 0;
}

/*
 * An empty entry in the list stands for PHP's usual folder. An earlier run's entry is dropped, or
 * its prepended file would be taken for the user's own.
 */
static void steer_php(struct steering *steering)
{
    const char *ini = save_php_ini(steering);
    const char *kept = "";
    for (char *rest = arena_printf(&steering->arena, "%s", inherited("PHP_INI_SCAN_DIR")); rest;) {
        const char *folder = strsep(&rest, ":");
        if (!is_our_ini_folder(steering, folder))
            kept = arena_printf(&steering->arena, "%s%s:", kept, folder);
    }
    steer(steering, "PHP_INI_SCAN_DIR",
          arena_printf(&steering->arena, "%s%.*s", kept, (int)(strrchr(ini, '/') - ini), ini));
}

/* How this host reaches a listener of the daemon whose admin address is `admin`. */
static void aim_at(struct steering *steering, union address listener,
                   const struct listen_address *admin)
{
    steering->proxy.port = address_port(&listener);
    bool is_elsewhere = !listen_address_is_unix(admin) && !address_is_loopback(&admin->ip) &&
                        !address_is_wildcard(&admin->ip);
    if (address_is_wildcard(&listener) && is_elsewhere)
        listener = admin->ip;
    else if (address_is_wildcard(&listener))
        address_parse(&listener, listener.any.sa_family == AF_INET ? "127.0.0.1" : "::1", 0);
    address_set_port(&listener, 0);
    address_format(&listener, steering->proxy.host);
    char url[ENDPOINT_TEXT_SIZE];
    steering->proxy_url =
        arena_printf(&steering->arena, "%s", endpoint_format(&steering->proxy, "http://", url));
}

static bool ask_for_listener(struct steering *steering, const struct listen_address *admin)
{
    json_t *config = admin_get_json(admin, "/config", steering->problem);
    if (!config)
        return false;
    const json_t *listeners = json_object_get(config, "listen");
    for (size_t i = 0; i < json_array_size(listeners) && !steering->proxy_url; i++) {
        const char *text = json_string_value(json_array_get(listeners, i));
        struct listen_address listener;
        if (text && listen_address_parse(&listener, text, steering->problem) &&
            !listen_address_is_unix(&listener))
            aim_at(steering, listener.ip, admin);
    }
    json_decref(config);
    return steering->proxy_url ||
           fail(steering->problem, "the daemon has no TCP address under listen, and proxy "
                                   "variables can't name a unix socket");
}

static bool ask_for_ca(struct steering *steering, const struct listen_address *admin)
{
    struct admin_reply reply;
    if (!admin_get(admin, "/ca.pem", &reply, steering->problem))
        return false;
    if (reply.status == 200)
        steering->ca_pem =
            arena_printf(&steering->arena, "%.*s", SLICE_ARGS(buf_slice(&reply.body)));
    buf_clear(&reply.body);
    return reply.status == 200 || reply.status == 404 ||
           fail(steering->problem, "the daemon answered /ca.pem with %d", reply.status);
}

bool steering_prepare(struct steering *steering, const struct listen_address *admin,
                      const char *folder, struct problem *problem)
{
    steering->folder = folder;
    steering->problem = problem;
    if (!ask_for_listener(steering, admin) || !ask_for_ca(steering, admin))
        return false;
    steer(steering, "http_proxy", steering->proxy_url);
    steer(steering, "https_proxy", steering->proxy_url);
    steer(steering, "HTTP_PROXY", steering->proxy_url);
    steer(steering, "HTTPS_PROXY", steering->proxy_url);
    steer(steering, "PERL_LWP_ENV_PROXY", "1");
    if (steering->ca_pem)
        steer_trust(steering);
    steer_java(steering);
    steer_node(steering);
    steer_php(steering);
    return !steering->failed;
}

void steering_clear(struct steering *steering)
{
    arena_clear(&steering->arena);
}
