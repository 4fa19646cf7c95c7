/* The HTTP client. Each transfer runs on libcurl's multi interface, so that a caller can wait for other things too. */
#include "common/http-client.h"
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"

/* CURLOPT_PROTOCOLS is deprecated, but its successor needs libcurl 7.85. */
#define CURL_DISABLE_DEPRECATION
#include <curl/curl.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <time.h>

enum { HEADER_LIMIT = 1 << 18, LONGEST_POLL_MS = 60000 };

/* Loading libcurl takes longer than a whole local sandbox does, and a survey of backends loads every plugin. So it
 * waits for the first call. */
#ifdef __APPLE__
#define LIBRARY "libcurl.4.dylib"
#else
#define LIBRARY "libcurl.so.4"
#endif
/* clang-format off */
#define CALLS(X) \
    X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_perform) X(easy_recv) X(easy_reset) X(easy_send) \
    X(easy_setopt) X(easy_strerror) X(getdate) X(global_init) X(multi_add_handle) X(multi_cleanup) \
    X(multi_info_read) X(multi_init) X(multi_perform) X(multi_poll) X(multi_remove_handle) X(slist_append) X(slist_free_all)
/* clang-format on */
#define DECLARE(name) __typeof__(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define FIND(name) curl.name = find_call(library, "curl_" #name, &missing);

static struct {
    CALLS(DECLARE)
    bool ready;
} curl;

/* The handles of one transfer at a time. `multi` keeps their connection between transfers. */
typedef struct HttpLink {
    struct HttpLink *next;
    CURLM *multi;
    CURL *easy;
    struct curl_slist *headers, connect_to;
    char cause[CURL_ERROR_SIZE];
} HttpLink;

static void link_free(HttpLink *link)
{
    GUARD_PIPES;
    curl.easy_cleanup(link->easy);
    curl.multi_cleanup(link->multi);
    free(link);
}

static void *find_call(void *library, const char *name, bool *missing)
{
    void *call = dlsym(library, name);
    if (!call)
        *missing = true;
    return call;
}

static void start_library(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return;
    bool missing = false;
    CALLS(FIND)
    if (!missing)
        curl.ready = curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

static HttpLink *link_take(HttpClient *client)
{
    pthread_mutex_lock(&client->lock);
    HttpLink *link = client->idle;
    if (link)
        client->idle = link->next;
    pthread_mutex_unlock(&client->lock);
    if (link)
        return link;
    link = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    link->multi = curl.multi_init();
    link->easy = curl.easy_init();
    if (link->multi && link->easy)
        return link;
    link_free(link);
    return NULL;
}

void http_client_close(HttpClient *client)
{
    while (client->idle) {
        HttpLink *link = client->idle;
        client->idle = link->next;
        link_free(link);
    }
}

int64_t http_reply_date(const HttpReply *reply)
{
    AUTO_ARENA Arena arena = {0};
    const char *date = http_header(&arena, reply, "Date");
    if (!date)
        return -1;
    return curl.getdate(date, NULL);
}

int64_t http_retry_after(const HttpReply *reply)
{
    AUTO_ARENA Arena arena = {0};
    const char *text = http_header(&arena, reply, "Retry-After");
    if (!text || !*text)
        return -1;
    if (!text[strspn(text, "0123456789 ")])
        return (int64_t)MIN(strtoull(text, NULL, 10), INT32_MAX);
    time_t then = curl.getdate(text, NULL);
    if (then < 0)
        return -1;
    /* The server's clock may differ from this one. */
    int64_t now = http_reply_date(reply);
    if (now < 0)
        now = time(NULL);
    return MAX(then - now, 0);
}

static size_t keep(HttpStream *stream, Buffer *into, const char *data, size_t size, size_t limit)
{
    if (into->size + size > limit) {
        stream->too_large = true;
        return 0;
    }
    buffer_add(into, data, size);
    if (into->failed)
        return 0;
    return size;
}

static size_t take_body(char *data, size_t one, size_t size, void *context)
{
    HttpStream *stream = context;
    stream->fresh = true;
    return keep(stream, &stream->reply.body, data, one * size, stream->limit);
}

static size_t take_header(char *data, size_t one, size_t size, void *context)
{
    HttpStream *stream = context;
    long status = 0;
    curl.easy_getinfo(stream->link->easy, CURLINFO_RESPONSE_CODE, &status);
    if (size <= 2 && status >= 200) {
        stream->reply.status = status;
        stream->fresh = true;
    }
    return keep(stream, &stream->reply.headers, data, one * size, HEADER_LIMIT);
}

/* libcurl sends a request again only on a new connection, so refusing that keeps it to once. */
static int on_new_socket(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)purpose;
    HttpStream *stream = context;
    long sent = 0;
    curl.easy_getinfo(stream->link->easy, CURLINFO_REQUEST_SIZE, &sent);
    if (stream->once && sent) {
        stream->refused_repeat = true;
        return CURL_SOCKOPT_ERROR;
    }
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
        return CURL_SOCKOPT_ERROR;
    return CURL_SOCKOPT_OK;
}

