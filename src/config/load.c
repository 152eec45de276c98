/* The life of a snapshot: defaults, the files, the command line, checks, then keys and CAs. */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "config/checks.h"
#include "config/credentials.h"
#include "config/drop_ins.h"
#include "config/origin.h"
#include "config/reader.h"
#include "config/rule_index.h"
#include "config/schemes.h"
#include "config/survey.h"

static struct config *config_new(const char *path)
{
    struct config *config = xcalloc(1, sizeof(*config));
    config->references = 1;
    config->socket_access.group = NO_GROUP;
    config->path = path ? arena_printf(&config->arena, "%s", path) : NULL;
    read_initial_values(config);
    return config;
}

struct config *config_ref(struct config *config)
{
    config->references++;
    return config;
}

void config_unref(struct config *config)
{
    if (!config || --config->references > 0)
        return;
    credentials_clear(config);
    rule_index_clear(config);
    origins_clear(config);
    arena_clear(&config->arena);
    free(config);
}

/* What lasts while the files of one snapshot are read. */
struct loading {
    struct config *config;
    struct problem *problem;
    const struct key *const *wanted; /* see struct reader */
    const char *left_out;            /* a drop-in that is not read, or NULL */
    const struct node *root;         /* of the file that was read last */
    struct document_sizes sizes;
    struct arena scratch;
};

/* The absolute path of the folder that holds `path`. */
static const char *folder_of(struct arena *arena, const char *path)
{
    char *folder = realpath(dirname(arena_printf(arena, "%s", path)), NULL);
    const char *kept = arena_printf(arena, "%s", folder ? folder : ".");
    free(folder);
    return kept;
}

static struct reader file_reader(struct loading *loading, const char *name, const char *folder)
{
    return (struct reader){loading->config,
                           {name, loading->problem},
                           folder,
                           .is_file = true,
                           .wanted = loading->wanted};
}

static bool read_yaml(struct loading *loading, struct reader *reader, struct slice yaml,
                      const struct key *only)
{
    loading->root = document_parse(yaml, &loading->sizes, &loading->scratch, &reader->report);
    return loading->root && read_root(reader, loading->root, only);
}

static bool read_file(struct loading *loading, struct reader *reader, const char *path,
                      const struct key *only)
{
    struct buf yaml = {0};
    reader->folder = folder_of(&loading->scratch, path);
    bool fine = file_read(path, MAX_FILE_SIZE, &yaml)
                    ? read_yaml(loading, reader, buf_slice(&yaml), only)
                    : fail(loading->problem, "%s: cannot read the file: %s", reader->report.file,
                           strerror(errno));
    buf_clear(&yaml);
    return fine;
}

static bool is_left_out(const struct loading *loading, const char *path, const struct key *only)
{
    struct stat file, other;
    /* Capture runs as a user of its own, from whom a file with passwords may be kept. */
    if (only && access(path, R_OK) != 0)
        return true;
    return loading->left_out && stat(path, &file) == 0 && stat(loading->left_out, &other) == 0 &&
           file.st_dev == other.st_dev && file.st_ino == other.st_ino;
}

/* Without `only`, it also reads the rules of all files. */
static bool read_drop_ins(struct loading *loading, const struct reader *main_file,
                          const struct key *only)
{
    struct drop_ins found;
    if (!drop_ins_find(loading->config, main_file->folder, &loading->scratch, &main_file->report,
                       &found))
        return false;
    struct reader *files = arena_alloc(&loading->scratch, (found.count + 1) * sizeof(*files));
    for (size_t i = 0; i < found.count; i++) {
        files[i] = file_reader(loading, found.files[i].name, NULL);
        files[i].is_drop_in = true;
        if (!is_left_out(loading, found.files[i].path, only) &&
            !read_file(loading, &files[i], found.files[i].path, only))
            return false;
    }
    files[found.count] = *main_file;
    return only || read_rules(files, found.count + 1);
}

