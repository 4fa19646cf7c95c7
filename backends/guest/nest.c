/* Makes the guest PID 1 of namespaces of its own, where it was started beside other processes, as by an exec in a pod
 * under gVisor. The root stays as it is, but for some bind mounts.
 *
 *   the started process, which only waits --fork--> the guest */
#include "base/io.h"
#include "base/text.h"
#include "guest/guest.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/wait.h>

/* There is no stream to report on yet. */
static _Noreturn void give_up(const char *step)
{
    perror(step);
    _exit(1);
}

static void enter_user_namespace(void)
{
    unsigned uid = geteuid();
    unsigned gid = getegid();
    if (unshare(CLONE_NEWUSER) < 0)
        give_up("cordon-guest: make a user namespace");
    /* gVisor has no such file, and does not ask for it. */
    io_write_setting(AT_FDCWD, "/proc/self/setgroups", "deny");
    if (io_write_setting(AT_FDCWD, "/proc/self/uid_map", "%u %u 1", uid, uid) < 0 ||
        io_write_setting(AT_FDCWD, "/proc/self/gid_map", "%u %u 1", gid, gid) < 0)
        give_up("cordon-guest: map the user");
}

static void become_first_process(void)
{
    pid_t guest = fork();
    if (guest < 0)
        give_up("cordon-guest: fork");
    if (guest > 0) {
        RETRY(waitpid(guest, NULL, 0));
        _exit(0);
    }
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        give_up("cordon-guest: mount /proc");
}

void nest(char **arguments)
{
    enter_user_namespace();
    if (unshare(CLONE_NEWNS | CLONE_NEWPID) < 0)
        give_up("cordon-guest: make namespaces");
    if (!text_equal(arguments[0], "open") && isolate_network() < 0)
        give_up("cordon-guest: make the network namespace");
    for (char **pair = arguments + 1; pair[0] && pair[1]; pair += 2)
        if (mount(pair[0], pair[1], NULL, MS_BIND, NULL) < 0)
            give_up(pair[1]);
    become_first_process();
}
