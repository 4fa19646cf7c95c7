/* Makes a sandbox's cgroups, sets their limits, and reads how often each was hit. */
#include "linux/cgroups.h"
#include "base/io.h"
#include "base/text.h"
#include "base/tree.h"
#include "process/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>

#define SHARE_MARK "-share-"

enum { MOST_PIDS = 4194304, MOST_ATTEMPTS = 4096 };

static const struct {
    const char *controller;
    uint64_t bit;
    const char *counter_v1, *counter_v2; /* the file that counts hits */
} kinds[] = {
    [LIMIT_MEMORY] = {"memory", CORDON_ENFORCES_MEMORY, "memory.oom_control", "memory.events"},
    [LIMIT_CPUS] = {"cpu", CORDON_ENFORCES_CPUS},
    [LIMIT_PIDS] = {"pids", CORDON_ENFORCES_PIDS, "pids.events", "pids.events"},
};

void limits_init(Limits *limits)
{
    *limits = (Limits){
        .joins = {-1, -1, -1}, .counters = {-1, -1, -1}, .cpu_quota = -1, .accounting = -1, .guest_threads = 1};
}

/* RLIMIT_NPROC already bounds processes. A cgroup adds the report, and a sum over accounts. */
static bool wanted(const SandboxSpec *spec, int kind)
{
    if (kind == LIMIT_MEMORY)
        return spec->memory != 0;
    if (kind == LIMIT_CPUS)
        return spec->millicpus != 0;
    return spec->pids && ((spec->asked & CORDON_ENFORCES_PIDS) || spec->account_count);
}

