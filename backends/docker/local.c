/* The guest route, for an engine that shares this kernel and these files. The engine builds the sandbox, and has no
 * part in running commands. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "docker/binds.h"
#include "linux/client.h"
#include "linux/verdict.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define GUEST_INSIDE "/.cordon/guest"
#define SOCKET_INSIDE "/.cordon/socket"

enum { RECHECK_MS = 250 };

/* Which grant's owner matters most. */
enum { RANK_READABLE = 1, RANK_WRITABLE, RANK_WORKSPACE };

typedef struct LocalContainer {
    Container container;
    Scratch scratch;
    Guest guest;
    Limits limits; /* for its counters */
    Meters meters;
    bool ready;
} LocalContainer;

/* Root's sandbox acts as the owner of what it was granted, the workspace above all. */
static void become_owner(const GuestSetup *setup, Blueprint *blueprint)
{
    int best = 0;
    for (const MountStep *step = setup->plan.items; step < setup->plan.items + setup->plan.count; step++) {
        int rank = RANK_READABLE;
        if (text_equal(step->target, setup->workspace))
            rank = RANK_WORKSPACE;
        else if (step->flags & MOUNT_WRITABLE)
            rank = RANK_WRITABLE;
        struct stat status;
        if (step->kind != MOUNT_BIND || rank <= best || lstat(step->source, &status) < 0)
            continue;
        /* What all may read takes no owner's rights. */
        if (rank == RANK_READABLE && (status.st_mode & S_IROTH))
            continue;
        best = rank;
        blueprint->uid = status.st_uid;
        blueprint->gid = status.st_gid;
    }
}

/* Ids inside are the host's own, except under a rootless engine, where 0 is its user and no other is of use. */
static void choose_identity(Container *container, const GuestSetup *setup, Blueprint *blueprint)
{
    SandboxFacts *facts = container->setup->facts;
    bool as_root = text_equal(container->setup->spec->user, "root");
    bool rootless = engine_has(container->engine, "rootless");
    blueprint->uid = geteuid();
    blueprint->gid = getegid();
    if (geteuid() == 0) {
        blueprint->uid = blueprint->gid = UNUSED_ID;
        become_owner(setup, blueprint);
    }
    if (rootless || (as_root && !setup->plan.count))
        blueprint->uid = blueprint->gid = 0;
    if (as_root && blueprint->uid)
        facts->guarantees &= ~CORDON_ENFORCES_USER;
    if (geteuid() == 0 && !rootless) {
        facts->owner_uid = blueprint->uid;
        facts->owner_gid = blueprint->gid;
    }
}

/* The plan goes by the host's shells, and the image may have no bash. */
static void use_plain_shell(Arena *arena, MountStep *users)
{
    const char *bash = strstr(users->source, "/bash\n");
    if (!bash)
        return;
    users->source = arena_format(arena, "%.*s/sh%s", (int)(bash - users->source), users->source, strchr(bash, '\n'));
    users->size = strlen(users->source);
}

/* Of the generated /etc, the image keeps its own rules for names, and the engine's network its own resolver. */
static MountPlan plan_etc(Container *container, const Blueprint *blueprint)
{
    Arena *arena = &container->arena;
    const char *network = container_network(container, blueprint);
    bool resolves = !text_equal(network, "none") && !text_equal(network, "host");
    MountPlan all = {0};
    MountPlan kept = {0};
    plan_add_etc(arena, &all, container->setup->spec, &(GuestSetup){.uid = blueprint->uid, .gid = blueprint->gid},
                 container->setup->facts->home);
    for (size_t i = 0; i < all.count; i++)
        if (text_equal(all.items[i].target, "/etc/passwd"))
            use_plain_shell(arena, &all.items[i]);
    Strings taken = {0};
    strings_extend(arena, &taken, blueprint->bound.items);
    strings_extend(arena, &taken, (const char *const[]){"/etc/host.conf", "/etc/nsswitch.conf", NULL});
    if (resolves)
        strings_extend(arena, &taken, (const char *const[]){"/etc/hosts", "/etc/resolv.conf", NULL});
    /* Of two files with one name, the later wins. */
    for (size_t i = all.count; i-- > 0;) {
        if (!strings_contain(taken.items, all.items[i].target))
            LIST_ADD(arena, &kept, all.items[i]);
        strings_add(arena, &taken, all.items[i].target);
    }
    return kept;
}

/* The directory is the caller's alone, so only the container gets at the socket, through its mount. */
static int listen_for_guest(const Scratch *scratch, SandboxError *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", scratch->lock);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        fchmodat(scratch->lock, "socket", 0666, 0) < 0 || listen(fd, 1) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a socket in '%s'", scratch->path);
    return take_fd(&fd);
}

static int accept_guest(LocalContainer *local, int listener, SandboxError *error)
{
    Container *container = &local->container;
    int64_t deadline = deadline_after(container->engine->http.timeout_ms);
    while (io_wait(listener, POLLIN, deadline_after(RECHECK_MS)) == 0) {
        AUTO_JSON cJSON *found =
            engine_ask(container->engine, "GET", NULL, error, "/containers/%s/json", container->name);
        if (!found && error->code != CORDON_E_NOT_FOUND)
            return -1;
        if (!cJSON_IsTrue(json_member(json_member(found, "State"), "Running")) || clock_us() >= deadline)
            return cordon_fail(error, CORDON_E_SETUP, 0,
                               "Cordon's guest did not come up in the container on %s; raise its limits, or set "
                               "backends.docker.route to 'api'",
                               container->engine->http.name);
    }
    local->guest.control = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    shutdown(listener, SHUT_RDWR);
    if (local->guest.control < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "accept the guest");
    return 0;
}

