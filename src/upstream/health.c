#include "upstream/health.h"

#define FIRST_PENALTY (10 * SECOND)
#define FIRST_PAUSE SECOND
#define LONGEST_WAIT (5 * MINUTE)
#define BAD_RUN 3
#define PROVING_RUN 10
/* After this long with no bad run, the next one is taken for a new event. */
#define CALM MINUTE

bool health_note_failure(struct health *health, mono_t now, unsigned eject_after)
{
    /* Requests that were on their way before the ejection say nothing new. */
    if (health->state == HEALTH_EJECTED)
        return false;
    if (health->state == HEALTH_IN_USE && ++health->failures < eject_after)
        return false;
    health->state = HEALTH_EJECTED;
    health->penalty = MIN(MAX(2 * health->penalty, FIRST_PENALTY), LONGEST_WAIT);
    health->trial_at = now + health->penalty;
    return true;
}

void health_restore(struct health *health)
{
    health->state = HEALTH_IN_USE;
    health->failures = 0;
    health->penalty = 0;
}

bool health_trial_is_due(const struct health *health, mono_t now)
{
    return health->state != HEALTH_IN_USE && now >= health->trial_at;
}

void health_start_trial(struct health *health, mono_t now)
{
    health->state = HEALTH_ON_TRIAL;
    health->trial_at = now + health->penalty; /* in case this one never ends */
}

bool health_note_status(struct health *health, mono_t now, struct status_run *run, mono_t born,
                        bool bad)
{
    run->bad = bad ? run->bad + 1 : 0;
    run->good = bad ? 0 : run->good + 1;
    run->proven = run->proven || run->good >= PROVING_RUN;
    if (run->bad < BAD_RUN)
        return false;
    if (!health->replacing_since || now - health->last_bad_run > CALM) {
        health->replacing_since = now;
        health->pause = (struct backoff){0};
    }
    health->last_bad_run = now;
    if (now < health->pause.until)
        return false;
    if (born >= health->replacing_since && !run->proven)
        back_off(&health->pause, now, FIRST_PAUSE, LONGEST_WAIT);
    return true;
}
