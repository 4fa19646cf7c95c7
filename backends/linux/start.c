/* Makes processes, most in new namespaces. Each shares the caller's memory until it execs or ends, as after vfork, so
 * that a large host pays nothing for its size. Until then it makes system calls only.
 *
 *   caller --thread--> starter --clone--> guest, as PID 1
 *   caller --clone--> a child that opens its own user namespace, and ends
 *   caller --clone--> another program, such as bubblewrap
 */
#include "base/io.h"
#include "base/thread.h"
#include "guest/kernel.h"
#include "linux/child.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define ON_BORROWED_STACK __attribute__((no_sanitize_address, no_sanitize_thread))

/* TSan takes clone() for fork(), and with shared memory then stops watching the parent. This name gets past it. */
#ifdef __SANITIZE_THREAD__
__typeof__(clone) __clone;
#define clone __clone
#endif

enum { STACK_SIZE = 32768 };
/* glibc has P_PIDFD only from 2.36. */
#define BY_PIDFD ((idtype_t)3)

/* An exec would drop the capabilities of a process whose uid is not yet mapped, unless they are ambient. */
ON_BORROWED_STACK static int keep_capabilities(void)
{
    static const int needed[] = {CAP_SYS_ADMIN, CAP_NET_ADMIN,    CAP_SETUID,       CAP_SETGID,    CAP_CHOWN,
                                 CAP_KILL,      CAP_SYS_RESOURCE, CAP_DAC_OVERRIDE, CAP_SYS_CHROOT};
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    sets[0].inheritable = sets[0].permitted;
    if (syscall(SYS_capset, &header, sets) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(needed); i++)
        if (syscall(SYS_prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, needed[i], 0, 0) < 0)
            return -1;
    return 0;
}

ON_BORROWED_STACK static int pass_control_socket(int control)
{
    if (control == GUEST_CONTROL_FD)
        return KERNEL(fcntl, GUEST_CONTROL_FD, F_SETFD, 0);
    return KERNEL(dup3, control, GUEST_CONTROL_FD, 0);
}

ON_BORROWED_STACK static int prepare_child(const GuestStart *start)
{
    if (fchdir(start->directory) < 0 || unshare(CLONE_NEWNS) < 0)
        return -1;
    if (keep_capabilities() < 0)
        return -1;
    return pass_control_socket(start->control);
}

/* The guest is run through the sandbox's own copy of the mounts, so that it can later close the way to its file. */
ON_BORROWED_STACK static int exec_guest(void *context)
{
    GuestStart *start = context;
    const char *const argv[] = {"cordon-guest", start->online ? "--isolate-online" : "--isolate", NULL};
    const char *const no_variables[] = {NULL};
    start->movable = true;
    if (prepare_child(start) >= 0)
        (void)KERNEL(execve, start->name, argv, no_variables);
    start->exec_cause = errno;
    return 1;
}

static int start_child(int (*body)(void *), void *context, int flags, Child *child)
{
    _Alignas(16) char stack[STACK_SIZE];
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    flags |= CLONE_VM | CLONE_VFORK | CLONE_PIDFD;
    child->pid = clone(body, stack + sizeof stack, flags, context, &child->pidfd);
    int cause = errno;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (child->pid >= 0)
        return 0;
    child->pidfd = -1;
    errno = cause;
    return -1;
}

static void *start_and_wait(void *context)
{
    GuestStart *start = context;
    int status = 0;
    if (start->placed)
        status = sched_setaffinity(0, sizeof(cpu_set_t), &start->placement.all);
    if (status < 0 || start_child(exec_guest, start, CLONE_NEWUSER | CLONE_NEWPID, start->child) < 0)
        start->cause = errno;
    close(start->control);
    close(start->directory);
    HOLD(&start->ending);
    start->movable = false;
    return NULL;
}

int start_guest(GuestStart *start, SandboxError *error)
{
    AUTO_FD int control = start->control;
    start->name = strrchr(start->program, '/') + 1;
    AUTO_FREE char *path = strndup(start->program, (size_t)(start->name - start->program));
    AUTO_FD int directory = -1;
    if (path)
        directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "open the directory of '%s'", start->program);
    start->directory = directory;
    start->ending = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
#ifdef __GLIBC__ /* musl cannot place a thread before it runs */
    start->placed = placement_find(&start->placement) &&
                    pthread_attr_setaffinity_np(&attributes, sizeof(cpu_set_t), &start->placement.others) == 0;
#endif
    start->running = thread_start_as(&start->thread, &attributes, start_and_wait, start) == 0;
    pthread_attr_destroy(&attributes);
    if (!start->running)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start a thread");
    take_fd(&control);
    take_fd(&directory);
    return 0;
}

/* The starter often wakes behind the guest, which then keeps that processor for as long as it makes its network. The
 * caller's processor is about to be idle, so the starter can finish there. */
