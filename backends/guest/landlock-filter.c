/* A second seccomp filter, for what namespaces would have hidden and Landlock does not. It holds the guest's ids and
 * depends on the kernel, so it is put together here. The first filter has checked the architecture, and its refusals
 * outrank whatever this one says. Within this one, the first rule that matches decides. */
#include "guest/filter-program.h"
#include "guest/guest.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { IOCTL_TYPE = 0xff00, FCHMODAT2 = 452 };
enum { NO_ACCESS = O_WRONLY | O_RDWR };

static void refuse_open(Program *program, uint32_t mask, uint32_t flags)
{
    RULE(FAIL(EACCES), openat, MASKED(2, mask, flags));
#ifdef SYS_open
    RULE(FAIL(EACCES), open, MASKED(1, mask, flags));
#endif
}

/* Landlock lets a file's owner change all but its content. */
static void guard_files(Program *program, const GuestSetup *setup)
{
    EACH(ASK, SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_utimensat);
#ifdef SYS_chmod
    EACH(ASK, SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat);
#endif
    EACH(FAIL(ENOSYS), FCHMODAT2);
    /* An access list is a mode by another name. Tools take this answer to mean a file system that has none. */
    EACH(FAIL(EOPNOTSUPP), SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr,
         SYS_fremovexattr);
    /* By path, anyone may read those of a file that Landlock would not open. */
    EACH(FAIL(EOPNOTSUPP), SYS_getxattr, SYS_lgetxattr, SYS_listxattr, SYS_llistxattr);
    /* Both bits of the access mode ask for no access, so Landlock opens anything, and a device then takes requests. */
    refuse_open(program, NO_ACCESS, NO_ACCESS);
    /* The requests of file systems, many of which change a file that is open only for reading. */
    static const uint32_t harmless[] = {0x80086601 /* GETFLAGS */, 0xc020660b /* FIEMAP */, 0x40049409 /* FICLONE */};
    static const uint32_t types[] = {'f', 'r', 'v', 'X', 0x94 /* Btrfs */, 0xbc /* bcachefs */, 0xf5 /* F2FS */};
    for (size_t i = 0; i < COUNT(harmless); i++)
        RULE(ALLOW, ioctl, IS(1, harmless[i]));
    for (size_t i = 0; i < COUNT(types); i++)
        RULE(FAIL(ENOTTY), ioctl, MASKED(1, IOCTL_TYPE, types[i] << 8));
    if (setup->landlock >= LANDLOCK_TRUNCATION)
        return;
    EACH(ASK, SYS_truncate);
    /* An open for reading truncates unchecked. */
    refuse_open(program, O_TRUNC | NO_ACCESS, O_TRUNC | O_RDONLY);
}

/* The calls by which C libraries reach /dev/shm and a new terminal, and as few others as can be told from them. */
static void offer_devices(Program *program)
{
    RULE(ASK, ioctl, IS(1, TIOCGPTPEER));
#ifdef SYS_open
    EACH(ASK, SYS_link, SYS_unlink);
#else
    RULE(ASK, linkat, IS(0, AT_FDCWD));
    RULE(ASK, unlinkat, IS(0, AT_FDCWD), IS(2, 0));
#endif
    static const struct {
        uint32_t mask, flags;
    } opens[] = {{O_ACCMODE | O_EXCL, O_RDWR | O_EXCL}, {O_NOFOLLOW | O_DIRECTORY | O_PATH | O_NOCTTY, O_NOFOLLOW}};
    for (size_t i = 0; i < COUNT(opens); i++) {
        RULE(ASK, openat, IS(0, AT_FDCWD), MASKED(2, opens[i].mask, opens[i].flags));
#ifdef SYS_open
        RULE(ASK, open, MASKED(1, opens[i].mask, opens[i].flags));
#endif
    }
}

