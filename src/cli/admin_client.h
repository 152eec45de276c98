/* How a command talks to the running daemon: one blocking request at a time, on TCP or unix. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "net/listener.h"

struct admin_reply {
    int status;
    struct buf body; /* the caller's, to buf_clear() */
};

/*
 * Where the daemon is: `admin` (from --admin) if not NULL, else the file `config_path` (from -c),
 * else the system's file, else the default.
 */
bool admin_locate(struct listen_address *, const char *admin, const char *config_path,
                  struct problem *);

/* True for a whole reply of any status. False, with nothing to clear, if none came in time. */
bool admin_get(const struct listen_address *, const char *target, struct admin_reply *,
               struct problem *);
bool admin_post(const struct listen_address *, const char *target, struct admin_reply *,
                struct problem *);

/* A new reference, or NULL unless the reply is a 200 that holds a JSON object. */
json_t *admin_get_json(const struct listen_address *, const char *target, struct problem *);
/* The same, for a reply that must have an array under `key`: another server's JSON won't pass. */
json_t *admin_get_listing(const struct listen_address *, const char *target, const char *key,
                          struct problem *);

/* Has the daemon read its files again. A refusal is the problem. */
bool admin_reload(const struct listen_address *, struct problem *);

/* Whether nothing listens there, as opposed to a daemon that does not answer. */
bool admin_is_absent(const struct listen_address *);

/* A connected socket, on which each call waits at most this long; or -1, with errno. */
int connect_blocking(const struct listen_address *, int seconds);

/* An integer member of a reply, or 0 if there is none. */
static inline json_int_t number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}
