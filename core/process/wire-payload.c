/* The encoding of payloads. */
#include "base/io.h"
#include "process/wire.h"

#include <string.h>

void wire_put_number(Buffer *payload, uint64_t number)
{
    buffer_add(payload, &number, sizeof number);
}

void wire_put_bytes(Buffer *payload, const void *data, size_t size)
{
    wire_put_number(payload, size);
    buffer_add(payload, data, size);
    buffer_add(payload, "", 1);
}

void wire_put_text(Buffer *payload, const char *text)
{
    if (!text)
        text = "";
    wire_put_bytes(payload, text, strlen(text));
}

void wire_put_texts(Buffer *payload, const char *const *texts)
{
    size_t count = 0;
    while (texts && texts[count])
        count++;
    wire_put_number(payload, count);
    EACH_STRING(text, texts)
        wire_put_text(payload, *text);
}

int wire_read_payload(int socket, size_t size, Arena *arena, WireReader *reader)
{
    char *data = arena_alloc(arena, size + 1);
    if (!data || io_read_exactly(socket, data, size) < 0)
        return -1;
    *reader = (WireReader){arena, data, data + size};
    return 0;
}

uint64_t wire_number(WireReader *reader)
{
    uint64_t number = 0;
    if ((size_t)(reader->end - reader->at) < sizeof number) {
        reader->arena->failed = true;
        return 0;
    }
    memcpy(&number, reader->at, sizeof number);
    reader->at += sizeof number;
    return number;
}

const char *wire_bytes(WireReader *reader, size_t *size)
{
    *size = wire_number(reader);
    const char *data = reader->at;
    if (*size >= (size_t)(reader->end - data) || data[*size]) {
        reader->arena->failed = true;
        *size = 0;
        return "";
    }
    reader->at += *size + 1;
    return data;
}

const char *wire_text(WireReader *reader)
{
    return wire_bytes(reader, &(size_t){0});
}

const char *const *wire_texts(WireReader *reader)
{
    static const char *const none[] = {NULL};
    Strings texts = {0};
    for (uint64_t left = wire_number(reader); left && !reader->arena->failed; left--)
        strings_add(reader->arena, &texts, wire_text(reader));
    return texts.items ? texts.items : none;
}
