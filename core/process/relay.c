/* Moves a command's input and output in one poll loop, by splice() where the sink allows it. */
#include "process/relay.h"
#include "base/io.h"
#include "base/system.h"
#include "process/input.h"
#include "process/launch.h"

#include <cordon/plugin.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

enum { LASTING_MS = 100 };
enum { CHUNK = 65536, SPLICE_MOST = 1 << 20, TERMINAL_BACKLOG = 1 << 18 };
/* A stream is bulk once it has given BULK_STREAK moves in a row of BULK_WRITE bytes or more. */
enum { BULK_WRITE = 4096, BULK_STREAK = 256, BULK_PAUSE_NS = 100000 };

static void close_output(RelayOutput *output)
{
    close_on_fork_remove(&output->on_fork);
    close_fd(&output->fd);
}

static void start_copying(RelayOutput *output)
{
    if (!output->copy && !output->sink->write)
        output->writer = sink_writer_open(output->sink->fd);
    output->copy = true;
}

/* A Unix socket polls as writable while three quarters of its buffer are free. Returns 0 for any other socket. */
static size_t room_when_writable(int socket)
{
    struct sockaddr_storage address = {0};
    socklen_t address_size = sizeof address;
    if (getsockname(socket, (struct sockaddr *)&address, &address_size) < 0 || address.ss_family != AF_UNIX)
        return 0;
    int buffer = 0;
    getsockopt(socket, SOL_SOCKET, SO_SNDBUF, &buffer, &(socklen_t){sizeof buffer});
    return (size_t)buffer / 2;
}

/* splice() waits for a socket or a terminal that blocks, whatever its own flags say. */
static void choose_way(RelayOutput *output)
{
    int fd = output->sink->fd;
    struct stat status;
    if (output->terminal || output->sink->write || fstat(fd, &status) < 0 || (S_ISCHR(status.st_mode) && isatty(fd))) {
        start_copying(output);
    } else if (S_ISSOCK(status.st_mode) && !(fcntl(fd, F_GETFL) & O_NONBLOCK)) {
        output->socket_room = room_when_writable(fd);
        if (!output->socket_room)
            start_copying(output);
    }
}

static void end_input(Relay *relay)
{
    relay->source = -1;
    if (relay->terminal && *terminal_ending(relay->last)) {
        relay->pending = terminal_ending(relay->last);
        relay->pending_size = strlen(relay->pending);
    } else if (relay->terminal) {
        close_fd(&relay->input);
    } else {
        io_hang_up(&relay->input);
    }
}

int relay_open(Relay *relay, const SandboxRequest *request, int fds[3])
{
    *relay = (Relay){
        .request = request,
        .terminal = request->rows > 0,
        .input = take_fd(&fds[0]),
        .source = request->input_fd,
        .control = request->control_fd,
        .last = '\n',
        .pending = request->input,
        .pending_size = request->input ? request->input_size : 0,
        .outputs = {{.fd = take_fd(&fds[1]), .sink = &request->out}, {.fd = take_fd(&fds[2]), .sink = &request->err}},
        .chunks = malloc(3 * (size_t)CHUNK),
        .lasting_at = deadline_after(LASTING_MS),
        .timeout = timer_start(NULL, request->timeout_ms)};
    if (!relay->chunks)
        return -1;
    if (relay->terminal && (request->input || request->input_fd >= 0)) {
        relay->input = fcntl(relay->outputs[0].fd, F_DUPFD_CLOEXEC, 0);
        if (relay->input < 0)
            return -1;
    }
    for (RelayOutput *output = relay->outputs; output < relay->outputs + 2; output++) {
        output->terminal = relay->terminal && output == relay->outputs;
        output->chunk = relay->chunks + (1 + output - relay->outputs) * CHUNK;
        if (output->fd < 0)
            continue;
        /* The command gets SIGPIPE only once every copy of the reading end is closed. */
        close_on_fork_add(&output->on_fork, &output->fd);
        choose_way(output);
        if (fcntl(output->fd, F_SETFL, O_NONBLOCK) < 0)
            return -1;
    }
    if (relay->input < 0)
        return 0;
    if (!relay->pending_size && relay->source < 0)
        end_input(relay);
    if (relay->input < 0)
        return 0;
    return fcntl(relay->input, F_SETFL, O_NONBLOCK);
}

