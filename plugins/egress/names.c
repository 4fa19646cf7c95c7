/* The DNS stub. It gives each allowed name an address of its own in 127/8, opens listeners there, and forwards nothing.
 */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "egress/egress.h"

#include <stdio.h>
#include <sys/param.h>

/* RFC 1035, section 4.1. */
enum { HEADER = 12, TYPE_A = 1, TYPE_AAAA = 28, CLASS_INTERNET = 1, LIFETIME_S = 5 };
enum { DNS_PORT = 53, LONGEST_LABEL = 63, LONGEST_QUERY = 512, TYPE_AND_CLASS = 4 };
/* Places in the header, and the bits of its two bytes of flags. */
enum { FLAGS = 2, STATUS = 3, QUESTION_COUNT = 4, ANSWER_COUNT = 6 };
enum { IS_RESPONSE = 0x80, OPCODE = 0x78, AUTHORITATIVE = 0x04, RECURSION_DESIRED = 0x01, RECURSION_AVAILABLE = 0x80 };
enum { FOUND, FORMAT_ERROR, SERVER_FAILURE, NO_SUCH_NAME };

/* 127.128.0.0/9 */
enum { FIRST_ADDRESS = 0x7F800001, ADDRESS_COUNT = 0x7FFFFE, MOST_LISTENERS = 2048 };

/* A host that a person has yet to decide on gets its address and listeners too. Its connections wait. */
static bool allows(const SandboxPolicy *policy, const SandboxHost *host, SandboxDecision *decision)
{
    SandboxDecision unwanted;
    if (!decision)
        decision = &unwanted;
    return cordon_policy_check_host(policy, &(SandboxDestination){host->name, .port = host->port}, decision) ||
           decision_asks(decision);
}

static int open_listener(Egress *egress, Listener listener, const Endpoint *endpoint, SandboxError *error)
{
    listener.fd = inside_listen(egress->setup->facts, SOCK_STREAM, endpoint);
    /* A client that dials an address asks for no name, so that very address must exist inside. */
    if (listener.fd < 0 && errno == EADDRNOTAVAIL && !endpoint_is_loopback(endpoint))
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "give %s a name with --resolve NAME=%s and allow that, for this backend cannot add the "
                           "address to its network",
                           listener.to.name, listener.to.name);
    if (listener.fd < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "listen on port %u inside", listener.to.port);
    return listeners_add(egress, listener, error);
}

/* With port 0, any listener to the name. */
static Listener *find_listener(const Egress *egress, const char *name, uint32_t port)
{
    for (size_t i = 0; i < listeners_count(egress); i++) {
        Listener *listener = listener_at(egress, i);
        if (listener->kind == LISTENER_HOST && (!port || listener->to.port == port) &&
            text_equal(listener->to.name, name))
            return listener;
    }
    return NULL;
}

static int open_fixed(Egress *egress, const SandboxPolicy *policy, const char *name, SandboxError *error)
{
    bool local = host_is_local(name);
    const char *address = local ? "127.0.0.1" : name;
    Listener listener = {.kind = LISTENER_HOST, .to.is_address = !local};
    snprintf(listener.to.name, sizeof listener.to.name, "%s", local ? "localhost" : name);
    for (size_t i = 0; i < egress->ports.count; i++) {
        uint32_t port = egress->ports.items[i];
        Endpoint endpoint;
        listener.to.port = port;
        /* Any other name waits for its look-up. */
        if (!endpoint_parse(address, port, &endpoint))
            return 0;
        if (!allows(policy, &listener.to, NULL) || find_listener(egress, listener.to.name, port))
            continue;
        if (local && listeners_check_loop(egress, LISTENER_PUBLISH, port, error) < 0)
            return -1;
        if (open_listener(egress, listener, &endpoint, error) < 0)
            return -1;
        /* The kernel may have no IPv6, and clients then fall back. */
        if (local && endpoint_parse("::1", port, &endpoint))
            open_listener(egress, listener, &endpoint, &(SandboxError){0});
    }
    return 0;
}

static void add_port(Egress *egress, uint32_t port)
{
    for (size_t i = 0; i < egress->ports.count; i++)
        if (egress->ports.items[i] == port)
            return;
    LIST_ADD(&egress->arena, &egress->ports, port);
}

int names_open_fixed(Egress *egress, const SandboxPolicy *policy, SandboxError *error)
{
    SandboxHostRule rule;
    if (egress->asks) {
        add_port(egress, 443);
        add_port(egress, 80);
    }
    for (size_t i = 0; cordon_policy_host_rule(policy, i, &rule) && !rule.denies; i++) {
        add_port(egress, rule.port ? rule.port : 443);
        add_port(egress, rule.port ? rule.port : 80);
    }
    for (size_t i = 0; cordon_policy_host_rule(policy, i, &rule) && !rule.denies; i++)
        if (rule.name && open_fixed(egress, policy, rule.name, error) < 0)
            return -1;
    return arena_check(&egress->arena, error);
}

int names_open(Egress *egress, SandboxError *error)
{
    Endpoint endpoint;
    endpoint_parse(STUB_ADDRESS, DNS_PORT, &endpoint);
    egress->stub = inside_listen(egress->setup->facts, SOCK_DGRAM, &endpoint);
    if (egress->stub < 0)
        return cordon_fail(error, CORDON_E_REFUSED, errno,
                           "this backend cannot enforce 'allowlist': open port 53 inside");
    return names_open_fixed(egress, egress->policy, error);
}

