#include "net/netlink.h"

#include <assert.h>
#include <errno.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/units.h"

int netlink_open(int protocol)
{
    return socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
}

static void append(struct netlink_request *request, const void *bytes, size_t size)
{
    size_t used = request->header.nlmsg_len - sizeof(request->header);
    assert(used + size <= sizeof(request->body));
    memcpy(request->body + used, bytes, size);
    request->header.nlmsg_len += (uint32_t)NLMSG_ALIGN(size);
}

void netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
                   const void *fixed, size_t size)
{
    *request = (struct netlink_request){.header = {.nlmsg_len = sizeof(request->header),
                                                   .nlmsg_type = type,
                                                   .nlmsg_flags = NLM_F_REQUEST | flags}};
    append(request, fixed, size);
}

void netlink_add(struct netlink_request *request, uint16_t attribute, const void *value,
                 size_t size)
{
    struct rtattr header = {.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = attribute};
    append(request, &header, sizeof(header));
    append(request, value, size);
}

bool netlink_ask(int fd, const struct netlink_request *request, netlink_visitor *visit,
                 void *context)
{
    union {
        struct nlmsghdr first;
        char bytes[16 * KIB];
    } replies;
    if (send(fd, request, request->header.nlmsg_len, 0) < 0)
        return false;
    for (int left; (left = (int)recv(fd, &replies, sizeof(replies), 0)) > 0;) {
        for (const struct nlmsghdr *each = &replies.first; NLMSG_OK(each, left);
             each = NLMSG_NEXT(each, left)) {
            if (each->nlmsg_type == NLMSG_ERROR || each->nlmsg_type == NLMSG_DONE) {
                errno = -*(const int *)NLMSG_DATA(each);
                return errno == 0;
            }
            visit(each, context);
            if (!(each->nlmsg_flags & NLM_F_MULTI))
                return true;
        }
    }
    return false;
}

struct slice netlink_attributes(const struct nlmsghdr *reply, size_t fixed_size)
{
    return slice_from((struct slice){(const char *)reply, reply->nlmsg_len},
                      NLMSG_SPACE(fixed_size));
}

struct slice netlink_find(struct slice attributes, uint16_t attribute)
{
    int left = (int)attributes.len;
    for (const struct rtattr *each = (const void *)attributes.ptr; RTA_OK(each, left);
         each = RTA_NEXT(each, left)) {
        if ((each->rta_type & NLA_TYPE_MASK) == attribute)
            return (struct slice){RTA_DATA(each), RTA_PAYLOAD(each)};
    }
    return slice_first(attributes, 0);
}

bool netlink_read(struct slice attributes, uint16_t attribute, void *into, size_t size)
{
    struct slice value = netlink_find(attributes, attribute);
    if (value.len == size)
        memcpy(into, value.ptr, size);
    return value.len == size;
}
