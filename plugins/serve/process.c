/* The commands of a sandbox: the core's handle runs each, and this file keeps the list and queues the output. */
#include "serve/process.h"
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "serve/files.h"

#include <inttypes.h>
#include <sys/param.h>

/* A listener's queues are short unless the server has memory to spare. The cost covers each copy on the way out. */
enum { SHORT_QUEUE = 16 << 10, LONG_QUEUE = 256 << 10, WIDE_COST = 4 << 20 };
enum { REMEMBER_MS = 30000, MOST_REMEMBERED = 64, START_TIMEOUT_MS = 5000 };

static void free_process(Process *process)
{
    cordon_command_free(process->command);
    share_return(process->box->tenant, process->box, SHARE_MEMORY, process->cost);
    pthread_cond_destroy(&process->changed);
    pthread_mutex_destroy(&process->input_lock);
    arena_free(&process->arena);
    free(process);
}

void processes_free(Box *box)
{
    while (box->processes) {
        Process *process = box->processes;
        box->processes = process->next;
        free_process(process);
    }
}

static bool is_for_clients(const Process *process)
{
    return process->listing && process->pid > 0;
}

/* Under the lock. Returns how many still run. */
static int64_t forget_ended(Box *box)
{
    int64_t running = 0;
    int64_t remembered = 0;
    int64_t now = clock_us();
    for (Process **link = &box->processes; *link;) {
        Process *process = *link;
        if (!process->ended)
            running++;
        if (process->references) {
            link = &process->next;
        } else if (is_for_clients(process) && now <= process->forget_at && remembered < MOST_REMEMBERED) {
            remembered++;
            link = &process->next;
        } else {
            *link = process->next;
            free_process(process);
        }
    }
    return running;
}

/* Under the lock. A running command holds a reference of its own. An ended one is remembered without its thread. */
static void drop_reference(Process *process)
{
    process->references--;
    if (!process->references)
        cordon_command_free(TAKE(process->command));
}

void process_release(Process *process)
{
    HOLD(&process->box->lock);
    drop_reference(process);
}

Process *process_find(Box *box, int64_t pid, const char *tag)
{
    HOLD(&box->lock);
    forget_ended(box);
    for (Process *process = box->processes; process; process = process->next) {
        if (is_for_clients(process) && (process->pid == pid || text_equal(process->tag, tag))) {
            process->references++;
            return process;
        }
    }
    return NULL;
}

bool process_has_ended(Process *process)
{
    HOLD(&process->box->lock);
    return process->ended;
}

/* How much of `size` every listener can take. */
static size_t find_room(const Process *process, int stream, size_t size)
{
    for (Listener *listener = process->listeners; listener; listener = listener->next) {
        size_t queued = listener->queued[stream].size;
        if (!listener->wide && queued + size > SHORT_QUEUE)
            listener->wide = share_borrow(process->box, WIDE_COST);
        /* Standard error may be read before the pid is, and must not stand in its way. */
        bool before_pid = !process->pid && stream == STREAM_ERR;
        size_t most = listener->wide || before_pid ? LONG_QUEUE : SHORT_QUEUE;
        size = MIN(size, most - MIN(most, queued));
    }
    return size;
}

static void shorten_queues(Listener *listener, Box *box)
{
    if (listener->wide)
        share_return(box->tenant, box, SHARE_MEMORY, WIDE_COST);
    listener->wide = false;
}

static int deliver(Process *process, int stream, const char *data, size_t size)
{
    Box *box = process->box;
    HOLD(&box->lock);
    for (;;) {
        size_t part = find_room(process, stream, size);
        for (Listener *listener = process->listeners; part && listener; listener = listener->next)
            buffer_add(&listener->queued[stream], data, part);
        pthread_cond_broadcast(&process->changed);
        data += part;
        size -= part;
        if (!size)
            return 0;
        /* Closing the stream stops a flood. Draining it would take the processors from those who end the sandbox. */
        if (box->ended)
            return -1;
        /* Until the command has started, nobody empties the queue. */
        if (!process->pid && stream == STREAM_ERR && clock_us() > process->start_deadline)
            return 0;
        wait_a_tick(&process->changed, &box->lock);
    }
}

static int deliver_out(void *process, const void *data, size_t size)
{
    return deliver(process, STREAM_OUT, data, size);
}

static int deliver_err(void *process, const void *data, size_t size)
{
    return deliver(process, STREAM_ERR, data, size);
}

