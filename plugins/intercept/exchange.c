/* The host's side of one request. All that comes back is scrubbed before the client is sent any of it. */
#include "base/io.h"
#include "base/text.h"
#include "intercept/frames.h"
#include "intercept/login.h"
#include "intercept/session.h"

#include <sys/file.h>
#include <sys/param.h>

enum { BATCH = 128 << 10, MOST_HEAD = 64 << 10, MOST_EARLY = 8 << 20, CONNECT_SECONDS = 30, LONGEST_WAIT_MS = 1000 };
enum { LONGEST_TOKEN_MESSAGE = 256 << 10, TOKEN_SECONDS = 60 };

/* They speak of one hop, or would lead the client around this one. */
static const char *const not_passed[] = {"Connection", "Keep-Alive",        "Trailer",        "Upgrade",
                                         "Alt-Svc",    "Transfer-Encoding", "Content-Length", NULL};

typedef struct Exchange {
    Session *session;
    Request *request;
    const Plan *plan;
    struct curl_slist *lines, *route;
    Frames frames;      /* whose scrubber serves a plain body too */
    SandboxError fault; /* why the transfer was stopped on this side */
    char cause[CURL_ERROR_SIZE];

    /* With a token endpoint, each body is held whole, to be rewritten. */
    Buffer token_request, token_answer;
    size_t token_sent;

    long status; /* 0 until the final head is whole */
    Headers headers;
    size_t head_size;
    bool encoded, websocket; /* as the head says */
    bool begun;              /* the client has been sent the head */
    bool declined;           /* the host will not take a WebSocket */
    bool paused;             /* libcurl has stopped asking for a WebSocket's input */
} Exchange;

static bool scrubs(const Exchange *exchange)
{
    return session_scrubs(exchange->session);
}

static bool upgraded(const Exchange *exchange)
{
    return exchange->status == MHD_HTTP_SWITCHING_PROTOCOLS;
}

static int stop(Exchange *exchange, const char *reason)
{
    return cordon_fail(&exchange->fault, CORDON_E_IO, 0, "%s", reason);
}

