/* One call of the backend: complete the request, refuse what the backend cannot take, and explain the result. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/admission.h"
#include "sandbox/result.h"
#include "sandbox/stage.h"

#include <sys/param.h>

enum { LARGEST_COMMAND = 4 << 20 };
/* Longer limits would overflow a deadline in microseconds. */
#define LONGEST_MS (INT64_C(1) << 52)

int sandbox_check_guarantees(const Sandbox *sandbox, SandboxError *error)
{
    return spec_check(&sandbox->spec, &sandbox->facts, sandbox->backend.plugin.name, error);
}

int sandbox_require(const Sandbox *sandbox, uint64_t ability, const char *purpose, SandboxError *error)
{
    if (sandbox->facts.abilities & ability)
        return 0;
    return cordon_fail(error, CORDON_E_UNSUPPORTED, 0,
                       "the %s backend lacks the ability '%s', which it takes to %s; pick another backend",
                       sandbox->backend.plugin.name, cordon_ability_name(ability), purpose);
}

static int check_abilities(const Sandbox *sandbox, const SandboxRequest *request, SandboxError *error)
{
    const struct {
        bool wanted;
        uint64_t ability;
        const char *purpose;
    } needs[] = {
        {request->argv && request->argv[0], CORDON_CAN_ARGV, "run a command or pass arguments"},
        {request->env || sandbox->spec.variables.count, CORDON_CAN_ARGV, "set variables"},
        {request->directory != NULL, CORDON_CAN_ARGV, "change directory"},
        {request->input || request->input_fd >= 0, CORDON_CAN_INPUT, "give a command input"},
        {request->rows > 0, CORDON_CAN_TERMINAL, "open a terminal"},
        {request->control_fd >= 0, CORDON_CAN_SIGNALS, "signal or cancel a command"},
    };
    for (size_t i = 0; i < COUNT(needs); i++)
        if (needs[i].wanted && sandbox_require(sandbox, needs[i].ability, needs[i].purpose, error) < 0)
            return -1;
    return 0;
}

static int check_request(const Sandbox *sandbox, const SandboxRequest *request, SandboxError *error)
{
    if (!request->code && (!request->argv || !request->argv[0]))
        return cordon_fail(error, CORDON_E_INVALID, 0, "a request needs a command or code");
    if (request->rows > UINT16_MAX || request->columns > UINT16_MAX || (request->rows && !request->columns))
        return cordon_fail(error, CORDON_E_INVALID, 0, "a terminal needs from 1 to 65535 rows and columns");
    if (request->input && request->input_fd >= 0)
        return cordon_fail(error, CORDON_E_INVALID, 0, "give input from memory or from a descriptor, not both");
    if (request->user && !text_equal(request->user, sandbox->spec.abi.user) &&
        !strings_contain(sandbox->users.items, request->user))
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0, "this sandbox has no user '%s'", request->user);
    size_t size = 0;
    EACH_STRING(word, request->argv)
        size += strlen(*word) + sizeof *word;
    EACH_STRING(entry, request->env) {
        if (**entry == '=' || !strchr(*entry, '='))
            return cordon_fail(error, CORDON_E_INVALID, 0, "a variable must be given as NAME=VALUE");
        size += strlen(*entry) + sizeof *entry;
    }
    if (size > LARGEST_COMMAND)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "arguments and variables may hold at most 4 MiB; use a file");
    return check_abilities(sandbox, request, error);
}

/* The guarantees that the request's own limits call for. */
static uint64_t time_limits(const SandboxRequest *request)
{
    uint64_t bits = 0;
    if (request->timeout_ms > 0)
        bits |= CORDON_ENFORCES_TIMEOUT;
    if (request->cpu_time_ms > 0)
        bits |= CORDON_ENFORCES_CPU_TIME;
    return bits;
}

/* A limit that this one call sets is needed like one in the config. */
static int check_limits(const Sandbox *sandbox, const SandboxRequest *request, SandboxError *error)
{
    const SandboxSpec *spec = &sandbox->spec.abi;
    uint64_t best_effort = spec->asked & ~spec->needs;
    Spec stricter = {.abi.needs = time_limits(request) & ~best_effort};
    return spec_check(&stricter, &sandbox->facts, sandbox->backend.plugin.name, error);
}

