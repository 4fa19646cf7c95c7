/* The table of the `ssh-agent` service, behind the config's `ssh`. It gives a sandbox the user's way to some hosts,
 * with an agent that signs for logins to those hosts alone. */
#ifndef CORDON_SSH_H
#define CORDON_SSH_H

#include <cordon/config.h>
#include <cordon/spec.h>

typedef struct SandboxSsh SandboxSsh;

typedef struct SandboxSshService {
    uint64_t size;
    /* Allows the hosts in the config's network, under the names and ports that the user's ssh would dial. */
    int (*configure)(SandboxConfig *config, SandboxError *error);
    /* Starts the agent, and adds ssh's files to the spec. `socket` gets the agent's path, which lasts until `close`,
     * and is for the caller to show inside. Returns NULL on failure. */
    SandboxSsh *(*open)(const SandboxConfig *config, SandboxSpec *spec, const char **socket, SandboxError *error);
    void (*close)(SandboxSsh *ssh);
} SandboxSshService;

#endif