static int64_t client_timeout(const HttpClient *client)
{
    return client->timeout_ms ? client->timeout_ms : HTTP_DEFAULT_TIMEOUT_MS;
}

/* An option that did not take must not leave a call going elsewhere, or trusting others. */
static bool set_destination(HttpLink *link, const HttpClient *client, const char *url)
{
    CURL *easy = link->easy;
    link->connect_to.data = (char *)client->connect_to;
    if (client->connect_to && curl.easy_setopt(easy, CURLOPT_CONNECT_TO, &link->connect_to))
        return false;
    if (client->ca_file &&
        (curl.easy_setopt(easy, CURLOPT_CAINFO, client->ca_file) || curl.easy_setopt(easy, CURLOPT_CAPATH, NULL)))
        return false;
    return !curl.easy_setopt(easy, CURLOPT_URL, url) &&
           !curl.easy_setopt(easy, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS)) &&
           !curl.easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, client->unix_socket) &&
           !curl.easy_setopt(easy, CURLOPT_PROXY, client->direct || client->unix_socket ? "" : client->proxy) &&
           !curl.easy_setopt(easy, CURLOPT_NOPROXY, client->proxy ? "" : NULL) &&
           !curl.easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, client->insecure ? 0L : 1L) &&
           !curl.easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, client->insecure ? 0L : 2L) &&
           !curl.easy_setopt(easy, CURLOPT_SSLCERT, client->cert_file) &&
           !curl.easy_setopt(easy, CURLOPT_SSLKEY, client->key_file);
}

static int begin(HttpStream *stream, HttpClient *client, const char *path, SandboxError *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    if (!curl.ready) {
        cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "%s takes " LIBRARY ", which did not load", client->name);
        return -1;
    }
    *stream = (HttpStream){.client = client, .link = link_take(client)};
    AUTO_BUFFER Buffer url = {0};
    buffer_format(&url, "%s%s", client->base ? client->base : "", path);
    if (!stream->link || url.failed)
        return fail_memory(error);
    CURL *easy = stream->link->easy;
    stream->link->cause[0] = '\0';
    if (!set_destination(stream->link, client, url.data))
        return cordon_fail(error, CORDON_E_SETUP, 0, "libcurl cannot be set up for %s", client->name);
    curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, stream->link->cause);
    curl.easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_new_socket);
    curl.easy_setopt(easy, CURLOPT_SOCKOPTDATA, stream);
    curl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)client_timeout(client));
    curl.easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl.easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl.easy_setopt(easy, CURLOPT_USERAGENT, "cordon/" PACKAGE_VERSION);
    return 0;
}

static int add_header(HttpLink *link, const char *line, SandboxError *error)
{
    if (strpbrk(line, "\r\n"))
        return cordon_fail(error, CORDON_E_INVALID, 0, "the header %.*s holds a line break",
                           (int)strcspn(line, ":\r\n"), line);
    struct curl_slist *longer = curl.slist_append(link->headers, line);
    if (!longer)
        return fail_memory(error);
    link->headers = longer;
    return 0;
}

