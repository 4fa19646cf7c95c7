/* Programs: code that one sandbox has compiled, for others to run. What the compiler made travels as a tar archive,
 * which only sandboxes unpack. */
#include "base/error.h"
#include "base/text.h"
#include "runtimes/runtimes.h"
#include "sandbox/pool.h"
#include "sandbox/result.h"

enum { LARGEST_PROGRAM = 256 << 20, COMPILE_MEMORY = 1 << 30, USUAL_PIDS = 4096 };

#define TRAVEL_ABILITIES (CORDON_CAN_ARGV | CORDON_CAN_STATE | CORDON_CAN_INPUT)

void cordon_program_free(SandboxProgram *program)
{
    if (!program)
        return;
    free(program->code);
    free(program->language);
    cordon_result_free(program->packed);
    free(program);
}

DEFINE_SCOPE(program, SandboxProgram *, cordon_program_free)

void cordon_program_use(SandboxProgram *program, SandboxRequest *request)
{
    request->code = program->code;
    request->language = program->language;
    request->program = program;
}

bool program_can_travel(const Sandbox *sandbox)
{
    return (sandbox->facts.abilities & TRAVEL_ABILITIES) == TRAVEL_ABILITIES;
}

static SandboxRequest request_for_files(const Job *job, const SandboxRequest *given)
{
    SandboxRequest request = request_defaults;
    request.user = given->user;
    request.command = given->command;
    request.control_fd = given->control_fd;
    request.timeout_ms = cordon_config_amount(job->sandbox->config, "limits.compile_timeout");
    request.cpu_time_ms = 0;
    return request;
}

static int fail_to(const char *action, const SandboxResult *result, SandboxError *error)
{
    return cordon_fail(error, CORDON_E_IO, 0, "could not %s the program (%s): %.*s", action,
                       cordon_outcome_name(result->outcome), (int)strcspn(result->err, "\n"), result->err);
}

int program_pack(Job *job, const SandboxRequest *given, SandboxError *error)
{
    SandboxProgram *program = given->program;
    SandboxRequest request = request_for_files(job, given);
    request.output_limit = LARGEST_PROGRAM;
    /* Its links lead into this sandbox's workspace, and the next makes its own. */
    if (job_call_in_directory(job, "find . -type l -exec rm {} + && exec tar -cf - .", &request, &program->packed,
                              error) < 0)
        return -1;
    if (program->packed->truncated)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "a compiled program may take at most 256 MiB");
    if (program->packed->exit_code != 0)
        return fail_to("pack", program->packed, error);
    return 0;
}

static bool has_met_limit(const SandboxResult *result, const char *limit)
{
    for (size_t i = 0; i < result->denied_count; i++)
        if (text_equal(result->denied[i].target, limit))
            return true;
    return false;
}

int program_unpack(Job *job, const SandboxRequest *given, SandboxResult **result, SandboxError *error)
{
    SandboxRequest request = request_for_files(job, given);
    request.input = given->program->packed->out;
    request.input_size = given->program->packed->out_size;
    AUTO(result_scope) SandboxResult *unpacked = NULL;
    if (job_call_in_directory(job, "exec tar -xmof -", &request, &unpacked, error) < 0)
        return -1;
    if (unpacked->outcome == CORDON_CANCELLED || unpacked->outcome == CORDON_OUT_OF_MEMORY)
        *result = TAKE(unpacked);
    else if (unpacked->exit_code != 0 && has_met_limit(unpacked, "disk"))
        return cordon_fail(error, CORDON_E_LIMIT, 0, "the program takes %s, which does not fit; raise --disk",
                           text_size((char[24]){0}, request.input_size));
    else if (unpacked->exit_code != 0)
        return fail_to("unpack", unpacked, error);
    return 0;
}

/* The pool's limits are meant for the program, and a compiler needs far more. */
static int give_compiler_room(SandboxConfig *config, SandboxError *error)
{
    static const char origin[] = "limits.compile_memory";
    const cJSON *chosen = config_value(config, origin);
    int64_t memory = cordon_config_amount(config, "limits.memory");
    int64_t pids = cordon_config_amount(config, "limits.pids");
    config_unset(config, "limits.disk");
    if (pids > 0 && pids < USUAL_PIDS)
        config_unset(config, "limits.pids");
    if (chosen)
        return config_set_value(config, "limits.memory", cJSON_Duplicate(chosen, true), origin, error);
    if (memory > 0 && memory < COMPILE_MEMORY)
        return cordon_config_set(config, "limits.memory", "1G", origin, error);
    return 0;
}

/* The usual advice names --memory, which is the program's. */
static void blame_compile_memory(SandboxResult *result)
{
    for (size_t i = 0; i < result->denied_count; i++)
        if (text_equal(result->denied[i].kind, "limit") && text_equal(result->denied[i].target, "memory"))
            ((SandboxDenial *)result->denied)[i].reason = "the compiler ran out of memory; raise limits.compile_memory";
}

static int compile_in_sandbox(SandboxPool *pool, SandboxRequest request, SandboxResult **result, SandboxError *error)
{
    AUTO(config_scope) SandboxConfig *config = cordon_config_clone(pool_config(pool));
    if (!config)
        return fail_memory(error);
    Sandbox *sandbox;
    if (give_compiler_room(config, error) < 0 || pool_take_like(pool, config, &sandbox, error) < 0)
        return -1;
    request.last = 1;
    if (!(sandbox->facts.abilities & CORDON_CAN_SIGNALS))
        request.control_fd = -1;
    int status = cordon_execute(sandbox, &request, result, error);
    if (status == 0)
        blame_compile_memory(*result);
    cordon_pool_discard(pool, sandbox);
    return status;
}

/* The result of a compiler that had nothing to do. */
static int succeed(const char *language, SandboxResult **made, SandboxError *error)
{
    SandboxRequest request = request_defaults;
    AUTO(result_scope) SandboxResult *result = result_new(&request, error);
    if (!result)
        return -1;
    result->backend = "";
    result->outcome = CORDON_EXITED;
    result_set_language(result, language, "compile");
    if (result_finish(result, error) < 0)
        return -1;
    *made = TAKE(result);
    return 0;
}

int cordon_pool_compile(SandboxPool *pool, const SandboxRequest *given, SandboxProgram **made, SandboxResult **result,
                        SandboxError *error)
{
    *made = NULL;
    *result = NULL;
    if (request_check_origin(given, error) < 0)
        return -1;
    if (!given->code)
        return cordon_fail(error, CORDON_E_INVALID, 0, "a request to compile needs code");
    AUTO_JSON cJSON *table = runtime_table(pool_config(pool), error);
    const cJSON *row = table ? runtime_find(table, pool_config(pool), given->language, error) : NULL;
    if (!row)
        return -1;
    AUTO(program_scope) SandboxProgram *program = calloc(1, sizeof *program);
    if (!program)
        return fail_memory(error);
    *program = (SandboxProgram){.code = strdup(given->code), .language = strdup(row->string)};
    if (!program->code || !program->language)
        return fail_memory(error);
    SandboxRequest request = *given;
    request.program = program;
    int status = runtime_has_compiler(row) ? compile_in_sandbox(pool, request, result, error)
                                           : succeed(row->string, result, error);
    if (status < 0)
        return -1;
    program->is_compiled = true;
    if ((*result)->exit_code == 0)
        *made = TAKE(program);
    return 0;
}
