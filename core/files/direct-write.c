/* Making files from a descriptor. Nothing that exists is opened for writing: a new file takes its name. */
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "files/cursor.h"
#include "files/file-tree.h"
#include "process/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

enum { HOLE_SIZE = 4096, TEMPORARY_NAME_SIZE = 32 };

typedef struct Direct {
    Writer writer;
    ResolvedPath resolved;
    WriteStyle style;
    Arena arena;
    LIST(SandboxEntry) directories; /* made here; their modes and times wait until they are filled */
    Buffer path, other;
    Cursor parent;
    uint64_t unchecked; /* bytes written since check_memory() last asked */
    struct stat own[2]; /* the tree and the copy's top: a source that holds one must not copy it into itself */
} Direct;

static int enter_parent(Direct *self, const char *path)
{
    return cursor_above(&self->parent, self->resolved.tree.fd, path, true);
}

static struct timespec time_of(const SandboxEntry *entry)
{
    struct timespec time = {entry->modified_ns / BILLION, entry->modified_ns % BILLION};
    if (time.tv_nsec < 0) {
        time.tv_sec--;
        time.tv_nsec += BILLION;
    }
    return time;
}

static int set_mode_and_time(const Direct *self, int fd, const SandboxEntry *entry)
{
    if (fchmod(fd, entry->mode & 0777) < 0)
        return -1;
    if (self->style.fresh_times)
        return 0;
    return futimens(fd, (struct timespec[]){{0, UTIME_OMIT}, time_of(entry)});
}

static bool is_zeros(const char *data, size_t size)
{
    return !*data && memcmp(data, data + 1, size - 1) == 0;
}

static bool is_hole(const char *data, size_t size)
{
    return size == HOLE_SIZE && is_zeros(data, size);
}

/* `end` is how far the file has been written. */
static int write_at(int fd, const char *data, size_t size, uint64_t offset, uint64_t *end)
{
    if (offset != *end && lseek(fd, (off_t)offset, SEEK_SET) < 0)
        return -1;
    *end = offset + size;
    return io_write_all(fd, data, size);
}

static int write_block(const Direct *self, int fd, const SandboxBlock *block, uint64_t *end)
{
    if (!self->style.find_holes && block->size)
        return write_at(fd, block->data, block->size, block->offset, end);
    for (size_t at = 0; at < block->size;) {
        const char *data = (const char *)block->data + at;
        size_t left = block->size - at;
        uint64_t offset = block->offset + at;
        size_t size = MIN(HOLE_SIZE - offset % HOLE_SIZE, left);
        bool continues_hole = *end < offset && is_zeros(data, size);
        if (!continues_hole && !is_hole(data, size)) {
            while (size < left && !is_hole(data + size, MIN(HOLE_SIZE, left - size)))
                size += MIN(HOLE_SIZE, left - size);
            if (write_at(fd, data, size, offset, end) < 0)
                return -1;
        }
        at += size;
    }
    return 0;
}

/* A sandbox's private files lie in memory, and what the host writes there counts against no limit of the sandbox's. */
static int check_memory(Direct *self, int fd, size_t written, SandboxError *error)
{
    self->unchecked += written;
    if (self->unchecked < GAUGE_STEP)
        return 0;
    self->unchecked = 0;
    if (!memory_is_crowded_by(fd))
        return 0;
    return cordon_fail(error, CORDON_E_LIMIT, 0,
                       "out of memory for '%s': files in memory have taken nearly all that the sandboxes here share",
                       self->path.data);
}

static int copy_content(Direct *self, int fd, Item *item, SandboxError *error)
{
    uint64_t end = 0;
    uint64_t size = item->entry.size;
    while (!self->style.find_holes) {
        size_t sent = item_send(item, fd, GAUGE_STEP);
        if (!sent)
            break;
        end += sent;
        if (check_memory(self, fd, sent, error) < 0)
            return -1;
        progress_add(0, sent);
    }
    SandboxBlock block;
    int more;
    while ((more = item->read(item, &block, error)) > 0) {
        if (write_block(self, fd, &block, &end) < 0)
            return file_fail(error, errno, "write", self->path.data);
        if (check_memory(self, fd, block.size, error) < 0)
            return -1;
        size = MAX(size, block.offset + block.size);
        progress_add(0, block.size);
    }
    if (more < 0)
        return -1;
    if (end < size && ftruncate(fd, (off_t)size) < 0)
        return file_fail(error, errno, "write", self->path.data);
    return 0;
}

