/* Starts one command, and signals it.
 *
 *   guest --fork--> command                                  with pipes
 *   guest --fork--> session leader --fork--> command         on a terminal
 */
#include "base/io.h"
#include "base/tree.h"
#include "guest/processes.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { CANNOT_EXECUTE = 126, CPU_LIMIT_SLACK_SECONDS = 2, KILL_TIMEOUT_MS = 5000, FIRST_KEPT_FD = 3 };
enum { MOST_SCRATCH_FILES = 16 };

/* Ends or stops the session leader as its command has. */
static void mirror_status(int status)
{
    if (WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    if (!WIFSIGNALED(status)) {
        kill(getpid(), SIGSTOP);
        return;
    }
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    kill(getpid(), WTERMSIG(status));
}

/* A session's leader cannot be stopped by Ctrl-Z, so on a terminal this stands in as the leader. It passes signals on
 * to the command, and mirrors its stops and its end to the guest. */
static _Noreturn void lead_session(const GuestCommand *request)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    pid_t command = fork();
    if (command == 0 && launch_lead_group(true) == 0)
        launch_exec(request->argv, request->env, request->directory);
    if (command <= 0)
        launch_fail(CANNOT_EXECUTE, request->argv[0], "cannot start a process");
    setpgid(command, command);
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(&all, &info);
        if (number < 0)
            continue;
        /* The end of a pause, which has already continued those that it should. */
        if (number == SIGCONT && info.si_code == SI_QUEUE)
            continue;
        if (terminal_keys_deliver(number))
            continue;
        int status;
        if (number != SIGCHLD)
            kill(-command, number);
        else if (waitpid(command, &status, WNOHANG | WUNTRACED) > 0)
            mirror_status(status);
    }
}

static int await_counter(const GuestSetup *setup, int announce)
{
    /* With no user namespace to give it rights over this process, the host needs it to be dumpable, as exec makes it.
     */
    if (setup->landlock && prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) < 0)
        return -1;
    char byte = 0;
    if (wire_write(announce, &byte, 1) < 0 || RETRY(read(announce, &byte, 1)) < 0)
        return -1;
    return close(announce);
}

/* Returns the number that `announce` has afterwards; 0 if there is none, or -1. */
static int attach(const Streams *streams, const CommandFds *fds)
{
    int kept[LAUNCH_MOST_KEPT];
    int count = 0;
    for (size_t i = 0; i < COUNT(fds->warm) && fds->warm[i] >= 0; i++)
        kept[count++] = fds->warm[i];
    int announce = 0;
    if (fds->announce >= 0) {
        announce = FIRST_KEPT_FD + count;
        kept[count++] = fds->announce;
    }
    if (launch_attach_all(streams, kept, count) < 0)
        return -1;
    return announce;
}

static int set_up_process(const GuestSetup *setup, const GuestCommand *request, const Streams *streams, uint64_t tag,
                          const CommandFds *fds)
{
    if (guest_join(setup) < 0)
        return -1;
    if (setup->landlock && landlock_enter(streams) < 0)
        return -1;
    int announce = attach(streams, fds);
    if (announce < 0)
        return -1;
    if (tag_take(tag) < 0)
        return -1;
    if (announce && await_counter(setup, announce) < 0)
        return -1;
    if (setup->accounts && confine_account(request) < 0)
        return -1;
    if ((setup->flags & GUEST_MAKES_VIEW) && view_enter(setup) < 0)
        return -1;
    /* A backstop for each process; the guest samples their sum. */
    if (request->cpu_time_ms) {
        rlim_t seconds = request->cpu_time_ms / 1000 + CPU_LIMIT_SLACK_SECONDS;
        setrlimit(RLIMIT_CPU, &(struct rlimit){seconds, seconds});
    }
    return 0;
}

static _Noreturn void run_child(const GuestSetup *setup, const GuestCommand *request, const Streams *streams,
                                uint64_t tag, const CommandFds *fds)
{
    if (set_up_process(setup, request, streams, tag, fds) < 0) {
        /* Until the streams are attached, descriptor 2 is the control socket. After that, this one is closed. */
        int errors = streams->inner[2] < 0 ? streams->inner[0] : streams->inner[2];
        dup2(errors, 2);
        launch_fail(CANNOT_EXECUTE, request->argv[0], "cannot set the process up");
    }
    if (streams->terminal)
        lead_session(request);
    launch_exec(request->argv, request->env, request->directory);
}

/* vfork makes a short command 11% quicker, but another process could stop the child, and with it the guest that waits
 * for it. */
