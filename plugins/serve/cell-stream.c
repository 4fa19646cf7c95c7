/* Runs a cell on a thread of its own, whose callbacks queue the lines that the connection's thread sends. */
#include "serve/cell-stream.h"
#include "base/error.h"
#include "base/json-message.h"
#include "base/text.h"
#include "serve/cell-lines.h"

#include <inttypes.h>
#include <sys/param.h>

/* Of output, in one line and in the queue. */
enum { PIECE = 16 << 10 };
/* A result is held as it arrives, parsed, whole and as a line, while the one before it is still being sent. */
enum { RESULT_COPIES = 5 };

typedef struct CellStream {
    Box *box;
    const char *context;
    Visit visit;
    SandboxCommand *command;
    Buffer unfinished[STREAMS];
    _Atomic int64_t cost; /* in SHARE_MEMORY */

    /* Under the box's lock. */
    pthread_cond_t changed;
    Buffer queued;
    bool started, ended, abandoned;
} CellStream;

cJSON *contexts_read(const Box *box, SandboxError *error)
{
    AUTO_FREE char *text = NULL;
    if (cordon_context_list(box->sandbox, &text, error) < 0)
        return NULL;
    return message_parse(text, strlen(text), error);
}

const cJSON *contexts_find(const cJSON *contexts, const char *name)
{
    const cJSON *each;
    cJSON_ArrayForEach(each, json_member(contexts, "contexts"))
        if (text_equal(json_text(each, "name"), name))
            return each;
    return NULL;
}

/* Takes the lines over. A client that falls behind holds the cell up, as a pipe would. */
static void queue_lines(CellStream *stream, Buffer *lines)
{
    Box *box = stream->box;
    HOLD(&box->lock);
    if (stream->queued.size || stream->queued.failed) {
        buffer_add(&stream->queued, lines->data, lines->size);
        stream->queued.failed |= lines->failed;
        buffer_free(lines);
    } else {
        buffer_free(&stream->queued);
        stream->queued = *lines;
    }
    pthread_cond_broadcast(&stream->changed);
    while (stream->queued.size >= PIECE && !stream->abandoned && !box->ended)
        wait_a_tick(&stream->changed, &box->lock);
    if (stream->abandoned || box->ended)
        buffer_free(&stream->queued);
}

static int take_output(CellStream *stream, int which, const char *data, size_t size)
{
    for (size_t done = 0; done < size; done += PIECE) {
        Buffer lines = {0};
        cell_add_output(&lines, which, &stream->unfinished[which], data + done, MIN(size - done, PIECE));
        queue_lines(stream, &lines);
    }
    return 0;
}

static int take_out(void *stream, const void *data, size_t size)
{
    return take_output(stream, STREAM_OUT, data, size);
}

static int take_err(void *stream, const void *data, size_t size)
{
    return take_output(stream, STREAM_ERR, data, size);
}

static void take_value(void *stream, const SandboxValue *value)
{
    Buffer lines = {0};
    cell_add_value(&lines, value);
    queue_lines(stream, &lines);
}

/* The cell keeps the room for its largest result until it ends. */
static int reserve_value(void *context, uint64_t size)
{
    CellStream *stream = context;
    int64_t more = RESULT_COPIES * (int64_t)size - FREE_BYTES - stream->cost;
    if (more <= 0)
        return 0;
    if (share_take(stream->box->tenant, stream->box, SHARE_MEMORY, more, &(SandboxError){0}) < 0)
        return -1;
    stream->cost += more;
    return 0;
}

static void announce_start(CellStream *stream)
{
    AUTO_JSON cJSON *contexts = contexts_read(stream->box, &(SandboxError){0});
    const cJSON *count = json_member(contexts_find(contexts, stream->context), "cells");
    HOLD(&stream->box->lock);
    buffer_format(&stream->queued, "{\"type\":\"number_of_executions\",\"execution_count\":%d}\n",
                  count ? count->valueint : 1);
    stream->started = true;
    pthread_cond_broadcast(&stream->changed);
}

static void take_event(void *context, int event)
{
    CellStream *stream = context;
    if (event == CORDON_EVENT_STARTED)
        announce_start(stream);
    if (event != CORDON_EVENT_ENDED)
        return;
    /* So that a slow client cannot hold up a kill. */
    box_leave(&stream->visit);
    HOLD(&stream->box->lock);
    stream->ended = true;
    pthread_cond_broadcast(&stream->changed);
}

static void cancel(void *context)
{
    const CellStream *stream = context;
    if (stream->command)
        cordon_command_cancel(stream->command);
}

static const char *find_reason(const SandboxResult *result, const char *target)
{
    for (size_t i = 0; i < result->denied_count; i++)
        if (text_equal(result->denied[i].kind, "limit") && text_equal(result->denied[i].target, target))
            return result->denied[i].reason;
    return NULL;
}

static void add_outcome(Call *call, const SandboxResult *result, Buffer *out)
{
    const char *state = "the context keeps its state";
    if (result->state_lost)
        state = find_reason(result, "context");
    if (!state)
        state = "the context starts afresh at its next cell";
    if (find_reason(result, "results"))
        cell_add_error(
            out, "ResultTooLarge",
            "a result may hold at most 64 MiB, and less while the server is short of memory; write it to a file");
    if (result->outcome == CORDON_TIMED_OUT)
        cell_add_error(out, "TimeoutError",
                       arena_format(&call->arena, "the code ran past the server's --timeout; %s", state));
    else if (result->state_lost)
        cell_add_error(out, "ContextEnded",
                       arena_format(&call->arena, "%s (%s, status %d)", state, cordon_outcome_name(result->outcome),
                                    result->exit_code));
}

