/* Listens and connects in the sandbox's network, for a host that cannot be handed a socket. */
#include "base/io.h"
#include "base/socket.h"
#include "guest/bridge.h"

#include <cordon/spec.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

/* Further connections wait in the kernel's backlog. */
enum { MOST_WAITING = 64, LARGEST_DATAGRAM = 4096 };

/* Connections that the host has been told of, and has yet to take. */
typedef struct Waiting {
    int fds[MOST_WAITING];
    size_t count;
} Waiting;

_Static_assert(sizeof(Endpoint) <= CORDON_PEER_SIZE, "a datagram's sender must fit before it");

static void announce(Mux *mux, Channel *listener)
{
    Waiting *waiting = listener->state;
    int fd = socket_accept(listener->fd);
    bool is_out_of_room = fd < 0 && errno != EAGAIN && errno != ECONNABORTED;
    if (fd >= 0) {
        waiting->fds[waiting->count++] = fd;
        mux_send(mux, FRAME_DATA, listener->id, "", 1);
    }
    if (waiting->count == MOST_WAITING)
        listener->events = 0;
    /* The connection stays queued, and would wake the loop at once. */
    if (is_out_of_room)
        usleep(1000);
}

static void close_waiting(Mux *mux, Channel *listener)
{
    (void)mux;
    const Waiting *waiting = listener->state;
    for (size_t i = 0; i < waiting->count; i++) {
        socket_abort(waiting->fds[i]);
        close(waiting->fds[i]);
    }
}

static const ChannelKind listener_kind = {.ready = announce, .release = close_waiting};

static void send_datagram(Mux *mux, Channel *channel)
{
    char packet[CORDON_PEER_SIZE + LARGEST_DATAGRAM] = "";
    Endpoint peer = {0};
    ssize_t size =
        recvfrom(channel->fd, packet + CORDON_PEER_SIZE, LARGEST_DATAGRAM, 0, &peer.any, &(socklen_t){sizeof peer});
    if (size < 0)
        return;
    memcpy(packet, &peer, sizeof peer);
    mux_send(mux, FRAME_DATA, channel->id, packet, CORDON_PEER_SIZE + (size_t)size);
}

static void take_datagram(Mux *mux, Channel *channel, const char *data, size_t size)
{
    (void)mux;
    Endpoint peer;
    if (size < CORDON_PEER_SIZE)
        return;
    memcpy(&peer, data, sizeof peer);
    sendto(channel->fd, data + CORDON_PEER_SIZE, size - CORDON_PEER_SIZE, 0, &peer.any, endpoint_size(&peer));
}

static const ChannelKind datagram_kind = {.ready = send_datagram, .take = take_datagram};

static int type_of(const Request *request)
{
    return request->message.detail == CORDON_RELAY_DATAGRAMS ? SOCK_DGRAM : SOCK_STREAM;
}

/* Returns a socket for the request's address, which it gives in `endpoint`. */
static int open_socket(const Request *request, Endpoint *endpoint)
{
    char address[INET6_ADDRSTRLEN];
    snprintf(address, sizeof address, "%.*s", (int)request->message.payload_size, request->payload);
    if (!endpoint_parse(address, (uint32_t)request->message.code, endpoint)) {
        errno = EINVAL;
        return -1;
    }
    return socket(endpoint->any.sa_family, type_of(request) | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int listen_at(Mux *mux, const Request *request)
{
    Endpoint endpoint;
    AUTO_FD int fd = open_socket(request, &endpoint);
    if (fd < 0 || socket_claim(fd, type_of(request), &endpoint) < 0)
        return -1;
    AUTO_FREE Waiting *waiting = calloc(1, sizeof *waiting);
    if (!waiting)
        return -1;
    Channel *channel = mux_add(mux, request->channel + SOCKET_CHANNEL, take_fd(&fd), 0);
    if (!channel)
        return -1;
    channel->kind = type_of(request) == SOCK_DGRAM ? &datagram_kind : &listener_kind;
    channel->events = POLLIN;
    channel->state = TAKE(waiting);
    return 0;
}

void bridge_listen(Mux *mux, const Request *request)
{
    if (listen_at(mux, request) < 0)
        bridge_refuse(mux, request->channel, "listen in the sandbox");
    else
        bridge_answer(mux, request->channel, (WireMessage){WIRE_READY}, NULL);
}

static Channel *carry(Mux *mux, uint64_t id, int fd)
{
    socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return mux_add(mux, id + SOCKET_CHANNEL, fd, CHANNEL_BOTH);
}

void bridge_accept(Mux *mux, const Request *request)
{
    Channel *listener = mux_find(mux, request->message.memory);
    Waiting *waiting = NULL;
    if (listener && listener->kind == &listener_kind)
        waiting = listener->state;
    const Channel *connection = NULL;
    if (waiting && waiting->count) {
        connection = carry(mux, request->channel, waiting->fds[0]);
        waiting->count--;
        memmove(waiting->fds, waiting->fds + 1, waiting->count * sizeof *waiting->fds);
        listener->events = POLLIN;
    }
    if (!connection)
        mux_send(mux, FRAME_RESET, request->channel + SOCKET_CHANNEL, NULL, 0);
}

static void finish_connecting(Mux *mux, Channel *attempt)
{
    uint64_t id = attempt->id;
    AUTO_FD int fd = take_fd(&attempt->fd);
    mux_remove(mux, attempt);
    errno = socket_error(fd);
    if (errno || !carry(mux, id, take_fd(&fd)))
        bridge_refuse(mux, id, "connect in the sandbox");
    else
        bridge_answer(mux, id, (WireMessage){WIRE_READY}, NULL);
}

void bridge_connect(Mux *mux, const Request *request)
{
    static const ChannelKind kind = {.ready = finish_connecting};
    Endpoint endpoint;
    int fd = socket_begin_connecting(open_socket(request, &endpoint), &endpoint);
    Channel *attempt = NULL;
    if (fd >= 0)
        attempt = mux_add(mux, request->channel, fd, 0);
    if (!attempt) {
        bridge_refuse(mux, request->channel, "connect in the sandbox");
        return;
    }
    attempt->kind = &kind;
    attempt->events = POLLOUT;
}

void bridge_list_sockets(Mux *mux, const Request *request)
{
    AUTO_BUFFER Buffer table = {0};
    /* A kernel may have no IPv6, and a table may be too long. What was read serves. */
    io_read_file(AT_FDCWD, socket_table_path(request->message.code), &table, LARGEST_ANSWER);
    WireMessage answer = {.type = WIRE_READY, .payload_size = MIN(table.size, LARGEST_ANSWER)};
    bridge_answer(mux, request->channel, answer, table.data);
}
