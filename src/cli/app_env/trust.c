/* Adds the daemon's root to what each client would trust without keepwarm. */
#include <regex.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"
#include "cli/app_env/app_env.h"

/* What a client trusts when it has no setting of its own. */
enum usual_roots {
    NO_ROOTS,      /* its setting adds to the roots that it has built in */
    OPENSSL_ROOTS, /* SSL_CERT_FILE or else the system's, and SSL_CERT_DIR */
    ALL_ROOTS,     /* the system's in any case, since it doesn't read those variables */
    USUAL_ROOTS_COUNT,
};

struct trust {
    struct app_env *env;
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

static void find_usual_roots(struct trust *trust)
{
    roots_t *all = trust->usual[ALL_ROOTS], *openssl = trust->usual[OPENSSL_ROOTS];
    struct arena *arena = &trust->env->arena;
    /* Debian has OpenSSL's default as a folder, with the bundle inside. */
    if (!roots_add_file(all, X509_get_default_cert_file()))
        roots_add_file(all,
                       arena_printf(arena, "%s/ca-certificates.crt", X509_get_default_cert_dir()));
    if (!roots_add_file(openssl, inherited("SSL_CERT_FILE")))
        roots_add_all(openssl, all);
    char *folders = arena_printf(arena, "%s", inherited("SSL_CERT_DIR"));
    while (folders)
        roots_add_folder(openssl, strsep(&folders, ":"), true);
    roots_add_all(all, openssl);
}

/* The user's own file or folder, or else the usual roots; and the daemon's root. */
static roots_t *choose_roots(const struct trust *trust, const char *own, enum usual_roots usual)
{
    roots_t *roots = roots_new();
    if (!roots_add_file(roots, own) && !roots_add_folder(roots, own, true))
        roots_add_all(roots, trust->usual[usual]);
    roots_add_pem(roots, slice_of(trust->env->ca_pem));
    return roots;
}

static const char *save_roots(struct app_env *env, const roots_t *roots)
{
    struct buf pem = {0};
    for (int i = 0; i < sk_X509_num(roots); i++)
        root_append_pem(&pem, sk_X509_value(roots, i));
    const char *path = app_env_save(env, "trust.pem", buf_slice(&pem), 0644);
    buf_clear(&pem);
    return path;
}

static const char *save_bundle(const struct trust *trust, const char *own, enum usual_roots usual)
{
    roots_t *roots = choose_roots(trust, own, usual);
    const char *path = save_roots(trust->env, roots);
    roots_free(roots);
    return path;
}

static int compare_roots(const X509 *const *left, const X509 *const *right)
{
    return X509_cmp(*left, *right);
}

/* A file for each root, named for its subject, as OpenSSL looks them up. */
static const char *save_hashed_folder(struct app_env *env, roots_t *roots)
{
    /* So that a second run, which reads this folder, arrives at the same one. */
    sk_X509_set_cmp_func(roots, compare_roots);
    sk_X509_sort(roots);
    const char *folder = arena_printf(&env->arena, "%s.d", save_roots(env, roots));
    unsigned long *hashes = xcalloc((size_t)sk_X509_num(roots) + 1, sizeof(*hashes));
    bool saved = folder_make(folder);
    for (int i = 0; saved && i < sk_X509_num(roots); i++) {
        hashes[i] = X509_subject_name_hash(sk_X509_value(roots, i));
        int namesakes = 0;
        for (int earlier = 0; earlier < i; earlier++)
            namesakes += hashes[earlier] == hashes[i];
        char *path = arena_printf(&env->arena, "%s/%08lx.%d", folder, hashes[i], namesakes);
        struct buf pem = {0};
        root_append_pem(&pem, sk_X509_value(roots, i));
        saved = access(path, F_OK) == 0 || file_replace(path, buf_slice(&pem), 0644);
        buf_clear(&pem);
    }
    if (!saved)
        app_env_cannot_write(env, folder);
    free(hashes);
    return folder;
}

/* Asks a program for a setting that only it can work out. "" if it has none, or isn't installed. */
static const char *ask(struct app_env *env, const char *command)
{
    char line[PATH_MAX] = "";
    const char *quiet = arena_printf(&env->arena, "%s </dev/null 2>/dev/null", command);
    /* NOLINTNEXTLINE(cert-env33-c): every command is a constant. */
    FILE *output = popen(quiet, "re");
    if (output) {
        if (!fgets(line, sizeof(line), output))
            *line = '\0';
        pclose(output);
    }
    return arena_printf(&env->arena, "%.*s", (int)strcspn(line, "\n"), line);
}

/* GIT_SSL_CAINFO would override http.sslCAInfo in every repository, but a folder adds to it. */
static void set_up_git(const struct trust *trust)
{
    struct app_env *env = trust->env;
    const char *own = inherited("GIT_SSL_CAPATH");
    roots_t *roots = roots_new();
    if (!roots_add_folder(roots, *own ? own : ask(env, "git config --path http.sslCAPath"), false))
        roots_add_all(roots, trust->usual[ALL_ROOTS]);
    roots_add_pem(roots, slice_of(env->ca_pem));
    app_env_set(env, "GIT_SSL_CAPATH", save_hashed_folder(env, roots));
    roots_free(roots);
    if (getenv("GIT_SSL_CAINFO"))
        app_env_set(env, "GIT_SSL_CAINFO",
                    save_bundle(trust, inherited("GIT_SSL_CAINFO"), ALL_ROOTS));
}

/* Whether every user can read the file, which also takes a way through the folders above it. */
static bool is_public(const char *path)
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
        path = arena_printf(&env->arena, "%.*s", found[1].rm_eo - found[1].rm_so,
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
    bool is_secret = file_read(own, MIB, &settings) && !is_public(own);
    const char *own_bundle =
        wget_bundle(env, arena_printf(&env->arena, "%.*s", SLICE_ARGS(buf_slice(&settings))));
    const char *bundle = save_bundle(trust, own_bundle, OPENSSL_ROOTS);
    if (strcmp(bundle, own_bundle) != 0)
        buf_printf(&settings, "\nca_certificate = %s\n", bundle);
    app_env_set(env, "SYSTEM_WGETRC",
                app_env_save(env, "wgetrc", buf_slice(&settings), is_secret ? 0600 : 0644));
    buf_clear(&settings);
}

static void set_up_variable(const struct trust *trust, const struct bundle_variable *variable)
{
    const char *own = inherited(variable->name);
    if (!*own && variable->second_choice)
        own = inherited(variable->second_choice);
    app_env_set(trust->env, variable->name, save_bundle(trust, own, variable->usual));
}

void set_up_trust(struct app_env *env)
{
    struct trust trust = {env, {roots_new(), roots_new(), roots_new()}};
    find_usual_roots(&trust);
    env->openssl_bundle = save_bundle(&trust, "", OPENSSL_ROOTS);
    app_env_set(env, "SSL_CERT_FILE", env->openssl_bundle); /* Python, Ruby, PHP, Go */
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++)
        set_up_variable(&trust, &bundle_variables[i]);
    set_up_git(&trust);
    set_up_wget(&trust);

    const char *own = ask(env, "php -d display_errors=0 -r 'echo ini_get(\"curl.cainfo\");'");
    env->php_curl_bundle = save_bundle(&trust, own, ALL_ROOTS);

    roots_t *for_java = choose_roots(&trust, "", ALL_ROOTS);
    env->java_store = save_java_store(env, for_java);
    roots_free(for_java);
    for (size_t i = 0; i < USUAL_ROOTS_COUNT; i++)
        roots_free(trust.usual[i]);
}
