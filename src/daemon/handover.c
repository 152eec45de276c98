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
    *handover = (struct handover){.channel = -1, .state = -1};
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

/* One byte, with room for one descriptor. */
struct release {
    struct msghdr message;
    struct iovec part;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void release_init(struct release *release)
{
    *release = (struct release){
        .message = {.msg_iov = &release->part,
                    .msg_iovlen = 1,
                    .msg_control = release->control,
                    .msg_controllen = sizeof(release->control)},
        .part = {&release->byte, 1},
    };
}

void handover_release(int channel, int state)
{
    struct release release;
    release_init(&release);
    struct cmsghdr *header = CMSG_FIRSTHDR(&release.message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &state, sizeof(int));
    /* The upgrade matters more than the state. */
    if (state < 0 || sendmsg(channel, &release.message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        (void)send(channel, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (state >= 0)
        close(state);
}

static bool await_release(struct handover *handover)
{
    struct release release;
    release_init(&release);
    if (recvmsg(handover->channel, &release.message, MSG_CMSG_CLOEXEC) != 1)
        return false;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&release.message);
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&handover->state, CMSG_DATA(header), sizeof(int));
    return true;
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
    *handover = (struct handover){.channel = -1, .state = -1};
    for (int i = 0, passed = systemd_take_sockets(); i < passed; i++)
        handover_add(handover, SYSTEMD_FIRST_SOCKET + i, SOCKET_SYSTEMD);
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
    if (write(handover->channel, "", 1) != 1 || !await_release(handover))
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
