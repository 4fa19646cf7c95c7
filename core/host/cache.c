/* The user's cache. An entry is a directory. It counts only once it holds the file `key`, which is put there last, once
 * the disk has the rest. So what a kill, a full disk or a power cut leaves is never used. Its maker locks the directory
 * alone, and its users share the lock. */
#include "host/cache.h"
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "base/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

enum { LARGEST_KEY = 64 << 20, PAUSE_MS = 10, AGAIN = -2, HASTY_TRIES = 6 };

#define OPEN_DIRECTORY (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

const char *cache_root(Arena *arena)
{
    return path_xdg(arena, "XDG_CACHE_HOME", ".cache", "cordon");
}

const char *cache_builds(Arena *arena)
{
    const char *root = cache_root(arena);
    if (!root)
        return NULL;
    return path_join(arena, root, CACHE_BUILDS);
}

char *cordon_cache_root(void)
{
    AUTO_ARENA Arena arena = {0};
    const char *root = cache_root(&arena);
    if (!root || arena.failed)
        return NULL;
    return strdup(root);
}

/* Whoever held the lock before may have removed the directory. */
static bool is_in_place(int entry, const char *path)
{
    struct stat held, named;
    return fstat(entry, &held) == 0 && lstat(path, &named) == 0 && held.st_ino == named.st_ino &&
           held.st_dev == named.st_dev;
}

static bool is_whole(int entry)
{
    return faccessat(entry, CACHE_KEY, F_OK, AT_EACCESS) == 0;
}

/* The key goes first, so that an entry whose removal is cut short does not count. */
static int clear(int entry, int64_t deadline)
{
    if (is_whole(entry) && (tree_remove(entry, CACHE_KEY) < 0 || system_sync_file(entry) < 0))
        return -1;
    char annex[PATH_MAX] = "";
    if (readlinkat(entry, CACHE_ANNEX, annex, sizeof annex - 1) > 0 && tree_remove_until(entry, annex, deadline) < 0)
        return -1;
    AUTO_DIR DIR *listing = tree_list(entry, ".");
    if (!listing)
        return -1;
    const struct dirent *item;
    while ((item = tree_next(listing)))
        if (tree_remove_until(entry, item->d_name, deadline) < 0)
            return -1;
    if (errno)
        return -1;
    return 0;
}

static int discard(int entry, const char *path, int64_t deadline)
{
    if (clear(entry, deadline) < 0)
        return -1;
    return rmdir(path);
}

static int seal(int entry, const char *key, unsigned flags)
{
    if (tree_make_file(entry, CACHE_KEY ".new", key, strlen(key), 0600) < 0)
        return -1;
    if (!(flags & CACHE_EMPTY) && system_sync_volume(entry) < 0)
        return -1;
    return renameat(entry, CACHE_KEY ".new", entry, CACHE_KEY);
}

static int fill(const SandboxCacheOrder *order, unsigned flags, int entry, const char *path, SandboxError *error)
{
    if (order->make(order->context, path, error) < 0)
        return -1;
    if (seal(entry, order->key, flags) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "write in '%s'", path);
    return 0;
}

static int make(const SandboxCacheOrder *order, unsigned flags, int entry, const char *path, SandboxError *error)
{
    /* With no entry idle for that long, this removes only those that were left unfinished. */
    if (!(flags & CACHE_EMPTY))
        cordon_cache_prune(order->kind, INT64_MAX, NULL, NULL, NULL);
    /* An empty entry is not worth a long wait for the rest of an earlier removal. */
    int64_t deadline = flags & CACHE_EMPTY ? deadline_after(CACHE_BRIEF_MS) : NEVER;
    if (clear(entry, deadline) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "clear '%s'", path);
    int status = fill(order, flags, entry, path, error);
    if (status < 0)
        discard(entry, path, NEVER);
    return status;
}

/* Returns 1 if the entry has this key, 0 if it is still to be made, or -1. */
static int compare_key(const SandboxCacheOrder *order, int entry, const char *path, SandboxError *error)
{
    AUTO_BUFFER Buffer key = {0};
    if (io_read_file(entry, CACHE_KEY, &key, LARGEST_KEY) < 0) {
        if (errno == ENOENT)
            return 0;
        return cordon_fail(error, CORDON_E_IO, errno, "read '%s/" CACHE_KEY "'", path);
    }
    if (text_equal(buffer_text(&key), order->key))
        return 1;
    /* Of a key that had not reached the disk, a power cut leaves only a start, or zeros. */
    if (text_after(order->key, buffer_text(&key)))
        return 0;
    return cordon_fail(error, CORDON_E_IO, 0, "'%s' holds something else; remove it", path);
}

