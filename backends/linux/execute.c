/* Runs a command through the guest. Nothing that the guest says is trusted. */
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"
#include "linux/channel.h"
#include "linux/counter.h"
#include "process/launch.h"
#include "process/memory.h"
#include "process/relay.h"

#include <poll.h>
#include <sys/socket.h>

enum { SHORT_COMMAND_MS = 10 };
/* A standby holds memory, so one that nobody wants is ended. This is a little longer than a pool keeps a sandbox. */
enum { STANDBY_MS = 65000 };

void running_close(Running *running)
{
    io_hang_up(&running->channel);
    io_hang_up(&running->feed);
    streams_close(running->streams);
    late_input_close(running);
}

/* A sandbox that runs one short command cannot fill the memory, and is spared this. */
static void send_gauge(Guest *guest)
{
    if (!atomic_exchange(&guest->needs_gauge, false))
        return;
    MemoryGauge gauge = memory_open_gauge();
    AUTO_FD int fd = gauge.fd;
    wire_send(guest->control, (WireMessage){.type = WIRE_GAUGE, .memory = gauge.total}, &fd, 1);
}

static int finish(Relay *relay, int channel, const WireMessage *ended, SandboxResult *result, SandboxError *error)
{
    client_take_end(ended, result);
    if (relay->request->warm)
        relay->request->warm->removed = ended->flags & WIRE_REMOVED;
    if (relay_conclude(relay, result, error) < 0 || client_check_counted(ended, error) < 0)
        return -1;
    /* A server left in the background would otherwise die of SIGPIPE at its first line of log. */
    int open[] = {relay->outputs[0].fd, relay->outputs[1].fd};
    if (open[0] >= 0 || open[1] >= 0)
        wire_send(channel, (WireMessage){WIRE_DRAIN}, open, COUNT(open));
    return 0;
}

void guest_note_end(Guest *guest, const WireMessage *ended)
{
    if (!(ended->flags & WIRE_NOT_LAST)) {
        guest->unsettled--;
        return;
    }
    guest->has_had_background = true;
    send_gauge(guest);
}

static int supervise(Guest *guest, Relay *relay, int channel, SandboxResult *result, SandboxError *error)
{
    int64_t timeout_ms = relay->request->timeout_ms;
    relay->timeout = timer_start(&guest->clock, timeout_ms);
    Timer answer = timer_start(&guest->clock, timeout_ms ? timeout_ms + ANSWER_TIMEOUT_MS : 0);
    int64_t no_longer_short = deadline_after(SHORT_COMMAND_MS);
    for (;;) {
        SandboxControl control;
        WireMessage message;
        bool awaits_gauge = guest->needs_gauge;
        int event = relay_wait(relay, channel, awaits_gauge ? no_longer_short : timer_next_check(answer), &control);
        if (event < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "wait for the command");
        if (event == RELAY_DEADLINE && awaits_gauge) {
            send_gauge(guest);
            continue;
        }
        if (event == RELAY_DEADLINE && !timer_is_due(answer))
            continue;
        if (event == RELAY_DEADLINE) {
            shutdown(guest->control, SHUT_RDWR);
            return cordon_fail(error, CORDON_E_LOST, 0, "the sandbox did not end the command in time, and was closed");
        }
        if (event == RELAY_CONTROL && control.kind == CORDON_CONTROL_CANCEL) {
            answer = timer_start(NULL, ANSWER_TIMEOUT_MS);
            wire_send(channel, (WireMessage){WIRE_CANCEL}, NULL, 0);
        } else if (event == RELAY_CONTROL) {
            wire_send(channel, (WireMessage){.type = WIRE_SIGNAL, .code = control.signal}, NULL, 0);
        } else if (wire_receive(channel, &message, NULL, 0) < 0) {
            guest_report_loss(guest, CORDON_E_LOST, error);
            relay_finish(relay, NULL);
            return -1;
        } else if (message.type == WIRE_STOPPED) {
            request_notify(relay->request, CORDON_EVENT_STOPPED);
        } else if (message.type == WIRE_ENDED) {
            guest_note_end(guest, &message);
            return finish(relay, channel, &message, result, error);
        } else {
            return guest_report_failure(channel, &message, CORDON_E_SETUP, error);
        }
    }
}

