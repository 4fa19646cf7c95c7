/* The frames of a WebSocket that carries an exec, with no I/O. The first byte of each message names its channel. */
#ifndef CORDON_KUBERNETES_WEBSOCKET_H
#define CORDON_KUBERNETES_WEBSOCKET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WEBSOCKET_LONGEST_HEADER = 14, WEBSOCKET_LONGEST_CONTROL = 125, WEBSOCKET_MASK_SIZE = 4 };
enum { WEBSOCKET_LARGEST_SENT = 32000, WEBSOCKET_LONGEST_COMPLAINT = 600 };

/* Start from {0}. */
typedef struct WebSocketReader {
    unsigned char header[WEBSOCKET_LONGEST_HEADER];
    size_t header_size; /* so far; 0 within a payload */
    uint64_t left;      /* of the payload */
    int opcode;
    bool awaits_channel;
    int channel;

    bool ended;     /* the server has closed, or has broken the protocol */
    bool owes_pong; /* for `ping` */
    unsigned char ping[WEBSOCKET_LONGEST_CONTROL];
    size_t ping_size;
    char complaint[WEBSOCKET_LONGEST_COMPLAINT]; /* the start of the standard error and the exit status, as a text */
} WebSocketReader;

/* Takes bytes from the server, and leaves the standard output among them at the start of `data`. Returns its size. */
size_t websocket_read(WebSocketReader *reader, unsigned char *data, size_t size);

/* Both write one frame, with room for a header before the payload, and return its size. */
size_t websocket_write_input(unsigned char *frame, const void *data, size_t size, const unsigned char *mask);
size_t websocket_write_pong(unsigned char *frame, WebSocketReader *reader, const unsigned char *mask);

#endif
