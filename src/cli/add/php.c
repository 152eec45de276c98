#include "cli/add/php.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/tool.h"
#include "tls/system_roots.h"

#define LINK "php-roots.pem"

static bool point_link(struct site *site, const char *target, struct problem *problem)
{
    const char *draft = site_path(site, "draft"), *link = site_path(site, LINK);
    unlink(draft);
    return (symlink(target, draft) == 0 && rename(draft, link) == 0) ||
           fail(problem, "cannot write %s: %s", link, strerror(errno));
}

static bool is_named_by_php(const char *link)
{
    struct buf output = {0};
    bool named = tool_run((char *[]){"grep", "-RqsF", "--", (char *)link, "/etc/php",
                                     "/usr/local/etc", "/etc/apache2", "/etc/nginx", NULL},
                          &output);
    buf_clear(&output);
    return named;
}

bool php_offer_roots(struct site *site, struct problem *problem)
{
    return point_link(site, "root.pem", problem);
}

void php_print_advice(struct site *site)
{
    const char *link = site_path(site, LINK);
    if (is_present(link) && !is_named_by_php(link))
        printf("php-curl parses all of the system's roots for each call. To save that time, and "
               "unless "
               "php.ini names a CA file already, put "
               "this line in it, and reload PHP:\n  curl.cainfo = \"%s\"\n",
               link);
}

bool php_release_roots(struct site *site, struct problem *problem)
{
    const char *link = site_path(site, LINK);
    if (!is_present(link) || !is_named_by_php(link)) {
        unlink(link);
        return true;
    }
    printf("Keep %s as a link to the system's roots, because PHP's settings name it\n", link);
    return point_link(site, system_roots_bundle(), problem);
}
