/* Asks DNS for a name's addresses, through c-ares on the loop. It keeps no answers. */
#pragma once

#include "base/loop.h"
#include "base/problem.h"
#include "net/dns_settings.h"

#define MAX_HOST_ADDRESSES 64

struct address_list {
    union address addresses[MAX_HOST_ADDRESSES]; /* with port 0 */
    size_t count;
};

enum dns_outcome {
    DNS_FOUND,
    DNS_NO_SUCH_NAME,
    DNS_TIMED_OUT,
    DNS_FAILED,
    DNS_INTERRUPTED, /* the servers changed; ask again */
};

struct dns_answer {
    enum dns_outcome outcome;
    const char *error; /* constant */
    duration_t ttl;
    struct address_list found;
};

struct dns_client;
struct dns_query;

struct dns_client *dns_client_new(struct loop *, const struct dns_settings *, struct problem *);
/* End every query first. */
void dns_client_free(struct dns_client *);
/* Whether the servers changed. The settings are borrowed until the next call. */
bool dns_client_configure(struct dns_client *, const struct dns_settings *);

/* `family` is AF_UNSPEC for both. `owner` is woken when there is an answer. */
struct dns_query *dns_query_start(struct dns_client *, const char *name, int family,
                                  struct task *owner);
/* NULL until there is one. */
const struct dns_answer *dns_query_answer(const struct dns_query *);
/* Answered or not. NULL is ignored. */
void dns_query_end(struct dns_query *);
