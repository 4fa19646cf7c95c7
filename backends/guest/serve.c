/* The guest's loop: take requests, reap processes, keep deadlines and limits, and report. */
#include "base/io.h"
#include "base/system.h"
#include "guest/processes.h"

#include <cordon/result.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

enum { KILL_AGAIN_US = 1000, PAUSE_AGAIN_US = 200, PAUSE_TIMEOUT_MS = 5000 };
enum { MOST_DRAINS = 128, MOST_REAPED_AT_ONCE = 256, REQUEST_MEMORY = 2048 };
enum { CONTROL, CHILDREN, MOUNTS, NAMES, FIXED };

typedef struct Server {
    const GuestSetup *setup;
    Command *commands;
    Command first; /* spares one command at a time from musl's malloc, which maps and unmaps memory for it */
    bool first_is_taken;
    struct pollfd fixed[FIXED];
    int drains[MOST_DRAINS]; /* streams of finished commands, which background processes still write to */
    size_t drain_count;
    bool has_children;
    Sampler sampler;
    Pause pause;
    int64_t paused_at; /* since when timeouts have stood still; or 0 */
    Watch watch;
} Server;

static void report_end(Server *server, Command *command)
{
    watch_check(&server->watch, server->has_children);
    CommandUsage usage = {.cpu_us = command->reaped_cpu_us, .peak_memory = command->peak_memory};
    /* What it left in the background has not been reaped. */
    if (server->has_children)
        usage = usage_of_command(command, true);
    uint64_t counted = usage_counted_cpu_us(command);
    usage.cpu_us = MAX(usage.cpu_us, counted);
    close_fd(&command->counter);
    if (!command->ending && command->cpu_limit_us && usage.cpu_us > command->cpu_limit_us)
        command->ending = CORDON_CPU_TIMED_OUT;
    WireMessage message = {.type = WIRE_ENDED,
                           .code = command->status,
                           .detail = command->ending,
                           .cpu_us = usage.cpu_us,
                           .memory = usage.peak_memory};
    if (command->status && usage_disk_is_full())
        message.flags = WIRE_DISK_FULL;
    if (server->has_children)
        message.flags |= WIRE_NOT_LAST;
    if (command_remove_scratch(command))
        message.flags |= WIRE_REMOVED;
    if (command->uncounted)
        message.flags |= WIRE_UNCOUNTED;
    wire_send(command->channel, message, NULL, 0);
    command->reported = true;
}

static void report_stop(Server *server, pid_t pid)
{
    if (pause_stopped(&server->pause, pid))
        return;
    for (Command *command = server->commands; command; command = command->next) {
        if (command->pid == pid && !command->stopped) {
            command->stopped = true;
            wire_send(command->channel, (WireMessage){WIRE_STOPPED}, NULL, 0);
        }
    }
}

static void reap_one(Server *server, pid_t pid)
{
    /* An orphan's time counts toward its command, and its tag can be read only until it is reaped. */
    uint64_t tag = tag_of(pid);
    struct rusage usage;
    int status;
    if (wait4(pid, &status, WNOHANG | WUNTRACED | __WALL, &usage) <= 0)
        return;
    if (WIFSTOPPED(status)) {
        report_stop(server, pid);
        return;
    }
    for (Command *command = server->commands; command; command = command->next) {
        if (command->pid != pid && !tag_belongs(tag, command))
            continue;
        command->reaped_cpu_us += usage_cpu_us(&usage);
        command->peak_memory = MAX(command->peak_memory, system_peak_memory(&usage));
        if (command->pid == pid) {
            command->status = status;
            command->pid = 0;
        }
    }
}

/* Bounded, so that a stream of dying orphans cannot keep the guest from its deadlines. Returns whether more remain. */
static bool reap(Server *server)
{
    for (int round = 0; round < MOST_REAPED_AT_ONCE; round++) {
        siginfo_t child = {0};
        server->has_children = waitid(P_ALL, 0, &child, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) == 0;
        if (!child.si_pid)
            return false;
        reap_one(server, child.si_pid);
    }
    return true;
}

/* This and the next do what is due, and return when to come back. */
static int64_t advance_command(Server *server, Command *command, int64_t now)
{
    if (command->reported)
        return NEVER;
    if (command->pid && !server->paused_at && now >= command->deadline)
        command_ask_to_end(command, CORDON_TIMED_OUT);
    if (now < command->spared_until && processes_signal(command, 0))
        return now + KILL_AGAIN_US;
    if (command->ending) {
        /* A scan can miss a process that keeps forking, but some ancestor of it is always our child. */
        bool survivors = processes_kill(command) || (command->alone && server->has_children);
        if (survivors && now < command->deadline)
            return now + KILL_AGAIN_US;
    } else if (command->pid) {
        return server->paused_at ? NEVER : command->deadline;
    }
    report_end(server, command);
    return NEVER;
}

