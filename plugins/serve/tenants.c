/* Who may use the server, and with which templates. */
#include "base/error.h"
#include "base/text.h"
#include "serve/build.h"
#include "serve/state.h"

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

static int add_template(Tenant *tenant, const SandboxConfig *base, const char *name, const cJSON *layer,
                        SandboxError *error)
{
    Arena *arena = &tenant->server->arena;
    SandboxConfig *config = cordon_config_clone(base);
    LIST_ADD(arena, &tenant->templates, (Template){arena_text(arena, name), .given = config});
    if (!config || arena->failed)
        return fail_memory(error);
    return add_layer(config, layer, arena_format(arena, "plugins.serve.templates.%s", name), error);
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

int tenants_read(Server *server, const SandboxConfig *config, const cJSON *settings, SandboxError *error)
{
    Arena *arena = &server->arena;
    Strings images = json_strings(arena, json_member(settings, "images"));
    LIST_ADD(&server->arena, &server->tenants,
             (Tenant){server, "", .max_stored = server->max_stored, .images = strings_copy(arena, images.items),
                      .build_lock = PTHREAD_MUTEX_INITIALIZER, .catalog_lock = PTHREAD_MUTEX_INITIALIZER});
    if (arena_check(&server->arena, error) < 0)
        return -1;
    return add_templates(server->tenants.items, config, json_member(settings, "templates"), error);
}

void tenants_free(Server *server)
{
    for (size_t i = 0; i < server->tenants.count; i++) {
        Tenant *tenant = &server->tenants.items[i];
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
