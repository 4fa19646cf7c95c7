/* The plugin ABI. Within one major version, structures only grow at their ends, and zero means the old behaviour.
 * The `error` that a plugin's function gets is never NULL, also where a wrapper calls its inner backend. */
#ifndef CORDON_PLUGIN_H
#define CORDON_PLUGIN_H

#include <cordon/config.h>
#include <cordon/question.h>
#include <cordon/request.h>
#include <cordon/result.h>
#include <cordon/spec.h>

/* One live sandbox, or a wrapper around one. Frozen: put it first in a structure of your own. */
typedef struct SandboxBackend SandboxBackend;
struct SandboxBackend {
    /* Blocks until the command ends. Returns 0 whatever its status, and -1 only if the sandbox itself failed. */
    int (*execute)(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error);
    /* Ends the sandbox and frees `self`. A wrapper leaves its inner backend alone. */
    void (*dispose)(SandboxBackend *self);
};

/* A question that a plugin has for a person. It grows at its end. */
typedef struct SandboxAsking {
    uint64_t size;
    const char *kind, *subject, *detail; /* as in a SandboxQuestion. The detail may be NULL */
    int (*is_withdrawn)(void *context);  /* optional: asked now and then, it ends the wait */
    void *context;
} SandboxAsking;

/* One plugin's view of a sandbox that is being opened. Made by the core; it outlives the backend. */
typedef struct SandboxSetup {
    uint64_t size;
    SandboxSpec *spec;
    SandboxFacts *facts;
    const char *options;           /* the plugin's own part of the config, as a JSON object */
    const char *options_directory; /* where relative paths in it start */
    uint64_t survey;     /* no `create` follows, so `probe` should try whatever it would leave for `create` to find */
    uint64_t host_exits; /* set before `dispose`: what the host's exit will clear up may be left to it */

    const SandboxConfig *config;  /* for wrappers only */
    SandboxBackend *inner;        /* for a wrapper's `create`; borrowed */
    void *state;                  /* the plugin's own, from `prepare` or `warm` on */
    void (*release)(void *state); /* if set, called last, also when opening fails */

    /* Tells the user of slow work during `create`, a line at a time. May be NULL. */
    void (*progress)(void *context, const char *line);
    void *progress_context;

    /* Adds an event such as "connect" to what `cordon logs` shows, from any thread. May be NULL. */
    void (*record)(void *context, const char *event, const char *target, const char *detail);
    void *record_context;

    /* Waits for up to 60 s for a SandboxAnswer, on any thread. An answer for the whole run comes at once. May be NULL.
     */
    int (*ask)(void *context, const SandboxAsking *asking);
    void *ask_context;

    /* For wrappers, from `create` until their `dispose` returns: cordon_control() on what they wrap. */
    int (*control_inner)(const struct SandboxSetup *setup, const char *operation, const char *arguments, char **reply,
                         SandboxError *error);
} SandboxSetup;

/* What the caller is about to do with the sandbox's files. Made by the core, and grows at its end. */
typedef struct SandboxFileOperation {
    uint64_t size;
    /* "read", "stat", "list", "search", "write", "make_directory", "link", "move", "remove", "copy_in" or "copy_out" */
    const char *name;
    const char *path;   /* absolute, as commands see it, and free of links */
    const char *target; /* the new name of a move or a link, or the host's side of a copy; otherwise NULL */
} SandboxFileOperation;

enum SandboxPluginKind { CORDON_BACKEND = 1, CORDON_WRAPPER, CORDON_COMMAND, CORDON_SERVICE };

struct SandboxPlugin {
    uint64_t size;       /* sizeof(SandboxPlugin) */
    uint64_t kind;       /* a SandboxPluginKind */
    const char *name;    /* matches [a-z0-9-]+, and the file is NAME.so */
    const char *summary; /* one line */

    /* Wrappers, outermost first, before the backend is chosen: may add files and variables to the spec. Optional. */
    int (*prepare)(SandboxSetup *setup, SandboxError *error);
    /* Predicts the bits of the facts, or fails with CORDON_E_UNAVAILABLE, the cause and its mend. A wrapper's is
     * optional, and adjusts the prediction of what it wraps. */
    int (*probe)(SandboxSetup *setup, SandboxError *error);
    /* Makes the sandbox. The facts hold what `probe` predicted: clear each bit that did not come true. */
    int (*create)(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error);

    /* Commands: `cordon NAME`. It gets the arguments that are not Cordon's own, from argv[0], and returns the exit
     * status or -1. */
    int (*main)(SandboxConfig *config, int argc, char **argv, SandboxError *error);
    const char *help;

    /* Services: a function table that starts with its own size, as a uint64_t. */
    const void *service;

    /* Backends, optional: may begin slow work, and keep it in `state`, while the core works out the policy. Only the
     * spec's `network` is known yet. `create` may never follow, and must do without this too. */
    void (*warm)(SandboxSetup *setup);

    /* Backends and wrappers, optional: serves cordon_control(), from any thread and while commands run. `arguments` is
     * a JSON object. Returns 1 once it has served the operation, and may set `reply` to JSON text from malloc().
     * Returns 0 to leave it to the next plugin inward, or -1. */
    int (*control)(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                   SandboxError *error);

    /* Optional, outermost first: hears of a file operation before it is done. Returning -1 refuses it. */
    int (*file_operation)(SandboxBackend *self, const SandboxFileOperation *operation, SandboxError *error);
};

/* The one symbol that a plugin defines. */
CORDON_API const SandboxPlugin *cordon_plugin_v1(void);

/* Loads the plugin of that name, or at that path, and copies its descriptor into the `plugin->size` bytes at `plugin`.
 * Fails with CORDON_E_NOT_FOUND if there is none. Plugins are never unloaded. A NULL config means the defaults. */
CORDON_API int cordon_plugin_load(const SandboxConfig *config, const char *name, int kind, SandboxPlugin *plugin,
                                  SandboxError *error);

/* The table of a service plugin, which must be at least `size` bytes long; or NULL. */
CORDON_API const void *cordon_service(const SandboxConfig *config, const char *name, size_t size, SandboxError *error);

/* Writes the path of a file that is installed beside Cordon's own plugins, such as the guest, into `size` bytes. */
CORDON_API int cordon_installed_file(const char *name, char *path, size_t size, SandboxError *error);

/* What a backend can take if its `execute` ends in cordon_spawn(). */
#define CORDON_SPAWN_ABILITIES                                                                                         \
    (CORDON_CAN_ARGV | CORDON_CAN_INPUT | CORDON_CAN_TERMINAL | CORDON_CAN_SIGNALS | CORDON_CAN_OVERLAP)

/* Runs `prefix` (NULL-terminated, or NULL) followed by the request's argv, on the host, and serves the whole request:
 * environment, directory, streams, terminal, signals and the timeout, which ends the process group. */
CORDON_API int cordon_spawn(const char *const *prefix, const SandboxRequest *request, SandboxResult *result,
                            SandboxError *error);

#endif
