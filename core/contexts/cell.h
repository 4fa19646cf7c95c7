/* One cell in an interpreter. Three threads work on it, so that a sink which blocks cannot delay its timeout:
 *
 *   the interpreter's   reads the kernel's streams into events (interpreter.c)
 *   the caller's        hands the events to the request's sinks and to the result (follow.c)
 *   the cell's own      sends the code, takes signals and keeps the deadline (supervise.c) */
#ifndef CORDON_CONTEXTS_CELL_H
#define CORDON_CONTEXTS_CELL_H

#include "contexts/contexts.h"
#include "contexts/protocol.h"
#include "sandbox/ending.h"

/* How long an interrupted cell has to end, before its interpreter is killed. */
enum { CELL_GRACE_MS = 1000 };

struct Cell {
    const SandboxRequest *request;
    const PauseClock *clock;
    Interpreter *interpreter; /* a reference */
    Buffer fields;            /* for the kernel */
    int wake[2];              /* a pipe to the cell's own thread */
    atomic_bool must_end;     /* a reader that has stopped is no longer waited for */

    /* Under the interpreter's lock. */
    CellReader reader;
    Ending ending;
    bool stopped;     /* by a signal, and the caller has yet to hear of it */
    bool sink_closed; /* its reader has gone */
    bool lost_output; /* since nothing read it in time */
    bool was_killed;  /* since it would not stop */
    bool followed;    /* the caller's thread is done */
};

/* supervise.c */
/* Under the lock: whether the kernel has no more to say of it. */
bool cell_is_over(const Cell *cell);
void cell_wake(const Cell *cell);
/* The body of the cell's own thread. */
void *cell_supervise(void *cell);

/* follow.c: returns once the cell is over, and all of its events are delivered. */
int cell_follow(Cell *cell, SandboxResult *result, SandboxError *error);

/* meter.c. Start from {0}. */
typedef struct Meter {
    SandboxCommand *command;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_answered;
} Meter;

/* Fails only if the sandbox takes no command now, as when it is paused. */
int meter_start(Meter *meter, Sandbox *sandbox, SandboxError *error);
/* Adds to the result the limits that were met since then. */
void meter_read(Meter *meter, SandboxResult *result);
void meter_free(Meter *meter);

#endif
