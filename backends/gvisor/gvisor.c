/* The `gvisor` backend: gVisor's kernel, run by `runsc` with no engine and no root. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "gvisor/bundle.h"
#include "linux/plan.h"

#include <elf.h>
#include <fcntl.h>

#define STATE_DIRECTORY MONITOR_DIRECTORY "/state"

/* What gVisor takes for itself, on top of the limits. */
enum { OWN_MEMORY = 64 << 20, OWN_THREADS = 256 };
enum { SEARCH_CHUNK = 1 << 16 };

typedef struct Gvisor {
    Monitor monitor;
    const char *runsc; /* on the host */
} Gvisor;

static const char statx_library[] = {
#include "statx.inc"
};

static const Key keys[] = {{"program", KEY_PATH}, {"cgroup", KEY_PATH}, {0}};

static bool is_static_program(const char *path)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    Elf64_Ehdr header;
    if (io_read_exactly(fd, &header, sizeof header) < 0 || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        if (pread(fd, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) != sizeof segment)
            return false;
        if (segment.p_type == PT_INTERP)
            return false;
    }
    return true;
}

static int find(Monitor *monitor, SandboxError *error)
{
    const char *runsc = json_text(monitor->options, "program");
    if (!runsc)
        runsc = path_find_program(&monitor->arena, "runsc");
    if (!runsc)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                           "there is no runsc on PATH; install gVisor, or set backends.gvisor.program");
    if (access(runsc, X_OK) < 0)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, errno, "run '%s'", runsc);
    /* It starts in the sandbox's root, and would run an image's loader or shell on the host's kernel. */
    if (!is_static_program(runsc))
        return cordon_fail(
            error, CORDON_E_UNAVAILABLE, 0,
            "'%s' is not a static program, as gVisor's own runsc is; set backends.gvisor.program to that", runsc);
    ((Gvisor *)monitor)->runsc = runsc;
    SandboxSpec *outer = &monitor->outer_spec;
    if (outer->memory)
        outer->memory += OWN_MEMORY;
    /* The host has two threads for each that runs inside. */
    if (outer->pids)
        outer->pids = 2 * outer->pids + OWN_THREADS;
    return 0;
}

/* The host counts gVisor's threads, and gVisor counts none. */
static uint64_t guarantees(const Monitor *monitor, uint64_t outer)
{
    (void)monitor;
    return outer & ~CORDON_ENFORCES_PIDS;
}

static bool has_preload_list(const Monitor *monitor, const GuestSetup *outer)
{
    EACH_STEP(step, &outer->plan)
        if (text_equal(step->target, PRELOAD_LINK))
            return true;
    return monitor->outer_spec.image_root && plan_system_has(&monitor->outer_spec, PRELOAD_LINK);
}

static int plan(Monitor *monitor, GuestSetup *outer, MountPlan *steps, SandboxError *error)
{
    (void)error;
    Arena *arena = &monitor->arena;
    /* runsc makes namespaces and mounts of its own. It could not map an id of 0 into those. */
    outer->flags |= GUEST_NESTS;
    outer->uid = SANDBOX_ID;
    outer->gid = SANDBOX_ID;
    const char *config = bundle_describe(monitor, outer);
    LIST_ADD(arena, steps, (MountStep){MOUNT_FILE, 0, config, MONITOR_DIRECTORY "/config.json", strlen(config)});
    LIST_ADD(arena, steps, (MountStep){MOUNT_PRIVATE, MOUNT_DIRECTORY | MOUNT_WRITABLE, NULL, STATE_DIRECTORY});
    monitor_show(monitor, steps, ((Gvisor *)monitor)->runsc, "runsc");
    monitor_show(monitor, steps, monitor->guest, GUEST_INSIDE);
    LIST_ADD(arena, steps, (MountStep){MOUNT_FILE, 0, statx_library, STATX_LIBRARY, sizeof statx_library});
    if (!has_preload_list(monitor, outer))
        LIST_ADD(arena, steps, (MountStep){MOUNT_LINK, 0, PRELOAD_LIST, PRELOAD_LINK});
    return 0;
}

/* Returns 1 or 0; or -1. A program that has a flag holds its name, and to look for that is quicker than to run it. */
static int knows_flag(const char *program, const char *name)
{
    AUTO_FD int fd = open(program, O_RDONLY | O_CLOEXEC);
    AUTO_FREE char *chunk = malloc(SEARCH_CHUNK);
    if (fd < 0 || !chunk)
        return -1;
    size_t length = strlen(name);
    for (off_t at = 0;;) {
        ssize_t size = RETRY(pread(fd, chunk, SEARCH_CHUNK, at));
        if (size < 0)
            return -1;
        if ((size_t)size < length)
            return 0;
        if (memmem(chunk, (size_t)size, name, length))
            return 1;
        /* The name may lie across two chunks. */
        at += size - (off_t)length + 1;
    }
}

static int start(Monitor *monitor, SandboxError *error)
{
    Arena *arena = &monitor->arena;
    const char *runsc = ((Gvisor *)monitor)->runsc;
    bool online = monitor->setup->spec->network == CORDON_NETWORK_ALL;
    const char *const common[] = {MONITOR_DIRECTORY "/runsc",
                                  "--rootless",
                                  "--ignore-cgroups",
                                  "--overlay2=none",
                                  "--root=" STATE_DIRECTORY,
                                  online ? "--network=host" : "--network=none",
                                  NULL};
    Strings argv = strings_copy(arena, common);
    /* Linux keeps a mount point from being renamed or removed only in a namespace that has the mount. The gofer's has
     * the guards. With directfs, gVisor's kernel works on the files from one that has none, and could replace them. */
    int has_directfs = knows_flag(runsc, "directfs");
    if (has_directfs < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "read '%s'", runsc);
    if (has_directfs)
        strings_add(arena, &argv, "--directfs=false");
    strings_extend(arena, &argv, (const char *const[]){"run", "--bundle=" MONITOR_DIRECTORY, "cordon", NULL});
    monitor->program.name = "gVisor";
    monitor->program.argv = argv.items;
    if (arena_check(arena, error) < 0 || program_start(&monitor->program, error) < 0)
        return -1;
    return program_connect(&monitor->program, error);
}

static const MonitorKind kind = {.outer = MONITOR_OUTER("backends.gvisor", keys),
                                 .size = sizeof(Gvisor),
                                 .find = find,
                                 .guarantees = guarantees,
                                 .plan = plan,
                                 .start = start};

MONITOR_PLUGIN(kind, "gvisor", "gVisor's kernel, by runsc")
