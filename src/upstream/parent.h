/* Gets through a parent proxy, by TLS, CONNECT or SOCKS as it needs, and words its refusals. */
#pragma once

#include "config/config.h"
#include "net/stream.h"
#include "upstream/socks.h"

/* A copy of a rule's parent, which outlasts the config. */
struct parent {
    struct parent_proxy proxy;
    struct tls_context *tls; /* NULL unless it is https:// */
};

/* NULL if the rule has none. */
struct parent *parent_new(const struct route_settings *);
/* NULL is ignored. */
void parent_free(struct parent *);
/* Whether the two have the same parent, or both have none. */
bool parents_are_equal(const struct route_settings *, const struct route_settings *);

/* Whether HTTP/1 requests for this place are sent to the rule's parent itself, with no tunnel. */
bool parent_takes_requests(const struct rule *, const struct destination *);

/* Zeroed is unused. */
struct parent_request {
    const struct parent *parent;
    bool wants_tunnel;
    struct buf output, input;
    uint32_t scanned;
    unsigned interim_replies;
    struct socks socks;
};

/*
 * For a stream that has just connected to the parent. `target` is NULL for a parent that takes the
 * requests itself. Both must outlast the request.
 */
void parent_request_start(struct parent_request *, const struct parent *,
                          const struct endpoint *target, struct stream *, struct tls_runtime *);
/* PARSE_DONE once the stream leads to the target. It may have the parent's TLS from then on. */
enum parse_result parent_request_step(struct parent_request *, struct stream *, size_t head_limit,
                                      struct failure *);
void parent_request_clear(struct parent_request *);

/* Rewords a failure to reach the parent, so that it isn't taken for the upstream's. */
void failure_blame_parent(struct failure *);
void fail_as_refused_by_parent(struct failure *, const struct head *);