/* Large pipes count against a quota of the user's, so only a busy stream gets one. */
static void grow_if_busy(int fd, ssize_t moved, bool *grown)
{
    if (moved >= CHUNK / 2 && !*grown) {
        system_grow_pipe(fd);
        *grown = true;
    }
}

static void note_fault(Relay *relay, int fd)
{
    int cause = input_fault(fd, errno);
    if (cause && cause != EPIPE)
        relay->fault = cause;
}

static void read_source(Relay *relay)
{
    ssize_t got = RETRY(read(relay->source, relay->chunks, CHUNK));
    if (got > 0) {
        relay->pending = relay->chunks;
        relay->pending_size = (size_t)got;
        return;
    }
    if (got < 0 && errno == EAGAIN)
        return;
    if (got < 0)
        note_fault(relay, relay->source);
    end_input(relay);
}

static void move_input(Relay *relay)
{
    if (!relay->pending_size)
        read_source(relay);
    if (!relay->pending_size)
        return;
    ssize_t put = RETRY(write(relay->input, relay->pending, relay->pending_size));
    if (put < 0 && errno != EAGAIN) {
        note_fault(relay, relay->input);
        close_fd(&relay->input);
    }
    if (put <= 0)
        return;
    grow_if_busy(relay->input, put, &relay->input_grown);
    relay->last = relay->pending[put - 1];
    relay->pending += put;
    relay->pending_size -= (size_t)put;
    if (!relay->pending_size && relay->source < 0)
        end_input(relay);
}

/* Closing our end gives the command the SIGPIPE that it would have had from the sink itself. */
static ssize_t lose_sink(Relay *relay, RelayOutput *output)
{
    if (!output->sink->write && errno != EPIPE && errno != ECONNRESET)
        output->fault = errno;
    close_output(output);
    output->pending_size = 0;
    output->rest_size = 0;
    output->full = false;
    if (output->terminal)
        close_fd(&relay->input);
    return 0;
}

/* Waking for each small write of a bulk stream costs more than the bytes do, so it is left to fill its pipe.
 * Without the sleep, such a stream takes 9% longer. */
static void batch_if_bulk(RelayOutput *output, ssize_t moved)
{
    if (moved <= 0)
        return;
    if (moved < BULK_WRITE)
        output->streak = 0;
    else if (output->streak <= BULK_STREAK)
        output->streak++;
    if (output->copy)
        return;
    if (output->streak == BULK_STREAK)
        system_grow_pipe(output->sink->fd);
    if (output->streak > BULK_STREAK && output->grown && moved < CHUNK)
        nanosleep(&(struct timespec){.tv_nsec = BULK_PAUSE_NS}, NULL);
}

/* Gives the sink as much of what was read as it takes now. A callback takes all. */
static int deliver_some(RelayOutput *output)
{
    ssize_t put = (ssize_t)output->pending_size;
    if (!output->sink->write)
        put = sink_write_some(&output->writer, output->pending, output->pending_size);
    else if (cordon_sink_write(output->sink, output->pending, output->pending_size) < 0)
        return -1;
    if (put < 0 && errno != EAGAIN)
        return -1;
    if (put > 0) {
        output->pending += put;
        output->pending_size -= (size_t)put;
    }
    output->full = output->pending_size > 0;
    return 0;
}

/* Returns the number of bytes taken from the command. */
static ssize_t move_output(Relay *relay, RelayOutput *output, size_t most)
{
    ssize_t moved = 0;
    if (output->pending_size) {
        if (deliver_some(output) < 0)
            return lose_sink(relay, output);
        return 0;
    }
    if (!output->copy && output->socket_room) {
        if (io_wait(output->sink->fd, POLLOUT, clock_us()) == 0) {
            output->full = true;
            return 0;
        }
        most = MIN(most, output->socket_room);
    }
    if (!output->copy) {
        moved = RETRY(system_splice(output->fd, output->sink->fd, most));
        /* EAGAIN does not say which side is not ready, so the two are waited for in turn. */
        output->full = moved < 0 && errno == EAGAIN && !output->full;
        if (moved < 0 && errno == EINVAL)
            start_copying(output);
        else if (moved < 0 && errno != EAGAIN)
            return lose_sink(relay, output);
    }
    if (output->copy) {
        moved = RETRY(read(output->fd, output->chunk, MIN(most, CHUNK)));
        output->pending = output->chunk;
        output->pending_size = (size_t)MAX(moved, 0);
        if (moved > 0 && deliver_some(output) < 0)
            return lose_sink(relay, output);
    }
    if (moved == 0 || (moved < 0 && errno != EAGAIN)) {
        if (moved < 0)
            note_fault(relay, output->fd);
        close_output(output);
    }
    grow_if_busy(output->fd, moved, &output->grown);
    batch_if_bulk(output, moved);
    if (moved > 0 && !output->terminal)
        pace_after_move(&output->pace, (size_t)moved);
    return MAX(moved, 0);
}

