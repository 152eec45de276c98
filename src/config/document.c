#include "config/document.h"

#include <uthash.h>
#include <yaml.h>

#include "base/memory.h"
#include "config/syntax_hint.h"

#define MAX_DEPTH 32
/* The size of all files with every alias written out, where a node counts NODE_SIZE more. */
#define MAX_EXPANDED_SIZE (16 * MIB)
#define NODE_SIZE 32

struct anchor {
    const char *name;
    const struct node *node;
    size_t expanded_size;
    UT_hash_handle hh;
};

struct builder {
    struct slice yaml;
    struct arena *arena;
    const struct report *report;
    yaml_parser_t parser;
    yaml_event_t event; /* the next one to use */
    struct anchor *anchors;
    size_t expanded_size;
    unsigned depth;
};

static struct position position_of(yaml_mark_t mark)
{
    return (struct position){.line = (unsigned)mark.line + 1, .column = (unsigned)mark.column + 1};
}

static bool refuse_syntax(const struct builder *builder)
{
    const yaml_parser_t *parser = &builder->parser;
    const char *complaint = must_exist((void *)parser->problem);
    if (parser->error == YAML_READER_ERROR)
        return fail_at(builder->report, position_of_byte(builder->yaml, parser->problem_offset),
                       "%s; save the file as plain text in UTF-8", complaint);

    struct position at = position_of(parser->problem_mark);
    struct position stray = find_no_break_space(builder->yaml, at.line);
    if (stray.line)
        return fail_at(builder->report, stray,
                       "a no-break space, as pasted text often has; YAML needs a plain one");

    struct position since = position_of(parser->context_mark);
    const char *hint = syntax_hint(builder->yaml, at.line);
    if (!*hint && (strstr(complaint, "expected key") || strstr(complaint, "expected '-'") ||
                   strstr(complaint, "not allowed in this context")))
        hint = "; check the indentation, and that each key has a colon and a space after it";
    if (!parser->context || since.line == at.line)
        return fail_at(builder->report, at, "invalid YAML: %s%s", complaint, hint);
    return fail_at(builder->report, at, "invalid YAML: %s %s from line %u%s", complaint,
                   parser->context, since.line, hint);
}

static bool advance(struct builder *builder)
{
    yaml_event_delete(&builder->event);
    return yaml_parser_parse(&builder->parser, &builder->event) || refuse_syntax(builder);
}

static struct position here(const struct builder *builder)
{
    return position_of(builder->event.start_mark);
}

static bool grow(struct builder *builder, size_t size)
{
    builder->expanded_size += size;
    return builder->expanded_size <= MAX_EXPANDED_SIZE ||
           fail_at(builder->report, here(builder),
                   "too many values: with aliases expanded, the configuration passes the limit of "
                   "%zu MiB",
                   MAX_EXPANDED_SIZE / MIB);
}

static const struct node *follow_alias(struct builder *builder)
{
    const char *name = (const char *)builder->event.data.alias.anchor;
    struct anchor *anchor;
    HASH_FIND_STR(builder->anchors, name, anchor);
    if (!anchor) {
        fail_at(builder->report, here(builder), "the alias %s has no anchor that ends before it",
                quote(name).text);
        return NULL;
    }
    return grow(builder, anchor->expanded_size) && advance(builder) ? anchor->node : NULL;
}

static void set_anchor(struct builder *builder, struct anchor value)
{
    struct anchor *anchor = arena_copy(builder->arena, &value, sizeof(value));
    struct anchor *earlier;
    HASH_FIND_STR(builder->anchors, anchor->name, earlier);
    if (earlier)
        HASH_DEL(builder->anchors, earlier);
    HASH_ADD_KEYPTR(hh, builder->anchors, anchor->name, strlen(anchor->name), anchor);
}

static bool build_scalar(struct builder *builder, struct node *node)
{
    struct slice text = {(const char *)builder->event.data.scalar.value,
                         builder->event.data.scalar.length};
    if (text.len > MAX_VALUE_LEN)
        return fail_at(builder->report, node->at, "the value is longer than %d bytes",
                       MAX_VALUE_LEN);
    if (slice_find(text, '\0') < text.len)
        return fail_at(builder->report, node->at, "the value holds a NUL character");
    bool is_null =
        builder->event.data.scalar.plain_implicit &&
        (text.len == 0 || slice_equal(text, SLICE("~")) || slice_equal_nocase(text, SLICE("null")));
    node->kind = is_null ? NODE_NULL : NODE_SCALAR;
    node->text = arena_copy(builder->arena, text.ptr, text.len + 1);
    return grow(builder, text.len) && advance(builder);
}

/* Appends to the entries of one node. */
struct appender {
    struct node *node;
    struct entry **end;
};

static void append(struct builder *builder, struct appender *to, struct entry entry)
{
    entry.next = NULL;
    *to->end = arena_copy(builder->arena, &entry, sizeof(entry));
    to->end = &(*to->end)->next;
    to->node->count++;
}

static bool merge_map(struct builder *builder, struct appender *to, const struct node *map)
{
    if (map->kind != NODE_MAP)
        return fail_at(builder->report, map->at, "<< takes a map, or a list of maps");
    for (const struct entry *entry = map->entries; entry; entry = entry->next)
        append(builder, to, *entry);
    return true;
}

