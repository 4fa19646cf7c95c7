/* Who may use the server: each tenant's keys, templates and part of the machine. The operator is the first tenant. */
#include "base/error.h"
#include "base/io.h"
#include "base/schema.h"
#include "base/text.h"
#include "common/setting.h"
#include "process/memory.h"
#include "serve/build.h"
#include "serve/replicas.h"
#include "serve/state.h"

#include <gnutls/crypto.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#define HASH_PREFIX "sha256:"

enum { DIGEST_SIZE = 32, DEFAULT_PIDS = 512, LEAST_BUFFERED = 128 << 20, LEAST_CONNECTIONS = 16 };

int key_hash(const char *key, char hash[static KEY_HASH_SIZE])
{
    unsigned char digest[DIGEST_SIZE];
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, key, strlen(key), digest) < 0)
        return -1;
    int size = snprintf(hash, KEY_HASH_SIZE, HASH_PREFIX);
    for (size_t i = 0; i < sizeof digest; i++)
        size += snprintf(hash + size, KEY_HASH_SIZE - (size_t)size, "%02x", digest[i]);
    return 0;
}

static Tenant *tenant_of_hash(const Server *server, const char *hash)
{
    for (size_t i = 0; i < server->tenants.count; i++)
        EACH_STRING(known, server->tenants.items[i].key_hashes.items)
            if (secret_equal(hash, *known))
                return &server->tenants.items[i];
    return NULL;
}

Tenant *tenant_of_key(const Server *server, const char *key)
{
    char hash[KEY_HASH_SIZE];
    if (secret_equal(key, server->key))
        return server->tenants.items;
    if (!key || strlen(key) < SHORTEST_KEY || !has_tenants(server) || key_hash(key, hash) < 0)
        return NULL;
    return tenant_of_hash(server, hash);
}

Tenant *tenant_named(const Server *server, const char *name)
{
    for (size_t i = 0; i < server->tenants.count; i++)
        if (text_equal(server->tenants.items[i].name, name))
            return &server->tenants.items[i];
    return NULL;
}

const Template *template_named(const Tenant *tenant, const char *name)
{
    for (size_t i = 0; i < tenant->templates.count; i++)
        if (text_equal(tenant->templates.items[i].name, name))
            return &tenant->templates.items[i];
    return NULL;
}

static int add_layer(SandboxConfig *config, const cJSON *layer, const char *origin, SandboxError *error)
{
    if (!layer)
        return 0;
    JsonWriter json = {0};
    json_put_value(&json, NULL, layer);
    AUTO_FREE char *text = json_finish(&json);
    if (!text)
        return fail_memory(error);
    return cordon_config_add_json(config, text, origin, error);
}

/* Where its settings are, for messages. */
static const char *place_of(const Tenant *tenant)
{
    if (is_operator(tenant))
        return "plugins.serve";
    return arena_format(&tenant->server->arena, "plugins.serve.tenants.%s", tenant->name);
}

static int set_default(SandboxConfig *config, const char *key, int64_t amount, SandboxError *error)
{
    char text[24];
    AUTO_JSON cJSON *given = setting_read(config, key);
    if (!given)
        return fail_memory(error);
    if (!cJSON_IsNull(given))
        return 0;
    snprintf(text, sizeof text, "%" PRId64, amount);
    return cordon_config_set(config, key, text, "cordon serve", error);
}

/* Each tenant's sandboxes together get an equal part of the processors, when all are wanted. That takes a cgroup for
 * each sandbox, which only a limit brings about. */
static int keep_apart(const Tenant *tenant, SandboxConfig *config, SandboxError *error)
{
    static const char *const keys[] = {"backends.namespace.share", "backends.bwrap.share", "caches.tenant", NULL};
    const char *name = arena_format(&tenant->server->arena, "serve-%s", tenant->name);
    EACH_STRING(key, keys)
        if (cordon_config_set(config, *key, name, "cordon serve", error) < 0)
            return -1;
    if (cordon_config_apply_ceiling(config, error) < 0 || set_default(config, "limits.pids", DEFAULT_PIDS, error) < 0)
        return -1;
    return set_default(config, "limits.cpus", sysconf(_SC_NPROCESSORS_ONLN), error);
}

static int add_template(Tenant *tenant, const SandboxConfig *base, const char *name, const cJSON *layer,
                        SandboxError *error)
{
    Arena *arena = &tenant->server->arena;
    SandboxConfig *config = cordon_config_clone(base);
    LIST_ADD(arena, &tenant->templates, (Template){arena_text(arena, name), .given = config});
    if (!config || arena->failed)
        return fail_memory(error);
    if (text_equal(name, "code-interpreter-v1") &&
        cordon_config_add_json(config, "{\"env\": {\"CORDON_SHOW_SAVED_IMAGES\": \"1\"}}", "cordon serve", error) < 0)
        return -1;
    if (add_layer(config, layer, arena_format(arena, "%s.templates.%s", place_of(tenant), name), error) < 0)
        return -1;
    if (has_tenants(tenant->server))
        return keep_apart(tenant, config, error);
    return 0;
}