static void find_account(const SandboxSpec *spec, const char *user, GuestCommand *command)
{
    AUTO_ARENA Arena arena = {0};
    for (size_t i = 0; spec && i < spec->account_count; i++) {
        const SandboxAccount *account = &spec->accounts[i];
        if (!account->members && text_equal(account->name, user))
            command->account = CORDON_FIRST_ACCOUNT + i;
        if (strings_contain(strings_split(&arena, account->members, ",").items, user ? user : spec->user))
            command->groups |= CORDON_BIT(i);
    }
}

static InputReach input_reach(const Guest *guest)
{
    if (guest->runs_monitors)
        return INPUT_TRUSTED;
    if (guest->under_landlock)
        return INPUT_READ_ONLY;
    /* Root's commands run under another id of the host's. */
    if (geteuid() == 0 || (guest->spec && guest->spec->account_count))
        return INPUT_OTHER_USER;
    return INPUT_SAME_USER;
}

/* The command waits until `announce` is closed. */
static void start_counting(const Guest *guest, int channel, int *announce)
{
    AUTO_FD int counter = counter_open(*announce);
    WireMessage message = {WIRE_COUNTER};
    if (counter < 0 && client_must_count_all(guest->spec))
        message.flags = WIRE_UNCOUNTED;
    wire_send(channel, message, &counter, 1);
    io_hang_up(announce);
}

static GuestCommand describe(const Guest *guest, const SandboxRequest *request)
{
    GuestCommand command = {.shape = stream_shape(request),
                            .cpu_time_ms = (uint64_t)request->cpu_time_ms,
                            .directory = request->directory,
                            .scratch = request->warm ? request->warm->directory : "",
                            .argv = request->argv,
                            .env = request->env};
    command.shape.has_input = false; /* it is made here, and sent along */
    find_account(guest->spec, request->user, &command);
    return command;
}

static int send_warm_descriptors(const SandboxWarmStart *warm, Running *running)
{
    int ends[2];
    if (system_socket_pair(ends) < 0)
        return -1;
    running->feed = ends[0];
    AUTO_FD int inner = ends[1];
    return wire_send(running->channel, (WireMessage){WIRE_WARM}, (int[]){inner, warm->fds[0], warm->fds[1]}, 3);
}

