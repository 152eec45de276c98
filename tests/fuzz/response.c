/* Response heads: parsing them, and writing them for the client. */
#include "heads.h"
#include "http/writer.h"

static enum parse_result parse_for_get(struct head *head, struct head_input input,
                                       struct failure *failure)
{
    return response_parse(head, input, false, failure);
}

static enum parse_result parse_for_head(struct head *head, struct head_input input,
                                        struct failure *failure)
{
    return response_parse(head, input, true, failure);
}

static void check_forwarded_response(head_parser *parse, const struct head *head,
                                     const struct endpoint *hide_tls_of)
{
    struct response_changes changes = {.framing = head->framing,
                                       .keep_alive = head->framing != FRAMING_UNTIL_CLOSE,
                                       .idle_timeout = 5 * SECOND,
                                       .date = SLICE("Thu, 01 Jan 1970 00:00:00 GMT"),
                                       .hide_tls_of = hide_tls_of,
                                       .way_in = SLICE("h.test")};
    struct buf written = {0};
    write_response(&written, head, &changes);

    struct head again;
    if (check_forwarded(parse, head, buf_slice(&written), &again)) {
        REQUIRE(again.status == head->status);
        REQUIRE(head->status < 200 || again.keep_alive == changes.keep_alive);
    }
    buf_clear(&written);
}

static void check_response(head_parser *parse, struct slice input, const struct endpoint *hidden)
{
    struct head head;
    if (!parse_whole(parse, input, &head))
        return;
    bool bodiless =
        parse == parse_for_head || head.status < 200 || head.status == 204 || head.status == 304;
    REQUIRE(bodiless == (head.framing == FRAMING_NONE));
    REQUIRE(!head.keep_alive || head.framing != FRAMING_UNTIL_CLOSE);
    struct keep_alive_hint hint = head_keep_alive_hint(&head);
    REQUIRE(hint.timeout_seconds >= -1 && hint.timeout_seconds < NEVER / SECOND);
    check_forwarded_response(parse, &head, hidden);
}

void check_input(struct slice input)
{
    check_any_split(parse_for_get, input);
    check_response(parse_for_get, input, &(struct endpoint){.port = 443, .host = "h.test"});
    check_response(parse_for_head, input, NULL);
}
