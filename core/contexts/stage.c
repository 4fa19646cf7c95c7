/* The stage that serves a request with a `context`. See contexts.h. */
#include "base/error.h"
#include "base/path.h"
#include "contexts/contexts.h"
#include "runtimes/runtimes.h"
#include "sandbox/result.h"

static int plan(Sandbox *sandbox, SandboxError *error)
{
    (void)error;
    ContextTable *table = stage_state(sandbox, &contexts_stage);
    *table = (ContextTable){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    return 0;
}

static int check_cell(const Sandbox *sandbox, const SandboxRequest *request, SandboxError *error)
{
    static const uint64_t needed[] = {CORDON_CAN_ARGV, CORDON_CAN_INPUT, CORDON_CAN_SIGNALS, CORDON_CAN_OVERLAP};
    if (!request->code || request->program)
        return cordon_fail(error, CORDON_E_INVALID, 0, "a context runs code, and not a command or a compiled program");
    if (request->argv && request->argv[0])
        return cordon_fail(error, CORDON_E_INVALID, 0, "code in a context takes no arguments; pass variables instead");
    if (request->input_size || request->input_fd >= 0 || request->rows)
        return cordon_fail(error, CORDON_E_INVALID, 0,
                           "code in a context has no standard input and no terminal; put its input in a file, or "
                           "redirect it from /dev/null");
    for (size_t i = 0; i < COUNT(needed); i++)
        if (sandbox_require(sandbox, needed[i], "keep a context", error) < 0)
            return -1;
    return 0;
}

static int send_cell(Job *job, Context *context, const SandboxRequest *given, SandboxResult **result,
                     SandboxError *error)
{
    CellOrder order = {.hook = {cell_run},
                       .sandbox = job->sandbox,
                       .context = context,
                       .code = job->code,
                       .variables = given->env,
                       .changes_directory = given->directory != NULL};
    Strings env = {0};
    strings_extend(&job->arena, &env, context->env);
    strings_extend(&job->arena, &env, given->env);
    if (arena_check(&job->arena, error) < 0)
        return -1;

    SandboxRequest request = *given;
    request.cell = &order.hook;
    request.argv = context->kernel->argv;
    request.env = env.items;
    request.code = NULL;
    request.language = NULL;
    request.input = NULL;
    if (!request.directory)
        request.directory = context->directory;
    runtime_default_timeout(job->sandbox, &request);
    job_label(job, "run", &request);
    return sandbox_call(job->sandbox, &request, result, error);
}

static int execute(const Execution *execution, const SandboxRequest *given, SandboxResult **result, SandboxError *error)
{
    Sandbox *sandbox = execution->sandbox;
    if (!given->context)
        return execution_continue(execution, given, result, error);
    if (check_cell(sandbox, given, error) < 0)
        return -1;
    ContextSettings settings = {.name = given->context, .language = given->language};
    AUTO(context_scope) Context *context = context_open(sandbox, &settings, error);
    if (!context)
        return -1;
    AUTO(job_end) Job job = {0};
    if (job_begin(&job, sandbox, given->code, context->kernel->language, error) < 0)
        return -1;
    if (context->kernel->script && warm_preload(&job, given, error) < 0)
        return -1;
    if (send_cell(&job, context, given, result, error) < 0)
        return -1;
    Arena *arena = &((Result *)*result)->arena;
    result_set_language(*result, context->kernel->language, "run");
    (*result)->context = arena_text(arena, context->name);
    if (arena_check(arena, error) == 0)
        return 0;
    cordon_result_free(TAKE(*result));
    return -1;
}

const Stage contexts_stage = {
    .state_size = sizeof(ContextTable), .plan = plan, .execute = execute, .close = contexts_close};