static void add_ending(Call *call, Buffer *out)
{
    CellStream *stream = call->state;
    for (int which = 0; which < STREAMS; which++)
        cell_add_output(out, which, &stream->unfinished[which], NULL, 0);
    SandboxResult *result;
    SandboxError error;
    if (cordon_command_wait(stream->command, 0, &result, &error) < 0) {
        box_note_error(call->box, &error);
        cell_add_error(out, "ContextEnded", error.message);
    } else {
        add_outcome(call, result, out);
    }
    buffer_add_text(out, "{\"type\":\"end_of_execution\"}\n");
}

/* Returns whether the cell has ended. */
static bool take_lines(CellStream *stream, Buffer *out)
{
    HOLD(&stream->box->lock);
    if (!stream->queued.size && !stream->ended)
        wait_a_tick(&stream->changed, &stream->box->lock);
    buffer_free(out);
    *out = stream->queued;
    stream->queued = (Buffer){0};
    pthread_cond_broadcast(&stream->changed);
    return stream->ended;
}

static Flow produce_lines(Call *call, Buffer *out)
{
    bool ended = take_lines(call->state, out);
    if (call->box->ended)
        return FLOW_DROP;
    if (!ended)
        return FLOW_MORE;
    add_ending(call, out);
    return FLOW_END;
}

/* Under the lock. A cell that is frozen cannot take an interrupt, so a cancel would kill its context. */
static void await_thaw(CellStream *stream)
{
    Box *box = stream->box;
    while (stream->started && !stream->ended && !box->ended && (box->paused || box->claimed))
        wait_a_tick(&stream->changed, &box->lock);
}

/* A client's timeout only drops the connection, which cancels the cell. */
static void release_stream(Call *call)
{
    CellStream *stream = call->state;
    pthread_mutex_lock(&stream->box->lock);
    stream->abandoned = true;
    await_thaw(stream);
    SandboxCommand *command = TAKE(stream->command);
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->box->lock);
    cordon_command_free(command);
    box_leave(&stream->visit);
    share_return(stream->box->tenant, stream->box, SHARE_MEMORY, stream->cost);
    buffer_free(&stream->queued);
    for (int which = 0; which < STREAMS; which++)
        buffer_free(&stream->unfinished[which]);
    pthread_cond_destroy(&stream->changed);
}

static int start(CellStream *stream, const CellLaunch *launch, SandboxError *error)
{
    Box *box = stream->box;
    AUTO(request_scope) SandboxRequest *request = cordon_request_new();
    if (!request)
        return fail_memory(error);
    request->context = launch->context;
    request->language = launch->language;
    request->code = launch->code;
    request->env = launch->env;
    request->timeout_ms = box->origin->timeout_ms;
    request->out = (SandboxSink){take_out, stream, -1};
    request->err = (SandboxSink){take_err, stream, -1};
    request->notify = take_event;
    request->notify_context = stream;
    request->notify_result = take_value;
    request->reserve_result = reserve_value;
    request->results_context = stream;
    if (box_enter(box, &stream->visit, error) < 0)
        return -1;
    HOLD(&box->lock);
    /* The cancel may have come already, and found no command. */
    if (box->ended)
        return cordon_fail(error, CORDON_E_LOST, 0, "the sandbox has ended");
    box->tenant->counts[COUNT_COMMANDS]++;
    return cordon_command_start(box->sandbox, request, 0, &stream->command, error);
}

/* Until then, a failure can still be the reply's status. */
static int await_start(Call *call, CellStream *stream)
{
    pthread_mutex_lock(&call->box->lock);
    while (!stream->started && !stream->ended && !call_abandoned(call))
        wait_a_tick(&stream->changed, &call->box->lock);
    bool started = stream->started;
    bool ended = stream->ended;
    pthread_mutex_unlock(&call->box->lock);
    if (started)
        return 0;
    if (!ended || call->box->ended)
        return refuse_gone(call);
    SandboxError error;
    if (cordon_command_wait(stream->command, 0, NULL, &error) > 0)
        return 0;
    box_note_error(call->box, &error);
    return refuse_error(call, &error);
}

int cell_stream(Call *call, const CellLaunch *launch)
{
    CellStream *stream = arena_alloc(&call->arena, sizeof *stream);
    if (call->arena.failed)
        return -1;
    *stream = (CellStream){.box = call->box,
                           .context = launch->context,
                           .visit = {cancel, stream, VISIT_LASTING},
                           .changed = PTHREAD_COND_INITIALIZER};
    call->state = stream;
    call->release = release_stream;
    SandboxError error;
    /* An interpreter cannot start in a frozen sandbox. */
    AUTO_VISIT Visit starting = {0};
    if (box_enter(call->box, &starting, &error) < 0 || start(stream, launch, &error) < 0)
        return refuse_error(call, &error);
    if (await_start(call, stream) < 0)
        return -1;
    return reply_stream(call, 200, "application/x-ndjson", MHD_SIZE_UNKNOWN, produce_lines);
}
