/* The caller's terminal and signals, while a command runs. Signals become records on the request's control pipe. A
 * SandboxCommand would not do, since its calls are not safe in a signal handler. */
#include "base/io.h"
#include "base/sink.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"
#include "cli/cli.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

enum { DEFAULT_ROWS = 24, DEFAULT_COLUMNS = 80, INPUT_WAIT_MS = 50 };

static const int forwarded[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH};
/* These end Cordon itself, unless they are forwarded. */
static const int fatal[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1, SIGUSR2,
                            SIGPIPE, SIGALRM, SIGXCPU, SIGXFSZ, SIGABRT};

/* Denials come on any thread. While the command could hide or erase their lines, they are kept for the end. */
static struct {
    pthread_mutex_t lock;
    bool running, has_terminal;
    Arena arena;
    LIST(SandboxDenial) kept;
} notices = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int control[2] = {-1, -1};
static volatile sig_atomic_t suspend_asked;
static struct termios cooked;
static bool raw;

static SandboxControl window_size(void)
{
    struct winsize size = {0};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    if (!size.ws_row || !size.ws_col)
        return (SandboxControl){CORDON_CONTROL_RESIZE, .rows = DEFAULT_ROWS, .columns = DEFAULT_COLUMNS};
    return (SandboxControl){CORDON_CONTROL_RESIZE, .rows = size.ws_row, .columns = size.ws_col};
}

static void forward(int number)
{
    int saved = errno;
    SandboxControl record = {CORDON_CONTROL_SIGNAL, .signal = (uint16_t)number};
    if (number == SIGWINCH)
        record = window_size();
    /* The command has a session of its own, in which the kernel would drop SIGTSTP. */
    if (number == SIGTSTP) {
        suspend_asked = 1;
        record.signal = SIGSTOP;
    }
    if (signal_asks_to_end(number))
        output_note_ending(deadline_after(SIGNAL_EFFECT_MS));
    cordon_control_send(control[1], record);
    errno = saved;
}

static void handle(int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

static void enter_raw_mode(void)
{
    if (raw || tcgetattr(STDIN_FILENO, &cooked) < 0)
        return;
    struct termios modes = cooked;
    cfmakeraw(&modes);
    raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &modes) == 0;
}

static void leave_raw_mode(void)
{
    if (raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &cooked);
    raw = false;
}

static void restore_and_end(int number)
{
    output_note_ending(NEVER);
    output_restore();
    leave_raw_mode();
    handle(number, SIG_DFL);
    raise(number);
}

