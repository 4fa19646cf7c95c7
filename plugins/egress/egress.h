/* The egress wrapper: the only way in and out of a sandbox that has no network.
 *
 * One thread serves the listeners and the DNS stub. Each connection gets a thread of its own, so one that stalls holds
 * up no other. Locks are taken in this order: listeners_lock, lock, report_lock. */
#ifndef CORDON_EGRESS_H
#define CORDON_EGRESS_H

#include "base/json.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/thread.h"
#include "common/inside.h"
#include "common/journal.h"
#include "egress/inspect.h"

#include <cordon/intercept.h>
#include <cordon/policy.h>
#include <stdatomic.h>

#define STUB_ADDRESS "127.0.0.53"

enum { NAME_SIZE = sizeof((SandboxHost){0}.name), TARGET_SIZE = NAME_SIZE + sizeof "[]:4294967295" };

typedef enum ListenerKind {
    LISTENER_HOST,   /* inside, for one allowed host and port */
    LISTENER_PROXY,  /* on the host, for clients that name their destination */
    LISTENER_PUBLISH /* on the host, for one port inside */
} ListenerKind;

typedef struct Listener {
    int fd;
    ListenerKind kind;
    SandboxHost to;
    uint32_t address; /* that the stub gave the name; 0 for a listener that stays */
    int64_t used;
} Listener;

/* The proxy that this machine itself sits behind. */
typedef struct Upstream {
    const char *variable; /* that named it; NULL if there is none */
    SandboxHost host;
    const char *credentials; /* a header line, or empty */
} Upstream;

/* A command that is running. */
typedef struct Running {
    struct Running *next;
    SandboxResult *result;
    char unreached[NAME_SIZE]; /* the last name that was looked up, until something connects to it */
} Running;

typedef struct Egress {
    SandboxBackend backend;
    const SandboxSetup *setup;
    Arena arena;
    SandboxPolicy *configured; /* the config's policy, which never changes */
    Journal log;
    Upstream secure, plain;
    SandboxPolicy *no_proxy; /* its deny rules are the entries of NO_PROXY */
    const SandboxInterceptService *service;
    SandboxInterceptor *interceptor;
    bool enforces_itself; /* the backend has an allowlist of its own */
    bool carries;         /* allowed traffic comes through here */
    bool asks;            /* the config has `network.ask` */
    bool makes_offers;
    pthread_t offer_thread;

    /* As an explicit proxy. */
    int proxy_listeners[2]; /* IPv4, and IPv6 where there is any */
    const char *authorization;
    Strings proxy_variables;

    /* The rules in force. They change under both listeners_lock and lock, so either is enough to read them. */
    SandboxPolicy *policy;
    cJSON *changed;          /* the arguments of the last operation "policy", or NULL */
    SandboxConfig *replaced; /* its network and secrets, which then take the place of the config's */

    pthread_mutex_t listeners_lock; /* guards this group */
    cJSON *rules;                   /* {"allow", "deny"} of `policy`; NULL until they first change */
    cJSON *published;
    LIST(uint32_t) ports; /* all that some rule allows */
    Buffer listeners;
    bool listeners_changed; /* since their thread began to wait */
    int stub;
    uint32_t names_given;

    pthread_t listener_thread;
    int stop[2]; /* readable once the sandbox is closing */
    int wake[2]; /* readable once the listeners have changed */
    atomic_int pipes;

    pthread_mutex_t lock; /* guards this group */
    pthread_cond_t idle;
    struct Connection *connections;
    size_t connection_count;
    bool closing, has_ended;
    pthread_t ended; /* the last thread to end, which nobody has joined yet */

    pthread_mutex_t report_lock;
    Running *running;
} Egress;

typedef struct Relay Relay;

typedef struct Connection {
    struct Connection *next, **link;
    Egress *egress;
    int client;
    ListenerKind kind;
    SandboxHost to;

    const SandboxPolicy *own_policy; /* for the way to a SOCKS5 proxy, in place of the rules in force; or NULL */

    /* Set under the lock, so that a change of the rules can judge the connection again. */
    bool allowed, intercepted, checks_requests;
    bool approved;                  /* a person has let it through */
    char address[INET6_ADDRSTRLEN]; /* that the name led to; empty if none is known */
    atomic_bool cut;                /* new rules have ended it */

    const Upstream *forwarder; /* the proxy that was last dialled, if it gave no tunnel; otherwise NULL */
    Relay *relay;              /* to that proxy, while the connection is intercepted */

    int64_t grace_deadline; /* once the sandbox is closing, when to give up; until then 0 */
} Connection;

DEFINE_SCOPE(policy, SandboxPolicy *, cordon_policy_free)
DEFINE_SCOPE(builder, SandboxPolicyBuilder *, cordon_policy_builder_free)

static inline bool decision_asks(const SandboxDecision *decision)
{
    return text_equal(decision->reason, "ask");
}

/* ask.c. The first returns a SandboxAnswer. The thread that offers ports ends once the sandbox is closing. */
int ask_about_host(Connection *connection);
void offers_start(Egress *egress);
void offers_stop(Egress *egress);

/* headers.c. The second gives NULL if the host gets none. The third returns false if memory ran out. */
int headers_check(const cJSON *headers, SandboxError *error);
const cJSON *headers_for(const cJSON *changed, const SandboxHost *to);
bool headers_copy(const Connection *connection, Arena *arena, Strings *headers, Strings *hidden);

/* control.c: the descriptor's `control`. */
int egress_control(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                   SandboxError *error);

