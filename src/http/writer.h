/*
 * Writes the head that the next hop gets. End-to-end fields keep their case, order and repeats;
 * framing and connection fields are always our own.
 */
#pragma once

#include "base/buf.h"
#include "base/units.h"
#include "http/message.h"
#include "http/url.h"

struct request_changes {
    struct slice path; /* empty, or starting at "?", where the URL had none */
    struct slice host;
    struct slice via; /* our entry, or empty for none */
    bool upgrade;     /* pass Upgrade on */

    /* If set: a Destination on http://`way_in`, or on this endpoint's host, becomes https://`host`.
     */
    const struct endpoint *hide_tls_of;
    struct slice way_in;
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

void write_request(struct buf *, const struct head *, const struct request_changes *);
void write_response(struct buf *, const struct head *, const struct response_changes *);

void write_status_line(struct buf *, unsigned status, struct slice reason);
void write_field(struct buf *, struct slice name, struct slice value);
/* These two make a space of each line break in a value. */
void write_parsed_field(struct buf *, const struct field *);
void write_field_value(struct buf *, const struct field *);
/* The value as write_request() gives it, for an end-to-end field. */
void write_request_value(struct buf *, const struct field *, const struct request_changes *);
/* Connection, and with it Keep-Alive. */
void write_persistence(struct buf *, bool keep_alive, duration_t idle_timeout);

/* The hops that a TRACE or OPTIONS may still take; -1 for no limit. */
int64_t request_hops_left(const struct head *);
/* Whether it asks for an upgrade that can pass through; one to HTTP/2 can't. */
bool request_upgrades(const struct head *);
