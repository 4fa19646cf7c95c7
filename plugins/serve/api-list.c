/* The list of a tenant's sandboxes, with its filters and pages. */
#include "base/text.h"
#include "serve/http.h"

#include <inttypes.h>

typedef struct Filter {
    Strings metadata; /* names and values in turn */
    const char *origin;
    int64_t after_ms;
    bool running, paused, ascending;
    uint64_t token, limit;
} Filter;

/* The clients encode each name and value twice over, beneath the URL's own encoding. */
static const char *decode_twice(Arena *arena, const char *text, size_t size)
{
    char *copy = (char *)arena_bytes(arena, text, size);
    for (int round = 0; round < 2 && !arena->failed; round++)
        MHD_http_unescape(copy);
    return copy;
}

static int read_filter(Call *call, Filter *filter)
{
    const char *state = call_query(call, "state");
    bool has_pages = text_after(call->path, "/v2/");
    const char *after = call_query(call, "startedAfter");
    *filter = (Filter){.origin = call_query(call, "template"),
                       .running = !state || strstr(state, "running"),
                       .paused = has_pages && (!state || strstr(state, "paused")),
                       .ascending = text_equal(call_query(call, "order"), "asc")};
    if (call_page(call, &filter->limit, &filter->token) < 0)
        return -1;
    /* The first version of the API has no pages, and no paused sandboxes. */
    if (!has_pages && !call_query(call, "limit"))
        filter->limit = UINT64_MAX;
    Strings pairs = strings_split(&call->arena, call_query(call, "metadata"), "&");
    EACH_STRING(pair, pairs.items) {
        const char *equals = strchr(*pair, '=');
        if (!equals)
            return refuse(call, 400, "`metadata` is NAME=VALUE&NAME=VALUE");
        strings_add(&call->arena, &filter->metadata, decode_twice(&call->arena, *pair, (size_t)(equals - *pair)));
        strings_add(&call->arena, &filter->metadata, decode_twice(&call->arena, equals + 1, strlen(equals + 1)));
    }
    if (after && !parse_time(after, &filter->after_ms))
        return refuse(call, 400, "`startedAfter` is a time in UTC, as in 2026-01-31T12:00:00Z");
    return 0;
}

/* NULL if the box has none of that name. */
static const char *metadata_value(const Box *box, const char *name)
{
    for (size_t i = 0; i < box->metadata.count; i += 2)
        if (text_equal(box->metadata.items[i], name))
            return box->metadata.items[i + 1];
    return NULL;
}

static bool passes(const Filter *filter, const Box *box)
{
    for (size_t i = 0; i < filter->metadata.count; i += 2)
        if (!text_equal(metadata_value(box, filter->metadata.items[i]), filter->metadata.items[i + 1]))
            return false;
    if (filter->origin && !text_equal(filter->origin, box_template_id(box)) &&
        !text_equal(filter->origin, box_template_name(box)))
        return false;
    if (filter->token && (filter->ascending ? box->serial <= filter->token : box->serial >= filter->token))
        return false;
    return (box->paused ? filter->paused : filter->running) && box->started_ms >= filter->after_ms;
}

static int list(Call *call)
{
    Filter filter;
    AUTO(boxes_release) Boxes boxes = {0};
    if (read_filter(call, &filter) < 0 || !boxes_gather(call->server, call->tenant, &boxes))
        return -1;
    AUTO(json_writer_free) JsonWriter json = {0};
    uint64_t found = 0;
    uint64_t last = 0;
    json_begin(&json, NULL, '[');
    for (size_t i = 0; i < boxes.count; i++) {
        Box *box = boxes.items[filter.ascending ? boxes.count - 1 - i : i];
        if (!passes(&filter, box))
            continue;
        found++;
        if (found > filter.limit)
            break;
        json_begin(&json, NULL, '{');
        put_box_summary(&json, box);
        json_end(&json, '}');
        last = box->serial;
        if (call_reserve(call, 2 * json.buffer.size) < 0)
            return -1;
    }
    json_end(&json, ']');
    reply_json(call, 200, &json);
    if (found > filter.limit)
        reply_header(call, "X-Next-Token", arena_format(&call->arena, "%" PRIu64, last));
    return 0;
}

const Route list_routes[] = {{"GET", "/v2/sandboxes", list}, {"GET", "/sandboxes", list}, {0}};
