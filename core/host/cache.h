/* The core's own view of the user's cache. Two kinds of entry are its own:
 *
 *   builds/ENTRY/files       one workspace's caches, which its sandboxes write. See state/build-cache.c
 *   prebuilt/ENTRY           what Cordon has built ahead for a compiler. See runtimes/prebuilt.h
 *   prebuilt-files/ENTRY     the annex of that, which every sandbox may read
 *
 * Their keys are JSON objects, with the `format`. An entry's `key.size` has its last measure, as "BYTES FILES". */
#ifndef CORDON_HOST_CACHE_H
#define CORDON_HOST_CACHE_H

#include "host/spec.h"

#include <cordon/cache.h>

#define CACHE_BUILDS "builds"
#define CACHE_PREBUILT "prebuilt"
#define CACHE_KEY "key"
/* A link in an entry to a directory elsewhere, which goes with the entry. Whoever can open an entry can lock it, so
 * what other trust domains read must lie outside. */
#define CACHE_ANNEX "key.annex"

/* A wait that a user hardly notices. */
enum { CACHE_BRIEF_MS = 100 };

enum CacheFlag {
    CACHE_NO_WAIT = 1, /* fail rather than wait for another who is making it */
    CACHE_EMPTY = 2,   /* it starts with no content, so there is nothing to flush */
    CACHE_EXISTING = 4 /* fail rather than make it */
};

/* cache.c */
/* The directory that holds every kind of entry, which need not exist; or NULL. */
const char *cache_root(Arena *arena);
/* The one that holds the workspaces' caches, which no sandbox may see whole; or NULL. */
const char *cache_builds(Arena *arena);
/* As cordon_cache_hold(), with CacheFlag bits. */
int cache_hold(const SandboxCacheOrder *order, unsigned flags, char **path, SandboxError *error);
/* Removes the entry unless somebody holds it, and returns whether it did. What is left at the deadline no longer counts
 * as an entry, and goes later. */
bool cache_remove(const char *path, int64_t deadline);

/* cache-use.c */
extern const Key cache_keys[];
/* conf/caches.json, or NULL if memory ran out. */
cJSON *cache_table(void);
/* Whether the config wants caches, and the backend can show one and nothing else of the host. */
bool cache_suits(const Spec *spec, const SandboxFacts *facts);
/* Whether the cache is the caller's own, or would be once made. Root may have been given another user's home. */
bool cache_is_own(Arena *arena);
/* Whether the sandbox's home outlasts it, with whatever tools have cached there. */
bool cache_home_lasts(const Spec *spec);
/* A text that differs for a later directory at the same path; or NULL with errno. */
const char *cache_identity(Arena *arena, const char *directory);

/* A directory of the cache that a stage hands to the backend, unless the backend has failed with it. */
typedef struct CacheMount {
    const char *source;
    const char *shown;       /* where commands see it; NULL if this attempt goes without */
    const char *declined_by; /* the name of that backend; or NULL */
} CacheMount;

/* For each attempt. Returns whether it may have the mount. */
bool cache_mount_begin(CacheMount *mount, const char *backend);
/* Adds a rule which no stage sees, unless another is in the way. Its target counts only where there are mounts. */
void cache_mount_add(CacheMount *mount, Spec *spec, const SandboxFacts *facts, SandboxPath rule);
bool cache_mount_is_named(const CacheMount *mount, const SandboxError *error);
/* Returns whether the attempt had it, so that another is worth making. */
bool cache_mount_decline(CacheMount *mount, const char *backend);

/* cache-bounds.c */
/* Whether the entry alone passed the bound when it was last measured. */
bool cache_is_too_large(const SandboxConfig *config, const char *path);
/* For an entry that has just been let go. Measures it, and then spends at most `most_ms` on bringing all of them within
 * the bound. The next call does what is left. */
void cache_tidy(const SandboxConfig *config, const char *path, int64_t most_ms);

#endif
