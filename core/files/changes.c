/* Change detection. Walks come in one order, so a second walk is merged against the first as it goes.
 *
 * Of an overlay only the upper layer is walked. What it has come to cover is then looked up in the directory beneath.
 */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "files/script.h"
#include "files/workspace.h"
#include "sandbox/result.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>

enum { USUAL_TICK_NS = 10000000 };

typedef struct Known {
    const char *path;
    uint64_t stamp, size;
    uint64_t time_and_mode;
    uint32_t type; /* 0 for a path that could not be read */
} Known;

struct SandboxBaseline {
    Arena arena;
    Buffer known; /* of Known */
    int64_t newest_ns;
    Strings masks; /* of an overlay */
    Strings directories;
};

DEFINE_SCOPE(baseline, SandboxBaseline *, cordon_baseline_free)

static const StandIn *overlay_of(const Sandbox *sandbox)
{
    const StandIn *stand_in = workspace_of(sandbox)->stand_in;
    if (stand_in && stand_in->upper.fd >= 0)
        return stand_in;
    return NULL;
}

static uint64_t time_and_mode(const Item *item)
{
    return stamp_mix(stamp_mix(0, (uint64_t)item->entry.modified_ns), item->entry.mode);
}

static int scan_tree(const FileTree *tree, Take take, void *context, SandboxError *error)
{
    Walk walk = {.take = take, .context = context, .levels = ALL_LEVELS, .stamps = true, .whole = true};
    return route_of(tree)->walk(tree, "", &walk, error);
}

static int scan(Sandbox *sandbox, Take take, void *context, SandboxError *error)
{
    const StandIn *overlay = overlay_of(sandbox);
    const FileTree *tree = &workspace_of(sandbox)->tree;
    if (overlay)
        tree = &overlay->upper;
    return scan_tree(tree, take, context, error);
}

/* To a wrapper, a scan that the caller asks for is a listing of the workspace. */
static int announce_scan(const Sandbox *sandbox, SandboxError *error)
{
    ResolvedPath top = file_tree_top(&workspace_of(sandbox)->tree);
    return files_announce("list", &top, NULL, error);
}

static bool is_tracked(const Item *item)
{
    return item->unreadable || item->entry.type == CORDON_FILE || item->entry.type == CORDON_LINK;
}

static int remember(void *context, Item *item, SandboxError *error)
{
    SandboxBaseline *baseline = context;
    if (item->entry.type == CORDON_DIRECTORY)
        strings_add(&baseline->arena, &baseline->directories, arena_text(&baseline->arena, item->below));
    if (!is_tracked(item))
        return CORDON_CONTINUE;
    Known known = {.path = arena_text(&baseline->arena, item->below),
                   .stamp = item->stamp,
                   .size = item->entry.size,
                   .time_and_mode = time_and_mode(item),
                   .type = item->unreadable ? 0 : item->entry.type};
    buffer_add(&baseline->known, &known, sizeof known);
    baseline->newest_ns = MAX(baseline->newest_ns, item->changed_ns);
    if (baseline->arena.failed || baseline->known.failed)
        return fail_memory(error);
    return CORDON_CONTINUE;
}

/* File times move in ticks. A file that changed in this tick could change again and keep its time. */
static void wait_for_next_tick(const SandboxBaseline *baseline, bool remote)
{
    struct timespec tick = {.tv_nsec = USUAL_TICK_NS};
#ifdef CLOCK_REALTIME_COARSE
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
#endif
    int64_t grain = tick.tv_nsec;
    int64_t age = 0; /* another machine's clock says nothing about it */
    if (!remote) {
        age = item_now_ns() - baseline->newest_ns;
        /* The file system seems to keep whole seconds. */
        if (baseline->newest_ns % BILLION == 0)
            grain += BILLION;
    }
    if (!baseline->known.size || age < 0 || age >= grain)
        return;
    struct timespec left = {(grain - age) / BILLION, (grain - age) % BILLION};
    (void)RETRY(nanosleep(&left, &left));
}

