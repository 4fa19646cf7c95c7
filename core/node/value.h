/* Data on its way between JavaScript and the library. It is a copy, so that any thread may use it. */
#ifndef CORDON_NODE_VALUE_H
#define CORDON_NODE_VALUE_H

#define NAPI_VERSION 8
#include <node_api.h>
#include <stdbool.h>

typedef enum ValueKind { VALUE_NONE, VALUE_NUMBER, VALUE_TEXT, VALUE_BYTES, VALUE_LIST, VALUE_RESOURCE } ValueKind;

typedef struct Value {
    ValueKind kind;
    bool failed; /* memory ran out, here or in an item */
    double number;
    char *data; /* followed by a NUL */
    size_t size;
    struct Value *items;
    size_t count, capacity;
    const char **texts; /* in a list from JavaScript: each item's `data`, and then NULL */
    struct Resource *resource;
} Value;

Value value_number(double number);
Value value_bytes(const void *data, size_t size);
Value value_text(const char *text); /* NULL gives VALUE_NONE */
/* A file's name, which need not be UTF-8. */
Value value_name(const char *name);
/* Takes over text from malloc(). NULL means that memory ran out. */
Value value_take_text(char *text);

/* Both take over the items. */
void value_add(Value *list, Value item);
Value value_list(const Value *items, size_t count);
#define VALUES(...) value_list((Value[]){__VA_ARGS__}, sizeof((Value[]){__VA_ARGS__}) / sizeof(Value))

void value_free(Value *value);

/* These two run on JavaScript's thread. The first returns -1 for a value of any other type; free the copy either way.
 * The second returns NULL if JavaScript cannot hold the value; it may take bytes out of it. */
int value_from_js(napi_env env, napi_value given, Value *value);
napi_value value_to_js(napi_env env, Value *value);

#endif
