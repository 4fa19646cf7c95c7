/* A manifest's top level and its grants. */
#include "state/manifest.h"
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"

enum { LARGEST_MANIFEST = 8 << 20, MOST_GRANTS = 256 };

static const Key grant_keys[] = {
    {"path", KEY_TEXT, KEY_REQUIRED}, {"host_path", KEY_TEXT}, {"read_only", KEY_FLAG}, {"description", KEY_TEXT}, {0}};

static const Key top_keys[] = {
    {"$schema", KEY_TEXT},
    {"version", KEY_COUNT},
    {"root", KEY_TEXT},
    {"entries", KEY_ANY},
    {"environment", KEY_ANY},
    {"users", KEY_OBJECT, KEY_LIST, account_user_keys, "name"},
    {"groups", KEY_OBJECT, KEY_LIST, account_group_keys, "name"},
    {"extra_path_grants", KEY_OBJECT, KEY_LIST, grant_keys, "path"},
    /* It applies to bucket mounts alone, and the SDK always writes it. */
    {"remote_mount_command_allowlist", KEY_TEXT, KEY_LIST},
    {0},
};

const char *manifest_granted(Sandbox *sandbox, const char *path, uint32_t access, SandboxError *error)
{
    const char *real = NULL;
    if (*path == '/')
        real = path_real(&sandbox->spec.arena, path);
    if (real) {
        const SandboxPath *rule = grants_cover(&sandbox->spec, real);
        if (rule && rule->access >= access && !(rule->flags & CORDON_PATH_TOOLCHAIN))
            return real;
    }
    /* One message, so that a manifest cannot learn what the host has. */
    cordon_fail(error, CORDON_E_DENIED, 0, "'%.400s' must be absolute, exist, and lie within a path that --%s gives",
                path, access == CORDON_WRITE ? "write" : "read");
    return NULL;
}

static void keep_read_only(Spec *spec, const char *real)
{
    bool writable = grants_writable(spec, real);
    for (size_t i = 0; i < spec->paths.count; i++)
        if (spec->paths.items[i].access == CORDON_WRITE && text_equal(spec->paths.items[i].source, real))
            spec->paths.items[i].access = CORDON_READ;
    if (writable)
        LIST_ADD(&spec->arena, &spec->paths, (SandboxPath){real, real, CORDON_READ, 0});
}

/* Shows at a second path what the operator has granted at its own. */
static int place_grant(Spec *spec, const char *real, const char *path, uint32_t access, SandboxError *error)
{
    Arena *arena = &spec->arena;
    const char *at = path;
    if (*path == '/')
        at = path_join(arena, "/", path);
    if (manifest_check_place(at, error) < 0)
        return -1;
    /* A placement moves the rules within its source, so there must be one at the top. */
    LIST_ADD(arena, &spec->paths, (SandboxPath){real, real, access, 0});
    LIST_ADD(arena, &spec->placements, (Placement){real, arena_text(arena, at), access, real});
    return 0;
}

static int read_grants(Sandbox *sandbox, const cJSON *grants, SandboxError *error)
{
    Manifest *manifest = manifest_of(sandbox);
    Arena *arena = &sandbox->spec.arena;
    Strings narrowed = {0};
    const cJSON *grant;
    if (cJSON_GetArraySize(grants) > MOST_GRANTS)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "there are more than %d", MOST_GRANTS);
    cJSON_ArrayForEach(grant, grants) {
        const char *path = json_text(grant, "path");
        const char *source = json_text(grant, "host_path");
        bool read_only = cJSON_IsTrue(json_member(grant, "read_only"));
        uint32_t access = read_only ? CORDON_READ : CORDON_WRITE;
        if (!source)
            source = path;
        const char *real = manifest_granted(sandbox, source, access, error);
        if (!real)
            return -1;
        if (!text_equal(source, path) && place_grant(&sandbox->spec, real, path, access, error) < 0)
            return -1;
        strings_add(arena, &manifest->sources, real);
        if (read_only)
            strings_add(arena, &narrowed, real);
    }
    EACH_STRING(real, narrowed.items)
        keep_read_only(&sandbox->spec, *real);
    return 0;
}

static cJSON *parse(Manifest *manifest, Arena *arena, SandboxError *error)
{
    AUTO_BUFFER Buffer text = {0};
    struct stat status;
    if (io_read_file(AT_FDCWD, manifest->file, &text, LARGEST_MANIFEST) < 0) {
        if (errno == EFBIG)
            cordon_fail(error, CORDON_E_LIMIT, 0, "a manifest may hold at most 8 MiB; use local_file for large files");
        else
            cordon_fail(error, CORDON_E_CONFIG, errno, "read the manifest");
        return NULL;
    }
    /* An empty config is harmless, but this is what a failed export leaves. */
    if (!strchr(buffer_text(&text), '{') && strlen(buffer_text(&text)) == text.size) {
        cordon_fail(error, CORDON_E_CONFIG, 0, "the manifest is empty, or is not a JSON object");
        return NULL;
    }
    const char *directory = path_real(arena, path_parent(arena, manifest->file));
    bool stream = !directory || text_equal(directory, "/dev") || path_within(directory, "/dev/fd") ||
                  path_within(directory, "/proc");
    if (!stream && stat(manifest->file, &status) == 0 && S_ISREG(status.st_mode))
        manifest->directory = directory;
    AUTO_JSON cJSON *given = json_parse(buffer_text(&text), text.size, error);
    if (!given)
        return NULL;
    for (const cJSON *item = given->child; cJSON_IsObject(given) && item; item = item->next) {
        if (!schema_find(top_keys, item->string) && schema_find(config_root.keys, item->string)) {
            cordon_fail(error, CORDON_E_DENIED, 0, "%s: a manifest cannot set this; it belongs in the config",
                        item->string);
            return NULL;
        }
    }
    return schema_apply(&(Key){.type = KEY_OBJECT, .keys = top_keys}, given, "", NULL, error);
}

static void add_operators_sources(Sandbox *sandbox)
{
    Arena *arena = &sandbox->spec.arena;
    Strings given = json_strings(arena, config_value(sandbox->config, "manifest_sources"));
    EACH_STRING(path, given.items) {
        const char *real = path_real(arena, *path);
        if (real)
            strings_add(arena, &manifest_of(sandbox)->sources, real);
    }
}

static int load(Sandbox *sandbox, Manifest *manifest, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    AUTO_JSON cJSON *json = parse(manifest, &spec->arena, error);
    if (!json)
        return -1;
    if (json_member(json, "version") && schema_amount(KEY_COUNT, json_member(json, "version")) != 1)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0, "version: only 1 is known");
    const char *root = json_text(json, "root");
    if (root && manifest_read_root(sandbox, root, error) < 0)
        return cordon_fail_within(error, "root");
    add_operators_sources(sandbox);
    if (read_grants(sandbox, json_member(json, "extra_path_grants"), error) < 0)
        return cordon_fail_within(error, "extra_path_grants");
    if (manifest_read_environment(sandbox, json_member(json, "environment"), error) < 0 ||
        manifest_read_entries(sandbox, json_member(json, "entries"), error) < 0 ||
        accounts_read(sandbox, json, error) < 0)
        return -1;
    return arena_check(&spec->arena, error);
}

int manifest_load(Sandbox *sandbox, SandboxError *error)
{
    Manifest *manifest = manifest_of(sandbox);
    manifest->file = cordon_config_text(sandbox->config, "manifest");
    if (load(sandbox, manifest, error) < 0)
        return cordon_fail_within(error, "%s", manifest->file);
    return 0;
}
