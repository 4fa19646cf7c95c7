/* Finds each set of packages in the cache, and brings it into the sandbox as far as the backend can: mounted, granted
 * at its place on the host, or copied. */
#include "packages/manager.h"
#include "util/cache.h"
#include "util/error.h"
#include "util/path.h"
#include "util/text.h"

#include <cordon/files.h>
#include <inttypes.h>
#include <sys/stat.h>

enum { MOST_PACKAGES = 1000, STEP_MS = 60000 };

/* Only a backend that builds a root of its own claims both. */
#define HAS_MOUNTS (CORDON_ENFORCES_USER | CORDON_ENFORCES_PROTECTED_PATHS | CORDON_ENFORCES_HOST_PATHS)

static const Manager *const managers[] = {&pip_manager, &npm_manager};

typedef struct Set {
    const Manager *manager;
    int hold;
    const char *source, *target; /* on the host, and as commands see it; no target until a copy is made */
} Set;

typedef struct Packages {
    Arena arena;
    Set sets[COUNT(managers)];
    size_t count;
    const SandboxPath *paths; /* the spec's, without the sets */
    size_t path_count;
} Packages;

static void release(Packages *packages)
{
    while (packages->count)
        close_fd(&packages->sets[--packages->count].hold);
}

void packages_free(Packages *packages)
{
    if (!packages)
        return;
    release(packages);
    arena_free(&packages->arena);
    free(packages);
}

/* Compiled parts suit one interpreter alone, so an upgrade in place counts as another. */
static void add_interpreter(Buffer *key, Arena *arena, const Spec *spec, const char *name)
{
    Strings places = strings_split(arena, settings_find(spec->tool_variables.items, "PATH"), ":");
    EACH_STRING(place, places.items) {
        const char *path = path_join(arena, *place, name);
        struct stat status;
        if (stat(path, &status) == 0) {
            buffer_format(key, "interpreter %s %jd %jd\n", path, (intmax_t)status.st_size, (intmax_t)status.st_mtime);
            return;
        }
        path_doubt(arena);
    }
}

static void make_key(Buffer *key, const Installation *job)
{
    Arena *arena = job->recipe.arena;
    const Sandbox *sandbox = job->sandbox;
    /* A tag may come to name another image, which has another root. */
    const char *image = sandbox->spec.abi.image_root ? sandbox->spec.abi.image_root : sandbox->spec.abi.image;
    buffer_format(key, "%s 1\n", job->manager->name);
    if ((sandbox->facts.abilities & CORDON_CAN_HOST_TOOLS) && !image)
        add_interpreter(key, arena, &sandbox->spec, job->manager->interpreter);
    else
        buffer_format(key, "backend %s %016" PRIx64 "\nimage %s\n", job->backend,
                      cache_digest(sandbox->backend.setup.options), image ? image : "");
    EACH_STRING(line, job->recipe.settings.items)
        buffer_format(key, "setting %s\n", *line);
    EACH_STRING(name, job->names.items)
        buffer_format(key, "package %s\n", *name);
}

static Strings read_names(Arena *arena, const SandboxConfig *config, const Manager *manager)
{
    Strings given = json_strings(arena, config_value(config, arena_format(arena, "packages.%s", manager->name)));
    Strings names = {0};
    strings_sort(&given);
    for (size_t i = 0; i < given.count; i++)
        if (!i || !text_equal(given.items[i], given.items[i - 1]))
            strings_add(arena, &names, given.items[i]);
    return names;
}

static int find_set(Sandbox *sandbox, const char *backend, const Manager *manager, SandboxError *error)
{
    Packages *packages = sandbox->packages;
    AUTO_ARENA Arena arena = {0};
    AUTO_BUFFER Buffer key = {0};
    Installation job = {sandbox, backend, manager, read_names(&arena, sandbox->config, manager), {&arena}};
    if (!job.names.count)
        return arena.failed ? fail_memory(error) : 0;
    if (job.names.count > MOST_PACKAGES)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "packages.%s has over %d names", manager->name, MOST_PACKAGES);
    if ((~sandbox->facts.abilities) & (CORDON_CAN_ARGV | CORDON_CAN_STATE))
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "the %s backend keeps no files between commands, so it cannot have packages; pick another",
                           sandbox->backend.plugin.name);
    if (manager->read_settings(&job.recipe, error) < 0)
        return -1;
    make_key(&key, &job);
    arena.failed |= key.failed;
    /* Settings that were missed would send the install to the public index. */
    if (path_check(&arena, "the package manager's settings", error) < 0)
        return -1;
    const char *path;
    int hold =
        cache_hold(&arena, &(CacheOrder){"packages", key.data, install_packages, install_waiting, &job}, &path, error);
    if (hold < 0)
        return -1;
    uint64_t has = sandbox->facts.guarantees;
    Set set = {manager, hold, path_join(&packages->arena, path, manager->directory)};
    set.target = !(~has & HAS_MOUNTS) ? manager->target : has & CORDON_ENFORCES_HOST_PATHS ? set.source : NULL;
    packages->sets[packages->count++] = set;
    return 0;
}