/* `input` is taken over. */
static int start(Guest *guest, const SandboxRequest *request, int *input, Running *running, SandboxError *error)
{
    GuestCommand command = describe(guest, request);
    WireMessage message = {WIRE_RUN};
    if (request->warm)
        message.flags |= WIRE_IS_WARM;
    command.timeout_ms = (uint64_t)request->timeout_ms;
    if (request->warm && request->warm->ahead) {
        message.flags |= WIRE_AHEAD;
        command.timeout_ms = STANDBY_MS;
    }
    if (*input >= 0)
        message.flags |= WIRE_HAS_INPUT;
    AUTO_BUFFER Buffer payload = {0};
    command_encode(&payload, &command);
    if (payload.failed)
        return fail_memory(error);
    message.payload_size = payload.size;
    /* The first counter on a machine takes milliseconds to open, so only a command with a limit gets one. */
    int ends[] = {-1, -1};
    if (request->cpu_time_ms > 0 && counter_socket(ends) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a socket for the command");
    AUTO(io_hang_up) int announce = ends[0];
    AUTO_FD int announce_end = ends[1];
    guest->unsettled++;
    if (atomic_exchange(&guest->has_run, true))
        send_gauge(guest);
    running->channel = guest_open_channel(guest, message, payload.data, (int[]){*input, announce_end}, error);
    if (running->channel < 0)
        return -1;
    close_fd(input);
    close_fd(&announce_end);
    if (request->warm && send_warm_descriptors(request->warm, running) < 0)
        return guest_report_loss(guest, CORDON_E_LOST, error);
    /* Only the outputs that exist are sent. A terminal carries the input too. A blocking receive would also wake, for
     * nothing, when the guest reads the payload. */
    if (io_wait(running->channel, POLLIN, NEVER) < 0 ||
        wire_receive(running->channel, &message, running->streams + STDOUT_FILENO, 2) < 0)
        return guest_report_loss(guest, CORDON_E_LOST, error);
    if (message.type != WIRE_STARTED)
        return guest_report_failure(running->channel, &message, CORDON_E_SETUP, error);
    if (announce >= 0)
        start_counting(guest, running->channel, &announce);
    return 0;
}

/* What tells a standby from other commands. */
static void encode_untimed(const Guest *guest, const SandboxRequest *request, Buffer *encoded)
{
    GuestCommand command = describe(guest, request);
    command.shape.has_input = stream_shape(request).has_input;
    command_encode(encoded, &command);
}

static int start_ahead(Guest *guest, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    result->outcome = CORDON_EXITED;
    HOLD(&guest->standby.lock);
    if (guest->calls || guest->standby.running.channel >= 0)
        return cordon_fail(error, CORDON_E_SETUP, EBUSY, "start a command ahead");
    AUTO(running_close) Running running = RUNNING_NONE;
    AUTO_BUFFER Buffer command = {0};
    encode_untimed(guest, request, &command);
    AUTO_FD int input_fd = -1;
    if (request->input && late_input_open(&running, input_reach(guest), &input_fd) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "prepare the command's input");
    if (start(guest, request, &input_fd, &running, error) < 0)
        return -1;
    guest_keep_standby(guest, &running, &command);
    return 0;
}

static bool take_standby(Guest *guest, const SandboxRequest *request, Running *running)
{
    AUTO_BUFFER Buffer command = {0};
    bool may_match = request->warm && (!stream_shape(request).has_input || request_has_short_input(request));
    if (may_match)
        encode_untimed(guest, request, &command);
    return guest_take_standby(guest, may_match ? &command : NULL, (uint64_t)request->timeout_ms, running);
}

/* The socket holds a whole message. If the command has ended already, its result says why. */
static int send_message(const SandboxWarmStart *warm, int feed)
{
    ssize_t sent = send(feed, warm->message, warm->message_size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && (errno == EPIPE || errno == ECONNRESET))
        return 0;
    if (sent != (ssize_t)warm->message_size)
        return -1;
    return shutdown(feed, SHUT_WR);
}

static int run(Guest *guest, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    AUTO(input_close) CommandInput input = {0};
    AUTO_FD int input_fd = -1;
    AUTO(running_close) Running running = RUNNING_NONE;
    bool is_taken = take_standby(guest, request, &running);
    CommandInput *prepared = &input;
    if (running.late)
        prepared = late_input_send(&running, request);
    else if (input_open(&input, request, input_reach(guest), &input_fd) < 0)
        prepared = NULL;
    if (!prepared)
        return cordon_fail(error, CORDON_E_SETUP, errno, "prepare the command's input");
    if (!is_taken && start(guest, request, &input_fd, &running, error) < 0)
        return -1;
    if (request->warm && send_message(request->warm, running.feed) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "send the code to its interpreter");
    GUARD_PIPES;
    AUTO(relay_close) Relay relay = {0};
    int streams[] = {-1, take_fd(&running.streams[STDOUT_FILENO]), take_fd(&running.streams[STDERR_FILENO])};
    if (relay_open(&relay, request, streams) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "relay the command's streams");
    relay.prepared = prepared;
    request_notify(request, CORDON_EVENT_STARTED);
    int status = supervise(guest, &relay, running.channel, result, error);
    if (request->warm)
        request->warm->answered = recv(running.feed, &(char){0}, 1, MSG_DONTWAIT) == 1;
    return status;
}

int guest_execute(Guest *guest, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    if (request->warm && request->warm->ahead)
        return start_ahead(guest, request, result, error);
    guest->calls++;
    int status = run(guest, request, result, error);
    guest->calls--;
    return status;
}
