/* What the server learns of each template before it listens. */
#include "base/error.h"
#include "base/schema.h"
#include "base/system.h"
#include "base/text.h"
#include "common/setting.h"
#include "serve/box.h"

#include <cordon/policy.h>
#include <inttypes.h>
#include <sys/param.h>

/* The core's default of half the machine suits one sandbox, and not many. */
enum { DEFAULT_MEMORY = 1 << 30 };

const char *describe_sandbox(Arena *arena, const Sandbox *sandbox)
{
    const SandboxFacts *facts = cordon_facts(sandbox);
    const SandboxSpec *spec = cordon_spec(sandbox);
    uint64_t bits = facts->guarantees;
    /* A backend's bit says what it can do, and not that this sandbox has such a limit. */
    if (spec->network == CORDON_NETWORK_ALL)
        bits &= ~(CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_ALLOWLIST);
    if (!spec->memory)
        bits &= ~(CORDON_ENFORCES_MEMORY | CORDON_ENFORCES_MEMORY_WATCH);
    if (!spec->pids)
        bits &= ~CORDON_ENFORCES_PIDS;
    if (!spec->disk)
        bits &= ~CORDON_ENFORCES_DISK;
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

cJSON *read_setting(Arena *arena, const SandboxConfig *config, const char *key)
{
    cJSON *value = setting_read(config, key);
    arena->failed |= !value;
    return value;
}

static int64_t read_amount(Arena *arena, const SandboxConfig *config, const char *key, KeyType type)
{
    AUTO_JSON cJSON *value = read_setting(arena, config, key);
    int64_t amount = schema_amount(type, value);
    return MAX(amount, 0);
}

int add_server_defaults(SandboxConfig *config, SandboxError *error)
{
    /* Its sandboxes are its clients', and a thread for each would only cost. */
    if (cordon_config_set(config, "reachable", "false", "cordon serve", error) < 0)
        return -1;
    if (setting_ask_for_memory(config, DEFAULT_MEMORY, "cordon serve", error) < 0)
        return -1;
    /* Its clients share no cache with the operator's own runs. */
    if (cordon_config_text(config, "caches.tenant"))
        return 0;
    return cordon_config_set(config, "caches.tenant", "serve", "cordon serve", error);
}

static Strings list_variables(Arena *arena, const SandboxConfig *config)
{
    AUTO_JSON cJSON *variables = read_setting(arena, config, "env");
    Strings env = {0};
    const cJSON *item;
    cJSON_ArrayForEach(item, variables) {
        const char *value = json_text(item, "value");
        if (json_text(item, "env"))
            value = getenv(json_text(item, "env"));
        if (value)
            strings_add(arena, &env, arena_format(arena, "%s=%s", item->string, value));
    }
    return env;
}

/* A secret's host counts too, and so does any spelling of this machine. */
static int read_policy(Template *origin, SandboxError *error)
{
    if (cordon_config_policy(origin->config, &origin->policy, error) < 0)
        return -1;
    origin->reaches_host_ports = origin->spec.network == CORDON_NETWORK_ALL ||
                                 cordon_policy_check_host(origin->policy, &(SandboxDestination){"localhost"}, NULL);
    SandboxHostRule rule;
    for (size_t i = 0; cordon_policy_host_rule(origin->policy, i, &rule); i++)
        origin->intercepts |= rule.secret || rule.has_request_rules;
    return 0;
}

static int refuse_single_use(Arena *arena, const SandboxConfig *config, SandboxError *error)
{
    AUTO_JSON cJSON *name = read_setting(arena, config, "name");
    AUTO_JSON cJSON *ports = read_setting(arena, config, "ports");
    if (cJSON_IsString(name) || cJSON_GetArraySize(ports))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "--name and --publish fit one sandbox, and a server opens many; drop them. Clients reach a "
                           "sandbox's ports at PORT-ID.DOMAIN");
    return 0;
}

/* Each context is a command that runs. */
static int bound_contexts(Server *server, SandboxConfig *config, SandboxError *error)
{
    AUTO_JSON cJSON *own = read_setting(&server->arena, config, "limits.contexts");
    if (cJSON_IsNumber(own))
        return 0;
    const char *most = arena_format(&server->arena, "%" PRId64, server->max_commands);
    return cordon_config_set(config, "limits.contexts", most, "cordon serve", error);
}

static int try_template(Server *server, Template *origin, SandboxError *error)
{
    Arena *arena = &server->arena;
    Sandbox *sandbox;
    if (bound_contexts(server, origin->given, error) < 0)
        return -1;
    origin->config = cordon_config_clone(origin->given);
    if (!origin->config)
        return fail_memory(error);
    if (add_server_defaults(origin->config, error) < 0 || refuse_single_use(arena, origin->config, error) < 0 ||
        cordon_open(origin->config, &sandbox, error) < 0)
        return -1;
    const SandboxSpec *spec = cordon_spec(sandbox);
    origin->spec = (SandboxSpec){.needs = spec->needs,
                                 .network = spec->network,
                                 .memory = spec->memory,
                                 .disk = spec->disk,
                                 .pids = spec->pids,
                                 .millicpus = spec->millicpus};
    origin->abilities = cordon_facts(sandbox)->abilities;
    origin->profile_denied = text_equal(cordon_backend_name(sandbox), "landlock");
    origin->description = describe_sandbox(arena, sandbox);
    origin->timeout_ms = read_amount(arena, origin->config, "limits.timeout", KEY_DURATION);
    origin->cpu_time_ms = read_amount(arena, origin->config, "limits.cpu_time", KEY_DURATION);
    int64_t output = read_amount(arena, origin->config, "limits.output", KEY_BYTES);
    origin->output_limit = CORDON_TOOL_ARGUMENTS_MAX;
    if (output)
        origin->output_limit = (size_t)MIN(output, CORDON_TOOL_ARGUMENTS_MAX);
    origin->env = list_variables(arena, origin->config);
    bool is_refused = has_tenants(server) && tenants_check_sandbox(sandbox, error) < 0;
    cordon_close(sandbox);
    if (is_refused || arena_check(arena, error) < 0 || read_policy(origin, error) < 0)
        return -1;
    if (!server->ready)
        return 0;
    return cordon_pool_open(origin->config, (size_t)server->ready, &origin->pool, error);
}

static int try_templates_of(Tenant *tenant, SandboxError *error)
{
    /* The first is the tenant's own config, which needs no name in a message. */
    if (try_template(tenant->server, &tenant->templates.items[0], error) < 0)
        return -1;
    for (size_t i = 1; i < tenant->templates.count; i++)
        if (try_template(tenant->server, &tenant->templates.items[i], error) < 0)
            return cordon_fail_within(error, "the template %s", tenant->templates.items[i].name);
    return cordon_tools_open(tenant->templates.items[0].config, &tenant->tools, error);
}

int templates_try(Server *server, SandboxError *error)
{
    if (try_templates_of(server->tenants.items, error) < 0)
        return -1;
    for (size_t i = 1; i < server->tenants.count; i++)
        if (try_templates_of(&server->tenants.items[i], error) < 0)
            return cordon_fail_within(error, "the tenant %s", server->tenants.items[i].name);
    const SandboxConfig *config = server->tenants.items[0].templates.items[0].config;
    server->mcp = cordon_service(config, CORDON_MCP_SERVICE, sizeof *server->mcp, error);
    return server->mcp ? 0 : -1;
}
