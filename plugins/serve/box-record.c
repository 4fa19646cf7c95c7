/* What a client asked of a sandbox, and the record from which a later server makes the same box again. The record holds
 * the request and not the config, so a sandbox always opens under the operator's present policy. */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "serve/http.h"
#include "serve/state.h"

#include <stdio.h>
#include <sys/param.h>

enum { MOST_METADATA = 256 };

static int64_t cost_of(const cJSON *value)
{
    return value ? MAX(json_weigh(value) - FREE_BYTES, 0) : 0;
}

static int keep_copy(Box *box, const cJSON *value, cJSON **copy, SandboxError *error)
{
    if (!value)
        return 0;
    int64_t cost = cost_of(value);
    if (share_take(box->tenant, NULL, SHARE_MEMORY, cost, error) < 0)
        return -1;
    box->cost += cost;
    *copy = cJSON_Duplicate(value, true);
    if (!*copy)
        return fail_memory(error);
    return 0;
}

int box_take_recipe(Box *box, const cJSON *recipe, SandboxError *error)
{
    if (keep_copy(box, recipe, &box->recipe, error) < 0)
        return -1;
    /* The sandbox's account is root, whose home this is not. */
    if (json_text(recipe, "image") && text_equal(json_text(recipe, "user"), "user"))
        strings_add(&box->arena, &box->env, "HOME=" USER_HOME);
    return read_variables(&box->arena, json_member(recipe, "env"), &box->env, error);
}

static int read_metadata(Box *box, SandboxError *error)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, json_member(box->request, "metadata")) {
        if (!item->string || !cJSON_IsString(item) || box->metadata.count == 2 * MOST_METADATA)
            return cordon_fail(error, CORDON_E_INVALID, 0, "metadata must be an object of at most %d strings",
                               MOST_METADATA);
        strings_add(&box->arena, &box->metadata, arena_text(&box->arena, item->string));
        strings_add(&box->arena, &box->metadata, arena_text(&box->arena, item->valuestring));
    }
    return 0;
}

static int read_lifecycle(Box *box, SandboxError *error)
{
    const cJSON *resume = json_member(box->request, "autoResume");
    const cJSON *const flags[] = {json_member(box->request, "autoPause"), json_member(box->request, "autoPauseMemory"),
                                  cJSON_IsObject(resume) ? json_member(resume, "enabled") : resume};
    for (size_t i = 0; i < COUNT(flags); i++)
        if (flags[i] && !cJSON_IsBool(flags[i]) && !cJSON_IsNull(flags[i]))
            return cordon_fail(error, CORDON_E_INVALID, 0, "`%s` must be true or false", flags[i]->string);
    box->pauses_on_timeout = cJSON_IsTrue(flags[0]);
    box->keeps_processes = !cJSON_IsFalse(flags[1]);
    box->resumes_on_traffic = cJSON_IsTrue(flags[2]);
    if (box->pauses_on_timeout && box->server->state < 0)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0,
                           "autoPause: the server has nowhere to store a sandbox; its operator can pass --state");
    return 0;
}

int box_take_request(Box *box, const cJSON *request, SandboxError *error)
{
    if (keep_copy(box, request, &box->request, error) < 0 || read_metadata(box, error) < 0 ||
        read_lifecycle(box, error) < 0)
        return -1;
    const cJSON *is_public = json_member(json_member(request, "network"), "allowPublicTraffic");
    box->internet = !cJSON_IsFalse(json_member(request, "allow_internet_access"));
    box->public_ports = request && box->server->public_ports && !cJSON_IsFalse(is_public);
    if (read_variables(&box->arena, json_member(request, "envVars"), &box->env, error) < 0)
        return -1;
    return arena_check(&box->arena, error);
}

int box_replace_request(Box *box, const cJSON *request, SandboxError *error)
{
    cJSON *copy = NULL;
    if (keep_copy(box, request, &copy, error) < 0)
        return -1;
    int64_t returned = cost_of(box->request);
    share_return(box->tenant, NULL, SHARE_MEMORY, returned);
    box->cost -= returned;
    HOLD(&box->lock);
    cJSON_Delete(box->request);
    box->request = copy;
    box->internet = !cJSON_IsFalse(json_member(request, "allow_internet_access")) &&
                    cordon_spec(box->sandbox)->network != CORDON_NETWORK_NONE;
    return 0;
}