static bool merge(struct builder *builder, struct appender *to, const struct node *source)
{
    if (source->kind != NODE_LIST)
        return merge_map(builder, to, source);
    for (const struct entry *item = source->entries; item; item = item->next) {
        if (!merge_map(builder, to, item->value))
            return false;
    }
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it. */
static const struct node *build(struct builder *);

static bool build_items(struct builder *builder, struct node *list)
{
    struct appender to = {list, &list->entries};
    while (builder->event.type != YAML_SEQUENCE_END_EVENT) {
        const struct node *item = build(builder);
        if (!item)
            return false;
        append(builder, &to, (struct entry){.value = item, .home = list});
    }
    return true;
}

static const struct node *build_key(struct builder *builder)
{
    const struct node *key = build(builder);
    if (!key || key->text)
        return key;
    fail_at(builder->report, key->at, "a key must be a word%s",
            syntax_hint(builder->yaml, key->at.line));
    return NULL;
}

static bool build_pairs(struct builder *builder, struct node *map)
{
    struct appender to = {map, &map->entries};
    const struct node *merged = NULL;
    while (builder->event.type != YAML_MAPPING_END_EVENT) {
        const struct node *key = build_key(builder);
        const struct node *value = key ? build(builder) : NULL;
        if (!value)
            return false;
        if (strcmp(key->text, "<<") != 0)
            append(builder, &to, (struct entry){.key = key, .value = value, .home = map});
        else if (merged)
            return fail_at(builder->report, key->at, "duplicate key \"<<\"; write <<: [*a, *b]");
        else
            merged = value;
    }
    return !merged || merge(builder, &to, merged);
}

static bool build_collection(struct builder *builder, struct node *node)
{
    if (++builder->depth > MAX_DEPTH)
        return fail_at(builder->report, node->at, "nested more than %d levels deep", MAX_DEPTH);
    node->kind = builder->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    bool built = advance(builder) &&
                 (node->kind == NODE_MAP ? build_pairs(builder, node) : build_items(builder, node));
    builder->depth--;
    return built && advance(builder);
}

struct properties {
    const yaml_char_t *anchor, *tag;
};

static struct properties properties_of(const yaml_event_t *event)
{
    if (event->type == YAML_SCALAR_EVENT)
        return (struct properties){event->data.scalar.anchor, event->data.scalar.tag};
    if (event->type == YAML_MAPPING_START_EVENT)
        return (struct properties){event->data.mapping_start.anchor, event->data.mapping_start.tag};
    return (struct properties){event->data.sequence_start.anchor, event->data.sequence_start.tag};
}

/* Builds the node that starts at the current event, and moves past its end. */
static const struct node *build(struct builder *builder)
{
    if (builder->event.type == YAML_ALIAS_EVENT)
        return follow_alias(builder);
    struct node *node = arena_alloc(builder->arena, sizeof(*node));
    node->at = here(builder);
    struct properties has = properties_of(&builder->event);
    if (has.tag && has.tag[0] == '!') {
        fail_at(builder->report, node->at, "the tag %s is not supported",
                quote((const char *)has.tag).text);
        return NULL;
    }
    const char *anchor = has.anchor ? arena_printf(builder->arena, "%s", has.anchor) : NULL;

    size_t size_before = builder->expanded_size;
    bool is_scalar = builder->event.type == YAML_SCALAR_EVENT;
    if (!grow(builder, NODE_SIZE) ||
        !(is_scalar ? build_scalar(builder, node) : build_collection(builder, node)))
        return NULL;
    if (anchor)
        set_anchor(builder, (struct anchor){.name = anchor,
                                            .node = node,
                                            .expanded_size = builder->expanded_size - size_before});
    return node;
}
/* NOLINTEND(misc-no-recursion) */

/* Empty documents, as a stray "---" makes, are passed over. */
static const struct node *build_stream(struct builder *builder)
{
    static const struct node nothing = {.kind = NODE_NULL, .text = ""};
    const struct node *root = &nothing;
    while (advance(builder)) {
        if (builder->event.type == YAML_STREAM_END_EVENT)
            return root;
        if (builder->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        struct position start = here(builder);
        const struct node *document = advance(builder) ? build(builder) : NULL;
        if (!document)
            break;
        if (root->kind == NODE_NULL) {
            root = document;
        } else if (document->kind != NODE_NULL) {
            fail_at(builder->report, start, "a second document starts here; remove the ---");
            break;
        }
    }
    return NULL;
}

const struct node *document_parse(struct slice yaml, struct document_sizes *used,
                                  struct arena *arena, const struct report *report)
{
    used->written += yaml.len;
    if (used->written > MAX_FILE_SIZE) {
        fail_at(report, (struct position){.line = 1, .column = 1},
                "%s larger than the limit of %zu MiB",
                yaml.len > MAX_FILE_SIZE ? "the file is" : "with this one, the files together are",
                MAX_FILE_SIZE / MIB);
        return NULL;
    }
    struct builder builder = {
        .yaml = yaml, .arena = arena, .report = report, .expanded_size = used->expanded};
    must_exist(yaml_parser_initialize(&builder.parser) ? &builder : NULL);
    yaml_parser_set_input_string(&builder.parser, (const unsigned char *)yaml.ptr, yaml.len);
    const struct node *root = build_stream(&builder);
    used->expanded = builder.expanded_size;
    HASH_CLEAR(hh, builder.anchors);
    yaml_event_delete(&builder.event);
    yaml_parser_delete(&builder.parser);
    return root;
}
