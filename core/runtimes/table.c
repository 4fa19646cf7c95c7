/* The table of languages: the shipped rows, the config's keys that add to them, and finding a row by name. */
#include "base/ascii.h"
#include "base/error.h"
#include "base/text.h"
#include "config/config.h"
#include "runtimes/runtimes.h"

#include <regex.h>

static const char table_text[] = {
#include "conf/runtimes.inc"
    0};

static int check_pattern(cJSON *value, SandboxError *error)
{
    regex_t compiled;
    int status = regcomp(&compiled, value->valuestring, REG_EXTENDED);
    if (status == 0) {
        regfree(&compiled);
        return 0;
    }
    char cause[128];
    regerror(status, &compiled, cause, sizeof cause);
    return cordon_fail(error, CORDON_E_CONFIG, 0, "not a POSIX extended regular expression: %s", cause);
}

static int check_file(cJSON *value, SandboxError *error)
{
    if (*value->valuestring && !strchr(value->valuestring, '/'))
        return 0;
    return cordon_fail(error, CORDON_E_CONFIG, 0, "expected a file's name with no directory, such as main.lua");
}

static int check_helper(cJSON *value, SandboxError *error)
{
    if (runtime_helper(value->valuestring))
        return 0;
    return cordon_fail(error, CORDON_E_CONFIG, 0, "no built-in file is named '%.80s'", value->valuestring);
}

static const Key risk_keys[] = {
    {"pattern", KEY_TEXT, KEY_REQUIRED, .check = check_pattern}, {"message", KEY_TEXT, KEY_REQUIRED}, {0}};

static const Key capture_keys[] = {{"name", KEY_TEXT, KEY_REQUIRED},
                                   {"patterns", KEY_TEXT, KEY_LIST, .check = check_pattern},
                                   {"suffix", KEY_TEXT},
                                   {"default", KEY_TEXT},
                                   {0}};

static const Key row_keys[] = {
    {"aliases", KEY_TEXT, KEY_LIST},
    {"file", KEY_TEXT, .check = check_file},
    {"suffixes", KEY_TEXT, KEY_LIST},
    {"helpers", KEY_TEXT, KEY_LIST, .check = check_helper},
    {"prepare", KEY_TEXT, KEY_LIST},
    {"compile", KEY_TEXT, KEY_LIST},
    {"run", KEY_TEXT, KEY_LIST},
    {"check", KEY_TEXT, KEY_LIST},
    {"version", KEY_TEXT, KEY_LIST},
    {"env", KEY_TEXT, KEY_LIST},
    {"opening", KEY_TEXT},
    {"large_stack", KEY_FLAG},
    {"captures", KEY_OBJECT, KEY_LIST, capture_keys},
    {"risks", KEY_OBJECT, KEY_LIST, risk_keys},
    {0},
};

static const Key row = {.type = KEY_OBJECT, .keys = row_keys};

static int check_module(cJSON *value, SandboxError *error)
{
    const char *name = value->valuestring;
    bool is_name = *name && !strchr("./-", *name);
    for (const char *at = name; *at; at++)
        is_name &= (unsigned char)*at > ' ' && !strchr(",:", *at);
    if (is_name || text_after(name, "node:"))
        return 0;
    return cordon_fail(error, CORDON_E_CONFIG, 0, "expected the name of an installed module, not '%.80s'", name);
}

