/* A bucket as a FUSE mount. A thread runs a shell, which runs `rclone mount` until its own input closes. That also
 * happens if Cordon is killed, so no mount is left behind.
 *
 * rclone uploads a file some time after it is closed, and tells no writer if that fails. Its cache marks each such file
 * as dirty until it has arrived, and that mark is what Cordon trusts. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "features/bucket.h"
#include "files/file-tree.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { POLL_MS = 10, START_MS = 30000, ASK_MS = 250, IDLE_MS = 1000, LARGEST_TEXT = 64 << 20 };

/* The watcher has a session of its own, since Cordon's death ends all of this one. */
static const char script[] = "unmount='fusermount3 -uz files || umount -l files'\n"
                             "exec 3<&0\n"
                             "\"$@\" </dev/null 3<&- & rclone=$!\n"
                             "setsid sh -c \"read -r _; kill $rclone; $unmount\" <&3 >/dev/null 2>&1 & watcher=$!\n"
                             "wait $rclone\n"
                             "{ kill $watcher; eval \"$unmount\"; } 2>/dev/null";

struct BucketMount {
    const Bucket *bucket;
    Arena arena;
    Strings argv;
    int input[2];
    pthread_t thread;
    atomic_bool has_ended;

    pthread_mutex_t lock; /* for the rest */
    Buffer line;          /* of the log, so far */
    Buffer last_line;
    Buffer failure; /* the newest line about a failed upload, since the cache was last clean */
};

static void keep_line(Buffer *kept, const Buffer *line)
{
    buffer_free(kept);
    buffer_add_text(kept, buffer_text(line));
}

static int read_log(void *context, const void *data, size_t size)
{
    BucketMount *mount = context;
    HOLD(&mount->lock);
    for (const char *at = data; size; at++, size--) {
        if (*at != '\n') {
            buffer_add(&mount->line, at, 1);
            continue;
        }
        keep_line(&mount->last_line, &mount->line);
        if (strstr(buffer_text(&mount->line), "failed to upload"))
            keep_line(&mount->failure, &mount->line);
        buffer_free(&mount->line);
    }
    return 0;
}

static void *serve(void *context)
{
    BucketMount *mount = context;
    SandboxError ignored;
    rclone_spawn(mount->bucket, mount->argv.items, mount->input[0], (SandboxSink){read_log, mount, -1}, &ignored);
    mount->has_ended = true;
    return NULL;
}

static void make_argv(BucketMount *mount)
{
    const Bucket *bucket = mount->bucket;
    Arena *arena = &mount->arena;
    const char *start[] = {"sh",
                           "-c",
                           script,
                           "sh",
                           bucket->rclone,
                           "mount",
                           rclone_remote(arena, bucket),
                           "files",
                           "--cache-dir=cache",
                           "--dir-cache-time=5s",
                           NULL};
    /* With no delay at all, a file that is renamed at once is lost. */
    const char *for_writing[] = {
        "--vfs-cache-mode=writes", "--vfs-write-back=200ms", "--rc", "--rc-no-auth", "--rc-addr=unix://control", NULL};
    /* Root's sandboxes have a uid of their own. Other users of the host are kept out by the directory above. */
    const char *for_root[] = {"--allow-other", "--umask=0", NULL};
    strings_extend(arena, &mount->argv, start);
    if (geteuid() == 0)
        strings_extend(arena, &mount->argv, for_root);
    if (bucket->is_writable)
        strings_extend(arena, &mount->argv, for_writing);
    else
        strings_add(arena, &mount->argv, "--read-only");
}

static bool is_mounted(const Bucket *bucket)
{
    struct stat outer, inner;
    return stat(bucket->directory, &outer) == 0 && stat(bucket->files, &inner) == 0 && outer.st_dev != inner.st_dev;
}

static int await_mount(BucketMount *mount, SandboxError *error)
{
    int64_t deadline = deadline_after(START_MS);
    while (!is_mounted(mount->bucket)) {
        if (mount->has_ended)
            return rclone_fail(buffer_text(&mount->last_line), error);
        if (clock_us() > deadline)
            return cordon_fail(error, CORDON_E_IO, ETIMEDOUT, "wait for rclone");
        poll(NULL, 0, POLL_MS);
    }
    return 0;
}

static void free_mount(BucketMount *mount)
{
    close_fd(&mount->input[0]);
    close_fd(&mount->input[1]);
    buffer_free(&mount->line);
    buffer_free(&mount->last_line);
    buffer_free(&mount->failure);
    arena_free(&mount->arena);
    free(mount);
}

