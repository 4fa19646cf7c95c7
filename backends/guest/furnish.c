/* Finishes a sandbox that something else has built, where the host cannot reach it but through the guest. */
#include "base/io.h"
#include "base/tree.h"
#include "guest/kernel.h"
#include "guest/processes.h"

#include <fcntl.h>
#include <string.h>

/* In place, since an engine may have mounted a file of its own there. A link is replaced, and not followed. */
static int write_file(const MountStep *step)
{
    struct stat status;
    if (lstat(step->target, &status) == 0 && S_ISLNK(status.st_mode) && unlink(step->target) < 0)
        return -1;
    AUTO_FD int root = open("/", O_PATH | O_CLOEXEC);
    if (tree_make_parents(root, step->target + 1, 0755) < 0)
        return -1;
    AUTO_FD int fd = open(step->target, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0)
        return -1;
    return io_write_all(fd, step->source, step->size);
}

bool furnish_is_old_gvisor(void)
{
    uint64_t status[32]; /* a struct statx, which musl may lack */
    return KERNEL(statx, AT_FDCWD, "/", AT_NO_AUTOMOUNT, 0, status) < 0 && errno == EINVAL;
}

static bool statx_needs_help(void)
{
    return furnish_is_old_gvisor() && access(STATX_LIBRARY, R_OK) == 0;
}

void furnish_root(const GuestSetup *setup)
{
    tag_choose_limit();
    if (statx_needs_help() && tree_make_file(AT_FDCWD, PRELOAD_LIST, STATX_LIBRARY, strlen(STATX_LIBRARY), 0444) < 0)
        guest_fail("write '%s'", PRELOAD_LIST);
    EACH_STEP(step, &setup->plan)
        if (step->kind == MOUNT_FILE && write_file(step) < 0)
            guest_fail("write '%s'", step->target);
    if (setup->flags & GUEST_BECOMES_USER)
        isolate_become_user(setup);
}
