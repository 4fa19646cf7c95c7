/* The plugins of one sandbox: a backend, and the wrappers around it. */
#include "base/error.h"
#include "base/text.h"
#include "sandbox/stage.h"

#include <string.h>

static void release(Layer *layer)
{
    if (layer->setup.release)
        layer->setup.release(layer->setup.state);
}

/* The plugin's own part of the config, as JSON text. */
static const char *read_options(Arena *arena, const SandboxConfig *config, const char *key)
{
    if (!config_origin(config, key))
        return "{}";
    AUTO_FREE char *options = cordon_config_get(config, key);
    if (!options) {
        arena->failed = true;
        return "";
    }
    return arena_text(arena, options);
}

static int load(Sandbox *sandbox, Layer *layer, const char *name, int kind, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    const SandboxConfig *config = sandbox->config;
    release(layer);
    *layer = (Layer){.plugin.size = sizeof layer->plugin, .sandbox = sandbox};
    if (cordon_plugin_load(config, name, kind, &layer->plugin, error) < 0)
        return -1;
    const char *section = kind == CORDON_BACKEND ? "backends" : "plugins";
    const char *key = arena_format(arena, "%s.%s", section, layer->plugin.name);
    layer->setup = (SandboxSetup){.size = sizeof layer->setup,
                                  .spec = &sandbox->spec.abi,
                                  .facts = &sandbox->facts,
                                  .options = read_options(arena, config, key),
                                  .options_directory = config_directory(arena, config, key),
                                  .progress = config->progress,
                                  .progress_context = config->progress_context,
                                  .record = sandbox->record,
                                  .record_context = sandbox->record_context,
                                  .ask = sandbox->ask,
                                  .ask_context = sandbox};
    if (kind == CORDON_WRAPPER) {
        layer->setup.config = config;
        layer->setup.control_inner = sandbox_control_inner;
    }
    if (arena->failed)
        return fail_memory(error);
    layer->source = name;
    return 0;
}

/* Comes before each call of a plugin, so that one which fails without saying why still gives a usable error. */
static void preset_error(const Layer *layer, SandboxError *error)
{
    cordon_fail(error, CORDON_E_PLUGIN, 0, "the %s plugin failed and gave no cause", layer->plugin.name);
}

static bool needs_egress(const SandboxConfig *config)
{
    return config_value(config, "network.allow") || cJSON_IsTrue(config_value(config, "network.ask")) ||
           cJSON_GetArraySize(config_value(config, "secrets")) > 0 ||
           cJSON_GetArraySize(config_value(config, "ports")) > 0;
}

/* Outermost first: those that other settings call for, and then those that the config lists. */
static Strings wrapper_names(Arena *arena, const SandboxConfig *config)
{
    Strings listed = json_strings(arena, config_value(config, "wrappers"));
    Strings names = {0};
    if (config_value(config, "audit") && !strings_contain(listed.items, "audit"))
        strings_add(arena, &names, "audit");
    if (needs_egress(config) && !strings_contain(listed.items, "egress"))
        strings_add(arena, &names, "egress");
    strings_extend(arena, &names, listed.items);
    return names;
}

static int prepare_wrappers(Sandbox *sandbox, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    Strings names = wrapper_names(arena, sandbox->config);
    /* Plugins keep the address of their setup, so the list must never move. */
    sandbox->wrappers.items = arena_alloc(arena, (names.count + 1) * sizeof(Layer));
    if (arena->failed)
        return fail_memory(error);
    spec_publish(&sandbox->spec);
    EACH_STRING(name, names.items) {
        Layer *layer = &sandbox->wrappers.items[sandbox->wrappers.count];
        sandbox->wrappers.count++;
        if (load(sandbox, layer, *name, CORDON_WRAPPER, error) < 0)
            return -1;
        preset_error(layer, error);
        if (layer->plugin.prepare && layer->plugin.prepare(&layer->setup, error) < 0)
            return -1;
    }
    return 0;
}

const Stage wrappers_stage = {.plan = prepare_wrappers};

