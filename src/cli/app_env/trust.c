/* Adds the daemon's root to what each client would trust without keepwarm. */
#include <limits.h>
#include <regex.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"
#include "cli/app_env/app_env.h"
#include "tls/system_roots.h"

/* What a client trusts when it has no setting of its own. */
enum usual_roots {
    NO_ROOTS,      /* its setting adds to the roots that it has built in */
    OPENSSL_ROOTS, /* SSL_CERT_FILE or else the system's, and SSL_CERT_DIR */
    ALL_ROOTS,     /* the system's in any case, since it doesn't read those variables */
    USUAL_ROOTS_COUNT,
};

struct trust {
    struct app_env *env;
    const char *git_folder, *php; /* each "" if there is none */
    json_t *made;                 /* the variables and other results, by name */
    roots_t *usual[USUAL_ROOTS_COUNT];
};

static const struct bundle_variable {
    const char *name;
    const char *second_choice; /* which the client reads when `name` is not set */
    enum usual_roots usual;
} bundle_variables[] = {
    {"CURL_CA_BUNDLE", NULL, OPENSSL_ROOTS},
    {"PERL_LWP_SSL_CA_FILE", "HTTPS_CA_FILE", OPENSSL_ROOTS},
    {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", ALL_ROOTS},
    {"AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", ALL_ROOTS},
    {"NODE_EXTRA_CA_CERTS", NULL, NO_ROOTS},
};

/* Every other variable that a result depends on must be here, or the cache would miss a change. */
static const char *const other_variables[] = {
    "SSL_CERT_FILE", "SSL_CERT_DIR",     "GIT_SSL_CAINFO",  "SYSTEM_WGETRC",
    "PHPRC",         "PHP_INI_SCAN_DIR", "LD_LIBRARY_PATH",
};

static void record(const struct trust *trust, const char *name, const char *value)
{
    json_object_set_new(trust->made, name, json_string_nocheck(value));
}

static void find_usual_roots(struct trust *trust)
{
    roots_t *all = trust->usual[ALL_ROOTS], *openssl = trust->usual[OPENSSL_ROOTS];
    struct arena *arena = &trust->env->arena;
    struct cache *cache = &trust->env->cache;
    roots_add_file(all, system_roots_bundle(), cache);
    if (!roots_add_file(openssl, inherited("SSL_CERT_FILE"), cache))
        roots_add_all(openssl, all);
    char *folders = arena_printf(arena, "%s", inherited("SSL_CERT_DIR"));
    while (folders)
        roots_add_folder(openssl, strsep(&folders, ":"), true, cache);
    roots_add_all(all, openssl);
}

/* The user's own file or folder, or else the usual roots; and the daemon's root. */
static roots_t *choose_roots(const struct trust *trust, const char *own, enum usual_roots usual)
{
    roots_t *roots = roots_new();
    struct cache *cache = &trust->env->cache;
    if (!roots_add_file(roots, own, cache) && !roots_add_folder(roots, own, true, cache))
        roots_add_all(roots, trust->usual[usual]);
    roots_add_pem(roots, slice_of(trust->env->ca_pem));
    return roots;
}

static const char *save_bundle(const struct trust *trust, const char *own, enum usual_roots usual)
{
    roots_t *roots = choose_roots(trust, own, usual);
    const char *path =
        app_env_save(trust->env, "trust.pem", roots_as_pem(&trust->env->arena, roots), 0644);
    roots_free(roots);
    return path;
}

/* GIT_SSL_CAINFO would override http.sslCAInfo in every repository, but a folder adds to it. */
static void set_up_git(const struct trust *trust)
{
    struct app_env *env = trust->env;
    roots_t *roots = roots_new();
    if (!roots_add_folder(roots, trust->git_folder, false, &env->cache))
        roots_add_all(roots, trust->usual[ALL_ROOTS]);
    roots_add_pem(roots, slice_of(env->ca_pem));
    record(trust, "GIT_SSL_CAPATH", save_hashed_folder(env, roots));
    roots_free(roots);
    if (getenv("GIT_SSL_CAINFO"))
        record(trust, "GIT_SSL_CAINFO", save_bundle(trust, inherited("GIT_SSL_CAINFO"), ALL_ROOTS));
}

/* The last ca_certificate in a wgetrc, or "". */
static const char *wget_bundle(struct app_env *env, const char *settings)
{
    regex_t pattern;
    if (regcomp(&pattern, "^[ \t]*ca[-_]?certificate[ \t]*=[ \t]*(.*[^[:space:]])",
                REG_EXTENDED | REG_ICASE | REG_NEWLINE) != 0)
        return "";
    const char *path = "";
    for (regmatch_t found[2]; regexec(&pattern, settings, 2, found, 0) == 0;
         settings += found[0].rm_eo)
        path = arena_printf(&env->arena, "%.*s", (int)(found[1].rm_eo - found[1].rm_so),
                            settings + found[1].rm_so);
    regfree(&pattern);
    return path;
}

/* wget reads no variable for trust, but one names its system-wide settings, passwords and all. */
static void set_up_wget(const struct trust *trust)
{
    struct app_env *env = trust->env;
    const char *own = *inherited("SYSTEM_WGETRC") ? inherited("SYSTEM_WGETRC") : "/etc/wgetrc";
    struct buf settings = {0};
    cache_note_input(&env->cache, own);
    bool is_secret = file_read(own, MIB, &settings) && !is_public(own);
    const char *own_bundle =
        wget_bundle(env, arena_printf(&env->arena, "%.*s", SLICE_ARGS(buf_slice(&settings))));
    const char *bundle = save_bundle(trust, own_bundle, OPENSSL_ROOTS);
    if (strcmp(bundle, own_bundle) != 0)
        buf_printf(&settings, "\nca_certificate = %s\n", bundle);
    record(trust, "SYSTEM_WGETRC",
           app_env_save(env, "wgetrc", buf_slice(&settings), is_secret ? 0600 : 0644));
    buf_clear(&settings);
}

/* Always a file. Requests would take a folder, but other programs borrow its variable. */
static void set_up_variable(const struct trust *trust, const struct bundle_variable *variable)
{
    const char *own = inherited(variable->name);
    if (!*own && variable->second_choice)
        own = inherited(variable->second_choice);
    record(trust, variable->name, save_bundle(trust, own, variable->usual));
}

/* php-curl parses its bundle for every handle, so that leaves out what libcurl finds by itself. */
static const char *set_up_php_curl(const struct trust *trust)
{
    struct app_env *env = trust->env;
    struct php_facts php = ask_php(env, trust->php);
    roots_t *whole = choose_roots(trust, php.cainfo, ALL_ROOTS);
    roots_t *ours = choose_roots(trust, "", NO_ROOTS), *rest = roots_new();
    for (int i = 0; i < sk_X509_num(whole); i++) {
        X509 *root = sk_X509_value(whole, i);
        roots_t *our_namesakes = roots_named_as(ours, root);
        if (*php.cainfo || !*php.capath || sk_X509_num(our_namesakes) > 0 ||
            !hashed_folder_covers(env, php.capath, whole, root))
            roots_add(rest, root);
        roots_free(our_namesakes);
    }
    const char *settings = php_curl_settings(env, &php, roots_as_pem(&env->arena, whole),
                                             roots_as_pem(&env->arena, rest));
    roots_free(whole);
    roots_free(ours);
    roots_free(rest);
    return settings;
}

static void make_everything(struct trust *trust)
{
    trust->made = must_exist(json_object());
    for (size_t i = 0; i < USUAL_ROOTS_COUNT; i++)
        trust->usual[i] = roots_new();
    find_usual_roots(trust);
    /* For Python, Ruby, PHP and Go. It must be whole: with it, httpx reads no folder. */
    record(trust, "SSL_CERT_FILE", save_bundle(trust, "", OPENSSL_ROOTS));
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++)
        set_up_variable(trust, &bundle_variables[i]);
    set_up_git(trust);
    set_up_wget(trust);
    record(trust, "php", set_up_php_curl(trust));

    roots_t *for_java = choose_roots(trust, "", ALL_ROOTS);
    record(trust, "java", save_java_store(trust->env, for_java));
    roots_free(for_java);
    for (size_t i = 0; i < USUAL_ROOTS_COUNT; i++)
        roots_free(trust->usual[i]);
}

