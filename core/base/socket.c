/* Sockets and their addresses, with the calls that differ between Linux and macOS near the end. */
#include "base/socket.h"
#include "base/io.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

enum { BACKLOG = 4096 };

bool endpoint_parse(const char *address, uint32_t port, Endpoint *endpoint)
{
    *endpoint = (Endpoint){.v6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)}};
    if (strchr(address, ':'))
        return inet_pton(AF_INET6, address, &endpoint->v6.sin6_addr) == 1;
    endpoint->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    return inet_pton(AF_INET, address, &endpoint->v4.sin_addr) == 1;
}

const char *endpoint_address(const Endpoint *endpoint, char text[static INET6_ADDRSTRLEN])
{
    int family = endpoint->any.sa_family;
    const void *address = family == AF_INET ? (const void *)&endpoint->v4.sin_addr : &endpoint->v6.sin6_addr;
    if (!inet_ntop(family, address, text, INET6_ADDRSTRLEN))
        return "";
    return text;
}

uint32_t endpoint_port(const Endpoint *endpoint)
{
    return ntohs(endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port : endpoint->v6.sin6_port);
}

socklen_t endpoint_size(const Endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET ? sizeof endpoint->v4 : sizeof endpoint->v6;
}

bool endpoint_is_loopback(const Endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET)
        return ntohl(endpoint->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&endpoint->v6.sin6_addr);
}

int socket_set(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

int socket_listen(int fd, const Endpoint *endpoint)
{
    if (socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) < 0 || bind(fd, &endpoint->any, endpoint_size(endpoint)) < 0)
        return -1;
    return listen(fd, BACKLOG);
}

int socket_begin_connecting(int fd, const Endpoint *endpoint)
{
    AUTO_FD int owned = fd;
    if (owned < 0 || socket_set(owned, IPPROTO_TCP, TCP_NODELAY, 1) < 0)
        return -1;
    if (connect(owned, &endpoint->any, endpoint_size(endpoint)) < 0 && errno != EINPROGRESS)
        return -1;
    return take_fd(&owned);
}

int socket_error(int fd)
{
    int cause = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause}) < 0)
        return errno;
    return cause;
}

int socket_loopback_pair(int ends[2])
{
    enum { CONNECT_MS = 10000 };
    Endpoint address, own = {0}, peer = {0};
    endpoint_parse("127.0.0.1", 0, &address);
    AUTO_FD int listener = socket_new(AF_INET);
    AUTO_FD int near = socket_new(AF_INET);
    if (listener < 0 || near < 0 || socket_listen(listener, &address) < 0 ||
        getsockname(listener, &address.any, &(socklen_t){sizeof address}) < 0)
        return -1;
    if (connect(near, &address.any, endpoint_size(&address)) < 0 && errno != EINPROGRESS)
        return -1;
    io_wait(listener, POLLIN, deadline_after(CONNECT_MS));
    AUTO_FD int far = socket_accept(listener);
    if (far < 0 || getsockname(near, &own.any, &(socklen_t){sizeof own}) < 0 ||
        getpeername(far, &peer.any, &(socklen_t){sizeof peer}) < 0)
        return -1;
    /* Another program may have connected first. */
    if (own.v4.sin_port != peer.v4.sin_port || own.v4.sin_addr.s_addr != peer.v4.sin_addr.s_addr) {
        errno = ECONNABORTED;
        return -1;
    }
    ends[0] = take_fd(&near);
    ends[1] = take_fd(&far);
    return 0;
}

void socket_abort(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

void socket_cut(int fd)
{
    socket_abort(fd);
#ifdef __linux__
    /* Connecting to no address resets the connection, and drops what is queued in both directions. */
    (void)!connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
#endif
    shutdown(fd, SHUT_RDWR);
}

#ifdef __linux__

int socket_new(int domain)
{
    return socket(domain, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int socket_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

int socket_datagram_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends);
}

bool socket_has_unsent(int fd)
{
    int size = 0;
    return ioctl(fd, TIOCOUTQ, &size) == 0 && size > 0;
}

/* `number` tells a device's addresses apart. */
static int add_address(int fd, const Endpoint *endpoint, unsigned number)
{
    enum { LOOPBACK_INDEX = 1 };
    if (endpoint->any.sa_family == AF_INET6) {
        struct {
            struct in6_addr address;
            uint32_t prefix;
            int device;
        } request = {endpoint->v6.sin6_addr, 128, LOOPBACK_INDEX};
        /* The address is tentative for a moment, and could not be bound. */
        if (socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1) < 0)
            return -1;
        return ioctl(fd, SIOCSIFADDR, &request);
    }
    struct ifreq request = {.ifr_addr = endpoint->any};
    snprintf(request.ifr_name, sizeof request.ifr_name, "lo:%u", number);
    struct ifreq mask = request;
    memcpy(&mask.ifr_netmask, &(struct sockaddr_in){AF_INET, 0, {INADDR_BROADCAST}}, sizeof mask.ifr_netmask);
    if (ioctl(fd, SIOCSIFADDR, &request) < 0)
        return -1;
    return ioctl(fd, SIOCSIFNETMASK, &mask);
}

#else

static int adopt(int made)
{
    AUTO_FD int fd = made;
    if (fd < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 || io_set_nonblocking(fd) < 0 ||
        socket_set(fd, SOL_SOCKET, SO_NOSIGPIPE, 1) < 0)
        return -1;
    return take_fd(&fd);
}

int socket_new(int domain)
{
    return adopt(socket(domain, SOCK_STREAM, 0));
}

int socket_accept(int listener)
{
    return adopt(accept(listener, NULL, NULL));
}

int socket_datagram_pair(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) < 0)
        return -1;
    AUTO_FD int first = adopt(ends[0]);
    AUTO_FD int second = adopt(ends[1]);
    if (first < 0 || second < 0)
        return -1;
    ends[0] = take_fd(&first);
    ends[1] = take_fd(&second);
    return 0;
}

bool socket_has_unsent(int fd)
{
    int size = 0;
    return getsockopt(fd, SOL_SOCKET, SO_NWRITE, &size, &(socklen_t){sizeof size}) == 0 && size > 0;
}

static int add_address(int fd, const Endpoint *endpoint, unsigned number)
{
    (void)fd, (void)endpoint, (void)number;
    errno = ENOTSUP;
    return -1;
}

#endif

int socket_claim(int fd, int type, const Endpoint *endpoint)
{
    /* If this fails, the bind tells whether the network has the address already. */
    if (!endpoint_is_loopback(endpoint))
        add_address(fd, endpoint, (unsigned)fd);
    if (type == SOCK_DGRAM)
        return bind(fd, &endpoint->any, endpoint_size(endpoint));
    return socket_listen(fd, endpoint);
}
