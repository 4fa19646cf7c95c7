/* The templates that clients have made: their list, names and tags. */
#include "base/text.h"
#include "serve/recipes.h"
#include "serve/state.h"

static int refuse_unknown(Call *call, const char *name)
{
    return refuse(call, 404, "template '%s' not found", name);
}

/* Under the catalog's lock. One whose builds have all failed does not count. */
static const cJSON *find(const Call *call, const char *name)
{
    const cJSON *record = catalog_find(call->tenant, KIND_TEMPLATE, name);
    return cJSON_GetArraySize(json_member(record, "builds")) ? record : NULL;
}

static int list(Call *call)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record;
    cJSON_ArrayForEach(record, call->tenant->catalog[KIND_TEMPLATE]) {
        const char *const names[] = {json_text(record, "name"), NULL};
        const cJSON *builds = json_member(record, "builds");
        if (!cJSON_GetArraySize(builds))
            continue;
        const cJSON *newest = cJSON_GetArrayItem(builds, cJSON_GetArraySize(builds) - 1);
        json_begin(&json, NULL, '{');
        json_put_text(&json, "templateID", json_text(record, "id"));
        json_put_text(&json, "buildID", newest->string);
        json_put_text(&json, "buildStatus", "ready");
        json_put_texts(&json, "names", names);
        json_put_texts(&json, "aliases", names);
        json_put_bool(&json, "public", false);
        json_put_time(&json, "createdAt", json_number(record, "created"));
        json_put_time(&json, "updatedAt", json_number(newest, "created"));
        json_end(&json, '}');
    }
    json_end(&json, ']');
    return reply_json(call, 200, &json);
}

static int look_up(Call *call)
{
    Reference reference = reference_parse(&call->arena, call->item);
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record = find(call, reference.name);
    if (strchr(call->item, ':') && !recipe_build_of(record, reference.tag))
        record = NULL;
    if (!record && !template_named(call->tenant, call->item))
        return refuse_unknown(call, call->item);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "templateID", record ? json_text(record, "id") : call->item);
    json_put_bool(&json, "public", false);
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

static int list_tags(Call *call)
{
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record = find(call, call->item);
    if (!record)
        return refuse_unknown(call, call->item);
    JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    const cJSON *tag;
    cJSON_ArrayForEach(tag, json_member(record, "tags")) {
        const cJSON *recipe = json_member(json_member(record, "builds"), tag->valuestring);
        json_begin(&json, NULL, '{');
        json_put_text(&json, "tag", tag->string);
        json_put_text(&json, "buildID", tag->valuestring);
        json_put_time(&json, "createdAt", json_number(recipe, "created"));
        json_end(&json, '}');
    }
    json_end(&json, ']');
    return reply_json(call, 200, &json);
}

/* Under the catalog's lock: gives the call's tags to that build, or with NULL takes them away. */
static int move_tags(Call *call, const cJSON *record, const char *build)
{
    SandboxError error;
    Strings tags = json_strings(&call->arena, json_member(call->json, "tags"));
    AUTO_JSON cJSON *changed = cJSON_Duplicate(record, true);
    if (!tags.count || tags.count > MOST_TAGS)
        return refuse(call, 400, "`tags` is a list of 1 to %d strings", MOST_TAGS);
    EACH_STRING(tag, tags.items) {
        if (!is_plain_name(*tag))
            return refuse(call, 400, "a tag has up to 128 letters, digits, dots, dashes and underscores");
        if (!json_set_text(json_member(changed, "tags"), *tag, build))
            return -1;
    }
    if (recipe_store(call->tenant, changed, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

static int assign_tags(Call *call)
{
    const char *target = json_text(call->json, "target");
    if (!target)
        return refuse(call, 400, "`target` names a template, as NAME or NAME:TAG");
    Reference reference = reference_parse(&call->arena, target);
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record = find(call, reference.name);
    const char *build = recipe_build_of(record, reference.tag);
    if (!build)
        return refuse_unknown(call, target);
    build = arena_text(&call->arena, build);
    if (call->arena.failed || move_tags(call, record, build) < 0)
        return -1;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "buildID", build);
    json_put_value(&json, "tags", json_member(call->json, "tags"));
    json_end(&json, '}');
    return reply_json(call, 201, &json);
}

static int remove_tags(Call *call)
{
    const char *name = json_text(call->json, "name");
    if (!name)
        return refuse(call, 400, "`name` names a template");
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record = find(call, name);
    if (!record)
        return refuse_unknown(call, name);
    if (move_tags(call, record, NULL) < 0)
        return -1;
    return reply_empty(call, 204);
}

const Route template_routes[] = {
    {"GET", "/templates", list},
    {"GET", "/templates/aliases/*", look_up},
    {"GET", "/templates/*/tags", list_tags},
    {"POST", "/templates/tags", assign_tags},
    {"DELETE", "/templates/tags", remove_tags},
    {0},
};
