/* What an interpreter's kernel writes. A vertical tab stands for the mark, and the pieces go to both streams. */
#include "serve/cell.c"
#include "fuzz.h"
#include "serve/support.c"

SEEDS(SEED("a\v<\né😀\xFF\v+{\"type\":\n\v+\"result\"}\n\v.\nb\v>\n"));

void fuzz(Input *input)
{
    Cell cell = {"\36"
                 "0123456789abcdef"};
    Buffer taken[2] = {0};
    AUTO_BUFFER Buffer out = {0};
    for (Seed piece; (piece = fuzz_piece(input)).size; cell_read(&cell, taken, &out))
        for (const char *at = piece.data; at < piece.data + piece.size; at++)
            for (int stream = 0; stream < 2; stream++)
                buffer_add(&taken[stream], *at == '\v' ? cell.mark : at, *at == '\v' ? strlen(cell.mark) : 1);
    for (size_t i = 0; i < out.size; i++)
        assert((unsigned char)out.data[i] < 0x80);
    buffer_free(&taken[0]);
    buffer_free(&taken[1]);
    buffer_free(&cell.message);
}