static int64_t do_due_work(Server *server)
{
    bool more_to_reap = reap(server);
    int64_t wake = limits_keep(&server->sampler, server->setup, server->commands, server->has_children);
    int64_t now = clock_us();
    /* A check that would fall before the next sample is made now, which spares a sleeper a fifth of its wake-ups. */
    int64_t checked_until = now;
    if (wake != NEVER)
        checked_until = MAX(now, wake);
    if (server->watch.next_check <= checked_until)
        watch_check(&server->watch, server->has_children);
    for (Command *command = server->commands; command; command = command->next) {
        int64_t next = advance_command(server, command, now);
        wake = MIN(wake, next);
    }
    if (more_to_reap)
        return now;
    return MIN(wake, server->watch.next_check);
}

/* Once the rest is dead, the host need not wait for the kernel to take the sandbox apart. */
static _Noreturn void leave(void)
{
    processes_end_all();
    wire_send(GUEST_CONTROL_FD, (WireMessage){WIRE_LEAVE}, NULL, 0);
    guest_exit(0);
}

static Command *allocate_command(Server *server)
{
    if (server->first_is_taken)
        return malloc(sizeof(Command));
    server->first_is_taken = true;
    return &server->first;
}

static void free_command(Server *server, Command *command)
{
    if (command == &server->first)
        server->first_is_taken = false;
    else
        free(command);
}

/* A process that only waits must change nothing for the others, nor for the host. While one exists, the host could not
 * replace a guarded file without the risk of ending the sandbox. */
static bool may_start_ahead(const Server *server)
{
    return !server->has_children && !(server->setup->flags & GUEST_RESTORES);
}

/* Takes the channel over if the command starts. */
static void serve_run(Server *server, int *channel, CommandFds *fds, const WireMessage *message)
{
    _Alignas(max_align_t) char memory[REQUEST_MEMORY];
    AUTO_ARENA Arena arena = arena_over(memory, sizeof memory);
    GuestCommand request;
    if (!command_receive(*channel, message->payload_size, &arena, &request))
        return;
    if ((message->flags & WIRE_IS_WARM) && wire_receive(*channel, &(WireMessage){0}, fds->warm, COUNT(fds->warm)) < 0) {
        guest_report(*channel, 0, "prepare the command");
        return;
    }
    bool ahead = message->flags & WIRE_AHEAD;
    if (ahead && !may_start_ahead(server))
        return;
    if (server->pause.active) {
        errno = 0;
        guest_report(*channel, WIRE_PAUSED, "the sandbox is paused; resume it to run a command");
        return;
    }
    /* First as things are, so that what the host did while nothing ran is not taken for the command's doing. */
    watch_check(&server->watch, server->has_children);
    watch_expect_processes(&server->watch);
    Command *command = allocate_command(server);
    if (!command) {
        guest_report(*channel, 0, "prepare the command");
        return;
    }
    *command = (Command){
        .next = server->commands, .channel = *channel, .counter = -1, .ahead = ahead, .alone = !server->has_children};
    if (!command_start(command, server->setup, &request, *fds)) {
        free_command(server, command);
        return;
    }
    take_fd(channel);
    for (Command *other = server->commands; other; other = other->next)
        other->alone = false;
    server->commands = command;
    server->has_children = true;
    limits_wake(&server->sampler);
}

static int stop_all_processes(Server *server)
{
    int64_t deadline = deadline_after(PAUSE_TIMEOUT_MS);
    if (pause_begin(&server->pause) < 0)
        return -1;
    while (clock_us() < deadline) {
        int done = pause_step(&server->pause);
        if (done < 0)
            return -1;
        if (done)
            return 0;
        usleep(PAUSE_AGAIN_US);
        do_due_work(server);
    }
    errno = ETIME;
    return -1;
}

static void serve_pause(Server *server, int channel)
{
    if (!server->pause.active && stop_all_processes(server) < 0) {
        int cause = errno;
        pause_end(&server->pause);
        errno = cause;
        guest_report(channel, 0, "stop all of the sandbox's processes");
        return;
    }
    if (!server->paused_at)
        server->paused_at = clock_us();
    wire_send(channel, (WireMessage){WIRE_READY}, NULL, 0);
}

/* Each command gets back the time that it was paused for. */
static void end_pause(Server *server)
{
    pause_end(&server->pause);
    for (Command *command = server->commands; command && server->paused_at; command = command->next)
        if (!command->ending && command->deadline != NEVER)
            command->deadline += clock_us() - server->paused_at;
    server->paused_at = 0;
}

static void serve_resume(Server *server, int channel)
{
    end_pause(server);
    for (Command *command = server->commands; command; command = command->next)
        command_send_deferred(command);
    wire_send(channel, (WireMessage){WIRE_READY}, NULL, 0);
}

static void serve_kill(Server *server, int channel)
{
    for (Command *command = server->commands; command; command = command->next)
        command_begin_ending(command, CORDON_CANCELLED);
    processes_signal_all(SIGKILL);
    end_pause(server);
    wire_send(channel, (WireMessage){WIRE_READY}, NULL, 0);
}

