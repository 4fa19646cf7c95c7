/* A manifest's entries, as one flat list. */
#include "base/ascii.h"
#include "base/base64.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "state/manifest.h"

#include <ctype.h>
#include <stdio.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
enum { DEEPEST = 64, ALL_PATHS = 16 << 20 };

static const Key shared_keys[] = {{"type", KEY_TEXT},
                                  {"description", KEY_TEXT},
                                  {"ephemeral", KEY_FLAG},
                                  {"is_dir", KEY_FLAG},
                                  {"permissions", KEY_ANY},
                                  {"group", KEY_OBJECT, 0, account_group_keys, "name"},
                                  {0}};
#define SHARED                                                                                                         \
    {                                                                                                                  \
        .type = KEY_INCLUDE, .keys = shared_keys                                                                       \
    }

static const Key file_keys[] = {SHARED, {"content", KEY_ANY, KEY_REQUIRED}, {0}};
static const Key directory_keys[] = {SHARED, {"children", KEY_OBJECT}, {0}};
static const Key local_keys[] = {SHARED, {"src", KEY_TEXT}, {0}};
static const Key git_keys[] = {
    SHARED, {"repo", KEY_TEXT, KEY_REQUIRED}, {"host", KEY_TEXT}, {"ref", KEY_TEXT}, {"subpath", KEY_TEXT}, {0}};

/* In the order of EntryKind. */
static const Key kinds[] = {
    {"file", KEY_OBJECT, .keys = file_keys},        {"dir", KEY_OBJECT, .keys = directory_keys},
    {"local_file", KEY_OBJECT, .keys = local_keys}, {"local_dir", KEY_OBJECT, .keys = local_keys},
    {"git_repo", KEY_OBJECT, .keys = git_keys},     {0}};

typedef struct Reader {
    Manifest *manifest;
    Arena *arena;
    uint64_t most_entries, path_bytes;
    SandboxError *error;
} Reader;

static int refuse(const Reader *reader, const char *cause)
{
    return cordon_fail(reader->error, CORDON_E_CONFIG, 0, "%s", cause);
}

/* Returns why the name has no plain form, or NULL. */
static const char *parse_path(Buffer *plain, const char *name)
{
    if (isalpha((unsigned char)*name) && name[1] == ':' && strchr("/\\", name[2]))
        return "has a drive letter";
    if (strchr(name, '\\'))
        return "has a backslash, where it takes a /";
    return plain_parse(plain, name);
}

/* From text such as "drwxr-x---", as `ls -l` prints it; or -1. */
static int64_t mode_from_text(const char *text)
{
    enum { BITS = 9, SIZE = 1 + BITS };
    if (strlen(text) < SIZE || !strchr("d-", *text))
        return -1;
    /* One more character may mark an access list or extended attributes. */
    if (text[SIZE] && (!strchr(".@+", text[SIZE]) || text[SIZE + 1]))
        return -1;
    static const char *const set[] = {"r", "w", "xst"};
    static const char *const clear[] = {"-", "-", "-ST"};
    int64_t mode = 0;
    for (size_t i = 0; i < BITS; i++) {
        mode <<= 1;
        if (strchr(set[i % 3], text[i + 1]))
            mode |= 1;
        else if (!strchr(clear[i % 3], text[i + 1]))
            return -1;
    }
    if (strchr("tT", text[BITS]))
        mode |= S_ISVTX;
    return mode;
}

static int64_t mode_digit(const cJSON *permissions, const char *name, int64_t fallback)
{
    const cJSON *digit = json_member(permissions, name);
    if (!digit)
        return fallback;
    return schema_amount(KEY_COUNT, digit);
}

/* From {"owner": 7, "group": 5, "other": 0}; or -1. */
static int64_t mode_from_object(const cJSON *permissions)
{
    int64_t owner = mode_digit(permissions, "owner", 7);
    int64_t group = mode_digit(permissions, "group", 0);
    int64_t other = mode_digit(permissions, "other", 0);
    if (owner > 7 || group > 7 || other > 7)
        return -1;
    int64_t mode = owner << 6 | group << 3 | other;
    if (cJSON_IsTrue(json_member(permissions, "sticky")))
        mode |= S_ISVTX;
    return mode;
}