static bool read_files(struct loading *loading, const struct key *only)
{
    const char *path = loading->config->path;
    if (!path)
        return true;
    struct reader reader = file_reader(loading, path, NULL);
    bool needs_drop_ins = !only || only == key_find(config_keys, "capture");
    bool fine = read_file(loading, &reader, path, only) &&
                (!only || !needs_drop_ins ||
                 read_root(&reader, loading->root, key_find(config_keys, "include"))) &&
                (!needs_drop_ins || read_drop_ins(loading, &reader, only));
    arena_clear(&loading->scratch);
    return fine;
}

static bool read_argument(const struct reader *reader, const struct key *key, const char *text)
{
    return !text ||
           read_key(reader, key, &(struct node){.kind = NODE_SCALAR, .text = text}, reader->config);
}

static bool read_listen_arguments(const struct reader *reader, const char *const *texts)
{
    struct arena tree = {0};
    struct node list = {.kind = NODE_LIST};
    for (struct entry **end = &list.entries; texts && texts[list.count]; end = &(*end)->next) {
        struct node item = {.kind = NODE_SCALAR, .text = texts[list.count++]};
        *end = arena_alloc(&tree, sizeof(**end));
        (*end)->value = arena_copy(&tree, &item, sizeof(item));
    }
    bool fine =
        list.count == 0 || read_key(reader, key_find(config_keys, "listen"), &list, reader->config);
    arena_clear(&tree);
    return fine;
}

static bool read_command_line(struct config *config, const struct config_source *source,
                              struct problem *problem)
{
    struct arena scratch = {0};
    const char *folder = folder_of(&scratch, ".");
    struct reader reader = {config, {"the command line", problem}, folder, .is_file = false};
    const struct key *log_level = key_find(key_find(config_keys, "log")->keys, "level");
    bool fine = read_listen_arguments(&reader, source->listen) &&
                read_argument(&reader, key_find(config_keys, "admin"), source->admin) &&
                read_argument(&reader, log_level, source->log_level);
    arena_clear(&scratch);
    return fine;
}

bool config_check_rereadable(const char *path, struct problem *problem)
{
    struct stat status;
    return !path || stat(path, &status) != 0 || !S_ISFIFO(status.st_mode) ||
           fail(problem, "%s is a pipe, and can't be read again", path);
}

static struct config *kept_if(bool fine, struct config *config)
{
    if (fine)
        return config;
    config_unref(config);
    return NULL;
}

static struct report report_on(const struct config *config, struct problem *problem)
{
    return (struct report){config->path ? config->path : "the command line", problem};
}

struct config *config_read(const struct config_source *source, struct problem *problem)
{
    struct config *config = config_new(source->path);
    struct report report = report_on(config, problem);
    struct loading loading = {.config = config, .problem = problem};
    return kept_if(read_files(&loading, NULL) && read_command_line(config, source, problem) &&
                       rule_index_build(config, &report) && checks_pass(config, &report),
                   config);
}

bool config_load_credentials(struct config *config, const struct config *previous,
                             struct problem *problem)
{
    struct report report = report_on(config, problem);
    return credentials_load(config, previous, &report);
}

struct config *config_load(const struct config_source *source, struct problem *problem)
{
    struct config *config = config_read(source, problem);
    return kept_if(config && config_look_up_accounts(config, problem) &&
                       config_load_credentials(config, NULL, problem),
                   config);
}

struct config *config_parse(struct slice yaml, struct problem *problem)
{
    struct config *config = config_new("keepwarm.yaml");
    struct loading loading = {.config = config, .problem = problem};
    struct reader reader = file_reader(&loading, config->path, "/");
    bool fine = read_yaml(&loading, &reader, yaml, NULL) && read_rules(&reader, 1) &&
                rule_index_build(config, &reader.report) && checks_pass(config, &reader.report) &&
                config_look_up_accounts(config, problem);
    arena_clear(&loading.scratch);
    return kept_if(fine, config);
}

