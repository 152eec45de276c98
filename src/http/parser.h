/*
 * Parses HTTP/1 heads. A request is refused wherever two readers could disagree on where it ends.
 * A response with only one sensible reading is mended, and marked as irregular. The result is the
 * same however the input was split.
 */
#pragma once

#include "base/failure.h"
#include "http/message.h"

enum parse_result {
    PARSE_MORE,
    PARSE_DONE,
    PARSE_FAILED,
};

struct head_input {
    struct slice bytes; /* all that has come so far, from the start of the head */
    size_t limit;       /* the largest head allowed */
    uint32_t *scanned;  /* 0 at first and after a result; saves searching the same bytes again */
};

/* The failure's cause quotes the line at fault, masked and escaped. */
enum parse_result request_parse(struct head *, struct head_input, struct failure *);
enum parse_result response_parse(struct head *, struct head_input, bool answers_head,
                                 struct failure *);

/* How many line breaks come first. Old software sends one after a body; skip them. */
size_t leading_line_breaks(struct slice);
