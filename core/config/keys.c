/* The config's top level, and the keys of the sandbox itself. */
#include "base/ascii.h"
#include "base/error.h"
#include "base/text.h"
#include "config/config.h"

#include <sys/stat.h>

#define LOWER "abcdefghijklmnopqrstuvwxyz"

enum { LONGEST_PLUGIN_NAME = 63, LONGEST_USER_NAME = 32, LEAST_MEMORY = 4 << 20 };
enum { LEAST_MILLICPUS = 10, MOST_MILLICPUS = 65536 * 1000 };

bool config_is_plugin_name(const char *name)
{
    return *name && strlen(name) <= LONGEST_PLUGIN_NAME && !name[strspn(name, LOWER "0123456789-")];
}

static int lower_plugin_name(char *name, SandboxError *error)
{
    for (char *c = name; *c; c++)
        *c = ascii_lower(*c);
    if (config_is_plugin_name(name))
        return 0;
    return cordon_fail(error, CORDON_E_CONFIG, 0,
                       "'%s' is neither a plugin's name (letters, digits and -) nor the absolute path of one", name);
}

static int check_plugin(cJSON *value, SandboxError *error)
{
    if (*value->valuestring == '/')
        return 0;
    return lower_plugin_name(value->valuestring, error);
}

static int check_plugin_options(cJSON *value, SandboxError *error)
{
    if (!cJSON_IsObject(value))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "expected an object with this plugin's options");
    return lower_plugin_name(value->string, error);
}

/* The name goes into /etc/passwd and a path. */
static int check_user(cJSON *value, SandboxError *error)
{
    const char *name = value->valuestring;
    if (strspn(name, LOWER "_") && !name[strspn(name, LOWER "0123456789_-")] && strlen(name) <= LONGEST_USER_NAME)
        return 0;
    return cordon_fail(error, CORDON_E_CONFIG, 0,
                       "'%s' is not a user name: use up to 32 small letters, digits, _ and -, and start with a letter",
                       name);
}

static int check_variable(cJSON *value, SandboxError *error)
{
    if (!*value->string || strchr(value->string, '='))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "a variable needs a name, with no = in it");
    if (!json_member(value, "value") == !json_member(value, "env"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "give either the value, or {\"env\": NAME} to pass yours in");
    return 0;
}

static int check_cpus(cJSON *value, SandboxError *error)
{
    int64_t thousandths = schema_amount(KEY_THOUSANDTHS, value);
    if (thousandths && (thousandths < LEAST_MILLICPUS || thousandths > MOST_MILLICPUS))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "expected from 0.01 to 65536 processors, or 0 for no limit");
    return 0;
}

static int check_memory(cJSON *value, SandboxError *error)
{
    int64_t bytes = schema_amount(KEY_MEBIBYTES, value);
    if (bytes && bytes < LEAST_MEMORY)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "no program starts in less than 4M; 0 is no limit");
    return 0;
}

static int check_stack(cJSON *value, SandboxError *error)
{
    enum { LEAST_STACK = 128 << 10 };
    int64_t bytes = schema_amount(KEY_MEBIBYTES, value);
    if (bytes && bytes < LEAST_STACK)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "programs need a stack of at least 128K; 0 is no limit");
    return 0;
}

/* In SOURCE=TARGET, where the equals sign is; or NULL. The target must look like a path, and the source exist. */
static char *find_equals(char *path)
{
    if (lstat(path, &(struct stat){0}) == 0)
        return NULL;
    for (char *equals = strchr(path, '='); equals; equals = strchr(equals + 1, '=')) {
        *equals = '\0';
        bool exists = access(path, F_OK) == 0;
        *equals = '=';
        if (exists && equals[1] && strchr("/~.", equals[1]))
            return equals;
    }
    return NULL;
}

static int check_grant(cJSON *grant, SandboxError *error)
{
    char *path = json_member(grant, "path")->valuestring;
    char *equals = NULL;
    if (cJSON_GetArraySize(grant) == 1 && strchr(path, '='))
        equals = find_equals(path);
    if (equals && !cJSON_AddStringToObject(grant, "at", equals + 1))
        return fail_memory(error);
    if (equals)
        *equals = '\0';
    AUTO_ARENA Arena arena = {0};
    const char *at = json_text(grant, "at");
    if (at && (!*at || strstr(arena_format(&arena, "/%s/", at), "/../") || (*at == '~' && at[1] && at[1] != '/')))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "expected a path such as /data or ~/data, with no '..', not '%.200s'", at);
    return 0;
}

