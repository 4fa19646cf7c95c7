/* Changes a file's mode, owner, size or times for a command.
 *
 * The file is opened as the command would have found it, and the kernel says where that descriptor really is. The
 * change is then made through the descriptor, so a link swapped in meanwhile changes nothing. */
#include "base/text.h"
#include "guest/guest.h"
#include "guest/kernel.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/stat.h>

typedef enum Change { MODE, OWNER, SIZE, NANOSECONDS, MICROSECONDS, SECONDS } Change;
enum { NONE = -1, NO_FOLLOW = -2 };

/* Newer than the headers that we build with. It has this number on every architecture. */
enum { FCHMODAT2 = 452 };

/* The positions of a call's arguments. */
typedef struct Shape {
    int number;
    Change change;
    int fd, path, value, flags;
} Shape;

static const Shape shapes[] = {
    {SYS_fchmod, MODE, 0, NONE, 1, NONE},
    {SYS_fchmodat, MODE, 0, 1, 2, NONE},
    {SYS_fchown, OWNER, 0, NONE, 1, NONE},
    {SYS_fchownat, OWNER, 0, 1, 2, 4},
    {SYS_truncate, SIZE, NONE, 0, 1, NONE},
    {SYS_utimensat, NANOSECONDS, 0, 1, 2, 3},
    {FCHMODAT2, MODE, 0, 1, 2, 3},
#ifdef SYS_chmod
    {SYS_chmod, MODE, NONE, 0, 1, NONE},
    {SYS_chown, OWNER, NONE, 0, 1, NONE},
    {SYS_lchown, OWNER, NONE, 0, 1, NO_FOLLOW},
    {SYS_utime, SECONDS, NONE, 0, 1, NONE},
    {SYS_utimes, MICROSECONDS, NONE, 0, 1, NONE},
    {SYS_futimesat, MICROSECONDS, 0, 1, 2, NONE},
#endif
};

/* Through no link of /proc's: one could lead into another mount namespace, where the same path is another file. */
static int open_plainly(int directory, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)flags, .resolve = RESOLVE_NO_MAGICLINKS};
    return KERNEL(openat2, directory, path, &how, sizeof how);
}

static int flags_of(const Shape *shape, const __u64 *arguments)
{
    if (shape->flags == NONE)
        return 0;
    if (shape->flags == NO_FOLLOW)
        return AT_SYMLINK_NOFOLLOW;
    return (int)arguments[shape->flags];
}

static bool has_path(const Shape *shape, const __u64 *arguments, int fd)
{
    if (shape->path == NONE)
        return false;
    /* For times, a null path means the descriptor itself. */
    bool sets_times = shape->change >= NANOSECONDS;
    return arguments[shape->path] || !sets_times || fd == AT_FDCWD;
}

