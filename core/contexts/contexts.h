/* Contexts. Each has an interpreter inside the sandbox, which runs a kernel from inside/ and takes one cell at a time.
 *
 *   stage.c         turns a cell into a request for the interpreter's command, with the code as its `source`
 *   the wrappers    see that request, once for each cell, and may change or refuse it like any other
 *   cell.c          gets it in place of the backend. It starts that command only if the context has no interpreter
 *
 * So the interpreter runs as the wrappers had it, and each cell's output passes them once. */
#ifndef CORDON_CONTEXTS_CONTEXTS_H
#define CORDON_CONTEXTS_CONTEXTS_H

#include "runtimes/warm.h"
#include "sandbox/stage.h"

typedef struct Cell Cell;
typedef struct CellOrder CellOrder;

/* stage.c */
extern const Stage contexts_stage;

/* calls.c: serves the operations behind cordon/context.h. Returns 1 if it has, 0 for another operation, or -1. */
int contexts_control(Sandbox *sandbox, const ControlCall *call, char **reply, SandboxError *error);

/* interpreter.c */

typedef struct Kernel {
    const char *language; /* its name in the table of runtimes */
    const char *argv[5];
    const char *script; /* the same as a script, for a warm runtime; or NULL */
} Kernel;

/* For a name or an alias, or for the default if `language` is NULL. */
const Kernel *kernel_find(const Sandbox *sandbox, const char *language, SandboxError *error);

typedef struct Interpreter {
    /* Fixed once it has started. */
    Arena arena;
    const char *const *env;
    const char *user;
    int64_t cpu_time_ms;
    SandboxCommand *command;
    WarmLoan loan;

    uint64_t cpu_us; /* what earlier cells have been charged; for whoever has the turn */

    atomic_int references;
    _Atomic int64_t cells;
    atomic_bool ended;

    pthread_mutex_t lock; /* for the rest, and for its cell */
    pthread_cond_t changed;
    Cell *cell; /* without one, its output is dropped */
    bool killed;
} Interpreter;

/* Starts the complete request's command with those variables, and with the cell attached. Gives a reference. */
Interpreter *interpreter_start(const CellOrder *order, const SandboxRequest *request, const char *const *env,
                               Cell *cell, SandboxError *error);
/* Ends it and all that it started, without waiting. */
void interpreter_kill(Interpreter *interpreter);
/* The last release kills it, and waits for that. */
void interpreter_release(Interpreter *interpreter);
DEFINE_SCOPE(interpreter, Interpreter *, interpreter_release)

/* table.c */

/* A cell's place in its context's queue. */
typedef struct Turn {
    struct Turn *next;
} Turn;

typedef struct Context {
    /* Fixed. */
    struct ContextTable *table;
    Arena arena;
    const char *name, *directory;
    const Kernel *kernel;
    const char *const *env;

    /* Under the table's lock. */
    struct Context *next;
    int references;
    bool removed;
    Turn *turns;              /* the first may run */
    Interpreter *interpreter; /* a reference; or NULL */
} Context;

typedef struct ContextTable {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Context *oldest;
} ContextTable;

/* As for cordon_context_create(). */
typedef struct ContextSettings {
    const char *name, *language, *directory;
    const char *const *env;
} ContextSettings;

/* Gives a reference to the context of that name, which it makes if there is none. */
Context *context_open(Sandbox *sandbox, const ContextSettings *settings, SandboxError *error);
void context_release(Context *context);
DEFINE_SCOPE(context, Context *, context_release)

void context_join_queue(Context *context, Turn *turn);
/* Returns whether it is that one's turn by the deadline. */
bool context_await_turn(Context *context, const Turn *turn, int64_t deadline);
void context_leave_queue(Context *context, const Turn *turn);

/* A reference, or NULL. */
Interpreter *context_interpreter(Context *context);
/* For whoever has the turn. The interpreter may be NULL. A context that was removed meanwhile kills it. */
void context_set_interpreter(Context *context, Interpreter *interpreter);

int contexts_list(Sandbox *sandbox, char **json, SandboxError *error);
/* Ends the interpreter of that context, and waits for that. */
int contexts_end(Sandbox *sandbox, const char *name, bool removes, SandboxError *error);
void contexts_close(Sandbox *sandbox);

/* cell.c */

/* What the stage knows of a cell, and the wrappers do not. */
struct CellOrder {
    struct SandboxCell hook;
    Sandbox *sandbox;
    Context *context;
    const char *code;
    const char *const *variables; /* the caller's, for this cell alone */
    bool changes_directory;
};

/* The `run` of an order's hook. */
int cell_run(const struct SandboxCell *hook, const SandboxRequest *request, SandboxResult *result, SandboxError *error);

#endif
