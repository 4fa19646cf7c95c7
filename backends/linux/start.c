/* Makes processes in new namespaces. Each shares the caller's memory until it execs or ends, so that a large host pays
 * nothing for its size. Until then it makes bare system calls only, with every signal blocked. */
#include "linux/bare-call.h"
#include "linux/child.h"
#include "linux/placement.h"
#include "util/io.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define ON_BORROWED_STACK __attribute__((no_sanitize_address, no_sanitize_thread))

/* TSan takes clone() for fork(), and with shared memory then stops watching the parent. This name gets past it. */
#ifdef __SANITIZE_THREAD__
__typeof__(clone) __clone;
#define clone __clone
#endif

/* An exec would drop the capabilities of a process whose uid is not yet mapped, unless they are ambient. */
ON_BORROWED_STACK static long keep_capabilities(void)
{
    static const int needed[] = {CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_SETUID,       CAP_SETGID,
                                 CAP_CHOWN,     CAP_KILL,      CAP_SYS_RESOURCE, CAP_DAC_OVERRIDE};
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {0};
    long status = BARE(capget, &header, sets, 0);
    sets[0].inheritable = sets[0].permitted;
    status = status < 0 ? status : BARE(capset, &header, sets, 0);
    for (size_t i = 0; status >= 0 && i < COUNT(needed); i++)
        status = BARE(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, needed[i]);
    return status;
}

/* The guest is run through the sandbox's own copy of the mounts, so that it can later close the way to its file. */
ON_BORROWED_STACK static int exec_guest(void *context)
{
    GuestStart *start = context;
    const char *const argv[] = {"cordon-guest", start->online ? "--isolate-online" : "--isolate", NULL};
    long status = BARE(fchdir, start->directory, 0, 0);
    status = status < 0 ? status : BARE(unshare, CLONE_NEWNS, 0, 0);
    status = status < 0 ? status : keep_capabilities();
    if (status >= 0)
        status = start->control == GUEST_CONTROL_FD ? BARE(fcntl, GUEST_CONTROL_FD, F_SETFD, 0)
                                                    : BARE(dup3, start->control, GUEST_CONTROL_FD, 0);
    start->cause = (int)-(status < 0 ? status : BARE(execve, start->name, argv, argv + 2));
    return 1;
}

static int start_child(int (*body)(void *), void *context, int flags, ChildStack *stack, Child *child)
{
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    child->pid = clone(body, stack + 1, CLONE_VM | CLONE_PIDFD | CLONE_NEWUSER | flags, context, &child->pidfd);
    int cause = errno;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (child->pid < 0)
        child->pidfd = -1;
    errno = cause;
    return child->pid < 0 ? -1 : 0;
}

int start_guest(GuestStart *start, Child *child, SandboxError *error)
{
    start->name = strrchr(start->program, '/') + 1;
    AUTO_FREE char *path = strndup(start->program, (size_t)(start->name - start->program));
    AUTO_FD int directory = start->directory = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (directory < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "open the directory of '%s'", start->program);
    if (start_child(exec_guest, start, CLONE_NEWPID, &start->stack, child) < 0) {
        bool forbidden = errno == EPERM || errno == EACCES || errno == ENOSPC || errno == EINVAL || errno == ENOSYS;
        return cordon_fail(error, forbidden ? CORDON_E_UNAVAILABLE : CORDON_E_SETUP, errno, "make a user namespace");
    }
    Placement placement;
    if (placement_find(&placement) && sched_setaffinity(child->pid, sizeof(cpu_set_t), &placement.others) == 0 &&
        sched_setaffinity(child->pid, sizeof(cpu_set_t), &placement.all) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "give the sandbox its processors");
    return 0;
}

void start_explain(const GuestStart *start, SandboxError *error)
{
    int cause = start->cause;
    if (cause)
        cordon_fail(error, cause == EPERM ? CORDON_E_UNAVAILABLE : CORDON_E_SETUP, cause,
                    "start '%s' in new namespaces", start->program);
}

int child_map(pid_t pid, const char *uid_map, const char *gid_map)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", (int)pid);
    AUTO_FD int process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return io_write_setting(process, "uid_map", "%s", uid_map) < 0
               ? -1
               : io_write_setting(process, "gid_map", "%s", gid_map);
}

ON_BORROWED_STACK static int open_own_namespace(void *context)
{
    *(int *)context = (int)BARE(openat, AT_FDCWD, "/proc/self/ns/user", O_RDONLY | O_CLOEXEC);
    return 0;
}

/* The child is a zombie by the time of the maps, which still reach its namespace. It has no exit signal, so no
 * handler of the host's can reap it first. */
int start_user_namespace(const char *uid_map, const char *gid_map)
{
    AUTO_FD int fd = -1;
    ChildStack stack;
    AUTO(child_end) Child child = {.pidfd = -1};
    if (start_child(open_own_namespace, &fd, CLONE_FILES | CLONE_VFORK, &stack, &child) < 0)
        return -1;
    if (fd < 0)
        errno = -fd;
    return fd < 0 || child_map(child.pid, uid_map, gid_map) < 0 ? -1 : take_fd(&fd);
}

void child_end(Child *child)
{
    if (child->pidfd < 0)
        return;
    int saved = errno;
    siginfo_t ignored;
    pidfd_send_signal(child->pidfd, SIGKILL, NULL, 0);
    /* A host that reaps every child, or ignores SIGCHLD, leaves nothing to wait for but the descriptor. */
    if (RETRY(waitid(P_PIDFD, (id_t)child->pidfd, &ignored, WEXITED | __WALL)) < 0)
        io_wait(child->pidfd, POLLIN, NEVER);
    close_fd(&child->pidfd);
    errno = saved;
}
