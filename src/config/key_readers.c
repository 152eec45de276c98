#include "config/key_readers.h"

#include <stdlib.h>
#include <unistd.h>

#include "config/file_access.h"
#include "config/origin.h"

/* Many rules may share one key. */
struct known_key {
    struct account_list readers;
    UT_hash_handle hh;
};

bool rule_defaults_to_key_readers(const struct config *config, const struct rule *rule)
{
    return rule->settings.tls.key_file &&
           origin_of_setting(config, rule, &rule->settings.users.items).line == 0;
}

static struct account_list find_readers(struct config *config, struct roster *roster,
                                        const char *key_file)
{
    const struct file_access *access = file_access_read(key_file, roster);
    size_t people = HASH_COUNT(roster->people);
    struct account *found = xcalloc(people + 1, sizeof(*found));
    size_t count = 0;
    for (const struct person *each = roster->people; each; each = each->hh.next) {
        if (each->id == 0 || each->id == geteuid() || file_access_allows(access, roster, each->id))
            found[count++] = (struct account){each->id, each->name};
    }
    if (count == people && file_access_allows(access, roster, STRANGER)) {
        found[0] = (struct account){LOCAL_USERS, "every local user"};
        count = 1;
    }
    for (size_t i = 0; i < count; i++)
        found[i].name = arena_printf(&config->arena, "%s", found[i].name);
    struct account_list readers = {arena_copy(&config->arena, found, count * sizeof(*found)),
                                   count};
    free(found);
    return readers;
}

void key_readers_look_up(struct config *config)
{
    struct roster roster = {0};
    struct known_key *known = NULL;
    for (size_t i = 0; i <= config->rule_count; i++) {
        struct rule *rule = i < config->rule_count ? &config->rules[i] : &config->defaults;
        if (!rule_defaults_to_key_readers(config, rule))
            continue;
        const char *key_file = rule->settings.tls.key_file;
        struct known_key *key;
        HASH_FIND_STR(known, key_file, key);
        if (!key) {
            roster_add_user(&roster, 0);
            roster_add_user(&roster, geteuid());
            key = arena_alloc(&roster.arena, sizeof(*key));
            key->readers = find_readers(config, &roster, key_file);
            HASH_ADD_KEYPTR(hh, known, key_file, strlen(key_file), key);
        }
        rule->settings.users = key->readers;
    }
    HASH_CLEAR(hh, known);
    roster_clear(&roster);
}
