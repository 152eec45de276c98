/*
 * Names to addresses, through c-ares, cached by TTL. A name in use is refreshed in the background,
 * and each family keeps its last answer while its own query fails.
 */
#pragma once

#include "base/failure.h"
#include "base/log.h"
#include "base/problem.h"
#include "dns/client.h"

struct resolver;
struct host;

/* An interest in one name. Its task is woken with each answer or failure. Zeroed is stopped. */
struct host_watch {
    struct host *host;
    struct task *task;
    unsigned answers_seen;
    bool waiting, has_asked_again;
    LIST_ENTRY(host_watch) link;
};

enum lookup_result {
    LOOKUP_WAITING,
    LOOKUP_FOUND,
    LOOKUP_FAILED,
};

/* The settings are borrowed until the next resolver_configure(). */
struct resolver *resolver_new(struct loop *, struct log *, const struct dns_settings *,
                              struct problem *);
/* Stop every watch first. */
void resolver_free(struct resolver *);
/* The earlier settings must still be valid during the call. */
void resolver_configure(struct resolver *, const struct dns_settings *);

/* Whether the search list could lead this name elsewhere, if it had no trailing dot. */
bool resolver_would_search(struct resolver *, const char *name);

/* The host may be a literal address, and the port is ignored. Watching sends no query. */
void host_watch_endpoint(struct host_watch *, struct resolver *, const struct endpoint *,
                         struct task *);
void host_watch_stop(struct host_watch *);

/* Asks if there is no usable answer. Call it again when woken, until it is no longer waiting. */
enum lookup_result host_lookup(struct host_watch *, struct failure *);

/*
 * While that is waiting, for a caller that can do without the answer. False if the last lookup
 * failed, or this one is slow. Otherwise the task is woken before that changes.
 */
bool host_may_answer_soon(struct host_watch *);

/* The answer, in the order to dial: families alternate, and each call starts one further along. */
void host_dial_order(struct host *, struct address_list *);
bool host_has_address_where(const struct host *, bool (*test)(const union address *));

/* Counts open connections. A host that has any, or keeps having them, is kept refreshed. */
void host_count_connection(struct host *, int change);

/* Whether the latest answer lacks the address. */
bool host_has_dropped(const struct host *, const union address *);
/* Whether that answer has it, or one of the last hour had. An app may have kept such an answer. */
bool host_has_given(const struct host *, const union address *);
/*
 * Like host_lookup(), but asks once more if the address has not been given, since an app may have a
 * newer answer. True while it waits.
 */
bool host_await_address(struct host_watch *, const union address *);
