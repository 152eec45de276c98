/*
 * How a subject keeps what it has learned through an upgrade or a restart. It adds a section, and
 * writes and reads that section's records. A record is one JSON object.
 *
 * Every later release must read what this one writes. So a section or a member may be added, but
 * none may change its meaning, and a reader does without a member that is missing. Write names,
 * and not the numbers of an enum. Write no secret.
 */
#pragma once

#include <jansson.h>

#include "base/json_writer.h"

/* A longer record is not saved. */
#define MAX_RECORD_SIZE (256 * KIB)

struct state;

struct state_writer {
    uint64_t cursor; /* the section's own, to find its place again; 0 at the start of each save */

    struct state_section *section;
    duration_t clock_offset; /* from the monotonic clock to the time of day */
    struct buf text;
    size_t record_start, turn_start;
};

/* Part of its subject, which must last until state_stop(). */
struct state_section {
    const char *name;
    /*
     * Writes the records, and returns true. A section that can be large returns false once
     * state_writer_is_full(), and is called again in a later turn. A save may be given up midway.
     */
    bool (*save)(struct state_section *, struct state_writer *);
    /*
     * Takes one record, after the settings are in force and before any client is served. The file
     * is untrusted: check each member, bound the number of records, and expect repeats. Returns
     * false for a record that is malformed. One that is only out of date is ignored, with true.
     */
    bool (*load)(struct state_section *, const json_t *record);
    /* Optional. Follows the last record of all sections, also if there were none. */
    void (*loaded)(struct state_section *);

    struct state_section *next;
};

/* Before state_start(), and whatever the settings are. Sections are saved in this order. */
void state_add_section(struct state *, struct state_section *);

/* Something was learned or forgotten. It is saved at once, but at most once a second. */
void state_changed(struct state *);
/* Figures have moved, as they do under any traffic. The larger the file, the later it is saved. */
void state_figures_changed(struct state *);

/* Writing */

/* Begins a record. Add its members with json_writer.h; numbers go up to INT64_MAX. */
struct buf *state_record(struct state_writer *);
/* Whether this turn of the loop has written enough. */
bool state_writer_is_full(const struct state_writer *);

/*
 * The monotonic clock starts again with the host, so a record holds a moment as milliseconds since
 * 1970. The same moment gives the same number each time.
 */
void state_put_moment(struct state_writer *, const char *key, mono_t);

/* Reading. Each fails if the member is missing or out of bounds. */

/* UTF-8 with no control characters, and shorter than `size`; or NULL. Valid during `load`. */
const char *state_get_text(const json_t *record, const char *key, size_t size);
bool state_get_number(const json_t *record, const char *key, uint64_t most, uint64_t *number);
/* A moment in the future becomes now. One from before the host started is negative. */
bool state_get_moment(const json_t *record, const char *key, mono_t *moment);
