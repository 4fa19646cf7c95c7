/* The frames that a far end sends while a command runs. The host must come to an end, and hold little. */
#include "fuzz.h"
#include "guest/mux-channel.c"
#include "guest/mux.c"
#include "sandbox/result.h"
#include "stream/carrier.c"
#include "stream/execute.c"
#include "stream/greet.c"

#define ZEROES "\0\0\0\0\0\0\0\0"
#define DATA(size, channel) "\1\0\0\0" size "\0\0\0" channel "\0\0\0\0\0\0\0"
#define ANSWER(type) DATA("\x28", "\4") type "\0\0\0\0\0\0\0" ZEROES ZEROES ZEROES ZEROES
SEEDS(SEED(ANSWER("\x09") DATA("\2", "\6") "hi" ANSWER("\x0B")),
      SEED(ANSWER("\x09") "\2\0\0\0\0\1\0\0\5\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0\7\0\0\0\0\0\0\0" ANSWER("\6")));

typedef struct FarEnd {
    int fd;
    const Input *input;
} FarEnd;

/* It waits for the request, since frames for a channel that is not yet open are dropped. */
static void *speak(void *context)
{
    const FarEnd *far = context;
    GUARD_PIPES;
    char request[4096];
    assert(read(far->fd, request, sizeof request) > 0);
    io_write_all(far->fd, far->input->data, far->input->size);
    shutdown(far->fd, SHUT_WR);
    return NULL;
}

void fuzz(Input *input)
{
    int ends[2];
    assert(system_socket_pair(ends) == 0 && io_set_nonblocking(ends[0]) == 0);
    assert(io_write_all(ends[1], STREAM_GREETING "\n", sizeof STREAM_GREETING) == 0);
    Stream *stream = stream_connect(&(StreamLink){.name = "it", .fd = ends[0]}, &input->error);
    assert(stream);
    stream->spec = &(SandboxSpec){.memory = 1 << 20};
    pthread_t speaker;
    FarEnd far = {ends[1], input};
    assert(thread_start(&speaker, speak, &far) == 0);

    const char *const words[] = {"true", NULL};
    SandboxRequest request = {.argv = words, .input = "in", .input_size = 2, .input_fd = -1, .control_fd = -1};
    request.out.fd = request.err.fd = -1;
    SandboxResult *result = result_new(&request, &input->error);
    if (stream_execute(stream, &request, result, &input->error) == 0)
        assert(result->outcome >= CORDON_EXITED && result->outcome <= CORDON_CANCELLED);
    else
        fuzz_expect_plain(input->error.message, "");
    cordon_result_free(result);
    stream_close(stream);
    pthread_join(speaker, NULL);
    close(ends[0]);
    close(ends[1]);
}
