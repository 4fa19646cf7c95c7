#include "sandbox/sandbox.h"
#include "util/io.h"

const SandboxRequest request_defaults = {.size = sizeof(SandboxRequest),
                                         .input_fd = -1,
                                         .control_fd = -1,
                                         .out.fd = -1,
                                         .err.fd = -1,
                                         .timeout_ms = CORDON_FROM_CONFIG,
                                         .cpu_time_ms = CORDON_FROM_CONFIG,
                                         .output_limit = CORDON_FROM_CONFIG};

SandboxRequest *cordon_request_new(void)
{
    return cordon_request_clone(&request_defaults);
}

SandboxRequest *cordon_request_clone(const SandboxRequest *request)
{
    SandboxRequest *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *request;
    return copy;
}

void cordon_request_free(SandboxRequest *request)
{
    free(request);
}

int cordon_sink_write(const SandboxSink *sink, const void *data, size_t size)
{
    if (!size)
        return 0;
    if (sink->write)
        return sink->write(sink->context, data, size);
    GUARD_PIPES;
    return io_write_all(sink->fd, data, size);
}

int cordon_control_send(int fd, SandboxControl control)
{
    return RETRY(write(fd, &control, sizeof control)) == (ssize_t)sizeof control ? 0 : -1;
}
