#include "capture/transparent.h"

#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

#include "net/listener.h"
#include "peer/peer.h"

#define INBOX_SIZE 16

/* The option of IPv4 sets the same flag on an IPv6 socket. */
bool transparent_set(int fd)
{
    return setsockopt(fd, IPPROTO_IP, IP_TRANSPARENT, &(int){1}, sizeof(int)) == 0;
}

static bool is_transparent(int fd)
{
    int set = 0;
    getsockopt(fd, IPPROTO_IP, IP_TRANSPARENT, &set, &(socklen_t){sizeof(set)});
    return set;
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static socklen_t name_inbox(struct sockaddr_un *name, const union address *monitor)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int len = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "keepwarm-capture-%u",
                       address_port(monitor));
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
}

/* A message with room for one descriptor. It points into itself. */
struct parcel {
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

/* The length has no padding, or a sender could put a second descriptor there. */
static struct cmsghdr *parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){
        .message = {.msg_control = parcel->control, .msg_controllen = CMSG_LEN(sizeof(int))}};
    return (struct cmsghdr *)parcel->control;
}

void transparent_lend(int listener, const union address *monitor, uid_t monitor_user)
{
    if (is_transparent(listener))
        return;
    struct parcel parcel;
    struct cmsghdr *header = parcel_init(&parcel);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &listener, sizeof(int));

    struct sockaddr_un name;
    socklen_t size = name_inbox(&name, monitor);
    int fd = new_socket();
    if (fd < 0)
        return;
    if (connect(fd, (struct sockaddr *)&name, size) == 0 && peer_user(fd) == monitor_user)
        sendmsg(fd, &parcel.message, MSG_NOSIGNAL);
    close(fd);
}

int transparent_open_inbox(int fd)
{
    union address own = {0};
    getsockname(fd, &own.any, &(socklen_t){sizeof(own)});
    struct sockaddr_un name;
    socklen_t size = name_inbox(&name, &own);
    int inbox = new_socket();
    if (inbox < 0 ||
        (bind(inbox, (struct sockaddr *)&name, size) == 0 && listen(inbox, INBOX_SIZE) == 0))
        return inbox;
    close(inbox);
    return -1;
}

static void serve(int sender, uint16_t port)
{
    struct parcel parcel;
    struct cmsghdr *header = parcel_init(&parcel);
    if (recvmsg(sender, &parcel.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0 ||
        header->cmsg_type != SCM_RIGHTS)
        return;
    int listener;
    memcpy(&listener, CMSG_DATA(header), sizeof(listener));
    struct listen_address address;
    if (listener_address(listener, &address) && address_is_loopback(&address.ip) &&
        address_port(&address.ip) == port)
        transparent_set(listener);
    close(listener);
}

void transparent_serve_inbox(int inbox, uid_t daemon_user, uint16_t port)
{
    for (int sender, count = 0;
         count < INBOX_SIZE && (sender = accept4(inbox, NULL, NULL, SOCK_CLOEXEC)) >= 0; count++) {
        if (peer_user(sender) == daemon_user)
            serve(sender, port);
        close(sender);
    }
}
