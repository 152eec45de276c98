/* One JSON line for each request, if `log.access` asks for that. */
#pragma once

#include "proxy/request.h"
#include "upstream/call.h"

/* The status of a request whose client left before there was one. */
#define STATUS_CLIENT_LEFT 499

struct access_entry {
    struct buf request; /* "METHOD PATH"; empty while the log is off */
    mono_t began;
    unsigned status;
    enum error_type error;
    uint64_t bytes_in, bytes_out; /* of the bodies, or through a tunnel */
};

/* `head` and `target` are NULL where the request was too malformed to have them. */
void access_begin(struct access_entry *, const struct client *, const struct head *,
                  const struct target *);
/* Writes the line. `route` and `call` may be NULL. */
void access_end(struct access_entry *, const struct client *, const struct route *,
                const struct call_record *call);