static void join_starter(GuestStart *start)
{
    pthread_mutex_lock(&start->ending);
    int own = sched_getcpu();
    if (start->placed && start->movable && own >= 0) {
        cpu_set_t here;
        CPU_ZERO(&here);
        CPU_SET(own, &here);
        pthread_setaffinity_np(start->thread, sizeof here, &here);
    }
    pthread_mutex_unlock(&start->ending);
    pthread_join(start->thread, NULL);
}

int start_await(GuestStart *start, SandboxError *error)
{
    if (start->running)
        join_starter(start);
    start->running = false;
    int cause = start->cause;
    bool forbidden = cause == EPERM || cause == EACCES || cause == ENOSPC || cause == EINVAL || cause == ENOSYS;
    if (cause)
        return cordon_fail(error, forbidden ? CORDON_E_UNAVAILABLE : CORDON_E_SETUP, cause, "make a user namespace");
    if (start->exec_cause)
        return cordon_fail(error, start->exec_cause == EPERM ? CORDON_E_UNAVAILABLE : CORDON_E_SETUP, start->exec_cause,
                           "start '%s' in new namespaces", start->program);
    return 0;
}

int child_map(pid_t pid, const char *uid_map, const char *gid_map)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", (int)pid);
    AUTO_FD int process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (io_write_setting(process, "uid_map", "%s", uid_map) < 0)
        return -1;
    return io_write_setting(process, "gid_map", "%s", gid_map);
}

ON_BORROWED_STACK static int open_own_namespace(void *context)
{
    *(int *)context = KERNEL(openat, AT_FDCWD, "/proc/self/ns/user", O_RDONLY | O_CLOEXEC);
    return 0;
}

/* The child is a zombie by the time of the maps, which still reach its namespace. It has no exit signal, so no
 * handler of the host's can reap it first. */
int start_user_namespace(const char *uid_map, const char *gid_map)
{
    AUTO_FD int fd = -1;
    AUTO(child_end) Child child = {.pidfd = -1};
    if (start_child(open_own_namespace, &fd, CLONE_NEWUSER | CLONE_FILES, &child) < 0)
        return -1;
    if (child_map(child.pid, uid_map, gid_map) < 0)
        return -1;
    return take_fd(&fd);
}

typedef struct Program {
    const char *const *argv, *const *env;
    const int *fds;
    int count;
    int cause; /* errno, if it did not start */
} Program;

/* Each goes by way of a spare number above them all, since one may sit where another is to go. */
ON_BORROWED_STACK static int arrange_descriptors(const int *fds, int count)
{
    int end = STDERR_FILENO + count;
    int spare = end;
    for (int i = 0; i < count; i++)
        spare = MAX(spare, fds[i] + 1);
    for (int i = 0; i < count; i++)
        if (KERNEL(dup3, fds[i], spare + i, 0) < 0)
            return -1;
    for (int fd = 0; fd < end; fd++)
        if (KERNEL(dup3, spare + MAX(fd - STDERR_FILENO, 0), fd, 0) < 0)
            return -1;
    return KERNEL(close_range, end, ~0U, 0);
}

ON_BORROWED_STACK static int exec_program(void *context)
{
    Program *program = context;
    /* As the kernel reads it, this is both the default action and the empty set. */
    static const uint64_t zeros[4];
    for (int number = 1; number < NSIG; number++)
        (void)KERNEL(rt_sigaction, number, zeros, NULL, sizeof *zeros);
    if (KERNEL(setsid, 0) >= 0 && arrange_descriptors(program->fds, program->count) >= 0) {
        (void)KERNEL(rt_sigprocmask, SIG_SETMASK, zeros, NULL, sizeof *zeros);
        (void)KERNEL(execve, program->argv[0], program->argv, program->env);
    }
    program->cause = errno;
    return 1;
}

/* Not posix_spawn(), which in musl cannot close the host's other descriptors. */
int start_program(const char *const *argv, const char *const *env, const int *fds, int count, Child *child)
{
    Program program = {.argv = argv, .env = env, .fds = fds, .count = count};
    if (start_child(exec_program, &program, SIGCHLD, child) < 0)
        return -1;
    if (!program.cause)
        return 0;
    child_end(child);
    errno = program.cause;
    return -1;
}

void child_end(Child *child)
{
    if (child->pidfd < 0)
        return;
    int saved = errno;
    siginfo_t ignored;
    (void)KERNEL(pidfd_send_signal, child->pidfd, SIGKILL, NULL, 0);
    /* A host that reaps every child, or ignores SIGCHLD, leaves nothing to wait for but the descriptor. */
    if (RETRY(waitid(BY_PIDFD, (id_t)child->pidfd, &ignored, WEXITED | __WALL)) < 0)
        io_wait(child->pidfd, POLLIN, NEVER);
    close_fd(&child->pidfd);
    errno = saved;
}
