/* One JSON line for each request, if `log.access` asks for that. */
#pragma once

#include "proxy/target.h"
#include "upstream/call.h"

struct access_entry {
    struct buf request; /* "METHOD TRACE_ID PATH"; empty while the log is off */
    mono_t began;
    unsigned status; /* that the client was given; 0 if it left first */
    enum error_type error;
    uint64_t bytes_in, bytes_out; /* of the bodies, or through a tunnel */
};

bool access_log_is_on(const struct client *);

/* `head` and `target` may be NULL. A target with no head is logged as a CONNECT. */
void access_begin(struct access_entry *, struct client *, const struct head *,
                  const struct target *);
/* Writes the line. `route` and `call` may be NULL. */
void access_end(struct access_entry *, struct client *, const struct route *,
                const struct call_record *call);
