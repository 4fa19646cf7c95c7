/* The config's `plugins.serve`, and the command's own options over it. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/schema.h"
#include "base/system.h"
#include "base/text.h"
#include "serve/replicas.h"
#include "serve/state.h"

#include <fcntl.h>
#include <stdio.h>

static const Key any = {.type = KEY_ANY};
const Key tenant_keys[] = {
    {"keys", KEY_TEXT, KEY_LIST | KEY_REQUIRED},
    {"max_sandboxes", KEY_COUNT},
    {"max_memory", KEY_MEBIBYTES},
    {"max_pids", KEY_COUNT},
    {"max_stored", KEY_MEBIBYTES},
    {"images", KEY_TEXT, KEY_LIST},
    {"volumes", KEY_PATH},
    {"config", KEY_ANY},
    {"templates", KEY_MAP, .keys = &any},
    {0},
};
static const Key tenant = {.type = KEY_OBJECT, .keys = tenant_keys};
static const Key keys[] = {
    {"listen", KEY_TEXT, .fallback = "127.0.0.1:8790"},
    {"domain", KEY_TEXT},
    {"key_file", KEY_PATH},
    {"tls_cert", KEY_PATH},
    {"tls_key", KEY_PATH},
    {"state", KEY_PATH},
    {"replicas", KEY_TEXT, KEY_LIST},
    {"replica_index", KEY_COUNT},
    {"plain_http", KEY_FLAG},
    {"public_ports", KEY_FLAG},
    {"shared", KEY_FLAG},
    {"structured", KEY_FLAG},
    {"max_sandboxes", KEY_COUNT, .fallback = "1024"},
    {"max_commands", KEY_COUNT, .fallback = "256"},
    {"max_connections", KEY_COUNT, .fallback = "4096"},
    {"max_upload", KEY_MEBIBYTES, .fallback = "1G"},
    {"max_buffered", KEY_MEBIBYTES, .fallback = "1G"},
    {"max_stored", KEY_MEBIBYTES, .fallback = "32G"},
    {"max_lifetime", KEY_DURATION, .fallback = "24h"},
    {"client_timeout", KEY_DURATION, .fallback = "30s"},
    {"ready", KEY_COUNT, .fallback = "4"},
    {"images", KEY_TEXT, KEY_LIST},
    {"templates", KEY_MAP, .keys = &any},
    {"tenants", KEY_MAP, .keys = &tenant},
    {0},
};

static int put_setting(cJSON *settings, const Key *key, const char *text, const char *place, SandboxError *error)
{
    cJSON *value = schema_apply(key, &(cJSON){.type = cJSON_String, .valuestring = (char *)text}, place, NULL, error);
    if (!value)
        return -1;
    /* An option that takes a list adds to it. */
    cJSON *list = json_member(settings, key->name);
    if (cJSON_IsArray(list)) {
        cJSON_AddItemToArray(list, cJSON_DetachItemFromArray(value, 0));
        cJSON_Delete(value);
        return 0;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(settings, key->name);
    if (cJSON_AddItemToObject(settings, key->name, value))
        return 0;
    cJSON_Delete(value);
    return fail_memory(error);
}

static int apply_options(Server *server, cJSON *settings, char **arguments, SandboxError *error)
{
    for (; *arguments; arguments++) {
        if (text_equal(*arguments, "--json")) {
            server->print_json = true;
            continue;
        }
        const char *equals = strchr(*arguments, '=');
        const char *name = arena_bytes(&server->arena, *arguments, strcspn(*arguments, "="));
        if (server->arena.failed)
            return fail_memory(error);
        const Key *key = NULL;
        if (text_after(name, "--"))
            key = schema_find(keys, name + 2);
        if (!key)
            return cordon_fail(error, CORDON_E_INVALID, 0, "unexpected argument '%s'; see `cordon serve --help`", name);
        const char *value;
        if (equals)
            value = equals + 1;
        else if (key->type == KEY_FLAG && (!arguments[1] || *arguments[1] == '-'))
            value = "true";
        else
            value = *++arguments;
        if (!value || text_equal(value, "--json"))
            return cordon_fail(error, CORDON_E_INVALID, 0, "%s needs a value; see `cordon serve --help`", name);
        if (put_setting(settings, key, value, name, error) < 0)
            return -1;
    }
    for (const Key *key = keys; key->name; key++)
        if (key->fallback && !json_member(settings, key->name) &&
            put_setting(settings, key, key->fallback, key->name, error) < 0)
            return -1;
    return 0;
}

static int read_amounts(Server *server, const cJSON *settings, SandboxError *error)
{
    const struct {
        const char *name;
        int64_t *amount, most;
        bool may_be_zero;
    } amounts[] = {{"max_sandboxes", &server->max_sandboxes, 1 << 20},
                   {"max_commands", &server->max_commands, 1 << 20},
                   {"max_connections", &server->max_connections, 1 << 20},
                   {"max_upload", &server->max_upload, INT64_C(1) << 46},
                   {"max_buffered", &server->max_buffered, INT64_C(1) << 46},
                   {"max_stored", &server->max_stored, INT64_C(1) << 52},
                   {"max_lifetime", &server->max_lifetime_ms, INT64_C(1) << 42},
                   {"client_timeout", &server->client_timeout_ms, 86400000},
                   {"ready", &server->ready, 1024, true}};
    for (size_t i = 0; i < COUNT(amounts); i++) {
        const char *name = amounts[i].name;
        *amounts[i].amount = schema_amount(schema_find(keys, name)->type, json_member(settings, name));
        int64_t least = amounts[i].may_be_zero ? 0 : 1;
        if (*amounts[i].amount < least || *amounts[i].amount > amounts[i].most)
            return cordon_fail(error, CORDON_E_CONFIG, 0, "plugins.serve.%s: %s", name,
                               *amounts[i].amount <= 0 ? "expected an amount above 0" : "this is too large");
    }
    return 0;
}