/* The length that the client is promised, where the body is still to come. */
static int64_t promised_length(const Exchange *exchange)
{
    curl_off_t length = UNKNOWN_LENGTH;
    bool head = text_equal(exchange->request->method, "HEAD");
    if (!exchange->encoded && (head || !exchange->session->job->secrets->resizes))
        curl_easy_getinfo(exchange->session->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    return length;
}

/* Sends the client all that has come for it. */
static int deliver(Exchange *exchange)
{
    Session *session = exchange->session;
    Request *request = exchange->request;
    Buffer *body = &request->download.buffer;
    if (body->failed || request->arena.failed)
        return stop(exchange, "out of memory");
    /* The head of an encoded body waits, so that a coding which cannot be read is still told as an error. */
    if (!exchange->status || (!body->size && (exchange->begun || exchange->encoded)))
        return 0;
    /* libmicrohttpd cannot answer while a request is still coming. */
    if (!request->received && body->size >= MOST_EARLY)
        return stop(exchange, "the host answers at length before the request has ended");
    if (!request->received)
        return 0;
    bool first = !exchange->begun;
    exchange->begun = true;
    if (upgraded(exchange)) {
        size_t size = body->size;
        body->size = 0;
        return client_send(session, body->data, size);
    }
    if (first && client_respond(session, request, (int)exchange->status, &exchange->headers, promised_length(exchange)))
        return -1;
    return client_flush(session, request);
}

static int take_header(Exchange *exchange, const char *line, size_t size)
{
    Arena *arena = &exchange->request->arena;
    AUTO_BUFFER Buffer clean = {0};
    scrub_all(&exchange->plan->conceal, line, size, &clean);
    if (clean.failed) {
        arena->failed = true;
        return 0;
    }
    char *colon = strchr(clean.data, ':');
    if (!colon)
        return 0;
    for (char *at = colon; (at = strpbrk(at, "\t\r\n"));)
        *at = ' ';
    const char *start = colon + 1 + strspn(colon + 1, " ");
    const char *end = start + strlen(start);
    while (end > start && end[-1] == ' ')
        end--;
    Header header = {arena_bytes(arena, clean.data, (size_t)(colon - clean.data)),
                     arena_bytes(arena, start, (size_t)(end - start))};
    if (same_word(header.name, "Transfer-Encoding") && !same_word(header.value, "chunked"))
        return stop(exchange, "the host uses a Transfer-Encoding other than chunked");
    exchange->websocket |= same_word(header.name, "Upgrade") && same_word(header.value, "websocket");
    if (scrubs(exchange) && same_word(header.name, "Content-Encoding"))
        exchange->encoded |= !same_word(header.value, "identity");
    else if (!among_words(header.name, not_passed))
        LIST_ADD(arena, &exchange->headers, header);
    return 0;
}

static int end_head(Exchange *exchange)
{
    long status = 0;
    curl_easy_getinfo(exchange->session->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status < MHD_HTTP_OK && status != MHD_HTTP_SWITCHING_PROTOCOLS) {
        exchange->headers = (Headers){0};
        return 0;
    }
    exchange->status = status;
    if (!upgraded(exchange))
        return 0;
    if (!exchange->plan->websocket || !exchange->websocket)
        return stop(exchange, "the host switched to a protocol that was not asked for");
    Buffer *out = &exchange->request->download.buffer;
    buffer_add_text(out, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n");
    for (size_t i = 0; i < exchange->headers.count; i++)
        buffer_format(out, "%s: %s\r\n", exchange->headers.items[i].name, exchange->headers.items[i].value);
    buffer_add_text(out, "\r\n");
    return 0;
}

/* Trailers come here too, and are dropped. */
static size_t on_head(char *line, size_t one, size_t size, void *context)
{
    (void)one;
    Exchange *exchange = context;
    int status = 0;
    exchange->head_size += size;
    if (exchange->head_size > MOST_HEAD)
        status = stop(exchange, "the host's headers are over 64 KiB");
    else if (!exchange->status && (*line == '\r' || *line == '\n'))
        status = end_head(exchange);
    else if (!exchange->status && !(size > 5 && memcmp(line, "HTTP/", 5) == 0))
        status = take_header(exchange, line, size);
    if (status < 0)
        return 0;
    return size;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    Exchange *exchange = context;
    Buffer *out = &exchange->request->download.buffer;
    if (exchange->plan->login) {
        buffer_add(&exchange->token_answer, data, size);
        return exchange->token_answer.size > LONGEST_TOKEN_MESSAGE ? 0 : size;
    }
    if (!upgraded(exchange) || !scrubs(exchange))
        scrub_add(&exchange->frames.scrubber, data, size, false, out);
    else if (frames_add(&exchange->frames, data, size, out) < 0)
        return 0;
    if (out->size >= BATCH && deliver(exchange) < 0)
        return 0;
    return size;
}

/* To libcurl, what a WebSocket's client sends is the request's body, with no framing and no known end. */
static size_t on_upload(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    Exchange *exchange = context;
    if (exchange->plan->login) {
        size = MIN(size, exchange->token_request.size - exchange->token_sent);
        memcpy(data, buffer_text(&exchange->token_request) + exchange->token_sent, size);
        exchange->token_sent += size;
        return size;
    }
    if (!exchange->plan->websocket) {
        ssize_t got = client_read(exchange->session, exchange->request, data, size);
        if (got < 0)
            return CURL_READFUNC_ABORT;
        return (size_t)got;
    }
    if (exchange->declined)
        return 0;
    if (upgraded(exchange)) {
        ssize_t got = client_receive(exchange->session, data, size);
        if (got > 0)
            return (size_t)got;
        if (got == 0 || errno != EAGAIN) {
            exchange->paused = false;
            return CURL_READFUNC_ABORT;
        }
    }
    exchange->paused = true;
    return CURL_READFUNC_PAUSE;
}

static curl_socket_t on_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose, (void)address;
    Exchange *exchange = context;
    const SandboxInterception *connection = exchange->session->job->connection;
    return connection->connect(connection->context, &exchange->fault);
}

static int on_socket_options(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context, (void)fd, (void)purpose;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

static bool append(struct curl_slist **list, const char *text)
{
    struct curl_slist *longer = curl_slist_append(*list, text);
    if (longer)
        *list = longer;
    return longer;
}

#define SET(option, value) (curl_easy_setopt(exchange->session->easy, CURLOPT_##option, value) == CURLE_OK)

/* The caller makes the connection, so libcurl is given an address that it need not look up, and never dials. */
static bool set_connection(Exchange *exchange)
{
    const HttpJob *job = exchange->session->job;
    const char *host = exchange->plan->host;
    const char *scheme = job->certificate ? "https" : "http";
    const char *url = arena_format(&exchange->request->arena, strchr(host, ':') ? "%s://[%s]:%u/" : "%s://%s:%u/",
                                   scheme, host, (unsigned)job->connection->port);
    if (!append(&exchange->route, "::127.0.0.1:"))
        return false;
    return SET(URL, url) && SET(CONNECT_TO, exchange->route) && SET(PROXY, "") && SET(OPENSOCKETFUNCTION, on_socket) &&
           SET(OPENSOCKETDATA, exchange) && SET(SOCKOPTFUNCTION, on_socket_options) &&
           SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS) && SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           SET(NOSIGNAL, 1L) && SET(ERRORBUFFER, exchange->cause);
}

static bool set_roots(Exchange *exchange)
{
    const Trust *trust = exchange->session->job->trust;
    if (trust->directory && !SET(CAPATH, trust->directory))
        return false;
    if (!SET(CAINFO, (char *)NULL))
        return false;
    if (!trust->roots.size)
        return true;
#if TRUST_NEEDS_FILE
    return SET(CAINFO, trust->file);
#else
    struct curl_blob roots = {trust->roots.data, trust->roots.size, CURL_BLOB_NOCOPY};
    return SET(CAINFO_BLOB, &roots);
#endif
}

static bool set_request(Exchange *exchange)
{
    const Plan *plan = exchange->plan;
    const char *method = exchange->request->method;
    EACH_STRING(line, plan->lines.items)
        if (!append(&exchange->lines, *line))
            return false;
    if ((plan->has_body || plan->websocket) &&
        !(SET(UPLOAD, 1L) && SET(INFILESIZE_LARGE, (curl_off_t)(plan->websocket ? UNKNOWN_LENGTH : plan->length))))
        return false;
    if (text_equal(method, "HEAD") && !SET(NOBODY, 1L))
        return false;
    if (plan->login && !SET(TIMEOUT, (long)TOKEN_SECONDS))
        return false;
    /* An empty ACCEPT_ENCODING decodes all that libcurl can, and fails on the rest. */
    if (scrubs(exchange) && !SET(ACCEPT_ENCODING, ""))
        return false;
    return SET(CUSTOMREQUEST, method) && SET(REQUEST_TARGET, plan->target) && SET(HTTPHEADER, exchange->lines) &&
           SET(READFUNCTION, on_upload) && SET(READDATA, exchange) && SET(HEADERFUNCTION, on_head) &&
           SET(HEADERDATA, exchange) && SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, exchange) &&
           SET(FORBID_REUSE, (long)plan->websocket) && SET(BUFFERSIZE, (long)BATCH);
}

