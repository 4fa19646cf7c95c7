/* The calls by which E2B's clients build a template. See build.h. */
#include "base/io.h"
#include "base/text.h"
#include "serve/build.h"
#include "serve/state.h"

enum { WAITING_MS = 3600000, MOST_UNFINISHED = 16, MOST_REMEMBERED = 64, MOST_UPLOADS = 128, LOG_PAGE = 100 };
enum { MOST_STEPS = 1000 };

#define UPLOADS "/cordon/uploads/"

void build_drop_inputs(Build *build)
{
    for (size_t i = 0; i < build->uploads.count; i++) {
        close_fd(&build->uploads.items[i].fd);
        share_return(build->tenant, NULL, SHARE_SPOOL, build->uploads.items[i].size);
    }
    build->uploads.count = 0;
    cJSON_Delete(TAKE(build->order));
}

static void build_free(Build *build)
{
    build_drop_inputs(build);
    arena_free(&build->arena);
    free(build);
}

DEFINE_SCOPE(build, Build *, build_free)

void builds_expire(Tenant *tenant, bool all)
{
    int finished = 0;
    HOLD(&tenant->build_lock);
    for (Build **link = &tenant->builds; *link;) {
        Build *build = *link;
        bool is_over = build->state == BUILD_READY || build->state == BUILD_FAILED;
        if (is_over)
            finished++;
        bool is_due = all || clock_us() > build->forget_at || (is_over && finished > MOST_REMEMBERED);
        if (is_due && build->state != BUILD_RUNNING) {
            *link = build->next;
            build_free(build);
        } else {
            link = &build->next;
        }
    }
}

static int read_tags(Call *call, Reference reference, bool is_tagged, Build *build)
{
    SandboxError error;
    const cJSON *given = json_member(call->json, "tags");
    Strings tags = json_strings(&call->arena, given);
    if (tags.count != (size_t)cJSON_GetArraySize(given) || tags.count > MOST_TAGS)
        return refuse(call, 400, "`tags` is a list of at most %d strings", MOST_TAGS);
    if (is_tagged || !tags.count)
        strings_add(&call->arena, &tags, reference.tag);
    EACH_STRING(tag, tags.items)
        if (reference_check(call->tenant, (Reference){reference.name, *tag}, &error) < 0)
            return refuse_error(call, &error);
    build->tags = strings_copy(&build->arena, tags.items);
    return call->arena.failed || build->arena.failed ? -1 : 0;
}

static int reply_requested(Call *call, const Build *build, const char *name)
{
    const char *const names[] = {name, NULL};
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "templateID", build->template_id);
    json_put_text(&json, "buildID", build->id);
    json_put_bool(&json, "public", false);
    json_put_texts(&json, "names", names);
    json_put_texts(&json, "aliases", names);
    json_put_texts(&json, "tags", build->tags.items);
    json_end(&json, '}');
    return reply_json(call, 202, &json);
}

static int request(Call *call)
{
    SandboxError error;
    Tenant *tenant = call->tenant;
    const char *given = json_text(call->json, json_text(call->json, "name") ? "name" : "alias");
    Reference reference = reference_parse(&call->arena, given ? given : "");
    AUTO(build_scope) Build *build = calloc(1, sizeof *build);
    if (!build)
        return -1;
    *build = (Build){.tenant = tenant,
                     .memory_mb = json_number(call->json, "memoryMB"),
                     .cpu_count = json_number(call->json, "cpuCount"),
                     .forget_at = deadline_after(WAITING_MS)};
    if (read_tags(call, reference, given && strchr(given, ':'), build) < 0)
        return -1;
    if (random_text(build->id, sizeof build->id, BOX_ID_ALPHABET, &error) < 0 ||
        random_text(build->upload_token, sizeof build->upload_token, HEX, &error) < 0 ||
        recipe_reserve(tenant, reference.name, build->template_id, &error) < 0)
        return refuse_error(call, &error);
    HOLD(&tenant->build_lock);
    int unfinished = 0;
    for (Build *other = tenant->builds; other; other = other->next) {
        /* An upload does not say which of a template's builds it is for, so only the newest can wait. */
        if (other->state == BUILD_WAITING && text_equal(other->template_id, build->template_id)) {
            other->state = BUILD_FAILED;
            other->failure = "a later build of the same template took its place";
            build_drop_inputs(other);
        }
        if (other->state == BUILD_WAITING || other->state == BUILD_RUNNING)
            unfinished++;
    }
    if (unfinished >= MOST_UNFINISHED)
        return refuse(call, 429, "%d builds are under way; wait for one to end", MOST_UNFINISHED);
    build->next = tenant->builds;
    tenant->builds = TAKE(build);
    return reply_requested(call, tenant->builds, reference.name);
}

