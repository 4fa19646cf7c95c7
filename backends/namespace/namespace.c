/* The `namespace` backend: Linux namespaces, made directly, with no root, setuid program or daemon. The guest is
 * started first, so that it makes its network while this side works out the policy, the root and the cgroups.
 *
 *   host --clone--> guest, as PID 1
 */
#include "linux/local.h"

typedef struct Namespace {
    Local local;
    GuestStart start;
} Namespace;

static uint64_t guarantees(const SandboxSetup *setup, uint64_t limits)
{
    /* An idmapped mount shows a single owner. */
    const SandboxSpec *spec = setup->spec;
    bool asked = spec->account_count || setup->survey;
    uint64_t bits = isolated_guarantees(setup, limits);
    if (asked && !spec->store && !spec->workspace && identity_has_range())
        bits |= CORDON_ENFORCES_ACCOUNTS;
    return bits;
}

static GuestStart *start_of(Local *local)
{
    return &((Namespace *)local)->start;
}

static int begin(Local *local, SandboxError *error)
{
    bool online = local->setup->spec->network == CORDON_NETWORK_ALL;
    *start_of(local) = (GuestStart){
        .program = local->program, .online = online, .control = take_fd(&local->guest_end), .child = &local->child};
    return start_guest(start_of(local), error);
}

static int send_setup(Local *local, SandboxError *error)
{
    AUTO(isolated_close) Isolated isolated = {0};
    if (isolated_plan(&isolated, local, error) < 0)
        return -1;
    if (start_await(start_of(local), error) < 0)
        return -1;
    if (isolated_assign(&isolated, local, local->child.pid, error) < 0)
        return -1;
    return guest_send_setup(&local->guest, &isolated.setup, isolated.mounts, error);
}

static int start(Local *local, const cJSON *options, SandboxError *error)
{
    if (send_setup(local, error) < 0 || local_finish(local, options, error) < 0)
        return isolated_explain(local, error);
    return 0;
}

static void stop(Local *local)
{
    start_await(start_of(local), NULL);
}

static const Key keys[] = {{"cgroup", KEY_PATH}, {"share", KEY_TEXT}, {0}};
static const LocalKind kind = {.place = "backends.namespace",
                               .keys = keys,
                               .size = sizeof(Namespace),
                               .abilities = ISOLATED_ABILITIES,
                               .guarantees = guarantees,
                               .start = start,
                               .stop = stop,
                               .begin = begin};

LOCAL_PLUGIN(kind, "namespace", "Linux namespaces, seccomp and cgroups")
