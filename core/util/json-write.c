#include "util/json.h"
#include "util/text.h"

#include <inttypes.h>

static void add_string(Buffer *out, const char *data, size_t size)
{
    static const char plain[] = "\"\\\n\r\t", escaped[] = "\"\\nrt", hex[] = "0123456789abcdef";
    buffer_add_text(out, "\"");
    size_t start = 0;
    for (size_t at = 0; at < size;) {
        unsigned char c = (unsigned char)data[at];
        size_t length = c < 0x20 || c == '"' || c == '\\' ? 0 : c < 0x80 ? 1 : utf8_character(data + at, size - at);
        if (length) {
            at += length;
            continue;
        }
        buffer_add(out, data + start, at - start);
        start = ++at;
        const char *known = c ? strchr(plain, c) : NULL;
        if (known)
            buffer_add(out, (char[]){'\\', escaped[known - plain]}, 2);
        else if (c < 0x20)
            buffer_add(out, (char[]){'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]}, 6);
        else
            buffer_add_text(out, "\xEF\xBF\xBD");
    }
    buffer_add(out, data + start, size - start);
    buffer_add_text(out, "\"");
}

static Buffer *next(JsonWriter *json, const char *name)
{
    Buffer *out = &json->buffer;
    if (out->size && !strchr("{[", out->data[out->size - 1]))
        buffer_add_text(out, ",");
    if (name) {
        add_string(out, name, strlen(name));
        buffer_add_text(out, ":");
    }
    return out;
}

void json_begin(JsonWriter *json, const char *name, char bracket)
{
    buffer_add(next(json, name), &bracket, 1);
}

void json_end(JsonWriter *json, char bracket)
{
    buffer_add(&json->buffer, &bracket, 1);
}

void json_put_bytes(JsonWriter *json, const char *name, const char *data, size_t size)
{
    add_string(next(json, name), data, size);
}

void json_put_text(JsonWriter *json, const char *name, const char *text)
{
    if (text)
        json_put_bytes(json, name, text, strlen(text));
    else
        json_put_raw(json, name, "null");
}

void json_put_base64(JsonWriter *json, const char *name, const void *data, size_t size)
{
    json_put_raw(json, name, "\"");
    text_add_base64(&json->buffer, data, size);
    buffer_add_text(&json->buffer, "\"");
}

void json_put_integer(JsonWriter *json, const char *name, int64_t value)
{
    buffer_format(next(json, name), "%" PRId64, value);
}

/* Not %f, whose decimal point follows the host program's locale. */
void json_put_thousandths(JsonWriter *json, const char *name, uint64_t value)
{
    buffer_format(next(json, name), "%" PRIu64 ".%03" PRIu64, value / 1000, value % 1000);
}

void json_put_bool(JsonWriter *json, const char *name, bool value)
{
    json_put_raw(json, name, value ? "true" : "false");
}

void json_put_raw(JsonWriter *json, const char *name, const char *encoded)
{
    buffer_add_text(next(json, name), encoded);
}

void json_put_value(JsonWriter *json, const char *name, const cJSON *value)
{
    if (cJSON_IsString(value)) {
        json_put_text(json, name, value->valuestring);
    } else if (cJSON_IsObject(value) || cJSON_IsArray(value)) {
        bool object = cJSON_IsObject(value);
        json_begin(json, name, object ? '{' : '[');
        for (const cJSON *item = value->child; item; item = item->next)
            json_put_value(json, object ? item->string : NULL, item);
        json_end(json, object ? '}' : ']');
    } else {
        char text[64] = "null";
        if (value)
            cJSON_PrintPreallocated((cJSON *)value, text, sizeof text, false);
        json_put_raw(json, name, text);
    }
}

char *json_finish(JsonWriter *json)
{
    return buffer_take(&json->buffer);
}
