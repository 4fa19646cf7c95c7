/* A host of a secret's, and then the file that holds its value. No other variable takes that value in, and git's config
 * gets one section for the host, or none. */
#include "egress/egress.h"
#include "fuzz.h"

#include <cordon/intercept.h>

static const Input *file;

#define io_read_file(directory, path, text, limit) (buffer_add(text, file->data, file->size), 0)
#define cordon_spec_guard(...) 0
#include "egress/secrets.c"
#include "egress/sockets.c"
#define read_value trim_value
#include "intercept/secrets.c"
#undef read_value
#include "sandbox/spec.h"

SEEDS(SEED("a.test:8443\n\xEF\xBB\xBF sk-0123456789\r\n"), SEED("[::1]\nword\nmore"), SEED("::ffff:127.0.0.1\n \n"),
      SEED("*\na\0b"));

void fuzz(Input *input)
{
    const char *host = fuzz_line(input);
    Endpoint endpoint;
    if (endpoint_parse(host, 1, &endpoint))
        assert(endpoint_is_loopback(&endpoint) || !text_after(host, "127."));

    Spec spec = {.abi = {.files = &(SandboxFile){"other"}, .file_count = 1}};
    if (tell_git(&spec.abi, (const char *const[]){host, NULL}, "MARK", &input->error) == 0) {
        size_t lines = strings_split(input->arena, spec.files.items->data, "\n").count;
        assert(!strpbrk(host, "\"\\#; ") && lines == (strchr(host, '*') ? 3 : 6));
    }
    arena_free(&spec.arena);

    file = input;
    AUTO_JSON cJSON *from = cJSON_Parse("{\"file\": \"a\"}"), *variables = cJSON_CreateObject();
    SandboxInterceptSecret secret = {"KEY", read_value(input->arena, NULL, "KEY", from, &input->error)};
    const char *sent = secret.value ? trim_value(input->arena, secret.value, &input->error) : NULL;
    if (!sent)
        return;
    fuzz_expect_plain(sent, "");
    cJSON_AddStringToObject(cJSON_AddObjectToObject(variables, "OTHER"), "value", sent);
    assert(check_variables(input->arena, variables, &secret, &input->error) < 0);
}
