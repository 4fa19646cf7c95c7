/* Filling a workspace at open: a snapshot, then a manifest's entries, then the inputs. A named sandbox gets each of
 * them once, and an input again when it changes. Where files were there before, the plan is made first, so that a
 * failure or a kill can be undone. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "state/ephemeral.h"
#include "state/inputs.h"
#include "state/manifest.h"
#include "state/snapshot.h"

typedef struct Input {
    const char *source, *name;
} Input;

typedef struct SeedState {
    Manifest manifest;
    Ephemeral ephemeral;
} SeedState;

typedef struct Seeding {
    Sandbox *sandbox;
    Workspace *workspace;
    Store *store;
    const Manifest *manifest;
    const FileTree *tree;
    Record *record; /* of a named sandbox with a workspace of its own */
    bool empty;     /* there is nothing to keep */
    bool resumed;   /* the manifest's lasting entries were made before */
    Arena arena;
    LIST(ManifestEntry) entries;
    LIST(Input) inputs;
    LIST(InputRecord) had; /* what the record is to say of inputs, once all is made */
    Strings stale;         /* untouched copies of inputs that have changed */
    Strings hidden;        /* the host's paths that no copy may bring in */
    Strings made;          /* the topmost of the paths that seeding adds, to remove if it fails */
    SandboxError *error;
} Seeding;

static void seeding_end(Seeding *seeding)
{
    arena_free(&seeding->arena);
}

/* Adds the path, unless it lies below the last one in the list. */
static void add_top(Arena *arena, Strings *paths, const char *path)
{
    if (!paths->count || !plain_below(path, paths->items[paths->count - 1]))
        strings_add(arena, paths, arena_text(arena, path));
}

/* Returns 1 if the path is free, and notes what making it will add; 0 if it is taken; or -1. */
static int claim(Seeding *seeding, const char **path)
{
    ResolvedPath resolved;
    if (seeding->empty)
        return 1;
    if (file_tree_locate(&seeding->arena, seeding->tree, *path, false, &resolved, seeding->error) < 0)
        return -1;
    if (resolved.entry.type)
        return 0;
    /* The first part of the path that does not exist yet is the top of what will be made. */
    size_t start = resolved.present;
    if (start > 0)
        start++;
    size_t top_size = start + strcspn(resolved.path + start, "/");
    add_top(&seeding->arena, &seeding->made, arena_bytes(&seeding->arena, resolved.path, top_size));
    *path = resolved.path;
    if (file_tree_check_writable(seeding->tree, resolved.path, false, seeding->error) < 0)
        return -1;
    return 1;
}

static int entry_failed(const Seeding *seeding, const char *path)
{
    return cordon_fail_within(seeding->error, "%s: entry '%.400s'", seeding->manifest->file, *path ? path : ".");
}

static int plan_entries(Seeding *seeding)
{
    const Manifest *manifest = seeding->manifest;
    for (size_t i = 0; i < manifest->entries.count; i++) {
        ManifestEntry entry = manifest->entries.items[i];
        if (seeding->resumed && !entry.ephemeral)
            continue;
        int wanted = claim(seeding, &entry.path);
        if (wanted < 0)
            return entry_failed(seeding, entry.path);
        if (!wanted)
            continue;
        LIST_ADD(&seeding->arena, &seeding->entries, entry);
        if (entry.ephemeral)
            add_top(&seeding->sandbox->spec.arena, &seeding->workspace->ephemeral, entry.path);
    }
    return 0;
}

static int plan_named_input(Seeding *seeding, const char *source, const char *name)
{
    Arena *arena = &seeding->arena;
    InputRecord input;
    int verdict = input_judge(seeding->sandbox, source, name, &input, seeding->error);
    if (verdict < 0)
        return -1;
    if (verdict != INPUT_UNCHANGED)
        LIST_ADD(arena, &seeding->had, input);
    if (verdict == INPUT_EQUAL)
        return 0;
    if (verdict == INPUT_UNCHANGED) {
        cordon_config_report(
            seeding->sandbox->config,
            arena_format(arena, "--in %s: the sandbox keeps its copy; `cordon cp` would write over it", name));
        return 0;
    }
    if (verdict == INPUT_REFRESH) {
        /* After a kill midway, the next run then brings it as new. */
        input_forget(seeding->store, name);
        strings_add(arena, &seeding->stale, name);
        strings_add(arena, &seeding->made, name);
    } else if (claim(seeding, &name) < 0) {
        return -1;
    }
    LIST_ADD(arena, &seeding->inputs, (Input){source, name});
    return 0;
}

