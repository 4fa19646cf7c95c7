/* Lists the build caches and what is prebuilt, and keeps them within their bound. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "host/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>

#define NOTE "key.size"
#define LAST_TIDY "tidied"

enum {
    LONGEST_KEY = 1 << 16,
    /* An entry with more files than this is measured only now and then, so that short runs stay short. */
    FEW_FILES = 200,
    MEASURE_SECONDS = 600,
    /* All entries are looked at once one has grown by this much, or after that long. */
    GROWTH = 1 << 20,
    TIDY_SECONDS = 60,
    IDLE_SECONDS = 30 * 24 * 3600
};

typedef struct Entry {
    const char *kind, *path;
    const char *workspace, *language; /* from its key; either is NULL */
    bool is_orphan;                   /* no sandbox will ask for it again */
    struct timespec used;
    uint64_t size;
} Entry;

typedef LIST(Entry) Entries;

/* Returns when it was written, or 0. */
static time_t read_note(int entry, TreeSize *size)
{
    char text[64];
    struct stat status;
    *size = (TreeSize){0};
    if (io_read_setting(entry, NOTE, text, sizeof text) < 0 || fstatat(entry, NOTE, &status, 0) < 0)
        return 0;
    char *rest;
    size->bytes = strtoull(text, &rest, 10);
    size->files = strtoull(rest, NULL, 10);
    return status.st_mtime;
}

/* The entry's own time says when it was used, and must not change. */
static void write_note(int entry, TreeSize size, const struct stat *status)
{
    AUTO_FD int fd = openat(entry, NOTE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    char text[64];
    int length = snprintf(text, sizeof text, "%20" PRIu64 " %20" PRIu64 "\n", size.bytes, size.files);
    if (fd >= 0 && io_write_all(fd, text, (size_t)length) == 0)
        futimens(entry, (struct timespec[]){{0, UTIME_OMIT}, status->st_mtim});
}

/* What cannot be measured counts as too large, or a sandbox could hide files from the bound. */
static uint64_t size_of(int entry, bool was_just_used)
{
    TreeSize size;
    struct stat status;
    time_t measured = read_note(entry, &size);
    if (fstat(entry, &status) < 0)
        return size.bytes;
    bool is_unchanged = !was_just_used && status.st_mtime < measured;
    if (is_unchanged || (size.files > FEW_FILES && time(NULL) - measured < MEASURE_SECONDS))
        return size.bytes;
    size = (TreeSize){0};
    tree_measure(entry, ".", &size);
    tree_measure(entry, CACHE_ANNEX "/.", &size);
    if (size.is_partial)
        size.bytes = INT64_MAX;
    write_note(entry, size, &status);
    return size.bytes;
}

static bool has_lost_workspace(Arena *arena, const cJSON *key)
{
    const char *workspace = json_text(key, "workspace");
    if (!workspace)
        return false;
    const char *identity = cache_identity(arena, workspace);
    if (!identity)
        return errno == ENOENT || errno == ENOTDIR;
    return !text_equal(identity, json_text(key, "identity"));
}

static const char *copy_member(Arena *arena, const cJSON *key, const char *name)
{
    const char *text = json_text(key, name);
    if (!text)
        return NULL;
    return arena_text(arena, text);
}

static void add_entry(Arena *arena, Entries *entries, const char *kind, const char *path, bool may_measure)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_BUFFER Buffer text = {0};
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    Entry entry = {.kind = kind, .path = path, .used = status.st_mtim};
    if (io_read_file(fd, CACHE_KEY, &text, LONGEST_KEY) == 0) {
        AUTO_JSON cJSON *key = json_parse(buffer_text(&text), text.size, NULL);
        entry.workspace = copy_member(arena, key, "workspace");
        entry.language = copy_member(arena, key, "language");
        entry.is_orphan = has_lost_workspace(arena, key);
        TreeSize noted;
        read_note(fd, &noted);
        entry.size = may_measure ? size_of(fd, false) : noted.bytes;
    } else {
        entry.is_orphan = errno == ENOENT;
    }
    LIST_ADD(arena, entries, entry);
}