int http_stream_open(HttpStream *stream, HttpClient *client, const HttpRequest *request, SandboxError *error)
{
    if (begin(stream, client, request->path, error) < 0)
        return -1;
    HttpLink *link = stream->link;
    stream->once = request->once;
    stream->limit = request->limit ? request->limit : HTTP_DEFAULT_LIMIT;
    AUTO_ARENA Arena arena = {0};
    Strings headers = {0};
    strings_extend(&arena, &headers, request->headers);
    strings_add(&arena, &headers, "Expect:");
    if (request->body || text_equal(request->method, "POST")) {
        const char *body = request->body ? request->body : "";
        strings_add(&arena, &headers,
                    arena_format(&arena, "Content-Type: %s",
                                 request->content_type ? request->content_type : "application/json"));
        curl.easy_setopt(link->easy, CURLOPT_POSTFIELDS, body);
        curl.easy_setopt(link->easy, CURLOPT_POSTFIELDSIZE_LARGE,
                         (curl_off_t)(request->body_size ? request->body_size : strlen(body)));
    }
    EACH_STRING(header, headers.items)
        if (add_header(link, *header, error) < 0)
            return -1;
    if (text_equal(request->method, "HEAD"))
        curl.easy_setopt(link->easy, CURLOPT_NOBODY, 1L);
    curl.easy_setopt(link->easy, CURLOPT_HTTPHEADER, link->headers);
    curl.easy_setopt(link->easy, CURLOPT_WRITEFUNCTION, take_body);
    curl.easy_setopt(link->easy, CURLOPT_WRITEDATA, stream);
    curl.easy_setopt(link->easy, CURLOPT_HEADERFUNCTION, take_header);
    curl.easy_setopt(link->easy, CURLOPT_HEADERDATA, stream);
    if (arena.failed || curl.easy_setopt(link->easy, CURLOPT_CUSTOMREQUEST, request->method) ||
        curl.multi_add_handle(link->multi, link->easy))
        return fail_memory(error);
    return 0;
}

static int explain(const HttpStream *stream, CURLcode code, SandboxError *error)
{
    const char *name = stream->client->name;
    const char *cause = *stream->link->cause ? stream->link->cause : curl.easy_strerror(code);
    long os_error = 0;
    long sent = 0;
    curl.easy_getinfo(stream->link->easy, CURLINFO_OS_ERRNO, &os_error);
    curl.easy_getinfo(stream->link->easy, CURLINFO_REQUEST_SIZE, &sent);
    if (stream->too_large)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "%s sent too large a reply", name);
    if (code == CURLE_OUT_OF_MEMORY || code == CURLE_WRITE_ERROR)
        return fail_memory(error);
    if (stream->refused_repeat)
        return cordon_fail(error, CORDON_E_LOST, 0, "lost the connection to %s before its answer", name);
    if (code == CURLE_COULDNT_CONNECT && os_error)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, (int)os_error, "connect to %s", name);
    if (!sent || code == CURLE_COULDNT_CONNECT)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "connect to %s: %s", name, cause);
    return cordon_fail(error, CORDON_E_LOST, 0, "lost the connection to %s: %s", name, cause);
}

/* libcurl's own poll reports neither a hang-up nor an error, so `watched` is asked again. */
static int await_activity(HttpStream *stream, const struct pollfd *watched, size_t count, int64_t deadline)
{
    struct curl_waitfd extra[HTTP_MOST_WATCHED];
    unsigned used = 0;
    for (size_t i = 0; i < MIN(count, COUNT(extra)); i++)
        if (watched[i].fd >= 0)
            extra[used++] =
                (struct curl_waitfd){watched[i].fd, watched[i].events & POLLOUT ? CURL_WAIT_POLLOUT : CURL_WAIT_POLLIN};
    int left = deadline_left_ms(deadline);
    if (curl.multi_poll(stream->link->multi, extra, used, left < 0 ? LONGEST_POLL_MS : left, NULL))
        return -1;
    return 0;
}

