/* Runs a command behind a stream. Pipes on the host stand in for its streams, so the usual relay serves the request. */
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "process/input.h"
#include "process/relay.h"
#include "stream/carrier.h"

#include <string.h>

typedef struct Remote {
    Call call;
    const SandboxRequest *request;
    int streams[3];    /* the relay's ends */
    off_t input_start; /* of an input that is a file; or -1 */
    Queue rests[2];    /* of its outputs, at its end */
} Remote;

static void remote_close(Remote *remote)
{
    for (uint64_t offset = INPUT_CHANNEL; remote->call.channel && offset < CHANNELS_EACH; offset++)
        call_detach(&remote->call, offset, NULL);
    call_end(&remote->call);
    streams_close(remote->streams);
    buffer_free(&remote->rests[0].bytes);
    buffer_free(&remote->rests[1].bytes);
}

/* Linux's numbers, for the signals that another system may number otherwise. */
static const struct {
    int here, there;
} signals[] = {{SIGBUS, 7},   {SIGUSR1, 10}, {SIGUSR2, 12}, {SIGCHLD, 17}, {SIGCONT, 18},
               {SIGSTOP, 19}, {SIGTSTP, 20}, {SIGURG, 23},  {SIGIO, 29},   {SIGSYS, 31}};

static int signal_there(int number)
{
    for (size_t i = 0; i < COUNT(signals); i++)
        if (signals[i].here == number)
            return signals[i].there;
    return number;
}

static int signal_here(int number)
{
    for (size_t i = 0; i < COUNT(signals); i++)
        if (signals[i].there == number)
            return signals[i].here;
    return number;
}

/* An input is a socket, whose end no child of the host's can hold up. A terminal is one too, since it goes both ways.
 */
static int open_stand_in(int use, int *own, Attached *attached)
{
    int ends[2];
    if ((use == CHANNEL_WRITES ? system_pipe(ends) : system_socket_pair(ends)) < 0)
        return -1;
    *own = ends[0];
    *attached = (Attached){.fd = ends[1], .use = use, .consumer = -1};
    return 0;
}

static int open_stand_ins(Remote *remote, StreamShape shape, Attached *attached)
{
    bool has_errors = shape.rows ? shape.separate_err : !shape.one_output;
    int output_use = shape.rows ? CHANNEL_BOTH : CHANNEL_WRITES;
    if (shape.has_input && !shape.rows &&
        open_stand_in(CHANNEL_READS, &remote->streams[STDIN_FILENO], &attached[INPUT_CHANNEL]) < 0)
        return -1;
    if (open_stand_in(output_use, &remote->streams[STDOUT_FILENO], &attached[OUTPUT_CHANNEL]) < 0)
        return -1;
    if (has_errors && open_stand_in(CHANNEL_WRITES, &remote->streams[STDERR_FILENO], &attached[ERROR_CHANNEL]) < 0)
        return -1;
    return 0;
}

static WireMessage describe(const Stream *stream, const SandboxRequest *request, Buffer *payload)
{
    GuestCommand command = {.shape = stream_shape(request),
                            .timeout_ms = (uint64_t)request->timeout_ms,
                            .cpu_time_ms = (uint64_t)request->cpu_time_ms,
                            .directory = request->directory,
                            .argv = request->argv,
                            .env = request->env};
    WireMessage message = {WIRE_RUN};
    if (command.shape.rows)
        message.flags |= WIRE_ON_TERMINAL;
    else if (command.shape.has_input)
        message.flags |= WIRE_HAS_INPUT;
    if (request->cpu_time_ms && client_must_count_all(stream->spec))
        message.flags |= WIRE_UNCOUNTED;
    command.shape.has_input = false; /* the bridge makes it */
    command_encode(payload, &command);
    message.payload_size = payload->size;
    return message;
}

static int start(Remote *remote, Stream *stream, SandboxError *error)
{
    AUTO_BUFFER Buffer payload = {0};
    WireMessage message = describe(stream, remote->request, &payload);
    if (buffer_check(&payload, error) < 0)
        return -1;
    Attached attached[CHANNELS_EACH] = {{-1}, {-1}, {-1}, {-1}};
    if (open_stand_ins(remote, stream_shape(remote->request), attached) < 0) {
        for (size_t i = 0; i < COUNT(attached); i++)
            close_fd(&attached[i].fd);
        return cordon_fail(error, CORDON_E_SETUP, errno, "make the command's streams");
    }
    if (call_begin(&remote->call, stream, message, payload.data, attached, error) < 0)
        return -1;
    return call_await(&remote->call, &message, &payload, CORDON_E_SETUP, error);
}

