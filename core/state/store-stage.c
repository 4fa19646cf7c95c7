/* The stage of a named sandbox. Its files are used in place where the backend can keep a store, and are otherwise
 * copied in at open and out at each save. */
#include "base/error.h"
#include "base/path.h"
#include "base/thread.h"
#include "state/snapshot.h"
#include "state/state.h"

#include <cordon/named.h>
#include <string.h>

typedef struct Named {
    Store store;
    pthread_mutex_t saving;
} Named;

Store *store_of(const Sandbox *sandbox)
{
    Named *named = stage_state(sandbox, &store_stage);
    return named ? &named->store : NULL; /* an attached sandbox has none */
}

static int plan(Sandbox *sandbox, SandboxError *error)
{
    (void)error;
    Named *named = stage_state(sandbox, &store_stage);
    *named = (Named){.store = STORE_NONE, .saving = PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

static int claim(Sandbox *sandbox, SandboxError *error)
{
    const char *name = cordon_config_text(sandbox->config, "name");
    if (name && store_open(store_of(sandbox), name, true, error) < 0)
        return -1;
    sandbox->spec.abi.store = store_of(sandbox)->path;
    return 0;
}

/* A store is on the host's disk. Where a backend cannot use it, or not within a disk limit, the files are copied. */
static int fit(Sandbox *sandbox, SandboxError *error)
{
    SandboxSpec *spec = &sandbox->spec.abi;
    const SandboxFacts *facts = &sandbox->facts;
    bool loses_disk_limit = spec->needs & ~facts->guarantees & CORDON_ENFORCES_DISK;
    if (!spec->store || ((facts->abilities & CORDON_CAN_STORE) && !loses_disk_limit))
        return 0;
    spec->store = NULL;
    return layers_probe(sandbox, false, error);
}

static int restore_part(const Store *store, const char *part, const FileTree *live, SandboxError *error)
{
    AUTO_FD int fd = -1;
    FileTree stored;
    if (store_tree(store, part, &stored, &fd, error) < 0)
        return -1;
    ResolvedPath from = file_tree_top(&stored);
    ResolvedPath to = file_tree_top(live);
    return file_tree_copy(&from, &to, (WriteStyle){0}, error);
}

static int save_part(const Store *store, const char *part, const FileTree *live, SandboxError *error)
{
    AUTO_FD int fd = -1;
    FileTree stored;
    if (store_new_tree(store, part, &stored, &fd, error) < 0)
        return -1;
    ResolvedPath from = file_tree_top(live);
    ResolvedPath to = file_tree_top(&stored);
    return file_tree_copy(&from, &to, (WriteStyle){0}, error);
}

/* `tar` cannot read a file whose owner has no read permission. A changed mode is a smaller loss than all the work. */
static int make_part_readable(const Store *store, const char *part, const FileTree *live, SandboxError *error)
{
    store_abandon(store);
    if (live->fd >= 0)
        return 0;
    (void)part;
    AUTO(result_scope) SandboxResult *result = NULL;
    SandboxRequest request = request_defaults;
    request.argv = (const char *const[]){"chmod", "-R", "u+rX", live->root, NULL};
    request.env = (const char *const[]){"PATH=" CORDON_DEFAULT_PATH, NULL};
    request.directory = "/"; /* the workspace itself may be closed */
    request.purpose = "files";
    request.timeout_ms = cordon_config_amount(live->sandbox->config, "archives.timeout");
    request.cpu_time_ms = 0;
    return sandbox_call(live->sandbox, &request, &result, error);
}

/* `tar` needs free pids and memory inside, and commands may have left none. Where the workspace's descriptor lies in
 * the sandbox's own mounts, the home can be reached from it instead. Returns -1 elsewhere. */
static int open_home(const Sandbox *sandbox, const FileTree *workspace)
{
    AUTO_FD int root = workspace_open_root(sandbox, workspace);
    if (root < 0)
        return -1;
    const char *path = sandbox->facts.home + 1;
    AUTO_FD int home = direct_open(root, path, strlen(path), false);
    struct stat status;
    if (home < 0 || fstat(home, &status) < 0)
        return -1;
    if ((status.st_mode & S_IRWXU) != S_IRWXU)
        fchmodat(root, path, (status.st_mode & 0777) | S_IRWXU, AT_SYMLINK_NOFOLLOW);
    return take_fd(&home);
}

typedef int (*PartAction)(const Store *store, const char *part, const FileTree *live, SandboxError *error);

/* The parts are the workspace, unless it is the user's directory, and the home, unless the workspace holds it or it
 * is a lasting one. */
static int for_each_part(Sandbox *sandbox, PartAction action, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const SandboxFacts *facts = &sandbox->facts;
    const Store *store = store_of(sandbox);
    FileTree workspace = workspace_lasting(&arena, sandbox);
    FileTree home = workspace_beyond(sandbox, facts->home);
    file_tree_add_rule(&arena, &home, facts->workspace, CORDON_HIDE);
    if (arena.failed)
        return fail_memory(error);
    if (workspace.ours && action(store, "workspace", &workspace, error) < 0)
        return -1;
    if (path_within(facts->home, facts->workspace) || sandbox->spec.abi.home)
        return 0;
    AUTO_FD int fd = open_home(sandbox, &workspace);
    if (fd >= 0) {
        home.fd = fd;
        home.uid = workspace.uid;
        home.gid = workspace.gid;
        home.groups = workspace.groups;
        home.ours = true;
    }
    return action(store, "home", &home, error);
}

static bool is_copied(const Sandbox *sandbox)
{
    return store_of(sandbox) && store_of(sandbox)->name && !sandbox->spec.abi.store;
}

static int note_parts(const Sandbox *sandbox, SandboxError *error)
{
    const Store *store = store_of(sandbox);
    if (store_note_elsewhere(store, "workspace", cordon_config_text(sandbox->config, "workspace"), error) < 0)
        return -1;
    return store_note_elsewhere(store, "home", sandbox->spec.abi.home, error);
}

static int restore(Sandbox *sandbox, SandboxError *error)
{
    if (store_of(sandbox)->name && note_parts(sandbox, error) < 0)
        return -1;
    if (!is_copied(sandbox))
        return 0;
    SHOW_PROGRESS("restoring");
    const Store *store = store_of(sandbox);
    if (sandbox_require(sandbox, CORDON_CAN_STATE, "keep a named sandbox", error) < 0 ||
        sandbox_require(sandbox, CORDON_CAN_ARGV, "keep a named sandbox", error) < 0 ||
        sandbox_require(sandbox, CORDON_CAN_INPUT, "keep a named sandbox", error) < 0)
        return -1;
    if (store->exists && for_each_part(sandbox, restore_part, error) < 0)
        return cordon_fail_within(error, "restore the sandbox '%s'", store->name);
    return 0;
}

static int save_store(Sandbox *sandbox, SandboxError *error)
{
    Named *named = stage_state(sandbox, &store_stage);
    if (!is_copied(sandbox))
        return 0;
    HOLD(&named->saving);
    SHOW_PROGRESS("saving");
    SandboxError own;
    if (!error)
        error = &own;
    /* Only closing looks at this. A call always saves, since a background process may change files at any time. */
    sandbox->unsaved = false;
    int status = for_each_part(sandbox, save_part, error);
    /* A script that cannot start in a directory, or enter it, gives no EACCES. */
    bool closed = false;
    if (status < 0 && error->code != CORDON_E_LIMIT)
        closed = error->os_error == EACCES || error->os_error == ENOTDIR || error->os_error == 0;
    if (closed && for_each_part(sandbox, make_part_readable, error) == 0)
        status = for_each_part(sandbox, save_part, error);
    if (status == 0 && store_commit(&named->store, error) == 0)
        return 0;
    store_abandon(&named->store);
    return cordon_fail_within(error, "the sandbox '%s' was not saved, and keeps its earlier files", named->store.name);
}

int cordon_save(Sandbox *sandbox, SandboxError *error)
{
    int status = stages_save(sandbox, error);
    if (save_store(sandbox, error) < 0)
        return -1;
    return status;
}

int cordon_snapshot_save(Sandbox *sandbox, const char *file, const char *description, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    FileTree tree = workspace_lasting(&arena, sandbox);
    if (arena.failed)
        return fail_memory(error);
    const Store *store = store_of(sandbox);
    return snapshot_write(sandbox->config, &tree, file, store ? store->name : NULL, description, error);
}

static void save_if_changed(Sandbox *sandbox)
{
    SandboxError error;
    if (sandbox->unsaved && save_store(sandbox, &error) < 0)
        cordon_config_report(sandbox->config, error.message);
}

static void release(Sandbox *sandbox)
{
    Named *named = stage_state(sandbox, &store_stage);
    store_close(&named->store);
    pthread_mutex_destroy(&named->saving);
}

const Stage store_stage = {.state_size = sizeof(Named),
                           .plan = plan,
                           .claim = claim,
                           .fit = fit,
                           .open = restore,
                           .close = save_if_changed,
                           .release = release};
