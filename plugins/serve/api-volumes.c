/* Volumes: directories on the server, which a tenant's sandboxes mount. A record has a "token" for its files. */
#include "base/error.h"
#include "base/text.h"
#include "base/tree.h"
#include "serve/http.h"
#include "serve/state.h"

enum { MOST_MOUNTS = 32 };

int volumes_mount(Tenant *tenant, const cJSON *mounts, SandboxConfig *config, SandboxError *error)
{
    if (!cJSON_IsArray(mounts) || cJSON_GetArraySize(mounts) > MOST_MOUNTS)
        return cordon_fail(error, CORDON_E_INVALID, 0, "`volumeMounts` is a list of at most %d", MOST_MOUNTS);
    AUTO_ARENA Arena arena = {0};
    HOLD(&tenant->catalog_lock);
    const cJSON *mount;
    cJSON_ArrayForEach(mount, mounts) {
        const char *name = json_text(mount, "name");
        const char *at = json_text(mount, "path");
        if (!name || !at)
            return cordon_fail(error, CORDON_E_INVALID, 0, "each of `volumeMounts` needs a `name` and a `path`");
        const cJSON *record = catalog_find(tenant, KIND_VOLUME, name);
        if (!record)
            return cordon_fail(error, CORDON_E_NOT_FOUND, 0, "volume '%.200s' not found", name);
        const char *path = volume_path(&arena, tenant, json_text(record, "id"), error);
        if (!path || arena_check(&arena, error) < 0 || cordon_config_add_volume(config, path, at, error) < 0)
            return -1;
    }
    return 0;
}

int volumes_check_token(Call *call)
{
    const char *rest = text_after(call->path, "/volumecontent/");
    const char *id = arena_bytes(&call->arena, rest, strcspn(rest, "/"));
    for (size_t i = 0; i < call->server->tenants.count; i++) {
        Tenant *tenant = &call->server->tenants.items[i];
        HOLD(&tenant->catalog_lock);
        const char *token = json_text(catalog_find(tenant, KIND_VOLUME, id), "token");
        if (token && secret_equal(call_bearer(call), token)) {
            call->tenant = tenant;
            return 0;
        }
    }
    return refuse(call, 401, "the volume's token is missing or wrong, or the volume is gone");
}

static void put_names(JsonWriter *json, const cJSON *record)
{
    json_put_text(json, "volumeID", json_text(record, "id"));
    json_put_text(json, "name", json_text(record, "name"));
}

static bool put_volume(Call *call, JsonWriter *json, const cJSON *record)
{
    json_begin(json, NULL, '{');
    put_names(json, record);
    json_put_text(json, "token", json_text(record, "token"));
    /* Without it, a client that lacks E2B_VOLUME_API_URL would send the token and its files to E2B's service. */
    json_put_text(json, "domain", call->server->domain);
    json_end(json, '}');
    return true;
}

static int create(Call *call)
{
    SandboxError error;
    const char *name = json_text(call->json, "name");
    char token[BOX_TOKEN_SIZE];
    if (!is_plain_name(name))
        return refuse(call, 400, "a volume's `name` has up to 128 letters, digits, dots, dashes and underscores");
    HOLD(&call->tenant->catalog_lock);
    if (catalog_find(call->tenant, KIND_VOLUME, name))
        return refuse(call, 409, "there is a volume '%s' already", name);
    AUTO_JSON cJSON *record = catalog_new(call->tenant, KIND_VOLUME, name, &error);
    if (!record || random_text(token, sizeof token, HEX, &error) < 0)
        return refuse_error(call, &error);
    if (!json_set_text(record, "token", token))
        return -1;
    const char *id = json_text(record, "id");
    if (volume_make(call->tenant, id, &error) == 0 && catalog_put(call->tenant, KIND_VOLUME, record, &error) == 0)
        return reply_record(call, 201, record, put_volume);
    const char *discarded = volume_discard(&call->arena, call->tenant, id, NULL);
    if (discarded)
        tree_remove(AT_FDCWD, discarded);
    return refuse_error(call, &error);
}

static int list(Call *call)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record;
    cJSON_ArrayForEach(record, call->tenant->catalog[KIND_VOLUME]) {
        json_begin(&json, NULL, '{');
        put_names(&json, record);
        json_end(&json, '}');
    }
    json_end(&json, ']');
    return reply_json(call, 200, &json);
}

static int get(Call *call)
{
    return reply_named_record(call, KIND_VOLUME, put_volume);
}

static bool mounts(Box *box, const cJSON *record)
{
    HOLD(&box->lock);
    const cJSON *mount;
    cJSON_ArrayForEach(mount, json_member(box->request, "volumeMounts"))
        if (catalog_find(box->tenant, KIND_VOLUME, json_text(mount, "name")) == record)
            return true;
    return false;
}

static int unlist(Call *call, const char **discarded)
{
    SandboxError error;
    AUTO(boxes_release) Boxes boxes = {0};
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record = call_find_record(call, KIND_VOLUME);
    if (!record || !boxes_gather(call->server, call->tenant, &boxes))
        return -1;
    /* A paused one could never be opened again. */
    for (size_t i = 0; i < boxes.count; i++)
        if (mounts(boxes.items[i], record))
            return refuse(call, 409, "the sandbox '%s' has this volume; kill it first", boxes.items[i]->id);
    *discarded = volume_discard(&call->arena, call->tenant, json_text(record, "id"), &error);
    if (!*discarded || catalog_remove(call->tenant, KIND_VOLUME, record, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

/* The files go outside the catalog's lock, which other tenants' calls also take to find a token's owner. */
static int destroy(Call *call)
{
    const char *discarded = NULL;
    if (unlist(call, &discarded) < 0)
        return -1;
    tree_remove(AT_FDCWD, discarded);
    return reply_empty(call, 204);
}

const Route volume_routes[] = {
    {"POST", "/volumes", create},
    {"GET", "/volumes", list},
    {"GET", "/volumes/*", get},
    {"DELETE", "/volumes/*", destroy},
    {0},
};
