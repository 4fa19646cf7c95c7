/* Entries in the user's cache, at cordon/KIND/ENTRY/. Each is made once, however many ask for it at the same time.
 *
 * An entry is a directory. It counts only once it holds the file `key`, which is put there last, so what a kill or a
 * full disk leaves is never used. Its maker locks the directory alone, and its users share the lock. */
#ifndef CORDON_UTIL_CACHE_H
#define CORDON_UTIL_CACHE_H

#include "util/arena.h"

typedef struct CacheOrder {
    const char *kind; /* such as "packages" */
    const char *key;  /* all that the content depends on, with a format's version. It is stored: no credentials */
    /* Fills the empty directory at `path`, with any names but those that begin with `key`. */
    int (*make)(void *context, const char *path, SandboxError *error);
    void (*waiting)(void *context); /* hears that another run is making it; or NULL */
    void *context;
} CacheOrder;

/* The directory that holds every kind, which need not exist; or NULL. */
const char *cache_root(Arena *arena);

/* Finds or makes the entry, and gives its real path. Returns a descriptor that keeps it in place until closed; or -1.
 */
int cache_hold(Arena *arena, const CacheOrder *order, const char **path, SandboxError *error);

/* Removes each entry of the kind that nobody holds, and that is half-made or was last asked for at least `idle_seconds`
 * ago. `chosen` may be NULL; it hears of each one first, and keeps it by returning false. */
int cache_prune(const char *kind, int64_t idle_seconds, bool (*chosen)(void *context, const char *path), void *context,
                SandboxError *error);

/* Stands for a text in a name or a key. It is not cryptographic. */
uint64_t cache_digest(const char *text);

#endif
