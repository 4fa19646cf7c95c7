/* Carries a stream by a program, and makes a whole backend of that. */
#include "stream/program.h"
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"

#include <poll.h>
#include <sys/socket.h>

extern char **environ;

enum { LONGEST_COMPLAINT = 600 };
/* How long a program may take to end, once its stream has. */
enum { ENDING_MS = 2000 };

static void *run(void *context)
{
    Program *program = context;
    SandboxRequest request = {.size = sizeof request,
                              .argv = program->argv,
                              .env = program->env ? program->env : (const char *const[]){NULL},
                              .warm = program->descriptors,
                              .directory = program->sandbox ? "/" : NULL,
                              .input_fd = program->ends[1],
                              .control_fd = program->control[0],
                              .out = {.fd = program->ends[1]},
                              .err = {.write = capture_write, .context = &program->complaint, .fd = -1}};
    if (program->sandbox)
        program->sandbox->execute(program->sandbox, &request, program->result, &program->error);
    else
        cordon_spawn(NULL, &request, program->result, &program->error);
    capture_finish(&program->complaint);
    io_write_all(program->ended[1], "", 1);
    shutdown(program->ends[1], SHUT_RDWR);
    return NULL;
}

bool program_await_end(const Program *program)
{
    return io_wait(program->ended[0], POLLIN, deadline_after(ENDING_MS)) > 0;
}

void program_explain(const Program *program, SandboxError *error)
{
    if (!program_await_end(program))
        return;
    AUTO_BUFFER Buffer words = {0};
    text_add_plain_line(&words, program->complaint.kept.data, program->complaint.kept.size);
    if (program->error.code)
        cordon_fail(error, CORDON_E_LOST, 0, "%s has ended: %s", program->name, program->error.message);
    else if (words.size)
        cordon_fail(error, CORDON_E_LOST, 0, "%s has ended: %s", program->name, words.data);
    else if (program->result->outcome == CORDON_SIGNALED)
        cordon_fail(error, CORDON_E_LOST, 0, "%s was ended by signal %d", program->name, (int)program->result->signal);
}

static void explain(void *program, SandboxError *error)
{
    if (error->os_error != ETIMEDOUT)
        program_explain(program, error);
}

int program_start(Program *program, SandboxError *error)
{
    program->complaint = (Capture){.limit = LONGEST_COMPLAINT};
    program->error = (SandboxError){0};
    program->result = cordon_result_new();
    if (!program->result)
        return fail_memory(error);
    if (system_socket_pair(program->ends) < 0 || io_set_nonblocking(program->ends[0]) < 0 ||
        io_set_nonblocking(program->ends[1]) < 0 || system_pipe(program->control) < 0 ||
        system_pipe(program->ended) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a stream to %s", program->name);
    if (thread_start(&program->thread, run, program) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start a thread for %s", program->name);
    program->has_thread = true;
    return 0;
}

int program_connect(Program *program, SandboxError *error)
{
    StreamLink link = {.name = program->name, .fd = program->ends[0], .explain = explain, .context = program};
    program->stream = stream_connect(&link, error);
    if (!program->stream)
        return -1;
    return 0;
}

void program_end(Program *program)
{
    bool is_empty = stream_close(TAKE(program->stream));
    io_hang_up(&program->ends[0]);
    if (program->has_thread) {
        /* One on the host may have something to clear up. In a sandbox, all that goes with the sandbox. */
        if (!is_empty || program->sandbox || !program_await_end(program))
            cordon_control_send(program->control[1], (SandboxControl){CORDON_CONTROL_CANCEL});
        pthread_join(program->thread, NULL);
    }
    program->has_thread = false;
    close_fd(&program->ends[1]);
    for (size_t end = 0; end < 2; end++) {
        close_fd(&program->control[end]);
        close_fd(&program->ended[end]);
    }
    buffer_free(&program->complaint.kept);
    cordon_result_free(TAKE(program->result));
}

typedef struct Carried {
    SandboxBackend backend;
    Arena arena;
    Program program;
} Carried;

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    return stream_execute(((Carried *)self)->program.stream, request, result, error);
}

static void dispose(SandboxBackend *self)
{
    Carried *carried = (Carried *)self;
    program_end(&carried->program);
    arena_free(&carried->arena);
    free(carried);
}

static int open_carried(Carried *carried, const SandboxSetup *setup, const StreamPlan *plan, SandboxError *error)
{
    if (arena_check(&carried->arena, error) < 0 || program_start(&carried->program, error) < 0)
        return -1;
    if (program_connect(&carried->program, error) == 0)
        return stream_start(carried->program.stream, setup, plan, error);
    /* The far end was never reached, so another backend may be tried. */
    if (error->code == CORDON_E_LOST)
        error->code = CORDON_E_UNAVAILABLE;
    return -1;
}

int stream_backend_create(const SandboxSetup *setup, const char *name, const char *const *argv, const StreamPlan *plan,
                          SandboxBackend **backend, SandboxError *error)
{
    Carried *carried = malloc(sizeof *carried);
    if (!carried)
        return fail_memory(error);
    *carried = (Carried){.backend = {execute, dispose}, .program = PROGRAM_NONE};
    carried->program.name = arena_text(&carried->arena, name);
    carried->program.argv = strings_copy(&carried->arena, argv).items;
    carried->program.env = strings_copy(&carried->arena, (const char *const *)environ).items;
    if (open_carried(carried, setup, plan, error) < 0) {
        dispose(&carried->backend);
        return -1;
    }
    *backend = &carried->backend;
    return 0;
}

int stream_backend_control(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                           SandboxError *error)
{
    (void)arguments;
    return stream_control(((Carried *)self)->program.stream, operation, reply, error);
}
