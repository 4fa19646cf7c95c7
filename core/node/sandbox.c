/* Sandboxes and pools. */
#include "node/call.h"

#include <stdlib.h>
#include <string.h>

static int save_sandbox(void *sandbox, SandboxError *error)
{
    return cordon_save(sandbox, error);
}

static int release_sandbox(void *sandbox, SandboxError *error)
{
    int status = cordon_save(sandbox, error);
    cordon_close(sandbox);
    return status;
}

static int release_attached(void *sandbox, SandboxError *error)
{
    (void)error;
    cordon_close(sandbox);
    return 0;
}

static int release_pool(void *pool, SandboxError *error)
{
    (void)error;
    cordon_pool_close(pool);
    return 0;
}

static const ResourceKind sandbox_kind = {'S', release_sandbox, .save = save_sandbox};
static const ResourceKind attached_kind = {'S', release_attached};
static const ResourceKind pool_kind = {'P', release_pool};

static bool is_reachable(const Sandbox *sandbox)
{
    char *setting = cordon_config_get(cordon_sandbox_config(sandbox), "reachable");
    bool is_on = setting && strcmp(setting, "false") != 0;
    free(setting);
    return is_on;
}

static int open_with(Call *call, const SandboxConfig *config)
{
    Sandbox *sandbox;
    if (cordon_open(config, &sandbox, &call->error) < 0)
        return -1;
    bool is_lasting = number_at(call, 1);
    if (is_lasting && is_reachable(sandbox) && cordon_listen(sandbox, -1, &call->error) < 0) {
        cordon_close(sandbox);
        return -1;
    }
    return call_give_object(call, 0, &sandbox_kind, &sandbox);
}

static int open_sandbox(Call *call)
{
    return settings_use(call, open_with);
}

static int attach_with(Call *call, const SandboxConfig *config)
{
    Sandbox *sandbox;
    int status = cordon_attach(config, text_at(call, 1), &sandbox, &call->error);
    return call_give_object(call, status, &attached_kind, &sandbox);
}

static int attach(Call *call)
{
    return settings_use(call, attach_with);
}

static Value name_abilities(uint64_t bits)
{
    Value names = {VALUE_LIST};
    for (uint64_t bit = 1; bit; bit <<= 1)
        if (bits & bit)
            value_add(&names, value_text(cordon_ability_name(bit)));
    return names;
}

static int get_facts(Call *call)
{
    const Sandbox *sandbox = object_at(call, 0);
    const SandboxFacts *facts = cordon_facts(sandbox);
    call->result = VALUES(value_text(cordon_backend_name(sandbox)), value_name(facts->workspace),
                          name_abilities(facts->abilities), value_number((double)cordon_spec(sandbox)->account_count));
    return 0;
}

static int control(Call *call)
{
    char *json;
    int status = cordon_control(object_at(call, 0), text_at(call, 1), text_at(call, 2), &json, &call->error);
    return call_give_text(call, status, &json);
}

static int validate(Call *call)
{
    char *json;
    int status = cordon_validate(object_at(call, 0), text_at(call, 1), text_at(call, 2), &json, &call->error);
    return call_give_text(call, status, &json);
}

static int list_runtimes(Call *call)
{
    char *json;
    return call_give_text(call, cordon_runtimes(object_at(call, 0), &json, &call->error), &json);
}

static int list_backends_with(Call *call, const SandboxConfig *config)
{
    char *json;
    return call_give_text(call, cordon_backends(config, &json, &call->error), &json);
}

static int list_backends(Call *call)
{
    return settings_use(call, list_backends_with);
}

static int open_pool_with(Call *call, const SandboxConfig *config)
{
    SandboxPool *pool;
    return call_give_object(call, cordon_pool_open(config, number_at(call, 1), &pool, &call->error), &pool_kind, &pool);
}

static int open_pool(Call *call)
{
    return settings_use(call, open_pool_with);
}

static int take(Call *call)
{
    Sandbox *sandbox;
    int status = cordon_pool_take_with(object_at(call, 0), text_at(call, 1), &sandbox, &call->error);
    return call_give_object(call, status, &sandbox_kind, &sandbox);
}

static int discard(Call *call)
{
    cordon_pool_discard(object_at(call, 0), bridge_disown(call->caller.bridge, argument(call, 1)->resource));
    return 0;
}

static int count_ready(Call *call)
{
    call->result = value_number((double)cordon_pool_ready(object_at(call, 0)));
    return 0;
}

const Operation sandbox_operations[] = {
    {"open", "cn", open_sandbox},
    {"attach", "ct", attach},
    {"facts", "S", get_facts},
    {"control", "Stt", control},
    {"validate", "St?t", validate},
    {"runtimes", "S", list_runtimes},
    {"backends", "c", list_backends},
    {"openPool", "cn", open_pool},
    {"take", "P?t", take},
    {"discard", "PS", discard, .releases = true},
    {"ready", "P", count_ready},
    {0},
};
