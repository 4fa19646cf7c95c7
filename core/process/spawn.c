/* cordon_spawn(): runs a program on the host for a backend.
 *
 *   caller --fork--> monitor --fork--> command, in a process group of its own
 *
 * The monitor leads the session and reports over a socket, so the status survives a host that ignores SIGCHLD, and it
 * kills the group when that socket closes, so a killed host leaves no command. It is a copy of a threaded process,
 * and makes only calls that are safe after fork. */
#include "base/arena.h"
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "process/input.h"
#include "process/launch.h"
#include "process/relay.h"

#include <cordon/plugin.h>
#include <poll.h>
#include <pthread.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { MONITOR_SOCKET = 3 };
/* The caller sends the monitor a signal's number, or this. */
enum { END_COMMAND = 255 };

typedef struct Report {
    int status, cause; /* from wait(); or the errno of a failed fork */
    struct rusage usage;
} Report;

static void wake(int number)
{
    (void)number;
}

/* Ends the command's group, and reaps the command. */
static void end_group(pid_t command, Report *report)
{
    bool is_reaped = false;
    int64_t spared_until = deadline_after(LAUNCH_GRACE_MS);
    kill(-command, SIGTERM);
    while (clock_us() < spared_until && kill(-command, 0) == 0) {
        poll(NULL, 0, 1);
        if (!is_reaped)
            is_reaped = wait4(command, &report->status, WNOHANG, &report->usage) > 0;
    }
    kill(-command, SIGKILL);
    if (is_reaped)
        return;
    /* It may have left its group. */
    kill(command, SIGKILL);
    wait4(command, &report->status, 0, &report->usage);
}

static _Noreturn void monitor(const Streams *streams, int socket, const char *const *argv,
                              const SandboxRequest *request)
{
    sigset_t waiting;
    sigfillset(&waiting);
    sigdelset(&waiting, SIGCHLD);
    if (launch_attach(streams, socket) < 0)
        _exit(1);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = wake}, NULL);
    pid_t command = fork();
    if (command == 0) {
        if (launch_lead_group(streams->terminal) < 0)
            launch_fail(126, argv[0], "cannot start a process group");
        launch_reset_signals();
        launch_exec(argv, request->env, request->directory);
    }
    Report report = {.cause = command < 0 ? errno : 0};
    setpgid(command, command);
    for (int fd = 0; fd < 3 && !streams->terminal; fd++)
        close(fd);
    while (command > 0) {
        if (wait4(command, &report.status, WNOHANG | WUNTRACED, &report.usage) > 0) {
            if (!WIFSTOPPED(report.status))
                break;
            io_write_all(MONITOR_SOCKET, &report, sizeof report);
            continue;
        }
        fd_set readable;
        FD_ZERO(&readable);
        FD_SET(MONITOR_SOCKET, &readable);
        unsigned char number;
        if (pselect(MONITOR_SOCKET + 1, &readable, NULL, NULL, NULL, &waiting) <= 0)
            continue;
        bool orphaned = read(MONITOR_SOCKET, &number, 1) != 1;
        if (orphaned || number == END_COMMAND) {
            end_group(command, &report);
            break;
        }
        kill(-command, number);
        /* It may have left its group. */
        if (number == SIGKILL)
            kill(command, SIGKILL);
    }
    io_write_all(MONITOR_SOCKET, &report, sizeof report);
    _exit(0);
}

static int supervise(Relay *relay, int socket, SandboxResult *result, SandboxError *error)
{
    int64_t deadline = deadline_after(relay->request->timeout_ms);
    int ended_by = 0;
    for (;;) {
        SandboxControl control;
        int event = relay_wait(relay, socket, deadline, &control);
        if (event < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "wait for the command");
        if (event != RELAY_WATCHED) {
            if (event == RELAY_DEADLINE || control.kind == CORDON_CONTROL_CANCEL) {
                ended_by = event == RELAY_DEADLINE ? CORDON_TIMED_OUT : CORDON_CANCELLED;
                deadline = NEVER;
                io_write_all(socket, &(unsigned char){END_COMMAND}, 1);
            } else if (control.signal < NSIG) {
                io_write_all(socket, &(unsigned char){(unsigned char)control.signal}, 1);
            }
            continue;
        }
        Report report;
        if (io_read_exactly(socket, &report, sizeof report) < 0)
            return cordon_fail(error, CORDON_E_LOST, 0, "the process that watched the command has ended");
        if (report.cause)
            return cordon_fail(error, CORDON_E_SETUP, report.cause, "start the command");
        if (WIFSTOPPED(report.status)) {
            request_notify(relay->request, CORDON_EVENT_STOPPED);
            continue;
        }
        result_set_status(result, report.status);
        if (ended_by)
            result->outcome = ended_by;
        result->cpu_us = usage_cpu_us(&report.usage);
        result->peak_memory = system_peak_memory(&report.usage);
        return relay_conclude(relay, result, error);
    }
}

static pid_t fork_monitor(const Streams *streams, int socket, const char *const *argv, const SandboxRequest *request)
{
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pid_t pid = fork();
    if (pid == 0)
        monitor(streams, socket, argv, request);
    int saved = errno;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    errno = saved;
    return pid;
}

int cordon_spawn(const char *const *prefix, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Strings argv = {0};
    strings_extend(&arena, &argv, prefix);
    strings_extend(&arena, &argv, request->argv);
    if (arena.failed)
        return fail_memory(error);
    if (!argv.count || !request->env)
        return cordon_fail(error, CORDON_E_INVALID, 0, "cordon_spawn() needs a command and its environment");
    int ends[2];
    if (system_socket_pair(ends) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a socket for the command");
    AUTO_FD int socket = ends[0];
    AUTO_FD int far = ends[1];
    AUTO(input_close) CommandInput input = {0};
    AUTO_FD int input_fd = -1;
    if (input_open(&input, request, INPUT_SAME_USER, &input_fd) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "prepare the command's input");
    StreamShape shape = stream_shape(request);
    shape.has_input = false;
    Streams streams;
    if (streams_open(&streams, shape) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make the command's streams");
    streams_set_input(&streams, take_fd(&input_fd));
    GUARD_PIPES;
    AUTO(relay_close) Relay relay = {0};
    pid_t pid = -1;
    if (relay_open(&relay, request, streams.outer) == 0)
        pid = fork_monitor(&streams, far, argv.items, request);
    relay.prepared = &input;
    streams_close(streams.inner);
    close_fd(&far);
    if (pid < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start the command");
    request_notify(request, CORDON_EVENT_STARTED);
    int status = supervise(&relay, socket, result, error);
    shutdown(socket, SHUT_RDWR);
    (void)RETRY(waitpid(pid, NULL, 0));
    return status;
}