static int read_mode(const Reader *reader, const cJSON *given, ManifestEntry *entry)
{
    static const Key keys[] = {{"owner", KEY_COUNT},    {"group", KEY_COUNT}, {"other", KEY_COUNT},
                               {"directory", KEY_FLAG}, {"sticky", KEY_FLAG}, {0}};
    int64_t mode = USUAL_MODE;
    if (cJSON_IsObject(given)) {
        AUTO_JSON cJSON *json =
            schema_apply(&(Key){.type = KEY_OBJECT, .keys = keys}, given, "permissions", NULL, reader->error);
        if (!json)
            return -1;
        mode = mode_from_object(json);
    } else if (cJSON_IsString(given)) {
        mode = mode_from_text(given->valuestring);
    } else if (given) {
        mode = schema_amount(KEY_COUNT, given);
    }
    if (mode < 0)
        return refuse(reader, "permissions: expected owner, group and other from 0 to 7, or text such as -rw-r-----");
    entry->mode = mode & (S_ISVTX | 0777);
    return 0;
}

/* {"0": 104, "1": 105}, which is what JSON.stringify() makes of a Uint8Array. */
static bool add_numbered_bytes(Buffer *bytes, const cJSON *content)
{
    if (!cJSON_IsObject(content))
        return false;
    const cJSON *number;
    cJSON_ArrayForEach(number, content) {
        char position[24];
        snprintf(position, sizeof position, "%zu", bytes->size);
        unsigned char byte = (unsigned char)number->valueint;
        if (!text_equal(number->string, position) || !cJSON_IsNumber(number) || number->valuedouble != byte)
            return false;
        buffer_add(bytes, &byte, 1);
    }
    return true;
}

/* Text, or bytes as the JavaScript SDK stores them. */
static int read_content(const Reader *reader, const cJSON *content, ManifestEntry *entry)
{
    AUTO_BUFFER Buffer bytes = {0};
    bool valid = true;
    if (cJSON_IsString(content))
        buffer_add_text(&bytes, content->valuestring);
    else if (text_equal(json_text(content, "type"), "base64") && json_text(content, "data"))
        valid = base64_decode(&bytes, json_text(content, "data"));
    else
        valid = add_numbered_bytes(&bytes, content);
    if (!valid)
        return refuse(reader, "content: expected text in double quotes, or {\"type\": \"base64\", \"data\": ...}");
    entry->size = bytes.size;
    entry->text = arena_bytes(reader->arena, bytes.data, bytes.size);
    return buffer_check(&bytes, reader->error);
}

static bool may_read(const Manifest *manifest, const char *path)
{
    EACH_STRING(source, manifest->sources.items)
        if (path_within(path, *source))
            return true;
    return manifest->directory && path_within(path, manifest->directory);
}

static int read_source(const Reader *reader, const char *source, ManifestEntry *entry)
{
    const char *directory = reader->manifest->directory;
    /* Python's LocalDir() is an empty directory. */
    if (!source && entry->kind == ENTRY_LOCAL_DIRECTORY) {
        entry->kind = ENTRY_DIRECTORY;
        return 0;
    }
    if (!source || !*source)
        return refuse(reader, "src: this key is required");
    AUTO_ARENA Arena arena = {0};
    const char *path = path_join(&arena, directory ? directory : "/", source);
    const char *real = path_real(&arena, path);
    struct stat status;
    if (!real && may_read(reader->manifest, path) && !strstr(path, "/.."))
        return file_fail(reader->error, errno, "src: read", source);
    if (!real || !may_read(reader->manifest, real))
        return cordon_fail(reader->error, CORDON_E_DENIED, 0,
                           "src: '%.400s' must lie under the manifest's directory or one of its grants", source);
    bool wants_file = entry->kind == ENTRY_LOCAL_FILE;
    mode_t wanted_type = wants_file ? S_IFREG : S_IFDIR;
    if (stat(real, &status) < 0 || (status.st_mode & S_IFMT) != wanted_type)
        return cordon_fail(reader->error, CORDON_E_CONFIG, 0, "src: '%.400s' is not a %s", source,
                           wants_file ? "regular file" : "directory");
    entry->text = arena_text(reader->arena, real);
    return 0;
}

static bool is_made_of(const char *text, const char *characters)
{
    return *text && *text != '-' && !text[strspn(text, characters)] && !strstr(text, "..");
}

