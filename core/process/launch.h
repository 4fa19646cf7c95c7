/* Starting a command, for cordon_spawn() and the guest alike. Everything here is safe after fork. */
#ifndef CORDON_PROCESS_LAUNCH_H
#define CORDON_PROCESS_LAUNCH_H

#include "base/sink.h"

#include <cordon/request.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/types.h>

/* The two ends of a command's standard streams; -1 where there is none. */
typedef struct Streams {
    int inner[3]; /* the command's */
    int outer[3]; /* the relay's. A terminal is inner[0] and outer[1], and carries input too */
    bool terminal;
} Streams;

typedef struct StreamShape {
    uint32_t has_input;     /* otherwise a command with no terminal reads /dev/null */
    uint32_t rows, columns; /* a terminal if above 0, and otherwise pipes */
    uint32_t separate_err;
    uint64_t one_output; /* both outputs go to one place, so they share a pipe, which keeps their order */
} StreamShape;

static inline bool sinks_are_same(const SandboxSink *first, const SandboxSink *second)
{
    if (first->write || second->write)
        return first->write == second->write && first->context == second->context;
    return sink_same_place(first->fd, second->fd);
}

static inline StreamShape stream_shape(const SandboxRequest *request)
{
    return (StreamShape){.has_input = request->input || request->input_fd >= 0,
                         .rows = request->rows,
                         .columns = request->columns,
                         .separate_err = request->separate_err != 0,
                         .one_output = sinks_are_same(&request->out, &request->err)};
}

/* Input that a command which was started ahead can still be given, since a socket holds all of it. */
static inline bool request_has_short_input(const SandboxRequest *request)
{
    return request->input && request->input_size <= 64 << 10 && !request->rows;
}

int streams_open(Streams *streams, StreamShape shape);
/* Takes `fd` over as the input of a shape that has none. -1 changes nothing. */
void streams_set_input(Streams *streams, int fd);
void streams_close(int fds[3]);
int terminal_resize(int fd, uint32_t rows, uint32_t columns);

/* Gives every signal its default action, and unblocks them all. */
void launch_reset_signals(void);

/* Starts a new session on the inner streams, and closes every other descriptor but `keep`, which becomes 3. */
int launch_attach(const Streams *streams, int keep);
/* The same with several, which become 3 and up, and stay open across an exec. */
enum { LAUNCH_MOST_KEPT = 4 };
int launch_attach_all(const Streams *streams, const int *kept, int kept_count);

/* A command that times out or is cancelled gets SIGTERM, and SIGKILL this much later. In that time git removes its lock
 * file, and make a half-written target. */
enum { LAUNCH_GRACE_MS = 100 };

/* Puts this process in a group of its own, which gets the terminal if there is one. */
int launch_lead_group(bool terminal);

/* Searches the PATH in `env`. Where that fails, it reports and exits as a shell would. */
_Noreturn void launch_exec(const char *const *argv, const char *const *env, const char *directory);

/* Says "cordon: SUBJECT: CAUSE" on standard error, and exits. */
_Noreturn void launch_fail(int status, const char *subject, const char *cause);

static inline uint64_t usage_cpu_us(const struct rusage *usage)
{
    return (uint64_t)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000 +
           (uint64_t)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec);
}

#endif
