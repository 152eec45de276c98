/* The client's side of SOCKS 5 (RFC 1928 and RFC 1929), with no I/O. The server resolves names. */
#pragma once

#include "base/buf.h"
#include "base/endpoint.h"
#include "http/parser.h"

enum socks_stage {
    SOCKS_GREETING,
    SOCKS_LOGGING_IN,
    SOCKS_CONNECTING,
};

/* Both pointers must outlast it. */
struct socks {
    const struct endpoint *target;
    const char *login; /* the whole message, or NULL */
    enum socks_stage stage;
};

void socks_start(const struct socks *, struct buf *output);

/*
 * Call it after each byte that is added to `input`. It takes a whole reply out of that, and adds
 * the next message to `output`. PARSE_DONE once the connection leads to the target.
 */
enum parse_result socks_step(struct socks *, struct buf *input, struct buf *output,
                             struct failure *);
