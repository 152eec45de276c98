/* keepwarm upgrade: has the daemon hand its listeners to the binary on disk. */
#include <stdio.h>

#include "cli/admin_client.h"
#include "cli/options.h"

static bool upgrade(const struct listen_address *address, struct problem *problem)
{
    struct admin_reply reply;
    if (!admin_post(address, "/upgrade", &reply, problem))
        return false;
    struct slice body = buf_slice(&reply.body);
    body.len -= body.len > 0 && body.ptr[body.len - 1] == '\n';
    if (reply.status == 200)
        printf("Upgraded: %.*s.\n", SLICE_ARGS(body));
    else if (reply.status == 409 || reply.status == 500)
        fail(problem, "%.*s\nThe old process is still serving.", SLICE_ARGS(body));
    else
        fail(problem, "not upgraded (%d): %.*s", reply.status, SLICE_ARGS(body));
    buf_clear(&reply.body);
    return reply.status == 200;
}

int cli_upgrade(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL;
    const struct cli_option options[] = {OPTION_CONFIG(&config), OPTION_ADMIN(&admin), {0}};
    const struct usage usage = {
        .command = "upgrade",
        .synopsis = "[OPTION]...",
        .about = "Replaces the running daemon with the binary that is now on disk, with no pause.\n"
                 "If the new process cannot start, the old one keeps serving, and this command\n"
                 "prints the reason and exits 1.",
        .options = options,
    };
    options_parse(&usage, argc, argv);

    struct listen_address address;
    struct problem problem;
    return admin_locate(&address, admin, config, &problem) && upgrade(&address, &problem)
               ? EXIT_FINE
               : report_failure(&problem);
}
