/* The way to a host: look its name up once, check each address, and connect to one that was checked. */
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "egress/egress.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>

enum { MOST_ADDRESSES = 12, CONNECT_TIMEOUT_MS = 30000, PROXIED_LOOK_UP_MS = 2000, HEAD_START_MS = 250 };

typedef struct Addresses {
    int status; /* of getaddrinfo() */
    size_t count;
    Endpoint items[MOST_ADDRESSES];
} Addresses;

typedef struct LookUp {
    SandboxHost host;
    int answer;
} LookUp;

static void *run_look_up(void *context)
{
    AUTO_FREE LookUp *look_up = context;
    AUTO_FD int answer = look_up->answer;
    struct addrinfo *list = NULL;
    Addresses found;
    char port[12];
    memset(&found, 0, sizeof found);
    snprintf(port, sizeof port, "%u", look_up->host.port);
    found.status = getaddrinfo(look_up->host.name, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
    for (const struct addrinfo *item = list; item && found.count < MOST_ADDRESSES; item = item->ai_next)
        if (item->ai_family == AF_INET || item->ai_family == AF_INET6)
            memcpy(&found.items[found.count++], item->ai_addr, item->ai_addrlen);
    if (list)
        freeaddrinfo(list);
    send(answer, &found, sizeof found, MSG_NOSIGNAL);
    return NULL;
}

/* The resolver cannot be interrupted, so it runs on a thread that shares nothing and that nobody waits for. */
static int look_up_name(Connection *connection, const SandboxHost *host, int timeout_ms, Addresses *found,
                        SandboxError *error)
{
    int ends[2];
    if (system_socket_pair(ends) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "look up the name");
    AUTO_FD int near = ends[0];
    AUTO_FD int far = ends[1];
    AUTO_FREE LookUp *look_up = malloc(sizeof *look_up);
    pthread_t thread;
    if (!look_up)
        return fail_memory(error);
    *look_up = (LookUp){*host, far};
    if (thread_start(&thread, run_look_up, look_up) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "look up the name");
    look_up = NULL;
    far = -1;
    pthread_detach(thread);
    int ready = connection_poll(connection, (struct pollfd[2]){{near, POLLIN}}, 1, deadline_after(timeout_ms));
    if (ready <= 0 || io_read_exactly(near, found, sizeof *found) < 0)
        return cordon_fail(error, CORDON_E_IO, ready ? errno : ETIMEDOUT, "look up the name");
    if (!found->count)
        return cordon_fail(error, CORDON_E_IO, 0, "look up the name: %s", gai_strerror(found->status));
    return 0;
}

static int find_addresses(Connection *connection, const SandboxHost *host, int timeout_ms, Addresses *found,
                          SandboxError *error)
{
    *found = (Addresses){0};
    if (text_equal(host->name, "localhost")) {
        found->count = 2;
        endpoint_parse("127.0.0.1", host->port, &found->items[0]);
        endpoint_parse("::1", host->port, &found->items[1]);
        return 0;
    }
    if (!endpoint_parse(host->name, host->port, found->items))
        return look_up_name(connection, host, timeout_ms, found, error);
    found->count = 1;
    return 0;
}

DEFINE_SCOPE(interfaces, struct ifaddrs *, freeifaddrs)

static bool is_own(const struct ifaddrs *interfaces, const char *address)
{
    char text[INET6_ADDRSTRLEN];
    const char *mapped = text_after(address, "::ffff:");
    for (; interfaces; interfaces = interfaces->ifa_next) {
        const struct sockaddr *own = interfaces->ifa_addr;
        if (!own || (own->sa_family != AF_INET && own->sa_family != AF_INET6))
            continue;
        Endpoint endpoint = {.any = *own};
        memcpy(&endpoint, own, endpoint_size(&endpoint));
        if (text_equal(endpoint_address(&endpoint, text), mapped ? mapped : address))
            return true;
    }
    return false;
}

/* Keeps the addresses that the policy allows, and fails if that leaves none. */
static int keep_allowed(const Connection *connection, Addresses *found, SandboxError *error)
{
    AUTO(interfaces_scope) struct ifaddrs *interfaces = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < found->count; i++) {
        char text[INET6_ADDRSTRLEN];
        SandboxDecision decision;
        SandboxDestination to = {connection->to.name, endpoint_address(&found->items[i], text),
                                 .port = connection->to.port};
        if (!endpoint_is_loopback(&found->items[i]) && !interfaces && getifaddrs(&interfaces) < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "list this machine's own addresses");
        to.own_address = is_own(interfaces, to.address);
        if (connection_may_reach(connection, &to, &decision))
            found->items[kept++] = found->items[i];
        else if (i == 0)
            cordon_fail(error, CORDON_E_DENIED, 0, "%s", decision.message);
    }
    found->count = kept;
    if (!kept)
        return -1;
    return 0;
}