bool config_load_admin(const char *path, struct listen_address *admin, struct problem *problem)
{
    struct config *config = config_new(path);
    struct loading loading = {.config = config, .problem = problem};
    bool found = read_files(&loading, key_find(config_keys, "admin"));
    if (found && config->admin)
        *admin = *config->admin;
    else if (found)
        found = fail_at(&(struct report){path, problem}, origin_of(config, &config->admin),
                        "admin is off, so the daemon can't be asked");
    config_unref(config);
    return found;
}

static bool keeps_scheme(const struct config *config, const struct rule *rule,
                         struct problem *problem)
{
    const enum scheme_policy *scheme = &rule->settings.scheme;
    return *scheme == SCHEME_KEEP ||
           fail_at(&(struct report){config->path, problem}, origin_of_setting(config, rule, scheme),
                   "with scheme: https, only the daemon encrypts an app's http:// requests");
}

bool config_keeps_schemes(const char *path, struct problem *problem)
{
    struct config *config = config_new(path);
    const struct key *wanted[] = {key_find(config_keys, "include"), key_find(route_keys, "scheme"),
                                  NULL};
    struct loading loading = {.config = config, .problem = problem, .wanted = wanted};
    bool keeps = config_check_rereadable(path, problem) && read_files(&loading, NULL) &&
                 keeps_scheme(config, &config->defaults, problem);
    for (size_t i = 0; keeps && i < config->rule_count; i++)
        keeps = keeps_scheme(config, &config->rules[i], problem);
    config_unref(config);
    return keeps;
}

struct config *config_load_capture(const char *path, struct problem *problem)
{
    struct config *config = config_new(path);
    struct loading loading = {.config = config, .problem = problem};
    return kept_if(read_files(&loading, key_find(config_keys, "capture")) &&
                       capture_checks_pass(config, &(struct report){path, problem}) &&
                       config_look_up_accounts(config, problem),
                   config);
}

struct config *config_survey(const char *path, const char *left_out, struct problem *problem)
{
    const struct key *capture = key_find(config_keys, "capture")->keys;
    const struct key *wanted[] = {
        key_find(config_keys, "listen"),
        key_find(config_keys, "include"),
        key_find(key_find(config_keys, "ca")->keys, "cert_file"),
        key_find(capture, "users"),
        key_find(capture, "groups"),
        key_find(capture, "ports"),
        key_find(key_find(config_keys, "upstreams")->keys, "match"),
        key_find(route_keys, "intercept"),
        key_find(route_keys, "deny"),
        NULL,
    };
    struct config *config = config_new(path);
    struct loading loading = {
        .config = config, .problem = problem, .wanted = wanted, .left_out = left_out};
    return kept_if(config_check_rereadable(path, problem) && read_files(&loading, NULL) &&
                       rule_index_build(config, &(struct report){path, problem}) &&
                       config_look_up_accounts(config, problem),
                   config);
}

struct config *config_survey_upstreams(const char *path, const char *left_out,
                                       struct problem *problem)
{
    struct config *config = config_new(path);
    struct report report = report_on(config, problem);
    struct loading loading = {.config = config, .problem = problem, .left_out = left_out};
    return kept_if(read_files(&loading, NULL) && rule_index_build(config, &report) &&
                       key_pair_checks_pass(config, &report) &&
                       credentials_load_for_upstreams(config, &report),
                   config);
}

bool config_includes(const struct config *config, const char *file)
{
    struct arena scratch = {0};
    bool included = drop_ins_cover(config, folder_of(&scratch, config->path), &scratch, file);
    arena_clear(&scratch);
    return included;
}

uint64_t config_stamp(const struct config *config)
{
    if (!config->path)
        return 0;
    struct arena scratch = {0};
    uint64_t stamp = drop_ins_stamp(config, folder_of(&scratch, config->path), &scratch);
    arena_clear(&scratch);
    return stamp;
}

const char *config_ca_file(const struct config *config)
{
    return config->ca_cert_file;
}

const char *config_default_path(void)
{
    /* A file that can't be looked at must be reported, not passed over for the defaults. */
    bool missing = access(KEEPWARM_SYSTEM_CONFIG, F_OK) != 0 && errno == ENOENT;
    return missing ? NULL : KEEPWARM_SYSTEM_CONFIG;
}
