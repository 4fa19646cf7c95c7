/* What the `intercept` service asks of its heavy half. Private to the two, which are built together. */
#ifndef CORDON_INTERCEPT_HTTP_H
#define CORDON_INTERCEPT_HTTP_H

#include "intercept/secrets.h"
#include "intercept/trust.h"

#define HTTP_SERVICE "intercept-http"

/* The names of this machine. Which of them a client dialled cannot be told from its connection. */
__attribute__((unused)) static const char *const local_names[] = {"localhost", "127.0.0.1", "::1", NULL};

typedef struct HttpJob {
    const SandboxInterception *connection;
    const Secrets *secrets;
    const Trust *trust;
    const char *certificate, *key; /* as PEM; NULL if the client speaks plain HTTP */
} HttpJob;

typedef struct HttpService {
    uint64_t size;
    int (*serve)(const HttpJob *job, SandboxError *error);
} HttpService;

#endif
