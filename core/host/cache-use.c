/* What the stages of both caches share: the settings, the table, and the way into a sandbox. */
#include "base/path.h"
#include "base/text.h"
#include "host/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#ifdef __linux__
#include <sys/syscall.h>
/* musl has had statx() only since 1.2.5. */
#ifndef STATX_BTIME
#include <linux/stat.h>
#endif
#endif

static const char table_text[] = {
#include "conf/caches.inc"
    0};

static const char *const modes[] = {"none", "auto", NULL};

static const Key detail_keys[] = {
    {"max_size", KEY_BYTES, .fallback = "\"10G\""},
    {"prebuilt", KEY_FLAG, .fallback = "true"},
    {"tenant", KEY_TEXT},
    {0},
};

const Key cache_keys[] = {
    {"cache", KEY_CHOICE, .choices = modes, .fallback = "\"auto\""},
    {"caches", KEY_OBJECT, .keys = detail_keys},
    {0},
};

cJSON *cache_table(void)
{
    return json_parse(table_text, sizeof table_text - 1, NULL);
}

bool cache_suits(const Spec *spec, const SandboxFacts *facts)
{
    const uint64_t needed = CORDON_ENFORCES_FILES | CORDON_ENFORCES_HOST_PATHS;
    if (text_equal(cordon_config_text(spec->config, "cache"), "none"))
        return false;
    /* Then no guard keeps a grant away from the other caches. */
    if (cJSON_IsTrue(config_value(spec->config, "unconfined")))
        return false;
    return (facts->guarantees & needed) == needed;
}

bool cache_is_own(Arena *arena)
{
    const char *root = cache_root(arena);
    struct stat status;
    for (const char *at = root; at && *at == '/'; at = path_parent(arena, at)) {
        if (stat(at, &status) == 0)
            return status.st_uid == geteuid() || (at != root && status.st_uid == 0);
        if (errno != ENOENT)
            return false;
    }
    return false;
}

bool cache_home_lasts(const Spec *spec)
{
    return spec->abi.home || config_value(spec->config, "name");
}

bool cache_mount_begin(CacheMount *mount, const char *backend)
{
    mount->shown = NULL;
    return !text_equal(mount->declined_by, backend);
}

void cache_mount_add(CacheMount *mount, Spec *spec, const SandboxFacts *facts, SandboxPath rule)
{
    if (!(facts->abilities & CORDON_CAN_MOUNTS))
        rule.target = rule.source;
    PathRules rules = {0};
    for (const SandboxPath *other = spec->abi.paths; other < spec->abi.paths + spec->abi.path_count; other++) {
        if (path_within(rule.target, other->target) || path_within(other->target, rule.target))
            return;
        LIST_ADD(&spec->arena, &rules, *other);
    }
    LIST_ADD(&spec->arena, &rules, rule);
    if (spec->arena.failed)
        return;
    spec->abi.paths = rules.items;
    spec->abi.path_count = rules.count;
    mount->source = rule.source;
    mount->shown = rule.target;
}

bool cache_mount_is_named(const CacheMount *mount, const SandboxError *error)
{
    return mount->shown && (strstr(error->message, mount->source) || strstr(error->message, mount->shown));
}

bool cache_mount_decline(CacheMount *mount, const char *backend)
{
    if (!mount->shown)
        return false;
    mount->declined_by = backend;
    return true;
}

/* A file system gives the number of a removed directory to the next, so the time of birth is needed too. */
const char *cache_identity(Arena *arena, const char *directory)
{
#ifdef __APPLE__
    struct stat status;
    if (stat(directory, &status) < 0)
        return NULL;
    uint64_t inode = status.st_ino;
    uid_t owner = status.st_uid;
    struct timespec birth = status.st_birthtimespec;
#else
    struct statx status = {0};
    if (syscall(SYS_statx, AT_FDCWD, directory, 0, STATX_INO | STATX_UID | STATX_BTIME, &status) < 0)
        return NULL;
    uint64_t inode = status.stx_ino;
    uid_t owner = status.stx_uid;
    struct timespec birth = {status.stx_btime.tv_sec, status.stx_btime.tv_nsec};
#endif
    return arena_format(arena, "%" PRIu64 " %u %lld.%09ld", inode, (unsigned)owner, (long long)birth.tv_sec,
                        birth.tv_nsec);
}
