/* Turns the guest's answers into results, replies and errors. */
#include "base/json.h"
#include "base/text.h"
#include "client/client.h"
#include "process/relay.h"

#include <sys/param.h>

int client_request_for(const char *operation)
{
    static const struct {
        const char *operation;
        int type;
    } requests[] = {{"pause", WIRE_PAUSE},
                    {"resume", WIRE_RESUME},
                    {"kill", WIRE_KILL},
                    {"usage", WIRE_USAGE},
                    {"listening", WIRE_SOCKET_TABLE}};
    for (size_t i = 0; i < COUNT(requests); i++)
        if (text_equal(operation, requests[i].operation))
            return requests[i].type;
    return 0;
}

void client_follow_pause(PauseClock *clock, int type)
{
    if (type == WIRE_PAUSE || type == WIRE_RESUME || type == WIRE_KILL)
        pause_clock_set(clock, type == WIRE_PAUSE);
}

/* Its text may name files, and must stay one plain line. */
int client_fail_as_told(const WireMessage *message, char *text, int code, SandboxError *error)
{
    for (char *c = text; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = '?';
    if (message->flags & WIRE_FORBIDDEN)
        code = CORDON_E_UNAVAILABLE;
    if (message->flags & WIRE_PAUSED)
        code = CORDON_E_INVALID;
    return cordon_fail(error, code, message->code, "%s", text);
}

int client_report_usage(const WireMessage *usage, char **reply, SandboxError *error)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_integer(&json, "cpu_ms", (int64_t)(usage->cpu_us / 1000));
    json_put_integer(&json, "memory", (int64_t)MIN(usage->memory, INT64_MAX));
    json_put_integer(&json, "processes", usage->code);
    json_end(&json, '}');
    return json_deliver(&json, reply, error);
}

void client_take_end(const WireMessage *ended, SandboxResult *result)
{
    result_set_status(result, ended->code);
    if (ended->detail > CORDON_SIGNALED && ended->detail <= CORDON_CANCELLED)
        result->outcome = ended->detail;
    result->cpu_us = ended->cpu_us;
    result->peak_memory = ended->memory;
    if (ended->flags & WIRE_DISK_FULL)
        cordon_result_deny(result, "limit", "disk", "the private directories are full; raise --disk");
}

int client_check_counted(const WireMessage *ended, SandboxError *error)
{
    if (!(ended->flags & WIRE_UNCOUNTED))
        return 0;
    return cordon_fail(error, CORDON_E_UNSUPPORTED, 0,
                       "--cpu-time cannot be held for a program that ignores SIGCHLD without perf_event_open; add "
                       "--best-effort cpu_time, or on a local backend set kernel.perf_event_paranoid to 2");
}

bool client_must_count_all(const SandboxSpec *spec)
{
    return !spec || !(spec->asked & ~spec->needs & CORDON_ENFORCES_CPU_TIME);
}
