/* The standby: a command that was started ahead, and waits for the request that will take it over. No other command
 * ever sees it, since each ends it first. */
#include "base/io.h"
#include "base/system.h"
#include "base/thread.h"
#include "linux/channel.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* The usual feeder fills the command's pipe, from a socket that gets the input later. */
typedef struct LateInput {
    SandboxRequest request;
    CommandInput input;
    int socket;
} LateInput;

int late_input_open(Running *running, InputReach reach, int *fd)
{
    LateInput *late = malloc(sizeof *late);
    if (!late)
        return -1;
    *late = (LateInput){.request.input_fd = -1, .socket = -1};
    running->late = late;
    int ends[2];
    if (system_socket_pair(ends) < 0)
        return -1;
    late->request.input_fd = ends[0];
    late->socket = ends[1];
    return input_open(&late->input, &late->request, reach, fd);
}

CommandInput *late_input_send(Running *running, const SandboxRequest *request)
{
    LateInput *late = running->late;
    ssize_t sent = send(late->socket, request->input, request->input_size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent != (ssize_t)request->input_size || shutdown(late->socket, SHUT_WR) < 0)
        return NULL;
    return &late->input;
}

void late_input_close(Running *running)
{
    LateInput *late = TAKE(running->late);
    if (!late)
        return;
    input_close(&late->input);
    close_fd(&late->request.input_fd);
    close_fd(&late->socket);
    free(late);
}

void guest_keep_standby(Guest *guest, Running *running, Buffer *command)
{
    guest->standby.running = *running;
    guest->standby.command = *command;
    *running = RUNNING_NONE;
    *command = (Buffer){0};
}

/* Returns its type, or 0. */
static int await_answer(Guest *guest, int channel)
{
    WireMessage message;
    if (io_wait(channel, POLLIN, deadline_after(ANSWER_TIMEOUT_MS)) <= 0 ||
        wire_receive(channel, &message, NULL, 0) < 0)
        return 0;
    if (message.type == WIRE_ENDED)
        guest_note_end(guest, &message);
    return message.type;
}

static bool is_same(const Buffer *first, const Buffer *second)
{
    if (first->failed || second->failed || first->size != second->size)
        return false;
    return memcmp(first->data, second->data, first->size) == 0;
}

bool guest_take_standby(Guest *guest, const Buffer *command, uint64_t timeout_ms, Running *running)
{
    Standby *standby = &guest->standby;
    HOLD(&standby->lock);
    int channel = standby->running.channel;
    if (channel < 0)
        return false;
    bool is_wanted = command && is_same(command, &standby->command);
    WireMessage request = {WIRE_CANCEL};
    if (is_wanted)
        request = (WireMessage){.type = WIRE_TAKE_OVER, .cpu_us = timeout_ms};
    wire_send(channel, request, NULL, 0);
    int answer = await_answer(guest, channel);
    /* Something has stopped it, so it is of no use. */
    if (answer == WIRE_STOPPED) {
        wire_send(channel, (WireMessage){WIRE_CANCEL}, NULL, 0);
        if (await_answer(guest, channel) == WIRE_STARTED)
            await_answer(guest, channel);
    }
    buffer_free(&standby->command);
    if (!is_wanted || answer != WIRE_STARTED) {
        running_close(&standby->running);
        return false;
    }
    *running = standby->running;
    standby->running = RUNNING_NONE;
    return true;
}

void guest_end_standby(Guest *guest)
{
    guest_take_standby(guest, NULL, 0, NULL);
}
