#include "proxy/access_log.h"

#include <jansson.h>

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
    for (size_t i = 0; i < path.len; i++)
        buf_printf(&entry->request, path.ptr[i] & 0x80 ? "%%%02X" : "%c", (uint8_t)path.ptr[i]);
}

static json_t *text_or_null(struct slice text)
{
    return text.len > 0 ? json_stringn(text.ptr, text.len) : json_null();
}

static json_t *address_or_null(const union address *address)
{
    char text[ADDRESS_TEXT_SIZE];
    return address->any.sa_family == AF_UNSPEC ? json_null()
                                               : json_string(address_format(address, text));
}

static json_t *milliseconds(duration_t duration)
{
    return duration < 0 ? json_null() : json_real((double)duration / MILLISECOND);
}

static int append_json(const char *bytes, size_t len, void *out)
{
    buf_append(out, (struct slice){bytes, len});
    return 0;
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
    struct buf line = loop_buf(io->loop);
    log_append_time(&line);
    struct peer_description who;
    client_describe(client, &who);

    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        {"time", text_or_null(buf_slice(&line))},
        {"client", json_string(address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0}))},
        {"user", text_or_null(slice_of(who.user))},
        {"unit", text_or_null(slice_of(who.unit))},
        {"method", text_or_null(method)},
        {"route", route ? json_string(route->name) : json_null()},
        {"rule", route ? json_string(route->rule->name) : json_null()},
        {"address", address_or_null(&call->address)},
        {"path", text_or_null(path)},
        {"trace_id", text_or_null(trace_id)},
        {"status", json_integer(entry->status ? entry->status : STATUS_CLIENT_LEFT)},
        {"error", entry->error ? json_string(error_type_name(entry->error)) : json_null()},
        {"bytes_in", json_integer((json_int_t)entry->bytes_in)},
        {"bytes_out", json_integer((json_int_t)entry->bytes_out)},
        {"sent", json_boolean(call->sent)},
        {"reused", json_boolean(call->reused)},
        {"retried", json_boolean(call->retried)},
        {"wait_ms", milliseconds(call->waited)},
        {"dns_ms", milliseconds(call->opening.resolving)},
        {"connect_ms", milliseconds(call->opening.connecting)},
        {"tls_ms", milliseconds(call->opening.tls)},
        {"first_byte_ms", milliseconds(call->first_byte)},
        {"total_ms", milliseconds(io->loop->now - entry->began)},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new_nocheck(object, fields[i].name, fields[i].value);
    buf_clear(&line);
    json_dump_callback(object, append_json, &line, JSON_COMPACT | JSON_REAL_PRECISION(12));
    json_decref(object);
    log_sink_write(&io->log->access, buf_slice(&line));
    buf_clear(&line);
    buf_clear(&entry->request);
}
