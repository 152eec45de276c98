#include "state/state.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/blocking_call.h"
#include "base/file.h"
#include "state/file.h"

/* Between two saves, so that a burst of lessons costs one. */
#define SHORTEST_PAUSE SECOND
/* Before a save that brings only figures, or that follows a failure. */
#define LONG_PAUSE (10 * SECOND)
/* The most that figures alone make us write, on average. It spares flash memory. */
#define BYTES_PER_SECOND (8 * KIB)
/* A disk that hangs must not keep the process alive. */
#define LAST_WRITE_TIMEOUT (3 * SECOND)

struct write {
    struct blocking_call call;
    char *folder;
    struct buf text;
    atomic_bool cancelled;
    bool saved;
    struct problem warning;
};

enum phase {
    PHASE_OFF, /* before the start, and after a handover or the stop */
    PHASE_WAITING,
    PHASE_FORMATTING,
    PHASE_WRITING,
};

struct state {
    struct task task;
    struct log *log;
    struct state_section *sections;
    char *folder;

    enum phase phase;
    struct state_writer writer;
    struct write *write; /* in PHASE_WRITING */
    mono_t due;          /* the next save; NEVER if nothing has changed */
    mono_t last_began;
    size_t last_size;
    bool failing; /* and the log has said so */
};

static void save_after(struct state *state, duration_t pause)
{
    if (!state->folder || state->last_began + pause >= state->due)
        return;
    state->due = state->last_began + pause;
    task_wake(&state->task);
}

void state_changed(struct state *state)
{
    save_after(state, SHORTEST_PAUSE);
}

void state_figures_changed(struct state *state)
{
    save_after(state, MAX((duration_t)(state->last_size / BYTES_PER_SECOND) * SECOND, LONG_PAUSE));
}

/* The thread */

static void run_write(struct blocking_call *call)
{
    struct write *write = CONTAINER_OF(call, struct write, call);
    write->saved = state_file_write(write->folder, buf_slice(&write->text), &write->cancelled,
                                    &write->warning);
    buf_clear(&write->text);
}

static void free_write(struct blocking_call *call)
{
    struct write *write = CONTAINER_OF(call, struct write, call);
    buf_clear(&write->text);
    free(write->folder);
    free(write);
}

/* Saving */

static void go_back_to_waiting(struct state *state)
{
    if (state->write) {
        atomic_store(&state->write->cancelled, true);
        blocking_call_release(&state->write->call);
    }
    state->write = NULL;
    buf_clear(&state->writer.text);
    state->phase = PHASE_WAITING;
}

static void end_write(struct state *state, bool saved, const struct problem *warning)
{
    if (warning->text[0] && (saved || !state->failing))
        log_warn(state->log, "%s", warning->text);
    if (saved && state->failing)
        log_info(state->log, "the state is saved in %s again", state->folder);
    state->failing = !saved;
    if (!saved)
        save_after(state, LONG_PAUSE);
    go_back_to_waiting(state);
}

static void begin_write(struct state *state)
{
    struct write *write = xmalloc(sizeof(*write));
    *write = (struct write){.call = {.run = run_write, .free = free_write},
                            .folder = xstrdup(state->folder),
                            .text = state->writer.text};
    state->writer.text = (struct buf){0};
    state->last_size = buf_len(&write->text);
    int error = blocking_call_start(&write->call, "keepwarm-state");
    if (error) {
        struct problem warning;
        fail(&warning, "cannot start a thread to save the state: %s", strerror(error));
        end_write(state, false, &warning);
        return;
    }
    state->write = write;
    state->phase = PHASE_WRITING;
}

static void run(struct task *task)
{
    struct state *state = CONTAINER_OF(task, struct state, task);
    if (state->phase == PHASE_WRITING && blocking_call_poll(&state->write->call, task))
        end_write(state, state->write->saved, &state->write->warning);
    if (state->phase == PHASE_WAITING && task_due(task, state->due)) {
        state->due = NEVER;
        state->last_began = task_now(task);
        state->phase = PHASE_FORMATTING;
        format_begin(&state->writer, state->sections);
        task_yield(task);
    } else if (state->phase == PHASE_FORMATTING) {
        if (format_continue(&state->writer))
            begin_write(state);
        task_yield(task);
    }
}

/* Gives up any save that is under way, and makes the whole text in one turn. */
static void format_now(struct state *state)
{
    go_back_to_waiting(state);
    format_begin(&state->writer, state->sections);
    while (!format_continue(&state->writer))
        continue;
}

void state_set_folder(struct state *state, const char *folder)
{
    if (folder && state->folder && strcmp(folder, state->folder) == 0 && !state->failing)
        return;
    if (state->phase != PHASE_OFF)
        go_back_to_waiting(state);
    free(state->folder);
    state->folder = folder ? xstrdup(folder) : NULL;
    state->failing = false;
    /* At once, so that a folder that can't be used is reported now. */
    state->due = folder ? 0 : NEVER;
    task_wake(&state->task);
}

void state_stop(struct state *state)
{
    if (state->phase != PHASE_OFF && state->folder) {
        format_now(state);
        begin_write(state);
        if (state->write && blocking_call_wait(&state->write->call, LAST_WRITE_TIMEOUT))
            end_write(state, state->write->saved, &state->write->warning);
        else if (state->write)
            log_warn(state->log, "gave up waiting for the state to be saved in %s", state->folder);
    }
    go_back_to_waiting(state);
    state->phase = PHASE_OFF;
}

/* From one process to the next, in a file that has no name */

int state_hand_over(struct state *state)
{
    format_now(state);
    struct slice text = buf_slice(&state->writer.text);
    int fd = file_open_nameless("keepwarm-state");
    if (fd < 0 || write(fd, text.ptr, text.len) != (ssize_t)text.len) {
        log_warn(state->log, "cannot pass the state to the new process: %s", strerror(errno));
        if (fd >= 0)
            close(fd);
        fd = -1;
    }
    buf_clear(&state->writer.text);
    state->phase = PHASE_OFF;
    return fd;
}

static void load_handed_over(struct state *state, int fd, struct problem *warning)
{
    struct stat file;
    size_t size = fstat(fd, &file) == 0 ? MIN((size_t)file.st_size, MAX_STATE_SIZE + 1) : 0;
    char *text = xmalloc(size);
    ssize_t len = pread(fd, text, size, 0);
    if (format_load((struct slice){text, (size_t)MAX(len, 0)}, state->sections, warning) !=
        STATE_SOUND)
        fail(warning, "the state that the old process passed on %s", warning->text);
    free(text);
    close(fd);
}

void state_start(struct state *state, int handed_over)
{
    struct problem warning = {""};
    if (handed_over >= 0)
        load_handed_over(state, handed_over, &warning);
    else if (state->folder)
        state_file_load(state->folder, state->sections, &warning);
    if (warning.text[0])
        log_warn(state->log, "%s", warning.text);
    for (struct state_section *section = state->sections; section; section = section->next) {
        if (section->loaded)
            section->loaded(section);
    }
    state->phase = PHASE_WAITING;
    task_wake(&state->task);
}

void state_add_section(struct state *state, struct state_section *section)
{
    struct state_section **end = &state->sections;
    while (*end)
        end = &(*end)->next;
    section->next = NULL;
    *end = section;
}

struct state *state_new(struct loop *loop, struct log *log)
{
    struct state *state = xmalloc(sizeof(*state));
    *state = (struct state){.log = log, .due = NEVER};
    task_init(&state->task, loop, run);
    return state;
}

void state_free(struct state *state)
{
    go_back_to_waiting(state);
    task_cancel(&state->task);
    free(state->folder);
    free(state);
}
