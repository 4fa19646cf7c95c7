/* The calls that cover all replicas. Each replica, this one too, is asked the client's own question. */
#include "base/text.h"
#include "serve/replicas.h"

#include <inttypes.h>

/* NULL after refusing. */
static cJSON *ask(Call *call, size_t replica, bool *has_more)
{
    AUTO(answer_free) Answer answer = {0};
    if (replica_ask_or_refuse(call, replica, (Question){"GET", call->target}, &answer) < 0)
        return NULL;
    if (has_more && answer.next_token)
        *has_more = true;
    return answer_parse(call, &answer);
}

/* Moves the items of a list, or the members of an object. */
static void move_all(cJSON *from, cJSON *to)
{
    while (from && from->child)
        cJSON_AddItemToArray(to, cJSON_DetachItemViaPointer(from, from->child));
}

static int reply_value(Call *call, const cJSON *value)
{
    JsonWriter json = {0};
    json_put_value(&json, NULL, value);
    return reply_json(call, 200, &json);
}

typedef struct Listed {
    uint64_t serial;
    const cJSON *sandbox;
} Listed;

typedef LIST(Listed) Listing;

static int newest_first(const void *left, const void *right)
{
    uint64_t a = ((const Listed *)left)->serial;
    uint64_t b = ((const Listed *)right)->serial;
    return (a < b) - (a > b);
}

static Listing sort(Call *call, const cJSON *sandboxes)
{
    Listing listing = {0};
    const cJSON *sandbox;
    cJSON_ArrayForEach(sandbox, sandboxes) {
        const char *id = json_text(sandbox, "sandboxID");
        int64_t started_ms = 0;
        parse_time(json_text(sandbox, "startedAt"), &started_ms);
        uint64_t serial = replicas_serial(started_ms, replicas_owner(call->server, id ? id : ""));
        LIST_ADD(&call->arena, &listing, (Listed){serial, sandbox});
    }
    if (listing.count)
        qsort(listing.items, listing.count, sizeof *listing.items, newest_first);
    return listing;
}

/* A list with a replica missing would say that its sandboxes have ended, so that is a refusal. */
static int list(Call *call)
{
    uint64_t limit, token;
    bool has_more = false;
    AUTO_JSON cJSON *all = cJSON_CreateArray();
    if (!all || call_page(call, &limit, &token) < 0)
        return -1;
    if (!text_after(call->path, "/v2/") && !call_query(call, "limit"))
        limit = UINT64_MAX;
    for (size_t replica = 0; replica < call->server->replicas.count; replica++) {
        AUTO_JSON cJSON *page = ask(call, replica, &has_more);
        if (!page)
            return -1;
        move_all(page, all);
    }

    Listing listing = sort(call, all);
    bool ascending = text_equal(call_query(call, "order"), "asc");
    JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    for (size_t i = 0; i < listing.count && i < limit; i++) {
        const Listed *listed = &listing.items[ascending ? listing.count - 1 - i : i];
        json_put_value(&json, NULL, listed->sandbox);
        token = listed->serial;
    }
    json_end(&json, ']');
    reply_json(call, 200, &json);
    if (has_more || listing.count > limit)
        reply_header(call, "X-Next-Token", arena_format(&call->arena, "%" PRIu64, token));
    return 0;
}

static int latest_metrics(Call *call)
{
    const Server *server = call->server;
    bool is_needed[MOST_REPLICAS] = {0};
    Strings ids = strings_split(&call->arena, call_query(call, "sandbox_ids"), ",");
    EACH_STRING(id, ids.items)
        is_needed[replicas_owner(server, *id)] = true;
    AUTO_JSON cJSON *all = ask(call, server->replica_index, NULL);
    if (!all)
        return -1;
    for (size_t replica = 0; replica < server->replicas.count; replica++) {
        if (!is_needed[replica] || replica == server->replica_index)
            continue;
        AUTO_JSON cJSON *part = ask(call, replica, NULL);
        if (!part)
            return -1;
        move_all(json_member(part, "sandboxes"), json_member(all, "sandboxes"));
    }
    return reply_value(call, all);
}

static void add_number(cJSON *sum, const cJSON *more, const char *name)
{
    cJSON *number = json_member(sum, name);
    if (cJSON_IsNumber(number))
        cJSON_SetNumberHelper(number, number->valuedouble + (double)json_number(more, name));
}

static void add_quotas(cJSON *tenants, const cJSON *more)
{
    cJSON *tenant;
    cJSON_ArrayForEach(tenant, tenants) {
        if (!text_equal(json_text(tenant, "name"), json_text(more, "name")))
            continue;
        for (size_t i = 0; i < QUOTAS; i++) {
            cJSON *quota = json_member(tenant, quota_names[i]);
            add_number(quota, json_member(more, quota_names[i]), "taken");
            add_number(quota, json_member(more, quota_names[i]), "most");
        }
    }
}

static void add_status(cJSON *all, const cJSON *part)
{
    add_number(all, part, "count");
    move_all(json_member(part, "sandboxes"), json_member(all, "sandboxes"));
    const cJSON *tenant;
    cJSON_ArrayForEach(tenant, json_member(part, "tenants"))
        add_quotas(json_member(all, "tenants"), tenant);
}

/* The page is most wanted when a replica is down, so it shows the rest, and says what is missing. It is in the same
 * order whichever replica gives it. */
static int status(Call *call)
{
    AUTO_JSON cJSON *all = NULL;
    AUTO_BUFFER Buffer problem = {0};
    for (size_t replica = 0; replica < call->server->replicas.count; replica++) {
        AUTO(answer_free) Answer answer = {0};
        Question question = {"GET", call->target};
        if (replica_ask(call, replica, question, &answer, &(SandboxError){0}) < 0 || answer.status != 200) {
            buffer_format(&problem, "Replica %zu does not answer, so its sandboxes are not shown. ", replica);
            continue;
        }
        AUTO_JSON cJSON *part = answer_parse(call, &answer);
        if (!part)
            return -1;
        if (all)
            add_status(all, part);
        else
            all = TAKE(part);
    }
    if (!all)
        return refuse(call, 503, "no replica answers at its address in --replicas");
    if (problem.failed || !json_set_text(all, "problem", problem.data))
        return -1;
    return reply_value(call, all);
}

const Route gathering_routes[] = {
    {"GET", "/v2/sandboxes", list},
    {"GET", "/sandboxes", list},
    {"GET", "/sandboxes/metrics", latest_metrics},
    {"GET", "/cordon/status", status},
    {0},
};