int layers_load_backend(Sandbox *sandbox, const char *name, SandboxError *error)
{
    /* One that was loaded to warm up keeps what it has begun. */
    if (text_equal(sandbox->backend.source, name))
        return 0;
    return load(sandbox, &sandbox->backend, name, CORDON_BACKEND, error);
}

static void preset_facts(Sandbox *sandbox)
{
    const SandboxSpec *spec = &sandbox->spec.abi;
    sandbox->facts = (SandboxFacts){.size = sizeof sandbox->facts,
                                    .workspace = "/workspace",
                                    .home = "/root",
                                    .tmp = "/tmp",
                                    .workspace_fd = -1,
                                    .overlay_fd = -1,
                                    .owner_uid = CORDON_NO_ID,
                                    .owner_gid = CORDON_NO_ID};
    if (spec->workspace)
        sandbox->facts.workspace = spec->workspace;
    if (!text_equal(spec->user, "root"))
        sandbox->facts.home = arena_format(&sandbox->spec.arena, "/home/%s", spec->user);
}

static int probe(Layer *layer, bool survey, SandboxError *error)
{
    layer->setup.survey = survey;
    if (!layer->plugin.probe)
        return 0;
    preset_error(layer, error);
    return layer->plugin.probe(&layer->setup, error);
}

int layers_probe(Sandbox *sandbox, bool survey, SandboxError *error)
{
    preset_facts(sandbox);
    if (probe(&sandbox->backend, survey, error) < 0)
        return -1;
    if (sandbox->facts.make_socket)
        sandbox->facts.abilities |= CORDON_CAN_SOCKETS;
    for (size_t i = sandbox->wrappers.count; i > 0; i--)
        if (probe(&sandbox->wrappers.items[i - 1], survey, error) < 0)
            return -1;
    return 0;
}

static int create(Sandbox *sandbox, Layer *layer, SandboxError *error)
{
    SandboxBackend *instance = NULL;
    layer->setup.inner = sandbox->top;
    preset_error(layer, error);
    if (layer->plugin.create(&layer->setup, &instance, error) < 0)
        return -1;
    if (!instance || !instance->execute || !instance->dispose)
        return cordon_fail(error, CORDON_E_PLUGIN, 0, "the %s plugin's `create` must give `execute` and `dispose`",
                           layer->plugin.name);
    layer->instance = instance;
    sandbox->top = instance;
    return 0;
}

static int execute_at_bottom(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result,
                             SandboxError *error)
{
    const Sandbox *sandbox = (const Sandbox *)(void *)((char *)self - offsetof(Sandbox, bottom));
    if (request->cell)
        return request->cell->run(request->cell, request, result, error);
    return sandbox->backend.instance->execute(sandbox->backend.instance, request, result, error);
}

int layers_create_backend(Sandbox *sandbox, SandboxError *error)
{
    if (create(sandbox, &sandbox->backend, error) < 0)
        return -1;
    sandbox->bottom = (SandboxBackend){.execute = execute_at_bottom};
    sandbox->top = &sandbox->bottom;
    /* The bit was a prediction. The function is the fact. */
    if (sandbox->facts.make_socket)
        sandbox->facts.abilities |= CORDON_CAN_SOCKETS;
    else
        sandbox->facts.abilities &= ~CORDON_CAN_SOCKETS;
    if (!sandbox->facts.relay)
        sandbox->facts.abilities &= ~CORDON_CAN_RELAY;
    return 0;
}

int layers_create_wrappers(Sandbox *sandbox, SandboxError *error)
{
    for (size_t i = sandbox->wrappers.count; i > 0; i--)
        if (create(sandbox, &sandbox->wrappers.items[i - 1], error) < 0)
            return -1;
    return 0;
}

static void dispose(Layer *layer)
{
    if (layer->instance)
        layer->instance->dispose(layer->instance);
    layer->instance = NULL;
}

void layers_dispose(Sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->wrappers.count; i++)
        dispose(&sandbox->wrappers.items[i]);
    dispose(&sandbox->backend);
    sandbox->top = NULL;
}

void layers_release(Sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->wrappers.count; i++)
        release(&sandbox->wrappers.items[i]);
    release(&sandbox->backend);
}
