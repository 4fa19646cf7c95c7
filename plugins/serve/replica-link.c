/* How replicas reach and believe each other. A connection starts with a greeting, in which the far end signs a random
 * word. So a client's key never goes to whoever has a dead replica's address now, and a replica that hangs is noticed.
 */
#include "base/error.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/socket.h"
#include "base/text.h"
#include "serve/replicas.h"

#include <gnutls/crypto.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>

#define GREETING REPLICA_PATHS "greeting/"
#define PROOF_HEADER "E2b-Replica-Proof"
/* A mark is a role, a colon and a signature. The role is the first of these, or the second and a tenant's name. */
#define PASSED "passed"
#define ASKED "asked-"

enum { GREETING_MS = 3000, LONGEST_GREETING = 4096, WORD_SIZE = 33, DIGEST_SIZE = 32, UNAUTHORIZED = 401 };
/* A connection to a machine that has gone silent ends after this long. */
enum { SILENT_SECONDS = 6, PROBE_SECONDS = 2 };
/* An answer is held as text, as a tree, and in the reply that is made of it. */
enum { ANSWER_WEIGHT = 12, MOST_ANSWER_VALUES = 10000000 };

/* In hexadecimal. */
static const char *sign(Arena *arena, const Server *server, const char *text)
{
    unsigned char digest[DIGEST_SIZE] = {0};
    char digits[2 * DIGEST_SIZE + 1];
    if (gnutls_hmac_fast(GNUTLS_MAC_SHA256, server->key, strlen(server->key), text, strlen(text), digest) < 0)
        arena->failed = true;
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    return arena_text(arena, digits);
}

/* It fits only that request, to that replica. */
static const char *make_mark(Arena *arena, const Server *server, const char *role, size_t replica, const char *method,
                             const char *target)
{
    const char *text = arena_format(arena, "mark 1\n%s\n%zu\n%s\n%s", role, replica, method, target);
    return arena_format(arena, "%s:%s", role, sign(arena, server, text));
}

static const char *make_proof(Arena *arena, const Server *server, size_t replica, size_t count, const char *target)
{
    const char *text = arena_format(arena, "proof 1\n%zu\n%zu\n%s", replica, count, target);
    return arena_format(arena, "%zu:%s", count, sign(arena, server, text));
}

void replica_add_mark(Forward *forward, size_t replica, const Tenant *tenant)
{
    Arena *arena = &forward->call->arena;
    const char *role = PASSED;
    if (tenant)
        role = arena_format(arena, ASKED "%s", tenant->name);
    const char *mark = make_mark(arena, forward->call->server, role, replica, forward->method, forward->target);
    forward_pass_header(forward, MARK_HEADER, mark);
}

int replica_take_mark(Call *call)
{
    Arena *arena = &call->arena;
    const Server *server = call->server;
    const char *mark = call_header(call, MARK_HEADER);
    const char *role = arena_bytes(arena, mark, strcspn(mark, ":"));
    const char *expected = make_mark(arena, server, role, server->replica_index, call->method, call->target);
    if (arena->failed || !secret_equal(mark, expected))
        return refuse(call, UNAUTHORIZED, "only replicas send " MARK_HEADER ", and this one is not theirs");
    call->is_from_replica = true;
    const char *tenant = text_after(role, ASKED);
    if (!tenant)
        return 0;
    call->asking_tenant = tenant_named(server, tenant);
    if (!call->asking_tenant)
        return refuse(call, 503, "replica %zu does not have this tenant in its config", server->replica_index);
    if (!text_after(call->path, GREETING))
        return 0;
    call->is_in_transit = true;
    reply_empty(call, 204);
    reply_header(call, PROOF_HEADER,
                 make_proof(arena, server, server->replica_index, server->replicas.count, call->target));
    return -1;
}

/* Never a 502 or 404, from which clients would take it that their sandbox has ended. */
static int fail_to_reach(size_t replica, const char *cause, SandboxError *error)
{
    return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "this call needs replica %zu, which does not answer: %s",
                       replica, cause);
}

int replica_fail_reply(const Forward *forward, size_t replica, SandboxError *error)
{
    return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "replica %zu was lost during this call, which may have run: %s",
                       replica, curl_easy_strerror(forward->outcome));
}

static int connect_to(const struct addrinfo *address, int64_t deadline)
{
    Endpoint endpoint = {0};
    memcpy(&endpoint, address->ai_addr, address->ai_addrlen);
    AUTO_FD int fd = socket_begin_connecting(socket_new(address->ai_family), &endpoint);
    if (fd < 0)
        return -1;
    int cause = ETIMEDOUT;
    if (io_wait(fd, POLLOUT, deadline) > 0)
        cause = socket_error(fd);
    if (!cause)
        return take_fd(&fd);
    errno = cause;
    return -1;
}

DEFINE_SCOPE(addresses, struct addrinfo *, freeaddrinfo)

/* The name is looked up each time, since a replica may come back with another address. */
static int dial(const Server *server, size_t replica, SandboxError *error)
{
    const SandboxHost *host = &server->replicas.items[replica];
    char port[16];
    snprintf(port, sizeof port, "%u", host->port);
    AUTO(addresses_scope) struct addrinfo *found = NULL;
    int cause = getaddrinfo(host->name, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (cause)
        return fail_to_reach(replica, gai_strerror(cause), error);
    for (const struct addrinfo *address = found; address; address = address->ai_next) {
        int fd = connect_to(address, deadline_after(GREETING_MS));
        if (fd >= 0)
            return fd;
    }
    return fail_to_reach(replica, strerror(errno), error);
}

/* A machine that loses its power or its network closes no connection. */
static void watch_for_silence(int fd)
{
    socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
#ifdef __linux__
    socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_SECONDS);
    socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_SECONDS);
    socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, SILENT_SECONDS / PROBE_SECONDS - 1);
