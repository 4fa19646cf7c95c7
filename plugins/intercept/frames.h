/* Scrubs what a WebSocket server sends. A value may span frames and change their lengths, so they are made anew. */
#ifndef CORDON_INTERCEPT_FRAMES_H
#define CORDON_INTERCEPT_FRAMES_H

#include "intercept/scrub.h"

/* Start from {{swaps}}. */
typedef struct Frames {
    Scrubber scrubber;
    Buffer piece, control; /* the scrubbed data that is not yet in a frame; the payload of a control frame */
    unsigned char head[10], opcode;
    size_t head_size;
    uint64_t left; /* of the payload, once the head is whole */
} Frames;

/* Fails on a frame that cannot be read: one that is masked, or that uses an extension. */
int frames_add(Frames *frames, const char *data, size_t size, Buffer *out);
void frames_free(Frames *frames);

#endif
