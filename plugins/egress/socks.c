/* The `proxy` of the operation "policy": a SOCKS5 proxy (RFC 1928 and 1929) through which allowed connections go. It is
 * {"address", "username", "password", "network"}, where the last is the setting by which the proxy itself may be
 * reached. That differs from the sandbox's own, which need not allow the proxy. */
#include "base/error.h"
#include "base/handles.h"
#include "base/io.h"
#include "base/json-message.h"
#include "egress/egress.h"

#include <arpa/inet.h>
#include <poll.h>

enum { SOCKS5 = 5, NO_LOGIN = 0, BY_PASSWORD = 2, LOGIN_VERSION = 1, CONNECT = 1, IPV4 = 1, NAME = 3, IPV6 = 4 };
enum { LONGEST_FIELD = 255, PORT_SIZE = 2, HANDSHAKE_TIMEOUT_MS = 30000 };

void socks_free(Socks *socks)
{
    cordon_policy_free(socks->policy);
    arena_free(&socks->arena);
}

static int read_policy(Socks *socks, const cJSON *network, SandboxError *error)
{
    AUTO(config_scope) SandboxConfig *config = cordon_config_new();
    AUTO_BUFFER Buffer layer = {0};
    buffer_add_text(&layer, "{\"network\":");
    message_add_json(&layer, network);
    buffer_add_text(&layer, "}");
    if (!config || layer.failed)
        return fail_memory(error);
    if (cordon_config_add_json(config, layer.data, "the proxy", error) < 0)
        return -1;
    return cordon_config_policy(config, &socks->policy, error);
}

/* "" if it is absent, and NULL if it is not a text that the protocol can carry. */
static const char *read_field(Socks *socks, const cJSON *proxy, const char *name)
{
    const cJSON *field = json_member(proxy, name);
    if (!field || cJSON_IsNull(field))
        return "";
    if (!cJSON_IsString(field) || strlen(field->valuestring) > LONGEST_FIELD)
        return NULL;
    return arena_text(&socks->arena, field->valuestring);
}

int socks_read(Socks *socks, const cJSON *proxy, SandboxError *error)
{
    if (!proxy)
        return 0;
    const char *address = json_text(proxy, "address");
    if (!address || cordon_host_parse(address, strlen(address), &socks->host, NULL) < 0 || !socks->host.port)
        return cordon_fail(error, CORDON_E_INVALID, 0, "a proxy's `address` is HOST:PORT");
    socks->user = read_field(socks, proxy, "username");
    socks->password = read_field(socks, proxy, "password");
    if (!socks->user || !socks->password || (*socks->password && !*socks->user))
        return cordon_fail(error, CORDON_E_INVALID, 0,
                           "a proxy's `username` and `password` have up to %d bytes, and the second needs the first",
                           LONGEST_FIELD);
    if (!json_member(proxy, "network"))
        return cordon_fail(error, CORDON_E_INVALID, 0, "a proxy needs a `network` that allows it");
    if (arena_check(&socks->arena, error) < 0)
        return -1;
    return read_policy(socks, json_member(proxy, "network"), error);
}

typedef struct Handshake {
    Connection *connection;
    int fd;
    int64_t deadline;
    SandboxError *error;
} Handshake;

/* No more than was asked for, since what follows the last answer is the host's. */
static int receive(const Handshake *self, unsigned char *data, size_t size)
{
    while (size) {
        int ready = connection_poll(self->connection, (struct pollfd[2]){{self->fd, POLLIN}}, 1, self->deadline);
        if (ready <= 0)
            return cordon_fail(self->error, CORDON_E_IO, ready ? errno : ETIMEDOUT, "wait for its answer");
        ssize_t got = recv(self->fd, data, size, MSG_DONTWAIT);
        if (got < 0 && errno == EAGAIN)
            continue;
        if (got <= 0)
            return cordon_fail(self->error, CORDON_E_IO, got ? errno : ECONNRESET, "read its answer");
        data += got;
        size -= (size_t)got;
    }
    return 0;
}

