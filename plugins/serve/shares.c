/* What the server spends on sandboxes' behalf, outside their own limits. Each tenant has an equal part, and one sandbox
 * may have half of that. */
#include "serve/replicas.h"

#include <stdatomic.h>

enum { UPLOADS_AT_ONCE = 4 };

static int64_t part_of(const Tenant *tenant, Share share)
{
    const Server *server = tenant->server;
    int64_t tenants = (int64_t)server->tenants.count;
    /* A tenant's calls to all the replicas may come in through one. */
    if (share == SHARE_CALLS && has_tenants(server))
        return replicas_part(server, server->max_connections / tenants);
    if (share == SHARE_CALLS)
        return server->max_connections;
    if (share == SHARE_MEMORY)
        return server->max_buffered / tenants;
    /* A smaller part would not hold the largest upload. */
    return UPLOADS_AT_ONCE * server->max_upload;
}

int share_take(Tenant *tenant, Box *box, Share share, int64_t amount, SandboxError *error)
{
    static const struct {
        const char *what, *option;
    } shares[] = {[SHARE_CALLS] = {"requests", "--max-connections"},
                  [SHARE_MEMORY] = {"large requests and replies", "--max-buffered"},
                  [SHARE_SPOOL] = {"uploads", "--max-upload"}};
    int64_t most = part_of(tenant, share);
    bool all = atomic_fetch_add(&tenant->used[share], amount) + amount > most;
    bool own = box && atomic_fetch_add(&box->used[share], amount) + amount > (most + 1) / 2;
    if (!amount || (!all && !own))
        return 0;
    share_return(tenant, box, share, amount);
    const char *whole = has_tenants(tenant->server) ? "tenant" : "server";
    return fail_quota(error, "the %s has too many %s at once; try again, or raise %s", own ? "sandbox" : whole,
                      shares[share].what, shares[share].option);
}

bool share_borrow(Box *box, int64_t amount)
{
    int64_t most = part_of(box->tenant, SHARE_MEMORY);
    return box->tenant->used[SHARE_MEMORY] + amount <= most / 2 && box->used[SHARE_MEMORY] + amount <= most / 4 &&
           share_take(box->tenant, box, SHARE_MEMORY, amount, &(SandboxError){0}) == 0;
}

void share_return(Tenant *tenant, Box *box, Share share, int64_t amount)
{
    tenant->used[share] -= amount;
    if (box)
        box->used[share] -= amount;
}
