/* The section "apps", with a record for each row of the table. Times are in microseconds. */
#include "doctor/monitor.h"

#define MAX_NAME_SIZE KIB
/* So that the sum of all rows still fits. */
#define MAX_COUNT ((uint64_t)1 << 52)

static struct apps *apps_of(struct state_section *section)
{
    return CONTAINER_OF(section, struct monitor, saved.apps)->apps;
}

/* In one turn: the table is small, and a row that was written twice would count twice. */
static bool save(struct state_section *section, struct state_writer *writer)
{
    FOR_EACH_APP(row, apps_of(section))
    {
        struct buf *out = state_record(writer);
        put_string(out, "user", row->user);
        put_string(out, "unit", row->unit);
        put_string(out, "route", row->route);
        put_number(out, "requests", MIN(row->counts.requests, MAX_COUNT));
        put_number(out, "tunnels", MIN(row->counts.tunnels, MAX_COUNT));
        put_number(out, "saved", MIN(row->counts.saved, MAX_COUNT));
        put_number(out, "would_save", MIN(row->counts.would_save, MAX_COUNT));
        if (row->counts.not_pooled != TUNNEL_REASONS)
            put_string(out, "not_pooled", tunnel_reason_name(row->counts.not_pooled));
        state_put_moment(writer, "last_call", row->last_call);
    }
    return true;
}

static bool load(struct state_section *section, const json_t *record)
{
    const char *user = state_get_text(record, "user", PEER_NAME_SIZE);
    const char *unit = state_get_text(record, "unit", PEER_NAME_SIZE);
    const char *route = state_get_text(record, "route", MAX_NAME_SIZE);
    const char *reason = state_get_text(record, "not_pooled", MAX_NAME_SIZE);
    struct app_counts counts = {.not_pooled = tunnel_reason_named(reason ? reason : "")};
    mono_t last_call;
    if (!user || !unit || !route || !state_get_moment(record, "last_call", &last_call) ||
        !state_get_number(record, "requests", MAX_COUNT, &counts.requests) ||
        !state_get_number(record, "tunnels", MAX_COUNT, &counts.tunnels) ||
        !state_get_number(record, "saved", MAX_COUNT, &counts.saved) ||
        !state_get_number(record, "would_save", MAX_COUNT, &counts.would_save))
        return false;
    apps_restore(apps_of(section), user, unit, route, counts, last_call);
    return true;
}

static void loaded(struct state_section *section)
{
    const struct monitor *monitor = CONTAINER_OF(section, struct monitor, saved.apps);
    apps_reconsider(monitor->apps, monitor->upstreams->config);
}

void saved_apps_init(struct monitor *monitor, struct state *state)
{
    monitor->saved.apps = (struct state_section){"apps", save, load, .loaded = loaded};
    state_add_section(state, &monitor->saved.apps);
}
