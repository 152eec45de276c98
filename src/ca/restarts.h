/*
 * The running programs that need a restart to see the root, because they read the trust store only
 * once. `keepwarm add` lists them in a file beside the CA's certificate, so that the daemon tunnels
 * their calls, and does not show them a certificate that they would reject.
 */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/* After the name of the certificate's file. */
#define RESTARTS_SUFFIX ".restarts"

/* Appends a program to the text of that file. */
void restarts_write(struct buf *text, pid_t, uid_t);

struct restarts {
    struct restart {
        pid_t pid;
        uid_t user;
    } * programs;
    size_t count;
};

/* It is empty if there is no such file, or if that is from before this boot. Free `programs`. */
struct restarts restarts_read(const char *cert_file);

/* Whether one of that user's is still running. */
bool restarts_pending(const struct restarts *, uid_t);
