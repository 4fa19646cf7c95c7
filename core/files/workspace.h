/* A sandbox's workspace, as the file calls and the stages above them see it. */
#ifndef CORDON_FILES_WORKSPACE_H
#define CORDON_FILES_WORKSPACE_H

#include "files/file-tree.h"
#include "sandbox/stage.h"

/* A workspace that stands in for a directory of the user's, as in a dry run. */
typedef struct StandIn {
    FileTree original; /* the user's directory, which is only read */
    FileTree upper;    /* an overlay's upper layer; its `fd` is -1 for a copy */
} StandIn;

typedef struct Workspace {
    FileTree tree;
    Strings hidden;          /* host paths that no copy brings in */
    Strings ephemeral;       /* entries that no save keeps */
    const StandIn *stand_in; /* or NULL */

    pthread_mutex_t lock;   /* for the rest */
    struct Script *scripts; /* those under way that cordon_cancel_files() ends */
    bool cancelled;
} Workspace;

/* workspace.c */
extern const Stage workspace_stage;
Workspace *workspace_of(const Sandbox *sandbox);
/* Gives a tree of the host the rules that the spec has within it. */
void workspace_add_rules(Spec *spec, FileTree *tree);
/* Opens the sandbox's root, where the workspace's descriptor lies in the sandbox's own mounts; or returns -1. */
int workspace_open_root(const Sandbox *sandbox, const FileTree *workspace);
/* The workspace without its ephemeral entries. */
FileTree workspace_lasting(Arena *arena, const Sandbox *sandbox);

/* stand-in.c */
/* Where an overlay's layer takes the place of what the directory has, in order, and none beneath another. */
int stand_in_masks(const StandIn *stand_in, Arena *arena, Strings *masks, SandboxError *error);
/* Those of the paths whose content in the tree is the same as in the user's directory. */
Strings stand_in_unchanged(const StandIn *stand_in, Arena *arena, const FileTree *tree, const Strings *paths);

/* changes.c: passes a request on between two scans. A scan that fails costs the result only its changes. */
int changes_around(const Execution *execution, const SandboxRequest *request, SandboxResult **result,
                   SandboxError *error);

/* As cordon_baseline_take() and cordon_changes(), for a tree of the host's. */
typedef int (*ChangeVisit)(void *context, const SandboxChange *change);
SandboxBaseline *changes_baseline_of(const FileTree *tree, SandboxError *error);
int changes_in_tree(const FileTree *tree, const SandboxBaseline *baseline, ChangeVisit visit, void *context,
                    SandboxError *error);

/* A tree that only commands reach. */
FileTree workspace_beyond(Sandbox *sandbox, const char *root);

/* resolve.c: the paths of the public API. A missing one is no failure here. */
int files_resolve(Arena *arena, Sandbox *sandbox, const char *path, int flags, ResolvedPath *resolved,
                  SandboxError *error);
/* In the sandbox's whole file system, even if the path lies in the workspace. */
int files_resolve_from_root(Arena *arena, Sandbox *sandbox, const char *path, int flags, ResolvedPath *resolved,
                            SandboxError *error);
/* Whether the tree is that whole file system, which only commands reach. */
bool files_are_outside(const FileTree *tree);
/* The absolute path, with its links left for a command to follow; or NULL. */
const char *files_command_path(Arena *arena, const Sandbox *sandbox, const char *path, SandboxError *error);
int files_require_present(const ResolvedPath *resolved, const char *action, const char *path, SandboxError *error);
/* As files_resolve(). With an `operation`, the wrappers hear of it, and the path must exist. */
int files_locate(Arena *arena, Sandbox *sandbox, const char *path, int flags, const char *operation,
                 ResolvedPath *resolved, SandboxError *error);
/* Tells the wrappers of an open sandbox, which may refuse. See SandboxFileOperation. */
int files_announce(const char *operation, const ResolvedPath *resolved, const char *target, SandboxError *error);
int files_announce_pair(const char *operation, const ResolvedPath *source, const ResolvedPath *target,
                        SandboxError *error);
/* The same for paths as they were given; `target` may be NULL. It resolves them only if a wrapper listens. */
int files_announce_given(Sandbox *sandbox, const char *operation, const char *path, const char *target, int flags,
                         SandboxError *error);
/* The path as the public API gives it. */
const char *files_shown(Buffer *buffer, const FileTree *tree, const char *path);

/* copy.c */
/* A place on the host, with the descriptor that its tree borrows. */
typedef struct HostPath {
    ResolvedPath resolved;
    Arena arena;
    int fd;
} HostPath;

#define HOST_PATH_NONE                                                                                                 \
    {                                                                                                                  \
        .resolved.path = "", .fd = -1                                                                                  \
    }
void host_path_close(HostPath *host);
/* Opens the real directory above `path` as a tree, and resolves the last part in it. For a target, missing directories
 * are made. `sandbox` may be NULL. */
int host_open(HostPath *host, const Sandbox *sandbox, const char *path, bool source, SandboxError *error);
/* The same for something to copy in. */
int host_source(HostPath *host, const Sandbox *sandbox, const Strings *hidden, const char *path, SandboxError *error);
int copy_in(const FileTree *tree, const Strings *hidden, const char *host_path, const char *path, SandboxError *error);
/* Tells the wrappers of a copy to the host, before anything is made there. */
int copy_announce_out(const ResolvedPath *source, const char *host_path, SandboxError *error);
/* With a `name`, the copy gets it in the directory `host_path`, in place of any link there. */
int copy_out(const FileTree *tree, const char *path, const char *host_path, const char *name, SandboxError *error);
/* These two are as `cp`, for which a target that is a directory or ends in a slash gets the copy inside it. */
int copy_out_into(const FileTree *tree, const char *path, const char *host_path, SandboxError *error);
const char *copy_target_within(Arena *arena, const char *source, const char *target, bool is_directory);
/* copy-guard.c: leaves out what the host would run or obey, and then fails with CORDON_E_DENIED if it did. */
int copy_out_directory(const ResolvedPath *from, const ResolvedPath *to, SandboxError *error);

/* The config of a repository that a sandbox made, in memory. */
typedef struct SplitConfig {
    Item whole;
    Item safe; /* with only the keys that the host may obey; its type is 0 if the text cannot be taken apart */
    bool all_safe;
} SplitConfig;

/* Whether the item would be a repository's config at that path of the host, which has none. */
bool copy_is_new_git_config(const char *path, const Item *item);
int copy_split_git_config(Arena *arena, Item *item, SplitConfig *config, SandboxError *error);
/* The state directory, the build caches and what the config hides, as real paths. */
Strings hidden_paths(Arena *arena, const SandboxConfig *config);
/* With what the wrappers hide, too. */
Strings workspace_hidden(Arena *arena, const Sandbox *sandbox);

#endif