/* listeners.c */
int listeners_start(Egress *egress, SandboxError *error);
void listeners_stop(Egress *egress);
/* Takes over the listener's listener. */
int listeners_add(Egress *egress, Listener listener, SandboxError *error);
/* Listens on the host for an entry of `ports`. */
int listeners_publish(Egress *egress, const cJSON *entry, SandboxError *error);
/* Closes all but the first `count`. */
void listeners_truncate(Egress *egress, size_t count);
/* Tells their thread that another has changed them. */
void listeners_wake(Egress *egress);
/* Refuses a port inside that a listener of the `other` kind uses: traffic would go round in a circle. */
int listeners_check_loop(const Egress *egress, ListenerKind other, uint32_t port, SandboxError *error);
/* How many descriptors this process may have. */
size_t descriptor_limit(void);

static inline size_t listeners_count(const Egress *egress)
{
    return egress->listeners.size / sizeof(Listener);
}

static inline Listener *listener_at(const Egress *egress, size_t index)
{
    return (Listener *)egress->listeners.data + index;
}

/* names.c: the stub, and the listeners to allowed hosts. */
int names_open(Egress *egress, SandboxError *error);
void names_answer(Egress *egress);
/* Opens the listeners that the policy needs before any look-up: to this machine, and to addresses. */
int names_open_fixed(Egress *egress, const SandboxPolicy *policy, SandboxError *error);
/* Opens newly allowed ports for the names that were looked up, since a client may remember their addresses. */
void names_refresh(Egress *egress);

/* connection.c. Starting takes over `client`. */
void connection_start(Egress *egress, const Listener *listener, int client);
void connections_end(Egress *egress);
/* Takes over the policy, puts it in force, and cuts the connections that it would not have let through. It also
 * takes over `changed`, unless that is NULL. */
void connections_set_policy(Egress *egress, SandboxPolicy *policy, cJSON *changed);
/* Notes the address that was dialled, and fails if the rules have since come to deny it. */
int connection_confirm(Connection *connection, const char *address, SandboxError *error);
/* Asks the rules in force. */
bool connection_may_reach(const Connection *connection, const SandboxDestination *to, SandboxDecision *decision);
/* As poll(), where `fds` has room for one more. When the sandbox closes, it fails with ECANCELED, unless the client
 * has left bytes to deliver. */
struct pollfd;
int connection_poll(Connection *connection, struct pollfd *fds, size_t count, int64_t deadline);

/* dial.c. Both return a connected socket. The first checks each address, and reports what it did. */
int dial_host(Connection *connection, SandboxError *error);
int dial_inside(Connection *connection, SandboxError *error);

/* upstream.c */
int upstream_read(Egress *egress, SandboxError *error);
/* NULL to connect directly. */
const Upstream *upstream_for(const Egress *egress, const SandboxHost *host);
/* Asks for a tunnel. Fails with CORDON_E_REFUSED if the proxy has a rule against it. */
int upstream_connect(Connection *connection, const Upstream *upstream, int fd, const char *name, SandboxError *error);

/* socks.c. Start from {0}, which is no proxy. */
typedef struct Socks {
    Arena arena;
    SandboxHost host;
    const char *user, *password;
    SandboxPolicy *policy;
} Socks;

/* `proxy` may be NULL. */
int socks_read(Socks *socks, const cJSON *proxy, SandboxError *error);
void socks_free(Socks *socks);
/* Asks for a tunnel. */
int socks_connect(Connection *connection, const Socks *socks, int fd, const SandboxHost *to, SandboxError *error);

/* forward.c, for a connection with a `forwarder`. Carries the client's one request, and its answer. */
void forward_run(Connection *connection, int proxy);
/* Takes over the socket `given`, which leads to the proxy, and returns one that acts as if it led to the host. */
int forward_start_relay(Connection *connection, int given, SandboxError *error);
void forward_stop_relay(Connection *connection);

/* tunnel.c: carries both directions to their end. `first` is taken over, and stands before what the client sends. */
void tunnel_run(Connection *connection, int server, Inspection *inspection, Buffer *first);

/* proxy.c */
int proxy_open(Egress *egress, SandboxFacts *facts, SandboxError *error);
void proxy_close(Egress *egress);
/* Sets the connection's destination, or answers the client and fails. The head is copied, and stays unread. */
int proxy_read_request(Connection *connection, Buffer *head);
/* The head as the connection's host should get it, or its `forwarder`. */
Buffer proxy_rewrite(const Buffer *head, const Connection *connection);
/* Copies an HTTP head from a socket, and leaves it unread. */
int head_peek(Connection *connection, int fd, Buffer *head, int64_t deadline);
void head_discard(int fd, size_t size);
void http_refuse(int fd, const char *status, const char *fields, const char *why);

/* secrets.c */
int secrets_prepare(Egress *egress, SandboxSetup *setup, SandboxError *error);
void secrets_serve(Connection *connection);
bool needs_interception(const SandboxPolicy *policy);

/* report.c: results, and the audit log. */
void report_init(Egress *egress);
/* Whether this thread is inside a request's `notify_denial`. */
bool report_is_notifying(Egress *egress);
void report_begin(Egress *egress, Running *running);
void report_end(Egress *egress, Running *running);
void report_denial(Egress *egress, const char *kind, const SandboxHost *host, const char *why);
void report_request_denial(Egress *egress, const SandboxHost *host, const char *method, const char *path,
                           const char *why);
void report_look_up(Egress *egress, const char *name);
void report_arrival(Egress *egress, const char *name);
/* Logs an event with one further member. What cannot be logged must not go ahead. */
int report_event(Egress *egress, const char *event, const SandboxHost *host, const char *name, const char *value,
                 SandboxError *error);
/* NAME:PORT or [IPV6]:PORT; the name alone for port 0. */
const char *target_text(const char *name, uint32_t port, char text[static TARGET_SIZE]);

#endif
