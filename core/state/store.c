/* A named sandbox's directory: its lock, and saves that survive a kill. store.h gives the format. */
#include "state/store.h"
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "base/tree.h"

#include <ctype.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>

#define OPEN_DIRECTORY (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
enum { LONGEST_NAME = 64, MOST_FLUSHES = 32 };
enum { LOCK_TIMEOUT_MS = 500, LOCK_RETRY_MS = 10 };

static const char *const parts[] = {"workspace", "home", NULL};

const char *time_text(Arena *arena, time_t time)
{
    struct tm fields;
    char text[32] = "";
    if (gmtime_r(&time, &fields))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &fields);
    return arena_text(arena, text);
}

int store_check_name(const char *name, SandboxError *error)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    if (isalnum((unsigned char)*name) && !name[size] && size <= LONGEST_NAME)
        return 0;
    return cordon_fail(error, CORDON_E_INVALID, 0,
                       "'%.80s' cannot name a sandbox: use up to %d letters, digits, '.', '_' and '-', and start with "
                       "a letter or digit",
                       name, LONGEST_NAME);
}

const char *store_parent(Arena *arena, SandboxError *error)
{
    const char *path = path_xdg(arena, "XDG_STATE_HOME", ".local/state", "cordon/sandboxes");
    if (!path)
        cordon_fail(error, CORDON_E_CONFIG, 0, "named sandboxes need a place; set HOME or XDG_STATE_HOME");
    return path;
}

/* Writes new/sandbox.json. */
static int draft_record(const Store *store)
{
    AUTO_FREE char *text = store_record_text(&store->record);
    if (!text || store->arena.failed) {
        errno = ENOMEM;
        return -1;
    }
    return tree_make_file(store->fd, "new/" STORE_RECORD, text, strlen(text), 0600);
}

