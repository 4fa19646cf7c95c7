/* A config's life, and reading values from it. */
#include "config/config.h"
#include "base/error.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "process/memory.h"

#include <stdio.h>

enum { MEBIBYTE = 1 << 20 };

SandboxConfig *cordon_config_new(void)
{
    AUTO(config_scope) SandboxConfig *config = calloc(1, sizeof *config);
    if (!config)
        return NULL;
    config->values = cJSON_CreateObject();
    config->origins = cJSON_CreateObject();
    if (!config->values || !config->origins)
        return NULL;
    return TAKE(config);
}

SandboxConfig *cordon_config_clone(const SandboxConfig *config)
{
    if (!config)
        return cordon_config_new();
    AUTO(config_scope) SandboxConfig *copy = calloc(1, sizeof *copy);
    if (!copy)
        return NULL;
    copy->values = cJSON_Duplicate(config->values, true);
    copy->origins = cJSON_Duplicate(config->origins, true);
    if (!copy->values || !copy->origins)
        return NULL;
    size_t bytes = config->members.capacity * sizeof *config->members.slots;
    copy->members = config->members;
    copy->members.slots = bytes ? arena_alloc(&copy->arena, bytes) : NULL;
    if (copy->members.slots)
        memcpy(copy->members.slots, config->members.slots, bytes);
    EACH_STRING(file, config->files.items)
        strings_add(&copy->arena, &copy->files, arena_text(&copy->arena, *file));
    for (size_t i = 0; i < config->plugins.count; i++)
        LIST_ADD(&copy->arena, &copy->plugins, config->plugins.items[i]);
    EACH_STRING(name, config->profiles.items)
        strings_add(&copy->arena, &copy->profiles, arena_text(&copy->arena, *name));
    copy->volumes = strings_copy(&copy->arena, config->volumes.items);
    if (config->save_file)
        copy->save_file = arena_text(&copy->arena, config->save_file);
    if (config->inherited)
        copy->inherited = arena_text(&copy->arena, config->inherited);
    cordon_config_on_progress(copy, config->progress, config->progress_context);
    cordon_config_on_question(copy, config->asker, config->asker_context);
    if (copy->arena.failed || config->arena.failed)
        return NULL;
    return TAKE(copy);
}

void cordon_config_free(SandboxConfig *config)
{
    if (!config)
        return;
    cJSON_Delete(config->values);
    cJSON_Delete(config->origins);
    arena_free(&config->arena);
    free(config);
}

int cordon_config_add_plugin(SandboxConfig *config, const SandboxPlugin *plugin, SandboxError *error)
{
    LIST_ADD(&config->arena, &config->plugins, plugin);
    return arena_check(&config->arena, error);
}

void cordon_config_on_progress(SandboxConfig *config, void (*progress)(void *context, const char *line), void *context)
{
    config->progress = progress;
    config->progress_context = context;
}

void cordon_config_on_question(SandboxConfig *config, SandboxAsker asker, void *context)
{
    config->asker = asker;
    config->asker_context = context;
}

void cordon_config_report(const SandboxConfig *config, const char *line)
{
    if (config->progress)
        config->progress(config->progress_context, line);
}

void config_keep_only(SandboxConfig *config, const char *const *keys)
{
    cJSON *item = config->values->child;
    while (item) {
        cJSON *next = item->next;
        if (!strings_contain(keys, item->string))
            cJSON_Delete(cJSON_DetachItemViaPointer(config->values, item));
        item = next;
    }
}

enum { LONGEST_KEY = 128 };

static const Key *find_key(const char *path)
{
    char copy[LONGEST_KEY];
    char *rest = copy;
    snprintf(copy, sizeof copy, "%s", path);
    const Key *key = &config_root;
    for (const char *name; (name = strsep(&rest, "."));) {
        if (!key || key->type != KEY_OBJECT)
            return NULL;
        key = schema_find(key->keys, name);
    }
    return key;
}

const cJSON *config_value(const SandboxConfig *config, const char *key)
{
    char copy[LONGEST_KEY] = "";
    char *rest = copy;
    memcpy(copy, key, strnlen(key, sizeof copy - 1));
    const cJSON *value = config->values;
    for (const char *name; (name = strsep(&rest, "."));)
        value = json_member(value, name);
    return value;
}

void config_unset(SandboxConfig *config, const char *key)
{
    const char *dot = strrchr(key, '.');
    if (!dot) {
        cJSON_DeleteItemFromObjectCaseSensitive(config->values, key);
        return;
    }
    char parent[LONGEST_KEY];
    snprintf(parent, sizeof parent, "%.*s", (int)(dot - key), key);
    cJSON_DeleteItemFromObjectCaseSensitive((cJSON *)config_value(config, parent), dot + 1);
}

const char *cordon_config_text(const SandboxConfig *config, const char *key)
{
    return cJSON_GetStringValue(config_value(config, key));
}

const char *config_origin(const SandboxConfig *config, const char *key)
{
    return json_text(config->origins, key);
}

const char *config_directory(Arena *arena, const SandboxConfig *config, const char *key)
{
    const char *origin = config_origin(config, key);
    if (origin && *origin == '/')
        return path_parent(arena, origin);
    return path_absolute(arena, NULL, ".");
}

int64_t cordon_config_amount(const SandboxConfig *config, const char *path)
{
    const Key *key = find_key(path);
    const cJSON *value = config_value(config, path);
    if (!key)
        return -1;
    if (value)
        return schema_amount(key->type, value);
    /* By default, half of what the caller may use, in whole mebibytes. */
    if (text_equal(path, "limits.memory"))
        return (int64_t)(memory_allowed() / 2 / MEBIBYTE * MEBIBYTE);
    if (!key->fallback)
        return -1;
    /* A fallback is JSON text: a number, or an amount in quotes. */
    char text[32];
    const char *start = key->fallback;
    if (*start == '"')
        start++;
    snprintf(text, sizeof text, "%.*s", (int)strcspn(start, "\""), start);
    return schema_amount(key->type, &(cJSON){.type = cJSON_String, .valuestring = text});
}

char *cordon_config_get(const SandboxConfig *config, const char *key)
{
    JsonWriter json = {0};
    json_put_value(&json, NULL, config_value(config, key));
    return json_finish(&json);
}
