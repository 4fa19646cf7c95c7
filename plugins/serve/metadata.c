/* Metadata on files. As in envd, each key is an extended attribute, user.e2b.KEY. */
#include "base/base64.h"
#include "base/json-message.h"
#include "base/text.h"
#include "serve/files.h"

#define HEADER "x-metadata-"
#define ATTRIBUTE "user.e2b."

/* envd's limits. */
enum { LONGEST_KEY = 246, MOST_BYTES = 4096 };

typedef struct Reading {
    Call *call;
    cJSON *attributes;
    size_t size;
} Reading;

static bool is_printable(const char *text)
{
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            return false;
    return true;
}

static enum MHD_Result take_header(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    Reading *reading = context;
    Arena *arena = &reading->call->arena;
    char *lower = (char *)arena_text(arena, name);
    make_lower_case(lower);
    const char *key = text_after(lower, HEADER);
    if (!key)
        return MHD_YES;
    if (!value)
        value = "";
    reading->size += strlen(ATTRIBUTE) + strlen(key) + strlen(value);
    if (!*key || strlen(key) > LONGEST_KEY || reading->size > MOST_BYTES || !is_printable(key) ||
        !is_printable(value)) {
        refuse(reading->call, 400, "a file's metadata is printable ASCII, of at most %d bytes in all", MOST_BYTES);
        return MHD_NO;
    }
    AUTO_BUFFER Buffer encoded = {0};
    text_add_base64(&encoded, value, strlen(value));
    const char *attribute = arena_format(arena, ATTRIBUTE "%s", key);
    arena->failed |= encoded.failed || !json_set_text(reading->attributes, attribute, buffer_text(&encoded));
    return MHD_YES;
}

cJSON *metadata_read(Call *call)
{
    AUTO_JSON cJSON *attributes = cJSON_CreateObject();
    MHD_get_connection_values(call->connection, MHD_HEADER_KIND, take_header, &(Reading){call, attributes});
    if (call->status || call->arena.failed)
        return NULL;
    return TAKE(attributes);
}

/* NULL if the file has none, or is one that cannot have any. */
static cJSON *attributes_of(const Box *box, const char *path)
{
    AUTO_FREE char *text = NULL;
    if (cordon_file_attributes(box->sandbox, path, NULL, &text, NULL) < 0 || !text)
        return NULL;
    return message_parse(text, strlen(text), NULL);
}

int metadata_replace(Call *call, const char *path, const cJSON *attributes)
{
    AUTO_JSON cJSON *old = attributes_of(call->box, path);
    AUTO_JSON cJSON *changes = cJSON_Duplicate(attributes, true);
    const cJSON *each;
    cJSON_ArrayForEach(each, old)
        if (text_after(each->string, ATTRIBUTE) && !json_member(attributes, each->string))
            call->arena.failed |= !json_set(changes, each->string, cJSON_CreateNull());
    if (!changes || call->arena.failed)
        return -1;
    if (!changes->child)
        return 0;
    SandboxError error;
    AUTO_FREE char *text = cJSON_PrintUnformatted(changes);
    AUTO_FREE char *now = NULL;
    if (!text)
        return -1;
    if (cordon_file_attributes(call->box->sandbox, path, text, &now, &error) == 0)
        return 0;
    cordon_fail_within(&error, "'%.400s' was written, but not its metadata", path);
    return refuse_error(call, &error);
}

void metadata_put(JsonWriter *json, const Box *box, const char *path)
{
    AUTO_JSON cJSON *attributes = attributes_of(box, path);
    bool begun = false;
    const cJSON *each;
    cJSON_ArrayForEach(each, attributes) {
        AUTO_BUFFER Buffer value = {0};
        const char *key = text_after(each->string, ATTRIBUTE);
        if (!key || !base64_decode(&value, each->valuestring))
            continue;
        if (!begun)
            json_begin(json, "metadata", '{');
        begun = true;
        json_put_bytes(json, key, buffer_text(&value), value.size);
    }
    if (begun)
        json_end(json, '}');
}
