/* The stage that shows buckets, and sees every write through to them. bucket.h has the plan. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "features/bucket.h"
#include "files/workspace.h"
#include "state/manifest.h"

enum { EXIT_FAILED = 125 };

typedef struct BucketsState {
    Buckets buckets;
    bool is_chosen;
    size_t ready; /* how many have their files */
    pthread_mutex_t syncing;
    SandboxError failure; /* the last that a caller was given */
} BucketsState;

static BucketsState *state_of(const Sandbox *sandbox)
{
    return stage_state(sandbox, &buckets_stage);
}

static int fail_for(const Bucket *bucket, SandboxError *error)
{
    return cordon_fail_within(error, "the bucket '%.200s'", bucket->url);
}

static int plan(Sandbox *sandbox, SandboxError *error)
{
    (void)error;
    state_of(sandbox)->syncing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return 0;
}

static bool can_stack(const Sandbox *sandbox)
{
    return geteuid() == 0 || (sandbox->facts.abilities & CORDON_CAN_LAYERS);
}

/* Not in `plan`, which comes before the manifest is read. */
static int fit(Sandbox *sandbox, SandboxError *error)
{
    BucketsState *state = state_of(sandbox);
    if (!state->is_chosen && buckets_choose(sandbox, &state->buckets, error) < 0)
        return -1;
    state->is_chosen = true;
    const char *dry_run = cordon_config_text(sandbox->config, "dry_run");
    bool holds_writes =
        cJSON_IsTrue(config_value(sandbox->config, "review")) || (dry_run && !text_equal(dry_run, "off"));
    for (size_t i = 0; i < state->buckets.count; i++) {
        const Bucket *bucket = &state->buckets.items[i];
        if (bucket->is_writable && holds_writes)
            return cordon_fail(error, CORDON_E_CONFIG, 0,
                               "a review or a dry run cannot hold back writes to '%.300s'; drop its :rw", bucket->url);
        if (!(sandbox->facts.abilities & CORDON_CAN_MOUNTS))
            return cordon_fail(error, CORDON_E_REFUSED, 0, "the %s backend cannot show a bucket",
                               sandbox->backend.plugin.name);
        /* An earlier attempt may have mounted it. */
        bool is_mount = bucket->mount || text_equal(json_text(bucket->entry, "way"), "mount");
        if (bucket->is_writable && is_mount && !can_stack(sandbox))
            return cordon_fail(error, CORDON_E_REFUSED, 0, "the %s backend can only copy a writable bucket",
                               sandbox->backend.plugin.name);
    }
    return 0;
}

static int make_directories(Arena *arena, Bucket *bucket, SandboxError *error)
{
    const char *pattern = path_xdg(arena, "XDG_STATE_HOME", ".local/state", "cordon/buckets/XXXXXX");
    if (!pattern)
        return cordon_fail(error, CORDON_E_SETUP, 0, "there is no home for its files; set XDG_STATE_HOME");
    AUTO_FREE char *made = strdup(pattern);
    if (!made || tree_make_parents(AT_FDCWD, made, 0700) < 0 || !mkdtemp(made))
        return file_fail(error, errno, "make", pattern);
    bucket->directory = path_real(arena, made);
    if (!bucket->directory)
        return file_fail(error, errno, "find", made);
    bucket->files = path_join(arena, bucket->directory, "files");
    if (mkdir(bucket->files, 0755) < 0)
        return file_fail(error, errno, "make", bucket->files);
    return 0;
}

static void end_mounts(Bucket *bucket)
{
    mount_end(TAKE(bucket->overlay));
    mount_end(TAKE(bucket->mount));
}

/* Should a mount still be there, removing the tree would walk the bucket. rmdir() then fails, and nothing goes. */
static void remove_directories(const Bucket *bucket)
{
    AUTO_ARENA Arena arena = {0};
    const char *points[] = {path_join(&arena, bucket->directory, "files"),
                            path_join(&arena, bucket->directory, BUCKET_LOWER), NULL};
    EACH_STRING(point, points)
        if (!bucket->is_copy && rmdir(*point) < 0 && errno != ENOENT)
            return;
    tree_remove(AT_FDCWD, bucket->directory);
}

/* A small writable one is as quick to copy, and is then a directory like any other. */
static bool suits_mount(const Sandbox *sandbox, const Bucket *bucket)
{
    if (text_equal(json_text(bucket->entry, "way"), "copy") || access("/dev/fuse", R_OK | W_OK) < 0)
        return false;
    return !bucket->is_writable || (can_stack(sandbox) && !bucket_is_small(bucket));
}

static int start_mounts(Arena *arena, Bucket *bucket, const char *date, SandboxError *error)
{
    if (bucket->is_writable)
        return bucket_mount_overlay(arena, bucket, date, error);
    return bucket_mount_read_only(arena, bucket, error);
}