/* The real path of the program that the shell would run, or "". */
static const char *find_program(struct app_env *env, const char *name)
{
    for (char *rest = arena_printf(&env->arena, "%s", inherited("PATH")); rest;) {
        const char *folder = strsep(&rest, ":");
        const char *path = arena_printf(&env->arena, "%s/%s", *folder ? folder : ".", name);
        char real[PATH_MAX];
        if (access(path, X_OK) == 0 && realpath(path, real))
            return arena_printf(&env->arena, "%s", real);
    }
    return "";
}

static void put_variable(struct buf *key, const char *name)
{
    if (name && getenv(name))
        buf_printf(key, "%s=%s\n", name, inherited(name));
}

/* It is named for all that the results depend on, other than files. */
static const char *cache_path(const struct trust *trust)
{
    struct app_env *env = trust->env;
    struct buf key = {0};
    buf_printf(&key, "%s\n%s\n%s\n%s\n%s\n", env->folder, env->ca_pem, system_roots_bundle(),
               trust->git_folder, trust->php);
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++) {
        put_variable(&key, bundle_variables[i].name);
        put_variable(&key, bundle_variables[i].second_choice);
    }
    for (size_t i = 0; i < COUNT_OF(other_variables); i++)
        put_variable(&key, other_variables[i]);
    const char *path = arena_printf(&env->arena, "%s.json", app_env_folder(env, buf_slice(&key)));
    buf_clear(&key);
    return path;
}

void set_up_trust(struct app_env *env)
{
    const char *git_folder = inherited("GIT_SSL_CAPATH");
    struct trust trust = {
        .env = env,
        .git_folder =
            *git_folder ? git_folder : app_env_ask(env, "git config --path http.sslCAPath"),
        .php = find_program(env, "php"),
    };
    const char *path = cache_path(&trust);
    trust.made = cache_load(path);
    if (!trust.made) {
        cache_note_input(&env->cache, "/proc/self/exe");
        make_everything(&trust);
        if (!env->failed)
            cache_save(&env->cache, path, trust.made);
    }
    const char *name;
    json_t *text;
    json_object_foreach (trust.made, name, text) {
        const char *value = arena_printf(&env->arena, "%s", json_string_value(text));
        if (strcmp(name, "php") == 0)
            env->php_curl_settings = value;
        else if (strcmp(name, "java") == 0)
            env->java_store = value;
        else
            app_env_set(env, arena_printf(&env->arena, "%s", name), value);
        if (strcmp(name, "SSL_CERT_FILE") == 0)
            env->openssl_bundle = value;
    }
    json_decref(trust.made);
}