static pid_t spawn(const GuestSetup *setup, const GuestCommand *request, const Streams *streams, const Command *command,
                   const CommandFds *fds)
{
    pid_t pid;
    if (command->alone && fds->announce < 0 && !streams->terminal)
        pid = vfork(); /* NOLINT(*vfork*) */
    else
        pid = fork();
    if (pid == 0)
        run_child(setup, request, streams, command->tag, fds);
    return pid;
}

bool command_receive(int channel, size_t payload_size, Arena *arena, GuestCommand *request)
{
    WireReader reader;
    if (wire_read_payload(channel, payload_size, arena, &reader) == 0) {
        command_decode(&reader, request);
        if (!arena->failed && request->argv[0])
            return true;
    }
    guest_report(channel, 0, "prepare the command");
    return false;
}

bool command_start(Command *command, const GuestSetup *setup, const GuestCommand *request, CommandFds fds)
{
    int channel = command->channel;
    Streams streams;
    if (streams_open(&streams, request->shape) < 0) {
        guest_report(channel, 0, "prepare the command");
        return false;
    }
    if (fds.input >= 0 && dup3(fds.input, streams.inner[0], O_CLOEXEC) < 0) {
        guest_report(channel, 0, "prepare the command");
        streams_close(streams.inner);
        streams_close(streams.outer);
        return false;
    }
    struct stat input;
    if (fds.input >= 0 && fstat(fds.input, &input) == 0 && S_ISREG(input.st_mode))
        command->input_inode = input.st_ino;
    if (strlen(request->scratch) < sizeof command->scratch)
        snprintf(command->scratch, sizeof command->scratch, "%s", request->scratch);
    command->tag = tag_next();
    command->terminal = streams.terminal;
    command->deadline = deadline_after((int64_t)request->timeout_ms);
    command->cpu_limit_us = request->cpu_time_ms * 1000;
    sigemptyset(&command->deferred);
    wire_send(channel, (WireMessage){WIRE_STARTED}, streams.outer, COUNT(streams.outer));
    streams_close(streams.outer);

    command->pid = spawn(setup, request, &streams, command, &fds);
    if (command->pid < 0 && errno == EAGAIN)
        guest_report(channel, 0, "start the command: the sandbox is at its --pids");
    else if (command->pid < 0)
        guest_report(channel, 0, "start the command");
    streams_close(streams.inner);
    /* A host that stops reading must not stop the guest. */
    io_set_nonblocking(channel);
    return command->pid > 0;
}

void command_take_over(Command *command, uint64_t timeout_ms)
{
    if (!command->ahead || !command->pid || command->ending)
        return;
    command->ahead = false;
    command->deadline = deadline_after((int64_t)timeout_ms);
    wire_send(command->channel, (WireMessage){WIRE_STARTED}, NULL, 0);
}

/* This spares the host a command for it. The guest must stay quick, so it leaves a tree, or many files, to the host. */
bool command_remove_scratch(const Command *command)
{
    if (!*command->scratch)
        return false;
    AUTO_DIR DIR *listing = tree_list(AT_FDCWD, command->scratch);
    if (!listing)
        return errno == ENOENT;
    const struct dirent *entry;
    for (int count = 0; count < MOST_SCRATCH_FILES && (entry = tree_next(listing)); count++)
        unlinkat(dirfd(listing), entry->d_name, 0);
    return rmdir(command->scratch) == 0;
}

void command_begin_ending(Command *command, int outcome)
{
    if (command->ending || command->reported)
        return;
    command->ending = outcome;
    command->deadline = deadline_after(KILL_TIMEOUT_MS);
}

void command_ask_to_end(Command *command, int outcome)
{
    if (command->ending || command->reported)
        return;
    command_begin_ending(command, outcome);
    if (!command->ahead && processes_signal(command, SIGTERM))
        command->spared_until = deadline_after(LAUNCH_GRACE_MS);
}

void command_signal(Command *command, int number)
{
    if (!command->pid)
        return;
    if (number == SIGCONT)
        command->stopped = false;
    /* The session leader can pass on neither of these. */
    if (command->terminal && number == SIGSTOP)
        number = SIGTSTP;
    if (command->terminal && number == SIGKILL)
        processes_kill(command);
    else if (kill(-command->pid, number) < 0)
        kill(command->pid, number);
}

void command_defer_signal(Command *command, int number)
{
    /* As in the kernel, SIGCONT cancels the stops before it. Those after it have higher numbers, and so follow it. */
    static const int stops[] = {SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU};
    if (number == SIGCONT)
        for (size_t i = 0; i < COUNT(stops); i++)
            sigdelset(&command->deferred, stops[i]);
    sigaddset(&command->deferred, number);
}

void command_send_deferred(Command *command)
{
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&command->deferred, number) == 1)
            command_signal(command, number);
    sigemptyset(&command->deferred);
}
