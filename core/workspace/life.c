/* The workspace from open to close. A named sandbox's files are used in place where the backend can keep a store, and
 * are otherwise copied in at open and out at each save. */
#include "util/error.h"
#include "util/path.h"
#include "util/text.h"
#include "util/thread.h"
#include "workspace/dry-run.h"
#include "workspace/manifest.h"
#include "workspace/script.h"
#include "workspace/snapshot.h"
#include "workspace/workspace.h"

#include <cordon/named.h>

Area workspace_beyond(Sandbox *sandbox, const char *root)
{
    Area area = area_on_host(root, -1);
    area.sandbox = sandbox;
    return area;
}

int workspace_prepare(Sandbox *sandbox, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    Workspace *workspace = sandbox->workspace = arena_alloc(&spec->arena, sizeof *workspace);
    if (!workspace)
        return fail_memory(error);
    *workspace = (Workspace){.store = STORE_NONE, .saving = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < spec->paths.count; i++)
        if (spec->paths.items[i].access == CORDON_HIDE)
            strings_add(&spec->arena, &workspace->hidden, spec->paths.items[i].source);
    if (spec->abi.workspace && config_value(sandbox->config, "snapshot"))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "a snapshot fills an empty workspace; drop --workspace or --snapshot");
    if (dry_run_begin(sandbox, error) < 0)
        return -1;
    return config_value(sandbox->config, "manifest") ? manifest_load(sandbox, error) : 0;
}

int workspace_claim(Sandbox *sandbox, const char **store, SandboxError *error)
{
    const char *name = config_text(sandbox->config, "name");
    if (name && store_open(&sandbox->workspace->store, name, true, error) < 0)
        return -1;
    *store = sandbox->workspace->store.path;
    return 0;
}

static void describe_area(Sandbox *sandbox)
{
    Spec *spec = &sandbox->spec;
    const SandboxFacts *facts = &sandbox->facts;
    Area *area = &sandbox->workspace->area;
    *area = (Area){sandbox,          spec->abi.workspace, (int)facts->workspace_fd,
                   facts->owner_uid, facts->owner_gid,    .ours = !spec->abi.workspace};
    for (size_t i = 0; !area->ours && i < spec->paths.count; i++)
        if (!(spec->paths.items[i].flags & CORDON_PATH_ALIAS))
            area_add_rule(&spec->arena, area, spec->paths.items[i].source, spec->paths.items[i].access);
    for (size_t i = 0; !area->ours && i < spec->git_watches.count; i++)
        area_add_rule(&spec->arena, area, spec->git_watches.items[i].path, CORDON_READ);
    area->root = facts->workspace;
    area->groups = accounts_own_groups(sandbox);
}

/* The workspace without its ephemeral entries. */
static Area lasting_area(Arena *arena, const Workspace *workspace)
{
    Area area = workspace->area;
    area.rules = (AreaRules){0};
    for (size_t i = 0; i < workspace->area.rules.count; i++)
        LIST_ADD(arena, &area.rules, workspace->area.rules.items[i]);
    EACH_STRING(path, workspace->ephemeral.items)
        LIST_ADD(arena, &area.rules, (AreaRule){*path, CORDON_HIDE});
    return area;
}

static int restore_part(const Store *store, const char *part, const Area *live, SandboxError *error)
{
    AUTO_FD int fd = -1;
    Area stored;
    if (store_area(store, part, &stored, &fd, error) < 0)
        return -1;
    Spot from = area_top(&stored), to = area_top(live);
    return area_copy(&from, &to, (WriteStyle){0}, error);
}

static int save_part(const Store *store, const char *part, const Area *live, SandboxError *error)
{
    AUTO_FD int fd = -1;
    Area stored;
    if (store_new_area(store, part, &stored, &fd, error) < 0)
        return -1;
    Spot from = area_top(live), to = area_top(&stored);
    return area_copy(&from, &to, (WriteStyle){0}, error);
}

