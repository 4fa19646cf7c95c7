/* The plugin: the machine's shape, what QEMU is shown, and the root that the machine builds. */
#include "vm/vm.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "guest/machine.h"
#include "linux/plan.h"
#include "linux/verdict.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/param.h>
#include <sys/stat.h>

#define QEMU "qemu-system-x86_64"
#define KVM "/dev/kvm"
#define MEBIBYTE (UINT64_C(1) << 20)
/* A machine's start grows with its memory, so it gets no more than this unasked. */
#define USUAL_MEMORY (2048 * MEBIBYTE)
/* On top of the limit: for the machine's kernel, which also takes a fixed part of it, and for QEMU. */
#define KERNEL_MEMORY (128 * MEBIBYTE)
#define QEMU_MEMORY (384 * MEBIBYTE)
#define INITRD_ROOM (32 * MEBIBYTE)

enum { KERNEL_PART = 32, QEMU_THREADS = 256, MOST_PROCESSORS = 16 };

static const Key keys[] = {{"kernel", KEY_PATH},
                           {"accelerator", KEY_CHOICE, .choices = (const char *const[]){"kvm", "hvf", "emulate", NULL}},
                           {"cgroup", KEY_PATH},
                           {0}};

static int check_accelerator(Machine *machine, SandboxError *error)
{
    const char *accelerator = json_text(machine->monitor.options, "accelerator");
    machine->emulates = text_equal(accelerator, "emulate");
    if (text_equal(accelerator, "hvf"))
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                           "backends.vm.accelerator is 'hvf', which Linux does not have");
    if (machine->emulates || access(KVM, R_OK | W_OK) == 0)
        return 0;
    return cordon_fail(error, CORDON_E_UNAVAILABLE, errno,
                       "join the group kvm, or set backends.vm.accelerator to 'emulate', which is slow; open " KVM);
}

static uint64_t memory_limit(const SandboxSpec *spec)
{
    if (spec->memory && (spec->asked & CORDON_ENFORCES_MEMORY))
        return spec->memory;
    return spec->memory ? MIN(spec->memory, USUAL_MEMORY) : USUAL_MEMORY;
}

static void choose_shape(Machine *machine)
{
    const SandboxSpec *spec = machine->monitor.setup->spec;
    uint64_t limit = memory_limit(spec);
    machine->memory = roundup(limit + limit / KERNEL_PART + KERNEL_MEMORY, KERNEL_MEMORY);
    cpu_set_t usable;
    machine->processors = 1;
    if (sched_getaffinity(0, sizeof usable, &usable) == 0)
        machine->processors = (unsigned)MIN(CPU_COUNT(&usable), MOST_PROCESSORS);
    if (spec->millicpus)
        machine->processors = (unsigned)MIN(machine->processors, howmany(spec->millicpus, 1000));
    machine->is_online = spec->network == CORDON_NETWORK_ALL;
    SandboxSpec *outer = &machine->monitor.outer_spec;
    outer->memory = machine->memory + QEMU_MEMORY;
    outer->pids = QEMU_THREADS;
    if (outer->disk)
        outer->disk += INITRD_ROOM;
}

static int find(Monitor *monitor, SandboxError *error)
{
    Machine *machine = (Machine *)monitor;
    machine->commands = -1;
    machine->workspace = -1;
    machine->descriptors.fds[1] = -1;
#ifndef __x86_64__
    return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "QEMU's microVM exists only for x86-64; use gvisor");
#endif
    const char *qemu = path_find_program(&monitor->arena, QEMU);
    if (qemu)
        machine->qemu = path_real(&monitor->arena, qemu);
    if (!machine->qemu)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "there is no " QEMU " on PATH; install QEMU");
    if (check_accelerator(machine, error) < 0 || kernel_find(machine, error) < 0)
        return -1;
    choose_shape(machine);
    return 0;
}

