/* Reads a cgroup's counts of hits. */
#include "guest/hits.h"
#include "base/text.h"

#include <fcntl.h>

static int open_counter(int groups, const char *version_2, const char *version_1)
{
    int fd = openat(groups, version_2, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        return fd;
    return openat(groups, version_1, O_RDONLY | O_CLOEXEC);
}

HitCounters hits_open(int root)
{
    AUTO_FD int groups = openat(root, "sys/fs/cgroup", O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return (HitCounters){.memory = open_counter(groups, "memory.events", "memory/memory.oom_control"),
                         .pids = open_counter(groups, "pids.events", "pids/pids.events")};
}

static uint64_t read_count(int counter, const char *label)
{
    char text[256] = "";
    if (counter < 0 || pread(counter, text, sizeof text - 1, 0) < 0)
        return 0;
    return text_number_after(text, label);
}

LimitHits hits_read(HitCounters counters)
{
    return (LimitHits){.memory = read_count(counters.memory, "oom_kill "), .pids = read_count(counters.pids, "max ")};
}
