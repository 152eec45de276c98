/* keepwarm add and keepwarm remove: each makes a new plan from the old, and has it carried out. */
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/add/capture_service.h"
#include "cli/add/handshake.h"
#include "cli/add/php.h"
#include "cli/add/programs.h"
#include "cli/add/refusals.h"
#include "cli/add/root.h"
#include "cli/add/supervisor.h"
#include "cli/add/upstream.h"
#include "cli/ca_init.h"
#include "cli/options.h"
#include "config/survey.h"

struct job {
    const char *file;
    const char **users; /* ends with NULL */
    json_t *named;      /* the hosts of the command line, as keys */
    struct site site;
    struct plan before, after;
    struct change change;
    struct problem problem;
    bool awaits_capture; /* which the operator has to start */
};

/* Planning */

static bool read_hosts(struct job *job, char **operands)
{
    for (; *operands; operands++) {
        struct endpoint host;
        char pattern[ENDPOINT_TEXT_SIZE];
        if (!ca_parse_host(&host, *operands, &job->problem))
            return false;
        json_object_set_new(job->named, endpoint_format(&host, "", pattern), json_true());
    }
    return true;
}

static bool open_job(struct job *job)
{
    if (geteuid() != 0 && !job->change.dry_run)
        return fail(&job->problem, "this changes the system's trust store, so run it as root");
    /* Apps do not have this shell's variables. */
    unsetenv("SSL_CERT_FILE");
    unsetenv("SSL_CERT_DIR");
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    return site_open(&job->site, job->file, &job->problem);
}

static bool read_state(struct job *job)
{
    if (!site_survey(&job->site, &job->problem) ||
        !plan_read(&job->before, &job->site, &job->problem))
        return false;
    job->after.hosts = must_exist(json_deep_copy(job->before.hosts));
    job->change.site = &job->site;
    job->change.problem = &job->problem;
    job->change.needs_reload = is_present(job->site.unfinished_mark);
    return true;
}

static int close_job(struct job *job, int code)
{
    json_decref(job->named);
    json_decref(job->before.hosts);
    json_decref(job->after.hosts);
    free(job->users);
    site_close(&job->site);
    return code;
}

static bool complete_plan(struct job *job)
{
    struct plan *after = &job->after;
    size_t count = json_object_size(after->hosts);
    if (count > CA_MAX_HOSTS)
        return fail(&job->problem, "a CA covers at most %d hosts; try \"*.example.com\"",
                    CA_MAX_HOSTS);
    after->has_root = count > 0 && !config_ca_file(job->site.others);
    after->needs_ca = after->has_root && (count != json_object_size(job->before.hosts) ||
                                          !root_check_ca(&job->site, &job->before));
    after->ca = after->has_root ? job->before.ca + after->needs_ca : 0;
    plan_render(after, &job->before, &job->site);
    return site_allows_plan(&job->site, after, &job->problem);
}

static void add_user(json_t *users, const char *name)
{
    for (size_t i = 0; i < json_array_size(users); i++) {
        if (user_id_of(json_string_value(json_array_get(users, i))) == user_id_of(name))
            return;
    }
    json_array_append_new(users, json_string(name));
}

/* Without --user, a host is for those who are captured already, and keeps them captured. */
static json_t *first_users(const struct job *job)
{
    json_t *users = must_exist(json_array()), *captured = plan_users(&job->before), *unused;
    const char *name;
    json_object_foreach (captured, name, unused) {
        if (!*job->users)
            add_user(users, name);
    }
    json_decref(captured);
    return users;
}

static bool plan_adding(struct job *job)
{
    if (!site_allows_adding(&job->site, &job->problem))
        return false;
    for (const char **user = job->users; *user; user++) {
        if (!site_allows_user(&job->site, *user, &job->problem))
            return false;
    }
    const char *pattern;
    json_t *unused;
    json_object_foreach (job->named, pattern, unused) {
        struct endpoint host = plan_host(pattern);
        if (!site_allows_host(&job->site, &host, *job->users != NULL, &job->problem))
            return false;
        if (!json_object_get(job->after.hosts, pattern))
            json_object_set_new(job->after.hosts, pattern, first_users(job));
        for (const char **user = job->users; *user; user++)
            add_user(json_object_get(job->after.hosts, pattern), *user);
    }
    return complete_plan(job);
}

static bool plan_removal(struct job *job, bool all)
{
    const char *pattern;
    json_t *unused;
    json_object_foreach (job->named, pattern, unused) {
        if (json_object_del(job->after.hosts, pattern) != 0)
            printf("%s is not among the added hosts.\n", pattern);
    }
    if (all)
        json_object_clear(job->after.hosts);
    if (!all && json_equal(job->before.hosts, job->after.hosts)) {
        json_decref(job->after.hosts);
        job->after = job->before;
        json_incref(job->after.hosts);
        return true;
    }
    return complete_plan(job);
}

/* Checking */

