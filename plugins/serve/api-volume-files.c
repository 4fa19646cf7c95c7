/* A volume's files, without a sandbox of the client's. Sandboxes can fill a volume with links at any moment, so the
 * server never opens a path in one. Each call works in a sandbox of its own, which ends with it. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "serve/files.h"

#include <sys/param.h>

#define MOUNT_POINT "/volume"
/* With the template's own limits, a few calls at once would take a tenant's whole quota. */
#define HELPER_REQUEST                                                                                                 \
    "{\"volumeMounts\":[{}],\"metadata\":{\"cordon.limits.memory\":\"32M\",\"cordon.limits.disk\":\"1M\","             \
    "\"cordon.limits.pids\":\"32\",\"cordon.limits.best_effort\":\"memory,disk,pids\"}}"

/* Whoever mounts the volume owns all of it. This is the id of E2B's `user`, and of a sandbox's own. */
enum { OWNER = 1000, ALL_PERMISSIONS = 0777 };

static int open_helper(Call *call, SandboxError *error)
{
    AUTO_JSON cJSON *request = json_parse(HELPER_REQUEST, strlen(HELPER_REQUEST), error);
    if (!request)
        return -1;
    cJSON *mount = json_member(request, "volumeMounts")->child;
    if (!json_set_text(mount, "name", call->item) || !json_set_text(mount, "path", MOUNT_POINT))
        return fail_memory(error);
    call->box = box_new(call->tenant, call->tenant->templates.items, error);
    if (!call->box)
        return -1;
    call->box->is_helper = true;
    if (box_take_request(call->box, request, error) < 0)
        return -1;
    return box_create(call->box, call, NO_SOURCE, 0, error);
}

/* Opens the call's sandbox, and returns the path there; or NULL after refusing. */
static const char *begin(Call *call, Visit *visit)
{
    SandboxError error;
    const char *given = call_query(call, "path");
    if (!given || strstr(arena_format(&call->arena, "/%s/", given), "/../")) {
        refuse(call, 400, "`path` is a path from the top of the volume, with no '..'");
        return NULL;
    }
    if (open_helper(call, &error) < 0) {
        refuse_error(call, &error);
        return NULL;
    }
    const char *path = path_join(&call->arena, MOUNT_POINT, given + strspn(given, "/"));
    if (call_enter(call, visit) < 0)
        return NULL;
    return path;
}

static void put_entry(JsonWriter *json, const char *path, const SandboxDetails *details)
{
    static const char *const types[] = {
        [CORDON_FILE] = "file", [CORDON_DIRECTORY] = "directory", [CORDON_LINK] = "symlink"};
    static const char *const times[] = {"atime", "mtime", "ctime", NULL};
    const char *shown = text_equal(path, MOUNT_POINT) ? "/" : path + strlen(MOUNT_POINT);
    json_begin(json, NULL, '{');
    json_put_text(json, "name", path_last_part(shown));
    json_put_text(json, "path", shown);
    json_put_text(json, "type", details->type < COUNT(types) ? types[details->type] : "unknown");
    json_put_integer(json, "size", (int64_t)details->bytes);
    json_put_integer(json, "mode", details->mode & ALL_PERMISSIONS);
    json_put_integer(json, "uid", OWNER);
    json_put_integer(json, "gid", OWNER);
    EACH_STRING(name, times)
        json_put_time(json, *name, details->modified_ns / NS_PER_MS);
    if (details->target && path_within(details->target, MOUNT_POINT))
        json_put_text(json, "target", details->target + strlen(MOUNT_POINT));
    else if (details->target)
        json_put_text(json, "target", details->target);
    json_end(json, '}');
}

static int reply_entry(Call *call, unsigned status, const char *path)
{
    Listing listing = {.call = call};
    if (read_listing(&listing, path, 0, CORDON_NO_FOLLOW) < 0)
        return -1;
    JsonWriter json = {0};
    put_entry(&json, path, &listing.entries.items[0]);
    return reply_json(call, status, &json);
}

static int describe(Call *call)
{
    AUTO_VISIT Visit visit = {0};
    const char *path = begin(call, &visit);
    if (!path)
        return -1;
    return reply_entry(call, 200, path);
}

/* From the body or else the query; -1 if neither has it, and -2 if it is no number. */
static int64_t read_number(const Call *call, const char *name)
{
    const cJSON *member = json_member(call->json, name);
    const char *text = call_query(call, name);
    if (member && !cJSON_IsNull(member))
        return cJSON_IsNumber(member) && member->valuedouble >= 0 ? json_number(call->json, name) : -2;
    if (!text)
        return -1;
    if (!*text || text[strspn(text, "0123456789")])
        return -2;
    return strtoll(text, NULL, 10);
}

static int list(Call *call)
{
    AUTO_VISIT Visit visit = {0};
    Listing listing = {.call = call};
    int64_t depth = MIN(MAX(read_number(call, "depth"), 1), MOST_LEVELS);
    const char *path = begin(call, &visit);
    if (!path || read_listing(&listing, path, (uint32_t)depth, 0) < 0)
        return -1;
    if (listing.entries.items[0].type != CORDON_DIRECTORY)
        return refuse_not_directory(call, path);
    AUTO(json_writer_free) JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    for (size_t i = 1; i < listing.entries.count; i++) {
        AUTO_ARENA Arena scratch = {0};
        const char *full = path_join(&scratch, path, listing.entries.items[i].below);
        if (scratch.failed || call_reserve(call, listing.held + 2 * json.buffer.size) < 0)
            return -1;
        put_entry(&json, full, &listing.entries.items[i]);
    }
    json_end(&json, ']');
    call->weight += (int64_t)listing.held;
    return reply_json(call, 200, &json);
}

