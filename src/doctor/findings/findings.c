#include "doctor/findings/findings.h"

#include <stdlib.h>

static void replace_text(char **text, struct slice with)
{
    free(*text);
    *text = xstrndup(with.ptr, with.len);
}

static void drop(struct finding **finding)
{
    free((*finding)->evidence);
    free(*finding);
    *finding = NULL;
}

/* A finding that has not recovered ends where it was last seen, and stays unconfirmed. */
static void end_event(const struct finding *finding, struct events *events, mono_t now)
{
    struct event_record *event = events_find(events, finding->event_id);
    if (!event)
        return;
    bool recovered = finding->life.state == FINDING_ABSENT;
    event->state = recovered ? FINDING_ABSENT : FINDING_UNCONFIRMED;
    event->ended = event->last_seen;
    if (recovered)
        event->ended = MAX(event->ended, wall_now() - (now - finding->life.good_since));
    event->closed_at = now;
}

static void count_news(struct finding *finding, const struct tally *news, bool bad, bool afresh)
{
    if (afresh || (bad && finding->reloaded)) {
        finding->since = (struct tally){0};
        finding->reloaded = false;
    }
    tally_add(&finding->since, news);
}

static void confirm(struct finding *finding, const struct finding_kind *kind, struct facts facts,
                    struct events *events)
{
    if (!finding->began) {
        finding->event_id = events_begin(events, kind, facts.route);
        finding->began = events_find(events, finding->event_id)->began;
    }
    struct buf evidence = {0};
    facts.since = &finding->since;
    kind->describe(&evidence, &facts);
    replace_text(&finding->evidence, buf_slice(&evidence));
    finding->last_seen = wall_now();

    struct event_record *event = events_find(events, finding->event_id);
    if (event) {
        replace_text(&event->evidence, buf_slice(&evidence));
        replace_text(&event->rule, slice_of(facts.route->rule->name));
        event->last_seen = finding->last_seen;
    }
    buf_clear(&evidence);
}

static void observe(struct finding **slot, const struct finding_kind *kind,
                    const struct facts *facts, struct events *events, mono_t now)
{
    struct signs signs = kind->observe(facts);
    if (!*slot && signs.bad == 0)
        return;
    if (!*slot)
        *slot = xcalloc(1, sizeof(**slot));
    struct finding *finding = *slot;
    struct life_news news = life_observe(&finding->life, kind->threshold, signs, now);
    count_news(finding, facts->news, signs.bad > 0, news.restarted);
    if (news.confirmed)
        confirm(finding, kind, *facts, events);
    if (news.ended)
        end_event(finding, events, now);

    struct event_record *event = events_find(events, finding->event_id);
    if (event && life_is_found(&finding->life))
        event->state = finding->life.state;
    if (finding->life.state == FINDING_ABSENT)
        drop(slot);
}

void findings_observe(struct findings *findings, const struct symptoms *symptoms,
                      const struct largest_routes *largest, struct events *events, mono_t now)
{
    struct facts facts = {symptoms->route, symptoms, &symptoms->news, .largest = largest};
    for (enum finding_code code = 0; code < FINDING_CODES; code++) {
        facts.found[code] = findings_get(findings, code) != NULL;
        observe(&findings->by_code[code], finding_kinds[code], &facts, events, now);
        facts.found[code] = findings_get(findings, code) != NULL;
    }
}

void findings_note_reload(struct findings *findings)
{
    for (enum finding_code code = 0; code < FINDING_CODES; code++) {
        if (findings->by_code[code])
            findings->by_code[code]->reloaded = true;
    }
}

const struct finding *findings_get(const struct findings *findings, enum finding_code code)
{
    const struct finding *finding = findings->by_code[code];
    return finding && life_is_found(&finding->life) ? finding : NULL;
}

bool findings_are_empty(const struct findings *findings)
{
    for (enum finding_code code = 0; code < FINDING_CODES; code++) {
        if (findings->by_code[code])
            return false;
    }
    return true;
}

void findings_clear(struct findings *findings, struct events *events, mono_t now)
{
    for (enum finding_code code = 0; code < FINDING_CODES; code++) {
        if (findings_get(findings, code))
            end_event(findings->by_code[code], events, now);
        if (findings->by_code[code])
            drop(&findings->by_code[code]);
    }
}
