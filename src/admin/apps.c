#include "admin/apps.h"

#include "base/json_writer.h"

static bool is_pooled(const struct app_row *row)
{
    return row->counts.not_pooled == TUNNEL_REASONS;
}

/* What is not pooled comes first, as something can be done about it. Then the largest gain. */
static int by_interest(const void *a, const void *b)
{
    const struct app_row *one = *(const struct app_row *const *)a;
    const struct app_row *other = *(const struct app_row *const *)b;
    if (is_pooled(one) != is_pooled(other))
        return is_pooled(one) - is_pooled(other);
    uint64_t x = is_pooled(one) ? one->counts.saved : one->counts.would_save;
    uint64_t y = is_pooled(one) ? other->counts.saved : other->counts.would_save;
    return x != y ? (x < y) - (x > y) : strcmp(one->route, other->route);
}

/* An app chose the host, and somebody will paste this into root's shell. */
static void put_command(struct buf *out, const struct app_row *row)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789.-_:";
    struct destination to = {.https = true};
    char host[ENDPOINT_TEXT_SIZE];
    char *command = NULL;
    if (row->counts.not_pooled == TUNNEL_INTERCEPT_OFF && app_row_host(row, &to.endpoint)) {
        destination_authority(&to, host);
        if (host[0] != '-' && host[strspn(host, plain)] == '\0')
            command = xasprintf("sudo keepwarm add %s", host);
        else if (host[0] == '[' && !strchr(host, '\''))
            command = xasprintf("sudo keepwarm add '%s'", host);
    }
    put_string(out, "command", command);
    free(command);
}

static void put_row(struct buf *out, const struct app_row *row)
{
    const struct app_counts *counts = &row->counts;
    put_open(out, NULL, '{');
    put_string(out, "user", row->user[0] ? row->user : NULL);
    put_string(out, "unit", row->unit[0] ? row->unit : NULL);
    put_string(out, "route", row->route);
    put_number(out, "requests", counts->requests);
    put_number(out, "tunnels", counts->tunnels);
    put_seconds(out, "saved_seconds", (duration_t)counts->saved);
    put_seconds(out, "would_save_seconds", (duration_t)counts->would_save);
    put_string(out, "not_pooled", is_pooled(row) ? NULL : tunnel_reason_name(counts->not_pooled));
    put_string(out, "explanation",
               is_pooled(row) ? NULL : tunnel_reason_sentence(counts->not_pooled));
    put_command(out, row);
    put_close(out, '}');
}

void apps_render(struct buf *out, const struct apps *apps)
{
    const struct app_row *rows[MAX_APP_ROWS];
    size_t count = 0;
    FOR_EACH_APP(row, apps)
    rows[count++] = row;
    qsort(rows, count, sizeof(*rows), by_interest);
    put_open(out, NULL, '{');
    put_open(out, "apps", '[');
    for (size_t i = 0; i < count; i++)
        put_row(out, rows[i]);
    put_close(out, ']');
    put_close(out, '}');
}
