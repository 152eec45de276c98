#include "config/syntax_hint.h"

#include "base/memory.h"

static const struct {
    const char *sign;
    const char *advice;
} unquoted_signs[] = {
    {"```", "; remove the Markdown fence around the YAML"},
    {"\xe2\x80\x9c", "; the line holds curly quotes, where YAML wants straight ones"},
    {"::", "; put an IPv6 address in quotes, as in \"[::1]:3180\""},
    {"]:", "; put an IPv6 address in quotes, as in \"[::1]:3180\""},
    {"*", "; put a wildcard in quotes, as in \"*.example.com\""},
    {"${", "; inside [ ] or { }, put a variable in quotes, as in \"${NAME}\""},
    {"=", "; a setting is written key: value"},
};

static struct slice line_of(struct slice yaml, unsigned number)
{
    struct slice line = SLICE("");
    while (number-- > 0)
        line = slice_split(&yaml, '\n');
    return line;
}

static const char *find_unquoted(struct slice line, struct slice sign)
{
    char open_quote = 0;
    for (; line.len > 0 && (open_quote || line.ptr[0] != '#'); line = slice_from(line, 1)) {
        if (line.ptr[0] == open_quote)
            open_quote = 0;
        else if (!open_quote && (line.ptr[0] == '"' || line.ptr[0] == '\''))
            open_quote = line.ptr[0];
        else if (!open_quote && slice_starts_nocase(line, sign))
            return line.ptr;
    }
    return NULL;
}

static bool is_indented_by_tab(struct slice line)
{
    size_t i = 0;
    while (i < line.len && (line.ptr[i] == ' ' || line.ptr[i] == '-'))
        i++;
    return i < line.len && line.ptr[i] == '\t';
}

const char *syntax_hint(struct slice yaml, unsigned line)
{
    struct slice text = line_of(yaml, line);
    if (is_indented_by_tab(text))
        return "; YAML is indented with spaces, and this line has a tab";
    for (size_t i = 0; i < COUNT_OF(unquoted_signs); i++) {
        if (find_unquoted(text, slice_of(unquoted_signs[i].sign)))
            return unquoted_signs[i].advice;
    }
    return "";
}

struct position find_no_break_space(struct slice yaml, unsigned last_line)
{
    struct slice rest = yaml;
    for (unsigned number = 1; number <= last_line; number++) {
        const char *found = find_unquoted(slice_split(&rest, '\n'), SLICE(NO_BREAK_SPACE));
        if (found)
            return position_of_byte(yaml, (size_t)(found - yaml.ptr));
    }
    return (struct position){0};
}

struct position position_of_byte(struct slice yaml, size_t offset)
{
    struct position at = {.line = 1, .column = 1};
    for (size_t i = 0; i < MIN(offset, yaml.len); i++) {
        if (yaml.ptr[i] == '\n')
            at = (struct position){.line = at.line + 1, .column = 1};
        else
            at.column++;
    }
    return at;
}
