#include "doctor/relabel.h"

/* A route must lead by twice the calls and this many more, so that two don't keep swapping. */
#define LEAST_LEAD 10

static bool is_in_trouble(const struct watch *watch)
{
    for (enum finding_code code = 0; watch->activity && code < FINDING_CODES; code++) {
        const struct finding *finding = findings_get(&watch->activity->findings, code);
        if (finding && finding->life.state == FINDING_ACTIVE && finding_kinds[code]->critical)
            return true;
    }
    return false;
}

struct rank {
    struct watch *watch;
    bool trouble;
    uint64_t traffic;
};

static bool is_above(struct rank a, struct rank b)
{
    return a.trouble != b.trouble ? a.trouble : a.traffic > b.traffic;
}

/* Named routes and the others have a share of the labels each, and compete only for their own. */
static bool move_one(struct monitor *monitor, bool named)
{
    struct rank best = {0}, least = {0};
    FOR_EACH_WATCH (watch, monitor) {
        if ((!watch->labelled && !watch->activity) || watch->named != named)
            continue;
        struct rank rank = {watch, is_in_trouble(watch), watch->traffic};
        if (watch->labelled && (!least.watch || is_above(least, rank)))
            least = rank;
        if (!watch->labelled && (!best.watch || is_above(rank, best)))
            best = rank;
    }
    least.traffic = 2 * least.traffic + LEAST_LEAD;
    if (!best.watch || !least.watch || !is_above(best, least))
        return false;
    labels_transfer(&monitor->labels, least.watch->route, best.watch->route);
    least.watch->labelled = labels_include(&monitor->labels, least.watch->route);
    best.watch->labelled = labels_include(&monitor->labels, best.watch->route);
    return best.watch->labelled;
}

void relabel(struct monitor *monitor)
{
    while (monitor->labels.unlabelled > 0 && monitor->label_moves > 0 &&
           (move_one(monitor, true) || move_one(monitor, false)))
        monitor->label_moves--;
}
