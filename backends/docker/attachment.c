/* A connection to the engine that carries a container's standard streams, in the engine's frames. libcurl cannot hand
 * over a connection after a request, so the request that opens it is written here. */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "docker/engine.h"

#include <sys/param.h>
#include <sys/socket.h>

enum { CHUNK = 1 << 17, FRAME_HEADER = 8, LARGEST_HEAD = 1 << 16 };

/* Adds to what is held. Returns as recv() does. */
static ssize_t fill(Attachment *attachment)
{
    Buffer *held = &attachment->held;
    if (attachment->used) {
        held->size -= attachment->used;
        memmove(held->data, held->data + attachment->used, held->size + 1);
    }
    attachment->used = 0;
    char *room = buffer_reserve(held, CHUNK);
    if (!room) {
        errno = ENOMEM;
        return -1;
    }
    ssize_t size = http_stream_receive(&attachment->stream, room, CHUNK);
    if (size > 0)
        buffer_commit(held, (size_t)size);
    return size;
}

/* Takes up to `most` bytes of this frame into `data`, and drops the rest of the next `size`. */
static size_t take(Attachment *attachment, size_t size, void *data, size_t most)
{
    size_t taken = MIN(size, most);
    memcpy(data, attachment->held.data + attachment->used, taken);
    attachment->used += size;
    attachment->frame_left -= size;
    return taken;
}

static void begin_frame(Attachment *attachment)
{
    const unsigned char *header = (const unsigned char *)attachment->held.data + attachment->used;
    attachment->is_error_frame = header[0] >= STDERR_FILENO;
    attachment->frame_left = (size_t)header[4] << 24 | (size_t)header[5] << 16 | (size_t)header[6] << 8 | header[7];
    attachment->used += FRAME_HEADER;
}

ssize_t attachment_receive(Attachment *attachment, void *data, size_t size)
{
    for (;;) {
        size_t have = attachment->held.size - attachment->used;
        size_t in_frame = MIN(have, attachment->frame_left);
        if (in_frame && !attachment->is_error_frame)
            return (ssize_t)take(attachment, MIN(in_frame, size), data, size);
        if (in_frame) {
            size_t room = sizeof attachment->errors - attachment->errors_size;
            attachment->errors_size += take(attachment, in_frame, attachment->errors + attachment->errors_size, room);
        } else if (have >= FRAME_HEADER) {
            begin_frame(attachment);
        } else {
            ssize_t got = fill(attachment);
            if (got <= 0)
                return got;
        }
    }
}

static int attachment_write(Attachment *attachment, const char *data, size_t size, int64_t deadline)
{
    while (size) {
        ssize_t sent = http_stream_send(&attachment->stream, data, size);
        if (sent >= 0) {
            data += sent;
            size -= (size_t)sent;
        } else if (errno != EAGAIN) {
            return -1;
        } else if (io_wait(attachment->fd, POLLOUT, deadline) <= 0) {
            errno = ETIMEDOUT;
            return -1;
        }
    }
    return 0;
}

static int attachment_fail(const Attachment *attachment, bool stalled, SandboxError *error)
{
    const HttpClient *http = attachment->stream.client;
    if (!stalled)
        return cordon_fail(error, CORDON_E_LOST, 0, "the sandbox has ended: %s closed the connection to it",
                           http->name);
    cordon_fail(error, CORDON_E_LOST, 0, "%s did not answer within %g s", http->name, (double)http->timeout_ms / 1000);
    error->os_error = ETIMEDOUT;
    return -1;
}

int attachment_open(Attachment *attachment, Engine *engine, const char *path, SandboxError *error)
{
    GUARD_PIPES;
    attachment->fd = http_stream_connect(&attachment->stream, &engine->http, error);
    if (attachment->fd < 0)
        return -1;
    AUTO_BUFFER Buffer request = {0};
    buffer_format(&request,
                  "POST %s%s HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
                  "Content-Length: 0\r\n\r\n",
                  engine->version, path, strstr(engine->http.base, "//") + 2);
    if (request.failed)
        return fail_memory(error);
    int64_t deadline = deadline_after(engine->http.timeout_ms);
    if (attachment_write(attachment, request.data, request.size, deadline) < 0)
        return attachment_fail(attachment, errno == ETIMEDOUT, error);
    const char *end;
    while (!(end = strstr(buffer_text(&attachment->held), "\r\n\r\n"))) {
        if (attachment->held.size > LARGEST_HEAD)
            return attachment_fail(attachment, false, error);
        ssize_t got = fill(attachment);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            return attachment_fail(attachment, false, error);
        if (got < 0 && io_wait(attachment->fd, POLLIN, deadline) <= 0)
            return attachment_fail(attachment, true, error);
    }
    attachment->used = (size_t)(end + 4 - attachment->held.data);
    AUTO_REPLY HttpReply reply = {.status = (long)text_number_after(attachment->held.data, " ")};
    if (reply.status == 101 || reply.status == 200)
        return 0;
    buffer_add_text(&reply.body, end + 4);
    return http_fail(&engine->http, &reply, CORDON_E_SETUP, error);
}

void attachment_close(Attachment *attachment)
{
    /* A child that the host forked may hold a copy, so closing alone is not enough. */
    if (attachment->stream.link && attachment->fd >= 0)
        shutdown(attachment->fd, SHUT_RDWR);
    http_stream_close(&attachment->stream);
    buffer_free(&attachment->held);
}
