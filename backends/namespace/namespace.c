/* The `namespace` backend: Linux namespaces, made directly, with no root, setuid program or daemon. The guest is
 * started first, so that it loads while this side plans the root and makes the cgroups. */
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

static int send_setup(Local *local, SandboxError *error)
{
    AUTO(isolated_close) Isolated isolated = {0};
    if (isolated_plan(&isolated, local, local->child.pid, error) < 0)
        return -1;
    return guest_send_setup(&local->guest, &isolated.setup, isolated.mounts, error);
}

static int start(Local *local, const cJSON *options, const char *guest, int control, SandboxError *error)
{
    GuestStart *begun = &((Namespace *)local)->start;
    *begun = (GuestStart){guest, local->setup->spec->network == CORDON_NETWORK_ALL, control};
    int status = start_guest(begun, &local->child, error);
    close(control);
    if (status == 0 && send_setup(local, error) == 0 && local_finish(local, options, error) == 0)
        return 0;
    start_explain(begun, error);
    return isolated_explain(error);
}

static const Key keys[] = {{"cgroup", KEY_PATH}, {0}};
static const LocalKind kind = {"backends.namespace", keys, sizeof(Namespace), ISOLATED_ABILITIES, guarantees, start};

LOCAL_PLUGIN(kind, "namespace", "Linux namespaces, seccomp and cgroups")
