#include "capture/nftables.h"

#if HAVE_NFTABLES
#include <dlfcn.h>
#include <linux/capability.h>
#include <linux/netlink.h>
#include <nftables/libnftables.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/slice.h"

#define LIBRARY "libnftables.so.1"
#define CALL(library, function) ((__typeof__(&(function)))must_exist(dlsym(library, #function)))

struct nftables {
    void *library;
    struct nft_ctx *context;
};

static bool has_net_admin(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    return syscall(SYS_capget, &header, sets) == 0 &&
           sets[CAP_TO_INDEX(CAP_NET_ADMIN)].effective & CAP_TO_MASK(CAP_NET_ADMIN);
}

/* The library exits if it finds this out itself. */
static bool has_netfilter(void)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
    return fd >= 0 && close(fd) == 0;
}

struct nftables *nftables_open(struct problem *problem)
{
    void *library = NULL;
    if (!has_net_admin())
        fail(problem, "capture needs CAP_NET_ADMIN; start keepwarm-capture.service, or use sudo");
    else if (!has_netfilter())
        fail(problem, "capture needs Linux 5.12 with nftables (CONFIG_NF_TABLES)");
    else if (library = dlopen(LIBRARY, RTLD_NOW), !library)
        fail(problem, "capture needs Linux 5.12 and libnftables: %s", dlerror());
    if (!library)
        return NULL;
    struct nftables *nftables = xmalloc(sizeof(*nftables));
    *nftables = (struct nftables){library, must_exist(CALL(library, nft_ctx_new)(NFT_CTX_DEFAULT))};
    CALL(library, nft_ctx_buffer_output)(nftables->context);
    CALL(library, nft_ctx_buffer_error)(nftables->context);
    return nftables;
}

void nftables_close(struct nftables *nftables)
{
    if (nftables)
        CALL(nftables->library, nft_ctx_free)(nftables->context);
    free(nftables);
}

bool nftables_run(struct nftables *nftables, const char *commands, struct problem *problem)
{
    void *library = nftables->library;
    bool done = CALL(library, nft_run_cmd_from_buffer)(nftables->context, commands) == 0;
    /* Reading a buffer also empties it. */
    CALL(library, nft_ctx_get_output_buffer)(nftables->context);
    struct slice errors = slice_of(CALL(library, nft_ctx_get_error_buffer)(nftables->context));
    struct slice complaint = slice_split(&errors, '\n');
    return done || fail(problem, "%.*s", SLICE_ARGS(complaint));
}

#else
#include <stddef.h>

static bool refuse(struct problem *problem)
{
    return fail(problem, "this keepwarm was built without capture (meson setup -Dcapture=enabled)");
}

struct nftables *nftables_open(struct problem *problem)
{
    refuse(problem);
    return NULL;
}

void nftables_close(struct nftables *nftables)
{
    (void)nftables;
}

bool nftables_run(struct nftables *nftables, const char *commands, struct problem *problem)
{
    (void)nftables, (void)commands;
    return refuse(problem);
}
#endif
