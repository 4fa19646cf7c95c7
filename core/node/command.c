/* One command: its request, its streams, and the library's handle on it. A stream is a pair of sockets, so the library
 * does the flow control, and can still keep a timeout when nobody reads. */
#include "node/call.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* The arguments of "request". Each stream is missing, "pipe", or a descriptor's number as text. */
#define REQUEST_SIGNATURE "l?t?tl?t?t?t?t?b?t?t?tnn?t?t?tnn?G"
enum {
    ARGV,
    CODE,
    LANGUAGE,
    ENV,
    DIRECTORY,
    USER,
    FILE_NAME,
    CONTEXT,
    INPUT,
    STDIN,
    STDOUT,
    STDERR,
    ROWS,
    COLUMNS,
    TIMEOUT,
    CPU_TIME,
    OUTPUT_LIMIT,
    TRACK_CHANGES,
    LAST,
    PROGRAM
};
enum { STREAMS = 3 };

typedef struct Command {
    Value arguments; /* which the request borrows */
    SandboxRequest *request;
    SandboxCommand *handle;
    int streams[STREAMS]; /* the library's ends */
    bool is_socket[STREAMS];
    int control[2]; /* for a compilation, which has no handle */
} Command;

static void close_all(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

static int release_command(void *object, SandboxError *error)
{
    (void)error;
    Command *command = object;
    cordon_command_free(command->handle);
    cordon_request_free(command->request);
    close_all(command->streams, STREAMS);
    close_all(command->control, 2);
    value_free(&command->arguments);
    free(command);
    return 0;
}

/* Cancels, and does not wait for the output to be read. */
static void abandon(void *object)
{
    Command *command = object;
    if (command->handle)
        cordon_command_cancel(command->handle);
    if (command->control[1] >= 0)
        cordon_control_send(command->control[1], (SandboxControl){CORDON_CONTROL_CANCEL});
    for (size_t i = STDOUT - STDIN; i < STREAMS; i++)
        if (command->is_socket[i])
            shutdown(command->streams[i], SHUT_RDWR);
}

static int release_program(void *program, SandboxError *error)
{
    (void)error;
    cordon_program_free(program);
    return 0;
}

static const ResourceKind command_kind = {'C', release_command, abandon};
static const ResourceKind program_kind = {'G', release_program};

static int make_pair(int ends[2], SandboxError *error)
{
#ifdef SOCK_CLOEXEC
    int type = SOCK_STREAM | SOCK_CLOEXEC;
#else
    int type = SOCK_STREAM;
#endif
    if (socketpair(AF_UNIX, type, 0, ends) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a stream for the command");
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return 0;
}

/* A descriptor of the caller's is copied, so that it lasts even if the caller closes it. */
static int open_stream(Command *command, size_t index, const char *wanted, int *outer, SandboxError *error)
{
    if (!wanted)
        return 0;
    if (*wanted != 'p') {
        command->streams[index] = fcntl((int)strtol(wanted, NULL, 10), F_DUPFD_CLOEXEC, STREAMS);
        if (command->streams[index] < 0)
            return cordon_fail(error, CORDON_E_INVALID, errno, "use the file descriptor %s", wanted);
        return 0;
    }
    int ends[2];
    if (make_pair(ends, error) < 0)
        return -1;
    command->streams[index] = ends[0];
    command->is_socket[index] = true;
    *outer = ends[1];
    return 0;
}

/* Has the library read text such as "2m" or "64K", as it would for that key. */
static int read_amount(const char *key, const char *text, const char *origin, int64_t *amount, SandboxError *error)
{
    if (!text)
        return 0;
    SandboxConfig *config = cordon_config_new();
    if (!config)
        return cordon_fail(error, CORDON_E_MEMORY, 0, "out of memory");
    int status = cordon_config_set(config, key, text, origin, error);
    *amount = cordon_config_amount(config, key);
    cordon_config_free(config);
    return status;
}

static int fill(SandboxRequest *request, Call *call)
{
    if (argument(call, ARGV)->count)
        request->argv = texts_at(call, ARGV);
    request->code = text_at(call, CODE);
    request->language = text_at(call, LANGUAGE);
    if (argument(call, ENV)->count)
        request->env = texts_at(call, ENV);
    request->directory = text_at(call, DIRECTORY);
    request->user = text_at(call, USER);
    request->file_name = text_at(call, FILE_NAME);
    request->context = text_at(call, CONTEXT);
    request->input = text_at(call, INPUT);
    request->input_size = argument(call, INPUT)->size;
    request->rows = (uint32_t)number_at(call, ROWS);
    request->columns = (uint32_t)number_at(call, COLUMNS);
    request->separate_err = request->rows && text_at(call, STDERR);
    request->track_changes = number_at(call, TRACK_CHANGES);
    request->last = number_at(call, LAST);
    if (optional_object_at(call, PROGRAM))
        cordon_program_use(object_at(call, PROGRAM), request);

    SandboxError *error = &call->error;
    if (read_amount("limits.timeout", text_at(call, TIMEOUT), "the option timeout", &request->timeout_ms, error) < 0)
        return -1;
    if (read_amount("limits.cpu_time", text_at(call, CPU_TIME), "the option cpuTime", &request->cpu_time_ms, error) < 0)
        return -1;
    return read_amount("limits.output", text_at(call, OUTPUT_LIMIT), "the option maxOutput", &request->output_limit,
                       error);
}

/* Gives the command, and JavaScript's end of each stream or -1. */
static int make_request(Call *call)
{
    Command *command = malloc(sizeof *command);
    if (!command)
        return call_fail_memory(call);
    *command = (Command){.request = cordon_request_new(), .streams = {-1, -1, -1}, .control = {-1, -1}};
    int outer[STREAMS] = {-1, -1, -1};
    int status = command->request ? fill(command->request, call) : call_fail_memory(call);
    for (size_t i = 0; i < STREAMS && status == 0; i++)
        status = open_stream(command, i, text_at(call, STDIN + i), &outer[i], &call->error);
    if (status < 0 || !command->request) {
        close_all(outer, STREAMS);
        release_command(command, NULL);
        return -1;
    }
    command->request->input_fd = command->streams[0];
    command->request->out.fd = command->streams[1];
    command->request->err.fd = command->streams[2];
    command->arguments = call->arguments;
    call->arguments = (Value){VALUE_NONE};
    call->result = VALUES(bridge_adopt(call->caller.bridge, &command_kind, command), value_number(outer[0]),
                          value_number(outer[1]), value_number(outer[2]));
    return 0;
}

/* The output is copied as it is, and need not pass through JSON as well. */
static Value read_result(SandboxResult *result)
{
    Value out = value_bytes(result->out, result->out_size);
    Value err = value_bytes(result->err, result->err_size);
    result->out_size = result->err_size = 0;
    return VALUES(value_take_text(cordon_result_json(result)), out, err);
}

static int start(Call *call)
{
    Command *command = object_at(call, 0);
    int flags = number_at(call, 2) ? CORDON_WAIT_TURN : 0;
    return cordon_command_start(object_at(call, 1), command->request, flags, &command->handle, &call->error);
}

static int wait_for_end(Call *call)
{
    Command *command = object_at(call, 0);
    const char *out = text_at(call, 2);
    SandboxResult *result;
    if (cordon_command_wait(command->handle, CORDON_FOREVER, &result, &call->error) < 0)
        return -1;
    if (out && cordon_copy_changes(object_at(call, 1), result, out, &call->error) < 0)
        return -1;
    call->result = read_result(result);
    return 0;
}

static int check_out(Call *call)
{
    return cordon_copy_changes(object_at(call, 0), NULL, text_at(call, 1), &call->error);
}

static int cancel(Call *call)
{
    Command *command = object_at(call, 0);
    cordon_command_cancel(command->handle);
    return 0;
}

static int send_signal(Call *call)
{
    Command *command = object_at(call, 0);
    return cordon_command_signal(command->handle, (int)number_at(call, 1), &call->error);
}

static int resize(Call *call)
{
    Command *command = object_at(call, 0);
    uint32_t rows = (uint32_t)number_at(call, 1);
    return cordon_command_resize(command->handle, rows, (uint32_t)number_at(call, 2), &call->error);
}

static int prepare_compile(Call *call)
{
    Command *command = object_at(call, 0);
    if (make_pair(command->control, &call->error) < 0)
        return -1;
    command->request->control_fd = command->control[0];
    return 0;
}

/* Gives the compiler's result, and the program if there is one. */
static int compile(Call *call)
{
    Command *command = object_at(call, 0);
    SandboxProgram *program;
    SandboxResult *result;
    if (cordon_pool_compile(object_at(call, 1), command->request, &program, &result, &call->error) < 0)
        return -1;
    call->result = VALUES(read_result(result));
    cordon_result_free(result);
    if (program)
        value_add(&call->result, bridge_adopt(call->caller.bridge, &program_kind, program));
    return 0;
}

const Operation command_operations[] = {
    {"request", REQUEST_SIGNATURE, make_request},
    {"start", "CSn", start},
    {"wait", "CS?t", wait_for_end},
    {"checkOut", "St", check_out},
    {"cancel", "C", cancel},
    {"signal", "Cn", send_signal},
    {"resize", "Cnn", resize},
    {"prepareCompile", "C", prepare_compile},
    {"compile", "CP", compile},
    {0},
};
