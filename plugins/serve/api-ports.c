/* Published ports: each request goes on to the server inside, over a socket made in the sandbox's own network. */
#include "base/ascii.h"
#include "base/io.h"
#include "base/text.h"
#include "common/inside.h"
#include "serve/http.h"

#include <curl/curl.h>

enum { MOST_HELD = 128 << 10, LARGEST_HEAD = 64 << 10 };

typedef struct Forward {
    Call *call;
    int fd;
    CURLM *multi;
    CURL *easy;
    struct curl_slist *sent;
    Strings received; /* header lines */
    size_t head_size;
    long status;             /* 0 until the head is whole */
    const char *masked_host; /* in place of the Host that came; or NULL */
    bool upgrade, is_secure, done, dialled, paused;
    CURLcode outcome;
} Forward;

static int dial(const SandboxFacts *facts, const char *address, uint32_t port)
{
    Endpoint endpoint;
    endpoint_parse(address, port, &endpoint);
    AUTO_FD int fd = inside_connect(facts, &endpoint);
    if (fd < 0 || io_wait(fd, POLLOUT, deadline_after(5000)) <= 0 || socket_error(fd))
        return -1;
    return take_fd(&fd);
}

static int connect_inside(Call *call)
{
    AUTO_VISIT Visit visit = {0};
    if (box_enter(call->box, &visit, NULL) < 0)
        return refuse_gone(call);
    const SandboxFacts *facts = cordon_facts(call->box->sandbox);
    if (!inside_is_reachable(facts))
        return refuse(call, 501, "the server's backend cannot reach a sandbox's ports");
    int fd = dial(facts, "127.0.0.1", call->port);
    if (fd < 0)
        fd = dial(facts, "::1", call->port);
    if (fd < 0)
        return refuse(call, 502, "The sandbox is running but port is not open: %u", call->port);
    return fd;
}

/* These describe one connection, and not the message. */
static bool is_hop(const char *line, bool upgrade)
{
    static const char *const names[] = {"Connection", "Keep-Alive", "Transfer-Encoding", "Content-Length", "TE",
                                        "Trailer",    "Expect",     "Proxy-Connection"};
    size_t size = strcspn(line, ":");
    for (size_t i = 0; i < COUNT(names); i++)
        if (strlen(names[i]) == size && ascii_compare_n(line, names[i], size) == 0)
            return true;
    return !upgrade && size == strlen("Upgrade") && ascii_compare_n(line, "Upgrade", size) == 0;
}

static void add_header(Forward *forward, const char *line)
{
    struct curl_slist *longer = curl_slist_append(forward->sent, line);
    if (longer)
        forward->sent = longer;
    else
        forward->call->arena.failed = true;
}

/* Code inside must not learn the key or a token, whichever header a client put them in. */
static enum MHD_Result pass_header(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    Forward *forward = context;
    Call *call = forward->call;
    if (!value)
        value = "";
    if (forward->masked_host && ascii_compare(name, "Host") == 0) {
        add_header(forward, arena_format(&call->arena, "X-Forwarded-Host: %s", value));
        value = forward->masked_host;
    }
    const char *bare = ascii_compare_n(value, "Bearer ", 7) == 0 ? value + 7 : value;
    if (!is_hop(name, forward->upgrade) && ascii_compare_n(name, "E2b-", 4) != 0 &&
        !tenant_of_key(call->server, bare) && !secret_equal(bare, call->box->token))
        add_header(forward, arena_format(&call->arena, *value ? "%s: %s" : "%s;%s", name, value));
    return MHD_YES;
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
    Buffer *out = &forward->call->out;
    /* What follows an upgrade cannot wait in libcurl, which is about to lose the connection. */
    forward->paused = forward->status != 101 && out->size >= MOST_HELD;
    if (forward->paused)
        return CURL_WRITEFUNC_PAUSE;
    buffer_add(out, data, one * size);
    bool fits = forward->status != 101 || call_fits(forward->call, out->size);
    return out->failed || !fits ? 0 : size;
}

static size_t give_body(char *data, size_t one, size_t size, void *context)
{
    ssize_t got = RETRY(read(((Forward *)context)->call->spool, data, one * size));
    if (got < 0)
        return CURL_READFUNC_ABORT;
    return (size_t)got;
}

