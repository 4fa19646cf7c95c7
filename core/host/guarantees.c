/* The names of guarantees and abilities, and the refusal of a backend that lacks one. */
#include "base/path.h"
#include "host/spec.h"

#define NEEDS_CGROUP "it takes a cgroup that you may write to, as `cordon doctor` explains; or "

/* In the order of their bits. */
static const struct {
    const char *name, *fix;
} guarantees[] = {
    {"files", "pass --unconfined to run with no isolation"},
    {"network", "pass --network all to leave the network open"},
    {"allowlist", "drop the network rules"},
    {"secrets", "drop the secrets"},
    {"memory", NEEDS_CGROUP "accept a weaker limit with --best-effort memory"},
    {"memory_watch", "drop the memory limit"},
    {"pids", "go without the limit by --best-effort pids"},
    {"cpus", NEEDS_CGROUP "go without the limit by --best-effort cpus"},
    {"cpu_time", "go without the limit by --best-effort cpu_time"},
    {"disk", "go without the limit by --best-effort disk"},
    {"timeout", "go without the limit by --best-effort timeout"},
    {"process_tree", "pick a backend with a process namespace"},
    {"host_paths", "copy files with --in and --out in place of --workspace, --read and --write"},
    {"protected_paths", "grant only directories that hold nothing to hide or keep read-only; a git repository's hooks "
                        "and config count, unless you --write its .git"},
    {"user", "drop --user"},
    {"accounts", "separate users take root, the namespace backend and a private workspace; or give the manifest's "
                 "users the same permissions"},
    {"image", "drop --image, or pick a backend that runs images"},
    {"kernel", "drop --own-kernel, or pick gvisor or vm"},
};

static const char *const abilities[] = {"argv",       "code",    "state",      "input",         "terminal",
                                        "signals",    "overlap", "host_tools", "store",         "proxy",
                                        "image_root", "overlay", "sockets",    "mounts",        "home",
                                        "warm",       "layers",  "relay",      "move_workspace"};

/* Of a single bit; SIZE_MAX for any other value. */
static size_t position(uint64_t bit)
{
    if (__builtin_popcountll(bit) != 1)
        return SIZE_MAX;
    return (size_t)__builtin_ctzll(bit);
}

const char *cordon_guarantee_name(uint64_t bit)
{
    size_t at = position(bit);
    if (at >= COUNT(guarantees))
        return NULL;
    return guarantees[at].name;
}

const char *cordon_ability_name(uint64_t bit)
{
    size_t at = position(bit);
    if (at >= COUNT(abilities))
        return NULL;
    return abilities[at];
}

void guarantees_put(JsonWriter *json, const char *name, uint64_t bits, const char *(*name_of)(uint64_t bit))
{
    json_begin(json, name, '[');
    for (uint64_t bit = 1; name_of(bit); bit <<= 1)
        if (bits & bit)
            json_put_text(json, NULL, name_of(bit));
    json_end(json, ']');
}

/* The first rule that narrows another. The user may never have named it, as with a config file in the workspace. */
static const char *protected_path(const SandboxSpec *spec)
{
    for (const SandboxPath *rule = spec->paths; rule < spec->paths + spec->path_count; rule++) {
        if (rule->access == CORDON_HIDE)
            return rule->source;
        for (const SandboxPath *above = spec->paths; above < rule; above++)
            if (above->access > rule->access && path_within(rule->target, above->target))
                return rule->source;
    }
    return NULL;
}

int spec_check(const Spec *spec, const SandboxFacts *facts, const char *backend, SandboxError *error)
{
    uint64_t missing = spec->abi.needs & ~facts->guarantees;
    if (!missing)
        return 0;
    /* One fix covers both. */
    if (missing & CORDON_ENFORCES_FILES)
        missing &= ~CORDON_ENFORCES_NETWORK;
    AUTO_BUFFER Buffer causes = {0};
    for (size_t i = 0; i < COUNT(guarantees); i++) {
        if (!(missing & CORDON_BIT(i)))
            continue;
        if (causes.size)
            buffer_add_text(&causes, ", nor ");
        buffer_format(&causes, "'%s'", guarantees[i].name);
        const char *path = protected_path(&spec->abi);
        if (path && CORDON_BIT(i) == CORDON_ENFORCES_PROTECTED_PATHS)
            buffer_format(&causes, " for %.200s", path);
        buffer_format(&causes, " (%s)", guarantees[i].fix);
    }
    return cordon_fail(error, CORDON_E_REFUSED, 0, "the %s backend cannot enforce %s", backend,
                       causes.size ? causes.data : "a guarantee that a wrapper asked for");
}
