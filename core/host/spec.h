/* The spec that backends see, and the steps that make it from a config. Those that concern git are in git.h. */
#ifndef CORDON_HOST_SPEC_H
#define CORDON_HOST_SPEC_H

#include "config/config.h"

#include <cordon/result.h>
#include <cordon/spec.h>

#define CORDON_DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* A name in a git directory that no mount can guard, because it does not exist yet. */
typedef struct GitWatch {
    const char *path;
} GitWatch;

/* A git directory at the top of a grant, or that of one of its submodules or worktrees. */
typedef struct GitDirectory {
    const char *path;
    const char *tree; /* or NULL */
    bool guarded;     /* its config is read-only for the guard's sake, so a private copy may take its place */
} GitDirectory;

typedef LIST(SandboxPath) PathRules;

/* The caller's PATH beside the sandbox's. */
typedef struct CallerPath {
    Strings directories;          /* the caller's, with shims replaced by the versions that they would run */
    Strings incomplete;           /* those of them with programs that the sandbox may not show */
    Strings shims;                /* those that hold shims whose version was not found */
    const char *outside, *inside; /* `directories` and the sandbox's own, as values of PATH */
} CallerPath;

/* A grant that is shown at another path. */
typedef struct Placement {
    const char *source; /* real */
    const char *at;     /* as the user wrote it */
    uint32_t access;
    const char *spelled; /* the source, as the user wrote it */
} Placement;

typedef struct SpecSecret {
    const char *variable, *value;
} SpecSecret;

typedef struct Spec {
    SandboxSpec abi;
    const SandboxConfig *config;
    Arena arena;
    PathRules paths;
    LIST(SandboxFile) files;
    LIST(SpecSecret) secrets;
    Strings variables;        /* NAME=VALUE, from the user and the wrappers */
    Strings tool_variables;   /* for a backend that runs the host's programs */
    Strings caller_variables; /* the time zone and the terminal, for any backend */
    Strings locale_variables; /* for a backend that runs the host's programs, over its own */
    bool has_terminfo;        /* among `files` */
    CallerPath caller_path;
    const char *const *image_variables;
    Strings default_variables; /* over the backend's, and beneath `variables` */
    LIST(GitWatch) git_watches;
    LIST(GitDirectory) git_directories;
    Strings git_hooks; /* directories of hooks, of which the same holds as of a guarded config */
    LIST(Placement) placements;
    Strings granted_in_place; /* the workspace, and the user's other grants */
    Strings written;          /* the user's own writable grants */
    Strings lifted;           /* those of them that name a guarded path */
    Strings narrowed;         /* the paths that the user made read-only or hid */
    bool keeps_caches;        /* what tools cache in the private home goes to the workspace's cache */
} Spec;

/* In order, with the stages' plans before the last. The first is quick, settles the network, and borrows the config. */
int spec_begin(Spec *spec, const SandboxConfig *config, SandboxError *error);
int spec_fill(Spec *spec, SandboxError *error);
int spec_finish(Spec *spec, SandboxError *error);

/* Shows plugins the lists as they are now. */
void spec_publish(Spec *spec);
/* Goes back to a copy of `abi` that was taken after spec_finish(). */
void spec_restore(Spec *spec, const SandboxSpec *planned);

/* The guarantees that mean something under this spec: no limit, no bit. */
uint64_t spec_relevant(const Spec *spec);

/* guarantees.c: refuses a backend whose facts fall short, naming what is missing and the fix. */
int spec_check(const Spec *spec, const SandboxFacts *facts, const char *backend, SandboxError *error);

/* Writes the names of the bits as an array. */
void guarantees_put(JsonWriter *json, const char *name, uint64_t bits, const char *(*name_of)(uint64_t bit));

/* network.c: the network's mode, and the guarantees that it needs. */
int network_add(Spec *spec, SandboxError *error);

/* grants.c: the workspace and `paths`. */
int grants_add(Spec *spec, SandboxError *error);
int grants_finish(Spec *spec, SandboxError *error);
/* The only ways to change the rules after that. Each makes a new list, so that spec_restore() finds the old one. */
void grants_insert(Spec *spec, SandboxPath rule);
/* Takes out the guards at and beneath a path. */
void grants_drop_guards(Spec *spec, const char *path);
/* Points the rules within `directory` at its copy, which commands see at `shown_at`. With no copy, it drops them. */
void grants_move_to_copy(Spec *spec, const char *directory, const char *copy, const char *shown_at);
/* The deepest rule that covers a real path, or NULL. */
const SandboxPath *grants_cover(const Spec *spec, const char *path);
bool grants_writable(const Spec *spec, const char *path);
/* Whether a link on the way to the path is one that sandboxed code can change, and leads out of its sight. */
bool grants_link_escapes(Spec *spec, const char *path);
/* Whether every local backend shows it, with no grant. */
bool grants_is_system(const char *path);

/* guards.c: Cordon's own files, where a grant holds them. */
int guards_add(Spec *spec, SandboxError *error);
/* Whether the user named this guarded path, or a guarded directory above it, as writable. */
bool guards_are_lifted(const Spec *spec, const char *path);
/* Those that stay read-only. Of the files, only the absolute names are paths. */
Strings guards_own_directories(Arena *arena, const SandboxConfig *config);
Strings guards_own_files(Arena *arena, const SandboxConfig *config);
/* As cordon_spec_guard(), but makes the directory first if a sandbox otherwise could. */
int guards_add_directory(Spec *spec, const char *path, int access, SandboxError *error);

/* toolchains.c: the caller's PATH, and what it needs. */
int toolchains_add(Spec *spec, SandboxError *error);
/* Whether a local sandbox can read a real path, by the rules so far. */
bool toolchains_show(const Spec *spec, const char *real);

/* preferences.c: the caller's time zone, locale and terminal. */
int preferences_add(Spec *spec, SandboxError *error);
/* The name of the host's time zone; NULL if that is UTC, or has no name. */
const char *preferences_system_zone(Arena *arena);

#endif
