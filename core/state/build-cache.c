/* The stage that lets compilers' and package managers' caches last from one run on a workspace to the next.
 *
 * They lie in one entry of the user's cache, which only sandboxes that may write that workspace get. Links lead there
 * from the usual places in the private home. So a tool's own settings still win, and the credentials beside those
 * places stay private. A dry run or a review writes to a layer above it, which is thrown away. A cache only saves time:
 * where there can be none, the run goes on without. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "host/cache.h"
#include "state/build-places.h"
#include "state/state.h"

#include <sys/param.h>
#include <sys/statvfs.h>

#define MOUNT_POINT "/.cordon/builds"

enum { FORMAT = 1, LEAST_FREE_BYTES = 512 << 20, LEAST_FREE_FILES = 10000, LONGEST_TIDY_MS = 5000 };

typedef struct BuildCache {
    int hold;
    int64_t held_at;
    char *entry;
    CacheMount mount;
    Places places;
    bool is_workspace_writable; /* as planned, before a dry run puts a copy in its place */
} BuildCache;

static int plan(Sandbox *sandbox, SandboxError *error)
{
    (void)error;
    BuildCache *cache = stage_state(sandbox, &build_cache_stage);
    cache->hold = -1;
    return 0;
}

static int claim(Sandbox *sandbox, SandboxError *error)
{
    (void)error;
    const Spec *spec = &sandbox->spec;
    BuildCache *cache = stage_state(sandbox, &build_cache_stage);
    cache->is_workspace_writable = spec->abi.workspace && grants_writable(spec, spec->abi.workspace);
    return 0;
}

static bool is_wanted(const Sandbox *sandbox, const BuildCache *cache)
{
    const Spec *spec = &sandbox->spec;
    /* A home that lasts keeps its own caches. */
    if (cache_home_lasts(spec) || !cache_suits(spec, &sandbox->facts))
        return false;
    /* A sandbox that cannot change the workspace must not change what later builds of it trust. */
    if (!spec->abi.workspace || !cache->is_workspace_writable)
        return false;
    if (spec->abi.dry_run)
        return sandbox->facts.abilities & CORDON_CAN_LAYERS;
    /* The limit would not bound it. */
    return !(spec->abi.asked & CORDON_ENFORCES_DISK);
}

/* An image's tools may build for another C library under the same names. */
static char *make_key(Sandbox *sandbox)
{
    const SandboxSpec *spec = &sandbox->spec.abi;
    const char *identity = cache_identity(&sandbox->spec.arena, spec->workspace);
    if (!identity)
        return NULL;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_integer(&json, "format", FORMAT);
    json_put_text(&json, "workspace", spec->workspace);
    json_put_text(&json, "identity", identity);
    json_put_text(&json, "tenant", cordon_config_text(sandbox->config, "caches.tenant"));
    json_put_text(&json, "image", spec->image);
    json_put_bool(&json, "host_tools", sandbox->facts.abilities & CORDON_CAN_HOST_TOOLS);
    json_end(&json, '}');
    return json_finish(&json);
}

/* Under root, it gets the workspace's owner, so that one mapping serves both. On another file system that mapping may
 * fail, and the whole sandbox would then run as that owner. */
static int make_entry(void *context, const char *path, SandboxError *error)
{
    const Sandbox *sandbox = context;
    AUTO_FD int entry = open(path, OPEN_SEARCH);
    struct stat workspace, own;
    if (stat(sandbox->spec.abi.workspace, &workspace) < 0 || fstat(entry, &own) < 0)
        return file_fail(error, errno, "open", path);
    if (mkdirat(entry, "files", 0700) < 0)
        return file_fail(error, errno, "write in", path);
    if (workspace.st_dev == own.st_dev && tree_give(entry, "files", &workspace) < 0)
        return file_fail(error, errno, "write in", path);
    return 0;
}

static void let_go(const Sandbox *sandbox, BuildCache *cache)
{
    if (cache->hold < 0)
        return;
    /* A measure that was taken while it was in use must not pass for the last word. */
    futimens(cache->hold, NULL);
    cordon_cache_release(cache->hold);
    cache->hold = -1;
    /* A run that was long enough to add much gets the time to remove as much. */
    int64_t held_ms = (clock_us() - cache->held_at) / 1000;
    cache_tidy(sandbox->config, cache->entry, MIN(CACHE_BRIEF_MS + held_ms / 10, LONGEST_TIDY_MS));
    free(TAKE(cache->entry));
}

