/* A manifest's `s3_mount` entries. The operator's `buckets` have the keys, and decide how a bucket is reached. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "state/manifest.h"

enum { MOST_MOUNTS = 16 };

static const Key mount_keys[] = {
    {"type", KEY_TEXT},
    {"bucket", KEY_TEXT, KEY_REQUIRED},
    {"prefix", KEY_TEXT},
    {"read_only", KEY_FLAG},
    {"mount_path", KEY_TEXT},
    {"endpoint_url", KEY_TEXT},
    /* These are refused. */
    {"access_key_id", KEY_ANY, KEY_SECRET},
    {"secret_access_key", KEY_ANY, KEY_SECRET},
    {"session_token", KEY_ANY, KEY_SECRET},
    /* The SDK writes these, and they have no say. */
    {"region", KEY_ANY},
    {"s3_provider", KEY_ANY},
    {"provider", KEY_ANY},
    {"config", KEY_ANY},
    {"mount_strategy", KEY_ANY},
    {"description", KEY_ANY},
    {"ephemeral", KEY_ANY},
    {"is_dir", KEY_ANY},
    {"permissions", KEY_ANY},
    {"group", KEY_ANY},
    {0},
};

/* Gives a plain path in the workspace, or an absolute one outside it; or NULL. */
static const char *read_place(const Manifest *manifest, Arena *arena, const char *given, SandboxError *error)
{
    const char *root = manifest->root ? manifest->root : "/workspace";
    const char *path = path_join(arena, root, given);
    if (manifest_check_place(path, error) < 0)
        return NULL;
    const char *below = plain_below(path, root);
    if (!below)
        return path;
    if (!*below || *below == '~') {
        cordon_fail(error, CORDON_E_CONFIG, 0, "a mount can be neither the workspace itself, nor start with ~");
        return NULL;
    }
    return below;
}

int manifest_read_mount(Manifest *manifest, Arena *arena, const cJSON *entry, const char *path, SandboxError *error)
{
    AUTO_JSON cJSON *json = schema_apply(&(Key){.type = KEY_OBJECT, .keys = mount_keys}, entry, "", NULL, error);
    if (!json)
        return -1;
    for (const Key *key = mount_keys; key->name; key++)
        if ((key->flags & KEY_SECRET) && json_member(json, key->name))
            return cordon_fail(error, CORDON_E_DENIED, 0, "%s: a manifest cannot set this; it belongs in `buckets`",
                               key->name);
    if (manifest->mounts.count == MOST_MOUNTS)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "there are more than %d mounts", MOST_MOUNTS);
    const char *prefix = json_text(json, "prefix");
    const char *endpoint = json_text(json, "endpoint_url");
    const char *given = json_text(json, "mount_path");
    ManifestMount mount = {.at = read_place(manifest, arena, given ? given : path, error),
                           .is_writable = cJSON_IsFalse(json_member(json, "read_only"))};
    if (!mount.at)
        return -1;
    if (!prefix)
        prefix = "";
    mount.url = arena_format(arena, "s3://%s/%s", json_text(json, "bucket"), prefix + strspn(prefix, "/"));
    if (endpoint)
        mount.endpoint = arena_text(arena, endpoint);
    LIST_ADD(arena, &manifest->mounts, mount);
    return 0;
}
