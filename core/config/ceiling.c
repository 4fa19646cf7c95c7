/* The operator's policy.json, which has the config's keys. What a key means there follows from its type:
 *
 *   an amount   the most that may be set, and the value where none is
 *   a list      all that may be listed; but `hide` and `wrappers` add to the user's
 *   a flag      its stricter value binds, and the other leaves the choice
 *   the rest    the only value that may be set, and the value where none is */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "config/config.h"

#include <stdio.h>

/* These have rules of their own: in policy/ceiling.c, or further down. */
static const char *const set_apart[] = {"$schema",     "secrets",       "tools",           "network.mode",
                                        "network.ask", "network.allow", "network.deny",    "network.allow_private",
                                        "paths.read",  "paths.write",   "network.resolve", "limits.best_effort",
                                        NULL};

int ceiling_read(cJSON **ceiling, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_BUFFER Buffer text = {0};
    *ceiling = NULL;
    int found = config_read_file(CORDON_CEILING, true, &text, error);
    if (found <= 0)
        return found;
    AUTO_JSON cJSON *written = json_parse(buffer_text(&text), text.size, error);
    if (json_member(written, "profile"))
        cordon_fail(error, CORDON_E_CONFIG, 0, "a ceiling cannot name a profile, which its users could change");
    else if (written)
        *ceiling = schema_apply(&config_root, written, "", path_parent(&arena, CORDON_CEILING), error);
    if (!*ceiling)
        return cordon_fail_within(error, "%s", CORDON_CEILING);
    return 0;
}

static int refuse(const SandboxConfig *config, const char *key, const cJSON *value, SandboxError *error)
{
    const char *origin = config_origin(config, key);
    const char *shown = cJSON_GetStringValue(value);
    /* A variable or a plugin's options may hold a credential. */
    if (shown && !text_after(key, "env."))
        return cordon_fail(error, CORDON_E_DENIED, 0, "%s: %s: '%.300s' goes past the ceiling in " CORDON_CEILING,
                           origin ? origin : "the config", key, shown);
    return cordon_fail(error, CORDON_E_DENIED, 0, "%s: %s goes past the ceiling in " CORDON_CEILING,
                       origin ? origin : "the config", key);
}

static int impose(SandboxConfig *config, const char *key, const cJSON *value, SandboxError *error)
{
    return config_set_value(config, key, cJSON_Duplicate(value, true), CORDON_CEILING, error);
}

static int bound_amount(SandboxConfig *config, const char *key, KeyType type, const cJSON *most, SandboxError *error)
{
    int64_t limit = schema_amount(type, most);
    int64_t amount = cordon_config_amount(config, key);
    const cJSON *own = config_value(config, key);
    if (!limit)
        return 0;
    if (!own)
        return impose(config, key, most, error);
    if (amount == 0 || amount > limit)
        return refuse(config, key, own, error);
    return 0;
}

static int fix_value(SandboxConfig *config, const char *key, const cJSON *value, SandboxError *error)
{
    const cJSON *own = config_value(config, key);
    const char *origin = config_origin(config, key);
    /* A shipped profile keeps what fits. */
    if (!own || (origin && text_after(origin, SHIPPED_PROFILE)))
        return impose(config, key, value, error);
    if (!cJSON_Compare(own, value, true))
        return refuse(config, key, own, error);
    return 0;
}

static int add_to_list(SandboxConfig *config, const char *key, const cJSON *imposed, SandboxError *error)
{
    const cJSON *entry;
    cJSON_ArrayForEach(entry, imposed)
        if (!json_find(config_value(config, key), entry) && impose(config, key, entry, error) < 0)
            return -1;
    return 0;
}

static int bound_list(const SandboxConfig *config, const char *key, const cJSON *permitted, SandboxError *error)
{
    const cJSON *own = config_value(config, key);
    const cJSON *entry;
    cJSON_ArrayForEach(entry, own)
        if (!json_find(permitted, entry))
            return refuse(config, key, entry, error);
    return 0;
}

static int bound_backends(SandboxConfig *config, const cJSON *permitted, SandboxError *error)
{
    const cJSON *own = config_value(config, "backend");
    if (!own || text_equal(cJSON_GetStringValue(own->child), "auto"))
        return impose(config, "backend", permitted, error);
    return bound_list(config, "backend", permitted, error);
}

static bool leaves_the_choice(const char *key, const cJSON *value)
{
    if (text_equal(key, "dry_run"))
        return text_equal(value->valuestring, "off");
    bool restricts_when_true = text_equal(key, "review") || text_equal(key, "own_kernel");
    return cJSON_IsBool(value) && cJSON_IsTrue(value) != restricts_when_true;
}

static int apply_members(SandboxConfig *config, const Key *parent, const cJSON *members, const char *prefix,
                         SandboxError *error);

static int apply_key(SandboxConfig *config, const Key *key, const cJSON *value, const char *place, SandboxError *error)
{
    if (strings_contain(set_apart, place) || leaves_the_choice(place, value))
        return 0;
    if (text_equal(place, "backend"))
        return bound_backends(config, value, error);
    if (key && ((key->flags & KEY_GROWS) || text_equal(place, "wrappers")))
        return add_to_list(config, place, value, error);
    if (key && (key->flags & KEY_LIST))
        return bound_list(config, place, value, error);
    if (key && (key->type == KEY_OBJECT || key->type == KEY_MAP))
        return apply_members(config, key, value, place, error);
    if (key && key->type >= KEY_DURATION && key->type <= KEY_THOUSANDTHS)
        return bound_amount(config, place, key->type, value, error);
    return fix_value(config, place, value, error);
}

