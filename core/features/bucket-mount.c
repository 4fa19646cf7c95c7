/* The daemons behind a mounted bucket. For each, a thread runs a shell, which runs the daemon until its own input
 * closes. That also happens if Cordon is killed, so no mount is left behind. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "features/bucket.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/stat.h>

enum { POLL_MS = 10, START_MS = 30000 };

/* $0 is the mount point. The watcher has a session of its own, since Cordon's death ends all of this one. */
static const char script[] = "unmount=\"fusermount3 -uz $0 || umount -l $0\"\n"
                             "exec 3<&0\n"
                             "\"$@\" \"$0\" </dev/null 3<&- & daemon=$!\n"
                             "setsid sh -c \"read -r _; kill $daemon; $unmount\" <&3 >/dev/null 2>&1 & watcher=$!\n"
                             "wait $daemon\n"
                             "{ kill $watcher; eval \"$unmount\"; } 2>/dev/null";

struct BucketMount {
    Bucket bucket; /* a copy, for the thread */
    Arena arena;
    Strings argv;
    const char *program, *path;
    int input[2];
    pthread_t thread;
    atomic_bool has_ended;
    Buffer line, last_line; /* of the log. They are the thread's until it has ended */
};

static int read_log(void *context, const void *data, size_t size)
{
    BucketMount *mount = context;
    for (const char *at = data; size; at++, size--) {
        if (*at != '\n') {
            buffer_add(&mount->line, at, 1);
            continue;
        }
        buffer_free(&mount->last_line);
        mount->last_line = mount->line;
        mount->line = (Buffer){0};
    }
    return 0;
}

static void *serve(void *context)
{
    BucketMount *mount = context;
    SandboxError ignored;
    rclone_spawn(&mount->bucket, mount->argv.items, mount->input[0], (SandboxSink){read_log, mount, -1}, &ignored);
    mount->has_ended = true;
    return NULL;
}

/* Unlike stat(), this always asks the daemon. */
static bool is_mounted(const BucketMount *mount)
{
    struct stat outer, inner;
    AUTO_FD int fd = open(mount->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && fstat(fd, &inner) == 0 && stat(mount->bucket.directory, &outer) == 0 &&
           outer.st_dev != inner.st_dev;
}

static int await_mount(BucketMount *mount, SandboxError *error)
{
    int64_t deadline = deadline_after(START_MS);
    while (!is_mounted(mount)) {
        if (mount->has_ended)
            return cordon_fail(error, CORDON_E_IO, 0, "%s ended: %.500s", mount->program,
                               buffer_text(&mount->last_line));
        if (clock_us() > deadline)
            return cordon_fail(error, CORDON_E_IO, ETIMEDOUT, "wait for %s", mount->program);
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
    arena_free(&mount->arena);
    free(mount);
}

BucketMount *mount_start(const Bucket *bucket, const char *point, const char *const *argv, SandboxError *error)
{
    BucketMount *mount = malloc(sizeof *mount);
    if (!mount) {
        fail_memory(error);
        return NULL;
    }
    *mount = (BucketMount){.bucket = *bucket, .program = path_last_part(argv[0]), .input = {-1, -1}};
    mount->path = path_join(&mount->arena, bucket->directory, point);
    strings_extend(&mount->arena, &mount->argv, (const char *const[]){"sh", "-c", script, point, NULL});
    strings_extend(&mount->arena, &mount->argv, argv);
    if (mount->arena.failed || system_socket_pair(mount->input) < 0 || thread_start(&mount->thread, serve, mount) < 0) {
        cordon_fail(error, CORDON_E_SETUP, errno, "start %s", mount->program);
        free_mount(mount);
        return NULL;
    }
    if (await_mount(mount, error) == 0)
        return mount;
    mount_end(mount);
    return NULL;
}

void mount_end(BucketMount *mount)
{
    if (!mount)
        return;
    io_hang_up(&mount->input[1]);
    pthread_join(mount->thread, NULL);
    free_mount(mount);
}

int bucket_mount_read_only(Arena *arena, Bucket *bucket, SandboxError *error)
{
    /* Root's sandboxes have a uid of their own. Other users of the host are kept out by the directory above. */
    const char *others = geteuid() == 0 ? "--allow-other" : "--allow-other=false";
    const char *argv[] = {bucket->rclone,
                          "mount",
                          "--read-only",
                          "--dir-cache-time=5s",
                          "--umask=022",
                          others,
                          rclone_remote(arena, bucket),
                          NULL};
    bucket->mount = mount_start(bucket, "files", argv, error);
    return bucket->mount ? 0 : -1;
}

static int check_mount(const BucketMount *mount, SandboxError *error)
{
    /* The second test is for a kill that the shell has yet to notice. */
    if (mount && (mount->has_ended || !is_mounted(mount)))
        return cordon_fail(error, CORDON_E_LOST, 0, "%s ended while the bucket was in use", mount->program);
    return 0;
}

int bucket_check_mounts(const Bucket *bucket, SandboxError *error)
{
    if (check_mount(bucket->mount, error) < 0)
        return -1;
    return check_mount(bucket->overlay, error);
}
