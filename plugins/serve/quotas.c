/* What a tenant may have at once, and whether the machine has room for one more sandbox. */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "process/memory.h"
#include "serve/replicas.h"

#include <inttypes.h>
#include <stdatomic.h>

/* Between two looks at the machine's memory, too few sandboxes can open to matter. */
enum { LOOK_EVERY_MS = 100 };

const char *const quota_names[QUOTAS] = {[QUOTA_SANDBOXES] = "max_sandboxes",
                                         [QUOTA_MEMORY] = "max_memory",
                                         [QUOTA_PIDS] = "max_pids",
                                         [QUOTA_STORED] = "max_stored"};

static int describe_full(const Tenant *tenant, Quota quota, SandboxError *error)
{
    int64_t most = tenant->most[quota];
    char size[24];
    text_size(size, (uint64_t)most >> 20 << 20);
    if (quota == QUOTA_STORED)
        return fail_quota(
            error, "paused sandboxes, snapshots and templates may take %s here; remove some, or raise max_stored",
            size);
    if (quota == QUOTA_MEMORY)
        return fail_quota(error,
                          "your sandboxes' limits on memory and disk may add up to %s; kill or pause one, lower "
                          "cordon.limits.memory in the metadata, or have max_memory raised",
                          size);
    if (quota == QUOTA_PIDS)
        return fail_quota(error,
                          "your sandboxes' limits on processes may add up to %" PRId64
                          "; kill or pause one, lower cordon.limits.pids in the metadata, or have max_pids raised",
                          most);
    if (has_tenants(tenant->server))
        return fail_quota(error, "you have your %" PRId64 " sandboxes; kill or pause one, or have max_sandboxes raised",
                          most);
    return fail_quota(error, "the server has its %" PRId64 " sandboxes; kill one, or raise --max-sandboxes", most);
}

static int fail_full(const Tenant *tenant, Quota quota, SandboxError *error)
{
    describe_full(tenant, quota, error);
    if (has_replicas(tenant->server))
        cordon_fail_within(error, "on replica %zu", tenant->server->replica_index);
    return -1;
}

int quota_take(Tenant *tenant, Quota quota, int64_t amount, SandboxError *error)
{
    int64_t total = atomic_fetch_add(&tenant->taken[quota], amount) + amount;
    if (amount <= 0 || total <= tenant->most[quota])
        return 0;
    tenant->taken[quota] -= amount;
    return fail_full(tenant, quota, error);
}

int quota_check_machine(Server *server, SandboxError *error)
{
    if (clock_us() < server->has_room_until)
        return 0;
    if (memory_is_short())
        return fail_quota(error, "the machine has too little memory left for another sandbox; kill one, or try later");
    server->has_room_until = deadline_after(LOOK_EVERY_MS);
    return 0;
}
