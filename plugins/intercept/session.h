/* One intercepted connection, served on one thread. libcurl drives each exchange with the host, and its callbacks run
 * libmicrohttpd until the client has given or taken what is due. So neither side can get ahead of the other.
 *
 *     client -> client.c -> request.c (checks, placeholders) -> exchange.c -> host
 *     client <- client.c <- scrub.c, frames.c                <- exchange.c <- host
 */
#ifndef CORDON_INTERCEPT_SESSION_H
#define CORDON_INTERCEPT_SESSION_H

#include "base/ascii.h"
#include "intercept/http.h"

#include <curl/curl.h>
#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <poll.h>
#include <string.h>

enum { UNKNOWN_LENGTH = -1 };

typedef struct Header {
    const char *name, *value;
} Header;

typedef LIST(Header) Headers;

/* Bytes on their way. */
typedef struct Queue {
    Buffer buffer;
    size_t taken;
} Queue;

typedef struct Request {
    Arena arena;
    const char *method, *target;
    Headers headers;
    bool garbled; /* a header holds NUL */
    Queue upload, download;

    bool received;  /* all of it has come */
    bool discards;  /* nobody wants the rest of its body */
    bool suspended; /* libmicrohttpd waits for the response */
    bool starved;   /* the client has been sent all of `download` */
    bool finished;  /* libmicrohttpd is done with it, for better or worse */
    ssize_t ending; /* what follows `download`: 0 while there may be more, or one of MHD_CONTENT_READER_END_* */
} Request;

typedef struct Session {
    const HttpJob *job;

    struct MHD_Daemon *daemon;
    struct MHD_Connection *client; /* NULL once it has ended */
    gnutls_session_t tls;          /* or NULL */
    Request *next;                 /* begun, and not yet taken */
    bool greeted;                  /* a request has come */

    CURLM *multi;
    CURL *easy;
    struct pollfd upstream;  /* what libcurl waits for */
    uint64_t asked, granted; /* a bit for each secret */
} Session;

/* What is to be sent to the host. It lives in the request's arena. */
typedef struct Plan {
    const char *host, *target;
    Strings lines; /* headers, as libcurl takes them */
    bool has_body, websocket;
    int64_t length;
    Swaps conceal;
    const Secret *login; /* whose token endpoint this is; or NULL */
} Plan;

/* For the members that an older caller's struct lacks. */
static inline bool sets_headers(const SandboxInterception *connection)
{
    return connection->size >= offsetof(SandboxInterception, hidden) + sizeof connection->hidden && connection->headers;
}

static inline bool session_scrubs(const Session *session)
{
    const SandboxInterception *connection = session->job->connection;
    return session->job->secrets->list.count || (sets_headers(connection) && connection->hidden);
}

static inline bool same_word(const char *a, const char *b)
{
    return a && ascii_compare(a, b) == 0;
}

static inline bool among_words(const char *word, const char *const *words)
{
    EACH_STRING(each, words)
        if (same_word(word, *each))
            return true;
    return false;
}

/* client.c */
int client_open(Session *session, SandboxError *error);
void client_close(Session *session);
/* Waits for the head of the next request; NULL once the connection has ended. */
Request *client_next(Session *session);
/* Waits for more of the body. Returns 0 at its end, and -1 if the client has gone. */
ssize_t client_read(Session *session, Request *request, char *data, size_t size);
/* Drops what is left of the request, and begins a response whose body comes through `download`. */
int client_respond(Session *session, Request *request, int status, const Headers *headers, int64_t length);
/* Waits until the client has been sent all of `download`. */
int client_flush(Session *session, Request *request);
/* A whole response of Cordon's own. */
void client_explain(Session *session, Request *request, int status, const char *message);
/* Waits for the response to go out, and frees the request. Without an `ending`, the connection is cut. */
void client_finish(Session *session, Request *request);
/* For a WebSocket, past libmicrohttpd. The first acts as recv() does on a socket that does not block. */
ssize_t client_receive(Session *session, char *data, size_t size);
int client_send(Session *session, const char *data, size_t size);

/* request.c. Returns 0, or the status with which to refuse the request. */
int request_plan(Session *session, Request *request, Plan *plan, SandboxError *error);

/* exchange.c */
void exchange_run(Session *session, Request *request, Plan *plan);

#endif
