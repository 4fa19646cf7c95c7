/* A stage is one feature's part in the life of a sandbox. features/stages.c lists them, and open.c runs them:
 *
 *   once                 configure, plan, claim
 *   for each attempt     the backend's probe, fit, the check of the guarantees, fetch, the backend's create
 *   once one has worked  open
 *   for each request     execute, and after_call for each call of the backend
 *   at the end           close, the backend's dispose, release
 *
 * Each step runs for every stage that has it, in the order of the table; `close` and `release` run in reverse. */
#ifndef CORDON_SANDBOX_STAGE_H
#define CORDON_SANDBOX_STAGE_H

#include "sandbox/sandbox.h"

/* A request on its way through the stages. */
typedef struct Execution {
    Sandbox *sandbox;
    const Stage *const *next;
} Execution;

typedef struct ControlCall {
    const char *operation, *arguments;
    const cJSON *parsed; /* those arguments */
} ControlCall;

/* What one stage keeps for all the sandboxes of a pool. */
typedef struct PoolShare {
    void *data;
    void (*release)(void *data);
    bool must_try; /* the pool opens its first sandbox at once, so that a failure is the caller's to see */
} PoolShare;

typedef enum PoolNeed {
    POOL_FIRST, /* for `must_try` */
    POOL_AHEAD, /* no caller is waiting */
    POOL_NOW
} PoolNeed;

typedef int (*StageStep)(Sandbox *sandbox, SandboxError *error);

struct Stage {
    size_t state_size; /* of its own zeroed memory in each sandbox; see stage_state() */

    /* May change the sandbox's own config, before anything is planned from it. The stage has no memory yet. */
    StageStep configure;
    StageStep plan;  /* checks its settings, and adds to the spec. It also runs for `cordon backends` */
    StageStep claim; /* takes what only one sandbox may have, such as a lock */

    /* Every attempt starts from the spec as it was planned, so these two undo nothing. */
    StageStep fit;   /* changes the spec to suit the backend's facts */
    StageStep fetch; /* slow work, once the backend is known to meet the policy */
    /* The backend's `create` has failed. Returns true if `fit` has another way to try on the same backend. */
    bool (*fall_back)(Sandbox *sandbox, const SandboxError *error);

    StageStep open; /* commands can run */

    /* Only one stage has these two. The first runs as a pool opens. The second runs for each of its sandboxes, before
     * any caller has it. */
    int (*share)(const SandboxConfig *config, PoolShare *share, SandboxError *error);
    int (*pooled)(Sandbox *sandbox, const PoolShare *share, PoolNeed need, SandboxError *error);

    /* Goes around a request of the caller's, which it passes on with execution_continue() or serves itself. */
    int (*execute)(const Execution *execution, const SandboxRequest *request, SandboxResult **result,
                   SandboxError *error);
    void (*after_call)(Sandbox *sandbox, SandboxResult *result);
    void (*before_file_call)(const Sandbox *sandbox, const char *operation); /* see SandboxFileOperation */
    /* Serves cordon_control() in place of the plugins. Only one stage has it. */
    int (*control)(Sandbox *sandbox, const ControlCall *call, char **reply, SandboxError *error);

    StageStep save; /* for cordon_save(), beside the store's own part */

    void (*close)(Sandbox *sandbox);   /* commands can still run. Only if the sandbox opened */
    void (*release)(Sandbox *sandbox); /* also if opening failed, at any time from its own `plan` on */
};

/* The stage's memory in this sandbox. */
void *stage_state(const Sandbox *sandbox, const Stage *stage);

int execution_continue(const Execution *execution, const SandboxRequest *request, SandboxResult **result,
                       SandboxError *error);

/* For open.c and execute.c: each runs one step of every stage. */
int stages_configure(Sandbox *sandbox, SandboxError *error);
int stages_plan(Sandbox *sandbox, SandboxError *error);
int stages_claim(Sandbox *sandbox, SandboxError *error);
int stages_fit(Sandbox *sandbox, SandboxError *error);
int stages_fetch(Sandbox *sandbox, SandboxError *error);
bool stages_fall_back(Sandbox *sandbox, const SandboxError *error);
int stages_open(Sandbox *sandbox, SandboxError *error);
void stages_after_call(Sandbox *sandbox, SandboxResult *result);
void stages_before_file_call(const Sandbox *sandbox, const char *operation);
int stages_control(Sandbox *sandbox, const ControlCall *call, char **reply, SandboxError *error);
int stages_save(Sandbox *sandbox, SandboxError *error);
void stages_close(Sandbox *sandbox);
void stages_release(Sandbox *sandbox);

#endif
