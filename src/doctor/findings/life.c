#include "doctor/findings/life.h"

static bool reaches_percent(struct signs signs, unsigned percent)
{
    return signs.bad * 100 >= signs.all * percent;
}

static struct signs plus(struct signs a, struct signs b)
{
    return (struct signs){a.bad + b.bad, a.all + b.all};
}

static void confirm(struct life *life, mono_t now)
{
    *life = (struct life){FINDING_ACTIVE, .last_bad = now, .last_sign = now, .good_since = NEVER};
}

/* Bad signs add up until good ones outweigh them, or until they are a minute apart. */
static struct life_news suspect(struct life *life, struct threshold threshold, struct signs signs,
                                mono_t now)
{
    struct life_news news = {0};
    life->signs = plus(life->signs, signs);
    if (life->state == FINDING_ABSENT || now - life->last_bad > CONFIRMATION_TIME ||
        !reaches_percent(life->signs, threshold.percent)) {
        life->signs = signs;
        news.restarted = true;
    }
    if (signs.bad > 0)
        life->last_bad = now;
    bool holds = life->signs.bad > 0 && reaches_percent(life->signs, threshold.percent);
    life->state = holds ? FINDING_SUSPECTED : FINDING_ABSENT;
    news.confirmed = holds && life->signs.bad >= threshold.count;
    if (news.confirmed)
        confirm(life, now);
    return news;
}

/* Less keeps a finding than raises it, so that a fault near the threshold does not flicker. */
static struct life_news follow(struct life *life, struct threshold threshold, struct signs signs,
                               mono_t now)
{
    life->signs = plus(life->signs, signs);
    if (signs.bad > 0 && reaches_percent(life->signs, threshold.percent * 2 / 3)) {
        confirm(life, now);
        return (struct life_news){.confirmed = true};
    }
    if (signs.all > 0) {
        life->last_sign = now;
        if (life->good_since == NEVER)
            life->good_since = now;
    }
    if (now - life->good_since >= RECOVERY_TIME)
        life->state = FINDING_ABSENT;
    else if (now - life->last_sign >= CONFIRMATION_TIME)
        life->state = FINDING_UNCONFIRMED;
    return (struct life_news){.ended = life->state == FINDING_ABSENT};
}

struct life_news life_observe(struct life *life, struct threshold threshold, struct signs signs,
                              mono_t now)
{
    if (signs.all < signs.bad)
        signs.all = signs.bad;
    return (life_is_found(life) ? follow : suspect)(life, threshold, signs, now);
}
