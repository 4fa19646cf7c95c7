/* Carries out the mount plan. The root is one tmpfs, which ends up read-only; each private directory is a writable
 * bind of a part of it, so that one size bounds them all. */
#include "base/io.h"
#include "base/thread.h"
#include "base/tree.h"
#include "guest/guest.h"
#include "guest/mounts.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

enum { PAGE = 4096, LEAST_INODES = 16384, UNMOUNT_LAZILY = 2 };

/* What a copy of a mount starts with. Setting it once, on the host's whole tree, spares three calls for each. */
static uint64_t inherited_by(const MountStep *step)
{
    if (step->flags & (MOUNT_GRANTED | MOUNT_EXACT))
        return 0;
    if (step->flags & MOUNT_DEVICE)
        return MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID;
    return MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
}

static int open_source(const MountStep *step)
{
    int fd = -1;
    if (step->flags & MOUNT_DETACHED)
        wire_receive(GUEST_CONTROL_FD, &(WireMessage){0}, &fd, 1);
    else if (inherited_by(step))
        fd = KERNEL(open_tree, AT_FDCWD, step->source, MOUNT_CLONE);
    else
        fd = mount_clone(step, -1);
    if (fd < 0)
        guest_fail("mount '%s'", step->source);
    return fd;
}

/* While the guest still has the caller's uid, which may be the only one that can reach them. */
static void open_sources(const GuestSetup *setup, int old_root, int *sources)
{
    /* Each pass restricts the host's tree further, and then copies the mounts that need just those restrictions. */
    static const MountStep passes[] = {{.flags = MOUNT_GRANTED}, {.flags = MOUNT_DEVICE}, {0}};
    for (const MountStep *pass = passes; pass < passes + COUNT(passes); pass++) {
        struct mount_attr change = {.attr_set = inherited_by(pass), .propagation = MS_PRIVATE};
        if (KERNEL(mount_setattr, old_root, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0)
            guest_forbidden("restrict the host's mounts");
        for (size_t i = 0; i < setup->plan.count; i++) {
            const MountStep *step = &setup->plan.items[i];
            if (step->kind == MOUNT_BIND && inherited_by(step) == change.attr_set)
                sources[i] = open_source(step);
        }
    }
}

static int set_option(int context, const char *name, const char *value)
{
    if (!*value)
        return KERNEL(fsconfig, context, FSCONFIG_SET_FLAG, name, NULL, 0);
    return KERNEL(fsconfig, context, FSCONFIG_SET_STRING, name, value, 0);
}

int root_make_filesystem(const char *type, const char *const *options, unsigned attributes)
{
    AUTO_FD int context = KERNEL(fsopen, type, FSOPEN_CLOEXEC);
    if (context < 0)
        return -1;
    for (; options && *options; options += 2)
        if (set_option(context, options[0], options[1]) < 0)
            return -1;
    if (KERNEL(fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return KERNEL(fsmount, context, FSMOUNT_CLOEXEC, attributes | MOUNT_ATTR_NOSUID);
}

static int make_tmpfs(const GuestSetup *setup)
{
    /* Both stay 0 for no limit. */
    uint64_t size = setup->disk;
    uint64_t inode_count = 0;
    if (setup->disk) {
        /* Generated files do not count against the limit. */
        EACH_STEP(step, &setup->plan)
            if (step->kind == MOUNT_FILE)
                size += (step->size + PAGE - 1) / PAGE * PAGE;
        /* Empty files take no blocks, but they do take the kernel's memory. */
        inode_count = size / PAGE + LEAST_INODES;
    }
    char bytes[24], inodes[24];
    snprintf(bytes, sizeof bytes, "%" PRIu64, size);
    snprintf(inodes, sizeof inodes, "%" PRIu64, inode_count);
    const char *const options[] = {"mode", "755", "size", bytes, "nr_inodes", inodes, NULL};
    return root_make_filesystem("tmpfs", options, MOUNT_ATTR_NODEV);
}

static int make_node(int root, const char *path, const MountStep *step, mode_t mode)
{
    if (step->kind == MOUNT_LINK)
        return symlinkat(step->source, root, path);
    if (step->flags & MOUNT_DIRECTORY)
        return mkdirat(root, path, mode);
    return mknodat(root, path, S_IFREG | mode, 0);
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
    if (errno != ENOENT || tree_make_parents(root, path, 0755) < 0)
        return -1;
    return make_node(root, path, step, mode);
}

static const char *stand_in_path(char path[static 32], size_t index)
{
    snprintf(path, 32, ".hidden/%zu", index);
    return path;
}

static int make_stand_in(int root, const MountStep *step, size_t index)
{
    char path[32];
    if (tree_make_parents(root, stand_in_path(path, index), 0100) < 0)
        return -1;
    mode_t mode = 0;
    /* Git takes an empty directory for deleted files, but leaves alone one that it cannot enter. */
    if (step->flags & MOUNT_OPEN)
        mode = step->flags & MOUNT_DIRECTORY ? 0555 : 0444;
    return make_node(root, path, step, mode);
}

static void make_nodes(int root, const MountStep *step, size_t index)
{
    if (!(step->flags & MOUNT_ON_HOST) && make_target(root, step) < 0)
        guest_fail("make '%s'", step->target);
    bool has_stand_in = step->kind == MOUNT_HIDE || (step->flags & MOUNT_STAND_IN);
    if (has_stand_in && make_stand_in(root, step, index) < 0)
        guest_fail("make '%s'", step->target);
}

int root_clone_stand_in(int root, size_t index)
{
    char path[32];
    /* An image's root is writable, so a command may have put a link to the guarded file here. */
    AUTO_FD int stand_in = mount_open_exact(root, stand_in_path(path, index));
    if (stand_in < 0)
        return -1;
    AUTO_FD int tree = KERNEL(open_tree, stand_in, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    if (tree < 0 || mount_restrict(tree, MOUNT_ATTR_RDONLY, 0) < 0)
        return -1;
    return take_fd(&tree);
}

void root_make_ahead(int upper, const MountPlan *plan, size_t index, int *source)
{
    MountStep *step = &plan->items[index];
    make_nodes(upper, step, index);
    step->flags |= MOUNT_ON_HOST;
    /* These two have their sources in the root itself. */
    if (step->kind == MOUNT_PRIVATE)
        *source = KERNEL(open_tree, upper, step->target + 1, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    else if (step->kind == MOUNT_HIDE)
        *source = root_clone_stand_in(upper, index);
    else
        return;
    if (*source < 0)
        guest_fail("mount '%s'", step->target);
    step->kind = MOUNT_BIND;
}

static int attach_tree(int root, const MountStep *step, int tree)
{
    if (tree < 0)
        return -1;
    if (!(step->flags & MOUNT_ON_HOST))
        return KERNEL(move_mount, tree, "", root, step->target + 1, MOVE_MOUNT_F_EMPTY_PATH);
    /* Another sandbox may be swapping links into the host's tree right now. */
    AUTO_FD int target = mount_open_exact(root, step->target + 1);
    if (target < 0)
        return -1;
    return mount_attach(tree, target);
}

/* A mount that has fallen off cannot be copied, so a bind that may have to be put back gets a second place. */
static int keep_stand_in(int root, size_t index, int source)
{
    char path[32];
    AUTO_FD int tree = KERNEL(open_tree, source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    if (tree < 0)
        return -1;
    return KERNEL(move_mount, tree, "", root, stand_in_path(path, index), MOVE_MOUNT_F_EMPTY_PATH);
}

static int attach(int root, const MountStep *step, size_t index, int source)
{
    if (step->kind == MOUNT_LINK || step->kind == MOUNT_FILE || step->kind == MOUNT_IMAGE_DIRECTORY ||
        step->kind == MOUNT_EMPTY)
        return 0;
    if (step->kind == MOUNT_PRIVATE)
        return KERNEL(mount, step->target, step->target, NULL, MS_BIND, NULL);
    if (step->kind == MOUNT_TERMINALS)
        return KERNEL(mount, "none", step->target, "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=666,mode=620,max=256");
    if (step->kind == MOUNT_HIDE) {
        AUTO_FD int stand_in = root_clone_stand_in(root, index);
        return attach_tree(root, step, stand_in);
    }
    if (attach_tree(root, step, source) < 0)
        return -1;
    if (step->flags & MOUNT_STAND_IN)
        return keep_stand_in(root, index, source);
    return 0;
}

/* The kernel gives a new /proc only while the old one is in sight. */
static void make_proc(const MountPlan *plan, RootWork *work, size_t index)
{
    if (plan->items[index].kind != MOUNT_PROC)
        return;
    work->proc = work->sources[index] = root_make_filesystem("proc", NULL, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
    if (work->proc < 0)
        guest_forbidden("mount /proc");
}

/* The first thread to get here does it. Private directories are the only nodes that hold others, so the rest can then
 * be made in any order. */
static void make_root(const GuestSetup *setup, RootWork *work)
{
    HOLD(&work->making);
    if (work->root >= 0)
        return;
    work->root = make_tmpfs(setup);
    if (work->root >= 0 && (setup->flags & GUEST_OVERLAYS))
        work->root = overlay_cover(&setup->plan, work->root, work->sources);
    if (work->root < 0)
        guest_forbidden("mount the root");
    for (size_t i = 0; i < setup->plan.count; i++)
        if (setup->plan.items[i].kind == MOUNT_PRIVATE)
            make_nodes(work->root, &setup->plan.items[i], i);
    work->unclaimed = (long)setup->plan.count;
}

/* The builder takes steps from the front, and its helper from the back, until they meet. Without the helper, a
 * cold start is 5% slower. */
static bool claim_step(RootWork *work)
{
    return atomic_fetch_sub(&work->unclaimed, 1) > 0;
}

static void prepare_step(const GuestSetup *setup, RootWork *work, size_t index)
{
    const MountStep *step = &setup->plan.items[index];
    bool has_nodes = step->kind == MOUNT_PRIVATE || (setup->flags & GUEST_IMAGE);
    if (!has_nodes)
        make_nodes(work->root, step, index);
    if (!(setup->flags & GUEST_OVERLAYS))
        make_proc(&setup->plan, work, index);
}

static void attach_step(const GuestSetup *setup, const RootWork *work, size_t index)
{
    const MountStep *step = &setup->plan.items[index];
    if (attach(work->root, step, index, work->sources[index]) == 0)
        return;
    bool is_out_of_reach = errno == ENOENT || errno == EACCES;
    if (!(step->flags & MOUNT_OPTIONAL) || !is_out_of_reach)
        guest_fail("mount '%s'", step->target);
}

static void attach_all(const GuestSetup *setup, RootWork *work)
{
    size_t index = 0;
    for (; claim_step(work); index++) {
        prepare_step(setup, work, index);
        attach_step(setup, work, index);
    }
    sem_post(&work->prepared);
    /* The helper has the rest. */
    isolate_await(&work->helped);
    for (; index < setup->plan.count; index++)
        attach_step(setup, work, index);
}

/* The host's root ends up mounted on top of the new one, until drop_old_root(). */
static int enter_root(int root, int old)
{
    if (mount_attach(root, old) < 0)
        return -1;
    if (fchdir(root) < 0)
        return -1;
    return KERNEL(pivot_root, ".", ".");
}

static int drop_old_root(int old)
{
    /* A command that ran /proc/self/exe would become a handle on the guest's file, on the host's tree. */
    if (mount_restrict(old, MOUNT_ATTR_NOEXEC, AT_RECURSIVE) < 0)
        return -1;
    return KERNEL(umount2, ".", UNMOUNT_LAZILY);
}

void root_build(const GuestSetup *setup, RootWork *work)
{
    AUTO_FD int old = open("/", O_PATH | O_CLOEXEC);
    open_sources(setup, old, work->sources);
    isolate_become_user(setup);
    /* An overlay's layers are about to cover the old /proc. */
    if (setup->flags & GUEST_OVERLAYS)
        for (size_t i = 0; i < setup->plan.count; i++)
            make_proc(&setup->plan, work, i);
    make_root(setup, work);
    if (enter_root(work->root, old) < 0)
        guest_forbidden("mount the root");
    sem_post(&work->rooted);
    attach_all(setup, work);
    if (!(setup->flags & GUEST_IMAGE) && mount_restrict(work->root, MOUNT_ATTR_RDONLY, 0) < 0)
        guest_fail("close the root");
    if (drop_old_root(old) < 0)
        guest_fail("drop the host's tree");
    if (setup->flags & GUEST_MAKES_VIEW)
        view_make(setup);
}

void root_help(const GuestSetup *setup, RootWork *work)
{
    /* An overlay needs the builder's sources, and rewrites steps. */
    if (setup->flags & GUEST_OVERLAYS)
        isolate_await(&work->rooted);
    make_root(setup, work);
    for (size_t index = setup->plan.count - 1; claim_step(work); index--)
        prepare_step(setup, work, index);
    sem_post(&work->helped);
}

void root_close(const MountPlan *plan, RootWork *work)
{
    for (size_t i = 0; i < plan->count; i++)
        close_fd(&work->sources[i]);
    close_fd(&work->root);
}