static void take_request(Server *server)
{
    WireMessage message;
    int fds[3];
    if (wire_receive(GUEST_CONTROL_FD, &message, fds, COUNT(fds)) < 0) {
        /* With no descriptor to spare, the channel was dropped, and that one request fails. */
        if (errno == EMFILE)
            return;
        leave();
    }
    AUTO_FD int channel = fds[0];
    /* Only the descriptors that exist are sent. */
    bool has_input = message.flags & WIRE_HAS_INPUT;
    AUTO_FD int input = -1;
    if (has_input)
        input = take_fd(&fds[1]);
    AUTO_FD int announce = has_input ? fds[2] : fds[1];
    CommandFds given = {.input = input, .announce = announce, .warm = {-1, -1, -1}};
    switch (message.type) {
    case WIRE_RUN:
        serve_run(server, &channel, &given, &message);
        streams_close(given.warm);
        break;
    case WIRE_SOCKET:
        answer_socket(channel, message.code, message.detail);
        break;
    case WIRE_SOCKET_TABLE:
        answer_socket_table(channel, message.code);
        break;
    case WIRE_PAUSE:
        serve_pause(server, channel);
        break;
    case WIRE_RESUME:
        serve_resume(server, channel);
        break;
    case WIRE_KILL:
        serve_kill(server, channel);
        break;
    case WIRE_USAGE:
        answer_usage(channel);
        break;
    case WIRE_GAUGE:
        crowding_begin(&server->sampler.crowding, (MemoryGauge){.fd = take_fd(&channel), .total = message.memory});
        break;
    default:
        leave();
    }
}

static void take_signal(const Server *server, Command *command, int number)
{
    if (server->pause.active && number != SIGKILL)
        command_defer_signal(command, number);
    else
        command_signal(command, number);
}

static void take_message(Server *server, Command *command)
{
    WireMessage message;
    int fds[2];
    if (wire_receive(command->channel, &message, fds, COUNT(fds)) < 0) {
        close_fd(&command->channel);
        message.type = WIRE_CANCEL;
    }
    if (message.type == WIRE_CANCEL)
        command_ask_to_end(command, CORDON_CANCELLED);
    if (message.type == WIRE_TAKE_OVER)
        command_take_over(command, message.cpu_us);
    if (message.type == WIRE_SIGNAL)
        take_signal(server, command, message.code);
    if (message.type == WIRE_COUNTER && !command->reported) {
        command->must_count_all = message.flags & WIRE_UNCOUNTED;
        command->counter = take_fd(&fds[0]);
    }
    for (size_t i = 0; i < COUNT(fds); i++) {
        if (message.type == WIRE_DRAIN && fds[i] >= 0 && server->drain_count < MOST_DRAINS)
            server->drains[server->drain_count++] = take_fd(&fds[i]);
        close_fd(&fds[i]);
    }
}

static void drain(Server *server, size_t index)
{
    static char unwanted[65536];
    ssize_t size = read(server->drains[index], unwanted, sizeof unwanted);
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
        close(server->drains[index]);
        server->drains[index] = server->drains[--server->drain_count];
    }
}

/* Returns how many commands are left. */
static size_t forget_finished(Server *server)
{
    size_t left = 0;
    Command **link = &server->commands;
    while (*link) {
        Command *command = *link;
        if (command->channel < 0 && command->reported) {
            *link = command->next;
            free_command(server, command);
        } else {
            link = &command->next;
            left++;
        }
    }
    return left;
}

static void wait_and_dispatch(Server *server, int64_t wake)
{
    size_t command_count = forget_finished(server);
    size_t drain_count = server->drain_count;
    struct pollfd fds[FIXED + drain_count + command_count];
    size_t count = 0;
    for (; count < FIXED; count++)
        fds[count] = server->fixed[count];
    for (size_t i = 0; i < drain_count; i++)
        fds[count++] = (struct pollfd){server->drains[i], POLLIN};
    for (const Command *command = server->commands; command; command = command->next)
        fds[count++] = (struct pollfd){command->channel, POLLIN};
    if (poll(fds, count, deadline_left_ms(wake)) <= 0)
        return;
    if (fds[NAMES].revents)
        watch_take_events(&server->watch);
    if (fds[MOUNTS].revents)
        watch_check(&server->watch, server->has_children);
    struct signalfd_siginfo ignored;
    if (fds[CHILDREN].revents && read(fds[CHILDREN].fd, &ignored, sizeof ignored) < 0)
        return;
    count = FIXED + drain_count;
    for (Command *command = server->commands; command; command = command->next)
        if (fds[count++].revents)
            take_message(server, command);
    for (size_t i = drain_count; i-- > 0;)
        if (fds[FIXED + i].revents)
            drain(server, i);
    if (fds[CONTROL].revents)
        take_request(server);
}

void serve(const GuestSetup *setup, Watch watch)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    Server server = {.setup = setup,
                     .fixed = {[CONTROL] = {GUEST_CONTROL_FD, POLLIN},
                               [CHILDREN] = {signalfd(-1, &children, SFD_CLOEXEC), POLLIN},
                               [MOUNTS] = {watch.mounts, POLLPRI},
                               [NAMES] = {watch.events, POLLIN}},
                     .watch = watch};
    if (server.fixed[CHILDREN].fd < 0)
        guest_fail("watch the sandbox");
    for (;;) {
        int64_t wake = do_due_work(&server);
        wait_and_dispatch(&server, wake);
    }
}
