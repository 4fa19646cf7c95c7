/* A program on the host whose standard input and output are the stream. It runs as a request, on a thread of its own,
 * so it ends with the host as any command does. */
#ifndef CORDON_STREAM_PROGRAM_H
#define CORDON_STREAM_PROGRAM_H

#include "base/capture.h"
#include "stream/stream.h"

#include <pthread.h>

/* Start from PROGRAM_NONE, and fill in the first part, which is borrowed. It must not move once started. */
typedef struct Program {
    const char *name; /* for messages */
    const char *const *argv, *const *env;
    SandboxWarmStart *descriptors; /* in a sandbox: optional, for its `fds` alone */
    SandboxBackend *sandbox;       /* to run it in; or NULL for the host itself */

    Stream *stream;
    int ends[2];    /* of the stream: ours, and the program's */
    int control[2]; /* the request's `control_fd`, and its other end */
    int ended[2];   /* readable once the thread has set the last group */
    pthread_t thread;
    bool has_thread;

    Capture complaint; /* its standard error */
    SandboxResult *result;
    SandboxError error;
} Program;

#define PROGRAM_NONE ((Program){.ends = {-1, -1}, .control = {-1, -1}, .ended = {-1, -1}})

/* program_end() must follow, whatever this returns. It can then be started again. */
int program_start(Program *program, SandboxError *error);
/* Greets the guest, and sets `stream`. */
int program_connect(Program *program, SandboxError *error);
/* If the program ends soon, and said why, replaces the error with that. */
void program_explain(const Program *program, SandboxError *error);
/* Waits briefly, once its stream has ended. Returns whether it has ended, after which `result` may be read. */
bool program_await_end(const Program *program);
void program_end(Program *program);

#endif
