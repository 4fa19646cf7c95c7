/* Finding and storing the templates that clients make. See recipes.h. */
#include "serve/recipes.h"
#include "base/error.h"
#include "base/image-name.h"
#include "base/io.h"
#include "base/text.h"
#include "serve/state.h"

#include <stdio.h>

Reference reference_parse(Arena *arena, const char *text)
{
    const char *colon = strchr(text, ':');
    if (!colon)
        return (Reference){text, DEFAULT_TAG};
    return (Reference){arena_bytes(arena, text, (size_t)(colon - text)), colon + 1};
}

int reference_check(const Tenant *tenant, Reference reference, SandboxError *error)
{
    if (!is_plain_name(reference.name) || !is_plain_name(reference.tag))
        return cordon_fail(error, CORDON_E_INVALID, 0,
                           "a template's name and tag may each have up to 128 letters, digits, dots, dashes and "
                           "underscores");
    if (template_named(tenant, reference.name))
        return cordon_fail(error, CORDON_E_INVALID, 0, "'%s' is one of the server's own templates; pick another name",
                           reference.name);
    return 0;
}

const char *recipe_build_of(const cJSON *record, const char *tag)
{
    const char *tagged = json_text(json_member(record, "tags"), tag);
    const cJSON *build = json_member(json_member(record, "builds"), tagged ? tagged : tag);
    return build ? build->string : NULL;
}

static int fail_unknown(const Tenant *tenant, const char *reference, SandboxError *error)
{
    AUTO_BUFFER Buffer known = {0};
    for (size_t i = 0; i < tenant->templates.count; i++)
        buffer_join(&known, ", ", tenant->templates.items[i].name);
    if (!reference)
        return cordon_fail(error, CORDON_E_INVALID, 0, "`templateID` is required; this server has %s",
                           buffer_text(&known));
    return cordon_fail(error, CORDON_E_NOT_FOUND, 0,
                       "template '%.300s' not found; this server has %s, and those that you have saved or built",
                       reference, buffer_text(&known));
}

int start_find(Tenant *tenant, const char *reference, Start *start, SandboxError *error)
{
    start->origin = template_named(tenant, reference);
    if (start->origin)
        return 0;
    if (!reference)
        return fail_unknown(tenant, reference, error);
    AUTO_ARENA Arena arena = {0};
    Reference parts = reference_parse(&arena, reference);
    HOLD(&tenant->catalog_lock);
    const cJSON *record = catalog_find(tenant, KIND_TEMPLATE, parts.name);
    const char *build = recipe_build_of(record, parts.tag);
    if (!build)
        return fail_unknown(tenant, reference, error);
    start->recipe = cJSON_Duplicate(json_member(json_member(record, "builds"), build), true);
    if (!json_set_text(start->recipe, "template_id", json_text(record, "id")) ||
        !json_set_text(start->recipe, "template_name", json_text(record, "name")))
        return fail_memory(error);
    start->origin = template_named(tenant, json_text(start->recipe, "base"));
    if (!start->origin)
        return cordon_fail(error, CORDON_E_NOT_FOUND, 0,
                           "'%.300s' was made from a template that is no longer in the server's config", reference);
    start->checkpoint = state_open_checkpoint((Stored){tenant, KIND_TEMPLATE, json_text(record, "id")}, build, error);
    return start->checkpoint < 0 ? -1 : 0;
}

void start_free(Start *start)
{
    cJSON_Delete(start->recipe);
    close_fd(&start->checkpoint);
}

/* The host pulls an image with the operator's credentials, outside any sandbox's network rules. A path would show the
 * host's own files, so no pattern stands for one. */
int recipe_check_image(const Tenant *tenant, const char *image, SandboxError *error)
{
    EACH_STRING(pattern, tenant->images.items)
        if (text_equal(*pattern, image) || (!image_name_is_path(image) && fnmatch(*pattern, image, 0) == 0))
            return 0;
    return cordon_fail(error, CORDON_E_DENIED, 0,
                       "the image '%.300s' is not allowed; the server's operator can name it with --images", image);
}

