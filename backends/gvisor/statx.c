/* Preloaded into programs under a gVisor from before 2023, such as Debian 12's. That refuses a flag which `ls` and
 * `stat` give, and which means nothing there. It is built with no libc, and uses the program's. */
#include <sys/syscall.h>

enum { NO_AUTOMOUNT = 0x800 };

long syscall(long number, ...);
int statx(int directory, const char *path, int flags, unsigned mask, void *status);

int statx(int directory, const char *path, int flags, unsigned mask, void *status)
{
    return (int)syscall(SYS_statx, directory, path, flags & ~NO_AUTOMOUNT, mask, status);
}
