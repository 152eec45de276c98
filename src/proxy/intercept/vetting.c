#include "proxy/intercept/vetting.h"

#include <assert.h>

#include "proxy/intercept/host.h"
#include "state/section.h"

#define MOST_OBJECTIONS 1024
/* A fault that has just begun may be a restart. One that has lasted is unlikely to end soon. */
#define SOONEST_LOOK (5 * SECOND)
#define LATEST_LOOK (10 * MINUTE)

struct objection {
    struct vetting *table;
    struct endpoint host;
    char *rule_name;
    char address[ADDRESS_TEXT_SIZE]; /* that a captured app chose; empty for any other */
    bool is_lasting;
    enum tunnel_reason reason;
    mono_t since, looked_at;

    struct task task;
    struct preconnect *look; /* or NULL */
    char *key;
    UT_hash_handle hh;
};

struct vetting {
    struct state_section section;
    struct io *io;
    mono_t retried_at;            /* handshakes up to then no longer count */
    struct objection *objections; /* a uthash table, oldest first */
};

/* What an objection is about. */
struct subject {
    const struct endpoint *host;
    const char *rule_name;
    char address[ADDRESS_TEXT_SIZE];
    bool is_lasting;
};

static void on_look_over(struct task *);

/* The table */

static struct subject subject_of(const struct route *route, const struct address_pair *pair)
{
    struct subject subject = {.host = &route->destination.endpoint, .rule_name = route->rule->name};
    if (pair)
        address_format(&pair->to, subject.address);
    return subject;
}

static struct subject lasting_subject_of(const struct route *route)
{
    struct subject subject = subject_of(route, NULL);
    subject.is_lasting = true;
    return subject;
}

static char *key_of(const struct subject *subject)
{
    return xasprintf("%s %u %d %s %s", subject->host->host, subject->host->port,
                     subject->is_lasting, subject->address, subject->rule_name);
}

static struct objection *find(const struct vetting *table, const struct subject *subject)
{
    if (!table->objections)
        return NULL;
    char *key = key_of(subject);
    struct objection *found;
    HASH_FIND_STR(table->objections, key, found);
    free(key);
    return found;
}

static void forget(struct vetting *table, struct objection *objection)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the head of the table has no predecessor */
    HASH_DEL(table->objections, objection);
    assert(table->objections != objection);
    preconnect_free(objection->look);
    task_cancel(&objection->task);
    free(objection->rule_name);
    free(objection->key);
    free(objection);
}

/* What a handshake shows is learned again without a failed call. */
static struct objection *cheapest_to_forget(const struct vetting *table)
{
    struct objection *each = table->objections;
    while (each && each->is_lasting)
        each = each->hh.next;
    return each ? each : table->objections;
}

static struct objection *add(struct vetting *table, const struct subject *subject,
                             enum tunnel_reason reason)
{
    struct loop *loop = table->io->loop;
    struct objection *objection = xmalloc(sizeof(*objection));
    *objection = (struct objection){.table = table,
                                    .host = *subject->host,
                                    .rule_name = xstrdup(subject->rule_name),
                                    .is_lasting = subject->is_lasting,
                                    .reason = reason,
                                    .since = loop->now,
                                    .key = key_of(subject)};
    memcpy(objection->address, subject->address, sizeof(objection->address));
    task_init(&objection->task, loop, on_look_over);
    if (HASH_COUNT(table->objections) >= MOST_OBJECTIONS)
        forget(table, cheapest_to_forget(table));
    HASH_ADD_KEYPTR(hh, table->objections, objection->key, strlen(objection->key), objection);
    return objection;
}

static bool save(struct state_section *section, struct state_writer *writer)
{
    const struct vetting *table = CONTAINER_OF(section, struct vetting, section);
    for (const struct objection *each = table->objections; each; each = each->hh.next) {
        struct buf *out = state_record(writer);
        put_string(out, "host", endpoint_format(&each->host, "", (char[ENDPOINT_TEXT_SIZE]){0}));
        put_string(out, "rule", each->rule_name);
        if (*each->address)
            put_string(out, "address", each->address);
        put_string(out, "tunnelled", tunnel_reason_name(each->reason));
        put_bool(out, "lasting", each->is_lasting);
        state_put_moment(writer, "since", each->since);
    }
    return true;
}

static bool load(struct state_section *section, const json_t *record)
{
    struct vetting *table = CONTAINER_OF(section, struct vetting, section);
    const char *host_text = state_get_text(record, "host", ENDPOINT_TEXT_SIZE);
    const char *address = state_get_text(record, "address", ADDRESS_TEXT_SIZE);
    const char *reason = state_get_text(record, "tunnelled", MAX_RECORD_SIZE);
    struct endpoint host;
    struct subject subject = {.host = &host,
                              .rule_name = state_get_text(record, "rule", MAX_RECORD_SIZE),
                              .is_lasting = json_is_true(json_object_get(record, "lasting"))};
    if (!host_text || !reason || !subject.rule_name || endpoint_parse(&host, slice_of(host_text)))
        return false;
    if (address)
        memcpy(subject.address, address, strlen(address));
    if (tunnel_reason_named(reason) != NO_TUNNEL && !find(table, &subject))
        state_get_moment(record, "since",
                         &add(table, &subject, tunnel_reason_named(reason))->since);
    return true;
}