static const char *const limit_names[] = {"memory", "pids", "cpus", "cpu_time", "disk", "timeout", NULL};

static const Key limit_keys[] = {
    {"timeout", KEY_DURATION},
    {"compile_timeout", KEY_DURATION, .fallback = "\"2m\""},
    {"memory", KEY_MEBIBYTES, .check = check_memory},
    {"compile_memory", KEY_MEBIBYTES, .check = check_memory},
    {"stack", KEY_MEBIBYTES, .check = check_stack},
    {"pids", KEY_COUNT, .fallback = "4096"},
    {"cpus", KEY_THOUSANDTHS, .fallback = "0", .check = check_cpus},
    {"cpu_time", KEY_DURATION, .fallback = "0"},
    {"disk", KEY_MEBIBYTES},
    {"output", KEY_BYTES, .fallback = "\"1M\""},
    {"contexts", KEY_COUNT, .fallback = "32"},
    {"best_effort", KEY_CHOICE, KEY_LIST, .choices = limit_names},
    {0},
};

static const Key hide_keys[] = {{"path", KEY_PATH, KEY_REQUIRED}, {"optional", KEY_FLAG}, {0}};
static const Key grant_keys[] = {{.type = KEY_INCLUDE, .keys = hide_keys}, {"at", KEY_TEXT}, {0}};

static const Key path_keys[] = {
    {"read", KEY_OBJECT, KEY_LIST, grant_keys, "path", .check = check_grant},
    {"write", KEY_OBJECT, KEY_LIST, grant_keys, "path", .check = check_grant},
    {"hide", KEY_OBJECT, KEY_LIST | KEY_GROWS, hide_keys, "path"},
    {0},
};

static const Key variable_keys[] = {{"value", KEY_TEXT}, {"env", KEY_TEXT}, {"optional", KEY_FLAG}, {0}};
static const Key variable = {.type = KEY_OBJECT, .keys = variable_keys, .shorthand = "value"};
static const Key plugin_options = {.type = KEY_ANY};

static const char *const dry_ways[] = {"off", "on", "copy", "overlay", NULL};

static const Key top_keys[] = {
    {"$schema", KEY_TEXT},
    {"profile", KEY_TEXT, .check = config_check_name},
    {"backend", KEY_TEXT, KEY_LIST | KEY_REPLACES, .fallback = "[\"auto\"]", .check = check_plugin},
    {"backends", KEY_MAP, .keys = &plugin_options, .check = check_plugin_options},
    {"wrappers", KEY_TEXT, KEY_LIST, .check = check_plugin},
    {"plugins", KEY_MAP, .keys = &plugin_options, .check = check_plugin_options},
    {"plugin_dirs", KEY_PATH, KEY_LIST},
    {"own_kernel", KEY_FLAG, .fallback = "false"},
    {"unconfined", KEY_FLAG, .fallback = "false"},
    {"reachable", KEY_FLAG, .fallback = "true"},
    {"limits", KEY_OBJECT, .keys = limit_keys},
    {"env", KEY_MAP, .keys = &variable, .check = check_variable},
    {"env_file", KEY_PATH, KEY_LIST},
    {"paths", KEY_OBJECT, .keys = path_keys},
    {"workspace", KEY_PATH},
    {"dry_run", KEY_CHOICE, .choices = dry_ways, .fallback = "\"off\""},
    {"review", KEY_FLAG, .fallback = "false"},
    {"image", KEY_TEXT},
    {"toolchains", KEY_PATH, KEY_LIST},
    {"run_as", KEY_TEXT, .fallback = "\"user\"", .check = check_user},
    {.type = KEY_INCLUDE, .keys = network_keys},
    {.type = KEY_INCLUDE, .keys = feature_keys},
    {0},
};

const Key config_root = {.type = KEY_OBJECT, .keys = top_keys};
