/* The stage of a dry run or a review: commands work on stand-ins for the workspace and each writable grant. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "process/scratch.h"
#include "sandbox/result.h"
#include "state/compare.h"
#include "state/copies.h"
#include "state/review.h"
#include "state/state.h"

#define GUARDS_PATHS (CORDON_ENFORCES_HOST_PATHS | CORDON_ENFORCES_PROTECTED_PATHS)

enum { LONGEST_MOUNT_TABLE = 64 << 20, MOUNT_POINT_FIELD = 4 };

/* From the best to the one that every backend can take. */
typedef enum DryWay {
    DRY_OVERLAY,     /* the backend keeps the writes in a layer of its own. Renames differ, so only if asked for */
    DRY_HOST_COPY,   /* a copy on the host, under the same rules, and at the same path where there are mounts */
    DRY_PRIVATE_COPY /* a copy in the backend's private workspace */
} DryWay;

typedef struct DryRun {
    StandIn stand_in;
    DryWay way;      /* of the attempt under way */
    DryWay next_way; /* the best that the next attempt may take */
    bool is_review;
    Review review;
    Scratch scratch;   /* a dry run's place for copies */
    PathRules planned; /* the rules before they were moved to the copies */
    Strings spared;    /* the paths of the host that have stand-ins */
    const char *place; /* whose Nth entry is the copy of the Nth of them, once those are made */
} DryRun;

/* NULL unless this is a dry run or a review. */
static DryRun *dry_run_of(const Sandbox *sandbox)
{
    DryRun *dry = stage_state(sandbox, &dry_run_stage);
    if (!dry->stand_in.original.root)
        return NULL;
    return dry;
}

