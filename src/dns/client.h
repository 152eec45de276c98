/*
 * Looks a name up as the C library would: in the hosts file, then in DNS along the search list.
 * Each family has an answer of its own, and both come from the same name of that list.
 */
#pragma once

#include "base/problem.h"
#include "dns/channel.h"

enum dns_family {
    DNS_IPV4,
    DNS_IPV6,
    DNS_FAMILIES,
};

struct dns_client;
struct dns_query;

struct dns_client *dns_client_new(struct loop *, const struct dns_settings *, struct problem *);
/* End every query first. */
void dns_client_free(struct dns_client *);
/* Whether the servers changed. The settings are borrowed until the next call. */
bool dns_client_configure(struct dns_client *, const struct dns_settings *);

/* Whether a lookup of this name may try the search list. */
bool dns_client_would_search(struct dns_client *, const char *name);

/* A name that ends with a dot skips the search list. It is borrowed until the query ends. */
struct dns_query *dns_query_start(struct dns_client *, const char *name, struct task *owner);
/* Call it whenever the owner is woken. NULL until this family has its answer. */
const struct dns_answer *dns_query_answer(struct dns_query *, enum dns_family);
/* Answered or not. NULL is ignored. */
void dns_query_end(struct dns_query *);
