/* A wrapper that lowers the priority of every command, on any backend that runs commands.
 *   cc -shared -fPIC -o polite.so polite.c $(pkg-config --cflags --libs cordon)
 *
 *   config    {"wrappers": ["polite"]} */
#include <cordon/plugin.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct Polite {
    SandboxBackend backend;
    SandboxBackend *inner;
} Polite;

static int execute(SandboxBackend *self, const SandboxRequest *given, SandboxResult *result, SandboxError *error)
{
    static const char *const prefix[] = {"nice", "-n", "10", "--"};
    size_t count = 0;
    size_t fixed = sizeof prefix / sizeof *prefix;
    while (given->argv[count])
        count++;
    const char **argv = calloc(fixed + count + 1, sizeof *argv);
    /* A clone keeps the fields that a later Cordon adds; a copy of the structure would cut them off. */
    SandboxRequest *request = cordon_request_clone(given);
    if (!argv || !request) {
        cordon_request_free(request);
        free(argv);
        return cordon_fail(error, CORDON_E_MEMORY, ENOMEM, "copy the request");
    }
    memcpy(argv, prefix, sizeof prefix);
    memcpy(argv + fixed, given->argv, count * sizeof *argv);
    request->argv = argv;
    SandboxBackend *inner = ((Polite *)self)->inner;
    int status = inner->execute(inner, request, result, error);
    cordon_request_free(request);
    free(argv);
    return status;
}

static void dispose(SandboxBackend *self)
{
    free(self);
}

/* Before any backend is chosen: the place to add variables and files. */
static int prepare(SandboxSetup *setup, SandboxError *error)
{
    return cordon_spec_set_variable(setup->spec, "OMP_NUM_THREADS", "1", error);
}

/* The facts are those of what it wraps. Without CORDON_CAN_CODE, the core turns code into commands for it. */
static int probe(SandboxSetup *setup, SandboxError *error)
{
    setup->facts->abilities &= ~CORDON_CAN_CODE;
    setup->facts->guarantees &= ~CORDON_ENFORCES_IMAGE; /* an image may have no `nice` */
    if (setup->facts->abilities & CORDON_CAN_ARGV)
        return 0;
    return cordon_fail(error, CORDON_E_REFUSED, 0, "the polite wrapper needs a backend that runs commands");
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    Polite *polite = malloc(sizeof *polite);
    if (!polite)
        return cordon_fail(error, CORDON_E_MEMORY, ENOMEM, "make the wrapper");
    *polite = (Polite){{execute, dispose}, setup->inner};
    *backend = &polite->backend;
    return 0;
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {.size = sizeof plugin,
                                         .kind = CORDON_WRAPPER,
                                         .name = "polite",
                                         .summary = "an example: commands yield the processor to the host's own work",
                                         .prepare = prepare,
                                         .probe = probe,
                                         .create = create};
    return &plugin;
}
