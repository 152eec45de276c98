#include "daemon/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"

/* The standard streams, the loop, signals, logs and the resolver. */
#define ALWAYS_OPEN 12U
/* For admin clients and the files that a reload reads. A small limit can spare only a share. */
#define MOST_SPARE 64U
#define SPARE_SHARE 16U
/* A busier pool gets more, because the proxy counts each call before it accepts a client. */
#define MOST_KEPT_FOR_POOL 1024U

void descriptors_fill_standard(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

unsigned descriptors_raise_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    return (unsigned)MIN(limit.rlim_cur, INT_MAX);
}

unsigned descriptors_for_connections(unsigned limit, size_t listeners)
{
    size_t own = ALWAYS_OPEN + listeners + MIN(limit / SPARE_SHARE, MOST_SPARE);
    return limit > own ? limit - (unsigned)own : 1;
}

unsigned descriptors_for_clients(unsigned for_connections, unsigned max_total)
{
    /* A client leases one connection at a time, and idle ones are given up at need. */
    return for_connections - MIN(MIN(max_total, MOST_KEPT_FOR_POOL), for_connections / 2);
}
