/* One call of the backend: complete the request, refuse what the backend cannot take, and explain the result. */
#include "packages/packages.h"
#include "runtimes/runtimes.h"
#include "sandbox/result.h"
#include "sandbox/sandbox.h"
#include "util/error.h"
#include "util/io.h"
#include "util/path.h"
#include "util/system.h"
#include "util/text.h"

#include <sys/param.h>

enum { CODE_TIMEOUT_MS = 30000, LARGEST_COMMAND = 4 << 20 };
#define LONGEST_MS (INT64_C(1) << 52)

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
        !strings_contain(sandbox->manifest_users.items, request->user))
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

/* A limit that this one call sets is needed like one in the config. */
static int check_limits(const Sandbox *sandbox, const SandboxRequest *request, SandboxError *error)
{
    uint64_t wanted = (request->timeout_ms > 0 ? CORDON_ENFORCES_TIMEOUT : 0) |
                      (request->cpu_time_ms > 0 ? CORDON_ENFORCES_CPU_TIME : 0);
    const SandboxSpec *spec = &sandbox->spec.abi;
    Spec stricter = {.abi.needs = wanted & ~(spec->asked & ~spec->needs)};
    return spec_check(&stricter, &sandbox->facts, sandbox->backend.plugin.name, error);
}

static int64_t limit_or_config(const Sandbox *sandbox, int64_t given, const char *key, int64_t fallback)
{
    int64_t amount = given >= 0 ? given : config_amount(sandbox->config, key);
    return amount >= 0 ? MIN(amount, LONGEST_MS) : fallback;
}

static void complete(Sandbox *sandbox, SandboxRequest *request, Arena *arena)
{
    const char *const *env = sandbox->env.items;
    /* Without accounts, a manifest's users are all the sandbox's own. */
    if (request->user && !sandbox->spec.abi.account_count &&
        strings_contain(sandbox->manifest_users.items, request->user))
        request->user = NULL;
    if (request->user && !text_equal(request->user, sandbox->spec.abi.user)) {
        const char *const own[] = {arena_format(arena, "USER=%s", request->user),
                                   arena_format(arena, "LOGNAME=%s", request->user),
                                   arena_format(arena, "HOME=%s", sandbox->facts.tmp), NULL};
        env = environment_merge(arena, env, own).items;
    }
    if (request->rows) {
        const char *term = system_variable("TERM");
        const char *const base[] = {arena_format(arena, "TERM=%s", term ? term : "xterm"), NULL};
        env = environment_merge(arena, base, env).items;
    }
    env = request->env ? environment_merge(arena, env, request->env).items : env;
    request->env = packages_environment(sandbox, arena, env);
    request->directory = path_join(arena, sandbox->facts.workspace, request->directory ? request->directory : ".");
    request->timeout_ms = limit_or_config(sandbox, request->timeout_ms, "limits.timeout", 0);
    request->cpu_time_ms = limit_or_config(sandbox, request->cpu_time_ms, "limits.cpu_time", 0);
    request->output_limit = limit_or_config(sandbox, request->output_limit, "limits.output", 0);
}

/* A program that the host has, in a place that the sandbox does not show. */
static void explain_absence(const Sandbox *sandbox, const char *name, SandboxResult *result, Arena *arena)
{
    uint64_t bits = sandbox->facts.guarantees;
    if (!(bits & CORDON_ENFORCES_FILES) || !(sandbox->facts.abilities & CORDON_CAN_HOST_TOOLS))
        return;
    const char *found = path_find_program(arena, name), *real = found ? path_real(arena, found) : NULL;
    const char *directory = found ? path_real(arena, path_parent(arena, found)) : NULL;
    if (!real || !directory)
        return;
    const char *places[] = {directory, path_parent(arena, real)};
    AUTO_BUFFER Buffer options = {0};
    for (size_t i = 0, count = text_equal(places[0], places[1]) ? 1 : 2; i < count; i++)
        if (!grants_is_system(places[i]) && !grants_cover(&sandbox->spec, i ? real : places[i]))
            buffer_format(&options, " --read %s", places[i]);
    if (options.size)
        cordon_result_deny(result, "file", found, "is on the host but not in the sandbox;%s would show it%s",
                           options.data,
                           *name != '/' && strchr(name, '/') ? ", and --workspace . would start there" : "");
}

