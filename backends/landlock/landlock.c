/* The `landlock` backend: Landlock and seccomp, for machines that forbid user namespaces. The guest runs as an ordinary
 * process, and the private directories are on the host's disk.
 *
 *   host --spawn--> supervisor --fork--> guest
 */
#include "base/io.h"
#include "guest/kernel.h"
#include "landlock/rules.h"
#include "linux/local.h"
#include "process/scratch.h"

#include <linux/landlock.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

typedef struct Landlock {
    Local local;
    Child supervisor; /* ends the commands if the guest dies */
    Scratch scratch;
} Landlock;

static uint64_t guarantees(const SandboxSetup *setup, uint64_t limits)
{
    (void)setup;
    return limits;
}

static int pick_version(const cJSON *options, SandboxError *error)
{
    int version = KERNEL(landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 0 && errno == EOPNOTSUPP)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                           "Landlock cannot be used here; add `landlock` to the kernel's lsm= parameter");
    if (version < 0)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                           "Landlock cannot be used here; it takes Linux 5.19 or later, and in a container a seccomp "
                           "profile that allows the landlock_ calls");
    int64_t most = schema_amount(KEY_COUNT, json_member(options, "abi"));
    if (most >= 0 && most < LANDLOCK_RENAMES)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "backends.landlock.abi must be at least %d", LANDLOCK_RENAMES);
    if (version < LANDLOCK_RENAMES)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "this Landlock is too old; it takes Linux 5.19 or later");
    if (most >= 0 && most < version)
        return (int)most;
    return version;
}

/* With no cgroup, RLIMIT_NPROC still stops a fork bomb. It counts all of the user's threads, so it is no guarantee. */
static uint64_t rough_pids(const Local *local, const cJSON *options)
{
    struct sysinfo machine;
    bool exact = limits_predict(&local->limited, json_text(options, "cgroup"), false) & CORDON_ENFORCES_PIDS;
    if (exact || !local->limited.pids || sysinfo(&machine) < 0)
        return 0;
    return machine.procs + local->limited.pids;
}

static int send_setup(Landlock *sandbox, const cJSON *options, int version, SandboxError *error)
{
    Local *local = &sandbox->local;
    const SandboxSpec *spec = local->setup->spec;
    SandboxFacts *facts = local->setup->facts;
    if (scratch_open(&sandbox->scratch, error) < 0 || scratch_furnish(&sandbox->scratch, spec, facts, error) < 0)
        return -1;
    /* What the sandbox makes is the caller's, on the host's disk, so it may not be set-id. */
    GuestSetup setup = {.flags = GUEST_DENY_SET_ID,
                        .pids = rough_pids(local, options),
                        .landlock = (uint64_t)version,
                        .proxy_port = facts->proxy_port,
                        .workspace = facts->workspace};
    if (spec->network == CORDON_NETWORK_ALL)
        setup.flags |= GUEST_HOST_NETWORK;
    if (rules_plan(&local->arena, spec, facts, &setup.plan, error) < 0)
        return -1;
    return guest_send_setup(&local->guest, &setup, NULL, error);
}

/* The guest's first message says which process it is. Any other is a failure, which local_finish() reports. */
static int find_guest(Local *local, SandboxError *error)
{
    WireMessage message = {0};
    int control = local->guest.control;
    if (io_wait(control, POLLIN, deadline_after(ANSWER_TIMEOUT_MS)) <= 0)
        return cordon_fail(error, CORDON_E_LOST, 0, "the sandbox does not answer");
    if (recv(control, &message, sizeof message, MSG_PEEK | MSG_DONTWAIT) <= 0 || message.type != WIRE_STARTED)
        return 0;
    if (wire_receive(control, &message, &local->child.pidfd, 1) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "find the sandbox's first process");
    local->child.pid = message.code;
    return 0;
}

static int start(Local *local, const cJSON *options, SandboxError *error)
{
    Landlock *sandbox = (Landlock *)local;
    sandbox->scratch = (Scratch){.lock = -1, .workspace = -1};
    sandbox->supervisor.pidfd = -1;
    const char *const argv[] = {local->program, "--landlock", NULL};
    int version = pick_version(options, error);
    if (version < 0)
        return -1;
    /* As its standard error, and as the control socket. */
    const int fds[] = {local->guest_end, local->guest_end};
    if (local_spawn(argv, fds, COUNT(fds), &sandbox->supervisor, error) < 0)
        return -1;
    local->child.pid = sandbox->supervisor.pid;
    close_fd(&local->guest_end);
    /* RLIMIT_NPROC would count the caller's other processes, so even the default limit takes a cgroup. */
    local->limited.asked |= CORDON_ENFORCES_PIDS;
    /* A guest that the memory limit killed would take the whole sandbox with it. */
    local->limits.join_each = true;
    if (send_setup(sandbox, options, version, error) < 0)
        return -1;
    if (find_guest(local, error) < 0)
        return -1;
    if (local_finish(local, options, error) < 0)
        return -1;
    local->setup->facts->make_socket = NULL;
    /* The guest finds processes in /proc. If that hides the undumpable guest, a command could hide the same way. */
    if (access(arena_format(&local->arena, "/proc/%d/stat", (int)local->child.pid), R_OK) < 0)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                           "/proc hides processes, so commands could not be ended; mount it without hidepid");
    return 0;
}

/* The guest ends its commands, or else the supervisor does, which is therefore the last to go. */
static void stop(Local *local)
{
    Landlock *sandbox = (Landlock *)local;
    bool ready = local->guest.workspace >= 0;
    /* A host that is about to exit reaps neither, which makes a cold start 5% quicker. */
    if (ready && guest_leave(&local->guest) && local_may_leave_children(local)) {
        close_fd(&local->child.pidfd);
        close_fd(&sandbox->supervisor.pidfd);
    }
    guest_close(&local->guest);
    bool found = local->child.pidfd >= 0;
    child_end(&local->child);
    if (found)
        io_wait(sandbox->supervisor.pidfd, POLLIN, deadline_after(ANSWER_TIMEOUT_MS));
    child_end(&sandbox->supervisor);
    scratch_close(&sandbox->scratch);
}

static const Key keys[] = {{"cgroup", KEY_PATH}, {"abi", KEY_COUNT}, {0}};
static const LocalKind kind = {.place = "backends.landlock",
                               .keys = keys,
                               .size = sizeof(Landlock),
                               .abilities = CORDON_CAN_PROXY,
                               .guarantees = guarantees,
                               .start = start,
                               .stop = stop};

LOCAL_PLUGIN(kind, "landlock", "Landlock and seccomp, with no namespaces")
