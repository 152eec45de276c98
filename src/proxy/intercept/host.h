/* Which entries a retry is for. */
#pragma once

#include "base/endpoint.h"

/* Port 0 in `host` is every port. */
static inline bool is_on_host(const struct endpoint *endpoint, const struct endpoint *host)
{
    return strcmp(endpoint->host, host->host) == 0 && (!host->port || host->port == endpoint->port);
}