static void take_event(void *context, int event)
{
    if (event != CORDON_EVENT_ENDED)
        return;
    Process *process = context;
    Box *box = process->box;
    SandboxResult *result;
    if (cordon_command_wait(process->command, 0, &result, &process->error) >= 0) {
        process->outcome = result->outcome;
        process->exit_code = result->exit_code;
        process->signal = result->signal;
    }
    box_leave(&process->visit);
    pthread_mutex_lock(&box->lock);
    process->ended = true;
    box_note_error(box, &process->error);
    process->forget_at = deadline_after(REMEMBER_MS);
    pthread_cond_broadcast(&process->changed);
    drop_reference(process);
    pthread_mutex_unlock(&box->lock);
    box_release(box);
}

static void cancel_command(void *context)
{
    const Process *process = context;
    if (process->command)
        cordon_command_cancel(process->command);
}

/* NULL stays NULL. Each text adds to the process's cost. */
static const char *keep_text(Process *process, const char *text)
{
    if (!text)
        return NULL;
    process->cost += (int64_t)(strlen(text) + sizeof text);
    return arena_text(&process->arena, text);
}

static const char *const *keep_texts(Process *process, const char *const *texts)
{
    Strings copy = {0};
    EACH_STRING(text, texts)
        strings_add(&process->arena, &copy, keep_text(process, *text));
    return copy.items;
}

static int prepare(Process *process, const Launch *launch, SandboxRequest *request, SandboxError *error)
{
    process->tag = keep_text(process, launch->tag);
    process->listing = keep_text(process, launch->listing);
    request->argv = keep_texts(process, launch->argv);
    request->env = keep_texts(process, launch->env);
    request->directory = keep_text(process, launch->directory);
    request->rows = launch->rows;
    request->columns = launch->columns;
    request->timeout_ms = launch->timeout_ms;
    request->cpu_time_ms = launch->cpu_time_ms;
    request->separate_err = launch->separate_err;
    request->out = (SandboxSink){deliver_out, process, -1};
    request->err = (SandboxSink){deliver_err, process, -1};
    request->notify = take_event;
    request->notify_context = process;

    process->cost = MAX(process->cost - FREE_BYTES, 0);
    if (share_take(process->box->tenant, process->box, SHARE_MEMORY, process->cost, error) < 0) {
        process->cost = 0;
        return -1;
    }
    return arena_check(&process->arena, error);
}

static void attach(Listener *listener, Process *process)
{
    listener->process = process;
    listener->next = process->listeners;
    process->listeners = listener;
    process->references++;
}

/* The lock keeps the command's output back until the listener is attached. */
static int start_and_list(Process *process, const SandboxRequest *request, int flags, Listener *listener,
                          SandboxError *error)
{
    Box *box = process->box;
    HOLD(&box->lock);
    /* The cancel may have come already, and found no command. */
    if (box->ended)
        return cordon_fail(error, CORDON_E_LOST, 0, "the sandbox has ended");
    if (forget_ended(box) >= box->server->max_commands)
        return fail_quota(error, "the sandbox runs its %" PRId64 " commands; end one, or raise --max-commands",
                          box->server->max_commands);
    if (cordon_command_start(box->sandbox, request, flags, &process->command, error) < 0)
        return -1;
    box->tenant->counts[COUNT_COMMANDS]++;
    box_hold(box);
    attach(listener, process);
    process->next = box->processes;
    box->processes = process;
    return 0;
}

static int launch_command(Process *process, const Launch *launch, Listener *listener, SandboxError *error)
{
    AUTO(request_scope) SandboxRequest *request = cordon_request_new();
    if (!request)
        return fail_memory(error);
    int flags = CORDON_FIND_PID;
    if (launch->input || process->terminal)
        flags |= CORDON_OPEN_INPUT;
    if (prepare(process, launch, request, error) < 0 || box_enter(process->box, &process->visit, error) < 0)
        return -1;
    if (start_and_list(process, request, flags, listener, error) < 0) {
        box_leave(&process->visit);
        return -1;
    }
    return 0;
}

/* Fails only if the directory is known to be missing. */
static int check_directory(Box *box, const char *directory, SandboxError *error)
{
    SandboxEntry entry;
    SandboxError cause;
    if (box_stat(box, directory, &entry, &cause) == 0) {
        if (entry.type == CORDON_DIRECTORY)
            return 0;
    } else if (cause.code != CORDON_E_NOT_FOUND && cause.code != CORDON_E_INVALID) {
        return 0;
    }
    return cordon_fail(error, CORDON_E_INVALID, 0, "cwd '%s' does not exist", directory);
}

