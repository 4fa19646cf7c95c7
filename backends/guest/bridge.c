/* The bridge's loop, and the requests that it only passes on. */
#include "guest/bridge.h"
#include "base/io.h"
#include "base/system.h"
#include "guest/kernel.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

enum { LAST_WORDS_MS = 5000 };

static Mux stream;
static int control = -1;
static int64_t abandoned_ms;
static _Atomic pid_t thread_id;

void bridge_answer(Mux *mux, uint64_t channel, WireMessage message, const void *payload)
{
    AUTO_BUFFER Buffer answer = {0};
    buffer_add(&answer, &message, sizeof message);
    if (message.payload_size)
        buffer_add(&answer, payload, message.payload_size);
    if (answer.failed)
        _exit(1);
    mux_send_data(mux, channel, answer.data, answer.size);
}

void bridge_refuse(Mux *mux, uint64_t channel, const char *what)
{
    bridge_answer(mux, channel, (WireMessage){.type = WIRE_FAILED, .code = errno, .payload_size = strlen(what)}, what);
}

void bridge_pass_on(Mux *mux, const Channel *channel, WireMessage message)
{
    char text[LONGEST_REPORT];
    ssize_t size = 0;
    if (message.payload_size)
        size = recv(channel->fd, text, MIN(message.payload_size, sizeof text), MSG_DONTWAIT);
    message.payload_size = (uint64_t)MAX(size, 0);
    bridge_answer(mux, channel->id, message, text);
}

Channel *bridge_forward(Mux *mux, const Request *request, int input, const ChannelKind *kind)
{
    int ends[2];
    if (system_socket_pair(ends) < 0) {
        bridge_refuse(mux, request->channel, "make a channel in the sandbox");
        return NULL;
    }
    AUTO_FD int near = ends[0];
    AUTO_FD int far = ends[1];
    /* If these fail, the end of the channel or of the control socket says so next. */
    wire_send(control, request->message, (int[]){far, input}, 2);
    close_fd(&far);
    wire_write(near, request->payload, request->message.payload_size);
    Channel *channel = mux_add(mux, request->channel, take_fd(&near), 0);
    if (!channel) {
        bridge_refuse(mux, request->channel, "make a channel in the sandbox");
        return NULL;
    }
    channel->kind = kind;
    channel->events = POLLIN;
    return channel;
}

static void pass_answer_on(Mux *mux, Channel *channel)
{
    WireMessage answer;
    if (wire_receive(channel->fd, &answer, NULL, 0) < 0)
        bridge_refuse(mux, channel->id, "ask the guest");
    else
        bridge_pass_on(mux, channel, answer);
    mux_remove(mux, channel);
}

/* The other thread has ended the sandbox. What it said last must still reach the host. */
static _Noreturn void leave(Mux *mux)
{
    int64_t deadline = deadline_after(LAST_WORDS_MS);
    while (mux_flush(mux) == 0 && queue_size(&mux->outgoing) && io_wait(mux->output, POLLOUT, deadline) > 0)
        continue;
    _exit(0);
}

static void hear_control(Mux *mux, Channel *channel)
{
    WireMessage message;
    if (wire_receive(channel->fd, &message, NULL, 0) < 0)
        leave(mux);
    bridge_pass_on(mux, channel, message);
}

static void send_setup(const Request *request)
{
    wire_send(control, request->message, NULL, 0);
    wire_write(control, request->payload, request->message.payload_size);
    wire_send(control, (WireMessage){.type = WIRE_LIMITS, .memory = request->message.memory}, NULL, 0);
}

static void serve_request(Mux *mux, uint64_t channel, const char *data, size_t size)
{
    static const ChannelKind question = {.ready = pass_answer_on};
    Request request = {.channel = channel, .payload = data + sizeof(WireMessage)};
    if (size < sizeof request.message)
        _exit(1);
    memcpy(&request.message, data, sizeof request.message);
    request.message.payload_size = size - sizeof request.message;
    switch (request.message.type) {
    case WIRE_ABANDON:
        abandoned_ms = (int64_t)request.message.cpu_us;
        break;
    case WIRE_SETUP:
        send_setup(&request);
        break;
    case WIRE_LEAVE:
        wire_send(control, request.message, NULL, 0);
        break;
    case WIRE_RUN:
        bridge_run(mux, &request);
        break;
    case WIRE_SIGNAL:
    case WIRE_CANCEL:
    case WIRE_RESIZE:
        bridge_steer(mux, &request);
        break;
    case WIRE_LISTEN:
        bridge_listen(mux, &request);
        break;
    case WIRE_CONNECT:
        bridge_connect(mux, &request);
        break;
    case WIRE_ACCEPT:
        bridge_accept(mux, &request);
        break;
    case WIRE_SOCKET_TABLE:
        bridge_list_sockets(mux, &request);
        break;
    default:
        bridge_forward(mux, &request, -1, &question);
    }
}

/* The end of PID 1 is the end of the sandbox. */
static void *run(void *unused)
{
    (void)unused;
    Mux *mux = &stream;
    thread_id = KERNEL(gettid, 0);
    /* Whichever of these it has, for the listeners of the host's egress. */
    confine_keep_capabilities(1 << CAP_NET_BIND_SERVICE | 1 << CAP_NET_ADMIN);
    int64_t deadline = NEVER;
    for (;;) {
        size_t count = 0;
        struct pollfd *polls = mux_prepare(mux, &count);
        if (!polls)
            _exit(1);
        if (poll(polls, count, deadline_left_ms(deadline)) == 0 || mux_serve(mux) < 0)
            _exit(0);
        if (mux->has_heard)
            deadline = deadline_after(abandoned_ms);
        mux->has_heard = false;
        if (clock_us() >= deadline)
            _exit(0);
    }
}

int bridge_open(void)
{
    static const ChannelKind control_kind = {.ready = hear_control};
    static const char greeting[] = STREAM_GREETING "\n";
    system_close_from(GUEST_CONTROL_FD);
    int ends[2];
    if (system_socket_pair(ends) < 0 || ends[0] != GUEST_CONTROL_FD)
        return -1;
    control = ends[1];
    stream = (Mux){.input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
                   .output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0),
                   .serve = serve_request};
    if (io_set_nonblocking(stream.input) < 0 || io_set_nonblocking(stream.output) < 0)
        return -1;
    Channel *channel = mux_add(&stream, CONTROL_CHANNEL, control, 0);
    /* It must block, to take a large setup. */
    if (!channel || fcntl(control, F_SETFL, 0) < 0)
        return -1;
    channel->kind = &control_kind;
    channel->events = POLLIN;
    buffer_add(&stream.outgoing.bytes, greeting, sizeof greeting - 1);
    return guest_start_thread(run, NULL);
}

pid_t bridge_thread(void)
{
    return thread_id;
}

bool bridge_is_open(void)
{
    return control >= 0;
}