static int compare_uses(const void *left, const void *right)
{
    const struct timespec *a = &((const Entry *)left)->used;
    const struct timespec *b = &((const Entry *)right)->used;
    if (a->tv_sec != b->tv_sec)
        return a->tv_sec > b->tv_sec ? -1 : 1;
    return (int)(b->tv_nsec - a->tv_nsec);
}

/* The last to be used comes first. From the deadline on, each counts as it was last measured. */
static Entries survey(Arena *arena, int64_t deadline)
{
    static const char *const kinds[] = {CACHE_BUILDS, CACHE_PREBUILT, NULL};
    Entries entries = {0};
    const char *root = cache_root(arena);
    if (!root)
        return entries;
    EACH_STRING(kind, kinds) {
        const char *directory = path_join(arena, root, *kind);
        AUTO_DIR DIR *listing = path_list(arena, directory);
        for (const struct dirent *item; (item = path_next(arena, listing));)
            add_entry(arena, &entries, *kind, path_join(arena, directory, item->d_name), clock_us() < deadline);
    }
    if (entries.count)
        qsort(entries.items, entries.count, sizeof *entries.items, compare_uses);
    return entries;
}

static uint64_t bound_of(const SandboxConfig *config)
{
    int64_t bound = cordon_config_amount(config, "caches.max_size");
    if (bound <= 0)
        return UINT64_MAX;
    return (uint64_t)bound;
}

/* Keeps the latest that fit together, so one that is too large alone pushes no other out. */
static void evict(Arena *arena, uint64_t room, int64_t most_ms)
{
    Entries entries = survey(arena, deadline_after(most_ms / 2));
    int64_t deadline = deadline_after(most_ms / 2);
    if (arena->failed)
        return;
    for (const Entry *entry = entries.items; entry < entries.items + entries.count; entry++) {
        if (clock_us() >= deadline)
            return;
        bool is_idle = time(NULL) - entry->used.tv_sec > IDLE_SECONDS;
        bool fits = entry->size <= room;
        if ((entry->is_orphan || is_idle || !fits) && cache_remove(entry->path, deadline))
            continue;
        if (fits)
            room -= entry->size;
    }
}

bool cache_is_too_large(const SandboxConfig *config, const char *path)
{
    TreeSize size;
    AUTO_FD int entry = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    read_note(entry, &size);
    return size.bytes > bound_of(config);
}

void cache_tidy(const SandboxConfig *config, const char *path, int64_t most_ms)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_FD int entry = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const char *root = cache_root(&arena);
    if (entry < 0 || !root)
        return;
    TreeSize before;
    read_note(entry, &before);
    uint64_t size = size_of(entry, true);
    uint64_t bound = bound_of(config);
    const char *mark = path_join(&arena, root, LAST_TIDY);
    struct stat status;
    bool is_recent = stat(mark, &status) == 0 && time(NULL) - status.st_mtime < TIDY_SECONDS;
    if (is_recent && size < before.bytes + GROWTH && size <= bound)
        return;
    AUTO_FD int marked = open(mark, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    futimens(marked, NULL);
    int64_t hurried_at = deadline_after(most_ms / 2);
    evict(&arena, bound, most_ms);
    /* It may have left something, so the next sandbox looks again. */
    if (clock_us() >= hurried_at)
        unlink(mark);
}

static void put_entry(JsonWriter *json, const Entry *entry)
{
    AUTO_FD int fd = open(entry->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    json_begin(json, NULL, '{');
    json_put_text(json, "kind", entry->kind);
    json_put_text(json, "workspace", entry->workspace);
    json_put_text(json, "language", entry->language);
    json_put_time(json, "used", (int64_t)entry->used.tv_sec * 1000);
    json_put_bool(json, "in_use", io_is_locked(fd));
    json_put_integer(json, "size", (int64_t)entry->size);
    json_put_text(json, "path", entry->path);
    json_end(json, '}');
}

int cordon_cache_list(char **text, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Entries entries = survey(&arena, NEVER);
    if (path_check(&arena, "the caches", error) < 0)
        return -1;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "caches", '[');
    for (size_t i = 0; i < entries.count; i++)
        if (entries.items[i].workspace || entries.items[i].language)
            put_entry(&json, &entries.items[i]);
    json_end(&json, ']');
    json_end(&json, '}');
    return json_deliver(&json, text, error);
}
