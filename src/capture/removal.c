#include "capture/removal.h"

#include "capture/routing.h"
#include "capture/ruleset.h"

bool capture_remove(struct problem *problem)
{
    struct nftables *nftables = nftables_open(problem);
    bool removed = nftables && ruleset_remove(nftables, problem) &&
                   routing_remove(AF_INET, problem) && routing_remove(AF_INET6, problem);
    nftables_close(nftables);
    return removed;
}
