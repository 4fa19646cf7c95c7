/* Runs each step of the stages. */
#include "sandbox/stage.h"
#include "base/error.h"

void *stage_state(const Sandbox *sandbox, const Stage *stage)
{
    for (size_t i = 0; i < sandbox->planned_stages; i++)
        if (sandbox->stages[i] == stage)
            return sandbox->stage_states[i];
    return NULL;
}

int stages_plan(Sandbox *sandbox, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    size_t count = 0;
    while (sandbox->stages[count])
        count++;
    sandbox->stage_states = arena_alloc(arena, count * sizeof(void *));
    if (!sandbox->stage_states)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        const Stage *stage = sandbox->stages[i];
        if (stage->state_size)
            sandbox->stage_states[i] = arena_alloc(arena, stage->state_size);
        if (arena->failed)
            return fail_memory(error);
        sandbox->planned_stages++;
        if (stage->plan && stage->plan(sandbox, error) < 0)
            return -1;
    }
    return 0;
}

/* `member` is where the step lies in a Stage. */
static int run_step(Sandbox *sandbox, size_t member, SandboxError *error)
{
    for (const Stage *const *stage = sandbox->stages; *stage; stage++) {
        StageStep step = *(const StageStep *)(const void *)((const char *)*stage + member);
        if (step && step(sandbox, error) < 0)
            return -1;
    }
    return 0;
}

int stages_configure(Sandbox *sandbox, SandboxError *error)
{
    return run_step(sandbox, offsetof(Stage, configure), error);
}

int stages_claim(Sandbox *sandbox, SandboxError *error)
{
    return run_step(sandbox, offsetof(Stage, claim), error);
}

int stages_save(Sandbox *sandbox, SandboxError *error)
{
    return run_step(sandbox, offsetof(Stage, save), error);
}

int stages_fit(Sandbox *sandbox, SandboxError *error)
{
    return run_step(sandbox, offsetof(Stage, fit), error);
}

int stages_fetch(Sandbox *sandbox, SandboxError *error)
{
    return run_step(sandbox, offsetof(Stage, fetch), error);
}

int stages_open(Sandbox *sandbox, SandboxError *error)
{
    return run_step(sandbox, offsetof(Stage, open), error);
}

bool stages_fall_back(Sandbox *sandbox, const SandboxError *error)
{
    for (const Stage *const *stage = sandbox->stages; *stage; stage++)
        if ((*stage)->fall_back && (*stage)->fall_back(sandbox, error))
            return true;
    return false;
}

int execution_continue(const Execution *execution, const SandboxRequest *request, SandboxResult **result,
                       SandboxError *error)
{
    for (const Stage *const *stage = execution->next; *stage; stage++)
        if ((*stage)->execute)
            return (*stage)->execute(&(Execution){execution->sandbox, stage + 1}, request, result, error);
    return sandbox_call(execution->sandbox, request, result, error);
}

void stages_after_call(Sandbox *sandbox, SandboxResult *result)
{
    for (const Stage *const *stage = sandbox->stages; *stage; stage++)
        if ((*stage)->after_call)
            (*stage)->after_call(sandbox, result);
}

void stages_before_file_call(const Sandbox *sandbox, const char *operation)
{
    for (const Stage *const *stage = sandbox->stages; *stage; stage++)
        if ((*stage)->before_file_call)
            (*stage)->before_file_call(sandbox, operation);
}

int stages_control(Sandbox *sandbox, const ControlCall *call, char **reply, SandboxError *error)
{
    for (const Stage *const *stage = sandbox->stages; *stage; stage++)
        if ((*stage)->control)
            return (*stage)->control(sandbox, call, reply, error);
    return sandbox_control_plugins(sandbox, call->operation, call->arguments, reply, error);
}

void stages_close(Sandbox *sandbox)
{
    for (size_t i = sandbox->planned_stages; i > 0; i--)
        if (sandbox->stages[i - 1]->close)
            sandbox->stages[i - 1]->close(sandbox);
}

void stages_release(Sandbox *sandbox)
{
    for (size_t i = sandbox->planned_stages; i > 0; i--)
        if (sandbox->stages[i - 1]->release)
            sandbox->stages[i - 1]->release(sandbox);
}