static int on_watch(CURL *easy, curl_socket_t fd, int what, void *context, void *mark)
{
    (void)easy, (void)mark;
    struct pollfd *upstream = context;
    int events = (what & CURL_POLL_IN ? POLLIN : 0) | (what & CURL_POLL_OUT ? POLLOUT : 0);
    if (what != CURL_POLL_REMOVE)
        *upstream = (struct pollfd){fd, (short)events, 0};
    else if (fd == upstream->fd)
        *upstream = (struct pollfd){-1, 0, 0};
    return 0;
}

/* Waits for the host, or for a WebSocket's input. A client that has only stopped sending still gets its answer. */
static int wait_for_more(Exchange *exchange)
{
    Session *session = exchange->session;
    /* When the host has closed, libcurl still waits for the end of a WebSocket's input. */
    bool closed = exchange->paused && !(session->upstream.events & POLLIN);
    exchange->declined = !upgraded(exchange) && (exchange->status || closed);
    bool listens = exchange->paused && upgraded(exchange);
    bool resumes = exchange->paused && exchange->declined;
    struct pollfd watched[] = {{(int)session->job->connection->client_fd, listens ? POLLIN : 0, 0}, session->upstream};
    long timeout = -1;
    /* The old refresh token is spent, so the new one must be kept even if the client has gone. */
    if (exchange->plan->login)
        watched[0].fd = -1;
    if (listens && closed)
        return -1;
    curl_multi_timeout(session->multi, &timeout);
    if (resumes)
        timeout = 0;
    else if (timeout < 0 || timeout > LONGEST_WAIT_MS)
        timeout = LONGEST_WAIT_MS;
    if (RETRY(poll(watched, COUNT(watched), (int)timeout)) < 0)
        return -1;
    /* An event that was not asked for means that the client has gone. */
    if (watched[0].revents && !listens)
        return -1;
    session->upstream.revents = watched[1].revents;
    if (!resumes && !watched[0].revents)
        return 0;
    exchange->paused = false;
    if (curl_easy_pause(session->easy, CURLPAUSE_CONT) != CURLE_OK)
        return -1;
    return 0;
}

