/* The HTTP/1 codec. Every input is tried whole, and again split at every byte. */
#include "unit.h"

#include "http/body.h"
#include "http/parser.h"
#include "http/writer.h"

#define LIMIT 256
#define GET "GET / HTTP/1.1\r\nHost: a\r\n"
#define OK "HTTP/1.1 200 OK\r\n"

struct parsed {
    enum parse_result result;
    struct head head;
    struct failure failure;
};

/* Offers `first` bytes, and then `step` more at a time. */
static void parse_in_steps(struct parsed *parsed, const char *text, size_t first, size_t step)
{
    bool is_response = strncmp(text, "HTTP/", 5) == 0;
    uint32_t scanned = 0;
    parsed->failure = (struct failure){0};
    for (size_t len = first;; len += step) {
        struct head_input input = {slice_first(slice_of(text), len), LIMIT, &scanned};
        parsed->result = is_response ? response_parse(&parsed->head, input, false, &parsed->failure)
                                     : request_parse(&parsed->head, input, &parsed->failure);
        if (parsed->result != PARSE_MORE || len >= strlen(text))
            return;
    }
}

static void parse(struct parsed *whole, const char *text)
{
    parse_in_steps(whole, text, strlen(text), 1);
    for (size_t split = 0; split <= strlen(text); split++) {
        struct parsed again;
        parse_in_steps(&again, text, split, split ? strlen(text) : 1);
        assert_int_equal(again.result, whole->result);
        assert_string_equal(again.failure.cause, whole->failure.cause);
        if (whole->result == PARSE_DONE) {
            assert_int_equal(again.head.text.len, whole->head.text.len);
            assert_int_equal(again.head.field_count, whole->head.field_count);
            assert_int_equal(again.head.framing, whole->head.framing);
        }
    }
}

static void assert_holds(struct buf *buf, const char *expected)
{
    buf_append(buf, (struct slice){"", 1});
    assert_string_equal(buf_slice(buf).ptr, expected);
    buf_clear(buf);
}

static void framing_and_persistence_are_read(void **state)
{
    (void)state;
    const struct {
        const char *text;
        enum framing framing;
        bool keep_alive;
    } cases[] = {
        {GET "\r\nGET", FRAMING_NONE, true},
        {"QUERY / HTTP/1.1\nHost: a\n\n", FRAMING_NONE, true},
        {"GET / HTTP/1.0\r\n\r\n", FRAMING_NONE, false},
        {"GET / HTTP/1.0\r\nProxy-Connection: Keep-Alive\r\n\r\n", FRAMING_NONE, true},
        {GET "Connection: TE, close\r\n\r\n", FRAMING_NONE, false},
        {GET "Content-Length: 5\r\ncontent-length: 5, 5\r\n\r\n", FRAMING_LENGTH, true},
        {GET "Transfer-Encoding: Chunked\r\n\r\n", FRAMING_CHUNKED, true},
        {GET "Connection:\r\n close\r\nA: b\r\r\n\r\n", FRAMING_NONE, false},
        {OK "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", FRAMING_CHUNKED, false},
        {OK "Content-Length: 1\r\r\n\r\r\n", FRAMING_LENGTH, false},
        {"HTTP/1.1 200\r\nContent-Length: 0\r\n\r\n", FRAMING_LENGTH, true},
        {OK "\r\n", FRAMING_UNTIL_CLOSE, false},
        {"HTTP/1.1 200\r\nContent-Length : 0\r\n\r\n", FRAMING_LENGTH, false},
        {"HTTP/1.1 304 \r\nContent-Length: 9\r\n\r\n", FRAMING_NONE, true},
        {"HTTP/1.1 204 \r\nContent-Length: 9\r\n\r\n", FRAMING_NONE, false},
        {"HTTP/1.1 204 \r\nTransfer-Encoding: chunked\r\n\r\n", FRAMING_NONE, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct parsed parsed;
        parse(&parsed, cases[i].text);
        assert_int_equal(parsed.result, PARSE_DONE);
        assert_int_equal(parsed.head.framing, cases[i].framing);
        assert_int_equal(parsed.head.keep_alive, cases[i].keep_alive);
    }
}

static void ambiguous_heads_are_refused(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"GET /a b HTTP/1.1\r\n", "raw space"},
        {"GET /\r\n", "HTTP/1.0 or HTTP/1.1"},
        {"GET /\x7f HTTP/1.1\r\n", "control"},
        {"\x16\x03\x01", "method"},
        {GET "A : b\r\n\r\n", "white space"},
        {GET " c\r\n\r\n", "folded"},
        {GET "A: b\r\n Content-Length: 1\r\n\r\n", "folded"},
        {GET "Content-Length: 1\r\r\n\r\n", "holds a CR"},
        {GET "\r\r\n", "stray CR"},
        {GET "A: b\rc\r\n\r\n", "CR or NUL"},
        {GET ": b\r\n\r\n", "colon"},
        {GET "Content-Length: +5\r\n\r\n", "not a number"},
        {GET "Content-Length: 5,\r\n\r\n", "not a number"},
        {GET "Content-Length: 9223372036854775808\r\n\r\n", "not a number"},
        {GET "Content-Length: 5\r\nContent-Length: 6\r\n\r\n", "differ"},
        {GET "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n", "both"},
        {GET "Transfer-Encoding: chunked, identity\r\n\r\n", "exactly chunked"},
        {"GET / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", "HTTP/1.0"},
        {"HTTP/1.1 20 OK\r\n", "status"},
        {OK "Content-Length:\r\n 5\r\n\r\n", "folded"},
        {OK "Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n", "exactly chunked"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct parsed parsed;
        parse(&parsed, cases[i][0]);
        assert_int_equal(parsed.result, PARSE_FAILED);
        assert_non_null(strstr(parsed.failure.cause, cases[i][1]));
    }
}