static int check_metadata(Call *call)
{
    static const char *const ids[] = {"uid", "gid", NULL};
    EACH_STRING(name, ids)
        if (read_number(call, *name) != -1 && read_number(call, *name) != OWNER)
            return refuse(call, 400, "a volume's files belong to the sandbox that mounts it, so `%s` can only be %d",
                          *name, OWNER);
    if (read_number(call, "mode") < -1 || read_number(call, "mode") > ALL_PERMISSIONS)
        return refuse(call, 400, "`mode` is a number from 0 to %d, which is 0777", ALL_PERMISSIONS);
    return 0;
}

static int set_mode_and_reply(Call *call, unsigned status, const char *path)
{
    int64_t mode = read_number(call, "mode");
    if (mode < 0)
        return reply_entry(call, status, path);
    SandboxError error;
    AUTO(result_scope) SandboxResult *result = NULL;
    const char *const argv[] = {"chmod", arena_format(&call->arena, "%o", (unsigned)mode), path, NULL};
    if (cordon_run(call->box->sandbox, argv, &result, &error) < 0)
        return refuse_error(call, &error);
    if (reply_entry(call, status, path) < 0)
        return -1;
    if (result->exit_code)
        return refuse(call, 500, "%s", result->err);
    return 0;
}

/* Without force, a call makes one new thing, in a directory that is there. */
static int check_place(Call *call, const char *path, bool forced)
{
    SandboxEntry entry;
    SandboxError error;
    if (forced)
        return 0;
    if (box_stat(call->box, path, &entry, &error) == 0)
        return refuse(call, 409, "path '%s' already exists; pass `force`", call_query(call, "path"));
    const char *parent = path_parent(&call->arena, path);
    if (box_stat(call->box, parent, &entry, &error) < 0)
        return refuse_lookup(call, parent, &error);
    return 0;
}

static int make_directory(Call *call)
{
    if (check_metadata(call) < 0)
        return -1;
    SandboxError error;
    AUTO_VISIT Visit visit = {0};
    const char *path = begin(call, &visit);
    if (!path || check_place(call, path, text_equal(call_query(call, "force"), "true")) < 0)
        return -1;
    if (cordon_make_directory(call->box->sandbox, path, CORDON_AS_COMMAND, &error) < 0)
        return refuse_path(call, path, &error);
    return set_mode_and_reply(call, 201, path);
}

static int write_file(Call *call)
{
    if (check_metadata(call) < 0)
        return -1;
    SandboxError error;
    AUTO_VISIT Visit visit = {0};
    const char *path = begin(call, &visit);
    /* The clients promise that a write replaces a file. */
    if (!path || check_place(call, path, !text_equal(call_query(call, "force"), "false")) < 0)
        return -1;
    int status;
    if (call->spooled)
        status = cordon_write_file_from(call->box->sandbox, path, call->spool, 0, CORDON_AS_COMMAND, &error);
    else
        status = cordon_write_file(call->box->sandbox, path, "", 0, 0, CORDON_AS_COMMAND, &error);
    if (status < 0)
        return refuse_path(call, path, &error);
    return set_mode_and_reply(call, 201, path);
}

static int read_file(Call *call)
{
    AUTO_VISIT Visit visit = {0};
    const char *path = begin(call, &visit);
    if (!path)
        return -1;
    return transfer_send_file(call, path);
}

static int update(Call *call)
{
    if (check_metadata(call) < 0)
        return -1;
    AUTO_VISIT Visit visit = {0};
    const char *path = begin(call, &visit);
    if (!path)
        return -1;
    return set_mode_and_reply(call, 200, path);
}

static int remove_path(Call *call)
{
    SandboxError error;
    AUTO_VISIT Visit visit = {0};
    const char *path = begin(call, &visit);
    if (!path)
        return -1;
    if (text_equal(path, MOUNT_POINT))
        return refuse(call, 400, "that is the whole volume; destroy it instead");
    if (cordon_remove_file(call->box->sandbox, path, CORDON_AS_COMMAND | CORDON_RECURSIVE, &error) < 0)
        return refuse_lookup(call, path, &error);
    return reply_empty(call, 204);
}

const Route volume_file_routes[] = {
    {"GET", "/volumecontent/*/dir", list, .tool = "list_files"},
    {"POST", "/volumecontent/*/dir", make_directory, .tool = "write_file"},
    {"GET", "/volumecontent/*/path", describe, .tool = "list_files"},
    {"PATCH", "/volumecontent/*/path", update, .tool = "write_file"},
    {"DELETE", "/volumecontent/*/path", remove_path, .tool = "write_file"},
    {"GET", "/volumecontent/*/file", read_file, .tool = "read_file"},
    {"PUT", "/volumecontent/*/file", write_file, .body = BODY_UPLOAD, .tool = "write_file"},
    {0},
};
