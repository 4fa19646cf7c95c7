/* The host's side of the guest. */
#ifndef CORDON_LINUX_CLIENT_H
#define CORDON_LINUX_CLIENT_H

#include "client/client.h"
#include "process/input.h"

#include <cordon/plugin.h>
#include <pthread.h>
#include <stdatomic.h>

/* What the guest gives any backend that starts it as PID 1. */
#define GUEST_GUARANTEES (CORDON_ENFORCES_TIMEOUT | CORDON_ENFORCES_CPU_TIME | CORDON_ENFORCES_PROCESS_TREE)
#define GUEST_ABILITIES (CORDON_SPAWN_ABILITIES | CORDON_CAN_STATE | CORDON_CAN_WARM)

/* The host's ends of a command that has started. */
typedef struct Running {
    int channel;
    int streams[3];
    int feed;               /* the other end of a warm command's descriptor 3 */
    struct LateInput *late; /* a standby's standard input; or NULL */
} Running;

#define RUNNING_NONE ((Running){.channel = -1, .streams = {-1, -1, -1}, .feed = -1})

/* See standby.c. */
typedef struct Standby {
    pthread_mutex_t lock;
    Running running; /* with no channel if there is none */
    Buffer command;
} Standby;

typedef struct Guest {
    int control; /* connected to the guest's GUEST_CONTROL_FD */
    int workspace, overlay;
    const SandboxSpec *spec; /* for its accounts; may be NULL */
    bool under_landlock;
    bool runs_monitors;              /* see GUEST_MAKES_VIEW */
    _Atomic bool has_had_background; /* some process has outlived a command */
    atomic_bool has_run;
    atomic_bool needs_gauge; /* its private files lie in the host's memory, and it cannot yet tell how full that is */
    atomic_size_t unsettled; /* commands that were sent, less those whose end left the sandbox empty */
    atomic_size_t calls;     /* that are under way */
    PauseClock clock;
    Standby standby;
} Guest;

#define GUEST_NONE                                                                                                     \
    ((Guest){.control = -1, .workspace = -1, .overlay = -1, .standby = {PTHREAD_MUTEX_INITIALIZER, RUNNING_NONE}})

/* The guest program, which is installed beside the calling plugin; or NULL. */
const char *guest_program(Arena *arena, SandboxError *error);

/* `mounts` has a descriptor at the position of each detached step. */
int guest_send_setup(Guest *guest, const GuestSetup *setup, const int *mounts, SandboxError *error);

/* Follows the setup. `joins` are cgroup files to write "0" to: for each command, or else once for the guest itself.
 * `watched_memory` is a limit to sample against, or 0. */
int guest_send_limits(Guest *guest, const int *joins, size_t count, bool each, uint64_t watched_memory,
                      SandboxError *error);

/* Waits until it is ready, and records its workspace and its sockets in the facts. The guest must not move after. */
int guest_await(Guest *guest, SandboxFacts *facts, SandboxError *error);

/* execute.c. Safe from several threads at once. */
int guest_execute(Guest *guest, const SandboxRequest *request, SandboxResult *result, SandboxError *error);

/* Serves "pause", "resume", "kill" and "usage", and returns as a plugin's `control` does. Safe from any thread. While
 * the sandbox is paused, a new command fails with CORDON_E_INVALID, and signals but SIGKILL wait for the resume. */
int guest_control(Guest *guest, const char *operation, char **reply, SandboxError *error);

/* Has it kill all else, if there may be any. Returns whether all else is dead. Only guest_close() may follow. */
bool guest_leave(Guest *guest);

/* The guest then ends, and everything inside with it. */
void guest_close(Guest *guest);

#endif
