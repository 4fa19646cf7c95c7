/* An exec over WebSocket. libcurl cannot hand over a connection after a request, so that request is written here. */
#include "kubernetes/exec.h"
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"

#include <sys/param.h>
#include <sys/socket.h>

/* Version 5 only adds a way to close the input, which is not used. Clusters before 1.30 have version 4 alone. */
#define PROTOCOLS "v5.channel.k8s.io, v4.channel.k8s.io"

enum { KEY_SIZE = 16, LARGEST_HEAD = 1 << 16, SWITCHING = 101, BODY_MS = 1000 };

static int write_request(Buffer *request, const Cluster *cluster, const char *pod, const char *container,
                         const char *const *argv, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    unsigned char key[KEY_SIZE];
    if (system_random(key, sizeof key) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a WebSocket's key");
    buffer_format(request, "GET %s%s?stdin=true&stdout=true&stderr=true&container=%s", cluster->prefix,
                  api_pods(&arena, cluster, "/%s/exec", pod), container);
    EACH_STRING(word, argv)
        buffer_format(request, "&command=%s", http_escape(&arena, *word));
    buffer_add_text(request, " HTTP/1.1\r\n");
    EACH_STRING(header, cluster->headers.items)
        buffer_format(request, "%s\r\n", *header);
    buffer_add_text(request, "User-Agent: cordon/" PACKAGE_VERSION "\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                             "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: " PROTOCOLS "\r\n"
                             "Sec-WebSocket-Key: ");
    text_add_base64(request, key, sizeof key);
    buffer_add_text(request, "\r\n\r\n");
    if (arena_check(&arena, error) < 0)
        return -1;
    return buffer_check(request, error);
}

/* After a send or a receive that moved nothing: waits until it is worth repeating. */
static int await_turn(const Exec *exec, ssize_t moved, short events, int64_t deadline, SandboxError *error)
{
    const HttpClient *http = exec->connection.client;
    if (moved == 0 || errno != EAGAIN)
        return cordon_fail(error, CORDON_E_LOST, 0, "%s closed the connection", http->name);
    if (io_wait(exec->fd, events, deadline) <= 0)
        return cordon_fail(error, CORDON_E_LOST, 0, "%s did not answer within %g s", http->name,
                           (double)http->timeout_ms / 1000);
    return 0;
}

static int send_request(Exec *exec, const Buffer *request, int64_t deadline, SandboxError *error)
{
    size_t done = 0;
    while (done < request->size) {
        ssize_t sent = http_stream_send(&exec->connection, request->data + done, request->size - done);
        if (sent > 0)
            done += (size_t)sent;
        else if (await_turn(exec, sent, POLLOUT, deadline, error) < 0)
            return -1;
    }
    return 0;
}

/* A byte at a time, so that the frames which follow stay unread. */
static int receive_until(Exec *exec, Buffer *text, const char *end, int64_t deadline, SandboxError *error)
{
    size_t end_size = strlen(end);
    while (text->size < end_size || !text_equal(text->data + text->size - end_size, end)) {
        char byte;
        ssize_t got = http_stream_receive(&exec->connection, &byte, 1);
        if (got > 0)
            buffer_add(text, &byte, 1);
        else if (await_turn(exec, got, POLLIN, deadline, error) < 0)
            return -1;
        if (text->failed || text->size > LARGEST_HEAD)
            return cordon_fail(error, CORDON_E_LIMIT, 0, "%s sent too large a reply", exec->connection.client->name);
    }
    return 0;
}

static int receive_answer(Exec *exec, const Cluster *cluster, int64_t deadline, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_REPLY HttpReply reply = {0};
    if (receive_until(exec, &reply.headers, "\r\n\r\n", deadline, error) < 0)
        return -1;
    reply.status = (long)text_number_after(reply.headers.data, " ");
    if (reply.status != SWITCHING) {
        /* The server's reason is one line. In a chunked body, a line with its size comes first. */
        AUTO_BUFFER Buffer size_line = {0};
        if (http_header(&arena, &reply, "Transfer-Encoding"))
            receive_until(exec, &size_line, "\n", deadline_after(BODY_MS), NULL);
        receive_until(exec, &reply.body, "\n", deadline_after(BODY_MS), NULL);
        return api_fail(cluster, &reply, error);
    }
    const char *protocol = text_or(http_header(&arena, &reply, "Sec-WebSocket-Protocol"), "");
    if (!text_equal(protocol, "v5.channel.k8s.io") && !text_equal(protocol, "v4.channel.k8s.io"))
        return cordon_fail(error, CORDON_E_SETUP, 0, "%s speaks neither of " PROTOCOLS, cluster->http.name);
    return 0;
}

int exec_open(Exec *exec, Cluster *cluster, const char *pod, const char *container, const char *const *argv,
              SandboxError *error)
{
    GUARD_PIPES;
    AUTO_BUFFER Buffer request = {0};
    exec->fd = -1;
    if (write_request(&request, cluster, pod, container, argv, error) < 0)
        return -1;
    exec->client = api_side_client(cluster);
    exec->fd = http_stream_connect(&exec->connection, &exec->client, error);
    int64_t deadline = deadline_after(cluster->http.timeout_ms);
    if (exec->fd < 0 || send_request(exec, &request, deadline, error) < 0)
        return -1;
    return receive_answer(exec, cluster, deadline, error);
}

static int flush(Exec *exec)
{
    while (exec->frame_sent < exec->frame_size) {
        ssize_t sent =
            http_stream_send(&exec->connection, exec->frame + exec->frame_sent, exec->frame_size - exec->frame_sent);
        if (sent < 0)
            return -1;
        exec->frame_sent += (size_t)sent;
    }
    exec->frame_size = 0;
    exec->frame_sent = 0;
    return 0;
}

/* Sends what is left of the last frame, and then a pong if one is owed. */
static int catch_up(Exec *exec)
{
    unsigned char mask[WEBSOCKET_MASK_SIZE];
    if (flush(exec) < 0)
        return -1;
    if (!exec->reader.owes_pong)
        return 0;
    if (system_random(mask, sizeof mask) < 0)
        return -1;
    exec->frame_size = websocket_write_pong(exec->frame, &exec->reader, mask);
    return flush(exec);
}

ssize_t exec_send(Exec *exec, const void *data, size_t size)
{
    GUARD_PIPES;
    if (!exec->input_size) {
        unsigned char mask[WEBSOCKET_MASK_SIZE];
        if (catch_up(exec) < 0 || system_random(mask, sizeof mask) < 0)
            return -1;
        exec->input_size = MIN(size, WEBSOCKET_LARGEST_SENT);
        exec->frame_size = websocket_write_input(exec->frame, data, exec->input_size, mask);
    }
    /* The bytes count as sent only with the end of their frame, so that the caller keeps polling until then. */
    if (flush(exec) < 0)
        return -1;
    size_t sent = exec->input_size;
    exec->input_size = 0;
    return (ssize_t)sent;
}

ssize_t exec_receive(Exec *exec, void *data, size_t size)
{
    GUARD_PIPES;
    while (!exec->reader.ended) {
        ssize_t got = http_stream_receive(&exec->connection, data, size);
        if (got <= 0)
            return got;
        size_t kept = websocket_read(&exec->reader, data, (size_t)got);
        /* With a send under way, the next one takes the pong along. */
        if (exec->reader.owes_pong && !exec->input_size)
            catch_up(exec);
        if (kept)
            return (ssize_t)kept;
    }
    return 0;
}

void exec_close(Exec *exec)
{
    /* A child that the host forked may hold a copy, so closing alone is not enough. */
    if (exec->connection.link && exec->fd >= 0)
        shutdown(exec->fd, SHUT_RDWR);
    http_stream_close(&exec->connection);
}