static int plan_input(Seeding *seeding, const char *source, Strings *names)
{
    Arena *arena = &seeding->arena;
    const char *name = direct_leaf(source);
    if (text_equal(name, "..")) {
        const char *real = path_real(arena, source);
        if (real)
            name = direct_leaf(real);
    }
    if (strings_contain(names->items, name))
        return cordon_fail(seeding->error, CORDON_E_CONFIG, 0, "another input is also named '%s'", name);
    strings_add(arena, names, name);
    if (seeding->record)
        return plan_named_input(seeding, source, name);
    int wanted = claim(seeding, &name);
    if (wanted < 0)
        return -1;
    /* Into the user's own directory, it copies as `cp` would. */
    if (wanted || !seeding->tree->ours)
        LIST_ADD(arena, &seeding->inputs, (Input){source, name});
    else
        cordon_config_report(seeding->sandbox->config,
                             arena_format(arena, "--in %s: the sandbox has had it already", name));
    return 0;
}

static int plan_inputs(Seeding *seeding)
{
    Strings sources = json_strings(&seeding->arena, config_value(seeding->sandbox->config, "inputs"));
    Strings names = {0};
    Strings seen = {0};
    EACH_STRING(source, sources.items) {
        if (!strings_contain(seen.items, *source) && plan_input(seeding, *source, &names) < 0)
            return cordon_fail_within(seeding->error, "--in '%s'", *source);
        strings_add(&seeding->arena, &seen, *source);
    }
    return 0;
}

static int copy_local(Seeding *seeding, const ManifestEntry *entry)
{
    AUTO(host_path_close) HostPath host = HOST_PATH_NONE;
    ResolvedPath target;
    if (host_source(&host, seeding->sandbox, &seeding->hidden, entry->text, seeding->error) < 0)
        return -1;
    if (!text_equal(path_join(&host.arena, host.resolved.tree.root, host.resolved.path), entry->text))
        return cordon_fail(seeding->error, CORDON_E_DENIED, 0, "'%s' became a link after it was checked", entry->text);
    if (file_tree_locate(&host.arena, seeding->tree, entry->path, false, &target, seeding->error) < 0)
        return -1;
    return file_tree_copy(&host.resolved, &target, (WriteStyle){0}, seeding->error);
}

static bool is_inline(const ManifestEntry *entry)
{
    return entry->kind == ENTRY_FILE || entry->kind == ENTRY_DIRECTORY;
}

/* Consecutive inline entries share one writer, which on the tar route is one command. Returns how many, or -1. */
static ssize_t write_inline(Seeding *seeding, const ManifestEntry *first)
{
    ResolvedPath top = file_tree_top(seeding->tree);
    AUTO(writer_scope)
    Writer *writer = route_of(&top.tree)->open_writer(&top, (WriteStyle){.fresh_times = true}, seeding->error);
    if (!writer)
        return entry_failed(seeding, first->path);
    const ManifestEntry *end = seeding->entries.items + seeding->entries.count;
    const ManifestEntry *entry = first;
    for (; entry < end && is_inline(entry); entry++) {
        Item item = {.entry = {.type = CORDON_DIRECTORY, .mode = USUAL_MODE}};
        if (entry->kind == ENTRY_FILE)
            item = item_from_memory(entry->text, entry->size, entry->mode);
        item.entry.path = entry->path;
        item.below = entry->path;
        if (writer->take(writer, &item, seeding->error) < 0)
            return entry_failed(seeding, entry->path);
    }
    if (writer->finish(writer, seeding->error) < 0)
        return entry_failed(seeding, first->path);
    return entry - first;
}