/* Resizing is done here. Returns whether `control` holds something for the caller. */
static bool read_control(Relay *relay, SandboxControl *control)
{
    if (io_read_exactly(relay->control, control, sizeof *control) < 0) {
        if (errno == EAGAIN)
            return false;
        /* A command that could no longer be cancelled must not go on. */
        int earlier = relay->fault;
        note_fault(relay, relay->control);
        relay->control = -1;
        *control = (SandboxControl){CORDON_CONTROL_CANCEL};
        return relay->fault != earlier;
    }
    if (control->kind == CORDON_CONTROL_RESIZE && relay->terminal_is_remote)
        return true;
    if (control->kind == CORDON_CONTROL_RESIZE && relay->terminal)
        terminal_resize(relay->outputs[0].fd, control->rows, control->columns);
    if (control->kind == CORDON_CONTROL_CANCEL)
        relay->ending_until = NEVER;
    if (control->kind == CORDON_CONTROL_SIGNAL && signal_asks_to_end(control->signal))
        relay->ending_until = MAX(relay->ending_until, deadline_after(SIGNAL_EFFECT_MS));
    return control->kind == CORDON_CONTROL_SIGNAL || control->kind == CORDON_CONTROL_CANCEL;
}

static struct pollfd input_event(const Relay *relay)
{
    if (relay->input < 0)
        return (struct pollfd){.fd = -1};
    if (relay->pending_size)
        return (struct pollfd){.fd = relay->input, .events = POLLOUT};
    return (struct pollfd){.fd = relay->source, .events = POLLIN};
}

static struct pollfd output_event(const RelayOutput *output)
{
    if (output->full)
        return (struct pollfd){.fd = output->sink->fd, .events = POLLOUT};
    return (struct pollfd){.fd = output->fd, .events = POLLIN};
}

static void tell_if_lasting(Relay *relay)
{
    if (relay->lasting_at == NEVER || clock_us() < relay->lasting_at)
        return;
    relay->lasting_at = NEVER;
    request_notify(relay->request, CORDON_EVENT_LASTING);
}

int relay_wait(Relay *relay, int watched, int64_t deadline, SandboxControl *control)
{
    enum { OUT, ERR, INPUT, FEEDER, CONTROL, WATCHED };
    for (;;) {
        int feeder = -1;
        if (relay->prepared && !relay->feeder_failed)
            feeder = relay->prepared->feeder;
        struct pollfd fds[] = {[OUT] = output_event(&relay->outputs[OUT]),
                               [ERR] = output_event(&relay->outputs[ERR]),
                               [INPUT] = input_event(relay),
                               [FEEDER] = {.fd = feeder, .events = POLLIN},
                               [CONTROL] = {.fd = relay->control, .events = POLLIN},
                               [WATCHED] = {.fd = watched, .events = POLLIN}};
        if (RETRY(poll(fds, COUNT(fds), deadline_left_ms(MIN(deadline, relay->lasting_at)))) < 0)
            return -1;
        tell_if_lasting(relay);
        int earlier = relay->fault;
        for (int i = OUT; i <= ERR; i++) {
            if (fds[i].revents == POLLHUP && !relay->outputs[i].terminal && !relay->outputs[i].full)
                close_output(&relay->outputs[i]);
            else if (fds[i].revents)
                move_output(relay, &relay->outputs[i], SPLICE_MOST);
        }
        if (fds[INPUT].revents && relay->input >= 0)
            move_input(relay);
        if (fds[WATCHED].revents)
            return RELAY_WATCHED;
        if (fds[FEEDER].revents) {
            /* The pipe stays open until the command has ended, so that it never sees a false end of input. */
            relay->feeder_failed = true;
            *control = (SandboxControl){CORDON_CONTROL_CANCEL};
            return RELAY_CONTROL;
        }
        /* Whoever waits for the bytes that were lost would wait for ever. */
        if (relay->fault != earlier) {
            *control = (SandboxControl){CORDON_CONTROL_CANCEL};
            return RELAY_CONTROL;
        }
        if (fds[CONTROL].revents && read_control(relay, control))
            return RELAY_CONTROL;
        if (deadline != NEVER && clock_us() >= deadline)
            return RELAY_DEADLINE;
    }
}

