/* Lists, makes and removes directory trees. */
#include "base/tree.h"
#include "base/io.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

enum { DEEPEST = 32, DEEPEST_MEASURED = 200, BLOCK = 512 };

DIR *tree_list(int directory, const char *name)
{
    AUTO_FD int fd = openat(directory, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    DIR *listing = fdopendir(fd);
    if (listing)
        take_fd(&fd);
    return listing;
}

const struct dirent *tree_next(DIR *listing)
{
    const struct dirent *entry;
    do {
        errno = 0;
        entry = readdir(listing);
    } while (entry && (text_equal(entry->d_name, ".") || text_equal(entry->d_name, "..")));
    return entry;
}

int tree_make_parents(int directory, const char *path, mode_t mode)
{
    const char *slash = strrchr(path, '/');
    if (!slash || slash == path)
        return 0;
    size_t size = (size_t)(slash - path);
    if (size >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    /* No larger than it must be, since each missing parent takes one more. */
    char parent[size + 1];
    memcpy(parent, path, size);
    parent[size] = '\0';
    int made = mkdirat(directory, parent, mode);
    if (made < 0 && errno == ENOENT && tree_make_parents(directory, parent, mode) == 0)
        made = mkdirat(directory, parent, mode);
    if (made < 0 && errno != EEXIST)
        return -1;
    return 0;
}

int tree_give(int directory, const char *name, const struct stat *model)
{
    if (geteuid() != 0)
        return 0;
    return fchownat(directory, name, model->st_uid, model->st_gid, AT_SYMLINK_NOFOLLOW);
}

int tree_make_file(int directory, const char *path, const void *data, size_t size, mode_t mode)
{
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    AUTO_FD int fd = openat(directory, path, flags, mode);
    if (fd < 0 && errno == ENOENT && tree_make_parents(directory, path, 0755) == 0)
        fd = openat(directory, path, flags, mode);
    if (fd < 0)
        return -1;
    return io_write_all(fd, data, size);
}

static void measure(int directory, const char *name, int depth, TreeSize *size)
{
    struct stat status;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        size->is_partial |= errno == EACCES;
        return;
    }
    uint64_t bytes = (uint64_t)status.st_blocks * BLOCK;
    /* Each hard link counts for its share of the file. */
    if (!S_ISDIR(status.st_mode) && status.st_nlink > 1)
        bytes /= status.st_nlink;
    size->bytes += bytes;
    size->files++;
    if (!S_ISDIR(status.st_mode))
        return;
    if (depth == DEEPEST_MEASURED) {
        size->is_partial = true;
        return;
    }
    AUTO_DIR DIR *listing = tree_list(directory, name);
    if (!listing && errno == EACCES)
        size->is_partial = true;
    for (const struct dirent *entry; listing && (entry = tree_next(listing));)
        measure(dirfd(listing), entry->d_name, depth + 1, size);
}

void tree_measure(int directory, const char *name, TreeSize *size)
{
    measure(directory, name, 0, size);
}

typedef struct Removal {
    int top;
    unsigned long lifted;
    int64_t deadline;
} Removal;

/* Moves a deep directory up to the top, so that any depth costs a fixed number of descriptors and frames. */
static int lift(Removal *removal, int directory, const char *name)
{
    int moved;
    do {
        char fresh[32];
        snprintf(fresh, sizeof fresh, ".deep-%lu", removal->lifted++);
        moved = renameat(directory, name, removal->top, fresh);
    } while (moved < 0 && (errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR));
    return moved;
}

static int remove_entry(Removal *removal, int directory, const char *name, int depth)
{
    if (removal->deadline != NEVER && clock_us() >= removal->deadline) {
        errno = ETIMEDOUT;
        return -1;
    }
    if (unlinkat(directory, name, 0) == 0 || errno == ENOENT)
        return 0;
    struct stat status;
    int cause = errno;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode)) {
        errno = cause;
        return -1;
    }
    if ((status.st_mode & 0700) != 0700)
        fchmodat(directory, name, 0700, AT_SYMLINK_NOFOLLOW);
    if (depth == DEEPEST)
        return lift(removal, directory, name);
    AUTO_DIR DIR *listing = tree_list(directory, name);
    if (!listing)
        return -1;
    if (depth == 0)
        removal->top = dirfd(listing);
    unsigned long lifted;
    do {
        lifted = removal->lifted;
        rewinddir(listing);
        for (const struct dirent *entry; (entry = tree_next(listing));)
            if (remove_entry(removal, dirfd(listing), entry->d_name, depth + 1) < 0)
                return -1;
    } while (depth == 0 && lifted != removal->lifted);
    return unlinkat(directory, name, AT_REMOVEDIR);
}

int tree_remove_until(int directory, const char *name, int64_t deadline)
{
    return remove_entry(&(Removal){.top = -1, .deadline = deadline}, directory, name, 0);
}

int tree_remove(int directory, const char *name)
{
    return tree_remove_until(directory, name, NEVER);
}
