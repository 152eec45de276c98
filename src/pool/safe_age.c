#include "pool/safe_age.h"

#include "base/memory.h"

/* A margin below one second, which is the shortest idle timeout that common servers can be set to.
 */
#define ASSUMED_SAFE_AGE (750 * MILLISECOND)

/* After each loss in a row. The first may have been an outage. */
static const unsigned skips_after_loss[] = {0, 16, 256};

void safe_age_note(struct safe_age *safe, mono_t now, enum idle_fate fate, duration_t age,
                   bool used)
{
    if (fate >= IDLE_CLOSED && age >= SHORTEST_IDLE_TIMEOUT) {
        safe->last_close = safe->survived_any = age;
        safe->last_close_at = now;
        safe->survived_used = MIN(safe->survived_used, age);
        safe->answered = MIN(safe->answered, age);
    }
    if (fate == IDLE_LOST) {
        /* It may have been forgotten at any earlier age. */
        safe->needs_answers = true;
        age = safe->survived_used = safe->survived_any = safe->answered = 0;
    } else if (fate == IDLE_ANSWERED) {
        safe->answered = MAX(safe->answered, age);
        if (age >= safe->losses.shortest)
            safe->losses = (struct idle_losses){0};
    } else if (fate == IDLE_OPEN) {
        /* Only the time since the last close counts, or an older connection would outweigh it. */
        age = safe->needs_answers ? 0 : MIN(age, now - safe->last_close_at);
    }
    safe->survived_any = MAX(safe->survived_any, age);
    safe->survived_used = MAX(safe->survived_used, used ? age : 0);
}

void safe_age_note_loss(struct safe_age *safe, mono_t now, duration_t age, mono_t born)
{
    struct idle_losses *losses = &safe->losses;
    /* Connections that were open together are lost together, and count once. */
    if (age < ASSUMED_SAFE_AGE || (losses->in_a_row > 0 && born < losses->last_at))
        return;
    losses->shortest = losses->in_a_row > 0 ? MIN(losses->shortest, age) : age;
    losses->to_skip = skips_after_loss[MIN(losses->in_a_row, COUNT_OF(skips_after_loss) - 1)];
    losses->in_a_row++;
    losses->last_at = now;
}

bool safe_age_is_doubted(const struct safe_age *safe, duration_t age)
{
    return safe->losses.to_skip > 0 &&
           age >= MAX(age_before_timeout(safe->losses.shortest, 0), ASSUMED_SAFE_AGE);
}

duration_t safe_age_limit(const struct safe_age *safe, bool used, duration_t hinted,
                          duration_t round_trip)
{
    duration_t assumed = hinted == NEVER ? ASSUMED_SAFE_AGE : hinted;
    if (safe->needs_answers)
        assumed = MIN(assumed, ASSUMED_SAFE_AGE);
    if (safe->last_close)
        assumed = MIN(assumed, age_before_timeout(safe->last_close, round_trip));
    duration_t survived = used ? safe->survived_used : safe->survived_any;
    return MAX(assumed, age_before_timeout(survived, round_trip));
}

duration_t safe_age_without_ping(const struct safe_age *safe, duration_t round_trip)
{
    /* The pauses of an app that calls at fixed times differ a little. */
    duration_t limit = safe->answered + (safe->needs_answers ? 0 : safe->answered / 32);
    /* Not every server sends GOAWAY. */
    if (safe->last_close && safe->last_close >= safe->answered)
        limit = MIN(limit, age_before_timeout(safe->last_close, round_trip));
    return limit;
}

duration_t age_before_timeout(duration_t timeout, duration_t round_trip)
{
    duration_t margin = MAX(MIN(timeout / 4, SECOND), 2 * round_trip);
    return timeout == NEVER ? NEVER : MAX(timeout - margin, timeout / 4);
}