static int read_path(int process, uint64_t address, char path[static PATH_MAX])
{
    ssize_t size = broker_read(process, address, path, PATH_MAX);
    if (size < 0)
        return -1;
    if (!memchr(path, 0, (size_t)size)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    return 0;
}

/* C libraries reach a descriptor's file by these names, which here would mean the guest's own. Returns the digits. */
static const char *descriptor_in(const char *path)
{
    const char *number = text_after(path, "/proc/self/fd/");
    if (!number)
        number = text_after(path, "/dev/fd/");
    if (!number || !isdigit((unsigned char)*number))
        return NULL;
    return number;
}

/* Opens the file that the call is about. */
static int open_subject(const Shape *shape, const __u64 *arguments, int process)
{
    int fd = AT_FDCWD;
    if (shape->fd != NONE)
        fd = (int)arguments[shape->fd];
    int flags = flags_of(shape, arguments);
    int how = O_PATH | O_CLOEXEC;
    if (flags & AT_SYMLINK_NOFOLLOW)
        how |= O_NOFOLLOW;

    char path[PATH_MAX] = "";
    bool named = has_path(shape, arguments, fd);
    if (named && read_path(process, arguments[shape->path], path) < 0)
        return -1;
    char *rest = path;
    const char *number = descriptor_in(path);
    if (number) {
        fd = (int)strtol(number, &rest, 10);
        rest += strspn(rest, "/");
        named = *rest != '\0';
    }
    if (*rest == '/')
        return open_plainly(AT_FDCWD, rest, how);

    char start[32] = "cwd";
    if (fd != AT_FDCWD || !named)
        snprintf(start, sizeof start, "fd/%d", fd);
    AUTO_FD int base = openat(process, start, O_PATH | O_CLOEXEC);
    if (base < 0) {
        errno = errno == ENOENT ? EBADF : EPERM;
        return -1;
    }
    if (!named || (!*rest && (flags & AT_EMPTY_PATH)))
        return take_fd(&base);
    return open_plainly(base, rest, how);
}

static bool writable(const GuestSetup *setup, const char *handle)
{
    char real[PATH_MAX];
    ssize_t size = readlink(handle, real, sizeof real - 1);
    if (size < 0)
        return false;
    real[size] = '\0';
    /* These are in no directory, so a command has only those that the sandbox made or was handed. */
    if (text_after(real, "pipe:[") || text_after(real, "socket:[") || text_after(real, "/memfd:"))
        return true;
    /* A device stays the host's, even where it may be written. */
    if (text_after(real, "/dev/") && !text_after(real, "/dev/shm/"))
        return false;
    EACH_STEP(step, &setup->plan) {
        const char *rest = text_after(real, step->source);
        if ((step->flags & MOUNT_WRITABLE) && rest && (!*rest || *rest == '/'))
            return true;
    }
    return false;
}

/* `given` holds seconds alone, or seconds and their fraction in turn. */
static struct timespec time_at(const int64_t *given, size_t index, Change change)
{
    if (change == SECONDS)
        return (struct timespec){.tv_sec = given[index]};
    struct timespec time = {.tv_sec = given[2 * index], .tv_nsec = given[2 * index + 1]};
    if (change == NANOSECONDS)
        return time;
    /* Out of range it must stay invalid, and not overflow into a special value. */
    if (time.tv_nsec < 0 || time.tv_nsec >= 1000000)
        time.tv_nsec = -1;
    else
        time.tv_nsec *= 1000;
    return time;
}

static int set_times(const char *handle, Change change, int process, uint64_t address)
{
    if (!address)
        return utimensat(AT_FDCWD, handle, NULL, 0);
    int64_t given[4];
    size_t size = sizeof given;
    if (change == SECONDS)
        size /= 2;
    if (broker_read(process, address, given, size) != (ssize_t)size) {
        errno = EFAULT;
        return -1;
    }
    struct timespec times[] = {time_at(given, 0, change), time_at(given, 1, change)};
    return utimensat(AT_FDCWD, handle, times, 0);
}

/* truncate() would wait for a command that holds a lease on the file. */
static int set_size(const char *handle, off_t size)
{
    AUTO_FD int fd = open(handle, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return -1;
    return ftruncate(fd, size);
}

/* On a directory, the set-gid bit runs nothing: it gives new files their group, as shared projects need. */
static int set_mode(const GuestSetup *setup, const char *handle, mode_t mode)
{
    struct stat status;
    if (stat(handle, &status) < 0)
        return -1;
    /* Tools that run as root restore these bits unasked. They must not fail for it, and add none. */
    bool is_root = setup->flags & (GUEST_AS_ROOT | GUEST_SERVES_ROOT);
    /* gVisor tells no command of a refusal, so the rest of the mode would be lost unseen. */
    bool strips = is_root || (setup->flags & GUEST_NESTS);
    mode_t forbidden = S_ISUID | S_ISGID;
    if (S_ISDIR(status.st_mode) && (!is_root || (status.st_mode & S_ISGID)))
        forbidden = S_ISUID;
    if ((mode & forbidden) && !strips) {
        errno = EPERM;
        return -1;
    }
    return chmod(handle, mode & ~forbidden);
}

static const Shape *shape_of(int number)
{
    for (size_t i = 0; i < COUNT(shapes); i++)
        if (shapes[i].number == number)
            return &shapes[i];
    return NULL;
}

int broker_change_file(const GuestSetup *setup, const struct seccomp_notif *call, int process)
{
    const Shape *shape = shape_of(call->data.nr);
    if (!shape) {
        errno = ENOSYS;
        return -1;
    }
    AUTO_FD int file = open_subject(shape, call->data.args, process);
    if (file < 0)
        return -1;
    char handle[32];
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", file);
    /* In namespaces, the mounts themselves are read-only. */
    if (setup->landlock && !writable(setup, handle)) {
        errno = EROFS;
        return -1;
    }
    const __u64 *value = &call->data.args[shape->value];
    switch (shape->change) {
    case MODE:
        return set_mode(setup, handle, (mode_t)value[0]);
    case OWNER:
        return fchownat(file, "", (uid_t)value[0], (gid_t)value[1], AT_EMPTY_PATH);
    case SIZE:
        return set_size(handle, (off_t)value[0]);
    default:
        return set_times(handle, shape->change, process, value[0]);
    }
}
