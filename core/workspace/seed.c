/* Filling a workspace at open: a snapshot, then a manifest's entries, then the inputs. A named sandbox gets each of
 * them once. Where files were there before, the plan is made first, so that a failure or a kill can be undone. */
#include "util/error.h"
#include "util/path.h"
#include "util/text.h"
#include "workspace/manifest.h"
#include "workspace/snapshot.h"

typedef struct Input {
    const char *source, *name;
} Input;

typedef struct Seeding {
    Sandbox *sandbox;
    Workspace *workspace;
    const Area *area;
    Record *record; /* of a named sandbox with a workspace of its own */
    bool empty;     /* there is nothing to keep */
    bool resumed;   /* the manifest's lasting entries were made before */
    Arena arena;
    LIST(ManifestEntry) entries;
    LIST(Input) inputs;
    Strings hidden, made;
    SandboxError *error;
} Seeding;

static void seeding_end(Seeding *seeding)
{
    arena_free(&seeding->arena);
}

/* Adds the path, unless the last one holds it. */
static void add_top(Arena *arena, Strings *paths, const char *path)
{
    if (!paths->count || !plain_below(path, paths->items[paths->count - 1]))
        strings_add(arena, paths, arena_text(arena, path));
}

/* Returns 1 if the path is free, and notes what making it will add; 0 if it is taken; or -1. */
static int claim(Seeding *seeding, const char **path)
{
    Spot spot;
    if (seeding->empty)
        return 1;
    if (area_locate(&seeding->arena, seeding->area, *path, false, &spot, seeding->error) < 0)
        return -1;
    if (spot.entry.type)
        return 0;
    size_t start = spot.present + (spot.present > 0);
    *path = spot.path;
    add_top(&seeding->arena, &seeding->made,
            arena_bytes(&seeding->arena, spot.path, start + strcspn(spot.path + start, "/")));
    return area_check_writable(seeding->area, spot.path, false, seeding->error) < 0 ? -1 : 1;
}

static int entry_failed(const Seeding *seeding, const char *path)
{
    return cordon_fail_within(seeding->error, "%s: entry '%.400s'", seeding->workspace->manifest->file,
                              *path ? path : ".");
}

static int plan_entries(Seeding *seeding)
{
    const Manifest *manifest = seeding->workspace->manifest;
    for (size_t i = 0; manifest && i < manifest->entries.count; i++) {
        ManifestEntry entry = manifest->entries.items[i];
        int wanted = entry.ephemeral || !seeding->resumed ? claim(seeding, &entry.path) : 0;
        if (wanted < 0)
            return entry_failed(seeding, entry.path);
        if (wanted)
            LIST_ADD(&seeding->arena, &seeding->entries, entry);
        if (wanted && entry.ephemeral)
            add_top(&seeding->sandbox->spec.arena, &seeding->workspace->ephemeral, entry.path);
    }
    return 0;
}

static int plan_input(Seeding *seeding, const char *source, Strings *names)
{
    Arena *arena = &seeding->arena;
    const char *name = direct_leaf(source), *real = text_equal(name, "..") ? path_real(arena, source) : NULL;
    name = real ? direct_leaf(real) : name;
    if (strings_contain(names->items, name))
        return cordon_fail(seeding->error, CORDON_E_CONFIG, 0, "another input is also named '%s'", name);
    strings_add(arena, names, name);
    int wanted = seeding->record && strings_contain(seeding->record->inputs.items, name) ? 0 : claim(seeding, &name);
    if (wanted < 0)
        return -1;
    /* Into the user's own directory, it copies as `cp` would. */
    if (wanted || !seeding->area->ours)
        LIST_ADD(arena, &seeding->inputs, (Input){source, name});
    else
        progress_say(seeding->sandbox->config, arena_format(arena, "--in %s: the sandbox has had it already%s", name,
                                                            seeding->record ? "; `cordon cp` replaces it" : ""));
    return 0;
}

static int plan_inputs(Seeding *seeding)
{
    Strings sources = json_strings(&seeding->arena, config_value(seeding->sandbox->config, "inputs")), names = {0},
            seen = {0};
    EACH_STRING(source, sources.items) {
        if (!strings_contain(seen.items, *source) && plan_input(seeding, *source, &names) < 0)
            return cordon_fail_within(seeding->error, "--in '%s'", *source);
        strings_add(&seeding->arena, &seen, *source);
    }
    return 0;
}

static int copy_local(Seeding *seeding, const ManifestEntry *entry)
{
    AUTO(host_spot_close) HostSpot host = HOST_SPOT_NONE;
    Spot target;
    if (host_source(&host, seeding->sandbox, &seeding->hidden, entry->text, seeding->error) < 0)
        return -1;
    if (!text_equal(path_join(&host.arena, host.spot.area.root, host.spot.path), entry->text))
        return cordon_fail(seeding->error, CORDON_E_DENIED, 0, "'%s' became a link after it was checked", entry->text);
    if (area_locate(&host.arena, seeding->area, entry->path, false, &target, seeding->error) < 0)
        return -1;
    return area_copy(&host.spot, &target, (WriteStyle){0}, seeding->error);
}

