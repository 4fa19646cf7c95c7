/* Writes a cell for a kernel, and turns the kernel's streams into events. See protocol.h. */
#include "contexts/protocol.h"
#include "base/error.h"
#include "base/json-message.h"
#include "base/system.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/param.h>

enum { LONGEST_LINE = 4096, LONGEST_NUMBER = 50 /* that json_put_value() has room for */, RECORD_SEPARATOR = 0x1E };

#define DIGITS "0123456789"

static const char *const text_formats[] = {"text", "html", "markdown", "svg",        "png",
                                           "jpeg", "pdf",  "latex",    "javascript", NULL};
static const char *const json_formats[] = {"json", "data", "chart", "extra", NULL};
static const char *const error_formats[] = {"name", "value", "traceback", NULL};

static void add_field(Buffer *fields, const char *text)
{
    buffer_format(fields, "%zu\n", strlen(text));
    buffer_add_text(fields, text);
}

int cell_encode(CellReader *reader, const char *code, const char *directory, const char *const *env, Buffer *fields,
                SandboxError *error)
{
    uint64_t random;
    if (system_random(&random, sizeof random) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "get random bytes");
    snprintf(reader->mark, sizeof reader->mark, "%c%016" PRIx64, RECORD_SEPARATOR, random);
    add_field(fields, reader->mark);
    add_field(fields, code);
    add_field(fields, directory ? directory : "");
    EACH_STRING(entry, env)
        add_field(fields, *entry);
    add_field(fields, "");
    return buffer_check(fields, error);
}

void cell_event_free(CellEvent *event)
{
    if (!event)
        return;
    buffer_free(&event->bytes);
    arena_free(&event->arena);
    free(event);
}

/* Its size counts the event itself, so that a flood of small ones is bounded too. */
static CellEvent *new_event(CellReader *reader)
{
    CellEvent *event = calloc(1, sizeof *event);
    if (event)
        event->size = sizeof *event;
    else
        reader->failed = true;
    return event;
}

static void queue(CellReader *reader, CellEvent *event)
{
    if (reader->newest)
        reader->newest->next = event;
    else
        reader->oldest = event;
    reader->newest = event;
    reader->queued += event->size;
}

CellEvent *cell_reader_take(CellReader *reader)
{
    CellEvent *event = reader->oldest;
    if (event)
        reader->oldest = TAKE(event->next);
    if (!reader->oldest)
        reader->newest = NULL;
    return event;
}

static void add_output(CellReader *reader, int stream, const char *data, size_t size)
{
    bool is_early_error = stream == CELL_ERR && reader->keeps_early_errors;
    if (!size || !(reader->begun[stream] || is_early_error))
        return;
    CellEvent *event = reader->newest;
    if (!event || event->value.kind || event->stream != stream) {
        event = new_event(reader);
        if (!event)
            return;
        event->stream = stream;
        queue(reader, event);
    }
    buffer_add(&event->bytes, data, size);
    event->size += size;
    reader->queued += size;
    reader->failed |= event->bytes.failed;
}

static void forget_value(CellReader *reader)
{
    cell_event_free(TAKE(reader->value));
    memset(&reader->formats, 0, sizeof reader->formats);
    buffer_free(&reader->pieces);
    reader->skips_format = false;
}

static void begin_value(CellReader *reader, const char *kind)
{
    forget_value(reader);
    reader->value = new_event(reader);
    if (!reader->value)
        return;
    reader->value->value.kind = CORDON_DISPLAYED;
    if (text_equal(kind, "last"))
        reader->value->value.kind = CORDON_LAST_VALUE;
    if (text_equal(kind, "error"))
        reader->value->value.kind = CORDON_RAISED;
}

static bool has_room(const CellReader *reader, size_t more)
{
    size_t size = reader->value->size + reader->pieces.size + more;
    if (size > reader->largest_value)
        return false;
    return !reader->reserve || reader->reserve(reader->reserve_context, size) == 0;
}

static void add_piece(CellReader *reader, const char *piece)
{
    if (!reader->value || reader->skips_format)
        return;
    if (has_room(reader, strlen(piece))) {
        buffer_add_text(&reader->pieces, piece);
        return;
    }
    buffer_free(&reader->pieces);
    reader->skips_format = true;
    reader->dropped = true;
}

static bool takes_format(const CellReader *reader, const char *name)
{
    for (size_t i = 0; i < reader->formats.count; i++)
        if (text_equal(reader->formats.items[i].name, name))
            return false;
    if (reader->value->value.kind == CORDON_RAISED)
        return strings_contain(error_formats, name);
    return strings_contain(text_formats, name) || strings_contain(json_formats, name);
}

/* In JSON text that has been parsed. Returns its end if there is no further number. */
static const char *find_number(const char *at)
{
    bool quoted = false;
    for (; *at; at++) {
        if (quoted && *at == '\\')
            at++;
        else if (*at == '"')
            quoted = !quoted;
        else if (!quoted && strchr("-" DIGITS, *at))
            break;
    }
    return at;
}

/* cJSON also takes such numbers as 01 and 1., which other parsers refuse. */
static bool is_strict_number(const char *at)
{
    if (*at == '-')
        at++;
    size_t digits = strspn(at, DIGITS);
    if (!digits || (digits > 1 && *at == '0'))
        return false;
    return at[digits] != '.' || strspn(at + digits + 1, DIGITS) > 0;
}

/* Gives each number the digits that it has in the text, which `at` moves through. As a double, a 64-bit id would
 * change, and cJSON prints some doubles as their neighbours. Returns false if memory runs out. */