static int begin_attempt(const Connection *connection, const Endpoint *endpoint)
{
    if (connection->kind == LISTENER_PUBLISH)
        return inside_connect(connection->egress->setup->facts, endpoint);
    return socket_begin_connecting(socket_new(endpoint->any.sa_family), endpoint);
}

/* Each address gets a head start on the next, so that a dead route costs little. The winner moves to the front. */
static int connect_first(Connection *connection, Addresses *found, SandboxError *error)
{
    struct pollfd attempts[MOST_ADDRESSES + 1];
    int64_t deadline = deadline_after(CONNECT_TIMEOUT_MS);
    size_t begun = 0;
    size_t pending = 0;
    int winner = -1;
    int cause = 0;
    while (winner < 0 && (pending || begun < found->count)) {
        if (begun < found->count) {
            attempts[begun] = (struct pollfd){begin_attempt(connection, &found->items[begun]), POLLOUT};
            if (attempts[begun++].fd < 0) {
                if (!cause)
                    cause = errno;
                continue;
            }
            pending++;
        }
        bool last = begun == found->count;
        int ready = connection_poll(connection, attempts, begun, last ? deadline : deadline_after(HEAD_START_MS));
        if (ready < 0 || (!ready && last)) {
            cause = ready ? errno : ETIMEDOUT;
            break;
        }
        for (size_t i = 0; winner < 0 && i < begun; i++) {
            if (!attempts[i].revents)
                continue;
            int failure = socket_error(attempts[i].fd);
            if (!failure) {
                winner = take_fd(&attempts[i].fd);
                found->items[0] = found->items[i];
            }
            if (!cause)
                cause = failure;
            close_fd(&attempts[i].fd);
            pending--;
        }
    }
    for (size_t i = 0; i < begun; i++)
        close_fd(&attempts[i].fd);
    if (winner < 0)
        return cordon_fail(error, CORDON_E_IO, cause, "connect");
    return winner;
}

/* For a host that needs no check: the upstream proxy, or a port inside. */
static int connect_unchecked(Connection *connection, const SandboxHost *host, Addresses *found, SandboxError *error)
{
    if (find_addresses(connection, host, CONNECT_TIMEOUT_MS, found, error) < 0)
        return -1;
    return connect_first(connection, found, error);
}

/* Without a tunnel, a proxy may still take plain requests. */
static int ask_upstream(Connection *connection, const Upstream *upstream, const char *pinned, SandboxError *error)
{
    Addresses found;
    AUTO_FD int fd = connect_unchecked(connection, &upstream->host, &found, error);
    if (fd < 0)
        return -1;
    SandboxError cause;
    if (upstream_connect(connection, upstream, fd, pinned ? pinned : connection->to.name, &cause) == 0)
        return take_fd(&fd);
    bool may_be_plain = cause.code == CORDON_E_REFUSED && connection->to.port != 443;
    if (!may_be_plain || pinned) {
        *error = cause;
        /* A URL holds either the address or the name, and the proxy makes the Host from it. */
        if (may_be_plain)
            cordon_fail_within(error, "a pinned name needs a tunnel, or an entry in no_proxy");
        return -1;
    }
    connection->forwarder = upstream;
    return connect_first(connection, &(Addresses){.count = 1, .items = {found.items[0]}}, error);
}

static int dial_upstream(Connection *connection, const Upstream *upstream, const char *pinned, SandboxError *error)
{
    int fd = ask_upstream(connection, upstream, pinned, error);
    if (fd < 0)
        return cordon_fail_within(error, "the proxy in $%s", upstream->variable);
    return fd;
}

/* Behind a proxy, this machine may know no outside names. What it does know still counts. */
static int find_allowed(Connection *connection, const SandboxHost *host, bool is_behind_proxy, Addresses *found,
                        SandboxError *error)
{
    if (find_addresses(connection, host, is_behind_proxy ? PROXIED_LOOK_UP_MS : CONNECT_TIMEOUT_MS, found, error) == 0)
        return keep_allowed(connection, found, error);
    if (!is_behind_proxy || (error->os_error && error->os_error != ETIMEDOUT))
        return -1;
    return 0;
}

/* Another machine's loopback is not the one that was meant. */
static bool can_lead_there(const SandboxHost *proxy, const Addresses *found)
{
    return host_is_local(proxy->name) || !found->count || !endpoint_is_loopback(found->items);
}

static int confirm_first(Connection *connection, const Addresses *found, char address[static INET6_ADDRSTRLEN],
                         SandboxError *error)
{
    *address = 0;
    if (found->count)
        endpoint_address(found->items, address);
    return connection_confirm(connection, address, error);
}

/* The destination, with the address in place of a name that the config pins. */
static SandboxHost pin(const Connection *connection)
{
    const char *pinned = cordon_policy_pinned_address(connection->egress->configured, connection->to.name);
    SandboxHost host = connection->to;
    if (pinned)
        snprintf(host.name, sizeof host.name, "%s", pinned);
    return host;
}