static int open_accounting(int root)
{
    AUTO_FD int groups = openat(root, "sys/fs/cgroup", O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int version_1 = openat(groups, "cpuacct", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (version_1 >= 0)
        return version_1;
    return take_fd(&groups);
}

static int greet(LocalContainer *local, const GuestSetup *planned, const Blueprint *blueprint, SandboxError *error)
{
    SandboxFacts *facts = local->container.setup->facts;
    /* RLIMIT_NPROC would count the uid's processes on the whole machine, so the guest gets no `pids`. The engine
     * has made the mounts; the guest needs the plan to tell when one falls off. */
    GuestSetup setup = {.flags = planned->flags, .workspace = planned->workspace, .plan = planned->plan};
    if (planned->plan.count && geteuid() == 0)
        setup.flags |= GUEST_DENY_SET_ID;
    uint64_t watched = 0;
    if (!(facts->guarantees & CORDON_ENFORCES_MEMORY))
        watched = local->container.setup->spec->memory;
    if (watched)
        facts->guarantees |= CORDON_ENFORCES_MEMORY_WATCH;
    if (guest_send_setup(&local->guest, &setup, NULL, error) < 0 ||
        guest_send_limits(&local->guest, NULL, 0, false, watched, error) < 0 ||
        guest_await(&local->guest, facts, error) < 0)
        return -1;
    local->ready = true;
    AUTO_FD int root = verdict_open_root(local->guest.workspace, facts->workspace);
    HitCounters counters = hits_open(root);
    local->limits.counters[LIMIT_MEMORY] = counters.memory;
    local->limits.counters[LIMIT_PIDS] = counters.pids;
    local->limits.accounting = open_accounting(root);
    /* The caller could not work on root's files, so they travel through commands. */
    if (geteuid() && !blueprint->uid && !engine_has(local->container.engine, "rootless"))
        facts->workspace_fd = -1;
    return binds_verify(&planned->plan, root, error);
}

static int open_local(Container *container, SandboxError *error)
{
    LocalContainer *local = (LocalContainer *)container;
    Arena *arena = &container->arena;
    local->guest = GUEST_NONE;
    limits_init(&local->limits);
    local->meters = (Meters){.limits = &local->limits, .guest = &local->guest, .tmpfs = -1};
    GuestSetup setup = {0};
    Blueprint blueprint = {.entrypoint = (const char *const[]){GUEST_INSIDE, SOCKET_INSIDE, NULL},
                           .own_processes = 1,
                           .open_network = "host",
                           .host_root = engine_host_root(container->engine)};
    if (scratch_open(&local->scratch, error) < 0)
        return -1;
    const char *program = guest_program(arena, error);
    if (!program || binds_plan(container, &local->scratch, &setup, error) < 0 ||
        binds_add(container, &local->scratch, &setup.plan, &blueprint, error) < 0)
        return -1;
    choose_identity(container, &setup, &blueprint);
    if (blueprint.uid)
        setup.flags &= ~(uint64_t)GUEST_AS_ROOT;
    if (setup_strips_set_id(&setup))
        blueprint.own_processes++;
    MountPlan etc = plan_etc(container, &blueprint);
    AUTO_FD int listener = listen_for_guest(&local->scratch, error);
    if (listener < 0 || binds_add(container, &local->scratch, &etc, &blueprint, error) < 0)
        return -1;
    blueprint_add_mount(arena, &blueprint, program, GUEST_INSIDE, false);
    blueprint_add_mount(arena, &blueprint, path_join(arena, local->scratch.path, "socket"), SOCKET_INSIDE, false);
    if (container_create(container, &blueprint, error) < 0) {
        /* The engine gives one status for every bad setting, so only its words tell this cause apart. */
        if (strstr(error->message, "source path does not exist"))
            error->code = CORDON_E_UNSUPPORTED;
        return -1;
    }
    if (container_start(container, error) < 0 || accept_guest(local, listener, error) < 0)
        return -1;
    return greet(local, &setup, &blueprint, error);
}

static int execute(Container *container, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    LocalContainer *local = (LocalContainer *)container;
    Reading before = verdict_begin(&local->meters);
    int status = guest_execute(&local->guest, request, result, error);
    verdict_review(&local->meters, &before, container->setup->spec, result);
    if (status < 0) {
        if (error->code == CORDON_E_LOST)
            cordon_fail_within(error, "the container on %s", container->engine->http.name);
        return -1;
    }
    if (before.hits.memory || result->outcome == CORDON_OUT_OF_MEMORY)
        __atomic_store_n(&container->survived_memory_limit, true, __ATOMIC_RELAXED);
    return 0;
}

static int control(Container *container, const char *operation, char **reply, SandboxError *error)
{
    return guest_control(&((LocalContainer *)container)->guest, operation, reply, error);
}

static bool close_local(Container *container)
{
    LocalContainer *local = (LocalContainer *)container;
    limits_close(&local->limits);
    bool left = local->ready && guest_leave(&local->guest);
    guest_close(&local->guest);
    scratch_close(&local->scratch);
    return left;
}

const Route guest_route = {
    .size = sizeof(LocalContainer),
    .guarantees = GUEST_GUARANTEES | CORDON_ENFORCES_HOST_PATHS | CORDON_ENFORCES_PROTECTED_PATHS,
    .abilities = CORDON_CAN_STORE | CORDON_CAN_HOME | CORDON_CAN_SOCKETS | CORDON_CAN_MOUNTS | CORDON_CAN_WARM,
    .open = open_local,
    .execute = execute,
    .close = close_local,
    .control = control};
