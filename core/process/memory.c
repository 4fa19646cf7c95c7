/* How much memory this process may use. */
#include "process/memory.h"
#include "base/io.h"
#include "base/system.h"
#include "process/cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>

#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>

/* Finds the cgroup above this process that has the least limit, and returns that; or UINT64_MAX. */
static uint64_t find_limit(CgroupPlace *place)
{
    if (cgroup_find("/proc/self/cgroup", "memory", place) < 0)
        return UINT64_MAX;
    return cgroup_climb_to_least(place, place->unified ? "memory.max" : "memory.limit_in_bytes");
}

uint64_t memory_allowed(void)
{
    uint64_t limit = find_limit(&(CgroupPlace){0});
    uint64_t machine = system_memory();
    return MIN(machine, limit);
}

MemoryGauge memory_open_gauge(void)
{
    CgroupPlace place;
    char path[sizeof place.path + 16] = "/proc/meminfo";
    uint64_t total = system_memory();
    uint64_t limit = find_limit(&place);
    if (limit < total) {
        total = limit;
        snprintf(path, sizeof path, "%s/memory.stat", place.path);
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        total = 0;
    return (MemoryGauge){.fd = fd, .total = total};
}

bool memory_is_crowded_by(int file)
{
    struct statfs files;
    if (fstatfs(file, &files) < 0 || files.f_type != TMPFS_MAGIC)
        return false;
    MemoryGauge gauge = memory_open_gauge();
    bool is_crowded = gauge_is_crowded(&gauge, (files.f_blocks - files.f_bfree) * (uint64_t)files.f_bsize);
    close_fd(&gauge.fd);
    return is_crowded;
}

bool memory_is_short(void)
{
    MemoryGauge gauge = memory_open_gauge();
    bool is_short = gauge_is_short(&gauge);
    close_fd(&gauge.fd);
    return is_short;
}
#else
bool memory_is_short(void)
{
    return false;
}

uint64_t memory_allowed(void)
{
    return system_memory();
}

bool memory_is_crowded_by(int file)
{
    (void)file;
    return false;
}
#endif
