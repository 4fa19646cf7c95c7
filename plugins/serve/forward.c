/* Sends a request on with libcurl, and brings the reply back as it comes. See forward.h. */
#include "serve/forward.h"
#include "base/ascii.h"
#include "base/io.h"
#include "base/text.h"

#include <sys/param.h>

enum { MOST_HELD = 128 << 10, LARGEST_HEAD = 64 << 10 };

void forward_free(Forward *forward)
{
    if (forward->multi)
        curl_multi_remove_handle(forward->multi, forward->easy);
    curl_easy_cleanup(forward->easy);
    curl_multi_cleanup(forward->multi);
    curl_slist_free_all(forward->sent);
    close_fd(&forward->fd);
}

static void release(Call *call)
{
    forward_free(call->state);
}

Forward *forward_call(Call *call, int fd)
{
    Forward *forward = arena_alloc(&call->arena, sizeof *forward);
    if (!forward) {
        close_fd(&fd);
        return NULL;
    }
    *forward = (Forward){call, fd, call->method, call->target, NO_BODY, .file = -1, .out = &call->out};
    const char *upgrade = call_header(call, "Upgrade");
    /* libcurl would take an upgrade to HTTP/2 for its own. */
    forward->upgrade = upgrade && !ascii_find(upgrade, "h2c");
    call->state = forward;
    call->release = release;
    return forward;
}

static bool has_name(const char *line, const char *name)
{
    size_t size = strcspn(line, ":");
    return strlen(name) == size && ascii_compare_n(line, name, size) == 0;
}

/* For a line that has a colon. */
static const char *value_of(Arena *arena, const char *line)
{
    const char *value = strchr(line, ':') + 1;
    value += strspn(value, " \t");
    return arena_bytes(arena, value, strcspn(value, "\r\n"));
}

/* These describe one connection, and not the message. */
static bool is_hop(const char *line, bool upgrade)
{
    static const char *const names[] = {"Connection", "Keep-Alive", "Transfer-Encoding", "Content-Length", "TE",
                                        "Trailer",    "Expect",     "Proxy-Connection"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (has_name(line, names[i]))
            return true;
    return !upgrade && has_name(line, "Upgrade");
}

void forward_add_header(Forward *forward, const char *line)
{
    struct curl_slist *longer = curl_slist_append(forward->sent, line);
    if (longer)
        forward->sent = longer;
    else
        forward->call->arena.failed = true;
}

void forward_pass_header(Forward *forward, const char *name, const char *value)
{
    if (is_hop(name, forward->upgrade))
        return;
    if (value && *value)
        forward_add_header(forward, arena_format(&forward->call->arena, "%s: %s", name, value));
    else
        forward_add_header(forward, arena_format(&forward->call->arena, "%s;", name));
}

/* libcurl gets a copy of the one connection, and so can dial nothing itself. */
static curl_socket_t give_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose, (void)address;
    Forward *forward = context;
    if (forward->dialled)
        return CURL_SOCKET_BAD;
    forward->dialled = true;
    return fcntl(forward->fd, F_DUPFD_CLOEXEC, 0);
}

