/* A cell's own thread. It sends the code, and ends the cell when it must: by SIGINT, which keeps the state, and after
 * a grace by killing the interpreter. */
#include "base/io.h"
#include "base/sink.h"
#include "base/thread.h"
#include "contexts/cell.h"

#include <poll.h>
#include <sys/param.h>

enum { SEND_AGAIN_MS = 1 };

typedef struct Supervisor {
    Cell *cell;
    int control;
    size_t sent;
    Timer timeout;
    int64_t kill_at;
    bool has_interrupted;
} Supervisor;

bool cell_is_over(const Cell *cell)
{
    return cell->interpreter->ended || (cell->reader.ended[CELL_OUT] && cell->reader.ended[CELL_ERR]);
}

void cell_wake(const Cell *cell)
{
    /* It fails only if the pipe is full, which wakes the thread too. */
    ssize_t unchecked = write(cell->wake[1], "", 1);
    (void)unchecked;
}

/* A cell that is over keeps its own outcome, though its output may still be on the way. */
static void begin_ending(Supervisor *supervisor, Ending ending)
{
    Cell *cell = supervisor->cell;
    HOLD(&cell->interpreter->lock);
    if (cell->must_end)
        return;
    cell->must_end = true;
    pthread_cond_broadcast(&cell->interpreter->changed);
    supervisor->timeout.due = NEVER;
    if (cell_is_over(cell))
        return;
    cell->ending = ending;
    supervisor->kill_at = deadline_after(CELL_GRACE_MS);
}

static void take_control(Supervisor *supervisor, SandboxControl control)
{
    Ending ending = ending_for(control);
    if (ending.outcome)
        begin_ending(supervisor, ending);
    if (ending.signal == SIGKILL)
        interpreter_kill(supervisor->cell->interpreter);
    if (!ending.outcome && control.kind == CORDON_CONTROL_SIGNAL)
        cordon_command_signal(supervisor->cell->interpreter->command, control.signal, NULL);
}

/* A part at a time, since a kernel that has hung reads nothing. */
static void send_more(Supervisor *supervisor)
{
    const Buffer *fields = &supervisor->cell->fields;
    size_t left = fields->size - supervisor->sent;
    if (!left)
        return;
    Interpreter *interpreter = supervisor->cell->interpreter;
    SandboxError error;
    int64_t taken = cordon_command_write(interpreter->command, fields->data + supervisor->sent, left, 0, &error);
    if (taken >= 0) {
        supervisor->sent += (size_t)taken;
        return;
    }
    /* One that has ended says why in its own result. Any other would wait for the rest for ever. */
    supervisor->sent = fields->size;
    if (error.os_error != EPIPE && error.os_error != ECONNRESET)
        interpreter_kill(interpreter);
}

/* Returns false once there is no more to do. */
static bool act(Supervisor *supervisor)
{
    Cell *cell = supervisor->cell;
    Interpreter *interpreter = cell->interpreter;
    pthread_mutex_lock(&interpreter->lock);
    bool followed = cell->followed;
    bool sink_closed = cell->sink_closed;
    bool is_over = cell_is_over(cell);
    /* Until the cell has begun, the kernel would ignore the signal, or die of it. */
    bool has_begun = cell->reader.begun[CELL_OUT] && cell->reader.begun[CELL_ERR];
    /* A reader that ran out of memory may have missed the cell's end. */
    bool must_kill = cell->reader.failed || clock_us() >= supervisor->kill_at;
    bool kills = must_kill && !is_over && !cell->was_killed;
    cell->was_killed |= kills;
    pthread_mutex_unlock(&interpreter->lock);

    if (kills)
        interpreter_kill(interpreter);
    if (kills || is_over)
        supervisor->kill_at = NEVER;
    if (sink_closed)
        begin_ending(supervisor, (Ending){CORDON_SIGNALED, SIGPIPE});
    if (timer_is_due(supervisor->timeout))
        begin_ending(supervisor, (Ending){CORDON_TIMED_OUT});
    if (supervisor->kill_at != NEVER && has_begun && !supervisor->has_interrupted) {
        supervisor->has_interrupted = true;
        cordon_command_signal(interpreter->command, SIGINT, NULL);
    }
    return !followed;
}

static void await_news(Supervisor *supervisor)
{
    int64_t until = MIN(timer_next_check(supervisor->timeout), supervisor->kill_at);
    if (supervisor->sent < supervisor->cell->fields.size)
        until = deadline_after(SEND_AGAIN_MS);
    struct pollfd events[] = {{supervisor->cell->wake[0], POLLIN}, {supervisor->control, POLLIN}};
    if (poll(events, COUNT(events), deadline_left_ms(until)) <= 0)
        return;
    char wakes[256];
    if (events[0].revents && read(events[0].fd, wakes, sizeof wakes) < 0)
        return;
    SandboxControl control;
    if (events[1].revents && control_read(&supervisor->control, &control))
        take_control(supervisor, control);
}

void *cell_supervise(void *argument)
{
    Cell *cell = argument;
    Supervisor supervisor = {.cell = cell,
                             .control = cell->request->control_fd,
                             .timeout = timer_start(cell->clock, cell->request->timeout_ms),
                             .kill_at = NEVER};
    while (act(&supervisor)) {
        send_more(&supervisor);
        await_news(&supervisor);
    }
    return NULL;
}
