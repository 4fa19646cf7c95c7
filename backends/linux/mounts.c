#include "linux/mounts.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

int mount_open_exact(int directory, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, directory, path, &how, sizeof how);
}

int mount_restrict(int tree, uint64_t attributes, unsigned scope)
{
    struct mount_attr change = {.attr_set = attributes};
    return mount_setattr(tree, "", AT_EMPTY_PATH | scope, &change, sizeof change);
}

int mount_clone(const MountStep *step, int user_namespace)
{
    const unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE;
    /* The path was free of links when the core checked it, and one swapped in since could lead anywhere. */
    AUTO_FD int source = mount_open_exact(AT_FDCWD, step->source);
    if (source < 0 && (errno != ELOOP || (step->flags & MOUNT_GRANTED)))
        return -1;
    AUTO_FD int tree =
        source < 0 ? open_tree(AT_FDCWD, step->source, flags) : open_tree(source, "", flags | AT_EMPTY_PATH);
    struct mount_attr change = {.attr_set = MOUNT_ATTR_NOSUID, .propagation = MS_PRIVATE};
    change.attr_set |= step->flags & MOUNT_WRITABLE ? 0 : MOUNT_ATTR_RDONLY;
    change.attr_set |= step->flags & MOUNT_DEVICE ? 0 : MOUNT_ATTR_NODEV;
    if (user_namespace >= 0) {
        change.attr_set |= MOUNT_ATTR_IDMAP;
        change.userns_fd = (uint64_t)user_namespace;
    }
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0)
        return -1;
    return take_fd(&tree);
}
