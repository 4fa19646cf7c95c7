/* What the core and a kernel say to each other. Nothing that a kernel says is trusted.
 *
 * A cell is a row of fields, each its size in decimal, a line break and its bytes: a mark that is new for each cell,
 * the code, a directory to change to or nothing, NAME=VALUE for each variable, and an empty one. The kernel answers on
 * its standard output and error, among whatever the code and its children write there, with lines that start with the
 * mark. Each is short enough that no other writer can come between its bytes.
 *
 *   <          on both: the cell begins, and what came before is not its own
 *   {KIND      a value begins: "display", "last" or "error". One that an interrupt left unfinished is dropped
 *   +TEXT      a piece of JSON
 *   =NAME      those pieces are the value in that format
 *   !          a format has too many items, and is left out
 *   }          the value is whole
 *   %CPU PEAK  so far, the interpreter and its children have used those microseconds, and the largest those bytes
 *   >STATUS    on both: the cell has ended
 *
 * SIGINT interrupts a cell. The kernel then reports the end only once nothing that the cell began is running. */
#ifndef CORDON_CONTEXTS_PROTOCOL_H
#define CORDON_CONTEXTS_PROTOCOL_H

#include "base/arena.h"
#include "base/buffer.h"

#include <cordon/result.h>

enum { CELL_OUT, CELL_ERR, CELL_STREAMS };

/* Bytes of one stream, or else a value. */
typedef struct CellEvent {
    struct CellEvent *next;
    size_t size;
    int stream;
    Buffer bytes;
    SandboxValue value; /* its `kind` is 0 for bytes */
    Arena arena;        /* holds the value */
} CellEvent;

void cell_event_free(CellEvent *event);
DEFINE_SCOPE(cell_event, CellEvent *, cell_event_free)

/* Start from {0}. */
typedef struct CellReader {
    /* Its owner sets these. */
    size_t largest_value;
    int (*reserve)(void *context, uint64_t size); /* as a request's `reserve_result` */
    void *reserve_context;
    bool keeps_early_errors; /* a new interpreter may say there why it cannot start */

    char mark[18];
    bool begun[CELL_STREAMS], ended[CELL_STREAMS];
    int status;
    uint64_t cpu_us, peak_memory; /* both 0 if the kernel has not said */
    bool dropped;                 /* a format that was too large */
    bool left_out;                /* one with too many items, or too deep */
    bool failed;                  /* out of memory */
    CellEvent *oldest, *newest;
    size_t queued; /* the sum of their sizes, which their owner takes off again */

    Buffer unread[CELL_STREAMS]; /* what may be the start of a kernel's line */
    CellEvent *value;            /* the one that is on its way */
    LIST(SandboxFormat) formats;
    Buffer pieces;
    bool skips_format;
} CellReader;

/* Makes the mark, and adds the cell's fields. `directory` may be NULL. */
int cell_encode(CellReader *reader, const char *code, const char *directory, const char *const *env, Buffer *fields,
                SandboxError *error);

/* Adds to the events. */
void cell_reader_add(CellReader *reader, int stream, const char *data, size_t size);
/* The oldest event, which is then the caller's; or NULL. */
CellEvent *cell_reader_take(CellReader *reader);
void cell_reader_free(CellReader *reader);

#endif
