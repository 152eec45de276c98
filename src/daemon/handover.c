#include "daemon/handover.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "daemon/libsystemd.h"

#define LONGEST_QUEUE 65535

static const char *const source_names[] = {
    [SOCKET_BOUND] = "bound", [SOCKET_SYSTEMD] = "systemd", [SOCKET_CONTROL] = "control"};

void handover_add(struct handover *handover, int fd, enum socket_source source)
{
    handover->sockets =
        xrealloc(handover->sockets, (handover->count + 1) * sizeof(*handover->sockets));
    handover->sockets[handover->count++] = (struct passed_socket){fd, source};
}

void handover_add_older(struct handover *handover, int channel)
{
    handover->older = xrealloc(handover->older, (handover->older_count + 1) * sizeof(channel));
    handover->older[handover->older_count++] = channel;
}

void handover_clear(struct handover *handover)
{
    if (handover->channel >= 0)
        close(handover->channel);
    free(handover->sockets);
    free(handover->older);
    *handover = (struct handover){.channel = -1};
}

char *handover_describe(const struct handover *handover, int stderr_fd)
{
    json_t *record = must_exist(json_pack(
        "{s:i, s:i, s:i, s:I}", "channel", handover->channel, "stderr", stderr_fd, "socket_mode",
        (int)handover->access.mode, "socket_group", (json_int_t)handover->access.group));
    for (size_t source = 0; source < COUNT_OF(source_names); source++)
        json_object_set_new(record, source_names[source], json_array());
    for (size_t i = 0; i < handover->count; i++) {
        const struct passed_socket *socket = &handover->sockets[i];
        json_array_append_new(json_object_get(record, source_names[socket->source]),
                              json_integer(socket->fd));
    }
    json_t *older = json_array();
    for (size_t i = 0; i < handover->older_count; i++)
        json_array_append_new(older, json_integer(handover->older[i]));
    json_object_set_new(record, "older", older);
    char *value = must_exist(json_dumps(record, JSON_COMPACT));
    char *variable = xasprintf(HANDOVER_VARIABLE "=%s", value);
    free(value);
    json_decref(record);
    return variable;
}

static bool read_record(struct handover *handover, json_t *record)
{
    int channel;
    int stderr_fd;
    int mode;
    json_int_t group;
    if (json_unpack(record, "{s:i, s:i, s:i, s:I}", "channel", &channel, "stderr", &stderr_fd,
                    "socket_mode", &mode, "socket_group", &group) != 0 ||
        fcntl(channel, F_SETFD, FD_CLOEXEC) != 0 || dup2(stderr_fd, STDERR_FILENO) < 0)
        return false;
    close(stderr_fd);
    handover->channel = channel;
    handover->access = (struct socket_access){(mode_t)mode, (gid_t)group};
    for (size_t source = 0; source < COUNT_OF(source_names); source++) {
        const json_t *list = json_object_get(record, source_names[source]);
        for (size_t i = 0; i < json_array_size(list); i++) {
            int fd = (int)json_integer_value(json_array_get(list, i));
            if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0)
                return false;
            handover_add(handover, fd, (enum socket_source)source);
        }
    }
    const json_t *older = json_object_get(record, "older");
    for (size_t i = 0; i < json_array_size(older); i++) {
        int fd = (int)json_integer_value(json_array_get(older, i));
        if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0)
            return false;
        handover_add_older(handover, fd);
    }
    return true;
}

bool handover_receive(struct handover *handover, struct problem *problem)
{
    *handover = (struct handover){.channel = -1};
    for (int i = 0, passed = sd_listen_fds(true); i < passed; i++)
        handover_add(handover, SD_LISTEN_FDS_START + i, SOCKET_SYSTEMD);
    const char *text = getenv(HANDOVER_VARIABLE);
    if (!text)
        return true;
    json_t *record = json_loads(text, 0, NULL);
    bool understood = read_record(handover, record);
    json_decref(record);
    unsetenv(HANDOVER_VARIABLE);
    return understood || fail(problem, HANDOVER_VARIABLE
                              " does not name open descriptors; only an upgrade sets it");
}

bool handover_confirm(struct handover *handover, struct problem *problem)
{
    if (handover->channel < 0)
        return true;
    char byte = '\0';
    if (write(handover->channel, &byte, 1) != 1 || read(handover->channel, &byte, 1) != 1)
        return fail(problem, "the process that began this upgrade has ended");
    handover_add_older(handover, handover->channel);
    handover->channel = -1;
    return true;
}

void hang_up_on_waiting_clients(int listener, unsigned most)
{
    for (int fd; most > 0 && (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; most--)
        close(fd);
}

void handover_fail(const struct handover *handover, const struct problem *problem)
{
    if (handover->channel >= 0) {
        (void)send(handover->channel, problem->text, strlen(problem->text), MSG_NOSIGNAL);
        return;
    }
    for (size_t i = 0; i < handover->count; i++) {
        int fd = handover->sockets[i].fd;
        if (fcntl(fd, F_SETFL, O_NONBLOCK) == 0)
            hang_up_on_waiting_clients(fd, LONGEST_QUEUE);
    }
}
