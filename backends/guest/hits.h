/* How often a cgroup's limits have been hit, in version 1 or 2. */
#ifndef CORDON_GUEST_HITS_H
#define CORDON_GUEST_HITS_H

#include <stdint.h>

typedef struct LimitHits {
    uint64_t memory, pids;
} LimitHits;

/* The files that count them; -1 where there is none. */
typedef struct HitCounters {
    int memory, pids;
} HitCounters;

/* For a sandbox that sees its own cgroups in /sys/fs/cgroup, as a container does. */
HitCounters hits_open(int root);
LimitHits hits_read(HitCounters counters);

#endif
