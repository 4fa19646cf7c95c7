/* The namespaces that the guest makes for itself, and its ids. The host made the user, PID and mount ones.
 *
 *   main thread      makes the network, prepares the root's steps from the back, and loads the filter
 *   builder thread   reads the setup, and prepares and mounts the steps from the front, and shows the limits
 *
 * Ids, capabilities and the filter belong to a thread, and the mounts to both. */
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "guest/guest.h"
#include "guest/kernel.h"
#include "guest/placement.h"
#include "guest/processes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { DESCRIPTOR_TABLE_SIZE = 1024, INOTIFY_SHARES = 4 };
enum { LEAST_FIRST_PID = 1000, FIRST_PIDS = 30000 }; /* within the least default of pid_max */

static int map_self(const GuestSetup *setup)
{
    AUTO_FD int self = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* gVisor has no such file. */
    if (io_write_setting(self, "setgroups", "deny") < 0 && errno != ENOENT)
        return -1;
    if (io_write_setting(self, "uid_map", "%u %u 1", (unsigned)setup->uid, (unsigned)setup->host_uid) < 0)
        return -1;
    return io_write_setting(self, "gid_map", "%u %u 1", (unsigned)setup->gid, (unsigned)setup->host_gid);
}

int isolate_rename_root(uid_t id)
{
    if (unshare(CLONE_NEWUSER) < 0)
        return -1;
    return map_self(&(GuestSetup){.uid = id, .gid = id});
}

/* Raw calls, since libc's would change both threads. Capabilities survive: the old uid was not root in here. */
void isolate_become_user(const GuestSetup *setup)
{
    if (setup->flags & GUEST_MAP_SELF)
        return;
    unsigned uid = (unsigned)setup->uid;
    unsigned gid = (unsigned)setup->gid;
    if (KERNEL(setgroups, 0, NULL) < 0 || KERNEL(setresgid, gid, gid, gid) < 0 || KERNEL(setresuid, uid, uid, uid) < 0)
        guest_forbidden("change user");
}

static sem_t setup_known, limits_known;
static int cgroup_namespace = -1;
static pid_t builder_id;
static RootWork work = {.making = PTHREAD_MUTEX_INITIALIZER, .root = -1, .proc = -1};

void isolate_await(sem_t *event)
{
    if (RETRY(sem_wait(event)) < 0)
        guest_fail("wait for a thread");
}

static void *build_root(void *context)
{
    GuestSetup *setup = context;
    builder_id = KERNEL(gettid, 0);
    Arena *arena = guest_receive_setup(setup);
    work.sources = arena_alloc(arena, setup->plan.count * sizeof *work.sources);
    if (!work.sources)
        guest_fail("hold the plan");
    memset(work.sources, -1, setup->plan.count * sizeof *work.sources);
    if ((setup->flags & GUEST_MAP_SELF) && !(setup->flags & GUEST_MAPPED) && map_self(setup) < 0)
        guest_forbidden("map the user");
    sem_post(&setup_known);
    root_build(setup, &work);
    if (setup->flags & GUEST_SHOW_LIMITS) {
        isolate_await(&limits_known);
        cgroup_namespace = cgroup_view_make(setup);
    }
    return NULL;
}

static pthread_t start_builder(GuestSetup *setup)
{
    sem_t *const events[] = {&setup_known, &limits_known, &work.rooted, &work.prepared, &work.helped};
    for (size_t i = 0; i < COUNT(events); i++)
        if (sem_init(events[i], 0, 0) < 0)
            guest_fail("start a thread");
    pthread_t thread;
    errno = pthread_create(&thread, NULL, build_root, setup);
    if (errno)
        guest_fail("start a thread");
    Placement placement;
    if (placement_find(&placement)) {
        pthread_setaffinity_np(thread, sizeof(cpu_set_t), &placement.others);
        pthread_setaffinity_np(thread, sizeof(cpu_set_t), &placement.all);
    }
    return thread;
}

