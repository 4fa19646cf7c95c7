/* From a config to the spec that backends see. */
#include "host/spec.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"

void spec_publish(Spec *spec)
{
    spec->abi.paths = spec->paths.items;
    spec->abi.path_count = spec->paths.count;
    spec->abi.files = spec->files.items;
    spec->abi.file_count = spec->files.count;
}

int cordon_spec_add_file(SandboxSpec *abi, const SandboxFile *file, SandboxError *error)
{
    Spec *spec = (Spec *)abi;
    Arena *arena = &spec->arena;
    const char *slashed = arena_format(arena, "/%s/", file->name);
    if (strstr(slashed, "//") || strstr(slashed, "/./") || strstr(slashed, "/../"))
        return cordon_fail(error, CORDON_E_INVALID, 0, "a generated file needs a plain relative name, not '%s'",
                           file->name);
    SandboxFile copy = {.name = arena_text(arena, file->name),
                        .data = arena_bytes(arena, file->data, file->size),
                        .size = file->size,
                        .optional = file->optional};
    if (file->variables)
        copy.variables = arena_text(arena, file->variables);
    if (arena->failed)
        return fail_memory(error);
    size_t at = 0;
    while (at < spec->files.count && !text_equal(spec->files.items[at].name, copy.name))
        at++;
    if (at < spec->files.count)
        spec->files.items[at] = copy;
    else
        LIST_ADD(arena, &spec->files, copy);
    spec_publish(spec);
    return arena_check(arena, error);
}

int cordon_spec_set_variable(SandboxSpec *abi, const char *name, const char *value, SandboxError *error)
{
    Spec *spec = (Spec *)abi;
    if (!*name || strchr(name, '='))
        return cordon_fail(error, CORDON_E_INVALID, 0, "'%s' cannot name a variable", name);
    strings_add(&spec->arena, &spec->variables, arena_format(&spec->arena, "%s=%s", name, value));
    return arena_check(&spec->arena, error);
}

int cordon_spec_add_secret(SandboxSpec *abi, const char *variable, const char *value, SandboxError *error)
{
    Spec *spec = (Spec *)abi;
    Arena *arena = &spec->arena;
    LIST_ADD(arena, &spec->secrets, (SpecSecret){arena_text(arena, variable), arena_text(arena, value)});
    return arena_check(arena, error);
}

static int add_variables(Spec *spec, SandboxError *error)
{
    const cJSON *variables = config_value(spec->config, "env");
    const cJSON *item;
    cJSON_ArrayForEach(item, variables) {
        const char *from = json_text(item, "env");
        const char *value = json_text(item, "value");
        if (from)
            value = getenv(from);
        if (!value && cJSON_IsTrue(json_member(item, "optional")))
            continue;
        if (!value)
            return cordon_fail(error, CORDON_E_CONFIG, 0, "env.%s: $%s is not set here; set it, or give %s=VALUE",
                               item->string, from, item->string);
        if (cordon_spec_set_variable(&spec->abi, item->string, value, error) < 0)
            return -1;
    }
    return 0;
}

/* Returns 0 for no limit. A limit that the user set, unlike a default, needs the guarantee `bit`. */
static uint64_t read_limit(Spec *spec, const char *name, uint64_t bit)
{
    const char *key = arena_format(&spec->arena, "limits.%s", name);
    if (spec->arena.failed)
        return 0;
    int64_t amount = cordon_config_amount(spec->config, key);
    if (amount <= 0)
        return 0;
    if (config_value(spec->config, key)) {
        Strings best_effort = json_strings(&spec->arena, config_value(spec->config, "limits.best_effort"));
        spec->abi.asked |= bit;
        if (!strings_contain(best_effort.items, name))
            spec->abi.needs |= bit;
    }
    return (uint64_t)amount;
}

static void read_limits(Spec *spec)
{
    SandboxSpec *abi = &spec->abi;
    abi->memory = read_limit(spec, "memory", CORDON_ENFORCES_MEMORY);
    abi->pids = read_limit(spec, "pids", CORDON_ENFORCES_PIDS);
    abi->millicpus = read_limit(spec, "cpus", CORDON_ENFORCES_CPUS);
    abi->disk = abi->memory;
    if (config_value(spec->config, "limits.disk"))
        abi->disk = read_limit(spec, "disk", CORDON_ENFORCES_DISK);
    read_limit(spec, "cpu_time", CORDON_ENFORCES_CPU_TIME);
    read_limit(spec, "timeout", CORDON_ENFORCES_TIMEOUT);
}

int spec_begin(Spec *spec, const SandboxConfig *config, SandboxError *error)
{
    const char *user = cordon_config_text(config, "run_as");
    *spec = (Spec){
        .config = config,
        .abi = {.size = sizeof spec->abi, .user = user ? user : "user", .image = cordon_config_text(config, "image")}};
    if (!cJSON_IsTrue(config_value(config, "unconfined")))
        spec->abi.needs |= CORDON_ENFORCES_FILES;
    if (cJSON_IsTrue(config_value(config, "own_kernel")))
        spec->abi.needs |= CORDON_ENFORCES_KERNEL;
    if (user)
        spec->abi.needs |= CORDON_ENFORCES_USER;
    if (spec->abi.image)
        spec->abi.needs |= CORDON_ENFORCES_IMAGE;
    const char *dry_run = cordon_config_text(config, "dry_run");
    if ((dry_run && !text_equal(dry_run, "off")) || cJSON_IsTrue(config_value(config, "review")))
        spec->abi.dry_run = CORDON_DRY_COPY;
    return network_add(spec, error);
}

int spec_fill(Spec *spec, SandboxError *error)
{
    read_limits(spec);
    if (add_variables(spec, error) < 0)
        return -1;
    return grants_add(spec, error);
}

int spec_finish(Spec *spec, SandboxError *error)
{
    if (grants_finish(spec, error) < 0)
        return -1;
    spec->abi.asked |= spec->abi.needs;
    spec_publish(spec);
    return arena_check(&spec->arena, error);
}

void spec_restore(Spec *spec, const SandboxSpec *planned)
{
    spec->abi = *planned;
    spec->paths = (PathRules){(SandboxPath *)planned->paths, planned->path_count};
    spec->image_variables = NULL;
}

uint64_t spec_relevant(const Spec *spec)
{
    const SandboxSpec *abi = &spec->abi;
    uint64_t on_request = CORDON_ENFORCES_CPU_TIME | CORDON_ENFORCES_TIMEOUT | CORDON_ENFORCES_HOST_PATHS |
                          CORDON_ENFORCES_PROTECTED_PATHS | CORDON_ENFORCES_USER | CORDON_ENFORCES_ALLOWLIST |
                          CORDON_ENFORCES_SECRETS | CORDON_ENFORCES_ACCOUNTS | CORDON_ENFORCES_IMAGE;
    uint64_t irrelevant = on_request & ~abi->asked;
    if (abi->network == CORDON_NETWORK_ALL)
        irrelevant |= CORDON_ENFORCES_NETWORK;
    if (!abi->memory)
        irrelevant |= CORDON_ENFORCES_MEMORY | CORDON_ENFORCES_MEMORY_WATCH;
    if (!abi->pids)
        irrelevant |= CORDON_ENFORCES_PIDS;
    if (!abi->millicpus)
        irrelevant |= CORDON_ENFORCES_CPUS;
    if (!abi->disk)
        irrelevant |= CORDON_ENFORCES_DISK;
    return ~irrelevant;
}
