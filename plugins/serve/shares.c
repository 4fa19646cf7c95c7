/* What the server spends on a sandbox's behalf, outside that sandbox's own limits. One sandbox may have half of each.
 */
#include "serve/box.h"

#include <stdatomic.h>

enum { UPLOADS_AT_ONCE = 4 };

int share_take(Tenant *tenant, Box *box, Share share, int64_t amount, SandboxError *error)
{
    Server *server = tenant->server;
    const struct {
        int64_t most;
        const char *what, *option;
    } shares[] = {[SHARE_CALLS] = {server->max_connections, "requests", "--max-connections"},
                  [SHARE_MEMORY] = {server->max_buffered, "large requests and replies", "--max-buffered"},
                  [SHARE_SPOOL] = {UPLOADS_AT_ONCE * server->max_upload, "uploads", "--max-upload"}};
    bool all = atomic_fetch_add(&server->used[share], amount) + amount > shares[share].most;
    bool own = box && atomic_fetch_add(&box->used[share], amount) + amount > (shares[share].most + 1) / 2;
    if (!amount || (!all && !own))
        return 0;
    share_return(tenant, box, share, amount);
    return fail_quota(error, "the %s has too many %s at once; try again, or raise %s", own ? "sandbox" : "server",
                      shares[share].what, shares[share].option);
}

bool share_borrow(Box *box, int64_t amount)
{
    Server *server = box->server;
    return server->used[SHARE_MEMORY] + amount <= server->max_buffered / 2 &&
           box->used[SHARE_MEMORY] + amount <= server->max_buffered / 4 &&
           share_take(box->tenant, box, SHARE_MEMORY, amount, &(SandboxError){0}) == 0;
}

void share_return(Tenant *tenant, Box *box, Share share, int64_t amount)
{
    tenant->server->used[share] -= amount;
    if (box)
        box->used[share] -= amount;
}
