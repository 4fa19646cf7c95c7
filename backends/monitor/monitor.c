/* The life of a sandbox whose monitor runs inside a `namespace` sandbox. */
#include "monitor/monitor.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "stream/carrier.h"

#include <sys/stat.h>

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    const Program *program = &((Monitor *)self)->program;
    bool was_lost = stream_is_lost(program->stream);
    if (stream_execute(program->stream, request, result, error) == 0)
        return 0;
    if (was_lost || error->code != CORDON_E_LOST || !program_await_end(program))
        return -1;
    /* The host's kernel knows only the monitor, and ends that. */
    if (program->result->outcome != CORDON_OUT_OF_MEMORY)
        return -1;
    result->outcome = CORDON_OUT_OF_MEMORY;
    return 0;
}

int monitor_control(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                    SandboxError *error)
{
    (void)arguments;
    return stream_control(((Monitor *)self)->program.stream, operation, reply, error);
}

static void dispose(SandboxBackend *self)
{
    Monitor *monitor = (Monitor *)self;
    program_end(&monitor->program);
    monitor->outer_setup.host_exits = monitor->setup->host_exits;
    if (monitor->outer)
        monitor->outer->dispose(monitor->outer);
    if (monitor->kind->close && monitor->options)
        monitor->kind->close(monitor);
    cJSON_Delete(monitor->options);
    arena_free(&monitor->arena);
    free(monitor);
}

static void discard(Monitor *monitor)
{
    dispose(&monitor->backend);
}

DEFINE_SCOPE(monitor, Monitor *, discard)

static Monitor *begin(const MonitorKind *kind, SandboxSetup *setup, SandboxError *error)
{
    AUTO(monitor_scope) Monitor *monitor = calloc(1, kind->size);
    if (!monitor) {
        fail_memory(error);
        return NULL;
    }
    *monitor = (Monitor){.backend = {execute, dispose},
                         .kind = kind,
                         .setup = setup,
                         .inner_spec = *setup->spec,
                         .outer_spec = *setup->spec,
                         .outer_setup = *setup,
                         .program = PROGRAM_NONE};
    monitor->outer_setup.spec = &monitor->outer_spec;
    monitor->outer_setup.survey = false;
    monitor->outer_spec.accounts = NULL;
    monitor->outer_spec.account_count = 0;
    monitor->guest = guest_program(&monitor->arena, error);
    if (!monitor->guest)
        return NULL;
    const LocalKind *outer = &kind->outer;
    monitor->options = schema_options(outer->keys, setup->options, outer->place, setup->options_directory, error);
    if (!monitor->options || kind->find(monitor, error) < 0 || arena_check(&monitor->arena, error) < 0)
        return NULL;
    return TAKE(monitor);
}

static void promise(const Monitor *monitor)
{
    SandboxFacts *facts = monitor->setup->facts;
    facts->guarantees = monitor->kind->guarantees(monitor, facts->guarantees) | CORDON_ENFORCES_KERNEL;
    facts->abilities &= ~(CORDON_CAN_SOCKETS | CORDON_CAN_WARM);
    facts->abilities |= STREAM_ABILITIES;
}

bool monitor_step_is_live(const MountStep *step)
{
    bool is_bind = step->kind == MOUNT_BIND || step->kind == MOUNT_IN_OVERLAY;
    bool is_image = text_equal(step->target, "/");
    return is_bind && !is_image && (step->flags & MOUNT_GRANTED) && !(step->flags & MOUNT_DEVICE);
}

void monitor_show(Monitor *monitor, MountPlan *steps, const char *source, const char *name)
{
    MountStep step = {MOUNT_BIND, MOUNT_EXACT, path_real(&monitor->arena, source),
                      path_join(&monitor->arena, MONITOR_DIRECTORY, name)};
    struct stat status = {0};
    if (!step.source)
        step.source = source;
    stat(step.source, &status);
    if (S_ISDIR(status.st_mode))
        step.flags |= MOUNT_DIRECTORY;
    /* Root's sandbox has another uid, and so needs to be given the caller's access. */
    if (!(status.st_mode & S_IROTH) || !path_within(step.source, "/usr"))
        step.flags |= MOUNT_GRANTED;
    LIST_ADD(&monitor->arena, steps, step);
}

/* The view is a copy of the mounts, in which a guard cannot be put back. So the run ends if one falls off. */
static void stop_restoring(GuestSetup *outer)
{
    outer->flags &= ~(uint64_t)GUEST_RESTORES;
    EACH_STEP(step, &outer->plan)
        step->flags &= ~(unsigned)(MOUNT_RESTORED | MOUNT_STAND_IN);
}

