#include "proxy/intercept/seniority.h"

/* The connections that an app opens together are accepted close together. */
#define MOST_LOOKED_AT 32

/* One whose hello has not come yet may be another app's, so the wait for it is short. */
static bool has_elder_in_line(const struct client *client)
{
    const struct client *elder = LIST_NEXT(client, link);
    for (unsigned i = 0; elder && i < MOST_LOOKED_AT; i++, elder = LIST_NEXT(elder, link)) {
        if (elder->state == CLIENT_SNIFFING && elder->connect_port &&
            endpoint_equal(elder->authority, client->authority) &&
            (!elder->candidate || elder->candidate->trial.app == client->candidate->trial.app))
            return true;
    }
    return false;
}

bool seniority_defer(struct client *client, const struct tls_terms *terms)
{
    struct candidate *candidate = client->candidate;
    if (!client->connect_port || !terms->protocol || strcmp(terms->protocol, "h2") != 0 ||
        trial_has_passed(&candidate->trial) || !has_elder_in_line(client))
        return false;
    mono_t now = task_now(&client->task);
    if (!candidate->deferred_at)
        candidate->deferred_at = now;
    if (now - candidate->deferred_at >= 5 * AT_ONCE)
        return false;
    task_wake_at(&client->task, now + AT_ONCE / 4);
    return true;
}
