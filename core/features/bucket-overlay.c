/* A writable bucket that is not copied: the kernel's overlay over rclone's read-only mount. Root mounts it on the host.
 * Any other user may do so only in a namespace, so the backend does it.
 *
 * The lower layer never changes: rclone lists each directory once, and reads no object that is newer than the mount.
 * So what a removal hides there is just what the sandbox saw and removed, and never an object that another has added.
 */
#include "base/environment.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "features/bucket.h"
#include "files/workspace.h"

#include <sys/stat.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#define MOUNT_OVERLAY                                                                                                  \
    "mount -t overlay -o lowerdir=" BUCKET_LOWER                                                                       \
    ",upperdir=layers/upper,workdir=layers/work,userxattr,nosuid,nodev overlay"

enum { DELETE = 0x7F, DELETE_SYMBOL = 0x21 };

/* Root's sandboxes have a uid of their own, which may write only what all may. The directory above keeps others out. */
static mode_t mask_of_modes(void)
{
    return geteuid() == 0 ? 0 : 022;
}

static int make_layers(Arena *arena, const Bucket *bucket, SandboxError *error)
{
    static const char *const names[] = {"layers", BUCKET_LOWER, "layers/upper", "layers/work", NULL};
    EACH_STRING(name, names) {
        const char *path = path_join(arena, bucket->directory, *name);
        if (mkdir(path, 0700) < 0 || chmod(path, 0777 & ~mask_of_modes()) < 0)
            return file_fail(error, errno, "make", path);
    }
    return 0;
}

static int mount_lower(Arena *arena, Bucket *bucket, const char *date, SandboxError *error)
{
    if (!date)
        return cordon_fail(error, CORDON_E_IO, 0, "the service's answer has no Date");
    /* Without the header, an object that has grown since it was listed would be read up to its old size. */
    const char *argv[] = {bucket->rclone,
                          "mount",
                          "--read-only",
                          "--dir-cache-time=100000h",
                          "--use-server-modtime",
                          arena_format(arena, "--header=If-Unmodified-Since: %s", date),
                          arena_format(arena, "--umask=%03o", (unsigned)mask_of_modes()),
                          rclone_remote(arena, bucket),
                          NULL};
    if (arena_check(arena, error) < 0)
        return -1;
    bucket->mount = mount_start(bucket, BUCKET_LOWER, argv, error);
    return bucket->mount ? 0 : -1;
}

/* An overlay asks each file for an attribute. rclone 1.60 answers with an I/O error, and no file could be opened. */
static int check_first_file(void *root, Item *item, SandboxError *error)
{
    if (item->entry.type != CORDON_FILE)
        return CORDON_CONTINUE;
#ifdef __linux__
    AUTO_ARENA Arena arena = {0};
    if (getxattr(path_join(&arena, root, item->below), "user.overlay.metacopy", NULL, 0) < 0 && errno == EIO)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0, "this rclone is too old for that; install a current one");
#else
    (void)root, (void)error;
#endif
    return CORDON_STOP;
}

static int check_lower(Arena *arena, const Bucket *bucket, SandboxError *error)
{
    const char *root = path_join(arena, bucket->directory, BUCKET_LOWER);
    AUTO_FD int fd = open(root, OPEN_SEARCH);
    if (fd < 0)
        return file_fail(error, errno, "open", root);
    FileTree lower = file_tree_on_host(root, fd);
    return direct_walk(&lower, "", &(Walk){check_first_file, (void *)root, ALL_LEVELS}, error);
}

static int stack_layers(Bucket *bucket, SandboxError *error)
{
    /* It has no daemon, so a process stands in for one. */
    static const char *const for_root[] = {"sh", "-c", MOUNT_OVERLAY " \"$0\" && exec sleep 99999999", NULL};
    /* Not every file system can hold an upper layer, and a failure in the backend would be too late for a copy. */
    static const char *const trial[] = {"unshare", "-Urm", "sh", "-c", MOUNT_OVERLAY " files", NULL};
    if (geteuid() != 0)
        return rclone_run(bucket, trial, error);
    bucket->overlay = mount_start(bucket, "files", for_root, error);
    return bucket->overlay ? 0 : -1;
}

