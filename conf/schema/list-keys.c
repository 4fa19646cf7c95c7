/* Prints the config's key tables as JSON, for make-schema. It is linked with the library's own objects. */
#include "config/config.h"

#include <stdio.h>

static void put_key(JsonWriter *json, const char *name, const Key *key)
{
    static const char *const types[] = {
        [KEY_FLAG] = "flag",          [KEY_TEXT] = "text",      [KEY_PATH] = "path",   [KEY_CHOICE] = "choice",
        [KEY_DURATION] = "duration",  [KEY_MEBIBYTES] = "size", [KEY_BYTES] = "bytes", [KEY_COUNT] = "count",
        [KEY_THOUSANDTHS] = "number", [KEY_OBJECT] = "object",  [KEY_MAP] = "map",     [KEY_ANY] = "any"};
    json_begin(json, name, '{');
    json_put_text(json, "type", types[key->type]);
    json_put_bool(json, "list", key->flags & KEY_LIST);
    json_put_bool(json, "required", key->flags & KEY_REQUIRED);
    json_put_text(json, "shorthand", key->shorthand);
    if (key->fallback)
        json_put_raw(json, "default", key->fallback);
    if (key->type == KEY_MAP)
        put_key(json, "each", key->keys);
    json_begin(json, "choices", '[');
    EACH_STRING(choice, key->choices)
        json_put_text(json, NULL, *choice);
    json_end(json, ']');
    json_begin(json, "keys", '{');
    const Key *member;
    for (size_t i = 0; key->type == KEY_OBJECT && (member = schema_key_at(key->keys, i)); i++)
        put_key(json, member->name, member);
    json_end(json, '}');
    json_end(json, '}');
}

int main(void)
{
    JsonWriter json = {0};
    put_key(&json, NULL, &config_root);
    AUTO_FREE char *text = json_finish(&json);
    return !text || puts(text) < 0;
}
