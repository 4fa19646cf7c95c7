/* For those who run the server: /health, and /metrics in Prometheus's text format. */
#include "base/io.h"
#include "base/text.h"
#include "serve/http.h"
#include "serve/usage.h"

#include <inttypes.h>
#include <stdio.h>

/* Anyone may ask, so an answer is kept for a while. With no pool, sandboxes may cost money. */
enum { KEEP_FAILURE_MS = 1000, KEEP_SUCCESS_MS = 5000, KEEP_COSTLY_SUCCESS_MS = 60000 };

/* Opens a sandbox, since those in a pool may date from before whatever broke. */
static int check_health(Server *server, SandboxError *error)
{
    HOLD(&server->health_lock);
    if (clock_us() >= server->health_known_until) {
        bool was_healthy = !server->health.code;
        AUTO(sandbox_scope) Sandbox *sandbox = NULL;
        int64_t keep_ms = KEEP_FAILURE_MS;
        int status = cordon_open(server->tenants.items[0].templates.items[0].config, &sandbox, &server->health);
        /* Clients must still reach a server that is full, to kill sandboxes. */
        if (status == 0 || backend_is_full(&server->health)) {
            server->health.code = 0;
            keep_ms = server->ready ? KEEP_SUCCESS_MS : KEEP_COSTLY_SUCCESS_MS;
        } else if (was_healthy) {
            fprintf(stderr, "cordon: no sandbox can be opened: %s\n", server->health.message);
        }
        server->health_known_until = deadline_after(keep_ms);
    }
    *error = server->health;
    return error->code ? -1 : 0;
}

static int health(Call *call)
{
    SandboxError error;
    if (call->box && call->box->paused)
        return refuse_gone(call);
    if (call->box)
        return reply_empty(call, 204);
    if (check_health(call->server, &error) == 0)
        return reply_text(call, 200, "{\"status\":\"ok\"}");
    if (call->tenant && is_operator(call->tenant))
        return refuse(call, 503, "no sandbox can be opened: %s", error.message);
    return refuse(call, 503, "no sandbox can be opened; the server's log gives the cause");
}

/* A tenant's figures at one moment. */
typedef struct Figures {
    int64_t running, frozen, closed, memory, disk;
} Figures;

static void add_box(Figures *figures, Box *box)
{
    HOLD(&box->lock);
    size_t count;
    const Sample *samples = box_samples(box, &count);
    if (!box->is_open)
        figures->closed++;
    else if (box->paused)
        figures->frozen++;
    else
        figures->running++;
    if (count) {
        figures->memory += samples[count - 1].memory;
        figures->disk += samples[count - 1].disk;
    }
}

enum { MOST_SERIES = 32 };

typedef struct Series {
    const char *name, *help; /* a name that ends in _total is a counter's */
    const char *label;       /* with its value; or NULL */
    int64_t value;           /* below 0 for none */
} Series;

typedef struct Row {
    Series series[MOST_SERIES];
} Row;

static int64_t limit_of(const Tenant *tenant, Quota quota)
{
    return tenant->most[quota] == INT64_MAX ? -1 : tenant->most[quota];
}

