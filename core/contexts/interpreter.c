/* The kernels, and the command that runs one. It goes straight to the backend: its first cell has passed the wrappers.
 */
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "contexts/cell.h"
#include "runtimes/runtimes.h"

/* With so much undelivered, the kernel is held up, as by a pipe. A cell that has to end gets more room. */
enum { FULL_QUEUE = 64 << 10, FULL_LAST_QUEUE = 1 << 20 };

static const char python_kernel[] = {
#include "core/contexts/inside/kernel.py.inc"
    0};
static const char javascript_kernel[] = {
#include "core/contexts/inside/kernel.js.inc"
    0};
static const char bash_kernel[] = {
#include "core/contexts/inside/kernel.sh.inc"
    0};
static const char java_kernel[] = {
#include "core/contexts/inside/Kernel.java.inc"
    0};
static const char r_kernel[] = {
#include "core/contexts/inside/kernel.R.inc"
    0};

/* For an interpreter that takes its program only from a file. The kernel removes the directory. */
#define SAVED_AS(name) "d=$(mktemp -d) && f=$d/" name " && printf %s \"$0\" >\"$f\" && exec "

static const Kernel kernels[] = {
    {"python", {"python3", "-c", python_kernel}, python_kernel},
    /* Node cannot move its own input out of the way of the code's children. */
    {"javascript", {"sh", "-c", "exec node -e \"$0\" 3<&0 </dev/null", javascript_kernel}},
    {"typescript", {"sh", "-c", "exec node -e \"$0\" typescript 3<&0 </dev/null", javascript_kernel}},
    {"java",
     {"sh", "-c", SAVED_AS("Kernel.java") "java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \"$f\" \"$f\"", java_kernel}},
    {"r", {"sh", "-c", SAVED_AS("kernel.R") "Rscript \"$f\" \"$f\" 3<&0 </dev/null", r_kernel}},
    {"bash", {"bash", "-c", bash_kernel}},
};

const Kernel *kernel_find(const Sandbox *sandbox, const char *language, SandboxError *error)
{
    AUTO_JSON cJSON *row = runtime_copy_row(sandbox, language, error);
    if (!row)
        return NULL;
    for (size_t i = 0; i < COUNT(kernels); i++)
        if (text_equal(kernels[i].language, row->string))
            return &kernels[i];
    cordon_fail(error, CORDON_E_INVALID, 0,
                "a context runs python, javascript, typescript, java, r or bash; run %s code without one", row->string);
    return NULL;
}

static bool must_wait(const Interpreter *interpreter)
{
    const Cell *cell = interpreter->cell;
    return cell && cell->reader.queued >= FULL_QUEUE && !cell->must_end && !interpreter->killed;
}

/* This thread also passes signals on, so it never waits once the cell has to end. */
static int take_output(Interpreter *interpreter, int stream, const char *data, size_t size)
{
    HOLD(&interpreter->lock);
    while (must_wait(interpreter))
        pthread_cond_wait(&interpreter->changed, &interpreter->lock);
    Cell *cell = interpreter->cell;
    if (!cell)
        return 0;
    CellReader *reader = &cell->reader;
    while (reader->queued >= FULL_LAST_QUEUE && reader->oldest) {
        AUTO(cell_event_scope) CellEvent *unread = cell_reader_take(reader);
        reader->queued -= unread->size;
        cell->lost_output = true;
    }
    cell_reader_add(reader, stream, data, size);
    pthread_cond_broadcast(&interpreter->changed);
    if (cell->must_end || reader->failed)
        cell_wake(cell);
    return 0;
}

static int take_out(void *interpreter, const void *data, size_t size)
{
    return take_output(interpreter, CELL_OUT, data, size);
}

static int take_err(void *interpreter, const void *data, size_t size)
{
    return take_output(interpreter, CELL_ERR, data, size);
}

static void take_event(void *context, int event)
{
    Interpreter *interpreter = context;
    HOLD(&interpreter->lock);
    if (event == CORDON_EVENT_ENDED)
        interpreter->ended = true;
    if (event == CORDON_EVENT_STOPPED && interpreter->cell)
        interpreter->cell->stopped = true;
    pthread_cond_broadcast(&interpreter->changed);
}

/* An image was saved with the sandbox's own variables, user and command. */
static bool may_resume(const CellOrder *order, const SandboxRequest *request)
{
    const Context *context = order->context;
    if (!context->kernel->script || request->user || (context->env && *context->env))
        return false;
    return text_equal(request->argv[0], context->kernel->argv[0]);
}

Interpreter *interpreter_start(const CellOrder *order, const SandboxRequest *given, const char *const *env, Cell *cell,
                               SandboxError *error)
{
    AUTO(interpreter_scope) Interpreter *interpreter = malloc(sizeof *interpreter);
    if (!interpreter) {
        fail_memory(error);
        return NULL;
    }
    *interpreter = (Interpreter){.cpu_time_ms = given->cpu_time_ms,
                                 .references = 1,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .changed = PTHREAD_COND_INITIALIZER,
                                 .cell = cell};
    Arena *arena = &interpreter->arena;
    interpreter->env = strings_copy(arena, env).items;
    if (given->user)
        interpreter->user = arena_text(arena, given->user);

    SandboxRequest request = request_defaults;
    request.argv = strings_copy(arena, given->argv).items;
    request.env = interpreter->env;
    request.directory = arena_text(arena, given->directory);
    request.user = interpreter->user;
    request.timeout_ms = 0;
    request.output_limit = 0;
    request.cpu_time_ms = given->cpu_time_ms;
    request.out = (SandboxSink){take_out, interpreter, -1};
    request.err = (SandboxSink){take_err, interpreter, -1};
    request.notify = take_event;
    request.notify_context = interpreter;
    if (arena_check(arena, error) < 0)
        return NULL;
    const Kernel *kernel = order->context->kernel;
    if (may_resume(order, given))
        warm_lend(&interpreter->loan, order->sandbox, kernel->language, kernel->script, &request);
    if (command_start_on_backend(order->sandbox, &request, CORDON_OPEN_INPUT, &interpreter->command, error) < 0)
        return NULL;
    return TAKE(interpreter);
}

void interpreter_kill(Interpreter *interpreter)
{
    cordon_command_cancel(interpreter->command);
    HOLD(&interpreter->lock);
    interpreter->killed = true;
    pthread_cond_broadcast(&interpreter->changed);
}

void interpreter_release(Interpreter *interpreter)
{
    if (atomic_fetch_sub(&interpreter->references, 1) > 1)
        return;
    cordon_command_free(interpreter->command);
    warm_loan_end(&interpreter->loan);
    pthread_cond_destroy(&interpreter->changed);
    pthread_mutex_destroy(&interpreter->lock);
    arena_free(&interpreter->arena);
    free(interpreter);
}
