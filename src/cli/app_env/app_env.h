/* The environment that sends each runtime's requests through the daemon, for `exec` and `env`. */
#pragma once

#include "base/buf.h"
#include "cli/app_env/cache.h"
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
    /* From set_up_trust(), or NULL likewise. */
    const char *openssl_bundle, *java_store, *php_curl_settings;
    struct cache cache; /* notes the files that set_up_trust() reads and writes */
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

/* A folder that is named for the content, so no run changes what an earlier one handed out. */
const char *app_env_folder(struct app_env *, struct slice content);
/* Leaves a file alone if it is right already. A failure sets `failed`, for the end. */
void app_env_write(struct app_env *, const char *path, struct slice content, mode_t);
/* Writes a file into the folder for its content, and returns its path. */
const char *app_env_save(struct app_env *, const char *name, struct slice content, mode_t);

/* What a command prints, without the last newline. "" if the program isn't installed. */
char *app_env_ask(struct app_env *, const char *command);

/* Whether every user can read the file, which also takes a way through the folders above it. */
bool is_public(const char *path);

/* The variable's value, or "". */
const char *inherited(const char *name);

void set_up_trust(struct app_env *);
void set_up_java(struct app_env *);
void set_up_php(struct app_env *);
/* Returns the path of a key store that holds these roots. */
const char *save_java_store(struct app_env *, const roots_t *);

/* Sorts the roots, and returns the path of a hashed folder that holds them. */
const char *save_hashed_folder(struct app_env *, roots_t *);
/* Whether a hashed folder can stand in for the bundle's roots that have this one's subject. */
bool hashed_folder_covers(struct app_env *, const char *folder, const roots_t *bundle, X509 *);

/* Each is "" if PHP has none. */
struct php_facts {
    const char *cainfo; /* the user's curl.cainfo */
    const char *capath; /* the hashed folder that its libcurl reads as well */
    const char *version;
};

/* `program` is the real path of the `php` on the PATH, or "". */
struct php_facts ask_php(struct app_env *, const char *program);
/* Saves php-curl's `whole` bundle and the `rest` that capath lacks, and returns their ini lines. */
const char *php_curl_settings(struct app_env *, const struct php_facts *, struct slice whole,
                              struct slice rest);