static SandboxBaseline *take_baseline(Sandbox *sandbox, SandboxError *error)
{
    AUTO(baseline_scope) SandboxBaseline *baseline = calloc(1, sizeof *baseline);
    if (!baseline) {
        fail_memory(error);
        return NULL;
    }
    if (scan(sandbox, remember, baseline, error) < 0)
        return NULL;
    const StandIn *overlay = overlay_of(sandbox);
    if (overlay && stand_in_masks(overlay, &baseline->arena, &baseline->masks, error) < 0)
        return NULL;
    wait_for_next_tick(baseline, workspace_of(sandbox)->tree.fd < 0);
    return TAKE(baseline);
}

SandboxBaseline *changes_baseline_of(const FileTree *tree, SandboxError *error)
{
    AUTO(baseline_scope) SandboxBaseline *baseline = calloc(1, sizeof *baseline);
    if (!baseline) {
        fail_memory(error);
        return NULL;
    }
    if (scan_tree(tree, remember, baseline, error) < 0)
        return NULL;
    wait_for_next_tick(baseline, false);
    return TAKE(baseline);
}

int cordon_baseline_take(Sandbox *sandbox, SandboxBaseline **baseline, SandboxError *error)
{
    *baseline = NULL;
    if (announce_scan(sandbox, error) < 0)
        return -1;
    *baseline = take_baseline(sandbox, error);
    if (!*baseline)
        return -1;
    return 0;
}

void cordon_baseline_free(SandboxBaseline *baseline)
{
    if (!baseline)
        return;
    arena_free(&baseline->arena);
    buffer_free(&baseline->known);
    free(baseline);
}

typedef struct Comparison {
    const Known *next;
    size_t left;
    Arena *arena;
    LIST(SandboxChange) changes;
    Strings unreadable; /* since the baseline */
    Strings to_compare; /* in a dry run: modified, but with the same size, time and mode */
    bool is_dry_run;
    const char *const *next_directory; /* of the baseline's; or NULL */
    Strings new_directories;
} Comparison;

static void record(Comparison *comparison, const char *path, uint64_t size, uint32_t kind, uint32_t type)
{
    SandboxChange change = {arena_text(comparison->arena, path), size, kind, type};
    LIST_ADD(comparison->arena, &comparison->changes, change);
}

/* What the baseline has before `path`, or before the end, is gone. */
static void pass_deleted(Comparison *comparison, const char *path)
{
    while (comparison->left && (!path || path_compare(comparison->next->path, path) < 0)) {
        const Known *gone = comparison->next++;
        comparison->left--;
        if (gone->type)
            record(comparison, gone->path, 0, CORDON_DELETED, gone->type);
    }
}

static void note_directory(Comparison *comparison, const char *path)
{
    const char *const *next = comparison->next_directory;
    while (next && *next && path_compare(*next, path) < 0)
        next++;
    comparison->next_directory = next;
    if (!next || !text_equal(*next, path))
        strings_add(comparison->arena, &comparison->new_directories, arena_text(comparison->arena, path));
}

static int compare(void *context, Item *item, SandboxError *error)
{
    Comparison *comparison = context;
    if (item->entry.type == CORDON_DIRECTORY)
        note_directory(comparison, item->below);
    if (!is_tracked(item))
        return CORDON_CONTINUE;
    const char *path = item->below;
    const Known *old = NULL;
    if (!comparison->left || strcmp(comparison->next->path, path) != 0)
        pass_deleted(comparison, path);
    if (comparison->left && strcmp(comparison->next->path, path) == 0) {
        old = comparison->next++;
        comparison->left--;
    }
    if (item->unreadable) {
        if (!old || old->type)
            strings_add(comparison->arena, &comparison->unreadable, arena_text(comparison->arena, path));
        for (; comparison->left && plain_below(comparison->next->path, path); comparison->left--)
            comparison->next++;
    } else if (!old || old->stamp != item->stamp || old->size != item->entry.size || old->type != item->entry.type) {
        record(comparison, path, item->entry.size, old ? CORDON_MODIFIED : CORDON_ADDED, item->entry.type);
        if (comparison->is_dry_run && old && old->size == item->entry.size && old->time_and_mode == time_and_mode(item))
            strings_add(comparison->arena, &comparison->to_compare, arena_text(comparison->arena, path));
    }
    if (arena_check(comparison->arena, error) < 0)
        return -1;
    return CORDON_CONTINUE;
}

