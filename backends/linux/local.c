/* The life of a local sandbox: warm, create, execute, control and dispose.
 *
 *   host --spawn--> the kind's program (bubblewrap, or Landlock's supervisor) --> guest
 *
 * `namespace` clones the guest itself, in start.c. */
#include "linux/local.h"
#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "guest/kernel.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>

#define FIRST_PID_NAMESPACE "pid:[4026531836]"

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    Local *local = (Local *)self;
    Reading before = verdict_begin(&local->meters);
    int status = guest_execute(&local->guest, request, result, error);
    verdict_review(&local->meters, &before, &local->limited, result);
    if (status < 0 && error->code != CORDON_E_LOST)
        return -1;
    /* Where the guest shares the limit and files alone fill the memory, the guest is the kernel's only victim. */
    if (result->outcome == CORDON_OUT_OF_MEMORY)
        return 0;
    return status;
}

int local_control(SandboxBackend *self, const char *operation, const char *arguments, char **reply, SandboxError *error)
{
    (void)arguments;
    return guest_control(&((Local *)self)->guest, operation, reply, error);
}

/* A machine's init reaps orphans. A container's first process, such as `sleep`, may leave each as a zombie. */
bool local_may_leave_children(const Local *local)
{
    char name[32] = "";
    if (!local->setup->host_exits || readlink("/proc/self/ns/pid", name, sizeof name - 1) < 0)
        return false;
    return text_equal(name, FIRST_PID_NAMESPACE);
}

static void dispose(SandboxBackend *self)
{
    Local *local = (Local *)self;
    if (local->started && local->kind->stop)
        local->kind->stop(local);
    /* The last to let go of the tmpfs frees its files, and that should be the guest. */
    close_fd(&local->meters.tmpfs);
    /* A host that is about to exit need not reap the guest, unless it has a cgroup to remove that holds the guest.
     * Waiting for that would make a cold start about 10% slower. */
    if (!limits_hold_guest(&local->limits) && local_may_leave_children(local) && guest_leave(&local->guest))
        close_fd(&local->child.pidfd);
    close_fd(&local->guest_end);
    close_fd(&local->mounts);
    guest_close(&local->guest);
    child_end(&local->child);
    limits_close(&local->limits);
    arena_free(&local->arena);
    free(local);
}

static cJSON *read_options(const LocalKind *kind, const SandboxSetup *setup, SandboxError *error)
{
    return schema_options(kind->keys, setup->options, kind->place, setup->options_directory, error);
}

static uint64_t guarantees(const LocalKind *kind, const SandboxSetup *setup, uint64_t limits)
{
    uint64_t bits = GUEST_GUARANTEES | CORDON_ENFORCES_FILES | CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_HOST_PATHS;
    if (!(limits & CORDON_ENFORCES_MEMORY))
        bits |= CORDON_ENFORCES_MEMORY_WATCH;
    return bits | kind->guarantees(setup, limits);
}

int local_finish(Local *local, const cJSON *options, SandboxError *error)
{
    Limits *limits = &local->limits;
    SandboxFacts *facts = local->setup->facts;
    limits_open(limits, &local->arena, &local->limited, json_text(options, "cgroup"), json_text(options, "share"),
                local->child.pid);
    facts->guarantees = guarantees(local->kind, local->setup, limits->enforced);
    uint64_t watched = limits->enforced & CORDON_ENFORCES_MEMORY ? 0 : local->limited.memory;
    int status = guest_send_limits(&local->guest, limits->joins, LIMIT_KINDS, limits->join_each, watched, error);
    for (int kind = 0; kind < LIMIT_KINDS; kind++)
        close_fd(&limits->joins[kind]);
    if (status < 0 || guest_await(&local->guest, facts, error) < 0)
        return -1;
    if (!(local->kind->abilities & CORDON_CAN_MOUNTS))
        return 0;
    /* The root is that tmpfs, or an overlay that gives its figures. */
    local->meters.tmpfs = verdict_open_root(local->guest.workspace, facts->workspace);
    local->guest.needs_gauge = true;
    return 0;
}

