/* Opening a sandbox: wrappers prepare, the first backend that meets the policy creates, and wrappers go around it. */
#include "packages/packages.h"
#include "sandbox/sandbox.h"
#include "util/error.h"
#include "util/path.h"
#include "util/text.h"

/* Never `process`, which isolates nothing, nor a service that costs money. */
static const char *const automatic[] = {"namespace", "bwrap", "landlock", "seatbelt", "docker", NULL};

static void release_layer(Layer *layer)
{
    if (layer->setup.release)
        layer->setup.release(layer->setup.state);
}

static int load_layer(Sandbox *sandbox, Layer *layer, const char *name, int kind, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    if (text_equal(layer->source, name))
        return 0;
    release_layer(layer);
    *layer = (Layer){.plugin.size = sizeof layer->plugin};
    if (cordon_plugin_load(sandbox->config, name, kind, &layer->plugin, error) < 0)
        return -1;
    const char *key = arena_format(arena, "%s.%s", kind == CORDON_BACKEND ? "backends" : "plugins", layer->plugin.name);
    const char *origin = config_origin(sandbox->config, key);
    AUTO_FREE char *options = origin ? cordon_config_get(sandbox->config, key) : strdup("{}");
    layer->setup = (SandboxSetup){.size = sizeof layer->setup,
                                  .spec = &sandbox->spec.abi,
                                  .facts = &sandbox->facts,
                                  .options = options ? arena_text(arena, options) : NULL,
                                  .options_directory = origin && *origin == '/' ? path_parent(arena, origin)
                                                                                : path_absolute(arena, NULL, "."),
                                  .config = kind == CORDON_WRAPPER ? sandbox->config : NULL};
    layer->setup.progress = sandbox->config->progress;
    layer->setup.progress_context = sandbox->config->progress_context;
    layer->source = options && !arena->failed ? name : NULL;
    return layer->source ? 0 : fail_memory(error);
}

/* Calls one of a plugin's steps. A plugin that fails without saying why still gives a usable error. */
#define STEP(layer, error, call)                                                                                       \
    (cordon_fail(error, CORDON_E_PLUGIN, 0, "the %s plugin failed and gave no cause", (layer)->plugin.name), (call))

static int prepare_wrappers(Sandbox *sandbox, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    Strings names = wrappers_needed(arena, sandbox->config);
    sandbox->wrappers.items = arena_alloc(arena, (names.count + 1) * sizeof(Layer));
    if (arena->failed)
        return fail_memory(error);
    EACH_STRING(name, names.items) {
        Layer *layer = &sandbox->wrappers.items[sandbox->wrappers.count++];
        if (load_layer(sandbox, layer, *name, CORDON_WRAPPER, error) < 0 ||
            (layer->plugin.prepare && STEP(layer, error, layer->plugin.prepare(&layer->setup, error)) < 0))
            return -1;
    }
    return 0;
}

/* In the order of trial, and as the config `listed` them. */
static Strings backend_names(Sandbox *sandbox, Strings *listed)
{
    Arena *arena = &sandbox->spec.arena;
    const cJSON *setting = config_value(sandbox->config, "backend");
    Strings names = {0};
    *listed = setting ? json_strings(arena, setting) : strings_split(arena, "auto", "");
    EACH_STRING(name, listed->items)
        strings_extend(arena, &names, text_equal(*name, "auto") ? automatic : (const char *const[]){*name, NULL});
    return names;
}

/* A backend that fails to load says so when its turn comes. */
static void warm_first_backend(Sandbox *sandbox)
{
    Strings names = backend_names(sandbox, &(Strings){0});
    Layer *layer = &sandbox->backend;
    if (names.count && load_layer(sandbox, layer, names.items[0], CORDON_BACKEND, &(SandboxError){0}) == 0 &&
        layer->plugin.warm)
        layer->plugin.warm(&layer->setup);
}

