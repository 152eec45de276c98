/* keepwarm env: prints the settings that `exec` would make. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/admin_client.h"
#include "cli/app_env/app_env.h"
#include "cli/app_env/workspace.h"
#include "cli/options.h"

#define DEFAULT_FORMAT "shell"

/* A shell and systemd read a value in double quotes alike. */
static void print_variable(const char *prefix, const struct variable *variable)
{
    printf("%s%s=\"", prefix, variable->name);
    for (const char *byte = variable->value; *byte; byte++)
        printf("%s%c", strchr("\"\\$`", *byte) ? "\\" : "", *byte);
    puts("\"");
}

int cli_env(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL, *dir = NULL;
    const char *format = DEFAULT_FORMAT;
    const struct cli_option options[] = {
        OPTION_CONFIG(&config),
        OPTION_ADMIN(&admin),
        {.name = "format",
         .argument = "FORMAT",
         .value = &format,
         .help = "shell, or systemd for an EnvironmentFile (default " DEFAULT_FORMAT ")"},
        OPTION_WORKSPACE(&dir),
        {0},
    };
    const struct usage usage = {
        .command = "env",
        .synopsis = "[OPTION]...",
        .about = "Prints the variables that send a program's requests through the running daemon,\n"
                 "and make it trust the daemon's CA. In a shell: eval \"$(keepwarm env)\"",
        .options = options,
    };
    options_parse(&usage, argc, argv);
    bool for_shell = strcmp(format, "shell") == 0;
    if (!for_shell && strcmp(format, "systemd") != 0)
        return usage_error(&usage, "--format is shell or systemd");

    struct problem problem;
    struct listen_address address;
    struct app_env env = {0};
    char *folder = NULL;
    bool ready = admin_locate(&address, admin, config, &problem) &&
                 (folder = workspace_open(dir, false, &problem)) != NULL &&
                 app_env_prepare(&env, &address, folder, &problem);
    for (size_t i = 0; ready && i < env.count; i++)
        print_variable(for_shell ? "export " : "", &env.variables[i]);
    app_env_clear(&env);
    free(folder);
    return ready ? EXIT_FINE : report_failure(&problem);
}
