/* For a sandbox whose one command is a monitor: a second view of the root, which that shows to the kernel it runs. */
#include "guest/guest.h"
#include "guest/mounts.h"

#include <sys/stat.h>

/* With /proc, that kernel could write the monitor's memory. */
static const char *const covered[] = {MONITOR_VIEW "/proc", MONITOR_VIEW MONITOR_DIRECTORY};

void view_make(const GuestSetup *setup)
{
    if (KERNEL(mount, "/", MONITOR_VIEW, NULL, MS_BIND | MS_REC, NULL) < 0)
        guest_fail("show the root to the monitor");
    for (size_t i = 0; i < COUNT(covered); i++)
        if (KERNEL(mount, "none", covered[i], "tmpfs", MS_RDONLY, "mode=555") < 0)
            guest_fail("cover '%s'", covered[i]);
    if ((setup->flags & GUEST_CHROOTS) && KERNEL(mount, "/proc", MONITOR_DIRECTORY "/proc", NULL, MS_BIND, NULL) < 0)
        guest_fail("show /proc to the monitor");
}

int view_enter(const GuestSetup *setup)
{
    /* An input that is a socket is the stream, and goes both ways. Under gVisor a command could open a pipe of the
     * inner guest's through /proc, but nobody can open a socket. */
    struct stat input;
    if (fstat(STDIN_FILENO, &input) == 0 && S_ISSOCK(input.st_mode) && dup2(STDIN_FILENO, STDOUT_FILENO) < 0)
        return -1;
    if (!(setup->flags & GUEST_CHROOTS))
        return 0;
    if (chroot(MONITOR_DIRECTORY) < 0)
        return -1;
    return confine_capabilities(0);
}