static void explain(const Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result, Arena *arena)
{
    char size[24];
    if (result->outcome == CORDON_TIMED_OUT)
        cordon_result_deny(result, "limit", "timeout", "stopped after %g s; a longer --timeout would allow it",
                           (double)request->timeout_ms / 1000);
    if (result->outcome == CORDON_CPU_TIMED_OUT)
        cordon_result_deny(result, "limit", "cpu_time", "stopped after %g s of processor time; raise --cpu-time",
                           (double)request->cpu_time_ms / 1000);
    if (result->outcome == CORDON_OUT_OF_MEMORY)
        cordon_result_deny(result, "limit", "memory", "out of memory at %s; raise --memory",
                           text_size(size, sandbox->spec.abi.memory));
    /* With no mounts, such a program is in sight and cannot be executed. */
    if (result->outcome == CORDON_EXITED && (result->exit_code == 126 || result->exit_code == 127) && !request->code)
        explain_absence(sandbox, request->argv[0], result, arena);
}

static int call_top(Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    bool queued = !(sandbox->facts.abilities & CORDON_CAN_OVERLAP);
    if (queued)
        pthread_mutex_lock(&sandbox->turn);
    SandboxError cause = {0};
    int64_t start = clock_us();
    int status = sandbox->top->execute(sandbox->top, request, result, &cause);
    result->elapsed_us = (uint64_t)(clock_us() - start);
    if (queued)
        pthread_mutex_unlock(&sandbox->turn);
    git_guard_review(&sandbox->spec, result);
    if (status == 0 && cordon_outcome_name(result->outcome))
        return 0;
    if (status == 0 || !cause.code)
        cordon_fail(&cause, CORDON_E_PLUGIN, 0,
                    "the %s backend's `execute` must set the result's outcome, or the error",
                    sandbox->backend.plugin.name);
    if (error)
        *error = cause;
    return -1;
}

int sandbox_call(Sandbox *sandbox, const SandboxRequest *given, SandboxResult **made, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    SandboxRequest request = *given;
    if (check_request(sandbox, given, error) < 0)
        return -1;
    complete(sandbox, &request, &arena);
    if (arena.failed)
        return fail_memory(error);
    AUTO(result_scope) SandboxResult *result = result_new(&request, error);
    if (!result)
        return -1;
    uint64_t timed =
        (request.timeout_ms ? CORDON_ENFORCES_TIMEOUT : 0) | (request.cpu_time_ms ? CORDON_ENFORCES_CPU_TIME : 0);
    uint64_t relevant = (spec_relevant(&sandbox->spec) & ~(CORDON_ENFORCES_TIMEOUT | CORDON_ENFORCES_CPU_TIME)) | timed;
    result->enforced = sandbox->facts.guarantees & relevant;
    result->backend = sandbox->backend.plugin.name;
    if (call_top(sandbox, &request, result, error) < 0)
        return -1;
    explain(sandbox, &request, result, &arena);
    if (result_finish(result, error) < 0)
        return -1;
    *made = TAKE(result);
    return 0;
}

static int execute(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    if (!request->code)
        return sandbox_call(sandbox, request, result, error);
    SandboxRequest timed = *request;
    timed.timeout_ms = limit_or_config(sandbox, request->timeout_ms, "limits.timeout", CODE_TIMEOUT_MS);
    return runtime_run(sandbox, &timed, result, error);
}

int cordon_execute(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    *result = NULL;
    /* In one that the caller zeroed, every stream is descriptor 0, and the config's limits are off. */
    if (request->size != sizeof *request)
        return cordon_fail(error, CORDON_E_INVALID, 0, "make the request with cordon_request_new()");
    if (check_limits(sandbox, request, error) < 0)
        return -1;
    sandbox->unsaved = true;
    int status = request->track_changes ? changes_around(sandbox, request, result, error, execute)
                                        : execute(sandbox, request, result, error);
    if (status == 0)
        git_review(&sandbox->spec, *result);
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
