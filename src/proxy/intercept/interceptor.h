/* What interception keeps for the life of the process. A reload changes none of it. */
#pragma once

#include "net/thread_pool.h"
#include "proxy/intercept/trial.h"
#include "proxy/intercept/vetting.h"

struct interceptor {
    struct trials *trials;
    struct vetting *vetting;

    /* Few hosts have an app that needs an RSA key, and making one would hold up the loop. */
    struct thread_pool *key_maker;
    struct job key_job;
    enum {
        KEY_UNASKED,
        KEY_BEING_MADE,
        KEY_DONE
    } key_state;
    EVP_PKEY *rsa_key; /* once that is done; NULL if OpenSSL could not make it */
};

struct interceptor *interceptor_new(struct io *);
/* End every client first. */
void interceptor_free(struct interceptor *);

/* False while `rsa_key` is being made. `owner` is then woken to ask again. */
bool interceptor_await_rsa_key(struct interceptor *, struct task *owner);

/* Forgets why calls to a host are tunnelled; port 0 is every port. Returns how many reasons. */
unsigned interceptor_retry(struct interceptor *, const struct endpoint *);
