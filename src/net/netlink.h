/* Requests to the kernel over netlink. It answers within the calls, so none of them waits. */
#pragma once

#include <linux/netlink.h>

#include "base/slice.h"

struct netlink_request {
    struct nlmsghdr header;
    char body[128];
};

/* A socket for the caller to close, or -1. */
int netlink_open(int protocol);

/* `fixed` is the struct that messages of this type begin with. */
void netlink_begin(struct netlink_request *, uint16_t type, uint16_t flags, const void *fixed,
                   size_t size);
void netlink_add(struct netlink_request *, uint16_t attribute, const void *value, size_t size);

/* Visits each reply that has content; with NULL there must be none. False sets errno. */
typedef void netlink_visitor(const struct nlmsghdr *reply, void *context);
bool netlink_ask(int fd, const struct netlink_request *, netlink_visitor *, void *context);

/* What follows the struct that a reply begins with. */
struct slice netlink_attributes(const struct nlmsghdr *reply, size_t fixed_size);
/* The value of an attribute, which may be attributes in turn. Empty if it is not there. */
struct slice netlink_find(struct slice attributes, uint16_t attribute);
/* Copies the value, if it is there with that size. */
bool netlink_read(struct slice attributes, uint16_t attribute, void *into, size_t size);