static int fill(Direct *self, int fd, Item *item, SandboxError *error)
{
    if (item_reflink(item, fd))
        progress_add(0, item->entry.size);
    else if (copy_content(self, fd, item, error) < 0)
        return -1;
    if (self->style.inherits)
        attributes_inherit(self->parent.fd, direct_leaf(self->path.data), fd);
    if (item->attributes && attributes_write(fd, item->attributes, error) < 0)
        return -1;
    if (set_mode_and_time(self, fd, &item->entry) < 0)
        return file_fail(error, errno, "write", self->path.data);
    return 0;
}

/* Makes the name, which must be free. A file's descriptor goes to `fd`. */
static int create(Direct *self, const char *name, const Item *item, int *fd)
{
    if (item->same_as) {
        const char *first = plain_join(&self->other, self->resolved.path, item->same_as);
        AUTO_FD int directory = direct_open(self->resolved.tree.fd, first, plain_parent_size(first), false);
        if (directory < 0)
            return -1;
        return linkat(directory, direct_leaf(first), self->parent.fd, name, 0);
    }
    if (item->entry.type == CORDON_FILE) {
        *fd = openat(self->parent.fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        return *fd;
    }
    if (symlinkat(item->entry.target, self->parent.fd, name) < 0)
        return -1;
    return utimensat(self->parent.fd, name, (struct timespec[]){{0, UTIME_OMIT}, time_of(&item->entry)},
                     AT_SYMLINK_NOFOLLOW);
}

static const char *make_temporary_name(char temporary[static TEMPORARY_NAME_SIZE])
{
    uint64_t random = 0;
    system_random(&random, sizeof random);
    snprintf(temporary, TEMPORARY_NAME_SIZE, ".cordon-%016" PRIx64, random);
    return temporary;
}

/* Naming such a file goes through /proc, which a host may lack. So first try to name it ".": EEXIST shows that naming
 * works, before any content has been consumed. */
static int open_unnamed(int parent)
{
    AUTO_FD int fd = system_open_unnamed(parent);
    if (fd >= 0 && system_name_file(fd, parent, ".") < 0 && errno == EEXIST)
        return take_fd(&fd);
    return -1;
}

/* The file gets a name only once it is whole, so a kill leaves no part of it. */
static int fill_unnamed(Direct *self, int fd, const char *name, Item *item, SandboxError *error)
{
    int parent = self->parent.fd;
    char temporary[TEMPORARY_NAME_SIZE];
    if (fill(self, fd, item, error) < 0)
        return -1;
    if (system_name_file(fd, parent, name) == 0)
        return 0;
    if (errno != EEXIST || system_name_file(fd, parent, make_temporary_name(temporary)) < 0)
        return file_fail(error, errno, "write", self->path.data);
    if (renameat(parent, temporary, parent, name) == 0)
        return 0;
    file_fail(error, errno, "write", self->path.data);
    unlinkat(parent, temporary, 0);
    return -1;
}

static bool has_content(const Item *item)
{
    return item->entry.type == CORDON_FILE && !item->same_as;
}

/* Makes the item whole before it takes the name. */
static int replace_leaf(Direct *self, const char *name, Item *item, SandboxError *error)
{
    int parent = self->parent.fd;
    AUTO_FD int fd = -1;
    if (has_content(item))
        fd = open_unnamed(parent);
    if (fd >= 0)
        return fill_unnamed(self, fd, name, item, error);
    char temporary[TEMPORARY_NAME_SIZE];
    if (create(self, make_temporary_name(temporary), item, &fd) < 0)
        return file_fail(error, errno, "write", self->path.data);
    int status = 0;
    if (has_content(item))
        status = fill(self, fd, item, error);
    if (status == 0 && renameat(parent, temporary, parent, name) < 0)
        status = file_fail(error, errno, "write", self->path.data);
    /* Renaming one name of a file onto another leaves both. */
    if (status < 0 || item->same_as)
        unlinkat(parent, temporary, 0);
    return status;
}

static int make_leaf(Direct *self, const char *name, Item *item, SandboxError *error)
{
    if (self->style.atomic && has_content(item))
        return replace_leaf(self, name, item, error);
    AUTO_FD int fd = -1;
    if (create(self, name, item, &fd) < 0) {
        if (errno == EEXIST)
            return replace_leaf(self, name, item, error);
        return file_fail(error, errno, "write", self->path.data);
    }
    if (has_content(item) && fill(self, fd, item, error) < 0) {
        unlinkat(self->parent.fd, name, 0);
        return -1;
    }
    return 0;
}

static int make_directory(Direct *self, const char *name, const Item *item, SandboxError *error)
{
    struct stat status;
    int made = mkdirat(self->parent.fd, name, 0700 | (item->entry.mode & 0777));
    if (made < 0 && errno == EEXIST && fstatat(self->parent.fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        if (S_ISDIR(status.st_mode) && !(self->style.restores && *item->below))
            return 0;
        if (S_ISDIR(status.st_mode))
            made = 0;
        errno = ENOTDIR;
        if (S_ISLNK(status.st_mode) && unlinkat(self->parent.fd, name, 0) == 0)
            made = mkdirat(self->parent.fd, name, 0700 | (item->entry.mode & 0777));
    }
    if (made < 0)
        return file_fail(error, errno, "make the directory", self->path.data);
    SandboxEntry entry = item->entry;
    entry.path = arena_text(&self->arena, self->path.data);
    LIST_ADD(&self->arena, &self->directories, entry);
    return 0;
}

static int make(Direct *self, const char *path, Item *item, SandboxError *error)
{
    AS_OWNER(&self->resolved.tree);
    const char *name = direct_leaf(path);
    if (enter_parent(self, path) < 0)
        return file_fail(error, errno, "make the directories above", path);
    if (item->entry.type != CORDON_DIRECTORY)
        return make_leaf(self, name, item, error);
    int status = make_directory(self, name, item, error);
    if (!*item->below)
        fstatat(self->parent.fd, name, &self->own[1], AT_SYMLINK_NOFOLLOW);
    return status;
}

static int take(void *context, Item *item, SandboxError *error)
{
    Direct *self = context;
    for (size_t i = 0; item->inode && i < COUNT(self->own); i++)
        if (item->inode == self->own[i].st_ino && item->device == self->own[i].st_dev)
            return CORDON_SKIP;
    if (item->entry.type == CORDON_SPECIAL)
        return CORDON_CONTINUE;
    const FileTree *tree = &self->resolved.tree;
    const char *path = plain_join(&self->path, self->resolved.path, item->below);
    if (self->path.failed || self->other.failed || self->arena.failed)
        return fail_memory(error);
    if (file_tree_check_writable(tree, path, false, error) < 0 || make(self, path, item, error) < 0)
        return -1;
    if (item->entry.type != CORDON_DIRECTORY)
        progress_add(1, 0);
    return CORDON_CONTINUE;
}

static int finish(Writer *writer, SandboxError *error)
{
    Direct *self = (Direct *)writer;
    AS_OWNER(&self->resolved.tree);
    for (size_t i = self->directories.count; i-- > 0;) {
        const SandboxEntry *entry = &self->directories.items[i];
        AUTO_FD int fd = -1;
        if (enter_parent(self, entry->path) >= 0)
            fd = openat(self->parent.fd, direct_leaf(entry->path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 || set_mode_and_time(self, fd, entry) < 0)
            return file_fail(error, errno, "set the mode of", entry->path);
    }
    return arena_check(&self->arena, error);
}

static void close_writer(Writer *writer)
{
    Direct *self = (Direct *)writer;
    cursor_close(&self->parent);
    buffer_free(&self->path);
    buffer_free(&self->other);
    arena_free(&self->arena);
    free(self);
}

Writer *direct_open_writer(const ResolvedPath *resolved, WriteStyle style, SandboxError *error)
{
    Direct *self = malloc(sizeof *self);
    if (!self) {
        fail_memory(error);
        return NULL;
    }
    *self = (Direct){.writer = {take, finish, close_writer}, .resolved = *resolved, .style = style, .parent.fd = -1};
    if (resolved->tree.sandbox)
        fstat(resolved->tree.fd, &self->own[0]);
    return &self->writer;
}
