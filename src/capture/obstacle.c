#include "capture/obstacle.h"

#include "capture/firewall.h"
#include "capture/ruleset.h"

/* A change to a firewall outside nftables can't be seen. Each try may cost apps some calls. */
#define LONGEST_HOLD (300 * SECOND)

/* It takes two looks to find new ones, since one may come while a SYN is inside the firewall. */
static bool find_losses(struct losses *losses, const char *before, const char *after,
                        bool is_paused)
{
    /* In this order, a SYN between the two reads can't look lost. */
    int64_t lost = firewall_count(before);
    lost -= firewall_count(after);
    bool found = lost > losses->known && (losses->had_more || is_paused);
    if (found)
        losses->known = lost;
    losses->had_more = lost > losses->known;
    return found;
}

static const char *find_cause(struct obstacle *obstacle)
{
    int64_t unanswered = obstacle->unanswered;
    obstacle->unanswered = firewall_count(COUNTER_UNANSWERED);
    bool stops_calls =
        find_losses(&obstacle->calls, COUNTER_CALLS_BEGUN, COUNTER_CALLS_PASSED, obstacle->cause);
    if (find_losses(&obstacle->dials, COUNTER_DIALS_BEGUN, COUNTER_DIALS_PASSED, obstacle->cause))
        return "the firewall lets an app out, but not the daemon; allow the daemon's user, or add "
               "the host to capture.except";
    if (stops_calls || obstacle->unanswered > unanswered)
        return "captured connections do not reach the daemon; the firewall must accept all "
               "addresses on loopback";
    return NULL;
}

const char *obstacle_check(struct obstacle *obstacle, mono_t now)
{
    /* Also while it holds, so that what was lost meanwhile does not count afterwards. */
    const char *cause = find_cause(obstacle);
    if (!obstacle->cause)
        obstacle->cause = cause;
    else if (now >= obstacle->retry_at || firewall_generation() != obstacle->generation)
        obstacle->cause = NULL;
    return obstacle->cause;
}

void obstacle_hold(struct obstacle *obstacle, mono_t now)
{
    obstacle->retry_at = now + LONGEST_HOLD;
    obstacle->generation = firewall_generation();
}
