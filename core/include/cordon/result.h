/* How a command ended. A failed command is a result; a failed sandbox is an error. */
#ifndef CORDON_RESULT_H
#define CORDON_RESULT_H

#include <cordon/error.h>

enum SandboxOutcome {
    CORDON_EXITED = 1,
    CORDON_SIGNALED,
    CORDON_TIMED_OUT,
    CORDON_CPU_TIMED_OUT,
    CORDON_OUT_OF_MEMORY,
    CORDON_CANCELLED
};

/* Something that a limit or rule stopped. Frozen. */
typedef struct SandboxDenial {
    const char *kind; /* "limit", "file" or "network" */
    const char *target;
    const char *reason; /* names the option that would allow it, where there is one */
} SandboxDenial;

enum SandboxChangeKind { CORDON_ADDED = 1, CORDON_MODIFIED, CORDON_DELETED };

/* What happened to a file or link in the workspace. Frozen. */
typedef struct SandboxChange {
    const char *path; /* relative to the workspace */
    uint64_t size;    /* 0 once deleted */
    uint32_t kind;    /* a SandboxChangeKind */
    uint32_t type;    /* a SandboxFileType */
} SandboxChange;

/* A change that was kept from the host until the user accepts it. Frozen. */
typedef struct SandboxHeld {
    const char *path; /* relative to the workspace, or absolute outside it */
    const char *reason;
} SandboxHeld;

/* One way to show a value. Frozen. */
typedef struct SandboxFormat {
    /* "text", "html", "markdown", "svg", "latex" or "javascript"; "png", "jpeg" or "pdf", in base64; "json", "data"
     * for a table's columns, "chart" for a figure's data, or "extra" for other media types. An error has "name",
     * "value" and "traceback" instead. */
    const char *name;
    const char *data; /* with a NUL after the last byte */
    uint64_t size;
    uint64_t is_json; /* the data is JSON text */
} SandboxFormat;

enum SandboxValueKind {
    CORDON_DISPLAYED = 1, /* by display(), or as a figure */
    CORDON_LAST_VALUE,    /* of the expression that ends the cell */
    CORDON_RAISED         /* an uncaught error; only for a request's `notify_result` */
};

/* What a cell of a context showed. Frozen. */
typedef struct SandboxValue {
    uint64_t kind; /* a SandboxValueKind */
    const SandboxFormat *formats;
    uint64_t format_count;
} SandboxValue;

/* How many values a result keeps, and how many bytes of them in all; and the bytes of each for `notify_result`. */
#define CORDON_MOST_RESULTS 100
#define CORDON_RESULTS_MAX (16 << 20)
#define CORDON_STREAMED_RESULT_MAX (64 << 20)

/* Made by the core, and grows at its end. */
typedef struct SandboxResult {
    uint64_t size;

    /* A backend sets `outcome`, with `exit_code` or `signal` where they apply, and the usage if it knows it. */
    int32_t outcome;
    int32_t exit_code; /* callers see a shell's status: 124 for a timeout, 128+N for signal N */
    int32_t signal;
    int32_t truncated; /* the middle of a captured stream was dropped */
    uint64_t cpu_us;
    uint64_t peak_memory; /* bytes, of the largest process */

    /* The core sets the rest. */
    const char *out, *err; /* captured output, with a NUL after the last byte */
    uint64_t out_size, err_size;
    uint64_t elapsed_us;
    uint64_t enforced; /* CORDON_ENFORCES_ bits */
    const char *id, *backend;
    const char *language, *phase; /* for code only; the phase is "compile" or "run" */
    const SandboxDenial *denied;
    uint64_t denied_count;
    const SandboxChange *changes; /* by name; NULL unless they were asked for and could be found */
    uint64_t change_count;
    const SandboxHeld *held; /* all that the sandbox holds so far */
    uint64_t held_count;
    const char *held_id; /* of the set that has them; NULL if there are none */

    /* For a cell of a context. */
    const char *context; /* its name; otherwise NULL */
    const SandboxValue *results;
    uint64_t result_count;
    uint64_t state_lost; /* the interpreter ended with this cell, so the next one starts afresh */
} SandboxResult;

/* The format of that name, or NULL. */
CORDON_API const SandboxFormat *cordon_value_format(const SandboxValue *value, const char *name);

/* Records a denial, copying the texts. Repeats are dropped, and so is everything after the first 100. */
CORDON_API void cordon_result_deny(SandboxResult *result, const char *kind, const char *target, const char *format, ...)
    CORDON_PRINTF(4, 5);

CORDON_API const char *cordon_outcome_name(int outcome);
CORDON_API const char *cordon_change_name(int kind);

/* The result object, to be released with free(). NULL when out of memory. */
CORDON_API char *cordon_result_json(const SandboxResult *result);

/* For a plugin that calls an `execute` with a request of its own. NULL when out of memory. */
CORDON_API SandboxResult *cordon_result_new(void);
CORDON_API void cordon_result_free(SandboxResult *result);

#endif
