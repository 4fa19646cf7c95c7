/* The command handle: cordon_execute() on a thread of its own, with a socket for input and a pipe for signals. */
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"
#include "sandbox/admission.h"
#include "sandbox/sandbox.h"

#include <poll.h>
#include <string.h>

#define PID_MARK "cordon-pid="

enum { LONGEST_PID_LINE = 64 };

typedef int (*Executor)(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error);

struct SandboxCommand {
    Sandbox *sandbox;
    Executor execute;
    SandboxRequest request; /* its `input_fd` and `control_fd` are the reading ends */
    int flags;
    pthread_t thread;
    atomic_bool cancelled;

    pthread_mutex_t input_lock; /* held for a whole write, so that two never mix */
    int input;
    bool input_closed; /* by the caller */

    /* For CORDON_FIND_PID, on the command's thread: its output until the pid is known, and where that goes then. */
    Buffer first_line;
    SandboxSink out;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    int control;
    bool is_waiting;     /* for its turn, and so with no `control` yet */
    Ending early_ending; /* what it was told meanwhile */
    int64_t pid;
    bool ended;
    SandboxResult *result; /* NULL if the sandbox failed it */
    SandboxError error;
};

static int64_t deadline_for(int64_t timeout_ms)
{
    if (timeout_ms == 0)
        return clock_us();
    /* deadline_after() takes any other amount up to 0 for no limit. */
    return deadline_after(timeout_ms);
}

static void close_reading_ends(SandboxCommand *command)
{
    if (command->flags & CORDON_OPEN_INPUT)
        io_hang_up(&command->request.input_fd);
    close_fd(&command->request.control_fd);
}

static void destroy(SandboxCommand *command)
{
    close_reading_ends(command);
    close_fd(&command->input);
    close_fd(&command->control);
    buffer_free(&command->first_line);
    cordon_result_free(command->result);
    pthread_cond_destroy(&command->changed);
    pthread_mutex_destroy(&command->lock);
    pthread_mutex_destroy(&command->input_lock);
    free(command);
}

static void *run(void *argument)
{
    SandboxCommand *command = argument;
    void (*notify)(void *context, int event) = command->request.notify;
    void *context = command->request.notify_context;
    AUTO_ADMISSION Admission admission = {0};
    if (!(command->flags & CORDON_WAIT_TURN))
        admission_skip(&admission);
    SandboxResult *result;
    command->execute(command->sandbox, &command->request, &result, &command->error);

    /* A handle may be kept long after its command, so the descriptors go now. Closing the reading end also wakes a
     * writer that waits. */
    pthread_mutex_lock(&command->lock);
    close_fd(&command->control);
    close_reading_ends(command);
    pthread_mutex_unlock(&command->lock);
    pthread_mutex_lock(&command->input_lock);
    close_fd(&command->input);
    pthread_mutex_unlock(&command->input_lock);

    pthread_mutex_lock(&command->lock);
    command->result = result;
    command->ended = true;
    pthread_cond_broadcast(&command->changed);
    pthread_mutex_unlock(&command->lock);
    /* Last, because it may free the handle. */
    if (notify)
        notify(context, CORDON_EVENT_ENDED);
    return NULL;
}

