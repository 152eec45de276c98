/* The installation that `add` and `remove` change: its files, its settings and its daemon. */
#pragma once

#include "config/config.h"

struct site {
    const char *file, *drop_in;
    const char *folder; /* of the root, the CAs and the marks; only root can change it */
    const char *root;   /* root.pem in that folder */
    /* Empty files in that folder, which tell a later run how far this one came. */
    const char *unfinished_mark, *trusted_mark, *capture_mark;
    struct config *others; /* all files but the drop-in; see config_survey() */
    bool is_service;       /* the file is the one that this host's systemd units read */
    struct listen_address admin;
    bool is_running;
    uid_t daemon_user; /* if it is not running, the user that it should get */
    int lock;
    struct arena arena;
};

/* Changes nothing. Waits until no other `add` or `remove` is at work. Close it even if it fails. */
bool site_open(struct site *, const char *file, struct problem *);
/* Reads the other files, and finds the daemon. */
bool site_survey(struct site *, struct problem *);
void site_close(struct site *);

/* The path of a file in `folder`. */
const char *site_path(struct site *, const char *name);

bool is_present(const char *path);
bool mark_set(const char *path, struct problem *);
