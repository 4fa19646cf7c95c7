/* An HTTP client for plugins, on libcurl. It raises no signals, follows no redirects, bounds what it keeps, and holds
 * connections open between calls. A client may be used from several threads at once, and a stream from one. */
#ifndef CORDON_COMMON_HTTP_CLIENT_H
#define CORDON_COMMON_HTTP_CLIENT_H

#include "base/json.h"

#include <poll.h>
#include <pthread.h>

enum { HTTP_DEFAULT_LIMIT = 16 << 20, HTTP_DEFAULT_TIMEOUT_MS = 30000, HTTP_MOST_WATCHED = 4 };

/* Start from HTTP_CLIENT, and fill in the first part. The texts are borrowed. */
typedef struct HttpClient {
    const char *name;                           /* for messages, such as "the Docker engine at unix:///x" */
    const char *base;                           /* goes before each path; or NULL, where paths are whole URLs */
    const char *unix_socket;                    /* or NULL */
    const char *ca_file, *cert_file, *key_file; /* or NULL. A `ca_file` replaces the system's roots */
    bool direct;                                /* ignore the proxy variables */
    const char *proxy;                          /* a URL, in place of those variables; or NULL */
    const char *connect_to;                     /* "::HOST:" connects there, whatever the URL names; or NULL */
    bool insecure;                              /* take any certificate */
    int64_t timeout_ms;                         /* for a connection, and for each call; 0 is the default */

    pthread_mutex_t lock;
    struct HttpLink *idle;
} HttpClient;

#define HTTP_CLIENT ((HttpClient){.lock = PTHREAD_MUTEX_INITIALIZER})

/* No stream may be open. */
void http_client_close(HttpClient *client);

/* All of it is borrowed until the stream is closed. */
typedef struct HttpRequest {
    const char *method, *path;
    const char *const *headers; /* "Name: value", NULL-terminated; or NULL. A line break in one is refused */
    const char *body;           /* or NULL */
    size_t body_size;           /* 0: the body is text */
    const char *content_type;   /* of the body; NULL is JSON */
    size_t limit;               /* of reply bytes held at once; 0 is the default */
    int64_t timeout_ms;         /* for http_call(); 0 is the client's timeout */
    bool once;                  /* never send it again, as libcurl would if a kept connection died before the reply */
} HttpRequest;

typedef struct HttpReply {
    long status; /* 0 until the headers have come */
    Buffer headers, body;
} HttpReply;

#define AUTO_REPLY AUTO(http_reply_free)
void http_reply_free(HttpReply *reply);

/* The value of a header, by a name in any letter case; or NULL. */
const char *http_header(Arena *arena, const HttpReply *reply, const char *name);

/* The server's time from its Date header, in seconds since 1970; or -1. */
int64_t http_reply_date(const HttpReply *reply);

/* The seconds that Retry-After asks for, as a number or as a date; or -1. */
int64_t http_retry_after(const HttpReply *reply);

/* The body, parsed as untrusted JSON of up to a million values. Fails as message_parse() does. */
cJSON *http_reply_json(const HttpReply *reply, SandboxError *error);

/* Any status is a success. A failure names the client and the cause, and is CORDON_E_UNAVAILABLE if there was no
 * connection (with `os_error`, where known), CORDON_E_LOST if it broke or stalled, and CORDON_E_LIMIT past the limit.
 */
int http_call(HttpClient *client, const HttpRequest *request, HttpReply *reply, SandboxError *error);

/* Fails with `code` and what the server said: the "message" of a JSON body, or else the start of the body. */
int http_fail(const HttpClient *client, const HttpReply *reply, int code, SandboxError *error);

/* http_call() where only 2xx will do, and gives JSON; an empty body is an empty object. Otherwise NULL, and http_fail()
 * with CORDON_E_NOT_FOUND for 404, CORDON_E_DENIED for 401 and 403, and CORDON_E_SETUP for the rest. */
cJSON *http_json(HttpClient *client, const HttpRequest *request, SandboxError *error);

/* Percent-encodes all but the unreserved characters. */
const char *http_escape(Arena *arena, const char *text);

/* A reply that is read as it comes. Start from {0}. It must not move while open, and closing it early cancels it. */
typedef struct HttpStream {
    HttpReply reply; /* `body` holds what has come and is not yet consumed */
    HttpClient *client;
    struct HttpLink *link;
    size_t limit;
    bool fresh, ended, too_large, once, refused_repeat;
} HttpStream;

enum HttpEvent { HTTP_DATA = 1, HTTP_END, HTTP_WATCHED, HTTP_DEADLINE };

#define AUTO_STREAM AUTO(http_stream_close)
int http_stream_open(HttpStream *stream, HttpClient *client, const HttpRequest *request, SandboxError *error);

/* Waits for the headers or more of the body (HTTP_DATA), the end after all of that, one of `watched` (whose `revents`
 * it sets; a negative `fd` is skipped), or the deadline. Fails as http_call() does. */
int http_stream_wait(HttpStream *stream, struct pollfd *watched, size_t count, int64_t deadline, SandboxError *error);

/* Drops bytes from the start of the body. */
void http_stream_consume(HttpStream *stream, size_t size);
void http_stream_close(HttpStream *stream);

/* Only connects, for a protocol that takes the connection over, and returns the socket to poll. The two calls after it
 * act as send() and recv() do on a socket that does not block. Read until EAGAIN before polling, for TLS holds bytes
 * back, and hold GUARD_PIPES. */
int http_stream_connect(HttpStream *stream, HttpClient *client, SandboxError *error);
ssize_t http_stream_send(HttpStream *stream, const void *data, size_t size);
ssize_t http_stream_receive(HttpStream *stream, void *data, size_t size);

#endif
