#include "proxy/intercept/trial.h"

#include <assert.h>
#include <stdio.h>
#include <uthash.h>

#include "ca/certificate.h"
#include "net/address.h"
#include "proxy/intercept/host.h"
#include "state/section.h"

#define MOST_APPS 4096
/* So that one user can't push out what is known of the others. */
#define MOST_APPS_OF_A_USER (MOST_APPS / 4)
/* Some apps reject a certificate just by closing. So may a healthy one, now and then. */
#define CLOSES_TO_TUNNEL 3
/* Long enough for an hourly job to reach that count, while rare closes never add up to it. */
#define CLOSE_MEMORY (24 * HOUR)
/* Apps that check a certificate after the handshake have closed by then. Others open ahead. */
#define TIME_TO_OBJECT (500 * MILLISECOND)
/* A served app that holds a connection for longer has just not needed it. */
#define LONGEST_REJECTION (5 * SECOND)
/* A stopped process must not hold up its user's other calls for longer. */
#define LONGEST_TURN (2 * SECOND)

#define APP_KEY_SIZE (ADDRESS_TEXT_SIZE + sizeof(" 12345678 ") + ENDPOINT_TEXT_SIZE)

struct known_app {
    struct trials *table;
    uint64_t serial;
    char user[ADDRESS_TEXT_SIZE];
    uint32_t shape;
    struct endpoint host;

    char root[FINGERPRINT_SIZE]; /* that it last met */
    bool has_passed;             /* under that root */
    enum tunnel_reason verdict;
    mono_t closes[CLOSES_TO_TUNNEL - 1]; /* the latest unexplained ones, newest first */
    unsigned close_count;
    uint32_t closes_ever; /* wraps */

    mono_t last_seen;
    unsigned trials;
    struct trial *first; /* the one that the others wait for */
    LIST_HEAD(, trial) waiting;
    UT_hash_handle hh;
    char key[];
};

struct trials {
    struct state_section section;
    struct state *state;
    struct known_app *apps; /* a uthash table, by rising serial */
    uint64_t last_serial;
};

/* The table */

static void forget(struct trials *table, struct known_app *app)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the head of the table has no predecessor */
    HASH_DEL(table->apps, app);
    free(app);
}

static bool is_worth_keeping(const struct known_app *app)
{
    return app->has_passed || app->verdict != NO_TUNNEL || app->close_count > 0;
}

/* Forgetting a verdict costs a call, and forgetting a pass costs only a short wait. */
static bool is_cheaper_to_forget(const struct known_app *app, const struct known_app *other)
{
    bool is_served = app->verdict == NO_TUNNEL;
    return is_served == (other->verdict == NO_TUNNEL) ? app->last_seen < other->last_seen
                                                      : is_served;
}

/* Forgets one if there are `most` already. With a `user`, only that user's count. */
static void make_room(struct trials *table, const char *user, unsigned most)
{
    if (HASH_COUNT(table->apps) < most)
        return;
    struct known_app *cheapest = NULL;
    unsigned count = 0;
    for (struct known_app *app = table->apps; app; app = app->hh.next) {
        if (user && strcmp(app->user, user) != 0)
            continue;
        count++;
        if (app->trials == 0 && (!cheapest || is_cheaper_to_forget(app, cheapest)))
            cheapest = app;
    }
    if (cheapest && count >= most)
        forget(table, cheapest);
}

static struct known_app *find_or_add(struct trials *table, const struct app_identity *identity)
{
    struct endpoint host = *identity->host;
    host.absolute = false;
    char key[APP_KEY_SIZE];
    size_t len = (size_t)snprintf(key, sizeof(key), "%s %08x %s %u", identity->user,
                                  identity->shape, host.host, host.port);
    struct known_app *app;
    HASH_FIND(hh, table->apps, key, len, app);
    if (app)
        return app;
    make_room(table, identity->user, MOST_APPS_OF_A_USER);
    make_room(table, NULL, MOST_APPS);
    app = xcalloc(1, sizeof(*app) + len);
    *app = (struct known_app){.table = table,
                              .serial = ++table->last_serial,
                              .shape = identity->shape,
                              .host = host,
                              .verdict = NO_TUNNEL};
    (void)snprintf(app->user, sizeof(app->user), "%s", identity->user);
    memcpy(app->key, key, len);
    HASH_ADD_KEYPTR(hh, table->apps, app->key, len, app);
    return app;
}

