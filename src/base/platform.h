/*
 * What old headers lack: those of glibc 2.17 and Linux 3.10, and musl's. The numbers are the
 * kernel's, and never change. A binary that is built with them still finds out at run time what its
 * kernel can do.
 */
#pragma once

#include <netdb.h>
#include <netinet/in.h> /* before the kernel's headers, which clash with it */
#include <netinet/tcp.h>
#include <stdint.h>
#include <sys/mman.h>

#include <linux/fib_rules.h>
#include <linux/inet_diag.h>
#include <linux/magic.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/version.h>

#ifndef _PATH_HOSTS
#define _PATH_HOSTS "/etc/hosts" /* NOLINT(bugprone-reserved-identifier) */
#endif
#ifndef TCP_NOTSENT_LOWAT
#define TCP_NOTSENT_LOWAT 25
#endif
#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif
#ifndef MFD_CLOEXEC
#define MFD_CLOEXEC 1U
#endif
#ifndef CGROUP2_SUPER_MAGIC
#define CGROUP2_SUPER_MAGIC 0x63677270
#endif
#ifndef NFT_OBJECT_COUNTER
#define NFT_OBJECT_COUNTER 1
#endif

/* #ifndef cannot see enums and structs. These macros hide any that a vendor has backported. */
#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 10, 0)
#define FRA_UID_RANGE 20
#define FRA_PROTOCOL 21
#define INET_DIAG_CGROUP_ID 21
#define INET_DIAG_SOCKOPT 22
#define NFT_MSG_GETOBJ 19
#define NFTA_OBJ_TABLE 1
#define NFTA_OBJ_NAME 2
#define NFTA_OBJ_TYPE 3
#define NFTA_OBJ_DATA 4

#define fib_rule_uid_range own_fib_rule_uid_range
struct fib_rule_uid_range {
    uint32_t start, end;
};

#define inet_diag_sockopt own_inet_diag_sockopt
struct inet_diag_sockopt {
    uint8_t before : 5, transparent : 1, after : 2;
    uint8_t rest;
};
#endif

#if __has_include(<linux/posix_acl_xattr.h>)
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#else
#define ACL_USER_OBJ 0x01
#define ACL_USER 0x02
#define ACL_GROUP_OBJ 0x04
#define ACL_GROUP 0x08
#define ACL_MASK 0x10
#define ACL_OTHER 0x20
#define ACL_READ 0x04
#define ACL_EXECUTE 0x01

struct posix_acl_xattr_header {
    uint32_t a_version;
};

struct posix_acl_xattr_entry {
    uint16_t e_tag, e_perm;
    uint32_t e_id;
};
#endif