/* Returns the locked entry, AGAIN, or -1. */
static int try_hold(const SandboxCacheOrder *order, unsigned flags, const char *path, SandboxError *error)
{
    AUTO_FD int entry = open(path, OPEN_DIRECTORY);
    bool may_make = !(flags & CACHE_EXISTING);
    if (entry < 0 && errno == ENOENT && may_make && tree_make_parents(AT_FDCWD, path, 0700) == 0 &&
        (mkdir(path, 0700) == 0 || errno == EEXIST))
        return AGAIN;
    if (entry < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "use the cache at '%s'; XDG_CACHE_HOME moves it", path);
    if (flock(entry, LOCK_SH | LOCK_NB) < 0) {
        if (flags & CACHE_NO_WAIT) {
            poll(NULL, 0, PAUSE_MS);
            return AGAIN;
        }
        if (errno == EWOULDBLOCK && order->waiting)
            order->waiting(order->context);
        if (RETRY(flock(entry, LOCK_SH)) < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "lock '%s'", path);
    }
    int found = compare_key(order, entry, path, error);
    if (found < 0)
        return -1;
    if (found) {
        futimens(entry, NULL);
        return take_fd(&entry);
    }
    if (!may_make)
        return cordon_fail(error, CORDON_E_IO, ENOENT, "find '%s/" CACHE_KEY "'", path);
    /* No waiting here: whoever gets the lock may go on to use the entry for hours. */
    if (flock(entry, LOCK_UN) < 0 || flock(entry, LOCK_EX | LOCK_NB) < 0) {
        poll(NULL, 0, PAUSE_MS);
        return AGAIN;
    }
    int status = 0;
    if (is_in_place(entry, path) && compare_key(order, entry, path, NULL) == 0)
        status = make(order, flags, entry, path, error);
    /* Closing is not enough while a child that was forked meanwhile has the descriptor. */
    flock(entry, LOCK_UN);
    if (status < 0)
        return -1;
    return AGAIN;
}

int cache_hold(const SandboxCacheOrder *order, unsigned flags, char **path, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const char *root = cache_root(&arena);
    *path = NULL;
    if (strlen(order->key) > LARGEST_KEY)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "the key of a cache entry may hold at most 64 MiB");
    if (!root)
        return cordon_fail(error, CORDON_E_SETUP, 0, "there is no home directory for a cache; set XDG_CACHE_HOME");
    const char *name = arena_format(&arena, "%s/%s/%016" PRIx64, root, order->kind, text_digest(order->key));
    if (arena.failed)
        return fail_memory(error);
    AUTO_FD int entry = AGAIN;
    for (size_t tries = 0; entry == AGAIN; tries++) {
        if ((flags & CACHE_NO_WAIT) && tries == HASTY_TRIES)
            return cordon_fail(error, CORDON_E_IO, EBUSY, "lock '%s'", name);
        entry = try_hold(order, flags, name, error);
    }
    if (entry < 0)
        return -1;
    *path = realpath(name, NULL);
    if (!*path)
        return cordon_fail(error, CORDON_E_IO, errno, "find '%s'", name);
    return take_fd(&entry);
}

int cordon_cache_hold(const SandboxCacheOrder *order, char **path, SandboxError *error)
{
    return cache_hold(order, 0, path, error);
}

void cordon_cache_release(int hold)
{
    if (hold < 0)
        return;
    flock(hold, LOCK_UN);
    close_fd(&hold);
}

bool cache_remove(const char *path, int64_t deadline)
{
    int entry = open(path, OPEN_DIRECTORY);
    bool is_free = entry >= 0 && flock(entry, LOCK_EX | LOCK_NB) == 0 && is_in_place(entry, path);
    bool is_removed = is_free && discard(entry, path, deadline) == 0;
    cordon_cache_release(entry);
    return is_removed;
}

static bool is_due(int entry, int64_t idle_seconds)
{
    struct stat status;
    return !is_whole(entry) || idle_seconds <= 0 ||
           (fstat(entry, &status) == 0 && time(NULL) - status.st_mtime >= idle_seconds);
}

int cordon_cache_prune(const char *kind, int64_t idle_seconds, int (*chosen)(void *context, const char *path),
                       void *context, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const char *root = cache_root(&arena);
    if (!root)
        return arena_check(&arena, error);
    const char *directory = path_real(&arena, path_join(&arena, root, kind));
    AUTO_DIR DIR *listing = NULL;
    if (directory)
        listing = tree_list(AT_FDCWD, directory);
    if (!listing && errno != ENOENT)
        return cordon_fail(error, CORDON_E_IO, errno, "list '%s/%s'", root, kind);
    for (const struct dirent *item; listing && (item = tree_next(listing));) {
        const char *path = path_join(&arena, directory, item->d_name);
        AUTO_FD int entry = open(path, OPEN_DIRECTORY);
        if (entry < 0 || !is_due(entry, idle_seconds) || flock(entry, LOCK_EX | LOCK_NB) < 0)
            continue;
        /* Another process may have removed or used it before the lock was taken. */
        if (!is_in_place(entry, path) || !is_due(entry, idle_seconds))
            continue;
        if (chosen && !chosen(context, path))
            continue;
        if (discard(entry, path, NEVER) < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "remove '%s'", path);
    }
    return arena_check(&arena, error);
}
