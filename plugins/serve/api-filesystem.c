/* envd's filesystem.Filesystem service, but for watching. */
#include "base/path.h"
#include "base/text.h"
#include "serve/files.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

static void put_permissions(JsonWriter *json, const SandboxDetails *details)
{
    char text[] = "-rwxrwxrwx";
    if (details->type == CORDON_LINK)
        text[0] = 'L';
    if (details->type == CORDON_DIRECTORY)
        text[0] = 'd';
    for (int bit = 0; bit < 9; bit++)
        if (!(details->mode & (1U << bit)))
            text[9 - bit] = '-';
    json_put_text(json, "permissions", text);
}

/* As envd does, it gives a link the type and mode of its target. */
static void put_entry(JsonWriter *json, const Box *box, const char *name, const char *path,
                      const SandboxDetails *details)
{
    static const char *const type_names[] = {[CORDON_FILE] = "FILE_TYPE_FILE",
                                             [CORDON_DIRECTORY] = "FILE_TYPE_DIRECTORY",
                                             [CORDON_LINK] = "FILE_TYPE_SYMLINK"};
    uint32_t type = details->target_type ? details->target_type : details->type;
    uint32_t mode = details->target_type ? details->target_mode : details->mode;
    const char *slash = strrchr(path, '/');
    char size[24];
    snprintf(size, sizeof size, "%" PRIu64, details->bytes);
    json_begin(json, name, '{');
    json_put_text(json, "name", slash && slash[1] ? slash + 1 : path);
    json_put_text(json, "path", path);
    if (type < COUNT(type_names))
        json_put_text(json, "type", type_names[type]);
    json_put_text(json, "size", size);
    json_put_integer(json, "mode", mode & 0777);
    put_permissions(json, details);
    json_put_text(json, "owner", details->owner);
    json_put_text(json, "group", details->group);
    json_put_time(json, "modifiedTime", details->modified_ns / NS_PER_MS);
    if (details->target) {
        json_put_text(json, "symlinkTarget", details->target);
        json_put_bool(json, "isSymlink", true);
    }
    if (type == CORDON_FILE)
        metadata_put(json, box, path);
    json_end(json, '}');
}

/* NULL after refusing. */
static const char *read_path(Call *call, const char *name, bool required)
{
    const cJSON *given = json_member(call->json, name);
    const char *text = cJSON_GetStringValue(given);
    if (call_check_user(call) < 0)
        return NULL;
    bool is_empty = !text || !*text;
    if ((given && !text) || (required && is_empty)) {
        refuse(call, 400, "`%s` must be a path", name);
        return NULL;
    }
    return call_path(call, text);
}

/* During a visit. */
static int reply_entry(Call *call, const char *path)
{
    Listing listing = {.call = call};
    if (read_listing(&listing, path, 0, CORDON_NO_FOLLOW) < 0)
        return -1;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    put_entry(&json, call->box, "entry", path, &listing.entries.items[0]);
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

static int describe(Call *call)
{
    const char *path = read_path(call, "path", false);
    AUTO_VISIT Visit visit = {0};
    if (!path || call_enter(call, &visit) < 0)
        return -1;
    return reply_entry(call, path);
}

static int make_directory(Call *call)
{
    const char *path = read_path(call, "path", false);
    AUTO_VISIT Visit visit = {0};
    if (!path || call_enter(call, &visit) < 0)
        return -1;
    SandboxError error;
    int flags = CORDON_AS_COMMAND | CORDON_EXCLUSIVE | CORDON_NO_FOLLOW;
    if (cordon_make_directory(call->box->sandbox, path, flags, &error) == 0)
        return reply_entry(call, path);
    if (error.os_error != EEXIST)
        return refuse_path(call, path, &error);
    SandboxEntry present;
    if (box_stat(call->box, path, &present, &error) < 0 || present.type != CORDON_DIRECTORY)
        return refuse_not_directory(call, path);
    return refuse(call, 409, "path '%s' already exists", path);
}

static int move(Call *call)
{
    const char *source = read_path(call, "source", true);
    if (!source)
        return -1;
    const char *target = read_path(call, "destination", true);
    AUTO_VISIT Visit visit = {0};
    if (!target || call_enter(call, &visit) < 0)
        return -1;
    SandboxError error;
    if (cordon_move_file(call->box->sandbox, source, target, CORDON_AS_COMMAND, &error) == 0)
        return reply_entry(call, target);
    /* The error does not tell which end was at fault, and a missing source has a status of its own. */
    if (read_listing(&(Listing){.call = call}, source, 0, CORDON_NO_FOLLOW) < 0)
        return -1;
    return refuse_path(call, target, &error);
}

static int remove_path(Call *call)
{
    const char *path = read_path(call, "path", true);
    AUTO_VISIT Visit visit = {0};
    if (!path || call_enter(call, &visit) < 0)
        return -1;
    SandboxError error;
    int status = cordon_remove_file(call->box->sandbox, path, CORDON_AS_COMMAND | CORDON_RECURSIVE, &error);
    if (status < 0 && error.os_error != ENOENT && error.os_error != ENOTDIR)
        return refuse_path(call, path, &error);
    return reply_text(call, 200, "{}");
}

static uint32_t read_depth(const Call *call)
{
    double depth = cJSON_GetNumberValue(json_member(call->json, "depth"));
    if (depth >= 1)
        return (uint32_t)MIN(depth, MOST_LEVELS);
    return 1;
}

static int list(Call *call)
{
    const char *path = read_path(call, "path", false);
    AUTO_VISIT Visit visit = {0};
    Listing listing = {.call = call};
    if (!path || call_enter(call, &visit) < 0 || read_listing(&listing, path, read_depth(call), 0) < 0)
        return -1;
    if (listing.entries.items[0].type != CORDON_DIRECTORY)
        return refuse_not_directory(call, path);
    SandboxDetails *entries = listing.entries.items + 1;
    size_t count = listing.entries.count - 1;

    AUTO(json_writer_free) JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "entries", '[');
    for (size_t i = 0; i < count; i++) {
        AUTO_ARENA Arena scratch = {0};
        put_entry(&json, call->box, NULL, path_join(&scratch, path, entries[i].below), &entries[i]);
        if (scratch.failed || call_reserve(call, listing.held + 2 * json.buffer.size) < 0)
            return -1;
    }
    json_end(&json, ']');
    json_end(&json, '}');
    /* The listing stays in the arena until the call ends. */
    call->weight += (int64_t)listing.held;
    return reply_json(call, 200, &json);
}

const Route filesystem_routes[] = {
    {"POST", "/filesystem.Filesystem/Stat", describe, DIALECT_UNARY, .tool = "list_files"},
    {"POST", "/filesystem.Filesystem/MakeDir", make_directory, DIALECT_UNARY, .tool = "write_file"},
    {"POST", "/filesystem.Filesystem/Move", move, DIALECT_UNARY, .tool = "write_file"},
    {"POST", "/filesystem.Filesystem/ListDir", list, DIALECT_UNARY, .tool = "list_files"},
    {"POST", "/filesystem.Filesystem/Remove", remove_path, DIALECT_UNARY, .tool = "write_file"},
    {0},
};
