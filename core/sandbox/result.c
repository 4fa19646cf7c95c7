/* The result of a request: its captured output, exit code and denials, and its form as JSON. */
#include "sandbox/result.h"
#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"
#include "host/spec.h"

#include <signal.h>
#include <stdio.h>

enum { MOST_DENIALS = 100 };
enum { STATUS_TIMEOUT = 124, STATUS_SIGNAL_BASE = 128 }; /* as `timeout` and a shell give them */

/* A random one, which is version 4. */
static int make_uuid(char text[static UUID_SIZE])
{
    unsigned char bytes[16];
    if (system_random(bytes, sizeof bytes) < 0)
        return -1;
    bytes[6] = (bytes[6] & 0x0F) | 0x40; /* the version */
    bytes[8] = (bytes[8] & 0x3F) | 0x80; /* the variant */
    for (size_t i = 0; i < sizeof bytes; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *text++ = '-';
        text += snprintf(text, 3, "%02x", bytes[i]);
    }
    return 0;
}

static void capture_unless_set(SandboxSink *sink, Capture *capture, int64_t limit)
{
    capture->limit = (size_t)limit;
    if (!sink->write && sink->fd < 0)
        *sink = (SandboxSink){.write = capture_write, .context = capture, .fd = -1};
}

SandboxResult *result_new(SandboxRequest *request, SandboxError *error)
{
    Result *result = calloc(1, sizeof *result);
    if (!result || make_uuid(result->id) < 0) {
        cordon_fail(error, result ? CORDON_E_SETUP : CORDON_E_MEMORY, errno, "make a result");
        free(result);
        return NULL;
    }
    result->abi = (SandboxResult){.size = sizeof result->abi, .id = result->id, .out = "", .err = ""};
    result->notify_denial = request->notify_denial;
    result->notify_context = request->notify_context;
    pthread_mutex_init(&result->lock, NULL);
    capture_unless_set(&request->out, &result->out, request->output_limit);
    capture_unless_set(&request->err, &result->err, request->output_limit);
    return &result->abi;
}

SandboxResult *cordon_result_new(void)
{
    return result_new(&(SandboxRequest){0}, NULL);
}

int result_finish(SandboxResult *abi, SandboxError *error)
{
    Result *result = (Result *)abi;
    abi->truncated |= capture_finish(&result->out);
    abi->truncated |= capture_finish(&result->err);
    abi->out = buffer_text(&result->out.kept);
    abi->out_size = result->out.kept.size;
    abi->err = buffer_text(&result->err.kept);
    abi->err_size = result->err.kept.size;
    if (abi->outcome != CORDON_SIGNALED)
        abi->signal = 0;
    if (abi->outcome == CORDON_TIMED_OUT || abi->outcome == CORDON_CPU_TIMED_OUT)
        abi->exit_code = STATUS_TIMEOUT;
    else if (abi->outcome != CORDON_EXITED)
        abi->exit_code = STATUS_SIGNAL_BASE + (abi->signal ? abi->signal : SIGKILL);
    if (result->out.kept.failed || result->err.kept.failed || result->arena.failed)
        return fail_memory(error);
    return 0;
}

void result_stop_notifying(SandboxResult *result)
{
    ((Result *)result)->notify_denial = NULL;
}

void result_set_language(SandboxResult *abi, const char *language, const char *phase)
{
    abi->language = arena_text(&((Result *)abi)->arena, language);
    abi->phase = phase;
}

static bool has_denial(const Result *result, const char *kind, const char *target)
{
    for (size_t i = 0; i < result->denied.count; i++)
        if (text_equal(result->denied.items[i].kind, kind) && text_equal(result->denied.items[i].target, target))
            return true;
    return false;
}

void cordon_result_deny(SandboxResult *abi, const char *kind, const char *target, const char *format, ...)
{
    Result *result = (Result *)abi;
    Arena *arena = &result->arena;
    HOLD(&result->lock);
    if (result->denied.count >= MOST_DENIALS || has_denial(result, kind, target))
        return;
    va_list arguments;
    va_start(arguments, format);
    SandboxDenial denial = {.kind = arena_text(arena, kind),
                            .target = arena_text(arena, target),
                            .reason = arena_vformat(arena, format, arguments)};
    va_end(arguments);
    LIST_ADD(arena, &result->denied, denial);
    abi->denied = result->denied.items;
    abi->denied_count = result->denied.count;
    if (result->notify_denial)
        result->notify_denial(result->notify_context, &denial);
}

void result_copy_denials(SandboxResult *result, const SandboxResult *from)
{
    for (size_t i = 0; i < from->denied_count; i++)
        cordon_result_deny(result, from->denied[i].kind, from->denied[i].target, "%s", from->denied[i].reason);
}

