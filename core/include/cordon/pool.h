/* Sandboxes opened ahead of need, for a long-lived host. None is ever handed out twice. Safe between threads. */
#ifndef CORDON_POOL_H
#define CORDON_POOL_H

#include <cordon/sandbox.h>

typedef struct SandboxPool SandboxPool;

/* Keeps `ready` sandboxes open, from 1 to 1024, on a thread of its own; 0 means 4. One that has waited for a minute is
 * replaced. The config is copied; NULL means the defaults. A named sandbox is not fresh, and is refused. */
CORDON_API int cordon_pool_open(const SandboxConfig *config, size_t ready, SandboxPool **pool, SandboxError *error);

/* Gives a sandbox in which nothing has run for any caller. With none ready it is cordon_open(), as it always is in a
 * forked child. The sandbox is the caller's, and may outlive the pool. */
CORDON_API int cordon_pool_take(SandboxPool *pool, Sandbox **sandbox, SandboxError *error);

/* As cordon_close(), but on the pool's thread: what was left running inside ends a moment later. */
CORDON_API void cordon_pool_discard(SandboxPool *pool, Sandbox *sandbox);

/* How many are ready now. */
CORDON_API size_t cordon_pool_ready(SandboxPool *pool);

/* Closes those that are ready or discarded. No other call on the pool may be under way. */
CORDON_API void cordon_pool_close(SandboxPool *pool);

#endif
