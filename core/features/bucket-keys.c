/* The config's `buckets`, and which of them a sandbox shows. */
#include "base/error.h"
#include "base/text.h"
#include "features/bucket.h"
#include "state/manifest.h"

#define SCHEME "s3://"
#define BUCKET_NAME "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* Gives s3://BUCKET[/PREFIX], with no slash at the end; or NULL. */
static const char *plain_url(Arena *arena, const char *url, SandboxError *error)
{
    const char *name = text_after(url, SCHEME);
    size_t size = name ? strspn(name, BUCKET_NAME) : 0;
    if (!size || *name == '.' || (name[size] && name[size] != '/')) {
        cordon_fail(error, CORDON_E_CONFIG, 0, "expected " SCHEME "BUCKET/PREFIX=TARGET, and :rw to write");
        return NULL;
    }
    const char *plain = arena_format(arena, SCHEME "%s", name);
    if (text_equal(strrchr(plain, '/'), "/"))
        plain = arena_bytes(arena, plain, strlen(plain) - 1);
    const char *closed = arena_format(arena, "%s/", plain + strlen(SCHEME));
    if (strstr(closed, "//") || strstr(closed, "/./") || strstr(closed, "/../")) {
        cordon_fail(error, CORDON_E_CONFIG, 0, "the prefix of '%.300s' has an empty part, . or ..", url);
        return NULL;
    }
    return plain;
}

static bool put_text(cJSON *entry, const char *name, const char *text)
{
    cJSON_DeleteItemFromObjectCaseSensitive(entry, name);
    return cJSON_AddStringToObject(entry, name, text) != NULL;
}

/* Takes URL=TARGET:rw apart. A prefix may hold =, as in year=2026, so the last one counts. */
static int split_option(Arena *arena, cJSON *entry, const char **url, SandboxError *error)
{
    const char *ending = strrchr(*url, ':');
    if (text_equal(ending, ":rw") || text_equal(ending, ":ro")) {
        cJSON_DeleteItemFromObjectCaseSensitive(entry, "write");
        if (!cJSON_AddBoolToObject(entry, "write", text_equal(ending, ":rw")))
            return fail_memory(error);
        *url = arena_bytes(arena, *url, (size_t)(ending - *url));
    }
    const char *equals = strrchr(*url, '=');
    if (!equals)
        return 0;
    if (!put_text(entry, "at", equals + 1))
        return fail_memory(error);
    *url = arena_bytes(arena, *url, (size_t)(equals - *url));
    return 0;
}

static int check_bucket(cJSON *entry, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const char *url = arena_text(&arena, json_text(entry, "url"));
    if (!json_member(entry, "at") && split_option(&arena, entry, &url, error) < 0)
        return -1;
    url = plain_url(&arena, url, error);
    if (!url)
        return -1;
    const char *at = json_text(entry, "at");
    const char *closed = arena_format(&arena, "/%s/", at ? at : "");
    if (at && (!*at || strstr(closed, "/../")))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "expected a path to show it at, with no ..");
    if (!json_member(entry, "access_key_id") != !json_member(entry, "secret_access_key"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "give both access_key_id and secret_access_key, or neither");
    if (arena.failed || !put_text(entry, "url", url))
        return fail_memory(error);
    return 0;
}

static const char *const ways[] = {"auto", "mount", "copy", NULL};

static const Key entry_keys[] = {
    {"url", KEY_TEXT, KEY_REQUIRED},
    {"at", KEY_TEXT},
    {"write", KEY_FLAG},
    {"way", KEY_CHOICE, .choices = ways},
    {"endpoint", KEY_TEXT},
    {"region", KEY_TEXT},
    {"access_key_id", KEY_TEXT, KEY_SECRET},
    {"secret_access_key", KEY_TEXT, KEY_SECRET},
    {"session_token", KEY_TEXT, KEY_SECRET},
    {0},
};

const Key bucket_keys[] = {{"buckets", KEY_OBJECT, KEY_LIST, entry_keys, "url", .check = check_bucket}, {0}};

static bool may_write(const cJSON *entry)
{
    return cJSON_IsTrue(json_member(entry, "write"));
}

/* A manifest is untrusted, so it only picks from what the operator has offered. */
static int add_manifests(Sandbox *sandbox, const ManifestMount *wanted, Buckets *buckets, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    const char *url = plain_url(arena, wanted->url, error);
    if (!url)
        return -1;
    const cJSON *entries = config_value(sandbox->config, "buckets");
    const cJSON *entry;
    cJSON_ArrayForEach(entry, entries) {
        const char *rest = text_after(url, json_text(entry, "url"));
        bool covers = rest && (!*rest || *rest == '/') && (may_write(entry) || !wanted->is_writable);
        if (covers && (!wanted->endpoint || text_equal(wanted->endpoint, rclone_endpoint(entry)))) {
            LIST_ADD(arena, buckets, (Bucket){entry, url, wanted->at, wanted->is_writable});
            return 0;
        }
    }
    return cordon_fail(error, CORDON_E_DENIED, 0,
                       "the manifest mounts '%.300s', which no bucket%s offers; --bucket %.300s%s would allow it", url,
                       wanted->endpoint ? " at its endpoint" : "", url, wanted->is_writable ? ":rw" : "");
}

int buckets_choose(Sandbox *sandbox, Buckets *buckets, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    const Manifest *manifest = manifest_of(sandbox);
    const cJSON *entries = config_value(sandbox->config, "buckets");
    const cJSON *entry;
    cJSON_ArrayForEach(entry, entries) {
        const char *url = json_text(entry, "url");
        const char *at = json_text(entry, "at");
        if (at)
            LIST_ADD(arena, buckets, (Bucket){entry, url, at, may_write(entry)});
        else if (!manifest->file)
            return cordon_fail(error, CORDON_E_CONFIG, 0, "say where to show '%.300s', as in %.300s=/data", url, url);
    }
    for (size_t i = 0; i < manifest->mounts.count; i++)
        if (add_manifests(sandbox, &manifest->mounts.items[i], buckets, error) < 0)
            return -1;
    return arena_check(arena, error);
}
