#include "cli/add/capture_service.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/removal.h"
#include "cli/admin_client.h"
#include "cli/tool.h"
#include "peer/socket_table.h"

#define UNIT "keepwarm-capture.service"
#define POLL_MICROSECONDS 100000
#define POLLS_TO_START 30
/* Under a service, capture has been started, so it is worth a longer wait. */
#define POLLS_TO_START_SERVICE 100
#define POLLS_TO_DRAIN 300
#define HEX_WORD 8

static bool systemctl(char *verb, char *option, struct problem *problem)
{
    struct buf output = {0};
    bool done = tool_run((char *[]){"systemctl", verb, option, UNIT, NULL}, &output) ||
                fail(problem, "systemctl %s " UNIT " failed: %.*s", verb,
                     SLICE_ARGS(slice_trim_lines(buf_slice(&output))));
    buf_clear(&output);
    return done;
}

bool capture_service_start(struct change *change)
{
    const struct site *site = change->site;
    struct problem unused;
    if (!change->dry_run && !mark_set(site->capture_mark, change->problem))
        return false;
    if (!site->is_service)
        return true;
    bool is_active = systemctl("is-active", "--quiet", &unused);
    if (is_active && systemctl("is-enabled", "--quiet", &unused))
        return true;
    if (!change_step(change, "Enable and start " UNIT))
        return change->dry_run;
    change->started_capture = !is_active;
    return systemctl("enable", "--now", change->problem);
}

bool capture_await_active(const struct site *site, struct problem *problem)
{
    for (int polls = site->is_service ? POLLS_TO_START_SERVICE : POLLS_TO_START; polls > 0;
         polls--) {
        json_t *stats = admin_get_json(&site->admin, "/stats", problem);
        if (!stats)
            return false;
        const json_t *capture = json_object_get(stats, "capture");
        const char *reason = json_string_value(json_object_get(capture, "reason"));
        bool is_active = json_is_true(json_object_get(capture, "active")) ||
                         fail(problem, "capture is not active: %s",
                              reason ? reason : "the daemon reads another file");
        json_decref(stats);
        if (is_active)
            return true;
        usleep(POLL_MICROSECONDS);
    }
    return false;
}

/* As /proc/net/tcp has it: words of 32 bits in hex, a colon, and the port. */
static union address read_address(struct slice *line, sa_family_t family)
{
    *line = slice_trim(*line);
    struct slice port = slice_split(line, ' ');
    struct slice ip = slice_split(&port, ':');
    union address address = {.v6.sin6_family = family};
    char *bytes = family == AF_INET ? (char *)&address.v4.sin_addr : (char *)&address.v6.sin6_addr;
    for (size_t i = 0; i < MIN(ip.len / HEX_WORD, family == AF_INET ? 1U : 4U); i++) {
        char hex[HEX_WORD + 1] = "";
        memcpy(hex, ip.ptr + i * HEX_WORD, HEX_WORD);
        uint32_t word = (uint32_t)strtoul(hex, NULL, 16);
        memcpy(bytes + i * sizeof(word), &word, sizeof(word));
    }
    address_set_port(&address, (uint16_t)strtoul(port.ptr, NULL, 16));
    return address;
}

/* The daemon's end of a captured connection is transparent, and has the upstream's address. */
static bool has_captured(const char *list, sa_family_t family, uid_t daemon_user)
{
    FILE *file = fopen(list, "re");
    if (!file)
        return false;
    int table = socket_table_open();
    bool found = false;
    for (char text[256]; !found && fgets(text, sizeof(text), file);) {
        struct slice line = slice_of(text);
        slice_split(&line, ':');
        union address local = read_address(&line, family);
        union address remote = read_address(&line, family);
        struct socket_entry entry;
        found = !address_is_host_only(&local) &&
                socket_table_find(table, &local, &remote, &entry) && entry.transparent &&
                (entry.held ? entry.uid == daemon_user : entry.wait_left == NEVER);
    }
    close(table);
    (void)fclose(file);
    return found;
}

static bool await_drained(const struct site *site, struct problem *problem)
{
    for (int polls = POLLS_TO_DRAIN; polls > 0; polls--) {
        if (!has_captured("/proc/net/tcp", AF_INET, site->daemon_user) &&
            !has_captured("/proc/net/tcp6", AF_INET6, site->daemon_user))
            return true;
        usleep(POLL_MICROSECONDS);
    }
    return fail(problem, "apps still hold captured connections, which need them");
}

bool capture_service_stop(struct change *change)
{
    const struct site *site = change->site;
    const struct capture_settings *others = &site->others->capture;
    if (!is_present(site->capture_mark))
        return true;
    if (others->users.count + others->groups.count > 0 && !change->started_capture)
        return change->dry_run || unlink(site->capture_mark) == 0;
    if (site->is_service && (change_step(change, "Stop and disable " UNIT)
                                 ? !systemctl("disable", "--now", change->problem)
                                 : !change->dry_run))
        return false;
    if (!change_step(change,
                     "Remove capture's firewall rules and routes, when its calls have ended"))
        return change->dry_run;
    struct problem cause;
    if (await_drained(site, &cause) && capture_remove(&cause))
        return unlink(site->capture_mark) == 0;
    return fail(change->problem,
                "nothing new is captured, but capture's firewall rules and routes remain: %s.\n"
                "To remove them later, run: keepwarm capture --remove",
                cause.text);
}
