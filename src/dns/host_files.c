#include "dns/host_files.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <uthash.h>

#include "base/platform.h"

#define NSSWITCH_CONF "/etc/nsswitch.conf"
#define SPACES " \t\r\n"

struct listed_name {
    union address *addresses;
    size_t count;
    UT_hash_handle hh;
    char name[];
};

/* Gets the first word of a line, and takes the others with next_word(). */
typedef void line_reader(struct host_files *, const char *first, char **rest);

static char *next_word(char **rest)
{
    *rest += strspn(*rest, SPACES);
    char *word = *rest;
    *rest += strcspn(word, SPACES);
    if (**rest)
        *(*rest)++ = '\0';
    return *word ? word : NULL;
}

/* A file that doesn't exist is empty. */
static void read_lines(struct host_files *files, const char *path, line_reader *read_line)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 0;) {
        line[strcspn(line, "#;")] = '\0';
        char *rest = line;
        const char *first = next_word(&rest);
        if (first)
            read_line(files, first, &rest);
    }
    free(line);
    (void)fclose(file);
}

static bool notice_change(const char *path, struct stat *before)
{
    struct stat now = {.st_size = -1};
    (void)stat(path, &now);
    if (now.st_ino == before->st_ino && now.st_size == before->st_size &&
        now.st_ctim.tv_sec == before->st_ctim.tv_sec &&
        now.st_ctim.tv_nsec == before->st_ctim.tv_nsec)
        return false;
    /* With no descriptor to read it through, what is known stands until the next time. */
    FILE *file = fopen(path, "re");
    if (!file && (errno == EMFILE || errno == ENFILE))
        return false;
    if (file)
        (void)fclose(file);
    *before = now;
    return true;
}

/* The search list */

static void read_option(struct host_files *files, struct slice option)
{
    struct slice name = slice_split(&option, ':');
    if (slice_equal(name, SLICE("ndots")))
        slice_to_number(option, &files->ndots);
    else if (slice_equal(name, SLICE("timeout")))
        slice_to_number(option, &files->timeout);
    else if (slice_equal(name, SLICE("attempts")))
        slice_to_number(option, &files->attempts);
}

static void read_resolv_line(struct host_files *files, const char *first, char **rest)
{
    bool lists_domains = strcmp(first, "search") == 0 || strcmp(first, "domain") == 0;
    files->server_count += strcmp(first, "nameserver") == 0;
    if (lists_domains)
        buf_clear(&files->search);
    for (const char *word; (word = next_word(rest));) {
        struct endpoint domain;
        if (lists_domains && !endpoint_parse(&domain, slice_of(word)))
            buf_printf(&files->search, "%s ", domain.host);
        else if (strcmp(first, "options") == 0)
            read_option(files, slice_of(word));
    }
}

static void read_as_resolv_line(struct host_files *files, const char *first, const char *words)
{
    if (!words)
        return;
    char *copy = xstrdup(words);
    read_resolv_line(files, first, &(char *){copy});
    free(copy);
}

static void read_search_list(struct host_files *files)
{
    char own_name[HOST_NAME_MAX + 1] = "";
    (void)gethostname(own_name, sizeof(own_name) - 1);
    const char *own_domain = strchr(own_name, '.');
    files->ndots = 1;
    files->timeout = RES_TIMEOUT;
    files->attempts = RES_DFLRETRY;
    files->server_count = 0;
    read_as_resolv_line(files, "search", own_domain ? own_domain + 1 : "");
    read_lines(files, _PATH_RESCONF, read_resolv_line);
    read_as_resolv_line(files, "search", getenv("LOCALDOMAIN"));
    read_as_resolv_line(files, "options", getenv("RES_OPTIONS"));
}

bool host_files_candidate(const struct host_files *files, const char *name, unsigned nth,
                          char candidate[DNS_NAME_SIZE])
{
    size_t len = strlen(name);
    bool absolute = name[len - 1] == '.';
    uint64_t dots = 0;
    for (size_t i = 0; i < len; i++)
        dots += name[i] == '.';
    bool plain_first = absolute || dots >= files->ndots;

    unsigned index = plain_first;
    for (struct slice rest = buf_slice(&files->search); !absolute && rest.len > 0;) {
        struct slice domain = slice_split(&rest, ' ');
        if (len + 1 + domain.len <= MAX_HOST_LEN && index++ == nth)
            return snprintf(candidate, DNS_NAME_SIZE, "%s.%.*s.", name, SLICE_ARGS(domain)) > 0;
    }
    return nth == (plain_first ? 0 : index) &&
           snprintf(candidate, DNS_NAME_SIZE, "%s%s", name, absolute ? "" : ".") > 0;
}

/* The hosts file */

static void list_address(struct host_files *files, const char *name, const union address *address)
{
    struct listed_name *listed;
    size_t len = strlen(name);
    HASH_FIND(hh, files->listed, name, len, listed);
    if (!listed) {
        listed = xcalloc(1, sizeof(*listed) + len + 1);
        memcpy(listed->name, name, len + 1);
        HASH_ADD_KEYPTR(hh, files->listed, listed->name, len, listed);
    }
    if (listed->count == MAX_HOST_ADDRESSES)
        return;
    listed->addresses = xrealloc(listed->addresses, (listed->count + 1) * sizeof(*address));
    listed->addresses[listed->count++] = *address;
}

static void read_hosts_line(struct host_files *files, const char *first, char **rest)
{
    union address address;
    if (!address_parse(&address, first, 0))
        return;
    for (const char *word; (word = next_word(rest));) {
        struct endpoint name;
        if (!endpoint_parse(&name, slice_of(word)))
            list_address(files, name.host, &address);
    }
}

static void read_nsswitch_line(struct host_files *files, const char *first, char **rest)
{
    for (const char *word; strcmp(first, "hosts:") == 0 && (word = next_word(rest));) {
        files->dns_first = strcmp(word, "dns") == 0;
        if (files->dns_first || strcmp(word, "files") == 0)
            return;
    }
}

static void forget_listed(struct host_files *files)
{
    struct listed_name *listed = files->listed;
    HASH_CLEAR(hh, files->listed);
    for (struct listed_name *next; listed; listed = next) {
        next = listed->hh.next;
        free(listed->addresses);
        free(listed);
    }
}

bool host_files_find(const struct host_files *files, const char *name, struct address_list *found)
{
    size_t len = strlen(name);
    len -= name[len - 1] == '.';
    struct listed_name *listed;
    HASH_FIND(hh, files->listed, name, len, listed);
    found->count = 0;
    if (listed) {
        found->count = listed->count;
        memcpy(found->addresses, listed->addresses, listed->count * sizeof(*listed->addresses));
    } else if (slice_equal((struct slice){name, len}, SLICE("localhost"))) {
        address_parse(&found->addresses[found->count++], "127.0.0.1", 0);
        address_parse(&found->addresses[found->count++], "::1", 0);
    }
    return found->count > 0;
}

bool host_files_refresh(struct host_files *files)
{
    if (notice_change(_PATH_HOSTS, &files->hosts_file)) {
        forget_listed(files);
        read_lines(files, _PATH_HOSTS, read_hosts_line);
    }
    if (!notice_change(_PATH_RESCONF, &files->resolv_conf))
        return false;
    read_search_list(files);
    read_lines(files, NSSWITCH_CONF, read_nsswitch_line);
    return true;
}

void host_files_clear(struct host_files *files)
{
    forget_listed(files);
    buf_clear(&files->search);
}