/* 1, 0, or -1 if that cannot be told. An error must not pass for absence, which leads to files being removed. */
static int has(const Store *store, const char *name)
{
    if (fstatat(store->fd, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0)
        return 1;
    if (errno == ENOENT || errno == ENOTDIR)
        return 0;
    return -1;
}

/* A command may have taken away the directory's permissions, and then it could be neither entered nor moved. */
static void make_accessible(const Store *store, const char *part)
{
    struct stat status;
    if (fstatat(store->fd, part, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode) &&
        (status.st_mode & 0700) != 0700)
        fchmodat(store->fd, part, (status.st_mode & 0777) | 0700, 0);
}

/* Returns 1 once the disk has the tree, 0 if it is too large or unreadable to be flushed file by file, or -1. */
static int flush_each(int directory, const char *name, int *budget)
{
    struct stat status;
    (*budget)--;
    if (*budget < 0 || fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    if (S_ISLNK(status.st_mode))
        return 1;
    AUTO_FD int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return 0;
    if (S_ISDIR(status.st_mode)) {
        AUTO_DIR DIR *listing = tree_list(directory, name);
        if (!listing)
            return 0;
        const struct dirent *entry;
        while ((entry = tree_next(listing))) {
            int done = flush_each(fd, entry->d_name, budget);
            if (done <= 0)
                return done;
        }
        if (errno)
            return 0;
    }
    if (system_sync_file(fd) < 0)
        return -1;
    return 1;
}

/* One flush of the file system is far quicker than one for each of many files, but waits for other programs' too. */
static int flush_new(const Store *store)
{
    int done = flush_each(store->fd, "new", &(int){MOST_FLUSHES});
    if (done == 0)
        return system_sync_volume(store->fd);
    return done;
}

/* Puts ready/PART, if there is one, in the place of PART. */
static int replace_part(const Store *store, const char *part)
{
    char fresh[32], old[32];
    snprintf(fresh, sizeof fresh, "ready/%s", part);
    snprintf(old, sizeof old, "ready/old-%s", part);
    make_accessible(store, part);
    int found = has(store, fresh);
    if (found <= 0)
        return found;
    if (renameat(store->fd, part, store->fd, old) < 0 && errno != ENOENT)
        return -1;
    return renameat(store->fd, fresh, store->fd, part);
}

/* Every step can be repeated, wherever a kill came. The flushes keep their order through a power cut. */
static int move_into_place(const Store *store)
{
    int ready = has(store, "ready");
    if (ready < 0 || (ready && system_sync_file(store->fd) < 0))
        return -1;
    EACH_STRING(part, parts)
        if (replace_part(store, *part) < 0)
            return -1;
    if (renameat(store->fd, "ready/" STORE_RECORD, store->fd, STORE_RECORD) < 0 && errno != ENOENT)
        return -1;
    if (ready && system_sync_file(store->fd) < 0)
        return -1;
    if (tree_remove(store->fd, "ready") < 0)
        return -1;
    return tree_remove(store->fd, "incomplete");
}

void store_abandon(const Store *store)
{
    int saved = errno;
    tree_remove(store->fd, "new");
    errno = saved;
}

int store_commit(Store *store, SandboxError *error)
{
    if (draft_record(store) < 0 || flush_new(store) < 0 || renameat(store->fd, "new", store->fd, "ready") < 0) {
        store_abandon(store);
        return file_fail(error, errno, "write to", store->path);
    }
    store->exists = true;
    if (move_into_place(store) < 0)
        return file_fail(error, errno, "replace the files in", store->path);
    return 0;
}

int store_tree(const Store *store, const char *part, FileTree *tree, int *fd, SandboxError *error)
{
    *fd = openat(store->fd, part, OPEN_DIRECTORY);
    if (*fd < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "open '%s/%s'", store->path, part);
    *tree = file_tree_on_host("/workspace", *fd);
    tree->ours = true;
    return 0;
}

int store_new_tree(const Store *store, const char *part, FileTree *tree, int *fd, SandboxError *error)
{
    char path[32];
    snprintf(path, sizeof path, "new/%s", part);
    if (tree_make_parents(store->fd, path, 0700) < 0 || mkdirat(store->fd, path, 0755) < 0)
        return file_fail(error, errno, "write to", store->path);
    return store_tree(store, path, tree, fd, error);
}

static int remove_ephemeral(Store *store, SandboxError *error)
{
    AUTO_FD int fd = -1;
    FileTree tree;
    if (!store->record.ephemeral.count)
        return 0;
    make_accessible(store, "workspace");
    if (store_tree(store, "workspace", &tree, &fd, error) < 0 ||
        file_tree_remove_all(&tree, &store->record.ephemeral, error) < 0)
        return -1;
    store->record.ephemeral = (Strings){0};
    return store_commit(store, error);
}

/* Closing is not enough while a forked child has the descriptor. */
static void unlock(Store *store)
{
    int saved = errno;
    if (store->lock >= 0)
        flock(store->lock, LOCK_UN);
    close_fd(&store->lock);
    errno = saved;
}

static int absent(const char *name, SandboxError *error)
{
    return cordon_fail(error, CORDON_E_NOT_FOUND, 0, "no sandbox is named '%s'; `cordon ls` lists them", name);
}

/* Returns 1 with the lock held, 0 to try again, or -1. */
static int try_lock(Store *store, bool make)
{
    struct stat held, named;
    unlock(store);
    close_fd(&store->fd);
    if (make &&
        (tree_make_parents(AT_FDCWD, store->path, 0700) < 0 || (mkdir(store->path, 0700) < 0 && errno != EEXIST)))
        return -1;
    store->fd = open(store->path, OPEN_DIRECTORY);
    if (store->fd >= 0)
        store->lock = openat(store->fd, "lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    /* Another process has just removed the directory. */
    if (store->lock < 0 && make && errno == ENOENT)
        return 0;
    if (store->lock < 0)
        return -1;
    if (flock(store->lock, LOCK_EX | LOCK_NB) < 0) {
        if (errno == EWOULDBLOCK)
            return 0;
        return -1;
    }
    /* The holder before may have removed it. */
    if (fstat(store->lock, &held) < 0 || fstatat(store->fd, "lock", &named, 0) < 0 || held.st_ino != named.st_ino)
        return 0;
    return 1;
}

static int lock(Store *store, const char *name, bool make, SandboxError *error)
{
    Arena *arena = &store->arena;
    if (store_check_name(name, error) < 0)
        return -1;
    const char *parent = store_parent(arena, error);
    if (!parent)
        return -1;
    store->name = arena_text(arena, name);
    store->path = path_join(arena, parent, name);
    if (arena->failed)
        return fail_memory(error);
    /* A listing holds the lock for a moment. */
    int64_t deadline = deadline_after(LOCK_TIMEOUT_MS);
    int held = try_lock(store, make);
    while (held == 0 && clock_us() < deadline) {
        poll(NULL, 0, LOCK_RETRY_MS);
        held = try_lock(store, make);
    }
    if (held > 0)
        return 0;
    unlock(store);
    if (held < 0 && errno == ENOENT && !make)
        return absent(name, error);
    if (held < 0)
        return file_fail(error, errno, "open", store->path);
    cordon_fail(error, CORDON_E_SETUP, 0,
                "the sandbox '%s' is in use; wait for that to end, end it with `cordon stop %s`, or use another name",
                name, name);
    if (error)
        error->os_error = EBUSY;
    return -1;
}

static int sweep(const Store *store)
{
    EACH_STRING(name, ((const char *const[]){"ready", "new", "workspace", "home", "incomplete", NULL}))
        if (tree_remove(store->fd, *name) < 0)
            return -1;
    return 0;
}

static int remove_directory(Store *store)
{
    int status = sweep(store);
    if (status == 0)
        status = unlinkat(store->fd, "lock", 0);
    /* This fails if another process has begun a sandbox of the same name. */
    rmdir(store->path);
    unlock(store);
    return status;
}

static int begin_empty(Store *store)
{
    store->record = (Record){.created = time_text(&store->arena, time(NULL))};
    if (sweep(store) < 0 || tree_make_file(store->fd, "incomplete", "", 0, 0600) < 0)
        return -1;
    EACH_STRING(part, parts)
        if (mkdirat(store->fd, *part, 0755) < 0)
            return -1;
    return 0;
}

static int load(Store *store, SandboxError *error)
{
    /* First, since a later format's directory must be left as it is. */
    if (has(store, STORE_RECORD) && store_read_record(&store->arena, store->path, &store->record, error) < 0)
        return -1;
    store_abandon(store);
    if (move_into_place(store) < 0)
        return file_fail(error, errno, "finish the last save in", store->path);
    if (store_read_record(&store->arena, store->path, &store->record, error) < 0)
        return -1;
    return remove_ephemeral(store, error);
}

int store_open(Store *store, const char *name, bool make, SandboxError *error)
{
    if (lock(store, name, make, error) < 0)
        return -1;
    int record = has(store, STORE_RECORD);
    int ready = has(store, "ready/" STORE_RECORD);
    int files = has(store, "workspace");
    int mark = has(store, "incomplete");
    if (record < 0 || ready < 0 || files < 0 || mark < 0) {
        unlock(store);
        return cordon_fail(error, CORDON_E_IO, 0, "cannot tell what '%s' holds; try again", store->path);
    }
    /* Files with neither a record nor the mark are damaged, and are not ours to sweep. */
    store->exists = record || ready || (files && !mark);
    if (!store->exists && !make)
        return absent(name, error);
    const char *real = path_real(&store->arena, store->path);
    if (real)
        store->path = real;
    futimens(store->lock, NULL);
    if (!store->exists) {
        if (begin_empty(store) < 0)
            return file_fail(error, errno, "write to", store->path);
        return 0;
    }
    if (load(store, error) == 0)
        return 0;
    unlock(store);
    return -1;
}

void store_close(Store *store)
{
    if (store->lock >= 0 && !store->exists) {
        remove_directory(store);
    } else if (store->lock >= 0) {
        store_abandon(store);
        remove_ephemeral(store, NULL);
    }
    unlock(store);
    close_fd(&store->fd);
    arena_free(&store->arena);
}

int store_remove(const char *name, SandboxError *error)
{
    AUTO_STORE Store store = STORE_NONE;
    if (lock(&store, name, false, error) < 0)
        return -1;
    /* A rename needs no free space. */
    unlinkat(store.fd, "ready/" STORE_RECORD, 0);
    if (renameat(store.fd, STORE_RECORD, store.fd, "incomplete") < 0 && errno != ENOENT) {
        store.exists = true; /* so that closing leaves its files */
        return file_fail(error, errno, "remove", store.path);
    }
    if (remove_directory(&store) < 0)
        return file_fail(error, errno, "remove", store.path);
    return 0;
}