/* Under the lock: the newest build of the call's template, or the one with that id; or NULL. */
static Build *find(const Call *call, const char *id)
{
    for (Build *build = call->tenant->builds; build; build = build->next)
        if (text_equal(build->template_id, call->item) && (!id || text_equal(build->id, id)))
            return build;
    return NULL;
}

/* Under the lock. NULL after refusing. */
static Build *find_waiting(Call *call, const char *id)
{
    Build *build = find(call, id);
    if (build && build->state == BUILD_WAITING)
        return build;
    if (!build)
        refuse(call, 404, "template '%s' has no such build", call->item);
    else
        refuse(call, 409, "%s", build->failure ? build->failure : "the build has already started");
    return NULL;
}

static Upload *find_upload(const Build *build, const char *hash)
{
    for (size_t i = 0; i < build->uploads.count; i++)
        if (text_equal(build->uploads.items[i].hash, hash))
            return &build->uploads.items[i];
    return NULL;
}

static int offer_upload(Call *call)
{
    const char *host = call_header(call, "Host");
    bool is_secure = call->server->certificate || text_equal(call_header(call, "X-Forwarded-Proto"), "https");
    if (!host || !is_plain_name(call->subitem))
        return refuse(call, 400, "this takes a Host header, and a hash in letters and digits");
    HOLD(&call->tenant->build_lock);
    const Build *build = find_waiting(call, NULL);
    if (!build)
        return -1;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_bool(&json, "present", find_upload(build, call->subitem));
    json_put_text(&json, "url",
                  arena_format(&call->arena, "%s://%s" UPLOADS "%s/%s", is_secure ? "https" : "http", host,
                               build->upload_token, call->subitem));
    json_end(&json, '}');
    return reply_json(call, 201, &json);
}

/* Under the lock. */
static Build *find_by_token(const Tenant *tenant, const char *token)
{
    for (Build *build = tenant->builds; build; build = build->next)
        if (build->state == BUILD_WAITING && secret_equal(token, build->upload_token))
            return build;
    return NULL;
}

static int refuse_upload(Call *call)
{
    return refuse(call, 401, "no build is waiting for an upload at this address");
}

int builds_check_token(Call *call)
{
    const char *rest = text_after(call->path, UPLOADS);
    const char *token = arena_bytes(&call->arena, rest, strcspn(rest, "/"));
    for (size_t i = 0; i < call->server->tenants.count; i++) {
        Tenant *tenant = &call->server->tenants.items[i];
        HOLD(&tenant->build_lock);
        if (find_by_token(tenant, token)) {
            call->tenant = tenant;
            return 0;
        }
    }
    return refuse_upload(call);
}

static int take_upload(Call *call)
{
    HOLD(&call->tenant->build_lock);
    Build *build = find_by_token(call->tenant, call->item);
    if (!build)
        return refuse_upload(call);
    if (!call->spooled || !is_plain_name(call->subitem) || build->uploads.count == MOST_UPLOADS)
        return refuse(call, 400, "a build takes up to %d uploads, each a tar under its hash", MOST_UPLOADS);
    if (find_upload(build, call->subitem))
        return reply_empty(call, 200);
    Upload upload = {arena_text(&build->arena, call->subitem), call->spool, call->taken[SHARE_SPOOL]};
    LIST_ADD(&build->arena, &build->uploads, upload);
    if (!find_upload(build, call->subitem))
        return -1;
    /* The build has them now. */
    call->spool = -1;
    call->taken[SHARE_SPOOL] = 0;
    return reply_empty(call, 200);
}

