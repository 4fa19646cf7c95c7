/* Commands that outlive the request which started them. Each has a thread, which hands its output to the listeners. */
#ifndef CORDON_SERVE_PROCESS_H
#define CORDON_SERVE_PROCESS_H

#include "serve/box.h"
#include "serve/http.h"

typedef struct Launch {
    const char *const *argv, *const *env;
    const char *directory; /* absolute */
    const char *tag;
    const char *listing; /* its config as JSON, for a client's command; NULL for one of the server's own */
    bool input, separate_err;
    uint32_t rows, columns;
    int64_t timeout_ms, cpu_time_ms;
} Launch;

typedef struct Process {
    /* Fixed once it has started. */
    Box *box;
    Arena arena;
    SandboxRequest *request;
    const char *tag, *listing;
    bool terminal, internal;
    int64_t pid;  /* as commands inside see it; -1 if the directory is missing */
    int64_t cost; /* in SHARE_MEMORY */
    int control[2], reading;

    pthread_mutex_t input_lock;
    int input;

    /* Under the box's lock. */
    struct Process *next;
    pthread_cond_t changed;
    int references;
    struct Listener *listeners;
    bool started, ended;
    int64_t pid_digits, forget_at;

    /* Fixed once it has ended. */
    int outcome, exit_code, signal;
    SandboxError error; /* if the sandbox failed it */
} Process;

/* Start from {0}. A listener that falls behind holds the command up, as a pipe would. */
typedef struct Listener {
    Process *process; /* a reference */
    struct Listener *next;
    Buffer queued[2]; /* under the box's lock */
    bool wide;        /* it has borrowed the memory for long queues; also under that lock */
    Buffer taken[2];  /* standard output and error; the owner's to consume */
} Listener;

/* Returns once the command runs, with `listener` attached. */
int process_start(Box *box, const Launch *launch, Listener *listener, SandboxError *error);

/* Gives a reference to a client's command, by pid or else by tag; or NULL. One that ended is kept for a while. */
Process *process_find(Box *box, int64_t pid, const char *tag);
Process *process_hold(Process *process);
void process_release(Process *process);
bool process_has_ended(Process *process);

void process_control(Process *process, SandboxControl control);
/* Waits while the command does not read. Refuses the call if the input cannot be delivered. */
int process_write(Process *process, Call *call, const char *data, size_t size);
/* Writes what the command takes without a long wait, and returns how much that was. */
size_t process_offer(Process *process, const Buffer *bytes);
void process_close_input(Process *process);

void listener_attach(Listener *listener, Process *process);
void listener_detach(Listener *listener);
/* Adds to `taken`, waiting up to a tick for output. Returns false once the command has ended and all is taken. */
bool listener_take(Listener *listener);

/* For a command that is of no use without its listener. */
void listener_cancel(Listener *listener);

/* The stricter of two limits, where 0 is none. */
static inline int64_t stricter(int64_t a, int64_t b)
{
    return a > 0 && (b <= 0 || a < b) ? a : b;
}

/* NAME=VALUE for each member of an object of strings, or refuses. */
int call_variables(Call *call, Arena *arena, const cJSON *object, Strings *env);
/* Refuses a request for a user other than the sandbox's. */
int call_check_user(Call *call);
/* Relative paths and ~ start at the home directory. */
const char *call_path(Call *call, const char *path);

/* The file APIs are small shell scripts, and not the core's file calls: they must reach every path with a command's
 * rights, write in place, and end at once when the sandbox is killed. A script gets the path as $1, and may exit with
 * one of these. */
#define EXIT_ABSENT "70"
#define EXIT_DIRECTORY "71"
#define EXIT_NOT_DIRECTORY "72"
#define EXIT_PRESENT "73"
#define EXIT_SPECIAL "74"
#define NEED_DIRECTORY "[ -e \"$1\" ] || exit " EXIT_ABSENT "; [ -d \"$1\" ] || exit " EXIT_NOT_DIRECTORY "\n"

typedef struct Script {
    const char *text, *path, *second, *third;
    const void *input;
    size_t input_size;
} Script;

/* Both refuse the call if the script fails. The second returns once the script has printed an empty line. */
int script_run(Call *call, const Script *script, Buffer *output);
int script_start(Call *call, const Script *script, Listener *listener);

DEFINE_SCOPE(process, Process *, process_release)

#endif