static int add_templates(Tenant *tenant, const SandboxConfig *config, const cJSON *given, SandboxError *error)
{
    static const char *const built_in[] = {"base", "code-interpreter-v1", NULL};
    EACH_STRING(name, built_in)
        if (add_template(tenant, config, *name, json_member(given, *name), error) < 0)
            return -1;
    const cJSON *layer;
    cJSON_ArrayForEach(layer, given)
        if (!strings_contain(built_in, layer->string) && add_template(tenant, config, layer->string, layer, error) < 0)
            return -1;
    return 0;
}

static int read_keys(Tenant *tenant, const cJSON *settings, SandboxError *error)
{
    Server *server = tenant->server;
    char own[KEY_HASH_SIZE] = "";
    key_hash(server->key, own);
    const cJSON *key;
    cJSON_ArrayForEach(key, json_member(settings, "keys")) {
        char *hash = (char *)arena_text(&server->arena, key->valuestring);
        make_lower_case(hash);
        const char *digits = text_after(hash, HASH_PREFIX);
        if (!digits || strlen(hash) != KEY_HASH_SIZE - 1 || digits[strspn(digits, HEX)])
            return cordon_fail(error, CORDON_E_CONFIG, 0,
                               "%s.keys: expected a key's hash, and not the key; `cordon serve --new-key` makes both",
                               place_of(tenant));
        if (text_equal(hash, own) || tenant_of_hash(server, hash))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "%s.keys: one of them is given twice, or is the server's own",
                               place_of(tenant));
        strings_add(&server->arena, &tenant->key_hashes, hash);
    }
    return 0;
}

/* A tenant gets the server's policy, but none of the operator's credentials. */
static int read_tenant(Tenant *tenant, const SandboxConfig *shared, const cJSON *settings, SandboxError *error)
{
    Arena *arena = &tenant->server->arena;
    tenant->images = strings_copy(arena, json_strings(arena, json_member(settings, "images")).items);
    if (is_operator(tenant))
        return add_templates(tenant, shared, json_member(settings, "templates"), error);
    AUTO(config_scope) SandboxConfig *config = cordon_config_clone(shared);
    if (!config)
        return fail_memory(error);
    const char *origin = arena_format(arena, "%s.config", place_of(tenant));
    if (read_keys(tenant, settings, error) < 0 ||
        cordon_config_add_json(config, "{\"secrets\":[],\"ssh\":[],\"registries\":false}", "cordon serve", error) < 0 ||
        add_layer(config, json_member(settings, "config"), origin, error) < 0)
        return -1;
    return add_templates(tenant, config, json_member(settings, "templates"), error);
}

static int refuse_shared_files(const SandboxConfig *config, SandboxError *error)
{
    static const char *const keys[] = {"workspace", "paths.write", "home", "memory.path", NULL};
    EACH_STRING(key, keys) {
        AUTO_JSON cJSON *value = setting_read(config, *key);
        if (!value)
            return fail_memory(error);
        if (cJSON_GetArraySize(value) || (cJSON_IsString(value) && !text_equal(value->valuestring, "none")))
            return cordon_fail(error, CORDON_E_CONFIG, 0,
                               "every tenant would share the files of `%s`; move it into one tenant's `config`", *key);
    }
    return 0;
}

/* A quarter is left for the rest of the machine. */
static int64_t find_most_pids(void)
{
    static const char *const files[] = {"/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max", NULL};
    uint64_t most = INT32_MAX;
    EACH_STRING(file, files) {
        char text[32];
        if (io_read_setting(AT_FDCWD, *file, text, sizeof text) >= 0)
            most = MIN(most, text_number_after(text, ""));
    }
    return (int64_t)(most / 4 * 3);
}

static int64_t find_most_stored(const Server *server)
{
    struct statvfs volume;
    if (fstatvfs(server->state, &volume) < 0)
        return server->max_stored;
    return MIN(server->max_stored, (int64_t)(volume.f_blocks * volume.f_frsize));
}

/* Gives each tenant what its settings name, and the others equal parts of what is left. */
static int divide(Server *server, const cJSON *tenants, Quota quota, int64_t total, SandboxError *error)
{
    const Key *key = schema_find(tenant_keys, quota_names[quota]);
    int64_t left = total;
    int64_t others = 0;
    for (Tenant *tenant = server->tenants.items; tenant->server; tenant++) {
        const cJSON *given = json_member(json_member(tenants, tenant->name), key->name);
        tenant->most[quota] = replicas_part(server, schema_amount(key->type, given));
        if (tenant->most[quota] < 0)
            others++;
        else if (left >= 0)
            left -= tenant->most[quota];
    }
    /* The operator is always among the others, and needs no part. */
    if (left < 0 || (others > 1 && left < others)) {
        char text[24];
        if (key->type == KEY_COUNT)
            snprintf(text, sizeof text, "%" PRId64, total);
        else
            text_size(text, (uint64_t)total >> 20 << 20);
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "plugins.serve.tenants: their `%s` adds up to more than the %s that there is to share",
                           key->name, text);
    }
    for (Tenant *tenant = server->tenants.items; tenant->server; tenant++)
        if (tenant->most[quota] < 0)
            tenant->most[quota] = left / MAX(others, 1);
    return 0;
}

