#include "fuzz.h"
#include "util/json-message.h"

#include <stdio.h>
#include <sys/mman.h>

static void advance(Input *input, size_t size)
{
    input->data += size;
    input->text += size;
    input->size -= size;
}

const char *fuzz_line(Input *input)
{
    const char *line = arena_bytes(input->arena, input->text, strcspn(input->text, "\n"));
    advance(input, strlen(line) + (strlen(line) < input->size));
    return line;
}

Seed fuzz_piece(Input *input)
{
    size_t size = input->size ? 1 + (input->size + (unsigned char)*input->data) % 23 : 0;
    size = size < input->size ? size : input->size;
    Seed piece = {memcpy(arena_alloc(input->arena, size), input->data, size), size};
    advance(input, size);
    return piece;
}

int fuzz_file(const Input *input)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, input->data, input->size, 0) != (ssize_t)input->size)
        abort();
    return fd;
}

int fuzz_collect(void *buffer, const void *data, size_t size)
{
    buffer_add(buffer, data, size);
    return 0;
}

bool fuzz_same(const Buffer *a, const Buffer *b)
{
    return a->size == b->size && memcmp(buffer_text(a), buffer_text(b), a->size) == 0;
}

void fuzz_expect_json(const char *text)
{
    SandboxError error;
    AUTO_JSON cJSON *json = message_parse(text, strlen(text), &error);
    assert(utf8_valid(text, strlen(text)) && (json || strstr(error.message, "nest")));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    for (const Seed *seed = fuzz_seeds; seed->data; seed++) {
        char path[32];
        snprintf(path, sizeof path, "corpus/seed-%td", seed - fuzz_seeds);
        FILE *file = fopen(path, "we");
        /* There is no corpus where one input is being replayed. */
        if (file && (fwrite(seed->data, 1, seed->size, file) != seed->size || fclose(file) != 0))
            abort();
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_ARENA Arena arena = {0};
    char *text = memcpy(arena_alloc(&arena, size + 1), data, size);
    fuzz(&(Input){(const char *)data, text, size, &arena});
    return 0;
}
