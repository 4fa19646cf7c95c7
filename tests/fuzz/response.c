/* The head of a reply to an intercepted request, a line at a time. The secret is in no header that is passed on. */
#include "fuzz.h"
#include "intercept/session.h"

static long code;
#undef curl_easy_getinfo
#define curl_easy_getinfo(easy, what, to) (*(to) = code)
#include "intercept/exchange.c"
#include "intercept/frames.c"
#include "intercept/scrub.c"

#define SECRET "sk-secret"
SEEDS(SEED("HTTP/1.1 200 OK\r\nA: \t" SECRET " \r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\nB: c\n"),
      SEED("HTTP/1.1 100 Go\r\nA: b\r\n\r\nHTTP/1.1 101 Go\r\nUpgrade: WebSocket\r\n" SECRET ":a\r\n\r\n"));

void fuzz(Input *input)
{
    Request request = {0};
    Plan plan = {.websocket = input->size % 4};
    LIST_ADD(input->arena, &plan.conceal, (Swap){SECRET, "MARK", strlen(SECRET), strlen("MARK")});
    Exchange exchange = {&(Session){0}, &request, &plan};
    while (input->size && !exchange.fault.code) {
        char *line = (char *)arena_format(input->arena, "%s\n", fuzz_line(input));
        code = text_after(line, "HTTP/1.1 ") ? strtol(line + strlen("HTTP/1.1 "), NULL, 10) : code;
        on_head(line, 1, strlen(line), &exchange);
    }
    for (size_t i = 0; i < exchange.headers.count; i++) {
        const Header *header = &exchange.headers.items[i];
        assert(!strstr(header->name, SECRET) && !strstr(header->value, SECRET) && !strpbrk(header->value, "\r\n"));
        assert(!same_word(header->name, "Content-Length") && !same_word(header->name, "Content-Encoding"));
    }
    assert(!strstr(buffer_text(&request.download.buffer), SECRET));
    buffer_free(&request.download.buffer);
    arena_free(&request.arena);
}