static int explain_no_start(const Launch *launch, Listener *listener, SandboxError *error)
{
    const Process *process = listener->process;
    cordon_command_cancel(process->command);
    while (listener_take(listener))
        for (int stream = 0; stream < STREAMS; stream++)
            listener->taken[stream].size = MIN(listener->taken[stream].size, sizeof error->message);
    if (check_directory(process->box, launch->directory, error) < 0)
        return -1;
    if (process->error.code) {
        *error = process->error;
        return -1;
    }
    return cordon_fail(error, CORDON_E_SETUP, 0, "the command did not start (%s): %s",
                       cordon_outcome_name(process->outcome), buffer_text(&listener->taken[STREAM_ERR]));
}

int process_start(Box *box, const Launch *launch, Listener *listener, SandboxError *error)
{
    /* A command cannot start in a frozen sandbox. */
    AUTO_VISIT Visit starting = {0};
    if (box_enter(box, &starting, error) < 0)
        return -1;
    bool terminal = launch->rows > 0;
    /* On a terminal, the complaint about a missing directory would come where the pid is expected. */
    if (terminal && check_directory(box, launch->directory, error) < 0)
        return -1;
    Process *process = malloc(sizeof *process);
    if (!process)
        return fail_memory(error);
    *process = (Process){.box = box,
                         .visit = {cancel_command, process, VISIT_LASTING},
                         .terminal = terminal,
                         .start_deadline = deadline_after(START_TIMEOUT_MS),
                         .input_lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER,
                         .references = 1};
    if (launch_command(process, launch, listener, error) < 0) {
        free_process(process);
        return -1;
    }
    int64_t pid = cordon_command_pid(process->command);
    if (!pid) {
        explain_no_start(launch, listener, error);
        listener_detach(listener);
        return -1;
    }
    HOLD(&box->lock);
    process->pid = pid;
    return 0;
}

int process_write(Process *process, Call *call, const char *data, size_t size)
{
    HOLD(&process->input_lock);
    for (;;) {
        SandboxError error;
        int64_t put = cordon_command_write(process->command, data, size, TICK_MS, &error);
        if (put < 0 && error.code == CORDON_E_INVALID)
            return refuse(call, 500, "the command's stdin is not enabled, or is closed");
        if (put == (int64_t)size)
            return 0;
        if (put < 0 || call_abandoned(call))
            return refuse(call, 404, "the command ended before it took the input");
        data += put;
        size -= (size_t)put;
    }
}

void listener_attach(Listener *listener, Process *process)
{
    HOLD(&process->box->lock);
    attach(listener, process);
}

void listener_detach(Listener *listener)
{
    Process *process = TAKE(listener->process);
    if (!process)
        return;
    HOLD(&process->box->lock);
    Listener **link = &process->listeners;
    while (*link != listener)
        link = &(*link)->next;
    *link = listener->next;
    drop_reference(process);
    pthread_cond_broadcast(&process->changed);
    for (int stream = 0; stream < STREAMS; stream++) {
        buffer_free(&listener->queued[stream]);
        buffer_free(&listener->taken[stream]);
    }
    shorten_queues(listener, process->box);
}

void listener_cancel(Listener *listener)
{
    if (listener->process)
        cancel_command(listener->process);
    listener_detach(listener);
}

/* Moves what is queued to the end of what is taken. To save a copy, the two buffers change places. Only a wide listener
 * keeps the room that an earlier burst took. */
static void take_queue(Buffer *taken, Buffer *queued, bool wide)
{
    Buffer all = *queued;
    if (taken->size) {
        all = (Buffer){.failed = queued->failed};
        buffer_add(&all, taken->data, taken->size);
        buffer_add(&all, queued->data, queued->size);
        buffer_free(queued);
    }
    all.failed |= taken->failed;
    if (!wide)
        buffer_free(taken);
    *queued = (Buffer){.data = taken->data, .capacity = taken->capacity};
    *taken = all;
    if (taken->data)
        buffer_commit(taken, 0);
}

bool listener_take(Listener *listener)
{
    Process *process = listener->process;
    Buffer *queued = listener->queued;
    HOLD(&process->box->lock);
    if (!queued[STREAM_OUT].size && !queued[STREAM_ERR].size && !process->ended)
        wait_a_tick(&process->changed, &process->box->lock);
    if (queued[STREAM_OUT].size + queued[STREAM_ERR].size < SHORT_QUEUE)
        shorten_queues(listener, process->box);
    for (int stream = 0; stream < STREAMS; stream++)
        take_queue(&listener->taken[stream], &queued[stream], listener->wide);
    pthread_cond_broadcast(&process->changed);
    return !process->ended;
}
