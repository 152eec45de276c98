/*
 * A subcommand's options, as one table that drives both parsing and --help:
 *
 *     const char *config = NULL, *admin = NULL;
 *     bool json = false;
 *     const struct cli_option options[] = {
 *         OPTION_CONFIG(&config),
 *         OPTION_ADMIN(&admin),
 *         {.name = "json", .help = "Print JSON", .flag = &json},
 *         {0},
 *     };
 *     const struct usage usage = {.command = "stats", .synopsis = "[OPTION]...",
 *                                 .about = "Shows a table of routes.", .options = options};
 *     char **operands = options_parse(&usage, argc, argv);
 */
#pragma once

#include <stdbool.h>

#include "base/problem.h"
#include "cli/cli.h"

struct cli_option {
    const char *name;
    char letter;          /* 0 if it has no short form */
    const char *argument; /* its name in the help; NULL for a flag */
    const char *help;
    /* Exactly one of these. */
    bool *flag;
    const char **value;  /* the last one given */
    const char **values; /* each one given; zeroed, with room for argc */
};

#define OPTION_CONFIG(path)                                                   \
    {                                                                         \
        .name = "config", .letter = 'c', .argument = "FILE", .value = (path), \
        .help = "The configuration file",                                     \
    }
#define OPTION_ADMIN(address)                                         \
    {                                                                 \
        .name = "admin", .argument = "ADDR", .value = (address),      \
        .help = "The daemon's admin address, in place of the file's", \
    }

struct usage {
    const char *command;  /* as typed after "keepwarm" */
    const char *synopsis; /* what follows the command */
    const char *about;
    const struct cli_option *options; /* ends with a zeroed one */
    int min_operands;
    int max_operands;
    bool operands_are_a_command; /* options end at the first operand, as for `exec` */
};

/*
 * Fills in the options and returns the operands, which end with NULL. Exits after --help or
 * --version, and with EXIT_USAGE on a mistake, so call it before allocating anything.
 */
char **options_parse(const struct usage *, int argc, char **argv);

void print_version(void);

/* Prints the mistake and where to find help. Returns EXIT_USAGE. */
int usage_error(const struct usage *, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints "keepwarm: PROBLEM" on standard error. Returns EXIT_FAILED. */
int report_failure(const struct problem *);