static int already_connected(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context, (void)fd, (void)purpose;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

static size_t take_header(char *data, size_t one, size_t size, void *context)
{
    Forward *forward = context;
    long status = 0;
    curl_easy_getinfo(forward->easy, CURLINFO_RESPONSE_CODE, &status);
    const char *line = arena_bytes(&forward->call->arena, data, one * size);
    if (!forward->status && (status >= 200 || (status == 101 && forward->upgrade))) {
        if (size <= 2)
            forward->status = status;
        else if (!text_after(line, "HTTP/"))
            strings_add(&forward->call->arena, &forward->received, line);
    }
    forward->head_size += size;
    if (forward->head_size > LARGEST_HEAD)
        return 0;
    return size;
}

static size_t take_body(char *data, size_t one, size_t size, void *context)
{
    Forward *forward = context;
    Buffer *out = forward->out;
    /* What follows an upgrade cannot wait in libcurl, which is about to lose the connection. */
    forward->paused = forward->status != 101 && out->size >= MOST_HELD;
    if (forward->paused)
        return CURL_WRITEFUNC_PAUSE;
    buffer_add(out, data, one * size);
    bool fits = forward->status != 101 || call_fits(forward->call, out->size);
    return out->failed || !fits ? 0 : size;
}

static size_t give_fed_body(Forward *forward, char *data, size_t room)
{
    size_t size = MIN(room, forward->unsent_size);
    forward->moved |= size || !forward->wants_body;
    forward->wants_body = true;
    if (!size)
        return forward->has_whole_body ? 0 : CURL_READFUNC_PAUSE;
    memcpy(data, forward->unsent, size);
    forward->unsent += size;
    forward->unsent_size -= size;
    return size;
}

static size_t give_body(char *data, size_t one, size_t size, void *context)
{
    Forward *forward = context;
    if (forward->file < 0)
        return give_fed_body(forward, data, one * size);
    forward->wants_body = true;
    ssize_t got = RETRY(read(forward->file, data, one * size));
    if (got < 0)
        return CURL_READFUNC_ABORT;
    return (size_t)got;
}

/* Moves what can be moved, or waits a tick. */
static void advance(Forward *forward)
{
    int running = 0;
    int left;
    long status = forward->status;
    forward->moved = false;
    forward->outcome = curl_multi_perform(forward->multi, &running) ? CURLE_OUT_OF_MEMORY : CURLE_OK;
    const CURLMsg *message = running ? NULL : curl_multi_info_read(forward->multi, &left);
    if (message)
        forward->outcome = message->data.result;
    forward->done = !running;
    if (running && !forward->moved && !forward->out->size && status == forward->status)
        curl_multi_poll(forward->multi, NULL, 0, TICK_MS, NULL);
}

static bool has_box_ended(const Call *call)
{
    return call->box && call->box->ended;
}

/* Whether the reply's head is still to come, and is still wanted. */
static bool is_waiting(const Forward *forward)
{
    return !forward->status && !forward->done && !has_box_ended(forward->call) && !call_abandoned(forward->call);
}

int forward_begin(Forward *forward)
{
    Call *call = forward->call;
    CURL *easy = curl_easy_init();
    forward->easy = easy;
    forward->multi = curl_multi_init();
    if (!forward->multi || !easy)
        return -1;
    forward_add_header(forward, forward->upgrade ? "Connection: Upgrade" : "Connection: close");
    forward_add_header(forward, forward->asks_first ? "Expect: 100-continue" : "Expect:");
    if (!call_header(call, "Accept"))
        forward_add_header(forward, "Accept:");
    if (!call_header(call, "X-Forwarded-Proto"))
        forward_add_header(forward, call->server->certificate ? "X-Forwarded-Proto: https" : "X-Forwarded-Proto: http");
    if (forward->file >= 0)
        lseek(forward->file, 0, SEEK_SET);
    if (forward->size != NO_BODY) {
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)forward->size);
    }
    if (text_equal(forward->method, "HEAD"))
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)MOST_HELD / 2);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, forward->sent);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, give_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, forward);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, already_connected);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, forward);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, forward);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, give_body);
    curl_easy_setopt(easy, CURLOPT_READDATA, forward);
    /* TLS goes only to a sandbox's own port, whose certificate proves nothing more than the connection does. */
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    const char *url = forward->is_secure ? "https://127.0.0.1/" : "http://127.0.0.1/";
    if (call->port)
        curl_easy_setopt(easy, CURLOPT_PORT, (long)call->port);
    bool failed = curl_easy_setopt(easy, CURLOPT_URL, url) || curl_easy_setopt(easy, CURLOPT_PROXY, "") ||
                  curl_easy_setopt(easy, CURLOPT_REQUEST_TARGET, forward->target) ||
                  curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, forward->method) || call->arena.failed ||
                  curl_multi_add_handle(forward->multi, easy);
    if (failed)
        return -1;
    while (forward->asks_first && !forward->wants_body && is_waiting(forward))
        advance(forward);
    return 0;
}

void forward_feed(Forward *forward, const char *data, size_t size)
{
    forward->unsent = data;
    forward->unsent_size = size;
    if (forward->wants_body && !forward->done)
        curl_easy_pause(forward->easy, CURLPAUSE_CONT);
    while (forward->unsent_size && is_waiting(forward))
        advance(forward);
    /* With a part missing, nothing more may go. */
    if (forward->unsent_size && !forward->status)
        forward->done = true;
    forward->unsent_size = 0;
}

bool forward_await(Forward *forward)
{
    forward->has_whole_body = true;
    if (forward->wants_body && !forward->done)
        curl_easy_pause(forward->easy, CURLPAUSE_CONT);
    while (is_waiting(forward))
        advance(forward);
    return forward->status && forward->status <= 599;
}

Flow forward_receive(Forward *forward)
{
    if (forward->paused && curl_easy_pause(forward->easy, CURLPAUSE_CONT))
        return FLOW_DROP;
    if (!forward->done)
        advance(forward);
    if (forward->done && forward->outcome == CURLE_OK)
        return FLOW_END;
    if (forward->done || has_box_ended(forward->call))
        return FLOW_DROP;
    return FLOW_MORE;
}

static Flow produce_body(Call *call, Buffer *out)
{
    (void)out;
    return forward_receive(call->state);
}

const char *forward_header(const Forward *forward, const char *name)
{
    EACH_STRING(line, forward->received.items)
        if (strchr(*line, ':') && has_name(*line, name))
            return value_of(&forward->call->arena, *line);
    return NULL;
}

void forward_reply(Forward *forward)
{
    Call *call = forward->call;
    curl_off_t size = -1;
    curl_easy_getinfo(forward->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
    if (forward->status == 101)
        reply_tunnel(call, &forward->fd);
    else if (forward->status == 204 || forward->status == 304)
        reply_empty(call, (unsigned)forward->status);
    else
        reply_stream(call, (unsigned)forward->status, NULL, size < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)size, produce_body);
    /* libmicrohttpd would send a last chunk even in answer to HEAD. */
    if (call->response && size < 0 && text_equal(call->method, "HEAD"))
        MHD_set_response_options(call->response, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
    EACH_STRING(line, forward->received.items) {
        if (!strchr(*line, ':') || is_hop(*line, forward->status == 101))
            continue;
        reply_header(call, arena_bytes(&call->arena, *line, strcspn(*line, ":")), value_of(&call->arena, *line));
    }
}
