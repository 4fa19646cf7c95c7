/* The user's patch for a pod, in the manner of `kubectl patch`. */
#include "kubernetes/pod.h"

cJSON *patch_find(const cJSON *list, const char *key, const char *text)
{
    cJSON *item;
    cJSON_ArrayForEach(item, list)
        if (text_equal(json_text(item, key), text))
            return item;
    return NULL;
}

/* What tells the items of a list apart, or NULL if the list is one value. */
static const char *merge_key(const char *list_name)
{
    static const char *const named[] = {"containers", "initContainers", "volumes", "env", "sysctls", NULL};
    if (strings_contain(named, list_name))
        return "name";
    if (text_equal(list_name, "volumeMounts"))
        return "mountPath";
    return NULL;
}

static bool merge_list(cJSON *list, const cJSON *patch, const char *key)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, patch) {
        cJSON *same = patch_find(list, key, json_text(item, key));
        if (same && !patch_apply(same, item))
            return false;
        if (!same && !cJSON_AddItemToArray(list, cJSON_Duplicate(item, true)))
            return false;
    }
    return true;
}

static bool apply_member(cJSON *target, const cJSON *member)
{
    const char *name = member->string;
    cJSON *old = json_member(target, name);
    if (cJSON_IsArray(old) && cJSON_IsArray(member) && merge_key(name))
        return merge_list(old, member, merge_key(name));
    if (cJSON_IsObject(old) && cJSON_IsObject(member))
        return patch_apply(old, member);
    cJSON_DeleteItemFromObjectCaseSensitive(target, name);
    if (cJSON_IsNull(member))
        return true;
    cJSON *copy = cJSON_Duplicate(member, true);
    if (cJSON_AddItemToObject(target, name, copy))
        return true;
    cJSON_Delete(copy);
    return false;
}

bool patch_apply(cJSON *target, const cJSON *patch)
{
    const cJSON *member;
    cJSON_ArrayForEach(member, patch)
        if (!apply_member(target, member))
            return false;
    return true;
}