static int compare_targets(const void *a, const void *b)
{
    return path_compare(((const SandboxPath *)a)->target, ((const SandboxPath *)b)->target);
}

static int grant_sets(Spec *spec, Packages *packages, SandboxError *error)
{
    Arena *arena = &spec->arena;
    spec->paths = (__typeof__(spec->paths)){0};
    for (size_t i = 0; i < packages->path_count; i++)
        LIST_ADD(arena, &spec->paths, packages->paths[i]);
    for (const Set *set = packages->sets; set < packages->sets + packages->count; set++) {
        const SandboxPath *around = set->target ? grants_cover(spec, set->target) : NULL;
        if (around && (set->target != set->source || around->access == CORDON_HIDE))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "--%s shows its packages at '%s', so drop the rule for '%s'",
                               set->manager->name, set->target, around->source);
        if (set->target && !around)
            LIST_ADD(arena, &spec->paths, (SandboxPath){set->source, set->target, CORDON_READ});
    }
    if (spec->paths.count)
        qsort(spec->paths.items, spec->paths.count, sizeof *spec->paths.items, compare_targets);
    spec->abi.paths = spec->paths.items;
    spec->abi.path_count = spec->paths.count;
    return arena->failed || packages->arena.failed ? fail_memory(error) : 0;
}

int packages_prepare(Sandbox *sandbox, const char *backend, SandboxError *error)
{
    if (!config_value(sandbox->config, "packages"))
        return 0;
    if (!sandbox->packages) {
        if (!(sandbox->packages = calloc(1, sizeof(Packages))))
            return fail_memory(error);
        *sandbox->packages = (Packages){.paths = sandbox->spec.abi.paths, .path_count = sandbox->spec.abi.path_count};
    }
    release(sandbox->packages); /* those of the backend that was tried before */
    for (size_t i = 0; i < COUNT(managers); i++)
        if (find_set(sandbox, backend, managers[i], error) < 0)
            return -1;
    return grant_sets(&sandbox->spec, sandbox->packages, error);
}

static int run_step(Sandbox *sandbox, const char *const *argv, SandboxError *error)
{
    AUTO(result_scope) SandboxResult *result = NULL;
    SandboxRequest request = request_defaults;
    request.argv = argv;
    request.timeout_ms = STEP_MS;
    if (sandbox->packages->arena.failed)
        return fail_memory(error);
    if (cordon_execute(sandbox, &request, &result, error) < 0)
        return -1;
    return result->exit_code ? cordon_fail(error, CORDON_E_SETUP, 0, "put the packages in place: %.500s", result->err)
                             : 0;
}

/* Files can be copied only into the workspace, so they move on from there. Code lies beneath the temporary directory,
 * and finds there what it searches for upward. */
static int place_set(Sandbox *sandbox, Set *set, SandboxError *error)
{
    static const char arrival[] = ".cordon-packages";
    const char *place = path_join(&sandbox->packages->arena, sandbox->facts.tmp, set->manager->directory);
    if (set->target == set->source && set->manager->searched_upward)
        return run_step(sandbox, (const char *const[]){"ln", "-s", set->source, place, NULL}, error);
    if (set->target)
        return 0;
    if (cordon_copy_in(sandbox, set->source, arrival, error) < 0 ||
        run_step(sandbox, (const char *const[]){"mv", arrival, place, NULL}, error) < 0)
        return -1;
    set->target = place;
    return 0;
}

int packages_open(Sandbox *sandbox, SandboxError *error)
{
    for (size_t i = 0; sandbox->packages && i < sandbox->packages->count; i++)
        if (place_set(sandbox, &sandbox->packages->sets[i], error) < 0)
            return -1;
    return 0;
}

static const char *const *extend(Arena *arena, const char *const *env, const char *name, const char *place, bool first)
{
    const char *old = settings_find(env, name);
    const char *joined = !old ? place : arena_format(arena, "%s:%s", first ? place : old, first ? old : place);
    return environment_merge(arena, env, (const char *const[]){arena_format(arena, "%s=%s", name, joined), NULL}).items;
}

const char *const *packages_environment(const Sandbox *sandbox, Arena *arena, const char *const *env)
{
    for (size_t i = 0; sandbox->packages && i < sandbox->packages->count; i++) {
        const Set *set = &sandbox->packages->sets[i];
        if (!set->target)
            continue;
        env = extend(arena, env, set->manager->variable, set->target, false);
        env = extend(arena, env, "PATH", path_join(arena, set->target, set->manager->programs), true);
    }
    return env;
}
