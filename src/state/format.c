#include "state/format.h"

#include <stdlib.h>

#include "base/loop.h"

/* Raise it only for a change that older releases would misread, and go on reading the old one. */
#define VERSION 1
#define FORMAT_NAME "keepwarm-state"
/* About a quarter of a millisecond of work. */
#define SHARE_OF_A_TURN (32 * KIB)

/* Writing */

static void end_record(struct state_writer *writer)
{
    size_t len = buf_len(&writer->text) - writer->record_start;
    if (len >= MAX_RECORD_SIZE || buf_len(&writer->text) + 2 > MAX_STATE_SIZE)
        buf_truncate(&writer->text, writer->record_start);
    else if (len > 0)
        buf_append(&writer->text, SLICE("}\n"));
    writer->record_start = buf_len(&writer->text);
}

struct buf *state_record(struct state_writer *writer)
{
    end_record(writer);
    buf_append(&writer->text, SLICE("{"));
    put_string(&writer->text, "section", writer->section->name);
    return &writer->text;
}

bool state_writer_is_full(const struct state_writer *writer)
{
    return buf_len(&writer->text) >= writer->turn_start + SHARE_OF_A_TURN;
}

void state_put_moment(struct state_writer *writer, const char *key, mono_t moment)
{
    /* Rounded to the nearest, so that a moment which was loaded is saved as it was. */
    wall_t time = MAX(moment + writer->clock_offset + MILLISECOND / 2, 0);
    put_number(&writer->text, key, (uint64_t)(time / MILLISECOND));
}

void format_begin(struct state_writer *writer, struct state_section *first)
{
    /* It follows only a step of the clock, so that an unchanged state gives the same text. */
    duration_t offset = wall_now() - clock_now();
    if (llabs(offset - writer->clock_offset) < SECOND)
        offset = writer->clock_offset;
    buf_clear(&writer->text);
    *writer = (struct state_writer){.section = first, .clock_offset = offset};
    buf_printf(&writer->text, "{\"format\":\"" FORMAT_NAME "\",\"version\":%d}\n", VERSION);
    writer->record_start = buf_len(&writer->text);
}

bool format_continue(struct state_writer *writer)
{
    writer->turn_start = buf_len(&writer->text);
    while (writer->section && !state_writer_is_full(writer)) {
        bool done = writer->section->save(writer->section, writer);
        end_record(writer);
        if (!done)
            return false;
        writer->section = writer->section->next;
        writer->cursor = 0;
    }
    return !writer->section;
}

/* Reading */

const char *state_get_text(const json_t *record, const char *key, size_t size)
{
    const char *text = json_string_value(json_object_get(record, key));
    for (size_t i = 0; text && i < size; i++) {
        /* Terminals also obey U+0080 to U+009F. */
        bool is_c1 = (uint8_t)text[i] == 0xc2 && (uint8_t)text[i + 1] < 0xa0;
        if ((uint8_t)text[i] < ' ' || text[i] == 0x7f || is_c1)
            return text[i] == '\0' ? text : NULL;
    }
    return NULL;
}

bool state_get_number(const json_t *record, const char *key, uint64_t most, uint64_t *number)
{
    const json_t *member = json_object_get(record, key);
    json_int_t value = json_integer_value(member);
    if (!json_is_integer(member) || value < 0 || (uint64_t)value > most)
        return false;
    *number = (uint64_t)value;
    return true;
}

bool state_get_moment(const json_t *record, const char *key, mono_t *moment)
{
    uint64_t milliseconds;
    if (!state_get_number(record, key, INT64_MAX / MILLISECOND, &milliseconds))
        return false;
    *moment = clock_now() - MAX(wall_now() - (wall_t)milliseconds * MILLISECOND, 0);
    return true;
}

/* NULL if it is not JSON. The limit bounds the memory that the parsed form takes. */
static json_t *take_line(struct slice *text)
{
    struct slice line = slice_split(text, '\n');
    return line.len <= MAX_RECORD_SIZE ? json_loadb(line.ptr, line.len, 0, NULL) : NULL;
}

enum state_verdict format_check(struct slice text, struct problem *problem)
{
    bool fits = text.len <= MAX_STATE_SIZE;
    json_t *header = take_line(&text);
    const char *name = state_get_text(header, "format", sizeof(FORMAT_NAME));
    uint64_t version = 0;
    if (name && strcmp(name, FORMAT_NAME) == 0)
        state_get_number(header, "version", INT64_MAX, &version);
    json_decref(header);
    if (version > VERSION) {
        fail(problem, "is from a newer keepwarm (format %llu)", (unsigned long long)version);
        return STATE_NEWER;
    }
    if (version > 0 && fits)
        return STATE_SOUND;
    fail(problem, "is damaged: %s", fits ? "its first line gives no version" : "it is too large");
    return STATE_DAMAGED;
}

static bool load_record(const json_t *record, struct state_section *section)
{
    const char *name = json_string_value(json_object_get(record, "section"));
    while (name && section && strcmp(section->name, name) != 0)
        section = section->next;
    return name && (!section || section->load(section, record));
}

enum state_verdict format_load(struct slice text, struct state_section *first,
                               struct problem *problem)
{
    enum state_verdict verdict = format_check(text, problem);
    if (verdict != STATE_SOUND)
        return verdict;
    slice_split(&text, '\n');
    for (size_t line = 2; text.len > 0; line++) {
        json_t *record = take_line(&text);
        if (!load_record(record, first) && verdict == STATE_SOUND) {
            fail(problem, "is damaged at line %zu, and only its sound lines are used", line);
            verdict = STATE_DAMAGED;
        }
        json_decref(record);
    }
    return verdict;
}
