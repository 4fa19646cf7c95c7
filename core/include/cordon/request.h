/* One command for a sandbox to run. */
#ifndef CORDON_REQUEST_H
#define CORDON_REQUEST_H

#include <cordon/result.h>

/* Where output goes: to `write` if set, else to `fd` if that is not -1, else into the result. Frozen. */
typedef struct SandboxSink {
    /* Returns 0, or -1 to close the stream, as a reader that has gone away would. */
    int (*write)(void *context, const void *data, size_t size);
    void *context;
    int32_t fd;
    int32_t reserved;
} SandboxSink;

enum SandboxControlKind {
    CORDON_CONTROL_SIGNAL = 1, /* send `signal` to the command's process group */
    CORDON_CONTROL_RESIZE,     /* set the terminal to `rows` by `columns` */
    CORDON_CONTROL_CANCEL      /* end the command and all that it started */
};

/* The record that travels on a request's `control_fd`. Frozen. */
typedef struct SandboxControl {
    uint16_t kind, signal, rows, columns;
} SandboxControl;

enum SandboxEvent {
    CORDON_EVENT_STARTED = 1,
    CORDON_EVENT_STOPPED, /* by a signal, as after Ctrl-Z; SIGCONT resumes it */
    CORDON_EVENT_ENDED,   /* for a SandboxCommand alone, as its last callback */
    CORDON_EVENT_LASTING  /* it has run for a tenth of a second. From a backend, for the core alone */
};

/* For a backend with CORDON_CAN_WARM: the command is an interpreter that waits to be sent its code. Frozen. */
typedef struct SandboxWarmStart {
    const void *message; /* for the command to read on descriptor 3, a socket, up to its end. At most 64 KiB */
    uint64_t message_size;
    int32_t fds[2]; /* the command's descriptors 4 and 5; or -1 */
    /* Only start the command, and return. If the next request is equal but for its timeout and up to 64 KiB of
     * `input`, that one takes it over and sends its message. Any other request ends it first. */
    int32_t ahead;
    int32_t answered;      /* set by the backend: the command wrote to descriptor 3 */
    const char *directory; /* of the code, which the backend may remove once the command has ended */
    uint64_t removed;      /* set by the backend if it did */
} SandboxWarmStart;

#define CORDON_FROM_CONFIG (-1)

/* Made by cordon_request_new(), and grows at its end. It borrows everything that it points to. */
typedef struct SandboxRequest {
    uint64_t size;
    const char *const *argv; /* NULL-terminated. With `code`, the program's arguments, or NULL */
    const char *code;        /* source text to run in place of a command */
    const char *language;
    const char *const *env; /* NAME=VALUE, NULL-terminated. A caller gives additions; a backend gets them all */
    const char *directory;  /* relative to the workspace, which is the default. A backend gets an absolute path */
    const char *user;       /* NULL for the sandbox's own */
    const void *input;      /* standard input from memory */
    uint64_t input_size;
    int32_t input_fd;   /* standard input from a descriptor, or -1 */
    int32_t control_fd; /* the reading end of a pipe that carries SandboxControl records, or -1 */
    SandboxSink out, err;
    uint32_t rows, columns; /* above 0, the command gets a terminal, and all of its output goes to `out` */
    uint64_t separate_err;  /* on a terminal, standard error is still a pipe to `err` */
    int64_t timeout_ms;     /* 0 for none. A backend never sees CORDON_FROM_CONFIG */
    int64_t cpu_time_ms;    /* likewise */
    int64_t output_limit;   /* bytes of each stream kept in the result; likewise */
    void (*notify)(void *context, int event); /* hears each SandboxEvent, on the calling thread */
    void (*notify_denial)(void *context, const SandboxDenial *denial); /* as each happens, on any thread */
    void *notify_context;
    uint64_t track_changes; /* list the workspace's changes in the result, for two scans of it; not for a backend */
    uint64_t last;          /* the sandbox is closed next, so the files of `code` need not be removed */

    /* The core sets these four, for wrappers to read. */
    const char *source;          /* the caller's code, also where the core has turned it into commands; or NULL */
    const char *source_language; /* its name in the table of runtimes */
    /* Why the core runs this command: "compile", "run", "check" or "clean" for code, "version" to ask a runtime, "warm"
     * to prepare one, "prebuild" to fill the cache for a compiler, and "files" to carry out a file operation or move a
     * compiled program. NULL for the caller's own command. */
    const char *purpose;
    struct SandboxCommand *command; /* the handle that started it, or NULL */

    /* From the caller, with `code`: the name that a script has in tracebacks and as its argument 0; or NULL. Its
     * directories are ignored. So is a name with another suffix than the language's, or one for compiled code. */
    const char *file_name;
    const char *client; /* from the caller: who asked for this, as the audit log should name them; or NULL */
    struct SandboxProgram *program; /* set by cordon_program_use(); or NULL */
    SandboxWarmStart *warm;         /* set by the core, and never beneath a wrapper of yours; or NULL */

    /* With `code`: the name of the context that runs it, and keeps its state; or NULL. See context.h. */
    const char *context;
    /* Optional: gets a cell's results and its uncaught error as they come, on the calling thread. The result then holds
     * none, and standard error no traceback. The value lasts until this returns. */
    void (*notify_result)(void *context, const SandboxValue *value);
    /* Optional, for a caller that rations its memory: asked on any thread before one value grows to `size` bytes.
     * Returning -1 drops the format that is on its way. It must not call Cordon. */
    int (*reserve_result)(void *context, uint64_t size);
    void *results_context;
    const struct SandboxCell *cell; /* set by the core, for its own use */
} SandboxRequest;

/* Both return NULL when out of memory. A wrapper changes a request only through a clone, which keeps newer fields. */
CORDON_API SandboxRequest *cordon_request_new(void);
CORDON_API SandboxRequest *cordon_request_clone(const SandboxRequest *request);
CORDON_API void cordon_request_free(SandboxRequest *request);

/* Delivers all of the bytes. Returns -1 once the reader has gone, and never raises SIGPIPE. */
CORDON_API int cordon_sink_write(const SandboxSink *sink, const void *data, size_t size);

/* Writes one record to the other end of a request's `control_fd`. Safe in a signal handler. Keep the reading end open
 * meanwhile: this is a plain write(), which could otherwise raise SIGPIPE. */
CORDON_API int cordon_control_send(int fd, SandboxControl control);

#endif