static CURLcode transfer(Exchange *exchange)
{
    CURLM *multi = exchange->session->multi;
    struct pollfd *upstream = &exchange->session->upstream;
    *upstream = (struct pollfd){-1, 0, 0};
    if (!set_connection(exchange) || !set_roots(exchange) || !set_request(exchange))
        return CURLE_FAILED_INIT;
    if (curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_watch) ||
        curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, upstream) ||
        curl_multi_add_handle(multi, exchange->session->easy))
        return CURLE_FAILED_INIT;
    for (;;) {
        int count;
        curl_socket_t ready = upstream->revents ? upstream->fd : CURL_SOCKET_TIMEOUT;
        if (curl_multi_socket_action(multi, ready, 0, &count) != CURLM_OK)
            break;
        const CURLMsg *end = curl_multi_info_read(multi, &count);
        if (end)
            return end->data.result;
        if ((!exchange->plan->login && deliver(exchange) < 0) || wait_for_more(exchange) < 0)
            break;
    }
    return CURLE_ABORTED_BY_CALLBACK;
}

static void explain(Exchange *exchange, CURLcode code)
{
    const SandboxInterception *connection = exchange->session->job->connection;
    const char *cause = curl_easy_strerror(code);
    if (exchange->fault.code)
        cause = exchange->fault.message;
    else if (*exchange->cause)
        cause = exchange->cause;
    AUTO_BUFFER Buffer message = {0};
    scrub_all(&exchange->plan->conceal, cause, strlen(cause), &message);
    if (code == CURLE_PEER_FAILED_VERIFICATION) {
        buffer_add_text(&message, "; if the host has an authority of its own, name it in network.ca_file");
        connection->refused(connection->context, buffer_text(&message));
    }
    int status = exchange->fault.code == CORDON_E_DENIED ? MHD_HTTP_FORBIDDEN : MHD_HTTP_BAD_GATEWAY;
    client_explain(exchange->session, exchange->request, status, buffer_text(&message));
}

