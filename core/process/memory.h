/* How much memory this process may use. */
#ifndef CORDON_PROCESS_MEMORY_H
#define CORDON_PROCESS_MEMORY_H

#include "process/gauge.h"

/* In bytes: the machine's, or less if a cgroup limits it. */
uint64_t memory_allowed(void);

/* Linux only: a gauge of that memory. The caller closes its descriptor. */
MemoryGauge memory_open_gauge(void);

/* Whether the open file lies in that memory, and too little is left for it to grow. */
bool memory_is_crowded_by(int file);

/* Whether only about a sixteenth of that memory is left. Only Linux tells. */
bool memory_is_short(void);

#endif