static int open_ends(int (*make)(int ends[2]), int *reading, int *writing, SandboxError *error)
{
    int ends[2];
    if (make(ends) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a pipe for the command");
    *reading = ends[0];
    *writing = ends[1];
    if (io_set_nonblocking(*writing) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a pipe for the command");
    return 0;
}

static int open_control(SandboxCommand *command, SandboxError *error)
{
    if (!(command->sandbox->facts.abilities & CORDON_CAN_SIGNALS))
        return 0;
    return open_ends(system_pipe, &command->request.control_fd, &command->control, error);
}

int command_admit(SandboxRequest *request, SandboxError *error)
{
    SandboxCommand *command = request->command;
    if (!command)
        return 0;
    HOLD(&command->lock);
    if (!command->is_waiting)
        return 0;
    command->is_waiting = false;
    if (open_control(command, error) < 0)
        return -1;
    request->control_fd = command->request.control_fd;
    return 0;
}

Ending command_early_ending(const SandboxRequest *request)
{
    SandboxCommand *command = request->command;
    if (!command || !(command->flags & CORDON_WAIT_TURN))
        return (Ending){0};
    if (command->cancelled)
        return (Ending){CORDON_CANCELLED};
    HOLD(&command->lock);
    return command->early_ending;
}

static int begin(SandboxCommand *command, SandboxError *error)
{
    SandboxRequest *request = &command->request;
    if (!command->is_waiting && open_control(command, error) < 0)
        return -1;
    if ((command->flags & CORDON_OPEN_INPUT) &&
        open_ends(system_socket_pair, &request->input_fd, &command->input, error) < 0)
        return -1;
    /* The thread cannot end, and so cannot free the handle, before `thread` is set. */
    HOLD(&command->lock);
    if (thread_start(&command->thread, run, command) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start a thread for the command");
    return 0;
}

static int check_start(const SandboxRequest *request, int flags, SandboxError *error)
{
    if (request_check_origin(request, error) < 0)
        return -1;
    if (request->control_fd >= 0)
        return cordon_fail(error, CORDON_E_INVALID, 0, "a command's handle sends its signals, so set no `control_fd`");
    if ((flags & CORDON_OPEN_INPUT) && (request->input || request->input_fd >= 0))
        return cordon_fail(error, CORDON_E_INVALID, 0, "give input in the request or through the handle, not both");
    if ((flags & CORDON_FIND_PID) && request->code)
        return cordon_fail(error, CORDON_E_INVALID, 0, "code runs as several commands, so it has no one pid");
    return 0;
}

static int start(Sandbox *sandbox, Executor execute, const SandboxRequest *request, int flags, SandboxCommand **started,
                 SandboxError *error)
{
    *started = NULL;
    if (check_start(request, flags, error) < 0)
        return -1;
    SandboxCommand *command = malloc(sizeof *command);
    if (!command)
        return fail_memory(error);
    *command = (SandboxCommand){.sandbox = sandbox,
                                .execute = execute,
                                .request = *request,
                                .flags = flags,
                                .input_lock = PTHREAD_MUTEX_INITIALIZER,
                                .input = -1,
                                .input_closed = !(flags & CORDON_OPEN_INPUT),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .control = -1,
                                .is_waiting = flags & CORDON_WAIT_TURN};
    command->request.command = command;
    /* Before the thread starts, since a callback may look for the handle there. */
    *started = command;
    if (begin(command, error) < 0) {
        destroy(TAKE(*started));
        return -1;
    }
    return 0;
}

int cordon_command_start(Sandbox *sandbox, const SandboxRequest *request, int flags, SandboxCommand **started,
                         SandboxError *error)
{
    return start(sandbox, cordon_execute, request, flags, started, error);
}

int command_start_on_backend(Sandbox *sandbox, const SandboxRequest *request, int flags, SandboxCommand **started,
                             SandboxError *error)
{
    return start(sandbox, sandbox_call_backend, request, flags, started, error);
}

/* The pid that a line of PID_MARK and digits gives, or -1. */
static int64_t read_pid(const Buffer *line)
{
    const char *digits = text_after(buffer_text(line), PID_MARK);
    if (!digits)
        return -1;
    long long pid = strtoll(digits, NULL, 10);
    if (pid <= 0 || pid > INT32_MAX)
        return -1;
    return pid;
}

/* Takes the first line of output for the pid, and passes on all that follows. */
static int take_pid(void *context, const void *data, size_t size)
{
    SandboxCommand *command = context;
    if (command->pid)
        return cordon_sink_write(&command->out, data, size);
    Buffer *line = &command->first_line;
    buffer_add(line, data, size);
    const char *end = memchr(buffer_text(line), '\n', line->size);
    if (!end && line->size < LONGEST_PID_LINE && !line->failed)
        return 0;

    int64_t pid = end ? read_pid(line) : -1;
    pthread_mutex_lock(&command->lock);
    command->pid = pid;
    pthread_cond_broadcast(&command->changed);
    pthread_mutex_unlock(&command->lock);
    /* On a terminal, the first line may instead say why the shell did not start. */
    size_t taken = pid > 0 ? (size_t)(end + 1 - line->data) : 0;
    int status = cordon_sink_write(&command->out, buffer_text(line) + taken, line->size - taken);
    buffer_free(line);
    return status;
}

/* Only the command can tell its pid on every backend. */
void command_ask_for_pid(SandboxRequest *request, Arena *arena)
{
    SandboxCommand *command = request->command;
    if (!command || !(command->flags & CORDON_FIND_PID))
        return;
    request_run_first(request, arena, "echo " PID_MARK "$$");
    command->out = request->out;
    request->out = (SandboxSink){take_pid, command, -1};
}

int64_t cordon_command_pid(SandboxCommand *command)
{
    if (!(command->flags & CORDON_FIND_PID))
        return 0;
    HOLD(&command->lock);
    while (!command->pid && !command->ended)
        pthread_cond_wait(&command->changed, &command->lock);
    if (command->pid < 0)
        return 0;
    return command->pid;
}

int64_t cordon_command_write(SandboxCommand *command, const void *data, size_t size, int64_t timeout_ms,
                             SandboxError *error)
{
    HOLD(&command->input_lock);
    if (command->input_closed)
        return cordon_fail(error, CORDON_E_INVALID, 0, "the command's input is not open");
    if (command->input < 0)
        return cordon_fail(error, CORDON_E_IO, EPIPE, "write to the command, which has ended");
    GUARD_PIPES;
    size_t done = 0;
    while (done < size) {
        ssize_t put = RETRY(write(command->input, (const char *)data + done, size - done));
        if (put < 0 && errno != EAGAIN)
            return cordon_fail(error, CORDON_E_IO, errno, "write to the command");
        if (put > 0) {
            done += (size_t)put;
            continue;
        }
        int ready = io_wait(command->input, POLLOUT, deadline_for(timeout_ms));
        if (ready < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "wait for the command to read");
        if (ready == 0)
            break;
    }
    return (int64_t)done;
}

void cordon_command_close_input(SandboxCommand *command)
{
    HOLD(&command->input_lock);
    command->input_closed = true;
    io_hang_up(&command->input);
}

static int send_record(SandboxCommand *command, SandboxControl record, SandboxError *error)
{
    HOLD(&command->lock);
    if (command->ended)
        return 0;
    if (sandbox_require(command->sandbox, CORDON_CAN_SIGNALS, "signal or cancel a command", error) < 0)
        return -1;
    if (command->is_waiting && !command->early_ending.outcome)
        command->early_ending = ending_for(record);
    if (command->control >= 0 && cordon_control_send(command->control, record) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "signal the command");
    return 0;
}

int cordon_command_signal(SandboxCommand *command, int signal, SandboxError *error)
{
    if (signal <= 0 || signal >= NSIG)
        return cordon_fail(error, CORDON_E_INVALID, 0, "there is no signal %d", signal);
    return send_record(command, (SandboxControl){CORDON_CONTROL_SIGNAL, .signal = (uint16_t)signal}, error);
}

int cordon_command_resize(SandboxCommand *command, uint32_t rows, uint32_t columns, SandboxError *error)
{
    if (!rows || !columns || rows > UINT16_MAX || columns > UINT16_MAX)
        return cordon_fail(error, CORDON_E_INVALID, 0, "a terminal needs from 1 to 65535 rows and columns");
    SandboxControl record = {CORDON_CONTROL_RESIZE, .rows = (uint16_t)rows, .columns = (uint16_t)columns};
    return send_record(command, record, error);
}

/* The flag comes first. A step that begins after it sees the flag, and one that began before reads the record. */
void cordon_command_cancel(SandboxCommand *command)
{
    if (!atomic_exchange(&command->cancelled, true))
        send_record(command, (SandboxControl){CORDON_CONTROL_CANCEL}, NULL);
}

bool command_is_cancelled(const SandboxRequest *request)
{
    return request->command && request->command->cancelled;
}

int cordon_command_wait(SandboxCommand *command, int64_t timeout_ms, SandboxResult **result, SandboxError *error)
{
    int64_t deadline = deadline_for(timeout_ms);
    HOLD(&command->lock);
    while (!command->ended && clock_us() < deadline)
        thread_wait(&command->changed, &command->lock, deadline);
    if (result)
        *result = command->result;
    if (!command->ended)
        return 0;
    if (command->result)
        return 1;
    if (error)
        *error = command->error;
    return -1;
}

void cordon_command_free(SandboxCommand *command)
{
    if (!command)
        return;
    cordon_command_cancel(command);
    if (pthread_equal(command->thread, pthread_self()))
        pthread_detach(command->thread);
    else
        pthread_join(command->thread, NULL);
    destroy(command);
}
