#include "cli/ca_init.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

#include "ca/file.h"
#include "cli/ca_folder.h"
#include "config/values.h"
#include "tls/context.h"

/* Twenty years, since a new root means a restart of every app. */
#define ROOT_DAYS 7300
#define ROOT_RSA_BITS 3072

struct job {
    const struct ca_request *request;
    struct problem *problem;
    struct ca_folder files, root_files;
    struct issuer ca, root;
    X509 *replaced;                      /* the CA that was there before, if any */
    struct endpoint hosts[CA_MAX_HOSTS]; /* those of the request, and then those that are kept */
    size_t host_count;
};

static X509 *read_certificate(const char *role, const char *path, struct problem *problem)
{
    STACK_OF(X509) *chain = ca_read_chain(role, path, problem);
    X509 *first = sk_X509_shift(chain);
    ca_chain_free(chain);
    return first;
}

static bool is_root_usable(const struct job *job)
{
    X509 *root = job->root.certificate;
    const char *path = job->root_files.cert;
    char date[DATE_TEXT_SIZE];
    if (!certificate_is_root(root) || X509_get_pathlen(root) == 0)
        return fail(job->problem, "%s is not a root that may sign another CA", path);
    if (certificate_end(root) <= time(NULL))
        return fail(job->problem, "the root %s expired on %s; choose new folders for a new one",
                    path, date_format(certificate_end(root), date));
    for (size_t i = 0; i < job->request->host_count; i++) {
        const char *host = job->request->hosts[i].host;
        if (!certificate_permits(root, host))
            return fail(job->problem, "the root %s does not cover %s", path, host);
    }
    return true;
}

static bool read_root(struct job *job)
{
    struct issuer *root = &job->root;
    root->certificate = read_certificate("the root", job->root_files.cert, job->problem);
    if (root->certificate)
        root->key =
            ca_read_key("the root's key", job->root_files.key, root->certificate, job->problem);
    return root->key && is_root_usable(job);
}

static bool make_root(struct job *job)
{
    struct issuer *root = &job->root;
    time_t days = MAX(ROOT_DAYS, (time_t)job->request->days);
    root->key = certificate_rsa_key_new(ROOT_RSA_BITS);
    root->certificate = certificate_for_root(root->key, days * DAY_SECONDS);
    return root->certificate ? ca_folder_create(&job->root_files, root, NULL, job->problem)
                             : fail(job->problem, "cannot make the root: %s", tls_take_error());
}

/* Apps trust whatever signed the CA that is there, so no other root may take its place. */
static bool may_replace(struct job *job)
{
    X509 *old = job->replaced = read_certificate("the old CA", job->files.cert, job->problem);
    if (!old)
        return fail(job->problem, "%s; nothing was replaced", job->problem->text);
    return (job->root.certificate && !certificate_is_root(old) &&
            certificate_signed_by(old, job->root.certificate)) ||
           fail(job->problem,
                "%s was not signed by a root in %s, so replacing it would break the apps that "
                "trust it; check --root, or choose another --dir",
                job->files.cert, job->request->root_dir);
}

/* A new root is made last, so that a refusal leaves none behind. */
static bool prepare_root(struct job *job)
{
    if (!ca_folder_open(&job->root_files, job->request->root_dir, "root", job->problem))
        return false;
    bool is_new = ca_folder_is_empty(&job->root_files);
    return (is_new || read_root(job)) && (ca_folder_is_empty(&job->files) || may_replace(job)) &&
           (!is_new || make_root(job));
}

static void permitted_host(const GENERAL_NAME *name, char host[ENDPOINT_TEXT_SIZE])
{
    *host = '\0';
    if (name->type == GEN_DNS)
        (void)snprintf(host, ENDPOINT_TEXT_SIZE, "%.*s", ASN1_STRING_length(name->d.dNSName),
                       ASN1_STRING_get0_data(name->d.dNSName));
    /* An address is followed by its mask. */
    size_t len = name->type == GEN_IPADD ? (size_t)ASN1_STRING_length(name->d.iPAddress) / 2 : 0;
    if (len == sizeof(struct in_addr) || len == sizeof(struct in6_addr))
        inet_ntop(len == sizeof(struct in_addr) ? AF_INET : AF_INET6,
                  ASN1_STRING_get0_data(name->d.iPAddress), host, ENDPOINT_TEXT_SIZE);
}

static bool is_real_host(const char *host)
{
    return *host && strcmp(host, NO_DNS_NAME) != 0 && strcmp(host, NO_IPV4) != 0 &&
           strcmp(host, NO_IPV6) != 0;
}

static bool has_host(const struct job *job, const char *host)
{
    for (size_t i = 0; i < job->host_count; i++) {
        const char *named = job->hosts[i].host;
        if (strcmp(named[0] == '*' ? named + 2 : named, host) == 0)
            return true;
    }
    return false;
}

static bool keep_host(struct job *job, const char *host)
{
    if (job->host_count == CA_MAX_HOSTS)
        return fail(
            job->problem,
            "with its old hosts the CA would cover more than %d; name those to keep, with --only",
            CA_MAX_HOSTS);
    return match_type.parse(&(struct input){.text = host, .problem = job->problem},
                            &job->hosts[job->host_count++]) ||
           fail(job->problem, "cannot keep the old CA's host: %s; name those to keep, with --only",
                job->problem->text);
}

