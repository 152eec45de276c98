/* URLs and endpoints: one meaning has one form, and the parts agree on which host it is. */
#include "http/url.h"

#include "fuzz.h"

static void check_canonical(const struct endpoint *endpoint)
{
    REQUIRE(endpoint->host[0] != '\0');
    REQUIRE(strspn(endpoint->host, "abcdefghijklmnopqrstuvwxyz0123456789-_.:") ==
            strlen(endpoint->host));
    char text[ENDPOINT_TEXT_SIZE];
    struct endpoint again;
    REQUIRE(!endpoint_parse(&again, slice_of(endpoint_format(endpoint, "", text))));
    REQUIRE(endpoint_equal(&again, endpoint));
}

static void check_parts(const struct url *url, struct slice text)
{
    REQUIRE(slice_is_within(url->authority, text));
    REQUIRE(slice_is_within(url->path, text) && slice_find(url->path, '#') == url->path.len);
    REQUIRE(url->path.len == 0 || url->path.ptr[0] == '/' || url->path.ptr[0] == '?');

    /* The authority goes out as Host: it names what we dial, and carries no password. */
    struct endpoint named;
    REQUIRE(is_one_line(url->authority) && slice_find(url->authority, '@') == url->authority.len);
    REQUIRE(!endpoint_parse(&named, url->authority));
    named.port = named.port ? named.port : default_port(url->https);
    REQUIRE(endpoint_equal(&named, &url->endpoint));
}

static void check_case_is_ignored(const struct url *url, struct slice text)
{
    struct buf lower = {0};
    for (size_t i = 0; i < text.len; i++)
        buf_append(&lower, (struct slice){&(char){ascii_lower(text.ptr[i])}, 1});
    struct url again;
    REQUIRE(!url_parse(&again, buf_slice(&lower)));
    REQUIRE(again.https == url->https && endpoint_equal(&again.endpoint, &url->endpoint));
    buf_clear(&lower);
}

void check_input(struct slice input)
{
    struct url url;
    if (!endpoint_parse(&url.endpoint, input))
        check_canonical(&url.endpoint);
    if (!url_parse(&url, input)) {
        check_canonical(&url.endpoint);
        check_parts(&url, input);
        check_case_is_ignored(&url, input);
    }
}
