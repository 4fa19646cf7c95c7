/* Running code: compile it if its language needs that, and then run it. */
#include "base/error.h"
#include "runtimes/prebuilt.h"
#include "runtimes/warm.h"
#include "sandbox/result.h"

#include <cordon/pool.h>

enum { CODE_TIMEOUT_MS = 30000 };

typedef struct Runtimes {
    cJSON
        *_Atomic table; /* NULL until it is needed. Parsing it anew would be most of the host's work for a warm call */
} Runtimes;

cJSON *runtime_copy_row(const Sandbox *sandbox, const char *language, SandboxError *error)
{
    /* An attached sandbox has no such stage. */
    Runtimes *runtimes = stage_state(sandbox, &runtimes_stage);
    AUTO_JSON cJSON *parsed = NULL;
    const cJSON *table = runtimes ? runtimes->table : NULL;
    if (!table) {
        parsed = runtime_table(sandbox->config, error);
        table = parsed;
    }
    if (!table)
        return NULL;
    if (parsed && runtimes && atomic_compare_exchange_strong(&runtimes->table, &(cJSON *){NULL}, parsed))
        parsed = NULL;
    const cJSON *row = runtime_find(table, sandbox->config, language, error);
    if (!row)
        return NULL;
    cJSON *copy = cJSON_Duplicate(row, true);
    if (!copy)
        fail_memory(error);
    return copy;
}

static bool is_sink(const SandboxSink *sink)
{
    return sink->write || sink->fd >= 0;
}

/* The compiler's messages are held back, so that one which succeeds adds nothing to the program's output. */
static int compile(Job *job, const SandboxRequest *given, SandboxResult **result, SandboxError *error)
{
    SandboxRequest request = *given;
    request.argv = NULL;
    request.input = NULL;
    request.input_fd = -1;
    request.out = request_defaults.err;
    request.err = request_defaults.err;
    request.rows = 0;
    request.columns = 0;
    request.timeout_ms = cordon_config_amount(job->sandbox->config, "limits.compile_timeout");
    request.cpu_time_ms = 0;
    request.notify_denial = NULL;
    if (prebuilt_compile(job, &request, result, error) < 0)
        return -1;
    SandboxResult *made = *result;
    if (made->exit_code == 0)
        return 0;
    const SandboxSink *sink = &given->err;
    if (given->rows && !given->separate_err)
        sink = &given->out; /* a terminal has one stream */
    if (is_sink(sink)) {
        cordon_sink_write(sink, made->err, made->err_size);
        made->err = "";
        made->err_size = 0;
    }
    for (size_t i = 0; given->notify_denial && i < made->denied_count; i++)
        given->notify_denial(given->notify_context, &made->denied[i]);
    return 0;
}

/* Each of these serves the request, and says in which `phase` it ended; NULL if that is unknown. */

static int compile_only(Job *job, const SandboxRequest *given, SandboxResult **result, const char **phase,
                        SandboxError *error)
{
    *phase = "compile";
    if (sandbox_require(job->sandbox, CORDON_CAN_ARGV, "compile code without running it", error) < 0 ||
        compile(job, given, result, error) < 0)
        return -1;
    if ((*result)->exit_code != 0 || !program_can_travel(job->sandbox))
        return 0;
    if (program_pack(job, given, error) == 0)
        return 0;
    cordon_result_free(TAKE(*result));
    return -1;
}

static int run_compiled(Job *job, const SandboxRequest *given, SandboxResult **result, const char **phase,
                        SandboxError *error)
{
    *phase = "run";
    if (program_unpack(job, given, result, error) < 0)
        return -1;
    if (*result)
        return 0;
    return job_call(job, (const char *const[]){"run", NULL}, given, result, error);
}

static int compile_and_run(Job *job, const SandboxRequest *given, SandboxResult **result, const char **phase,
                           SandboxError *error)
{
    /* Where nothing lasts between calls, both phases are one. */
    if (runtime_has_compiler(job->row) && !(job->sandbox->facts.abilities & CORDON_CAN_STATE))
        return job_call(job, (const char *const[]){"compile", "run", NULL}, given, result, error);
    *phase = "compile";
    if (runtime_has_compiler(job->row) && compile(job, given, result, error) < 0)
        return -1;
    if (*result && (*result)->exit_code != 0)
        return 0;
    cordon_result_free(TAKE(*result));
    *phase = "run";
    return job_call(job, (const char *const[]){"run", NULL}, given, result, error);
}

static int leave_to_backend(Job *job, const SandboxRequest *given, SandboxResult **result, SandboxError *error)
{
    SandboxRequest request = *given;
    request.code = job->code;
    request.language = job->row->string;
    request.program = NULL;
    job_label(job, "run", &request);
    return sandbox_call(job->sandbox, &request, result, error);
}

static int serve(Job *job, const SandboxRequest *given, SandboxResult **result, const char **phase, SandboxError *error)
{
    const SandboxProgram *program = given->program;
    if (program && !program->is_compiled)
        return compile_only(job, given, result, phase, error);
    if (program && program->packed && program_can_travel(job->sandbox))
        return run_compiled(job, given, result, phase, error);
    if (job->sandbox->facts.abilities & CORDON_CAN_CODE)
        return leave_to_backend(job, given, result, error);
    int served = warm_run(job, given, result, error);
    if (!served)
        return compile_and_run(job, given, result, phase, error);
    *phase = "run";
    return served;
}

static int run_code(Sandbox *sandbox, const SandboxRequest *given, SandboxResult **result, SandboxError *error)
{
    AUTO(job_end) Job job = {0};
    if (job_begin(&job, sandbox, given->code, given->language, error) < 0)
        return -1;
    job_name_file(&job, given->file_name);
    const char *phase = NULL;
    int status = serve(&job, given, result, &phase, error);
    job_spare_cleaning(&job, given);
    if (status < 0)
        return -1;
    if (!phase && (*result)->exit_code == 0)
        phase = "run";
    result_set_language(*result, job.row->string, phase);
    return 0;
}

void runtime_default_timeout(const Sandbox *sandbox, SandboxRequest *request)
{
    if (request->timeout_ms < 0 && cordon_config_amount(sandbox->config, "limits.timeout") < 0)
        request->timeout_ms = CODE_TIMEOUT_MS;
}

static int execute(const Execution *execution, const SandboxRequest *given, SandboxResult **result, SandboxError *error)
{
    Sandbox *sandbox = execution->sandbox;
    if (!given->code)
        return execution_continue(execution, given, result, error);
    SandboxRequest request = *given;
    runtime_default_timeout(sandbox, &request);
    return run_code(sandbox, &request, result, error);
}

static void release(Sandbox *sandbox)
{
    Runtimes *runtimes = stage_state(sandbox, &runtimes_stage);
    cJSON_Delete(runtimes->table);
}

const Stage runtimes_stage = {.state_size = sizeof(Runtimes), .execute = execute, .release = release};