Sandbox *sandbox_begin(const SandboxConfig *config, bool survey, SandboxError *error)
{
    AUTO(sandbox_scope) Sandbox *sandbox = calloc(1, sizeof *sandbox);
    if (sandbox)
        pthread_mutex_init(&sandbox->turn, NULL);
    if (!sandbox || !(sandbox->config = cordon_config_clone(config))) {
        fail_memory(error);
        return NULL;
    }
    if (spec_begin(&sandbox->spec, sandbox->config, error) < 0)
        return NULL;
    if (!survey)
        warm_first_backend(sandbox);
    if (spec_fill(&sandbox->spec, error) < 0 || prepare_wrappers(sandbox, error) < 0 ||
        workspace_prepare(sandbox, error) < 0 || spec_finish(&sandbox->spec, error) < 0)
        return NULL;
    return TAKE(sandbox);
}

int sandbox_probe(Sandbox *sandbox, const char *name, bool survey, SandboxError *error)
{
    const SandboxSpec *spec = &sandbox->spec.abi;
    sandbox->facts = (SandboxFacts){
        .size = sizeof sandbox->facts,
        .workspace = spec->workspace ? spec->workspace : "/workspace",
        .home = text_equal(spec->user, "root") ? "/root" : arena_format(&sandbox->spec.arena, "/home/%s", spec->user),
        .tmp = "/tmp",
        .workspace_fd = -1,
        .overlay_fd = -1,
        .owner_uid = CORDON_NO_ID,
        .owner_gid = CORDON_NO_ID};
    if (load_layer(sandbox, &sandbox->backend, name, CORDON_BACKEND, error) < 0)
        return -1;
    for (size_t i = sandbox->wrappers.count + 1; i-- > 0;) {
        Layer *layer = i == sandbox->wrappers.count ? &sandbox->backend : &sandbox->wrappers.items[i];
        layer->setup.survey = survey;
        if (layer->plugin.probe && STEP(layer, error, layer->plugin.probe(&layer->setup, error)) < 0)
            return -1;
    }
    return 0;
}

static int create_layer(Sandbox *sandbox, Layer *layer, SandboxError *error)
{
    SandboxBackend *instance = NULL;
    layer->setup.inner = sandbox->top;
    if (STEP(layer, error, layer->plugin.create(&layer->setup, &instance, error)) < 0)
        return -1;
    if (!instance || !instance->execute || !instance->dispose)
        return cordon_fail(error, CORDON_E_PLUGIN, 0, "the %s plugin's `create` must give `execute` and `dispose`",
                           layer->plugin.name);
    sandbox->top = layer->instance = instance;
    return 0;
}

static void dispose_layers(Sandbox *sandbox)
{
    for (size_t i = 0; i <= sandbox->wrappers.count; i++) {
        Layer *layer = i == sandbox->wrappers.count ? &sandbox->backend : &sandbox->wrappers.items[i];
        if (layer->instance)
            layer->instance->dispose(layer->instance);
        layer->instance = NULL;
    }
    sandbox->top = NULL;
}

static int check_files(const Sandbox *sandbox, SandboxError *error)
{
    for (size_t i = 0; !sandbox->facts.etc && i < sandbox->spec.files.count; i++)
        if (!sandbox->spec.files.items[i].optional)
            return cordon_fail(error, CORDON_E_REFUSED, 0,
                               "the %s backend cannot make the file '%s' that a wrapper needs; pick another backend",
                               sandbox->backend.plugin.name, sandbox->spec.files.items[i].name);
    return 0;
}

/* A store is on the host's disk. Where a backend cannot use it, or not within a disk limit, the files are copied. */
static int probe_with_store(Sandbox *sandbox, const char *name, const char *store, SandboxError *error)
{
    SandboxSpec *spec = &sandbox->spec.abi;
    const SandboxFacts *facts = &sandbox->facts;
    spec->store = store;
    if (sandbox_probe(sandbox, name, false, error) < 0)
        return -1;
    if (!store || ((facts->abilities & CORDON_CAN_STORE) && !(spec->needs & ~facts->guarantees & CORDON_ENFORCES_DISK)))
        return 0;
    spec->store = NULL;
    return sandbox_probe(sandbox, name, false, error);
}

