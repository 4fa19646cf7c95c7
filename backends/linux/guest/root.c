/* Carries out the mount plan. The root is one tmpfs, which ends up read-only; each private directory is a writable
 * bind of a part of it, so that one size bounds them all. */
#include "linux/guest/guest.h"
#include "linux/mounts.h"
#include "util/io.h"
#include "util/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

enum { PAGE = 4096, LEAST_INODES = 16384, UNMOUNT_LAZILY = 2 };

/* What a copy of a mount starts with. Setting it once, on the host's whole tree, spares three calls for each. */
static uint64_t inherited_by(const MountStep *step)
{
    if (step->flags & (MOUNT_GRANTED | MOUNT_EXACT))
        return 0;
    return MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | (step->flags & MOUNT_DEVICE ? 0 : MOUNT_ATTR_NODEV);
}

static int open_source(const MountStep *step)
{
    int fd = -1;
    if (step->flags & MOUNT_DETACHED)
        wire_receive(GUEST_CONTROL_FD, &(WireMessage){0}, &fd, 1);
    else
        fd = inherited_by(step) ? KERNEL(open_tree, AT_FDCWD, step->source, MOUNT_CLONE) : mount_clone(step, -1);
    if (fd < 0)
        guest_fail("mount '%s'", step->source);
    return fd;
}