/* Gives each language its name in the table. */
static int check_preload(cJSON *modules, SandboxError *error)
{
    AUTO_JSON cJSON *table = json_parse(table_text, strlen(table_text), NULL);
    if (!table)
        return fail_memory(error);
    const cJSON *found = runtime_find(table, NULL, modules->string, error);
    if (!found)
        return -1;
    if (!json_member(found, "preloads"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "only python and javascript have modules to preload");
    char *name = strdup(found->string);
    if (!name)
        return fail_memory(error);
    free(modules->string);
    modules->string = name;
    return 0;
}

static const Key modules = {.type = KEY_TEXT, .flags = KEY_LIST | KEY_GROWS, .check = check_module};

const Key runtime_keys[] = {
    {"language", KEY_TEXT, .fallback = "\"javascript\""},
    {"runtimes", KEY_MAP, .keys = &row},
    {"warm", KEY_FLAG, .fallback = "true"},
    {"preload", KEY_MAP, .keys = &modules, .check = check_preload},
    {0},
};

/* Each member of a row from the config replaces the shipped one. */
static int add_row(cJSON *table, const cJSON *added, SandboxError *error)
{
    cJSON *into = cJSON_GetObjectItem(table, added->string);
    if (!into)
        into = cJSON_AddObjectToObject(table, added->string);
    if (!into)
        return fail_memory(error);
    /* The helpers of a warm start know only the shipped commands. */
    cJSON_DeleteItemFromObjectCaseSensitive(into, "warm");
    const cJSON *member;
    cJSON_ArrayForEach(member, added) {
        cJSON_DeleteItemFromObjectCaseSensitive(into, member->string);
        if (!cJSON_AddItemToObject(into, member->string, cJSON_Duplicate(member, true)))
            return fail_memory(error);
    }
    if (!json_text(into, "file") || !cJSON_GetArraySize(json_member(into, "run")))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "runtimes.%s: a new language needs \"file\" and \"run\"",
                           added->string);
    return 0;
}

cJSON *runtime_table(const SandboxConfig *config, SandboxError *error)
{
    AUTO_JSON cJSON *table = json_parse(table_text, strlen(table_text), NULL);
    if (!table) {
        fail_memory(error);
        return NULL;
    }
    const cJSON *added;
    cJSON_ArrayForEach(added, config_value(config, "runtimes"))
        if (add_row(table, added, error) < 0)
            return NULL;
    return TAKE(table);
}

const cJSON *runtime_find(const cJSON *table, const SandboxConfig *config, const char *language, SandboxError *error)
{
    if (!language)
        language = cordon_config_text(config, "language");
    if (!language)
        language = "javascript";
    const cJSON *found = cJSON_GetObjectItem(table, language);
    if (found)
        return found;
    AUTO_BUFFER Buffer all = {0};
    Suggestion suggestion = {.word = language};
    const cJSON *each, *alias;
    cJSON_ArrayForEach(each, table) {
        cJSON_ArrayForEach(alias, json_member(each, "aliases"))
            if (ascii_compare(alias->valuestring, language) == 0)
                return each;
        suggestion_offer(&suggestion, each->string);
        buffer_join(&all, ", ", each->string);
    }
    if (suggestion.best)
        cordon_fail(error, CORDON_E_INVALID, 0, "unknown language '%s'; did you mean '%s'?", language, suggestion.best);
    else
        cordon_fail(error, CORDON_E_INVALID, 0, "unknown language '%.80s'; pick one of %s, or add it under `runtimes`",
                    language, buffer_text(&all));
    return NULL;
}

bool runtime_has_compiler(const cJSON *language)
{
    return cJSON_GetArraySize(json_member(language, "compile")) > 0;
}

/* The suffix starts with its dot. */
static bool has_suffix(const cJSON *language, const char *suffix)
{
    const char *own = strrchr(json_text(language, "file"), '.');
    if (own && ascii_compare(own, suffix) == 0)
        return true;
    const cJSON *other;
    cJSON_ArrayForEach(other, json_member(language, "suffixes"))
        if (ascii_compare(other->valuestring, suffix) == 0)
            return true;
    return false;
}

int cordon_file_language(const SandboxConfig *config, const char *path, char **language, SandboxError *error)
{
    *language = NULL;
    const char *suffix = strrchr(path, '.');
    if (!suffix || strchr(suffix, '/'))
        return 0;
    AUTO_JSON cJSON *table = runtime_table(config, error);
    if (!table)
        return -1;
    const cJSON *found = table->child;
    while (found && !has_suffix(found, suffix))
        found = found->next;
    if (!found)
        return 0;
    *language = strdup(found->string);
    if (!*language)
        return fail_memory(error);
    return 0;
}