static int check_order(Call *call)
{
    SandboxError error;
    const char *image = json_text(call->json, "fromImage");
    const cJSON *steps = json_member(call->json, "steps");
    if (!image == !json_text(call->json, "fromTemplate"))
        return refuse(call, 400, "give one of `fromImage` and `fromTemplate`");
    if (cJSON_IsObject(json_member(call->json, "fromImageRegistry")))
        return refuse(call, 400, "the server pulls with its operator's `docker login`, and takes no other credentials");
    if ((steps && !cJSON_IsArray(steps)) || cJSON_GetArraySize(steps) > MOST_STEPS)
        return refuse(call, 400, "`steps` is a list of at most %d", MOST_STEPS);
    if (image && recipe_check_image(call->tenant, image, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

static int start_thread(Build *build, SandboxError *error)
{
    Server *server = build->tenant->server;
    HOLD(&server->lock);
    if (server->stopping)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "the server is shutting down");
    if (start_detached(build_run, build, error) < 0)
        return -1;
    server->builder_count++;
    return 0;
}

static int start(Call *call)
{
    SandboxError error;
    HOLD(&call->tenant->build_lock);
    Build *build = find_waiting(call, call->subitem);
    if (!build)
        return -1;
    build->state = BUILD_FAILED;
    build->failure = "the build was refused";
    if (check_order(call) == 0) {
        build->order = TAKE(call->json);
        if (start_thread(build, &error) == 0) {
            build->state = BUILD_RUNNING;
            build->failure = NULL;
            return reply_empty(call, 202);
        }
        refuse_error(call, &error);
    }
    build_drop_inputs(build);
    return -1;
}

static void put_log(JsonWriter *json, const Build *build, size_t first)
{
    size_t end = build->log.count;
    if (first < end && end - first > LOG_PAGE)
        end = first + LOG_PAGE;
    json_begin(json, "logs", '[');
    for (size_t i = first; i < end; i++)
        json_put_text(json, NULL, build->log.items[i].message);
    json_end(json, ']');
    json_begin(json, "logEntries", '[');
    for (size_t i = first; i < end; i++) {
        json_begin(json, NULL, '{');
        json_put_time(json, "timestamp", build->log.items[i].time_ms);
        json_put_text(json, "level", build->log.items[i].level);
        json_put_text(json, "message", build->log.items[i].message);
        json_end(json, '}');
    }
    json_end(json, ']');
}

static int reply_status(Call *call, const Build *build)
{
    static const char *const states[] = {
        [BUILD_WAITING] = "waiting", [BUILD_RUNNING] = "building", [BUILD_READY] = "ready", [BUILD_FAILED] = "error"};
    const char *offset = call_query(call, "logsOffset");
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "templateID", call->item);
    json_put_text(&json, "buildID", call->subitem);
    json_put_text(&json, "status", states[build->state]);
    put_log(&json, build, offset ? strtoul(offset, NULL, 10) : 0);
    if (build->state == BUILD_FAILED) {
        json_begin(&json, "reason", '{');
        json_put_text(&json, "message", build->failure);
        json_put_text(&json, "step", build->failed_step ? build->failed_step : "base");
        json_end(&json, '}');
    }
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

static int status(Call *call)
{
    HOLD(&call->tenant->build_lock);
    const Build *build = find(call, call->subitem);
    if (build)
        return reply_status(call, build);
    /* Its log is gone, but not its result. */
    pthread_mutex_lock(&call->tenant->catalog_lock);
    bool is_ready = recipe_build_of(catalog_find(call->tenant, KIND_TEMPLATE, call->item), call->subitem);
    pthread_mutex_unlock(&call->tenant->catalog_lock);
    if (!is_ready)
        return refuse(call, 404, "template '%s' has no such build; a restart of the server ends one", call->item);
    return reply_status(call, &(Build){.state = BUILD_READY});
}

const Route build_routes[] = {
    {"POST", "/v3/templates", request},
    {"GET", "/templates/*/files/*", offer_upload, .tool = "write_file"},
    {"POST", "/v2/templates/*/builds/*", start, .tool = "exec_command"},
    {"GET", "/templates/*/builds/*/status", status},
    {0},
};

const Route upload_routes[] = {{"PUT", UPLOADS "*/*", take_upload, .body = BODY_UPLOAD}, {0}};