#endif
}

/* Those probes go out only while nothing is being sent. */
void replica_watch_sending(int fd)
{
#ifdef __linux__
    socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENT_SECONDS * 1000);
#else
    (void)fd;
#endif
}

/* The reply to a greeting is only a head. Failure is -1 with errno. */
static int read_head(int fd, char head[static LONGEST_GREETING])
{
    int64_t deadline = deadline_after(GREETING_MS);
    for (size_t size = 0; !strstr(head, "\r\n\r\n") && size < LONGEST_GREETING - 1;) {
        errno = ETIMEDOUT;
        if (io_wait(fd, POLLIN, deadline) <= 0)
            return -1;
        errno = ECONNRESET;
        ssize_t got = read(fd, head + size, LONGEST_GREETING - 1 - size);
        if (got <= 0)
            return -1;
        size += (size_t)got;
    }
    return 0;
}

static int greet(const Server *server, size_t replica, int fd, size_t *count, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    char word[WORD_SIZE];
    char head[LONGEST_GREETING] = "";
    if (random_text(word, sizeof word, HEX, error) < 0)
        return -1;
    const char *target = arena_format(&arena, GREETING "%s", word);
    const char *request = arena_format(&arena, "HEAD %s HTTP/1.1\r\nHost: replica\r\n" MARK_HEADER ": %s\r\n\r\n",
                                       target, make_mark(&arena, server, ASKED, replica, "HEAD", target));
    if (arena_check(&arena, error) < 0)
        return -1;
    if (io_write_all(fd, request, strlen(request)) < 0 || read_head(fd, head) < 0)
        return fail_to_reach(replica, strerror(errno), error);
    if (text_after(head, "HTTP/1.1 503"))
        return fail_to_reach(replica, "it is shutting down", error);
    const char *line = strstr(head, PROOF_HEADER ": ");
    const char *proof = line ? line + strlen(PROOF_HEADER ": ") : "";
    *count = strtoul(proof, NULL, 10);
    const char *expected = make_proof(&arena, server, replica, *count, target);
    if (!secret_equal(arena_bytes(&arena, proof, strcspn(proof, "\r")), expected))
        return fail_to_reach(replica, "the server at its address has another key or --replica-index", error);
    return arena_check(&arena, error);
}

int replica_connect(const Server *server, size_t replica, size_t *count, SandboxError *error)
{
    AUTO_FD int fd = dial(server, replica, error);
    if (fd < 0 || greet(server, replica, fd, count, error) < 0)
        return -1;
    watch_for_silence(fd);
    return take_fd(&fd);
}

static int send_question(Forward *forward, size_t replica, Question question, SandboxError *error)
{
    const Call *call = forward->call;
    replica_watch_sending(forward->fd);
    if (question.json)
        forward->size = (int64_t)strlen(question.json);
    if (question.sends_spool) {
        forward->file = call->spool;
        forward->size = (int64_t)call->spooled;
        forward->asks_first = true;
    }
    replica_add_mark(forward, replica, question.tenant ? question.tenant : call->tenant);
    if (forward_begin(forward) < 0)
        return fail_memory(error);
    if (question.json)
        forward_feed(forward, question.json, strlen(question.json));
    if (!forward_await(forward))
        return replica_fail_reply(forward, replica, error);
    return 0;
}

/* Refuses the call if there is no room for what has come. */
static int keep_part(Call *call, Buffer *body, bool in_spool)
{
    if (!in_spool)
        return call_reserve(call, ANSWER_WEIGHT * body->size);
    size_t size = body->size;
    body->size = 0;
    return call_spool(call, body->data, size);
}

int replica_ask(Call *call, size_t replica, Question question, Answer *answer, SandboxError *error)
{
    size_t count;
    int fd = replica_connect(call->server, replica, &count, error);
    AUTO(forward_free) Forward forward = {call, fd, question.method, question.target, NO_BODY, -1, &answer->body};
    if (fd < 0 || send_question(&forward, replica, question, error) < 0)
        return -1;
    answer->status = (unsigned)forward.status;
    answer->next_token = forward_header(&forward, "X-Next-Token");
    Flow flow = FLOW_MORE;
    while (flow == FLOW_MORE && !call_abandoned(call)) {
        flow = forward_receive(&forward);
        if (keep_part(call, &answer->body, question.spools_answer && answer->status == 200) < 0)
            return cordon_fail(error, CORDON_E_LIMIT, 0, "there is no room for the answer of replica %zu", replica);
    }
    if (flow != FLOW_END)
        return replica_fail_reply(&forward, replica, error);
    return 0;
}

int replica_ask_or_refuse(Call *call, size_t replica, Question question, Answer *answer)
{
    SandboxError error;
    if (replica_ask(call, replica, question, answer, &error) < 0)
        return call->status ? -1 : refuse_error(call, &error);
    if (answer->status < 400)
        return 0;
    call->refusal = answer->status;
    reply_text(call, answer->status, buffer_text(&answer->body));
    return -1;
}

cJSON *answer_parse(Call *call, const Answer *answer)
{
    SandboxError error;
    cJSON *json = message_parse_up_to(buffer_text(&answer->body), answer->body.size, MOST_ANSWER_VALUES, &error);
    if (!json)
        refuse(call, 500, "read another replica's answer: %s", error.message);
    return json;
}
