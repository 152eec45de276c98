/* Request heads: parsing them, and writing them for the upstream. */
#include "heads.h"
#include "http/writer.h"

static void check_forwarded_request(const struct head *head)
{
    struct url url;
    struct request_changes changes = {.path = SLICE("/"),
                                      .host = SLICE("h.test"),
                                      .via = SLICE("1.1 keepwarm"),
                                      .upgrade = request_upgrades(head)};
    if (!url_parse(&url, head->target)) {
        changes.path = url.path;
        changes.host = url.authority;
    }
    struct buf written = {0};
    struct request request = {0};
    request_init(&request, head, &changes);
    write_request(&written, &request, NULL);
    buf_clear(&request.packed);

    struct head again;
    if (check_forwarded(request_parse, head, buf_slice(&written), &again)) {
        REQUIRE(slice_equal(again.method, head->method));
        REQUIRE(slice_equal(head_value(&again, FIELD_HOST), changes.host));
        REQUIRE(again.keep_alive && again.upgrade == changes.upgrade);
        REQUIRE(head_logs_in_connection(head) || !head_logs_in_connection(&again));
    }
    buf_clear(&written);
}

void check_input(struct slice input)
{
    input = slice_from(input, leading_line_breaks(input));
    check_any_split(request_parse, input);

    struct head head;
    if (!parse_whole(request_parse, input, &head))
        return;
    REQUIRE(head.framing != FRAMING_UNTIL_CLOSE);
    REQUIRE(!head_has(&head, FIELD_TRANSFER_ENCODING) || !head_has(&head, FIELD_CONTENT_LENGTH));
    check_forwarded_request(&head);
}