static int64_t limit_or_config(const Sandbox *sandbox, int64_t limit, const char *key, int64_t ceiling)
{
    if (limit < 0)
        limit = cordon_config_amount(sandbox->config, key);
    if (ceiling > 0 && (limit <= 0 || limit > ceiling))
        limit = ceiling;
    if (limit < 0)
        return 0;
    return MIN(limit, LONGEST_MS);
}

static void complete(const Sandbox *sandbox, SandboxRequest *request, Arena *arena)
{
    /* Without accounts, the further users are all the sandbox's own. */
    if (request->user && !sandbox->spec.abi.account_count && strings_contain(sandbox->users.items, request->user))
        request->user = NULL;
    request->env = environment_for(sandbox, arena, request);
    request->directory = path_join(arena, sandbox->facts.workspace, request->directory ? request->directory : ".");
    request->timeout_ms =
        limit_or_config(sandbox, request->timeout_ms, "limits.timeout", sandbox->config->longest_timeout_ms);
    request->cpu_time_ms =
        limit_or_config(sandbox, request->cpu_time_ms, "limits.cpu_time", sandbox->config->longest_cpu_time_ms);
    request->output_limit = limit_or_config(sandbox, request->output_limit, "limits.output", 0);
}

static uint64_t enforced(const Sandbox *sandbox, const SandboxRequest *request)
{
    uint64_t relevant = spec_relevant(&sandbox->spec) & ~(CORDON_ENFORCES_TIMEOUT | CORDON_ENFORCES_CPU_TIME);
    return sandbox->facts.guarantees & (relevant | time_limits(request));
}

static int call_top(Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result, SandboxError *cause)
{
    /* The record of a cancel may have gone to an earlier step that was ending anyway. */
    if (command_is_cancelled(request)) {
        result->outcome = CORDON_CANCELLED;
        return 0;
    }
    int64_t start = clock_us();
    int status = sandbox->top->execute(sandbox->top, request, result, cause);
    result->elapsed_us = (uint64_t)(clock_us() - start);
    return status;
}

/* Passes on what a plugin's `execute` returned, unless that breaks the contract. */
static int check_answer(const Sandbox *sandbox, int status, const SandboxResult *result, SandboxError *cause,
                        SandboxError *error)
{
    if (status == 0 && cordon_outcome_name(result->outcome))
        return 0;
    if (status == 0 || !cause->code)
        cordon_fail(cause, CORDON_E_PLUGIN, 0, "the %s backend's `execute` must set the result's outcome, or the error",
                    sandbox->backend.plugin.name);
    if (error)
        *error = *cause;
    return -1;
}

static int call_in_turn(Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    bool queued = !(sandbox->facts.abilities & CORDON_CAN_OVERLAP);
    SandboxError cause = {0};
    if (queued)
        pthread_mutex_lock(&sandbox->turn);
    int status = call_top(sandbox, request, result, &cause);
    if (queued)
        pthread_mutex_unlock(&sandbox->turn);
    stages_after_call(sandbox, result);
    return check_answer(sandbox, status, result, &cause, error);
}

int sandbox_call_backend(Sandbox *sandbox, const SandboxRequest *given, SandboxResult **made, SandboxError *error)
{
    *made = NULL;
    SandboxRequest request = *given;
    AUTO(result_scope) SandboxResult *result = result_new(&request, error);
    if (!result)
        return -1;
    result->backend = sandbox->backend.plugin.name;
    SandboxError cause = {0};
    int status = sandbox->bottom.execute(&sandbox->bottom, &request, result, &cause);
    if (check_answer(sandbox, status, result, &cause, error) < 0 || result_finish(result, error) < 0)
        return -1;
    *made = TAKE(result);
    return 0;
}

