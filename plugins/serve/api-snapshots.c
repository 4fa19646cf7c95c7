/* Snapshots and forks. Both take a sandbox's files, and none of its processes. */
#include "base/error.h"
#include "base/text.h"
#include "serve/commands.h"
#include "serve/replicas.h"
#include "serve/state.h"

enum { MOST_FORKS = 20 };

static void put_snapshot(JsonWriter *json, Arena *arena, const char *id, const char *name, const char *tag)
{
    json_begin(json, NULL, '{');
    json_put_text(json, "snapshotID", arena_format(arena, "%s:%s", name ? name : id, tag));
    json_begin(json, "names", '[');
    if (name)
        json_put_text(json, NULL, arena_format(arena, "%s:%s", name, tag));
    json_end(json, ']');
    json_end(json, '}');
}

/* Under a claim. */
static int save(Box *box, Reference reference, char id[static BOX_ID_SIZE], SandboxError *error)
{
    char build_id[BOX_ID_SIZE];
    AUTO_JSON cJSON *recipe = recipe_of_box(box);
    if (!recipe)
        return fail_memory(error);
    if (random_text(build_id, sizeof build_id, BOX_ID_ALPHABET, error) < 0 ||
        recipe_reserve(box->tenant, reference.name, id, error) < 0)
        return -1;
    NewBuild build = {id, build_id, (const char *const[]){reference.tag, NULL}, recipe};
    if (box_hold_still(box, recipe_publish, &build, error) == 0)
        return 0;
    recipe_abandon(box->tenant, id);
    return -1;
}

static int take_snapshot(Call *call)
{
    SandboxError error;
    const cJSON *name = json_member(call->json, "name");
    Reference reference = {.tag = DEFAULT_TAG};
    if (name && !cJSON_IsNull(name)) {
        reference = reference_parse(&call->arena, cJSON_IsString(name) ? name->valuestring : "");
        if (reference_check(call->tenant, reference, &error) < 0)
            return refuse_error(call, &error);
    }
    if (call_find(call) < 0 || call_claim_running(call) < 0)
        return -1;
    char id[BOX_ID_SIZE];
    if (is_first_replica(call->server)) {
        int status = save(call->box, reference, id, &error);
        box_unclaim(call->box);
        if (status < 0)
            return refuse_error(call, &error);
    } else if (replicas_send_snapshot(call, reference, id) < 0) {
        return -1;
    }
    JsonWriter json = {0};
    put_snapshot(&json, &call->arena, id, reference.name, reference.tag);
    return reply_json(call, 201, &json);
}

/* Adds those of the template's tags that name a snapshot which the call asks for. Returns whether there was any. */
static bool put_matches(Call *call, JsonWriter *json, const cJSON *record)
{
    const char *sandbox = call_query(call, "sandboxID");
    const char *wanted = call_query(call, "name");
    const char *id = json_text(record, "id");
    const char *name = json_text(record, "name");
    AUTO_ARENA Arena arena = {0};
    Reference reference = reference_parse(&arena, wanted ? wanted : "");
    if (*reference.name && !text_equal(reference.name, name) && !text_equal(reference.name, id))
        return false;
    bool found = false;
    const cJSON *tag;
    cJSON_ArrayForEach(tag, json_member(record, "tags")) {
        const cJSON *recipe = json_member(json_member(record, "builds"), tag->valuestring);
        const char *source = json_text(recipe, "sandbox");
        if (!source || (sandbox && *sandbox && !text_equal(sandbox, source)))
            continue;
        if (wanted && strchr(wanted, ':') && !text_equal(reference.tag, tag->string))
            continue;
        put_snapshot(json, &arena, id, name, tag->string);
        found = true;
    }
    call->arena.failed |= arena.failed;
    return found;
}

static int list(Call *call)
{
    return reply_record_page(call, KIND_TEMPLATE, put_matches);
}

