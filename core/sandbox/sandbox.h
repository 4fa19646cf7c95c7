/* The core's own view of an open sandbox. */
#ifndef CORDON_CORE_SANDBOX_H
#define CORDON_CORE_SANDBOX_H

#include "sandbox/spec.h"

#include <cordon/images.h>
#include <cordon/plugin.h>
#include <cordon/sandbox.h>
#include <pthread.h>
#include <stdatomic.h>

/* A backend, or a wrapper around one. */
typedef struct Layer {
    const char *source; /* the name or path that it was loaded by */
    SandboxPlugin plugin;
    SandboxSetup setup;
    SandboxBackend *instance;
} Layer;

struct Sandbox {
    SandboxConfig *config;
    Spec spec;
    SandboxFacts facts;
    Layer backend;
    LIST(Layer) wrappers; /* outermost first */
    SandboxBackend *top;
    Strings env;
    Strings manifest_env, manifest_users;
    const SandboxImages *images;
    SandboxImage *image;
    struct Workspace *workspace;
    struct Packages *packages;
    atomic_bool unsaved;  /* files may have changed since the last save */
    pthread_mutex_t turn; /* for a backend whose calls cannot overlap */
};

DEFINE_SCOPE(sandbox, Sandbox *, cordon_close)
DEFINE_SCOPE(result, SandboxResult *, cordon_result_free)

/* What cordon_request_new() gives. */
extern const SandboxRequest request_defaults;

/* open.c, in steps: a sandbox with its spec and no backend; then one backend's prediction. */
Sandbox *sandbox_begin(const SandboxConfig *config, bool survey, SandboxError *error);
int sandbox_probe(Sandbox *sandbox, const char *backend, bool survey, SandboxError *error);

/* wrappers.c: the names of the wrappers that the config calls for, outermost first. */
Strings wrappers_needed(Arena *arena, const SandboxConfig *config);

/* environment.c: the whole environment of a command. */
Strings environment_build(Sandbox *sandbox);
Strings environment_merge(Arena *arena, const char *const *base, const char *const *additions);

/* execute.c: one call of the backend. It takes `code` only if the backend does. */
int sandbox_call(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error);
int sandbox_require(const Sandbox *sandbox, uint64_t ability, const char *purpose, SandboxError *error);

/* workspace/life.c, in order: before the spec is finished; before a backend is chosen, which gives a named sandbox's
 * store or NULL; once the backend is up; before it goes; and after. */
int workspace_prepare(Sandbox *sandbox, SandboxError *error);
int workspace_claim(Sandbox *sandbox, const char **store, SandboxError *error);
int workspace_open(Sandbox *sandbox, SandboxError *error);
void workspace_leave(Sandbox *sandbox);
void workspace_free(struct Workspace *workspace);

/* image.c: once a backend is probed, which sets the spec's `image_root` if it takes one; and after the backend's end.
 */
int image_prepare(Sandbox *sandbox, SandboxError *error);
const char *const *image_variables(Sandbox *sandbox);
void image_release(Sandbox *sandbox);

/* workspace/dry-run.c, in order: with the workspace's own start; once a backend is probed, which may probe it again;
 * and once it has failed. That restores the spec, and says whether another way may mend an `error` from `create`. */
int dry_run_begin(Sandbox *sandbox, SandboxError *error);
int dry_run_prepare(Sandbox *sandbox, const char *backend, SandboxError *error);
bool dry_run_retreat(Sandbox *sandbox, const SandboxError *error);

/* workspace/changes.c: runs `execute` between two scans. A scan that fails costs the result only its changes. */
int changes_around(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error,
                   int (*execute)(Sandbox *, const SandboxRequest *, SandboxResult **, SandboxError *));

#endif
