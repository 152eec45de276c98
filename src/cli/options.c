#include "cli/options.h"

#include <ares.h>
#include <assert.h>
#include <event2/event.h>
#include <getopt.h>
#include <jansson.h>
#include <nghttp2/nghttp2.h>
#include <openssl/crypto.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#define MAX_OPTIONS 16
#define HELP_COLUMN 26
/* getopt's codes for options with no letter start here. */
#define FIRST_CODE 256

static const struct cli_option help = {.name = "help", .letter = 'h', .help = "Show this help"};
static const struct cli_option version = {
    .name = "version", .letter = 'V', .help = "Show the version"};

/* The options in the forms that getopt_long() wants. */
struct table {
    const struct cli_option *options[MAX_OPTIONS];
    struct option names[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 3];
    int count;
};

static void table_add(struct table *table, const struct cli_option *option)
{
    assert(table->count < MAX_OPTIONS);
    table->options[table->count] = option;
    table->names[table->count] = (struct option){
        .name = option->name,
        .has_arg = option->argument ? required_argument : no_argument,
        .val = option->letter ? option->letter : FIRST_CODE + table->count,
    };
    table->count++;
    if (option->letter) {
        char *end = strchr(table->letters, '\0');
        end[0] = option->letter;
        end[1] = option->argument ? ':' : '\0';
    }
}

static const struct cli_option *table_find(const struct table *table, int code)
{
    for (int i = 0; i < table->count; i++) {
        if (table->names[i].val == code)
            return table->options[i];
    }
    return NULL;
}

static void print_help(const struct usage *usage, const struct table *table)
{
    printf("Usage: keepwarm %s%s%s\n\n%s\n\nOptions:\n", usage->command, *usage->command ? " " : "",
           usage->synopsis, usage->about);
    for (int i = 0; i < table->count; i++) {
        const struct cli_option *option = table->options[i];
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += printf("--%s %s", option->name, option->argument ? option->argument : "");
        printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", option->help);
    }
}

void print_version(void)
{
    puts("keepwarm " KEEPWARM_VERSION);
    printf("OpenSSL %s\n", OpenSSL_version(OPENSSL_VERSION_STRING));
    printf("c-ares %s\n", ares_version(NULL));
    printf("nghttp2 %s\n", nghttp2_version(0)->version_str);
    printf("libevent %s\n", event_get_version());
    printf("libyaml %s\n", yaml_get_version_string());
    printf("jansson %s\n", jansson_version_str());
}

int usage_error(const struct usage *usage, const char *format, ...)
{
    struct problem mistake;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(mistake.text, sizeof(mistake.text), format, args);
    va_end(args);
    (void)fprintf(stderr, "keepwarm: %s\nTry 'keepwarm %s%s--help' for usage.\n", mistake.text,
                  usage->command, *usage->command ? " " : "");
    return EXIT_USAGE;
}

int report_failure(const struct problem *problem)
{
    (void)fprintf(stderr, "keepwarm: %s\n", problem->text);
    return EXIT_FAILED;
}

static int refuse_option(const struct usage *usage, const struct table *table, const char *word)
{
    const struct cli_option *known = table_find(table, optopt);
    if (known && known->argument)
        return usage_error(usage, "--%s needs a value: %s", known->name, known->argument);
    if (known)
        return usage_error(usage, "--%s takes no value", known->name);
    if (optopt)
        return usage_error(usage, "unknown option '-%c'", optopt);
    return usage_error(usage, "unknown option '%s'", word);
}

static void store(const struct cli_option *option)
{
    if (option->flag) {
        *option->flag = true;
    } else if (option->value) {
        *option->value = optarg;
    } else {
        const char **next = option->values;
        while (*next)
            next++;
        *next = optarg;
    }
}

char **options_parse(const struct usage *usage, int argc, char **argv)
{
    struct table table = {.letters = {usage->operands_are_a_command ? '+' : '\0'}};
    for (const struct cli_option *option = usage->options; option && option->name; option++)
        table_add(&table, option);
    table_add(&table, &help);
    table_add(&table, &version);

    opterr = 0;
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, table.letters, table.names, NULL)) != -1;) {
        const struct cli_option *option = table_find(&table, code);
        if (!option)
            exit(refuse_option(usage, &table, argv[optind - 1]));
        if (option == &help)
            print_help(usage, &table);
        if (option == &version)
            print_version();
        if (option == &help || option == &version)
            exit(EXIT_FINE);
        store(option);
    }

    if (argc - optind > usage->max_operands)
        exit(usage_error(usage, "unexpected argument '%s'", argv[optind + usage->max_operands]));
    if (argc - optind < usage->min_operands)
        exit(usage_error(usage, "missing argument: keepwarm %s %s", usage->command,
                         usage->synopsis));
    return argv + optind;
}
