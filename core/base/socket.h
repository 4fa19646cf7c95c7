/* Sockets and their addresses. Every socket here is close-on-exec and does not block. Failure is -1 with errno. */
#ifndef CORDON_BASE_SOCKET_H
#define CORDON_BASE_SOCKET_H

#include <arpa/inet.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

typedef union Endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} Endpoint;

bool endpoint_parse(const char *address, uint32_t port, Endpoint *endpoint);
const char *endpoint_address(const Endpoint *endpoint, char text[static INET6_ADDRSTRLEN]);
uint32_t endpoint_port(const Endpoint *endpoint);
socklen_t endpoint_size(const Endpoint *endpoint);
bool endpoint_is_loopback(const Endpoint *endpoint);

int socket_new(int domain);
int socket_accept(int listener);
int socket_set(int fd, int level, int name, int value);
/* As socketpair(), for what only TCP has, such as resets. */
int socket_loopback_pair(int ends[2]);
int socket_listen(int fd, const Endpoint *endpoint);
/* Takes over `fd`, which may be -1, and returns it. It polls as writable once the attempt has ended. */
int socket_begin_connecting(int fd, const Endpoint *endpoint);
/* How an attempt to connect ended: 0, or an errno. */
int socket_error(int fd);
/* As socketpair(), for datagrams. */
int socket_datagram_pair(int ends[2]);

/* Makes the close that follows a reset, so that the peer does not take it for a proper end. */
void socket_abort(int fd);
/* Ends a connection that another thread is serving, and wakes that thread. On Linux the peer sees a reset. */
void socket_cut(int fd);
/* Whether the peer has yet to take some of what was written. */
bool socket_has_unsent(int fd);

/* Binds a socket of that type, and listens if it is a stream. An address beyond loopback is first given to the loopback
 * device of the socket's network. That takes a capability, without which this fails with EADDRNOTAVAIL. */
int socket_claim(int fd, int type, const Endpoint *endpoint);

#endif
