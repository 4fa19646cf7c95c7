/* The stage that gives a sandbox the agent of the `ssh` service. */
#include "base/error.h"
#include "features/features.h"

#include <cordon/ssh.h>

#define AGENT_PATH "/run/cordon/ssh-agent"

typedef struct Ssh {
    const SandboxSshService *service;
    SandboxSsh *open;
    const char *socket;
} Ssh;

static const SandboxSshService *load(const Sandbox *sandbox, SandboxError *error)
{
    return cordon_service(sandbox->config, "ssh-agent", sizeof(SandboxSshService), error);
}

static bool is_wanted(const Sandbox *sandbox)
{
    return cJSON_GetArraySize(config_value(sandbox->config, "ssh")) > 0;
}

static int configure(Sandbox *sandbox, SandboxError *error)
{
    if (!is_wanted(sandbox))
        return 0;
    const SandboxSshService *service = load(sandbox, error);
    if (!service)
        return -1;
    return service->configure(sandbox->config, error);
}

static int plan(Sandbox *sandbox, SandboxError *error)
{
    Ssh *ssh = stage_state(sandbox, &ssh_stage);
    if (!is_wanted(sandbox))
        return 0;
    ssh->service = load(sandbox, error);
    if (!ssh->service)
        return -1;
    ssh->open = ssh->service->open(sandbox->config, &sandbox->spec.abi, &ssh->socket, error);
    if (!ssh->open)
        return -1;
    return cordon_spec_set_variable(&sandbox->spec.abi, "SSH_AUTH_SOCK", AGENT_PATH, error);
}

static int fit(Sandbox *sandbox, SandboxError *error)
{
    /* The agent is a Unix socket of the host's, which a sandbox behind a relay could not reach. */
    uint64_t needed = CORDON_CAN_MOUNTS | CORDON_CAN_SOCKETS;
    if (!is_wanted(sandbox) || (sandbox->facts.abilities & needed) == needed)
        return 0;
    return cordon_fail(error, CORDON_E_REFUSED, 0,
                       "ssh cannot reach a host from the %s backend; drop --ssh, and give git a --secret for HTTPS",
                       sandbox->backend.plugin.name);
}

/* After the guards' work, which hides sockets and temporary directories. */
static int fetch(Sandbox *sandbox, SandboxError *error)
{
    const Ssh *ssh = stage_state(sandbox, &ssh_stage);
    if (ssh->open)
        grants_insert(&sandbox->spec, (SandboxPath){ssh->socket, AGENT_PATH, CORDON_READ});
    return arena_check(&sandbox->spec.arena, error);
}

static void release(Sandbox *sandbox)
{
    const Ssh *ssh = stage_state(sandbox, &ssh_stage);
    if (ssh->open)
        ssh->service->close(ssh->open);
}

const Stage ssh_stage = {
    .state_size = sizeof(Ssh), .configure = configure, .plan = plan, .fit = fit, .fetch = fetch, .release = release};
