/* One connection's thread, from the listener to its end. */
#include "base/io.h"
#include "base/text.h"
#include "egress/egress.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/param.h>

enum { MOST_CONNECTIONS = 4096, SPARE_DESCRIPTORS = 64, STACK_SIZE = 512 << 10, GRACE_MS = 2000 };
enum { TLS_HANDSHAKE = 22 };

/* A TLS hello is not worth waiting for, since nobody is left to finish the handshake. */
static bool has_bytes_to_deliver(const Connection *connection)
{
    char first;
    return !connection->intercepted && recv(connection->client, &first, 1, MSG_PEEK) == 1 && first != TLS_HANDSHAKE;
}

int connection_poll(Connection *connection, struct pollfd *fds, size_t count, int64_t deadline)
{
    if (!connection->grace_deadline) {
        fds[count] = (struct pollfd){connection->egress->stop[0], POLLIN};
        int ready = RETRY(poll(fds, count + 1, deadline_left_ms(deadline)));
        if (ready <= 0 || !fds[count].revents)
            return ready;
        connection->grace_deadline = clock_us();
        if (has_bytes_to_deliver(connection))
            connection->grace_deadline = deadline_after(GRACE_MS);
    }
    int ready = RETRY(poll(fds, count, deadline_left_ms(MIN(deadline, connection->grace_deadline))));
    if (ready == 0 && connection->grace_deadline <= deadline) {
        errno = ECANCELED;
        return -1;
    }
    return ready;
}

/* The caller holds the lock. */
static bool decide(const Connection *connection, const SandboxDestination *to, SandboxDecision *decision)
{
    const SandboxPolicy *policy = connection->own_policy ? connection->own_policy : connection->egress->policy;
    if (cordon_policy_check_host(policy, to, decision))
        return true;
    return connection->approved && decision_asks(decision);
}

bool connection_may_reach(const Connection *connection, const SandboxDestination *to, SandboxDecision *decision)
{
    HOLD(&connection->egress->lock);
    return decide(connection, to, decision);
}

/* Asks the rules about all that is known of the connection. The caller holds the lock. */
static bool judge(const Connection *connection, SandboxDecision *decision)
{
    SandboxDestination to = {connection->to.name, .port = connection->to.port};
    if (*connection->address)
        to.address = connection->address;
    return decide(connection, &to, decision);
}

/* One step under the lock, so that a change of the rules either comes first or finds the connection. */
static bool admit(Connection *connection, bool approved, SandboxDecision *decision)
{
    HOLD(&connection->egress->lock);
    connection->approved = approved;
    connection->allowed = judge(connection, decision);
    connection->checks_requests = decision->has_request_rules;
    if (headers_for(connection->egress->changed, &connection->to))
        decision->must_inspect = true;
    return connection->allowed;
}

/* Not even the name is looked up until a person has agreed. */
static bool admit_or_ask(Connection *connection, SandboxDecision *decision)
{
    if (admit(connection, false, decision) || !decision_asks(decision))
        return connection->allowed;
    int answer = ask_about_host(connection);
    if (admit(connection, cordon_answer_is_yes(answer), decision) || !decision_asks(decision))
        return connection->allowed;
    SandboxError why;
    cordon_fail(&why, CORDON_E_DENIED, 0, "%s, and it is %s",
                answer == CORDON_ANSWER_NO ? "you said no" : "nobody answered", decision->message);
    snprintf(decision->message, sizeof decision->message, "%.900s", why.message);
    return false;
}

int connection_confirm(Connection *connection, const char *address, SandboxError *error)
{
    HOLD(&connection->egress->lock);
    SandboxDecision decision;
    snprintf(connection->address, sizeof connection->address, "%s", address);
    if (!judge(connection, &decision))
        return cordon_fail(error, CORDON_E_DENIED, 0, "%s", decision.message);
    if (connection->cut)
        return cordon_fail(error, CORDON_E_DENIED, ECANCELED, "the rules have changed");
    return 0;
}

static void cut(Connection *connection, const char *why)
{
    /* First, or the command could end before its result has the cause. */
    report_denial(connection->egress, "network", &connection->to, why);
    connection->cut = true;
    socket_cut(connection->client);
}

/* Either may be NULL. */
static bool differs(const cJSON *old, const cJSON *now)
{
    return old != now && !cJSON_Compare(old, now, true);
}

static bool has_new_headers(const Connection *connection, const cJSON *before)
{
    return differs(headers_for(before, &connection->to), headers_for(connection->egress->changed, &connection->to));
}

void connections_set_policy(Egress *egress, SandboxPolicy *policy, cJSON *changed)
{
    HOLD(&egress->lock);
    AUTO_JSON cJSON *before = NULL;
    if (changed) {
        before = egress->changed;
        egress->changed = changed;
    }
    cordon_policy_free(egress->policy);
    egress->policy = policy;
    /* An open connection would go round a new proxy, or carry restored secrets through the old one. */
    bool has_new_proxy = changed && differs(json_member(before, "proxy"), json_member(changed, "proxy"));
    for (Connection *connection = egress->connections; connection; connection = connection->next) {
        SandboxDecision decision;
        if (!connection->allowed || connection->cut)
            continue;
        if (!judge(connection, &decision))
            cut(connection, decision.message);
        else if (decision.has_request_rules && !connection->checks_requests)
            cut(connection, "has a new rule for methods or paths, which an open connection cannot take; connect again");
        else if (changed && has_new_headers(connection, before))
            cut(connection, "has new headers, which an open connection cannot take; connect again");
        else if (has_new_proxy)
            cut(connection, "has a change of proxy, which an open connection cannot take; connect again");
    }
}

