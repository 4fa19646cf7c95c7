/* Reads how full the shared memory is. The guest has this file too. */
#include "process/gauge.h"
#include "base/text.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { KIB = 1024, RESERVE_DIVISOR = 16, FILES_DIVISOR = 4 };

typedef struct MemoryUse {
    uint64_t files, left;
} MemoryUse;

static MemoryUse of_machine(const char *text)
{
    uint64_t left = text_number_after(text, "\nMemAvailable:") + text_number_after(text, "\nSwapFree:");
    return (MemoryUse){.files = text_number_after(text, "\nShmem:") * KIB, .left = left * KIB};
}

/* The page cache does not count, since the kernel can drop it. */
static MemoryUse of_cgroup(const char *text, uint64_t total)
{
    bool is_version_1 = strstr(text, "\ntotal_rss ");
    uint64_t files = text_number_after(text, is_version_1 ? "\ntotal_shmem " : "\nshmem ");
    uint64_t processes = text_number_after(text, is_version_1 ? "\ntotal_rss " : "\nanon ");
    return (MemoryUse){.files = files, .left = total - MIN(total, files + processes)};
}

static bool read_use(const MemoryGauge *gauge, MemoryUse *use)
{
    char text[8192] = "\n";
    if (pread(gauge->fd, text + 1, sizeof text - 2, 0) <= 0)
        return false;
    if (strstr(text, "\nMemTotal:"))
        *use = of_machine(text);
    else
        *use = of_cgroup(text, gauge->total);
    return true;
}

bool gauge_is_short(const MemoryGauge *gauge)
{
    MemoryUse use;
    return read_use(gauge, &use) && use.left < gauge->total / RESERVE_DIVISOR;
}

bool gauge_is_crowded(const MemoryGauge *gauge, uint64_t own)
{
    MemoryUse use;
    if (!read_use(gauge, &use))
        return false;
    /* Where processes take most of it, the kernel's own choice is a good one. */
    return use.files > gauge->total / FILES_DIVISOR && use.left < (gauge->total + own) / RESERVE_DIVISOR;
}
