/* Tells when files in memory, which no kill can free, are about to take all that a host and its sandboxes share. */
#ifndef CORDON_PROCESS_GAUGE_H
#define CORDON_PROCESS_GAUGE_H

#include <stdbool.h>
#include <stdint.h>

/* A writer asks again each time that its files have grown by this many bytes. */
enum { GAUGE_STEP = 4 << 20 };

typedef struct MemoryGauge {
    int fd;         /* a cgroup's memory.stat, or /proc/meminfo */
    uint64_t total; /* in bytes; 0 if there is no gauge */
} MemoryGauge;

/* `own` is the size of the asker's files. Whoever has more gets the answer sooner. */
bool gauge_is_crowded(const MemoryGauge *gauge, uint64_t own);

/* Whether only the reserve is left, whatever has taken the rest. */
bool gauge_is_short(const MemoryGauge *gauge);

#endif
