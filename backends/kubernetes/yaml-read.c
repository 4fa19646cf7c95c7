/* Turns libyaml's events into a JSON tree. An alias is a copy of its anchor, so the size of the tree is bounded here.
 */
#include "kubernetes/yaml-read.h"
#include "base/error.h"
#include "base/text.h"

#include <yaml.h>

enum { DEEPEST = 64, MOST_VALUES = 500000, MOST_ANCHORS = 1000, MOST_BYTES = 64 << 20 };

/* How much a part of the tree holds. */
typedef struct Weight {
    size_t values, bytes;
} Weight;

typedef struct Anchor {
    const char *name;
    cJSON *value; /* a copy */
    Weight weight;
} Anchor;

typedef struct Reader {
    yaml_parser_t parser;
    yaml_event_t event;
    Arena arena;
    LIST(Anchor) anchors;
    Weight weight;
    SandboxError *error;
} Reader;

static cJSON *read_value(Reader *reader, int depth);

static cJSON *refuse(const Reader *reader, const char *problem)
{
    cordon_fail(reader->error, CORDON_E_CONFIG, 0, "line %zu: %s", reader->event.start_mark.line + 1, problem);
    return NULL;
}

static cJSON *made(const Reader *reader, cJSON *value)
{
    if (!value)
        fail_memory(reader->error);
    return value;
}

static int advance(Reader *reader)
{
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return 0;
    if (!reader->parser.problem)
        return fail_memory(reader->error);
    return cordon_fail(reader->error, CORDON_E_CONFIG, 0, "line %zu: %s", reader->parser.problem_mark.line + 1,
                       reader->parser.problem);
}

static cJSON *read_scalar(Reader *reader)
{
    static const char *const nothing[] = {"", "~", "null", "Null", "NULL", NULL};
    static const char *const yes[] = {"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON", NULL};
    static const char *const no[] = {"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF", NULL};
    const char *text = (const char *)reader->event.data.scalar.value;
    reader->weight.bytes += reader->event.data.scalar.length;
    if (strlen(text) != reader->event.data.scalar.length)
        return refuse(reader, "a text holds a NUL");
    bool is_plain = reader->event.data.scalar.plain_implicit;
    if (is_plain && strings_contain(nothing, text))
        return made(reader, cJSON_CreateNull());
    if (is_plain && (strings_contain(yes, text) || strings_contain(no, text)))
        return made(reader, cJSON_CreateBool(strings_contain(yes, text)));
    return made(reader, cJSON_CreateString(text));
}

static cJSON *read_alias(Reader *reader)
{
    for (size_t i = reader->anchors.count; i-- > 0;) {
        const Anchor *anchor = &reader->anchors.items[i];
        if (!text_equal(anchor->name, (const char *)reader->event.data.alias.anchor))
            continue;
        reader->weight.values += anchor->weight.values;
        reader->weight.bytes += anchor->weight.bytes;
        return made(reader, cJSON_Duplicate(anchor->value, true));
    }
    return refuse(reader, "an alias has no anchor");
}

static cJSON *read_sequence(Reader *reader, int depth)
{
    AUTO_JSON cJSON *list = made(reader, cJSON_CreateArray());
    while (list && advance(reader) == 0) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return TAKE(list);
        cJSON *item = read_value(reader, depth + 1);
        if (!item)
            return NULL;
        cJSON_AddItemToArray(list, item);
    }
    return NULL;
}

/* `<<` brings in the members of a mapping, or of each in a list. They go last, since a look-up finds the first. */
static void merge(cJSON *object, cJSON *source)
{
    while (cJSON_IsObject(source) && source->child)
        cJSON_AddItemToArray(object, cJSON_DetachItemViaPointer(source, source->child));
    if (!cJSON_IsArray(source))
        return;
    for (cJSON *each = source->child; each; each = each->next)
        merge(object, each);
}

