#include "util/journal.h"
#include "util/error.h"
#include "util/io.h"
#include "util/path.h"

#include <fcntl.h>
#include <stdio.h>
#include <time.h>

enum { FORMAT_VERSION = 1 };

bool journal_is_stream(const char *path)
{
    return (path_within(path, "/dev") && !path_within(path, "/dev/shm")) || path_within(path, "/proc");
}

int journal_open(const char *path, SandboxError *error)
{
    /* Never through a link, which an earlier run may have left there. */
    int links = journal_is_stream(path) ? 0 : O_NOFOLLOW;
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | links, 0600);
    if (fd < 0 && errno == ELOOP)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the audit log '%s' is a symbolic link; name the file itself",
                           path);
    return fd < 0 ? cordon_fail(error, CORDON_E_CONFIG, errno, "open the audit log '%s'", path) : fd;
}

JsonWriter journal_begin(const char *event, const char *execution_id)
{
    struct timespec now;
    struct tm parts;
    char time[48];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size = strftime(time, sizeof time, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    snprintf(time + size, sizeof time - size, ".%03dZ", (int)(now.tv_nsec / 1000000));
    JsonWriter line = {0};
    json_begin(&line, NULL, '{');
    json_put_integer(&line, "version", FORMAT_VERSION);
    json_put_text(&line, "time", time);
    json_put_text(&line, "event", event);
    json_put_text(&line, "execution_id", execution_id);
    return line;
}

int journal_write(int fd, JsonWriter *line, SandboxError *error)
{
    json_end(line, '}');
    AUTO_BUFFER Buffer text = line->buffer;
    buffer_add_text(&text, "\n");
    if (text.failed)
        return fail_memory(error);
    GUARD_PIPES;
    return io_write_all(fd, text.data, text.size) < 0 ? cordon_fail(error, CORDON_E_IO, errno, "write the audit log")
                                                      : 0;
}
