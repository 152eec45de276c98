/* Findings about one of the several places that a route dials. */
#include "doctor/findings/advice.h"
#include "doctor/findings/kinds.h"
#include "upstream/view.h"

#define MAX_NAMED 4

struct census {
    unsigned all, ejected;
    struct buf *names; /* of the first few that are ejected; may be NULL */
};

static void count_backend(const struct backend_view *backend, void *context)
{
    struct census *census = context;
    census->all++;
    if (!backend->ejected || census->ejected++ >= MAX_NAMED || !census->names)
        return;
    buf_printf(census->names, "%s", backend->address);
    if (backend->name[0] && strcmp(backend->name, backend->address) != 0)
        buf_printf(census->names, " (%s)", backend->name);
    buf_printf(census->names,
               " failed %u time%s in a row, and was left out for %s: ", backend->failures,
               backend->failures == 1 ? "" : "s", brief(backend->penalty).text);
    log_append_escaped(census->names, slice_of(backend->last_failure ? backend->last_failure : ""));
    buf_printf(census->names, ". ");
}

static struct census take_census(const struct route *route, struct buf *names)
{
    struct census census = {.names = names};
    route_each_backend(route, count_backend, &census);
    return census;
}

/* Only a request tries an ejected backend again, so without requests nothing is known of it. */
static struct signs observe_ejected(const struct facts *facts)
{
    const struct tally *news = facts->news;
    if (news->ejections > 0)
        return signs_of_state(true);
    if (!facts->found[FINDING_BACKEND_EJECTED] || take_census(facts->route, NULL).ejected == 0)
        return signs_of_state(false);
    return (struct signs){news->requests + news->tunnels, news->requests + news->tunnels};
}

static void note_ejected(struct record *record, const struct facts *facts)
{
    struct buf words = {0};
    struct census census = take_census(facts->route, &words);
    if (census.ejected > 0)
        buf_printf(&words, "%u of %u backends stayed in use.", census.all - census.ejected,
                   census.all);
    record_moment(record, census.ejected, &words);
}

static void describe_ejected(struct buf *out, const struct record *record)
{
    buf_printf(out, "%s",
               record->worst ? record->worst : "A backend was left out for less than a second.");
}

static void advise_ejected(struct buf *out, const struct facts *facts)
{
    buf_printf(out, "The other backends take its calls, and keepwarm tries it again by itself. "
                    "Repair it, or take it out of DNS or connect_to. To see how it fails, log the "
                    "heads:");
    advise_settings(out, facts->route, "wire_log: true");
}

const struct finding_kind backend_ejected = {
    .code = "backend_ejected",
    .title = "A backend is left out",
    .threshold = {.count = 1},
    .observe = observe_ejected,
    .note = note_ejected,
    .describe = describe_ejected,
    .advise = advise_ejected,
};
