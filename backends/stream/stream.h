/* The guest over a byte stream. A backend starts the guest as PID 1 of a sandbox, with a two-way stream as its standard
 * input and output. This kit does the rest: commands, terminals, signals, limits on time, pausing, and the sockets that
 * allowlists, secrets and published ports need. Nothing that comes from the stream is trusted.
 *
 *   stream_connect()   sends the guest, if the far end needs it, and greets it
 *   stream_start()     sets the sandbox up. A stream that is made ahead waits between these two
 *   stream_execute(), stream_control()   from any thread
 *   stream_close()
 *
 * Where a host program carries the stream, as `ssh` does, stream_backend_create() is the whole backend. */
#ifndef CORDON_STREAM_STREAM_H
#define CORDON_STREAM_STREAM_H

#include "base/arena.h"

#include <cordon/plugin.h>
#include <stdbool.h>
#include <sys/types.h>

/* What the guest gives wherever it is PID 1. */
#define STREAM_GUARANTEES (CORDON_ENFORCES_TIMEOUT | CORDON_ENFORCES_CPU_TIME | CORDON_ENFORCES_PROCESS_TREE)
#define STREAM_ABILITIES (CORDON_SPAWN_ABILITIES | CORDON_CAN_STATE | CORDON_CAN_RELAY)

/* For a far end that lacks the guest: a script for /bin/sh, which takes it from the stream and becomes it. Its first
 * argument, $0, is a file to keep it in, which the guest removes. It needs uname, head and chmod. */
#define STREAM_BOOTSTRAP                                                                                               \
    "echo \"cordon-machine $(uname -m)\" && read -r size && head -c \"$size\" >\"$0\" && chmod 700 \"$0\" && "         \
    "exec \"$0\" --stream-once"

/* Where the guest is there already, this is its argument. */
#define STREAM_ARGUMENT "--stream"

/* The guest has this many threads, which count against a limit on processes. */
enum { STREAM_GUEST_THREADS = 2 };

/* The stream. All of it is borrowed until stream_close(). */
typedef struct StreamLink {
    const char *name; /* of the far end, for messages: "the pod cordon-1f3a" */
    int fd;           /* a socket that does not block. It is polled, and used directly if the next two are NULL */

    /* For a stream inside another protocol. They act as send() and recv() do on a socket that does not block, and are
     * never called at the same time. `receive` is called until it fails with EAGAIN. After `send` has failed with
     * EAGAIN, it is called again with data that starts with the same bytes. */
    ssize_t (*send)(void *context, const void *data, size_t size);
    ssize_t (*receive)(void *context, void *data, size_t size);
    /* Optional: once the stream has ended or stalled, may replace the error with one that names the cause. It is called
     * once, on a thread that needs the answer, and may take its time. */
    void (*explain)(void *context, SandboxError *error);
    void *context;

    int64_t timeout_ms;   /* how long the far end may be silent before it counts as lost; 0 is 30 s */
    int64_t abandoned_ms; /* the guest ends once the host has been silent for this long; 0 is never */
} StreamLink;

/* A file for the guest to write, with an absolute path. */
typedef struct StreamFile {
    const char *path;
    const char *data;
    size_t size;
} StreamFile;

typedef LIST(StreamFile) StreamFiles;

enum StreamFlag {
    STREAM_BECOME_USER = 1,    /* the guest starts as root, and changes to `uid` and `gid` once the files are written */
    STREAM_CLOSE_NETWORK = 16, /* the guest keeps commands to loopback. It needs Linux 5.14, and no capability */
    STREAM_WATCH_MEMORY = 2    /* nothing else holds the spec's memory limit, so the guest samples */
};

/* How the guest is to set itself up. */
typedef struct StreamPlan {
    unsigned flags;    /* StreamFlag bits */
    uint32_t uid, gid; /* of commands */
    StreamFiles files;
    uint64_t processes; /* how many the user id may have on that kernel, beside the guest; 0 is no limit */
} StreamPlan;

/* Adds /etc/passwd and /etc/group for the plan's user, /etc/hosts if the network is closed, and the spec's files. A
 * backend whose sandbox has them, by the guest's hand or its own, sets the facts' `etc` to "/etc". */
void stream_plan_etc(Arena *arena, StreamPlan *plan, const SandboxSetup *setup);

typedef struct Stream Stream;

/* Returns NULL on failure. */
Stream *stream_connect(const StreamLink *link, SandboxError *error);

/* The facts' `workspace`, `home` and `tmp` must exist inside. It sets the facts' `relay`. */
int stream_start(Stream *stream, const SandboxSetup *setup, const StreamPlan *plan, SandboxError *error);

/* Both return as a plugin's `execute` and `control` do. Once the stream is lost, they fail with CORDON_E_LOST. */
int stream_execute(Stream *stream, const SandboxRequest *request, SandboxResult *result, SandboxError *error);
int stream_control(Stream *stream, const char *operation, char **reply, SandboxError *error);

bool stream_is_lost(Stream *stream);

/* Ends the guest, and frees the stream, which may be NULL. Returns whether the guest said that all inside is dead. The
 * caller then closes the link. */
bool stream_close(Stream *stream);

/* program.c: a backend whose stream is the standard input and output of a program, which gets the host's environment.
 * The end of what it writes to standard error explains a failure. */
int stream_backend_create(const SandboxSetup *setup, const char *name, const char *const *argv, const StreamPlan *plan,
                          SandboxBackend **backend, SandboxError *error);
int stream_backend_control(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                           SandboxError *error);

#endif
