/*
 * Appends JSON straight to a buffer, for the access log and for the replies that grow with the
 * number of routes: building a jansson tree would hold up the loop. Strings must be UTF-8.
 *
 * Each value takes its key, which needs no escaping, or NULL inside an array and at the top.
 */
#pragma once

#include "base/buf.h"
#include "base/wall_clock.h"

/* `bracket` is one of {, [, } and ]. */
void put_open(struct buf *, const char *key, char bracket);
void put_close(struct buf *, char bracket);

void put_null(struct buf *, const char *key);
void put_number(struct buf *, const char *key, uint64_t);
void put_bool(struct buf *, const char *key, bool);
void put_text(struct buf *, const char *key, struct slice text);
/* NULL is null. */
void put_string(struct buf *, const char *key, const char *text);
/* NEVER is null. */
void put_seconds(struct buf *, const char *key, duration_t);
/* A negative one is null. */
void put_milliseconds(struct buf *, const char *key, duration_t);
/* UNLIMITED is null. */
void put_limit(struct buf *, const char *key, unsigned limit);
/* 0 is null. */
void put_time(struct buf *, const char *key, wall_t);

/* Appends a duration as a decimal number of seconds, exactly. */
void append_seconds(struct buf *, duration_t);
/* Appends a time as RFC 3339 in UTC, with milliseconds. */
void append_time(struct buf *, wall_t);
