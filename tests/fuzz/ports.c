/* The head of a published server's reply, a line at a time. Each line is also a header of the visitor's. No header of
 * one connection is passed on, and neither is the key. */
#include "fuzz.h"
#include "serve/http.h"

#include <curl/curl.h>
#include <strings.h>

static long code;

static void check_header(const char *name, const char *value)
{
    assert(!strchr(name, ':') && !strpbrk(value, "\r\n") && *value != ' ' && *value != '\t');
    assert(strcasecmp(name, "content-length") != 0 && strcasecmp(name, "transfer-encoding") != 0);
    assert(strcasecmp(name, "connection") != 0 && (code == 101 || strcasecmp(name, "upgrade") != 0));
}

#undef curl_easy_getinfo
#define curl_easy_getinfo(easy, what, to) (*(to) = code)
#define reply_header(call, name, value) check_header(name, value)
#define reply_tunnel(...) (void)0
#define reply_empty(...) (void)0
#define reply_stream(...) (void)0
#define tenant_of_key(server, given) secret_equal(given, (server)->key)
#include "serve/api-ports.c"
#include "serve/forward.c"
#include "serve/support.c"

#define KEY "the-key"
SEEDS(SEED("HTTP/1.1 200 OK\r\nA: \tb \r\nContent-Length: 1\r\nUpgrade:c\r\nD:Bearer " KEY "\nE2b-E:\n\r\nF: g\n"),
      SEED("HTTP/1.1 100 Go\r\nA: b\r\n\r\nHTTP/1.1 101 Go\r\nUpgrade: a\r\nConnection: Upgrade\r\n\r\n"));

void fuzz(Input *input)
{
    Call call = {.server = &(Server){.key = KEY}, .box = &(Box){.token = "the-token"}};
    Forward forward = {&call, -1, .upgrade = input->size % 4};
    code = 0;
    while (input->size && !forward.status) {
        const char *text = fuzz_line(input), *colon = strchr(text, ':');
        char *line = (char *)arena_format(input->arena, "%s\n", text);
        code = text_after(line, "HTTP/1.1 ") ? strtol(line + strlen("HTTP/1.1 "), NULL, 10) : code;
        take_header(line, 1, strlen(line), &forward);
        if (colon)
            pass_header(&(Visitor){&forward}, MHD_HEADER_KIND, arena_bytes(input->arena, text, (size_t)(colon - text)),
                        colon + 1);
    }
    if (forward.status)
        forward_reply(&forward);
    for (const struct curl_slist *sent = forward.sent; sent; sent = sent->next) {
        const char *value = sent->data + strcspn(sent->data, ":");
        assert(!text_equal(value, ": " KEY) && !text_equal(value, ": Bearer the-token"));
    }
    curl_slist_free_all(forward.sent);
    arena_free(&call.arena);
}
