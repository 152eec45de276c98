#include "config/drop_ins.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "config/origin.h"
#include "config/values.h"

#define MAX_DROP_INS 10000
#define WILDCARDS "*?["

struct finder {
    struct config *config;
    const char *folder;
    struct arena *scratch;
    const struct report *report;
    struct drop_ins *found;
    struct stat *identities; /* the main file's, then one for each that was found */
};

static const char *base_name(const char *path)
{
    return strrchr(path, '/') + 1;
}

/* What editors, patch and package managers leave beside a file. A wildcard skips dot files. */
static bool is_leftover(const char *path)
{
    static const char *const patterns[] = {
        "*~",      "#*#",      "*.bak",     "*.old",     "*.orig",     "*.rej",
        "*.save",  "*.sw[op]", "*.tmp",     "*.rpm*",    "*.disabled", "*.dpkg-*",
        "*.ucf-*", "*.pacnew", "*.pacsave", "*.apk-new",
    };
    const char *extension = strrchr(base_name(path), '.');
    if (extension && (strcmp(extension, ".yaml") == 0 || strcmp(extension, ".yml") == 0))
        return false;
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (fnmatch(patterns[i], base_name(path), 0) == 0)
            return true;
    }
    return false;
}

/* glob() would take a folder that it may not read for an empty one, and so drop rules. */
static int stop_unless_missing(const char *folder, int error)
{
    (void)folder;
    return error != ENOENT && error != ENOTDIR;
}

/* Likewise for a name that it may not look up. As a match, it is reported when it is read. */
static int lstat_or_assume(const char *path, struct stat *status)
{
    *status = (struct stat){0};
    return lstat(path, status) == 0 || errno == EACCES ? 0 : -1;
}

static void *open_folder(const char *path)
{
    return opendir(path);
}

static struct dirent *read_folder(void *folder)
{
    return readdir(folder);
}

static void close_folder(void *folder)
{
    closedir(folder);
}

/* How much of an absolute pattern is the main file's folder, where `[` and `*` are plain text. */
static size_t literal_length(const struct finder *finder, const char *pattern)
{
    size_t len = strlen(finder->folder);
    return strncmp(pattern, finder->folder, len) == 0 && pattern[len] == '/' ? len : 0;
}