static cJSON *read_mapping(Reader *reader, int depth)
{
    AUTO_JSON cJSON *object = made(reader, cJSON_CreateObject());
    while (object && advance(reader) == 0) {
        if (reader->event.type == YAML_MAPPING_END_EVENT) {
            AUTO_JSON cJSON *merged = cJSON_DetachItemFromObjectCaseSensitive(object, "<<");
            merge(object, merged);
            return TAKE(object);
        }
        if (reader->event.type != YAML_SCALAR_EVENT)
            return refuse(reader, "a key must be a text");
        const char *key = arena_text(&reader->arena, (const char *)reader->event.data.scalar.value);
        reader->weight.bytes += strlen(key);
        if (advance(reader) < 0)
            return NULL;
        cJSON *value = read_value(reader, depth + 1);
        if (!value)
            return NULL;
        if (!cJSON_AddItemToObject(object, key, value)) {
            cJSON_Delete(value);
            return made(reader, NULL);
        }
    }
    return NULL;
}

static const yaml_char_t *anchor_of(const yaml_event_t *event)
{
    if (event->type == YAML_SCALAR_EVENT)
        return event->data.scalar.anchor;
    if (event->type == YAML_SEQUENCE_START_EVENT)
        return event->data.sequence_start.anchor;
    if (event->type == YAML_MAPPING_START_EVENT)
        return event->data.mapping_start.anchor;
    return NULL;
}

static cJSON *read_content(Reader *reader, int depth)
{
    switch (reader->event.type) {
    case YAML_SCALAR_EVENT:
        return read_scalar(reader);
    case YAML_ALIAS_EVENT:
        return read_alias(reader);
    case YAML_SEQUENCE_START_EVENT:
        return read_sequence(reader, depth);
    default:
        return read_mapping(reader, depth);
    }
}

static int depth_of(const cJSON *value)
{
    int deepest = 0;
    for (const cJSON *each = value->child; each; each = each->next) {
        int depth = depth_of(each);
        if (depth > deepest)
            deepest = depth;
    }
    return deepest + 1;
}

/* Keeps a copy for aliases. `before` is what the tree weighed without the value. */
static bool remember(Reader *reader, const char *name, const cJSON *value, Weight before)
{
    if (reader->anchors.count == MOST_ANCHORS || depth_of(value) > DEEPEST)
        return refuse(reader, "there are too many anchors, or they nest too deeply");
    Weight own = {reader->weight.values - before.values, reader->weight.bytes - before.bytes};
    Anchor anchor = {name, cJSON_Duplicate(value, true), own};
    reader->weight.values += own.values;
    reader->weight.bytes += own.bytes;
    size_t count = reader->anchors.count;
    LIST_ADD(&reader->arena, &reader->anchors, anchor);
    if (reader->anchors.count > count)
        return made(reader, anchor.value);
    cJSON_Delete(anchor.value);
    return made(reader, NULL);
}

/* The current event is the value's first. */
static cJSON *read_value(Reader *reader, int depth)
{
    if (depth > DEEPEST)
        return refuse(reader, "it nests too deeply");
    Weight before = reader->weight;
    reader->weight.values++;
    const char *name = (const char *)anchor_of(&reader->event);
    if (name)
        name = arena_text(&reader->arena, name);
    AUTO_JSON cJSON *value = read_content(reader, depth);
    if (!value)
        return NULL;
    if (reader->weight.values > MOST_VALUES || reader->weight.bytes > MOST_BYTES)
        return refuse(reader, "it holds too much");
    if (name && !remember(reader, name, value, before))
        return NULL;
    return TAKE(value);
}

static cJSON *read_document(Reader *reader)
{
    do {
        if (advance(reader) < 0)
            return NULL;
    } while (reader->event.type == YAML_STREAM_START_EVENT || reader->event.type == YAML_DOCUMENT_START_EVENT);
    if (reader->event.type == YAML_STREAM_END_EVENT)
        return made(reader, cJSON_CreateNull());
    AUTO_JSON cJSON *value = read_value(reader, 0);
    if (!value || arena_check(&reader->arena, reader->error) < 0)
        return NULL;
    return TAKE(value);
}

cJSON *yaml_read(const char *text, size_t size, SandboxError *error)
{
    Reader reader = {.error = error};
    if (!yaml_parser_initialize(&reader.parser))
        return made(&reader, NULL);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, size);
    cJSON *value = read_document(&reader);
    for (size_t i = 0; i < reader.anchors.count; i++)
        cJSON_Delete(reader.anchors.items[i].value);
    arena_free(&reader.arena);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return value;
}
