/* Buckets. rclone runs on the host, with the keys, and the sandbox gets only a directory: a copy, rclone's read-only
 * mount, or an overlay on that mount. Writes always land in a plain directory, whose changes Cordon sends. rclone's own
 * writable mount is never used: it reports no failed upload, and loses renames and removals that come before one.
 * fuse-overlayfs is not used either: it brings back a file that was replaced by a rename, and then removed.
 *
 * Each bucket has a directory in Cordon's state:
 *
 *   files    what the sandbox sees
 *   layers   for an overlay: rclone's mount, the upper layer and its work directory
 *   outbox   the changed files, out of the sandbox's reach while rclone reads them
 *
 * It is removed only once every write is in the bucket. */
#ifndef CORDON_FEATURES_BUCKET_H
#define CORDON_FEATURES_BUCKET_H

#include "base/thread.h"
#include "features/features.h"
#include "files/file-tree.h"

#define BUCKET_LOWER "layers/lower"

typedef struct BucketMount BucketMount;

typedef struct Bucket {
    const cJSON *entry; /* the operator's, with the endpoint and the keys */
    const char *url;    /* s3://BUCKET[/PREFIX] */
    const char *at;
    bool is_writable;

    const char *rclone;
    const char *const *env;
    const char *directory, *files;
    uint32_t flags; /* of the rule that shows `files` */
    bool is_copy;
    BucketMount *mount, *overlay; /* or NULL */

    /* Of a writable one. */
    const char *written;       /* the directory in which writes land */
    SandboxBaseline *baseline; /* of that directory, when it was last sent */
    Arena arena;               /* for `gone` */
    Strings gone;              /* the overlay's lower files whose objects have been deleted, sorted */
} Bucket;

typedef LIST(Bucket) Buckets;

extern const Stage buckets_stage;

/* bucket-keys.c */
extern const Key bucket_keys[];
/* Those that the config and the manifest show. */
int buckets_choose(Sandbox *sandbox, Buckets *buckets, SandboxError *error);

/* bucket-rclone.c */
int rclone_find(Sandbox *sandbox, Bucket *bucket, SandboxError *error);
const char *rclone_remote(Arena *arena, const Bucket *bucket);
const char *rclone_endpoint(const cJSON *entry); /* NULL for Amazon's own */
/* Runs a program to its end, in the bucket's directory and with rclone's variables. Gives its status, or -1. */
int rclone_spawn(const Bucket *bucket, const char *const *argv, int input_fd, SandboxSink log, SandboxError *error);
/* As rclone_spawn(), where any status but 0 is a failure. */
int rclone_run(const Bucket *bucket, const char *const *argv, SandboxError *error);
/* Fails unless the bucket can be listed. Gives the service's own time, as HTTP spells it; or NULL. */
int rclone_check(Arena *arena, const Bucket *bucket, const char **date, SandboxError *error);

/* bucket-copy.c */
bool bucket_is_small(const Bucket *bucket);
int bucket_copy_in(const Sandbox *sandbox, Bucket *bucket, SandboxError *error);
/* From now on, bucket_copy_back() sends what changes in this directory. */
int bucket_watch(Bucket *bucket, const char *directory, SandboxError *error);
int bucket_copy_back(Bucket *bucket, SandboxError *error);

/* bucket-mount.c */
/* Runs a FUSE daemon, which mounts on `point` in the bucket's directory. The point is its last argument. */
BucketMount *mount_start(const Bucket *bucket, const char *point, const char *const *argv, SandboxError *error);
void mount_end(BucketMount *mount); /* accepts NULL */
int bucket_mount_read_only(Arena *arena, Bucket *bucket, SandboxError *error);
/* Fails if a daemon has ended. */
int bucket_check_mounts(const Bucket *bucket, SandboxError *error);

/* bucket-overlay.c */
int bucket_mount_overlay(Arena *arena, Bucket *bucket, const char *date, SandboxError *error);
/* Adds to `deleted` each file of the lower layer that the sandbox has removed, unless it is already gone. */
int overlay_find_removed(Arena *arena, const Bucket *bucket, const FileTree *upper, Strings *deleted,
                         SandboxError *error);
void overlay_note_deleted(Bucket *bucket, const Strings *deleted);
/* A name as rclone's mount shows it, which has no control characters. */
const char *overlay_spell(Arena *arena, const char *path);

#endif
