/* The namespaces that the guest makes for itself, and its ids. The host made the user, PID and mount ones. */
#include "linux/guest/guest.h"
#include "linux/plan.h"
#include "util/io.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static struct {
    bool begun, threaded;
    pthread_t thread;
    int proc, handle, cause;
} network;

static void *make_network(void *unused)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    AUTO_FD int probe = unshare(CLONE_NEWNET) < 0 ? -1 : socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* Low ports are open to all, so that a server inside, or a wrapper's listener, can have port 80. */
    if (probe < 0 || ioctl(probe, SIOCSIFFLAGS, &loopback) < 0 ||
        io_write_setting(network.proc, "sys/net/ipv4/ip_unprivileged_port_start", "0") < 0 ||
        (network.handle = ioctl(probe, SIOCGSKNS)) < 0)
        network.cause = errno;
    close_fd(&network.proc);
    return unused;
}

void isolate_begin(bool private_network)
{
    network.begun = true;
    if (private_network) {
        network.proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
        if ((errno = pthread_create(&network.thread, NULL, make_network, NULL)))
            guest_fail("start a thread");
        network.threaded = true;
    }
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0 || sethostname(SANDBOX_HOST_NAME, strlen(SANDBOX_HOST_NAME)) < 0)
        guest_forbidden("make namespaces");
}

/* Raw calls, since libc's would wait for the other thread. Capabilities survive: the old uid was not root in here. */
void isolate_become_user(const GuestSetup *setup)
{
    unsigned uid = (unsigned)setup->uid, gid = (unsigned)setup->gid;
    if (setup->flags & GUEST_MAP_SELF) {
        if (io_write_setting(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
            io_write_setting(AT_FDCWD, "/proc/self/uid_map", "%u %u 1", uid, (unsigned)setup->host_uid) < 0 ||
            io_write_setting(AT_FDCWD, "/proc/self/gid_map", "%u %u 1", gid, (unsigned)setup->host_gid) < 0)
            guest_forbidden("map the user");
    } else if (syscall(SYS_setgroups, 0, NULL) < 0 || syscall(SYS_setresgid, gid, gid, gid) < 0 ||
               syscall(SYS_setresuid, uid, uid, uid) < 0) {
        guest_forbidden("change user");
    }
}

void isolate_finish(const int joins[WIRE_MOST_FDS])
{
    if (network.threaded) {
        if ((errno = pthread_join(network.thread, NULL)) || (errno = network.cause) ||
            setns(network.handle, CLONE_NEWNET) < 0)
            guest_forbidden("make the network namespace");
        close_fd(&network.handle);
    }
    for (int i = 0; i < WIRE_MOST_FDS && joins[i] >= 0; i++)
        if (write(joins[i], "0", 1) < 0 || close(joins[i]) < 0)
            guest_fail("join the sandbox's cgroup");
    if (network.begun && unshare(CLONE_NEWCGROUP) < 0)
        guest_forbidden("make the cgroup namespace");
}