static int exchange(const Handshake *self, const Buffer *request, unsigned char *answer, size_t size)
{
    if (request->failed)
        return fail_memory(self->error);
    if (io_write_all(self->fd, request->data, request->size) < 0)
        return cordon_fail(self->error, CORDON_E_IO, errno, "ask for a tunnel");
    return receive(self, answer, size);
}

static void add_byte(Buffer *request, size_t value)
{
    buffer_add(request, &(unsigned char){(unsigned char)value}, 1);
}

static void add_field(Buffer *request, const char *text)
{
    add_byte(request, strlen(text));
    buffer_add_text(request, text);
}

static int log_in(const Handshake *self, const Socks *socks)
{
    AUTO_BUFFER Buffer request = {0};
    unsigned char answer[2] = {0};
    add_byte(&request, SOCKS5);
    add_byte(&request, *socks->user ? 2 : 1);
    add_byte(&request, NO_LOGIN);
    if (*socks->user)
        add_byte(&request, BY_PASSWORD);
    if (exchange(self, &request, answer, sizeof answer) < 0)
        return -1;
    if (answer[0] != SOCKS5)
        return cordon_fail(self->error, CORDON_E_IO, 0, "it does not speak SOCKS5");
    if (answer[1] == NO_LOGIN)
        return 0;
    if (answer[1] != BY_PASSWORD || !*socks->user)
        return cordon_fail(self->error, CORDON_E_IO, 0, "it wants a login that was not given");
    buffer_free(&request);
    add_byte(&request, LOGIN_VERSION);
    add_field(&request, socks->user);
    add_field(&request, socks->password);
    if (exchange(self, &request, answer, sizeof answer) < 0)
        return -1;
    if (answer[1])
        return cordon_fail(self->error, CORDON_E_IO, 0, "it refused the username and password");
    return 0;
}

static void add_destination(Buffer *request, const SandboxHost *to)
{
    struct in6_addr address;
    if (inet_pton(AF_INET, to->name, &address) == 1) {
        add_byte(request, IPV4);
        buffer_add(request, &address, sizeof(struct in_addr));
    } else if (inet_pton(AF_INET6, to->name, &address) == 1) {
        add_byte(request, IPV6);
        buffer_add(request, &address, sizeof address);
    } else {
        add_byte(request, NAME);
        add_field(request, to->name);
    }
    add_byte(request, to->port >> 8);
    add_byte(request, to->port);
}

/* The answer ends with the proxy's own address, which is of no use here. */
static int skip_address(const Handshake *self, int type)
{
    unsigned char rest[LONGEST_FIELD + PORT_SIZE] = {0};
    if (type == IPV4)
        return receive(self, rest, sizeof(struct in_addr) + PORT_SIZE);
    if (type == IPV6)
        return receive(self, rest, sizeof(struct in6_addr) + PORT_SIZE);
    if (type != NAME)
        return cordon_fail(self->error, CORDON_E_IO, 0, "it does not speak SOCKS5");
    if (receive(self, rest, 1) < 0)
        return -1;
    return receive(self, rest, (size_t)rest[0] + PORT_SIZE);
}

int socks_connect(Connection *connection, const Socks *socks, int fd, const SandboxHost *to, SandboxError *error)
{
    Handshake self = {connection, fd, deadline_after(HANDSHAKE_TIMEOUT_MS), error};
    AUTO_BUFFER Buffer request = {0};
    unsigned char answer[4] = {0};
    add_byte(&request, SOCKS5);
    add_byte(&request, CONNECT);
    add_byte(&request, 0);
    add_destination(&request, to);
    if (log_in(&self, socks) < 0 || exchange(&self, &request, answer, sizeof answer) < 0)
        return -1;
    if (answer[1])
        return cordon_fail(error, CORDON_E_IO, 0, "it refused the tunnel with SOCKS5's code %d", answer[1]);
    return skip_address(&self, answer[3]);
}