/* Finds a directory in which a limited child can be made. On version 2, the caller's own serves only at the root. */
static bool find_parent(int kind, const char *delegated, CgroupPlace *place)
{
    if (cgroup_find("/proc/self/cgroup", kinds[kind].controller, place) < 0)
        return false;
    if (place->unified && delegated)
        snprintf(place->path, sizeof place->path, "%s", delegated);
    if (access(place->path, W_OK) < 0)
        return false;
    if (!place->unified)
        return true;
    AUTO_FD int parent = open(place->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char enabled[256], word[16];
    if (delegated)
        io_write_setting(parent, "cgroup.subtree_control", "+%s", kinds[kind].controller);
    io_read_setting(parent, "cgroup.subtree_control", enabled, sizeof enabled);
    for (int at = 0, size; sscanf(enabled + at, "%15s%n", word, &size) == 1; at += size)
        if (text_equal(word, kinds[kind].controller))
            return true;
    return false;
}

uint64_t limits_predict(const SandboxSpec *spec, const char *parent, bool survey)
{
    uint64_t likely = 0;
    for (int kind = 0; kind < LIMIT_KINDS; kind++) {
        CgroupPlace place = {0};
        /* What was not asked for cannot cause a refusal, so a run does not pay to find out. */
        bool matters = survey || (spec->asked & kinds[kind].bit);
        if (!matters || find_parent(kind, parent, &place) || (place.unified && scope_likely()))
            likely |= kinds[kind].bit;
    }
    return likely;
}

/* The file that joins a cgroup is also its lock, which passes to the guest with the descriptor. A thread that moves
 * only itself, through `tasks`, skips a lock of the kernel's that costs milliseconds. */
static int open_join(int group, bool unified)
{
    AUTO_FD int fd = openat(group, unified ? "cgroup.procs" : "tasks", O_WRONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return -1;
    return take_fd(&fd);
}

static bool descend(CgroupPlace *place, const char *name)
{
    size_t size = strlen(place->path);
    size_t room = sizeof place->path - size;
    return (size_t)snprintf(place->path + size, room, "/%s", name) < room;
}

/* Removes the cgroups of runs that were killed. A name starts with its maker's pid, so most need no look at the lock.
 * That pid may be of another namespace, so the lock decides. The kernel never removes a cgroup that holds a process. */
static void clear_abandoned(const CgroupPlace *parent) /* NOLINT(misc-no-recursion): a share has one level */
{
    enum { LINKS_OF_EMPTY_DIRECTORY = 2 };
    struct stat status;
    if (stat(parent->path, &status) < 0 || status.st_nlink <= LINKS_OF_EMPTY_DIRECTORY)
        return;
    AUTO_DIR DIR *listing = tree_list(AT_FDCWD, parent->path);
    if (!listing)
        return;
    pid_t self = getpid();
    const struct dirent *entry;
    while ((entry = tree_next(listing))) {
        if (!text_after(entry->d_name, "cordon-"))
            continue;
        pid_t owner = (pid_t)text_number_after(entry->d_name, "cordon-");
        if (owner <= 0 || owner == self || kill(owner, 0) == 0 || errno != ESRCH)
            continue;
        AUTO_FD int group = openat(dirfd(listing), entry->d_name, O_PATH | O_DIRECTORY | O_CLOEXEC);
        AUTO_FD int lock = open_join(group, parent->unified);
        CgroupPlace inner = *parent;
        if (lock >= 0 && strstr(entry->d_name, SHARE_MARK) && descend(&inner, entry->d_name))
            clear_abandoned(&inner);
        if (lock >= 0)
            unlinkat(dirfd(listing), entry->d_name, AT_REMOVEDIR);
    }
}

uint64_t limits_within_own(const char *controller, const char *file, uint64_t limit)
{
    CgroupPlace own;
    if (cgroup_find("/proc/self/cgroup", controller, &own) < 0)
        return limit;
    uint64_t least = cgroup_climb_to_least(&own, file);
    return MIN(limit, least);
}

static int set_memory(int group, bool unified, const SandboxSpec *spec)
{
    if (unified) {
        if (io_write_setting(group, "memory.swap.max", "0") < 0 && errno != ENOENT)
            return -1;
        /* A delegated cgroup need not lie beneath the caller's, so the caller's own limit is carried over. */
        uint64_t limit = limits_within_own("memory", "memory.max", spec->memory);
        return io_write_setting(group, "memory.max", "%" PRIu64, limit);
    }
    if (io_write_setting(group, "memory.limit_in_bytes", "%" PRIu64, spec->memory) < 0)
        return -1;
    if (io_write_setting(group, "memory.memsw.limit_in_bytes", "%" PRIu64, spec->memory) == 0)
        return 0;
    if (errno != ENOENT)
        return -1;
    return io_write_setting(group, "memory.swappiness", "0");
}

uint64_t limits_cpu_quota_us(const SandboxSpec *spec)
{
    return spec->millicpus * (CPU_PERIOD_US / 1000);
}

static int set_limit(int kind, int group, bool unified, uint64_t guest_threads, const SandboxSpec *spec)
{
    if (kind == LIMIT_MEMORY)
        return set_memory(group, unified, spec);
    if (kind == LIMIT_PIDS) {
        uint64_t pids = spec->pids + guest_threads;
        return io_write_setting(group, "pids.max", "%" PRIu64, MIN(pids, MOST_PIDS));
    }
    if (unified)
        return io_write_setting(group, "cpu.max", "%" PRIu64 " %d", limits_cpu_quota_us(spec), CPU_PERIOD_US);
    return io_write_setting(group, "cpu.cfs_quota_us", "%" PRIu64, limits_cpu_quota_us(spec));
}

static void note_enforced(Limits *limits, int kind, int group, bool unified)
{
    limits->enforced |= kinds[kind].bit;
    const char *counter = unified ? kinds[kind].counter_v2 : kinds[kind].counter_v1;
    if (counter)
        limits->counters[kind] = openat(group, counter, O_RDONLY | O_CLOEXEC);
    if (kind != LIMIT_CPUS)
        return;
    limits->cpu_quota = openat(group, unified ? "cpu.max" : "cpu.cfs_quota_us", O_WRONLY | O_CLOEXEC);
    limits->is_unified = unified;
}

/* Returns the directory. A run in another PID namespace may take the name, or clear it before it is locked. */
static int make_group(Limits *limits, Arena *arena, int kind, const CgroupPlace *place, pid_t pid)
{
    clear_abandoned(place);
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        const char *path = arena_format(arena, "%s/cordon-%d-%d-%d", place->path, (int)getpid(), (int)pid, attempt);
        if (mkdir(path, 0755) < 0) {
            if (errno != EEXIST)
                return -1;
            continue;
        }
        AUTO_FD int group = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        AUTO_FD int join = -1;
        if (group >= 0)
            join = open_join(group, place->unified);
        bool whole = join >= 0 && faccessat(group, "cgroup.procs", F_OK, 0) == 0;
        if (!whole && (errno == ENOENT || errno == EWOULDBLOCK))
            continue;
        limits->made[kind] = path;
        limits->joins[kind] = take_fd(&join);
        if (!whole)
            return -1;
        return take_fd(&group);
    }
    return -1;
}

/* Moves to a cgroup for all of this process's sandboxes with that share. Siblings get equal parts of the processors. It
 * stays until a later run finds it abandoned, since to remove it could take it from a sandbox that is opening. */
static bool enter_share(Arena *arena, const char *share, int kind, CgroupPlace *place)
{
    if (!share || (!place->unified && kind != LIMIT_CPUS))
        return true;
    clear_abandoned(place);
    const char *name = arena_format(arena, "cordon-%d" SHARE_MARK "%016" PRIx64, (int)getpid(), text_digest(share));
    if (arena->failed || !descend(place, name) || (mkdir(place->path, 0755) < 0 && errno != EEXIST))
        return false;
    if (!place->unified)
        return true;
    AUTO_FD int group = open(place->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return io_write_setting(group, "cgroup.subtree_control", "+%s", kinds[kind].controller) == 0;
}

/* Systemd accepts a limit whose controller it lacks, so each one is read back. */
static void open_scope(Limits *limits, const SandboxSpec *spec, pid_t pid)
{
    static const char *const files[] = {"memory.max", "cpu.max", "pids.max"};
    const uint64_t most[] = {spec->memory, limits_cpu_quota_us(spec), spec->pids + limits->guest_threads};
    AUTO_FD int group = scope_open(spec, pid, limits->guest_threads);
    for (int kind = 0; group >= 0 && kind < LIMIT_KINDS; kind++) {
        char text[64];
        io_read_setting(group, files[kind], text, sizeof text);
        uint64_t value = text_number_after(text, "");
        if (wanted(spec, kind) && value && value <= most[kind])
            note_enforced(limits, kind, group, true);
    }
    close_fd(&limits->accounting);
    limits->accounting = take_fd(&group);
}

void limits_open(Limits *limits, Arena *arena, const SandboxSpec *spec, const char *parent, const char *share,
                 pid_t pid)
{
    bool unified = false;
    AUTO_FD int shared = -1; /* on version 2, one directory serves every controller */
    for (int kind = 0; kind < LIMIT_KINDS; kind++) {
        CgroupPlace place = {0};
        if (!wanted(spec, kind))
            continue;
        bool found = find_parent(kind, parent, &place);
        if (place.unified)
            unified = true;
        if (!found || !enter_share(arena, share, kind, &place))
            continue;
        AUTO_FD int own = -1;
        int *group = place.unified ? &shared : &own;
        if (*group < 0)
            *group = make_group(limits, arena, kind, &place, pid);
        uint64_t guest_threads = 0;
        if (place.unified && !limits->join_each)
            guest_threads = limits->guest_threads;
        if (*group >= 0 && set_limit(kind, *group, place.unified, guest_threads, spec) == 0)
            note_enforced(limits, kind, *group, place.unified);
        /* On version 1, `cpuacct` is usually mounted together with `cpu`. */
        if (kind == LIMIT_CPUS)
            limits->accounting = take_fd(&own);
    }
    if (shared >= 0 && limits->accounting < 0)
        limits->accounting = take_fd(&shared);
    if (!unified)
        limits->join_each = true;
    /* A scope takes milliseconds, so only a limit that the user or a long-lived host set gets one. */
    if (unified && !share && !limits->enforced && (spec->asked & (CORDON_ENFORCES_MEMORY | CORDON_ENFORCES_CPUS)) &&
        scope_likely())
        open_scope(limits, spec, pid);
}

int limits_hold_cpus(const Limits *limits, const SandboxSpec *spec, bool holds)
{
    if (limits->cpu_quota < 0)
        return 0;
    char quota[24];
    if (holds)
        snprintf(quota, sizeof quota, "%" PRIu64, limits_cpu_quota_us(spec));
    else
        snprintf(quota, sizeof quota, "%s", limits->is_unified ? "max" : "-1");
    return io_write_all(limits->cpu_quota, quota, strlen(quota));
}

LimitHits limits_hits(const Limits *limits)
{
    return hits_read((HitCounters){.memory = limits->counters[LIMIT_MEMORY], .pids = limits->counters[LIMIT_PIDS]});
}

uint64_t limits_cpu_us(const Limits *limits)
{
    char text[1024] = "";
    if (limits->accounting < 0)
        return 0;
    io_read_setting(limits->accounting, "cpu.stat", text, sizeof text);
    uint64_t microseconds = text_number_after(text, "usage_usec ");
    if (microseconds)
        return microseconds;
    io_read_setting(limits->accounting, "cpuacct.usage", text, sizeof text);
    return text_number_after(text, "") / 1000;
}

bool limits_hold_guest(const Limits *limits)
{
    if (limits->join_each)
        return false;
    for (int kind = 0; kind < LIMIT_KINDS; kind++)
        if (limits->made[kind])
            return true;
    return false;
}

void limits_close(Limits *limits)
{
    close_fd(&limits->cpu_quota);
    close_fd(&limits->accounting);
    for (int kind = 0; kind < LIMIT_KINDS; kind++) {
        close_fd(&limits->joins[kind]);
        close_fd(&limits->counters[kind]);
        if (limits->made[kind])
            rmdir(limits->made[kind]);
    }
}