int local_spawn(const char *const *argv, const int *fds, int count, Child *child, SandboxError *error)
{
    if (start_program(argv, (const char *const[]){NULL}, fds, count, child) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start '%s'", argv[0]);
    return 0;
}

/* As `release`, it is also called when there is no state. */
static void discard(void *local)
{
    if (local)
        dispose(local);
}

DEFINE_SCOPE(local, Local *, discard)

static Local *begin(const LocalKind *kind, SandboxSetup *setup, SandboxError *error)
{
    AUTO(local_scope) Local *local = calloc(1, kind->size);
    if (!local) {
        fail_memory(error);
        return NULL;
    }
    *local = (Local){.backend = {execute, dispose},
                     .kind = kind,
                     .setup = setup,
                     .limited = *setup->spec,
                     .guest_end = -1,
                     .mounts = -1,
                     .guest = GUEST_NONE,
                     .child.pidfd = -1};
    limits_init(&local->limits);
    local->meters = (Meters){.limits = &local->limits, .guest = &local->guest, .cgroup_is_new = true, .tmpfs = -1};
    local->program = guest_program(&local->arena, error);
    if (!local->program)
        return NULL;
    int ends[2];
    if (system_socket_pair(ends) < 0) {
        cordon_fail(error, CORDON_E_SETUP, errno, "make a socket for the sandbox");
        return NULL;
    }
    local->guest.control = ends[0];
    local->guest.spec = setup->spec;
    local->guest_end = ends[1];
    if (kind->begin) {
        local->started = true;
        if (kind->begin(local, error) < 0)
            return NULL;
    }
    return TAKE(local);
}

/* If this fails, `create` tries again, and reports. */
void local_warm(const LocalKind *kind, SandboxSetup *setup)
{
    if (!kind->begin)
        return;
    Local *local = begin(kind, setup, &(SandboxError){0});
    if (!local)
        return;
    local->mounts = open("/proc/thread-self/mountinfo", O_RDONLY | O_CLOEXEC);
    if (local->mounts < 0) {
        discard(local);
        return;
    }
    setup->state = local;
    setup->release = discard;
}

/* A warmed guest may have waited through a download. Its copy of the mounts must be what the host sees as it plans. */
static bool is_still_usable(Local *local)
{
    AUTO_FD int mounts = take_fd(&local->mounts);
    struct pollfd changes[] = {{mounts, POLLPRI}, {local->guest.control, POLLIN}};
    return local->limited.network == local->setup->spec->network && poll(changes, COUNT(changes), 0) == 0;
}

int local_create(const LocalKind *kind, SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    AUTO_JSON cJSON *options = read_options(kind, setup, error);
    AUTO(local_scope) Local *local = TAKE(setup->state);
    if (local && !is_still_usable(local))
        discard(TAKE(local));
    if (!options)
        return -1;
    if (!local)
        local = begin(kind, setup, error);
    if (!local)
        return -1;
    local->limited = *setup->spec;
    local->started = true;
    if (kind->start(local, options, error) < 0)
        return -1;
    *backend = &TAKE(local)->backend;
    return 0;
}

/* Makes a sandbox, to see whether that works here, and leaves the facts as they were. */
static int try_creating(const LocalKind *kind, SandboxSetup *setup, SandboxError *error)
{
    SandboxBackend *trial = NULL;
    SandboxFacts before = *setup->facts;
    int status = local_create(kind, setup, &trial, error);
    discard(trial);
    *setup->facts = before;
    return status;
}

int local_probe(const LocalKind *kind, SandboxSetup *setup, SandboxError *error)
{
    AUTO_JSON cJSON *options = read_options(kind, setup, error);
    if (!options)
        return -1;
    if (setup->survey && try_creating(kind, setup, error) < 0)
        return -1;
    uint64_t limits = limits_predict(setup->spec, json_text(options, "cgroup"), setup->survey);
    setup->facts->guarantees = guarantees(kind, setup, limits);
    setup->facts->abilities = GUEST_ABILITIES | CORDON_CAN_STORE | CORDON_CAN_HOME | kind->abilities;
    if (!setup->spec->image)
        setup->facts->abilities |= CORDON_CAN_HOST_TOOLS;
    return 0;
}
