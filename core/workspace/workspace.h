/* The workspace's part in the life of a sandbox. */
#ifndef CORDON_WORKSPACE_H
#define CORDON_WORKSPACE_H

#include "sandbox/sandbox.h"
#include "workspace/store.h"

typedef struct Workspace {
    Area area;
    Strings hidden;    /* host paths that no copy brings in */
    Strings ephemeral; /* the manifest's entries that no save keeps */
    struct Manifest *manifest;
    struct DryRun *dry; /* or NULL */
    Store store;        /* its name is NULL unless the sandbox has one */
    pthread_mutex_t saving;
    bool open;
} Workspace;

/* seed.c */
int seed_workspace(Sandbox *sandbox, SandboxError *error);

/* An area that only commands reach. */
Area workspace_beyond(Sandbox *sandbox, const char *root);

/* files.c: finds a path of the public API. With an `action`, it must exist. */
int files_locate(Arena *arena, Sandbox *sandbox, const char *path, int flags, const char *action, Spot *spot,
                 SandboxError *error);
/* The path as the public API gives it. */
const char *files_shown(Buffer *buffer, const Area *area, const char *path);

/* copy.c */
/* A place on the host, with the descriptor that its spot borrows. */
typedef struct HostSpot {
    Spot spot;
    Arena arena;
    int fd;
} HostSpot;

#define HOST_SPOT_NONE                                                                                                 \
    {                                                                                                                  \
        .spot.path = "", .fd = -1                                                                                      \
    }
void host_spot_close(HostSpot *host);
/* The spot is the last part of `path`, in the real directory above it, which is made for a target. `sandbox` may be
 * NULL. */
int host_open(HostSpot *host, const Sandbox *sandbox, const char *path, bool source, SandboxError *error);
/* The same for something to copy in. */
int host_source(HostSpot *host, const Sandbox *sandbox, const Strings *hidden, const char *path, SandboxError *error);
int copy_in(const Area *area, const Strings *hidden, const char *host_path, const char *path, SandboxError *error);
/* With a `name`, the copy gets it in the directory `host_path`, in place of any link there. */
int copy_out(const Area *area, const char *path, const char *host_path, const char *name, SandboxError *error);
/* The state directory and what the config hides, as real paths. */
Strings hidden_paths(Arena *arena, const SandboxConfig *config);
/* With what the wrappers hide, too. */
Strings workspace_hidden(Arena *arena, const Sandbox *sandbox);

#endif
