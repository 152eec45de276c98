/*
 * Preloaded into a daemon: takes away what Linux 3.10 lacks. $ALSO_WITHOUT takes one thing more,
 * "tcp_diag" or "tcp_info".
 */
#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <linux/filter.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/seccomp.h>
#include <linux/sock_diag.h>

/* The last of each kind that Linux 3.10 has. */
#define LAST_SYSTEM_CALL SYS_finit_module
#define LAST_SOCKET_OPTION SO_SELECT_ERR_QUEUE
#define LAST_TCP_OPTION TCP_TIMESTAMP
#define LAST_DIAG_ATTRIBUTE INET_DIAG_SHUTDOWN
#define TCP_INFO_SIZE 104U

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */

static bool is_without(const char *name)
{
    const char *also = getenv("ALSO_WITHOUT");
    return also && strcmp(also, name) == 0;
}

static int refuse(int error)
{
    errno = error;
    return -1;
}

/* By a filter, which also sees the calls that libc and OpenSSL make directly. */
__attribute__((constructor)) static void remove_system_calls(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, LAST_SYSTEM_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof(steps) / sizeof(*steps), steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
        abort();
}

/* OpenSSL reads /dev/urandom only on a kernel that says it is old. */
int uname(struct utsname *name)
{
    int result = REAL(uname)(name);
    memcpy(name->release, "3.10.0", sizeof("3.10.0"));
    return result;
}

/* OpenSSL would then leave a segment on the host, as a note that the kernel has entropy. */
int shmget(key_t key, size_t size, int flags)
{
    (void)key, (void)size, (void)flags;
    return refuse(ENOSYS);
}

int socket(int family, int type, int protocol)
{
    if (family == AF_NETLINK && protocol == NETLINK_NETFILTER)
        return refuse(EPROTONOSUPPORT);
    return REAL(socket)(family, type, protocol);
}

static bool is_too_new(int level, int name)
{
    return (level == SOL_SOCKET && name > LAST_SOCKET_OPTION) ||
           (level == IPPROTO_TCP && name > LAST_TCP_OPTION);
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
    return is_too_new(level, name) ? refuse(ENOPROTOOPT)
                                   : REAL(setsockopt)(fd, level, name, value, size);
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    socklen_t most = is_without("tcp_info") ? TCP_INFO_SIZE / 4 : TCP_INFO_SIZE;
    if (level == IPPROTO_TCP && name == TCP_INFO && *size > most)
        *size = most;
    return is_too_new(level, name) ? refuse(ENOPROTOOPT)
                                   : REAL(getsockopt)(fd, level, name, value, size);
}

static bool is_socket_table(int fd)
{
    int protocol = 0;
    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)});
    return protocol == NETLINK_SOCK_DIAG;
}

static void hide_new_attributes(struct nlmsghdr *reply)
{
    int left = (int)NLMSG_PAYLOAD(reply, sizeof(struct inet_diag_msg));
    for (struct rtattr *each = (void *)((struct inet_diag_msg *)NLMSG_DATA(reply) + 1);
         RTA_OK(each, left); each = RTA_NEXT(each, left)) {
        if (each->rta_type > LAST_DIAG_ATTRIBUTE)
            each->rta_type = INET_DIAG_NONE;
    }
}

ssize_t recv(int fd, void *bytes, size_t size, int flags)
{
    ssize_t len = REAL(recv)(fd, bytes, size, flags);
    int left = len > 0 && is_socket_table(fd) ? (int)len : 0;
    for (struct nlmsghdr *reply = bytes; NLMSG_OK(reply, left); reply = NLMSG_NEXT(reply, left)) {
        if (is_without("tcp_diag")) {
            reply->nlmsg_type = NLMSG_ERROR;
            *(int *)NLMSG_DATA(reply) = -ENOENT;
        } else if (reply->nlmsg_type == SOCK_DIAG_BY_FAMILY) {
            hide_new_attributes(reply);
        }
    }
    return len;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
