/* The properties that requests and responses have in common. */
#pragma once

#include "fuzz.h"
#include "http/parser.h"

typedef enum parse_result head_parser(struct head *, struct head_input, struct failure *);

/* However the input is split, and under a small limit too, the result is the same. */
void check_any_split(head_parser *, struct slice input);

bool parse_whole(head_parser *, struct slice input, struct head *);

/*
 * The next hop reads `written` as `original` was read: one whole head, framed once and in the same
 * way, with the same unknown fields and none that was meant for this hop. False if our own fields
 * took it past MAX_FIELDS; otherwise `again` is its parse.
 */
bool check_forwarded(head_parser *, const struct head *original, struct slice written,
                     struct head *again);
