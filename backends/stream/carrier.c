/* The life of a stream, the thread that carries it, and the requests that callers make on it. */
#include "stream/carrier.h"
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/thread.h"

#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

/* Silence is counted in pings, and not by the clock, since the host itself may have been asleep. */
enum { PINGS_TO_TIMEOUT = 6 };

static void lose_locked(Stream *stream, int cause)
{
    if (stream->cause)
        return;
    stream->cause = cause;
    /* So each caller finds the end, though a child of the host's may hold a copy. */
    for (size_t i = 0; i < mux_count(&stream->mux); i++) {
        const Channel *channel = mux_at(&stream->mux, i);
        if (channel->is_answers)
            shutdown(channel->fd, SHUT_RDWR);
    }
    stream_wake(stream);
}

void stream_lose(Stream *stream, int cause)
{
    HOLD(&stream->lock);
    lose_locked(stream, cause);
}

bool stream_is_lost(Stream *stream)
{
    HOLD(&stream->lock);
    return stream->cause != 0;
}

void stream_wake(Stream *stream)
{
    (void)!write(stream->wake[1], "", 1);
}

static int64_t ping_interval_ms(const StreamLink *link)
{
    int64_t shortest = link->timeout_ms;
    if (link->abandoned_ms)
        shortest = MIN(shortest, link->abandoned_ms);
    return MAX(shortest / PINGS_TO_TIMEOUT, 1);
}

/* Returns how long the far end has been silent, given how long that was at the last ping. */
static int64_t ping(Stream *stream, int64_t silent_ms)
{
    Mux *mux = &stream->mux;
    silent_ms += ping_interval_ms(&stream->link);
    if (mux->has_heard)
        silent_ms = 0;
    mux->has_heard = false;
    if (silent_ms >= stream->link.timeout_ms)
        lose_locked(stream, ETIMEDOUT);
    mux_send(mux, FRAME_PING, 0, NULL, 0);
    return silent_ms;
}

static void take_turn(Stream *stream, int64_t deadline)
{
    Mux *mux = &stream->mux;
    size_t count = 0;
    struct pollfd *polls = mux_prepare(mux, &count);
    if (!polls) {
        lose_locked(stream, ENOMEM);
        return;
    }
    polls[0] = (struct pollfd){stream->wake[0], POLLIN};
    int timeout = mux->has_more ? 0 : deadline_left_ms(deadline);
    pthread_mutex_unlock(&stream->lock);
    poll(polls, count, timeout);
    pthread_mutex_lock(&stream->lock);
    char wakes[64];
    if (polls[0].revents)
        (void)!read(stream->wake[0], wakes, sizeof wakes);
    if (!stream->cause && mux_serve(mux) < 0)
        lose_locked(stream, errno);
}

static void *carry(void *context)
{
    Stream *stream = context;
    GUARD_PIPES;
    HOLD(&stream->lock);
    int64_t silent_ms = 0;
    int64_t next_ping = deadline_after(ping_interval_ms(&stream->link));
    while (!stream->cause) {
        take_turn(stream, next_ping);
        if (clock_us() < next_ping)
            continue;
        silent_ms = ping(stream, silent_ms);
        next_ping = deadline_after(ping_interval_ms(&stream->link));
    }
    mux_close(&stream->mux);
    return NULL;
}

/* A guest that gave up said why on the control channel. */
static bool take_last_words(const Stream *stream, SandboxError *error)
{
    struct {
        WireMessage message;
        char text[LONGEST_REPORT];
    } last = {0};
    ssize_t size = recv(stream->control, &last, sizeof last - 1, MSG_PEEK | MSG_DONTWAIT);
    if (size <= (ssize_t)sizeof last.message || last.message.type != WIRE_FAILED)
        return false;
    client_fail_as_told(&last.message, last.text, CORDON_E_LOST, error);
    return true;
}

static void find_cause(Stream *stream, SandboxError *error)
{
    const StreamLink *link = &stream->link;
    pthread_mutex_lock(&stream->lock);
    int cause = stream->cause;
    pthread_mutex_unlock(&stream->lock);
    if (take_last_words(stream, error))
        return;
    if (cause == EPROTO || cause == ENOMEM) {
        cordon_fail(error, CORDON_E_LOST, cause, "read the stream from %s", link->name);
        return;
    }
    if (cause == ETIMEDOUT)
        cordon_fail(error, CORDON_E_LOST, 0, "%s did not answer within %g s", link->name,
                    (double)link->timeout_ms / 1000);
    else if (cause == ETIME)
        cordon_fail(error, CORDON_E_LOST, 0, "%s did not end the command in time, and was closed", link->name);
    else
        cordon_fail(error, CORDON_E_LOST, 0, "the sandbox has ended: the stream from %s was closed", link->name);
    if (cause == ETIMEDOUT)
        error->os_error = ETIMEDOUT;
    if (link->explain)
        link->explain(link->context, error);
}