static int read_repository(const Reader *reader, const cJSON *json, ManifestEntry *entry)
{
    const char *repo = json_text(json, "repo");
    const char *host = json_text(json, "host");
    const char *ref = json_text(json, "ref");
    const char *subpath = json_text(json, "subpath");
    const char *address = text_after(repo, "https://");
    if (address) {
        size_t host_size = strcspn(address, "/");
        host = arena_bytes(reader->arena, address, host_size);
        repo = address + host_size;
    }
    if (!host)
        host = "github.com";
    if (*repo == '/')
        repo++;
    if (!is_made_of(host, WORD ":") || !is_made_of(repo, WORD "/~+%"))
        return refuse(reader, "expected a host such as github.com, and a repo such as owner/name");
    if (ref && (*ref == '-' || *ref == '+' || strpbrk(ref, ": *\n")))
        return refuse(reader, "ref: expected a branch, a tag or a commit");
    AUTO_BUFFER Buffer plain = {0};
    const char *fault = parse_path(&plain, subpath ? subpath : "");
    if (fault)
        return cordon_fail(reader->error, CORDON_E_CONFIG, 0, "subpath: it %s", fault);
    bool complete = address || text_equal(strrchr(repo, '.'), ".git");
    entry->text = arena_format(reader->arena, "https://%s/%s%s", host, repo, complete ? "" : ".git");
    entry->ref = arena_text(reader->arena, ref ? ref : "");
    entry->subpath = arena_text(reader->arena, buffer_text(&plain));
    return 0;
}

static const Key *read_kind(const Reader *reader, const cJSON *given)
{
    const char *type = cJSON_GetStringValue(cJSON_GetObjectItem(given, "type"));
    if (!type)
        type = "";
    const Key *kind = schema_find(kinds, type);
    if (kind)
        return kind;
    if (ascii_find(type, "mount"))
        cordon_fail(reader->error, CORDON_E_UNSUPPORTED, 0,
                    "the type '%.80s' is a mount that Cordon does not make; use s3_mount or local_dir", type);
    else
        cordon_fail(reader->error, CORDON_E_CONFIG, 0,
                    "type: expected file, dir, local_file, local_dir or git_repo, not '%.80s'", type);
    return NULL;
}

static bool is_file(const ManifestEntry *entry)
{
    return entry->kind == ENTRY_FILE || entry->kind == ENTRY_LOCAL_FILE;
}

static int read_entry(const Reader *reader, const cJSON *given, ManifestEntry *entry)
{
    const Key *kind = read_kind(reader, given);
    if (!kind)
        return -1;
    AUTO_JSON cJSON *json = schema_apply(kind, given, "", NULL, reader->error);
    if (!json || read_mode(reader, json_member(json, "permissions"), entry) < 0)
        return -1;
    entry->kind = (EntryKind)(kind - kinds);
    const char *group = json_text(json_member(json, "group"), "name");
    if (group)
        entry->group = arena_text(reader->arena, group);
    if (cJSON_IsTrue(json_member(json, "ephemeral")))
        entry->ephemeral = true;
    /* The bit means nothing on a file. */
    if (is_file(entry))
        entry->mode &= 0777;
    if (!*entry->path && (entry->ephemeral || is_file(entry)))
        return refuse(reader, "the workspace itself can be neither a file nor ephemeral");
    switch (entry->kind) {
    case ENTRY_FILE:
        return read_content(reader, json_member(json, "content"), entry);
    case ENTRY_GIT:
        return read_repository(reader, json, entry);
    case ENTRY_DIRECTORY:
        return 0;
    default:
        return read_source(reader, json_text(json, "src"), entry);
    }
}

static int read_name(Reader *reader, const ManifestEntry *parent, const char *name, int depth, ManifestEntry *entry)
{
    AUTO_BUFFER Buffer plain = {0};
    AUTO_BUFFER Buffer joined = {0};
    const char *fault = parse_path(&plain, name);
    if (!fault)
        name = buffer_text(&plain);
    /* The caller's message names the entry, so the path is set even if it is refused. */
    const char *path = arena_text(reader->arena, plain_join(&joined, parent->path, name));
    *entry = (ManifestEntry){.path = path, .ephemeral = parent->ephemeral};
    if (fault)
        return cordon_fail(reader->error, CORDON_E_CONFIG, 0, "its name %s", fault);
    reader->path_bytes += joined.size;
    if (depth > DEEPEST || joined.size > LONGEST_PATH || reader->path_bytes > ALL_PATHS)
        return cordon_fail(reader->error, CORDON_E_LIMIT, 0,
                           "entries may nest %d deep, and their paths hold 16 KiB each and 16 MiB in all", DEEPEST);
    if (reader->most_entries && reader->manifest->entries.count >= reader->most_entries)
        return cordon_fail(reader->error, CORDON_E_LIMIT, 0, "there are too many entries; raise archives.max_members");
    return buffer_check(&joined, reader->error);
}