int isolate_network(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    if (unshare(CLONE_NEWNET) < 0)
        return -1;
    AUTO_FD int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return -1;
    if (ioctl(probe, SIOCSIFFLAGS, &loopback) == 0)
        return 0;
    /* gVisor lacks that request, and its loopback is up from the start. */
    int cause = errno;
    if (ioctl(probe, SIOCGIFFLAGS, &loopback) == 0 && (loopback.ifr_flags & IFF_UP))
        return 0;
    errno = cause;
    return -1;
}

static void make_network(void)
{
    if (isolate_network() < 0)
        guest_forbidden("make the network namespace");
}

/* What a sandbox takes also counts against the caller's allowance, which the caller's editor needs too. */
static void limit_inotify(const char *what)
{
    char path[64], allowance[32];
    snprintf(path, sizeof path, "sys/fs/inotify/max_user_%s", what);
    /* A kernel may be built without inotify. */
    if (io_read_setting(work.proc, path, allowance, sizeof allowance) < 0)
        return;
    uint64_t share = text_number_after(allowance, "") / INOTIFY_SHARES;
    snprintf(path, sizeof path, "sys/user/max_inotify_%s", what);
    if (io_write_setting(work.proc, path, "%" PRIu64, share) < 0)
        guest_forbidden("limit inotify");
}

/* If every run counted from 2, the pid file of an earlier run would name a live process, and sandboxes that share a
 * directory would pick the same names for temporary files. A kernel may be built without this setting. */
static void start_pids_at_random(void)
{
    uint16_t random = 0;
    system_random(&random, sizeof random);
    io_write_setting(work.proc, "sys/kernel/ns_last_pid", "%d", LEAST_FIRST_PID + random % FIRST_PIDS);
}

int isolate(GuestSetup *setup, bool online)
{
    /* Each mount takes a descriptor, and growing their table under two threads can sleep for milliseconds.
     * Growing it now gains about 2% with 60 grants. */
    close(fcntl(0, F_DUPFD, DESCRIPTOR_TABLE_SIZE - 1));
    crowding_volunteer();
    pthread_t builder = start_builder(setup);
    if (!online)
        make_network();
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0 || sethostname(SANDBOX_HOST_NAME, strlen(SANDBOX_HOST_NAME)) < 0)
        guest_forbidden("make namespaces");
    isolate_await(&setup_known);
    isolate_become_user(setup);
    root_help(setup, &work);
    if (setup->flags & GUEST_RESTORES)
        restore_start(&setup->plan);
    confine_calls(setup);
    isolate_await(&work.prepared);
    /* Low ports are open to all, so that a server inside, or a wrapper's listener, can have port 80. */
    if (!online && io_write_setting(work.proc, "sys/net/ipv4/ip_unprivileged_port_start", "0") < 0)
        guest_forbidden("open the low ports");
    limit_inotify("instances");
    limit_inotify("watches");
    start_pids_at_random();
    int mounts = watch_open(setup, work.proc, "self/mountinfo");
    guest_receive_limits(setup);
    if (unshare(CLONE_NEWCGROUP) < 0)
        guest_forbidden("make the cgroup namespace");
    sem_post(&limits_known);
    errno = pthread_join(builder, NULL);
    if (errno)
        guest_fail("wait for the root");
    if (cgroup_namespace >= 0 && setns(cgroup_namespace, CLONE_NEWCGROUP) < 0)
        guest_fail("enter the cgroup namespace");
    close_fd(&cgroup_namespace);
    return mounts;
}

void isolate_finish(const GuestSetup *setup)
{
    root_close(&setup->plan, &work);
    launch_reset_signals();
    /* A thread that has been joined counts against --pids until the kernel has released it. */
    while (KERNEL(tgkill, getpid(), builder_id, 0) == 0)
        usleep(1);
}
