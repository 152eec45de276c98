#include "upstream/http2/window.h"

#define SMALLEST (4 * KIB)
#define WIDEST_AT_FIRST (512 * KIB)
#define WIDEST (16 * MIB)
/* More than TCP's slow start needs to double in each round trip. */
#define ROUND_TRIPS_AHEAD 4
/* Far more than the streams' own windows come to, so that none ever holds up another. */
#define CONNECTION_WINDOW NGHTTP2_MAX_WINDOW_SIZE

/* The budget is charged for what may still come. What has come is counted by its buffer. */
static void set(struct window *window, size_t size, size_t held)
{
    struct windows *windows = window->windows;
    windows->budget->used +=
        (size - MIN(held, size)) - (window->size - MIN(window->held, window->size));
    windows->total += size - window->size;
    window->size = size;
    window->held = held;
}

/* Gives back all of the window that no byte still held accounts for, as padding uses it too. */
static bool reopen(const struct window *window)
{
    const struct windows *windows = window->windows;
    nghttp2_session *session = windows->session;
    int64_t granted =
        nghttp2_session_get_stream_effective_local_window_size(session, window->stream_id);
    if (granted < 0)
        return false;
    /* nghttp2 applies a change of SETTINGS only once it is confirmed. */
    int64_t open =
        granted + (int64_t)windows->initial -
        nghttp2_session_get_local_settings(session, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE) -
        nghttp2_session_get_stream_effective_recv_data_length(session, window->stream_id);
    int64_t due = (int64_t)window->size - (int64_t)window->held - open;
    /* More often than nghttp2 would, so that most of the window stays open. */
    if (due < (int64_t)MAX(window->size / 8, SMALLEST / 2))
        return false;
    nghttp2_submit_window_update(session, NGHTTP2_FLAG_NONE, window->stream_id, (int32_t)due);
    return true;
}

/* A session's windows together start with at most a quarter of what is to spare. */
static size_t affordable(const struct windows *windows, unsigned count)
{
    size_t share = budget_spare(windows->budget, windows->total + windows->revoked) / 4 / count;
    size_t size = WIDEST_AT_FIRST;
    while (size > SMALLEST && size > share)
        size /= 2;
    return size;
}

/* The protocol moves the windows of open streams by the same amount. */
static void set_initial(struct windows *windows, size_t initial)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, (uint32_t)initial},
    };
    nghttp2_submit_settings(windows->session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
    size_t previous = windows->initial, used = windows->budget->used;
    windows->initial = initial;
    windows->unconfirmed++;
    struct window *window;
    LIST_FOREACH (window, &windows->all, link) {
        set(window, window->size + initial - previous, window->held);
        reopen(window);
    }
    if (initial < previous) {
        windows->revoked += used - windows->budget->used;
        windows->budget->used = used;
    }
}

void windows_init(struct windows *windows, nghttp2_session *session, struct budget *budget,
                  mono_t now)
{
    *windows = (struct windows){.session = session, .budget = budget, .greeted_at = now};
    set_initial(windows, affordable(windows, 1));
    nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

void windows_destroy(struct windows *windows)
{
    windows->budget->used -= windows->revoked;
    windows->revoked = 0;
}

void windows_note_confirmation(struct windows *windows, mono_t now)
{
    if (!windows->round_trip)
        windows->round_trip = MAX(now - windows->greeted_at, 1);
    if (--windows->unconfirmed > 0)
        return;
    windows->budget->used -= windows->revoked;
    windows->revoked = 0;
}

void window_open(struct window *window, struct windows *windows)
{
    size_t size = affordable(windows, ++windows->count);
    /* It widens less readily than it narrows, so that a steady load changes nothing. */
    bool widens = size >= MIN(4 * windows->initial, WIDEST_AT_FIRST) && !windows->unconfirmed;
    if (size < windows->initial || (size > windows->initial && widens))
        set_initial(windows, size);
    *window = (struct window){.windows = windows};
    set(window, windows->initial, 0);
    LIST_INSERT_HEAD(&windows->all, window, link);
}

void window_close(struct window *window)
{
    if (!window->windows)
        return;
    set(window, 0, 0);
    window->windows->count--;
    window->windows = NULL;
    LIST_REMOVE(window, link);
}

void window_note_data(struct window *window, size_t len, mono_t now)
{
    set(window, window->size, window->held + len);
    if (!window->round_began)
        window->round_began = now;
}

/* Makes room for what the reader, at its latest pace, takes in a few round trips. */
static void grow(struct window *window, mono_t now)
{
    const struct windows *windows = window->windows;
    size_t wanted = window->read * (size_t)(ROUND_TRIPS_AHEAD * windows->round_trip) /
                    (size_t)MAX(now - window->round_began, MILLISECOND);
    size_t most = MIN(window->size + budget_spare(windows->budget, 0) / 4, WIDEST);
    set(window, MAX(MIN(wanted, most), window->size), window->held);
    window->read = 0;
    window->round_began = now;
}

bool window_note_read(struct window *window, size_t len, mono_t now)
{
    if (!window->windows)
        return false;
    set(window, window->size, window->held - len);
    window->read += len;
    if (window->read >= window->size)
        grow(window, now);
    return reopen(window);
}
