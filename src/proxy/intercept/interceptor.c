#include "proxy/intercept/interceptor.h"

#include <openssl/evp.h>

#include "ca/certificate.h"
#include "proxy/polling.h"

static bool make_key(struct job *job)
{
    CONTAINER_OF(job, struct interceptor, key_job)->rsa_key = certificate_rsa_key_new(RSA_BITS);
    return true;
}

static void on_key_made(struct job *job)
{
    CONTAINER_OF(job, struct interceptor, key_job)->key_state = KEY_DONE;
}

struct interceptor *interceptor_new(struct io *io)
{
    struct interceptor *interceptor = xmalloc(sizeof(*interceptor));
    *interceptor = (struct interceptor){.trials = trials_new(io->state),
                                        .vetting = vetting_new(io),
                                        .key_maker = thread_pool_new(io->loop),
                                        .key_job = {.run = make_key, .done = on_key_made}};
    return interceptor;
}

void interceptor_free(struct interceptor *interceptor)
{
    if (interceptor->key_state == KEY_BEING_MADE)
        thread_pool_finish(interceptor->key_maker, &interceptor->key_job);
    thread_pool_free(interceptor->key_maker);
    EVP_PKEY_free(interceptor->rsa_key);
    vetting_free(interceptor->vetting);
    trials_free(interceptor->trials);
    free(interceptor);
}

bool interceptor_await_rsa_key(struct interceptor *interceptor, struct task *owner)
{
    if (interceptor->key_state == KEY_UNASKED) {
        interceptor->key_state = KEY_BEING_MADE;
        thread_pool_set_limit(interceptor->key_maker, 1);
        thread_pool_add(interceptor->key_maker, &interceptor->key_job, true);
    }
    if (interceptor->key_state != KEY_DONE)
        task_wake_at(owner, task_now(owner) + POLL_INTERVAL);
    return interceptor->key_state == KEY_DONE;
}

unsigned interceptor_retry(struct interceptor *interceptor, const struct endpoint *host)
{
    return trials_retry(interceptor->trials, host) + vetting_retry(interceptor->vetting, host);
}
