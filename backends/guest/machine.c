/* The guest as a virtual machine's init: it boots up to where the machine is saved, and wakes each copy of it.
 *
 *   init --fork--> the guest, as PID 1 of a namespace without the kernel's threads
 *
 * Nothing here depends on a sandbox, since every sandbox starts from the same saved boot. */
#include "guest/machine.h"
#include "base/io.h"
#include "base/socket.h"
#include "guest/guest.h"
#include "guest/mounts.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/random.h>
#include <net/if.h>
#include <net/route.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

enum { PORT_TIMEOUT_MS = 20000, PORT_AGAIN_US = 2000 };
enum { MOST_FILES = 1 << 20 };

/* The console is the monitor's standard error. */
static _Noreturn void give_up(const char *what)
{
    perror(what);
    _exit(1);
}

static void mount_at(const char *type, const char *path, const char *options)
{
    mkdir(path, 0755);
    if (KERNEL(mount, type, path, type, 0, options) < 0)
        give_up(path);
}

static void load_modules(void)
{
    for (int number = 0;; number++) {
        char name[32];
        snprintf(name, sizeof name, "/" MACHINE_MODULE, number);
        AUTO_FD int module = open(name, O_RDONLY | O_CLOEXEC);
        if (module < 0)
            return;
        if (KERNEL(finit_module, module, "", 0) < 0 && errno != EEXIST)
            give_up("load a module of the kernel");
        unlink(name);
    }
}

/* It appears once the driver has heard from the monitor. */
static int open_port(void)
{
    int64_t deadline = deadline_after(PORT_TIMEOUT_MS);
    glob_t found;
    while (glob("/dev/vport*p1", 0, NULL, &found) != 0) {
        if (clock_us() >= deadline)
            give_up("find the virtio serial port");
        usleep(PORT_AGAIN_US);
    }
    int port = open(found.gl_pathv[0], O_RDWR);
    globfree(&found);
    return port;
}

static struct sockaddr address_of(const char *text)
{
    Endpoint endpoint;
    endpoint_parse(text, 0, &endpoint);
    return endpoint.any;
}

static void raise_network(void)
{
    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) < 0)
        give_up("raise the loopback device");
    /* A machine whose network is closed has no such device. */
    if (ioctl(fd, SIOCSIFADDR, &(struct ifreq){.ifr_name = "eth0", .ifr_addr = address_of(MACHINE_ADDRESS)}) < 0)
        return;
    struct rtentry route = {.rt_dst = address_of("0.0.0.0"),
                            .rt_genmask = address_of("0.0.0.0"),
                            .rt_gateway = address_of(MACHINE_GATEWAY),
                            .rt_flags = RTF_UP | RTF_GATEWAY};
    if (ioctl(fd, SIOCSIFNETMASK, &(struct ifreq){.ifr_name = "eth0", .ifr_addr = address_of("255.255.255.0")}) < 0 ||
        ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "eth0", .ifr_flags = IFF_UP}) < 0 ||
        ioctl(fd, SIOCADDRT, &route) < 0)
        give_up("raise the network");
}

static void prepare_kernel(void)
{
    mount_at("proc", "/proc", NULL);
    mount_at("sysfs", "/sys", NULL);
    /* Each command moves into a cgroup, which this option makes quick. Older kernels lack it. */
    if (KERNEL(mount, "cgroup2", CGROUP_VIEW, "cgroup2", 0, "favordynmods") < 0)
        mount_at("cgroup2", CGROUP_VIEW, NULL);
    if (io_write_setting(AT_FDCWD, CGROUP_VIEW "/cgroup.subtree_control", "+memory +pids") < 0 ||
        mkdir(MACHINE_CGROUP, 0755) < 0)
        give_up("make a cgroup");
    if (io_write_setting(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0") < 0 ||
        sethostname(SANDBOX_HOST_NAME, strlen(SANDBOX_HOST_NAME)) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){MOST_FILES, MOST_FILES}) < 0)
        give_up("set the kernel up");
    raise_network();
}

/* Returns in the child. */
static void fork_guest(void)
{
    if (unshare(CLONE_NEWPID) < 0)
        give_up("make a PID namespace");
    pid_t guest = fork();
    if (guest < 0)
        give_up("start the guest");
    if (guest == 0)
        return;
    waitpid(guest, NULL, 0);
    reboot(RB_AUTOBOOT);
    _exit(0);
}

/* Every copy has the saved machine's time, and its state of randomness. */
static void wake(const MachineWaking *waking)
{
    struct {
        int bits, size;
        unsigned char bytes[sizeof waking->seed];
    } entropy = {.bits = 8 * sizeof waking->seed, .size = sizeof waking->seed};
    memcpy(entropy.bytes, waking->seed, sizeof waking->seed);
    AUTO_FD int random = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (ioctl(random, RNDADDENTROPY, &entropy) < 0 || ioctl(random, RNDRESEEDCRNG) < 0)
        give_up("reseed the kernel");
    struct timespec now = {.tv_sec = waking->now_ms / 1000, .tv_nsec = waking->now_ms % 1000 * 1000000};
    if (clock_settime(CLOCK_REALTIME, &now) < 0)
        give_up("set the clock");
}

void machine_boot(void)
{
    mount_at("devtmpfs", "/dev", NULL);
    int console = open("/dev/console", O_RDWR | O_NOCTTY);
    for (int fd = 0; fd < 3; fd++)
        dup2(console, fd);
    load_modules();
    prepare_kernel();
    int port = open_port();
    fork_guest();
    MachineWaking waking;
    if (io_write_all(port, MACHINE_BOOTED, strlen(MACHINE_BOOTED)) < 0 ||
        io_read_exactly(port, &waking, sizeof waking) < 0)
        give_up("talk to the host");
    wake(&waking);
    dup2(port, STDIN_FILENO);
    dup2(port, STDOUT_FILENO);
}
