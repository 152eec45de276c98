/* Finds the subcommand among the arguments, and runs it. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "cli/options.h"

struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
};

static const struct command commands[] = {
    {"run", cli_run, "Run the proxy; the same as giving no command"},
    {"add", cli_add, "Pool HTTPS calls to a host, in one step"},
    {"remove", cli_remove, "Undo add"},
    {"check", cli_check, "Validate the configuration, or show what a URL would get"},
    {"stats", cli_stats, "Show the running daemon's routes and counters"},
    {"apps", cli_apps, "Show what each app has saved, and what is not pooled"},
    {"reload", cli_reload, "Make the daemon read its configuration again"},
    {"upgrade", cli_upgrade, "Replace the daemon with the binary on disk, with no pause"},
    {"doctor", cli_doctor, "Say what is going wrong, and which setting to change"},
    {"probe", cli_probe, "Test an upstream directly, and suggest a rule for it"},
    {"exec", cli_exec, "Run a command through the proxy"},
    {"env", cli_env, "Print the variables that exec sets, for a shell or a systemd unit"},
    {"ca", cli_ca, "Make the local CA for intercept (ca init), or trust it (ca trust)"},
    {"capture", cli_capture, "Send apps' connections to the daemon, in the kernel"},
    {0},
};

static const struct usage usage = {.command = ""};

static int print_help(void)
{
    puts("Usage: keepwarm [-c FILE] [--listen ADDR] [--admin ADDR] [--log-level LEVEL]\n"
         "       keepwarm COMMAND [ARGUMENT]...\n"
         "       keepwarm --help | --version\n\n"
         "A local forward proxy that keeps upstream connections open, and shares them.\n"
         "With no command it runs in the foreground.\n\n"
         "Commands:");
    for (const struct command *command = commands; command->name; command++)
        printf("  %-9s%s\n", command->name, command->summary);
    puts("\n'keepwarm COMMAND --help' lists a command's options.\n"
         "Exit codes: 0 for success, 1 for failure, 2 for wrong usage.");
    return EXIT_FINE;
}

static bool is(const char *word, const char *name)
{
    return strcmp(word, name) == 0;
}

/* The index of the first argument that is neither an option nor its value, or else argc. */
static int first_word(int argc, char **argv)
{
    int i = 1;
    while (i < argc && argv[i][0] == '-') {
        bool value_follows = argv[i][1] == '-' ? !strchr(argv[i], '=') : strlen(argv[i]) == 2;
        i += value_follows ? 2 : 1;
    }
    return MIN(i, argc);
}

static int run_command(const char *name, int argc, char **argv)
{
    for (const struct command *command = commands; command->name; command++) {
        if (is(name, command->name))
            return command->run(argc, argv);
    }
    if (strpbrk(name, "./"))
        return usage_error(&usage, "unknown command '%s'; for a file, write -c %s", name, name);
    return usage_error(&usage, "unknown command '%s'", name);
}

static int dispatch(int argc, char **argv)
{
    if (argc > 1 && (is(argv[1], "--help") || is(argv[1], "-h") || is(argv[1], "help")))
        return print_help();
    if (argc > 1 && (is(argv[1], "--version") || is(argv[1], "-V"))) {
        print_version();
        return EXIT_FINE;
    }
    int at = first_word(argc, argv);
    if (at == argc)
        return run_command("run", argc, argv);

    /* `keepwarm -c FILE check` is `keepwarm check -c FILE`. */
    char *name = argv[at];
    memmove(argv + 2, argv + 1, (size_t)(at - 1) * sizeof(*argv));
    argv[1] = name;
    return run_command(name, argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
    int code = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    struct problem problem;
    fail(&problem, "cannot write the output: %s", strerror(errno));
    return report_failure(&problem);
}