/* A baseline of an overlay, and what the directory has where the overlay did not yet cover it then. */
typedef struct Completion {
    SandboxBaseline *whole;
    const char *const *mask; /* the next of the baseline's; or NULL */
} Completion;

static int remember_beneath(void *context, Item *item, SandboxError *error)
{
    Completion *completion = context;
    for (; completion->mask && *completion->mask && path_compare(*completion->mask, item->below) <= 0;
         completion->mask++)
        if (plain_below(item->below, *completion->mask))
            return CORDON_SKIP;
    return remember(completion->whole, item, error);
}

static int compare_known(const void *a, const void *b)
{
    return path_compare(((const Known *)a)->path, ((const Known *)b)->path);
}

static SandboxBaseline *complete(const StandIn *stand_in, const SandboxBaseline *baseline, SandboxError *error)
{
    AUTO(baseline_scope) SandboxBaseline *whole = calloc(1, sizeof *whole);
    Completion completion = {whole, baseline->masks.items};
    if (whole)
        buffer_add(&whole->known, buffer_text(&baseline->known), baseline->known.size);
    if (!whole || whole->known.failed) {
        fail_memory(error);
        return NULL;
    }
    if (stand_in_masks(stand_in, &whole->arena, &whole->masks, error) < 0 ||
        direct_pick(&stand_in->original, &whole->masks,
                    &(Walk){remember_beneath, &completion, ALL_LEVELS, .stamps = true}, error) < 0)
        return NULL;
    if (whole->known.size)
        qsort(whole->known.data, whole->known.size / sizeof(Known), sizeof(Known), compare_known);
    return TAKE(whole);
}

/* An overlay copies a file up as soon as it is opened for writing. A copy is judged alike, to give the same list. */
static void drop_unchanged(Sandbox *sandbox, Comparison *comparison)
{
    const Workspace *workspace = workspace_of(sandbox);
    Strings same =
        stand_in_unchanged(workspace->stand_in, comparison->arena, &workspace->tree, &comparison->to_compare);
    size_t kept = 0;
    strings_sort(&same);
    for (size_t i = 0; i < comparison->changes.count; i++) {
        SandboxChange change = comparison->changes.items[i];
        if (!strings_sorted_contain(&same, change.path))
            comparison->changes.items[kept++] = change;
    }
    comparison->changes.count = kept;
}

static int find_changes(Sandbox *sandbox, const SandboxBaseline *baseline, Comparison *comparison, SandboxError *error)
{
    AUTO(baseline_scope) SandboxBaseline *whole = NULL;
    if (overlay_of(sandbox)) {
        whole = complete(overlay_of(sandbox), baseline, error);
        if (!whole)
            return -1;
        baseline = whole;
    }
    comparison->is_dry_run = workspace_of(sandbox)->stand_in != NULL;
    comparison->next = (const Known *)(const void *)baseline->known.data;
    comparison->left = baseline->known.size / sizeof(Known);
    if (scan(sandbox, compare, comparison, error) < 0)
        return -1;
    pass_deleted(comparison, NULL);
    if (comparison->to_compare.count)
        drop_unchanged(sandbox, comparison);
    return arena_check(comparison->arena, error);
}