/* A pattern matches any number of names, so at the limit the least recently used listener is closed. */
static void make_room(Egress *egress, uint32_t keep)
{
    size_t count = listeners_count(egress);
    if (count < MIN(MOST_LISTENERS, descriptor_limit() / 4))
        return;
    Listener *oldest = NULL;
    for (size_t i = 0; i < count; i++) {
        Listener *listener = listener_at(egress, i);
        if (listener->address && listener->address != keep && (!oldest || listener->used < oldest->used))
            oldest = listener;
    }
    if (!oldest)
        return;
    close(oldest->fd);
    *oldest = *listener_at(egress, count - 1);
    egress->listeners.size -= sizeof(Listener);
}

static void open_port(Egress *egress, Listener listener)
{
    Endpoint endpoint = {.v4 = {.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)listener.to.port),
                                .sin_addr.s_addr = htonl(listener.address)}};
    SandboxError error;
    make_room(egress, listener.address);
    if (open_listener(egress, listener, &endpoint, &error) == 0)
        return;
    const char *why = error.message;
    if (error.os_error == EADDRINUSE)
        why = "a server inside holds this port on every address; have it listen on 127.0.0.1, or on another port";
    report_denial(egress, "network", &listener.to, why);
}

/* Returns the name's address, or 0 if it has no listener. */
static uint32_t open_name(Egress *egress, const SandboxHost *host)
{
    if (host_is_local(host->name))
        return INADDR_LOOPBACK;
    const Listener *known = find_listener(egress, host->name, 0);
    Listener listener = {.kind = LISTENER_HOST, .to = *host, .used = clock_us()};
    if (known)
        listener.address = known->address;
    else
        listener.address = FIRST_ADDRESS + egress->names_given++ % ADDRESS_COUNT;
    for (size_t i = 0; i < egress->ports.count; i++) {
        listener.to.port = egress->ports.items[i];
        Listener *open = find_listener(egress, host->name, listener.to.port);
        if (open)
            open->used = listener.used;
        else if (allows(egress->policy, &listener.to, NULL))
            open_port(egress, listener);
    }
    if (!find_listener(egress, host->name, 0))
        return 0;
    return listener.address;
}

void names_refresh(Egress *egress)
{
    size_t count = listeners_count(egress);
    for (size_t i = 0; i < MIN(count, listeners_count(egress)); i++) {
        /* A copy, since opening moves the list. */
        Listener known = *listener_at(egress, i);
        if (known.address)
            open_name(egress, &known.to);
    }
}

/* Returns the size of the message up to the end of its one question, or 0. */
static size_t read_question(const unsigned char *query, size_t size, Buffer *name)
{
    size_t at = HEADER;
    if ((query[FLAGS] & OPCODE) || query[QUESTION_COUNT] != 0 || query[QUESTION_COUNT + 1] != 1)
        return 0;
    while (at < size && query[at]) {
        size_t length = query[at];
        if (length > LONGEST_LABEL || at + length >= size)
            return 0;
        if (name->size)
            buffer_add_text(name, ".");
        for (size_t i = 1; i <= length; i++) {
            char c = (char)query[at + i];
            /* Either would be read as more than a part of this label. */
            if (c == '.' || c == ':')
                c = '?';
            buffer_add(name, &c, 1);
        }
        at += length + 1;
    }
    size_t end = at + 1 + TYPE_AND_CLASS;
    if (end > size || name->failed)
        return 0;
    return end;
}

static int look_up(Egress *egress, const Buffer *name, int type, uint32_t *address)
{
    SandboxHost host;
    SandboxDecision decision;
    if (cordon_host_parse(buffer_text(name), name->size, &host, NULL) < 0 || host.is_address)
        return NO_SUCH_NAME;
    if (!allows(egress->policy, &host, &decision)) {
        /* Other types are a client's own housekeeping, such as reverse look-ups. */
        if (type == TYPE_A || type == TYPE_AAAA)
            report_denial(egress, "network", &host, decision.message);
        return NO_SUCH_NAME;
    }
    if (type != TYPE_A)
        return FOUND;
    *address = open_name(egress, &host);
    if (!*address)
        return SERVER_FAILURE;
    report_look_up(egress, host.name);
    return FOUND;
}

void names_answer(Egress *egress)
{
    /* An answer up to its address: a pointer to the question's name, the type, class, lifetime and size. */
    static const unsigned char record[] = {0xC0, HEADER, 0, TYPE_A, 0, CLASS_INTERNET, 0, 0, 0, LIFETIME_S, 0, 4};
    unsigned char message[LONGEST_QUERY + sizeof record + 4];
    Peer client;
    ssize_t got = inside_receive(egress->setup->facts, egress->stub, message, LONGEST_QUERY, &client);
    if (got < HEADER || (message[FLAGS] & IS_RESPONSE))
        return;
    AUTO_BUFFER Buffer name = {0};
    uint32_t address = 0;
    size_t size = read_question(message, (size_t)got, &name);
    int code = FORMAT_ERROR;
    memset(message + QUESTION_COUNT, 0, HEADER - QUESTION_COUNT);
    if (size) {
        const unsigned char *type = message + size - TYPE_AND_CLASS;
        code = look_up(egress, &name, type[0] << 8 | type[1], &address);
        message[QUESTION_COUNT + 1] = 1;
    }
    message[FLAGS] = (message[FLAGS] & (OPCODE | RECURSION_DESIRED)) | IS_RESPONSE | AUTHORITATIVE;
    message[STATUS] = (unsigned char)(RECURSION_AVAILABLE | code);
    if (address) {
        message[ANSWER_COUNT + 1] = 1;
        memcpy(message + size, record, sizeof record);
        memcpy(message + size + sizeof record, &(uint32_t){htonl(address)}, 4);
        size += sizeof record + 4;
    }
    inside_send(egress->setup->facts, egress->stub, message, MAX(size, HEADER), &client);
}
