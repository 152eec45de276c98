#include "config/roster.h"

#include <grp.h>
#include <pwd.h>

#include "config/accounts.h"

/* With NO_ACCOUNT as the user, it says that the group's own list has been read. */
struct membership {
    uint64_t key;
    UT_hash_handle hh;
};

static uint64_t key_of(uid_t user, gid_t group)
{
    return (uint64_t)user << 32 | group;
}

bool roster_is_member(const struct roster *roster, uid_t user, gid_t group)
{
    uint64_t key = key_of(user, group);
    const struct membership *found;
    HASH_FIND(hh, roster->memberships, &key, sizeof(key), found);
    return found;
}

static void add_membership(struct roster *roster, uid_t user, gid_t group)
{
    if (roster_is_member(roster, user, group))
        return;
    struct membership *membership = arena_alloc(&roster->arena, sizeof(*membership));
    membership->key = key_of(user, group);
    HASH_ADD(hh, roster->memberships, key, sizeof(membership->key), membership);
}

static bool has_person(const struct roster *roster, uid_t id)
{
    const struct person *found;
    HASH_FIND(hh, roster->people, &id, sizeof(id), found);
    return found;
}

/* `entry` is NULL for a user that the database does not know. */
static void add_person(struct roster *roster, uid_t id, const struct passwd *entry)
{
    if (entry)
        add_membership(roster, id, entry->pw_gid);
    if (has_person(roster, id))
        return;
    struct person *person = arena_alloc(&roster->arena, sizeof(*person));
    person->id = id;
    person->name = entry ? arena_printf(&roster->arena, "%s", entry->pw_name)
                         : arena_printf(&roster->arena, "%u", id);
    HASH_ADD(hh, roster->people, id, sizeof(id), person);
}

void roster_add_user(struct roster *roster, uid_t id)
{
    if (!has_person(roster, id))
        add_person(roster, id, getpwuid(id));
}

/* A group's own list leaves out those whose primary group it is. */
static void add_everybody(struct roster *roster)
{
    if (roster->has_everybody)
        return;
    roster->has_everybody = true;
    setpwent();
    for (const struct passwd *entry; (entry = getpwent());)
        add_person(roster, entry->pw_uid, entry);
    endpwent();
}

void roster_add_group(struct roster *roster, gid_t id)
{
    if (roster_is_member(roster, NO_ACCOUNT, id))
        return;
    add_membership(roster, NO_ACCOUNT, id);
    add_everybody(roster);
    const struct group *group = getgrgid(id);
    for (size_t i = 0; group && group->gr_mem[i]; i++) {
        const struct passwd *entry = getpwnam(group->gr_mem[i]);
        if (entry) {
            add_person(roster, entry->pw_uid, entry);
            add_membership(roster, entry->pw_uid, id);
        }
    }
}

void roster_clear(struct roster *roster)
{
    HASH_CLEAR(hh, roster->people);
    HASH_CLEAR(hh, roster->memberships);
    arena_clear(&roster->arena);
}
