/* The guest is started first, so that it loads while this side plans the root and makes the cgroups. */
#include "namespace/namespace.h"
#include "linux/cgroups.h"
#include "linux/plan.h"
#include "util/error.h"
#include "util/io.h"
#include "util/schema.h"
#include "util/system.h"

#include <fcntl.h>
#include <string.h>

#define ALWAYS                                                                                                         \
    (GUEST_GUARANTEES | CORDON_ENFORCES_FILES | CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_PIDS |                       \
     CORDON_ENFORCES_HOST_PATHS | CORDON_ENFORCES_PROTECTED_PATHS | CORDON_ENFORCES_USER)

typedef struct Namespace {
    SandboxBackend backend;
    const SandboxSetup *setup;
    const SandboxSpec *spec;
    Arena arena;
    Guest guest;
    Child child;
    Limits limits;
} Namespace;

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    Namespace *sandbox = (Namespace *)self;
    LimitHits before = limits_hits(&sandbox->limits);
    int status = guest_execute(&sandbox->guest, request, result, error);
    if (status < 0 && error->code != CORDON_E_LOST)
        return -1;
    /* Where the guest shares the limit and files alone fill the memory, the guest is the kernel's only victim. */
    return limits_review(&sandbox->limits, before, sandbox->spec, result) ? 0 : status;
}

static void dispose(SandboxBackend *self)
{
    Namespace *sandbox = (Namespace *)self;
    /* A host that is about to exit need not reap the guest. */
    if (sandbox->setup->host_exits && (limits_close(&sandbox->limits) || guest_leave(&sandbox->guest)))
        close_fd(&sandbox->child.pidfd);
    guest_close(&sandbox->guest);
    child_end(&sandbox->child);
    limits_close(&sandbox->limits);
    arena_free(&sandbox->arena);
    free(sandbox);
}

static cJSON *read_options(const SandboxSetup *setup, SandboxError *error)
{
    static const Key keys[] = {{"cgroup", KEY_PATH}, {0}};
    return schema_options(keys, setup->options, "backends.namespace", setup->options_directory, error);
}

static uint64_t with_limits(const SandboxSetup *setup, uint64_t enforced)
{
    const SandboxSpec *spec = setup->spec;
    uint64_t bits = ALWAYS | enforced | (enforced & CORDON_ENFORCES_MEMORY ? 0 : CORDON_ENFORCES_MEMORY_WATCH);
    /* A store is on the host's disk, and an idmapped mount shows a single owner. */
    bits |= spec->store ? 0 : CORDON_ENFORCES_DISK;
    if ((spec->account_count || setup->survey) && !spec->store && !spec->workspace && identity_has_range())
        bits |= CORDON_ENFORCES_ACCOUNTS;
    /* RLIMIT_NPROC counts each account apart. */
    return spec->account_count && !(enforced & CORDON_ENFORCES_PIDS) ? bits & ~CORDON_ENFORCES_PIDS : bits;
}

static int explain_forbidden(SandboxError *error)
{
    static const struct {
        const char *file, *value, *mend;
    } causes[] = {
        {"/proc/sys/user/max_user_namespaces", "0\n", "raise the sysctl user.max_user_namespaces above 0"},
        {"/proc/sys/kernel/unprivileged_userns_clone", "0\n", "set the sysctl kernel.unprivileged_userns_clone to 1"},
        {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n",
         "give cordon an AppArmor profile that allows `userns`, or set the sysctl "
         "kernel.apparmor_restrict_unprivileged_userns to 0"},
    };
    const char *mend = "in a container, start it with a seccomp profile that allows them and with /proc unmasked";
    for (size_t i = COUNT(causes); i-- > 0;) {
        char value[16];
        io_read_setting(AT_FDCWD, causes[i].file, value, sizeof value);
        mend = strcmp(value, causes[i].value) == 0 ? causes[i].mend : mend;
    }
    return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                       "user namespaces cannot be used here (%s); %s; or pick another backend", error->message, mend);
}