/* `tar` cannot read a file that a command closed to itself. A changed mode is a smaller loss than all the work. */
static int open_part(const Store *store, const char *part, const Area *live, SandboxError *error)
{
    AUTO_SCRIPT Script script = SCRIPT_NONE;
    store_abandon(store);
    if (live->fd >= 0)
        return 0;
    return script_start(&script, live, "exec chmod -R u+rX .", NULL, SCRIPT_SILENT, error) < 0
               ? -1
               : script_finish(&script, 1, "read", part, error);
}

static int move_parts(Sandbox *sandbox, int (*move)(const Store *, const char *, const Area *, SandboxError *),
                      SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const SandboxFacts *facts = &sandbox->facts;
    const Store *store = &sandbox->workspace->store;
    Area workspace = lasting_area(&arena, sandbox->workspace), home = workspace_beyond(sandbox, facts->home);
    area_add_rule(&arena, &home, facts->workspace, CORDON_HIDE);
    if (arena.failed)
        return fail_memory(error);
    if (workspace.ours && move(store, "workspace", &workspace, error) < 0)
        return -1;
    return path_within(facts->home, facts->workspace) ? 0 : move(store, "home", &home, error);
}

static bool is_copied(const Sandbox *sandbox)
{
    return sandbox->workspace->store.name && !sandbox->spec.abi.store;
}

static int restore(Sandbox *sandbox, SandboxError *error)
{
    SHOW_PROGRESS("restoring");
    const Store *store = &sandbox->workspace->store;
    if (sandbox_require(sandbox, CORDON_CAN_STATE, "keep a named sandbox", error) < 0 ||
        sandbox_require(sandbox, CORDON_CAN_ARGV, "keep a named sandbox", error) < 0 ||
        sandbox_require(sandbox, CORDON_CAN_INPUT, "keep a named sandbox", error) < 0)
        return -1;
    return store->exists && move_parts(sandbox, restore_part, error) < 0
               ? cordon_fail_within(error, "restore the sandbox '%s'", store->name)
               : 0;
}

int workspace_open(Sandbox *sandbox, SandboxError *error)
{
    describe_area(sandbox);
    if (sandbox->spec.arena.failed)
        return fail_memory(error);
    if (dry_run_open(sandbox, error) < 0 || (is_copied(sandbox) && restore(sandbox, error) < 0) ||
        seed_workspace(sandbox, error) < 0)
        return -1;
    sandbox->workspace->open = true;
    return 0;
}

int cordon_save(Sandbox *sandbox, SandboxError *error)
{
    Workspace *workspace = sandbox->workspace;
    if (!is_copied(sandbox))
        return 0;
    HOLD(&workspace->saving);
    SHOW_PROGRESS("saving");
    SandboxError own;
    error = error ? error : &own;
    /* Only closing goes by this, since a process in the background may change files at any time. */
    sandbox->unsaved = false;
    int status = move_parts(sandbox, save_part, error);
    if (status < 0 && error->os_error == EACCES && move_parts(sandbox, open_part, error) == 0)
        status = move_parts(sandbox, save_part, error);
    if (status == 0 && store_commit(&workspace->store, error) == 0)
        return 0;
    store_abandon(&workspace->store);
    return cordon_fail_within(error, "the sandbox '%s' was not saved, and keeps its earlier files",
                              workspace->store.name);
}

int cordon_snapshot_save(Sandbox *sandbox, const char *file, const char *description, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Area area = lasting_area(&arena, sandbox->workspace);
    return arena.failed
               ? fail_memory(error)
               : snapshot_write(sandbox->config, &area, file, sandbox->workspace->store.name, description, error);
}

void workspace_leave(Sandbox *sandbox)
{
    Workspace *workspace = sandbox->workspace;
    SandboxError error;
    if (!workspace || !workspace->open)
        return;
    if (sandbox->unsaved && cordon_save(sandbox, &error) < 0)
        progress_say(sandbox->config, error.message);
    if (!workspace->area.ours)
        area_remove_all(&workspace->area, &workspace->ephemeral, NULL);
}

void workspace_free(Workspace *workspace)
{
    if (!workspace)
        return;
    dry_run_free(workspace->dry);
    store_close(&workspace->store);
    pthread_mutex_destroy(&workspace->saving);
}
