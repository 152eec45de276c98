#include "config/file_access.h"

#include <endian.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <linux/limits.h>

#include "base/memory.h"
#include "base/platform.h"

#define MODE_ENTRIES 3

/* One line of an ACL, with its mask applied. */
struct grant {
    unsigned tag; /* ACL_USER, ACL_GROUP or ACL_OTHER */
    id_t id;
    bool allows;
};

/* The file, or one of its folders. */
struct file_access {
    const struct file_access *next;
    size_t count;
    struct grant grants[]; /* users first, then groups, then the others */
};

struct acl {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[XATTR_SIZE_MAX / sizeof(struct posix_acl_xattr_entry)];
};

/* Returns the number of entries. A file with no ACL gets those that its mode stands for. */
static size_t read_acl(const char *path, mode_t mode, struct acl *acl)
{
    ssize_t size = getxattr(path, "system.posix_acl_access", acl, XATTR_SIZE_MAX);
    if (size > (ssize_t)sizeof(acl->header))
        return ((size_t)size - sizeof(acl->header)) / sizeof(*acl->entries);
    static const uint16_t tags[MODE_ENTRIES] = {ACL_USER_OBJ, ACL_GROUP_OBJ, ACL_OTHER};
    for (size_t i = 0; i < MODE_ENTRIES; i++) {
        acl->entries[i] = (struct posix_acl_xattr_entry){
            .e_tag = htole16(tags[i]), .e_perm = htole16((mode >> (6 - 3 * i)) & S_IRWXO)};
    }
    return MODE_ENTRIES;
}

static struct grant grant_of(const struct posix_acl_xattr_entry *entry, const struct stat *status,
                             unsigned wanted)
{
    unsigned tag = le16toh(entry->e_tag);
    bool allows = le16toh(entry->e_perm) & wanted;
    /* With an ACL, the group's part of the mode is the mask. */
    bool after_mask = allows && (status->st_mode >> 3) & wanted;
    if (tag == ACL_USER_OBJ)
        return (struct grant){ACL_USER, status->st_uid, allows};
    if (tag == ACL_GROUP_OBJ)
        return (struct grant){ACL_GROUP, status->st_gid, after_mask};
    return (struct grant){tag, le32toh(entry->e_id), tag == ACL_OTHER ? allows : after_mask};
}

static struct file_access *read_one(const char *path, unsigned wanted, struct arena *arena)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return NULL;
    struct acl *acl = xmalloc(sizeof(*acl));
    size_t count = read_acl(path, status.st_mode, acl);
    struct file_access *access = arena_alloc(arena, sizeof(*access) + count * sizeof(struct grant));
    for (size_t i = 0; i < count; i++) {
        if (le16toh(acl->entries[i].e_tag) != ACL_MASK)
            access->grants[access->count++] = grant_of(&acl->entries[i], &status, wanted);
    }
    free(acl);
    return access;
}

static void add_to_roster(const struct file_access *access, struct roster *roster)
{
    for (size_t i = 0; i < access->count; i++) {
        if (access->grants[i].tag == ACL_USER)
            roster_add_user(roster, access->grants[i].id);
        else if (access->grants[i].tag == ACL_GROUP)
            roster_add_group(roster, access->grants[i].id);
    }
}

const struct file_access *file_access_read(const char *path, struct roster *roster)
{
    /* A link hides nothing: whoever can read its target needs no link. */
    char *real = realpath(path, NULL);
    struct file_access *first = real ? read_one(real, ACL_READ, &roster->arena) : NULL;
    for (char *rest = real; first && strcmp(rest, "/") != 0;) {
        rest = dirname(rest);
        struct file_access *folder = read_one(rest, ACL_EXECUTE, &roster->arena);
        if (folder)
            folder->next = first;
        first = folder;
    }
    free(real);
    for (const struct file_access *each = first; each; each = each->next)
        add_to_roster(each, roster);
    return first;
}

/* As the kernel decides: by the user's own entry, else by any of their groups, else as others. */
static bool lets_pass(const struct file_access *access, const struct roster *roster, uid_t user)
{
    bool in_a_group = false;
    for (size_t i = 0; i < access->count; i++) {
        const struct grant *grant = &access->grants[i];
        if (grant->tag == ACL_OTHER)
            return grant->allows && !in_a_group;
        if (grant->tag == ACL_USER && grant->id == user)
            return grant->allows;
        if (grant->tag == ACL_GROUP && roster_is_member(roster, user, grant->id)) {
            if (grant->allows)
                return true;
            in_a_group = true;
        }
    }
    return false;
}

bool file_access_allows(const struct file_access *access, const struct roster *roster, uid_t user)
{
    for (const struct file_access *each = access; each; each = each->next) {
        if (!lets_pass(each, roster, user))
            return false;
    }
    return access;
}
