#include "proxy/reply.h"

#include <stdio.h>
#include <time.h>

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

struct reply {
    char proxy_status[80];
    struct buf text;
    struct body_piece body;
    struct head head;
};

/* The caller clears its `text`. */
static void compose(struct reply *reply, struct client *client, const struct route *route,
                    const struct failure *failure, bool answers_head)
{
    reply->text = loop_buf(client->task.loop);
    buf_printf(&reply->text, "keepwarm: %s%s%s\n", route ? route->name : "", route ? ": " : "",
               failure->cause);
    reply->body = (struct body_piece){.data = answers_head ? SLICE("") : buf_slice(&reply->text),
                                      .trailers = SLICE("")};
    (void)snprintf(reply->proxy_status, sizeof(reply->proxy_status), "keepwarm; error=%s",
                   failure->type ? error_type_name(failure->type) : "proxy_internal_response");
    const struct field fields[] = {
        {SLICE("Date"), reply_date(client_proxy(client)), .id = FIELD_DATE},
        {SLICE("Proxy-Status"), slice_of(reply->proxy_status), .id = FIELD_OTHER},
        {SLICE("Content-Type"), SLICE("text/plain"), .id = FIELD_OTHER},
        {SLICE("X-Content-Type-Options"), SLICE("nosniff"), .id = FIELD_OTHER},
        {SLICE("Content-Length"), SLICE(""), .id = FIELD_CONTENT_LENGTH},
    };
    struct head *head = &reply->head;
    memset(head, 0, offsetof(struct head, fields));
    head->status = failure->status;
    head->reason = slice_of(status_reason(head->status));
    head->framing = answers_head ? FRAMING_NONE : FRAMING_LENGTH;
    head->has_length = true;
    head->length = buf_len(&reply->text);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        head_add(head, &fields[i]);
}

void reply_with_failure(struct channel *channel, const struct route *route,
                        const struct failure *failure, bool answers_head)
{
    struct reply reply;
    compose(&reply, channel->client, route, failure, answers_head);
    channel->type->write_head(channel, &reply.head, &(struct response_changes){0},
                              channel->request_ended);
    channel->type->write_body(channel, &reply.body, true, false);
    buf_clear(&reply.text);
}

void reply_write_failure(struct client *client, const struct route *route,
                         const struct failure *failure, struct reply_style style)
{
    struct reply reply;
    compose(&reply, client, route, failure, style.answers_head);
    const struct response_changes changes = {
        .keep_alive = style.keep_alive, .idle_timeout = client_limits(client)->client_idle_timeout};
    write_response(&client->output, &reply.head, &changes);
    buf_append(&client->output, reply.body.data);
    buf_clear(&reply.text);
}

/* Returns the target's route, if there is a target, for the caller to release. */
static struct route *record_refusal(struct client *client, mono_t began, const struct head *head,
                                    const struct target *target, const struct failure *failure)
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
    struct access_entry entry;
    access_begin(&entry, client, head, target);
    entry.began = began;
    entry.status = failure->status;
    entry.error = failure->type;
    access_end(&entry, client, route, NULL);
    return route;
}

static bool is_head_request(const struct head *head)
{
    return head && slice_equal(head->method, SLICE("HEAD"));
}

void reply_refuse_on(struct channel *channel, const struct head *head, const struct target *target,
                     const struct failure *failure)
{
    struct route *route = record_refusal(channel->client, *channel->since, head, target, failure);
    reply_with_failure(channel, route, failure, is_head_request(head));
    if (route)
        route_release(route);
    channel->type->end(channel, EXCHANGE_COMPLETE);
}

/* The connection stays only if the request was understood, and has no body still to come. */
void reply_refuse(struct client *client, const struct head *head, const struct target *target,
                  const struct failure *failure)
{
    struct route *route = record_refusal(client, client->since, head, target, failure);
    struct reply_style style = {
        .keep_alive = head && target && head->keep_alive && head->framing != FRAMING_CHUNKED &&
                      head->length == 0 && !is_connect(head) && client_may_stay(client),
        .answers_head = is_head_request(head),
    };
    /* A target with no head is a connection that may carry any protocol. */
    bool speaks_http = head || !target;
    if (speaks_http)
        reply_write_failure(client, route, failure, style);
    if (route)
        route_release(route);
    client_finish(client, !speaks_http       ? END_RESET
                          : style.keep_alive ? END_KEEP_ALIVE
                                             : END_LINGER);
}

void reply_write_established(struct client *client)
{
    buf_append(&client->output, SLICE("HTTP/1.1 200 Connection established\r\n\r\n"));
}
