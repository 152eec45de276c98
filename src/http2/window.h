/*
 * How much each stream may be sent ahead of its reader. A window starts small. For a larger
 * body it is widened as far as the memory budget allows, and it then grows while it is the
 * link, and not the reader, that holds the stream back.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/budget.h"

/* What the streams of one session share. */
struct windows {
    nghttp2_session *session;
    struct budget *budget;
    size_t first;    /* the size that each starts with */
    int64_t largest; /* of the bodies so far; -1 before the first */
    mono_t greeted_at;
    duration_t round_trip; /* 0 until the SETTINGS are confirmed */
};

struct window {
    struct windows *windows;
    int32_t stream_id;
    size_t size;
    size_t held;     /* has come, and is still unread */
    size_t read;     /* since `round_began` */
    size_t received; /* in all */
    mono_t round_began;
};

/* Submits the session's SETTINGS, with one setting of the caller's. */
void windows_init(struct windows *, nghttp2_session *, struct budget *, mono_t now, size_t first,
                  nghttp2_settings_entry);
void windows_note_confirmation(struct windows *, mono_t now);

/* Before any of its data can come. The caller then sets `stream_id`. */
void window_open(struct window *, struct windows *);
/* Once no more can come. Safe on a zeroed or closed one. */
void window_close(struct window *);
/* Its request is going out. The window is widened now, unless only small bodies have come so far.
 */
void window_note_request(struct window *);
/* The head has come, for a body of this length; -1 if that is not known. */
void window_note_head(struct window *, int64_t length);
void window_note_data(struct window *, size_t len, mono_t now);
/* The reader has taken `len` bytes. True if there is now a frame to write. */
bool window_note_read(struct window *, size_t len, mono_t now);
