#include "cli/ca_trust.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"
#include "ca/certificate.h"
#include "ca/file.h"
#include "cli/tool.h"
#include "tls/system_roots.h"

/* A folder for the administrator's roots, and the tool that builds every store from it. */
struct trust_store {
    const char *folder;
    char *tool;
    const char *list; /* Debian's list of roots; see run_tool_without() */
};

static const struct trust_store stores[] = {
    /* Fedora and RHEL; Arch; SUSE */
    {"/etc/pki/ca-trust/source/anchors", "/usr/bin/update-ca-trust", NULL},
    {"/etc/ca-certificates/trust-source/anchors", "/usr/bin/update-ca-trust", NULL},
    {"/etc/pki/trust/anchors", "/usr/sbin/update-ca-certificates", NULL},
    /* Debian, Ubuntu and Alpine */
    {"/usr/local/share/ca-certificates", "/usr/sbin/update-ca-certificates",
     "/etc/ca-certificates.conf"},
};

static const struct trust_store *find_store(struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(stores); i++) {
        if (access(stores[i].folder, F_OK) == 0 && access(stores[i].tool, X_OK) == 0)
            return &stores[i];
    }
    fail(problem, "this system has neither update-ca-certificates nor update-ca-trust; install "
                  "its ca-certificates package");
    return NULL;
}

static bool run_tool(char *const *command, bool quiet, struct problem *problem)
{
    struct buf output = {0};
    bool done = tool_run(command, &output);
    struct slice text = buf_slice(&output);
    /* Debian's tool exits 0 though a hook has failed, as Java's does while dpkg is busy. */
    done = done && !memmem(text.ptr, text.len, "\nE: ", strlen("\nE: "));
    if (!done || !quiet)
        (void)fprintf(done ? stdout : stderr, "%.*s", SLICE_ARGS(text));
    buf_clear(&output);
    return done || fail(problem,
                        "%s failed, so the trust store may be half updated; mend that, and run "
                        "this again",
                        command[0]);
}

static bool cannot_change(const char *path, struct problem *problem)
{
    return fail(problem, "cannot change %s: %s%s", path, strerror(errno),
                errno == EACCES ? "; run this as root" : "");
}

static bool add_root(const struct trust_store *store, const X509 *root, const char *path,
                     bool quiet, struct problem *problem)
{
    char date[DATE_TEXT_SIZE];
    if (certificate_end(root) <= time(NULL))
        return fail(problem, "that root expired on %s", date_format(certificate_end(root), date));
    char *pem = certificate_to_pem(root);
    bool saved = file_replace(path, slice_of(pem), 0644) || cannot_change(path, problem);
    free(pem);
    if (!saved || !run_tool((char *[]){store->tool, NULL}, quiet, problem))
        return false;
    if (!quiet)
        printf(
            "This system now trusts %s.\nRestart the apps that are running, once, since most read "
            "the store only when they start.\n",
            path);
    return true;
}

/*
 * Debian's tool tells Java of a removal only for a root that its list marks with "!". If the file
 * just vanished, Java would go on trusting it. So the tool gets a copy of the list with that mark.
 */
static bool run_tool_without(const struct trust_store *store, const char *path, bool quiet,
                             struct problem *problem)
{
    if (!store->list)
        return run_tool((char *[]){store->tool, NULL}, quiet, problem);
    struct buf list = {0};
    bool done = file_read(store->list, 16 * MIB, &list) || errno == ENOENT ||
                fail(problem, "cannot read %s: %s", store->list, strerror(errno));
    buf_printf(&list, "\n!%s\n", strrchr(path, '/') + 1);
    char *copy = xasprintf("%s.conf", path);
    done = done && (file_replace(copy, buf_slice(&list), 0644) || cannot_change(copy, problem)) &&
           run_tool((char *[]){store->tool, "--certsconf", copy, NULL}, quiet, problem);
    unlink(copy);
    free(copy);
    buf_clear(&list);
    return done;
}

/* The tool runs even if the file is gone, which completes a removal that failed halfway. */
static bool remove_root(const struct trust_store *store, const char *path, bool quiet,
                        struct problem *problem)
{
    bool removed = unlink(path) == 0;
    if (!removed && errno != ENOENT)
        return cannot_change(path, problem);
    if (!run_tool_without(store, path, quiet, problem))
        return false;
    if (quiet)
        return true;
    if (removed)
        printf("Removed %s.\nApps that are running may trust it until they restart.\n", path);
    else
        printf("There was no %s to remove.\n", path);
    return true;
}

static bool change_store(X509 *root, unsigned flags, struct problem *problem)
{
    const struct trust_store *store = find_store(problem);
    if (!store)
        return false;
    /* Named for the certificate, so that an old root and a new one can be trusted side by side. */
    char fingerprint[FINGERPRINT_SIZE];
    char *path = xasprintf("%s/keepwarm-%.16s.crt", store->folder,
                           certificate_fingerprint(root, fingerprint));
    bool quiet = flags & TRUST_QUIET;
    bool changed = flags & TRUST_REMOVE ? remove_root(store, path, quiet, problem)
                                        : add_root(store, root, path, quiet, problem);
    free(path);
    return changed;
}

bool ca_trust(const char *file, unsigned flags, struct problem *problem)
{
    STACK_OF(X509) *chain = ca_read_chain("the file", file, problem);
    if (!chain)
        return false;
    X509 *root = sk_X509_value(chain, sk_X509_num(chain) - 1);
    bool changed = certificate_is_root(root)
                       ? change_store(root, flags, problem)
                       : fail(problem, "%s holds no root; name the root that signed it", file);
    ca_chain_free(chain);
    return changed;
}

X509_STORE *system_store_new(void)
{
    X509_STORE *store = must_exist(X509_STORE_new());
    system_roots_load(store);
    return store;
}

bool ca_is_trusted(const char *file)
{
    STACK_OF(X509) *chain = ca_read_chain("the file", file, &(struct problem){""});
    if (!chain)
        return false;
    X509_STORE *store = system_store_new();
    X509_STORE_CTX *context = must_exist(X509_STORE_CTX_new());
    bool trusted = X509_STORE_CTX_init(context, store, sk_X509_value(chain, 0), chain) == 1 &&
                   X509_verify_cert(context) == 1;
    X509_STORE_CTX_free(context);
    X509_STORE_free(store);
    ca_chain_free(chain);
    return trusted;
}
