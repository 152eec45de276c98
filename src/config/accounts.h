/* Local users and groups, as the file names them. config_look_up_accounts() finds their ids. */
#pragma once

#include <sys/types.h>

#define NO_ACCOUNT ((id_t)-1)
/* Stands in a list for everybody on this host. */
#define LOCAL_USERS (NO_ACCOUNT - 2)

struct account {
    id_t id;    /* NO_ACCOUNT for the word that stands for everybody, or for no group */
    char *name; /* as written */
};

struct account_list {
    struct account *items;
    size_t count;
};

/* The entry with this id, or NULL. NO_ACCOUNT finds the word for everybody. */
const struct account *account_list_find(const struct account_list *, id_t);

/* For a name or a number; NO_ACCOUNT if there is no such user. It may wait for the network. */
uid_t user_id_of(const char *text);