int stream_report_loss(Stream *stream, SandboxError *error)
{
    HOLD(&stream->loss_lock);
    if (!stream->loss.code)
        find_cause(stream, &stream->loss);
    if (error)
        *error = stream->loss;
    return -1;
}

/* The caller writes it, which spares waking the carrier. */
static void send_request(Stream *stream, uint64_t channel, WireMessage message, const void *payload)
{
    Mux *mux = &stream->mux;
    GUARD_PIPES;
    mux_send(mux, FRAME_REQUEST, channel, NULL, sizeof message + message.payload_size);
    buffer_add(&mux->outgoing.bytes, &message, sizeof message);
    if (payload)
        buffer_add(&mux->outgoing.bytes, payload, message.payload_size);
    /* The carrier finds a failure again, after it has read what the guest said last. */
    if (mux_flush(mux) < 0 || queue_size(&mux->outgoing))
        stream_wake(stream);
}

void stream_tell(Stream *stream, uint64_t channel, WireMessage message, const void *payload)
{
    HOLD(&stream->lock);
    if (!stream->cause)
        send_request(stream, channel, message, payload);
}

/* Returns the caller's end. */
static int open_answers(Stream *stream, uint64_t id)
{
    int ends[2];
    if (system_socket_pair(ends) < 0)
        return -1;
    AUTO_FD int answers = ends[0];
    Channel *channel = mux_add(&stream->mux, id, ends[1], CHANNEL_WRITES);
    if (!channel)
        return -1;
    channel->is_answers = true;
    return take_fd(&answers);
}

static int attach(Stream *stream, uint64_t id, Attached *attached)
{
    Channel *channel = mux_add(&stream->mux, id, take_fd(&attached->fd), attached->use);
    if (!channel)
        return -1;
    channel->kind = attached->kind;
    channel->events = POLLIN;
    channel->consumer = attached->consumer;
    return 0;
}

/* Returns 1 if the stream is lost. */
static int begin_locked(Call *call, WireMessage message, const void *payload, Attached *attached)
{
    Stream *stream = call->stream;
    HOLD(&stream->lock);
    if (stream->cause)
        return 1;
    call->channel = stream->next_channel;
    stream->next_channel += CHANNELS_EACH;
    if (message.type != WIRE_ACCEPT) {
        call->answers = open_answers(stream, call->channel);
        if (call->answers < 0)
            return -1;
    }
    for (uint64_t offset = INPUT_CHANNEL; attached && offset < CHANNELS_EACH; offset++)
        if (attached[offset].fd >= 0 && attach(stream, call->channel + offset, &attached[offset]) < 0)
            return -1;
    /* See LARGEST_BACKLOG. */
    for (uint64_t offset = OUTPUT_CHANNEL; offset < CHANNELS_EACH; offset++) {
        Channel *output = mux_find(&stream->mux, call->channel + offset);
        if (output)
            output->most_queued += LARGEST_BACKLOG;
    }
    send_request(stream, call->channel, message, payload);
    /* For any other request, the answer wakes the carrier, which then sees the new channels. */
    if (message.type == WIRE_ACCEPT)
        stream_wake(stream);
    return 0;
}

