/* Warm runtimes: code runs in an interpreter that has already started.
 *
 * A warm command is the row's own `run`, with more helpers beside it. They import the modules to preload, and then read
 * one message on descriptor 3:
 *
 *   r FIELDS write the code to the script's file, and go on. A byte in answer says that the interpreter is out of date.
 *            The fields, with a NUL between them, are the file's name, the code, and the script's arguments
 *   s        print WARM_MARK, and then an image of this process if that can be made; see resume.h
 *   t        print WARM_MARK if this process was resumed from an image
 *
 * With an image, a command resumes from it in place of starting. Either kind may be started ahead of its code. */
#ifndef CORDON_RUNTIMES_WARM_H
#define CORDON_RUNTIMES_WARM_H

#include "runtimes/runtimes.h"

#define WARM_MARK "cordon-warm\n"

/* warm-shelf.c: what is known of each language, and its images. A pool has one, and so has each sandbox. Every call is
 * safe between threads. */
typedef struct Shelf Shelf;

/* A command that was started ahead can be given neither a descriptor, nor long input, nor a terminal. */
typedef enum InputKind { NO_INPUT, SHORT_INPUT, OTHER_INPUT } InputKind;

/* How the last call was made, which the next is likely to repeat. */
typedef struct Habit {
    char language[32]; /* empty if there has been none */
    int64_t cpu_time_ms;
    bool one_output;
    InputKind input;
} Habit;

typedef struct Warmth {
    bool works; /* the language has been seen to wait for its code */
    int image;  /* a descriptor for the caller to close, or -1 */
} Warmth;

/* An image names the code's directory, so all that share images share a `token` for it. 0 picks a new one. */
Shelf *shelf_new(uint64_t token);
Shelf *shelf_hold(Shelf *shelf);
void shelf_release(Shelf *shelf);
uint64_t shelf_token(const Shelf *shelf);

/* `identity` stands for all that an interpreter takes from its sandbox as it starts. */
Warmth shelf_find(Shelf *shelf, const char *language, uint64_t identity);
/* Counts a use of that language, and returns how many there have been. */
unsigned shelf_note_use(Shelf *shelf, const char *language);
void shelf_note_habit(Shelf *shelf, Habit habit);
Habit shelf_habit(Shelf *shelf);
void shelf_note_stale(Shelf *shelf, const char *language, uint64_t identity);

/* Whether the caller should now try the language and save an image. If so, it must call shelf_put(). An image is
 * replaced when it is out of date, and with `renews` also when it is old. */
bool shelf_claim(Shelf *shelf, const char *language, uint64_t identity, bool renews);
/* Takes the image over. NULL if nothing was learnt, so that another call may try. */
void shelf_put(Shelf *shelf, const char *language, uint64_t identity, const Warmth *made);

/* warm-command.c. Each takes a job that job_begin_warm() has begun. An `image` may be -1. */
/* Tries the language, and saves it. It fails only where a module cannot be preloaded, or the sandbox fails. */
int warm_make(Job *job, int control_fd, Warmth *made, SandboxError *error);
bool warm_start_ahead(Job *job, int image, Habit habit);
int warm_call(Job *job, int image, const char *code, const SandboxRequest *request, SandboxResult **result,
              bool *is_stale, SandboxError *error);

/* Makes the request one to run the code. `start` and `program`, a descriptor to close, must last until it has ended. */
int warm_prepare(Job *job, int image, const char *code, SandboxRequest *request, SandboxWarmStart *start, int *program,
                 SandboxError *error);

/* warm-interrupter.c: while Cordon's own command runs, a signal or a cancel for the caller's must not be used up. So a
 * thread watches for one without reading it, and cancels Cordon's command. */
typedef struct Interrupter {
    int watched;
    int control[2]; /* the reading end is for that command */
    int stop[2];
    pthread_t thread;
} Interrupter;

#define INTERRUPTER_NONE ((Interrupter){.watched = -1, .control = {-1, -1}, .stop = {-1, -1}})

/* With a `control_fd` of -1 it does nothing. */
int interrupter_begin(Interrupter *interrupter, int control_fd);
void interrupter_end(Interrupter *interrupter);

/* warm.c. Returns 1 if it has served the request, 0 if it has left it alone, or -1. */
int warm_run(Job *job, const SandboxRequest *request, SandboxResult **result, SandboxError *error);
/* Saves an image now, if the language has modules to preload and there is none. */
int warm_preload(Job *job, const SandboxRequest *request, SandboxError *error);

/* An image, lent to an interpreter that outlives its call. Start from {0}. */
typedef struct WarmLoan {
    Job job;
    SandboxWarmStart start;
    int image, program;
    atomic_bool *busy; /* while it has the directory of warm code, which the script must remove */
} WarmLoan;

/* If the language has an image with preloaded modules, makes the complete request one to run the script in that. */
void warm_lend(WarmLoan *loan, Sandbox *sandbox, const char *language, const char *script, SandboxRequest *request);
/* The script has started, or never will. */
void warm_loan_begun(WarmLoan *loan);
/* Its command has ended. */
void warm_loan_end(WarmLoan *loan);

extern const Stage warm_stage;

#endif
