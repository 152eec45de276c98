/* What the words of all findings share. */
#pragma once

#include "config/quantity.h"
#include "doctor/symptoms.h"

struct duration_text {
    char text[QUANTITY_TEXT_SIZE];
};

/* Rounded, in the config file's form. */
struct duration_text brief(duration_t);

/* For "%ju request%s". */
#define COUNTED(count) (uintmax_t)(count), (count) == 1 ? "" : "s"

/*
 * Appends a blank line, and the YAML that changes settings for the route's host and for no other.
 * The format gives lines such as "ttl: 10m" or "tls.verify: true".
 */
void advise_settings(struct buf *, const struct route *, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The whole advice for an upstream that does not answer. It raises no limit. */
void advise_on_hang(struct buf *, const struct symptoms *);
