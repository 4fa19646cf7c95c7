/* envd's process.Process service. */
#include "base/base64.h"
#include "base/io.h"
#include "base/text.h"
#include "common/connect.h"
#include "serve/files.h"
#include "serve/process.h"

#include <inttypes.h>

enum { KILL_TIMEOUT_MS = 1000 };
#define LONGEST_CPU_TIME_MS 1e15

typedef struct Feed {
    Listener listener;
    Pace pace;
} Feed;

static void begin_event(JsonWriter *json, const char *kind)
{
    json_begin(json, NULL, '{');
    json_begin(json, "event", '{');
    json_begin(json, kind, '{');
}

static void end_event(JsonWriter *json, Buffer *out)
{
    for (int depth = 0; depth < 3; depth++)
        json_end(json, '}');
    connect_add_frame(out, CONNECT_MESSAGE, json);
}

static Flow add_ending(Call *call, const Process *process, Buffer *out)
{
    if (process->error.code)
        return add_end_frame(out, 500, process->error.message);
    /* The client's own deadline is an error to it; the operator's is only a death that the status explains. */
    Pace pace = ((Feed *)call->state)->pace;
    bool late = process->outcome == CORDON_TIMED_OUT && clock_us() >= pace.deadline;
    if (late)
        return add_end_frame(out, 504, "the command's timeout passed");
    JsonWriter json = {0};
    bool exited = process->outcome == CORDON_EXITED;
    const char *status;
    if (exited)
        status = arena_format(&call->arena, "exit status %d", process->exit_code);
    else
        status = e2b_signal_status(&call->arena, process->outcome == CORDON_SIGNALED ? process->signal : SIGKILL);
    begin_event(&json, "end");
    if (!exited || process->exit_code)
        json_put_integer(&json, "exitCode", exited ? process->exit_code : -1);
    if (exited)
        json_put_bool(&json, "exited", true);
    json_put_text(&json, "status", status);
    if (process->outcome > CORDON_SIGNALED) {
        json_put_text(&json, "cordonOutcome", cordon_outcome_name(process->outcome));
        status = arena_format(&call->arena, "%s (%s)", status, cordon_outcome_name(process->outcome));
    }
    if (!exited || process->exit_code)
        json_put_text(&json, "error", status);
    end_event(&json, out);
    return add_end_frame(out, 200, NULL);
}

static Flow produce_events(Call *call, Buffer *out)
{
    Feed *feed = call->state;
    const Process *process = feed->listener.process;
    bool sandbox_ended = call->box->ended;
    bool running = listener_take(&feed->listener);
    JsonWriter json = {0};
    const char *names[] = {[STREAM_OUT] = process->terminal ? "pty" : "stdout", [STREAM_ERR] = "stderr"};
    for (int stream = 0; stream < STREAMS; stream++) {
        Buffer *taken = &feed->listener.taken[stream];
        out->failed |= taken->failed;
        if (!taken->size)
            continue;
        begin_event(&json, "data");
        json_put_base64(&json, names[stream], taken->data, taken->size);
        end_event(&json, out);
        taken->size = 0;
    }
    /* Such an error says why the sandbox ended. With no end frame, the client asks /health, which cannot. */
    if (!running && process->error.code)
        return add_ending(call, process, out);
    if (sandbox_ended || (!running && call->box->ended))
        return FLOW_DROP;
    if (!running)
        return add_ending(call, process, out);
    if (!text_equal(call->path, "/process.Process/Start") && clock_us() >= feed->pace.deadline)
        return add_end_frame(out, 504, "the stream's timeout passed");
    if (pace_due(&feed->pace, out)) {
        begin_event(&json, "keepalive");
        end_event(&json, out);
    }
    return FLOW_MORE;
}

static void release_feed(Call *call)
{
    listener_detach(&((Feed *)call->state)->listener);
}

static Feed *begin_feed(Call *call)
{
    Feed *feed = arena_alloc(&call->arena, sizeof *feed);
    if (feed) {
        call->state = feed;
        feed->pace = pace_begin(call);
        call->release = release_feed;
    }
    return feed;
}

static int send_feed(Call *call, const Feed *feed)
{
    JsonWriter json = {0};
    begin_event(&json, "start");
    json_put_integer(&json, "pid", feed->listener.process->pid);
    end_event(&json, &call->out);
    return reply_stream(call, 200, CONNECT_STREAM_TYPE, MHD_SIZE_UNKNOWN, produce_events);
}

static int read_size(Call *call, const cJSON *pty, uint32_t *rows, uint32_t *columns)
{
    const cJSON *size = json_member(pty, "size");
    double height = cJSON_GetNumberValue(json_member(size, "rows"));
    double width = cJSON_GetNumberValue(json_member(size, "cols"));
    if (!(height >= 1 && height <= UINT16_MAX && width >= 1 && width <= UINT16_MAX))
        return refuse(call, 400, "a terminal needs from 1 to 65535 rows and cols");
    *rows = (uint32_t)height;
    *columns = (uint32_t)width;
    return 0;
}