/* One that the caller ignores, as under nohup, stays ignored. */
static void handle_unless_ignored(const int *numbers, size_t count, void (*handler)(int))
{
    for (size_t i = 0; i < count; i++) {
        struct sigaction inherited;
        if (sigaction(numbers[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            handle(numbers[i], handler);
    }
}

/* Stops as the command did, so that the shell comes back, and goes on with it after `fg`. */
static void suspend(const Session *session)
{
    bool was_raw = raw;
    suspend_asked = 0;
    leave_raw_mode();
    handle(SIGTSTP, SIG_DFL);
    /* A raw terminal sent Ctrl-Z to the command alone, so the rest of this job has yet to stop. */
    if (was_raw)
        kill(0, SIGTSTP);
    else
        kill(getpid(), SIGTSTP);
    handle(SIGTSTP, forward);
    if (was_raw)
        enter_raw_mode();
    if (session->terminal)
        forward(SIGWINCH);
    forward(SIGCONT);
}

static void on_event(void *context, int event)
{
    const Session *session = context;
    if (event == CORDON_EVENT_STARTED)
        output_set_deadline(deadline_after(session->timeout_ms));
    if (event == CORDON_EVENT_STOPPED && (raw || suspend_asked))
        suspend(session);
}

static bool tells_of_ending(const SandboxDenial *denial)
{
    static const char *const targets[] = {"timeout", "cpu_time", "output", NULL};
    return text_equal(denial->kind, "limit") && strings_contain(targets, denial->target);
}

static void on_denial(void *context, const SandboxDenial *denial)
{
    (void)context;
    if (tells_of_ending(denial))
        output_note_ending(NEVER);
    HOLD(&notices.lock);
    bool on_screen = notices.running && isatty(STDERR_FILENO);
    bool must_wait = notices.running && (notices.has_terminal || (on_screen && output_has_escapes()));
    if (on_screen || must_wait)
        LIST_ADD(&notices.arena, &notices.kept,
                 (SandboxDenial){.target = arena_text(&notices.arena, denial->target),
                                 .reason = arena_text(&notices.arena, denial->reason)});
    if (!must_wait || notices.arena.failed)
        print_denial(denial);
}

void session_announce(const SandboxQuestion *question)
{
    char text[400];
    snprintf(text, sizeof text, "the %s %.260s waits for your answer in `cordon watch`", question->kind,
             question->subject);
    HOLD(&notices.lock);
    if (!notices.running)
        return;
    if (notices.has_terminal || (isatty(STDERR_FILENO) && output_has_escapes()))
        output_alert(text);
    else
        print_line(text, "");
}

static bool is_unlisted_host(const SandboxDenial *denial)
{
    return strstr(denial->reason, "not in network.allow; --allow-host");
}

/* A day's work meets many hosts, which share one line. */
static void print_summary(void)
{
    AUTO_BUFFER Buffer hosts = {0};
    size_t count = 0;
    for (size_t i = 0; i < notices.kept.count; i++) {
        if (is_unlisted_host(&notices.kept.items[i])) {
            buffer_join(&hosts, ", ", notices.kept.items[i].target);
            count++;
        }
    }
    for (size_t i = 0; i < notices.kept.count; i++)
        if (count < 2 || !is_unlisted_host(&notices.kept.items[i]))
            print_denial(&notices.kept.items[i]);
    if (count >= 2)
        print_line("these hosts were refused, and --allow-host would allow each", buffer_text(&hosts));
}

static void print_notices(void)
{
    HOLD(&notices.lock);
    if (notices.has_terminal || output_has_escapes())
        print_summary();
    notices.running = false;
    memset(&notices.kept, 0, sizeof notices.kept);
    arena_free(&notices.arena);
}

static bool has_waiting_input(int64_t deadline)
{
    if (isatty(STDIN_FILENO) || io_wait(STDIN_FILENO, POLLIN, deadline) <= 0)
        return false;
    int waiting = 0;
    return ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0;
}

static bool wants_terminal(const Invocation *invocation, const SandboxFacts *facts, const SandboxRequest *request)
{
    if (option_value(invocation, "--no-tty"))
        return false;
    if (option_value(invocation, "--tty"))
        return true;
    if (invocation->json || request->context || !(facts->abilities & CORDON_CAN_TERMINAL))
        return false;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return false;
    /* A job in the background would be stopped for changing the terminal's modes. */
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground < 0 || foreground == getpgrp();
}

/* A backend or a cell that takes no input is refused only if there is some. */
static bool wants_input(const Session *session, const SandboxRequest *request)
{
    if (!session->refuses_input)
        return true;
    /* A cell is quicker than that wait. */
    if (request->context)
        return has_waiting_input(clock_us());
    return has_waiting_input(deadline_after(INPUT_WAIT_MS));
}

static int forward_signals(SandboxRequest *request, SandboxError *error)
{
    if (system_pipe(control) < 0 || io_set_nonblocking(control[1]) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a pipe for signals");
    request->control_fd = control[0];
    handle_unless_ignored(forwarded, COUNT(forwarded), forward);
    return 0;
}

void session_raise_file_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

int session_begin(Session *session, const Invocation *invocation, const SandboxFacts *facts, SandboxRequest *request,
                  SandboxError *error)
{
    if (facts->abilities & (CORDON_CAN_SOCKETS | CORDON_CAN_RELAY))
        session_raise_file_limit();
    session->terminal = wants_terminal(invocation, facts, request);
    session->timeout_ms = cordon_config_amount(invocation->config, "limits.timeout");
    session->refuses_input = request->context || !(facts->abilities & CORDON_CAN_INPUT);
    notices.running = true;
    notices.has_terminal = session->terminal;
    request->notify = on_event;
    request->notify_context = session;
    if (!invocation->json)
        request->notify_denial = on_denial;
    if (wants_input(session, request))
        request->input_fd = STDIN_FILENO;
    if (!invocation->json)
        output_connect(request, option_value(invocation, "--clipboard") != NULL);
    if (session->terminal || request->out.write || request->err.write)
        handle_unless_ignored(fatal, COUNT(fatal), restore_and_end);
    /* Input is read before the command asks for it, which must not stop a job in the background. */
    handle(SIGTTIN, SIG_IGN);
    if ((facts->abilities & CORDON_CAN_SIGNALS) && forward_signals(request, error) < 0)
        return -1;
    if (session->terminal) {
        SandboxControl size = window_size();
        request->rows = size.rows;
        request->columns = size.columns;
        request->separate_err = isatty(STDOUT_FILENO) && !isatty(STDERR_FILENO);
        enter_raw_mode();
    }
    return 0;
}

void session_end(Session *session)
{
    /* Saving may take long, and a reader that is merely slow should get what is printed after that. */
    if (!output_was_dropped())
        output_set_deadline(NEVER);
    output_restore();
    if (session->terminal)
        leave_raw_mode();
    print_notices();
    if (session->refuses_input && has_waiting_input(clock_us()))
        print_line("input", "it came after the start and was left unread, since this backend or context takes none");
}
