/* A sandbox's metrics and logs, in E2B's forms. */
#include "base/text.h"
#include "serve/http.h"
#include "serve/usage.h"

enum { MOST_LOG_ENTRIES = 1000, MOST_SANDBOXES = 100 };

void put_sample(JsonWriter *json, const char *name, const Box *box, const Sample *sample)
{
    json_begin(json, name, '{');
    json_put_time(json, "timestamp", sample->time_ms);
    json_put_integer(json, "timestampUnix", sample->time_ms / 1000);
    json_put_integer(json, "cpuCount", box_cpu_count(box));
    json_put_thousandths(json, "cpuUsedPct", (uint64_t)sample->load * 100);
    json_put_integer(json, "memUsed", sample->memory);
    json_put_integer(json, "memTotal", box->memory);
    json_put_integer(json, "memCache", 0);
    json_put_integer(json, "diskUsed", sample->disk);
    json_put_integer(json, "diskTotal", box->disk);
    json_end(json, '}');
}

/* Leaves `number` as it is if the query has none of that name. */
static int read_number(Call *call, const char *name, int64_t *number)
{
    const char *text = call_query(call, name);
    if (!text)
        return 0;
    if (!*text || text[strspn(text, "0123456789")])
        return refuse(call, 400, "`%s` must be a whole number, and not below 0", name);
    *number = strtoll(text, NULL, 10);
    return 0;
}

static int metrics(Call *call)
{
    int64_t start = 0;
    int64_t end = INT64_MAX;
    if (read_number(call, "start", &start) < 0 || read_number(call, "end", &end) < 0 || call_find(call) < 0)
        return -1;
    usage_refresh(call->box);
    JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    HOLD(&call->box->lock);
    size_t count;
    const Sample *samples = box_samples(call->box, &count);
    for (size_t i = 0; i < count; i++)
        if (samples[i].time_ms / 1000 >= start && samples[i].time_ms / 1000 <= end)
            put_sample(&json, NULL, call->box, &samples[i]);
    json_end(&json, ']');
    return reply_json(call, 200, &json);
}

static int latest_metrics(Call *call)
{
    Strings ids = strings_split(&call->arena, call_query(call, "sandbox_ids"), ",");
    if (!ids.count || ids.count > MOST_SANDBOXES)
        return refuse(call, 400, "`sandbox_ids` lists 1 to %d sandboxes, with commas", MOST_SANDBOXES);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "sandboxes", '{');
    EACH_STRING(id, ids.items) {
        AUTO(box_scope) Box *box = call_look_up(call, *id);
        if (!box)
            continue;
        usage_refresh(box);
        HOLD(&box->lock);
        size_t count;
        const Sample *samples = box_samples(box, &count);
        if (count)
            put_sample(&json, box->id, box, &samples[count - 1]);
    }
    json_end(&json, '}');
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

typedef struct Entry {
    int64_t time_ms;
    const char *level, *event, *message;
} Entry;

typedef LIST(Entry) Entries;

/* Oldest first. The texts are in the call's arena. */
static Entries read_entries(Call *call)
{
    Arena *arena = &call->arena;
    Entries entries = {0};
    if (call->box->restored_ms)
        LIST_ADD(arena, &entries,
                 (Entry){call->box->restored_ms, "warn", "restore",
                         "the sandbox has its files as of this time, and none of the processes that it had"});
    AUTO_JSON cJSON *log = box_ask(call->box, "logs");
    const cJSON *event;
    cJSON_ArrayForEach(event, json_member(log, "events")) {
        const char *name = json_text(event, "event");
        const char *target = json_text(event, "target");
        const char *detail = json_text(event, "detail");
        Entry entry = {.level = text_equal(name, "deny") ? "warn" : "info"};
        if (!name || !target || !detail || !parse_time(json_text(event, "time"), &entry.time_ms))
            continue;
        entry.event = arena_text(arena, name);
        entry.message = arena_format(arena, *detail ? "%s %s: %s" : "%s %s%s", name, target, detail);
        LIST_ADD(arena, &entries, entry);
    }
    return entries;
}

static bool passes(const Call *call, const Entry *entry)
{
    const char *level = call_query(call, "level");
    const char *search = call_query(call, "search");
    if (text_equal(level, "error") || (text_equal(level, "warn") && !text_equal(entry->level, "warn")))
        return false;
    return !search || strstr(entry->message, search);
}

/* `cursor` is a time in milliseconds, from which on, or up to which, entries count. */
static int choose_entries(Call *call, const char *cursor_name, Entries *chosen)
{
    bool backward = text_equal(call_query(call, "direction"), "backward");
    int64_t cursor = backward ? INT64_MAX : 0;
    int64_t limit = MOST_LOG_ENTRIES;
    if (read_number(call, cursor_name, &cursor) < 0 || read_number(call, "limit", &limit) < 0 || call_find(call) < 0)
        return -1;
    Entries all = read_entries(call);
    for (size_t i = 0; i < all.count && (int64_t)chosen->count < limit; i++) {
        const Entry *entry = &all.items[backward ? all.count - 1 - i : i];
        if ((backward ? entry->time_ms <= cursor : entry->time_ms >= cursor) && passes(call, entry))
            LIST_ADD(&call->arena, chosen, *entry);
    }
    return 0;
}

static void put_entries(JsonWriter *json, const char *name, const Entries *entries)
{
    json_begin(json, name, '[');
    for (const Entry *entry = entries->items; entry && entry->message; entry++) {
        json_begin(json, NULL, '{');
        json_put_time(json, "timestamp", entry->time_ms);
        json_put_text(json, "level", entry->level);
        json_put_text(json, "message", entry->message);
        json_begin(json, "fields", '{');
        json_put_text(json, "event", entry->event);
        json_end(json, '}');
        json_end(json, '}');
    }
    json_end(json, ']');
}

static int logs(Call *call)
{
    Entries entries = {0};
    if (choose_entries(call, "cursor", &entries) < 0)
        return -1;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    put_entries(&json, "logs", &entries);
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

static int first_version_logs(Call *call)
{
    Entries entries = {0};
    if (choose_entries(call, "start", &entries) < 0)
        return -1;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "logs", '[');
    for (size_t i = 0; i < entries.count; i++) {
        json_begin(&json, NULL, '{');
        json_put_time(&json, "timestamp", entries.items[i].time_ms);
        json_put_text(&json, "line", entries.items[i].message);
        json_end(&json, '}');
    }
    json_end(&json, ']');
    put_entries(&json, "logEntries", &entries);
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

const Route observe_routes[] = {
    {"GET", "/sandboxes/metrics", latest_metrics},
    {"GET", "/sandboxes/*/metrics", metrics},
    {"GET", "/sandboxes/*/logs", first_version_logs},
    {"GET", "/v2/sandboxes/*/logs", logs},
    {0},
};
