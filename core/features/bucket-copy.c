/* Copying a bucket in, and sending changes back. Only what the sandbox changed is sent, so the objects that others add
 * or change meanwhile stay as they are. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "features/bucket.h"
#include "files/workspace.h"

#include <inttypes.h>

DEFINE_SCOPE(baseline, SandboxBaseline *, cordon_baseline_free)

typedef struct Changes {
    Arena *arena;
    Strings written, deleted;
    const char *link; /* the first, since a bucket can hold none */
} Changes;

static int open_tree(const char *path, FileTree *tree, SandboxError *error)
{
    int fd = open(path, OPEN_SEARCH);
    if (fd < 0)
        return file_fail(error, errno, "open", path);
    *tree = file_tree_on_host(path, fd);
    return fd;
}

/* Up to 1,000 objects and 64 MiB. The listing stops there. One that fails counts as small, and the copy says why. */
bool bucket_is_small(const Bucket *bucket)
{
    static const char script[] = "\"$0\" lsf -R --files-only --format s \"$1\" | "
                                 "{ count=0 total=0; while read -r size; do "
                                 "[ $((count += 1)) -le 1000 ] && [ $((total += size)) -le $((64 << 20)) ] || exit 1; "
                                 "done; }";
    AUTO_ARENA Arena arena = {0};
    const char *argv[] = {"sh", "-c", script, bucket->rclone, rclone_remote(&arena, bucket), NULL};
    return rclone_run(bucket, argv, &(SandboxError){0}) == 0;
}

int bucket_watch(Bucket *bucket, const char *directory, SandboxError *error)
{
    FileTree files;
    AUTO_FD int fd = open_tree(directory, &files, error);
    if (fd < 0)
        return -1;
    bucket->written = directory;
    bucket->baseline = changes_baseline_of(&files, error);
    return bucket->baseline ? 0 : -1;
}

int bucket_copy_in(const Sandbox *sandbox, Bucket *bucket, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    int64_t most = cordon_config_amount(sandbox->config, "archives.max_extracted");
    const char *limit = most > 0 ? arena_format(&arena, "%" PRId64 "B", most) : "off";
    const char *argv[] = {bucket->rclone, "copy", "--max-transfer", limit, rclone_remote(&arena, bucket),
                          "files",        NULL};
    if (arena_check(&arena, error) < 0 || rclone_run(bucket, argv, error) < 0)
        return cordon_fail_within(error, "copy it in, up to archives.max_extracted");
    if (!bucket->is_writable)
        return 0;
    return bucket_watch(bucket, bucket->files, error);
}

static int sort_change(void *context, const SandboxChange *change)
{
    Changes *changes = context;
    if (change->kind == CORDON_DELETED)
        strings_add(changes->arena, &changes->deleted, arena_text(changes->arena, change->path));
    else if (change->type == CORDON_FILE)
        strings_add(changes->arena, &changes->written, arena_text(changes->arena, change->path));
    else if (!changes->link)
        changes->link = arena_text(changes->arena, change->path);
    return CORDON_CONTINUE;
}

/* It starts empty each time. */
static int open_outbox(Arena *arena, const Bucket *bucket, FileTree *outbox, SandboxError *error)
{
    const char *path = path_join(arena, bucket->directory, "outbox");
    *outbox = file_tree_on_host(path, -1);
    if (tree_remove(AT_FDCWD, path) < 0 || mkdir(path, 0700) < 0)
        return file_fail(error, errno, "make", path);
    return open_tree(path, outbox, error);
}

/* rclone never reads `files`: code that still runs could swap a name there for a link to a file of the host's. */
static int upload(const Bucket *bucket, const FileTree *files, const Changes *changes, SandboxError *error)
{
    FileTree outbox;
    AUTO_FD int fd = open_outbox(changes->arena, bucket, &outbox, error);
    if (fd < 0)
        return -1;
    ResolvedPath top = file_tree_top(&outbox);
    AUTO(writer_scope) Writer *writer = direct_open_writer(&top, (WriteStyle){0}, error);
    if (!writer)
        return -1;
    Walk walk = {writer->take, writer, .contents = true, .whole = true};
    if (direct_pick(files, &changes->written, &walk, error) < 0 || writer->finish(writer, error) < 0)
        return -1;
    const char *argv[] = {
        bucket->rclone, "copy", "--no-check-dest", "outbox", rclone_remote(changes->arena, bucket), NULL};
    int status = rclone_run(bucket, argv, error);
    tree_remove(AT_FDCWD, outbox.root);
    return status;
}

/* rclone has its own spelling for odd names in a list, so it makes the list itself, from empty files of those names. */
static int delete_objects(const Bucket *bucket, const Changes *changes, SandboxError *error)
{
    static const char script[] = "\"$0\" lsf -R --files-only outbox >deleted && "
                                 "exec \"$0\" delete --no-traverse --files-from-raw deleted \"$1\"";
    FileTree outbox;
    AUTO_FD int fd = open_outbox(changes->arena, bucket, &outbox, error);
    if (fd < 0)
        return -1;
    EACH_STRING(path, changes->deleted.items) {
        const char *name = bucket->is_copy ? *path : overlay_spell(changes->arena, *path);
        if (tree_make_file(fd, name, "", 0, 0600) < 0 && errno != EEXIST)
            return file_fail(error, errno, "list the deletion of", *path);
    }
    const char *argv[] = {"sh", "-c", script, bucket->rclone, rclone_remote(changes->arena, bucket), NULL};
    return rclone_run(bucket, argv, error);
}

/* Deletions come last, so that a file which was renamed is never in neither place. */
static int send_changes(Bucket *bucket, const FileTree *files, Changes *changes, SandboxError *error)
{
    if (changes_in_tree(files, bucket->baseline, sort_change, changes, error) < 0)
        return -1;
    if (arena_check(changes->arena, error) < 0)
        return -1;
    if (changes->written.count && upload(bucket, files, changes, error) < 0)
        return -1;
    if (changes->link)
        return cordon_fail(error, CORDON_E_INVALID, 0, "'%.300s' is a link, which a bucket cannot hold", changes->link);
    if (!bucket->is_copy && overlay_find_removed(changes->arena, bucket, files, &changes->deleted, error) < 0)
        return -1;
    if (!changes->deleted.count)
        return 0;
    if (delete_objects(bucket, changes, error) < 0)
        return -1;
    if (!bucket->is_copy)
        overlay_note_deleted(bucket, &changes->deleted);
    return 0;
}

int bucket_copy_back(Bucket *bucket, SandboxError *error)
{
    FileTree files;
    AUTO_FD int fd = open_tree(bucket->written, &files, error);
    if (fd < 0)
        return -1;
    /* First, so that what changes during the upload is sent the next time. */
    AUTO(baseline_scope) SandboxBaseline *next = changes_baseline_of(&files, error);
    if (!next)
        return -1;
    AUTO_ARENA Arena arena = {0};
    Changes changes = {.arena = &arena};
    if (send_changes(bucket, &files, &changes, error) < 0)
        return -1;
    cordon_baseline_free(bucket->baseline);
    bucket->baseline = TAKE(next);
    return 0;
}