/* A rule may still intercept an old host, and the daemon would refuse a CA without it. */
static bool gather_hosts(struct job *job)
{
    for (; job->host_count < job->request->host_count; job->host_count++)
        job->hosts[job->host_count] = job->request->hosts[job->host_count];
    if (!job->replaced || job->request->only)
        return true;
    NAME_CONSTRAINTS *old = X509_get_ext_d2i(job->replaced, NID_name_constraints, NULL, NULL);
    bool kept = true;
    for (int i = 0; kept && old && i < sk_GENERAL_SUBTREE_num(old->permittedSubtrees); i++) {
        char host[ENDPOINT_TEXT_SIZE];
        permitted_host(sk_GENERAL_SUBTREE_value(old->permittedSubtrees, i)->base, host);
        kept = !is_real_host(host) || has_host(job, host) || keep_host(job, host);
    }
    NAME_CONSTRAINTS_free(old);
    return kept;
}

static bool make_ca(struct job *job)
{
    const struct ca_request *request = job->request;
    job->ca.key = certificate_rsa_key_new(RSA_BITS);
    job->ca.certificate =
        certificate_for_ca(request->root_dir ? &job->root : NULL, job->ca.key, job->hosts,
                           job->host_count, (time_t)request->days * DAY_SECONDS);
    if (!job->ca.certificate)
        return fail(job->problem, "cannot make the CA: %s", tls_take_error());
    if (job->replaced)
        return ca_folder_replace(&job->files, &job->ca, job->root.certificate, job->problem);
    return ca_folder_create(&job->files, &job->ca, job->root.certificate, job->problem);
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

static void print_trust_advice(const struct job *job)
{
    bool has_root = job->request->root_dir != NULL;
    printf("# If keepwarm runs as a service, let it read the key:\n"
           "#   chgrp keepwarm ca.key && chmod 640 ca.key\n"
           "# Apps must trust %s. If they don't yet, choose one of these:\n"
           "#   one command    keepwarm exec -- COMMAND\n"
           "#   a shell        eval \"$(keepwarm env)\"\n"
           "#   a service      keepwarm env --format systemd, saved as its EnvironmentFile\n"
           "#   this machine   keepwarm ca trust %s\n",
           has_root ? "root.pem" : "ca.pem", has_root ? "root.pem" : "ca.pem");
    if (has_root)
        puts("# Whoever has root.key can pose as ANY site to the apps that trust root.pem.\n"
             "# Only this command needs that key. Never let the daemon read it, and in a fleet\n"
             "# keep it off the hosts.");
}

/* All of it is YAML, so that it can be saved as a first configuration. */
static void print_next_steps(const struct job *job)
{
    char date[DATE_TEXT_SIZE];
    printf("# %s covers only these hosts, valid until %s.\n",
           job->replaced ? "Replaced the CA with one that" : "Made a CA that",
           date_format(certificate_end(job->ca.certificate), date));
    for (size_t i = job->request->host_count; i < job->host_count; i++)
        printf("# Kept from the old CA: %s\n", job->hosts[i].host);
    puts("# Add this to keepwarm.yaml, then run: keepwarm reload\nca:");
    print_yaml_string("  cert_file: ", job->files.cert, "\n");
    print_yaml_string("  key_file: ", job->files.key, "\nupstreams:\n");
    for (size_t i = 0; i < job->request->host_count; i++) {
        char match[ENDPOINT_TEXT_SIZE];
        print_yaml_string("  - match: ", endpoint_format(&job->request->hosts[i], "", match),
                          "\n    intercept: true\n");
    }
    if (job->replaced)
        puts("# The root is the same, so no app needs a restart.");
    else
        print_trust_advice(job);
}

/* Two runs at once could leave the key of one beside the certificate of the other. */
static int lock_folder(const char *dir)
{
    int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        (void)flock(fd, LOCK_EX);
    return fd;
}

static void job_clear(struct job *job)
{
    ca_folder_clear(&job->files);
    ca_folder_clear(&job->root_files);
    X509_free(job->ca.certificate);
    EVP_PKEY_free(job->ca.key);
    X509_free(job->root.certificate);
    EVP_PKEY_free(job->root.key);
    X509_free(job->replaced);
}

bool ca_parse_host(struct endpoint *host, const char *text, struct problem *problem)
{
    if (!match_type.parse(&(struct input){.text = text, .problem = problem}, host))
        return false;
    return strcmp(host->host, "*") != 0 ||
           fail(problem, "name the hosts: a CA for \"*\" could pose as any site");
}

bool ca_init(const struct ca_request *request, struct problem *problem)
{
    struct job job = {.request = request, .problem = problem};
    if (!ca_folder_open(&job.files, request->dir, "ca", problem))
        return false;
    int lock = lock_folder(request->dir);
    bool made = (!request->root_dir || prepare_root(&job)) && gather_hosts(&job) && make_ca(&job);
    if (lock >= 0)
        close(lock);
    if (made && !request->quiet)
        print_next_steps(&job);
    job_clear(&job);
    return made;
}
