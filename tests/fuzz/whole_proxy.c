#include "whole_proxy.h"

#include <sys/socket.h>
#include <unistd.h>

void whole_proxy_init(struct whole_proxy *whole, struct config *config)
{
    REQUIRE(loop_init(&whole->loop));
    log_init(&whole->log, &whole->loop);
    whole->log.level = LEVEL_ERROR;
    io_init(&whole->io, &whole->loop, &whole->log);
    whole->upstreams = must_exist(upstreams_new(&whole->io, config, &(struct problem){""}));
    whole->proxy = proxy_new(whole->upstreams);
}

void whole_proxy_destroy(struct whole_proxy *whole)
{
    proxy_free(whole->proxy);
    upstreams_free(whole->upstreams);
    io_destroy(&whole->io);
    log_destroy(&whole->log);
    REQUIRE(whole->loop.buffers.budget.used == 0);
    loop_destroy(&whole->loop);
}

void abort_socket(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(fd);
}
