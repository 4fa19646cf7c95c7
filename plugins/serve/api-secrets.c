/* A tenant's secrets, which header rules name as ${e2b.secrets.NAME}. A record has "value", "version", "updated" and
 * "metadata". No call gives a value back. */
#include "base/io.h"
#include "base/text.h"
#include "serve/http.h"
#include "serve/state.h"

enum { LONGEST_NAME = 128, MOST_LABELS = 32, LONGEST_LABEL = 256 };

static bool put_secret(Call *call, JsonWriter *json, const cJSON *record)
{
    (void)call;
    json_begin(json, NULL, '{');
    json_put_text(json, "secretID", json_text(record, "id"));
    json_put_text(json, "name", json_text(record, "name"));
    json_put_integer(json, "currentVersion", json_number(record, "version"));
    if (json_member(record, "metadata"))
        json_put_value(json, "metadata", json_member(record, "metadata"));
    json_put_time(json, "createdAt", json_number(record, "created"));
    json_put_time(json, "updatedAt", json_number(record, "updated"));
    json_end(json, '}');
    return true;
}

static bool are_labels(const cJSON *metadata)
{
    const cJSON *label;
    cJSON_ArrayForEach(label, metadata)
        if (!label->string || !cJSON_IsString(label) || strlen(label->string) > LONGEST_LABEL ||
            strlen(label->valuestring) > LONGEST_LABEL)
            return false;
    return cJSON_IsObject(metadata) && cJSON_GetArraySize(metadata) <= MOST_LABELS;
}

/* Under the catalog's lock: stores the record's next version, from the call's body. */
static int store(Call *call, unsigned status, cJSON *record)
{
    SandboxError error;
    const char *value = json_text(call->json, "value");
    const cJSON *metadata = json_member(call->json, "metadata");
    bool has_metadata = metadata && !cJSON_IsNull(metadata);
    if (!value || !*value || strlen(value) > LONGEST_SECRET || !is_one_line(value))
        return refuse(call, 400, "a secret goes into headers, so its `value` is one line of 1 to %d bytes",
                      LONGEST_SECRET);
    if (has_metadata && !are_labels(metadata))
        return refuse(call, 400, "`metadata` is an object of at most %d strings, each of at most %d bytes", MOST_LABELS,
                      LONGEST_LABEL);
    if (!json_set_text(record, "value", value) || !json_set_number(record, "updated", clock_wall_ms()) ||
        !json_set_number(record, "version", json_number(record, "version") + 1) ||
        (has_metadata && !json_set_copy(record, "metadata", metadata)))
        return -1;
    if (catalog_put(call->tenant, KIND_SECRET, record, &error) < 0)
        return refuse_error(call, &error);
    return reply_record(call, status, record, put_secret);
}

static int create(Call *call)
{
    SandboxError error;
    const char *name = json_text(call->json, "name");
    if (!name || !*name || strlen(name) > LONGEST_NAME || strpbrk(name, "{}/") || !is_one_line(name))
        return refuse(call, 400, "a secret's `name` has 1 to %d bytes, and no brace or slash", LONGEST_NAME);
    HOLD(&call->tenant->catalog_lock);
    if (catalog_find(call->tenant, KIND_SECRET, name))
        return refuse(call, 409, "there is a secret '%s' already", name);
    AUTO_JSON cJSON *record = catalog_new(call->tenant, KIND_SECRET, name, &error);
    if (!record)
        return refuse_error(call, &error);
    return store(call, 201, record);
}

static int get(Call *call)
{
    return reply_named_record(call, KIND_SECRET, put_secret);
}

static int update(Call *call)
{
    HOLD(&call->tenant->catalog_lock);
    AUTO_JSON cJSON *record = cJSON_Duplicate(call_find_record(call, KIND_SECRET), true);
    if (!record)
        return -1;
    return store(call, 200, record);
}

static int destroy(Call *call)
{
    SandboxError error;
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record = call_find_record(call, KIND_SECRET);
    if (!record)
        return -1;
    if (catalog_remove(call->tenant, KIND_SECRET, record, &error) < 0)
        return refuse_error(call, &error);
    return reply_empty(call, 204);
}

/* Open sandboxes follow a change before it is acknowledged. */
static int change(Call *call)
{
    int status;
    if (!call->item)
        status = create(call);
    else if (text_equal(call->method, "DELETE"))
        status = destroy(call);
    else
        status = update(call);
    if (status == 0)
        network_refresh_all(call->tenant);
    return status;
}

static int list(Call *call)
{
    return reply_record_page(call, KIND_SECRET, put_secret);
}

const Route secret_routes[] = {
    {"GET", "/secrets", list},      {"POST", "/secrets", change},     {"GET", "/secrets/*", get},
    {"POST", "/secrets/*", change}, {"DELETE", "/secrets/*", change}, {0},
};
