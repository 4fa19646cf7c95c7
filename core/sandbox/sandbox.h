/* The core's own view of an open sandbox. */
#ifndef CORDON_SANDBOX_SANDBOX_H
#define CORDON_SANDBOX_SANDBOX_H

#include "base/environment.h"
#include "base/handles.h"
#include "base/timer.h"
#include "host/spec.h"
#include "sandbox/ending.h"

#include <cordon/plugin.h>
#include <pthread.h>
#include <stdatomic.h>

/* A backend, or a wrapper around one. */
typedef struct Layer {
    const char *source; /* the name or path that it was loaded by */
    SandboxPlugin plugin;
    SandboxSetup setup;
    SandboxBackend *instance;
    const Sandbox *sandbox;
} Layer;

/* A directory that every command has in a variable such as PATH, whatever else the variable is set to. */
typedef struct SearchPath {
    const char *variable, *directory;
    bool first;
} SearchPath;

/* A request that has one passes the wrappers, and then goes there in place of the backend. */
struct SandboxCell {
    int (*run)(const struct SandboxCell *cell, const SandboxRequest *request, SandboxResult *result,
               SandboxError *error);
};

typedef struct Stage Stage;

enum { SANDBOX_ID_DIGITS = 12 };

struct Sandbox {
    char id[SANDBOX_ID_DIGITS + 1];
    SandboxConfig *config;
    Spec spec;
    SandboxFacts facts;

    Layer backend;
    SandboxBackend bottom; /* what the innermost wrapper calls: the backend, or a request's `cell` */
    LIST(Layer) wrappers;  /* outermost first */
    SandboxBackend *top;   /* the outermost that has been created */

    const Stage *const *stages; /* NULL-terminated */
    void **stage_states;        /* one for each */
    size_t planned_stages;      /* how many of them have begun */
    atomic_bool is_open;
    PauseClock clock; /* for the timeouts that the core keeps itself */

    /* For each SandboxSetup. */
    void (*record)(void *context, const char *event, const char *target, const char *detail);
    void *record_context;
    int (*ask)(void *sandbox, const SandboxAsking *asking);

    Strings env;
    LIST(SearchPath) search_paths;
    Strings users;        /* those that a request may name, besides the spec's own */
    atomic_bool unsaved;  /* files may have changed since the last save */
    pthread_mutex_t turn; /* for a backend whose calls cannot overlap */
};

/* request.c: what cordon_request_new() gives, and the refusal of a request that it did not make. */
extern const SandboxRequest request_defaults;
int request_check_origin(const SandboxRequest *request, SandboxError *error);
/* Has a shell run that line, and then become the complete request's command. */
void request_run_first(SandboxRequest *request, Arena *arena, const char *line);

/* open.c */
int sandbox_open(const SandboxConfig *config, const Stage *const *stages, Sandbox **sandbox, SandboxError *error);
/* A sandbox with its spec and no backend. For a `survey`, none is going to be created. */
Sandbox *sandbox_plan(const SandboxConfig *config, const Stage *const *stages, bool survey, SandboxError *error);

/* features/stages.c: opens a sandbox that has none of the user's files or policy, to make something for the cache. It
 * takes the config's backends, toolchains and image, and then the `layer` of JSON. */
int installer_open(const SandboxConfig *config, const char *layer, const char *origin, Sandbox **installer,
                   SandboxError *error);

/* survey.c: cordon_backends() */
int sandbox_survey(const SandboxConfig *config, const Stage *const *stages, char **json, SandboxError *error);

/* layers.c */
extern const Stage wrappers_stage;
int layers_load_backend(Sandbox *sandbox, const char *name, SandboxError *error);
/* Sets the facts to what the backend and the wrappers predict for the spec as it is now. */
int layers_probe(Sandbox *sandbox, bool survey, SandboxError *error);
int layers_create_backend(Sandbox *sandbox, SandboxError *error);
int layers_create_wrappers(Sandbox *sandbox, SandboxError *error);
void layers_dispose(Sandbox *sandbox);
void layers_release(Sandbox *sandbox);

