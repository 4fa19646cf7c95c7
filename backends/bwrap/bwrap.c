/* The `bwrap` backend, for machines that allow user namespaces to bubblewrap alone.
 *
 *   host --spawn--> bubblewrap --clone--> guest, as PID 1
 *
 * Bubblewrap makes the user, PID and mount namespaces, and the guest does the rest as under `namespace`. Bubblewrap's
 * own mounts could not guard a link, share one bounded tmpfs, or be idmapped. Started by root, it would also leave
 * commands with root's uid, so `cordon-guest --exec-as` first changes to a spare one. */
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "guest/mounts.h"
#include "linux/local.h"
#include "linux/plan.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

/* Bubblewrap's descriptors, from 2 up. */
enum { ERRORS, CONTROL, INFO, GUEST_FILE, FD_COUNT };
#define INFO_FD "4"
#define GUEST_BY_FD "/proc/self/fd/5"

enum { START_TIMEOUT_MS = 10000, EXEC_AS_WORDS = 2 };

typedef struct Bwrap {
    Local local;
    Child monitor; /* bubblewrap's own process, which waits for the guest */
} Bwrap;

/* Never from PATH, which may name a directory that a sandbox has written to. */
static const char *find_program(const cJSON *options, SandboxError *error)
{
    const char *named = json_text(options, "program");
    const char *const usual[] = {"/usr/bin/bwrap", "/usr/local/bin/bwrap", NULL};
    const char *const only_named[] = {named, NULL};
    const char *const *places = named ? only_named : usual;
    EACH_STRING(place, places)
        if (access(*place, X_OK) == 0)
            return *place;
    cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                "there is no '%s'; install bubblewrap, or name it in backends.bwrap.program", places[0]);
    return NULL;
}

/* A spare uid may be unable to reach the guest's file, so it gets a read-only mount of it. Returns that, or -1. */
static int mount_guest_file(Local *local)
{
    if (geteuid() != 0)
        return -1;
    const char *real = path_real(&local->arena, local->program);
    if (!real)
        return -1;
    return mount_clone(&(MountStep){.source = real}, -1);
}

/* Returns the reading end of the pipe on which bubblewrap tells the guest's pid. */
static int open_info_pipe(Arena *arena, int *writer)
{
    int ends[2];
    if (system_pipe(ends) < 0)
        return -1;
    AUTO_FD int reader = ends[0];
    AUTO_FD int write_only = ends[1];
    /* As its own reader, bubblewrap gets no SIGPIPE if we are killed. Its child would then wait for it for ever. */
    *writer = open(arena_format(arena, "/proc/thread-self/fd/%d", write_only), O_RDWR | O_CLOEXEC);
    if (*writer < 0)
        return -1;
    return take_fd(&reader);
}

/* Returns the descriptor from open_info_pipe(). `guest_file` may be -1. */
static int spawn(Bwrap *sandbox, const char *program, int errors, int guest_file, SandboxError *error)
{
    Local *local = &sandbox->local;
    AUTO_FD int control = take_fd(&local->guest_end);
    AUTO_FD int info_writer = -1;
    AUTO_FD int info = open_info_pipe(&local->arena, &info_writer);
    if (info < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a pipe for bubblewrap");

    const SandboxSpec *spec = local->setup->spec;
    const char *id = arena_format(&local->arena, "%d", text_equal(spec->user, "root") ? 0 : SANDBOX_ID);
    const char *guest = guest_file < 0 ? local->program : GUEST_BY_FD;
    const char *mode = spec->network == CORDON_NETWORK_ALL ? "--isolate-online" : "--isolate";
    /* clang-format off */
    const char *const as_root[] = {
        local->program, "--exec-as",
        program, "--unshare-user", "--unshare-pid", "--as-pid-1", "--uid", id, "--gid", id, "--cap-add", "ALL",
        "--dev-bind", "/", "/", "--chdir", "/", "--info-fd", INFO_FD, "--", guest, mode,
        NULL};
    /* clang-format on */
    const char *const *argv = as_root;
    if (geteuid() != 0)
        argv += EXEC_AS_WORDS;
    const int fds[FD_COUNT] = {[ERRORS] = errors, [CONTROL] = control, [INFO] = info_writer, [GUEST_FILE] = guest_file};
    int count = guest_file < 0 ? GUEST_FILE : FD_COUNT;
    if (local_spawn(argv, fds, count, &sandbox->monitor, error) < 0)
        return -1;
    return take_fd(&info);
}

/* The spare uid may have no way to a toolchain, such as one in the home of root. */
static int detach_toolchains(Isolated *isolated, SandboxError *error)
{
    for (size_t i = 0; i < isolated->setup.plan.count; i++) {
        MountStep *step = &isolated->setup.plan.items[i];
        bool is_toolchain = step->kind == MOUNT_BIND && (step->flags & MOUNT_EXACT);
        if (is_toolchain && identity_detach(step, &isolated->mounts[i], error) < 0)
            return -1;
    }
    return 0;
}

static int send_setup(Bwrap *sandbox, SandboxError *error)
{
    Local *local = &sandbox->local;
    AUTO(isolated_close) Isolated isolated = {.setup.flags = GUEST_MAPPED};
    GuestSetup *setup = &isolated.setup;
    if (isolated_plan(&isolated, local, error) < 0)
        return -1;
    if (isolated_assign(&isolated, local, sandbox->monitor.pid, error) < 0)
        return -1;
    if (geteuid() == 0) {
        WireMessage ids = {.type = WIRE_IDS, .code = (int32_t)setup->host_uid, .detail = (int32_t)setup->host_gid};
        wire_send(local->guest.control, ids, NULL, 0);
        if (detach_toolchains(&isolated, error) < 0)
            return -1;
    }
    setup->flags |= GUEST_MAP_SELF;
    return guest_send_setup(&local->guest, setup, isolated.mounts, error);
}

/* Bubblewrap writes its object in pieces. */
static int find_guest(int info, const Child *monitor, Child *guest, SandboxError *error)
{
    char text[1024] = "";
    int64_t deadline = deadline_after(START_TIMEOUT_MS);
    size_t size = 0;
    while (!strchr(text, '}')) {
        struct pollfd events[] = {{info, POLLIN}, {monitor->pidfd, POLLIN}};
        ssize_t more = 0;
        if (RETRY(poll(events, COUNT(events), deadline_left_ms(deadline))) > 0 && events[0].revents)
            more = RETRY(read(info, text + size, sizeof text - 1 - size));
        if (more <= 0)
            return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "bubblewrap did not start the sandbox");
        size += (size_t)more;
    }
    guest->pid = (pid_t)text_number_after(text, "\"child-pid\":");
    guest->pidfd = KERNEL(pidfd_open, guest->pid, 0);
    if (guest->pidfd < 0)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, errno, "find the sandbox that bubblewrap started");
    return 0;
}

