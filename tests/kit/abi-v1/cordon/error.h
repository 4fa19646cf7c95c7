/* How Cordon reports failure: a function returns -1 and fills in the caller's SandboxError. */
#ifndef CORDON_ERROR_H
#define CORDON_ERROR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define CORDON_API extern "C" __attribute__((visibility("default")))
#else
#define CORDON_API __attribute__((visibility("default")))
#endif
#define CORDON_PRINTF(text, first) __attribute__((format(printf, text, first)))

enum SandboxErrorCode {
    CORDON_E_INVALID = 1, /* a bad argument or input */
    CORDON_E_CONFIG,      /* a bad setting */
    CORDON_E_PLUGIN,      /* a plugin is missing, of another ABI, or broke the contract */
    CORDON_E_UNAVAILABLE, /* the backend cannot run on this machine; the next one listed is tried */
    CORDON_E_REFUSED,     /* the backend cannot enforce the policy */
    CORDON_E_UNSUPPORTED, /* the backend lacks an ability that the call needs */
    CORDON_E_SETUP,       /* the sandbox or the command could not be set up */
    CORDON_E_LOST,        /* the sandbox ended while it was in use */
    CORDON_E_NOT_FOUND,
    CORDON_E_DENIED, /* the policy forbids it */
    CORDON_E_LIMIT,  /* input past a stated limit */
    CORDON_E_IO,
    CORDON_E_MEMORY
};

/* Frozen, so it can live on the stack. Every function accepts NULL in its place. */
typedef struct SandboxError {
    int32_t code;     /* a SandboxErrorCode */
    int32_t os_error; /* errno, or 0 */
    char message[1016];
} SandboxError;

/* Fills in the error, adding the text of `os_error` unless that is 0. Returns -1. */
CORDON_API int cordon_fail(SandboxError *error, int code, int os_error, const char *format, ...) CORDON_PRINTF(4, 5);

/* Puts "CONTEXT: " before the message. Returns -1. */
CORDON_API int cordon_fail_within(SandboxError *error, const char *format, ...) CORDON_PRINTF(2, 3);

/* The code as JSON shows it, such as "refused". */
CORDON_API const char *cordon_error_name(int code);

/* {"error": {"code", "message"}}, to be released with free(). NULL when out of memory. */
CORDON_API char *cordon_error_json(const SandboxError *error);

#endif
