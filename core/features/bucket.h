/* Buckets. rclone runs on the host, with the keys, and the sandbox gets only a directory: a FUSE mount, or a copy whose
 * changes are sent back. Each bucket has a directory in Cordon's state:
 *
 *   files    what the sandbox sees
 *   cache    for a mount: what rclone has yet to upload
 *   outbox   for a copy: the changed files, out of the sandbox's reach while rclone reads them
 *
 * It is removed only once every write is in the bucket. */
#ifndef CORDON_FEATURES_BUCKET_H
#define CORDON_FEATURES_BUCKET_H

#include "base/thread.h"
#include "features/features.h"

#include <cordon/files.h>

typedef struct BucketMount BucketMount;

typedef struct Bucket {
    const cJSON *entry; /* the operator's, with the endpoint and the keys */
    const char *url;    /* s3://BUCKET[/PREFIX] */
    const char *at;
    bool is_writable;

    const char *rclone;
    const char *const *env;
    const char *directory, *files;
    bool is_copy;
    BucketMount *mount;        /* or NULL */
    SandboxBaseline *baseline; /* of a writable copy: what the bucket has */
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
/* Fails with the last line of rclone's log. */
int rclone_fail(const char *log, SandboxError *error);
/* As rclone_spawn(), where any status but 0 is a failure. */
int rclone_run(const Bucket *bucket, const char *const *argv, SandboxError *error);

/* bucket-copy.c */
int bucket_copy_in(const Sandbox *sandbox, Bucket *bucket, SandboxError *error);
int bucket_copy_back(Bucket *bucket, SandboxError *error);

/* bucket-mount.c */
int bucket_mount(Bucket *bucket, SandboxError *error);
/* Waits for the uploads. A file that is still open for writing is a failure only at the end. */
int bucket_await_uploads(const Bucket *bucket, bool is_end, SandboxError *error);
void bucket_unmount(Bucket *bucket);

#endif
