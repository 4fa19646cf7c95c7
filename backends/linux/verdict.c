/* Finds the limits that a command ran into, from the cgroups' counters and from how full the private tmpfs is. */
#include "linux/verdict.h"
#include "base/io.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

/* More than the guest itself adds to the cgroup's count for a command. */
enum { GUEST_SHARE_US = 10000 };

/* Nothing has run inside yet, and above the sandbox's root there is only that root again. */
int verdict_open_root(int workspace_fd, const char *workspace)
{
    int at = fcntl(workspace_fd, F_DUPFD_CLOEXEC, 0);
    for (const char *slash = workspace; (slash = strchr(slash, '/')); slash++) {
        AUTO_FD int below = at;
        at = openat(below, "..", O_PATH | O_CLOEXEC);
    }
    return at;
}

static Storage measure_storage(const Meters *meters)
{
    struct statvfs files;
    if (meters->tmpfs < 0 || fstatvfs(meters->tmpfs, &files) < 0 || !files.f_blocks)
        return (Storage){0};
    return (Storage){.used = (files.f_blocks - files.f_bfree) * files.f_frsize,
                     .full = !files.f_bavail || !files.f_ffree};
}

Reading verdict_begin(Meters *meters)
{
    Reading reading = {.hits = limits_hits(meters->limits), .storage = measure_storage(meters)};
    reading.number = atomic_fetch_add(&meters->begun, 1) + 1;
    reading.alone = atomic_fetch_add(&meters->running, 1) == 0;
    reading.had_background = meters->guest->has_had_background;
    reading.time = clock_us();
    if (reading.number > 1 || !meters->cgroup_is_new)
        reading.cpu_us = limits_cpu_us(meters->limits);
    return reading;
}

/* The kernel keeps no record of the children of a parent that ignores SIGCHLD, except in the cgroup. That count is the
 * command's only if nothing else ran meanwhile. A short command is spared the read. */
static void review_cpu_time(const Meters *meters, const Reading *before, SandboxResult *result)
{
    if (before->had_background || clock_us() - before->time < GUEST_SHARE_US)
        return;
    uint64_t counted = limits_cpu_us(meters->limits);
    if (counted > before->cpu_us + result->cpu_us + GUEST_SHARE_US)
        result->cpu_us = counted - before->cpu_us;
}

void verdict_review(Meters *meters, const Reading *before, const SandboxSpec *spec, SandboxResult *result)
{
    LimitHits hits = limits_hits(meters->limits);
    Storage storage = measure_storage(meters);
    bool alone = before->alone && atomic_load(&meters->begun) == before->number;
    if (alone)
        review_cpu_time(meters, before, result);
    atomic_fetch_sub(&meters->running, 1);
    Findings findings = {.alone = alone,
                         .hit_memory = hits.memory > before->hits.memory,
                         .hit_pids = hits.pids > before->hits.pids,
                         .filled_disk = storage.full && !before->storage.full,
                         .stored = storage.used};
    client_name_limits(&findings, spec, result);
}
