#include "config/drop_ins.h"

#include <ctype.h>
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

/* How much of an absolute pattern is the main file's folder, where `[` and `*` are plain text. */
static size_t literal_length(const struct finder *finder, const char *pattern)
{
    size_t len = strlen(finder->folder);
    return strncmp(pattern, finder->folder, len) == 0 && pattern[len] == '/' ? len : 0;
}

/*
 * Lists what starts like the pattern; is_match() then picks from that. The added `*` makes glob()
 * read the last folder, and so report one that is closed. The caller frees `candidates`.
 */
static bool list_candidates(const char *pattern, glob_t *candidates)
{
    char *wider = xasprintf("%s*", pattern);
    *candidates = (glob_t){0};
    int result = glob(wider, 0, stop_unless_missing, candidates);
    free(wider);
    return result == 0 || result == GLOB_NOMATCH;
}

static bool is_match(const char *pattern, const char *path)
{
    return fnmatch(base_name(pattern), base_name(path), 0) == 0;
}

static const char *escape_folder(const struct finder *finder, const char *pattern)
{
    struct buf escaped = {0};
    size_t literal = literal_length(finder, pattern);
    for (size_t i = 0; pattern[i]; i++)
        buf_printf(&escaped, i < literal && pattern[i] != '/' ? "\\%c" : "%c", pattern[i]);
    const char *text = arena_printf(finder->scratch, "%.*s", SLICE_ARGS(buf_slice(&escaped)));
    buf_clear(&escaped);
    return text;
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

static bool add_matches(struct finder *finder, char *const *field)
{
    struct position at = origin_of(finder->config, field);
    struct stat link;
    if (!strpbrk(*field + literal_length(finder, *field), WILDCARDS))
        return (lstat(*field, &link) != 0 && errno == ENOENT) ||
               add_file(finder, *field, false, at);
    const char *pattern = escape_folder(finder, *field);
    glob_t found;
    bool fine = list_candidates(pattern, &found) ||
                fail_at(finder->report, at, "include: cannot read a folder of %s: %s", *field,
                        strerror(errno));
    for (size_t i = 0; fine && i < found.gl_pathc; i++)
        fine =
            !is_match(pattern, found.gl_pathv[i]) || add_file(finder, found.gl_pathv[i], true, at);
    globfree(&found);
    return fine;
}

/* A pattern may match nothing, so only this tells of one that was meant as several. */
static void warn_of_list_signs(const struct finder *finder, char *const *field)
{
    if (strpbrk(*field + literal_length(finder, *field), ",{ \\"))
        warn_at(finder->config, field,
                "include: the pattern matches nothing; it has a comma, brace, space or backslash, "
                "but several patterns are written [a/*.yaml, b/*.yaml]");
}

/* Many people save YAML as .yml, and would not learn why their rules do nothing. */
static void warn_of_yml_files(const struct finder *finder, char *const *field)
{
    const char *yaml = escape_folder(finder, *field);
    const char *extension = strrchr(yaml, '.');
    if (!extension || strcmp(extension, ".yaml") != 0)
        return;
    const char *yml = arena_printf(finder->scratch, "%.*s.yml", (int)(extension - yaml), yaml);
    glob_t found;
    list_candidates(yml, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        struct stat file;
        if (is_match(yml, path) && stat(path, &file) == 0 && !is_known(finder, &file))
            warn_at(finder->config, field, "include: %s is not read; rename it to end in .yaml",
                    shown_name(finder->scratch, path));
    }
    globfree(&found);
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
        size_t before = found->count;
        if (config->includes[i] && !add_matches(&finder, &config->includes[i]))
            return false;
        if (config->includes[i] && found->count == before)
            warn_of_list_signs(&finder, &config->includes[i]);
    }
    for (size_t i = 0; i < config->include_count; i++) {
        if (config->includes[i])
            warn_of_yml_files(&finder, &config->includes[i]);
    }
    qsort(found->files, found->count, sizeof(*found->files), compare_names);
    return true;
}

bool drop_ins_cover(const struct config *config, const char *folder, struct arena *scratch,
                    const char *path)
{
    const struct finder finder = {.folder = folder, .scratch = scratch};
    for (size_t i = 0; i < config->include_count; i++) {
        if (!config->includes[i])
            continue;
        char *pattern = arena_printf(scratch, "%s", config->includes[i]);
        for (char *dot; (dot = strstr(pattern, "/./"));)
            memmove(dot, dot + 2, strlen(dot + 2) + 1);
        if (fnmatch(escape_folder(&finder, pattern), path, FNM_PATHNAME) == 0)
            return true;
    }
    return false;
}

static uint64_t stamp_of(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return 0;
    return file.st_ino + (uint64_t)file.st_size + (uint64_t)file.st_ctim.tv_sec * SECOND +
           (uint64_t)file.st_ctim.tv_nsec;
}

uint64_t drop_ins_stamp(const struct config *config, const char *folder, struct arena *scratch)
{
    const struct finder finder = {.folder = folder, .scratch = scratch};
    uint64_t stamp = stamp_of(config->path);
    for (size_t i = 0; i < config->include_count; i++) {
        if (!config->includes[i])
            continue;
        glob_t found;
        list_candidates(escape_folder(&finder, config->includes[i]), &found);
        for (size_t j = 0; j < found.gl_pathc; j++)
            stamp += stamp_of(found.gl_pathv[j]);
        globfree(&found);
    }
    return stamp;
}
