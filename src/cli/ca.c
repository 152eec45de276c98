/* keepwarm ca init: makes the local CA for `intercept`. */
#include <errno.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/options.h"
#include "config/values.h"
#include "net/ca_certificate.h"
#include "net/tls_context.h"

#define MAX_HOSTS 200
#define DEFAULT_DAYS "1825"
#define MAX_DAYS 36500

struct order {
    struct endpoint hosts[MAX_HOSTS];
    size_t host_count;
    uint64_t days;
};

struct ca_files {
    char *cert, *key;
};

static bool add_host(struct order *order, const char *text, struct problem *problem)
{
    struct endpoint *host = &order->hosts[order->host_count++];
    if (!match_type.parse(&(struct input){.text = text, .problem = problem}, host))
        return false;
    return strcmp(host->host, "*") != 0 ||
           fail(problem, "name the hosts: a CA for \"*\" could pose as any site");
}

static bool read_order(struct order *order, char **hosts, const char *days, struct problem *problem)
{
    if (!slice_to_number(slice_of(days), &order->days) || order->days < 1 || order->days > MAX_DAYS)
        return fail(problem, "--days takes a number from 1 to %d", MAX_DAYS);
    for (; *hosts; hosts++) {
        if (order->host_count == MAX_HOSTS)
            return fail(problem, "a CA covers at most %d hosts; try \"*.example.com\"", MAX_HOSTS);
        if (!add_host(order, *hosts, problem))
            return false;
    }
    return order->host_count > 0 || fail(problem, "name at least one HOST to intercept");
}

/* Saves what has been written to `pem`, and empties it. */
static bool save(BIO *pem, const char *path, mode_t mode, struct problem *problem)
{
    char *bytes;
    long len = BIO_get_mem_data(pem, &bytes);
    bool saved = file_create(path, (struct slice){bytes, (size_t)len}, mode);
    if (!saved && errno == EEXIST)
        fail(problem, "%s exists already; remove it, or choose another --dir", path);
    else if (!saved)
        fail(problem, "cannot write %s: %s", path, strerror(errno));
    (void)BIO_reset(pem);
    return saved;
}

/* Both files, or neither. */
static bool save_ca(const struct issuer *ca, const struct ca_files *files, struct problem *problem)
{
    BIO *pem = must_exist(BIO_new(BIO_s_secmem()));
    PEM_write_bio_X509(pem, ca->certificate);
    bool saved = save(pem, files->cert, 0644, problem);
    PEM_write_bio_PrivateKey(pem, ca->key, NULL, NULL, 0, NULL, NULL);
    if (saved && !save(pem, files->key, 0600, problem)) {
        unlink(files->cert);
        saved = false;
    }
    BIO_free(pem);
    return saved;
}

static bool make_ca(const struct order *order, const struct ca_files *files,
                    struct problem *problem)
{
    struct issuer ca = {.key = certificate_key_new()};
    ca.certificate = certificate_for_ca(ca.key, order->hosts, order->host_count,
                                        (time_t)order->days * DAY_SECONDS);
    bool made = ca.certificate ? save_ca(&ca, files, problem)
                               : fail(problem, "cannot make the CA: %s", tls_take_error());
    X509_free(ca.certificate);
    EVP_PKEY_free(ca.key);
    return made;
}

/* A JSON string is a YAML one too. */
static void print_yaml_string(const char *before, const char *text, const char *after)
{
    json_t *string = text_to_json(text);
    printf("%s", before);
    json_dumpf(string, stdout, JSON_ENCODE_ANY);
    printf("%s", after);
    json_decref(string);
}

/* All of it is YAML, so that it can be saved as a first configuration. */
static void print_next_steps(const struct order *order, const struct ca_files *files)
{
    printf("# Made a CA that can vouch only for these hosts, valid for %d days.\n"
           "# Add this to keepwarm.yaml, then run: keepwarm reload\nca:\n",
           (int)order->days);
    print_yaml_string("  cert_file: ", files->cert, "\n");
    print_yaml_string("  key_file: ", files->key, "\nupstreams:\n");
    for (size_t i = 0; i < order->host_count; i++) {
        char match[ENDPOINT_TEXT_SIZE];
        print_yaml_string("  - match: ", endpoint_format(&order->hosts[i], "", match),
                          "\n    intercept: true\n");
    }
    puts("# If keepwarm runs as a service, let it read the key:\n"
         "#   chgrp keepwarm ca.key && chmod 640 ca.key\n"
         "# Apps must trust ca.pem. Nothing does yet; choose one of these:\n"
         "#   one command    keepwarm exec -- COMMAND\n"
         "#   a shell        eval \"$(keepwarm env)\"\n"
         "#   a service      keepwarm env --format systemd, saved as its EnvironmentFile\n"
         "#   all of Debian  cp ca.pem /usr/local/share/ca-certificates/keepwarm.crt\n"
         "#                  update-ca-certificates");
}

static bool init(const struct order *order, const char *dir, struct problem *problem)
{
    char *folder = folder_make(dir) ? realpath(dir, NULL) : NULL;
    if (!folder)
        return fail(problem, "cannot make the folder %s: %s", dir, strerror(errno));
    struct ca_files files = {xasprintf("%s/ca.pem", folder), xasprintf("%s/ca.key", folder)};
    bool made = make_ca(order, &files, problem);
    if (made)
        print_next_steps(order, &files);
    free(files.cert);
    free(files.key);
    free(folder);
    return made;
}

int cli_ca(int argc, char **argv)
{
    const char *dir = NULL;
    const char *days = DEFAULT_DAYS;
    const struct cli_option options[] = {
        {.name = "dir", .argument = "DIR", .value = &dir, .help = "Where ca.pem and ca.key go"},
        {.name = "days",
         .argument = "N",
         .value = &days,
         .help = "How long the CA is valid (default " DEFAULT_DAYS ")"},
        {0},
    };
    const struct usage usage = {
        .command = "ca",
        .synopsis = "init --dir DIR [--days N] HOST...",
        .about = "Makes a CA for `intercept` that can vouch only for these hosts and their\n"
                 "subdomains, and prints the YAML to use it. A HOST is a name, an address or\n"
                 "\"*.example.com\". It overwrites nothing, and changes no trust store.",
        .options = options,
        .min_operands = 1,
        .max_operands = INT_MAX,
    };
    char **operands = options_parse(&usage, argc, argv);
    if (strcmp(operands[0], "init") != 0)
        return usage_error(&usage, "unknown action '%s'; the only one is init", operands[0]);
    if (!dir || !*dir)
        return usage_error(&usage, "--dir is needed: where ca.pem and ca.key go");
    struct order order = {0};
    struct problem problem;
    if (!read_order(&order, operands + 1, days, &problem))
        return usage_error(&usage, "%s", problem.text);
    return init(&order, dir, &problem) ? EXIT_FINE : report_failure(&problem);
}
