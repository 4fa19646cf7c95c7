/* A pool of sandboxes. One worker thread opens them ahead of need, and closes those that have been used. */
#include "sandbox/pool.h"
#include "base/error.h"
#include "base/io.h"
#include "base/thread.h"
#include "config/config.h"
#include "sandbox/admission.h"

#include <string.h>
#include <sys/param.h>

enum {
    DEFAULT_READY = 4,
    MOST_READY = 1024,
    /* A sandbox shows the host as it was on opening, and a service ends one that idles. */
    FRESH_MS = 60000,
    /* Opening one slows a command that starts meanwhile, so a well-stocked pool lets that command go first. */
    REFILL_DELAY_MS = 5,
    RETRY_MS = 1000
};

typedef struct Ready {
    Sandbox *sandbox;
    int64_t stale_at;
} Ready;

struct SandboxPool {
    SandboxConfig *config;
    const Stage *const *stages;
    const Stage *sharer;
    PoolShare share;
    pid_t owner;
    pthread_t worker;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t size, ready_count, used_count;
    Ready *ready; /* oldest first */
    Sandbox **used;
    int64_t refill_at;
    bool failing, closing;
};

/* A forked child has no worker thread, and what is ready or shared is its parent's. */
static bool is_inherited(const SandboxPool *pool)
{
    return getpid() != pool->owner;
}

static int open_sandbox(SandboxPool *pool, const SandboxConfig *config, PoolNeed need, Sandbox **sandbox,
                        SandboxError *error)
{
    if (sandbox_open(config, pool->stages, sandbox, error) < 0)
        return -1;
    if (is_inherited(pool) || pool->sharer->pooled(*sandbox, &pool->share, need, error) == 0)
        return 0;
    cordon_close(TAKE(*sandbox));
    return -1;
}

static void push_ready(SandboxPool *pool, Sandbox *sandbox)
{
    pool->ready[pool->ready_count++] = (Ready){sandbox, deadline_after(FRESH_MS)};
}

static Sandbox *pop_oldest(SandboxPool *pool)
{
    Sandbox *oldest = pool->ready[0].sandbox;
    pool->ready_count--;
    memmove(pool->ready, pool->ready + 1, pool->ready_count * sizeof *pool->ready);
    return oldest;
}

static Sandbox *pop_used(SandboxPool *pool)
{
    pool->used_count--;
    return pool->used[pool->used_count];
}

/* The next three are called with the lock held, and drop it while they work or wait. */

static void close_one(SandboxPool *pool, Sandbox *sandbox)
{
    pthread_mutex_unlock(&pool->lock);
    cordon_close(sandbox);
    pthread_mutex_lock(&pool->lock);
}

/* After a failure, it tries again only once a caller has taken a sandbox. That caller's own open gives the error. */
static void open_one(SandboxPool *pool)
{
    Sandbox *sandbox;
    pthread_mutex_unlock(&pool->lock);
    bool failing = open_sandbox(pool, pool->config, POOL_AHEAD, &sandbox, NULL) < 0;
    pthread_mutex_lock(&pool->lock);
    pool->failing = failing;
    if (failing)
        pool->refill_at = NEVER;
    else
        push_ready(pool, sandbox);
}

static void work_once(SandboxPool *pool)
{
    int64_t now = clock_us();
    int64_t stale_at = pool->ready_count ? pool->ready[0].stale_at : NEVER;
    int64_t refill_at = pool->ready_count < pool->size ? pool->refill_at : NEVER;
    if (pool->used_count)
        close_one(pool, pop_used(pool));
    else if (refill_at <= now)
        open_one(pool);
    else if (stale_at <= now)
        close_one(pool, pop_oldest(pool));
    else
        thread_wait(&pool->changed, &pool->lock, MIN(stale_at, refill_at));
}

static void *work(void *argument)
{
    SandboxPool *pool = argument;
    /* This thread also closes sandboxes, which is what the others wait for. */
    AUTO_ADMISSION Admission admission = {0};
    admission_skip(&admission);
    HOLD(&pool->lock);
    while (!pool->closing)
        work_once(pool);
    while (pool->used_count || pool->ready_count) {
        if (pool->used_count)
            close_one(pool, pop_used(pool));
        else
            close_one(pool, pop_oldest(pool));
    }
    return NULL;
}

static void pool_free(SandboxPool *pool)
{
    if (!is_inherited(pool) && pool->ready_count)
        cordon_close(pop_oldest(pool));
    if (!is_inherited(pool) && pool->share.release)
        pool->share.release(pool->share.data);
    cordon_config_free(pool->config);
    free(pool->ready);
    free(pool->used);
    free(pool);
}

DEFINE_SCOPE(pool, SandboxPool *, pool_free)

