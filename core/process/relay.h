/* Carries a request's input and output to and from a running command, on the calling thread. */
#ifndef CORDON_PROCESS_RELAY_H
#define CORDON_PROCESS_RELAY_H

#include "base/sink.h"
#include "base/timer.h"
#include "process/close-on-fork.h"
#include "process/pace.h"

#include <cordon/request.h>
#include <cordon/result.h>
#include <stdbool.h>

typedef struct RelayOutput {
    int fd; /* from the command; -1 once it has ended */
    const SandboxSink *sink;
    bool terminal;
    bool copy;           /* the sink cannot be spliced to */
    bool full;           /* wait for the sink, not for the command */
    bool grown;          /* the pipe has been enlarged */
    int fault;           /* errno of a sink that failed for another reason than a closed reader */
    int streak;          /* of large moves */
    size_t socket_room;  /* what a sink that is a blocking socket takes at once when it polls as writable; or 0 */
    SinkWriter writer;   /* for a descriptor that is copied to */
    char *chunk;         /* what was read from the command */
    const char *pending; /* the part of it that the sink has yet to take */
    size_t pending_size;
    const char *rest; /* optional, for relay_finish(): what the command wrote after all that is in `fd` */
    size_t rest_size;
    CloseOnFork on_fork;
    Pace pace;
} RelayOutput;

typedef struct Relay {
    const SandboxRequest *request;
    bool terminal;
    bool terminal_is_remote; /* so relay_wait() hands a resize to the caller */
    int input;               /* to the command */
    int source;              /* the request's descriptor, until it ends */
    int control;
    int fault; /* errno of a read, or of a write to the command, by which bytes were lost */
    bool input_grown;
    char last; /* the last byte of input */
    const char *pending;
    size_t pending_size;
    RelayOutput outputs[2];
    char *chunks;
    struct CommandInput *prepared; /* optional: an input that reaches the command without the relay */
    bool feeder_failed;
    int64_t lasting_at;   /* when to send CORDON_EVENT_LASTING */
    Timer timeout;        /* the request's. A backend that can pause starts it again, on its own clock */
    int64_t ending_until; /* before this, a reader that has stopped is not waited for */
    bool dropped;         /* output, since nobody read it */
} Relay;

enum RelayEvent { RELAY_WATCHED = 1, RELAY_CONTROL, RELAY_DEADLINE };

/* Takes over `fds`, the outer ends of a Streams, even if it fails. The caller holds GUARD_PIPES throughout.
 * The relay must not move afterwards, and must be closed. */
int relay_open(Relay *relay, const SandboxRequest *request, int fds[3]);

/* Relays until `watched` can be read, a signal or cancel arrives in `control`, or the deadline passes. */
int relay_wait(Relay *relay, int watched, int64_t deadline, SandboxControl *control);

/* Delivers what the command wrote before it ended, without waiting for processes that it left behind. Their streams
 * stay open in `outputs`. Fails if input or output was lost. After a cancel, a signal or the timeout, it does not
 * wait for a reader that has stopped. */
int relay_finish(Relay *relay, SandboxError *error);

/* As relay_finish(), once the outcome is set. Notes in the result any output that was dropped. */
int relay_conclude(Relay *relay, SandboxResult *result, SandboxError *error);

/* Records that a reader had stopped when the command had to end, so that some output never reached it. */
void result_note_unread(SandboxResult *result, bool timed_out);

void relay_close(Relay *relay);

static inline void request_notify(const SandboxRequest *request, int event)
{
    if (request->notify)
        request->notify(request->notify_context, event);
}

/* A terminal has no half-close: Ctrl-D ends its input, after another that flushes an unfinished line. */
static inline const char *terminal_ending(char last)
{
    if (last == '\4')
        return "";
    if (last == '\n')
        return "\4";
    return "\4\4";
}

/* Sets the outcome from a status of wait(). */
void result_set_status(SandboxResult *result, int status);

#endif