/* A run of files and directories shares one writer, which on the tar route is one command. Returns how many. */
static ssize_t write_run(Seeding *seeding, const ManifestEntry *first)
{
    Spot top = area_top(seeding->area);
    AUTO(writer_scope)
    Writer *writer = route_of(&top.area)->open_writer(&top, (WriteStyle){.fresh_times = true}, seeding->error);
    const ManifestEntry *entry = first, *end = seeding->entries.items + seeding->entries.count;
    for (; writer && entry < end && (entry->kind == ENTRY_FILE || entry->kind == ENTRY_DIRECTORY); entry++) {
        Item item = entry->kind == ENTRY_FILE ? item_from_memory(entry->text, entry->size, entry->mode)
                                              : (Item){.entry = {.type = CORDON_DIRECTORY, .mode = USUAL_MODE}};
        item.below = item.entry.path = entry->path;
        if (writer->take(writer, &item, seeding->error) < 0)
            return entry_failed(seeding, entry->path);
    }
    return !writer || writer->finish(writer, seeding->error) < 0 ? entry_failed(seeding, first->path) : entry - first;
}

static int make_entries(Seeding *seeding)
{
    LIST(SandboxEntry) modes = {0};
    const ManifestEntry *entries = seeding->entries.items;
    for (ssize_t done = 0, count; (size_t)done < seeding->entries.count; done += count) {
        const ManifestEntry *entry = &entries[done];
        count = 1;
        if (entry->kind == ENTRY_FILE || entry->kind == ENTRY_DIRECTORY)
            count = write_run(seeding, entry);
        else if ((entry->kind == ENTRY_GIT ? clone_repository(seeding->area, entry, seeding->error)
                                           : copy_local(seeding, entry)) < 0)
            count = entry_failed(seeding, entry->path);
        if (count < 0)
            return -1;
    }
    for (size_t i = 0; i < seeding->entries.count; i++)
        if (entries[i].kind != ENTRY_FILE && (entries[i].kind != ENTRY_DIRECTORY || entries[i].mode != USUAL_MODE))
            LIST_ADD(&seeding->arena, &modes,
                     (SandboxEntry){entries[i].path, .mode = entries[i].mode | (*entries[i].path ? 0 : 0700)});
    if (seeding->arena.failed)
        return fail_memory(seeding->error);
    return modes.count ? route_of(seeding->area)->set_modes(seeding->area, modes.items, modes.count, seeding->error)
                       : 0;
}

static int make_all(Seeding *seeding)
{
    SHOW_PROGRESS("copying in");
    if (make_entries(seeding) < 0 || accounts_apply(seeding->sandbox, seeding->error) < 0)
        return -1;
    for (size_t i = 0; i < seeding->inputs.count; i++) {
        const Input *input = &seeding->inputs.items[i];
        if (copy_in(seeding->area, &seeding->hidden, input->source, input->name, seeding->error) < 0)
            return cordon_fail_within(seeding->error, "--in");
    }
    return 0;
}

static Strings keep(Arena *arena, Strings list, const Strings *more)
{
    EACH_STRING(text, more->items)
        strings_add(arena, &list, arena_text(arena, *text));
    return list;
}

static int note_seeds(Seeding *seeding)
{
    Store *store = &seeding->workspace->store;
    Record *record = seeding->record;
    bool in_place = seeding->sandbox->spec.abi.store;
    bool news = !store->exists || seeding->entries.count || seeding->inputs.count;
    if (record) {
        news |= !record->has_manifest && seeding->workspace->manifest;
        record->has_manifest |= seeding->resumed || seeding->workspace->manifest;
        record->ephemeral = in_place ? keep(&store->arena, (Strings){0}, &seeding->workspace->ephemeral) : (Strings){0};
        for (size_t i = 0; i < seeding->inputs.count; i++)
            strings_add(&store->arena, &record->inputs, arena_text(&store->arena, seeding->inputs.items[i].name));
    }
    /* Files that are copied get their record with the next save. */
    seeding->sandbox->unsaved = news;
    return in_place && news ? store_commit(store, seeding->error) : 0;
}

static int read_snapshot(Seeding *seeding)
{
    const SandboxConfig *config = seeding->sandbox->config;
    const char *file = config_text(config, "snapshot");
    Store *store = &seeding->workspace->store;
    if (file && !seeding->empty)
        progress_say(config,
                     "--snapshot fills only a new sandbox; `cordon snapshot restore` replaces this one's files");
    if (!file || !seeding->empty)
        return 0;
    seeding->empty = false;
    seeding->resumed = true;
    return snapshot_read(config, file, seeding->area, &store->arena, &store->record.description, seeding->error);
}

int seed_workspace(Sandbox *sandbox, SandboxError *error)
{
    Workspace *workspace = sandbox->workspace;
    Store *store = &workspace->store;
    bool ours = workspace->area.ours;
    AUTO(seeding_end)
    Seeding seeding = {sandbox,
                       workspace,
                       &workspace->area,
                       store->name && ours ? &store->record : NULL,
                       ours && !store->exists,
                       ours && store->record.has_manifest,
                       .error = error};
    if (read_snapshot(&seeding) < 0 || plan_entries(&seeding) < 0 || plan_inputs(&seeding) < 0)
        return -1;
    if (seeding.entries.count || seeding.inputs.count)
        seeding.hidden = workspace_hidden(&seeding.arena, sandbox);
    if (seeding.arena.failed || sandbox->spec.arena.failed)
        return fail_memory(error);
    if (seeding.record && store->exists && sandbox->spec.abi.store && seeding.made.count) {
        seeding.record->ephemeral = keep(&store->arena, (Strings){0}, &seeding.made);
        if (store_commit(store, error) < 0)
            return -1;
    }
    if (make_all(&seeding) == 0)
        return store->name ? note_seeds(&seeding) : 0;
    if (!ours)
        area_remove_all(seeding.area, &seeding.made, NULL);
    return -1;
}