/* NULL if memory ran out. */
static cJSON *make_record(const Box *box)
{
    const struct {
        const char *name, *value;
    } texts[] = {{"id", box->id},
                 {"template", box->origin->name},
                 {"name", box->name},
                 {"token", box->token},
                 {"traffic_token", box->traffic_token}};
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {{"serial", (int64_t)box->serial},
                   {"started", box->started_ms},
                   {"end", box->deadline == NEVER && !box->paused ? 0 : box->end_ms},
                   {"saved", box->saved_ms},
                   {"timeout_ms", box->first_timeout_ms},
                   {"idle_ms", box->idle_ms},
                   {"memory", box->memory},
                   {"disk", box->disk},
                   {"millicpus", box->millicpus}};
    AUTO_JSON cJSON *record = cJSON_CreateObject();
    bool whole = json_set(record, "paused", cJSON_CreateBool(box->paused)) &&
                 json_set(record, "internet", cJSON_CreateBool(box->internet)) &&
                 json_set_copy(record, "request", box->request) && json_set_copy(record, "recipe", box->recipe);
    for (size_t i = 0; i < COUNT(texts); i++)
        whole &= json_set_text(record, texts[i].name, texts[i].value);
    for (size_t i = 0; i < COUNT(numbers); i++)
        whole &= json_set_number(record, numbers[i].name, numbers[i].value);
    return whole ? TAKE(record) : NULL;
}

int box_store_record(Box *box, SandboxError *error)
{
    AUTO_JSON cJSON *record = make_record(box);
    if (!record)
        return fail_memory(error);
    if (state_put_record((Stored){box->tenant, KIND_SANDBOX, box->id}, record, error) < 0)
        return -1;
    box->is_stored = true;
    box->is_stored_running = !box->paused;
    return 0;
}

static bool copy_exactly(char *text, size_t size, const char *given)
{
    if (!given || strlen(given) != size - 1)
        return false;
    memcpy(text, given, size);
    return true;
}

static int read_record(Box *box, const cJSON *record, SandboxError *error)
{
    if (!copy_exactly(box->id, sizeof box->id, json_text(record, "id")) ||
        !copy_exactly(box->token, sizeof box->token, json_text(record, "token")) ||
        !copy_exactly(box->traffic_token, sizeof box->traffic_token, json_text(record, "traffic_token")))
        return cordon_fail(error, CORDON_E_INVALID, 0, "its record is damaged");
    if (box_take_recipe(box, json_member(record, "recipe"), error) < 0 ||
        box_take_request(box, json_member(record, "request"), error) < 0)
        return -1;
    if (json_text(record, "name")) {
        box->name = arena_text(&box->arena, json_text(record, "name"));
        /* Clients of the tools have no call to resume it. */
        box->resumes_on_traffic = true;
    }
    box->serial = (uint64_t)json_number(record, "serial");
    box->started_ms = json_number(record, "started");
    box->saved_ms = json_number(record, "saved");
    box->restored_ms = box->saved_ms;
    box->first_timeout_ms = json_number(record, "timeout_ms");
    box->idle_ms = json_number(record, "idle_ms");
    box->memory = json_number(record, "memory");
    box->disk = json_number(record, "disk");
    box->millicpus = json_number(record, "millicpus");
    box->internet = cJSON_IsTrue(json_member(record, "internet"));
    box->is_stored_running = !cJSON_IsTrue(json_member(record, "paused"));
    /* After a crash, its timeout may be out of date. Paused, it cannot end by that. */
    box->paused = !box->is_stored_running || !box->server->stopped_cleanly;
    box->is_stored = true;
    box->is_saved = true;
    /* Opening it checks this again, but a request to its ports is let in before that. */
    if (box->origin->reaches_host_ports && (box->internet || box->origin->spec.network == CORDON_NETWORK_RULES))
        box->public_ports = false;

    int64_t end_ms = json_number(record, "end");
    box_set_timeout(box, 0);
    if (end_ms)
        box->end_ms = end_ms;
    if (end_ms && !box->paused)
        box->deadline = deadline_after(MAX(end_ms - clock_wall_ms(), 1));
    return 0;
}

static Box *box_from_record(Tenant *tenant, const cJSON *record, SandboxError *error)
{
    const Template *origin = template_named(tenant, json_text(record, "template"));
    if (!origin) {
        cordon_fail(error, CORDON_E_NOT_FOUND, 0, "its template is not in the config");
        return NULL;
    }
    AUTO(box_scope) Box *box = box_new(tenant, origin, error);
    if (!box || read_record(box, record, error) < 0)
        return NULL;
    return TAKE(box);
}

Box *box_successor(Box *box, SandboxError *error)
{
    AUTO_JSON cJSON *record = make_record(box);
    if (!record) {
        fail_memory(error);
        return NULL;
    }
    Box *successor = box_from_record(box->tenant, record, error);
    if (successor)
        successor->is_stored_running = box->is_stored_running;
    return successor;
}

static int take_record(Tenant *tenant, const cJSON *record, SandboxError *error)
{
    AUTO(box_scope) Box *box = box_from_record(tenant, record, error);
    if (!box)
        return -1;
    box_list(box);
    return 0;
}

int boxes_load(Server *server, SandboxError *error)
{
    return state_load(server, KIND_SANDBOX, take_record, error);
}