static void save_app(const struct known_app *app, struct state_writer *writer)
{
    struct buf *out = state_record(writer);
    put_string(out, "user", app->user);
    put_number(out, "shape", app->shape);
    put_string(out, "host", endpoint_format(&app->host, "", (char[ENDPOINT_TEXT_SIZE]){0}));
    if (app->has_passed)
        put_string(out, "trusts", app->root);
    if (app->verdict != NO_TUNNEL)
        put_string(out, "tunnelled", tunnel_reason_name(app->verdict));
    if (app->close_count > 0)
        state_put_moment(writer, "closed", app->closes[0]);
    if (app->close_count > 1)
        state_put_moment(writer, "closed_before", app->closes[1]);
}

static bool save(struct state_section *section, struct state_writer *writer)
{
    const struct trials *table = CONTAINER_OF(section, struct trials, section);
    for (const struct known_app *app = table->apps; app; app = app->hh.next) {
        if (app->serial <= writer->cursor || !is_worth_keeping(app))
            continue;
        if (state_writer_is_full(writer))
            return false;
        save_app(app, writer);
        writer->cursor = app->serial;
    }
    return true;
}

static bool load(struct state_section *section, const json_t *record)
{
    const char *user = state_get_text(record, "user", ADDRESS_TEXT_SIZE);
    const char *host_text = state_get_text(record, "host", ENDPOINT_TEXT_SIZE);
    uint64_t shape;
    struct endpoint host;
    if (!user || !host_text || endpoint_parse(&host, slice_of(host_text)) ||
        !state_get_number(record, "shape", UINT32_MAX, &shape))
        return false;
    struct trials *table = CONTAINER_OF(section, struct trials, section);
    if (HASH_COUNT(table->apps) >= MOST_APPS)
        return true;
    struct known_app *app =
        find_or_add(table, &(struct app_identity){user, (uint32_t)shape, &host});
    const char *root = state_get_text(record, "trusts", sizeof(app->root));
    const char *verdict = state_get_text(record, "tunnelled", MAX_RECORD_SIZE);
    app->has_passed = root != NULL;
    (void)snprintf(app->root, sizeof(app->root), "%s", root ? root : "");
    app->verdict = verdict ? tunnel_reason_named(verdict) : NO_TUNNEL;
    app->close_count = 0;
    if (state_get_moment(record, "closed", &app->closes[0]))
        app->close_count = state_get_moment(record, "closed_before", &app->closes[1]) ? 2 : 1;
    return true;
}

struct trials *trials_new(struct state *state)
{
    struct trials *table = xmalloc(sizeof(*table));
    *table = (struct trials){.section = {.name = "intercepted_apps", .save = save, .load = load},
                             .state = state};
    state_add_section(state, &table->section);
    return table;
}

void trials_free(struct trials *table)
{
    for (struct known_app *next, *app = table->apps; app; app = next) {
        next = app->hh.next;
        forget(table, app);
    }
    free(table);
}

unsigned trials_retry(struct trials *table, const struct endpoint *host)
{
    unsigned count = 0;
    for (struct known_app *app = table->apps; app; app = app->hh.next) {
        if (!is_on_host(&app->host, host))
            continue;
        count += app->verdict != NO_TUNNEL;
        app->verdict = NO_TUNNEL;
        app->close_count = 0;
    }
    state_changed(table->state);
    return count;
}

/* One connection */

void trial_begin(struct trial *trial, struct trials *table, const struct app_identity *identity,
                 const char *root, struct task *owner)
{
    struct known_app *app = find_or_add(table, identity);
    *trial = (struct trial){.app = app, .owner = owner, .established = NEVER};
    app->trials++;
    app->last_seen = task_now(owner);
    if (strcmp(app->root, root) != 0) {
        app->has_passed = false;
        (void)snprintf(app->root, sizeof(app->root), "%s", root);
    }
}

static void wake_waiting(const struct known_app *app)
{
    const struct trial *each;
    LIST_FOREACH (each, &app->waiting, link)
        task_wake(each->owner);
}

static void stop_waiting(struct trial *trial)
{
    if (trial->waits)
        LIST_REMOVE(trial, link);
    trial->waits = false;
}

