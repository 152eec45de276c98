#include "proxy/access_log.h"

#include "base/json_writer.h"
#include "proxy/trace.h"

#define LONGEST_LOGGED 1024
#define STATUS_CLIENT_LEFT 499

bool access_log_is_on(const struct client *client)
{
    return client_proxy(client)->io->log->access.fd >= 0;
}

void access_begin(struct access_entry *entry, struct client *client, const struct head *head,
                  const struct target *target)
{
    *entry = (struct access_entry){.request = loop_buf(client->task.loop), .began = client->since};
    if (!access_log_is_on(client))
        return;
    /* Now, while the app is there, and so that the names may be known by the end. */
    client_describe(client, &(struct peer_description){0});
    struct slice method = head ? head->method : slice_of(target ? "CONNECT" : "");
    buf_append(&entry->request, slice_first(method, LONGEST_LOGGED));
    buf_append(&entry->request, SLICE(" "));
    buf_append(&entry->request, head ? head_trace_id(head) : SLICE(""));
    buf_append(&entry->request, SLICE(" "));
    /* A query may hold a credential. Other bytes are escaped as a URL's, to be valid in JSON. */
    struct slice path = target ? target->path : SLICE("");
    path = slice_first(path, MIN(slice_find(path, '?'), LONGEST_LOGGED));
    for (size_t i = 0; i < path.len; i++) {
        if (path.ptr[i] & 0x80)
            buf_printf(&entry->request, "%%%02X", (uint8_t)path.ptr[i]);
        else
            buf_append(&entry->request, (struct slice){path.ptr + i, 1});
    }
}

static void put_text_or_null(struct buf *line, const char *key, struct slice text)
{
    if (text.len > 0)
        put_text(line, key, text);
    else
        put_null(line, key);
}

static void put_address(struct buf *line, const char *key, const union address *address)
{
    char text[ADDRESS_TEXT_SIZE];
    put_string(line, key,
               address->any.sa_family == AF_UNSPEC ? NULL : address_format(address, text));
}

void access_end(struct access_entry *entry, struct client *client, const struct route *route,
                const struct call_record *call)
{
    if (buf_len(&entry->request) == 0)
        return;
    const struct io *io = client_proxy(client)->io;
    const struct call_record none = {.first_byte = -1};
    call = call ? call : &none;
    struct slice path = buf_slice(&entry->request);
    struct slice method = slice_split(&path, ' ');
    struct slice trace_id = slice_split(&path, ' ');
    struct peer_description who;
    client_describe(client, &who);

    struct buf line = loop_buf(io->loop);
    put_open(&line, NULL, '{');
    put_time(&line, "time", wall_now());
    put_address(&line, "client", &client->address);
    put_text_or_null(&line, "user", slice_of(who.user));
    put_text_or_null(&line, "unit", slice_of(who.unit));
    put_text_or_null(&line, "method", method);
    put_string(&line, "route", route ? route->name : NULL);
    put_string(&line, "rule", route ? route->rule->name : NULL);
    put_address(&line, "address", &call->address);
    put_text_or_null(&line, "path", path);
    put_text_or_null(&line, "trace_id", trace_id);
    put_number(&line, "status", entry->status ? entry->status : STATUS_CLIENT_LEFT);
    put_string(&line, "error", entry->error ? error_type_name(entry->error) : NULL);
    put_number(&line, "bytes_in", entry->bytes_in);
    put_number(&line, "bytes_out", entry->bytes_out);
    put_bool(&line, "sent", call->sent);
    put_bool(&line, "reused", call->reused);
    put_bool(&line, "retried", call->retried);
    put_milliseconds(&line, "wait_ms", call->waited);
    put_milliseconds(&line, "dns_ms", call->opening.resolving);
    put_milliseconds(&line, "connect_ms", call->opening.connecting);
    put_milliseconds(&line, "tls_ms", call->opening.tls);
    put_milliseconds(&line, "first_byte_ms", call->first_byte);
    put_milliseconds(&line, "total_ms", io->loop->now - entry->began);
    put_close(&line, '}');
    log_sink_write(&io->log->access, buf_slice(&line));
    buf_clear(&line);
    buf_clear(&entry->request);
}