int sandbox_call(Sandbox *sandbox, const SandboxRequest *given, SandboxResult **made, SandboxError *error)
{
    if (check_request(sandbox, given, error) < 0)
        return -1;
    AUTO_ARENA Arena arena = {0};
    SandboxRequest request = *given;
    complete(sandbox, &request, &arena);
    AUTO(result_scope) SandboxResult *result = result_new(&request, error);
    if (!result)
        return -1;
    result->enforced = enforced(sandbox, &request);
    result->backend = sandbox->backend.plugin.name;

    /* Nobody sees the result of a script that does a file call. */
    bool is_explained = !text_equal(request.purpose, "files");
    if (is_explained)
        explain_attributes(sandbox, &request, result);
    SandboxRequest sent = request;
    if (limits_set_stack(sandbox, &sent, &arena, error) < 0)
        return -1;
    command_ask_for_pid(&sent, &arena);
    if (arena_check(&arena, error) < 0 || call_in_turn(sandbox, &sent, result, error) < 0)
        return -1;
    if (is_explained)
        explain_result(sandbox, &request, result);
    if (result_finish(result, error) < 0)
        return -1;
    *made = TAKE(result);
    return 0;
}

/* It holds no code of the caller's, and wrappers hear of it when a request takes it over. */
bool sandbox_start_ahead(Sandbox *sandbox, const SandboxRequest *given)
{
    AUTO_ARENA Arena arena = {0};
    SandboxRequest request = *given;
    complete(sandbox, &request, &arena);
    AUTO(result_scope) SandboxResult *result = NULL;
    if (limits_set_stack(sandbox, &request, &arena, NULL) < 0 || arena.failed)
        return false;
    return sandbox_call_backend(sandbox, &request, &result, NULL) == 0;
}

typedef struct Waiting {
    const SandboxRequest *request;
    int control_fd;
    Ending ending;
} Waiting;

/* There is no command yet, so a signal that would not end one is dropped. */
static bool gives_up(void *context)
{
    Waiting *waiting = context;
    SandboxControl control;
    waiting->ending = command_early_ending(waiting->request);
    while (!waiting->ending.outcome && control_read(&waiting->control_fd, &control))
        waiting->ending = ending_for(control);
    return waiting->ending.outcome;
}

static int end_unstarted(const Sandbox *sandbox, SandboxRequest *request, Ending ending, SandboxResult **made,
                         SandboxError *error)
{
    AUTO(result_scope) SandboxResult *result = result_new(request, error);
    if (!result)
        return -1;
    result->backend = sandbox->backend.plugin.name;
    result->outcome = ending.outcome;
    result->signal = ending.signal;
    if (result_finish(result, error) < 0)
        return -1;
    *made = TAKE(result);
    return 0;
}

static int execute_in_turn(Sandbox *sandbox, SandboxRequest request, SandboxResult **result, SandboxError *error)
{
    AUTO_ADMISSION Admission admission = {0};
    Waiting waiting = {&request, request.control_fd};
    if (admission_await(&admission, CALL_COMMAND, gives_up, &waiting) && command_admit(&request, error) < 0)
        return -1;
    if (!waiting.ending.outcome)
        waiting.ending = command_early_ending(&request);
    if (waiting.ending.outcome)
        return end_unstarted(sandbox, &request, waiting.ending, result, error);
    WatchedSink sinks[2];
    admission_watch(&admission, &request, sinks);
    sandbox->unsaved = true;
    return execution_continue(&(Execution){sandbox, sandbox->stages}, &request, result, error);
}

int cordon_execute(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    *result = NULL;
    if (request_check_origin(request, error) < 0 || check_limits(sandbox, request, error) < 0)
        return -1;
    int status = execute_in_turn(sandbox, *request, result, error);
    if (*result)
        result_stop_notifying(*result);
    return status;
}

int cordon_run(Sandbox *sandbox, const char *const *argv, SandboxResult **result, SandboxError *error)
{
    SandboxRequest request = request_defaults;
    request.argv = argv;
    return cordon_execute(sandbox, &request, result, error);
}

int cordon_run_code(Sandbox *sandbox, const char *code, const char *language, SandboxResult **result,
                    SandboxError *error)
{
    SandboxRequest request = request_defaults;
    request.code = code;
    request.language = language;
    return cordon_execute(sandbox, &request, result, error);
}
