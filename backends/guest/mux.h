/* Many channels over one byte stream, each joined to a descriptor. The host and the guest both use it, and no
 * call here blocks. It has no lock of its own. SIGPIPE must be blocked. */
#ifndef CORDON_GUEST_MUX_H
#define CORDON_GUEST_MUX_H

#include "guest/frames.h"

#include <poll.h>

typedef struct Mux Mux;
typedef struct Channel Channel;

/* Bytes that wait to be passed on. */
typedef struct Queue {
    Buffer bytes;
    size_t start;
} Queue;

static inline size_t queue_size(const Queue *queue)
{
    return queue->bytes.size - queue->start;
}

static inline const char *queue_data(const Queue *queue)
{
    return buffer_text(&queue->bytes) + queue->start;
}

void queue_consume(Queue *queue, size_t size);

/* For a channel that does more than copy bytes. It is removed when the other side ends it in any way. */
typedef struct ChannelKind {
    void (*ready)(Mux *mux, Channel *channel);                               /* its `events` have happened */
    void (*take)(Mux *mux, Channel *channel, const char *data, size_t size); /* optional */
    void (*release)(Mux *mux, Channel *channel);                             /* optional */
} ChannelKind;

struct Channel {
    uint64_t id;
    int fd;
    const ChannelKind *kind; /* NULL to copy bytes */
    short events;            /* for a kind */
    void *state;             /* the kind's own; freed with the channel */

    bool reads, writes; /* the descriptor, still */
    bool is_ending;     /* the other side sends no more */
    bool is_reset;      /* and not at a proper end */
    bool is_broken;     /* a write has met a reset, which a read will no longer show */
    size_t credit;      /* bytes that it may send */
    size_t owed;        /* bytes that it has passed on, and not yet given credit for */
    size_t most_queued;
    uint64_t *written; /* optional: counts what the descriptor has taken */
    /* Optional: sees what comes for the descriptor, and returns how much of its start is not to be written. */
    size_t (*intercept)(Mux *mux, Channel *channel, const char *data, size_t size);
    Queue queue;
    bool is_answers; /* on the host: a request's own */
    int consumer;    /* on the host: the descriptor that the caller was given for it */
};

enum ChannelUse { CHANNEL_READS = 1, CHANNEL_WRITES = 2, CHANNEL_BOTH = 3 };

struct Mux {
    int input, output; /* the stream's descriptors, which do not block */
    /* Optional, in place of write() and read(). See StreamLink. */
    ssize_t (*send)(void *context, const void *data, size_t size);
    ssize_t (*receive)(void *context, void *data, size_t size);
    void *context;
    /* The guest's alone. With it, pings are answered too. */
    void (*serve)(Mux *mux, uint64_t channel, const char *data, size_t size);

    bool has_heard; /* set whenever bytes come */
    bool has_more;  /* to receive, so poll() must not wait */
    Queue incoming, outgoing;
    Buffer channels;      /* pointers, in the order of their ids */
    Buffer polls, polled; /* from mux_prepare(): each pollfd, and the id of its channel */
};

/* mux.c */

/* One turn: mux_prepare(), poll(), and mux_serve(). The first descriptor is left for the caller's own use. Channels may
 * come and go in between. NULL if memory ran out. */
struct pollfd *mux_prepare(Mux *mux, size_t *count);
/* Fails with EPIPE at the end of the stream, and with EPROTO for a frame that breaks the rules. */
int mux_serve(Mux *mux);
/* Adds to `incoming`. Returns how much; or -1, with EPIPE at the end of the stream. */
ssize_t mux_read(Mux *mux, size_t most);
/* Acts on the whole frames in `incoming`. */
int mux_take_frames(Mux *mux);

/* Queues a frame. `data` is NULL for a type that has none. */
void mux_send(Mux *mux, uint32_t type, uint64_t channel, const void *data, size_t size);
/* Queues any number of bytes as DATA, with no regard to credit. */
void mux_send_data(Mux *mux, uint64_t channel, const char *data, size_t size);
/* Writes as much of the queue as the stream takes now. */
int mux_flush(Mux *mux);

/* Takes `fd` over, even if it fails, and keeps it from blocking. */
Channel *mux_add(Mux *mux, uint64_t id, int fd, int use);
Channel *mux_find(const Mux *mux, uint64_t id);
size_t mux_count(const Mux *mux);
Channel *mux_at(const Mux *mux, size_t index);
/* Closes its descriptor, and tells the other side nothing. It may be NULL. */
void mux_remove(Mux *mux, Channel *channel);
/* Removes every channel, as a reset would, and frees the queues. */
void mux_close(Mux *mux);

/* mux-channel.c: the copying of bytes. Each may remove the channel. */

/* What to poll for; or -1 if not at all. */
int channel_events(const Channel *channel, bool may_read);
void channel_serve(Mux *mux, Channel *channel, short happened);
int channel_take(Mux *mux, Channel *channel, const FrameHeader *frame, const char *data);
/* Reads once, with no regard to credit, and sends what came. Returns as read() does. */
ssize_t channel_send_some(Mux *mux, Channel *channel, size_t most);
/* Removes it so that a peer on TCP sees a reset. */
void channel_abort(Mux *mux, Channel *channel);

#endif
