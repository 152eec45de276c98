/* keepwarm [run]: the daemon, in the foreground. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/options.h"
#include "config/values.h"
#include "daemon/daemon.h"

/* A mistake on the command line is wrong usage, where one in the file is a failure. */
static int check_overrides(const struct usage *usage, const struct config_source *source)
{
    struct listen_address address;
    enum log_level level;
    struct problem problem;
    struct input level_input = {source->log_level, &log_level_type, .problem = &problem};
    for (const char *const *text = source->listen; text && *text; text++) {
        if (!listen_address_parse(&address, *text, &problem))
            return usage_error(usage, "--listen: %s", problem.text);
    }
    if (source->admin && strcasecmp(source->admin, "off") != 0 &&
        !listen_address_parse(&address, source->admin, &problem))
        return usage_error(usage, "--admin: %s", problem.text);
    if (source->log_level && !log_level_type.parse(&level_input, &level))
        return usage_error(usage, "--log-level: %s", problem.text);
    return EXIT_FINE;
}

static int load_and_serve(struct launch *launch)
{
    if (!launch->source.path)
        launch->source.path = config_default_path();
    struct problem problem;
    struct config *config = config_load(&launch->source, &problem);
    if (!config) {
        /* With no prefix, as editors expect FILE:LINE:COLUMN. */
        (void)fprintf(stderr, "%s\n", problem.text);
        handover_fail(&launch->handover, &problem);
        return EXIT_FAILED;
    }
    return daemon_run(launch, config, &problem) ? EXIT_FINE : report_failure(&problem);
}

static int serve(const struct config_source *source, char **argv)
{
    daemon_prepare_process();
    argv[0] = program_invocation_name; /* in place of "run", which may be left out */
    struct launch launch = {.source = *source, .argv = argv};
    struct problem problem;
    int code = handover_receive(&launch.handover, &problem) ? load_and_serve(&launch)
                                                            : report_failure(&problem);
    handover_clear(&launch.handover);
    return code;
}

int cli_run(int argc, char **argv)
{
    struct config_source source = {0};
    const char **listen = xcalloc((size_t)argc + 1, sizeof(*listen));
    const struct cli_option options[] = {
        OPTION_CONFIG(&source.path),
        {"listen", 0, "ADDR", "Listen here instead; may be repeated", .values = listen},
        {"admin", 0, "ADDR", "Serve the admin endpoint here, or off", .value = &source.admin},
        {"log-level", 0, "LEVEL", "error, warn, info or debug", .value = &source.log_level},
        {0},
    };
    const struct usage usage = {
        .command = "run",
        .synopsis = "[OPTION]...",
        .about =
            "Runs the proxy in the foreground. Without -c it reads\n" KEEPWARM_SYSTEM_CONFIG
            " if that exists.\nADDR is HOST:PORT, [IPv6]:PORT, PORT (on loopback) or unix:PATH.",
        .options = options,
    };
    options_parse(&usage, argc, argv);
    source.listen = listen[0] ? listen : NULL;
    int code = check_overrides(&usage, &source);
    if (code == EXIT_FINE)
        code = serve(&source, argv);
    free(listen);
    return code;
}
