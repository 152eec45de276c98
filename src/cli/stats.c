/* keepwarm stats: the running daemon's counters, once or every second. */
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/loop.h"
#include "cli/admin_client.h"
#include "cli/options.h"
#include "cli/stats_table.h"
#include "cli/terminal.h"

#define CLEAR_SCREEN "\033[H\033[J"
#define CUT_LONG_LINES "\033[?7l"
#define WRAP_LONG_LINES "\033[?7h"

struct watch {
    const struct listen_address *address;
    bool json;
    bool on_screen;
    mono_t sampled; /* 0 until the daemon has answered */
    json_int_t requests;
};

static double request_rate(struct watch *watch, const json_t *stats)
{
    struct watch before = *watch;
    watch->sampled = clock_now();
    watch->requests = number_in(json_object_get(stats, "total"), "requests");
    if (!before.sampled)
        return -1;
    return (double)(watch->requests - before.requests) /
           to_seconds(watch->sampled - before.sampled);
}

/* What fits the terminal, with a line left for the cursor; no limits for a pipe or a file. */
static struct table_options fit_to_screen(double request_rate)
{
    struct winsize size = {0};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0)
        return (struct table_options){request_rate, SIZE_MAX, SIZE_MAX};
    return (struct table_options){request_rate, size.ws_row - 1U, size.ws_col};
}

static void print_frame(struct watch *watch, const json_t *stats)
{
    struct table_options options = fit_to_screen(request_rate(watch, stats));
    if (watch->json) {
        print_json(stats, JSON_COMPACT);
        return;
    }
    fputs(watch->on_screen ? CLEAR_SCREEN CUT_LONG_LINES : "", stdout);
    print_stats_table(stats, options);
    fputs(watch->on_screen ? WRAP_LONG_LINES : "\n", stdout);
}

/* Once the daemon has answered, the watch outlasts its restarts. */
static bool refresh(struct watch *watch)
{
    struct problem problem;
    json_t *stats = admin_get_listing(watch->address, "/stats", "routes", &problem);
    if (stats) {
        print_frame(watch, stats);
        json_decref(stats);
    } else {
        fputs(watch->on_screen && watch->sampled ? CLEAR_SCREEN : "", stdout);
        fflush(stdout);
        report_failure(&problem);
    }
    return watch->sampled && fflush(stdout) == 0;
}

static int watch_stats(const struct listen_address *address, bool json)
{
    struct watch watch = {address, json, .on_screen = !json && isatty(STDOUT_FILENO)};
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    setvbuf(stdout, NULL, _IOFBF, 0); /* a frame at a time, so that it doesn't flicker */
    while (refresh(&watch)) {
        if (sigtimedwait(&stop, NULL, &(struct timespec){.tv_sec = 1}) > 0)
            return EXIT_FINE;
    }
    return EXIT_FAILED;
}

static int show_stats(const struct listen_address *address, bool json)
{
    struct problem problem;
    json_t *stats = admin_get_listing(address, "/stats", "routes", &problem);
    if (!stats)
        return report_failure(&problem);
    if (json)
        print_json(stats, JSON_INDENT(2));
    else
        print_stats_table(stats, (struct table_options){-1, SIZE_MAX, fit_to_screen(-1).max_width});
    json_decref(stats);
    return EXIT_FINE;
}

int cli_stats(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL;
    bool json = false, watch = false;
    const struct cli_option options[] = {
        OPTION_CONFIG(&config),
        OPTION_ADMIN(&admin),
        {.name = "json", .help = "Print every counter as JSON", .flag = &json},
        {.name = "watch", .letter = 'w', .help = "Refresh every second", .flag = &watch},
        {0},
    };
    const struct usage usage = {
        .command = "stats",
        .synopsis = "[OPTION]...",
        .about = "Shows the running daemon's routes, busiest first.",
        .options = options,
    };
    options_parse(&usage, argc, argv);

    struct listen_address address;
    struct problem problem;
    if (!admin_locate(&address, admin, config, &problem))
        return report_failure(&problem);
    return watch ? watch_stats(&address, json) : show_stats(&address, json);
}
