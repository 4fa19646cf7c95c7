/* What a cluster sends on an exec's WebSocket. How it is split into reads makes no difference. */
#include "fuzz.h"

#include "kubernetes/websocket.c"

SEEDS(SEED("\x82\x03\1ab\x02\x00\x89\x02hi\x80\x02\1c\x82\x7E\0\2\2!\x82\x7F\0\0\0\0\0\0\0\2\3{\x88\0"));

static void read_in_pieces(const Input *input, size_t piece, WebSocketReader *reader, Buffer *output)
{
    for (size_t at = 0; at < input->size; at += piece) {
        size_t size = MIN(piece, input->size - at);
        AUTO_FREE unsigned char *data = malloc(size);
        memcpy(data, input->data + at, size);
        size_t kept = websocket_read(reader, data, size);
        assert(kept <= size);
        buffer_add(output, data, kept);
    }
}

void fuzz(Input *input)
{
    WebSocketReader whole = {0}, split = {0};
    AUTO_BUFFER Buffer from_whole = {0};
    AUTO_BUFFER Buffer from_split = {0};
    read_in_pieces(input, input->size, &whole, &from_whole);
    read_in_pieces(input, input->size % 7 + 1, &split, &from_split);
    assert(fuzz_same(&from_whole, &from_split) && whole.ended == split.ended && whole.owes_pong == split.owes_pong);
    unsigned char frame[WEBSOCKET_LONGEST_HEADER + WEBSOCKET_LONGEST_CONTROL];
    assert(websocket_write_pong(frame, &whole, (const unsigned char *)"mask") <= sizeof frame);
}