/* environment.c */
/* What every command starts from. */
Strings environment_build(Sandbox *sandbox);
/* The whole environment of one command. */
const char *const *environment_for(const Sandbox *sandbox, Arena *arena, const SandboxRequest *request);

/* execute.c: one call of the backend, which passes no stage. It takes `code` only if the backend does. */
int sandbox_call(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error);
/* The same for a complete request, which passes no wrapper either. The backend must have CORDON_CAN_OVERLAP. */
int sandbox_call_backend(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error);
/* For a request whose `warm` says `ahead`. Returns whether the command has started. */
bool sandbox_start_ahead(Sandbox *sandbox, const SandboxRequest *request);
int sandbox_require(const Sandbox *sandbox, uint64_t ability, const char *purpose, SandboxError *error);
/* Refuses a backend whose facts fall short of the spec. */
int sandbox_check_guarantees(const Sandbox *sandbox, SandboxError *error);

/* explain.c: adds to a result what stopped the command, and the option that would allow it. */
void explain_result(const Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result);
/* explain-programs.c: the part of that for programs which the host has, and the sandbox does not show. */
void explain_programs(const Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result);
/* explain-guards.c: the same for the guards and hidden paths that a failed command names. */
void explain_guards(const Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result);
/* explain-modules.c: the same for the Python packages in the caller's home. */
void explain_modules(const Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result);
/* explain-files.c: the same for links between mounts, other groups, and the parts of /etc and /sys that are absent. */
void explain_files(const Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result);
/* Names the groups and ACLs that the command is about to drop. Afterwards, the files that had them may be gone. */
void explain_attributes(const Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result);

/* limits.c */
/* The variables from which runtimes learn the limits. */
void limits_add_variables(const SandboxSpec *spec, Arena *arena, Strings *env);
/* Rewrites a complete request of the caller's so that it has limits.stack, if that is set. */
int limits_set_stack(const Sandbox *sandbox, SandboxRequest *request, Arena *arena, SandboxError *error);
/* Adds a denial if a runtime failed at the heap limit that Cordon gave it. */
void limits_explain_heap(const SandboxSpec *spec, const SandboxRequest *request, SandboxResult *result);

/* command.c: as cordon_command_start(), but by sandbox_call_backend(). */
int command_start_on_backend(Sandbox *sandbox, const SandboxRequest *request, int flags, SandboxCommand **command,
                             SandboxError *error);
/* The rest accept a request that no handle started. */
bool command_is_cancelled(const SandboxRequest *request);
/* What a handle with CORDON_WAIT_TURN was told while it waited. */
Ending command_early_ending(const SandboxRequest *request);
/* Its turn has come, so it gets its `control_fd`. */
int command_admit(SandboxRequest *request, SandboxError *error);
/* Rewrites a complete request so that the command tells its pid, if its handle asked for that. */
void command_ask_for_pid(SandboxRequest *request, Arena *arena);

/* control.c */
/* Offers an operation to the wrappers and the backend. `reply` may stay NULL. */
int sandbox_control_plugins(const Sandbox *sandbox, const char *operation, const char *arguments, char **reply,
                            SandboxError *error);
/* A SandboxSetup's `control_inner`. */
int sandbox_control_inner(const SandboxSetup *setup, const char *operation, const char *arguments, char **reply,
                          SandboxError *error);
/* Adds a record to the audit log, if there is one. It takes over the object, which has the `event`. */
int sandbox_audit(const Sandbox *sandbox, JsonWriter *record, SandboxError *error);
/* Tells the wrappers of a file operation, which any of them may refuse. */
int sandbox_announce_file(const Sandbox *sandbox, const char *name, const char *path, const char *target,
                          SandboxError *error);

#endif
