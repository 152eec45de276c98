/*
 * Writes the head that the next hop gets. End-to-end fields keep their case, order and repeats;
 * framing and connection fields are always our own.
 */
#pragma once

#include "base/buf.h"
#include "base/units.h"
#include "http/request.h"

/* For a request that goes to a parent proxy, which wants the whole URL. */
struct parent_hop {
    const char *authority;
    const char *authorization; /* or NULL */
};

struct response_changes {
    enum framing framing;
    bool keep_alive;
    duration_t idle_timeout; /* to announce with keep_alive */
    struct slice via;
    struct slice date; /* for a final response that has none */

    /* If set: a Location on this https:// endpoint becomes http://`way_in`, and Secure goes. */
    const struct endpoint *hide_tls_of;
    struct slice way_in;
};

/* `parent` may be NULL. */
void write_request(struct buf *, const struct request *, const struct parent_hop *parent);
void write_response(struct buf *, const struct head *, const struct response_changes *);

void write_status_line(struct buf *, unsigned status, struct slice reason);
void write_field(struct buf *, struct slice name, struct slice value);
/* Makes a space of each line break in a value. */
void write_parsed_field(struct buf *, const struct field *);
/* Connection, and with it Keep-Alive. */
void write_persistence(struct buf *, bool keep_alive, duration_t idle_timeout);
