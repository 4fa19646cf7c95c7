/* The overlays of an image, a dry run and a layered path. Their upper layers are on the guest's tmpfs, whose size
 * bounds them. A stacked path brings all of its layers.
 *
 * The kernel takes layers by path, and only from attached mounts. They are attached in the host's tree, which is about
 * to be dropped, so that no lower layer stays in sight. */
#include "base/text.h"
#include "base/tree.h"
#include "guest/guest.h"
#include "guest/mounts.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define TMPFS_POINT "/dev"
#define LAYER_POINT "/proc"

typedef struct Layers {
    char upper[48], work[48];
} Layers;

static int attach_at(int tree, const char *point)
{
    return KERNEL(move_mount, tree, "", AT_FDCWD, point, MOVE_MOUNT_F_EMPTY_PATH);
}

/* Returns the upper directory, which gives the top its mode and times. */
static int make_layers(Layers *layers, size_t index, int lower)
{
    struct stat top;
    snprintf(layers->upper, sizeof layers->upper, ".overlay/upper-%zu", index);
    snprintf(layers->work, sizeof layers->work, ".overlay/work-%zu", index);
    if (fstat(lower, &top) < 0)
        return -1;
    if (tree_make_parents(AT_FDCWD, layers->upper, 0) < 0)
        return -1;
    if (mkdir(layers->work, 0700) < 0 || mkdir(layers->upper, top.st_mode & 01777) < 0)
        return -1;
    if (utimensat(AT_FDCWD, layers->upper, (struct timespec[]){top.st_atim, top.st_mtim}, 0) < 0)
        return -1;
    return open(layers->upper, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int mount_layers(const Layers *layers, int lower)
{
    const char *const options[] = {"lowerdir",   LAYER_POINT, "upperdir", layers->upper, "workdir",
                                   layers->work, "userxattr", "",         NULL};
    if (attach_at(lower, LAYER_POINT) < 0)
        return -1;
    return root_make_filesystem("overlay", options, MOUNT_ATTR_NODEV);
}

/* Before Linux 6.6 a tmpfs cannot mark a directory as opaque, and the core then takes a copy. */
static int cover_directory(const MountPlan *plan, size_t index, int *sources)
{
    Layers layers;
    const char *top = plan->items[index].target;
    AUTO_FD int lower = take_fd(&sources[index]);
    AUTO_FD int upper = make_layers(&layers, index, lower);
    if (upper < 0 || setxattr(layers.work, "user.cordon", "", 0, 0) < 0)
        return -1;
    AUTO_FD int overlay = mount_layers(&layers, lower);
    if (overlay < 0 || attach_at(overlay, LAYER_POINT) < 0)
        return -1;
    bool is_dry_run = plan->items[index].flags & MOUNT_DRY_RUN;
    for (size_t i = index; i < plan->count; i++) {
        MountStep *step = &plan->items[i];
        if (i != index && !(is_dry_run && step->kind == MOUNT_IN_OVERLAY))
            continue;
        const char *path = ".";
        if (i != index)
            path = step->target + strlen(top) + 1;
        AUTO_FD int part = mount_open_exact(overlay, path);
        if (part < 0)
            return -1;
        sources[i] = KERNEL(open_tree, part, "", MOUNT_CLONE | AT_EMPTY_PATH);
        if (sources[i] < 0)
            return -1;
        step->kind = MOUNT_BIND;
    }
    if (!is_dry_run)
        return 0;
    return wire_send(GUEST_CONTROL_FD, (WireMessage){WIRE_READY}, &upper, 1);
}

static int cover_stack(int *source)
{
    const char *const options[] = {"lowerdir", LAYER_POINT "/lower", "upperdir",  LAYER_POINT "/upper",
                                   "workdir",  LAYER_POINT "/work",  "userxattr", "",
                                   NULL};
    AUTO_FD int layers = take_fd(source);
    if (attach_at(layers, LAYER_POINT) < 0)
        return -1;
    *source = root_make_filesystem("overlay", options, MOUNT_ATTR_NODEV);
    return *source;
}

/* Every node is made in the upper layer beforehand. It then hides whatever the image has there, so none of the image's
 * links is followed, and all that is left is to attach mounts. */
static int cover_image(const MountPlan *plan, size_t index, int *sources)
{
    Layers layers;
    AUTO_FD int lower = take_fd(&sources[index]);
    AUTO_FD int upper = make_layers(&layers, index, lower);
    if (upper < 0 || fchmod(upper, 0755) < 0)
        return -1;
    plan->items[index] = (MountStep){.kind = MOUNT_LINK, .flags = MOUNT_ON_HOST, .target = "/"};
    for (size_t i = 0; i < plan->count; i++)
        root_make_ahead(upper, plan, i, &sources[i]);
    return mount_layers(&layers, lower);
}

int overlay_cover(const MountPlan *plan, int tmpfs, int *sources)
{
    if (attach_at(tmpfs, TMPFS_POINT) < 0 || fchdir(tmpfs) < 0)
        guest_forbidden("mount the root");
    for (size_t i = 0; i < plan->count; i++) {
        const MountStep *step = &plan->items[i];
        if ((step->flags & MOUNT_STACKED) && cover_stack(&sources[i]) < 0)
            guest_fail("mount an overlay on '%s'", step->target);
        if (!(step->flags & MOUNT_OVERLAY))
            continue;
        if (!text_equal(step->target, "/")) {
            if (cover_directory(plan, i, sources) < 0)
                guest_fail("mount an overlay on '%s'", step->target);
            continue;
        }
        int root = cover_image(plan, i, sources);
        if (root < 0)
            guest_fail("mount an overlay on the image");
        close(tmpfs);
        return root;
    }
    return tmpfs;
}
