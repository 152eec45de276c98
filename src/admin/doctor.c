#include "admin/doctor.h"

#include <jansson.h>

/* When every route fails, a few say it as well as a thousand. */
#define MAX_FINDINGS_PER_CODE 20

/* A CONNECT that failed, or a request that was denied, shows only as an error. */
static bool shows_traffic(const struct counters *counters)
{
    uint64_t calls = counters->requests + counters->tunnels;
    for (enum error_type type = 0; type < ERROR_TYPES; type++)
        calls += counters->errors[type];
    return calls > 0;
}

static bool has_had_no_traffic(const struct upstreams *upstreams)
{
    FOR_EACH_ROUTE (route, upstreams) {
        if (shows_traffic(&route->counters))
            return false;
    }
    return !shows_traffic(&upstreams->forgotten);
}

/* Takes the words. `route` may be NULL. */
static json_t *finding_json(enum finding_code code, const struct route *route, struct words *words)
{
    struct slice evidence = buf_slice(&words->evidence);
    struct slice advice = buf_slice(&words->advice);
    json_t *finding =
        json_pack("{s:s, s:s?, s:s?, s:s%, s:s%}", "code", finding_name(code), "route",
                  route ? route->name : NULL, "rule", route ? route->rule->name : NULL, "evidence",
                  evidence.ptr, evidence.len, "advice", advice.ptr, advice.len);
    buf_clear(&words->evidence);
    buf_clear(&words->advice);
    return finding;
}

/* Counts every finding, and puts the first few of each code in `lists` unless that is NULL. */
static void examine(const struct overview *overview, const struct history *history,
                    unsigned found[FINDING_CODES], json_t *const *lists)
{
    struct words words = {0};
    memset(found, 0, FINDING_CODES * sizeof(*found));
    FOR_EACH_ROUTE (route, overview->upstreams) {
        struct symptoms symptoms = symptoms_of(route, history, overview->now);
        for (enum finding_code code = 0; code < FINDING_CODES; code++) {
            if (symptoms.found[code] && found[code]++ < MAX_FINDINGS_PER_CODE && lists) {
                describe_finding(&words, code, &symptoms);
                json_array_append_new(lists[code], finding_json(code, route, &words));
            }
        }
    }
    found[FINDING_NO_TRAFFIC] = has_had_no_traffic(overview->upstreams);
    if (found[FINDING_NO_TRAFFIC] && lists) {
        describe_no_traffic(&words, overview);
        json_array_append_new(lists[FINDING_NO_TRAFFIC],
                              finding_json(FINDING_NO_TRAFFIC, NULL, &words));
    }
}

void doctor_count(const struct overview *overview, const struct history *history,
                  unsigned found[FINDING_CODES])
{
    examine(overview, history, found, NULL);
}

json_t *doctor_report(const struct overview *overview, const struct history *history)
{
    json_t *lists[FINDING_CODES];
    unsigned found[FINDING_CODES];
    for (enum finding_code code = 0; code < FINDING_CODES; code++)
        lists[code] = must_exist(json_array());
    examine(overview, history, found, lists);

    json_t *findings = must_exist(json_array());
    json_int_t omitted = 0;
    for (enum finding_code code = 0; code < FINDING_CODES; code++) {
        omitted += found[code] - (json_int_t)json_array_size(lists[code]);
        json_array_extend(findings, lists[code]);
        json_decref(lists[code]);
    }
    return must_exist(json_pack("{s:o, s:I}", "findings", findings, "omitted", omitted));
}
