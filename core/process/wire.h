/* Messages with descriptors and payloads, between two of Cordon's processes. Descriptors travel only on Linux. */
#ifndef CORDON_PROCESS_WIRE_H
#define CORDON_PROCESS_WIRE_H

#include "base/arena.h"
#include "base/buffer.h"

enum { WIRE_MOST_FDS = 4 };

/* Each protocol says what the fields mean. */
typedef struct WireMessage {
    int32_t type, code, detail;
    uint32_t flags;
    uint64_t payload_size, cpu_us, memory;
} WireMessage;

int wire_send(int socket, WireMessage message, const int *fds, size_t fd_count);
/* The same for a short message of another protocol. */
int wire_send_bytes(int socket, const void *data, size_t data_size, const int *fds, size_t fd_count);
/* Fills `fds` with what came, close-on-exec, and the rest of it with -1. The end of the stream is EPIPE. */
int wire_receive(int socket, WireMessage *message, int *fds, size_t fd_count);
/* As io_write_all(), with no SIGPIPE. */
int wire_write(int socket, const void *data, size_t size);

/* A payload is a run of numbers, and of byte strings that end in a NUL. */
void wire_put_number(Buffer *payload, uint64_t number);
void wire_put_bytes(Buffer *payload, const void *data, size_t size);
void wire_put_text(Buffer *payload, const char *text);
void wire_put_texts(Buffer *payload, const char *const *texts);

/* Past the end it gives zeroes and empty texts, and marks the arena as failed. */
typedef struct WireReader {
    Arena *arena;
    const char *at, *end;
} WireReader;

int wire_read_payload(int socket, size_t size, Arena *arena, WireReader *reader);
uint64_t wire_number(WireReader *reader);
const char *wire_bytes(WireReader *reader, size_t *size);
const char *wire_text(WireReader *reader);
const char *const *wire_texts(WireReader *reader);

#endif
