/* Finding, killing, measuring and pausing the sandbox's processes, through /proc. */
#ifndef CORDON_GUEST_PROCESSES_H
#define CORDON_GUEST_PROCESSES_H

#include "guest/guest.h"
#include "process/gauge.h"

#include <dirent.h>

/* processes.c */

/* Every process carries the tag of the command that started it, which setsid() and orphaning keep. */
uint64_t tag_next(void);
/* Comes first, where the kernel may not be Linux. */
void tag_choose_limit(void);
int tag_take(uint64_t tag);
/* 0 if the process is gone. */
uint64_t tag_of(pid_t pid);
/* Whether a process with that tag counts as the command's. */
bool tag_belongs(uint64_t tag, const Command *command);

/* One pass over /proc. It remembers what it has found, so that a chain of processes is not climbed from each link. */
typedef struct Scan {
    DIR *listing;
    pid_t found[1024];
} Scan;

#define SCAN(name) AUTO(scan_end) Scan name = {opendir("/proc")}
void scan_end(Scan *scan);
/* The sandbox's next process but the guest, or 0. */
pid_t scan_next(Scan *scan);

/* A part of /proc/PID/stat. */
typedef struct ProcessStat {
    char state; /* the kernel's letter; 0 if the process is gone */
    pid_t parent;
    uint64_t cpu_ticks;    /* its own, and those of the children that it has reaped */
    bool ignores_children; /* SIGCHLD, so that the kernel reaps them and drops their time */
} ProcessStat;

ProcessStat process_stat(pid_t pid);
ProcessStat thread_stat(pid_t pid, pid_t thread);

/* Lists the threads of a process; NULL if it is gone. threads_next() gives 0 after the last. */
DIR *threads_open(pid_t pid);
pid_t threads_next(DIR *threads);

/* Whether a process or thread, or with a negative id a process group, is one that a command started. */
bool processes_include(pid_t id);
/* Signals every process but the guest, and returns whether there were any. */
bool processes_signal_all(int number);
/* Sends SIGKILL to all of the command's processes, and returns whether there were any. */
bool processes_kill(const Command *command);
/* Signals each of the command's processes once, and returns whether there were any. It may miss one that is forking. */
bool processes_signal(const Command *command, int number);
/* Kills and reaps until the caller has no children. */
void processes_end_all(void);

/* usage.c */

typedef struct Usage {
    uint64_t cpu_us, memory;
    int processes;
} Usage;

Usage usage_of_sandbox(void);

typedef struct CommandUsage {
    uint64_t cpu_us;
    uint64_t peak_memory; /* of its largest process */
    bool loses_children;  /* one of its processes ignores SIGCHLD */
} CommandUsage;

/* Of the processes that were reaped and those that still run. */
CommandUsage usage_of_command(const Command *command, bool with_memory);
/* 0 if it has no counter. */
uint64_t usage_counted_cpu_us(const Command *command);
/* If the sandbox uses more memory than `limit`, returns its largest process; else 0. */
pid_t usage_largest_over(uint64_t limit, const Command *commands);
/* Whether the tmpfs that the private directories share has no room left. */
bool usage_disk_is_full(void);
/* The bytes that it holds. */
uint64_t usage_private_files(void);

/* memory-files.c */

/* The sum of the memory files that processes have open, each once. Start from {0}. */
typedef struct MemoryFiles {
    Arena arena;
    LIST(ino_t) seen;
    uint64_t size;
} MemoryFiles;

void memory_files_skip(MemoryFiles *files, ino_t inode);
void memory_files_add(MemoryFiles *files, pid_t pid);
void memory_files_end(MemoryFiles *files);
uint64_t memory_in_segments(void);

/* crowding.c */

/* Start from {0}, which checks nothing. */
typedef struct Crowding {
    MemoryGauge gauge;
    time_t started;
    uint64_t checked; /* the size of the private files when the gauge was last read */
} Crowding;

/* Has the kernel choose the sandbox's processes before the host's, when memory runs out. */
void crowding_volunteer(void);
void crowding_begin(Crowding *crowding, MemoryGauge gauge);
/* Ends the sandbox if its files have grown, and too little memory is left. */
void crowding_check(Crowding *crowding, const GuestSetup *setup);

/* limits.c */

/* Start from {0}. */
typedef struct Sampler {
    int64_t next; /* 0 while nothing needs sampling */
    int64_t interval;
    clockid_t known[256]; /* the clocks of the processes at the last sample */
    size_t known_count;
    uint64_t run_time; /* their sum */
    bool at_rest;      /* none of them ran between the last two samples */
    Crowding crowding;
} Sampler;

/* Takes a sample if one is due, and begins to end each command that is over a limit. Returns when to come back. */
int64_t limits_keep(Sampler *sampler, const GuestSetup *setup, Command *commands, bool has_children);
/* The guest has started a process. */
void limits_wake(Sampler *sampler);

/* pause.c */

typedef LIST(pid_t) Pids;

/* Start from {0}. */
typedef struct Pause {
    bool active;
    Arena arena;
    Pids stopped_before; /* as by Ctrl-Z; these stay stopped */
    Pids stopped;        /* by the pause, parents first */
    int64_t orderly_until;
    uint64_t last_sum; /* of the pids that the last step saw */
} Pause;

/* pause_step() returns 1 once every process is stopped, and 0 if it must be called again. Failure is -1 with errno,
 * after which pause_end() undoes what was done. */
int pause_begin(Pause *pause);
int pause_step(Pause *pause);
void pause_end(Pause *pause);
/* Whether the pause is why this process has stopped. */
bool pause_stopped(const Pause *pause, pid_t pid);

#endif