struct vetting *vetting_new(struct io *io)
{
    struct vetting *table = xmalloc(sizeof(*table));
    *table = (struct vetting){
        .section = {.name = "intercepted_upstreams", .save = save, .load = load}, .io = io};
    state_add_section(io->state, &table->section);
    return table;
}

void vetting_free(struct vetting *table)
{
    for (struct objection *next, *each = table->objections; each; each = next) {
        next = each->hh.next;
        forget(table, each);
    }
    free(table);
}

unsigned vetting_retry(struct vetting *table, const struct endpoint *host)
{
    unsigned count = 0;
    for (struct objection *next, *each = table->objections; each; each = next) {
        next = each->hh.next;
        if (is_on_host(&each->host, host)) {
            forget(table, each);
            count++;
        }
    }
    table->retried_at = table->io->loop->now;
    state_changed(table->io->state);
    return count;
}

/* Judging */

bool rule_checks_upstream(const struct rule *rule)
{
    const struct route_settings *settings = &rule->settings;
    return settings->tls.ca_file || settings->tls_server_name ||
           settings->tls.min_version != TLS_SYSTEM_VERSION;
}

static bool has_handshake_for(const struct vetting *table, const struct route *route,
                              const struct address_pair *pair)
{
    const struct handshake_report *report = &route->handshake;
    return report->at > table->retried_at && (report->chosen.any.sa_family == AF_UNSPEC ||
                                              (pair && address_equal(&report->chosen, &pair->to)));
}

static enum tunnel_reason reason_of(const struct handshake_report *report)
{
    if (report->asked_for_certificate)
        return TUNNEL_CLIENT_CERTIFICATE;
    return report->failed ? TUNNEL_UPSTREAM_TLS : NO_TUNNEL;
}

static struct objection *object(struct vetting *table, const struct route *route,
                                const struct subject *subject, enum tunnel_reason reason)
{
    bool has_cause = reason == TUNNEL_UPSTREAM_TLS;
    log_warn(table->io->log, "%s: calls are now tunnelled. %s%s%s (intercept)", route->name,
             tunnel_reason_sentence(reason), has_cause ? " The cause: " : "",
             has_cause ? route->dial_failure.cause : "");
    state_changed(table->io->state);
    return add(table, subject, reason);
}

/* Brings the table up to the route's last handshake. Returns the objection that holds, or NULL. */
static struct objection *take_in_handshake(struct vetting *table, const struct route *route,
                                           const struct address_pair *pair)
{
    const struct subject subject = subject_of(route, pair);
    struct objection *objection = find(table, &subject);
    enum tunnel_reason reason = objection ? objection->reason : NO_TUNNEL;
    if (has_handshake_for(table, route, pair))
        reason = reason_of(&route->handshake);
    if (reason == TUNNEL_UPSTREAM_TLS && rule_checks_upstream(route->rule))
        reason = NO_TUNNEL;
    if (objection && objection->reason == reason)
        return objection;
    if (objection) {
        forget(table, objection);
        state_changed(table->io->state);
    }
    if (reason == NO_TUNNEL)
        return NULL;
    objection = object(table, route, &subject, reason);
    objection->looked_at = route->handshake.at;
    return objection;
}

static void on_look_over(struct task *task)
{
    struct objection *objection = CONTAINER_OF(task, struct objection, task);
    struct preconnect *look = objection->look;
    if (!look)
        return;
    objection->look = NULL;
    objection->looked_at = task_now(task);
    take_in_handshake(objection->table, look->route, look->needs.pair);
    preconnect_free(look);
}

/* A route with no handshake is new to this process, or a reload has changed how it connects. */
static bool is_due_for_look(const struct objection *objection, const struct route *route)
{
    duration_t pause =
        MAX(MIN((objection->looked_at - objection->since) / 4, LATEST_LOOK), SOONEST_LOOK);
    return !objection->look &&
           (!route->handshake.at || task_now(&objection->task) - objection->looked_at >= pause);
}

enum tunnel_reason vetting_objection(struct vetting *table, const struct preconnect_plan *plan)
{
    const struct subject lasting = lasting_subject_of(plan->route);
    struct objection *objection = find(table, &lasting);
    if (objection)
        return objection->reason;
    objection = take_in_handshake(table, plan->route, plan->pair);
    if (objection && is_due_for_look(objection, plan->route))
        objection->look = preconnect_start(plan, true, &objection->task);
    return objection ? objection->reason : NO_TUNNEL;
}

/* The addresses that captured apps choose for one name may lead to servers that differ. */
bool vetting_needs_handshake(const struct vetting *table, const struct preconnect_plan *plan)
{
    return (plan->pair || !has_handshake_for(table, plan->route, NULL)) &&
           !preconnect_has_proof(plan);
}

enum tunnel_reason vetting_judge_failure(const struct route *route, const struct failure *failure)
{
    /* The request will meet the same limit or guard, and can be told so. */
    bool is_ours = failure->type == ERROR_CONNECTION_LIMIT_REACHED ||
                   failure->type == ERROR_DESTINATION_IP_PROHIBITED;
    return !failure->type || is_ours || rule_checks_upstream(route->rule)
               ? NO_TUNNEL
               : TUNNEL_UPSTREAM_UNREACHABLE;
}

void vetting_add_lasting(struct vetting *table, const struct route *route,
                         enum tunnel_reason reason)
{
    const struct subject subject = lasting_subject_of(route);
    if (!find(table, &subject))
        object(table, route, &subject, reason);
}
