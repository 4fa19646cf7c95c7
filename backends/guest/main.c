/* The guest's start: it reads the setup, confines itself, and serves.
 *
 * Usage: cordon-guest [--isolate | --isolate-online | --landlock | --stream | --stream-once | SOCKET]
 *        cordon-guest --stream-as ID | --machine
 *        cordon-guest --stream-once --nest open|closed [SOURCE TARGET]...
 *        cordon-guest --exec-as PROGRAM [ARGUMENT...]
 * With no path to connect to, the control socket is descriptor 3. To isolate, it needs capabilities in a user
 * namespace; with --landlock it needs nothing; otherwise something else has built the sandbox. With --stream, the host
 * is behind the standard input and output; --stream-once also removes the program's file, and --stream-as gives
 * root that id. */
#include "base/system.h"
#include "base/text.h"
#include "guest/guest.h"

#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

enum { USAGE_STATUS = 2, SETUP_MEMORY = 32768 };

typedef enum Mode { PREPARED, ISOLATE, ISOLATE_ONLINE, LANDLOCK, STREAM } Mode;

static CORDON_PRINTF(3, 0) void send_report(int socket, uint32_t flags, const char *format, va_list arguments)
{
    /* One write, so that the host finds the text as soon as it sees the message. */
    struct {
        WireMessage message;
        char text[LONGEST_REPORT - 1];
    } report = {.message = {.type = WIRE_FAILED, .code = errno, .flags = flags}};
    vsnprintf(report.text, sizeof report.text, format, arguments);
    report.message.payload_size = strlen(report.text);
    wire_write(socket, &report, sizeof report.message + report.message.payload_size);
}

void guest_report(int socket, uint32_t flags, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    send_report(socket, flags, format, arguments);
    va_end(arguments);
}

void guest_exit(int status)
{
    /* The bridge ends the process, when it has passed the last words on. */
    if (bridge_is_open() && shutdown(GUEST_CONTROL_FD, SHUT_WR) == 0)
        for (;;)
            pause();
    _exit(status);
}

void guest_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    send_report(GUEST_CONTROL_FD, 0, format, arguments);
    va_end(arguments);
    guest_exit(1);
}

void guest_forbidden(const char *format, ...)
{
    uint32_t flags = 0;
    if (errno == EPERM || errno == EACCES || errno == ENOSPC || errno == ENOSYS)
        flags = WIRE_FORBIDDEN;
    va_list arguments;
    va_start(arguments, format);
    send_report(GUEST_CONTROL_FD, flags, format, arguments);
    va_end(arguments);
    guest_exit(1);
}

int guest_join(const GuestSetup *setup)
{
    for (size_t i = 0; i < COUNT(setup->joins) && setup->joins[i] >= 0; i++)
        if (write(setup->joins[i], "0", 1) < 0)
            return -1;
    return 0;
}

int guest_start_thread(void *(*work)(void *), void *context)
{
    /* It must not take the SIGCHLD that the guest waits for. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, work, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!cause)
        return 0;
    errno = cause;
    return -1;
}

void guest_receive_limits(GuestSetup *setup)
{
    WireMessage message;
    if (wire_receive(GUEST_CONTROL_FD, &message, setup->joins, COUNT(setup->joins)) < 0 || message.type != WIRE_LIMITS)
        guest_fail("read the limits");
    setup->watched_memory = message.memory;
    if (!(message.flags & WIRE_JOIN_EACH)) {
        if (guest_join(setup) < 0)
            guest_fail("join the sandbox's cgroups");
        for (size_t i = 0; i < COUNT(setup->joins); i++)
            close_fd(&setup->joins[i]);
    }
}

Arena *guest_receive_setup(GuestSetup *setup)
{
    /* Each of musl's first allocations maps memory, which is slow beside a second thread. */
    static _Alignas(max_align_t) char memory[SETUP_MEMORY];
    static Arena arena;
    arena = arena_over(memory, sizeof memory);
    WireMessage message;
    WireReader reader;
    if (wire_receive(GUEST_CONTROL_FD, &message, NULL, 0) < 0 || message.type != WIRE_SETUP)
        guest_fail("read the setup");
    if (wire_read_payload(GUEST_CONTROL_FD, message.payload_size, &arena, &reader) < 0)
        guest_fail("read the setup");
    setup_decode(&reader, setup);
    errno = EPROTO;
    if (arena.failed)
        guest_fail("read the setup; the guest and its plugin must come from one build");
    return &arena;
}

