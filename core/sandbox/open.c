/* Opening and closing. The stages plan a spec, and the first backend that meets it is created. See stage.h. */
#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "sandbox/admission.h"
#include "sandbox/stage.h"

/* What `auto` stands for. Never `process`, which isolates nothing, nor a service that costs money, nor `landlock`,
 * under which commands can read the command lines of the host's processes. */
static const char *const automatic[] = {"namespace", "bwrap", "seatbelt", "docker", NULL};
/* The same, where a kernel of its own is needed. */
static const char *const automatic_kernels[] = {"gvisor", "vm", "docker", NULL};

static Strings listed_backends(Sandbox *sandbox)
{
    Arena *arena = &sandbox->spec.arena;
    const cJSON *setting = config_value(sandbox->config, "backend");
    if (setting)
        return json_strings(arena, setting);
    Strings listed = {0};
    strings_add(arena, &listed, "auto");
    return listed;
}

static Strings backends_to_try(Sandbox *sandbox)
{
    Arena *arena = &sandbox->spec.arena;
    Strings listed = listed_backends(sandbox);
    bool needs_kernel = sandbox->spec.abi.needs & CORDON_ENFORCES_KERNEL;
    Strings names = {0};
    EACH_STRING(name, listed.items) {
        if (text_equal(*name, "auto"))
            strings_extend(arena, &names, needs_kernel ? automatic_kernels : automatic);
        else
            strings_add(arena, &names, *name);
    }
    return names;
}

static void warm_first_backend(Sandbox *sandbox)
{
    Strings names = backends_to_try(sandbox);
    Layer *backend = &sandbox->backend;
    /* A backend that fails to load says so when its turn comes. */
    if (!names.count || layers_load_backend(sandbox, names.items[0], &(SandboxError){0}) < 0)
        return;
    if (backend->plugin.warm)
        backend->plugin.warm(&backend->setup);
}

