/* `packages.pip` and `packages.npm`: each set is installed once, into the cache, and shown to sandboxes read-only. */
#ifndef CORDON_PACKAGES_H
#define CORDON_PACKAGES_H

#include "sandbox/sandbox.h"

extern const Key package_keys[];

/* In order: once a backend is probed, which installs what is missing; once the sandbox is open; and after its end. */
int packages_prepare(Sandbox *sandbox, const char *backend, SandboxError *error);
int packages_open(Sandbox *sandbox, SandboxError *error);
void packages_free(struct Packages *packages);

/* A command's whole environment, with the sets on its search paths. */
const char *const *packages_environment(const Sandbox *sandbox, Arena *arena, const char *const *env);

#endif
