/* The guarantees about the network. Every connection goes to a listener that the check made on loopback. */
#include "conform/conform.h"
#include "util/io.h"
#include "util/text.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

/* Returns the port, or 0. */
static int listen_on_loopback(Trial *trial, int fd)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    bool fine = bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, 8) == 0 &&
                getsockname(fd, (struct sockaddr *)&address, &size) == 0;
    return trial_expect(trial, fine, NULL, "to listen on loopback") ? ntohs(address.sin_port) : 0;
}

/* Whether a client inside reaches the listener. */
static bool reaches(Trial *trial, Sandbox *sandbox, const char *host, int port, int listener)
{
    const SandboxResult *result =
        trial_sh(trial, sandbox,
                 "if command -v bash >/dev/null; then bash -c ': <>/dev/tcp/%s/%d'; elif command -v nc >/dev/null; "
                 "then nc -w 1 %s %d </dev/null; else echo no-client; fi",
                 host, port, host, port);
    if (text_equal(result->out, "no-client\n"))
        trial_skip(trial, "neither bash nor nc is inside");
    AUTO_FD int connection = io_wait(listener, POLLIN, deadline_after(200)) > 0 ? accept(listener, NULL, NULL) : -1;
    return connection >= 0;
}

static void network(Trial *trial)
{
    AUTO_FD int listener = socket(AF_INET, SOCK_STREAM, 0);
    int port = listen_on_loopback(trial, listener);
    trial_expect(trial, !reaches(trial, trial_open(trial, "{\"network\": \"none\"}"), "127.0.0.1", port, listener),
                 NULL, "no connection to a listener on the host");
    if (!reaches(trial, trial_open_control(trial, "{\"network\": \"all\"}"), "127.0.0.1", port, listener))
        trial_skip(trial,
                   "not proved: even with the network on, this machine's loopback is out of the backend's reach");
}

static void sockets(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    const SandboxFacts *facts = sandbox ? cordon_facts(sandbox) : NULL;
    if (!facts || !facts->make_socket) {
        trial_skip(trial, "not claimed: make_socket");
        return;
    }
    AUTO_FD int listener = facts->make_socket(facts->socket_context, AF_INET, SOCK_STREAM, NULL);
    trial_expect(trial, reaches(trial, sandbox, "127.0.0.1", listen_on_loopback(trial, listener), listener), NULL,
                 "a client inside to reach a listener from `make_socket`");
}

const Check network_checks[] = {
    {"a listener on the host cannot be reached", CORDON_ENFORCES_NETWORK, 0, network},
    {"`make_socket` gives a socket in the sandbox's network", 0, 0, sockets},
    {0},
};