static uint64_t guarantees(const Monitor *monitor, uint64_t outer)
{
    uint64_t bits = (outer | CORDON_ENFORCES_MEMORY | CORDON_ENFORCES_PIDS) & ~CORDON_ENFORCES_MEMORY_WATCH;
    /* What is written to an image's root is outside the machine, and so has a limit of its own. */
    if (monitor->setup->spec->image)
        bits &= ~CORDON_ENFORCES_DISK;
    return bits;
}

/* The outer plan, less all that comes with the root's share or with a mount above it. */
static void plan_inner(Monitor *monitor, const GuestSetup *outer)
{
    MountPlan around = {0};
    EACH_STEP(step, &outer->plan) {
        while (around.count && !path_within(step->target, around.items[around.count - 1].target))
            around.count--;
        MountKind above = around.count ? around.items[around.count - 1].kind : 0;
        bool is_own = above == MOUNT_PRIVATE || step->kind == MOUNT_PRIVATE || monitor_step_is_live(step);
        if (above == MOUNT_BIND || !is_own)
            continue;
        MountStep inner = {MOUNT_BIND, step->flags & (MOUNT_DIRECTORY | MOUNT_OPEN), "", step->target};
        if (step->kind == MOUNT_PRIVATE || step->kind == MOUNT_LINK || step->kind == MOUNT_EMPTY)
            inner.kind = step->kind;
        if (step->kind == MOUNT_LINK)
            inner.source = step->source;
        if (above != MOUNT_PRIVATE)
            inner.flags |= MOUNT_ON_HOST;
        LIST_ADD(&monitor->arena, &monitor->inner.plan, inner);
        LIST_ADD(&monitor->arena, &around, inner);
    }
}

/* Root's sandbox has another uid, which may not open the host's node. It gets one that is in sight only for a moment.
 */
static int add_kvm(Machine *machine, MountPlan *steps, SandboxError *error)
{
    Arena *arena = &machine->monitor.arena;
    const char *node = KVM;
    struct stat status;
    if (geteuid() == 0 && stat(KVM, &status) == 0 && !(status.st_mode & S_IWOTH)) {
        machine->kvm_directory = arena_format(arena, "/dev/.cordon-%s", machine->monitor.setup->spec->id);
        node = path_join(arena, machine->kvm_directory, "kvm");
        if (mkdir(machine->kvm_directory, 0700) < 0 || mknod(node, S_IFCHR, status.st_rdev) < 0 ||
            chmod(node, 0666) < 0)
            return cordon_fail(error, CORDON_E_UNAVAILABLE, errno, "give " KVM " to QEMU");
    }
    LIST_ADD(arena, steps, (MountStep){MOUNT_BIND, MOUNT_DEVICE | MOUNT_GRANTED, node, MONITOR_DIRECTORY KVM});
    return 0;
}

static void remove_kvm_node(Machine *machine)
{
    if (machine->kvm_directory)
        tree_remove(AT_FDCWD, TAKE(machine->kvm_directory));
}

/* QEMU's root has the host's programs, whatever the sandbox's has. An image's loader must never run outside. */
static void plan_qemu_root(Machine *machine, MountPlan *steps)
{
    Arena *arena = &machine->monitor.arena;
    MountPlan shown = {0};
    EACH_STRING(path, ((const char *const[]){"/usr", "/bin", "/lib", "/lib64", NULL}))
        plan_add_host(arena, &shown, *path, 0);
    EACH_STRING(path, ((const char *const[]){"/dev/null", "/dev/urandom", NULL}))
        plan_add_host(arena, &shown, *path, MOUNT_DEVICE);
    LIST_ADD(arena, &shown, (MountStep){.kind = MOUNT_EMPTY, .flags = MOUNT_DIRECTORY, .target = "/proc"});
    LIST_ADD(arena, &shown, (MountStep){MOUNT_PRIVATE, MOUNT_DIRECTORY | MOUNT_WRITABLE, NULL, BOOT_DIRECTORY});
    EACH_STEP(step, &shown) {
        step->target = arena_format(arena, MONITOR_DIRECTORY "%s", step->target);
        LIST_ADD(arena, steps, *step);
    }
    const char *prefix = path_parent(arena, path_parent(arena, machine->qemu));
    if (!path_within(prefix, "/usr"))
        monitor_show(&machine->monitor, steps, prefix, prefix + 1);
    monitor_show(&machine->monitor, steps, machine->kernel, KERNEL_FILE + 1);
}

