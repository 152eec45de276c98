/* Asks a parent proxy for a tunnel, by CONNECT, and words its refusals. */
#pragma once

#include "http/parser.h"
#include "net/stream.h"
#include "upstream/backend.h"

/* Zeroed is unused. */
struct parent_request {
    struct buf output, input;
    uint32_t scanned;
    unsigned interim_replies;
};

void parent_request_start(struct parent_request *, const struct backend_name *);
/* PARSE_DONE once the stream leads to the target. */
enum parse_result parent_request_step(struct parent_request *, struct stream *, size_t head_limit,
                                      struct failure *);
void parent_request_clear(struct parent_request *);

/* Rewords a failure to reach the parent, so that it isn't taken for the upstream's. */
void failure_blame_parent(struct failure *);
void fail_as_refused_by_parent(struct failure *, const struct head *);
