/* The status page. Its own files hold no data, and need no key; what it shows comes from calls that do. */
#include "base/text.h"
#include "serve/http.h"
#include "serve/usage.h"

#include <sys/param.h>

/* Past the first, a sandbox is listed only if it has a question. */
enum { MOST_LISTED = 200, MOST_SAMPLES = 40 };

static const char html[] = {
#include "plugins/serve/page/index.html.inc"
};
static const char script[] = {
#include "plugins/serve/page/status.js.inc"
};
static const char style[] = {
#include "plugins/serve/page/status.css.inc"
};

static int send_file(Call *call, const char *type, const char *data, size_t size)
{
    if (reply_bytes(call, 200, type, data, size) < 0)
        return -1;
    /* Sandboxes choose much of the text that the page shows. */
    reply_header(call, "Content-Security-Policy",
                 "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
                 "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'");
    reply_header(call, "X-Content-Type-Options", "nosniff");
    reply_header(call, "Cache-Control", "no-cache");
    return 0;
}

static int send_html(Call *call)
{
    return send_file(call, "text/html; charset=utf-8", html, sizeof html);
}

static int send_script(Call *call)
{
    return send_file(call, "text/javascript; charset=utf-8", script, sizeof script);
}

static int send_style(Call *call)
{
    return send_file(call, "text/css; charset=utf-8", style, sizeof style);
}

static void put_tenant(JsonWriter *json, const Tenant *tenant)
{
    json_begin(json, NULL, '{');
    json_put_text(json, "name", tenant->name);
    for (size_t quota = 0; quota < QUOTAS; quota++) {
        json_begin(json, quota_names[quota], '{');
        json_put_integer(json, "taken", tenant->taken[quota]);
        if (tenant->most[quota] != INT64_MAX)
            json_put_integer(json, "most", tenant->most[quota]);
        json_end(json, '}');
    }
    json_end(json, '}');
}

static void put_samples(JsonWriter *json, Box *box)
{
    HOLD(&box->lock);
    size_t count;
    const Sample *samples = box_samples(box, &count);
    json_begin(json, "samples", '[');
    for (size_t i = count - MIN(count, MOST_SAMPLES); i < count; i++) {
        json_begin(json, NULL, '{');
        json_put_integer(json, "load", samples[i].load);
        json_put_integer(json, "memory", samples[i].memory);
        json_end(json, '}');
    }
    json_end(json, ']');
}

static void put_sandbox(JsonWriter *json, Box *box, bool is_wanted)
{
    AUTO_JSON cJSON *asked = box_ask(box, "questions");
    const cJSON *questions = json_member(asked, "questions");
    if (!is_wanted && !cJSON_GetArraySize(questions))
        return;
    json_begin(json, NULL, '{');
    put_box_summary(json, box);
    json_put_text(json, "tenant", box->tenant->name);
    json_put_text(json, "name", box->name);
    json_put_bool(json, "open", box->is_open);
    put_samples(json, box);
    if (questions)
        json_put_value(json, "questions", questions);
    json_end(json, '}');
}

static int status(Call *call)
{
    const Server *server = call->server;
    bool sees_all = is_operator(call->tenant);
    AUTO(boxes_release) Boxes boxes = {0};
    if (!boxes_gather(call->server, sees_all ? NULL : call->tenant, &boxes))
        return -1;
    AUTO(json_writer_free) JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "version", cordon_version());
    json_put_bool(&json, "operator", sees_all);
    json_put_integer(&json, "count", (int64_t)boxes.count);
    json_begin(&json, "tenants", '[');
    for (size_t i = 0; i < server->tenants.count; i++)
        if (sees_all || &server->tenants.items[i] == call->tenant)
            put_tenant(&json, &server->tenants.items[i]);
    json_end(&json, ']');
    json_begin(&json, "sandboxes", '[');
    for (size_t i = 0; i < boxes.count; i++) {
        put_sandbox(&json, boxes.items[i], i < MOST_LISTED);
        if (call_reserve(call, 2 * json.buffer.size) < 0)
            return -1;
    }
    json_end(&json, ']');
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

static int answer(Call *call)
{
    /* A yes goes beyond the policy. */
    if (!is_operator(call->tenant))
        return refuse(call, 403, "only the server's own key can answer a question");
    if (text_equal(json_text(call->json, "answer"), "always"))
        return refuse(call, 400, "the answer is no, once or run; no call changes the server's config");
    SandboxError error;
    AUTO_FREE char *arguments = cJSON_PrintUnformatted(call->json);
    AUTO_VISIT Visit visit = {.kind = VISIT_PASSIVE};
    if (!arguments || call_find(call) < 0)
        return -1;
    if (box_enter(call->box, &visit, &error) < 0 ||
        cordon_control(call->box->sandbox, "answer", arguments, NULL, &error) < 0)
        return refuse_error(call, &error);
    return reply_empty(call, 204);
}

const Route page_routes[] = {
    {"GET", "/", send_html},
    {"GET", "/cordon/page/status.js", send_script},
    {"GET", "/cordon/page/status.css", send_style},
    {0},
};

const Route status_routes[] = {
    {"GET", "/cordon/status", status},
    {"POST", "/cordon/sandboxes/*/answer", answer},
    {0},
};
