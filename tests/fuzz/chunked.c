/* Chunked bodies: the same however they are split, and after being framed again. */
#include "fuzz.h"
#include "http/body.h"

struct decoded {
    struct buf data, trailers;
    size_t consumed;
    const char *fault;
    bool done, irregular;
};

static void read_pieces(struct body *body, struct slice bytes, struct decoded *out)
{
    struct body_piece piece;
    while (!(out->fault = body_read(body, bytes, &piece)) && piece.consumed > 0) {
        REQUIRE(piece.consumed <= bytes.len);
        REQUIRE(slice_is_within(piece.data, slice_first(bytes, piece.consumed)));
        REQUIRE(slice_is_within(piece.trailers, slice_first(bytes, piece.consumed)));
        buf_append(&out->data, piece.data);
        buf_append(&out->trailers, piece.trailers);
        out->consumed += piece.consumed;
        bytes = slice_from(bytes, piece.consumed);
    }
    out->done = body_is_done(body);
    out->irregular = body->irregular;
    /* What a reader has to hold on to is bounded. */
    REQUIRE(out->fault || out->done || bytes.len < MAX(MAX_CHUNK_LINE, MAX_TRAILERS));
}

static struct decoded decode(struct slice input, size_t largest_step, bool lenient)
{
    struct body body;
    body_start(&body, FRAMING_CHUNKED, 0);
    body.lenient = lenient;
    struct decoded out = {0};
    struct feed feed = feed_start(input, largest_step);
    for (struct slice bytes; !out.fault && !out.done && feed_next(&feed, out.consumed, &bytes);)
        read_pieces(&body, bytes, &out);
    feed_end(&feed);
    return out;
}

static void decoded_clear(struct decoded *decoded)
{
    buf_clear(&decoded->data);
    buf_clear(&decoded->trailers);
}

static void check_same_trailers(struct slice sent, struct slice seen)
{
    REQUIRE(has_only_crlf(seen));
    struct field seen_field;
    for (struct field field; trailer_next(&sent, &field);) {
        REQUIRE(field.id != FIELD_CONTENT_LENGTH && field.id != FIELD_TRANSFER_ENCODING);
        REQUIRE(trailer_next(&seen, &seen_field));
        REQUIRE(slice_equal(field.name, seen_field.name));
        REQUIRE(field.folded || slice_equal(field.value, seen_field.value));
    }
    REQUIRE(seen.len == 0);
}

static void check_framed_again(const struct decoded *first)
{
    struct buf written = {0};
    body_write(&written, FRAMING_CHUNKED, buf_slice(&first->data));
    body_write_end(&written, FRAMING_CHUNKED, buf_slice(&first->trailers));
    struct decoded again = decode(buf_slice(&written), 0, false);
    /* The space that we write after each colon can take trailers past the limit. */
    if (again.fault != trailers_too_large) {
        REQUIRE(again.done && !again.irregular && again.consumed == buf_len(&written));
        REQUIRE(slice_equal(buf_slice(&again.data), buf_slice(&first->data)));
        check_same_trailers(buf_slice(&first->trailers), buf_slice(&again.trailers));
    }
    decoded_clear(&again);
    buf_clear(&written);
}

/* A run that is passed on as it is must be a regular body's start, with the same data. */
static void check_run(struct slice input)
{
    struct body body;
    struct body_piece run;
    body_start(&body, FRAMING_CHUNKED, 0);
    if (!body_read_chunks(&body, input, &run))
        return;
    struct buf copy = {0};
    buf_append(&copy, run.data);
    if (!body_is_done(&body))
        buf_append(&copy, SLICE("0\r\n\r\n"));
    struct decoded slowly = decode(buf_slice(&copy), 0, false);
    REQUIRE(slowly.done && !slowly.irregular && slowly.consumed == buf_len(&copy));
    run.data.ptr = copy.data;
    body_join_chunks(&run, copy.data);
    REQUIRE(slice_equal(run.data, buf_slice(&slowly.data)));
    decoded_clear(&slowly);
    buf_clear(&copy);
}

static void check_body(struct slice input, bool lenient)
{
    struct decoded whole = decode(input, 0, lenient);
    struct decoded split = decode(input, small_step(input), lenient);
    REQUIRE(whole.fault == split.fault && whole.done == split.done);
    REQUIRE(whole.consumed == split.consumed && whole.irregular == split.irregular);
    REQUIRE(slice_equal(buf_slice(&whole.data), buf_slice(&split.data)));
    REQUIRE(slice_equal(buf_slice(&whole.trailers), buf_slice(&split.trailers)));
    if (whole.done)
        check_framed_again(&whole);
    decoded_clear(&whole);
    decoded_clear(&split);
}

void check_input(struct slice input)
{
    check_run(input);
    check_body(input, false);
    check_body(input, true);
}