static int apply_members(SandboxConfig *config, const Key *parent, const cJSON *members, const char *prefix,
                         SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const cJSON *value;
    cJSON_ArrayForEach(value, members) {
        const char *place = arena_format(&arena, "%s%s%s", prefix, *prefix ? "." : "", value->string);
        const Key *key = NULL;
        if (parent->type == KEY_OBJECT)
            key = schema_find(parent->keys, value->string);
        if (arena_check(&arena, error) < 0 || apply_key(config, key, value, place, error) < 0)
            return -1;
    }
    return 0;
}

/* A limit of the ceiling's may be weaker only if the ceiling says so. */
static int bound_best_effort(SandboxConfig *config, const cJSON *limits, SandboxError *error)
{
    const cJSON *permitted = json_member(limits, "best_effort");
    const cJSON *own = config_value(config, "limits.best_effort");
    const cJSON *name;
    cJSON_ArrayForEach(name, own)
        if (json_member(limits, name->valuestring) && !json_find(permitted, name))
            return refuse(config, "limits.best_effort", name, error);
    return add_to_list(config, "limits.best_effort", permitted, error);
}

static bool lies_within(Arena *arena, const char *real, const cJSON *grants)
{
    const cJSON *grant;
    cJSON_ArrayForEach(grant, grants) {
        const char *root = path_real(arena, json_text(grant, "path"));
        if (root && path_within(real, root))
            return true;
    }
    return false;
}

static int bound_path(const SandboxConfig *config, const cJSON *paths, const char *key, const cJSON *value,
                      SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    if (cJSON_IsObject(value))
        value = json_member(value, "path");
    if (!value)
        return 0;
    /* One that is missing shows nothing. Whatever reads the key says so. */
    const char *real = path_real(&arena, value->valuestring);
    if (!real && errno == ENOENT)
        return 0;
    bool is_written = text_equal(key, "paths.write") || text_equal(key, "workspace");
    if (real && lies_within(&arena, real, json_member(paths, "write")))
        return 0;
    if (real && !is_written && lies_within(&arena, real, json_member(paths, "read")))
        return 0;
    return refuse(config, key, value, error);
}

/* A profile of the user's could copy any file of the home as a setting. */
static int bound_agent_settings(const SandboxConfig *config, const cJSON *paths, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const cJSON *entries = config_value(config, "agent.settings");
    const cJSON *entry;
    cJSON_ArrayForEach(entry, entries) {
        const char *relative = json_text(entry, "path");
        if (profiles_ship_text(arena_format(&arena, "\"%s\"", relative)) && *relative == '.')
            continue;
        AUTO_JSON cJSON *path = cJSON_CreateString(path_absolute(&arena, NULL, arena_format(&arena, "~/%s", relative)));
        if (bound_path(config, paths, "agent.settings", path, error) < 0)
            return -1;
    }
    return arena_check(&arena, error);
}

/* With `paths.read` or `paths.write`, the ceiling bounds each key that brings the host's files in. */
static int bound_paths(const SandboxConfig *config, const cJSON *paths, SandboxError *error)
{
    static const char *const keys[] = {"workspace",  "paths.write",      "paths.read", "inputs",
                                       "toolchains", "env_file",         "snapshot",   "manifest",
                                       "skills",     "manifest_sources", NULL};
    if (!json_member(paths, "read") && !json_member(paths, "write"))
        return 0;
    EACH_STRING(key, keys) {
        const cJSON *own = config_value(config, *key);
        if (own && !cJSON_IsArray(own) && bound_path(config, paths, *key, own, error) < 0)
            return -1;
        const cJSON *entry;
        cJSON_ArrayForEach(entry, own)
            if (bound_path(config, paths, *key, entry, error) < 0)
                return -1;
    }
    return bound_agent_settings(config, paths, error);
}

int cordon_config_apply_ceiling(SandboxConfig *config, SandboxError *error)
{
    AUTO_JSON cJSON *ceiling = NULL;
    if (ceiling_read(&ceiling, error) < 0)
        return -1;
    if (!ceiling)
        return 0;
    /* It would undo all that the ceiling says of files and the network. */
    if (cJSON_IsTrue(config_value(config, "unconfined")) && !cJSON_IsTrue(json_member(ceiling, "unconfined")))
        return refuse(config, "unconfined", NULL, error);
    const cJSON *limits = json_member(ceiling, "limits");
    config->longest_timeout_ms = schema_amount(KEY_DURATION, json_member(limits, "timeout"));
    config->longest_cpu_time_ms = schema_amount(KEY_DURATION, json_member(limits, "cpu_time"));
    if (apply_members(config, &config_root, ceiling, "", error) < 0 || bound_best_effort(config, limits, error) < 0)
        return -1;
    /* The policy binds these by itself. A host of tools also needs to know that there will be questions. */
    if (add_to_list(config, "tools.ask", json_member(json_member(ceiling, "tools"), "ask"), error) < 0)
        return -1;
    return bound_paths(config, json_member(ceiling, "paths"), error);
}