cJSON *recipe_of_box(const Box *box)
{
    AUTO_JSON cJSON *recipe = box->recipe ? cJSON_Duplicate(box->recipe, true) : cJSON_CreateObject();
    bool whole = json_set_text(recipe, "base", box->origin->name) && json_set_text(recipe, "sandbox", box->id) &&
                 json_set(recipe, "env", cJSON_CreateObject());
    EACH_STRING(variable, box->env.items) {
        /* That follows from the recipe's user. */
        if (text_equal(*variable, "HOME=" USER_HOME) && json_text(recipe, "image"))
            continue;
        AUTO_FREE char *name = strndup(*variable, strcspn(*variable, "="));
        whole &= name && json_set_text(json_member(recipe, "env"), name, *variable + strlen(name) + 1);
    }
    return whole ? TAKE(recipe) : NULL;
}

int recipe_reserve(Tenant *tenant, const char *name, char id[static BOX_ID_SIZE], SandboxError *error)
{
    HOLD(&tenant->catalog_lock);
    const cJSON *present = catalog_find(tenant, KIND_TEMPLATE, name);
    if (present) {
        snprintf(id, BOX_ID_SIZE, "%s", json_text(present, "id"));
        return 0;
    }
    AUTO_JSON cJSON *record = catalog_new(tenant, KIND_TEMPLATE, name, error);
    if (!record)
        return -1;
    if (!json_set(record, "builds", cJSON_CreateObject()) || !json_set(record, "tags", cJSON_CreateObject()))
        return fail_memory(error);
    snprintf(id, BOX_ID_SIZE, "%s", json_text(record, "id"));
    return catalog_put(tenant, KIND_TEMPLATE, record, error);
}

void recipe_abandon(Tenant *tenant, const char *id)
{
    HOLD(&tenant->catalog_lock);
    const cJSON *record = catalog_find(tenant, KIND_TEMPLATE, id);
    /* One with a name may be awaiting another build, and takes no more room for a second try. */
    if (record && !json_text(record, "name") && !cJSON_GetArraySize(json_member(record, "builds")))
        catalog_remove(tenant, KIND_TEMPLATE, record, &(SandboxError){0});
}

static bool is_tagged(const cJSON *record, const char *build)
{
    const cJSON *tag;
    cJSON_ArrayForEach(tag, json_member(record, "tags"))
        if (text_equal(tag->valuestring, build))
            return true;
    return false;
}

int recipe_store(Tenant *tenant, cJSON *record, SandboxError *error)
{
    if (cJSON_GetArraySize(json_member(record, "tags")) > MOST_TAGS)
        return cordon_fail(error, CORDON_E_INVALID, 0, "a template may have %d tags; remove some", MOST_TAGS);
    AUTO_ARENA Arena arena = {0};
    cJSON *builds = json_member(record, "builds");
    Strings dropped = {0};
    const cJSON *build;
    cJSON_ArrayForEach(build, builds)
        if (!is_tagged(record, build->string))
            strings_add(&arena, &dropped, arena_text(&arena, build->string));
    EACH_STRING(id, dropped.items)
        cJSON_DeleteItemFromObjectCaseSensitive(builds, *id);
    if (catalog_put(tenant, KIND_TEMPLATE, record, error) < 0)
        return -1;
    EACH_STRING(id, dropped.items)
        state_remove_checkpoint((Stored){tenant, KIND_TEMPLATE, json_text(record, "id")}, *id);
    return 0;
}

static int add_build(Tenant *tenant, const NewBuild *build, SandboxError *error)
{
    HOLD(&tenant->catalog_lock);
    const cJSON *present = catalog_find(tenant, KIND_TEMPLATE, build->template_id);
    if (!present)
        return cordon_fail(error, CORDON_E_NOT_FOUND, 0, "the template was deleted meanwhile");
    AUTO_JSON cJSON *record = cJSON_Duplicate(present, true);
    bool whole = json_set_number(build->recipe, "created", clock_wall_ms()) &&
                 json_set_copy(json_member(record, "builds"), build->id, build->recipe);
    EACH_STRING(tag, build->tags)
        whole &= json_set_text(json_member(record, "tags"), *tag, build->id);
    if (!whole)
        return fail_memory(error);
    return recipe_store(tenant, record, error);
}

int recipe_add(Tenant *tenant, const NewBuild *build, Source source, SandboxError *error)
{
    Stored stored = {tenant, KIND_TEMPLATE, build->template_id};
    if (state_put_checkpoint(stored, build->id, source, error) < 0)
        return -1;
    if (add_build(tenant, build, error) == 0)
        return 0;
    state_remove_checkpoint(stored, build->id);
    return -1;
}

int recipe_publish(Box *box, void *new_build, SandboxError *error)
{
    return recipe_add(box->tenant, new_build, (Source){-1, box->sandbox}, error);
}