static int begin_sharing(SandboxPool *pool, SandboxError *error)
{
    for (const Stage *const *stage = pool->stages; !pool->sharer; stage++)
        if ((*stage)->share)
            pool->sharer = *stage;
    if (pool->sharer->share(pool->config, &pool->share, error) < 0)
        return -1;
    if (!pool->share.must_try)
        return 0;
    Sandbox *first;
    if (open_sandbox(pool, pool->config, POOL_FIRST, &first, error) < 0)
        return -1;
    push_ready(pool, first);
    return 0;
}

int pool_open(const SandboxConfig *config, const Stage *const *stages, size_t ready, SandboxPool **opened,
              SandboxError *error)
{
    *opened = NULL;
    if (ready > MOST_READY)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "a pool keeps at most %d sandboxes ready", MOST_READY);
    if (config && config_value(config, "name"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "a named sandbox keeps its files, so it cannot come from a pool");
    AUTO(pool_scope) SandboxPool *pool = malloc(sizeof *pool);
    if (!pool)
        return fail_memory(error);
    size_t size = ready ? ready : DEFAULT_READY;
    *pool = (SandboxPool){.config = cordon_config_clone(config),
                          .stages = stages,
                          .owner = getpid(),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER,
                          .size = size,
                          .ready = calloc(size, sizeof *pool->ready),
                          .used = calloc(size, sizeof *pool->used)};
    if (!pool->config || !pool->ready || !pool->used)
        return fail_memory(error);
    if (begin_sharing(pool, error) < 0)
        return -1;
    if (thread_start(&pool->worker, work, pool) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start the pool's thread");
    *opened = TAKE(pool);
    return 0;
}

static Sandbox *take_ready(SandboxPool *pool)
{
    HOLD(&pool->lock);
    Sandbox *sandbox = NULL;
    if (pool->ready_count && pool->ready[0].stale_at > clock_us())
        sandbox = pop_oldest(pool);
    if (pool->failing)
        pool->refill_at = MIN(pool->refill_at, deadline_after(RETRY_MS));
    else if (pool->ready_count * 2 >= pool->size)
        pool->refill_at = deadline_after(REFILL_DELAY_MS);
    else
        pool->refill_at = 0;
    pthread_cond_signal(&pool->changed);
    return sandbox;
}

int cordon_pool_take(SandboxPool *pool, Sandbox **sandbox, SandboxError *error)
{
    /* One that is ready takes no more descriptors, but its successor will. */
    AUTO_ADMISSION Admission admission = {0};
    admission_await(&admission, CALL_OPEN, NULL, NULL);
    *sandbox = NULL;
    if (!is_inherited(pool))
        *sandbox = take_ready(pool);
    if (*sandbox)
        return 0;
    return open_sandbox(pool, pool->config, POOL_NOW, sandbox, error);
}

const SandboxConfig *pool_config(const SandboxPool *pool)
{
    return pool->config;
}

int pool_take_like(SandboxPool *pool, const SandboxConfig *config, Sandbox **sandbox, SandboxError *error)
{
    const cJSON *own = config_value(pool->config, "limits");
    const cJSON *wanted = config_value(config, "limits");
    if (own == wanted || cJSON_Compare(own, wanted, true))
        return cordon_pool_take(pool, sandbox, error);
    return open_sandbox(pool, config, POOL_NOW, sandbox, error);
}

int cordon_pool_take_with(SandboxPool *pool, const char *limits, Sandbox **sandbox, SandboxError *error)
{
    if (!limits)
        return cordon_pool_take(pool, sandbox, error);
    *sandbox = NULL;
    AUTO(config_scope) SandboxConfig *config = cordon_config_clone(pool->config);
    if (!config)
        return fail_memory(error);
    if (cordon_config_set_json(config, "limits", limits, "the call's limits", error) < 0)
        return -1;
    return pool_take_like(pool, config, sandbox, error);
}

static bool hand_over(SandboxPool *pool, Sandbox *sandbox)
{
    HOLD(&pool->lock);
    if (pool->used_count == pool->size)
        return false;
    pool->used[pool->used_count++] = sandbox;
    pthread_cond_signal(&pool->changed);
    return true;
}

void cordon_pool_discard(SandboxPool *pool, Sandbox *sandbox)
{
    /* Callers that outrun the worker close their own, which bounds the backlog. */
    if (sandbox && (is_inherited(pool) || !hand_over(pool, sandbox)))
        cordon_close(sandbox);
}

size_t cordon_pool_ready(SandboxPool *pool)
{
    if (is_inherited(pool))
        return 0;
    HOLD(&pool->lock);
    return pool->ready_count;
}

void cordon_pool_close(SandboxPool *pool)
{
    if (!pool)
        return;
    if (!is_inherited(pool)) {
        pthread_mutex_lock(&pool->lock);
        pool->closing = true;
        pthread_cond_signal(&pool->changed);
        pthread_mutex_unlock(&pool->lock);
        pthread_join(pool->worker, NULL);
        pthread_cond_destroy(&pool->changed);
        pthread_mutex_destroy(&pool->lock);
    }
    pool_free(pool);
}
