#include "proxy/reply.h"

#include <time.h>

#include "http/writer.h"
#include "proxy/access_log.h"

struct slice reply_date(struct proxy *proxy)
{
    mono_t now = proxy->io->loop->now;
    if (now >= proxy->date_expires) {
        struct tm utc;
        (void)strftime(proxy->date, sizeof(proxy->date), "%a, %d %b %Y %H:%M:%S GMT",
                       gmtime_r(&(time_t){time(NULL)}, &utc));
        proxy->date_expires = now + SECOND / 2;
    }
    return (struct slice){proxy->date, sizeof(proxy->date) - 1};
}

void reply_write_failure(struct client *client, const struct route *route,
                         const struct failure *failure, struct reply_style style)
{
    struct buf *out = &client->output;
    struct buf body = loop_buf(client->task.loop);
    buf_printf(&body, "keepwarm: %s%s%s\n", route ? route->name : "", route ? ": " : "",
               failure->cause);
    write_status_line(out, failure->status, slice_of(status_reason(failure->status)));
    write_field(out, SLICE("Date"), reply_date(client_proxy(client)));
    buf_printf(out,
               "Proxy-Status: keepwarm; error=%s\r\nContent-Type: text/plain\r\n"
               "X-Content-Type-Options: nosniff\r\nContent-Length: %zu\r\n",
               failure->type ? error_type_name(failure->type) : "proxy_internal_response",
               buf_len(&body));
    write_persistence(out, style.keep_alive, client_limits(client)->client_idle_timeout);
    buf_append(out, SLICE("\r\n"));
    if (!style.answers_head)
        buf_append(out, buf_slice(&body));
    buf_clear(&body);
}

/* The connection stays only if the request was understood, and has no body still to come. */
void reply_refuse(struct client *client, const struct head *head, const struct target *target,
                  const struct failure *failure)
{
    struct proxy *proxy = client_proxy(client);
    struct route *route = target ? target_acquire_route(target, client) : NULL;
    if (!route) {
        proxy->counters.errors[failure->type]++;
        log_warn(proxy->io->log, "refused client %s: %s",
                 address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0}), failure->cause);
    } else if (failure->type) {
        route_note_failure(route, failure);
    }
    struct reply_style style = {
        .keep_alive = head && target && head->keep_alive && head->framing != FRAMING_CHUNKED &&
                      head->length == 0 && !is_connect(head) && client_may_stay(client),
        .answers_head = head && slice_equal(head->method, SLICE("HEAD")),
    };
    /* A target with no head is a connection that may carry any protocol. */
    bool speaks_http = head || !target;
    if (speaks_http)
        reply_write_failure(client, route, failure, style);

    struct access_entry entry;
    access_begin(&entry, client, head, target);
    entry.status = failure->status;
    entry.error = failure->type;
    access_end(&entry, client, route, NULL);
    if (route)
        route_release(route);
    client_finish(client, !speaks_http       ? END_RESET
                          : style.keep_alive ? END_KEEP_ALIVE
                                             : END_LINGER);
}

void reply_as_last_hop(struct client *client, const struct head *head, const struct target *target)
{
    struct failure notice;
    failure_set(&notice, ERROR_NONE, "answered here, as Max-Forwards is 0");
    reply_refuse(client, head, target, &notice);
}

void reply_write_established(struct client *client)
{
    buf_append(&client->output, SLICE("HTTP/1.1 200 Connection established\r\n\r\n"));
}
