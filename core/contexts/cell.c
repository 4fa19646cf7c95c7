/* Runs a cell in place of the backend: waits for its turn, finds or starts the interpreter, and settles the result. */
#include "contexts/cell.h"
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"
#include "process/relay.h"
#include "sandbox/result.h"

enum { TURN_CHECK_MS = 20 };

/* What the wrappers made of the environment, but without the variables that are for this cell alone. */
static Strings lasting_variables(Arena *arena, const CellOrder *order, const SandboxRequest *request)
{
    SandboxRequest plain = *request;
    plain.env = order->context->env;
    Strings env = {0};
    EACH_STRING(entry, request->env)
        if (!environment_entry(order->variables, *entry))
            strings_add(arena, &env, *entry);
    EACH_STRING(entry, environment_for(order->sandbox, arena, &plain))
        if (environment_entry(order->variables, *entry))
            strings_add(arena, &env, *entry);
    return environment_merge(arena, env.items, NULL);
}

/* The caller's variables, and those that a wrapper has changed since the interpreter started. */
static Strings passing_variables(Arena *arena, const CellOrder *order, const SandboxRequest *request,
                                 const char *const *lasting)
{
    Strings env = {0};
    EACH_STRING(entry, request->env)
        if (environment_entry(order->variables, *entry) || !strings_contain(lasting, *entry))
            strings_add(arena, &env, *entry);
    return env;
}

/* These two are fixed when an interpreter starts. */
static int check_fit(const CellOrder *order, const Interpreter *interpreter, const SandboxRequest *request,
                     SandboxError *error)
{
    const char *own = order->sandbox->spec.abi.user;
    const char *user = interpreter->user ? interpreter->user : own;
    if (!text_equal(user, request->user ? request->user : own))
        return cordon_fail(error, CORDON_E_INVALID, 0, "the context '%s' runs as %s; use another for another user",
                           order->context->name, user);
    if (request->cpu_time_ms > 0 && (!interpreter->cpu_time_ms || request->cpu_time_ms < interpreter->cpu_time_ms))
        return cordon_fail(error, CORDON_E_INVALID, 0,
                           "the context '%s' gets its limit of processor time from its first cell; restart it to lower "
                           "that",
                           order->context->name);
    return 0;
}

/* Attaches the cell to its interpreter, which is the one that it has already, or else a new one. */
static int attach(Cell *cell, const CellOrder *order, SandboxError *error)
{
    const SandboxRequest *request = cell->request;
    AUTO_ARENA Arena arena = {0};
    const char *const *lasting;
    if (cell->interpreter)
        lasting = cell->interpreter->env;
    else
        lasting = lasting_variables(&arena, order, request).items;
    Strings passing = passing_variables(&arena, order, request, lasting);
    const char *directory = order->changes_directory ? request->directory : NULL;
    if (arena_check(&arena, error) < 0)
        return -1;
    if (cell_encode(&cell->reader, order->code, directory, passing.items, &cell->fields, error) < 0)
        return -1;
    if (cell->interpreter) {
        HOLD(&cell->interpreter->lock);
        cell->interpreter->cell = cell;
        return 0;
    }
    cell->reader.keeps_early_errors = true;
    cell->interpreter = interpreter_start(order, request, lasting, cell, error);
    if (!cell->interpreter)
        return -1;
    context_set_interpreter(order->context, cell->interpreter);
    return 0;
}

static void detach(Cell *cell)
{
    HOLD(&cell->interpreter->lock);
    cell->interpreter->cell = NULL;
    cell->followed = true;
    pthread_cond_broadcast(&cell->interpreter->changed);
    /* Either wakes it. A write may fail, and a child that the host forked may hold the pipe open. */
    cell_wake(cell);
    close_fd(&cell->wake[1]);
}

static int run_attached(Cell *cell, SandboxResult *result, SandboxError *error)
{
    pthread_t supervisor;
    if (thread_start(&supervisor, cell_supervise, cell) < 0) {
        cordon_fail(error, CORDON_E_SETUP, errno, "start a thread for the cell");
        detach(cell);
        return -1;
    }
    cell->interpreter->cells++;
    int status = cell_follow(cell, result, error);
    detach(cell);
    pthread_join(supervisor, NULL);
    return status;
}

static void report_lost_state(SandboxResult *result, const Context *context, const char *cause)
{
    cordon_result_deny(result, "limit", "context", "the state of '%s' was lost, since %s", context->name, cause);
}

static const char *explain_loss(const Cell *cell)
{
    if (cell->was_killed)
        return "the cell would not stop, and its interpreter had to be killed; the next cell starts afresh";
    if (!cell->reader.begun[CELL_OUT])
        return "its interpreter ended before it ran this cell";
    return "its interpreter ended; the next cell starts afresh";
}

/* `total_us` is the interpreter's since it started. */
static void charge(Interpreter *interpreter, uint64_t total_us, SandboxResult *result)
{
    if (total_us < interpreter->cpu_us)
        return;
    result->cpu_us = total_us - interpreter->cpu_us;
    interpreter->cpu_us = total_us;
}