static Row make_row(const Tenant *tenant, const Figures *figures)
{
    const _Atomic int64_t *counts = tenant->counts;
    return (Row){{
        {"sandboxes", "Sandboxes; a stored one has only its files.", "state=\"running\"", figures->running},
        {"sandboxes", NULL, "state=\"frozen\"", figures->frozen},
        {"sandboxes", NULL, "state=\"stored\"", figures->closed},
        {"sandboxes_limit", "The most that may be open.", NULL, limit_of(tenant, QUOTA_SANDBOXES)},
        {"memory_used_bytes", "What open sandboxes used when last sampled.", NULL, figures->memory},
        {"disk_used_bytes", "What their own files took then.", NULL, figures->disk},
        {"memory_reserved_bytes", "Their limits on memory and disk, added up.", NULL, tenant->taken[QUOTA_MEMORY]},
        {"memory_limit_bytes", "The most that may be reserved.", NULL, limit_of(tenant, QUOTA_MEMORY)},
        {"stored_bytes", "Of paused sandboxes, snapshots and templates.", NULL, tenant->taken[QUOTA_STORED]},
        {"stored_limit_bytes", "The most that may be stored.", NULL, limit_of(tenant, QUOTA_STORED)},
        {"buffered_bytes", "Of large requests and replies in memory.", NULL, tenant->used[SHARE_MEMORY]},
        {"requests_in_flight", "Requests and streams under way.", NULL, tenant->used[SHARE_CALLS]},
        {"opens_total", "Sandboxes that were opened.", NULL, counts[COUNT_OPENS]},
        {"open_seconds_total", "The time that this took.", NULL, counts[COUNT_OPEN_MICROSECONDS]},
        {"pauses_total", "Sandboxes that were paused.", NULL, counts[COUNT_PAUSES]},
        {"commands_total", "Commands and cells that were started.", NULL, counts[COUNT_COMMANDS]},
        {"requests_total", "Requests, by how they were answered.", "result=\"served\"", counts[COUNT_SERVED]},
        {"requests_total", NULL, "result=\"invalid\"", counts[COUNT_INVALID]},
        {"requests_total", NULL, "result=\"over_quota\"", counts[COUNT_OVER_QUOTA]},
        {"requests_total", NULL, "result=\"failed\"", counts[COUNT_FAILED]},
    }};
}

static void add_heading(Buffer *text, const char *name, const char *help)
{
    const char *type = strstr(name, "_total") ? "counter" : "gauge";
    buffer_format(text, "# HELP cordon_%s %s\n# TYPE cordon_%s %s\n", name, help, name, type);
}

/* A tenant's name needs no escaping. */
static void add_series(Buffer *text, const Tenant *tenant, const Series *series)
{
    if (series->value < 0)
        return;
    buffer_format(text, "cordon_%s{tenant=\"%s\"", series->name, tenant->name);
    if (series->label)
        buffer_format(text, ",%s", series->label);
    /* Times are kept in microseconds. */
    if (strstr(series->name, "_seconds"))
        buffer_format(text, "} %" PRId64 ".%06" PRId64 "\n", series->value / 1000000, series->value % 1000000);
    else
        buffer_format(text, "} %" PRId64 "\n", series->value);
}

/* The operator gets every tenant's. */
static int metrics(Call *call)
{
    const Tenant *tenants = call->tenant;
    size_t count = is_operator(tenants) ? call->server->tenants.count : 1;
    Figures *figures = arena_alloc(&call->arena, count * sizeof *figures);
    Row *rows = arena_alloc(&call->arena, count * sizeof *rows);
    AUTO(boxes_release) Boxes boxes = {0};
    if (!figures || !rows || !boxes_gather(call->server, is_operator(tenants) ? NULL : tenants, &boxes))
        return -1;
    for (size_t i = 0; i < boxes.count; i++)
        add_box(&figures[boxes.items[i]->tenant - tenants], boxes.items[i]);
    for (size_t i = 0; i < count; i++)
        rows[i] = make_row(&tenants[i], &figures[i]);

    SandboxError error;
    AUTO_BUFFER Buffer text = {0};
    add_heading(&text, "healthy", "Whether a sandbox can be opened.");
    buffer_format(&text, "cordon_healthy %d\n", check_health(call->server, &error) == 0);
    for (size_t at = 0; rows[0].series[at].name; at++) {
        if (rows[0].series[at].help)
            add_heading(&text, rows[0].series[at].name, rows[0].series[at].help);
        for (size_t i = 0; i < count; i++)
            add_series(&text, &tenants[i], &rows[i].series[at]);
    }
    if (text.failed)
        return -1;
    return reply_bytes(call, 200, "text/plain; version=0.0.4; charset=utf-8", text.data, text.size);
}

const Route health_routes[] = {{"GET", "/health", health}, {"HEAD", "/health", health}, {0}};
const Route metrics_routes[] = {{"GET", "/metrics", metrics}, {0}};