static bool keep_digits(cJSON *value, const char **at)
{
    for (cJSON *each = value->child; each; each = each->next)
        if (!keep_digits(each, at))
            return false;
    if (!cJSON_IsNumber(value))
        return true;
    const char *number = find_number(*at);
    size_t size = strspn(number, DIGITS "+-.eE");
    *at = number + size;
    if (size > LONGEST_NUMBER || !is_strict_number(number) || !isfinite(value->valuedouble))
        return true;
    value->valuestring = strndup(number, size);
    value->type = cJSON_Raw;
    return value->valuestring != NULL;
}

/* A format that is not well-formed is left out. */
static void end_format(CellReader *reader, const char *name)
{
    AUTO_BUFFER Buffer bytes = reader->pieces;
    reader->pieces = (Buffer){0};
    reader->skips_format = false;
    reader->failed |= bytes.failed;
    if (!reader->value || !bytes.size || !takes_format(reader, name))
        return;
    SandboxError cause = {0};
    AUTO_JSON cJSON *parsed = message_parse(bytes.data, bytes.size, &cause);
    reader->failed |= cause.code == CORDON_E_MEMORY;
    bool is_json = strings_contain(json_formats, name);
    reader->left_out |= is_json && !parsed;
    if (!parsed || (!is_json && !cJSON_IsString(parsed)))
        return;
    const char *text = buffer_text(&bytes);
    if (!keep_digits(parsed, &text)) {
        reader->failed = true;
        return;
    }
    buffer_free(&bytes);
    if (is_json)
        message_add_json(&bytes, parsed);
    else
        message_add_bytes(&bytes, parsed->valuestring);
    cJSON_Delete(TAKE(parsed));

    Arena *arena = &reader->value->arena;
    SandboxFormat format = {.name = arena_text(arena, name),
                            .data = arena_bytes(arena, buffer_text(&bytes), bytes.size),
                            .size = bytes.size,
                            .is_json = is_json};
    LIST_ADD(arena, &reader->formats, format);
    reader->value->size += bytes.size;
    reader->failed |= bytes.failed || arena->failed;
}

static void end_value(CellReader *reader)
{
    if (reader->formats.count && !reader->failed) {
        reader->value->value.formats = reader->formats.items;
        reader->value->value.format_count = reader->formats.count;
        queue(reader, TAKE(reader->value));
    }
    forget_value(reader);
}

static void take_usage(CellReader *reader, const char *numbers)
{
    char *rest;
    uint64_t cpu_us = strtoull(numbers, &rest, 10);
    uint64_t peak_memory = strtoull(rest, NULL, 10);
    reader->cpu_us = MIN(cpu_us, INT64_MAX);
    reader->peak_memory = MIN(peak_memory, INT64_MAX);
}

static void take_line(CellReader *reader, int stream, const char *line)
{
    if (*line == '<')
        reader->begun[stream] = true;
    if (*line == '>') {
        reader->ended[stream] = true;
        reader->status = (int)(strtoul(line + 1, NULL, 10) & 0xFF);
    }
    if (stream != CELL_OUT)
        return;
    if (*line == '{')
        begin_value(reader, line + 1);
    if (*line == '+')
        add_piece(reader, line + 1);
    if (*line == '=')
        end_format(reader, line + 1);
    if (*line == '!')
        reader->left_out = true;
    if (*line == '}')
        end_value(reader);
    if (*line == '%')
        take_usage(reader, line + 1);
}

/* How much is surely output: the rest may be the start of a mark. */
static size_t settled(const CellReader *reader, const char *data, size_t size)
{
    for (size_t back = 1; back < strlen(reader->mark) && back <= size; back++)
        if (memcmp(data + size - back, reader->mark, back) == 0)
            return size - back;
    return size;
}

/* Returns how much it has used. It writes a NUL over the end of each of the kernel's lines. */
static size_t read_stream(CellReader *reader, int stream, char *data, size_t size)
{
    size_t mark_size = strlen(reader->mark);
    size_t at = 0;
    while (!reader->ended[stream]) {
        char *mark = memmem(data + at, size - at, reader->mark, mark_size);
        if (!mark) {
            size_t plain = settled(reader, data + at, size - at);
            add_output(reader, stream, data + at, plain);
            return at + plain;
        }
        size_t start = (size_t)(mark - data);
        add_output(reader, stream, data + at, start - at);
        char *end = memchr(mark, '\n', size - start);
        if (!end && size - start < LONGEST_LINE)
            return start;
        /* No kernel wrote so long a line. */
        if (!end) {
            at = start + mark_size;
            continue;
        }
        *end = '\0';
        take_line(reader, stream, mark + mark_size);
        at = (size_t)(end + 1 - data);
    }
    return size;
}

void cell_reader_add(CellReader *reader, int stream, const char *data, size_t size)
{
    Buffer *unread = &reader->unread[stream];
    buffer_add(unread, data, size);
    reader->failed |= unread->failed;
    if (unread->failed || !unread->size)
        return;
    size_t used = read_stream(reader, stream, unread->data, unread->size);
    unread->size -= used;
    memmove(unread->data, unread->data + used, unread->size + 1);
}

void cell_reader_free(CellReader *reader)
{
    forget_value(reader);
    while (reader->oldest)
        cell_event_free(cell_reader_take(reader));
    for (int stream = 0; stream < CELL_STREAMS; stream++)
        buffer_free(&reader->unread[stream]);
}