/* Whatever the host left there must not stay within reach, and nothing else may take those numbers. */
static void replace_standard_streams(void)
{
    for (int fd = 0; fd < 3; fd++)
        if (dup2(GUEST_CONTROL_FD, fd) < 0)
            guest_fail("take over the standard streams");
}

static int connect_control(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -1;
    return dup2(fd, GUEST_CONTROL_FD);
}

/* For a host that is root. In a child that still shared its memory, a change of uid would make the host undumpable. */
static _Noreturn void exec_as(char **argv)
{
    WireMessage ids;
    if (wire_receive(GUEST_CONTROL_FD, &ids, NULL, 0) < 0 || ids.type != WIRE_IDS)
        _exit(1);
    if (ids.code && (setgroups(0, NULL) < 0 || setgid((gid_t)ids.detail) < 0 || setuid((uid_t)ids.code) < 0))
        guest_forbidden("change user");
    execv(argv[0], argv);
    guest_forbidden("start '%s'", argv[0]);
}

static Mode mode_of(const char *argument)
{
    if (text_equal(argument, "--isolate"))
        return ISOLATE;
    if (text_equal(argument, "--isolate-online"))
        return ISOLATE_ONLINE;
    if (text_equal(argument, "--landlock"))
        return LANDLOCK;
    if (strings_contain((const char *const[]){"--stream", "--stream-once", "--stream-as", "--machine", NULL},
                        argument ? argument : ""))
        return STREAM;
    return PREPARED;
}

/* The counterpart of isolate(), for a guest that makes no namespaces. */
static int confine_in_place(GuestSetup *setup, Mode mode)
{
    launch_reset_signals();
    if (mode == LANDLOCK)
        landlock_fork_from_supervisor();
    guest_receive_setup(setup);
    int join = -1;
    if (setup->flags & GUEST_IN_MACHINE)
        join = machine_build_root(setup);
    if (setup->flags & GUEST_FURNISHES)
        furnish_root(setup);
    if (mode == LANDLOCK)
        landlock_confine(setup);
    else
        confine_calls(setup);
    guest_receive_limits(setup);
    if (join >= 0)
        setup->joins[0] = join;
    return watch_open(setup, AT_FDCWD, "/proc/self/mountinfo");
}

int main(int argc, char **argv)
{
    const char *argument = argc > 1 ? argv[1] : NULL;
    if (argc > 2 && text_equal(argument, "--exec-as"))
        exec_as(argv + 2);
    Mode mode = mode_of(argument);
    if (mode == STREAM && argc > 3 && text_equal(argv[2], "--nest"))
        nest(argv + 3);
    if (getpid() != 1 && mode != LANDLOCK) {
        fputs("cordon-guest is started by Cordon, as the first process of a sandbox\n", stderr);
        return USAGE_STATUS;
    }
    if (mode == PREPARED && argument && connect_control(argument) < 0) {
        perror(argument);
        return 1;
    }
    if (text_equal(argument, "--machine"))
        machine_boot();
    if (text_equal(argument, "--stream-once"))
        unlink(argv[0]);
    if (argc > 2 && text_equal(argument, "--stream-as") &&
        isolate_rename_root((uid_t)text_number_after(argv[2], "")) < 0) {
        perror("cordon-guest: map the user");
        return 1;
    }
    if (mode == STREAM && bridge_open() < 0) {
        perror("cordon-guest: open the stream");
        return 1;
    }
    if (mode != STREAM)
        system_close_from(GUEST_CONTROL_FD + 1);
    replace_standard_streams();

    static GuestSetup setup;
    bool isolating = mode == ISOLATE || mode == ISOLATE_ONLINE;
    mode_t mask = umask(0);
    int mounts;
    if (isolating)
        mounts = isolate(&setup, mode == ISOLATE_ONLINE);
    else
        mounts = confine_in_place(&setup, mode);
    umask(mask);
    /* The host may undo a guard as soon as we are ready. */
    Watch watch = watch_begin(&setup, mounts);
    AUTO_FD int workspace = open(setup.workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (workspace < 0)
        guest_fail("open the workspace '%s'", setup.workspace);
    confine_privileges(&setup);
    if (wire_send(GUEST_CONTROL_FD, (WireMessage){WIRE_READY}, &workspace, 1) < 0)
        return 1;
    close_fd(&workspace);
    /* This can wait until the host is busy with its first request. */
    if (isolating)
        isolate_finish(&setup);
    serve(&setup, watch);
}