void trial_end(struct trial *trial)
{
    struct known_app *app = trial->app;
    stop_waiting(trial);
    if (app->first == trial) {
        app->first = NULL;
        wake_waiting(app);
    }
    if (--app->trials == 0 && !is_worth_keeping(app))
        forget(app->table, app);
}

enum tunnel_reason trial_verdict(const struct trial *trial)
{
    return trial->app->verdict;
}

bool trial_has_passed(const struct trial *trial)
{
    return trial->app->has_passed;
}

enum trial_turn trial_await_turn(struct trial *trial)
{
    assert(!trial->is_shown);
    struct known_app *app = trial->app;
    const struct trial *first = app->first;
    if (app->has_passed || !first)
        return TURN_GO;
    if (!trial->waits) {
        trial->waits = true;
        trial->since = first->since;
        LIST_INSERT_HEAD(&app->waiting, trial, link);
    }
    if (first->established != NEVER)
        return task_due(trial->owner, first->established + TIME_TO_OBJECT) ? TURN_GO : TURN_WAIT;
    return task_due(trial->owner, trial->since + LONGEST_TURN) ? TURN_OVERDUE : TURN_WAIT;
}

void trial_note_shown(struct trial *trial)
{
    struct known_app *app = trial->app;
    stop_waiting(trial);
    trial->is_shown = true;
    trial->since = task_now(trial->owner);
    trial->closes_before = app->closes_ever;
    if (!app->has_passed && !app->first)
        app->first = trial;
}

void trial_note_established(struct trial *trial)
{
    trial->established = task_now(trial->owner);
    if (trial->app->first == trial)
        wake_waiting(trial->app);
}

/* True if it is the last that is put up with. Connections that were open together count as one. */
static bool count_close(const struct trial *trial)
{
    struct known_app *app = trial->app;
    mono_t now = task_now(trial->owner);
    if (trial->closes_before != app->closes_ever)
        return false;
    app->closes_ever++;
    while (app->close_count > 0 && now - app->closes[app->close_count - 1] > CLOSE_MEMORY)
        app->close_count--;
    if (app->close_count == COUNT_OF(app->closes))
        return true;
    memmove(&app->closes[1], &app->closes[0], app->close_count++ * sizeof(*app->closes));
    app->closes[0] = now;
    state_changed(app->table->state);
    return false;
}

static enum tunnel_reason judge_close(const struct trial *trial, bool has_read_it)
{
    mono_t now = task_now(trial->owner);
    bool was_held = trial->established != NEVER && now - trial->established > TIME_TO_OBJECT;
    if (!trial->app->has_passed && has_read_it && !was_held)
        return TUNNEL_CERTIFICATE_REJECTED;
    if (trial->app->has_passed && now - trial->since > LONGEST_REJECTION)
        return NO_TUNNEL;
    return count_close(trial) ? TUNNEL_UNEXPLAINED_CLOSES : NO_TUNNEL;
}

static enum tunnel_reason judge_failure(const struct trial *trial, enum trial_outcome outcome)
{
    switch (outcome) {
    case TRIAL_ALERT:
        return TUNNEL_CERTIFICATE_REJECTED;
    case TRIAL_NO_AGREEMENT:
        return TUNNEL_UNSUPPORTED_TLS;
    case TRIAL_OTHER_PROTOCOL:
    case TRIAL_MALFORMED_REQUEST:
        if (trial->app->has_passed && !count_close(trial))
            return NO_TUNNEL;
        return outcome == TRIAL_OTHER_PROTOCOL ? TUNNEL_OTHER_PROTOCOL : TUNNEL_MALFORMED_REQUEST;
    default:
        return judge_close(trial, outcome == TRIAL_CLOSED);
    }
}

enum tunnel_reason trial_judge(struct trial *trial, enum trial_outcome outcome, bool binding)
{
    assert(trial->is_shown);
    struct known_app *app = trial->app;
    if ((binding && app->verdict != NO_TUNNEL) || (outcome == TRIAL_REQUEST && app->has_passed))
        return NO_TUNNEL;
    enum tunnel_reason reason =
        outcome == TRIAL_REQUEST ? NO_TUNNEL : judge_failure(trial, outcome);
    if (outcome != TRIAL_REQUEST && reason == NO_TUNNEL)
        return NO_TUNNEL;
    app->has_passed = reason == NO_TUNNEL;
    app->close_count = 0;
    if (binding)
        app->verdict = reason;
    wake_waiting(app);
    state_changed(app->table->state);
    return reason;
}
