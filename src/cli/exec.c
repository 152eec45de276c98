/* keepwarm exec: runs a command through the daemon, and says what came of it. */
#include <errno.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process.h"
#include "cli/admin_client.h"
#include "cli/app_env/app_env.h"
#include "cli/app_env/workspace.h"
#include "cli/options.h"
#include "config/config.h"
#include "config/schemes.h"

/* As a shell has them. */
#define EXIT_NOT_RUNNABLE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

struct tally {
    json_int_t uptime, requests, opened, tunnels, clients;
};

static bool take_tally(struct tally *tally, const struct listen_address *admin,
                       struct problem *problem)
{
    /* No route has this name, so only the totals come. */
    json_t *stats = admin_get_json(admin, "/stats?route=http://totals.invalid", problem);
    const json_t *total = json_object_get(stats, "total");
    *tally = (struct tally){
        .uptime = number_in(stats, "uptime_seconds"),
        .requests = number_in(total, "requests"),
        .opened = number_in(total, "opened"),
        .tunnels = number_in(total, "tunnels"),
        .clients = number_in(stats, "clients_accepted"),
    };
    bool taken = stats != NULL;
    json_decref(stats);
    return taken;
}

static const char *plural(json_int_t count)
{
    return count == 1 ? "" : "s";
}

static void explain_silence(struct problem *line, json_int_t clients)
{
    if (clients > 0)
        fail(line, "no request was served, though clients connected: they were refused, or "
                   "rejected the certificate; see the daemon's log");
    else if (*inherited("no_proxy") || *inherited("NO_PROXY"))
        fail(line, "no request arrived: no_proxy may cover the host, or the command ignores proxy "
                   "settings; a rule's own listen port works for any client");
    else
        fail(line, "no request arrived: the command made none, or ignores proxy settings; a "
                   "rule's own listen port works for any client");
}

static void summarise(struct problem *line, const struct tally *before, const struct tally *after)
{
    json_int_t requests = after->requests - before->requests;
    json_int_t opened = after->opened - before->opened;
    json_int_t tunnels = after->tunnels - before->tunnels;
    if (after->uptime < before->uptime || after->clients < before->clients)
        fail(line, "the daemon restarted meanwhile, so there are no counts");
    else if (requests == 0 && tunnels == 0)
        explain_silence(line, after->clients - before->clients);
    else
        fail(line, "%lld request%s served, %lld upstream connection%s opened", requests,
             plural(requests), opened, plural(opened));
    if (tunnels > 0)
        fail(line,
             "%s; %lld tunnel%s not pooled (pooling https:// takes intercept: true; if that is "
             "set, run keepwarm doctor)",
             line->text, tunnels, plural(tunnels));
}

static void report_traffic(const struct listen_address *admin, const struct tally *before)
{
    struct tally after;
    struct problem line;
    if (take_tally(&after, admin, &line))
        summarise(&line, before, &after);
    (void)fprintf(stderr, "keepwarm: %s\n", line.text);
}

/* The terminal signals the whole group, the command included; but hangs up on the leader alone. */
static bool has_reached_command(const siginfo_t *signal)
{
    return signal->si_code == SI_KERNEL && !(signal->si_signo == SIGHUP && getsid(0) == getpid());
}

static int wait_and_relay(pid_t child, const sigset_t *awaited)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t signal;
        if (sigwaitinfo(awaited, &signal) > 0 && signal.si_signo != SIGCHLD &&
            !has_reached_command(&signal))
            kill(child, signal.si_signo);
    }
    return status;
}

/* As with env(1) and nohup(1), a script with no #! line goes to the shell. musl won't do it. */
static int spawn(pid_t *child, char **command, const sigset_t *blocked)
{
    struct process process = {.program = command[0],
                              .search_path = true,
                              .argv = command,
                              .environment = environ,
                              .blocked = blocked};
    int error = process_start(child, &process);
    if (error != ENOEXEC)
        return error;
    char *shell[] = {"sh", "-c", "exec \"$0\" \"$@\""};
    size_t words = 0;
    while (command[words])
        words++;
    char **both = xcalloc(COUNT_OF(shell) + words + 1, sizeof(*both));
    memcpy(both, shell, sizeof(shell));
    memcpy(both + COUNT_OF(shell), command, words * sizeof(*both));
    process.program = _PATH_BSHELL;
    process.argv = both;
    error = process_start(child, &process);
    free(both);
    return error;
}

