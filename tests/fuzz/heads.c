#include "heads.h"

#include "base/units.h"

#define FIELDS_ADDED 5 /* at most, by the writer */

static void describe_slice(struct buf *out, struct slice part, const struct head *head)
{
    REQUIRE(slice_is_within(part, head->text));
    buf_append(out, part);
    buf_append(out, SLICE("\0"));
}

static void describe_head(struct buf *out, const struct head *head)
{
    buf_printf(out, "%zu %u %d %d %d %ju %d %d %x", head->text.len, head->status, head->http10,
               head->framing, head->has_length, (uintmax_t)head->length, head->keep_alive,
               head->upgrade, head->present);
    describe_slice(out, head->method, head);
    describe_slice(out, head->target, head);
    describe_slice(out, head->reason, head);
    for (size_t i = 0; i < head->field_count; i++) {
        describe_slice(out, head->fields[i].name, head);
        describe_slice(out, head->fields[i].value, head);
        buf_append(out, head->fields[i].hop_by_hop ? SLICE("hop") : SLICE("end"));
    }
}

/* Everything that a caller could learn from parsing the feed. */
static struct buf outcome_of(head_parser *parse, struct feed feed, size_t limit)
{
    struct head head = {0};
    struct failure failure;
    uint32_t scanned = 0;
    enum parse_result result = PARSE_MORE;
    for (struct slice bytes; result == PARSE_MORE && feed_next(&feed, 0, &bytes);)
        result = parse(&head, (struct head_input){bytes, limit, &scanned}, &failure);

    struct buf outcome = {0};
    REQUIRE(result == PARSE_MORE ? feed.arrived < limit : scanned == 0);
    if (result == PARSE_DONE) {
        REQUIRE(head.text.ptr == feed.copy && head.text.len <= MIN(limit, feed.arrived));
        describe_head(&outcome, &head);
    } else if (result == PARSE_FAILED) {
        REQUIRE(failure.status >= 400 && is_one_line(slice_of(failure.cause)));
        /* What is not HTTP is refused at once, and quoted as far as it has come. */
        int len = strstr(failure.cause, "it is not HTTP,") ? 0 : (int)sizeof(failure.cause);
        buf_printf(&outcome, "%u %d %.*s", failure.status, failure.type, len, failure.cause);
    }
    feed_end(&feed);
    return outcome;
}

static void check_split(head_parser *parse, struct slice input, size_t step, size_t limit)
{
    struct buf whole = outcome_of(parse, feed_start(input, 0), limit);
    struct buf split = outcome_of(parse, feed_start(input, step), limit);
    REQUIRE(slice_equal(buf_slice(&whole), buf_slice(&split)));
    buf_clear(&whole);
    buf_clear(&split);
}

void check_any_split(head_parser *parse, struct slice input)
{
    check_split(parse, input, small_step(input), 64 * KIB);
    check_split(parse, input, 1 + input.len / 4, 1 + input.len * 3 / 4);
}

bool parse_whole(head_parser *parse, struct slice input, struct head *head)
{
    struct failure failure;
    uint32_t scanned = 0;
    return parse(head, (struct head_input){input, MIB, &scanned}, &failure) == PARSE_DONE;
}

/* As a reader would count them that knows nothing of our parser. */
static unsigned count_framing_lines(struct slice text)
{
    unsigned count = 0;
    while (text.len > 0) {
        struct slice line = slice_split(&text, '\n');
        count += slice_starts_nocase(line, SLICE("content-length:")) ||
                 slice_starts_nocase(line, SLICE("transfer-encoding:"));
    }
    return count;
}

static const struct field *next_unknown_field(const struct head *head, size_t *index)
{
    while (*index < head->field_count) {
        const struct field *field = &head->fields[(*index)++];
        if (field->id == FIELD_OTHER && !field->hop_by_hop)
            return field;
    }
    return NULL;
}

static void check_same_fields(const struct head *original, const struct head *again)
{
    size_t sent_index = 0;
    size_t seen_index = 0;
    for (const struct field *sent; (sent = next_unknown_field(original, &sent_index));) {
        const struct field *seen = next_unknown_field(again, &seen_index);
        REQUIRE(seen && !seen->folded && slice_equal(seen->name, sent->name));
        REQUIRE(sent->folded || slice_equal(seen->value, sent->value));
    }
    REQUIRE(!next_unknown_field(again, &seen_index));
}

bool check_forwarded(head_parser *parse, const struct head *original, struct slice written,
                     struct head *again)
{
    REQUIRE(has_only_crlf(written));
    REQUIRE(count_framing_lines(slice_from(written, slice_find(written, '\n'))) <= 1);
    if (original->field_count + FIELDS_ADDED > MAX_FIELDS)
        return false;
    REQUIRE(parse_whole(parse, written, again) && again->text.len == written.len);
    REQUIRE(again->framing == original->framing && !again->irregular);
    REQUIRE(again->framing != FRAMING_LENGTH || again->length == original->length);
    REQUIRE(!head_has(again, FIELD_PROXY_AUTHORIZATION));
    REQUIRE(!head_has(again, FIELD_PROXY_CONNECTION));
    check_same_fields(original, again);
    return true;
}
