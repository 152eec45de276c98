/* keepwarm ca init: makes or renews the local CA for `intercept`, and prints what to do next. */
#pragma once

#include "base/problem.h"
#include "http/url.h"

#define CA_MAX_HOSTS 200
#define CA_DEFAULT_DAYS 1825

struct ca_request {
    const char *dir;
    const char *root_dir; /* NULL for a CA that is its own root */
    struct endpoint hosts[CA_MAX_HOSTS];
    size_t host_count;
    uint64_t days;
    bool quiet;
    bool only; /* otherwise the hosts of a CA that it replaces are kept */
};

/* Reads one HOST of the command line. */
bool ca_parse_host(struct endpoint *, const char *text, struct problem *);

bool ca_init(const struct ca_request *, struct problem *);
