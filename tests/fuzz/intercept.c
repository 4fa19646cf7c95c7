/* An intercepted request: its method, its target, and then a line for each header's name and one for its value. */
#include "fuzz.h"
#include "intercept/request.c"
#include "intercept/scrub.c"

SEEDS(SEED("POST\nhttp://a.test?b\nHost\nA.test:80\nContent-Length\n3\nAuthorization\nBearer MARK\nX-Original-URL\n/c"),
      SEED("GET\n/\nAuthorization\nBasic "
           "TUFSSzo=\nUpgrade\nwebsocket\nAccept-Encoding\ngzip\nTransfer-Encoding\nchunked"));

static int has_secret(void *context, uint64_t position)
{
    return !context && !position;
}

static int check(void *context, const char *method, const char *path, SandboxError *error)
{
    (void)context, (void)method, (void)error;
    assert(!strchr(path, '?'));
    return 0;
}

static void refused(void *context, const char *reason)
{
    assert(!context && *reason);
}

void fuzz(Input *input)
{
    Secrets secrets = {.resizes = true};
    LIST_ADD(input->arena, &secrets.list, (Secret){"KEY", {"MARK", "me:pass", 4, 7}});
    SandboxInterception connection = {
        .host = "a.test", .port = 80, .has_secret = has_secret, .check = check, .refused = refused};
    Request request = {.method = fuzz_line(input), .received = true};
    Plan plan = {0};
    for (request.target = fuzz_line(input); input->size;) {
        const char *name = fuzz_line(input);
        LIST_ADD(input->arena, &request.headers, (Header){name, fuzz_line(input)});
    }
    if (request_plan(&(Session){&(HttpJob){&connection, &secrets}}, &request, &plan, &input->error) == 0) {
        assert(text_equal(plan.host, "a.test") && !strpbrk(plan.target, " \r\n"));
        EACH_STRING(line, plan.lines.items)
            assert(!strpbrk(*line, "\r\n"));
    }
    arena_free(&request.arena);
}
