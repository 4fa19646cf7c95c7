/* What each installed backend could do on this machine. */
#include "base/error.h"
#include "loader/loader.h"
#include "sandbox/sandbox.h"

/* What the egress wrapper would add, though this config may not call for it. */
static uint64_t added_by_egress(const SandboxFacts *facts)
{
    if (!(facts->guarantees & CORDON_ENFORCES_NETWORK) || (facts->guarantees & CORDON_ENFORCES_ALLOWLIST))
        return 0;
    if (!(facts->abilities & (CORDON_CAN_SOCKETS | CORDON_CAN_RELAY | CORDON_CAN_PROXY)))
        return 0;
    return CORDON_ENFORCES_ALLOWLIST | CORDON_ENFORCES_SECRETS;
}

static void put_backend(JsonWriter *json, Sandbox *sandbox, const char *name)
{
    const SandboxPlugin *plugin = &sandbox->backend.plugin;
    SandboxError cause;
    bool loaded = layers_load_backend(sandbox, name, &cause) == 0;
    /* A plugin of another kind. */
    if (!loaded && cause.code == CORDON_E_INVALID)
        return;
    bool available = loaded && layers_probe(sandbox, true, &cause) == 0;
    SandboxFacts facts = {0};
    if (available)
        facts = sandbox->facts;
    json_begin(json, NULL, '{');
    json_put_text(json, "name", loaded ? plugin->name : name);
    json_put_bool(json, "available", available);
    json_put_text(json, "reason", available ? NULL : cause.message);
    json_put_text(json, "summary", plugin->summary);
    guarantees_put(json, "enforces", facts.guarantees | added_by_egress(&facts), cordon_guarantee_name);
    guarantees_put(json, "abilities", facts.abilities, cordon_ability_name);
    json_end(json, '}');
}

int sandbox_survey(const SandboxConfig *config, const Stage *const *stages, char **text, SandboxError *error)
{
    SandboxError unwanted;
    if (!error)
        error = &unwanted;
    AUTO(sandbox_scope) Sandbox *sandbox = sandbox_plan(config, stages, true, error);
    if (!sandbox)
        return -1;
    Arena *arena = &sandbox->spec.arena;
    Strings names = loader_names(arena, sandbox->config);
    Strings listed = json_strings(arena, config_value(sandbox->config, "backend"));
    EACH_STRING(name, listed.items)
        if (**name == '/')
            strings_add(arena, &names, *name);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "backends", '[');
    EACH_STRING(name, names.items)
        put_backend(&json, sandbox, *name);
    json_end(&json, ']');
    json_end(&json, '}');
    json.buffer.failed |= arena->failed;
    return json_deliver(&json, text, error);
}
