/* A wrapper that loses every third command which has input, and every one whose text says "always lost". */
#include <cordon/plugin.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct Flaky {
    SandboxBackend backend;
    SandboxBackend *inner;
} Flaky;

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    static atomic_int calls;
    int lost = request->input && ++calls % 3 == 0;
    for (const char *const *word = request->argv; *word; word++)
        lost |= strstr(*word, "always lost") != NULL;
    SandboxBackend *inner = ((Flaky *)self)->inner;
    return lost ? cordon_fail(error, CORDON_E_LOST, 0, "the test lost this sandbox")
                : inner->execute(inner, request, result, error);
}

static void dispose(SandboxBackend *self)
{
    free(self);
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    Flaky *flaky = malloc(sizeof *flaky);
    if (!flaky)
        return cordon_fail(error, CORDON_E_MEMORY, 0, "out of memory");
    *flaky = (Flaky){{execute, dispose}, setup->inner};
    *backend = &flaky->backend;
    return 0;
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {sizeof plugin, CORDON_WRAPPER, "flaky", .create = create};
    return &plugin;
}
