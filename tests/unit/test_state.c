/* The state's text: what sections write comes back, in parts, and damage stays in its line. */
#include "base/loop.h"
#include "state/format.h"
#include "unit.h"

#define HEADER "{\"format\":\"keepwarm-state\",\"version\":1}\n"

/* Saves the numbers below `count`, each with `note` and `moment`. */
struct numbers {
    struct state_section section;
    uint64_t count, loaded, sum;
    const char *note;
    mono_t moment;
};

static bool save(struct state_section *section, struct state_writer *writer)
{
    const struct numbers *numbers = CONTAINER_OF(section, struct numbers, section);
    for (; writer->cursor < numbers->count && !state_writer_is_full(writer); writer->cursor++) {
        struct buf *out = state_record(writer);
        put_number(out, "number", writer->cursor);
        put_string(out, "note", numbers->note);
        state_put_moment(writer, "at", numbers->moment);
    }
    return writer->cursor == numbers->count;
}

static bool load(struct state_section *section, const json_t *record)
{
    struct numbers *numbers = CONTAINER_OF(section, struct numbers, section);
    uint64_t number;
    if (!state_get_number(record, "number", UINT32_MAX, &number))
        return false;
    numbers->loaded++;
    numbers->sum += number;
    state_get_moment(record, "at", &numbers->moment);
    return true;
}

static struct numbers numbers_named(const char *name, uint64_t count)
{
    return (struct numbers){{.name = name, .save = save, .load = load}, .count = count};
}

/* Returns how many turns it took. */
static unsigned write_all(struct state_writer *writer, struct numbers *first)
{
    unsigned turns = 0;
    format_begin(writer, &first->section);
    for (bool done = false; !done; turns++) {
        size_t before = buf_len(&writer->text);
        done = format_continue(writer);
        assert_true(buf_len(&writer->text) - before < 64 * KIB);
    }
    return turns;
}

static void large_sections_are_written_in_parts_and_come_back_whole(void **state)
{
    (void)state;
    struct numbers first = numbers_named("first", 10000), second = numbers_named("second", 3);
    first.section.next = &second.section;
    first.note = "two\nlines, \"quoted\"";
    struct state_writer writer = {0};
    assert_true(write_all(&writer, &first) > 10);
    struct problem problem;
    assert_int_equal(format_load(buf_slice(&writer.text), &first.section, &problem), STATE_SOUND);
    assert_int_equal(first.sum, 10000 * 9999 / 2);
    assert_int_equal(second.loaded, 3);
    buf_clear(&writer.text);
}

static void a_record_that_could_not_be_read_is_not_written(void **state)
{
    (void)state;
    struct numbers numbers = numbers_named("n", 2);
    char *note = xasprintf("%*s", (int)MAX_RECORD_SIZE, "");
    numbers.note = note;
    struct state_writer writer = {0};
    write_all(&writer, &numbers);
    assert_true(slice_equal(buf_slice(&writer.text), SLICE(HEADER)));
    buf_clear(&writer.text);
    free(note);
}

static void a_moment_keeps_its_age_and_is_never_in_the_future(void **state)
{
    (void)state;
    const duration_t ages[] = {HOUR, HOUR * 24 * 3650, -HOUR};
    for (size_t i = 0; i < COUNT_OF(ages); i++) {
        struct numbers numbers = numbers_named("n", 1);
        numbers.moment = clock_now() - ages[i];
        struct state_writer writer = {0};
        write_all(&writer, &numbers);
        format_load(buf_slice(&writer.text), &numbers.section, &(struct problem){""});
        assert_true(llabs(clock_now() - numbers.moment - MAX(ages[i], 0)) < MINUTE);
        buf_clear(&writer.text);
    }
}

static void each_text_gets_its_verdict(void **state)
{
    (void)state;
#define SOUND "{\"section\":\"n\",\"number\":1}\n"
    const struct {
        const char *text;
        enum state_verdict verdict;
        uint64_t loaded;
    } cases[] = {
        {HEADER, STATE_SOUND, 0},
        {HEADER "{\"section\":\"later\"}\n" SOUND, STATE_SOUND, 1},
        {HEADER "{\"section\":\"n\",\"number\":1,\"later\":[]}\r\n", STATE_SOUND, 1},
        {HEADER SOUND "{\"section\":\"n\",\"num", STATE_DAMAGED, 1},
        {HEADER SOUND "[]\n" SOUND, STATE_DAMAGED, 2},
        {HEADER "{\"section\":\"n\",\"number\":-1}\n" SOUND, STATE_DAMAGED, 1},
        {HEADER "{\"section\":\"n\",\"number\":4294967296}\n", STATE_DAMAGED, 0},
        {HEADER "{\"section\":\"n\",\"number\":\"1\"}\n", STATE_DAMAGED, 0},
        {"", STATE_DAMAGED, 0},
        {SOUND SOUND, STATE_DAMAGED, 0},
        {"{\"version\":1}\n" SOUND, STATE_DAMAGED, 0},
        {"{\"format\":\"keepwarm-state\",\"version\":2}\n" SOUND, STATE_NEWER, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct numbers numbers = numbers_named("n", 0);
        struct problem problem;
        assert_int_equal(format_load(slice_of(cases[i].text), &numbers.section, &problem),
                         cases[i].verdict);
        assert_int_equal(numbers.loaded, cases[i].loaded);
    }
}

static void text_is_bounded_and_has_no_control_characters(void **state)
{
    (void)state;
    json_t *record = json_pack("{ss ss si}", "word", "four", "escape", "\x1b[2J", "number", 1);
    assert_string_equal(state_get_text(record, "word", 5), "four");
    assert_null(state_get_text(record, "word", 4));
    assert_null(state_get_text(record, "escape", 99));
    assert_null(state_get_text(record, "number", 99));
    assert_null(state_get_text(record, "missing", 99));
    json_decref(record);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_sections_are_written_in_parts_and_come_back_whole),
        cmocka_unit_test(a_record_that_could_not_be_read_is_not_written),
        cmocka_unit_test(a_moment_keeps_its_age_and_is_never_in_the_future),
        cmocka_unit_test(each_text_gets_its_verdict),
        cmocka_unit_test(text_is_bounded_and_has_no_control_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
