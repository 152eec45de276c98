#include "config/accounts.h"

#include <grp.h>
#include <pwd.h>
#include <strings.h>

#include "base/slice.h"
#include "config/report.h"
#include "config/values.h"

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
    return slice_to_number(slice_of(text), &id) && id < NO_ACCOUNT ? (id_t)id : NO_ACCOUNT;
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

static bool take_account(const struct input *in, struct account *account, id_t id, const char *kind)
{
    *account = (struct account){id, arena_printf(in->arena, "%s", in->text)};
    return id != NO_ACCOUNT || fail(in->problem, "there is no %s %s%s", kind, quote(in->text).text,
                                    strpbrk(in->text, ", ") ? "; a list is written [A, B]" : "");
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
    return take_account(in, value, user_id_of(in->text), "user");
}

static bool parse_group(const struct input *in, void *value)
{
    return take_account(in, value, group_id_of(in->text), "group");
}

static json_t *print_account(const struct value_type *type, const void *value)
{
    (void)type;
    const struct account *account = value;
    return number_in(account->name) == NO_ACCOUNT ? text_to_json(account->name)
                                                  : json_integer(account->id);
}

static const struct keyword any[] = {{"any", 0}, {0}};
static const struct keyword all[] = {{"all", 0}, {0}};

const struct value_type allowed_user_type = {
    .parse = parse_user, .print = print_account, .size = sizeof(struct account), .keywords = any};
const struct value_type captured_user_type = {
    .parse = parse_user, .print = print_account, .size = sizeof(struct account), .keywords = all};
const struct value_type captured_group_type = {
    .parse = parse_group, .print = print_account, .size = sizeof(struct account)};