/* The core shows caches and packages beside these. */
static bool is_reserved(const char *target)
{
    EACH_STRING(own, ((const char *const[]){MONITOR_DIRECTORY, GUEST_INSIDE, STATX_LIBRARY, NULL}))
        if (path_within(target, *own))
            return true;
    return text_equal(target, GUEST_OWN_DIRECTORY);
}

static int check_grants(const GuestSetup *outer, SandboxError *error)
{
    EACH_STEP(step, &outer->plan) {
        if ((step->flags & MOUNT_DEVICE) && (step->flags & MOUNT_GRANTED))
            return cordon_fail(error, CORDON_E_REFUSED, 0,
                               "'%s' is a device, which cannot be shown to a kernel of its own; drop that grant",
                               step->target);
        if (is_reserved(step->target))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "'%s' is Cordon's own inside; show it at another path",
                               step->target);
    }
    return 0;
}

int monitor_adapt(Local *local, GuestSetup *outer, SandboxError *error)
{
    Monitor *monitor = (Monitor *)(void *)((char *)local->setup - offsetof(Monitor, outer_setup));
    Arena *arena = &monitor->arena;
    if (check_grants(outer, error) < 0)
        return -1;
    stop_restoring(outer);
    monitor->inner = (GuestSetup){.flags = GUEST_FURNISHES | (outer->flags & (GUEST_AS_ROOT | GUEST_ONE_ID)),
                                  .uid = outer->uid,
                                  .gid = outer->gid,
                                  .workspace = outer->workspace};
    if (outer->flags & GUEST_AS_ROOT)
        outer->flags |= GUEST_SERVES_ROOT;
    outer->flags = (outer->flags & ~(uint64_t)(GUEST_AS_ROOT | GUEST_ONE_ID)) | GUEST_MAKES_VIEW;
    MountPlan steps = {0};
    LIST_ADD(arena, &steps, (MountStep){.kind = MOUNT_EMPTY, .flags = MOUNT_DIRECTORY, .target = MONITOR_VIEW});
    if (monitor->kind->plan(monitor, outer, &steps, error) < 0)
        return -1;
    /* They go first, since an image must stay the last step. */
    EACH_STEP(step, &outer->plan)
        LIST_ADD(arena, &steps, *step);
    outer->plan = steps;
    return arena_check(arena, error);
}

static int start_inner(Monitor *monitor, SandboxError *error)
{
    SandboxFacts *facts = monitor->setup->facts;
    monitor->program.sandbox = monitor->outer;
    if (monitor->kind->start(monitor, error) == 0)
        return stream_send_setup(monitor->program.stream, &monitor->inner_spec, facts, &monitor->inner, error);
    /* It does not start on this machine, so another backend may be tried. */
    if (error->code == CORDON_E_LOST)
        error->code = CORDON_E_UNAVAILABLE;
    return -1;
}

static int open_sandbox(Monitor *monitor, SandboxError *error)
{
    if (local_create(&monitor->kind->outer, &monitor->outer_setup, &monitor->outer, error) < 0)
        return -1;
    monitor->setup->facts->make_socket = NULL;
    promise(monitor);
    /* The limit is for the code. A kernel could take minutes to start within a small one. */
    const Limits *limits = &((Local *)monitor->outer)->limits;
    limits_hold_cpus(limits, &monitor->outer_spec, false);
    if (start_inner(monitor, error) < 0)
        return -1;
    if (limits_hold_cpus(limits, &monitor->outer_spec, true) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "set the limit on processors");
    return 0;
}

int monitor_create(const MonitorKind *kind, SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    AUTO(monitor_scope) Monitor *monitor = begin(kind, setup, error);
    if (!monitor || open_sandbox(monitor, error) < 0)
        return -1;
    *backend = &TAKE(monitor)->backend;
    return 0;
}

int monitor_probe(const MonitorKind *kind, SandboxSetup *setup, SandboxError *error)
{
    AUTO(monitor_scope) Monitor *monitor = begin(kind, setup, error);
    if (!monitor)
        return -1;
    /* A survey tries the outer sandbox. A boot would take too long. */
    monitor->outer_setup.survey = setup->survey;
    if (local_probe(&kind->outer, &monitor->outer_setup, error) < 0)
        return -1;
    promise(monitor);
    return 0;
}
