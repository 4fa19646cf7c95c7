/* E2B's control plane: the life of sandboxes. */
#include "base/io.h"
#include "base/text.h"
#include "serve/commands.h"
#include "serve/replicas.h"

/* The oldest envd with everything that the clients ask for by version. */
#define ENVD_VERSION "0.6.4"
#define ABILITIES (CORDON_CAN_ARGV | CORDON_CAN_STATE | CORDON_CAN_INPUT | CORDON_CAN_SIGNALS | CORDON_CAN_OVERLAP)
/* In the metadata, since E2B's clients show no member that they do not know. */
#define RESTORED "cordon.restored_from"

const char *box_template_id(const Box *box)
{
    const char *id = json_text(box->recipe, "template_id");
    return id ? id : box->origin->name;
}

const char *box_template_name(const Box *box)
{
    const char *name = json_text(box->recipe, "template_name");
    return name ? name : box_template_id(box);
}

static void put_metadata(JsonWriter *json, const Box *box)
{
    json_begin(json, "metadata", '{');
    for (size_t i = 0; i < box->metadata.count; i += 2)
        if (!text_equal(box->metadata.items[i], RESTORED))
            json_put_text(json, box->metadata.items[i], box->metadata.items[i + 1]);
    if (box->restored_ms)
        json_put_time(json, RESTORED, box->restored_ms);
    json_end(json, '}');
}

void put_box_summary(JsonWriter *json, Box *box)
{
    HOLD(&box->lock);
    json_put_text(json, "sandboxID", box->id);
    json_put_text(json, "templateID", box_template_id(box));
    json_put_text(json, "alias", box_template_name(box));
    json_put_text(json, "clientID", "cordon");
    json_put_text(json, "envdVersion", ENVD_VERSION);
    json_put_text(json, "state", box->paused ? "paused" : "running");
    json_put_time(json, "startedAt", box->started_ms);
    json_put_time(json, "endAt", box->end_ms);
    json_put_integer(json, "cpuCount", box_cpu_count(box));
    json_put_integer(json, "memoryMB", box->memory >> 20);
    json_put_integer(json, "diskSizeMB", box->disk >> 20);
    put_metadata(json, box);
    if (cJSON_IsArray(json_member(box->request, "volumeMounts")))
        json_put_value(json, "volumeMounts", json_member(box->request, "volumeMounts"));
}

/* No call gives a proxy's password back. */
static void put_network(JsonWriter *json, const cJSON *network)
{
    if (!cJSON_IsObject(network))
        return;
    AUTO_JSON cJSON *shown = cJSON_Duplicate(network, true);
    cJSON *proxy = json_member(shown, "egressProxy");
    json_set_copy(proxy, "password", NULL);
    json->buffer.failed |= !shown;
    if (shown)
        json_put_value(json, "network", shown);
}

void put_box(JsonWriter *json, const char *name, Box *box)
{
    json_begin(json, name, '{');
    put_box_summary(json, box);
    HOLD(&box->lock);
    json_put_text(json, "domain", box->server->domain);
    json_put_text(json, "envdAccessToken", box->token);
    json_put_text(json, "trafficAccessToken", box->traffic_token);
    json_put_bool(json, "allowInternetAccess", box->internet);
    put_network(json, json_member(box->request, "network"));
    json_begin(json, "lifecycle", '{');
    json_put_text(json, "onTimeout", box->pauses_on_timeout ? "pause" : "kill");
    json_put_bool(json, "autoResume", box->resumes_on_traffic);
    json_end(json, '}');
    json_put_raw(json, "cordon", box->description);
    json_end(json, '}');
}

static int reply_box(Call *call, unsigned status)
{
    JsonWriter json = {0};
    put_box(&json, NULL, call->box);
    return reply_json(call, status, &json);
}

/* `mcp` needs nothing here: the client itself starts the program `mcp-gateway`, in the template of that name. */
static int check_features(Call *call)
{
    const cJSON *iam = json_member(call->json, "iam");
    if (cJSON_IsTrue(iam) || cJSON_IsObject(iam) || cJSON_GetArraySize(iam))
        return refuse(call, 400, "cordon serve does not support `iam`");
    return 0;
}

static int check_abilities(Call *call, const Template *origin)
{
    uint64_t missing = ABILITIES & ~origin->abilities;
    if (missing)
        return refuse(call, 501, "the server's backend lacks the ability '%s', which E2B's protocol takes",
                      cordon_ability_name(missing & -missing));
    return 0;
}

static int create_here(Call *call)
{
    SandboxError error;
    int64_t timeout_ms = call_timeout(call, "timeout", text_after(call->path, "/v2/") ? 300 : 15);
    if (timeout_ms < 0 || check_features(call) < 0)
        return -1;
    AUTO(start_free) Start start = NO_START;
    if (replicas_find_start(call, json_text(call->json, "templateID"), &start) < 0 ||
        check_abilities(call, start.origin) < 0)
        return -1;
    AUTO(box_scope) Box *box = box_new(call->tenant, start.origin, &error);
    if (!box || box_take_recipe(box, start.recipe, &error) < 0 || box_take_request(box, call->json, &error) < 0 ||
        box_create(box, call, (Source){.checkpoint = start.checkpoint}, timeout_ms, &error) < 0)
        return refuse_error(call, &error);
    if (box_start_services(box, &error) < 0) {
        box_close(box, NULL);
        return refuse_error(call, &error);
    }
    call->box = TAKE(box);
    /* Nobody could learn its id. */
    if (reply_box(call, 201) < 0 || !call->response || call->arena.failed)
        box_kill(call->box, &error);
    return 0;
}