static int plan(Sandbox *sandbox, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    const char *directory = spec->abi.workspace;
    if (!spec->abi.dry_run)
        return 0;
    bool is_review = cJSON_IsTrue(config_value(sandbox->config, "review"));
    const char *way = cordon_config_text(sandbox->config, "dry_run");
    if (is_review && way && !text_equal(way, "off"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "--review keeps what --dry-run drops; give only one of them");
    if (!directory)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "%s needs --workspace DIR, the directory to spare",
                           is_review ? "--review" : "--dry-run");
    if (!is_review && config_value(sandbox->config, "name"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "a dry run keeps nothing; drop --name or --dry-run");
    /* It is mounted entry by entry, from the host's own, so no stand-in would cover it. */
    if (text_equal(directory, "/etc"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "a dry run cannot cover /etc; name a directory within it");
    int fd = open(directory, OPEN_SEARCH | O_NOFOLLOW);
    if (fd < 0)
        return file_fail(error, errno, "open", directory);
    DryRun *dry = stage_state(sandbox, &dry_run_stage);
    *dry = (DryRun){.stand_in.original = file_tree_on_host(directory, fd),
                    .is_review = is_review,
                    .review.mark = -1,
                    .scratch = {.lock = -1, .workspace = -1}};
    dry->stand_in.original.goes_in = true;
    return 0;
}

static bool holds_mount(const char *directory)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_BUFFER Buffer table = {0};
    AUTO_BUFFER Buffer start = {0};
    /* The table spells white space and backslashes in octal. */
    for (const char *c = directory; *c; c++) {
        if (strchr(" \t\n\\", *c))
            buffer_format(&start, "\\%03o", (unsigned char)*c);
        else
            buffer_add(&start, c, 1);
    }
    buffer_add_text(&start, "/");
    if (io_read_file(AT_FDCWD, "/proc/self/mountinfo", &table, LONGEST_MOUNT_TABLE) < 0 || start.failed)
        return true;
    if (!strstr(buffer_text(&table), start.data))
        return false;
    Strings lines = strings_split(&arena, table.data, "\n");
    EACH_STRING(line, lines.items) {
        Strings fields = strings_split(&arena, *line, " ");
        if (fields.count > MOUNT_POINT_FIELD && text_after(fields.items[MOUNT_POINT_FIELD], start.data))
            return true;
    }
    return arena.failed;
}

/* An overlay shows no mount beneath it, and copies up only what belongs to the sandbox's one user and group. It
 * takes the place of a writable mount. */
static bool suits_overlay(const Sandbox *sandbox, const DryRun *dry)
{
    const FileTree *original = &dry->stand_in.original;
    if (!text_equal(cordon_config_text(sandbox->config, "dry_run"), "overlay") || dry->spared.count > 1)
        return false;
    if (!text_equal(dry->spared.items[0], original->root))
        return false;
    if (!(sandbox->facts.abilities & CORDON_CAN_OVERLAY) || !grants_writable(&sandbox->spec, original->root))
        return false;
    struct stat status;
    if (fstat(original->fd, &status) < 0)
        return false;
    if (geteuid() != 0 && (status.st_uid != geteuid() || status.st_gid != getegid()))
        return false;
    return !holds_mount(original->root);
}

static int make_copies(Sandbox *sandbox, DryRun *dry, SandboxError *error)
{
    if (dry->is_review) {
        dry->place = review_begin(sandbox, &dry->review, &dry->spared, error);
        if (!dry->place)
            return -1;
        return 0;
    }
    if (scratch_open(&dry->scratch, error) < 0 ||
        copies_make(&sandbox->spec, &dry->spared, dry->scratch.path, error) < 0)
        return cordon_fail_within(error, "copy for the dry run");
    dry->place = dry->scratch.path;
    return 0;
}

/* Without mounts, only the workspace can be put elsewhere: commands find any other grant by its path. */
static int check_only_workspace(const Sandbox *sandbox, const DryRun *dry, SandboxError *error)
{
    EACH_STRING(path, dry->spared.items)
        if (!text_equal(*path, dry->stand_in.original.root))
            return cordon_fail(error, CORDON_E_REFUSED, 0,
                               "the %s backend cannot put a copy in the place of '%s', so it would be written for real",
                               sandbox->backend.plugin.name, *path);
    return 0;
}

/* A copy at another path would leave the directory itself in sight of a wider grant. */
static int check_wider_grants(const Spec *spec, const char *directory, SandboxError *error)
{
    for (size_t i = 0; i < spec->paths.count; i++) {
        const SandboxPath *rule = &spec->paths.items[i];
        if (!(rule->flags & CORDON_PATH_ALIAS) && !path_within(rule->source, directory) &&
            path_within(directory, rule->source))
            return cordon_fail(error, CORDON_E_REFUSED, 0,
                               "a dry run here works on a copy elsewhere, and the grant of '%s' would still show '%s'",
                               rule->source, directory);
    }
    return 0;
}

static int use_host_copy(Sandbox *sandbox, DryRun *dry, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    const char *directory = dry->stand_in.original.root;
    bool same_path = sandbox->facts.abilities & CORDON_CAN_MOUNTS;
    if (!same_path && (check_wider_grants(spec, directory, error) < 0 || check_only_workspace(sandbox, dry, error) < 0))
        return -1;
    /* An earlier attempt may have made them. */
    if (!dry->place && make_copies(sandbox, dry, error) < 0)
        return -1;
    for (size_t i = 0; i < dry->spared.count; i++) {
        const char *copy = arena_format(&spec->arena, "%s/%zu", dry->place, i);
        grants_move_to_copy(spec, dry->spared.items[i], copy, same_path ? dry->spared.items[i] : copy);
        if (!same_path)
            spec->abi.workspace = copy;
    }
    return 0;
}

/* What the rules that are left ask of the backend. */
static uint64_t needed_for_paths(Spec *spec)
{
    uint64_t needs = 0;
    for (size_t i = 0; i < spec->paths.count; i++) {
        const SandboxPath *rule = &spec->paths.items[i];
        if (rule->flags & (CORDON_PATH_ALIAS | CORDON_PATH_TOOLCHAIN))
            continue;
        if (rule->access == CORDON_HIDE)
            needs |= CORDON_ENFORCES_PROTECTED_PATHS;
        else if (rule->access == CORDON_READ && grants_writable(spec, path_parent(&spec->arena, rule->source)))
            needs |= GUARDS_PATHS;
        else
            needs |= CORDON_ENFORCES_HOST_PATHS;
    }
    return needs;
}

/* The rules within the directory are dropped: the host never runs this copy, and what is hidden is not in it. */
static int use_private_copy(Sandbox *sandbox, const DryRun *dry, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    const char *directory = dry->stand_in.original.root;
    for (size_t i = 0; i < spec->paths.count; i++) {
        const SandboxPath *rule = &spec->paths.items[i];
        if (!rule->flags && rule->access == CORDON_READ && path_within(rule->source, directory))
            return cordon_fail(error, CORDON_E_REFUSED, 0,
                               "the %s backend cannot keep a part of a dry run's copy read-only; drop that --read",
                               sandbox->backend.plugin.name);
    }
    if (check_wider_grants(spec, directory, error) < 0 || check_only_workspace(sandbox, dry, error) < 0)
        return -1;
    spec->abi.workspace = NULL;
    grants_move_to_copy(spec, directory, NULL, NULL);
    uint64_t needless = GUARDS_PATHS & ~needed_for_paths(spec);
    spec->abi.needs &= ~needless;
    spec->abi.asked &= ~needless;
    return 0;
}

static DryWay best_way(const Sandbox *sandbox, const DryRun *dry)
{
    /* Only a copy on the host outlasts a kill. */
    if (dry->is_review)
        return DRY_HOST_COPY;
    if (dry->next_way == DRY_OVERLAY && suits_overlay(sandbox, dry))
        return DRY_OVERLAY;
    if (dry->next_way != DRY_PRIVATE_COPY && (sandbox->facts.guarantees & GUARDS_PATHS) == GUARDS_PATHS)
        return DRY_HOST_COPY;
    return DRY_PRIVATE_COPY;
}

/* A private copy may yet do without the host's paths, so those guarantees wait for the usual check. */
static int check_other_guarantees(const Sandbox *sandbox, const DryRun *dry, SandboxError *error)
{
    SandboxFacts facts = sandbox->facts;
    if (dry->way == DRY_PRIVATE_COPY)
        facts.guarantees |= GUARDS_PATHS;
    return spec_check(&sandbox->spec, &facts, sandbox->backend.plugin.name, error);
}

static int fit(Sandbox *sandbox, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    DryRun *dry = dry_run_of(sandbox);
    if (!dry)
        return 0;
    dry->stand_in.original.rules = (FileRules){0};
    workspace_add_rules(spec, &dry->stand_in.original);
    dry->planned = spec->paths;
    dry->spared = copies_needed(spec);
    if (spec->arena.failed)
        return fail_memory(error);
    dry->way = best_way(sandbox, dry);
    dry->next_way = DRY_OVERLAY; /* for another backend */
    if (dry->way == DRY_OVERLAY) {
        spec->abi.dry_run = CORDON_DRY_OVERLAY;
        return 0;
    }
    /* Copying is slow, so a backend that is going to be refused is refused first. */
    if (check_other_guarantees(sandbox, dry, error) < 0)
        return -1;
    if (dry->way == DRY_HOST_COPY && use_host_copy(sandbox, dry, error) < 0)
        return -1;
    if (dry->way == DRY_PRIVATE_COPY && use_private_copy(sandbox, dry, error) < 0)
        return -1;
    if (spec->arena.failed)
        return fail_memory(error);
    return layers_probe(sandbox, false, error);
}

static bool fall_back(Sandbox *sandbox, const SandboxError *error)
{
    DryRun *dry = dry_run_of(sandbox);
    if (!dry || dry->is_review || dry->way == DRY_PRIVATE_COPY || build_cache_has_failed(sandbox, error))
        return false;
    bool overlay_failed = dry->way == DRY_OVERLAY && error->code == CORDON_E_SETUP;
    if (!overlay_failed && error->code != CORDON_E_REFUSED)
        return false;
    dry->next_way = dry->way + 1;
    return true;
}

/* Git on the host never sees what is made in the stand-in. */
static void drop_git_watches(Spec *spec, const char *directory)
{
    size_t kept = 0;
    for (size_t i = 0; i < spec->git_watches.count; i++)
        if (!path_within(spec->git_watches.items[i].path, directory))
            spec->git_watches.items[kept++] = spec->git_watches.items[i];
    spec->git_watches.count = kept;
}

/* Fills a private copy, and gives the workspace the directory's rules. */
static int open_stand_in(Sandbox *sandbox, SandboxError *error)
{
    DryRun *dry = dry_run_of(sandbox);
    Workspace *workspace = workspace_of(sandbox);
    if (!dry)
        return 0;
    if (dry->way == DRY_OVERLAY && sandbox->facts.overlay_fd < 0)
        return cordon_fail(error, CORDON_E_PLUGIN, 0, "the %s backend gave no `overlay_fd`",
                           sandbox->backend.plugin.name);
    if (dry->way == DRY_PRIVATE_COPY) {
        ResolvedPath top = file_tree_top(&workspace->tree);
        ResolvedPath original = file_tree_top(&dry->stand_in.original);
        if (sandbox_require(sandbox, CORDON_CAN_STATE, "make a dry run", error) < 0)
            return -1;
        if (copies_fill(&original, &top, error) < 0)
            return cordon_fail_within(error, "copy for the dry run");
    }
    EACH_STRING(path, dry->spared.items)
        drop_git_watches(&sandbox->spec, *path);
    workspace->tree.rules = dry->stand_in.original.rules;
    workspace->tree.ours = false;
    dry->stand_in.upper = workspace->tree;
    dry->stand_in.upper.fd = -1;
    if (dry->way == DRY_OVERLAY)
        dry->stand_in.upper.fd = (int)sandbox->facts.overlay_fd;
    workspace->stand_in = &dry->stand_in;
    return 0;
}

/* The workspace's stage has listed the changes within that. Those to another grant get absolute paths. */
static int add_changes_beyond(const DryRun *dry, size_t position, Result *result, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const char *path = dry->spared.items[position];
    ResolvedPath original = copies_open_original(&arena, &dry->planned, path);
    AUTO_FD int parent = original.tree.fd;
    ResolvedPath copy = {file_tree_on_host(dry->place, dry->scratch.lock), arena_format(&arena, "%zu", position)};
    copy.tree.ours = true;
    Differences differences = {0};
    if (parent < 0)
        return file_fail(error, errno, "open", path);
    if (trees_compare(&arena, &original, &copy, INT64_MAX, &differences, error) < 0)
        return -1;
    LIST(SandboxChange) changes = {0};
    for (size_t i = 0; i < result->abi.change_count; i++)
        LIST_ADD(&result->arena, &changes, result->abi.changes[i]);
    for (size_t i = 0; i < differences.list.count; i++) {
        SandboxChange change = difference_as_change(&differences.list.items[i]);
        change.path = path_join(&result->arena, path, change.path);
        const FileTree *hidden = &original.tree;
        bool is_mount_point = file_tree_access(hidden, plain_below(change.path, hidden->root)) == CORDON_HIDE;
        if (change.kind && !is_mount_point && !path_within(change.path, dry->stand_in.original.root))
            LIST_ADD(&result->arena, &changes, change);
    }
    if (changes.count) {
        result->abi.changes = changes.items;
        result->abi.change_count = changes.count;
    }
    return arena_check(&result->arena, error);
}

static void after_request(Sandbox *sandbox, DryRun *dry, const SandboxRequest *request, SandboxResult *result)
{
    SandboxError cause;
    /* Each look costs two walks, so other requests leave it to the end. */
    if (dry->is_review && (request->last || request->track_changes) &&
        review_update(sandbox, &dry->review, false, &cause) < 0)
        cordon_result_deny(result, "file", "review", "its changes are not yet listed: %s", cause.message);
    if (dry->is_review || !result->changes)
        return;
    for (size_t i = 0; i < dry->spared.count; i++)
        if (!text_equal(dry->spared.items[i], dry->stand_in.original.root) &&
            add_changes_beyond(dry, i, (Result *)result, &cause) < 0)
            cordon_result_deny(result, "file", dry->spared.items[i], "its changes are unknown: %s", cause.message);
}

static int execute(const Execution *execution, const SandboxRequest *request, SandboxResult **result,
                   SandboxError *error)
{
    DryRun *dry = dry_run_of(execution->sandbox);
    if (execution_continue(execution, request, result, error) < 0)
        return -1;
    if (dry)
        after_request(execution->sandbox, dry, request, *result);
    return 0;
}

static void release(Sandbox *sandbox)
{
    DryRun *dry = dry_run_of(sandbox);
    if (!dry)
        return;
    SandboxError cause;
    if (dry->review.mark >= 0 && review_update(sandbox, &dry->review, true, &cause) < 0)
        cordon_config_report(
            sandbox->config,
            arena_format(&sandbox->spec.arena, "end the review: %s; `cordon diff` tries again", cause.message));
    close_fd(&dry->stand_in.original.fd);
    scratch_close(&dry->scratch);
}

const Stage dry_run_report_stage = {.execute = execute};

const Stage dry_run_stage = {.state_size = sizeof(DryRun),
                             .plan = plan,
                             .fit = fit,
                             .fall_back = fall_back,
                             .open = open_stand_in,
                             .release = release};
