#include "cli/admin_client.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/config.h"

#define PATIENCE_SECONDS 10
/* A reload may have thousands of certificates to read. */
#define POST_PATIENCE_SECONDS 60
#define MAX_REPLY_SIZE (256 * MIB)
#define READ_SIZE (64 * KIB)

bool admin_locate(struct listen_address *address, const char *admin, const char *config_path,
                  struct problem *problem)
{
    struct url url;
    char authority[ENDPOINT_TEXT_SIZE];
    if (admin && url_parse(&url, slice_of(admin)) == NULL && !url.https) /* from a browser's bar */
        admin = endpoint_format(&url.endpoint, "", authority);
    if (admin)
        return listen_address_parse(address, admin, problem);
    return config_load_admin(config_path ? config_path : config_default_path(), address, problem) ||
           fail(problem, "%s\nTo find the daemon without this file, give --admin ADDR.",
                problem->text);
}

static bool connect_to(int fd, const struct listen_address *address)
{
    if (!listen_address_is_unix(address))
        return connect(fd, &address->ip.any, address_size(&address->ip)) == 0;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    memcpy(name.sun_path, address->path, sizeof(name.sun_path));
    return connect(fd, (const struct sockaddr *)&name, sizeof(name)) == 0;
}

static bool set_patience(int fd, int seconds)
{
    const struct timeval patience = {.tv_sec = seconds};
    return setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) == 0 &&
           setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0;
}

/*
 * HTTP/1.0, so that the reply is unchunked and ends with the connection. Host is the address
 * itself, so that the proxy's port, given by mistake, passes the request on to nobody.
 */
static bool send_request(int fd, const struct listen_address *address, bool post,
                         const char *target)
{
    char host[ADDRESS_TEXT_SIZE] = "localhost";
    if (!listen_address_is_unix(address))
        address_format(&address->ip, host);
    char *request = xasprintf("%s %s HTTP/1.0\r\nHost: %s\r\nContent-Length: 0\r\n\r\n",
                              post ? "POST" : "GET", target, host);
    bool sent = send(fd, request, strlen(request), MSG_NOSIGNAL) == (ssize_t)strlen(request);
    free(request);
    return sent;
}

static bool read_to_end(int fd, struct buf *raw)
{
    while (buf_len(raw) < MAX_REPLY_SIZE) {
        ssize_t got = recv(fd, buf_reserve(raw, READ_SIZE), READ_SIZE, 0);
        if (got > 0)
            buf_commit(raw, (size_t)got);
        else if (got == 0 || errno != EINTR)
            return got == 0;
    }
    errno = EMSGSIZE;
    return false;
}

/* Leaves only the body. False unless it is a whole reply. */
static bool strip_head(struct admin_reply *reply)
{
    struct slice rest = buf_slice(&reply->body);
    struct slice line = slice_split(&rest, '\n');
    uint64_t status;
    if (!slice_starts_nocase(slice_split(&line, ' '), SLICE("HTTP/1.")) ||
        !slice_to_number(slice_first(line, 3), &status))
        return false;
    reply->status = (int)status;

    /* A long reply has no length. It is JSON, which shows by itself whether it is whole. */
    uint64_t length = UINT64_MAX;
    while ((line = slice_split(&rest, '\n')).len > 1) {
        if (slice_equal_nocase(slice_split(&line, ':'), SLICE("Content-Length")))
            slice_to_number(slice_trim(slice_split(&line, '\r')), &length);
    }
    buf_consume(&reply->body, buf_len(&reply->body) - rest.len);
    return length == rest.len ||
           (length == UINT64_MAX && reply->status == 200 && rest.len > 0 && rest.ptr[0] == '{');
}

static bool explain(int error, const struct listen_address *address, struct problem *problem)
{
    char where[LISTEN_TEXT_SIZE];
    listen_address_format(address, where);
    if (error == ECONNREFUSED || error == ENOENT)
        return fail(problem,
                    "cannot reach the daemon at %s: %s (is it running? --admin or -c says where)",
                    where, strerror(error));
    if (error == EAGAIN || error == EINPROGRESS)
        return fail(problem, "the daemon at %s did not answer in time", where);
    if (error == EPROTO)
        return fail(
            problem,
            "the reply from %s is cut short or makes no sense: is that keepwarm's admin address?",
            where);
    return fail(problem, "cannot reach the daemon at %s: %s", where, strerror(error));
}

static bool ask(const struct listen_address *address, bool post, const char *target,
                struct admin_reply *reply, struct problem *problem)
{
    *reply = (struct admin_reply){0};
    int fd = connect_blocking(address, post ? POST_PATIENCE_SECONDS : PATIENCE_SECONDS);
    if (fd < 0)
        return explain(errno, address, problem);
    bool heard = send_request(fd, address, post, target) && read_to_end(fd, &reply->body);
    int error = heard ? EPROTO : errno;
    close(fd);
    if (heard && strip_head(reply))
        return true;
    buf_clear(&reply->body);
    return explain(error, address, problem);
}

bool admin_get(const struct listen_address *address, const char *target, struct admin_reply *reply,
               struct problem *problem)
{
    return ask(address, false, target, reply, problem);
}

bool admin_post(const struct listen_address *address, const char *target, struct admin_reply *reply,
                struct problem *problem)
{
    return ask(address, true, target, reply, problem);
}

json_t *admin_get_json(const struct listen_address *address, const char *target,
                       struct problem *problem)
{
    struct admin_reply reply;
    if (!admin_get(address, target, &reply, problem))
        return NULL;
    struct slice body = buf_slice(&reply.body);
    json_t *json = reply.status == 200 ? json_loadb(body.ptr, body.len, 0, NULL) : NULL;
    buf_clear(&reply.body);
    if (json_is_object(json))
        return json;
    json_decref(json);
    char where[LISTEN_TEXT_SIZE];
    fail(problem, "%s answered %s with %d and no JSON: is that keepwarm's admin address?",
         listen_address_format(address, where), target, reply.status);
    return NULL;
}

json_t *admin_get_listing(const struct listen_address *address, const char *target, const char *key,
                          struct problem *problem)
{
    json_t *json = admin_get_json(address, target, problem);
    if (!json || json_is_array(json_object_get(json, key)))
        return json;
    json_decref(json);
    explain(EPROTO, address, problem);
    return NULL;
}

bool admin_reload(const struct listen_address *address, struct problem *problem)
{
    struct admin_reply reply;
    if (!admin_post(address, "/reload", &reply, problem))
        return false;
    struct slice body = buf_slice(&reply.body);
    body.len -= body.len > 0 && body.ptr[body.len - 1] == '\n';
    if (reply.status == 400)
        fail(problem, "%.*s\nThe daemon keeps the settings that it had.", SLICE_ARGS(body));
    else if (reply.status != 200)
        fail(problem, "not reloaded (%d): %.*s", reply.status, SLICE_ARGS(body));
    buf_clear(&reply.body);
    return reply.status == 200;
}

bool admin_is_absent(const struct listen_address *address)
{
    int fd = connect_blocking(address, PATIENCE_SECONDS);
    if (fd >= 0)
        close(fd);
    return fd < 0 && (errno == ECONNREFUSED || errno == ENOENT);
}

int connect_blocking(const struct listen_address *address, int seconds)
{
    int fd = socket(address->ip.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || (set_patience(fd, seconds) && connect_to(fd, address)))
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}
