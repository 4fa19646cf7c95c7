/* The lines that open a stream. A login may print others first, and they are skipped.
 *
 *   far end: cordon-machine x86_64     host: the guest's size, and its bytes      (only from STREAM_BOOTSTRAP)
 *   guest:   cordon-stream 1 */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "stream/carrier.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#define MACHINE_LINE_START "cordon-machine "

enum { MOST_SKIPPED = 1 << 16, LARGEST_GUEST = 64 << 20, READ_CHUNK = 1024, LONGEST_WORD = 16 };

/* Such text may go into a message or a file's name. */
static bool is_plain_word(const char *text)
{
    return strlen(text) <= LONGEST_WORD && !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

static int read_guest(const Stream *stream, const char *machine, Buffer *program, SandboxError *error)
{
    if (!text_equal(machine, "x86_64") && !text_equal(machine, "aarch64"))
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0, "%s is %s, and Cordon's guest runs on x86_64 and aarch64",
                           stream->link.name, is_plain_word(machine) ? machine : "of an unknown kind");
    char name[32], path[PATH_MAX];
    snprintf(name, sizeof name, "cordon-guest-%s", machine);
    if (cordon_installed_file(name, path, sizeof path, error) < 0)
        return cordon_fail(
            error, CORDON_E_UNAVAILABLE, 0,
            "%s is %s, and this Cordon has no %s; install zig or a cross compiler and build it again, or put "
            "the file at '%s'",
            stream->link.name, machine, name, path);
    if (io_read_file(AT_FDCWD, path, program, LARGEST_GUEST) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "read '%s'", path);
    return 0;
}

static int fail_as_lost(Stream *stream, int cause, SandboxError *error)
{
    stream->cause = cause;
    return stream_report_loss(stream, error);
}

static int send_guest(Stream *stream, const char *machine, SandboxError *error)
{
    Mux *mux = &stream->mux;
    AUTO_BUFFER Buffer program = {0};
    if (read_guest(stream, machine, &program, error) < 0)
        return -1;
    buffer_format(&mux->outgoing.bytes, "%zu\n", program.size);
    buffer_add(&mux->outgoing.bytes, program.data, program.size);
    for (;;) {
        if (mux_flush(mux) < 0)
            return fail_as_lost(stream, errno, error);
        if (!queue_size(&mux->outgoing))
            return 0;
        if (io_wait(mux->output, POLLOUT, deadline_after(stream->link.timeout_ms)) <= 0)
            return fail_as_lost(stream, ETIMEDOUT, error);
    }
}

/* Leaves the next line at the start of `incoming`, with a NUL for its end. `budget` bounds all that is read. */
static int read_line(Stream *stream, size_t *budget, size_t *size, SandboxError *error)
{
    Mux *mux = &stream->mux;
    int64_t deadline = deadline_after(stream->link.timeout_ms);
    for (;;) {
        char *end = memchr(queue_data(&mux->incoming), '\n', queue_size(&mux->incoming));
        if (end) {
            *end = 0;
            *size = (size_t)(end + 1 - queue_data(&mux->incoming));
            return 0;
        }
        if (*budget < READ_CHUNK)
            return fail_as_lost(stream, EPROTO, error);
        ssize_t got = mux_read(mux, READ_CHUNK);
        if (got > 0)
            *budget -= (size_t)got;
        else if (errno != EAGAIN)
            return fail_as_lost(stream, errno, error);
        else if (io_wait(mux->input, POLLIN, deadline) <= 0)
            return fail_as_lost(stream, ETIMEDOUT, error);
    }
}

static int check_version(const Stream *stream, const char *greeting, SandboxError *error)
{
    if (text_equal(greeting, STREAM_GREETING))
        return 0;
    const char *version = text_after(greeting, STREAM_GREETING_START);
    return cordon_fail(
        error, CORDON_E_UNSUPPORTED, 0,
        "the guest on %s speaks version %s of the stream, and this Cordon %s; give it this Cordon's guest",
        stream->link.name, is_plain_word(version) ? version : "?", text_after(STREAM_GREETING, STREAM_GREETING_START));
}

int greet_guest(Stream *stream, SandboxError *error)
{
    GUARD_PIPES;
    Queue *incoming = &stream->mux.incoming;
    size_t budget = MOST_SKIPPED;
    bool has_sent = false;
    for (;;) {
        size_t size = 0;
        if (read_line(stream, &budget, &size, error) < 0)
            return -1;
        /* What a login prints may lack its last line break. */
        const char *greeting = strstr(queue_data(incoming), STREAM_GREETING_START);
        const char *machine = strstr(queue_data(incoming), MACHINE_LINE_START);
        if (greeting && check_version(stream, greeting, error) < 0)
            return -1;
        if (machine && !has_sent && send_guest(stream, text_after(machine, MACHINE_LINE_START), error) < 0)
            return -1;
        has_sent = has_sent || machine;
        bool is_greeted = greeting != NULL;
        queue_consume(incoming, size);
        if (is_greeted)
            return 0;
    }
}