/* The file is hidden from every sandbox, should a grant cover it. */
static int read_secret(Server *server, SandboxConfig *config, const cJSON *settings, const char *name,
                       const char **text, SandboxError *error)
{
    AUTO_BUFFER Buffer content = {0};
    const char *path = json_text(settings, name);
    if (!path)
        return 0;
    if (io_read_file(AT_FDCWD, path, &content, 1 << 20) < 0)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "%s: read '%s'", name, path);
    *text = arena_text(&server->arena, text_skip_bom(buffer_text(&content)));
    if (text_equal(name, "tls_cert"))
        return cordon_config_guard(config, path, error);
    return cordon_config_set(config, "paths.hide", path, "cordon serve", error);
}

/* NULL after failing. Some of E2B's clients check for this shape. */
static const char *make_key(Arena *arena, SandboxError *error)
{
    char digits[41];
    if (random_text(digits, sizeof digits, HEX, error) < 0)
        return NULL;
    const char *key = arena_format(arena, "e2b_%s", digits);
    return arena_check(arena, error) < 0 ? NULL : key;
}

int settings_print_new_key(bool as_json, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    char hash[KEY_HASH_SIZE];
    const char *key = make_key(&arena, error);
    if (!key)
        return -1;
    if (key_hash(key, hash) < 0)
        return cordon_fail(error, CORDON_E_SETUP, 0, "hash the key");
    if (as_json)
        printf("{\"key\":\"%s\",\"hash\":\"%s\"}\n", key, hash);
    else
        printf("For the tenant:  %s\nFor its `keys`:  %s\n", key, hash);
    return 0;
}

static int read_key(Server *server, const char *from_file, SandboxError *error)
{
    const char *given = from_file ? from_file : system_variable("CORDON_API_KEY");
    if (given) {
        Strings words = strings_split(&server->arena, given, " \t\r\n");
        if (words.count != 1)
            return cordon_fail(error, CORDON_E_CONFIG, 0, "the API key must be one word, with no spaces in it");
        server->key = words.items[0];
        if (strlen(server->key) < SHORTEST_KEY)
            return cordon_fail(error, CORDON_E_CONFIG, 0,
                               "the API key is short enough to guess; give one of at least %d characters, as from "
                               "`openssl rand -hex 20`",
                               SHORTEST_KEY);
    } else {
        server->key = make_key(&server->arena, error);
        if (!server->key)
            return -1;
        server->key_generated = true;
    }
    unsetenv("CORDON_API_KEY");
    return 0;
}

static cJSON *read_config(Arena *arena, const SandboxConfig *config, SandboxError *error)
{
    AUTO_FREE char *text = cordon_config_get(config, "plugins.serve");
    AUTO_FREE char *described = cordon_config_describe(config);
    if (!text || !described) {
        fail_memory(error);
        return NULL;
    }
    AUTO_JSON cJSON *all = json_parse(described, strlen(described), error);
    if (!all)
        return NULL;
    /* Relative paths start beside the file that gave the settings. */
    const char *origin = json_text(json_member(all, "sources"), "plugins.serve");
    const char *directory = NULL;
    if (origin && *origin == '/')
        directory = path_parent(arena, origin);
    return schema_options(keys, text_equal(text, "null") ? "{}" : text, "plugins.serve", directory, error);
}

int settings_read(Server *server, SandboxConfig *config, char **arguments, SandboxError *error)
{
    Arena *arena = &server->arena;
    const char *key = NULL;
    AUTO_JSON cJSON *settings = read_config(arena, config, error);
    if (!settings || apply_options(server, settings, arguments, error) < 0 ||
        read_amounts(server, settings, error) < 0 ||
        read_secret(server, config, settings, "key_file", &key, error) < 0 ||
        read_secret(server, config, settings, "tls_cert", &server->certificate, error) < 0 ||
        read_secret(server, config, settings, "tls_key", &server->private_key, error) < 0 ||
        read_key(server, key, error) < 0)
        return -1;
    if (!server->certificate != !server->private_key)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "TLS takes both --tls-cert and --tls-key");
    const char *domain = json_text(settings, "domain");
    server->listen = arena_text(arena, json_text(settings, "listen"));
    if (domain)
        server->domain = arena_text(arena, domain);
    server->structured = cJSON_IsTrue(json_member(settings, "structured"));
    server->plain_http = cJSON_IsTrue(json_member(settings, "plain_http"));
    server->shared = cJSON_IsTrue(json_member(settings, "shared"));
    server->public_ports = !cJSON_IsFalse(json_member(settings, "public_ports"));
    if (replicas_read(server, settings, error) < 0 ||
        state_open(server, config, json_text(settings, "state"), error) < 0)
        return -1;
    return tenants_read(server, config, settings, error);
}

void settings_free(Server *server)
{
    tenants_free(server);
    state_close(server);
    arena_free(&server->arena);
}
