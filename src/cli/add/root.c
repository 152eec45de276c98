#include "cli/add/root.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ca/certificate.h"
#include "ca/file.h"
#include "cli/add/php.h"
#include "cli/ca_init.h"
#include "cli/ca_trust.h"

/* An app that connected just before the reload may be yet to look at the trust store. */
#define HANDSHAKE_SECONDS 1

bool root_check_ca(struct site *site, const struct plan *plan)
{
    STACK_OF(X509) *chain =
        ca_read_chain("the CA", plan_ca_path(plan, site, "ca.pem"), &(struct problem){""});
    bool lasts = chain && certificate_end(sk_X509_value(chain, 0)) > time(NULL) + 365 * DAY_SECONDS;
    ca_chain_free(chain);
    struct stat key;
    return lasts && is_present(site->root) && stat(plan_ca_path(plan, site, "ca.key"), &key) == 0 &&
           (key.st_uid == site->daemon_user || !site->is_running);
}

/* Removes the files or empty folders that match, in the site's folder. */
static void remove_matches(struct site *site, const char *pattern, const char *kept)
{
    struct buf escaped = {0};
    for (const char *each = site->folder; *each; each++)
        buf_printf(&escaped, strchr("*?[\\", *each) ? "\\%c" : "%c", *each);
    glob_t found = {0};
    glob(arena_printf(&site->arena, "%.*s/%s", SLICE_ARGS(buf_slice(&escaped)), pattern), 0, NULL,
         &found);
    size_t len = kept ? strlen(kept) : 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        if (!kept || strncmp(path, kept, len) != 0 || (path[len] && path[len] != '/'))
            (void)remove(path);
    }
    globfree(&found);
    buf_clear(&escaped);
}

static void remove_cas(struct site *site, const char *kept)
{
    remove_matches(site, "ca-*/ca.*", kept);
    remove_matches(site, "ca-*", kept);
}

static bool distrust(struct change *change)
{
    struct site *site = change->site;
    /* A run that was cut short may have left half a file, which no store has seen. */
    STACK_OF(X509) *chain = ca_read_chain("the root", site->root, &(struct problem){""});
    ca_chain_free(chain);
    if (!chain)
        return true;
    if (!change_step(change, "Take the root out of the system's trust store"))
        return change->dry_run;
    if (change->needs_reload)
        sleep(HANDSHAKE_SECONDS);
    if (!php_release_roots(site, change->problem))
        return false;
    /* Debian's tool, if it was killed, leaves a draft of the store that its next run keeps. */
    bool was_cut_short = unlink(site->trusted_mark) != 0;
    return (!was_cut_short || ca_trust(site->root, TRUST_REMOVE | TRUST_QUIET, change->problem)) &&
           ca_trust(site->root, TRUST_REMOVE | TRUST_QUIET, change->problem);
}

static bool remove_root(struct change *change)
{
    struct site *site = change->site;
    if (!is_present(site->root))
        return true;
    if (!distrust(change))
        return false;
    if (!change_step(change, "Delete the root, the CA and their keys from %s", site->folder))
        return change->dry_run;
    remove_cas(site, NULL);
    unlink(site->trusted_mark);
    return ((unlink(site_path(site, "root.key")) == 0 || errno == ENOENT) &&
            unlink(site->root) == 0) ||
           fail(change->problem, "cannot delete the root in %s: %s", site->folder, strerror(errno));
}

static bool make_ca(struct change *change, const struct plan *plan, bool is_new_root)
{
    struct site *site = change->site;
    size_t count = json_object_size(plan->hosts);
    const char *folder = plan_ca_path(plan, site, "");
    if (is_new_root && !change_step(change, "Make a root in %s", site->folder) && !change->dry_run)
        return false;
    if (!change_step(change, "Make a CA for %zu host%s in %s", count, count == 1 ? "" : "s",
                     folder))
        return change->dry_run;
    struct ca_request request = {
        .dir = folder, .root_dir = site->folder, .days = CA_DEFAULT_DAYS, .quiet = true};
    const char *pattern;
    json_t *users;
    json_object_foreach (plan->hosts, pattern, users)
        request.hosts[request.host_count++] = plan_host(pattern);
    const char *key = plan_ca_path(plan, site, "ca.key");
    unlink(key);
    unlink(plan_ca_path(plan, site, "ca.pem"));
    return ca_init(&request, change->problem) &&
           (lchown(key, site->daemon_user, (gid_t)-1) == 0 ||
            fail(change->problem, "cannot give %s to the daemon: %s", key, strerror(errno)));
}

static bool trust(struct change *change)
{
    struct site *site = change->site;
    if (is_present(site->trusted_mark) && ca_is_trusted(site->root))
        return true;
    if (!change_step(change, "Put the root in the system's trust store"))
        return change->dry_run;
    /* The mark's time tells which programs have started since. */
    unlink(site->trusted_mark);
    return ca_trust(site->root, TRUST_QUIET, change->problem) &&
           php_offer_roots(site, change->problem) && mark_set(site->trusted_mark, change->problem);
}

bool root_prepare(struct change *change, const struct plan *plan)
{
    struct site *site = change->site;
    if (!plan->ca)
        return true;
    bool is_leftover = !is_present(site->trusted_mark) && !is_present(site->drop_in);
    bool is_new_root = is_leftover || !is_present(site->root);
    return (!is_leftover || remove_root(change)) &&
           (!plan->needs_ca || make_ca(change, plan, is_new_root)) && trust(change);
}

bool root_clean_up(struct change *change, const struct plan *plan)
{
    if (!plan->has_root && !remove_root(change))
        return false;
    if (!change->dry_run)
        remove_cas(change->site, plan_ca_path(plan, change->site, ""));
    return true;
}