/* Returns 0 and the command's wait status, or else an errno. */
static int run(char **command, int *status)
{
    static const int relayed[] = {SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGWINCH, SIGALRM};
    sigset_t awaited, original;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (size_t i = 0; i < COUNT_OF(relayed); i++)
        sigaddset(&awaited, relayed[i]);
    /* If it was inherited as ignored, there would be no status to collect. */
    (void)signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &original);

    pid_t child;
    int error = spawn(&child, command, &original);
    if (!error)
        *status = wait_and_relay(child, &awaited);
    return error;
}

/* A shell stops its script on Ctrl-C only if the command itself died of it. */
static int exit_code_for(int status)
{
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    if (WTERMSIG(status) == SIGINT) {
        sigset_t interrupt;
        sigemptyset(&interrupt);
        sigaddset(&interrupt, SIGINT);
        sigprocmask(SIG_UNBLOCK, &interrupt, NULL);
        (void)raise(SIGINT);
    }
    return EXIT_SIGNALLED + WTERMSIG(status);
}

static bool set_up_this_process(const struct listen_address *admin, const char *dir,
                                struct problem *problem)
{
    struct app_env env = {0};
    char *folder = workspace_open(dir, true, problem);
    bool ready = folder && app_env_prepare(&env, admin, folder, problem);
    for (size_t i = 0; ready && i < env.count; i++)
        setenv(env.variables[i].name, env.variables[i].value, true);
    app_env_clear(&env);
    free(folder);
    return ready;
}

static int cannot_run(const char *program, int error)
{
    (void)fprintf(stderr, "keepwarm: cannot run %s: %s\n", program, strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE;
}

/* A daemon that is shutting down still answers at its admin address, but takes no new client. */
static bool check_serving(const struct listen_address *admin, struct problem *problem)
{
    struct admin_reply reply;
    if (!admin_get(admin, "/healthz", &reply, problem))
        return false;
    buf_clear(&reply.body);
    return reply.status != 503 || fail(problem, "the daemon is shutting down");
}

/* An app under `scheme: https` calls http:// URLs, and counts on the daemon to encrypt them. */
static int run_direct(char **command, const char *config, struct problem *outage)
{
    struct problem risk;
    if (!config_keeps_schemes(config ? config : config_default_path(), &risk)) {
        fail(outage,
             "%s\nkeepwarm: not running %s direct, since its requests might leave "
             "unencrypted: %s",
             outage->text, command[0], risk.text);
        return report_failure(outage);
    }
    (void)fprintf(stderr, "keepwarm: %s; running %s direct\n", outage->text, command[0]);
    execvp(command[0], command);
    return cannot_run(command[0], errno);
}

int cli_exec(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL, *dir = NULL;
    bool quiet = false, or_direct = false;
    const struct cli_option options[] = {
        OPTION_CONFIG(&config),
        OPTION_ADMIN(&admin),
        OPTION_WORKSPACE(&dir),
        {.name = "quiet", .letter = 'q', .flag = &quiet, .help = "Leave out that last line"},
        {.name = "or-direct",
         .flag = &or_direct,
         .help = "If the daemon is down, run the command without it"},
        {0},
    };
    const struct usage usage = {
        .command = "exec",
        .synopsis = "[OPTION]... -- COMMAND [ARGUMENT]...",
        .about = "Runs a command so that its requests go through the running daemon, and exits\n"
                 "with its exit code. A last line on standard error counts the requests served.",
        .options = options,
        .min_operands = 1,
        .max_operands = INT_MAX,
        .operands_are_a_command = true,
    };
    char **command = options_parse(&usage, argc, argv);

    struct problem problem;
    struct listen_address address;
    struct tally before;
    if (!admin_locate(&address, admin, config, &problem))
        return report_failure(&problem);
    if (or_direct && !check_serving(&address, &problem))
        return run_direct(command, config, &problem);
    /* The daemon may stop between two questions. The environment changes only after the last. */
    if (!take_tally(&before, &address, &problem) || !set_up_this_process(&address, dir, &problem))
        return or_direct && !check_serving(&address, &problem)
                   ? run_direct(command, config, &problem)
                   : report_failure(&problem);
    int status;
    int error = run(command, &status);
    if (error)
        return cannot_run(command[0], error);
    if (!quiet)
        report_traffic(&address, &before);
    return exit_code_for(status);
}
