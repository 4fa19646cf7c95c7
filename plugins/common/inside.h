/* Sockets in a sandbox's own network, by whichever way its backend has: `make_socket`, or `relay`. None blocks. Failure
 * is -1 with errno. */
#ifndef CORDON_COMMON_INSIDE_H
#define CORDON_COMMON_INSIDE_H

#include "base/socket.h"

#include <cordon/spec.h>
#include <sys/types.h>

static inline bool inside_is_reachable(const SandboxFacts *facts)
{
    return facts->make_socket || facts->relay;
}

/* The socket polls as writable once the attempt has ended, and socket_error() then says how. */
int inside_connect(const SandboxFacts *facts, const Endpoint *endpoint);

/* `type` is SOCK_STREAM or SOCK_DGRAM. An address beyond loopback is added to the network first, and EADDRNOTAVAIL says
 * that the backend cannot do that. */
int inside_listen(const SandboxFacts *facts, int type, const Endpoint *endpoint);
int inside_accept(const SandboxFacts *facts, int listener);

/* Who sent a datagram. */
typedef union Peer {
    Endpoint endpoint;
    char relayed[CORDON_PEER_SIZE];
} Peer;

ssize_t inside_receive(const SandboxFacts *facts, int fd, void *data, size_t size, Peer *peer);
ssize_t inside_send(const SandboxFacts *facts, int fd, const void *data, size_t size, const Peer *peer);

#endif