static int divide_machine(Server *server, const cJSON *tenants, SandboxError *error)
{
    int64_t count = (int64_t)server->tenants.count;
    if (server->max_buffered / count < LEAST_BUFFERED || server->max_connections / count < LEAST_CONNECTIONS)
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "each tenant, and the operator, needs 128M of --max-buffered and 16 of --max-connections; "
                           "raise them");
    const int64_t totals[] = {[QUOTA_SANDBOXES] = server->max_sandboxes,
                              [QUOTA_MEMORY] = (int64_t)(memory_allowed() / 8 * 7) - server->max_buffered,
                              [QUOTA_PIDS] = find_most_pids(),
                              [QUOTA_STORED] = find_most_stored(server)};
    for (int quota = 0; quota < QUOTAS; quota++)
        if (divide(server, tenants, (Quota)quota, MAX(totals[quota], 0), error) < 0)
            return -1;
    return 0;
}

static void add_tenant(Server *server, const char *name)
{
    Tenant tenant = {server, arena_text(&server->arena, name),
                     .most = {[QUOTA_SANDBOXES] = server->max_sandboxes,
                              [QUOTA_MEMORY] = INT64_MAX,
                              [QUOTA_PIDS] = INT64_MAX,
                              [QUOTA_STORED] = server->max_stored},
                     .build_lock = PTHREAD_MUTEX_INITIALIZER, .catalog_lock = PTHREAD_MUTEX_INITIALIZER};
    LIST_ADD(&server->arena, &server->tenants, tenant);
}

int tenants_read(Server *server, SandboxConfig *config, const cJSON *settings, SandboxError *error)
{
    enum { LONGEST_NAME = 48 };
    const cJSON *tenants = json_member(settings, "tenants");
    add_tenant(server, "");
    const cJSON *each;
    cJSON_ArrayForEach(each, tenants) {
        if (!is_plain_name(each->string) || strlen(each->string) > LONGEST_NAME)
            return cordon_fail(
                error, CORDON_E_CONFIG, 0,
                "plugins.serve.tenants: a name has up to %d letters, digits, dots, dashes and underscores",
                LONGEST_NAME);
        add_tenant(server, each->string);
    }
    if (arena_check(&server->arena, error) < 0)
        return -1;
    if (has_tenants(server) && (refuse_shared_files(config, error) < 0 || divide_machine(server, tenants, error) < 0))
        return -1;
    /* First, so that every tenant's config hides them all. */
    for (size_t i = 0; i < server->tenants.count; i++) {
        Tenant *tenant = &server->tenants.items[i];
        if (volumes_take_place(tenant, config, json_text(json_member(tenants, tenant->name), "volumes"), error) < 0)
            return -1;
    }
    for (size_t i = 0; i < server->tenants.count; i++) {
        Tenant *tenant = &server->tenants.items[i];
        if (read_tenant(tenant, config, is_operator(tenant) ? settings : json_member(tenants, tenant->name), error) < 0)
            return -1;
    }
    return arena_check(&server->arena, error);
}

int tenants_check_sandbox(const Sandbox *sandbox, SandboxError *error)
{
    const uint64_t needed = CORDON_ENFORCES_FILES | CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_MEMORY |
                            CORDON_ENFORCES_PIDS | CORDON_ENFORCES_CPUS | CORDON_ENFORCES_DISK |
                            CORDON_ENFORCES_PROCESS_TREE;
    const SandboxSpec *spec = cordon_spec(sandbox);
    const char *backend = cordon_backend_name(sandbox);
    uint64_t missing = needed & ~cordon_facts(sandbox)->guarantees;
    if (!text_equal(backend, "namespace") && !text_equal(backend, "bwrap"))
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "tenants need the namespace or bwrap backend, since %s cannot keep them apart", backend);
    if (spec->network == CORDON_NETWORK_ALL)
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "on the host's own network, tenants could reach each other; pass --allow-host '*' instead");
    if (!spec->memory || !spec->disk || !spec->pids || !spec->millicpus)
        return cordon_fail(error, CORDON_E_REFUSED, 0, "with tenants, no limit on memory, disk, pids or cpus may be 0");
    if (missing)
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "one tenant could starve another, since '%s' cannot be enforced here; the server needs a "
                           "cgroup of its own",
                           cordon_guarantee_name(missing & -missing));
    return 0;
}

void tenants_free(Server *server)
{
    for (size_t i = 0; i < server->tenants.count; i++) {
        Tenant *tenant = &server->tenants.items[i];
        if (tenant->tools)
            cordon_tools_close(tenant->tools);
        for (size_t j = 0; j < tenant->templates.count; j++) {
            Template *origin = &tenant->templates.items[j];
            cordon_policy_free(origin->policy);
            cordon_pool_close(origin->pool);
            cordon_config_free(origin->given);
            cordon_config_free(origin->config);
        }
        builds_expire(tenant, true);
        catalog_free(tenant);
    }
}
