/*
 * How much each stream may be sent ahead of its reader. A window starts as wide as the memory
 * budget allows, and grows while it is the link, and not the reader, that holds the stream back.
 */
#pragma once

#include <nghttp2/nghttp2.h>
#include <sys/queue.h>

#include "base/budget.h"

/* What the streams of one session share. */
struct windows {
    nghttp2_session *session;
    struct budget *budget;
    LIST_HEAD(, window) all;
    unsigned count;
    size_t initial;       /* as the peer was last told */
    size_t total;         /* of all windows */
    unsigned unconfirmed; /* SETTINGS frames */
    size_t revoked;       /* by those; the peer may use it until it confirms them */
    mono_t greeted_at;
    duration_t round_trip; /* 0 until the first confirmation */
};

struct window {
    struct windows *windows;
    LIST_ENTRY(window) link;
    int32_t stream_id;
    size_t size;
    size_t held; /* has come, and is still unread */
    size_t read; /* since `round_began` */
    mono_t round_began;
};

/* Submits the session's first SETTINGS. */
void windows_init(struct windows *, nghttp2_session *, struct budget *, mono_t now);
void windows_note_confirmation(struct windows *, mono_t now);
/* Close every window first. */
void windows_destroy(struct windows *);

/* Just before its stream is submitted. The caller then sets `stream_id`. */
void window_open(struct window *, struct windows *);
/* Once no more can come. Safe on a zeroed or closed one. */
void window_close(struct window *);
void window_note_data(struct window *, size_t len, mono_t now);
/* The reader has taken `len` bytes. True if there is now a frame to write. */
bool window_note_read(struct window *, size_t len, mono_t now);
