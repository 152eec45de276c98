#include "doctor/findings/findings.h"

#include <stdlib.h>

static void replace_text(char **text, struct slice with)
{
    free(*text);
    *text = xstrndup(with.ptr, with.len);
}

static void drop(struct finding **finding)
{
    record_clear(&(*finding)->record);
    free((*finding)->evidence);
    free(*finding);
    *finding = NULL;
}

/* NULL until the finding is confirmed, and once newer events have pushed its own out. */
static struct event_record *event_of(const struct finding *finding, const struct events *events)
{
    return finding->evidence ? events_find(events, finding->event_id) : NULL;
}

/* An event ends where its fault was last seen, however much later that became clear. */
static void finish(struct finding **finding, enum finding_state state, struct events *events,
                   mono_t now)
{
    struct event_record *event = event_of(*finding, events);
    if (event) {
        event->state = state;
        event->ended = event->last_seen;
        event->closed_at = now;
        events->ended++;
    }
    drop(finding);
}

static void take_sign(struct finding *finding, const struct finding_kind *kind,
                      const struct facts *facts)
{
    if (!finding->began)
        finding->began = wall_now();
    finding->reloaded = false;
    record_sign(&finding->record, facts->symptoms);
    if (kind->limit)
        finding->record.limit = kind->limit(facts);
    if (kind->note)
        kind->note(&finding->record, facts);
}

static void confirm(struct finding *finding, const struct finding_kind *kind,
                    const struct route *route, struct events *events)
{
    if (!finding->evidence)
        finding->event_id = events_begin(events, kind, route->name, finding->began)->id;
    struct buf evidence = {0};
    kind->describe(&evidence, &finding->record);
    replace_text(&finding->evidence, buf_slice(&evidence));
    finding->last_seen = wall_now();

    struct event_record *event = event_of(finding, events);
    if (event) {
        replace_text(&event->evidence, buf_slice(&evidence));
        replace_text(&event->rule, slice_of(route->rule->name));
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
    if (news.restarted) {
        record_clear(&finding->record);
        finding->began = 0;
    }
    tally_add(&finding->record.counted, facts->news);
    if (signs.bad > 0)
        take_sign(finding, kind, facts);
    if (news.confirmed)
        confirm(finding, kind, facts->route, events);

    struct event_record *event = event_of(finding, events);
    if (finding->life.state == FINDING_ABSENT)
        finish(slot, FINDING_ABSENT, events, now);
    else if (event)
        event->state = finding->life.state;
}

void findings_observe(struct findings *findings, const struct symptoms *symptoms,
                      const struct largest_routes *largest, struct events *events, mono_t now)
{
    struct facts facts = {symptoms->route, symptoms, &symptoms->news, .largest = largest};
    for (enum finding_code code = 0; code < FINDING_CODES; code++) {
        const struct finding_kind *kind = finding_kinds[code];
        struct finding **slot = &findings->by_code[code];
        if (*slot && kind->limit && kind->limit(&facts) != (*slot)->record.limit)
            finish(slot, FINDING_ABSENT, events, now);
        facts.found[code] = findings_get(findings, code) != NULL;
        observe(slot, kind, &facts, events, now);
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
        if (findings->by_code[code])
            finish(&findings->by_code[code], FINDING_UNCONFIRMED, events, now);
    }
}
