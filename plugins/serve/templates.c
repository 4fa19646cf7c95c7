/* What the server learns of each template before it listens. */
#include "serve/box.h"
#include "util/error.h"
#include "util/schema.h"
#include "util/text.h"

#include <sys/param.h>

const char *describe_sandbox(Arena *arena, const Sandbox *sandbox)
{
    const SandboxFacts *facts = cordon_facts(sandbox);
    const SandboxSpec *spec = cordon_spec(sandbox);
    uint64_t bits = facts->guarantees;
    /* A backend's bit says what it can do, and not that this sandbox has such a limit. */
    bits &= spec->network == CORDON_NETWORK_ALL ? ~(CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_ALLOWLIST) : bits;
    bits &= spec->memory ? bits : ~(CORDON_ENFORCES_MEMORY | CORDON_ENFORCES_MEMORY_WATCH);
    bits &= spec->pids ? bits : ~CORDON_ENFORCES_PIDS;
    bits &= spec->disk ? bits : ~CORDON_ENFORCES_DISK;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "backend", cordon_backend_name(sandbox));
    json_put_text(&json, "user", spec->user);
    json_put_bool(&json, "terminal", facts->abilities & CORDON_CAN_TERMINAL);
    json_begin(&json, "enforces", '[');
    for (uint64_t bit = 1; cordon_guarantee_name(bit); bit <<= 1)
        if (bits & bit)
            json_put_text(&json, NULL, cordon_guarantee_name(bit));
    json_end(&json, ']');
    json_end(&json, '}');
    AUTO_FREE char *text = json_finish(&json);
    arena->failed |= !text;
    return arena_text(arena, text ? text : "");
}

static cJSON *read_setting(Arena *arena, const SandboxConfig *config, const char *key)
{
    AUTO_FREE char *text = cordon_config_get(config, key);
    cJSON *value = text ? cJSON_Parse(text) : NULL;
    arena->failed |= !value;
    return value;
}

static int64_t read_duration(Arena *arena, const SandboxConfig *config, const char *key)
{
    AUTO_JSON cJSON *value = read_setting(arena, config, key);
    int64_t amount = schema_amount(KEY_DURATION, value);
    return MAX(amount, 0);
}

static int refuse_single_use(Arena *arena, const SandboxConfig *config, SandboxError *error)
{
    AUTO_JSON cJSON *name = read_setting(arena, config, "name"), *ports = read_setting(arena, config, "ports");
    if (cJSON_IsString(name) || cJSON_GetArraySize(ports))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "--name and --publish fit one sandbox, and a server opens many; drop them. Clients reach a "
                           "sandbox's ports at PORT-ID.DOMAIN");
    return 0;
}

static int try_template(Server *server, Template *origin, SandboxError *error)
{
    Arena *arena = &server->arena;
    Sandbox *sandbox;
    if (refuse_single_use(arena, origin->config, error) < 0 || cordon_open(origin->config, &sandbox, error) < 0)
        return -1;
    const SandboxSpec *spec = cordon_spec(sandbox);
    origin->spec = (SandboxSpec){.needs = spec->needs,
                                 .network = spec->network,
                                 .memory = spec->memory,
                                 .disk = spec->disk,
                                 .pids = spec->pids,
                                 .millicpus = spec->millicpus,
                                 .network_rules = spec->network_rules ? arena_text(arena, spec->network_rules) : NULL};
    origin->abilities = cordon_facts(sandbox)->abilities;
    origin->description = describe_sandbox(arena, sandbox);
    origin->timeout_ms = read_duration(arena, origin->config, "limits.timeout");
    origin->cpu_time_ms = read_duration(arena, origin->config, "limits.cpu_time");
    cordon_close(sandbox);
    if (arena->failed)
        return fail_memory(error);
    return server->ready ? cordon_pool_open(origin->config, (size_t)server->ready, &origin->pool, error) : 0;
}

int templates_try(Server *server, SandboxError *error)
{
    for (size_t i = 0; i < server->templates.count; i++)
        if (try_template(server, &server->templates.items[i], error) < 0)
            return i ? cordon_fail_within(error, "the template %s", server->templates.items[i].name) : -1;
    const SandboxConfig *config = server->templates.items[0].config;
    server->mcp = cordon_service(config, CORDON_MCP_SERVICE, sizeof *server->mcp, error);
    return server->mcp ? cordon_tools_open(config, &server->tools, error) : -1;
}
