/* What a tenant keeps besides sandboxes: templates, volumes and secrets. See state.h. */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "serve/box.h"
#include "serve/state.h"

enum { MOST_OF_A_KIND = 10000, HEAVIEST_MIB = 64 };

/* Puts a copy at the start of its list. */
static int insert(Tenant *tenant, Kind kind, const cJSON *record, SandboxError *error)
{
    if (!tenant->catalog[kind])
        tenant->catalog[kind] = cJSON_CreateArray();
    cJSON *copy = cJSON_Duplicate(record, true);
    if (copy && cJSON_InsertItemInArray(tenant->catalog[kind], 0, copy)) {
        tenant->catalog_weight += json_weigh(copy);
        return 0;
    }
    cJSON_Delete(copy);
    return fail_memory(error);
}

static int newest_first(const void *left, const void *right)
{
    int64_t a = json_number(*(cJSON *const *)left, "created");
    int64_t b = json_number(*(cJSON *const *)right, "created");
    return (a < b) - (a > b);
}

static int sort(cJSON *list, SandboxError *error)
{
    size_t count = (size_t)cJSON_GetArraySize(list);
    AUTO_FREE cJSON **records = calloc(count + 1, sizeof(cJSON *));
    if (!records)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++)
        records[i] = cJSON_DetachItemFromArray(list, 0);
    qsort(records, count, sizeof(cJSON *), newest_first);
    for (size_t i = 0; i < count; i++)
        cJSON_AddItemToArray(list, records[i]);
    return 0;
}

static int take_template(Tenant *tenant, const cJSON *record, SandboxError *error)
{
    /* A kill may have come between a build's files and its record. */
    state_prune_checkpoints((Stored){tenant, KIND_TEMPLATE, json_text(record, "id")}, json_member(record, "builds"));
    return insert(tenant, KIND_TEMPLATE, record, error);
}

static int take_volume(Tenant *tenant, const cJSON *record, SandboxError *error)
{
    return insert(tenant, KIND_VOLUME, record, error);
}

static int take_secret(Tenant *tenant, const cJSON *record, SandboxError *error)
{
    return insert(tenant, KIND_SECRET, record, error);
}

int catalog_load(Server *server, SandboxError *error)
{
    if (state_load(server, KIND_TEMPLATE, take_template, error) < 0 ||
        state_load(server, KIND_VOLUME, take_volume, error) < 0 ||
        state_load(server, KIND_SECRET, take_secret, error) < 0)
        return -1;
    for (size_t i = 0; i < server->tenants.count; i++)
        for (size_t kind = 0; kind < KINDS; kind++)
            if (sort(server->tenants.items[i].catalog[kind], error) < 0)
                return -1;
    return 0;
}

void catalog_free(Tenant *tenant)
{
    for (size_t kind = 0; kind < KINDS; kind++)
        cJSON_Delete(TAKE(tenant->catalog[kind]));
}

static cJSON *find_by(const Tenant *tenant, Kind kind, const char *member, const char *value)
{
    cJSON *record;
    cJSON_ArrayForEach(record, tenant->catalog[kind])
        if (text_equal(json_text(record, member), value))
            return record;
    return NULL;
}

const cJSON *catalog_find(const Tenant *tenant, Kind kind, const char *which)
{
    const cJSON *record = find_by(tenant, kind, "id", which);
    if (!record)
        record = find_by(tenant, kind, "name", which);
    return record;
}

/* It also orders the catalog and numbers its pages, so no two records share one. */
static int64_t next_creation_time(const Tenant *tenant, Kind kind)
{
    int64_t newest = json_number(cJSON_GetArrayItem(tenant->catalog[kind], 0), "created");
    int64_t now = clock_wall_ms();
    return now > newest ? now : newest + 1;
}

cJSON *catalog_new(const Tenant *tenant, Kind kind, const char *name, SandboxError *error)
{
    char id[BOX_ID_SIZE];
    if (cJSON_GetArraySize(tenant->catalog[kind]) >= MOST_OF_A_KIND) {
        (void)fail_quota(error, "there are %d of these already; remove some", MOST_OF_A_KIND);
        return NULL;
    }
    if (random_text(id, sizeof id, BOX_ID_ALPHABET, error) < 0)
        return NULL;
    AUTO_JSON cJSON *record = cJSON_CreateObject();
    if (json_set_text(record, "id", id) && json_set_text(record, "name", name) &&
        json_set_number(record, "created", next_creation_time(tenant, kind)))
        return TAKE(record);
    fail_memory(error);
    return NULL;
}

int catalog_put(Tenant *tenant, Kind kind, const cJSON *record, SandboxError *error)
{
    AUTO_JSON cJSON *copy = cJSON_Duplicate(record, true);
    if (!copy)
        return fail_memory(error);
    cJSON *old = find_by(tenant, kind, "id", json_text(copy, "id"));
    int64_t more = json_weigh(copy) - json_weigh(old);
    if (more > 0 && tenant->catalog_weight + more > HEAVIEST_MIB << 20)
        return fail_quota(
            error, "your secrets, and your templates' variables, may take %dM of the server's memory; remove some",
            HEAVIEST_MIB);
    if (state_put_record((Stored){tenant, kind, json_text(record, "id")}, copy, error) < 0)
        return -1;
    if (!old)
        return insert(tenant, kind, copy, error);
    tenant->catalog_weight += json_weigh(copy) - json_weigh(old);
    cJSON_ReplaceItemViaPointer(tenant->catalog[kind], old, TAKE(copy));
    return 0;
}

int catalog_remove(Tenant *tenant, Kind kind, const cJSON *record, SandboxError *error)
{
    if (state_remove((Stored){tenant, kind, json_text(record, "id")}, error) < 0)
        return -1;
    cJSON *listed = find_by(tenant, kind, "id", json_text(record, "id"));
    tenant->catalog_weight -= json_weigh(listed);
    cJSON_Delete(cJSON_DetachItemViaPointer(tenant->catalog[kind], listed));
    return 0;
}
