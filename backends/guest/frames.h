/* What the host and the guest say to each other over a byte stream, which cannot carry descriptors. The guest may come
 * from an image, so this has a version. Numbers are little-endian.
 *
 * The guest opens with the line STREAM_GREETING. Frames follow, each for one channel. Only the host opens channels: a
 * REQUEST holds a WireMessage and its payload, and takes the next CHANNELS_EACH numbers. Answers come back as DATA on
 * the first of those, in the same form.
 *
 *   SETUP, LEAVE      on CONTROL_CHANNEL, as in wire.h. SETUP has the limit to sample against in `memory`
 *   RUN               STARTED, STOPPED, and ENDED with a StreamEnding. Then SIGNAL, CANCEL or RESIZE may follow
 *   LISTEN, CONNECT   READY or FAILED. The payload is an address, `code` the port, and `detail` a SandboxRelayUse
 *   ACCEPT            no answer. `memory` is the listener's channel, which has had a byte for each connection
 *   SOCKET_TABLE      READY, with the table as its payload
 *   the rest          as in wire.h
 */
#ifndef CORDON_GUEST_FRAMES_H
#define CORDON_GUEST_FRAMES_H

#include "guest/setup.h"

#define STREAM_GREETING_START "cordon-stream "
#define STREAM_GREETING STREAM_GREETING_START "1"

_Static_assert(sizeof(WireMessage) == 40 && offsetof(GuestSetup, workspace) == 88 &&
                   offsetof(GuestCommand, directory) == 56,
               "these travel on the stream, so a change needs a new version in STREAM_GREETING");

enum FrameType {
    FRAME_DATA = 1, /* `size` bytes follow */
    FRAME_CREDIT,   /* the sender has passed `size` more bytes on, and can take as many again */
    FRAME_END,      /* the sender will send no more */
    FRAME_STOP,     /* the sender will take no more */
    FRAME_RESET,    /* both, and not at a proper end */
    FRAME_REQUEST,  /* `size` bytes follow */
    FRAME_PING      /* the guest answers with one */
};

typedef struct FrameHeader {
    uint32_t type, size;
    uint64_t channel;
} FrameHeader;

enum {
    LARGEST_DATA = 1 << 16,
    LARGEST_REQUEST = 64 << 20,
    /* What a channel may send before it needs credit. So a channel that stalls holds this much, and stalls no other. */
    CHANNEL_WINDOW = 1 << 19,
    /* What a command left in a pipe when it ended is sent without credit, so that its end need not wait for a reader.
     */
    LARGEST_BACKLOG = 4 << 20,
    LARGEST_ANSWER = 1 << 18
};

enum { CONTROL_CHANNEL = 1 };
/* From a request's own channel. A terminal carries the input too, and a socket takes the place of the input. */
enum { INPUT_CHANNEL = 1, OUTPUT_CHANNEL, ERROR_CHANNEL, CHANNELS_EACH, SOCKET_CHANNEL = INPUT_CHANNEL };

enum StreamRequest {
    WIRE_RESIZE = 100, /* `code` is the rows, and `detail` the columns */
    WIRE_LISTEN,
    WIRE_CONNECT,
    WIRE_ACCEPT,
    WIRE_ABANDON /* end once the host has been silent for `cpu_us`, which is in milliseconds. No answer */
};

typedef struct StreamEnding {
    uint64_t input_read;             /* bytes */
    uint64_t memory_hits, pids_hits; /* of the sandbox's limits, while the command ran */
    uint64_t alone;                  /* no other command ran meanwhile */
} StreamEnding;

#endif
