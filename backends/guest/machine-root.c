/* Builds a virtual machine's root. It is the monitor's view, over 9p. Private directories are the machine's own memory,
 * and what the host may change is mounted from the share that is not cached. */
#include "base/io.h"
#include "base/tree.h"
#include "guest/guest.h"
#include "guest/machine.h"
#include "guest/mounts.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/fsuid.h>

#define ROOT "/" MACHINE_ROOT
#define LIVE "/" MACHINE_LIVE
#define PRIVATE "/private"
#define SHARE_OPTIONS "trans=virtio,version=9p2000.L,msize=512000,"

enum { PAGE = 4096, LEAST_INODES = 16384 };

static void mount_at(const char *source, const char *target, const char *type, unsigned long flags, const char *options)
{
    if (KERNEL(mount, source, target, type, flags, options) < 0)
        guest_fail("mount '%s' in the machine", target);
}

static void mount_sources(const GuestSetup *setup)
{
    char limits[96] = "";
    if (setup->disk)
        snprintf(limits, sizeof limits, "size=%" PRIu64 ",nr_inodes=%" PRIu64, setup->disk,
                 setup->disk / PAGE + LEAST_INODES);
    else
        snprintf(limits, sizeof limits, "size=0");
    mkdir(ROOT, 0755);
    mkdir(LIVE, 0755);
    mkdir(PRIVATE, 0755);
    mount_at(MACHINE_ROOT, ROOT, "9p", MS_NOSUID, SHARE_OPTIONS "cache=loose");
    mount_at(MACHINE_LIVE, LIVE, "9p", MS_NOSUID | MS_NODEV, SHARE_OPTIONS "cache=mmap");
    mount_at("tmpfs", PRIVATE, "tmpfs", MS_NOSUID | MS_NODEV, limits);
}

/* In a private directory, and as its user. */
static int make_node(const MountStep *step, const char *target)
{
    if (tree_make_parents(AT_FDCWD, target + 1, 0755) < 0)
        return -1;
    if (step->kind == MOUNT_LINK)
        return symlink(step->source, target);
    if (step->flags & MOUNT_DIRECTORY)
        return mkdir(target, 0755);
    return mknod(target, S_IFREG | 0644, 0);
}

static void carry_out(const MountStep *step, size_t index)
{
    char source[PATH_MAX + sizeof LIVE], target[PATH_MAX + sizeof ROOT];
    snprintf(target, sizeof target, ROOT "%s", step->target);
    snprintf(source, sizeof source, LIVE "%s", step->target);
    if (!(step->flags & MOUNT_ON_HOST) && make_node(step, target) < 0)
        guest_fail("make '%s'", step->target);
    if (step->kind == MOUNT_PRIVATE) {
        snprintf(source, sizeof source, PRIVATE "/%zu", index);
        if (mkdir(source, step->flags & MOUNT_OPEN ? 01777 : 0755) < 0)
            guest_fail("make '%s'", step->target);
    }
    if (step->kind == MOUNT_PRIVATE || step->kind == MOUNT_BIND)
        mount_at(source, target, NULL, MS_BIND, NULL);
}

static void set_limit(const char *file, uint64_t value)
{
    if (value && io_write_setting(AT_FDCWD, file, "%" PRIu64, value) < 0)
        guest_fail("set the limits");
}

/* Commands see their own cgroup, and cannot change it. */
static void mount_kernel_files(void)
{
    mount_at("proc", ROOT "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    mount_at(ROOT "/proc/sys", ROOT "/proc/sys", NULL, MS_BIND, NULL);
    mount_at(NULL, ROOT "/proc/sys", NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL);
    mount_at("devpts", ROOT "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=666,mode=620");
    mount_at("sysfs", ROOT "/sys", "sysfs", 0, NULL);
    mount_at(NULL, ROOT "/sys", NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL);
    mount_at(MACHINE_CGROUP, ROOT CGROUP_VIEW, NULL, MS_BIND, NULL);
    mount_at(NULL, ROOT CGROUP_VIEW, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL);
}

int machine_build_root(const GuestSetup *setup)
{
    set_limit(MACHINE_CGROUP "/memory.max", setup->memory);
    set_limit(MACHINE_CGROUP "/pids.max", setup->pids);
    int join = open(MACHINE_CGROUP "/cgroup.procs", O_WRONLY | O_CLOEXEC);
    if (join < 0)
        guest_fail("set the limits");
    mount_sources(setup);
    /* What it makes from here on is the user's. It keeps the capability to mount. */
    setfsgid((gid_t)setup->gid);
    setfsuid((uid_t)setup->uid);
    for (size_t i = 0; i < setup->plan.count; i++)
        carry_out(&setup->plan.items[i], i);
    setfsuid(0);
    mount_kernel_files();
    /* The initrd is a root that cannot be pivoted away. */
    if (chdir(ROOT) < 0 || KERNEL(mount, ".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        guest_fail("enter the root");
    return join;
}