static void refuse(const Connection *connection, size_t unread, const SandboxError *error)
{
    if (connection->kind != LISTENER_PROXY) {
        socket_abort(connection->client);
        return;
    }
    head_discard(connection->client, unread);
    http_refuse(connection->client, error->code == CORDON_E_DENIED ? "403 Forbidden" : "502 Bad Gateway", "",
                error->message);
}

static void accept_tunnel(const Connection *connection, const Buffer *head)
{
    static const char answer[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    head_discard(connection->client, head->size);
    if (send(connection->client, answer, sizeof answer - 1, 0) < 0)
        shutdown(connection->client, SHUT_RDWR);
}

static void serve_outward(Connection *connection)
{
    Egress *egress = connection->egress;
    const SandboxHost *to = &connection->to;
    AUTO_BUFFER Buffer head = {0};
    AUTO_BUFFER Buffer first = {0};
    if (connection->kind == LISTENER_PROXY && proxy_read_request(connection, &head) < 0)
        return;
    bool tunnel = text_after(buffer_text(&head), "CONNECT ");
    SandboxDecision decision;
    SandboxError error;
    if (!admit_or_ask(connection, &decision)) {
        report_denial(egress, "network", to, decision.message);
        cordon_fail(&error, CORDON_E_DENIED, 0, "%s: %s", to->name, decision.message);
        refuse(connection, head.size, &error);
        return;
    }
    if (decision.must_inspect) {
        if (tunnel)
            accept_tunnel(connection, &head);
        secrets_serve(connection);
        return;
    }
    /* Before the client has sent anything, since in some protocols the server speaks first. */
    AUTO_FD int server = dial_host(connection, &error);
    if (server < 0) {
        refuse(connection, head.size, &error);
        return;
    }
    if (tunnel)
        accept_tunnel(connection, &head);
    if (connection->forwarder) {
        forward_run(connection, server);
        return;
    }
    if (head.size && !tunnel) {
        head_discard(connection->client, head.size);
        first = proxy_rewrite(&head, connection);
    }
    tunnel_run(connection, server, &(Inspection){to->name, to->port, .single = head.size && !tunnel}, &first);
}

static void serve_inward(Connection *connection)
{
    SandboxError error;
    AUTO_FD int server = dial_inside(connection, &error);
    if (server < 0)
        socket_abort(connection->client);
    else
        tunnel_run(connection, server, &(Inspection){.skip = SKIP_ALL}, &(Buffer){0});
}

/* Each thread joins the one that ended before it, so that none is left running when the host program exits. */
static void *serve(void *context)
{
    Connection *connection = context;
    Egress *egress = connection->egress;
    socket_set(connection->client, IPPROTO_TCP, TCP_NODELAY, 1);
    if (connection->kind == LISTENER_PUBLISH)
        serve_inward(connection);
    else
        serve_outward(connection);
    pthread_mutex_lock(&egress->lock);
    *connection->link = connection->next;
    if (connection->next)
        connection->next->link = connection->link;
    bool joins = egress->has_ended;
    pthread_t previous = egress->ended;
    egress->has_ended = true;
    egress->ended = pthread_self();
    egress->connection_count--;
    if (!egress->connection_count)
        pthread_cond_signal(&egress->idle);
    pthread_mutex_unlock(&egress->lock);
    close(connection->client);
    free(connection);
    if (joins)
        pthread_join(previous, NULL);
    return NULL;
}

/* Returns why not, or NULL. The thread inherits the listener thread's mask, which blocks every signal. */
static const char *start_thread(Egress *egress, const Listener *listener, int client)
{
    /* Descriptors are given out from the lowest, so this one tells how many the whole process has left. */
    if ((size_t)client + SPARE_DESCRIPTORS > descriptor_limit())
        return "too many connections for this process's descriptors; a higher `ulimit -n` would allow more";
    HOLD(&egress->lock);
    if (egress->connection_count >= MOST_CONNECTIONS)
        return "a sandbox may have 4096 connections open at once";
    AUTO_FREE Connection *connection = malloc(sizeof *connection);
    pthread_attr_t attributes;
    pthread_t thread;
    if (!connection || pthread_attr_init(&attributes) != 0)
        return "out of memory for another connection";
    *connection = (Connection){.next = egress->connections,
                               .link = &egress->connections,
                               .egress = egress,
                               .client = client,
                               .kind = listener->kind,
                               .to = listener->to};
    int failed = pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (!failed)
        failed = pthread_create(&thread, &attributes, serve, connection);
    pthread_attr_destroy(&attributes);
    if (failed)
        return "too many connections for this process's threads; a higher `ulimit -u` would allow more";
    if (connection->next)
        connection->next->link = &connection->next;
    egress->connections = TAKE(connection);
    egress->connection_count++;
    return NULL;
}

void connection_start(Egress *egress, const Listener *listener, int client)
{
    if (listener->address)
        report_arrival(egress, listener->to.name);
    const char *why = start_thread(egress, listener, client);
    if (!why)
        return;
    report_denial(egress, "limit", &(SandboxHost){"connections"}, why);
    socket_abort(client);
    close(client);
}

void connections_end(Egress *egress)
{
    pthread_mutex_lock(&egress->lock);
    egress->closing = true;
    for (const Connection *connection = egress->connections; connection; connection = connection->next)
        if (connection->intercepted)
            shutdown(connection->client, SHUT_RDWR);
    while (egress->connection_count)
        pthread_cond_wait(&egress->idle, &egress->lock);
    pthread_mutex_unlock(&egress->lock);
    if (egress->has_ended)
        pthread_join(egress->ended, NULL);
    egress->has_ended = false;
    egress->closing = false;
}
