/* Asks the name servers single questions, through c-ares on the loop. It keeps no answers. */
#pragma once

#include "base/loop.h"
#include "dns/host_files.h"
#include "dns/settings.h"

enum dns_outcome {
    DNS_WAITING,
    DNS_FOUND,
    DNS_NO_ADDRESS, /* the name exists, but not in this family */
    DNS_NO_SUCH_NAME,
    DNS_TIMED_OUT,
    DNS_SERVFAIL,
    DNS_FAILED,      /* in another way, such as REFUSED */
    DNS_INTERRUPTED, /* the channel was freed; ask again */
};

/* For one family. Zeroed is waiting. */
struct dns_answer {
    enum dns_outcome outcome;
    const char *error; /* lives as long as the client */
    duration_t ttl;
    union address *addresses; /* with port 0 */
    size_t count;
};

static inline bool dns_servers_failed(const struct dns_answer *answer)
{
    return answer->outcome == DNS_TIMED_OUT || answer->outcome == DNS_SERVFAIL ||
           answer->outcome == DNS_FAILED;
}

struct dns_channel;
struct dns_question;

/* NULL on failure, with a constant `error`. */
struct dns_channel *dns_channel_new(struct loop *, const struct dns_settings *, const char **error);
/* NULL is ignored. */
void dns_channel_free(struct dns_channel *);

/* Questions that are still being asked, whether or not anybody waits for them. */
unsigned dns_channel_load(const struct dns_channel *);
/* Ends all of those as timed out. c-ares can't end just one. */
void dns_channel_give_up(struct dns_channel *);

/* `name` is asked as it is. `owner` is woken when there is an answer. */
struct dns_question *dns_ask(struct dns_channel *, const char *name, int family,
                             struct task *owner);
/* One that is answered already, with those of the addresses that are of this family. */
struct dns_question *dns_question_answered(const struct address_list *, int family);
struct dns_answer *dns_question_answer(struct dns_question *);
/* Answered or not. NULL is ignored. */
void dns_question_end(struct dns_question *);
