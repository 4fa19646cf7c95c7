/* Checking a call's arguments, and giving its result. */
#include "node/call.h"

#include <string.h>

#define LARGEST_WHOLE 9007199254740991.0

static const char *describe(char letter)
{
    switch (letter) {
    case 't':
        return "a string";
    case 'b':
        return "a string or a Uint8Array";
    case 'n':
        return "a whole number from 0";
    case 'l':
        return "an array of strings";
    default:
        return "another kind of object";
    }
}

static bool has_type(const Value *value, char letter)
{
    switch (letter) {
    case 't':
    case 'b':
        return value->kind == VALUE_TEXT || value->kind == VALUE_BYTES;
    case 'n':
        return value->kind == VALUE_NUMBER && value->number >= 0 && value->number <= LARGEST_WHOLE &&
               value->number == (double)(uint64_t)value->number;
    case 'l':
    case 'c':
        return value->kind == VALUE_LIST;
    default:
        return value->kind == VALUE_RESOURCE && (letter == '*' || value->resource->kind->letter == letter);
    }
}

static int check_value(const Value *value, char letter, SandboxError *error)
{
    if (!has_type(value, letter))
        return cordon_fail(error, CORDON_E_INVALID, 0, "expected %s", describe(letter));
    /* The library would see only what comes before it. */
    if (letter == 't' && strlen(value->data) != value->size)
        return cordon_fail(error, CORDON_E_INVALID, 0, "the text that starts '%.60s' holds a NUL", value->data);
    if (letter == 'c')
        return call_check(value, SETTINGS_SIGNATURE, error);
    for (size_t i = 0; i < value->count; i++)
        if (check_value(&value->items[i], 't', error) < 0)
            return -1;
    return 0;
}

int call_check(const Value *values, const char *signature, SandboxError *error)
{
    for (size_t i = 0; *signature; i++, signature++) {
        bool is_optional = *signature == '?';
        if (is_optional)
            signature++;
        if (i == values->count)
            return cordon_fail(error, CORDON_E_INVALID, 0, "an argument is missing");
        if (is_optional && values->items[i].kind == VALUE_NONE)
            continue;
        if (check_value(&values->items[i], *signature, error) < 0)
            return -1;
    }
    return 0;
}

int call_fail_memory(Call *call)
{
    return cordon_fail(&call->error, CORDON_E_MEMORY, 0, "out of memory");
}

int call_give_text(Call *call, int status, char **text)
{
    if (status < 0)
        return -1;
    call->result = value_take_text(*text);
    return 0;
}

int call_give_object(Call *call, int status, const ResourceKind *kind, void *pointer_to_object)
{
    if (status < 0)
        return -1;
    void *object;
    memcpy(&object, pointer_to_object, sizeof object);
    if (!object)
        return call_fail_memory(call);
    call->result = bridge_adopt(call->caller.bridge, kind, object);
    return 0;
}
