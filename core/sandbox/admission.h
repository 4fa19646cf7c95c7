/* Calls wait their turn while the process is short of file descriptors.
 *
 * A call that ran out half-way could not be tried again, since its command may have started. So one begins only if
 * there is room for its own peak, and for those that the calls under way have yet to reach. It waits only for calls
 * that can end without it: with none of those, it goes ahead with what there is. */
#ifndef CORDON_SANDBOX_ADMISSION_H
#define CORDON_SANDBOX_ADMISSION_H

#include "base/scope.h"

#include <cordon/request.h>

#include <stdatomic.h>
#include <stdbool.h>

typedef enum CallKind { CALL_COMMAND, CALL_OPEN, CALL_KINDS } CallKind;

/* Start from {0}. It belongs to one thread. */
typedef struct Admission {
    struct Admission *next;
    CallKind kind;
    bool is_inside;       /* further calls of this thread are a part of it, and do not wait */
    int64_t began;        /* 0 unless others may wait for it */
    atomic_int callbacks; /* how many of its caller's are running. One of them may be waiting for another call */
} Admission;

/* Returns false if `gives_up`, which may be NULL, has said so meanwhile. */
bool admission_await(Admission *admission, CallKind kind, bool (*gives_up)(void *context), void *context);
/* For work that neither waits nor is waited for, such as a command in the background. */
void admission_skip(Admission *admission);
void admission_end(Admission *admission);

#define AUTO_ADMISSION AUTO(admission_end)

typedef struct WatchedSink {
    SandboxSink given;
    Admission *admission;
} WatchedSink;

/* Makes the request's callbacks for output count among the admission's. It borrows `sinks`. */
void admission_watch(Admission *admission, SandboxRequest *request, WatchedSink sinks[2]);

#endif