static int bring(Sandbox *sandbox, Bucket *bucket, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    if (rclone_find(sandbox, bucket, error) < 0 || make_directories(arena, bucket, error) < 0)
        return -1;
    bool must_mount = text_equal(json_text(bucket->entry, "way"), "mount");
    if (must_mount || suits_mount(sandbox, bucket)) {
        /* A mount succeeds with a wrong key, and with no such bucket. */
        const char *date;
        if (rclone_check(arena, bucket, &date, error) < 0)
            return -1;
        if (start_mounts(arena, bucket, date, error) == 0)
            return 0;
        end_mounts(bucket);
        if (must_mount)
            return cordon_fail_within(error, "mount it");
        /* A copy gets a directory on which nothing was ever mounted. */
        remove_directories(bucket);
        if (make_directories(arena, bucket, error) < 0)
            return -1;
    }
    bucket->is_copy = true;
    return bucket_copy_in(sandbox, bucket, error);
}

static uint32_t access_of(const Bucket *bucket)
{
    return bucket->is_writable ? CORDON_WRITE : CORDON_READ;
}

static int fetch(Sandbox *sandbox, SandboxError *error)
{
    BucketsState *state = state_of(sandbox);
    Spec *spec = &sandbox->spec;
    /* An earlier attempt may have brought them. Its placements last, and its rules do not. */
    for (; state->ready < state->buckets.count; state->ready++) {
        Bucket *bucket = &state->buckets.items[state->ready];
        if (bring(sandbox, bucket, error) < 0)
            return fail_for(bucket, error);
        LIST_ADD(&spec->arena, &spec->placements, (Placement){bucket->files, bucket->at, access_of(bucket)});
    }
    for (size_t i = 0; i < state->buckets.count; i++) {
        const Bucket *bucket = &state->buckets.items[i];
        grants_insert(spec, (SandboxPath){bucket->files, bucket->files, access_of(bucket), bucket->flags});
    }
    return arena_check(&spec->arena, error);
}

/* A bucket within the workspace is no part of a snapshot, or of a named sandbox's files. */
static int leave_out_of_saves(Sandbox *sandbox, SandboxError *error)
{
    const Buckets *buckets = &state_of(sandbox)->buckets;
    Workspace *workspace = workspace_of(sandbox);
    Arena *arena = &sandbox->spec.arena;
    for (size_t i = 0; workspace->tree.ours && i < buckets->count; i++) {
        const char *at = buckets->items[i].at;
        const char *below = plain_below(path_join(arena, sandbox->facts.workspace, at), sandbox->facts.workspace);
        if (below && *at != '~')
            strings_add(arena, &workspace->ephemeral, below);
    }
    return arena_check(arena, error);
}

static int sync_bucket(Bucket *bucket, SandboxError *error)
{
    if (!bucket->baseline) {
        if (bucket_check_mounts(bucket, error) < 0)
            return fail_for(bucket, error);
        return 0;
    }
    /* What has been written is sent even if a daemon has ended. */
    if (bucket_copy_back(bucket, error) == 0 && bucket_check_mounts(bucket, error) == 0)
        return 0;
    return cordon_fail_within(error, "the bucket '%.200s' may lack some writes, which are kept in '%.200s'",
                              bucket->url, bucket->written);
}

/* One bucket's failure does not hold up the others. */
static int save(Sandbox *sandbox, SandboxError *error)
{
    BucketsState *state = state_of(sandbox);
    if (!state->buckets.count)
        return 0;
    HOLD(&state->syncing);
    int status = 0;
    for (size_t i = 0; i < state->buckets.count; i++)
        if (sync_bucket(&state->buckets.items[i], &state->failure) < 0)
            status = file_pass_error(error, &state->failure);
    return status;
}

/* The command has run, so its output is kept, and only its status tells of a write that has not arrived. */
static int execute(const Execution *execution, const SandboxRequest *request, SandboxResult **result,
                   SandboxError *error)
{
    if (execution_continue(execution, request, result, error) < 0)
        return -1;
    SandboxError failure;
    if (save(execution->sandbox, &failure) < 0) {
        cordon_result_deny(*result, "file", "bucket", "%s", failure.message);
        if ((*result)->exit_code == 0)
            (*result)->exit_code = EXIT_FAILED;
    }
    return 0;
}

/* Nothing runs inside any more, so this also sends what background processes wrote. */
static void release(Sandbox *sandbox)
{
    BucketsState *state = state_of(sandbox);
    for (size_t i = 0; i < state->buckets.count; i++) {
        Bucket *bucket = &state->buckets.items[i];
        SandboxError error;
        bool is_kept = bucket->baseline && sync_bucket(bucket, &error) < 0;
        if (is_kept && !strstr(state->failure.message, bucket->directory))
            cordon_config_report(sandbox->config, error.message);
        end_mounts(bucket);
        if (bucket->directory && !is_kept)
            remove_directories(bucket);
        cordon_baseline_free(bucket->baseline);
        arena_free(&bucket->arena);
    }
}

const Stage buckets_stage = {.state_size = sizeof(BucketsState),
                             .plan = plan,
                             .fit = fit,
                             .fetch = fetch,
                             .open = leave_out_of_saves,
                             .execute = execute,
                             .save = save,
                             .release = release};
