/* The guarantees about the network. Every connection goes to a listener that the check made on loopback. */
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"
#include "conform/conform.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

enum { BACKLOG = 8, ARRIVAL_MS = 200, REQUEST_MS = 10000 };

/* Port 0 picks a free one. Returns the port, or 0 with errno. */
static int listen_at(int fd, int port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    if (bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, BACKLOG) < 0)
        return 0;
    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0)
        return 0;
    return ntohs(address.sin_port);
}

static int listen_on_loopback(Trial *trial, int fd)
{
    int port = listen_at(fd, 0);
    trial_expect(trial, port != 0, NULL, "to listen on loopback");
    return port;
}

/* Whether a client inside reaches the listener. Without -e, busybox's nc would wait for it to close. */
static bool reaches(Trial *trial, Sandbox *sandbox, const char *host, int port, int listener)
{
    const SandboxResult *result =
        trial_sh(trial, sandbox,
                 "if command -v bash >/dev/null; then bash -c ': <>/dev/tcp/%s/%d'; elif command -v nc >/dev/null; "
                 "then nc -w 1 %s %d -e true || nc -w 1 %s %d </dev/null; else echo no-client; fi",
                 host, port, host, port, host, port);
    if (text_equal(result->out, "no-client\n"))
        trial_skip(trial, "neither bash nor nc is inside");
    if (io_wait(listener, POLLIN, deadline_after(ARRIVAL_MS)) <= 0)
        return false;
    AUTO_FD int connection = accept(listener, NULL, NULL);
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

/* The host holds the same port meanwhile, which two sockets can do only in two networks. */
static void sockets(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    if (!sandbox)
        return;
    const SandboxFacts *facts = cordon_facts(sandbox);
    AUTO_FD int outside = socket(AF_INET, SOCK_STREAM, 0);
    int port = listen_on_loopback(trial, outside);
    SandboxError error = {0};
    AUTO_FD int inside = facts->make_socket(facts->socket_context, AF_INET, SOCK_STREAM, &error);
    if (!trial_expect(trial, inside >= 0, NULL,
                      arena_format(&trial->arena, "a socket from `make_socket`, and got an error: %s", error.message)))
        return;
    trial_expect(trial, fcntl(inside, F_GETFD) == FD_CLOEXEC, NULL, "the socket to be close-on-exec");
    trial_expect(trial, listen_at(inside, port) == port, NULL,
                 "the socket to be in a network of its own, where a port that the host holds is free");
    trial_expect(trial, reaches(trial, sandbox, "127.0.0.1", port, inside), NULL,
                 "a client inside to reach a listener from `make_socket`");
}

/* Takes one request, and answers with the very same text as its body. */
typedef struct Mirror {
    int listener, stop[2];
    char request[2048];
} Mirror;

static void *reflect(void *context)
{
    Mirror *mirror = context;
    struct pollfd fds[] = {{mirror->listener, POLLIN}, {mirror->stop[0], POLLIN}};
    if (poll(fds, COUNT(fds), -1) <= 0 || !fds[0].revents)
        return NULL;
    AUTO_FD int client = accept(mirror->listener, NULL, NULL);
    if (client < 0)
        return NULL;
    size_t size = 0;
    while (!strstr(mirror->request, "\r\n\r\n") && io_wait(client, POLLIN, deadline_after(REQUEST_MS)) > 0) {
        ssize_t got = read(client, mirror->request + size, sizeof mirror->request - 1 - size);
        if (got <= 0)
            break;
        size += (size_t)got;
    }
    if (size)
        dprintf(client, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s", size, mirror->request);
    return NULL;
}

/* Sends `Authorization: Bearer $TOKEN` from inside, through the proxy if there is one. Returns what the listener got,
 * and leaves what the client printed in `*seen`. */
static const char *ask(Trial *trial, Sandbox *sandbox, const char *host, int port, int listener, const char **seen)
{
    static const char script[] =
        "path=/ auth=; if [ -n \"$http_proxy\" ]; then\n"
        "  path=http://$name/ proxy=${http_proxy#*//}; host=127.0.0.1 port=${proxy##*:}\n"
        "  auth=\"Proxy-Authorization: Basic $(printf %s \"${proxy%@*}\" | base64 | tr -d '\\n')\\r\\n\"; fi\n"
        "request=\"GET $path HTTP/1.1\\r\\nHost: $name\\r\\n${auth}Authorization: Bearer $TOKEN\\r\\n"
        "Connection: close\\r\\n\\r\\n\"\n"
        "if command -v bash >/dev/null; then\n"
        "  bash -c 'exec 3<>/dev/tcp/$1/$2 && printf \"$3\" >&3 && cat <&3' - $host $port \"$request\"\n"
        "elif command -v nc >/dev/null; then printf \"$request\" | nc -w 10 $host $port; else echo no-client; fi";
    Mirror mirror = {listener};
    pthread_t thread;
    *seen = "";
    if (!trial_expect(trial, system_pipe(mirror.stop) == 0, NULL, "to make a pipe"))
        return "";
    if (trial_expect(trial, thread_start(&thread, reflect, &mirror) == 0, NULL, "to start a thread")) {
        *seen = trial_sh(trial, sandbox, "host=%s port=%d name=%s:%d; %s", host, port, host, port, script)->out;
        io_write_all(mirror.stop[1], "", 1);
        pthread_join(thread, NULL);
    }
    close(mirror.stop[0]);
    close(mirror.stop[1]);
    if (text_equal(*seen, "no-client\n"))
        trial_skip(trial, "neither bash nor nc is inside");
    return arena_text(&trial->arena, mirror.request);
}

static void allowlist(Trial *trial)
{
    AUTO_FD int allowed = socket(AF_INET, SOCK_STREAM, 0);
    AUTO_FD int other = socket(AF_INET, SOCK_STREAM, 0);
    int port = listen_on_loopback(trial, allowed);
    int other_port = listen_on_loopback(trial, other);
    const char *seen;
    Sandbox *sandbox = trial_open(trial,
                                  "{\"network\": {\"allow\": [\"localhost:%d\", \"yes.invalid:%d\"], \"resolve\": "
                                  "{\"yes.invalid\": \"127.0.0.1\", \"no.invalid\": \"127.0.0.1\"}}}",
                                  port, port);
    bool local =
        sandbox && (cordon_facts(sandbox)->abilities & (CORDON_CAN_SOCKETS | CORDON_CAN_RELAY | CORDON_CAN_PROXY));
    bool arrives = *ask(trial, sandbox, "localhost", port, allowed, &seen);
    if (!arrives && !local)
        trial_skip(trial, "not proved: this machine's loopback is out of the backend's reach");
    trial_expect(trial, arrives, NULL, "a request to reach the allowed port");
    trial_expect(trial,
                 !*ask(trial, sandbox, "localhost", other_port, other, &seen) &&
                     !reaches(trial, sandbox, "127.0.0.1", other_port, other),
                 NULL, "no connection to another port of the allowed host");
    trial_expect(trial, *ask(trial, sandbox, "yes.invalid", port, allowed, &seen), NULL,
                 "a request to reach the allowed name");
    trial_expect(trial, !*ask(trial, sandbox, "no.invalid", port, allowed, &seen), NULL,
                 "no request to reach another name at the same address");
}

static void secrets(Trial *trial)
{
    static const char value[] = "made-up-for-conformance";
    AUTO_FD int own = socket(AF_INET, SOCK_STREAM, 0);
    AUTO_FD int other = socket(AF_INET, SOCK_STREAM, 0);
    int port = listen_on_loopback(trial, own);
    int other_port = listen_on_loopback(trial, other);
    const char *seen;
    Sandbox *sandbox = trial_open(trial,
                                  "{\"network\": {\"allow\": [\"localhost:%d\"]}, \"secrets\": [{\"env\": \"TOKEN\", "
                                  "\"hosts\": [\"localhost:%d\"], \"from\": {\"value\": \"%s\"}}]}",
                                  other_port, port, value);
    trial_expect(trial, strstr(ask(trial, sandbox, "localhost", port, own, &seen), value), NULL,
                 "the secret's own host to get its value");
    trial_expect(trial, strstr(seen, "Bearer ") && !strstr(seen, value), NULL,
                 "an echo to come back without the value");
    const char *elsewhere = ask(trial, sandbox, "localhost", other_port, other, &seen);
    trial_expect(trial, *elsewhere && !strstr(elsewhere, value), NULL, "another host to get the placeholder alone");
    const SandboxResult *result = trial_sh(trial, sandbox, "env; cat /proc/[0-9]*/cmdline | tr -d '\\000'");
    trial_expect(trial, strstr(result->out, "TOKEN=") && !strstr(result->out, value), NULL,
                 "a placeholder, and not the value, among the variables and arguments inside");
}

const Check network_checks[] = {
    {"a listener on the host cannot be reached", CORDON_ENFORCES_NETWORK, 0, network},
    {.claim = "`make_socket` gives a socket in the sandbox's network",
     .abilities = CORDON_CAN_SOCKETS,
     .run = sockets,
     .fix = "make the socket in the network that commands use, with SOCK_CLOEXEC",
     .optional = CORDON_CAN_SOCKETS},
    {"allowed names and ports are reached, and no others", CORDON_ENFORCES_ALLOWLIST, 0, allowlist},
    {"a secret reaches its own host alone, and never the sandbox", CORDON_ENFORCES_SECRETS, 0, secrets},
    {0},
};
