/* The calls of base/system.h, for Linux. */
#include "base/io.h"
#include "base/scope.h"
#include "base/system.h"
#include "base/text.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/xattr.h>

const char *system_variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

int system_pipe(int ends[2])
{
    return pipe2(ends, O_CLOEXEC);
}

int system_socket_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
}

int system_datagram_socket(void)
{
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}

const char *system_program_name(void)
{
    return program_invocation_short_name;
}

int system_open_terminal(int *master, int *slave)
{
    AUTO_FD int fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || unlockpt(fd) < 0)
        return -1;
    *slave = ioctl(fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    /* gVisor lacks that way. */
    char name[32];
    if (*slave < 0 && errno == ENOTTY && ptsname_r(fd, name, sizeof name) == 0)
        *slave = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (*slave < 0)
        return -1;
    *master = take_fd(&fd);
    return 0;
}

int system_open_unnamed(int directory)
{
    return openat(directory, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
}

int system_name_file(int fd, int directory, const char *name)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    return linkat(AT_FDCWD, path, directory, name, AT_SYMLINK_FOLLOW);
}

void system_close_from(int first)
{
    syscall(SYS_close_range, first, ~0U, 0);
}

/* libc refuses the signals that it keeps for itself, though posix_spawn leaves them ignored. All zeros is the default.
 */
void system_default_signal(int number)
{
    syscall(SYS_rt_sigaction, number, (const uint64_t[4]){0}, NULL, sizeof(uint64_t));
}

ssize_t system_splice(int from, int to, size_t size)
{
    return splice(from, NULL, to, NULL, size, SPLICE_F_NONBLOCK);
}

bool system_socket_is_abandoned(int directory, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t room = sizeof address.sun_path;
    if ((size_t)snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", directory, name) >= room)
        return false;
    /* A listener turns a datagram socket down with another error, and never hears of it. */
    AUTO_FD int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return connect(probe, (struct sockaddr *)&address, sizeof address) < 0 && errno == ECONNREFUSED;
}

void system_grow_pipe(int fd)
{
    fcntl(fd, F_SETPIPE_SZ, 1 << 20);
}

uint64_t system_memory(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t system_peak_memory(const struct rusage *usage)
{
    return (uint64_t)usage->ru_maxrss * 1024;
}

int system_sync_file(int fd)
{
    /* Some shared folders cannot flush a directory. */
    if (fsync(fd) < 0 && errno != EINVAL)
        return -1;
    return 0;
}

int system_sync_volume(int fd)
{
    return syncfs(fd);
}

int system_random(void *data, size_t size)
{
    return getentropy(data, size);
}

void system_copy_attributes(int from, int to)
{
    if (flistxattr(from, NULL, 0) <= 0)
        return;
    AUTO_FREE char *names = malloc(XATTR_LIST_MAX);
    AUTO_FREE char *value = malloc(XATTR_SIZE_MAX);
    if (!names || !value)
        return;
    ssize_t total = flistxattr(from, names, XATTR_LIST_MAX);
    for (ssize_t at = 0; at < total; at += (ssize_t)strlen(names + at) + 1) {
        const char *name = names + at;
        /* Others, such as a program's capabilities, must not pass to new content. */
        if (!text_after(name, "user.") && !text_equal(name, "system.posix_acl_access"))
            continue;
        ssize_t size = fgetxattr(from, name, value, XATTR_SIZE_MAX);
        if (size >= 0)
            fsetxattr(to, name, value, (size_t)size, 0);
    }
}

bool system_access_list_names_others(const char *path, uid_t user, gid_t group)
{
    enum { TAG_USER = 2, TAG_GROUP = 8, MOST_ENTRIES = 32 };
    struct {
        uint32_t version;
        struct {
            uint16_t tag, permissions;
            uint32_t id;
        } entries[MOST_ENTRIES];
    } list = {0};
    if (lgetxattr(path, "system.posix_acl_access", &list, sizeof list) < 0)
        return errno == ERANGE;
    for (size_t i = 0; i < MOST_ENTRIES; i++) {
        if (list.entries[i].tag == TAG_USER && list.entries[i].id != user)
            return true;
        if (list.entries[i].tag == TAG_GROUP && list.entries[i].id != group)
            return true;
    }
    return false;
}

int system_memory_file(const char *name)
{
    return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
}

int system_seal(int fd)
{
    return fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL);
}
