/* Replies, and errors in the form that each API's clients read. */
#include "base/io.h"
#include "common/connect.h"
#include "serve/box.h"
#include "serve/http.h"

#include <string.h>
#include <sys/param.h>

enum { DEFAULT_PING_SECONDS = 90, LONGEST_PING_SECONDS = 3600, LONGEST_REFUSAL = 16 << 10 };
/* Connect allows ten digits. */
#define LONGEST_TIMEOUT_MS INT64_C(9999999999)

void reply_header(Call *call, const char *name, const char *value)
{
    errno = 0;
    /* A published server's header may also be one that the library will not send. */
    if (call->response && value && !MHD_add_response_header(call->response, name, value) && errno == ENOMEM)
        call->arena.failed = true;
}

int reply_bytes(Call *call, unsigned status, const char *type, const void *data, size_t size)
{
    if (!call_fits(call, size) && size > LONGEST_REFUSAL && call_reserve(call, size) < 0)
        return -1;
    if (call->response)
        MHD_destroy_response(call->response);
    call->status = status;
    call->response = MHD_create_response_from_buffer(size, (void *)data, MHD_RESPMEM_MUST_COPY);
    reply_header(call, "Content-Type", type);
    return 0;
}

int reply_empty(Call *call, unsigned status)
{
    return reply_bytes(call, status, NULL, "", 0);
}

int reply_text(Call *call, unsigned status, const char *json)
{
    call->status = status;
    if (!json)
        return -1;
    return reply_bytes(call, status, "application/json", json, strlen(json));
}

int reply_json(Call *call, unsigned status, JsonWriter *json)
{
    AUTO_FREE char *text = json_finish(json);
    return reply_text(call, status, text);
}

static void put_error(JsonWriter *json, const char *name, const char *code, const char *message)
{
    json_begin(json, name, '{');
    json_put_text(json, "code", code);
    json_put_text(json, "message", message);
    json_end(json, '}');
}

Flow add_end_frame(Buffer *out, unsigned status, const char *message)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    if (status != 200)
        put_error(&json, "error", connect_code(status), message);
    json_end(&json, '}');
    connect_add_frame(out, CONNECT_END, &json);
    return FLOW_END;
}

static int cordon_code(unsigned status)
{
    switch (status) {
    case 401:
    case 403:
        return CORDON_E_DENIED;
    case 404:
        return CORDON_E_NOT_FOUND;
    case 413:
    case 429:
        return CORDON_E_LIMIT;
    case 501:
        return CORDON_E_UNSUPPORTED;
    case 502:
        return CORDON_E_LOST;
    case 503:
        return CORDON_E_UNAVAILABLE;
    default:
        return status < 500 ? CORDON_E_INVALID : CORDON_E_SETUP;
    }
}

static int send_refusal(Call *call, unsigned status, int code, const char *message)
{
    JsonWriter json = {0};
    AUTO_BUFFER Buffer frame = {0};
    call->refusal = status;
    /* Clients tell a sandbox that has gone by the status alone. */
    Dialect dialect = call->dialect;
    if (status == 502 && dialect != DIALECT_CORDON)
        dialect = DIALECT_E2B;
    switch (dialect) {
    case DIALECT_TEXT:
        reply_bytes(call, status, "text/plain; charset=utf-8", message, strlen(message));
        return -1;
    case DIALECT_STREAM:
        add_end_frame(&frame, status, message);
        call->arena.failed |= frame.failed;
        reply_bytes(call, 200, CONNECT_STREAM_TYPE, frame.data, frame.size);
        return -1;
    case DIALECT_UNARY:
        put_error(&json, NULL, connect_code(status), message);
        break;
    case DIALECT_CORDON:
        json_begin(&json, NULL, '{');
        put_error(&json, "error", cordon_error_name(code), message);
        json_end(&json, '}');
        break;
    case DIALECT_E2B:
        json_begin(&json, NULL, '{');
        json_put_integer(&json, "code", status);
        json_put_text(&json, "message", message);
        json_end(&json, '}');
    }
    reply_json(call, status, &json);
    return -1;
}

int refuse(Call *call, unsigned status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vformat(&call->arena, format, arguments);
    va_end(arguments);
    return send_refusal(call, status, cordon_code(status), arena_format(&call->arena, "%.2000s", message));
}

int refuse_gone(Call *call)
{
    if (call->box && call->box->paused)
        return refuse(call, 502, "The sandbox was not found running: it is paused, and `connect` resumes it");
    return refuse(call, 502, "The sandbox was not found: it was killed, or its timeout passed");
}

unsigned status_of_error(const SandboxError *error)
{
    static const unsigned statuses[] = {
        [CORDON_E_INVALID] = 400,     [CORDON_E_CONFIG] = 400,    [CORDON_E_UNAVAILABLE] = 503,
        [CORDON_E_REFUSED] = 400,     [CORDON_E_LOST] = 502,      [CORDON_E_DENIED] = 403,
        [CORDON_E_UNSUPPORTED] = 501, [CORDON_E_NOT_FOUND] = 404, [CORDON_E_LIMIT] = 413};
    if (error->os_error == QUOTA_FULL)
        return 429;
    if ((size_t)error->code < COUNT(statuses) && statuses[error->code])
        return statuses[error->code];
    return 500;
}

int refuse_error(Call *call, const SandboxError *error)
{
    if (call->box && call->box->ended && error->code == CORDON_E_LOST)
        return refuse(call, 502, "The sandbox was not found: %s", error->message);
    if (call->box && call->box->ended)
        return refuse_gone(call);
    return send_refusal(call, status_of_error(error), error->code, error->message);
}

/* 0 if it is missing. */
static int64_t header_number(const Call *call, const char *name)
{
    const char *text = call_header(call, name);
    if (!text)
        return 0;
    return strtoll(text, NULL, 10);
}

Pace pace_begin(const Call *call)
{
    int64_t timeout_ms = MIN(header_number(call, "Connect-Timeout-Ms"), LONGEST_TIMEOUT_MS);
    int64_t seconds = header_number(call, "Keepalive-Ping-Interval");
    if (seconds <= 0 || seconds >= LONGEST_PING_SECONDS)
        seconds = DEFAULT_PING_SECONDS;
    Pace pace = {.timeout_ms = MAX(timeout_ms, 0), .interval_ms = 1000 * seconds};
    pace.deadline = deadline_after(pace.timeout_ms);
    pace.next = deadline_after(pace.interval_ms);
    return pace;
}

bool pace_due(Pace *pace, const Buffer *out)
{
    if (!out->size && clock_us() < pace->next)
        return false;
    pace->next = deadline_after(pace->interval_ms);
    return !out->size;
}
