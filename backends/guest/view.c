/* For a sandbox whose one command is a monitor: a second view of the root, which that shows to the kernel it runs. */
#include "guest/guest.h"
#include "guest/mounts.h"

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

int view_enter(void)
{
    if (chroot(MONITOR_DIRECTORY) < 0)
        return -1;
    return confine_capabilities(0);
}
