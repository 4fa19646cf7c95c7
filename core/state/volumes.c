/* The stage that shows volumes: directories that the host program keeps for its sandboxes. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "host/cache.h"
#include "state/state.h"

#include <cordon/checkpoint.h>

int cordon_config_add_volume(SandboxConfig *config, const char *directory, const char *at, SandboxError *error)
{
    Arena *arena = &config->arena;
    const char *real = path_real(arena, directory);
    if (!real)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "find the volume '%s'", directory);
    if (*at != '/' || strstr(arena_format(arena, "%s/", at), "/../"))
        return cordon_fail(error, CORDON_E_INVALID, 0, "a volume's path must be absolute, with no '..', not '%.400s'",
                           at);
    strings_add(arena, &config->volumes, real);
    strings_add(arena, &config->volumes, path_join(arena, "/", at));
    return arena_check(arena, error);
}

static int fit(Sandbox *sandbox, SandboxError *error)
{
    const SandboxFacts *facts = &sandbox->facts;
    if (!sandbox->config->volumes.count)
        return 0;
    if ((facts->abilities & CORDON_CAN_MOUNTS) && (facts->guarantees & CORDON_ENFORCES_HOST_PATHS))
        return 0;
    return cordon_fail(error, CORDON_E_REFUSED, 0, "the %s backend cannot mount a volume",
                       sandbox->backend.plugin.name);
}

/* The backend fills these itself, perhaps with the host's own directories, where nothing may be made. */
static bool is_reserved(const SandboxFacts *facts, const char *at)
{
    static const char *const system[] = {"/etc", "/proc", "/sys", "/dev", "/.hidden", NULL};
    EACH_STRING(root, system)
        if (path_within(at, *root))
            return true;
    return grants_is_system(at) || path_within(facts->workspace, at) || path_within(facts->home, at) ||
           path_within(facts->tmp, at) || path_within("/var/tmp", at);
}

static int fetch(Sandbox *sandbox, SandboxError *error)
{
    const Strings *volumes = &sandbox->config->volumes;
    const SandboxFacts *facts = &sandbox->facts;
    Spec *spec = &sandbox->spec;
    for (size_t i = 0; i < volumes->count; i += 2) {
        SandboxPath rule = {volumes->items[i], volumes->items[i + 1], CORDON_WRITE};
        bool is_on_host = (spec->abi.home || spec->abi.store) && path_within(rule.target, facts->home);
        is_on_host |= (spec->abi.workspace || spec->abi.store) && path_within(rule.target, facts->workspace);
        CacheMount mount = {0};
        if (!is_on_host && !is_reserved(facts, rule.target))
            cache_mount_add(&mount, spec, facts, rule);
        if (!mount.shown)
            return cordon_fail(error, CORDON_E_INVALID, 0,
                               "a volume cannot go at '%.400s', where the sandbox has other files; pick another path",
                               rule.target);
    }
    return 0;
}

const Stage volumes_stage = {.fit = fit, .fetch = fetch};
