/* A Docker engine's reply to an attachment, and then its frames. Cuts must change nothing. */
#include "docker/engine.h"
#include "fuzz.h"

static Input rest;
static bool whole;

#include "common/http-client.c"
#include "common/http-json.c"
#define http_stream_connect(...) 0
#define http_stream_send(stream, data, size) ((ssize_t)(size))
#define http_stream_receive(stream, room, size) fuzz_receive(&rest, whole, room, size)
#include "docker/attachment.c"

SEEDS(SEED("HTTP/1.1 101 UPGRADED\r\nA: b\r\n\r\n\1\0\0\0\0\0\0\x09some data\2\0\0\0\0\0\0\x09an error\n"),
      SEED("HTTP/1.1 409 Conflict\r\n\r\n{}"));

static Buffer follow(const Input *input)
{
    Engine engine = {.http = {"the engine", "http://localhost"}, .version = ""};
    Attachment attachment = {.stream.client = &engine.http};
    Buffer seen = {0};
    rest = *input;
    bool is_open = attachment_open(&attachment, &engine, "/", &(SandboxError){0}) == 0;
    while (is_open) {
        char data[100];
        ssize_t size = attachment_receive(&attachment, data, sizeof data);
        is_open = size > 0;
        buffer_add(&seen, data, (size_t)MAX(size, 0));
    }
    buffer_add(&seen, attachment.errors, attachment.errors_size);
    buffer_free(&attachment.held);
    return seen;
}

void fuzz(Input *input)
{
    whole = true;
    AUTO_BUFFER Buffer at_once = follow(input);
    whole = false;
    AUTO_BUFFER Buffer in_pieces = follow(input);
    /* Only a reply that has a status line is sure to have a status. */
    assert(fuzz_same(&at_once, &in_pieces) || !text_after(input->text, "HTTP/1.1 1"));
}