int bucket_mount(Bucket *bucket, SandboxError *error)
{
    BucketMount *mount = malloc(sizeof *mount);
    if (!mount)
        return fail_memory(error);
    *mount = (BucketMount){.bucket = bucket, .input = {-1, -1}, .lock = PTHREAD_MUTEX_INITIALIZER};
    make_argv(mount);
    if (mount->arena.failed || system_socket_pair(mount->input) < 0 || thread_start(&mount->thread, serve, mount) < 0) {
        cordon_fail(error, CORDON_E_SETUP, errno, "start rclone");
        free_mount(mount);
        return -1;
    }
    bucket->mount = mount;
    if (await_mount(mount, error) == 0)
        return 0;
    bucket_unmount(bucket);
    return -1;
}

void bucket_unmount(Bucket *bucket)
{
    io_hang_up(&bucket->mount->input[1]);
    pthread_join(bucket->mount->thread, NULL);
    free_mount(TAKE(bucket->mount));
}

typedef struct Search {
    int top;
    bool is_found;
} Search;

static int find_dirty(void *context, Item *item, SandboxError *error)
{
    (void)error;
    Search *search = context;
    if (item->entry.type != CORDON_FILE)
        return CORDON_CONTINUE;
    /* A record that is being rewritten, or was just renamed, counts as dirty. */
    AUTO_BUFFER Buffer record = {0};
    io_read_file(search->top, item->below, &record, LARGEST_TEXT);
    search->is_found = !strstr(buffer_text(&record), "\"Dirty\": false");
    return search->is_found ? CORDON_STOP : CORDON_CONTINUE;
}

static bool is_dirty(const Bucket *bucket)
{
    AUTO_ARENA Arena arena = {0};
    const char *path = path_join(&arena, bucket->directory, "cache/vfsMeta");
    AUTO_FD int top = open(path, OPEN_SEARCH);
    if (top < 0)
        return true;
    FileTree records = file_tree_on_host(path, top);
    Search search = {top};
    return direct_walk(&records, "", &(Walk){find_dirty, &search, ALL_LEVELS, .whole = true}, &(SandboxError){0}) < 0 ||
           search.is_found;
}

/* What `rclone rc vfs/stats` would print, with no second rclone to start. It is empty on failure. */
static void ask_for_counts(const Bucket *bucket, Buffer *reply)
{
    static const char request[] = "POST /vfs/stats HTTP/1.0\r\nContent-Length: 0\r\n\r\n";
    AUTO_FD int directory = open(bucket->directory, OPEN_SEARCH);
    AUTO_FD int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    /* The socket's own path may be too long for an address. */
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/control", directory);
    if (connection < 0 || fcntl(connection, F_SETFD, FD_CLOEXEC) < 0 ||
        connect(connection, (struct sockaddr *)&address, sizeof address) < 0)
        return;
    GUARD_PIPES;
    if (io_write_all(connection, request, strlen(request)) == 0 &&
        io_wait(connection, POLLIN, deadline_after(START_MS)) > 0)
        io_read_all(connection, reply, LARGEST_TEXT);
}

/* An upload that has failed stays in the queue, to be tried again ever more seldom. */
static bool is_uploading(const Bucket *bucket)
{
    AUTO_BUFFER Buffer reply = {0};
    ask_for_counts(bucket, &reply);
    HOLD(&bucket->mount->lock);
    if (text_number_after(buffer_text(&reply), "\"uploadsInProgress\": ") > 0)
        return true;
    return !bucket->mount->failure.size && text_number_after(buffer_text(&reply), "\"uploadsQueued\": ") > 0;
}

/* Returns true once the cache is clean, and false if rclone is no longer getting there. */
static bool becomes_clean(const Bucket *bucket)
{
    int64_t next_question = deadline_after(ASK_MS);
    int64_t deadline = deadline_after(IDLE_MS);
    while (is_dirty(bucket)) {
        if (clock_us() > next_question) {
            if (is_uploading(bucket))
                deadline = deadline_after(IDLE_MS);
            else if (bucket->mount->has_ended || clock_us() > deadline)
                return !is_dirty(bucket);
            next_question = deadline_after(ASK_MS);
        }
        poll(NULL, 0, POLL_MS);
    }
    return true;
}

int bucket_await_uploads(const Bucket *bucket, bool is_end, SandboxError *error)
{
    BucketMount *mount = bucket->mount;
    bool is_clean = !bucket->is_writable || becomes_clean(bucket);
    /* The second test is for a kill that the shell has yet to notice. */
    if (mount->has_ended || !is_mounted(bucket))
        return cordon_fail(error, CORDON_E_LOST, 0, "rclone ended while the bucket was in use");
    HOLD(&mount->lock);
    if (is_clean)
        buffer_free(&mount->failure);
    else if (mount->failure.size)
        return rclone_fail(buffer_text(&mount->failure), error);
    else if (is_end)
        return cordon_fail(error, CORDON_E_IO, 0, "rclone has not uploaded every file");
    return 0;
}
