#include "common/journal.h"
#include "util/error.h"
#include "util/io.h"
#include "util/path.h"

#include <fcntl.h>
#include <stdio.h>
#include <time.h>

enum { FORMAT_VERSION = 1 };

int journal_open(SandboxSetup *setup, int *fd, SandboxError *error)
{
    AUTO_FREE char *text = cordon_config_get(setup->config, "audit");
    AUTO_JSON cJSON *value = text ? cJSON_Parse(text) : NULL;
    const char *path = cJSON_GetStringValue(value);
    *fd = -1;
    if (!path)
        return value ? 0 : fail_memory(error);
    /* Never through a link, which an earlier run may have left there. */
    bool stream = (path_within(path, "/dev") && !path_within(path, "/dev/shm")) || path_within(path, "/proc");
    *fd =
        open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | (stream ? 0 : O_NOFOLLOW), 0600);
    if (*fd < 0 && errno == ELOOP)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the audit log '%s' is a symbolic link; name the file itself",
                           path);
    if (*fd < 0)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "open the audit log '%s'", path);
    return stream ? 0 : cordon_spec_guard(setup->spec, path, CORDON_READ, error);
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
