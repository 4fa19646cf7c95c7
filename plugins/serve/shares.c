/* What the server spends on a sandbox's behalf, outside that sandbox's own limits. One sandbox may have half of each.
 */
#include "serve/box.h"

#include <stdatomic.h>

enum { UPLOADS_AT_ONCE = 4, LARGE_BODIES_AT_ONCE = 512 << 20 };

int share_take(Server *server, Box *box, Share share, int64_t amount, SandboxError *error)
{
    const struct {
        int64_t most;
        const char *what, *mend;
    } shares[] = {[SHARE_CALLS] = {server->max_connections, "requests", ", or raise --max-connections"},
                  [SHARE_MEMORY] = {LARGE_BODIES_AT_ONCE, "large requests and commands", ""},
                  [SHARE_SPOOL] = {UPLOADS_AT_ONCE * server->max_upload, "uploads", ", or raise --max-upload"}};
    bool all = atomic_fetch_add(&server->used[share], amount) + amount > shares[share].most;
    bool own = box && atomic_fetch_add(&box->used[share], amount) + amount > (shares[share].most + 1) / 2;
    if (!amount || (!all && !own))
        return 0;
    share_return(server, box, share, amount);
    return fail_quota(error, "the %s has too many %s at once; try again%s", own ? "sandbox" : "server",
                      shares[share].what, shares[share].mend);
}

void share_return(Server *server, Box *box, Share share, int64_t amount)
{
    server->used[share] -= amount;
    if (box)
        box->used[share] -= amount;
}
