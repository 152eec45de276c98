#include "config/accounts.h"

#include <grp.h>
#include <pwd.h>
#include <strings.h>

#include "base/slice.h"
#include "config/key_readers.h"
#include "config/origin.h"
#include "config/values.h"

/* The id of a name until it has been looked up. */
#define PENDING (NO_ACCOUNT - 1)

const struct account *account_list_find(const struct account_list *list, id_t id)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].id == id)
            return &list->items[i];
    }
    return NULL;
}

static id_t number_in(const char *text)
{
    uint64_t id;
    return slice_to_number(slice_of(text), &id) && id < LOCAL_USERS ? (id_t)id : NO_ACCOUNT;
}

uid_t user_id_of(const char *text)
{
    const struct passwd *user = number_in(text) == NO_ACCOUNT ? getpwnam(text) : NULL;
    return user ? user->pw_uid : number_in(text);
}

static gid_t group_id_of(const char *text)
{
    const struct group *group = number_in(text) == NO_ACCOUNT ? getgrnam(text) : NULL;
    return group ? group->gr_gid : number_in(text);
}

/* Reading and printing */

static bool parse_account(const struct input *in, void *value)
{
    id_t id = number_in(in->text);
    *(struct account *)value =
        (struct account){id == NO_ACCOUNT ? PENDING : id, arena_printf(in->arena, "%s", in->text)};
    return true;
}

static bool parse_user(const struct input *in, void *value)
{
    const char *everybody = in->type->keywords->text;
    if (strcasecmp(in->text, everybody) == 0) {
        *(struct account *)value =
            (struct account){NO_ACCOUNT, arena_printf(in->arena, "%s", everybody)};
        return true;
    }
    if (strcasecmp(in->text, "any") == 0 || strcasecmp(in->text, "all") == 0)
        return fail(in->problem, "the word for everybody is %s here", everybody);
    return parse_account(in, value);
}

static bool parse_group_or_off(const struct input *in, void *value)
{
    *(struct account *)value = (struct account){.id = NO_ACCOUNT};
    return means_off(in->text) || parse_account(in, value);
}

static json_t *print_account(const struct value_type *type, const void *value)
{
    (void)type;
    const struct account *account = value;
    return account->name && number_in(account->name) != NO_ACCOUNT ? json_integer(account->id)
                                                                   : text_to_json(account->name);
}

static const struct keyword any[] = {{"any", 0}, {0}};
static const struct keyword all[] = {{"all", 0}, {0}};

const struct value_type allowed_user_type = {
    .parse = parse_user, .print = print_account, .size = sizeof(struct account), .keywords = any};
const struct value_type captured_user_type = {
    .parse = parse_user, .print = print_account, .size = sizeof(struct account), .keywords = all};
const struct value_type captured_group_type = {
    .parse = parse_account, .print = print_account, .size = sizeof(struct account)};
const struct value_type group_type = {.parse = parse_group_or_off, .print = print_account};

/* Looking up */

struct account_key {
    const char *name, *kind;
    id_t (*id_of)(const char *);
};

static bool look_up(const struct config *config, const struct account_key *key,
                    const struct account_list *list, struct problem *problem)
{
    for (size_t i = 0; i < list->count; i++) {
        struct account *account = &list->items[i];
        if (account->id == PENDING && (account->id = key->id_of(account->name)) == NO_ACCOUNT)
            return fail_at(&(struct report){config->path, problem}, origin_of(config, account),
                           "%s: there is no %s %s%s", key->name, key->kind,
                           quote(account->name).text,
                           strpbrk(account->name, ", ") ? "; a list is written [A, B]" : "");
    }
    return true;
}

/* It is printed by its name, however it was written. */
static bool look_up_socket_group(struct config *config, struct problem *problem)
{
    static const struct account_key key = {"socket_group", "group", group_id_of};
    struct account *account = &config->socket_group;
    if (!look_up(config, &key, &(struct account_list){account, 1}, problem))
        return false;
    config->socket_access.group = account->id;
    const struct group *group = account->name ? getgrgid(account->id) : NULL;
    if (group)
        account->name = arena_printf(&config->arena, "%s", group->gr_name);
    return true;
}

bool config_look_up_accounts(struct config *config, struct problem *problem)
{
    static const struct account_key users = {"users", "user", user_id_of};
    static const struct account_key groups = {"groups", "group", group_id_of};
    bool found = look_up_socket_group(config, problem) &&
                 look_up(config, &users, &config->capture.users, problem) &&
                 look_up(config, &groups, &config->capture.groups, problem) &&
                 look_up(config, &users, &config->defaults.settings.users, problem);
    for (size_t i = 0; found && i < config->rule_count; i++)
        found = look_up(config, &users, &config->rules[i].settings.users, problem);
    if (found)
        key_readers_look_up(config);
    return found;
}

bool config_has_accounts(const struct config *config)
{
    return config->socket_group.name || config->limits_users || config->capture.listen.count > 0;
}
