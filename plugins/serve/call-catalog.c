/* What the calls about a tenant's templates, volumes and secrets have in common. */
#include "serve/http.h"
#include "serve/state.h"

#include <inttypes.h>

const cJSON *call_find_record(Call *call, Kind kind)
{
    static const char *const nouns[] = {
        [KIND_TEMPLATE] = "template", [KIND_VOLUME] = "volume", [KIND_SECRET] = "secret"};
    const cJSON *record = catalog_find(call->tenant, kind, call->item);
    if (!record)
        refuse(call, 404, "%s '%s' not found", nouns[kind], call->item);
    return record;
}

int reply_record(Call *call, unsigned status, const cJSON *record, PutRecord put)
{
    JsonWriter json = {0};
    put(call, &json, record);
    return reply_json(call, status, &json);
}

int reply_named_record(Call *call, Kind kind, PutRecord put)
{
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record = call_find_record(call, kind);
    if (!record)
        return -1;
    return reply_record(call, 200, record, put);
}

/* A page's token is the time at which its last record was made. */
int reply_record_page(Call *call, Kind kind, PutRecord put)
{
    uint64_t limit, token;
    if (call_page(call, &limit, &token) < 0)
        return -1;
    JsonWriter json = {0};
    AUTO(json_writer_free) JsonWriter beyond = {0};
    uint64_t count = 0;
    int64_t last = 0;
    json_begin(&json, NULL, '[');
    HOLD(&call->tenant->catalog_lock);
    const cJSON *record;
    cJSON_ArrayForEach(record, call->tenant->catalog[kind]) {
        if (token && (uint64_t)json_number(record, "created") >= token)
            continue;
        if (!put(call, count < limit ? &json : &beyond, record))
            continue;
        count++;
        if (count > limit)
            break;
        last = json_number(record, "created");
    }
    json_end(&json, ']');
    reply_json(call, 200, &json);
    if (count > limit)
        reply_header(call, "X-Next-Token", arena_format(&call->arena, "%" PRId64, last));
    return 0;
}
