/* Finding the key that the author wrote, or meant to write. */
#include "base/memory.h"
#include "base/slice.h"
#include "config/keys.h"
#include "config/syntax_hint.h"

#define MAX_KEY_LEN 63

struct folded {
    char text[MAX_KEY_LEN + 1];
};

static struct folded fold(const char *name)
{
    struct folded folded = {""};
    for (size_t len = 0; *name && len < MAX_KEY_LEN; name++) {
        if (*name != '-' && *name != '_')
            folded.text[len++] = ascii_lower(*name);
    }
    return folded;
}

const struct key *key_find(const struct key *keys, const char *written)
{
    struct folded wanted = fold(written);
    for (const struct key *key = keys; key->name; key++) {
        if (key->name[0] == wanted.text[0] && strcmp(fold(key->name).text, wanted.text) == 0)
            return key;
    }
    return NULL;
}

/* Levenshtein's, a row at a time. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t row[MAX_KEY_LEN + 1];
    size_t b_len = strlen(b);
    for (size_t j = 0; j <= b_len; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_len; j++) {
            size_t replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[b_len];
}

/* A key that holds what was written, or the reverse, is nearer than its length suggests. */
static size_t distance(const char *written, const char *name)
{
    struct folded a = fold(written);
    struct folded b = fold(name);
    size_t edits = edit_distance(a.text, b.text);
    bool overlap = strlen(a.text) > 2 && (strstr(a.text, b.text) || strstr(b.text, a.text));
    return overlap ? MIN(edits, 2) : edits;
}

static const struct key *nearest_key(const struct key *keys, const char *written)
{
    const struct key *nearest = keys;
    for (const struct key *key = keys; key->name; key++) {
        if (distance(written, key->name) < distance(written, nearest->name))
            nearest = key;
    }
    return nearest;
}

/* The section among `keys` that has this key, or NULL. */
static const struct key *section_with(const struct key *keys, const char *written)
{
    for (const struct key *key = keys; key->name; key++) {
        if (key->keys && key_find(key->keys, written))
            return key;
    }
    return NULL;
}

/* Where a key belongs that is known elsewhere. False if it is known nowhere. */
static bool place_key(const struct key *keys, const char *written, struct problem *advice)
{
    const struct key *section = section_with(keys, written);
    if (!section && key_find(config_keys, written))
        return !fail(advice, "it belongs at the top level, with no indentation");
    section = section ? section : section_with(config_keys, written);
    section = section ? section : section_with(route_keys, written);
    if (!section)
        return false;
    if (section->shape == KEY_RULES)
        fail(advice, "it belongs in a rule under upstreams");
    else if (section->keys == route_keys)
        fail(advice, "it belongs under defaults, or in a rule under upstreams");
    else
        fail(advice, "it belongs under %s", section->name);
    return true;
}

void key_explain_unknown(const struct key *keys, const char *written, struct problem *problem)
{
    struct problem advice;
    const char *dot = strrchr(written, '.');
    const char *nearest = nearest_key(keys, written)->name;
    if (strstr(written, NO_BREAK_SPACE))
        fail(&advice, "it holds a no-break space, as pasted text often does");
    else if (!place_key(keys, dot ? dot + 1 : written, &advice))
        fail(&advice, distance(written, nearest) <= 3 ? "did you mean %s?" : "the nearest is %s",
             nearest);
    fail(problem, "unknown key %s; %s", quote(written).text, advice.text);
}
