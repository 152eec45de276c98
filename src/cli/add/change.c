#include "cli/add/change.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "ca/restarts.h"
#include "cli/add/capture_service.h"
#include "cli/add/root.h"
#include "cli/add/supervisor.h"
#include "cli/admin_client.h"
#include "config/document.h"

bool change_step(struct change *change, const char *format, ...)
{
    const struct site *site = change->site;
    if (change->may_stop && supervisor_wants_stop())
        return fail(change->problem, "interrupted");
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    change->steps++;
    if (change->dry_run)
        return false;
    return (folder_make(site->folder) ||
            fail(change->problem, "cannot make %s: %s", site->folder, strerror(errno))) &&
           mark_set(site->unfinished_mark, change->problem);
}

static bool has_text(const char *path, const char *text)
{
    struct buf now = {0};
    bool same = file_read(path, MAX_FILE_SIZE, &now)
                    ? text && slice_equal(buf_slice(&now), slice_of(text))
                    : !text;
    buf_clear(&now);
    return same;
}

static bool replace_drop_in(struct site *site, const char *text)
{
    /* A draft beside the drop-in could match `include`. */
    const char *draft = site_path(site, "draft");
    const char *folder = dirname(arena_printf(&site->arena, "%s", site->drop_in));
    unlink(draft);
    if (!folder_make(folder) || !file_create(draft, slice_of(text), 0644))
        return false;
    return rename(draft, site->drop_in) == 0 ||
           (errno == EXDEV && file_replace(site->drop_in, slice_of(text), 0644));
}

static bool write_drop_in(struct change *change, const struct plan *plan)
{
    const char *path = change->site->drop_in;
    if (has_text(path, plan->text))
        return true;
    if (!change_step(change, "%s %s", plan->text ? "Write" : "Delete", path))
        return change->dry_run;
    return (plan->text ? replace_drop_in(change->site, plan->text) : unlink(path) == 0) ||
           fail(change->problem, "cannot change %s: %s", path, strerror(errno));
}

/* A list whose programs have all ended does no harm, so it is left. */
bool change_list_restarts(struct change *change, const struct plan *plan,
                          const struct programs *programs)
{
    if (!plan->ca || buf_len(&programs->restarts) == 0)
        return true;
    struct site *site = change->site;
    const char *path = plan_ca_path(plan, site, "ca.pem" RESTARTS_SUFFIX);
    const char *text =
        arena_printf(&site->arena, "%.*s", SLICE_ARGS(buf_slice(&programs->restarts)));
    if (has_text(path, text))
        return true;
    change->needs_reload = true;
    if (!change_step(change, "List the programs that cannot see the root yet in %s", path))
        return change->dry_run;
    return file_replace(path, slice_of(text), 0644) ||
           fail(change->problem, "cannot write %s: %s", path, strerror(errno));
}

static bool was_refused(const struct site *site)
{
    json_t *stats = admin_get_json(&site->admin, "/stats", &(struct problem){""});
    bool refused = json_is_true(json_object_get(stats, "last_reload_refused"));
    json_decref(stats);
    return refused;
}

static bool reload(struct change *change)
{
    if (!change_step(change, "Reload the daemon"))
        return change->dry_run;
    if (admin_reload(&change->site->admin, change->problem))
        return true;
    change->needs_reload |= !was_refused(change->site);
    return false;
}

bool change_commit(struct change *change, const struct plan *plan)
{
    /* An undo reloads only what the daemon took, as another file may be what it refuses. */
    bool differs = !change->is_undoing && !has_text(change->site->drop_in, plan->text);
    bool reloads = change->site->is_running && (differs || change->needs_reload);
    if (!write_drop_in(change, plan) || (reloads && !reload(change)))
        return false;
    change->needs_reload = reloads;
    return !plan_has_users(plan) || capture_service_start(change);
}

bool change_clean_up(struct change *change, const struct plan *plan)
{
    struct site *site = change->site;
    /* Rules that must stay for now are no reason to go on trusting the root. */
    bool stopped = plan_has_users(plan) || capture_service_stop(change);
    if (!root_clean_up(change, plan))
        return false;
    if (!change->dry_run && is_present(site->unfinished_mark)) {
        unlink(site_path(site, "draft"));
        unlink(site->unfinished_mark);
        rmdir(site->folder);
    }
    return stopped;
}