/* QEMU's network answers look-ups from the host's resolver. */
static void move_resolver(Arena *arena, GuestSetup *outer, MountPlan *steps)
{
    static const char own[] = "nameserver " MACHINE_RESOLVER "\n";
    EACH_STEP(step, &outer->plan) {
        if (step->kind != MOUNT_FILE || !text_equal(step->target, "/etc/resolv.conf"))
            continue;
        LIST_ADD(arena, steps,
                 (MountStep){MOUNT_FILE, 0, step->source, MONITOR_DIRECTORY "/etc/resolv.conf", step->size});
        step->source = own;
        step->size = strlen(own);
    }
}

static int plan(Monitor *monitor, GuestSetup *outer, MountPlan *steps, SandboxError *error)
{
    Machine *machine = (Machine *)monitor;
    const SandboxSpec *spec = monitor->setup->spec;
    outer->flags |= GUEST_CHROOTS;
    monitor->inner.flags |= GUEST_IN_MACHINE | GUEST_BECOMES_USER;
    monitor->inner.memory = memory_limit(spec);
    monitor->inner.disk = spec->disk;
    monitor->inner.pids = spec->pids;
    plan_inner(monitor, outer);
    plan_qemu_root(machine, steps);
    if (machine->is_online)
        move_resolver(&monitor->arena, outer, steps);
    if (machine->emulates)
        return 0;
    return add_kvm(machine, steps, error);
}

/* From a workspace that lies in a root, the core would reach the outer /tmp and home, which commands never see. The
 * view has the same workspace, and is no root. */
static int open_workspace_in_view(Monitor *monitor)
{
    const SandboxFacts *facts = monitor->setup->facts;
    AUTO_FD int root = verdict_open_root((int)facts->workspace_fd, facts->workspace);
    const char *path = arena_format(&monitor->arena, MONITOR_VIEW "%s", facts->workspace);
    AUTO_FD int fd = openat(root, path + 1, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat found, wanted;
    if (fd < 0 || fstat(fd, &found) < 0 || fstat((int)facts->workspace_fd, &wanted) < 0)
        return -1;
    if (found.st_dev != wanted.st_dev || found.st_ino != wanted.st_ino)
        return -1;
    return take_fd(&fd);
}

static int start(Monitor *monitor, SandboxError *error)
{
    Machine *machine = (Machine *)monitor;
    const SandboxSpec *spec = monitor->setup->spec;
    remove_kvm_node(machine);
    /* A private workspace is in the machine's memory. With no descriptor, files travel through commands. */
    if (spec->workspace || spec->store)
        machine->workspace = open_workspace_in_view(monitor);
    monitor->setup->facts->workspace_fd = machine->workspace;
    monitor->inner_spec.memory = monitor->inner.memory;
    return saved_wake(machine, error);
}

static void close_machine(Monitor *monitor)
{
    qemu_end((Machine *)monitor);
    close_fd(&((Machine *)monitor)->workspace);
    remove_kvm_node((Machine *)monitor);
}

static const MonitorKind kind = {.outer = MONITOR_OUTER("backends.vm", keys),
                                 .size = sizeof(Machine),
                                 .find = find,
                                 .guarantees = guarantees,
                                 .plan = plan,
                                 .start = start,
                                 .close = close_machine};

MONITOR_PLUGIN(kind, "vm", "a QEMU microVM, woken from a saved boot")