/* The interpreter's own end is then the cell's. */
static int settle_loss(const Cell *cell, Context *context, SandboxResult *result, SandboxError *error)
{
    context_set_interpreter(context, NULL);
    SandboxResult *own;
    if (cordon_command_wait(cell->interpreter->command, CORDON_FOREVER, &own, error) < 0)
        return -1;
    result->outcome = own->outcome;
    result->exit_code = own->exit_code;
    result->signal = own->signal;
    result->peak_memory = own->peak_memory;
    charge(cell->interpreter, own->cpu_us, result);
    result->state_lost = true;
    result_copy_denials(result, own);
    bool never_started = cell->reader.keeps_early_errors && !cell->reader.begun[CELL_OUT];
    if (never_started)
        cordon_result_deny(result, "limit", "context", "'%s' has no interpreter, since %s did not start", context->name,
                           context->kernel->language);
    else
        report_lost_state(result, context, explain_loss(cell));
    return 0;
}

static int settle(const Cell *cell, Context *context, Meter *meter, SandboxResult *result, SandboxError *error)
{
    const CellReader *reader = &cell->reader;
    if (reader->ended[CELL_OUT] && reader->ended[CELL_ERR] && !cell->was_killed) {
        result->outcome = CORDON_EXITED;
        result->exit_code = reader->status;
        result->peak_memory = reader->peak_memory;
        charge(cell->interpreter, reader->cpu_us, result);
        meter_read(meter, result);
    } else if (settle_loss(cell, context, result, error) < 0) {
        return -1;
    }
    if (cell->ending.outcome) {
        result->outcome = cell->ending.outcome;
        result->signal = cell->ending.signal;
    }
    if (cell->lost_output)
        result_note_unread(result, false);
    if (reader->dropped) {
        result->truncated = true;
        cordon_result_deny(result, "limit", "results",
                           "some were dropped, for a cell keeps at most %d results and %d MiB; write the rest to files",
                           CORDON_MOST_RESULTS, CORDON_RESULTS_MAX >> 20);
    }
    if (reader->left_out)
        cordon_result_deny(result, "limit", "json",
                           "a value has its text but no `json` or `data`, which hold under 100,000 items and 1,000 "
                           "levels; write it to a file");
    return 0;
}

/* As at the end of a script, files are flushed and exit handlers run, before the changes are listed. */
static void let_interpreter_exit(const Cell *cell, Context *context)
{
    cordon_command_close_input(cell->interpreter->command);
    cordon_command_wait(cell->interpreter->command, CELL_GRACE_MS, NULL, NULL);
    context_set_interpreter(context, NULL);
}

static void cell_free(Cell *cell)
{
    if (cell->interpreter) {
        warm_loan_begun(&cell->interpreter->loan);
        interpreter_release(cell->interpreter);
    }
    cell_reader_free(&cell->reader);
    buffer_free(&cell->fields);
    close_fd(&cell->wake[0]);
    close_fd(&cell->wake[1]);
}

static int run_in_turn(const CellOrder *order, const SandboxRequest *request, SandboxResult *result,
                       SandboxError *error)
{
    Context *context = order->context;
    AUTO(cell_free) Cell cell = {.request = request, .interpreter = context_interpreter(context), .wake = {-1, -1}};
    cell.clock = &order->sandbox->clock;
    cell.reader.largest_value = request->notify_result ? CORDON_STREAMED_RESULT_MAX : CORDON_RESULTS_MAX;
    cell.reader.reserve = request->reserve_result;
    cell.reader.reserve_context = request->results_context;
    bool ended_earlier = cell.interpreter && cell.interpreter->ended;
    if (ended_earlier)
        interpreter_release(TAKE(cell.interpreter));
    if (cell.interpreter && check_fit(order, cell.interpreter, request, error) < 0)
        return -1;
    if (system_pipe(cell.wake) < 0 || io_set_nonblocking(cell.wake[1]) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a pipe for the cell");

    AUTO(meter_free) Meter meter = {0};
    if (meter_start(&meter, order->sandbox, error) < 0 || attach(&cell, order, error) < 0)
        return -1;
    if (run_attached(&cell, result, error) < 0 || settle(&cell, context, &meter, result, error) < 0)
        return -1;
    if (ended_earlier)
        report_lost_state(result, context, "its interpreter had ended after the last cell; this one started afresh");
    if (request->last)
        let_interpreter_exit(&cell, context);
    return 0;
}

/* The wait may take as long as the cell itself may. */
static Ending await_turn(const CellOrder *order, const Turn *turn, const SandboxRequest *request)
{
    Timer timeout = timer_start(&order->sandbox->clock, request->timeout_ms);
    int control_fd = request->control_fd;
    while (!context_await_turn(order->context, turn, deadline_after(TURN_CHECK_MS))) {
        SandboxControl control;
        if (control_read(&control_fd, &control) && ending_for(control).outcome)
            return ending_for(control);
        if (timer_is_due(timeout))
            return (Ending){CORDON_TIMED_OUT};
    }
    return (Ending){0};
}

int cell_run(const struct SandboxCell *hook, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    const CellOrder *order = (const CellOrder *)hook;
    Turn turn = {0};
    context_join_queue(order->context, &turn);
    Ending ending = await_turn(order, &turn, request);
    result->outcome = ending.outcome;
    result->signal = ending.signal;
    if (ending.outcome == CORDON_TIMED_OUT)
        cordon_result_deny(result, "limit", "timeout", "this cell did not run, since '%s' was busy with an earlier one",
                           order->context->name);
    int status = 0;
    if (!ending.outcome)
        status = run_in_turn(order, request, result, error);
    context_leave_queue(order->context, &turn);
    return status;
}
