#include "cli/cli.h"
#include "util/error.h"
#include "util/text.h"

int print_data(const Invocation *invocation, char *text, int (*show)(const cJSON *data, bool quiet),
               SandboxError *error)
{
    AUTO_FREE char *held = text;
    AUTO_JSON cJSON *data = held ? cJSON_Parse(held) : NULL;
    if (!data)
        return fail_memory(error);
    if (invocation->json)
        puts(held);
    return show(data, invocation->json);
}

void print_plain(FILE *stream, const char *text)
{
    AUTO_BUFFER Buffer plain = {0};
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool wide_control = c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0;
        bool control = wide_control || *c == 0x7F || (*c < ' ' && *c != '\n' && *c != '\t');
        buffer_add(&plain, control ? (const void *)"?" : c, 1);
        c += wide_control;
    }
    fputs(buffer_text(&plain), stream);
}

void print_progress(void *context, const char *line)
{
    (void)context;
    AUTO_ARENA Arena arena = {0};
    print_plain(stderr, arena_format(&arena, "cordon: %s\n", line));
}

void print_denial(const SandboxDenial *denial)
{
    AUTO_ARENA Arena arena = {0};
    print_plain(stderr, arena_format(&arena, "cordon: %s: %s\n", denial->target, denial->reason));
}
