/* The `namespace` backend: Linux namespaces, made directly, with no root, setuid program or daemon. The guest is
 * started first, so that it makes its network while this side works out the policy, the root and the cgroups. */
#include "linux/local.h"

typedef struct Namespace {
    Local local;
    GuestStart start;
} Namespace;

static uint64_t guarantees(const SandboxSetup *setup, uint64_t limits)
{
    /* An idmapped mount shows a single owner. */
    const SandboxSpec *spec = setup->spec;
    bool accounts = (spec->account_count || setup->survey) && !spec->store && !spec->workspace && identity_has_range();
    return isolated_guarantees(setup, limits) | (accounts ? CORDON_ENFORCES_ACCOUNTS : 0);
}

static GuestStart *start_of(Local *local)
{
    return &((Namespace *)local)->start;
}

static int begin(Local *local, SandboxError *error)
{
    bool online = local->setup->spec->network == CORDON_NETWORK_ALL;
    *start_of(local) = (GuestStart){local->program, online, take_fd(&local->far), &local->child};
    return start_guest(start_of(local), error);
}

static int send_setup(Local *local, SandboxError *error)
{
    AUTO(isolated_close) Isolated isolated = {0};
    if (isolated_plan(&isolated, local, error) < 0 || start_await(start_of(local), error) < 0 ||
        isolated_assign(&isolated, local, local->child.pid, error) < 0)
        return -1;
    return guest_send_setup(&local->guest, &isolated.setup, isolated.mounts, error);
}

static int start(Local *local, const cJSON *options, SandboxError *error)
{
    return send_setup(local, error) < 0 || local_finish(local, options, error) < 0 ? isolated_explain(error) : 0;
}

static void stop(Local *local)
{
    start_await(start_of(local), NULL);
}

static const Key keys[] = {{"cgroup", KEY_PATH}, {0}};
static const LocalKind kind = {
    "backends.namespace", keys, sizeof(Namespace), ISOLATED_ABILITIES, guarantees, start, stop, begin};

LOCAL_PLUGIN(kind, "namespace", "Linux namespaces, seccomp and cgroups")