/* After a failure, the bytes held back are dropped, and the client sees that the body was cut short. */
static void conclude(Exchange *exchange, CURLcode code)
{
    Request *request = exchange->request;
    Buffer *body = &request->download.buffer;
    if (code == CURLE_OK && !upgraded(exchange))
        scrub_add(&exchange->frames.scrubber, "", 0, true, body);
    /* Or what is left of the body would be sent as all of it. */
    if (code == CURLE_OK && body->failed)
        code = CURLE_OUT_OF_MEMORY;
    if (upgraded(exchange) && !exchange->fault.code) {
        deliver(exchange);
    } else if (!exchange->begun && (code != CURLE_OK || !exchange->status || request->arena.failed)) {
        explain(exchange, code);
    } else if (code != CURLE_OK) {
        request->ending = request->suspended ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
    } else {
        bool bodiless = text_equal(request->method, "HEAD") || exchange->status == MHD_HTTP_NOT_MODIFIED;
        int64_t length = (int64_t)body->size;
        if (bodiless)
            length = promised_length(exchange);
        if (exchange->begun ||
            client_respond(exchange->session, request, (int)exchange->status, &exchange->headers, length) == 0)
            request->ending = MHD_CONTENT_READER_END_OF_STREAM;
    }
}

static int read_token_request(Exchange *exchange)
{
    Buffer *body = &exchange->token_request;
    for (;;) {
        char *room = buffer_reserve(body, BATCH);
        ssize_t got = room ? client_read(exchange->session, exchange->request, room, BATCH) : -1;
        if (got < 0 || body->size > LONGEST_TOKEN_MESSAGE)
            return stop(exchange, "a request for tokens must arrive whole, and hold at most 256 KiB");
        buffer_commit(body, (size_t)got);
        if (got == 0)
            return 0;
    }
}

static CURLcode transfer_under_lock(Exchange *exchange, Plan *plan)
{
    Arena *arena = &exchange->request->arena;
    LoginUse use = login_use(arena, plan->login, &exchange->token_request);
    login_fill_request(arena, plan->login, &exchange->token_request);
    login_conceal(arena, plan->login, &plan->conceal);
    plan->length = (int64_t)exchange->token_request.size;
    if (arena->failed || exchange->token_request.failed)
        return CURLE_OUT_OF_MEMORY;
    CURLcode code = transfer(exchange);
    Buffer *answer = &exchange->token_answer;
    if (code != CURLE_OK || answer->failed)
        return code != CURLE_OK ? code : CURLE_OUT_OF_MEMORY;
    if (login_take_tokens(plan->login, use, answer, &exchange->fault) < 0)
        return CURLE_WRITE_ERROR;
    scrub_all(&plan->conceal, buffer_text(answer), answer->size, &exchange->request->download.buffer);
    return CURLE_OK;
}

static CURLcode transfer_tokens(Exchange *exchange, Plan *plan)
{
    if (read_token_request(exchange) < 0)
        return CURLE_READ_ERROR;
    AUTO_FD int lock = login_lock(plan->login, &exchange->fault);
    if (lock < 0)
        return CURLE_FAILED_INIT;
    CURLcode code = transfer_under_lock(exchange, plan);
    flock(lock, LOCK_UN); /* a child that was forked meanwhile has the descriptor too */
    return code;
}

void exchange_run(Session *session, Request *request, Plan *plan)
{
    Exchange exchange = {.session = session, .request = request, .plan = plan, .frames = {{&plan->conceal}}};
    conclude(&exchange, plan->login ? transfer_tokens(&exchange, plan) : transfer(&exchange));
    buffer_free(&exchange.token_request);
    buffer_free(&exchange.token_answer);
    curl_multi_remove_handle(session->multi, session->easy);
    curl_easy_reset(session->easy);
    curl_slist_free_all(exchange.lines);
    curl_slist_free_all(exchange.route);
    frames_free(&exchange.frames);
}
