/* The `intercept` service: HTTP and TLS for the hosts that have a secret, or a method or path rule. Its caller owns the
 * listeners, the rules and the way to each host. Fetch it with cordon_service(). */
#ifndef CORDON_INTERCEPT_H
#define CORDON_INTERCEPT_H

#include <cordon/plugin.h>

#define CORDON_INTERCEPT_SERVICE "intercept"

/* One sandbox's secrets and certificate authority. */
typedef struct SandboxInterceptor SandboxInterceptor;

/* Frozen. */
typedef struct SandboxInterceptSecret {
    const char *variable;         /* is set to a placeholder inside */
    const char *value;            /* white space around it is dropped. NULL if the config takes it from a login */
    const char *prefix;           /* of the placeholder; or NULL */
    const char *const *git_hosts; /* each HOST[:PORT] for which git inside is to use it, NULL-terminated; or NULL */
} SandboxInterceptSecret;

/* One accepted connection. The callbacks run on the thread that serves it, and may block. */
typedef struct SandboxInterception {
    uint64_t size;
    /* Borrowed, with all that the client sent still unread: TLS or plain HTTP, which the service tells apart. A request
     * may be addressed as to a proxy; no Proxy-* header is passed on. */
    int64_t client_fd;
    const char *host; /* allowed: a name in lower case, or an address with no brackets */
    uint64_t port;
    void *context;

    /* Whether the secret at this position among those given to `open` may go to this host and port. Asked once
     * a connection, and only when a request holds its placeholder. */
    int (*has_secret)(void *context, uint64_t position);
    /* Returns 0 to allow a request, or -1 with the reason, which the client gets with status 403. The path has no
     * query, and is as the host will get it: still encoded, and with any `..` in it. NULL if the host has no method or
     * path rule. */
    int (*check)(void *context, const char *method, const char *path, SandboxError *error);
    /* Returns a new socket that is connected to the host, which the service closes; or -1 with the reason. */
    int (*connect)(void *context, SandboxError *error);
    /* Tells of what the service itself refused, such as another server name or Host, or an untrusted certificate.
     * It also tells of a placeholder that went out unswapped in a query. */
    void (*refused)(void *context, const char *reason);

    /* Both end in NULL, or are NULL. Names and values in turn, which each request gets in place of its own; and texts
     * that are masked wherever a response holds them. */
    const char *const *headers, *const *hidden;
} SandboxInterception;

typedef struct SandboxInterceptService {
    uint64_t size;
    /* For a wrapper's `prepare`. Copies the secrets, and adds to the spec their placeholders and the files and
     * variables that make clients trust the authority. `ca_file` holds further roots for the hosts, or is NULL. The
     * config must outlive the interceptor. */
    int (*open)(const SandboxConfig *config, SandboxSpec *spec, const SandboxInterceptSecret *secrets,
                uint64_t secret_count, const char *ca_file, SandboxInterceptor **interceptor, SandboxError *error);
    /* Blocks until the connection ends, which shutdown(client_fd, SHUT_RDWR) brings about. Call it on a thread for each
     * connection, with 256 KiB of stack. Fails only for a fault that is neither the client's nor the host's. */
    int (*serve)(SandboxInterceptor *interceptor, const SandboxInterception *connection, SandboxError *error);
    /* Once every `serve` has returned. Accepts NULL. */
    void (*close)(SandboxInterceptor *interceptor);
    /* In place of `open`, where nothing is intercepted: adds to the spec the files and variables that make clients
     * trust the caller's roots, and those in `ca_file` unless that is NULL. */
    int (*add_roots)(SandboxSpec *spec, const char *ca_file, SandboxError *error);
} SandboxInterceptService;

#endif
