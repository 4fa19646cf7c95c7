/* Starts the guest in namespaces that are made directly. It is started first, so that it makes its network while this
 * side works out the policy, the root and the cgroups.
 *
 *   host --clone--> guest, as PID 1
 */
#include "linux/local.h"

static GuestStart *start_of(Local *local)
{
    return &((Namespaced *)local)->start;
}

int namespaced_begin(Local *local, SandboxError *error)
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

int namespaced_start(Local *local, const cJSON *options, SandboxError *error)
{
    if (send_setup(local, error) < 0 || local_finish(local, options, error) < 0)
        return isolated_explain(local, error);
    return 0;
}

void namespaced_stop(Local *local)
{
    start_await(start_of(local), NULL);
}
