#include "proxy/web_pages.h"

#include <limits.h>
#include <unistd.h>

#include "http/url.h"
#include "net/address.h"

/* Its `ptr` is NULL if there is none. */
static struct slice header(const struct head *head, struct slice name)
{
    for (size_t i = 0; i < head->field_count; i++) {
        if (slice_equal_nocase(head->fields[i].name, name))
            return head->fields[i].value;
    }
    return (struct slice){0};
}

static bool is_own_name(const char *host)
{
    char own[HOST_NAME_MAX + 1] = "";
    (void)gethostname(own, sizeof(own));
    struct slice name = slice_of(own);
    return slice_equal_nocase(slice_of(host), name) ||
           slice_equal_nocase(slice_of(host), slice_split(&name, '.'));
}

bool has_foreign_host(const struct head *head, const char *also_ours)
{
    struct slice authority = head_value(head, FIELD_HOST);
    struct endpoint named;
    if (authority.len == 0)
        return false;
    if (endpoint_parse(&named, authority) != NULL)
        return true;
    return !(also_ours && strcmp(named.host, also_ours) == 0) &&
           !address_parse(&(union address){0}, named.host, 0) &&
           strcmp(named.host, "localhost") != 0 && !is_own_name(named.host);
}

bool is_from_another_site(const struct head *head, const char *also_ours)
{
    struct slice site = header(head, SLICE("Sec-Fetch-Site"));
    if (site.ptr && !slice_equal(site, SLICE("same-origin")) && !slice_equal(site, SLICE("none")))
        return true;
    struct slice origin = header(head, SLICE("Origin"));
    struct url url;
    if (!origin.ptr)
        return false;
    if (url_parse(&url, origin) != NULL)
        return true;
    if (url.https)
        return !also_ours || strcmp(url.endpoint.host, also_ours) != 0;
    return !slice_equal_nocase(url.authority, head_value(head, FIELD_HOST));
}