int bucket_mount_overlay(Arena *arena, Bucket *bucket, const char *date, SandboxError *error)
{
    if (make_layers(arena, bucket, error) < 0 || mount_lower(arena, bucket, date, error) < 0)
        return -1;
    if (check_lower(arena, bucket, error) < 0 || stack_layers(bucket, error) < 0)
        return cordon_fail_within(error, "put an overlay on it");
    if (bucket_watch(bucket, path_join(arena, bucket->directory, "layers/upper"), error) < 0)
        return -1;
    if (!bucket->overlay) {
        bucket->files = path_join(arena, bucket->directory, "layers");
        bucket->flags = CORDON_PATH_STACKED;
    }
    /* The mount shows names in rclone's own spelling, which this is. */
    Strings env = strings_copy(arena, bucket->env);
    environment_add(arena, &env, "RCLONE_LOCAL_ENCODING", "Slash,Del,Ctl,Dot");
    bucket->env = env.items;
    return 0;
}

const char *overlay_spell(Arena *arena, const char *path)
{
    AUTO_BUFFER Buffer spelt = {0};
    for (const unsigned char *at = (const unsigned char *)path; *at; at++) {
        /* Each control character has a symbol, from U+2400 on. */
        if (*at < ' ')
            buffer_format(&spelt, "\xE2\x90%c", 0x80 + *at);
        else if (*at == DELETE)
            buffer_format(&spelt, "\xE2\x90%c", 0x80 + DELETE_SYMBOL);
        else
            buffer_add(&spelt, at, 1);
    }
    arena->failed |= spelt.failed;
    return arena_text(arena, buffer_text(&spelt));
}

typedef struct Search {
    Arena *arena;
    const Bucket *bucket;
    int upper;
    Strings *deleted;
} Search;

static int take_if_removed(void *context, Item *item, SandboxError *error)
{
    Search *search = context;
    if (item->unreadable)
        return file_fail(error, EIO, "list", item->below);
    if (item->entry.type != CORDON_FILE || strings_sorted_contain(&search->bucket->gone, item->below))
        return CORDON_CONTINUE;
    struct stat status;
    if (fstatat(search->upper, item->below, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        if (S_ISREG(status.st_mode))
            return CORDON_CONTINUE;
    } else if (errno != ENOENT && errno != ENOTDIR) {
        return file_fail(error, errno, "look for", item->below);
    }
    strings_add(search->arena, search->deleted, arena_text(search->arena, item->below));
    return CORDON_CONTINUE;
}

int overlay_find_removed(Arena *arena, const Bucket *bucket, const FileTree *upper, Strings *deleted,
                         SandboxError *error)
{
    Strings masks;
    if (stand_in_masks(&(StandIn){.upper = *upper}, arena, &masks, error) < 0)
        return -1;
    const char *root = path_join(arena, bucket->directory, BUCKET_LOWER);
    AUTO_FD int fd = open(root, OPEN_SEARCH);
    /* With no mount, the lower layer would look empty. */
    if (bucket_check_mounts(bucket, error) < 0)
        return -1;
    if (fd < 0)
        return file_fail(error, EIO, "open", root);
    FileTree lower = file_tree_on_host(root, fd);
    Search search = {arena, bucket, upper->fd, deleted};
    if (direct_pick(&lower, &masks, &(Walk){take_if_removed, &search, ALL_LEVELS, .whole = true}, error) < 0)
        return -1;
    return arena_check(arena, error);
}

void overlay_note_deleted(Bucket *bucket, const Strings *deleted)
{
    EACH_STRING(path, deleted->items)
        strings_add(&bucket->arena, &bucket->gone, arena_text(&bucket->arena, *path));
    strings_sort(&bucket->gone);
}