/* `via` gets the address that was connected to, or the variable that names the proxy. */
static int dial(Connection *connection, char via[static INET6_ADDRSTRLEN], SandboxError *error)
{
    const Egress *egress = connection->egress;
    const Upstream *upstream = upstream_for(egress, &connection->to);
    const char *pinned = cordon_policy_pinned_address(egress->configured, connection->to.name);
    SandboxHost host = pin(connection);
    Addresses found;
    connection->forwarder = NULL;
    if (find_allowed(connection, &host, upstream, &found, error) < 0)
        return -1;
    bool proxied = upstream && can_lead_there(&upstream->host, &found);
    AUTO_FD int fd = -1;
    if (proxied)
        fd = dial_upstream(connection, upstream, pinned, error);
    else
        fd = connect_first(connection, &found, error);
    if (fd < 0 || confirm_first(connection, &found, via, error) < 0)
        return -1;
    if (proxied)
        snprintf(via, INET6_ADDRSTRLEN, "$%s", upstream->variable);
    return take_fd(&fd);
}

/* The proxy is dialled as any host is, but under its own policy. */
static int open_socks_tunnel(Connection *connection, const Socks *socks, const SandboxHost *host, SandboxError *error)
{
    Connection hop = {.egress = connection->egress,
                      .client = connection->client,
                      .kind = connection->kind,
                      .to = socks->host,
                      .own_policy = socks->policy};
    SandboxDecision decision;
    char via[INET6_ADDRSTRLEN];
    if (!connection_may_reach(&hop, &(SandboxDestination){hop.to.name, .port = hop.to.port}, &decision))
        return cordon_fail(error, CORDON_E_DENIED, 0, "%s", decision.message);
    if (decision.has_request_rules)
        return cordon_fail(error, CORDON_E_DENIED, 0, "it has rules for methods or paths, which a tunnel would escape");
    AUTO_FD int fd = dial(&hop, via, error);
    if (fd < 0)
        return -1;
    if (hop.forwarder)
        return cordon_fail(error, CORDON_E_IO, 0, "the proxy in $%s gives no tunnel to it", hop.forwarder->variable);
    if (socks_connect(connection, socks, fd, host, error) < 0)
        return -1;
    return take_fd(&fd);
}

static int dial_socks(Connection *connection, const Socks *socks, char via[static INET6_ADDRSTRLEN],
                      SandboxError *error)
{
    SandboxHost host = pin(connection);
    Addresses found;
    connection->forwarder = NULL;
    if (find_allowed(connection, &host, true, &found, error) < 0)
        return -1;
    if (!can_lead_there(&socks->host, &found))
        return dial(connection, via, error);
    AUTO_FD int fd = open_socks_tunnel(connection, socks, &host, error);
    if (fd < 0)
        return cordon_fail_within(error, "the SOCKS5 proxy %s", socks->host.name);
    if (confirm_first(connection, &found, via, error) < 0)
        return -1;
    snprintf(via, INET6_ADDRSTRLEN, "SOCKS5");
    return take_fd(&fd);
}

static int read_socks(Egress *egress, Socks *socks, SandboxError *error)
{
    HOLD(&egress->lock);
    return socks_read(socks, json_member(egress->changed, "proxy"), error);
}

static int dial_by_either_way(Connection *connection, char via[static INET6_ADDRSTRLEN], SandboxError *error)
{
    AUTO(socks_free) Socks socks = {0};
    if (read_socks(connection->egress, &socks, error) < 0)
        return -1;
    if (socks.policy)
        return dial_socks(connection, &socks, via, error);
    return dial(connection, via, error);
}

int dial_host(Connection *connection, SandboxError *error)
{
    char via[INET6_ADDRSTRLEN];
    AUTO_FD int fd = dial_by_either_way(connection, via, error);
    if (fd >= 0 && report_event(connection->egress, "connect", &connection->to, "via", via, error) == 0)
        return take_fd(&fd);
    /* The client sees only a reset, so the cause must come from here. */
    if (error->code != CORDON_E_DENIED)
        cordon_fail_within(error, "is allowed, but could not be reached");
    if (error->os_error != ECANCELED)
        report_denial(connection->egress, "network", &connection->to, error->message);
    return -1;
}

int dial_inside(Connection *connection, SandboxError *error)
{
    Addresses found;
    AUTO_FD int fd = connect_unchecked(connection, &connection->to, &found, error);
    if (fd < 0)
        return -1;
    char text[INET6_ADDRSTRLEN];
    const char *via = endpoint_address(found.items, text);
    if (report_event(connection->egress, "accept", &connection->to, "via", via, error) < 0)
        return -1;
    return take_fd(&fd);
}