static int begin(Forward *forward)
{
    Call *call = forward->call;
    CURL *easy = curl_easy_init();
    forward->easy = easy;
    forward->multi = curl_multi_init();
    if (!forward->multi || !easy)
        return -1;
    MHD_get_connection_values(call->connection, MHD_HEADER_KIND, pass_header, forward);
    add_header(forward, forward->upgrade ? "Connection: Upgrade" : "Connection: close");
    add_header(forward, "Expect:");
    if (!call_header(call, "Accept"))
        add_header(forward, "Accept:");
    if (!call_header(call, "X-Forwarded-Proto"))
        add_header(forward, call->server->certificate ? "X-Forwarded-Proto: https" : "X-Forwarded-Proto: http");
    if (call->size || call_header(call, "Content-Length")) {
        lseek(call->spool, 0, SEEK_SET);
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)call->size);
    }
    if (text_equal(call->method, "HEAD"))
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
    /* The connection is straight to the sandbox's own port, whose certificate proves nothing more. */
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    const char *url =
        arena_format(&call->arena, "%s://127.0.0.1:%u/", forward->is_secure ? "https" : "http", call->port);
    bool failed = curl_easy_setopt(easy, CURLOPT_URL, url) || curl_easy_setopt(easy, CURLOPT_PROXY, "") ||
                  curl_easy_setopt(easy, CURLOPT_REQUEST_TARGET, call->target) ||
                  curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call->method) || call->arena.failed ||
                  curl_multi_add_handle(forward->multi, easy);
    if (failed)
        return -1;
    return 0;
}

/* Moves what can be moved, or waits a tick. */
static void advance(Forward *forward)
{
    int running = 0;
    int left;
    long status = forward->status;
    forward->outcome = curl_multi_perform(forward->multi, &running) ? CURLE_OUT_OF_MEMORY : CURLE_OK;
    const CURLMsg *message = running ? NULL : curl_multi_info_read(forward->multi, &left);
    if (message)
        forward->outcome = message->data.result;
    forward->done = !running;
    if (running && !forward->call->out.size && status == forward->status)
        curl_multi_poll(forward->multi, NULL, 0, TICK_MS, NULL);
}

static Flow produce_body(Call *call, Buffer *out)
{
    (void)out;
    Forward *forward = call->state;
    if (forward->paused && curl_easy_pause(forward->easy, CURLPAUSE_CONT))
        return FLOW_DROP;
    if (!forward->done)
        advance(forward);
    if (forward->done && forward->outcome == CURLE_OK)
        return FLOW_END;
    if (forward->done || call->box->ended)
        return FLOW_DROP;
    return FLOW_MORE;
}

static void release_forward(Call *call)
{
    Forward *forward = call->state;
    if (forward->multi)
        curl_multi_remove_handle(forward->multi, forward->easy);
    curl_easy_cleanup(forward->easy);
    curl_multi_cleanup(forward->multi);
    curl_slist_free_all(forward->sent);
    close_fd(&forward->fd);
}

static void pass_reply(Call *call, Forward *forward)
{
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
        const char *value = strchr(*line, ':');
        if (!value || is_hop(*line, forward->status == 101))
            continue;
        const char *name = arena_bytes(&call->arena, *line, (size_t)(value - *line));
        value += 1 + strspn(value + 1, " \t");
        reply_header(call, name, arena_bytes(&call->arena, value, strcspn(value, "\r\n")));
    }
}

static void read_settings(Call *call, Forward *forward)
{
    static const char variable[] = "${PORT}";
    HOLD(&call->box->lock);
    const cJSON *network = json_member(call->box->request, "network");
    const cJSON *port;
    cJSON_ArrayForEach(port, json_member(network, "httpsPorts"))
        forward->is_secure |= port->valuedouble == call->port;
    const char *mask = json_text(network, "maskRequestHost");
    if (!mask)
        return;
    const char *at = strstr(mask, variable);
    if (at)
        forward->masked_host =
            arena_format(&call->arena, "%.*s%u%s", (int)(at - mask), mask, call->port, at + strlen(variable));
    else
        forward->masked_host = arena_text(&call->arena, mask);
}

static int forward_request(Call *call)
{
    Forward *forward = arena_alloc(&call->arena, sizeof *forward);
    if (!forward)
        return -1;
    const char *upgrade = call_header(call, "Upgrade");
    /* libcurl would take an upgrade to HTTP/2 for its own. */
    *forward = (Forward){call, connect_inside(call), .upgrade = upgrade && !ascii_find(upgrade, "h2c")};
    call->state = forward;
    call->release = release_forward;
    read_settings(call, forward);
    if (forward->is_secure && forward->upgrade)
        return refuse(call, 501, "a WebSocket cannot go to one of `httpsPorts`; serve it on a plain port");
    if (forward->fd < 0 || begin(forward) < 0)
        return -1;
    while (!forward->status && !forward->done && !call->box->ended && !call_abandoned(call))
        advance(forward);
    if (call->box->ended)
        return refuse_gone(call);
    if (!forward->status || forward->status > 599)
        return refuse(call, 502, "the server on port %u gave no HTTP reply: %s", call->port,
                      curl_easy_strerror(forward->outcome));
    pass_reply(call, forward);
    return 0;
}

const Route port_route = {NULL, "/**", forward_request, .body = BODY_UPLOAD};
