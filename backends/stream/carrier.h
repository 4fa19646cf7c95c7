/* The host's end of a stream. One thread, the carrier, moves all frames. Callers open channels under its lock, and then
 * work on descriptors of their own. */
#ifndef CORDON_STREAM_CARRIER_H
#define CORDON_STREAM_CARRIER_H

#include "client/client.h"
#include "guest/mux.h"
#include "stream/stream.h"

#include <pthread.h>

enum { DEFAULT_TIMEOUT_MS = 30000 };

struct Stream {
    StreamLink link;
    const SandboxSpec *spec;
    int control; /* the answers on CONTROL_CHANNEL */
    int wake[2];
    pthread_t carrier;
    bool has_carrier;
    PauseClock clock;

    pthread_mutex_t lock; /* for this group, and for the link */
    Mux mux;
    uint64_t next_channel;
    int cause; /* the errno with which the stream was lost; or 0 */

    pthread_mutex_t loss_lock;
    SandboxError loss; /* once somebody has asked */
};

/* One of a request's channels. */
typedef struct Attached {
    int fd; /* the carrier's end; or -1 */
    int use;
    int consumer; /* optional: the caller's end, by which it names the channel later */
    const ChannelKind *kind;
} Attached;

/* A request that was sent. */
typedef struct Call {
    Stream *stream;
    uint64_t channel;
    int answers;
    bool is_settled; /* the guest has let go of it, or must keep what it made */
} Call;

#define CALL_NONE ((Call){.answers = -1})

/* greet.c: reads up to the guest's greeting, and sends the guest first if the far end asks for it. */
int greet_guest(Stream *stream, SandboxError *error);

/* carrier.c */

/* Opens channels, and sends the request. `attached` is indexed from the request's own channel, whose place is ignored,
 * and may be NULL. Its descriptors are taken over. */
int call_begin(Call *call, Stream *stream, WireMessage message, const void *payload, Attached *attached,
               SandboxError *error);
/* Waits for an answer and its payload. FAILED is an error, of that code unless it calls for another. */
int call_await(Call *call, WireMessage *answer, Buffer *payload, int code, SandboxError *error);
/* Removes one of its channels, and gives what the descriptor had not yet taken in `rest`, unless that is NULL. */
void call_detach(const Call *call, uint64_t offset, Queue *rest);
/* Removes the request's own channel. Unless it is settled, the guest is told to give the request up. */
void call_end(Call *call);
/* A request with no answer of its own, on a channel that is open. */
void stream_tell(Stream *stream, uint64_t channel, WireMessage message, const void *payload);
/* For a caller that has added something to read, under the lock. */
void stream_wake(Stream *stream);
/* Counts the stream as lost, and so ends every call. */
void stream_lose(Stream *stream, int cause);
/* Fails with the cause of the loss. */
int stream_report_loss(Stream *stream, SandboxError *error);

/* start.c: stream_start(), for a guest that has more to set up than a StreamPlan says. */
int stream_send_setup(Stream *stream, const SandboxSpec *spec, SandboxFacts *facts, const GuestSetup *guest,
                      SandboxError *error);

/* sockets.c */
extern const SandboxRelay stream_relay;

#endif
