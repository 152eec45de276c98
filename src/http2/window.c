#include "http2/window.h"

#define WIDENED (512 * KIB)
#define WIDEST (16 * MIB)
/* More than TCP's slow start needs to double in each round trip. */
#define ROUND_TRIPS_AHEAD 4
/* Far more than the streams' own windows come to, so that none ever holds up another. */
#define CONNECTION_WINDOW NGHTTP2_MAX_WINDOW_SIZE

/* The budget is charged for what may still come. What has come is counted by its buffer. */
static void set(struct window *window, size_t size, size_t held)
{
    window->windows->budget->used +=
        (size - MIN(held, size)) - (window->size - MIN(window->held, window->size));
    window->size = size;
    window->held = held;
}

/* Gives back all of the window that no byte still held accounts for, as padding uses it too. */
static bool reopen(const struct window *window)
{
    nghttp2_session *session = window->windows->session;
    int64_t granted =
        nghttp2_session_get_stream_effective_local_window_size(session, window->stream_id);
    if (granted < 0)
        return false;
    /* nghttp2 applies our SETTINGS only once they are confirmed. */
    int64_t open =
        granted + (int64_t)window->windows->first -
        nghttp2_session_get_local_settings(session, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE) -
        nghttp2_session_get_stream_effective_recv_data_length(session, window->stream_id);
    int64_t due = (int64_t)window->size - (int64_t)window->held - open;
    /* More often than nghttp2 would, so that most of the window stays open. */
    if (due < (int64_t)window->size / 8)
        return false;
    nghttp2_submit_window_update(session, NGHTTP2_FLAG_NONE, window->stream_id, (int32_t)due);
    return true;
}

/* One window takes only a share of what is to spare, so that many fit. */
static void widen(struct window *window, size_t wanted, size_t share)
{
    set(window, MAX(MIN(wanted, MIN(window->size + share, WIDEST)), window->size), window->held);
}

/* Quiet streams may never use theirs, so this leaves a quarter of the budget to spare. */
static void widen_on_trust(struct window *window, size_t wanted)
{
    const struct budget *budget = window->windows->budget;
    size_t spare = budget_spare(budget, 0);
    widen(window, MIN(wanted, WIDENED), (spare - MIN(spare, budget->limit / 4)) / 8);
}

void windows_init(struct windows *windows, nghttp2_session *session, struct budget *budget,
                  mono_t now, size_t first, nghttp2_settings_entry also)
{
    *windows = (struct windows){
        .session = session, .budget = budget, .first = first, .largest = -1, .greeted_at = now};
    const nghttp2_settings_entry settings[] = {
        also,
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, (uint32_t)first},
    };
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
    nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

void windows_note_confirmation(struct windows *windows, mono_t now)
{
    windows->round_trip = MAX(now - windows->greeted_at, 1);
}

void window_open(struct window *window, struct windows *windows)
{
    *window = (struct window){.windows = windows};
    set(window, windows->first, 0);
}

void window_close(struct window *window)
{
    if (!window->windows)
        return;
    set(window, 0, 0);
    struct windows *windows = window->windows;
    windows->largest = MAX(windows->largest, (int64_t)window->received);
    window->windows = NULL;
}

void window_note_request(struct window *window)
{
    const struct windows *windows = window->windows;
    if (windows && (uint64_t)windows->largest > windows->first)
        window_note_head(window, -1);
}

void window_note_head(struct window *window, int64_t length)
{
    if ((uint64_t)length <= window->size)
        return;
    widen_on_trust(window, (uint64_t)length);
    reopen(window);
}

void window_note_data(struct window *window, size_t len, mono_t now)
{
    set(window, window->size, window->held + len);
    window->received += len;
    if (!window->round_began)
        window->round_began = now;
}

/* Makes room for what the reader, at its latest pace, takes in a few round trips. */
static void grow(struct window *window, mono_t now)
{
    const struct windows *windows = window->windows;
    size_t wanted = window->read * (size_t)(ROUND_TRIPS_AHEAD * windows->round_trip) /
                    (size_t)MAX(now - window->round_began, MILLISECOND);
    /* A reader that has proved so fast is unlikely to sit on a larger share. */
    widen(window, wanted, budget_spare(windows->budget, 0) / (wanted > WIDEST / 2 ? 4 : 8));
    widen_on_trust(window, WIDENED);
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
