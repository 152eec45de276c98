/* keepwarm ca: reads the arguments of `init` and `trust`. */
#include <limits.h>
#include <openssl/macros.h>

#include "cli/ca_init.h"
#include "cli/ca_trust.h"
#include "cli/options.h"

#define DEFAULT_DAYS OPENSSL_MSTR(CA_DEFAULT_DAYS)
#define MAX_DAYS 36500

struct arguments {
    const char *dir, *root, *days;
    bool remove, only;
    char **operands; /* after the action */
};

static bool read_request(struct ca_request *request, char **hosts, const char *days,
                         struct problem *problem)
{
    if (!slice_to_number(slice_of(days), &request->days) || request->days < 1 ||
        request->days > MAX_DAYS)
        return fail(problem, "--days takes a number from 1 to %d", MAX_DAYS);
    for (; *hosts; hosts++) {
        if (request->host_count == CA_MAX_HOSTS)
            return fail(problem, "a CA covers at most %d hosts; try \"*.example.com\"",
                        CA_MAX_HOSTS);
        if (!ca_parse_host(&request->hosts[request->host_count++], *hosts, problem))
            return false;
    }
    return request->host_count > 0 || fail(problem, "name at least one HOST to intercept");
}

static int init(const struct usage *usage, const struct arguments *given)
{
    if (given->remove)
        return usage_error(usage, "--remove is for 'ca trust'");
    if (!given->dir || !*given->dir)
        return usage_error(usage, "--dir is needed: where ca.pem and ca.key go");
    if (given->root && !*given->root)
        return usage_error(usage, "--root needs a folder: where root.pem and root.key go");
    if (given->only && !given->root)
        return usage_error(usage, "--only needs --root: without it, no CA is replaced");
    struct ca_request request = {.dir = given->dir, .root_dir = given->root, .only = given->only};
    struct problem problem;
    if (!read_request(&request, given->operands, given->days ? given->days : DEFAULT_DAYS,
                      &problem))
        return usage_error(usage, "%s", problem.text);
    return ca_init(&request, &problem) ? EXIT_FINE : report_failure(&problem);
}

static int trust(const struct usage *usage, const struct arguments *given)
{
    if (given->dir || given->root || given->days || given->only)
        return usage_error(usage, "--dir, --root, --days and --only are for 'ca init'");
    if (!given->operands[0] || given->operands[1])
        return usage_error(usage, "trust takes one FILE, such as root.pem");
    struct problem problem;
    return ca_trust(given->operands[0], given->remove ? TRUST_REMOVE : 0, &problem)
               ? EXIT_FINE
               : report_failure(&problem);
}

int cli_ca(int argc, char **argv)
{
    struct arguments given = {0};
    const struct cli_option options[] = {
        {.name = "dir",
         .argument = "DIR",
         .value = &given.dir,
         .help = "The folder to write ca.pem and ca.key to"},
        {.name = "root",
         .argument = "ROOT",
         .value = &given.root,
         .help = "The folder of root.pem and root.key; made if missing"},
        {.name = "days",
         .argument = "N",
         .value = &given.days,
         .help = "How long the CA is valid (default " DEFAULT_DAYS ")"},
        {.name = "only", .flag = &given.only, .help = "Drop the old CA's hosts that are not named"},
        {.name = "remove", .flag = &given.remove, .help = "With trust: stop trusting the root"},
        {0},
    };
    const struct usage usage = {
        .command = "ca",
        .synopsis = "init [--root ROOT [--only]] --dir DIR [--days N] HOST...\n"
                    "       keepwarm ca trust [--remove] FILE",
        .about =
            "init makes a CA for `intercept` that is valid only for these hosts and their\n"
            "subdomains, and prints the YAML to use it. A HOST is a name, an address or\n"
            "\"*.example.com\". Without --root, it overwrites nothing.\n\n"
            "With --root, a root signs the CA, and apps trust that root once. To add a host\n"
            "or to renew, run it again and reload; it keeps the old hosts. Whoever has the\n"
            "root's key can pretend to be any site to those apps, so keep it from the daemon.\n\n"
            "trust adds a root to the trust stores of the system and of its Java.",
        .options = options,
        .min_operands = 1,
        .max_operands = INT_MAX,
    };
    char **operands = options_parse(&usage, argc, argv);
    given.operands = operands + 1;
    if (strcmp(operands[0], "init") == 0)
        return init(&usage, &given);
    if (strcmp(operands[0], "trust") == 0)
        return trust(&usage, &given);
    return usage_error(&usage, "unknown action '%s'; there are init and trust", operands[0]);
}