/* The relay has read ahead. A file is left after the last byte that the command read, as it is on the host. */
static void rewind_input(const Remote *remote, uint64_t consumed)
{
    int fd = remote->request->input_fd;
    if (remote->input_start < 0)
        return;
    uint64_t read_ahead = (uint64_t)(lseek(fd, 0, SEEK_CUR) - remote->input_start);
    if (consumed < read_ahead)
        lseek(fd, remote->input_start + (off_t)consumed, SEEK_SET);
}

/* The carrier has had all of the output by now, but the pipes may not have had room for it. */
static void take_rests(Remote *remote, Relay *relay)
{
    for (size_t i = 0; i < COUNT(remote->rests); i++) {
        call_detach(&remote->call, OUTPUT_CHANNEL + i, &remote->rests[i]);
        relay->outputs[i].rest = queue_data(&remote->rests[i]);
        relay->outputs[i].rest_size = queue_size(&remote->rests[i]);
    }
}

static int finish(Remote *remote, Relay *relay, const WireMessage *ended, const Buffer *payload, SandboxResult *result,
                  SandboxError *error)
{
    StreamEnding ending = {0};
    if (payload->size == sizeof ending)
        memcpy(&ending, payload->data, sizeof ending);
    remote->call.is_settled = true;
    client_take_end(ended, result);
    result->signal = signal_here(result->signal);
    take_rests(remote, relay);
    rewind_input(remote, ending.input_read);
    if (relay_conclude(relay, result, error) < 0 || client_check_counted(ended, error) < 0)
        return -1;
    Findings findings = {.alone = ending.alone, .hit_memory = ending.memory_hits, .hit_pids = ending.pids_hits};
    client_name_limits(&findings, remote->call.stream->spec, result);
    return 0;
}

static void steer(const Call *call, SandboxControl control)
{
    WireMessage message = {WIRE_CANCEL};
    if (control.kind == CORDON_CONTROL_SIGNAL)
        message = (WireMessage){.type = WIRE_SIGNAL, .code = signal_there(control.signal)};
    if (control.kind == CORDON_CONTROL_RESIZE)
        message = (WireMessage){.type = WIRE_RESIZE, .code = control.rows, .detail = control.columns};
    stream_tell(call->stream, call->channel, message, NULL);
}

static int supervise(Remote *remote, Relay *relay, SandboxResult *result, SandboxError *error)
{
    Call *call = &remote->call;
    int64_t grace_ms = ANSWER_TIMEOUT_MS + call->stream->link.timeout_ms;
    int64_t timeout_ms = remote->request->timeout_ms;
    relay->timeout = timer_start(&call->stream->clock, timeout_ms);
    Timer answer = timer_start(&call->stream->clock, timeout_ms ? timeout_ms + grace_ms : 0);
    AUTO_BUFFER Buffer payload = {0};
    for (;;) {
        SandboxControl control;
        int event = relay_wait(relay, call->answers, timer_next_check(answer), &control);
        if (event < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "wait for the command");
        if (event == RELAY_CONTROL) {
            if (control.kind == CORDON_CONTROL_CANCEL)
                answer = timer_start(NULL, grace_ms);
            steer(call, control);
            continue;
        }
        if (event == RELAY_DEADLINE && !timer_is_due(answer))
            continue;
        if (event == RELAY_DEADLINE) {
            stream_lose(call->stream, ETIME);
            return stream_report_loss(call->stream, error);
        }
        WireMessage message;
        if (call_await(call, &message, &payload, CORDON_E_SETUP, error) < 0) {
            relay_finish(relay, NULL);
            return -1;
        }
        if (message.type == WIRE_ENDED)
            return finish(remote, relay, &message, &payload, result, error);
        if (message.type == WIRE_STOPPED)
            request_notify(remote->request, CORDON_EVENT_STOPPED);
    }
}

int stream_execute(Stream *stream, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    AUTO(remote_close)
    Remote remote = {.call = CALL_NONE, .request = request, .streams = {-1, -1, -1}, .input_start = -1};
    if (input_can_rewind(request))
        remote.input_start = lseek(request->input_fd, 0, SEEK_CUR);
    if (start(&remote, stream, error) < 0)
        return -1;
    GUARD_PIPES;
    AUTO(relay_close) Relay relay = {0};
    if (relay_open(&relay, request, remote.streams) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "relay the command's streams");
    relay.terminal_is_remote = relay.terminal;
    request_notify(request, CORDON_EVENT_STARTED);
    return supervise(&remote, &relay, result, error);
}