/* Makes this entry, and perhaps some that follow. Returns how many, or -1. */
static ssize_t make_from(Seeding *seeding, const ManifestEntry *entry)
{
    if (is_inline(entry))
        return write_inline(seeding, entry);
    int status;
    if (entry->kind == ENTRY_GIT)
        status = clone_repository(seeding->tree, entry, seeding->error);
    else
        status = copy_local(seeding, entry);
    if (status < 0)
        return entry_failed(seeding, entry->path);
    return 1;
}

/* Comes last, since a directory's mode may forbid filling it. */
static int set_modes(Seeding *seeding)
{
    LIST(SandboxEntry) modes = {0};
    for (size_t i = 0; i < seeding->entries.count; i++) {
        const ManifestEntry *entry = &seeding->entries.items[i];
        if (entry->kind == ENTRY_FILE || (entry->kind == ENTRY_DIRECTORY && entry->mode == USUAL_MODE))
            continue;
        SandboxEntry change = {.path = entry->path, .mode = entry->mode};
        /* The workspace itself stays open to its owner. */
        if (!*entry->path)
            change.mode |= S_IRWXU;
        LIST_ADD(&seeding->arena, &modes, change);
    }
    if (seeding->arena.failed)
        return fail_memory(seeding->error);
    if (!modes.count)
        return 0;
    return route_of(seeding->tree)->set_modes(seeding->tree, modes.items, modes.count, seeding->error);
}

static int make_entries(Seeding *seeding)
{
    size_t done = 0;
    while (done < seeding->entries.count) {
        ssize_t count = make_from(seeding, &seeding->entries.items[done]);
        if (count < 0)
            return -1;
        done += (size_t)count;
    }
    return set_modes(seeding);
}

/* Copies drop the sticky bit, so a directory that came from a snapshot or a store gets the manifest's again. */
static int restore_sticky_bits(Seeding *seeding)
{
    const Manifest *manifest = seeding->manifest;
    for (size_t i = 0; seeding->resumed && i < manifest->entries.count; i++) {
        const ManifestEntry *entry = &manifest->entries.items[i];
        ResolvedPath found;
        if (!(entry->mode & S_ISVTX) ||
            file_tree_locate(&seeding->arena, seeding->tree, entry->path, false, &found, NULL) < 0)
            continue;
        SandboxEntry change = {.path = found.path, .mode = found.entry.mode | S_ISVTX};
        if (found.entry.type == CORDON_DIRECTORY &&
            route_of(seeding->tree)->set_modes(seeding->tree, &change, 1, seeding->error) < 0)
            return entry_failed(seeding, entry->path);
    }
    return 0;
}

static int make_all(Seeding *seeding)
{
    SHOW_PROGRESS("copying in");
    if (seeding->stale.count && file_tree_remove_all(seeding->tree, &seeding->stale, seeding->error) < 0)
        return -1;
    if (make_entries(seeding) < 0 || restore_sticky_bits(seeding) < 0 ||
        accounts_apply(seeding->sandbox, seeding->error) < 0)
        return -1;
    for (size_t i = 0; i < seeding->inputs.count; i++) {
        const Input *input = &seeding->inputs.items[i];
        if (copy_in(seeding->tree, &seeding->hidden, input->source, input->name, seeding->error) < 0)
            return cordon_fail_within(seeding->error, "--in");
    }
    return 0;
}

/* Notes in a named sandbox's record what it has had, so that the next open does not bring it again. */
static int record_seeds(Seeding *seeding)
{
    Store *store = seeding->store;
    Record *record = seeding->record;
    bool in_place = seeding->sandbox->spec.abi.store;
    bool changed = !store->exists || seeding->entries.count || seeding->had.count;
    if (record) {
        if (seeding->manifest->file && !record->has_manifest)
            changed = true;
        if (seeding->manifest->file || seeding->resumed)
            record->has_manifest = true;
        record->ephemeral = (Strings){0};
        if (in_place)
            record->ephemeral = strings_copy(&store->arena, seeding->workspace->ephemeral.items);
        for (size_t i = 0; i < seeding->had.count; i++)
            input_remember(store, &seeding->had.items[i]);
    }
    /* Files that are copied get their record with the next save. */
    seeding->sandbox->unsaved = changed;
    if (in_place && changed)
        return store_commit(store, seeding->error);
    return 0;
}

