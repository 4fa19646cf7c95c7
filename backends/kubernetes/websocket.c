/* WebSocket frames (RFC 6455), and the channels of Kubernetes' exec protocol within them. */
#include "kubernetes/websocket.h"

#include <string.h>
#include <sys/param.h>

enum { CONTINUATION = 0, TEXT = 1, BINARY = 2, CLOSE = 8, PING = 9, PONG = 10 };
enum { FINAL = 0x80, RESERVED = 0x70, OPCODE = 0x0F, MASKED = 0x80, LENGTH = 0x7F };
enum { TWO_BYTE_LENGTH = 126, EIGHT_BYTE_LENGTH = 127 };
enum { CHANNEL_INPUT, CHANNEL_OUTPUT, CHANNEL_ERRORS, CHANNEL_STATUS };

static size_t full_header_size(const WebSocketReader *reader)
{
    if (reader->header_size < 2)
        return 2;
    if ((reader->header[1] & LENGTH) == TWO_BYTE_LENGTH)
        return 4;
    if ((reader->header[1] & LENGTH) == EIGHT_BYTE_LENGTH)
        return 10;
    return 2;
}

static void begin_frame(WebSocketReader *reader)
{
    const unsigned char *header = reader->header;
    reader->opcode = header[0] & OPCODE;
    reader->left = 0;
    if (reader->header_size == 2)
        reader->left = header[1] & LENGTH;
    for (size_t i = 2; i < reader->header_size; i++)
        reader->left = reader->left << 8 | header[i];
    reader->header_size = 0;

    bool is_data = reader->opcode <= BINARY;
    bool is_heartbeat = reader->opcode == PING || reader->opcode == PONG;
    if ((header[0] & RESERVED) || (header[1] & MASKED))
        reader->ended = true;
    if (!is_data && (!is_heartbeat || reader->left > WEBSOCKET_LONGEST_CONTROL))
        reader->ended = true;
    if (reader->opcode == TEXT || reader->opcode == BINARY)
        reader->awaits_channel = true;
    if (reader->opcode == PING) {
        reader->ping_size = 0;
        reader->owes_pong = !reader->left;
    }
}

static void keep_complaint(WebSocketReader *reader, const unsigned char *data, size_t size)
{
    size_t used = strlen(reader->complaint);
    size = MIN(size, sizeof reader->complaint - 1 - used);
    memcpy(reader->complaint + used, data, size);
    reader->complaint[used + size] = '\0';
}

/* Takes a piece of the current payload. Returns how many bytes it has put at `output`. */
static size_t take_payload(WebSocketReader *reader, const unsigned char *data, size_t size, unsigned char *output)
{
    reader->left -= size;
    if (reader->opcode == PING) {
        memcpy(reader->ping + reader->ping_size, data, size);
        reader->ping_size += size;
        reader->owes_pong = !reader->left;
    }
    if (reader->opcode > BINARY)
        return 0;
    if (reader->awaits_channel) {
        reader->awaits_channel = false;
        reader->channel = *data++;
        size--;
    }
    if (reader->channel == CHANNEL_ERRORS || reader->channel == CHANNEL_STATUS)
        keep_complaint(reader, data, size);
    if (reader->channel != CHANNEL_OUTPUT)
        return 0;
    memmove(output, data, size);
    return size;
}

size_t websocket_read(WebSocketReader *reader, unsigned char *data, size_t size)
{
    size_t kept = 0;
    size_t at = 0;
    while (at < size && !reader->ended) {
        if (reader->left) {
            size_t piece = (size_t)MIN(reader->left, size - at);
            kept += take_payload(reader, data + at, piece, data + kept);
            at += piece;
            continue;
        }
        reader->header[reader->header_size++] = data[at++];
        if (reader->header_size == full_header_size(reader))
            begin_frame(reader);
    }
    return kept;
}

/* Returns where the payload goes. */
static unsigned char *write_header(unsigned char *at, int opcode, size_t size, const unsigned char *mask)
{
    *at++ = (unsigned char)(FINAL | opcode);
    if (size < TWO_BYTE_LENGTH) {
        *at++ = (unsigned char)(MASKED | size);
    } else {
        *at++ = MASKED | TWO_BYTE_LENGTH;
        *at++ = (unsigned char)(size >> 8);
        *at++ = (unsigned char)size;
    }
    memcpy(at, mask, WEBSOCKET_MASK_SIZE);
    return at + WEBSOCKET_MASK_SIZE;
}

static void apply_mask(unsigned char *payload, size_t size, const unsigned char *mask)
{
    for (size_t i = 0; i < size; i++)
        payload[i] ^= mask[i % WEBSOCKET_MASK_SIZE];
}

size_t websocket_write_input(unsigned char *frame, const void *data, size_t size, const unsigned char *mask)
{
    unsigned char *payload = write_header(frame, BINARY, size + 1, mask);
    payload[0] = CHANNEL_INPUT;
    memcpy(payload + 1, data, size);
    apply_mask(payload, size + 1, mask);
    return (size_t)(payload - frame) + size + 1;
}

size_t websocket_write_pong(unsigned char *frame, WebSocketReader *reader, const unsigned char *mask)
{
    unsigned char *payload = write_header(frame, PONG, reader->ping_size, mask);
    memcpy(payload, reader->ping, reader->ping_size);
    apply_mask(payload, reader->ping_size, mask);
    reader->owes_pong = false;
    return (size_t)(payload - frame) + reader->ping_size;
}