/* What bubblewrap said is the cause, where it said anything. */
static int explain(Local *local, int errors, SandboxError *error)
{
    char text[400] = "";
    if (pread(errors, text, sizeof text - 1, 0) > 0)
        cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "%.*s", (int)strcspn(text, "\n"), text);
    else if (error->code == CORDON_E_SETUP || error->code == CORDON_E_LOST)
        cordon_fail_within(error, "start the sandbox with bubblewrap");
    return isolated_explain(local, error);
}

static int start(Local *local, const cJSON *options, SandboxError *error)
{
    Bwrap *sandbox = (Bwrap *)local;
    sandbox->monitor.pidfd = -1;
    const char *program = find_program(options, error);
    if (!program)
        return -1;
    AUTO_FD int errors = memfd_create("bwrap", MFD_CLOEXEC);
    if (errors < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a file for bubblewrap's errors");
    AUTO_FD int guest_file = mount_guest_file(local);
    AUTO_FD int info = spawn(sandbox, program, errors, guest_file, error);
    if (info < 0)
        return -1;
    if (send_setup(sandbox, error) < 0)
        return explain(local, errors, error);
    if (find_guest(info, &sandbox->monitor, &local->child, error) < 0)
        return explain(local, errors, error);
    if (local_finish(local, options, error) < 0)
        return explain(local, errors, error);
    /* As the guest does for the host's tree, so that no command can run /proc/self/exe. */
    if (guest_file >= 0 && mount_restrict(guest_file, MOUNT_ATTR_NOEXEC, 0) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "close the way to '%s'", local->program);
    return 0;
}

/* Bubblewrap reaps the guest and then ends. Were it killed first, the guest would be left to init. */
static void stop(Local *local)
{
    Child *monitor = &((Bwrap *)local)->monitor;
    /* Not waiting makes a cold start 5% quicker. */
    if (local_may_leave_children(local)) {
        close_fd(&monitor->pidfd);
        return;
    }
    guest_close(&local->guest);
    if (local->child.pidfd >= 0) {
        child_end(&local->child);
        io_wait(monitor->pidfd, POLLIN, deadline_after(START_TIMEOUT_MS));
    } else if (monitor->pidfd >= 0) {
        /* Bubblewrap's child would wait for ever for a parent that ended early. They share a process group. */
        kill(-monitor->pid, SIGKILL);
    }
    child_end(monitor);
}

static const Key keys[] = {{"cgroup", KEY_PATH}, {"share", KEY_TEXT}, {"program", KEY_PATH}, {0}};
static const LocalKind kind = {.place = "backends.bwrap",
                               .keys = keys,
                               .size = sizeof(Bwrap),
                               .abilities = ISOLATED_ABILITIES,
                               .guarantees = isolated_guarantees,
                               .start = start,
                               .stop = stop};

LOCAL_PLUGIN(kind, "bwrap", "Linux namespaces made by bubblewrap, seccomp and cgroups")