static int start(Call *call)
{
    Arena *arena = &call->arena;
    const cJSON *config = json_member(call->json, "process");
    const cJSON *pty = json_member(call->json, "pty");
    const cJSON *given = json_member(config, "args");
    const char *program = json_text(config, "cmd");
    Strings argv = {0};
    Strings env = {0};
    Strings words = json_strings(arena, given);
    if (!program || !*program || (given && (!cJSON_IsArray(given) || words.count != (size_t)cJSON_GetArraySize(given))))
        return refuse(call, 400, "`process` needs `cmd`, and `args` as a list of strings");
    if (call_check_user(call) < 0)
        return -1;
    strings_add(arena, &argv, program);
    /* The clients run everything in a login shell, which would complain in each command's standard error. */
    if (call->box->origin->profile_denied && text_equal(program, "/bin/bash"))
        strings_add(arena, &argv, "--noprofile");
    strings_extend(arena, &argv, words.items);
    strings_extend(arena, &env, call->box->env.items);
    if (call->home && call->home != call->box->home)
        strings_add(arena, &env, arena_format(arena, "HOME=%s", call->home));
    JsonWriter json = {0};
    json_put_value(&json, NULL, config);
    AUTO_FREE char *listing = json_finish(&json);
    Launch launch = {.argv = argv.items,
                     .directory = call_path(call, json_text(config, "cwd")),
                     .tag = json_text(call->json, "tag"),
                     .listing = listing,
                     .input = !cJSON_IsFalse(json_member(call->json, "stdin"))};
    Feed *feed = begin_feed(call);
    if (!feed || !listing || call_variables(call, json_member(config, "envs"), &env) < 0 ||
        (cJSON_IsObject(pty) && read_size(call, pty, &launch.rows, &launch.columns) < 0) || arena->failed)
        return -1;
    double cpu_time = cJSON_GetNumberValue(json_member(call->json, "cordonCpuTimeMs"));
    launch.timeout_ms = stricter(feed->pace.timeout_ms, call->box->origin->timeout_ms);
    launch.cpu_time_ms = call->box->origin->cpu_time_ms;
    if (cpu_time > 0 && cpu_time < LONGEST_CPU_TIME_MS)
        launch.cpu_time_ms = stricter((int64_t)cpu_time, launch.cpu_time_ms);
    launch.separate_err = cJSON_IsTrue(json_member(call->json, "cordonSeparateErr"));
    launch.env = env.items;
    SandboxError error;
    if (process_start(call->box, &launch, &feed->listener, &error) < 0)
        return refuse_error(call, &error);
    return send_feed(call, feed);
}

/* The process that a message selects, or NULL after refusing. */
static Process *select_process(Call *call, const cJSON *message, bool running)
{
    const cJSON *selector = json_member(message, "process");
    double pid = cJSON_GetNumberValue(json_member(selector, "pid"));
    const char *tag = json_text(selector, "tag");
    if (!tag && !(pid >= 1 && pid <= UINT32_MAX)) {
        refuse(call, 400, "`process` needs a `pid` or a `tag`");
        return NULL;
    }
    AUTO(process_scope) Process *process = process_find(call->box, tag ? 0 : (int64_t)pid, tag);
    if (process && !(running && process_has_ended(process)))
        return TAKE(process);
    if (tag)
        refuse(call, 404, "process with tag %s not found", tag);
    else
        refuse(call, 404, "process with pid %" PRId64 " not found", (int64_t)pid);
    return NULL;
}

static int join(Call *call)
{
    AUTO(process_scope) Process *process = select_process(call, call->json, false);
    if (!process)
        return -1;
    Feed *feed = begin_feed(call);
    if (!feed)
        return -1;
    listener_attach(&feed->listener, process);
    return send_feed(call, feed);
}

static int list(Call *call)
{
    AUTO(json_writer_free) JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "processes", '[');
    HOLD(&call->box->lock);
    for (const Process *process = call->box->processes; process; process = process->next) {
        if (!process->listing || !process->pid || process->ended)
            continue;
        if (call_reserve(call, 2 * (json.buffer.size + strlen(process->listing))) < 0)
            return -1;
        json_begin(&json, NULL, '{');
        json_put_raw(&json, "config", process->listing);
        json_put_integer(&json, "pid", process->pid);
        if (process->tag)
            json_put_text(&json, "tag", process->tag);
        json_end(&json, '}');
    }
    json_end(&json, ']');
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

