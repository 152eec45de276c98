/*
 * What resolv.conf, the hosts file and nsswitch.conf say about names. They are read here because
 * versions of c-ares differ on them: some search past a name that exists, and some join the lines
 * of the hosts file that share an alias.
 */
#pragma once

#include <sys/stat.h>

#include "base/buf.h"
#include "net/address.h"

/* A name, a trailing dot and a NUL. */
#define DNS_NAME_SIZE (MAX_HOST_LEN + 2)

/* Zeroed has read nothing yet. */
struct host_files {
    struct stat resolv_conf, hosts_file; /* as last read */
    struct buf search;                   /* domains, each followed by a space */
    uint64_t ndots, timeout, attempts;   /* the options of those names */
    size_t server_count;
    bool dns_first; /* before the hosts file */
    struct listed_name *listed;
};

/* Reads again whatever has changed. True if resolv.conf has. */
bool host_files_refresh(struct host_files *);
void host_files_clear(struct host_files *);

/* The addresses of the lines that list this name, with or without its dot. False if none does. */
bool host_files_find(const struct host_files *, const char *name, struct address_list *);

/* The name to ask DNS for at the `nth` try, with a trailing dot. False past the last one. */
bool host_files_candidate(const struct host_files *, const char *name, unsigned nth,
                          char candidate[DNS_NAME_SIZE]);
