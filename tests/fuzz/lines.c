/* The standard input of `cordon mcp`, in pieces, with a small limit. Each line within it comes out whole. */
#include "fuzz.h"

#include <cordon/mcp.h>
#include <poll.h>

static Input rest;

#undef CORDON_MCP_MESSAGE_MAX
#define CORDON_MCP_MESSAGE_MAX 20
#define poll(...) 1
#define read(fd, room, size) fuzz_receive(&rest, false, room, size)
#include "mcp/stdio.c"

#define TIMES_8(text) text text text text text text text text
SEEDS(SEED("\xEF\xBB\xBF \t{}\r\n\n[1]"), SEED(TIMES_8(TIMES_8("0123456789abcdefgh")) "\n{}\n"));

void fuzz(Input *input)
{
    Transport transport = {0};
    size_t size;
    rest = *input;
    for (const char *at = input->text, *end = at + input->size, *stop; at <= end; at = stop + 1) {
        const char *line = read_line(&transport, &size);
        stop = memchr(at, '\n', (size_t)(end - at));
        stop = stop ? stop : end;
        bool fits = stop - at <= CORDON_MCP_MESSAGE_MAX + KEPT_TAIL;
        at = text_skip_bom(at);
        at += strspn(at, " \t\r");
        assert(line && size <= (size_t)(stop - at) &&
               (!fits || (size == (size_t)(stop - at) && !memcmp(line, at, size))));
    }
    assert(!read_line(&transport, &size));
    buffer_free(&transport.input);
}