static unsigned status_for_padded(const char *before, size_t size, const char *after)
{
    char *text =
        xasprintf("%s%0*d%s", before, (int)(size - strlen(before) - strlen(after)), 0, after);
    struct parsed parsed;
    parse(&parsed, text);
    free(text);
    return parsed.result == PARSE_DONE ? 200 : parsed.failure.status;
}

static void the_limit_is_exact(void **state)
{
    (void)state;
    assert_int_equal(status_for_padded(GET "A: ", LIMIT, "\r\n\r\n"), 200);
    assert_int_equal(status_for_padded(GET "A: ", LIMIT + 1, "\r\n\r\n"), 431);
    assert_int_equal(status_for_padded("GET /", LIMIT + 9, " HTTP/1.1\r\n\r\n"), 414);
    assert_int_equal(status_for_padded(OK "A: ", LIMIT + 1, "\r\n\r\n"), 502);
}

/* Appends the data, then "|" and the trailers. Returns the fault. */
static const char *decode(struct buf *out, const char *text, size_t first, size_t step)
{
    struct body body;
    body_start(&body, FRAMING_CHUNKED, 0);
    size_t used = 0;
    for (size_t len = first; !body_is_done(&body);) {
        struct body_piece piece;
        const char *fault =
            body_read(&body, slice_from(slice_first(slice_of(text), len), used), &piece);
        if (fault)
            return fault;
        buf_append(out, piece.data);
        if (body_is_done(&body))
            buf_printf(out, "|%.*s", SLICE_ARGS(piece.trailers));
        if (piece.consumed == 0 && len >= strlen(text))
            return "incomplete";
        used += piece.consumed;
        len += piece.consumed == 0 ? step : 0;
    }
    return NULL;
}

static void chunks_decode_however_they_are_split(void **state)
{
    (void)state;
    const char *text = "3;a=\"b\"\r\none\r\n0A \r\n0\r\n\r\nthree\r\n000\r\nSum: 1\r\n\r\nnext";
    for (size_t split = 0; split <= strlen(text); split++) {
        struct buf out = {0};
        assert_null(decode(&out, text, split, split ? strlen(text) : 1));
        assert_holds(&out, "one0\r\n\r\nthree|Sum: 1\r\n");
    }
}

static void ambiguous_chunks_are_refused(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"3\none\r\n", "bare LF"},      {"3\r\none\n", "CRLF"},
        {"3\r\nlonger\r\n", "CRLF"},    {"0x3\r\n", "hexadecimal"},
        {" 3\r\n", "hexadecimal"},      {"\r\n", "hexadecimal"},
        {"3;a\rb\r\n", "control"},      {"8000000000000000\r\n", "too large"},
        {"0\r\nA: b\n\r\n", "bare LF"}, {"0\r\nGET / HTTP/1.1\r\n\r\n", "colon"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t split = 0; split <= strlen(cases[i][0]); split++) {
            struct buf out = {0};
            const char *fault = decode(&out, cases[i][0], split, split ? LIMIT : 1);
            assert_true(fault && strstr(fault, cases[i][1]));
            buf_clear(&out);
        }
    }
}

static void a_request_keeps_all_but_its_hop(void **state)
{
    (void)state;
    struct parsed parsed;
    parse(&parsed, "OPTIONS / HTTP/1.1\r\nSOAPAction: a\r\nhost: proxy\r\nX-Hop: 1\r\n"
                   "Connection: x-hop, content-length\r\ncontent-length: 03\r\nTE: x\r\n"
                   "Proxy-Authorization: y\r\nMax-Forwards: 2\r\nSOAPAction: b\r\n\r\n");
    struct buf out = {0};
    struct request request = {0};
    request_init(&request, &parsed.head,
                 &(struct request_changes){.path = SLICE("?q"), .host = SLICE("api")});
    write_request(&out, &request, NULL);
    buf_clear(&request.packed);
    assert_holds(&out, "OPTIONS /?q HTTP/1.1\r\nSOAPAction: a\r\nhost: api\r\n"
                       "content-length: 3\r\nMax-Forwards: 1\r\nSOAPAction: b\r\n\r\n");
}

static void a_response_is_unfolded_dated_and_framed(void **state)
{
    (void)state;
    struct parsed parsed;
    parse(&parsed, "HTTP/1.0 200 Fine\r\nA: b\r\n\t c\r\nKeep-Alive: timeout=5, max=7\r\n\r\n");
    assert_int_equal(head_keep_alive_hint(&parsed.head).timeout_seconds, 5);
    assert_int_equal(head_keep_alive_hint(&parsed.head).requests_left, 7);
    struct buf out = {0};
    write_response(&out, &parsed.head,
                   &(struct response_changes){.framing = FRAMING_CHUNKED, .date = SLICE("today")});
    body_write(&out, FRAMING_CHUNKED, SLICE("0123456789"));
    body_write_end(&out, FRAMING_CHUNKED, SLICE("Content-Length: 1\r\nSum: 1\r\n"));
    assert_holds(&out, "HTTP/1.1 200 Fine\r\nA: b c\r\nDate: today\r\nConnection: close\r\n"
                       "Transfer-Encoding: chunked\r\n\r\na\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(framing_and_persistence_are_read),
        cmocka_unit_test(ambiguous_heads_are_refused),
        cmocka_unit_test(the_limit_is_exact),
        cmocka_unit_test(chunks_decode_however_they_are_split),
        cmocka_unit_test(ambiguous_chunks_are_refused),
        cmocka_unit_test(a_request_keeps_all_but_its_hop),
        cmocka_unit_test(a_response_is_unfolded_dated_and_framed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