/* Before anything slow. A dry run may yet do without the host's paths. */
static int check_early(const Sandbox *sandbox, SandboxError *error)
{
    SandboxFacts facts = sandbox->facts;
    facts.guarantees |= sandbox->spec.abi.dry_run ? CORDON_ENFORCES_HOST_PATHS | CORDON_ENFORCES_PROTECTED_PATHS : 0;
    return spec_check(&sandbox->spec, &facts, sandbox->backend.plugin.name, error);
}

/* A dry run has several ways, and only `create` can tell whether one works here. */
static int create_backend(Sandbox *sandbox, const char *name, const char *store, SandboxError *error)
{
    dry_run_retreat(sandbox, NULL);
    do {
        if (probe_with_store(sandbox, name, store, error) < 0 || check_early(sandbox, error) < 0 ||
            image_prepare(sandbox, error) < 0 || packages_prepare(sandbox, name, error) < 0 ||
            dry_run_prepare(sandbox, name, error) < 0 ||
            spec_check(&sandbox->spec, &sandbox->facts, sandbox->backend.plugin.name, error) < 0)
            return -1;
        if (create_layer(sandbox, &sandbox->backend, error) == 0)
            return 0;
    } while (dry_run_retreat(sandbox, error));
    return -1;
}

static int try_backend(Sandbox *sandbox, const char *name, const char *store, SandboxError *error)
{
    SandboxFacts *facts = &sandbox->facts;
    if (create_backend(sandbox, name, store, error) < 0 || check_files(sandbox, error) < 0)
        return -1;
    for (size_t i = sandbox->wrappers.count; i-- > 0;)
        if (create_layer(sandbox, &sandbox->wrappers.items[i], error) < 0)
            return -1;
    return spec_check(&sandbox->spec, facts, sandbox->backend.plugin.name, error);
}

static int choose_backend(Sandbox *sandbox, const char *store, SandboxError *error)
{
    Strings listed, names = backend_names(sandbox, &listed);
    if (sandbox->spec.arena.failed)
        return fail_memory(error);
    AUTO_BUFFER Buffer causes = {0};
    SandboxError first = {0};
    EACH_STRING(name, names.items) {
        if (try_backend(sandbox, *name, store, error) == 0)
            return 0;
        dispose_layers(sandbox);
        bool absent = error->code == CORDON_E_NOT_FOUND && !sandbox->backend.plugin.name;
        if (names.count == 1 || (!absent && error->code != CORDON_E_UNAVAILABLE && error->code != CORDON_E_REFUSED))
            return -1;
        if (absent && !strings_contain(listed.items, *name))
            continue;
        first = first.code ? first : *error;
        buffer_format(&causes, "\n  %s: %s", *name, error->message);
    }
    return cordon_fail(error, first.code == CORDON_E_REFUSED ? CORDON_E_REFUSED : CORDON_E_UNAVAILABLE, 0,
                       "no backend here meets the policy%s",
                       causes.size ? causes.data : ": none of those listed is installed; see `cordon backends`");
}

int cordon_open(const SandboxConfig *config, Sandbox **opened, SandboxError *error)
{
    SandboxError unwanted;
    error = error ? error : &unwanted;
    *opened = NULL;
    AUTO(sandbox_scope) Sandbox *sandbox = sandbox_begin(config, false, error);
    const char *store;
    if (!sandbox || workspace_claim(sandbox, &store, error) < 0 || choose_backend(sandbox, store, error) < 0)
        return -1;
    sandbox->env = environment_build(sandbox);
    if (sandbox->spec.arena.failed)
        return fail_memory(error);
    if (workspace_open(sandbox, error) < 0 || packages_open(sandbox, error) < 0)
        return -1;
    *error = (SandboxError){0};
    *opened = TAKE(sandbox);
    return 0;
}

void cordon_close(Sandbox *sandbox)
{
    if (!sandbox)
        return;
    workspace_leave(sandbox);
    dispose_layers(sandbox);
    workspace_free(sandbox->workspace);
    packages_free(sandbox->packages);
    image_release(sandbox);
    for (size_t i = 0; i < sandbox->wrappers.count; i++)
        release_layer(&sandbox->wrappers.items[i]);
    release_layer(&sandbox->backend);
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