const SandboxFormat *cordon_value_format(const SandboxValue *value, const char *name)
{
    for (size_t i = 0; i < value->format_count; i++)
        if (text_equal(value->formats[i].name, name))
            return &value->formats[i];
    return NULL;
}

const char *cordon_outcome_name(int outcome)
{
    static const char *const names[] = {[CORDON_EXITED] = "exited",       [CORDON_SIGNALED] = "signaled",
                                        [CORDON_TIMED_OUT] = "timeout",   [CORDON_CPU_TIMED_OUT] = "cpu_timeout",
                                        [CORDON_CANCELLED] = "cancelled", [CORDON_OUT_OF_MEMORY] = "out_of_memory"};
    if (outcome <= 0 || (size_t)outcome >= COUNT(names))
        return NULL;
    return names[outcome];
}

const char *cordon_change_name(int kind)
{
    static const char *const names[] = {
        [CORDON_ADDED] = "added", [CORDON_MODIFIED] = "modified", [CORDON_DELETED] = "deleted"};
    if (kind <= 0 || (size_t)kind >= COUNT(names))
        return NULL;
    return names[kind];
}

static void put_stream(JsonWriter *json, const char *name, const char *exact_name, const char *data, size_t size)
{
    json_put_bytes(json, name, data, size);
    if (!utf8_valid(data, size))
        json_put_base64(json, exact_name, data, size);
}

static void put_changes(JsonWriter *json, const SandboxResult *result)
{
    json_begin(json, "changes", '[');
    for (const SandboxChange *change = result->changes; change < result->changes + result->change_count; change++) {
        json_begin(json, NULL, '{');
        put_stream(json, "path", "path_base64", change->path, strlen(change->path));
        json_put_text(json, "change", cordon_change_name((int)change->kind));
        json_put_integer(json, "size", (int64_t)change->size);
        json_end(json, '}');
    }
    json_end(json, ']');
}

static void put_held(JsonWriter *json, const SandboxResult *result)
{
    json_begin(json, "held", '[');
    for (size_t i = 0; i < result->held_count; i++) {
        json_begin(json, NULL, '{');
        put_stream(json, "path", "path_base64", result->held[i].path, strlen(result->held[i].path));
        json_put_text(json, "reason", result->held[i].reason);
        json_end(json, '}');
    }
    json_end(json, ']');
    json_put_text(json, "held_id", result->held_id);
}

static void put_cell(JsonWriter *json, const SandboxResult *result)
{
    json_put_text(json, "context", result->context);
    json_put_bool(json, "state_lost", result->state_lost);
    json_begin(json, "results", '[');
    for (size_t i = 0; i < result->result_count; i++) {
        json_begin(json, NULL, '{');
        json_put_formats(json, &result->results[i]);
        json_put_bool(json, "last_value", result->results[i].kind == CORDON_LAST_VALUE);
        json_end(json, '}');
    }
    json_end(json, ']');
}

char *cordon_result_json(const SandboxResult *result)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    put_stream(&json, "stdout", "stdout_base64", result->out, result->out_size);
    put_stream(&json, "stderr", "stderr_base64", result->err, result->err_size);
    json_put_integer(&json, "exit_code", result->exit_code);
    json_put_text(&json, "outcome", cordon_outcome_name(result->outcome));
    if (result->signal)
        json_put_integer(&json, "signal", result->signal);
    json_put_bool(&json, "truncated", result->truncated);
    json_put_thousandths(&json, "execution_time_ms", result->elapsed_us);
    json_put_text(&json, "execution_id", result->id);
    if (result->language)
        json_put_text(&json, "language", result->language);
    if (result->phase)
        json_put_text(&json, "phase", result->phase);
    json_put_text(&json, "backend", result->backend);
    guarantees_put(&json, "enforced", result->enforced, cordon_guarantee_name);
    json_begin(&json, "usage", '{');
    json_put_thousandths(&json, "cpu_ms", result->cpu_us);
    json_put_integer(&json, "peak_memory", (int64_t)result->peak_memory);
    json_end(&json, '}');
    json_begin(&json, "denied", '[');
    for (size_t i = 0; i < result->denied_count; i++) {
        json_begin(&json, NULL, '{');
        json_put_text(&json, "kind", result->denied[i].kind);
        json_put_text(&json, "target", result->denied[i].target);
        json_put_text(&json, "reason", result->denied[i].reason);
        json_end(&json, '}');
    }
    json_end(&json, ']');
    if (result->context)
        put_cell(&json, result);
    if (result->changes)
        put_changes(&json, result);
    if (result->held_id)
        put_held(&json, result);
    json_end(&json, '}');
    return json_finish(&json);
}

void cordon_result_free(SandboxResult *abi)
{
    Result *result = (Result *)abi;
    if (!result)
        return;
    buffer_free(&result->out.kept);
    buffer_free(&result->err.kept);
    arena_free(&result->arena);
    pthread_mutex_destroy(&result->lock);
    free(result);
}