static int send_setup(Namespace *sandbox, SandboxFacts *facts, SandboxError *error)
{
    Arena *arena = &sandbox->arena;
    GuestSetup setup = {0};
    if (plan_sandbox(arena, sandbox->spec, facts, &setup, error) < 0)
        return -1;
    int *mounts = arena_alloc(arena, setup.plan.count * sizeof *mounts);
    if (!mounts)
        return fail_memory(error);
    memset(mounts, -1, setup.plan.count * sizeof *mounts);
    int status = identity_assign(arena, &setup, sandbox->child.pid, mounts, error);
    if (status == 0)
        status = guest_send_setup(&sandbox->guest, &setup, mounts, error);
    for (size_t i = 0; i < setup.plan.count; i++)
        close_fd(&mounts[i]);
    if (!(setup.flags & GUEST_MAP_SELF)) {
        facts->owner_uid = (uint32_t)setup.host_uid;
        facts->owner_gid = (uint32_t)setup.host_gid;
    }
    return status;
}

static int send_limits(Namespace *sandbox, SandboxFacts *facts, const char *cgroup, SandboxError *error)
{
    Limits *limits = &sandbox->limits;
    limits_open(limits, &sandbox->arena, sandbox->spec, cgroup, sandbox->child.pid);
    facts->guarantees = with_limits(sandbox->setup, limits->enforced);
    uint64_t watched = limits->enforced & CORDON_ENFORCES_MEMORY ? 0 : sandbox->spec->memory;
    int status = guest_send_limits(&sandbox->guest, limits->joins, LIMIT_KINDS, limits->join_each, watched, error);
    for (int kind = 0; kind < LIMIT_KINDS; kind++)
        close_fd(&limits->joins[kind]);
    return status;
}

static int start(Namespace *sandbox, const SandboxSetup *setup, SandboxError *error)
{
    AUTO_JSON cJSON *options = read_options(setup, error);
    const char *program = options ? guest_program(&sandbox->arena, error) : NULL;
    int ends[2];
    if (!program)
        return -1;
    if (system_socket_pair(ends) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a socket for the sandbox");
    sandbox->guest.control = ends[0];
    sandbox->guest.spec = sandbox->spec;
    int status = start_guest(program, sandbox->spec->network == CORDON_NETWORK_ALL, ends[1], &sandbox->child, error);
    close(ends[1]);
    if (status < 0 || send_setup(sandbox, setup->facts, error) < 0 ||
        send_limits(sandbox, setup->facts, json_text(options, "cgroup"), error) < 0 ||
        guest_await(&sandbox->guest, setup->facts, error) < 0)
        return error->code == CORDON_E_UNAVAILABLE ? explain_forbidden(error) : -1;
    return 0;
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    Namespace *sandbox = malloc(sizeof *sandbox);
    if (!sandbox)
        return fail_memory(error);
    *sandbox = (Namespace){{execute, dispose}, setup, setup->spec, .guest = GUEST_NONE, .child.pidfd = -1};
    limits_init(&sandbox->limits);
    if (start(sandbox, setup, error) < 0) {
        dispose(&sandbox->backend);
        return -1;
    }
    *backend = &sandbox->backend;
    return 0;
}

static int probe(SandboxSetup *setup, SandboxError *error)
{
    AUTO_JSON cJSON *options = read_options(setup, error);
    SandboxBackend *trial = NULL;
    if (!options || (setup->survey && create(setup, &trial, error) < 0))
        return -1;
    if (trial)
        dispose(trial);
    setup->facts->guarantees =
        with_limits(setup, limits_predict(setup->spec, json_text(options, "cgroup"), setup->survey));
    setup->facts->abilities = GUEST_ABILITIES | CORDON_CAN_HOST_TOOLS | CORDON_CAN_STORE;
    return 0;
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {.size = sizeof plugin,
                                         .kind = CORDON_BACKEND,
                                         .name = "namespace",
                                         .summary = "Linux namespaces, seccomp and cgroups",
                                         .probe = probe,
                                         .create = create};
    return &plugin;
}
