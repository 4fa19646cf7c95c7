/* What each installed backend could do on this machine. */
#include "loader/loader.h"
#include "sandbox/sandbox.h"
#include "util/carrier.h"
#include "util/error.h"

int cordon_backends(const SandboxConfig *config, char **text, SandboxError *error)
{
    AUTO(sandbox_scope) Sandbox *sandbox = sandbox_begin(config, true, error);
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
    EACH_STRING(name, names.items) {
        SandboxError cause;
        bool available = sandbox_probe(sandbox, *name, true, &cause) == 0;
        const SandboxPlugin *plugin = &sandbox->backend.plugin;
        /* A plugin of another kind. */
        if (!available && !plugin->name && cause.code == CORDON_E_INVALID)
            continue;
        /* What egress would add, though this config may not call for it. */
        sandbox->facts.guarantees |= carrier_guarantees(&sandbox->facts);
        json_begin(&json, NULL, '{');
        json_put_text(&json, "name", plugin->name ? plugin->name : *name);
        json_put_bool(&json, "available", available);
        json_put_text(&json, "reason", available ? NULL : cause.message);
        json_put_text(&json, "summary", plugin->summary);
        guarantees_put(&json, "enforces", available ? sandbox->facts.guarantees : 0, cordon_guarantee_name);
        guarantees_put(&json, "abilities", available ? sandbox->facts.abilities : 0, cordon_ability_name);
        json_end(&json, '}');
    }
    json_end(&json, ']');
    json_end(&json, '}');
    json.buffer.failed |= arena->failed;
    return (*text = json_finish(&json)) ? 0 : fail_memory(error);
}
