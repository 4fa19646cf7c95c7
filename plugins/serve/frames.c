/* A request whose body is a stream of messages, each of which is handled as it comes. HTTP/1.1 lets a refusal go out
 * only at its end, so what follows one is dropped. */
#include "base/io.h"
#include "common/connect.h"
#include "serve/http.h"

#include <sys/param.h>

/* The clients send a keepalive every 50 s. */
enum { LONGEST_SILENCE_MS = 120000 };

void frames_allow_silence(Call *call)
{
    call->client->deadline = deadline_after(MAX(LONGEST_SILENCE_MS, call->server->client_timeout_ms));
    MHD_set_connection_option(call->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
}

static void handle_frame(Call *call, const char *data, size_t size)
{
    call->client->deadline = NEVER;
    buffer_add(&call->body, data, size);
    if (call_parse_body(call) == 0)
        call->route->handle(call);
    cJSON_Delete(TAKE(call->json));
    call->weight = 0;
    frames_allow_silence(call);
}

bool frames_take(Call *call, const char *data, size_t size)
{
    Buffer *frames = &call->frames;
    buffer_add(frames, data, size);
    size_t done = 0;
    while (!call->status && !frames->failed) {
        size_t length = connect_read_frame(frames->data + done, frames->size - done, &(ConnectFrame){0});
        if (!length)
            break;
        handle_frame(call, frames->data + done, length);
        done += length;
    }
    if (call->status)
        return true;
    buffer_drop(frames, done);
    if (!frames->size && !frames->failed)
        buffer_free(frames);
    /* The limit on a body holds for each frame. */
    call->size = frames->size;
    call_reserve(call, frames->size);
    return !frames->failed;
}

void frames_end(Call *call)
{
    if (call->frames.size)
        refuse(call, 400, "the body ends within a Connect frame");
    else
        call->route->handle(call);
}
