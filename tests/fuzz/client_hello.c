/* A ClientHello: the result is the same however it arrives, and the name is in canonical form. */
#include "tls/hello.h"

#include "fuzz.h"

static void check_name(const struct endpoint *server)
{
    char text[ENDPOINT_TEXT_SIZE];
    struct endpoint again;
    REQUIRE(!endpoint_parse(&again, slice_of(endpoint_format(server, "", text))));
    REQUIRE(again.port == 0 && endpoint_equal(&again, server));
}

void check_input(struct slice input)
{
    struct client_hello whole, in_pieces;
    enum hello_result expected = client_hello_read(input, &whole);
    REQUIRE(expected != HELLO_MORE || input.len < LONGEST_CLIENT_HELLO);

    enum hello_result result = HELLO_MORE;
    struct feed feed = feed_start(input, small_step(input));
    for (struct slice bytes; result == HELLO_MORE && feed_next(&feed, 0, &bytes);)
        result = client_hello_read(bytes, &in_pieces);
    feed_end(&feed);
    REQUIRE(result == expected);
    if (result != HELLO_DONE)
        return;
    REQUIRE(whole.shape == in_pieces.shape && whole.version == in_pieces.version);
    REQUIRE(endpoint_equal(&whole.server, &in_pieces.server));
    if (whole.server.host[0])
        check_name(&whole.server);
}
