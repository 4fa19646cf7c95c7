/* Answers the calls that landlock-filter.c and closed-network.c ask about, and root's changes of mode that have a
 * set-id bit. A command can change its memory after we have read it, so a call continues only if numbers alone decide
 * it. Any other is made here, on what was checked.
 *
 *   command --seccomp notification--> broker, a thread of the guest's that started before the filters
 */
#include "base/io.h"
#include "guest/kernel.h"
#include "guest/processes.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

/* Newer than the headers that we build with. */
#define SET_LISTENER_FLAGS SECCOMP_IOW(4, __u64)
enum { WAKE_IN_STEP = 1, IOPRIO_PROCESS = 1 };

static struct {
    sem_t started, listening;
    pid_t id;
    int listener;
} broker;

static int listener_ioctl(unsigned long request, void *argument)
{
    return KERNEL(ioctl, broker.listener, request, argument);
}

static int refuse(int cause)
{
    errno = cause;
    return -1;
}

static int check_target(pid_t id)
{
    if (!id || processes_include(id))
        return BROKER_CONTINUE;
    /* A process that does not exist keeps its own error. */
    if (kill(id, 0) < 0)
        return -1;
    return refuse(EPERM);
}

ssize_t broker_read(int process, uint64_t address, void *data, size_t size)
{
    AUTO_FD int memory = openat(process, "mem", O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return refuse(EPERM);
    ssize_t done = pread(memory, data, size, (off_t)address);
    if (done <= 0)
        return refuse(EFAULT);
    return done;
}

int broker_give_at(const struct seccomp_notif *call, int fd, int flags, int number)
{
    struct seccomp_notif_addfd add = {
        .id = call->id, .flags = SECCOMP_ADDFD_FLAG_SEND, .srcfd = (uint32_t)fd, .newfd_flags = flags & O_CLOEXEC};
    if (number >= 0) {
        add.flags |= SECCOMP_ADDFD_FLAG_SETFD;
        add.newfd = (uint32_t)number;
    }
    if (listener_ioctl(SECCOMP_IOCTL_NOTIF_ADDFD, &add) < 0)
        return -1;
    return BROKER_ANSWERED;
}

int broker_give(const struct seccomp_notif *call, int fd, int flags)
{
    return broker_give_at(call, fd, flags, -1);
}

int broker_return(const struct seccomp_notif *call, int64_t value)
{
    listener_ioctl(SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){.id = call->id, .val = value});
    return BROKER_ANSWERED;
}

/* The command's socket is replaced by one that is connected to the proxy. */
static int connect_to_proxy(const GuestSetup *setup, const struct seccomp_notif *call, int process)
{
    struct sockaddr_in address;
    char name[32], text[256];
    if (broker_read(process, call->data.args[1], &address, sizeof address) != sizeof address)
        return refuse(EACCES);
    if (address.sin_family != AF_INET || address.sin_addr.s_addr != htonl(INADDR_LOOPBACK) ||
        ntohs(address.sin_port) != setup->proxy_port)
        return refuse(EACCES);
    snprintf(name, sizeof name, "fdinfo/%d", (int)call->data.args[0]);
    io_read_setting(process, name, text, sizeof text);
    const char *line = strstr(text, "flags:");
    if (!line)
        return refuse(EBADF);
    long flags = strtol(line + strlen("flags:"), NULL, 8);
    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        return -1;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -1;
    if (fcntl(fd, F_SETFL, flags & O_NONBLOCK) < 0)
        return -1;
    struct seccomp_notif_addfd replace = {.id = call->id,
                                          .flags = SECCOMP_ADDFD_FLAG_SETFD,
                                          .srcfd = (uint32_t)fd,
                                          .newfd = (uint32_t)call->data.args[0],
                                          .newfd_flags = flags & O_CLOEXEC};
    if (listener_ioctl(SECCOMP_IOCTL_NOTIF_ADDFD, &replace) < 0)
        return -1;
    return 0;
}

static int act_for(const GuestSetup *setup, struct seccomp_notif *call)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%u", call->pid);
    AUTO_FD int process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* While the call still waits, its id has not passed to another process. */
    if (process < 0 || listener_ioctl(SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) < 0)
        return -1;
    if (setup->flags & GUEST_LOOPBACK)
        return closed_network_answer(call, process);
    if (call->data.nr == SYS_connect)
        return connect_to_proxy(setup, call, process);
    if (!setup->landlock)
        return broker_change_file(setup, call, process);
    int verdict = broker_use_device(call, process);
    if (verdict != BROKER_NOT_MINE)
        return verdict;
    return broker_change_file(setup, call, process);
}

static int answer(const GuestSetup *setup, struct seccomp_notif *call)
{
    int first = (int)call->data.args[0];
    int second = (int)call->data.args[1];
    switch (call->data.nr) {
    case SYS_kill:
        if ((pid_t)call->pid == getpid())
            return BROKER_CONTINUE;
        return check_target(first);
    case SYS_tkill:
    case SYS_tgkill:
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
    case SYS_prlimit64:
    case SYS_sched_setaffinity:
    case SYS_sched_setattr:
    case SYS_sched_setparam:
    case SYS_sched_setscheduler:
        return check_target(first);
    case SYS_setpriority:
        if (first != PRIO_PROCESS)
            return refuse(EPERM);
        return check_target(second);
    case SYS_ioprio_set:
        if (first != IOPRIO_PROCESS)
            return refuse(EPERM);
        return check_target(second);
    case SYS_fcntl:
        return check_target((int)call->data.args[2]);
    default:
        return act_for(setup, call);
    }
}

static void *serve_calls(void *setup)
{
    broker.id = KERNEL(gettid, 0);
    /* It acts for commands, so it may have no more power than they have. */
    if (confine_capabilities(0) < 0)
        guest_fail("drop privileges");
    sem_post(&broker.started);
    RETRY(sem_wait(&broker.listening));
    /* Since Linux 6.6: the caller and the broker take turns on one processor, which is several times as quick. */
    syscall(SYS_ioctl, broker.listener, SET_LISTENER_FLAGS, (long)WAKE_IN_STEP);
    for (;;) {
        struct seccomp_notif call = {0};
        if (listener_ioctl(SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
            if (errno == ENOENT || errno == EINTR)
                continue;
            guest_fail("wait for a command's system calls");
        }
        int verdict = answer(setup, &call);
        if (verdict == BROKER_ANSWERED)
            continue;
        struct seccomp_notif_resp response = {.id = call.id};
        if (verdict < 0)
            response.error = -errno;
        if (verdict == BROKER_CONTINUE)
            response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
        listener_ioctl(SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
}

pid_t broker_start(const GuestSetup *setup)
{
    if (sem_init(&broker.started, 0, 0) < 0 || sem_init(&broker.listening, 0, 0) < 0)
        return -1;
    if (guest_start_thread(serve_calls, (void *)setup) < 0)
        return -1;
    if (RETRY(sem_wait(&broker.started)) < 0)
        return -1;
    return broker.id;
}

void broker_listen(int listener)
{
    broker.listener = listener;
    sem_post(&broker.listening);
}