int http_stream_wait(HttpStream *stream, struct pollfd *watched, size_t count, int64_t deadline, SandboxError *error)
{
    GUARD_PIPES;
    /* Both come before data, so that a server which never pauses cannot keep the caller from them. */
    while (!stream->ended) {
        if (count && poll(watched, count, 0) > 0)
            return HTTP_WATCHED;
        if (deadline != NEVER && clock_us() >= deadline)
            return HTTP_DEADLINE;
        int running = 0;
        if (curl.multi_perform(stream->link->multi, &running))
            return fail_memory(error);
        if (stream->fresh) {
            stream->fresh = false;
            return HTTP_DATA;
        }
        int left;
        const CURLMsg *done = NULL;
        if (!running)
            done = curl.multi_info_read(stream->link->multi, &left);
        if (done && done->data.result)
            return explain(stream, done->data.result, error);
        stream->ended = !running;
        if (running && await_activity(stream, watched, count, deadline) < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "wait for %s", stream->client->name);
    }
    return HTTP_END;
}

void http_stream_consume(HttpStream *stream, size_t size)
{
    Buffer *body = &stream->reply.body;
    if (!size)
        return;
    body->size -= size;
    memmove(body->data, body->data + size, body->size + 1);
}

void http_stream_close(HttpStream *stream)
{
    HttpLink *link = TAKE(stream->link);
    http_reply_free(&stream->reply);
    if (!link)
        return;
    GUARD_PIPES;
    curl.multi_remove_handle(link->multi, link->easy);
    curl.slist_free_all(TAKE(link->headers));
    if (!stream->ended) {
        link_free(link);
        return;
    }
    curl.easy_reset(link->easy);
    pthread_mutex_lock(&stream->client->lock);
    link->next = stream->client->idle;
    stream->client->idle = link;
    pthread_mutex_unlock(&stream->client->lock);
}

int http_call(HttpClient *client, const HttpRequest *request, HttpReply *reply, SandboxError *error)
{
    AUTO_STREAM HttpStream stream = {0};
    int64_t timeout = request->timeout_ms;
    if (!timeout)
        timeout = client_timeout(client);
    int64_t deadline = deadline_after(timeout);
    if (http_stream_open(&stream, client, request, error) < 0)
        return -1;
    int event = HTTP_DATA;
    while (event == HTTP_DATA)
        event = http_stream_wait(&stream, NULL, 0, deadline, error);
    if (event == HTTP_DEADLINE)
        return cordon_fail(error, CORDON_E_LOST, 0, "%s did not answer within %g s", client->name,
                           (double)timeout / 1000);
    if (event < 0)
        return -1;
    *reply = stream.reply;
    stream.reply = (HttpReply){0};
    return 0;
}

int http_stream_connect(HttpStream *stream, HttpClient *client, SandboxError *error)
{
    if (begin(stream, client, "", error) < 0)
        return -1;
    GUARD_PIPES;
    CURL *easy = stream->link->easy;
    curl_socket_t fd = CURL_SOCKET_BAD;
    curl.easy_setopt(easy, CURLOPT_CONNECT_ONLY, 1L);
    curl.easy_setopt(easy, CURLOPT_HTTPPROXYTUNNEL, 1L);
    curl.easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    CURLcode code = curl.easy_perform(easy);
    if (code == CURLE_OK)
        code = curl.easy_getinfo(easy, CURLINFO_ACTIVESOCKET, &fd);
    if (code != CURLE_OK || fd < 0)
        return explain(stream, code, error);
    return fd;
}

static ssize_t moved_or_cause(CURLcode code, size_t moved)
{
    if (code == CURLE_OK)
        return (ssize_t)moved;
    errno = code == CURLE_AGAIN ? EAGAIN : ECONNRESET;
    return -1;
}

ssize_t http_stream_send(HttpStream *stream, const void *data, size_t size)
{
    size_t moved = 0;
    CURLcode code = curl.easy_send(stream->link->easy, data, size, &moved);
    return moved_or_cause(code, moved);
}

ssize_t http_stream_receive(HttpStream *stream, void *data, size_t size)
{
    size_t moved = 0;
    CURLcode code = curl.easy_recv(stream->link->easy, data, size, &moved);
    return moved_or_cause(code, moved);
}
