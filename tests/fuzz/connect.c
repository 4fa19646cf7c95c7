/* Connect's envelopes and envd's events. Each line is a frame's flags and text; then the input itself is the stream. */
#include "e2b/e2b.h"
#include "fuzz.h"

#define api_fail(...) (-1)
#define http_stream_consume(stream, used) assert((used) <= (stream)->reply.body.size)
#include "common/connect.c"
#include "e2b/command.c"

SEEDS(SEED("0{\"event\":{\"start\":{\"pid\":7}}}\n0{\"event\":{\"data\":{\"stderr\":\"YQ==\"}}}\n"
           "0{\"event\":{\"end\":{\"exited\":false,\"exitCode\":1,\"status\":\"signal: killed\"}}}\n2{}"),
      SEED("2{\"error\":{\"code\":\"invalid_argument\",\"message\":\"cwd a\"}}"), SEED("\2\0\0\0\2{}"));

static void take_all(Buffer body)
{
    AUTO_BUFFER Buffer seen = {0};
    SandboxRequest request = {.input_fd = -1, .out = {fuzz_collect, &seen, -1}, .err = {fuzz_collect, &seen, -1}};
    Command command = {&(Remote){.envd.name = "envd"}, &request, &(SandboxResult){0}, &(SandboxError){0},
                       .give_up_at = NEVER};
    take_frames(&command, &(HttpStream){.reply.body = body});
}

void fuzz(Input *input)
{
    AUTO_BUFFER Buffer stream = {0};
    take_all((Buffer){(char *)input->data, input->size});
    for (const char *line; *(line = fuzz_line(input));) {
        JsonWriter json = {0};
        buffer_add_text(&json.buffer, line + 1);
        connect_add_frame(&stream, *line & 3, &json);
    }
    take_all(stream);
}