static struct endpoint host_with_port(const char *pattern)
{
    struct endpoint host = plan_host(pattern);
    host.port = host.port ? host.port : default_port(true);
    return host;
}

static bool check_upstreams(struct job *job)
{
    const char *pattern;
    json_t *unused;
    json_object_foreach (job->named, pattern, unused) {
        struct endpoint host = host_with_port(pattern);
        if (pattern[0] != '*' && !upstream_check(&job->site, &host, &job->problem))
            return false;
    }
    return true;
}

static bool check_as(struct job *job, const char *pattern, const char *user, bool is_captured)
{
    struct site *site = &job->site;
    struct handshake handshake = {
        .site = site,
        .host = host_with_port(pattern),
        .user = user_id_of(user),
        .is_captured = is_captured,
        .ca_file = job->after.ca ? plan_ca_path(&job->after, site, "ca.pem")
                                 : config_ca_file(site->others),
    };
    if (supervisor_wants_stop())
        return fail(&job->problem, "interrupted");
    if (pattern[0] == '*' || (!is_captured && site->others->listen.count == 0)) {
        printf("Skip the check of %s: %s\n", pattern,
               pattern[0] == '*' ? "a wildcard names no host" : "the proxy has no listener");
        return true;
    }
    printf("Check that %s's handshake with %s%s reaches keepwarm, and is trusted\n", user, pattern,
           is_captured ? "" : ", through the proxy,");
    return job->change.dry_run || handshake_check(&handshake, &job->problem);
}

static bool check_handshakes(struct job *job)
{
    const char *caller = getenv("SUDO_USER");
    if (!caller || user_id_of(caller) == NO_ACCOUNT)
        caller = "root";
    if (*job->users && !job->change.dry_run && !capture_await_active(&job->site, &job->problem)) {
        if (job->site.is_service)
            return false;
        job->awaits_capture = true;
    }
    const char *pattern;
    json_t *unused;
    json_object_foreach (job->named, pattern, unused) {
        if (!*job->users && !check_as(job, pattern, caller, false))
            return false;
        for (const char **user = job->users; *user; user++) {
            if (!check_as(job, pattern, *user, !job->awaits_capture))
                return false;
        }
    }
    return true;
}

static bool check(struct job *job)
{
    if (job->site.is_running)
        return check_handshakes(job);
    job->awaits_capture = *job->users && !job->site.is_service;
    if (job->change.dry_run)
        return true;
    struct config *config =
        config_load(&(struct config_source){.path = job->site.file}, &job->problem);
    config_unref(config);
    return config != NULL;
}

/* Reporting */

static void print_what_to_start(const struct job *job)
{
    const struct site *site = &job->site;
    const struct passwd *user = getpwuid(site->daemon_user);
    if (!site->is_running && site->is_service)
        puts("The daemon is not running. Start it, and run this again for the check:\n"
             "  systemctl start keepwarm");
    else if (!site->is_running)
        printf("The daemon is not running. Start it, and run this again for the check:\n"
               "  setpriv --reuid=%u --regid=%u --clear-groups keepwarm -c %s\n",
               site->daemon_user, user ? user->pw_gid : site->daemon_user, site->file);
    if (job->awaits_capture)
        printf("Capture is not active. Start it as root, and keep it running:\n"
               "  keepwarm capture -c %s --user %u\n",
               site->file, site->daemon_user);
}

static void print_advice(struct job *job, const struct programs *programs)
{
    const struct capture_settings *others = &job->site.others->capture;
    puts(job->change.steps > 0 ? "Done. `keepwarm apps` shows what each app gains."
                               : "Nothing needed to change.");
    print_what_to_start(job);
    if (!plan_has_users(&job->after) && others->users.count + others->groups.count == 0)
        puts("Only apps that use the proxy are pooled. For any other, run this again with --user.");
    if (buf_len(&programs->need_restart) > 0)
        printf("These need a restart to see the root, and are tunnelled until then: %.*s\n",
               SLICE_ARGS(buf_slice(&programs->need_restart)));
    if (buf_len(&programs->may_need_restart) > 0)
        printf("Restart these if they call the host, as they may not have seen the root: %.*s\n",
               SLICE_ARGS(buf_slice(&programs->may_need_restart)));
    if (programs->has_php && job->after.has_root)
        php_print_advice(&job->site);
}

/* Carrying out */

static int undo(struct job *job)
{
    struct change *change = &job->change;
    report_failure(&job->problem);
    if (change->dry_run || !is_present(job->site.unfinished_mark))
        return EXIT_FAILED;
    change->may_stop = false;
    change->is_undoing = true;
    puts("Undoing:");
    if (change_commit(change, &job->before) && change_clean_up(change, &job->before)) {
        puts("Nothing has changed.");
    } else {
        report_failure(&job->problem);
        puts("The undo is not finished. The next add or remove finishes it.");
    }
    return EXIT_FAILED;
}

static int undo_killed(void *context)
{
    struct job *job = context;
    job->change.needs_reload = true;
    fail(&job->problem, "interrupted");
    return undo(job);
}