/* Asked while the output of a command that has ended waits for its reader. */
static bool must_end(void *context)
{
    Relay *relay = context;
    SandboxControl control;
    while (relay->control >= 0 && io_wait(relay->control, POLLIN, clock_us()) > 0)
        read_control(relay, &control);
    return clock_us() < relay->ending_until || timer_is_due(relay->timeout);
}

static void deliver_all(Relay *relay, RelayOutput *output)
{
    if (sink_write_all(&output->writer, output->pending, output->pending_size, must_end, relay) == 0) {
        output->pending_size = 0;
        return;
    }
    if (output->writer.stalled) {
        relay->dropped = true;
        errno = EPIPE;
    }
    lose_sink(relay, output);
}

/* Bounded by what is there now, since a background process may go on writing. */
static void flush_output(Relay *relay, RelayOutput *output)
{
    if (output->fd < 0)
        return;
    ssize_t backlog = TERMINAL_BACKLOG;
    if (!output->terminal)
        backlog = (ssize_t)pipe_backlog(output->fd);
    if (backlog || output->rest_size)
        start_copying(output);
    deliver_all(relay, output);
    while (output->fd >= 0 && backlog > 0) {
        ssize_t moved = move_output(relay, output, (size_t)backlog);
        if (!moved)
            break;
        deliver_all(relay, output);
        backlog -= moved;
    }
    output->pending = output->rest;
    output->pending_size = output->rest_size;
    deliver_all(relay, output);
    if (output->fd >= 0 && !output->terminal) {
        struct pollfd state = {.fd = output->fd, .events = POLLIN};
        if (poll(&state, 1, 0) > 0 && (state.revents & POLLHUP))
            close_output(output);
    }
}

int relay_finish(Relay *relay, SandboxError *error)
{
    close_fd(&relay->input);
    if (relay->prepared) {
        input_close(relay->prepared);
        if (relay->prepared->fault)
            relay->fault = relay->prepared->fault;
    }
    for (RelayOutput *output = relay->outputs; output < relay->outputs + 2; output++) {
        flush_output(relay, output);
        if (output->fault)
            return cordon_fail(error, CORDON_E_IO, output->fault, "write the command's output");
    }
    if (relay->fault)
        return cordon_fail(error, CORDON_E_IO, relay->fault, "carry the command's input and output");
    return 0;
}

void result_note_unread(SandboxResult *result, bool timed_out)
{
    result->truncated = true;
    if (result->outcome == CORDON_EXITED && result->exit_code == 0)
        result->outcome = timed_out ? CORDON_TIMED_OUT : CORDON_CANCELLED;
    cordon_result_deny(result, "limit", "output", "the end of it was dropped, because nothing read it");
}

int relay_conclude(Relay *relay, SandboxResult *result, SandboxError *error)
{
    bool signal_ended_it = result->outcome == CORDON_SIGNALED && relay->ending_until;
    if (signal_ended_it || result->outcome == CORDON_TIMED_OUT || result->outcome == CORDON_CPU_TIMED_OUT)
        relay->ending_until = NEVER;
    if (relay_finish(relay, error) < 0)
        return -1;
    if (relay->dropped)
        result_note_unread(result, timer_is_due(relay->timeout));
    return 0;
}

void relay_close(Relay *relay)
{
    if (!relay->request)
        return;
    close_fd(&relay->input);
    for (RelayOutput *output = relay->outputs; output < relay->outputs + 2; output++) {
        close_output(output);
        sink_writer_close(&output->writer);
    }
    free(TAKE(relay->chunks));
}

void result_set_status(SandboxResult *result, int status)
{
    if (WIFSIGNALED(status)) {
        result->outcome = CORDON_SIGNALED;
        result->signal = WTERMSIG(status);
        result->exit_code = 0;
    } else {
        result->outcome = CORDON_EXITED;
        result->signal = 0;
        result->exit_code = WEXITSTATUS(status);
    }
}