static int read_children(Reader *reader, const ManifestEntry *parent, cJSON *children, int depth)
{
    if (children && !cJSON_IsNull(children) && !cJSON_IsObject(children))
        return cordon_fail(reader->error, CORDON_E_CONFIG, 0,
                           "entries in '%.400s': expected an object of paths and entries",
                           *parent->path ? parent->path : ".");
    cJSON *given;
    cJSON_ArrayForEach(given, children) {
        /* Set aside, or each level would copy all that lies below it. */
        AUTO_JSON cJSON *below = NULL;
        if (cJSON_IsObject(given))
            below = cJSON_DetachItemFromObject(given, "children");
        ManifestEntry entry;
        int status = read_name(reader, parent, given->string, depth, &entry);
        bool is_mount = text_equal(cJSON_GetStringValue(cJSON_GetObjectItem(given, "type")), "s3_mount");
        if (status == 0 && is_mount)
            status = manifest_read_mount(reader->manifest, reader->arena, given, entry.path, reader->error);
        else if (status == 0)
            status = read_entry(reader, given, &entry);
        if (status == 0 && below && entry.kind != ENTRY_DIRECTORY)
            status = refuse(reader, "children: only a dir has them");
        if (status < 0)
            return cordon_fail_within(reader->error, "entry '%.400s'", *entry.path ? entry.path : ".");
        if (is_mount)
            continue;
        LIST_ADD(reader->arena, &reader->manifest->entries, entry);
        if (read_children(reader, &entry, below, depth + 1) < 0)
            return -1;
    }
    return 0;
}

static int compare_entries(const void *a, const void *b)
{
    return path_compare(((const ManifestEntry *)a)->path, ((const ManifestEntry *)b)->path);
}

static int check_neighbours(const ManifestEntry *previous, const ManifestEntry *entry, SandboxError *error)
{
    const char *below = plain_below(entry->path, previous->path);
    if (below && !*below)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "entry '%.400s': it is given twice; keep one", entry->path);
    if (below && is_file(previous))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "entry '%.400s': it lies below a file", entry->path);
    return 0;
}

/* Such an entry would be written into the bucket. */
static int check_mounts(const Manifest *manifest, SandboxError *error)
{
    for (size_t i = 0; i < manifest->mounts.count; i++)
        for (size_t k = 0; k < manifest->entries.count; k++)
            if (plain_below(manifest->entries.items[k].path, manifest->mounts.items[i].at))
                return cordon_fail(error, CORDON_E_CONFIG, 0, "entry '%.400s': it lies in a mount",
                                   manifest->entries.items[k].path);
    return 0;
}

int manifest_read_entries(Sandbox *sandbox, cJSON *json, SandboxError *error)
{
    Manifest *manifest = manifest_of(sandbox);
    Reader reader = {.manifest = manifest,
                     .arena = &sandbox->spec.arena,
                     .most_entries = (uint64_t)cordon_config_amount(sandbox->config, "archives.max_members"),
                     .error = error};
    if (read_children(&reader, &(ManifestEntry){""}, json, 1) < 0)
        return -1;
    ManifestEntry *entries = manifest->entries.items;
    if (!entries)
        return 0;
    if (check_mounts(manifest, error) < 0)
        return -1;
    qsort(entries, manifest->entries.count, sizeof *entries, compare_entries);
    const char *ephemeral = NULL; /* the last such entry. All that is below it is ephemeral too */
    for (size_t i = 0; i < manifest->entries.count; i++) {
        if (i > 0 && check_neighbours(&entries[i - 1], &entries[i], error) < 0)
            return -1;
        if (ephemeral && plain_below(entries[i].path, ephemeral))
            entries[i].ephemeral = true;
        else if (entries[i].ephemeral)
            ephemeral = entries[i].path;
    }
    return 0;
}
