/* A wrapper that makes a local backend look like one that cannot show the host's paths. */
#include <cordon/plugin.h>
#include <stdlib.h>

typedef struct Remote {
    SandboxBackend backend, *inner;
} Remote;

static int probe(SandboxSetup *setup, SandboxError *error)
{
    (void)error;
    setup->facts->guarantees &= ~CORDON_ENFORCES_HOST_PATHS;
    return 0;
}

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    SandboxBackend *inner = ((Remote *)self)->inner;
    return inner->execute(inner, request, result, error);
}

static void dispose(SandboxBackend *self)
{
    free(self);
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    Remote *remote = malloc(sizeof *remote);
    if (!remote)
        return cordon_fail(error, CORDON_E_MEMORY, 0, "out of memory");
    *remote = (Remote){{execute, dispose}, setup->inner};
    *backend = &remote->backend;
    return 0;
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {
        .size = sizeof plugin, .kind = CORDON_WRAPPER, .name = "remote", .probe = probe, .create = create};
    return &plugin;
}
