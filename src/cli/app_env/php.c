/* PHP takes its settings from ini files, so it gets one more of those. */
#include <fnmatch.h>
#include <unistd.h>

#include "base/asset.h"
#include "cli/app_env/app_env.h"

extern const struct asset php_prepend[];

/*
 * Prints the fields of struct php_facts, a line each; then the files that they depend on; and last
 * its own path, unless a variable may be in play. 0x10003e is CURLINFO_CAPATH, which PHP names from
 * 8.3 on. Under an earlier run's ini file, it looks past the curl.cainfo that is set there.
 */
static const char question[] =
    "php -d display_errors=0 -d open_basedir= -d disable_functions= -r '"
    "$own = ini_get(\"curl.cainfo\");"
    "echo $own === get_cfg_var(\"keepwarm.cainfo\") ? get_cfg_var(\"keepwarm.own_cainfo\") : $own;"
    "$curl = function_exists(\"curl_init\") ? curl_version() : [\"ssl_version\" => \"\"];"
    "$is_lazy = strpos($curl[\"ssl_version\"], \"OpenSSL/\") === 0;"
    "echo \"\\n\", $is_lazy ? curl_getinfo(curl_init(), 0x10003e) : \"\";"
    "echo \"\\n\", PHP_VERSION_ID, \"\\n\";"
    "$inis = array_filter(explode(\",\\n\", php_ini_loaded_file() . \",\\n\" ."
    "                                       trim(php_ini_scanned_files())));"
    "preg_match_all(\"~/.*curl.*~\", file_get_contents(\"/proc/self/maps\"), $libraries);"
    "$folders = [dirname(PHP_BINARY), PHP_CONFIG_FILE_PATH, PHP_CONFIG_FILE_SCAN_DIR];"
    "$chosen = explode(\":\", getenv(\"PHPRC\") . \":\" . getenv(\"PHP_INI_SCAN_DIR\"));"
    "echo implode(\"\\n\", array_merge($inis, $libraries[0], $folders, $chosen)), \"\\n\";"
    "$texts = array_map(\"file_get_contents\", $inis);"
    "echo preg_grep(\"~cainfo.*[$][{]~\", $texts) ? \"\" : PHP_BINARY;'";

struct php_facts ask_php(struct app_env *env, const char *program)
{
    char *rest = app_env_ask(env, question);
    const char *fields[3];
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = rest ? strsep(&rest, "\n") : "";
    const char *line = "";
    while (rest) {
        line = strsep(&rest, "\n");
        cache_note_input(&env->cache, line);
    }
    /* If they differ, `php` is a wrapper, which may choose another PHP next time. */
    if (strcmp(line, program) != 0)
        env->cache.is_unsure = true;
    return (struct php_facts){fields[0], fields[1], fields[2]};
}

/* Another PHP may have another libcurl, so the ini file gives `rest` only to this version. */
const char *php_curl_settings(struct app_env *env, const struct php_facts *php, struct slice whole,
                              struct slice rest)
{
    const char *folder = app_env_folder(
        env,
        slice_of(arena_printf(&env->arena, "%.*s\n%.*s", SLICE_ARGS(whole), SLICE_ARGS(rest))));
    app_env_write(env, arena_printf(&env->arena, "%s/trust0.pem", folder), whole, 0644);
    app_env_write(env, arena_printf(&env->arena, "%s/trust1.pem", folder), rest, 0644);
    return arena_printf(&env->arena,
                        "keepwarm.own_cainfo = \"${curl.cainfo}\"\n"
                        "keepwarm.was_asked = !(PHP_VERSION_ID ^ %lu)\n"
                        "keepwarm.cainfo = \"%s/trust${keepwarm.was_asked}.pem\"\n"
                        "curl.cainfo = \"${keepwarm.cainfo}\"\n",
                        strtoul(php->version, NULL, 10), folder);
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
        buf_printf(&ini, "keepwarm.bundle = \"%s\"\n%s", env->openssl_bundle,
                   env->php_curl_settings);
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
void set_up_php(struct app_env *env)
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
