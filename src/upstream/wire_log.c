#include "upstream/wire_log.h"

#include "http/mask.h"
#include "http/writer.h"

static void log_lines(const struct route *route, const char *direction, struct slice head)
{
    for (bool first = true; head.len > 0; first = false) {
        struct slice line = slice_split(&head, '\n');
        line.len -= line.len > 0 && line.ptr[line.len - 1] == '\r';
        if (line.len == 0)
            break;
        struct buf text = {0};
        mask_line(&text, line, first);
        log_info(route->upstreams->io->log, "%s %s %.*s", route->name, direction,
                 SLICE_ARGS(buf_slice(&text)));
        buf_clear(&text);
    }
}

void wire_log_request(const struct route *route, const struct request *request)
{
    if (!route_settings(route)->wire_log)
        return;
    struct buf text = {0};
    write_request(&text, request, NULL);
    log_lines(route, ">", buf_slice(&text));
    buf_clear(&text);
}

void wire_log_response(const struct route *route, const struct head *head)
{
    if (!route_settings(route)->wire_log)
        return;
    /* A head that did not come as text is shown as if it had. */
    struct buf text = {0};
    write_status_line(&text, head->status, head->reason);
    for (size_t i = 0; i < head->field_count; i++)
        write_parsed_field(&text, &head->fields[i]);
    log_lines(route, "<", head->text.len > 0 ? head->text : buf_slice(&text));
    buf_clear(&text);
}
