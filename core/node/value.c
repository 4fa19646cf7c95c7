/* Making values, and copying them from and to JavaScript. */
#include "node/value.h"

#include <stdlib.h>
#include <string.h>

/* The deepest list that a call takes is that of the options in its settings. */
enum { DEEPEST = 3, LARGEST_COPY = 1 << 20 };

Value value_number(double number)
{
    return (Value){VALUE_NUMBER, .number = number};
}

Value value_bytes(const void *data, size_t size)
{
    char *copy = malloc(size + 1);
    if (!copy)
        return (Value){.failed = true};
    if (size)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return (Value){VALUE_BYTES, .data = copy, .size = size};
}

Value value_take_text(char *text)
{
    if (!text)
        return (Value){.failed = true};
    return (Value){VALUE_TEXT, .data = text, .size = strlen(text)};
}

Value value_text(const char *text)
{
    if (!text)
        return (Value){VALUE_NONE};
    return value_take_text(strdup(text));
}

/* A string is much cheaper to make than a Buffer, so only a name that might not be UTF-8 travels as bytes. */
Value value_name(const char *name)
{
    for (const char *at = name; at && *at; at++)
        if (*at & 0x80)
            return value_bytes(name, strlen(name));
    return value_text(name);
}

void value_add(Value *list, Value item)
{
    list->kind = VALUE_LIST;
    if (list->count == list->capacity) {
        size_t capacity = list->capacity * 2 + 6;
        Value *items = realloc(list->items, capacity * sizeof *items);
        if (!items) {
            list->failed = true;
            value_free(&item);
            return;
        }
        list->items = items;
        list->capacity = capacity;
    }
    list->failed |= item.failed;
    list->items[list->count++] = item;
}

Value value_list(const Value *items, size_t count)
{
    Value list = {VALUE_LIST};
    for (size_t i = 0; i < count; i++)
        value_add(&list, items[i]);
    return list;
}

void value_free(Value *value)
{
    for (size_t i = 0; i < value->count; i++)
        value_free(&value->items[i]);
    free(value->items);
    free(value->texts);
    free(value->data);
    *value = (Value){VALUE_NONE};
}

static int text_from_js(napi_env env, napi_value given, Value *value)
{
    size_t size;
    if (napi_get_value_string_utf8(env, given, NULL, 0, &size) != napi_ok)
        return -1;
    *value = (Value){VALUE_TEXT, .data = malloc(size + 1), .size = size};
    if (!value->data)
        value->failed = true;
    else
        napi_get_value_string_utf8(env, given, value->data, size + 1, &size);
    return 0;
}

static int from_js(napi_env env, napi_value given, int depth, Value *value);

static int list_from_js(napi_env env, napi_value given, int depth, Value *list)
{
    uint32_t count;
    if (depth > DEEPEST || napi_get_array_length(env, given, &count) != napi_ok)
        return -1;
    *list = (Value){VALUE_LIST, .texts = calloc((size_t)count + 1, sizeof(char *))};
    list->failed = !list->texts;
    for (uint32_t i = 0; i < count && !list->failed; i++) {
        napi_value element;
        Value item;
        if (napi_get_element(env, given, i, &element) != napi_ok)
            return -1;
        int status = from_js(env, element, depth + 1, &item);
        list->texts[i] = item.data;
        value_add(list, item);
        if (status < 0)
            return -1;
    }
    return 0;
}

static int object_from_js(napi_env env, napi_value given, int depth, Value *value)
{
    napi_typedarray_type type;
    size_t size;
    void *data;
    if (napi_get_typedarray_info(env, given, &type, &size, &data, NULL, NULL) != napi_ok)
        return list_from_js(env, given, depth, value);
    if (type != napi_uint8_array)
        return -1;
    *value = value_bytes(data, size);
    return 0;
}

static int from_js(napi_env env, napi_value given, int depth, Value *value)
{
    napi_valuetype type;
    *value = (Value){VALUE_NONE};
    if (napi_typeof(env, given, &type) != napi_ok)
        return -1;
    switch (type) {
    case napi_undefined:
    case napi_null:
        return 0;
    case napi_number:
        value->kind = VALUE_NUMBER;
        napi_get_value_double(env, given, &value->number);
        return 0;
    case napi_external:
        value->kind = VALUE_RESOURCE;
        napi_get_value_external(env, given, (void **)&value->resource);
        return 0;
    case napi_string:
        return text_from_js(env, given, value);
    case napi_object:
        return object_from_js(env, given, depth, value);
    default:
        return -1;
    }
}

int value_from_js(napi_env env, napi_value given, Value *value)
{
    return from_js(env, given, 1, value);
}

static void free_bytes(napi_env env, void *data, void *hint)
{
    (void)env, (void)hint;
    free(data);
}

/* A large copy would hold up the event loop. Electron takes no memory from outside, and gets one all the same. */
static napi_value bytes_to_js(napi_env env, Value *bytes)
{
    napi_value made = NULL;
    napi_status status = napi_no_external_buffers_allowed;
    if (bytes->size > LARGEST_COPY)
        status = napi_create_external_buffer(env, bytes->size, bytes->data, free_bytes, NULL, &made);
    if (status == napi_no_external_buffers_allowed)
        napi_create_buffer_copy(env, bytes->size, bytes->data, NULL, &made);
    else
        bytes->data = NULL; /* Node frees it, also after a failure */
    return made;
}

static napi_value list_to_js(napi_env env, Value *list)
{
    napi_value array;
    if (napi_create_array_with_length(env, list->count, &array) != napi_ok)
        return NULL;
    for (uint32_t i = 0; i < list->count; i++) {
        napi_value item = value_to_js(env, &list->items[i]);
        if (!item || napi_set_element(env, array, i, item) != napi_ok)
            return NULL;
    }
    return array;
}

napi_value value_to_js(napi_env env, Value *value)
{
    napi_value made = NULL;
    switch (value->kind) {
    case VALUE_NONE:
        napi_get_null(env, &made);
        break;
    case VALUE_NUMBER:
        napi_create_double(env, value->number, &made);
        break;
    case VALUE_TEXT:
        napi_create_string_utf8(env, value->data, value->size, &made);
        break;
    case VALUE_BYTES:
        made = bytes_to_js(env, value);
        break;
    case VALUE_LIST:
        made = list_to_js(env, value);
        break;
    case VALUE_RESOURCE:
        napi_create_external(env, value->resource, NULL, NULL, &made);
        break;
    }
    return made;
}