static int finish_adding(struct job *job, const struct programs *programs)
{
    struct change *change = &job->change;
    if (!change_list_restarts(change, &job->after, programs) ||
        !change_commit(change, &job->after) || !check(job) ||
        (supervisor_wants_stop() && !fail(&job->problem, "interrupted")))
        return undo(job);
    change->may_stop = false;
    if (!change_clean_up(change, &job->after))
        return report_failure(&job->problem);
    if (!change->dry_run)
        print_advice(job, programs);
    return EXIT_FINE;
}

static int add(void *context)
{
    struct job *job = context;
    job->change.may_stop = true;
    if (!root_prepare(&job->change, &job->after))
        return undo(job);
    struct programs programs;
    programs_find(&programs, &job->site, &job->after);
    int code = finish_adding(job, &programs);
    programs_clear(&programs);
    return code;
}

/* Once the daemon has let go there is nothing to go back to, so this is finished and not undone. */
static int remove_hosts(void *context)
{
    struct job *job = context;
    struct change *change = &job->change;
    struct programs programs;
    programs_find(&programs, &job->site, &job->after);
    bool is_ready =
        root_prepare(change, &job->after) && change_list_restarts(change, &job->after, &programs);
    programs_clear(&programs);
    if (!is_ready || !change_commit(change, &job->after))
        return undo(job);
    if (!change_clean_up(change, &job->after))
        return report_failure(&job->problem);
    puts(change->steps > 0 ? "Done." : "Nothing needed to change.");
    return EXIT_FINE;
}

static int finish_killed_removal(void *context)
{
    struct job *job = context;
    job->change.needs_reload = true;
    /* The drop-in may name the new CA already. */
    job->after.needs_ca = job->after.needs_ca && !root_check_ca(&job->site, &job->after);
    return remove_hosts(job);
}

int cli_add(int argc, char **argv)
{
    /* Static, so that it is no leak when the options end the process. */
    static const char **users;
    users = xcalloc((size_t)argc + 1, sizeof(*users));
    struct job job = {.file = KEEPWARM_SYSTEM_CONFIG, .users = users, .site.lock = -1};
    const struct cli_option options[] = {
        {"user", 0, "USER", "Capture this user's apps; may be repeated", .values = users},
        {"dry-run", 0, NULL, "Print the steps, and change nothing", .flag = &job.change.dry_run},
        OPTION_CONFIG(&job.file),
        {0},
    };
    const struct usage usage = {
        .command = "add",
        .synopsis = "[OPTION]... HOST...",
        .about = "Pools HTTPS calls to these hosts. It makes a root that this system trusts and\n"
                 "a CA for the hosts, writes their rules to a drop-in, reloads, and checks a\n"
                 "handshake. If a step fails, it undoes the others. It needs root.",
        .options = options,
        .min_operands = 1,
        .max_operands = INT_MAX,
    };
    char **operands = options_parse(&usage, argc, argv);
    job.named = must_exist(json_object());
    if (!read_hosts(&job, operands))
        return close_job(&job, usage_error(&usage, "%s", job.problem.text));
    if (!open_job(&job) || !read_state(&job) || !plan_adding(&job) ||
        (!job.change.dry_run && !check_upstreams(&job)))
        return close_job(&job, report_failure(&job.problem));
    return close_job(&job, job.change.dry_run ? add(&job) : supervise(add, undo_killed, &job));
}

int cli_remove(int argc, char **argv)
{
    struct job job = {.file = KEEPWARM_SYSTEM_CONFIG, .site.lock = -1};
    bool all = false;
    const struct cli_option options[] = {
        {"all", 0, NULL, "Remove every host that was added", .flag = &all},
        OPTION_CONFIG(&job.file),
        {0},
    };
    const struct usage usage = {
        .command = "remove",
        .synopsis = "[OPTION]... HOST... | --all",
        .about = "Undoes 'keepwarm add' for these hosts. With the last of them go the root, the\n"
                 "keys, and capture's firewall rules and routes. It needs root.",
        .options = options,
        .max_operands = INT_MAX,
    };
    char **operands = options_parse(&usage, argc, argv);
    if (all == (*operands != NULL))
        return usage_error(&usage, "name the hosts, or give --all");
    job.named = must_exist(json_object());
    if (!read_hosts(&job, operands))
        return close_job(&job, usage_error(&usage, "%s", job.problem.text));
    if (!open_job(&job))
        return close_job(&job, report_failure(&job.problem));
    /* An uninstaller runs this, whatever state the other files are in. */
    if (!is_present(job.site.drop_in) && !is_present(job.site.folder)) {
        puts("Nothing needed to change.");
        return close_job(&job, EXIT_FINE);
    }
    if (!read_state(&job) || !plan_removal(&job, all))
        return close_job(&job, report_failure(&job.problem));
    return close_job(&job, supervise(remove_hosts, finish_killed_removal, &job));
}
