/*
 * The state as text, in JSON Lines. The first line gives the version. Each other line is a record
 * that names its section, and stands alone, so damage to one line loses no other.
 */
#pragma once

#include "base/problem.h"
#include "state/section.h"

#define MAX_STATE_SIZE (32 * MIB)

enum state_verdict {
    STATE_SOUND,
    STATE_DAMAGED,
    STATE_NEWER,
};

/* Starts the text again, with `first` and the sections that follow it. */
void format_begin(struct state_writer *, struct state_section *first);
/* Writes one turn's share. True if the text is now whole. */
bool format_continue(struct state_writer *);

/* Each explains any verdict but STATE_SOUND, in words that can follow the file's name. */

/* Judges only the size and the first line. */
enum state_verdict format_check(struct slice text, struct problem *);
/* Gives each record to its section. Skips those of unknown sections. */
enum state_verdict format_load(struct slice text, struct state_section *first, struct problem *);
