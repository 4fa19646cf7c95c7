/* The stage that lets other processes reach a sandbox. It logs what happens, begins to listen once the sandbox turns
 * out to last, and serves the operations "logs", "status" and "stop". */
#include "base/error.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "contexts/contexts.h"
#include "files/workspace.h"
#include "running/questions.h"
#include "running/running.h"

#include <cordon/running.h>
#include <stdio.h>

/* Beside an opening that took this long, listening costs nothing. Such a backend may send no CORDON_EVENT_LASTING. */
enum { SLOW_OPENING_MS = 100 };
enum { KILL_AGAIN_MS = 20, KILL_TIMEOUT_MS = 5000, LONGEST_COMMAND = 400 };

typedef struct Running {
    Sandbox *sandbox;
    bool is_reachable; /* by its config */
    int64_t started_ms;
    EventLog log;
    atomic_bool paused;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    size_t requests, under_way;
    bool listens_at_first_request;
    bool has_tried, stopped;
    Arena arena;
    int directory, stop_fd;
    RunningEntry entry;
    Listener *listener;
} Running;

/* A request of the caller's, whose callbacks pass through here. */
typedef struct Watched {
    Running *running;
    const SandboxRequest *request;
} Watched;

static Running *running_of(const Sandbox *sandbox)
{
    return stage_state(sandbox, &running_stage);
}

static void try_listening(Running *running);

static void record(void *context, const char *event, const char *target, const char *detail)
{
    Running *running = context;
    log_add(&running->log, event, target, detail);
    /* So that `cordon watch` can answer. */
    if (text_equal(event, "ask") && running->sandbox->is_open) {
        HOLD(&running->lock);
        try_listening(running);
    }
}

static int plan(Sandbox *sandbox, SandboxError *error)
{
    (void)error;
    Running *running = running_of(sandbox);
    *running = (Running){.sandbox = sandbox,
                         .is_reachable = !cJSON_IsFalse(config_value(sandbox->config, "reachable")),
                         .started_ms = clock_wall_ms(),
                         .log = EVENT_LOG_EMPTY,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER,
                         .directory = -1,
                         .stop_fd = -1,
                         .entry.fd = -1};
    sandbox->record = record;
    sandbox->record_context = running;
    return 0;
}

static int note_opening(Sandbox *sandbox, SandboxError *error)
{
    (void)error;
    Running *running = running_of(sandbox);
    running->listens_at_first_request = clock_wall_ms() - running->started_ms > SLOW_OPENING_MS;
    return 0;
}

static void describe(Running *running)
{
    const Sandbox *sandbox = running->sandbox;
    RunningEntry *entry = &running->entry;
    const char *workspace = cordon_config_text(sandbox->config, "workspace");
    if (workspace)
        entry->workspace = path_real(&running->arena, workspace);
    entry->id = sandbox->id;
    entry->name = cordon_config_text(sandbox->config, "name");
    entry->backend = cordon_backend_name(sandbox);
    entry->started_ms = running->started_ms;
    entry->pid = getpid();
    entry->closes_on_stop = running->stop_fd >= 0;
    entry->facts = sandbox->facts;
    entry->user = sandbox->spec.abi.user;
    entry->paths = sandbox->spec.paths;
    entry->hidden = workspace_hidden(&running->arena, sandbox).items;
}

