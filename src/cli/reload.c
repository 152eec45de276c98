/* keepwarm reload: has the daemon read its file again, and reports a refusal. */
#include <stdio.h>

#include "cli/admin_client.h"
#include "cli/options.h"

int cli_reload(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL;
    const struct cli_option options[] = {OPTION_CONFIG(&config), OPTION_ADMIN(&admin), {0}};
    const struct usage usage = {
        .command = "reload",
        .synopsis = "[OPTION]...",
        .about = "Makes the daemon read its configuration again, and waits for the result.\n"
                 "If there is an error, nothing changes, and this command prints it and exits 1.",
        .options = options,
    };
    options_parse(&usage, argc, argv);

    struct listen_address address;
    struct problem problem;
    if (!admin_locate(&address, admin, config, &problem) || !admin_reload(&address, &problem))
        return report_failure(&problem);
    puts("Reloaded.");
    return EXIT_FINE;
}
