/* Opening a box's sandbox within the quotas, and closing it. */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "serve/commands.h"

static int take_quota(Box *box, Quota quota, uint64_t amount, SandboxError *error)
{
    if (box->reserved[quota])
        return 0;
    if (quota_take(box->tenant, quota, (int64_t)amount, error) < 0)
        return -1;
    box->reserved[quota] = (int64_t)amount;
    return 0;
}

static int take_place(Box *box, SandboxError *error)
{
    Server *server = box->server;
    if (quota_check_machine(server, error) < 0)
        return -1;
    HOLD(&server->lock);
    if (server->stopping)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "the server is shutting down");
    if (take_quota(box, QUOTA_SANDBOXES, 1, error) < 0)
        return -1;
    server->box_count++;
    return 0;
}

/* Its own files are in memory too, and those that the server puts there are outside its limit on memory. */
static int take_limits(Box *box, SandboxError *error)
{
    const SandboxSpec *spec = cordon_spec(box->sandbox);
    if (take_quota(box, QUOTA_MEMORY, spec->memory + spec->disk, error) < 0)
        return -1;
    return take_quota(box, QUOTA_PIDS, spec->pids, error);
}

/* The tenant's frozen processes give way to a sandbox that it wants now. */
static int reserve(Box *box, int (*take)(Box *box, SandboxError *error), SandboxError *error)
{
    while (take(box, error) < 0)
        if (error->os_error != QUOTA_FULL || !boxes_make_room(box->tenant))
            return -1;
    return 0;
}

void box_close_sandbox(Box *box)
{
    Server *server = box->server;
    if (box->mcp)
        server->mcp->close(box->mcp);
    if (box->tools)
        cordon_tools_close(box->tools);
    cordon_close(TAKE(box->sandbox));
    for (size_t quota = 0; quota < QUOTAS; quota++) {
        box->tenant->taken[quota] -= box->reserved[quota];
        box->reserved[quota] = 0;
    }
    HOLD(&server->lock);
    server->box_count--;
    pthread_cond_broadcast(&server->changed);
}

const char *box_home_of(const Box *box, const char *user)
{
    if (text_equal(user, box->user))
        return box->own_home;
    if (box->stands_for_user && text_equal(user, "user"))
        return USER_HOME;
    return NULL;
}

int box_fail_user(const Box *box, const char *user, SandboxError *error)
{
    if (box->stands_for_user)
        return cordon_fail(error, CORDON_E_INVALID, 0, "this sandbox has no user '%.80s', only 'user' and 'root'",
                           user);
    return cordon_fail(error, CORDON_E_INVALID, 0,
                       "this sandbox has no user '%.80s': its one user is '%s'. For root and sudo, build a template "
                       "from an image, or have the operator pass --image and --user root",
                       user, box->user);
}

static int take_facts(Box *box, SandboxError *error)
{
    const SandboxSpec *spec = cordon_spec(box->sandbox);
    HOLD(&box->lock);
    box->opened_ms = clock_wall_ms();
    box->own_home = arena_text(&box->arena, cordon_facts(box->sandbox)->home);
    box->user = arena_text(&box->arena, spec->user);
    box->stands_for_user = spec->image && text_equal(spec->user, "root");
    box->home = box_home_of(box, json_text(box->recipe, "user"));
    if (!box->home)
        box->home = box->own_home;
    box->directory = json_text(box->recipe, "cwd");
    if (!box->directory)
        box->directory = box->home;
    box->memory = (int64_t)spec->memory;
    box->disk = (int64_t)spec->disk;
    box->millicpus = (int64_t)spec->millicpus;
    box->internet &= spec->network != CORDON_NETWORK_NONE;
    if (box->origin->reaches_host_ports && spec->network != CORDON_NETWORK_NONE)
        box->public_ports = false;
    box->description = describe_sandbox(&box->arena, box->sandbox);
    return arena_check(&box->arena, error);
}

static int fill(Box *box, Source source, SandboxError *error)
{
    if (source.sandbox)
        return cordon_checkpoint_copy(source.sandbox, box->sandbox, error);
    if (source.checkpoint >= 0)
        return cordon_checkpoint_restore(box->sandbox, source.checkpoint, error);
    if (box->stands_for_user && box->request)
        box_furnish(box);
    return 0;
}

/* The config has the rest of its network. */
static int complete_network(Box *box, SandboxError *error)
{
    if (!network_rules_of(box->request) && !network_proxy_of(box->request))
        return 0;
    return network_apply(box, box->request, !box->is_stored, error);
}

int box_open(Box *box, const Call *call, Source source, SandboxError *error)
{
    AUTO(config_scope) SandboxConfig *config = NULL;
    if (narrow_config(box, box->request, &config, error) < 0 || reserve(box, take_place, error) < 0)
        return -1;
    int64_t began_us = clock_us();
    int status;
    if (!config && box->origin->pool)
        status = cordon_pool_take(box->origin->pool, &box->sandbox, error);
    else
        status = cordon_open(config ? config : box->origin->config, &box->sandbox, error);
    if (status < 0 && backend_is_full(error))
        error->os_error = QUOTA_FULL;
    if (status < 0 || reserve(box, take_limits, error) < 0 || take_facts(box, error) < 0 ||
        audit_claim(box, call, error) < 0 || complete_network(box, error) < 0 || fill(box, source, error) < 0) {
        box_close_sandbox(box);
        return -1;
    }
    box->tenant->counts[COUNT_OPENS]++;
    box->tenant->counts[COUNT_OPEN_MICROSECONDS] += clock_us() - began_us;
    HOLD(&box->lock);
    box->is_open = true;
    return 0;
}

int box_create(Box *box, const Call *call, Source source, int64_t timeout_ms, SandboxError *error)
{
    if (box_open(box, call, source, error) < 0)
        return -1;
    box->started_ms = clock_wall_ms();
    box->first_timeout_ms = timeout_ms;
    box_set_timeout(box, timeout_ms);
    box_list(box);
    return 0;
}
