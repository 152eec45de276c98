/* The life of a snapshot: defaults, the file, the command line, checks, then the files it names. */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "config/checks.h"
#include "config/credentials.h"
#include "config/origin.h"
#include "config/reader.h"
#include "config/rule_index.h"

static struct config *config_new(const char *path)
{
    struct config *config = xcalloc(1, sizeof(*config));
    config->references = 1;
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

/* The absolute path of the folder that holds `path`, for the caller to free. */
static char *folder_of(const char *path)
{
    char *copy = xstrdup(path);
    char *folder = realpath(dirname(copy), NULL);
    free(copy);
    return folder ? folder : xstrdup(".");
}

static bool read_yaml(const struct reader *reader, struct slice yaml, const struct key *only)
{
    struct arena tree = {0};
    const struct node *root = document_parse(yaml, &tree, &reader->report);
    bool fine = root && read_root(reader, root, only);
    arena_clear(&tree);
    return fine;
}

static bool read_file(struct config *config, const struct key *only, struct problem *problem)
{
    if (!config->path)
        return true;
    struct buf yaml = {0};
    char *folder = folder_of(config->path);
    struct reader reader = {config, {config->path, problem}, folder, .is_file = true};
    bool fine = file_read(config->path, MAX_FILE_SIZE, &yaml)
                    ? read_yaml(&reader, buf_slice(&yaml), only)
                    : fail(problem, "%s: cannot read the file: %s", config->path, strerror(errno));
    buf_clear(&yaml);
    free(folder);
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
    char *folder = folder_of(".");
    struct reader reader = {config, {"the command line", problem}, folder, .is_file = false};
    const struct key *log_level = key_find(key_find(config_keys, "log")->keys, "level");
    bool fine = read_listen_arguments(&reader, source->listen) &&
                read_argument(&reader, key_find(config_keys, "admin"), source->admin) &&
                read_argument(&reader, log_level, source->log_level);
    free(folder);
    return fine;
}

/* A pipe would block the loop, or read as an empty file and so drop every setting. */
static bool can_be_read_again(const char *path, struct problem *problem)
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

struct config *config_load(const struct config_source *source, struct problem *problem)
{
    if (source->previous && !can_be_read_again(source->path, problem))
        return NULL;
    struct config *config = config_new(source->path);
    struct report report = {source->path ? source->path : "the command line", problem};
    return kept_if(read_file(config, NULL, problem) && read_command_line(config, source, problem) &&
                       rule_index_build(config, &report) && checks_pass(config, &report) &&
                       credentials_load(config, source->previous, &report),
                   config);
}

struct config *config_parse(struct slice yaml, struct problem *problem)
{
    struct config *config = config_new("keepwarm.yaml");
    struct reader reader = {config, {config->path, problem}, "/", .is_file = true};
    return kept_if(read_yaml(&reader, yaml, NULL) && rule_index_build(config, &reader.report) &&
                       checks_pass(config, &reader.report),
                   config);
}

bool config_load_admin(const char *path, struct listen_address *admin, struct problem *problem)
{
    struct config *config = config_new(path);
    bool found = read_file(config, key_find(config_keys, "admin"), problem);
    if (found && config->admin)
        *admin = *config->admin;
    else if (found)
        found = fail_at(&(struct report){path, problem}, origin_of(config, &config->admin),
                        "admin is off, so the daemon can't be asked");
    config_unref(config);
    return found;
}

const char *config_default_path(void)
{
    /* A file that can't be looked at must be reported, not passed over for the defaults. */
    bool missing = access(KEEPWARM_SYSTEM_CONFIG, F_OK) != 0 && errno == ENOENT;
    return missing ? NULL : KEEPWARM_SYSTEM_CONFIG;
}
