/* Writes the lines that a client reads of a cell. */
#include "serve/cell-lines.h"
#include "base/io.h"
#include "base/text.h"

/* Adds the UTF-8 character as JSON's escapes, and returns how many bytes it had. */
static size_t add_escaped(Buffer *out, const char *text, size_t size)
{
    size_t length = utf8_character(text, size);
    if (!length) {
        buffer_add_text(out, "\\ufffd");
        return 1;
    }
    unsigned point = (unsigned char)*text & (0xFFU >> (length + 1));
    for (size_t i = 1; i < length; i++)
        point = point << 6 | (text[i] & 0x3F);
    if (point > 0xFFFF) /* a surrogate pair */
        buffer_format(out, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10), 0xDC00 + (point & 0x3FF));
    else
        buffer_format(out, "\\u%04x", point);
    return length;
}

/* All in ASCII, since the official client decodes each network chunk on its own. */
static void add_line(Buffer *out, JsonWriter *json)
{
    const char *text = buffer_text(&json->buffer);
    size_t size = json->buffer.size;
    for (size_t at = 0; at < size;) {
        size_t plain = 0;
        while (at + plain < size && (unsigned char)text[at + plain] < 0x80)
            plain++;
        buffer_add(out, text + at, plain);
        at += plain;
        if (at < size)
            at += add_escaped(out, text + at, size - at);
    }
    buffer_add_text(out, "\n");
    out->failed |= json->buffer.failed;
    json_writer_free(json);
}

void cell_add_error(Buffer *out, const char *name, const char *value)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "type", "error");
    json_put_text(&json, "name", name);
    json_put_text(&json, "value", value);
    json_put_text(&json, "traceback", "");
    json_end(&json, '}');
    add_line(out, &json);
}

/* E2B gives a string's text without its quotes. */
static SandboxFormat unquoted(SandboxFormat format)
{
    if (!text_equal(format.name, "text") || format.is_json || format.size < 2)
        return format;
    char first = format.data[0];
    if ((first == '\'' || first == '"') && format.data[format.size - 1] == first) {
        format.data++;
        format.size -= 2;
    }
    return format;
}

void cell_add_value(Buffer *out, const SandboxValue *value)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    if (value->kind == CORDON_RAISED) {
        json_put_text(&json, "type", "error");
    } else {
        json_put_text(&json, "type", "result");
        json_put_bool(&json, "is_main_result", value->kind == CORDON_LAST_VALUE);
    }
    for (size_t i = 0; i < value->format_count; i++) {
        SandboxFormat format = unquoted(value->formats[i]);
        json_put_formats(&json, &(SandboxValue){.formats = &format, .format_count = 1});
    }
    json_end(&json, '}');
    add_line(out, &json);
}

void cell_add_output(Buffer *out, int stream, Buffer *unfinished, const char *data, size_t size)
{
    buffer_add(unfinished, data, size);
    out->failed |= unfinished->failed;
    size_t whole = unfinished->size;
    if (size)
        whole -= utf8_unfinished(buffer_text(unfinished), unfinished->size);
    if (!whole)
        return;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "type", stream == STREAM_ERR ? "stderr" : "stdout");
    json_put_bytes(&json, "text", unfinished->data, whole);
    json_put_time(&json, "timestamp", clock_wall_ms());
    json_end(&json, '}');
    add_line(out, &json);
    buffer_drop(unfinished, whole);
}
