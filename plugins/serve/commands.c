/* See commands.h. */
#include "serve/commands.h"
#include "base/error.h"
#include "base/io.h"

#include <sys/param.h>

enum { READY_TIMEOUT_MS = 60000, READY_PAUSE_MS = 20, KEPT_OUTPUT = 600 };

static const char sudo_script[] = {
#include "plugins/serve/inside/sudo.sh.inc"
};

void box_furnish(Box *box)
{
    cordon_make_directory(box->sandbox, USER_HOME, CORDON_AS_COMMAND, NULL);
    cordon_write_file(box->sandbox, "/usr/local/bin/sudo", sudo_script, sizeof sudo_script, 0755, CORDON_AS_COMMAND,
                      NULL);
}

/* For a command that has ended. */
static int status_of(const Process *process, SandboxError *error)
{
    if (process->error.code) {
        *error = process->error;
        return -1;
    }
    if (process->outcome == CORDON_EXITED)
        return process->exit_code;
    return cordon_fail(error, CORDON_E_SETUP, 0, "the command did not finish (%s)",
                       cordon_outcome_name(process->outcome));
}

/* Returns whether the command still runs. */
static bool pass_output(Listener *listener, void (*take)(void *, int, const Buffer *), void *context)
{
    bool running = listener_take(listener);
    for (int stream = 0; stream < STREAMS; stream++) {
        if (listener->taken[stream].size)
            take(context, stream, &listener->taken[stream]);
        listener->taken[stream].size = 0;
    }
    return running;
}

int box_run(Box *box, const Launch *launch, void (*take)(void *, int, const Buffer *), void *context,
            SandboxError *error)
{
    AUTO(listener_detach) Listener listener = {0};
    if (process_start(box, launch, &listener, error) < 0)
        return -1;
    /* Whoever ends the box waits for this thread's claim before it cancels anything. */
    while (pass_output(&listener, take, context))
        if (box->ended || box->server->stopping)
            cordon_command_cancel(listener.process->command);
    return status_of(listener.process, error);
}

static void keep_end(void *context, int stream, const Buffer *output)
{
    (void)stream;
    Buffer *kept = context;
    buffer_add(kept, output->data, output->size);
    buffer_drop(kept, kept->size - MIN(kept->size, KEPT_OUTPUT));
}

typedef struct Service {
    Listener listener; /* of the start command */
    Launch ready;
    Buffer said, ready_said;
} Service;

static void service_free(Service *service)
{
    listener_detach(&service->listener);
    buffer_free(&service->said);
    buffer_free(&service->ready_said);
}

/* A start command may also leave a server behind, and end well. */
static int check_start(Service *service, SandboxError *error)
{
    if (!service->listener.process) {
        poll(NULL, 0, READY_PAUSE_MS);
        return 0;
    }
    if (pass_output(&service->listener, keep_end, &service->said))
        return 0;
    int status = status_of(service->listener.process, error);
    listener_detach(&service->listener);
    if (status > 0)
        return cordon_fail(error, CORDON_E_SETUP, 0, "the template's start command ended with status %d: %s", status,
                           buffer_text(&service->said));
    return status;
}

static int await_ready(Box *box, Service *service, SandboxError *error)
{
    int64_t deadline = deadline_after(READY_TIMEOUT_MS);
    while (clock_us() < deadline && !box->server->stopping) {
        buffer_free(&service->ready_said);
        service->ready.timeout_ms = stricter(MAX(deadline_left_ms(deadline), 1), box->origin->timeout_ms);
        int status = box_run(box, &service->ready, keep_end, &service->ready_said, error);
        if (status < 0)
            return cordon_fail_within(error, "the template's ready command");
        if (status == 0)
            return 0;
        if (check_start(service, error) < 0)
            return -1;
    }
    return cordon_fail(error, CORDON_E_SETUP, 0, "the template's ready command still fails after %d s: %s",
                       READY_TIMEOUT_MS / 1000, buffer_text(&service->ready_said));
}

int box_start_services(Box *box, SandboxError *error)
{
    const char *start = json_text(box->recipe, "start");
    const char *ready = json_text(box->recipe, "ready");
    if (!start && !ready)
        return 0;
    SandboxDecision decision;
    if (!cordon_policy_check_tool(box->origin->policy, "exec_command", NULL, &decision))
        return cordon_fail(error, CORDON_E_DENIED, 0, "the template runs a command, and %.800s", decision.message);
    AUTO_ARENA Arena arena = {0};
    Strings env = {0};
    if (read_variables(&arena, json_member(box->recipe, "build_env"), &env, error) < 0)
        return -1;
    strings_extend(&arena, &env, box->env.items);
    if (arena_check(&arena, error) < 0)
        return -1;
    Launch launch = {.argv = (const char *const[]){"/bin/bash", "-c", start, NULL},
                     .env = env.items,
                     .directory = box->directory,
                     .timeout_ms = box->origin->timeout_ms,
                     .cpu_time_ms = box->origin->cpu_time_ms};
    AUTO(service_free) Service service = {.ready = launch};
    service.ready.argv = (const char *const[]){"/bin/bash", "-c", ready, NULL};
    if (start && process_start(box, &launch, &service.listener, error) < 0)
        return cordon_fail_within(error, "the template's start command");
    if (!ready)
        return 0;
    return await_ready(box, &service, error);
}
