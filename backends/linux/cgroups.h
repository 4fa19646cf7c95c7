/* Memory, processor and process limits through cgroups, version 1 or 2. The sandbox never leaves a cgroup that binds
 * the caller. */
#ifndef CORDON_LINUX_CGROUPS_H
#define CORDON_LINUX_CGROUPS_H

#include "base/arena.h"
#include "guest/hits.h"

#include <cordon/plugin.h>
#include <sys/types.h>

enum { LIMIT_MEMORY, LIMIT_CPUS, LIMIT_PIDS, LIMIT_KINDS };
enum { CPU_PERIOD_US = 100000 };

typedef struct Limits {
    uint64_t enforced;             /* CORDON_ENFORCES_ bits */
    const char *made[LIMIT_KINDS]; /* directories to remove */
    int joins[LIMIT_KINDS];        /* for a process to write "0" to; -1 where there is none */
    int counters[LIMIT_KINDS];     /* files that count how often a limit was hit */
    int cpu_quota;                 /* the file that sets it; or -1 */
    bool is_unified;               /* the version of that file */
    int accounting;                /* the directory of a cgroup that may count processor time; or -1 */
    bool join_each;                /* each command joins, so the guest is safe from the limits. Set where joining is
                                    * quick; set it beforehand to force it */
    uint64_t guest_threads;        /* which must not count against the commands */
} Limits;

void limits_init(Limits *limits);

/* The processor time that the spec allows in each period; 0 for no limit. */
uint64_t limits_cpu_quota_us(const SandboxSpec *spec);

/* The guarantees that limits_open() is likely to give. `parent` is a delegated cgroup's directory, or NULL. */
uint64_t limits_predict(const SandboxSpec *spec, const char *parent, bool survey);

/* Sets up what it can for the process `pid`, and records that in `enforced`. `share` is the option, or NULL. */
void limits_open(Limits *limits, Arena *arena, const SandboxSpec *spec, const char *parent, const char *share,
                 pid_t pid);

/* Lifts the limit on processors, or puts it back. Failure is -1 with errno. With no such file, nothing changes. */
int limits_hold_cpus(const Limits *limits, const SandboxSpec *spec, bool holds);

LimitHits limits_hits(const Limits *limits);

/* The processor time of all that has run in the sandbox's cgroup; 0 if there is no such count. */
uint64_t limits_cpu_us(const Limits *limits);

/* Whether the guest itself is in a cgroup that limits_close() is to remove. */
bool limits_hold_guest(const Limits *limits);

/* The lesser of `limit` and the number in `file` that binds the caller. */
uint64_t limits_within_own(const char *controller, const char *file, uint64_t limit);

/* Removes the cgroups. Their processes must have ended. */
void limits_close(Limits *limits);

/* cgroups-systemd.c. Where version 2 offers no cgroup to write to, systemd can make one, as a scope. */
bool scope_likely(void);
/* Returns the descriptor of the scope's directory once `pid` is in it, or -1. */
int scope_open(const SandboxSpec *spec, pid_t pid, uint64_t guest_threads);

#endif