/* Under the lock. */
static int begin_listening(Running *running, SandboxError *error)
{
    running->has_tried = true;
    running->directory = entries_open(true, error);
    if (running->directory < 0)
        return -1;
    /* This clears away what killed holders have left, also for a user who never lists them. */
    AUTO_ARENA Arena arena = {0};
    entries_read(&arena, running->directory, &(RunningEntries){0}, NULL);
    describe(running);
    if (arena_check(&running->arena, error) < 0)
        return -1;
    if (entry_create(&running->arena, running->directory, &running->entry) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make an entry for the running sandbox");
    int socket = entry_listen(running->directory, running->entry.id);
    if (socket >= 0)
        running->listener = listener_start(running->sandbox, socket);
    if (!running->listener || entry_publish(&running->entry) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "listen for calls on the running sandbox");
    return 0;
}

/* Under the lock. A run that nobody asked to reach goes on if this fails, as with a home that cannot be written. */
static void try_listening(Running *running)
{
    if (running->is_reachable && !running->has_tried)
        begin_listening(running, &(SandboxError){0});
}

/* For the process that is waiting in "stop". */
static void add_report(void *context, const char *line)
{
    Running *running = context;
    record(running, "note", line, "");
    dprintf(running->entry.fd, "%s\n", line);
}

int cordon_listen(Sandbox *sandbox, int stop_fd, SandboxError *error)
{
    Running *running = running_of(sandbox);
    if (!running || !running->is_reachable)
        return cordon_fail(error, CORDON_E_INVALID, 0, "this sandbox is attached, or its config has `reachable` off");
    HOLD(&running->lock);
    if (running->listener && stop_fd < 0)
        return 0;
    if (running->has_tried)
        return cordon_fail(error, CORDON_E_INVALID, 0, "call cordon_listen() once, before the first request");
    running->stop_fd = stop_fd;
    if (begin_listening(running, error) < 0)
        return -1;
    if (stop_fd >= 0)
        cordon_config_on_progress(sandbox->config, add_report, running);
    return 0;
}

static void pass_event(void *context, int event)
{
    const Watched *watched = context;
    if (event != CORDON_EVENT_LASTING) {
        if (watched->request->notify)
            watched->request->notify(watched->request->notify_context, event);
        return;
    }
    HOLD(&watched->running->lock);
    try_listening(watched->running);
}

static void pass_denial(void *context, const SandboxDenial *denial)
{
    const Watched *watched = context;
    /* The network's are recorded as they happen, once for all commands. */
    if (!text_equal(denial->kind, "network"))
        record(watched->running, "deny", denial->target, denial->reason);
    if (watched->request->notify_denial)
        watched->request->notify_denial(watched->request->notify_context, denial);
}

static void summarize(const SandboxRequest *request, char text[static LONGEST_COMMAND])
{
    size_t size = 0;
    *text = '\0';
    if (request->code)
        size = (size_t)snprintf(text, LONGEST_COMMAND, "%.*s", LONGEST_COMMAND - 1, request->code);
    for (const char *const *word = request->argv; word && *word && size + 1 < LONGEST_COMMAND; word++)
        size += (size_t)snprintf(text + size, LONGEST_COMMAND - size, size ? " %.400s" : "%.400s", *word);
}

static int enter(Running *running, const char *summary, SandboxError *error)
{
    HOLD(&running->lock);
    if (running->stopped)
        return cordon_fail(error, CORDON_E_LOST, 0, "the sandbox was stopped");
    if (!running->requests && !running->has_tried)
        running->entry.command = arena_text(&running->arena, summary);
    if (running->requests || running->listens_at_first_request)
        try_listening(running);
    running->requests++;
    running->under_way++;
    return 0;
}

/* Whoever is watching the command may not be the one who stopped it. */
static void leave(Running *running, SandboxResult *result)
{
    pthread_mutex_lock(&running->lock);
    bool stopped = running->stopped;
    pthread_mutex_unlock(&running->lock);
    if (stopped && result && result->outcome == CORDON_CANCELLED)
        cordon_result_deny(result, "limit", "stop", "the sandbox was stopped, as by `cordon stop`");
    HOLD(&running->lock);
    running->under_way--;
    pthread_cond_broadcast(&running->changed);
}

static int execute(const Execution *execution, const SandboxRequest *given, SandboxResult **result, SandboxError *error)
{
    Running *running = running_of(execution->sandbox);
    char summary[LONGEST_COMMAND];
    summarize(given, summary);
    if (enter(running, summary, error) < 0)
        return -1;
    /* An attached process's file calls are logged as such, and not as the scripts that carry them. */
    bool is_logged = !given->purpose;
    if (is_logged)
        record(running, "start", summary, "");
    SandboxRequest request = *given;
    request.notify = pass_event;
    request.notify_denial = pass_denial;
    request.notify_context = &(Watched){running, given};
    int status = execution_continue(execution, &request, result, error);
    char ending[64] = "the sandbox failed";
    if (status == 0)
        snprintf(ending, sizeof ending, "%s, status %d", cordon_outcome_name((*result)->outcome), (*result)->exit_code);
    if (is_logged)
        record(running, "end", summary, ending);
    leave(running, status == 0 ? *result : NULL);
    return status;
}

/* Returns whether any request is still under way, after a short wait for them. */
static bool has_requests(Running *running)
{
    HOLD(&running->lock);
    if (running->under_way)
        thread_wait(&running->changed, &running->lock, deadline_after(KILL_AGAIN_MS));
    return running->under_way;
}

/* Again and again, since a request that had been let in may not have started its command yet. */
static int kill_all(Running *running, SandboxError *error)
{
    int64_t deadline = deadline_after(KILL_TIMEOUT_MS);
    do {
        AUTO_FREE char *reply = NULL;
        if (sandbox_control_plugins(running->sandbox, "kill", "{}", &reply, error) < 0)
            return error->code == CORDON_E_LOST ? 0 : -1;
    } while (has_requests(running) && clock_us() < deadline);
    return 0;
}

static void set_stopped(Running *running, bool stopped)
{
    HOLD(&running->lock);
    running->stopped = stopped;
}

/* Others no longer find the sandbox. */
static void withdraw(Running *running)
{
    log_end(&running->log);
    HOLD(&running->lock);
    running->has_tried = true;
    if (running->entry.fd >= 0)
        entry_remove(running->directory, running->entry.id);
}

/* The files stay within the holder's reach, so that it can save them or copy them out. */
static int stop(Running *running, SandboxError *error)
{
    bool closes = running->stop_fd >= 0;
    set_stopped(running, true);
    /* Closing ends the processes on any backend. */
    if (kill_all(running, error) < 0 && !closes) {
        set_stopped(running, false);
        return cordon_fail_within(error, "only the process %d, which holds it, can end this sandbox", (int)getpid());
    }
    record(running, "control", "stop", "");
    withdraw(running);
    if (!closes)
        return 0;
    int status = cordon_save(running->sandbox, error);
    GUARD_PIPES;
    io_write_all(running->stop_fd, "", 1);
    return status;
}

static int report_status(Running *running, char **reply, SandboxError *error)
{
    AUTO_FREE char *text = NULL;
    AUTO_JSON cJSON *published = NULL;
    if (sandbox_control_plugins(running->sandbox, "ports", "{}", &text, error) == 0 && text)
        published = message_parse(text, strlen(text), NULL);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    if (json_member(published, "ports"))
        json_put_value(&json, "ports", json_member(published, "ports"));
    else
        json_put_raw(&json, "ports", "[]");
    json_put_bool(&json, "paused", running->paused);
    json_put_text(&json, "id", running->sandbox->id);
    json_end(&json, '}');
    return json_deliver(&json, reply, error);
}

static int pass_to_plugins(const Sandbox *sandbox, const ControlCall *call, char **reply, SandboxError *error)
{
    if (text_equal(call->operation, "rules"))
        return change_rules(sandbox, call, reply, error);
    if (text_equal(call->operation, "ports"))
        return change_network(sandbox, call->operation, call->arguments, reply, error);
    return sandbox_control_plugins(sandbox, call->operation, call->arguments, reply, error);
}

static int control(Sandbox *sandbox, const ControlCall *call, char **reply, SandboxError *error)
{
    Running *running = running_of(sandbox);
    const char *operation = call->operation;
    if (text_equal(operation, "logs"))
        return log_read(&running->log, call->parsed, reply, error);
    if (text_equal(operation, "status"))
        return report_status(running, reply, error);
    if (text_equal(operation, "stop"))
        return stop(running, error);
    if (text_equal(operation, "questions"))
        return questions_list(sandbox, reply, error);
    if (text_equal(operation, "answer"))
        return questions_answer(sandbox, call->parsed, error);
    int served = contexts_control(sandbox, call, reply, error);
    if (served)
        return served < 0 ? -1 : 0;
    if (pass_to_plugins(sandbox, call, reply, error) < 0)
        return -1;
    bool pauses = text_equal(operation, "pause");
    bool goes_on = text_equal(operation, "resume") || text_equal(operation, "kill");
    if (pauses || goes_on) {
        running->paused = pauses;
        pause_clock_set(&sandbox->clock, pauses);
    }
    /* A policy's headers may hold secrets. */
    if (pauses || goes_on || text_equal(operation, "policy"))
        record(running, "control", operation, "");
    else if (call->parsed->child && !text_equal(operation, "audit"))
        record(running, "control", operation, call->arguments);
    return 0;
}

static void stop_listening(Sandbox *sandbox)
{
    Running *running = running_of(sandbox);
    withdraw(running);
    listener_end(TAKE(running->listener));
}

/* The entry's lock goes last of all, so whoever waits for it finds the sandbox's name free. */
static void release(Sandbox *sandbox)
{
    Running *running = running_of(sandbox);
    if (running->stop_fd >= 0)
        cordon_config_on_progress(sandbox->config, NULL, NULL);
    close_fd(&running->entry.fd);
    close_fd(&running->directory);
    arena_free(&running->arena);
    log_free(&running->log);
    pthread_cond_destroy(&running->changed);
    pthread_mutex_destroy(&running->lock);
}

const Stage running_stage = {
    .state_size = sizeof(Running), .plan = plan, .execute = execute, .control = control, .release = release};

const Stage listener_stage = {.open = note_opening, .close = stop_listening};