int call_begin(Call *call, Stream *stream, WireMessage message, const void *payload, Attached *attached,
               SandboxError *error)
{
    *call = (Call){.stream = stream, .answers = -1};
    int status = -1;
    errno = E2BIG;
    if (message.payload_size <= LARGEST_REQUEST - sizeof message)
        status = begin_locked(call, message, payload, attached);
    for (uint64_t offset = INPUT_CHANNEL; attached && offset < CHANNELS_EACH; offset++)
        close_fd(&attached[offset].fd);
    if (status > 0)
        return stream_report_loss(stream, error);
    if (status < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a channel to the sandbox");
    return 0;
}

static int read_answer(Call *call, void *data, size_t size, int64_t deadline)
{
    char *at = data;
    while (size) {
        ssize_t got = RETRY(recv(call->answers, at, size, MSG_DONTWAIT));
        if (got > 0) {
            at += got;
            size -= (size_t)got;
        } else if (got == 0 || errno != EAGAIN) {
            errno = EPROTO;
            return -1;
        } else if (io_wait(call->answers, POLLIN, deadline) <= 0) {
            errno = ETIMEDOUT;
            return -1;
        }
    }
    return 0;
}

static int read_whole_answer(Call *call, WireMessage *answer, Buffer *payload)
{
    /* A guest that goes on answering pings, but not this, is given twice as long. */
    int64_t deadline = deadline_after(2 * call->stream->link.timeout_ms);
    if (read_answer(call, answer, sizeof *answer, deadline) < 0)
        return -1;
    errno = EPROTO;
    if (answer->payload_size > LARGEST_ANSWER)
        return -1;
    payload->size = 0;
    char *room = buffer_reserve(payload, answer->payload_size);
    errno = ENOMEM;
    if (!room || read_answer(call, room, answer->payload_size, deadline) < 0)
        return -1;
    buffer_commit(payload, answer->payload_size);
    return 0;
}

int call_await(Call *call, WireMessage *answer, Buffer *payload, int code, SandboxError *error)
{
    if (read_whole_answer(call, answer, payload) < 0) {
        stream_lose(call->stream, errno);
        return stream_report_loss(call->stream, error);
    }
    if (answer->type != WIRE_FAILED)
        return 0;
    call->is_settled = true;
    return client_fail_as_told(answer, payload->data, code, error);
}

void call_detach(const Call *call, uint64_t offset, Queue *rest)
{
    Stream *stream = call->stream;
    HOLD(&stream->lock);
    Channel *channel = mux_find(&stream->mux, call->channel + offset);
    if (channel && rest) {
        *rest = channel->queue;
        channel->queue = (Queue){0};
    }
    mux_remove(&stream->mux, channel);
}

void call_end(Call *call)
{
    Stream *stream = call->stream;
    if (!call->channel)
        return;
    call_detach(call, 0, NULL);
    close_fd(&call->answers);
    if (call->is_settled)
        return;
    HOLD(&stream->lock);
    if (stream->cause)
        return;
    mux_send(&stream->mux, FRAME_RESET, call->channel, NULL, 0);
    /* The guest may have made a socket meanwhile. */
    mux_send(&stream->mux, FRAME_RESET, call->channel + SOCKET_CHANNEL, NULL, 0);
    stream_wake(stream);
}

static int start_carrier(Stream *stream, SandboxError *error)
{
    if (system_pipe(stream->wake) < 0 || io_set_nonblocking(stream->wake[1]) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a pipe for the stream");
    stream->control = open_answers(stream, CONTROL_CHANNEL);
    if (stream->control < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a channel to the sandbox");
    if (stream->link.abandoned_ms)
        stream_tell(stream, CONTROL_CHANNEL,
                    (WireMessage){.type = WIRE_ABANDON, .cpu_us = (uint64_t)stream->link.abandoned_ms}, NULL);
    if (thread_start(&stream->carrier, carry, stream) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start the thread that carries the stream");
    stream->has_carrier = true;
    return 0;
}

Stream *stream_connect(const StreamLink *link, SandboxError *error)
{
    Stream *stream = malloc(sizeof *stream);
    if (!stream) {
        fail_memory(error);
        return NULL;
    }
    *stream = (Stream){.link = *link,
                       .control = -1,
                       .wake = {-1, -1},
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .mux = {.input = link->fd,
                               .output = link->fd,
                               .send = link->send,
                               .receive = link->receive,
                               .context = link->context},
                       .next_channel = CHANNELS_EACH,
                       .loss_lock = PTHREAD_MUTEX_INITIALIZER};
    if (!link->timeout_ms)
        stream->link.timeout_ms = DEFAULT_TIMEOUT_MS;
    if (greet_guest(stream, error) == 0 && start_carrier(stream, error) == 0)
        return stream;
    stream_close(stream);
    return NULL;
}

/* A guest that has had no setup has run nothing, and ends with its stream. */
static bool ask_to_leave(Stream *stream)
{
    if (!stream->spec || stream_is_lost(stream))
        return false;
    stream_tell(stream, CONTROL_CHANNEL, (WireMessage){WIRE_LEAVE}, NULL);
    Call call = {.stream = stream, .answers = stream->control};
    WireMessage answer;
    return read_answer(&call, &answer, sizeof answer, deadline_after(ANSWER_TIMEOUT_MS)) == 0 &&
           answer.type == WIRE_LEAVE;
}

bool stream_close(Stream *stream)
{
    if (!stream)
        return false;
    bool is_empty = ask_to_leave(stream);
    if (stream->has_carrier) {
        stream_lose(stream, EPIPE);
        pthread_join(stream->carrier, NULL);
    }
    mux_close(&stream->mux);
    close_fd(&stream->control);
    close_fd(&stream->wake[0]);
    close_fd(&stream->wake[1]);
    pthread_mutex_destroy(&stream->lock);
    pthread_mutex_destroy(&stream->loss_lock);
    free(stream);
    return is_empty;
}