/* With a tag, only that goes, unless it is the last. */
static int destroy(Call *call)
{
    SandboxError error;
    Reference reference = reference_parse(&call->arena, call->item);
    bool has_tag = strchr(call->item, ':');
    if (template_named(call->tenant, reference.name))
        return refuse(call, 403, "'%s' is one of the server's own templates", reference.name);
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record = catalog_find(call->tenant, KIND_TEMPLATE, reference.name);
    const cJSON *tags = json_member(record, "tags");
    if (!record || (has_tag && !json_member(tags, reference.tag)))
        return refuse(call, 404, "template '%s' not found", call->item);
    int status;
    if (has_tag && cJSON_GetArraySize(tags) > 1) {
        AUTO_JSON cJSON *changed = cJSON_Duplicate(record, true);
        if (!json_set_copy(json_member(changed, "tags"), reference.tag, NULL))
            return -1;
        status = recipe_store(call->tenant, changed, &error);
    } else {
        status = catalog_remove(call->tenant, KIND_TEMPLATE, record, &error);
    }
    if (status < 0)
        return refuse_error(call, &error);
    return reply_empty(call, 204);
}

typedef struct Fork {
    const Call *call;
    int64_t timeout_ms;
    Box *box; /* a reference; NULL if it failed */
    SandboxError error;
} Fork;

/* Nothing may change the source's request or its files meanwhile. */
static int make_fork(Box *source, void *context, SandboxError *error)
{
    Fork *fork = context;
    AUTO(box_scope) Box *box = box_new(source->tenant, source->origin, error);
    if (!box || box_take_recipe(box, source->recipe, error) < 0 || box_take_request(box, source->request, error) < 0)
        return -1;
    idempotency_forget(box->request);
    if (box_create(box, fork->call, (Source){-1, source->sandbox}, fork->timeout_ms, error) < 0)
        return -1;
    fork->box = TAKE(box);
    return 0;
}

/* The rest are copies of the first, in which nothing has run, so that the sandbox is frozen for only one copy. */
static void copy_first(Fork *forks, size_t count)
{
    bool claimed = box_claim(forks[0].box);
    for (size_t i = 1; i < count; i++) {
        if (claimed)
            make_fork(forks[0].box, &forks[i], &forks[i].error);
        else
            cordon_fail(&forks[i].error, CORDON_E_SETUP, 0, "the first fork has ended");
    }
    if (claimed)
        box_unclaim(forks[0].box);
}

static void start_fork(Fork *fork)
{
    if (!fork->box || box_start_services(fork->box, &fork->error) == 0)
        return;
    box_close(fork->box, NULL);
    box_release(TAKE(fork->box));
}

static void put_fork(JsonWriter *json, const Fork *fork)
{
    json_begin(json, NULL, '{');
    if (fork->box) {
        put_box(json, "sandbox", fork->box);
    } else {
        json_begin(json, "error", '{');
        json_put_integer(json, "code", status_of_error(&fork->error));
        json_put_text(json, "message", fork->error.message);
        json_end(json, '}');
    }
    json_end(json, '}');
}

static int fork_box(Call *call)
{
    const cJSON *given = json_member(call->json, "count");
    int64_t count = given && !cJSON_IsNull(given) ? json_number(call->json, "count") : 1;
    if (count < 1 || count > MOST_FORKS)
        return refuse(call, 400, "`count` is from 1 to %d", MOST_FORKS);
    int64_t timeout_ms = call_timeout(call, "timeout", 300);
    Fork *forks = arena_alloc(&call->arena, (size_t)count * sizeof *forks);
    if (timeout_ms < 0 || !forks || call_find(call) < 0 || call_claim_running(call) < 0)
        return -1;
    for (int64_t i = 0; i < count; i++)
        forks[i] = (Fork){call, timeout_ms};
    int status = box_hold_still(call->box, make_fork, &forks[0], &forks[0].error);
    box_unclaim(call->box);
    if (status < 0)
        return refuse_error(call, &forks[0].error);
    copy_first(forks, (size_t)count);

    JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    for (int64_t i = 0; i < count; i++) {
        start_fork(&forks[i]);
        put_fork(&json, &forks[i]);
        box_release(forks[i].box);
    }
    json_end(&json, ']');
    return reply_json(call, 201, &json);
}

const Route snapshot_routes[] = {
    {"POST", "/sandboxes/*/snapshots", take_snapshot},
    {"POST", "/sandboxes/*/fork", fork_box},
    {"GET", "/snapshots", list},
    {"DELETE", "/templates/*", destroy},
    {0},
};
