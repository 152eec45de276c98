/* The environment that sends each runtime's requests through the daemon, for `exec` and `env`. */
#pragma once

#include "base/buf.h"
#include "cli/app_env/roots.h"
#include "config/arena.h"
#include "net/listener.h"

#define MAX_VARIABLES 24

struct variable {
    const char *name, *value;
};

struct app_env {
    struct variable variables[MAX_VARIABLES];
    size_t count;

    struct endpoint proxy;
    const char *proxy_url;
    const char *ca_pem; /* NULL if the daemon has no CA */
    /* Paths from set_up_trust(), or NULL likewise. */
    const char *openssl_bundle, *php_curl_bundle, *java_store;
    const char *folder;
    struct problem *problem;
    bool failed;
    struct arena arena;
};

/*
 * Asks the daemon, saves the files that the variables name under `folder` (see workspace.h), and
 * fills in a zeroed app_env. It builds on the current environment, and doing it twice is harmless.
 */
bool app_env_prepare(struct app_env *, const struct listen_address *admin, const char *folder,
                     struct problem *);
void app_env_clear(struct app_env *);

/* The rest is for the files of this folder. */

void app_env_set(struct app_env *, const char *name, const char *value);

/* Saves a file, and returns its path. A failure sets `failed`, which is looked at in the end. */
const char *app_env_save(struct app_env *, const char *name, struct slice content, mode_t);
/* Records such a failure, with errno as its cause. */
void app_env_cannot_write(struct app_env *, const char *path);

/* The variable's value, or "". */
const char *inherited(const char *name);

void set_up_trust(struct app_env *);
void set_up_java(struct app_env *);
/* Returns the path of a key store that holds these roots. */
const char *save_java_store(struct app_env *, const roots_t *);
