/* Stand-ins for sockets in the sandbox's network. A connection's is a pair of TCP sockets on the host's loopback, so
 * that half-closes and resets behave as on the real one. Only the host opens any, so a guest cannot use them up. */
#include "base/io.h"
#include "base/socket.h"
#include "base/system.h"
#include "base/thread.h"
#include "stream/carrier.h"

#include <netinet/tcp.h>
#include <string.h>

enum { CONNECT_TIMEOUT_MS = 30000 };

static void send_datagram(Mux *mux, Channel *channel)
{
    if (channel_send_some(mux, channel, LARGEST_DATA) >= 0 || errno == EAGAIN)
        return;
    mux_send(mux, FRAME_RESET, channel->id, NULL, 0);
    mux_remove(mux, channel);
}

/* As on any network, one that finds no room is dropped. */
static void take_datagram(Mux *mux, Channel *channel, const char *data, size_t size)
{
    (void)mux;
    (void)!write(channel->fd, data, size);
}

static const ChannelKind datagram_kind = {.ready = send_datagram, .take = take_datagram};

/* The caller's end comes first. */
static int make_pair(int use, int ends[2])
{
    if (use == CORDON_RELAY_DATAGRAMS)
        return socket_datagram_pair(ends);
    if (use == CORDON_RELAY_LISTEN)
        return system_socket_pair(ends);
    if (socket_loopback_pair(ends) < 0)
        return -1;
    socket_set(ends[0], IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set(ends[1], IPPROTO_TCP, TCP_NODELAY, 1);
    return 0;
}

/* Returns the caller's end of the request's socket. */
static int begin(Call *call, Stream *stream, WireMessage message, const char *address, SandboxError *error)
{
    int ends[2];
    if (make_pair(message.detail, ends) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a socket for the sandbox");
    AUTO_FD int own = ends[0];
    Attached attached[CHANNELS_EACH] = {[SOCKET_CHANNEL] = {.fd = ends[1], .use = CHANNEL_BOTH, .consumer = -1},
                                        [OUTPUT_CHANNEL].fd = -1,
                                        [ERROR_CHANNEL].fd = -1};
    if (message.detail == CORDON_RELAY_DATAGRAMS)
        attached[SOCKET_CHANNEL].kind = &datagram_kind;
    if (message.detail == CORDON_RELAY_LISTEN)
        attached[SOCKET_CHANNEL].consumer = own;
    io_set_nonblocking(own);
    if (call_begin(call, stream, message, address, attached, error) < 0)
        return -1;
    return take_fd(&own);
}

/* A server whose backlog is full leaves a connection waiting for minutes. That is no fault of the stream's. */
static int await_socket(Call *call, bool connects, SandboxError *error)
{
    if (connects && io_wait(call->answers, POLLIN, deadline_after(CONNECT_TIMEOUT_MS)) == 0)
        return cordon_fail(error, CORDON_E_IO, ETIMEDOUT, "connect in the sandbox");
    WireMessage answer;
    AUTO_BUFFER Buffer text = {0};
    return call_await(call, &answer, &text, CORDON_E_IO, error);
}

static int open_socket(void *context, int use, const char *address, uint32_t port, SandboxError *error)
{
    WireMessage message = {.type = WIRE_LISTEN, .code = (int32_t)port, .detail = use, .payload_size = strlen(address)};
    if (use == CORDON_RELAY_CONNECT)
        message.type = WIRE_CONNECT;
    AUTO(call_end) Call call = CALL_NONE;
    AUTO_FD int fd = begin(&call, context, message, address, error);
    if (fd < 0)
        return -1;
    if (await_socket(&call, use == CORDON_RELAY_CONNECT, error) < 0) {
        call_detach(&call, SOCKET_CHANNEL, NULL);
        return -1;
    }
    call.is_settled = true;
    return take_fd(&fd);
}

/* The newest, since the number of one that was just closed may have been used again. */
static uint64_t channel_of_listener(Stream *stream, int listener)
{
    HOLD(&stream->lock);
    for (size_t i = mux_count(&stream->mux); i-- > 0;)
        if (mux_at(&stream->mux, i)->consumer == listener)
            return mux_at(&stream->mux, i)->id;
    return 0;
}

static int accept_connection(void *context, int listener)
{
    char announcement;
    ssize_t got = recv(listener, &announcement, 1, MSG_PEEK);
    if (got == 0)
        errno = ENOTCONN;
    if (got <= 0)
        return -1;
    WireMessage message = {
        .type = WIRE_ACCEPT, .detail = CORDON_RELAY_CONNECT, .memory = channel_of_listener(context, listener)};
    Call call = CALL_NONE;
    SandboxError error = {0};
    int fd = begin(&call, context, message, NULL, &error);
    /* Short of descriptors, the connection stays announced, and the caller tries again. */
    if (fd < 0) {
        errno = error.os_error ? error.os_error : ENOTCONN;
        return -1;
    }
    recv(listener, &announcement, 1, 0);
    return fd;
}

const SandboxRelay stream_relay = {.size = sizeof stream_relay, .open = open_socket, .accept = accept_connection};