static int create_once(Call *call)
{
    return idempotency_create(call, create_here);
}

static int create(Call *call)
{
    if (idempotency_mark(call) < 0)
        return -1;
    return replicas_place(call, create_once);
}

static int describe_template(Call *call)
{
    SandboxError error;
    AUTO(start_free) Start start = NO_START;
    if (start_find(call->tenant, call->item, &start, &error) < 0)
        return refuse_error(call, &error);
    return reply_text(call, 200, start.origin->description);
}

static int get(Call *call)
{
    if (call_find(call) < 0)
        return -1;
    return reply_box(call, 200);
}

static int destroy(Call *call)
{
    SandboxError error;
    if (call_find(call) < 0)
        return -1;
    /* Another box may take its place until the moment that it is killed. */
    for (;;) {
        AUTO(box_scope) Box *box = box_find(call->server, call->item);
        if (!box)
            break;
        if (box_kill(box, &error) < 0)
            return refuse(call, 500, "the sandbox has ended, but is still stored: %s", error.message);
    }
    /* The shutdown may have got to it first, and saved it. */
    if (call->server->stopping)
        return refuse(call, 503, "the server is shutting down");
    return reply_empty(call, 204);
}

static void lengthen(Box *box, int64_t timeout_ms)
{
    if (deadline_after(timeout_ms) > box->deadline)
        box_set_timeout(box, timeout_ms);
}

static int move_deadline(Call *call, const char *name, int64_t fallback, void (*move)(Box *box, int64_t timeout_ms))
{
    if (call_find(call) < 0)
        return -1;
    int64_t timeout_ms = call_timeout(call, name, fallback);
    if (timeout_ms < 0 || call_claim(call) < 0)
        return -1;
    bool paused = call->box->paused;
    if (!paused)
        move(call->box, timeout_ms);
    box_unclaim(call->box);
    if (paused)
        return refuse(call, 404, "sandbox '%s' is paused, so it has no timeout; connect to it first", call->item);
    return reply_empty(call, 204);
}

static int set_timeout(Call *call)
{
    return move_deadline(call, "timeout", -1, box_set_timeout);
}

static int refresh(Call *call)
{
    return move_deadline(call, "duration", 15, lengthen);
}

static int pause_box(Call *call)
{
    if (call_find(call) < 0 || call_claim(call) < 0)
        return -1;
    SandboxError error;
    bool was_paused = call->box->paused;
    int status = 0;
    if (!was_paused)
        status = box_pause(call->box, !cJSON_IsFalse(json_member(call->json, "memory")), &error);
    box_unclaim(call->box);
    if (was_paused)
        return refuse(call, 409, "sandbox '%s' is already paused", call->item);
    if (status < 0)
        return refuse_error(call, &error);
    return reply_empty(call, 204);
}

/* For a client that wants a paused sandbox back without its processes. */
static int drop_processes(Call *call)
{
    if (call_claim(call) < 0)
        return -1;
    SandboxError error;
    Box *box = call->box;
    int status = 0;
    if (box->paused && box->is_open && box->is_saved)
        status = box_retire(box, &error);
    else if (box->paused && box->is_open)
        status = cordon_control(box->sandbox, "kill", NULL, NULL, &error);
    box_unclaim(box);
    if (status < 0)
        return refuse_error(call, &error);
    return 0;
}

static int join(Call *call)
{
    if (call_find(call) < 0)
        return -1;
    int64_t timeout_ms = call_timeout(call, "timeout", 300);
    if (timeout_ms < 0 || (cJSON_IsFalse(json_member(call->json, "memory")) && drop_processes(call) < 0))
        return -1;
    int resumed = call_claim_awake(call, timeout_ms);
    if (resumed < 0)
        return -1;
    lengthen(call->box, timeout_ms);
    box_unclaim(call->box);
    return reply_box(call, resumed ? 201 : 200);
}

static int unsupported(Call *call)
{
    return refuse(call, 501, "cordon serve does not support %s %s", call->method, call->path);
}

const Route control_routes[] = {
    {"POST", "/v2/sandboxes", create},
    {"POST", "/sandboxes", create},
    {"GET", "/sandboxes/*", get},
    {"DELETE", "/sandboxes/*", destroy},
    {"POST", "/v2/sandboxes/*/connect", join},
    {"POST", "/sandboxes/*/connect", join},
    {"POST", "/sandboxes/*/resume", join},
    {"POST", "/sandboxes/*/pause", pause_box},
    {"POST", "/sandboxes/*/timeout", set_timeout},
    {"POST", "/sandboxes/*/refreshes", refresh},
    {"GET", "/cordon/templates/*", describe_template},
    {NULL, "/**", unsupported, .body = BODY_BYTES},
    {0},
};