/* While the guest still has the caller's uid, which may be the only one that can reach them. */
static int *open_sources(Arena *arena, const MountPlan *plan, int old_root)
{
    static const MountStep passes[] = {{.flags = MOUNT_GRANTED}, {.flags = MOUNT_DEVICE}, {0}};
    int *sources = arena_alloc(arena, plan->count * sizeof *sources);
    if (!sources)
        guest_fail("hold the plan");
    for (const MountStep *pass = passes; pass < passes + COUNT(passes); pass++) {
        struct mount_attr change = {.attr_set = inherited_by(pass), .propagation = MS_PRIVATE};
        if (KERNEL(mount_setattr, old_root, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0)
            guest_forbidden("restrict the host's mounts");
        for (size_t i = 0; i < plan->count; i++)
            if (plan->items[i].kind == MOUNT_BIND && inherited_by(&plan->items[i]) == change.attr_set)
                sources[i] = open_source(&plan->items[i]);
    }
    return sources;
}

static int make_filesystem(const char *type, const char *const *options, unsigned attributes)
{
    AUTO_FD int context = KERNEL(fsopen, type, FSOPEN_CLOEXEC);
    for (; context >= 0 && options && *options; options += 2)
        if (KERNEL(fsconfig, context, FSCONFIG_SET_STRING, options[0], options[1], 0) < 0)
            return -1;
    if (context < 0 || KERNEL(fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return KERNEL(fsmount, context, FSMOUNT_CLOEXEC, attributes | MOUNT_ATTR_NOSUID);
}

static int make_root(Arena *arena, const GuestSetup *setup)
{
    uint64_t size = setup->disk;
    for (size_t i = 0; size && i < setup->plan.count; i++)
        size += setup->plan.items[i].kind == MOUNT_FILE ? (setup->plan.items[i].size + PAGE - 1) / PAGE * PAGE : 0;
    /* Empty files take no blocks, but they do take the kernel's memory. */
    uint64_t inodes = size ? size / PAGE + LEAST_INODES : 0;
    const char *const options[] = {"mode",      "755",
                                   "size",      arena_format(arena, "%" PRIu64, size),
                                   "nr_inodes", arena_format(arena, "%" PRIu64, inodes),
                                   NULL};
    return make_filesystem("tmpfs", options, MOUNT_ATTR_NODEV);
}

static int make_node(int root, const char *path, const MountStep *step, mode_t mode)
{
    if (step->kind == MOUNT_LINK)
        return symlinkat(step->source, root, path);
    return step->flags & MOUNT_DIRECTORY ? mkdirat(root, path, mode) : mknodat(root, path, S_IFREG | mode, 0);
}

/* Only ever in the guest's own tmpfs. */
static int make_target(int root, const MountStep *step)
{
    const char *path = step->target + 1;
    mode_t mode = step->kind == MOUNT_PRIVATE && (step->flags & MOUNT_OPEN) ? 01777 : 0755;
    if (step->kind == MOUNT_FILE)
        return tree_make_file(root, path, step->source, step->size, 0644);
    if (make_node(root, path, step, mode) == 0)
        return 0;
    return errno == ENOENT && tree_make_parents(root, path, 0755) == 0 ? make_node(root, path, step, mode) : -1;
}

static int make_stand_in(int root, const MountStep *step, size_t index)
{
    char path[32];
    snprintf(path, sizeof path, ".hidden/%zu", index);
    mode_t mode = step->flags & MOUNT_DIRECTORY ? 0555 : step->flags & MOUNT_OPEN ? 0444 : 0;
    if (tree_make_parents(root, path, 0100) < 0 || make_node(root, path, step, mode) < 0)
        return -1;
    AUTO_FD int tree = KERNEL(open_tree, root, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree < 0 || mount_restrict(tree, MOUNT_ATTR_RDONLY, 0) < 0 ? -1 : take_fd(&tree);
}

static int make_source(int root, const MountStep *step, size_t index)
{
    switch (step->kind) {
    case MOUNT_PRIVATE:
        return KERNEL(open_tree, root, step->target + 1, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    case MOUNT_HIDE:
        return make_stand_in(root, step, index);
    default:
        return make_filesystem("devpts", (const char *const[]){"ptmxmode", "666", "mode", "620", "max", "256", NULL},
                               MOUNT_ATTR_NOEXEC);
    }
}

static int apply(int root, const MountStep *step, size_t index, int source)
{
    AUTO_FD int tree = source;
    if (!(step->flags & MOUNT_ON_HOST) && make_target(root, step) < 0)
        return -1;
    if (step->kind == MOUNT_LINK || step->kind == MOUNT_FILE)
        return 0;
    if (tree < 0 && (tree = make_source(root, step, index)) < 0)
        return -1;
    if (!(step->flags & MOUNT_ON_HOST))
        return KERNEL(move_mount, tree, "", root, step->target + 1, MOVE_MOUNT_F_EMPTY_PATH);
    /* Another sandbox may be swapping links into the host's tree right now. */
    AUTO_FD int target = mount_open_exact(root, step->target + 1);
    return target < 0 ? -1
                      : KERNEL(move_mount, tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

/* Unmounting sleeps until every processor has passed a quiet point, so it goes on beside the rest. */
static void *drop_host_tree(void *unused)
{
    if (KERNEL(umount2, ".", UNMOUNT_LAZILY) < 0)
        guest_fail("drop the host's tree");
    return unused;
}

void root_build(const GuestSetup *setup)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_FD int old = open("/", O_PATH | O_CLOEXEC);
    int *sources = open_sources(&arena, &setup->plan, old);
    isolate_become_user(setup);
    /* The kernel gives a new /proc only while the old one is in sight. */
    AUTO_FD int proc = make_filesystem("proc", NULL, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
    if (proc < 0)
        guest_forbidden("mount /proc");
    AUTO_FD int root = make_root(&arena, setup);
    if (root < 0 || KERNEL(move_mount, root, "", old, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0 ||
        fchdir(root) < 0 || KERNEL(pivot_root, ".", ".") < 0)
        guest_forbidden("mount the root");
    /* A command that ran /proc/self/exe would become a handle on the guest's file, on the host's tree. */
    pthread_t dropper;
    if (mount_restrict(old, MOUNT_ATTR_NOEXEC, AT_RECURSIVE) < 0 ||
        (errno = pthread_create(&dropper, NULL, drop_host_tree, NULL)))
        guest_fail("drop the host's tree");
    close_fd(&old);
    sched_yield();
    for (size_t i = 0; i < setup->plan.count; i++) {
        const MountStep *step = &setup->plan.items[i];
        if (apply(root, step, i,
                  step->kind == MOUNT_PROC   ? take_fd(&proc)
                  : step->kind == MOUNT_BIND ? sources[i]
                                             : -1) < 0)
            guest_fail("mount '%s'", step->target);
    }
    if (mount_restrict(root, MOUNT_ATTR_RDONLY, 0) < 0 || (errno = pthread_join(dropper, NULL)))
        guest_fail("close the root");
}