/* A build that works in the private home must not fail for the sake of its cache. */
static bool can_build_in(const char *directory)
{
    struct statvfs volume;
    if (statvfs(directory, &volume) < 0 || (volume.f_flag & ST_RDONLY))
        return false;
#ifdef ST_NOEXEC
    /* `go run` and `uvx` start programs from their caches. */
    if (volume.f_flag & ST_NOEXEC)
        return false;
#endif
    /* A file system with no limit reports a total of zero. */
    if (volume.f_files && volume.f_favail < LEAST_FREE_FILES)
        return false;
    return !volume.f_blocks || (uint64_t)volume.f_bavail * volume.f_frsize >= LEAST_FREE_BYTES;
}

static bool hold_entry(Sandbox *sandbox, BuildCache *cache)
{
    AUTO_FREE char *key = make_key(sandbox);
    if (!key || !cache_is_own(&sandbox->spec.arena))
        return false;
    SandboxCacheOrder order = {.kind = CACHE_BUILDS, .key = key, .make = make_entry, .context = sandbox};
    unsigned flags = sandbox->spec.abi.dry_run ? CACHE_EXISTING : CACHE_EMPTY;
    cache->hold = cache_hold(&order, flags, &cache->entry, &(SandboxError){0});
    if (cache->hold < 0)
        return false;
    cache->held_at = clock_us();
    /* Sandboxes that overlap would otherwise keep it in use, and growing, for ever. */
    bool is_too_large = cache_is_too_large(sandbox->config, cache->entry);
    if (is_too_large || !can_build_in(cache->entry))
        let_go(sandbox, cache);
    return cache->hold >= 0;
}

static int fetch(Sandbox *sandbox, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    BuildCache *cache = stage_state(sandbox, &build_cache_stage);
    let_go(sandbox, cache);
    spec->keeps_caches = false;
    if (!cache_mount_begin(&cache->mount, sandbox->backend.plugin.name))
        return 0;
    if (!is_wanted(sandbox, cache) || !hold_entry(sandbox, cache))
        return 0;
    SandboxPath rule = {path_join(&spec->arena, cache->entry, "files"), MOUNT_POINT, CORDON_WRITE};
    if (spec->abi.dry_run)
        rule.flags = CORDON_PATH_LAYERED;
    cache_mount_add(&cache->mount, spec, &sandbox->facts, rule);
    cache->places = (Places){.cache = cache->mount.shown, .probed_home = sandbox->facts.home};
    spec->keeps_caches = cache->mount.shown && !spec->abi.dry_run;
    return arena_check(&spec->arena, error);
}

bool build_cache_has_failed(const Sandbox *sandbox, const SandboxError *error)
{
    const BuildCache *cache = stage_state(sandbox, &build_cache_stage);
    return cache_mount_is_named(&cache->mount, error);
}

/* Root cannot map every file system, and an engine may see only some of the host's directories. */
static bool fall_back(Sandbox *sandbox, const SandboxError *error)
{
    BuildCache *cache = stage_state(sandbox, &build_cache_stage);
    if (error->code != CORDON_E_REFUSED && !cache_mount_is_named(&cache->mount, error))
        return false;
    return cache_mount_decline(&cache->mount, sandbox->backend.plugin.name);
}

static int open_cache(Sandbox *sandbox, SandboxError *error)
{
    BuildCache *cache = stage_state(sandbox, &build_cache_stage);
    if (!cache->mount.shown)
        return 0;
    return places_link(sandbox, &cache->places, error);
}

static void close_cache(Sandbox *sandbox)
{
    const BuildCache *cache = stage_state(sandbox, &build_cache_stage);
    if (sandbox->spec.keeps_caches)
        places_keep(sandbox, &cache->places);
}

static void release(Sandbox *sandbox)
{
    let_go(sandbox, stage_state(sandbox, &build_cache_stage));
}

const Stage build_cache_stage = {.state_size = sizeof(BuildCache),
                                 .plan = plan,
                                 .claim = claim,
                                 .fetch = fetch,
                                 .fall_back = fall_back,
                                 .open = open_cache,
                                 .close = close_cache,
                                 .release = release};