static int write_input(Call *call, Process *process, const cJSON *message)
{
    AUTO_BUFFER Buffer bytes = {0};
    const char *name = process->terminal ? "pty" : "stdin";
    const char *text = json_text(json_member(message, "input"), name);
    if (!text || !base64_decode(&bytes, text))
        return refuse(call, 400, "this process takes its input as `input.%s`, in base64", name);
    return process_write(process, call, bytes.data, bytes.size);
}

static int send_input(Call *call)
{
    AUTO(process_scope) Process *process = select_process(call, call->json, true);
    if (!process || write_input(call, process, call->json) < 0)
        return -1;
    return reply_text(call, 200, "{}");
}

static int close_stdin(Call *call)
{
    AUTO(process_scope) Process *process = select_process(call, call->json, true);
    if (!process)
        return -1;
    if (process->terminal)
        return refuse(call, 400, "a terminal's input cannot be closed; send it the byte 0x04");
    cordon_command_close_input(process->command);
    return reply_text(call, 200, "{}");
}

static int send_signal(Call *call)
{
    AUTO(process_scope) Process *process = select_process(call, call->json, true);
    if (!process)
        return -1;
    const char *name = json_text(call->json, "signal");
    double number = cJSON_GetNumberValue(json_member(call->json, "signal"));
    bool kills = text_equal(name, "SIGNAL_SIGKILL") || number == SIGKILL;
    if (!kills && !text_equal(name, "SIGNAL_SIGTERM") && number != SIGTERM)
        return refuse(call, 501, "the protocol has only SIGNAL_SIGTERM and SIGNAL_SIGKILL; run `kill` for another");
    if (cJSON_IsTrue(json_member(call->json, "cordonCancel")))
        cordon_command_cancel(process->command);
    else
        cordon_command_signal(process->command, kills ? SIGKILL : SIGTERM, NULL);
    /* A client that lists right after a kill expects the process to be gone. */
    int64_t deadline = deadline_after(KILL_TIMEOUT_MS);
    HOLD(&call->box->lock);
    while (kills && !process->ended && clock_us() < deadline)
        wait_a_tick(&process->changed, &call->box->lock);
    return reply_text(call, 200, "{}");
}

static int update(Call *call)
{
    AUTO(process_scope) Process *process = select_process(call, call->json, true);
    uint32_t rows = 0;
    uint32_t columns = 0;
    if (!process || read_size(call, json_member(call->json, "pty"), &rows, &columns) < 0)
        return -1;
    if (!process->terminal)
        return refuse(call, 400, "this process has no terminal");
    cordon_command_resize(process->command, rows, columns, NULL);
    return reply_text(call, 200, "{}");
}

static void release_input(Call *call)
{
    Process *process = call->state;
    Box *box = process->box;
    process_release(process);
    box_release(box);
}

/* The stream holds the process's own box, since the call's may give way to a successor. */
static int begin_input(Call *call)
{
    if (call_wake(call) < 0)
        return -1;
    Process *process = select_process(call, json_member(call->json, "start"), true);
    if (!process)
        return -1;
    box_hold(process->box);
    call->state = process;
    call->release = release_input;
    return 0;
}

static int stream_input(Call *call)
{
    if (!call->state)
        return begin_input(call);
    if (!call->json) {
        AUTO_BUFFER Buffer frames = {0};
        JsonWriter json = {0};
        json_put_raw(&json, NULL, "{}");
        connect_add_frame(&frames, CONNECT_MESSAGE, &json);
        add_end_frame(&frames, 200, NULL);
        call->arena.failed |= frames.failed;
        return reply_bytes(call, 200, CONNECT_STREAM_TYPE, frames.data, frames.size);
    }
    if (json_member(call->json, "keepalive"))
        return 0;
    /* Otherwise a frozen process finds the input in its pipe once it goes on. */
    if (call->box->resumes_on_traffic && call_wake(call) < 0)
        return -1;
    if (process_has_ended(call->state))
        return refuse(call, 404, "the command ended before it took the input");
    return write_input(call, call->state, json_member(call->json, "data"));
}

const Route process_routes[] = {
    {"POST", "/process.Process/Start", start, DIALECT_STREAM, BODY_LARGE_JSON, .tool = "exec_command"},
    {"POST", "/process.Process/Connect", join, DIALECT_STREAM},
    {"POST", "/process.Process/List", list, DIALECT_UNARY},
    {"POST", "/process.Process/SendInput", send_input, DIALECT_UNARY, BODY_LARGE_JSON, .tool = "write_stdin"},
    {"POST", STREAM_INPUT, stream_input, DIALECT_STREAM, BODY_FRAMES, .tool = "write_stdin"},
    {"POST", "/process.Process/CloseStdin", close_stdin, DIALECT_UNARY},
    {"POST", "/process.Process/SendSignal", send_signal, DIALECT_UNARY},
    {"POST", "/process.Process/Update", update, DIALECT_UNARY},
    {0},
};