static int make_id(Sandbox *sandbox, SandboxError *error)
{
    unsigned char random[SANDBOX_ID_DIGITS];
    if (system_random(random, sizeof random) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make the sandbox's id");
    for (size_t i = 0; i < SANDBOX_ID_DIGITS; i++)
        sandbox->id[i] = "0123456789abcdef"[random[i] % 16];
    return 0;
}

Sandbox *sandbox_plan(const SandboxConfig *config, const Stage *const *stages, bool survey, SandboxError *error)
{
    AUTO(sandbox_scope) Sandbox *sandbox = calloc(1, sizeof *sandbox);
    if (sandbox) {
        pthread_mutex_init(&sandbox->turn, NULL);
        sandbox->stages = stages;
        sandbox->config = cordon_config_clone(config);
    }
    if (!sandbox || !sandbox->config) {
        fail_memory(error);
        return NULL;
    }
    Spec *spec = &sandbox->spec;
    if (make_id(sandbox, error) < 0 || stages_configure(sandbox, error) < 0)
        return NULL;
    if (spec_begin(spec, sandbox->config, error) < 0)
        return NULL;
    spec->abi.id = sandbox->id;
    if (!survey)
        warm_first_backend(sandbox);
    if (spec_fill(spec, error) < 0 || stages_plan(sandbox, error) < 0 || spec_finish(spec, error) < 0)
        return NULL;
    return TAKE(sandbox);
}

/* One attempt, up to the backend's `create`. */
static int prepare_attempt(Sandbox *sandbox, const SandboxSpec *planned, SandboxError *error)
{
    spec_restore(&sandbox->spec, planned);
    if (layers_probe(sandbox, false, error) < 0 || stages_fit(sandbox, error) < 0)
        return -1;
    if (sandbox_check_guarantees(sandbox, error) < 0)
        return -1;
    return stages_fetch(sandbox, error);
}

static int check_files(const Sandbox *sandbox, SandboxError *error)
{
    if (sandbox->facts.etc)
        return 0;
    for (size_t i = 0; i < sandbox->spec.files.count; i++)
        if (!sandbox->spec.files.items[i].optional)
            return cordon_fail(error, CORDON_E_REFUSED, 0,
                               "the %s backend cannot make the file '%s' that a wrapper needs; pick another backend",
                               sandbox->backend.plugin.name, sandbox->spec.files.items[i].name);
    return 0;
}

static int try_backend(Sandbox *sandbox, const char *name, const SandboxSpec *planned, SandboxError *error)
{
    if (layers_load_backend(sandbox, name, error) < 0 || prepare_attempt(sandbox, planned, error) < 0)
        return -1;
    /* Only `create` can tell whether a way works here, such as an overlay on this file system. */
    while (layers_create_backend(sandbox, error) < 0)
        if (!stages_fall_back(sandbox, error) || prepare_attempt(sandbox, planned, error) < 0)
            return -1;
    if (check_files(sandbox, error) < 0 || layers_create_wrappers(sandbox, error) < 0)
        return -1;
    return sandbox_check_guarantees(sandbox, error);
}

static int choose_backend(Sandbox *sandbox, SandboxError *error)
{
    const SandboxSpec planned = sandbox->spec.abi;
    Strings names = backends_to_try(sandbox);
    if (sandbox->spec.arena.failed)
        return fail_memory(error);
    AUTO_BUFFER Buffer causes = {0};
    int code = CORDON_E_UNAVAILABLE;
    EACH_STRING(name, names.items) {
        if (try_backend(sandbox, *name, &planned, error) == 0)
            return 0;
        layers_dispose(sandbox);
        bool installed = sandbox->backend.plugin.name || error->code != CORDON_E_NOT_FOUND;
        bool unsuited = error->code == CORDON_E_UNAVAILABLE || error->code == CORDON_E_REFUSED;
        if (names.count == 1 || (installed && !unsuited))
            return -1;
        /* `auto` names the backends of every system. */
        if (!installed && !strings_contain(listed_backends(sandbox).items, *name))
            continue;
        if (!causes.size && error->code == CORDON_E_REFUSED)
            code = CORDON_E_REFUSED;
        buffer_format(&causes, "\n  %s: %s", *name, error->message);
    }
    if (!causes.size)
        buffer_add_text(&causes, ": none of those listed is installed; see `cordon backends`");
    return cordon_fail(error, code, 0, "no backend here meets the policy%s", buffer_text(&causes));
}

int sandbox_open(const SandboxConfig *config, const Stage *const *stages, Sandbox **opened, SandboxError *error)
{
    SandboxError unwanted;
    if (!error)
        error = &unwanted;
    *opened = NULL;
    AUTO_ADMISSION Admission admission = {0};
    admission_await(&admission, CALL_OPEN, NULL, NULL);
    AUTO(sandbox_scope) Sandbox *sandbox = sandbox_plan(config, stages, false, error);
    if (!sandbox || stages_claim(sandbox, error) < 0 || choose_backend(sandbox, error) < 0)
        return -1;
    sandbox->env = environment_build(sandbox);
    if (arena_check(&sandbox->spec.arena, error) < 0 || stages_open(sandbox, error) < 0)
        return -1;
    sandbox->is_open = true;
    *error = (SandboxError){0};
    *opened = TAKE(sandbox);
    return 0;
}

void cordon_close(Sandbox *sandbox)
{
    if (!sandbox)
        return;
    if (sandbox->is_open)
        stages_close(sandbox);
    layers_dispose(sandbox);
    stages_release(sandbox);
    layers_release(sandbox);
    pthread_mutex_destroy(&sandbox->turn);
    arena_free(&sandbox->spec.arena);
    cordon_config_free(sandbox->config);
    free(sandbox);
}

void cordon_close_for_exit(Sandbox *sandbox)
{
    if (sandbox)
        sandbox->backend.setup.host_exits = true;
    cordon_close(sandbox);
}

const SandboxConfig *cordon_sandbox_config(const Sandbox *sandbox)
{
    return sandbox->config;
}

const char *cordon_backend_name(const Sandbox *sandbox)
{
    return sandbox->backend.plugin.name;
}

const SandboxSpec *cordon_spec(const Sandbox *sandbox)
{
    return &sandbox->spec.abi;
}

const SandboxFacts *cordon_facts(const Sandbox *sandbox)
{
    return &sandbox->facts;
}