static int read_snapshot(Seeding *seeding)
{
    const SandboxConfig *config = seeding->sandbox->config;
    const char *file = cordon_config_text(config, "snapshot");
    Store *store = seeding->store;
    if (!file)
        return 0;
    if (!seeding->empty) {
        cordon_config_report(
            config, "--snapshot fills only a new sandbox; `cordon snapshot restore` replaces this one's files");
        return 0;
    }
    seeding->empty = false;
    seeding->resumed = true;
    return snapshot_read(config, file, seeding->tree, &store->arena, &store->record.description, seeding->error);
}

static Ephemeral *ephemeral_of(const Sandbox *sandbox)
{
    SeedState *state = stage_state(sandbox, &seed_stage);
    return &state->ephemeral;
}

static bool has_ephemeral_entry(const Manifest *manifest)
{
    for (size_t i = 0; i < manifest->entries.count; i++)
        if (manifest->entries.items[i].ephemeral)
            return true;
    return false;
}

static int seed(Sandbox *sandbox, SandboxError *error)
{
    Workspace *workspace = workspace_of(sandbox);
    Store *store = store_of(sandbox);
    bool ours = workspace->tree.ours;
    workspace->tree.groups = accounts_own_groups(sandbox);
    AUTO(seeding_end)
    Seeding seeding = {.sandbox = sandbox,
                       .workspace = workspace,
                       .store = store,
                       .manifest = manifest_of(sandbox),
                       .tree = &workspace->tree,
                       .empty = ours && !store->exists,
                       .resumed = ours && store->record.has_manifest,
                       .error = error};
    if (store->name && ours)
        seeding.record = &store->record;
    Ephemeral *ephemeral = ephemeral_of(sandbox);
    ephemeral_begin(ephemeral, sandbox, has_ephemeral_entry(seeding.manifest));
    if (read_snapshot(&seeding) < 0 || plan_entries(&seeding) < 0 || plan_inputs(&seeding) < 0)
        return -1;
    if (seeding.entries.count || seeding.inputs.count)
        seeding.hidden = workspace_hidden(&seeding.arena, sandbox);
    if (seeding.arena.failed || sandbox->spec.arena.failed)
        return fail_memory(error);
    /* Until all is made, the record calls it ephemeral, so that the store removes it after a failure or a kill. */
    if (seeding.record && store->exists && sandbox->spec.abi.store && seeding.made.count) {
        seeding.record->ephemeral = strings_copy(&store->arena, seeding.made.items);
        if (store_commit(store, error) < 0)
            return -1;
    }
    if (ephemeral_planned(ephemeral, error) < 0 || make_all(&seeding) < 0 || ephemeral_made(ephemeral, error) < 0) {
        if (!ours) {
            file_tree_remove_all(seeding.tree, &seeding.made, NULL);
            ephemeral_end(ephemeral);
        }
        return -1;
    }
    if (store->name)
        return record_seeds(&seeding);
    return 0;
}

Manifest *manifest_of(const Sandbox *sandbox)
{
    SeedState *state = stage_state(sandbox, &seed_stage);
    return &state->manifest;
}

static int plan(Sandbox *sandbox, SandboxError *error)
{
    *ephemeral_of(sandbox) = (Ephemeral)EPHEMERAL_NONE;
    if (sandbox->spec.abi.workspace && config_value(sandbox->config, "snapshot"))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "a snapshot fills an empty workspace; drop --workspace or --snapshot");
    if (config_value(sandbox->config, "manifest"))
        return manifest_load(sandbox, error);
    return 0;
}

/* A private workspace goes as a whole, and a store removes its own. */
static void remove_ephemeral(Sandbox *sandbox)
{
    if (!workspace_of(sandbox)->tree.ours)
        ephemeral_end(ephemeral_of(sandbox));
}

static void release(Sandbox *sandbox)
{
    ephemeral_release(ephemeral_of(sandbox));
}

const Stage seed_stage = {.state_size = sizeof(SeedState),
                          .plan = plan,
                          .fit = manifest_fit_root,
                          .open = seed,
                          .close = remove_ephemeral,
                          .release = release};