/* The caller frees `matches` whatever the result. */
static bool expand(const struct finder *finder, const char *pattern, glob_t *matches)
{
    struct buf escaped = {0};
    size_t literal = literal_length(finder, pattern);
    for (size_t i = 0; pattern[i]; i++)
        buf_printf(&escaped, i < literal && pattern[i] != '/' ? "\\%c" : "%c", pattern[i]);
    const char *text = arena_printf(finder->scratch, "%.*s", SLICE_ARGS(buf_slice(&escaped)));
    buf_clear(&escaped);
    *matches = (glob_t){.gl_opendir = open_folder,
                        .gl_readdir = read_folder,
                        .gl_closedir = close_folder,
                        .gl_stat = stat,
                        .gl_lstat = lstat_or_assume};
    int result = glob(text, GLOB_ALTDIRFUNC, stop_unless_missing, matches);
    return result == 0 || result == GLOB_NOMATCH;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_known(const struct finder *finder, const struct stat *file)
{
    for (size_t i = 0; i <= finder->found->count; i++) {
        if (is_same_file(&finder->identities[i], file))
            return true;
    }
    return false;
}

/* A name goes into logs and JSON, so it must be one line of UTF-8. */
static const char *shown_name(struct arena *arena, const char *path)
{
    json_t *text = text_to_json(path);
    char *name = arena_printf(arena, "%s", json_string_value(text));
    json_decref(text);
    for (char *each = name; *each; each++) {
        if (iscntrl((unsigned char)*each))
            *each = '?';
    }
    return name;
}

/* A link to /dev/null is the usual way to turn a package's file off. */
static bool is_masked(const struct stat *file)
{
    struct stat null;
    return stat("/dev/null", &null) == 0 && is_same_file(file, &null);
}

static bool add_file(struct finder *finder, const char *path, bool by_wildcard, struct position at)
{
    struct drop_ins *found = finder->found;
    const char *name = shown_name(&finder->config->arena, path);
    struct stat file;
    if (by_wildcard && is_leftover(path))
        return true;
    if (stat(path, &file) != 0)
        return fail_at(finder->report, at, "include: cannot read %s: %s", name, strerror(errno));
    if ((by_wildcard && S_ISDIR(file.st_mode)) || is_masked(&file) || is_known(finder, &file))
        return true;
    if (S_ISDIR(file.st_mode))
        return fail_at(finder->report, at, "include: %s is a folder; add /*.yaml to it", name);
    if (!S_ISREG(file.st_mode))
        return fail_at(finder->report, at, "include: %s is not a regular file", name);
    if (found->count == MAX_DROP_INS)
        return fail_at(finder->report, at, "include: there are more than %d files", MAX_DROP_INS);
    found->files[found->count++] =
        (struct drop_in){arena_printf(finder->scratch, "%s", path), name};
    finder->identities[found->count] = file;
    return true;
}

static bool add_matches(struct finder *finder, char *const *pattern)
{
    struct position at = origin_of(finder->config, pattern);
    bool has_wildcard = strpbrk(*pattern + literal_length(finder, *pattern), WILDCARDS) != NULL;
    glob_t matches;
    bool fine = expand(finder, *pattern, &matches) ||
                fail_at(finder->report, at, "include: cannot read the folder of %s: %s", *pattern,
                        strerror(errno));
    for (size_t i = 0; fine && i < matches.gl_pathc; i++)
        fine = add_file(finder, matches.gl_pathv[i], has_wildcard, at);
    globfree(&matches);
    return fine;
}

/* Many people save YAML as .yml, and would not learn why their rules do nothing. */
static void warn_of_yml_files(const struct finder *finder, char *const *pattern)
{
    const char *extension = strrchr(*pattern, '.');
    if (!extension || strcmp(extension, ".yaml") != 0)
        return;
    glob_t matches;
    expand(finder, arena_printf(finder->scratch, "%.*s.yml", (int)(extension - *pattern), *pattern),
           &matches);
    for (size_t i = 0; i < matches.gl_pathc; i++) {
        struct stat file;
        if (stat(matches.gl_pathv[i], &file) == 0 && !is_known(finder, &file))
            warn_at(finder->config, pattern, "include: %s is not read; rename it to end in .yaml",
                    shown_name(finder->scratch, matches.gl_pathv[i]));
    }
    globfree(&matches);
}

static int compare_names(const void *a, const void *b)
{
    const char *left = ((const struct drop_in *)a)->path;
    const char *right = ((const struct drop_in *)b)->path;
    int by_name = strcmp(base_name(left), base_name(right));
    return by_name ? by_name : strcmp(left, right);
}

bool drop_ins_find(struct config *config, const char *folder, struct arena *scratch,
                   const struct report *report, struct drop_ins *found)
{
    *found = (struct drop_ins){0};
    if (config->include_count == 0)
        return true;
    found->files = arena_alloc(scratch, MAX_DROP_INS * sizeof(*found->files));
    struct stat *identities = arena_alloc(scratch, (MAX_DROP_INS + 1) * sizeof(*identities));
    struct finder finder = {config, folder, scratch, report, found, identities};
    (void)stat(config->path, &identities[0]);
    for (size_t i = 0; i < config->include_count; i++) {
        if (config->includes[i] && !add_matches(&finder, &config->includes[i]))
            return false;
    }
    for (size_t i = 0; i < config->include_count; i++) {
        if (config->includes[i])
            warn_of_yml_files(&finder, &config->includes[i]);
    }
    qsort(found->files, found->count, sizeof(*found->files), compare_names);
    return true;
}
