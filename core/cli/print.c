/* What the command prints: data as JSON or as text, failures, and lines that may hold a sandbox's words. */
#include "base/error.h"
#include "base/text.h"
#include "cli/cli.h"

int print_data(const Invocation *invocation, char *text, int (*show)(const cJSON *data, bool quiet),
               SandboxError *error)
{
    AUTO_FREE char *held = text;
    if (!held)
        return fail_memory(error);
    AUTO_JSON cJSON *data = json_parse(held, strlen(held), error);
    if (!data)
        return -1;
    if (invocation->json)
        puts(held);
    return show(data, invocation->json);
}

char *print_failure_json(const Invocation *invocation, const SandboxError *error)
{
    AUTO_FREE char *failure = cordon_error_json(error);
    if (!failure || !invocation->result)
        return TAKE(failure);
    AUTO_JSON cJSON *parsed = json_parse(failure, strlen(failure), NULL);
    AUTO_FREE char *result = cordon_result_json(invocation->result);
    if (!parsed || !result)
        return TAKE(failure);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_value(&json, "error", json_member(parsed, "error"));
    json_put_raw(&json, "result", result);
    json_end(&json, '}');
    return json_finish(&json);
}

int print_plain(FILE *stream, const char *text)
{
    /* It allocates nothing, since it must also say that memory has run out. */
    char plain[4096];
    size_t size = 0;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        /* U+0080 to U+009F, which take two bytes. */
        bool wide_control = c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0;
        bool control = wide_control || *c == 0x7F || (*c < ' ' && *c != '\n' && *c != '\t');
        plain[size++] = (char)(control ? '?' : *c);
        if (wide_control)
            c++;
        if (size == sizeof plain || !c[1]) {
            if (stream != stderr)
                fwrite(plain, 1, size, stream);
            else if (output_write(STDERR_FILENO, plain, size) < 0)
                return -1;
            size = 0;
        }
    }
    return 0;
}

void print_one_line(const char *text)
{
    AUTO_FREE char *line = strdup(text);
    for (char *at = line; at && (at = strchr(at, '\n'));)
        *at = ' ';
    print_plain(stdout, line ? line : "");
    putchar('\n');
}

void print_line(const char *first, const char *second)
{
    char line[8192];
    size_t size = (size_t)snprintf(line, sizeof line, "cordon: %s%s%s\n", first, *second ? ": " : "", second);
    if (size >= sizeof line)
        line[sizeof line - 2] = '\n';
    print_plain(stderr, line);
}

void print_progress(void *context, const char *line)
{
    (void)context;
    print_line(line, "");
}

void print_denial(const SandboxDenial *denial)
{
    print_line(denial->target, denial->reason);
}