static void guard_signals(Program *program, const GuestSetup *setup, pid_t broker)
{
    static const int senders[] = {SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, -1};
    for (const int *number = senders; *number >= 0; number++) {
        program_add(program, FAIL(EPERM), *number, TESTS(IS(0, getpid())));
        program_add(program, FAIL(EPERM), *number, TESTS(IS(0, broker)));
    }
    RULE(FAIL(EPERM), kill, IS(0, -1));
    RULE(FAIL(EPERM), kill, IS(0, -getpgrp()));
    EACH(FAIL(ENOSYS), SYS_pidfd_send_signal);
    /* A descriptor signals its owner. The guest blocks the usual signal, so only the choice of another matters. */
    RULE(FAIL(EINVAL), fcntl, IS(1, F_SETSIG));
    if (setup->landlock >= LANDLOCK_SCOPES)
        return;
    RULE(ALLOW, kill, IS(0, 0));
    program_add_each(program, ASK, senders);
    RULE(ASK, fcntl, IS(1, F_SETOWN));
    RULE(FAIL(EINVAL), fcntl, IS(1, F_SETOWN_EX));
    RULE(FAIL(EPERM), ioctl, IS(1, FIOSETOWN));
    RULE(FAIL(EPERM), ioctl, IS(1, SIOCSPGRP));
}

static void guard_processes(Program *program)
{
    static const int by_id[] = {SYS_prlimit64,      SYS_sched_setaffinity,  SYS_sched_setattr,
                                SYS_sched_setparam, SYS_sched_setscheduler, -1};
    /* Were the broker ever gone, a listener of a command's own could answer in its place. */
    RULE(FAIL(EBUSY), seccomp, IS(0, SECCOMP_SET_MODE_FILTER),
         MASKED(1, SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_FILTER_FLAG_NEW_LISTENER));
    RULE(ALLOW, prlimit64, IS(2, 0), HIGH_IS_ZERO(2));
    for (const int *number = by_id; *number >= 0; number++)
        program_add(program, ALLOW, *number, TESTS(IS(0, 0)));
    program_add_each(program, ASK, by_id);
    RULE(ALLOW, setpriority, IS(1, 0));
    RULE(ALLOW, ioprio_set, IS(1, 0));
    EACH(ASK, SYS_setpriority, SYS_ioprio_set);
    /* These objects are the host's, and have no path. */
    EACH(FAIL(ENOSYS), SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget,
         SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink);
}

static void guard_sockets(Program *program, const GuestSetup *setup)
{
    bool online = setup->flags & GUEST_HOST_NETWORK;
    bool proxy = !online && setup->proxy_port;
    /* A pair of streams stays connected to itself, but a datagram socket can send anywhere. With a proxy, the broker
     * makes every connection, and it makes no others. */
    if (setup->landlock < LANDLOCK_SOCKET_PATHS || proxy) {
        RULE(FAIL(EACCES), socket, IS(0, AF_UNIX));
        RULE(ALLOW, socketpair, MASKED(1, SOCKET_TYPE, SOCK_STREAM));
        RULE(ALLOW, socketpair, MASKED(1, SOCKET_TYPE, SOCK_SEQPACKET));
        EACH(FAIL(EACCES), SYS_socketpair);
    }
    if (online)
        return;
    if (proxy) {
        RULE(ALLOW, socket, IS(0, AF_INET), MASKED(1, SOCKET_TYPE, SOCK_STREAM), IS(2, 0));
        RULE(ALLOW, socket, IS(0, AF_INET), MASKED(1, SOCKET_TYPE, SOCK_STREAM), IS(2, IPPROTO_TCP));
        EACH(ASK, SYS_connect);
        EACH(FAIL(EACCES), SYS_listen);
        /* This flag connects as it sends. */
        RULE(FAIL(EOPNOTSUPP), sendto, MASKED(3, MSG_FASTOPEN, MSG_FASTOPEN));
        RULE(FAIL(EOPNOTSUPP), sendmsg, MASKED(2, MSG_FASTOPEN, MSG_FASTOPEN));
        RULE(FAIL(EOPNOTSUPP), sendmmsg, MASKED(3, MSG_FASTOPEN, MSG_FASTOPEN));
    }
    RULE(FAIL(EACCES), socket, IS(0, AF_INET));
    RULE(FAIL(EAFNOSUPPORT), socket, IS(0, AF_INET6));
}

int landlock_filter(const GuestSetup *setup, pid_t broker)
{
    Program program = {0};
    program_begin(&program);
    guard_files(&program, setup);
    offer_devices(&program);
    guard_signals(&program, setup, broker);
    guard_processes(&program);
    guard_sockets(&program, setup);
    return program_load(&program);
}
