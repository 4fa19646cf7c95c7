/* Gives a backend's two ways into its network one face. */
#include "common/inside.h"
#include "base/io.h"

static int fail_as(const SandboxError *error)
{
    errno = error->os_error ? error->os_error : EIO;
    return -1;
}

static int make_socket(const SandboxFacts *facts, int type, const Endpoint *endpoint)
{
    SandboxError error = {0};
    AUTO_FD int fd = facts->make_socket(facts->socket_context, endpoint->any.sa_family, type, &error);
    if (fd < 0)
        return fail_as(&error);
    if (io_set_nonblocking(fd) < 0)
        return -1;
    return take_fd(&fd);
}

static int open_relayed(const SandboxFacts *facts, int use, const Endpoint *endpoint)
{
    char text[INET6_ADDRSTRLEN];
    const char *address = endpoint_address(endpoint, text);
    SandboxError error = {0};
    int fd = facts->relay->open(facts->socket_context, use, address, endpoint_port(endpoint), &error);
    if (fd < 0)
        return fail_as(&error);
    return fd;
}

int inside_connect(const SandboxFacts *facts, const Endpoint *endpoint)
{
    if (facts->relay)
        return open_relayed(facts, CORDON_RELAY_CONNECT, endpoint);
    return socket_begin_connecting(make_socket(facts, SOCK_STREAM, endpoint), endpoint);
}

int inside_listen(const SandboxFacts *facts, int type, const Endpoint *endpoint)
{
    if (facts->relay)
        return open_relayed(facts, type == SOCK_DGRAM ? CORDON_RELAY_DATAGRAMS : CORDON_RELAY_LISTEN, endpoint);
    AUTO_FD int fd = make_socket(facts, type, endpoint);
    if (fd < 0 || socket_claim(fd, type, endpoint) < 0)
        return -1;
    return take_fd(&fd);
}

int inside_accept(const SandboxFacts *facts, int listener)
{
    if (facts->relay)
        return facts->relay->accept(facts->socket_context, listener);
    return socket_accept(listener);
}

ssize_t inside_receive(const SandboxFacts *facts, int fd, void *data, size_t size, Peer *peer)
{
    if (!facts->relay)
        return recvfrom(fd, data, size, 0, &peer->endpoint.any, &(socklen_t){sizeof peer->endpoint});
    struct iovec parts[] = {{peer->relayed, sizeof peer->relayed}, {data, size}};
    ssize_t got = recvmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT(parts)}, 0);
    if (got < (ssize_t)sizeof peer->relayed)
        return -1;
    return got - (ssize_t)sizeof peer->relayed;
}

ssize_t inside_send(const SandboxFacts *facts, int fd, const void *data, size_t size, const Peer *peer)
{
    if (!facts->relay)
        return sendto(fd, data, size, 0, &peer->endpoint.any, endpoint_size(&peer->endpoint));
    struct iovec parts[] = {{(void *)peer->relayed, sizeof peer->relayed}, {(void *)data, size}};
    return sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT(parts)}, 0);
}