static int visit_changes(const Comparison *comparison, ChangeVisit visit, void *context, SandboxError *error)
{
    for (size_t i = 0; i < comparison->changes.count; i++)
        if (visit(context, &comparison->changes.items[i]) == CORDON_STOP)
            return 0;
    if (comparison->unreadable.count)
        return file_fail(error, EACCES, "look for changes in", comparison->unreadable.items[0]);
    return 0;
}

int cordon_changes(Sandbox *sandbox, const SandboxBaseline *baseline, ChangeVisit visit, void *context,
                   SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Comparison comparison = {.arena = &arena};
    if (announce_scan(sandbox, error) < 0 || find_changes(sandbox, baseline, &comparison, error) < 0)
        return -1;
    return visit_changes(&comparison, visit, context, error);
}

int changes_in_tree(const FileTree *tree, const SandboxBaseline *baseline, ChangeVisit visit, void *context,
                    SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Comparison comparison = {.next = (const Known *)(const void *)baseline->known.data,
                             .left = baseline->known.size / sizeof(Known),
                             .arena = &arena};
    if (scan_tree(tree, compare, &comparison, error) < 0)
        return -1;
    pass_deleted(&comparison, NULL);
    if (arena_check(&arena, error) < 0)
        return -1;
    return visit_changes(&comparison, visit, context, error);
}

/* On the tar route, a scan cannot enter what a command closed to itself. Where the files are about to go, a changed
 * mode is a smaller loss than all of them. */
static void open_up(const FileTree *tree)
{
    static const char body[] = "exec find . -type d ! -perm -500 -exec chmod u+rx {} \\; "
                               "-o -type f ! -perm -400 -exec chmod u+r {} \\;";
    AUTO_SCRIPT Script script = SCRIPT_NONE;
    if (script_start(&script, tree, body, NULL, SCRIPT_NO_PIPE, NULL) == 0)
        script_finish(&script, 0, "open up", ".", NULL);
}

static int find_changes_after(Sandbox *sandbox, const SandboxRequest *request, const SandboxBaseline *baseline,
                              Comparison *comparison, SandboxError *error)
{
    const FileTree *tree = &workspace_of(sandbox)->tree;
    const Comparison fresh = {.arena = comparison->arena, .next_directory = baseline->directories.items};
    *comparison = fresh;
    if (find_changes(sandbox, baseline, comparison, error) == 0)
        return 0;
    if (error->os_error != EACCES || !request->last || tree->fd >= 0 || !tree->ours)
        return -1;
    open_up(tree);
    *comparison = fresh;
    return find_changes(sandbox, baseline, comparison, error);
}

int changes_around(const Execution *execution, const SandboxRequest *request, SandboxResult **made, SandboxError *error)
{
    Sandbox *sandbox = execution->sandbox;
    static const SandboxChange none;
    const uint64_t needed = CORDON_CAN_STATE | CORDON_CAN_ARGV;
    if (workspace_of(sandbox)->tree.fd < 0 && (sandbox->facts.abilities & needed) != needed)
        return execution_continue(execution, request, made, error);
    SandboxError cause;
    AUTO(baseline_scope) SandboxBaseline *baseline = take_baseline(sandbox, &cause);
    if (execution_continue(execution, request, made, error) < 0)
        return -1;
    SandboxResult *result = *made;
    Comparison comparison = {.arena = &((Result *)result)->arena};
    if (!baseline || find_changes_after(sandbox, request, baseline, &comparison, &cause) < 0) {
        ((Result *)result)->changes_error = arena_text(comparison.arena, cause.message);
        cordon_result_deny(result, "file", "changes", "they are unknown: %s", cause.message);
        return 0;
    }
    EACH_STRING(path, comparison.unreadable.items)
        cordon_result_deny(result, "file", **path ? *path : ".", "cannot be read, so the changes in it are unknown");
    ((Result *)result)->new_directories = comparison.new_directories;
    result->changes = comparison.changes.count ? comparison.changes.items : &none;
    result->change_count = comparison.changes.count;
    return 0;
}
