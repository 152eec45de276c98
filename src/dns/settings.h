/* Where names are looked up. */
#pragma once

#include "net/address.h"

struct static_host {
    char *name;               /* canonical, as in struct endpoint */
    union address *addresses; /* with port 0 */
    size_t address_count;
};

struct dns_settings {
    union address *servers; /* each with its port; none means the system's */
    size_t server_count;
    struct static_host *hosts; /* sorted by name, in strcmp() order */
    size_t host_count;
};
