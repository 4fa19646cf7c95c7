/* The tool table as REST, and its OpenAPI description. */
#include "base/io.h"
#include "base/json-message.h"
#include "base/text.h"
#include "serve/http.h"

enum { BULKY_TOOL = 48 << 20, ROOM_TIMEOUT_MS = 1000, ROOM_PAUSE_MS = 5 };

size_t tool_weight(const Call *call, const char *name, const cJSON *arguments)
{
    const Template *origin = call->box ? call->box->origin : call->tenant->templates.items;
    bool is_cell = text_equal(name, "execute_code") && json_text(arguments, "context");
    if (is_cell || text_equal(name, "view_image") || text_equal(name, "apply_patch"))
        return BULKY_TOOL;
    return 2 * origin->output_limit;
}

/* The tools parse the body themselves, and say what is wrong with it. */
static size_t weigh_body(const Call *call)
{
    AUTO_JSON cJSON *arguments = NULL;
    if (text_equal(call->item, "execute_code"))
        arguments = message_parse(buffer_text(&call->body), call->body.size, NULL);
    return tool_weight(call, call->item, arguments);
}

int tools_reserve(Call *call, size_t weight)
{
    for (int64_t deadline = deadline_after(ROOM_TIMEOUT_MS); !call_fits(call, weight) && clock_us() < deadline;)
        poll(NULL, 0, ROOM_PAUSE_MS);
    return call_reserve(call, weight);
}

int tools_find_named(Call *call, const char *name)
{
    Server *server = call->server;
    SandboxError error;
    HOLD(&server->naming_lock);
    call->box = box_find_named(call->tenant, name);
    if (call->box)
        return 0;
    call->box = box_new(call->tenant, call->tenant->templates.items, &error);
    if (!call->box)
        return refuse_error(call, &error);
    call->box->name = arena_text(&call->box->arena, name);
    call->box->resumes_on_traffic = true;
    /* Nobody closes a named sandbox, so one that is no longer used must end by itself. */
    if (*name)
        call->box->idle_ms = server->max_lifetime_ms;
    if (box_create(call->box, call, NO_SOURCE, call->box->idle_ms, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

static int attach(Box *box, SandboxError *error)
{
    HOLD(&box->lock);
    if (!box->tools)
        return cordon_tools_attach(box->sandbox, &box->tools, error);
    return 0;
}

int tools_enter(Call *call, Visit *visit)
{
    SandboxError error;
    if (!call->box && !call->server->shared)
        return refuse(call, 400, HOW_TO_NAME_A_SANDBOX);
    if (!call->box && tools_find_named(call, "") < 0)
        return -1;
    if (call_wake(call) < 0)
        return -1;
    if (box_enter(call->box, visit, &error) < 0)
        return refuse_error(call, &error);
    if (attach(call->box, &error) == 0)
        return 0;
    box_leave(visit);
    return refuse_error(call, &error);
}

/* NULL after refusing. */
static char *list_tools(Call *call)
{
    Visit visit = {0};
    if (!call->box)
        return cordon_tools_list(call->tenant->tools);
    if (tools_enter(call, &visit) < 0)
        return NULL;
    char *text = cordon_tools_list(call->box->tools);
    box_leave(&visit);
    return text;
}

static int list(Call *call)
{
    AUTO_FREE char *text = list_tools(call);
    if (!text)
        return -1;
    return reply_text(call, 200, text);
}

static int instructions(Call *call)
{
    Visit visit = {0};
    if (tools_enter(call, &visit) < 0)
        return -1;
    AUTO_FREE char *text = cordon_tools_instructions(call->box->tools);
    box_leave(&visit);
    if (!text)
        return -1;
    return reply_bytes(call, 200, "text/plain; charset=utf-8", text, strlen(text));
}

DEFINE_SCOPE(tool_call, SandboxToolCall *, cordon_tool_call_free)
DEFINE_SCOPE(tool_result, SandboxToolResult *, cordon_tool_result_free)

static void cancel(void *tool_call)
{
    cordon_tool_call_cancel(tool_call);
}

static void cancel_if_abandoned(void *context, const char *text)
{
    (void)text;
    Call *call = context;
    if (call_abandoned(call))
        cordon_tool_call_cancel(call->state);
}

/* The image is not among the tool's output, where it would cost a model its tokens. A cell's are in its results. */
static int reply_result(Call *call, const SandboxToolResult *result)
{
    if (!result->image || !text_equal(call->item, "view_image"))
        return reply_text(call, 200, result->json);
    SandboxError error;
    AUTO_JSON cJSON *members = message_parse(result->json, strlen(result->json), &error);
    if (!members)
        return refuse_error(call, &error);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    const cJSON *member;
    cJSON_ArrayForEach(member, members)
        json_put_value(&json, member->string, member);
    json_put_text(&json, "image_base64", result->image);
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

static int use(Call *call)
{
    AUTO(tool_call_scope) SandboxToolCall *tool_call = cordon_tool_call_new();
    AUTO(tool_result_scope) SandboxToolResult *result = NULL;
    Visit visit = {cancel, tool_call};
    if (strlen(buffer_text(&call->body)) != call->body.size)
        return refuse(call, 400, "the body must be a JSON object, in UTF-8");
    if (!tool_call || tools_reserve(call, weigh_body(call)) < 0 || tools_enter(call, &visit) < 0)
        return -1;
    call->state = tool_call;
    tool_call->progress = cancel_if_abandoned;
    tool_call->context = call;
    SandboxError error;
    int status = cordon_tools_call(call->box->tools, call->item, call->body.data, tool_call, &result, &error);
    box_leave(&visit);
    if (status < 0) {
        box_note_error(call->box, &error);
        return refuse_error(call, &error);
    }
    reply_result(call, result);
    reply_header(call, "E2b-Sandbox-Id", call->box->id);
    return 0;
}

static void put_content(JsonWriter *json, const cJSON *schema)
{
    json_begin(json, "content", '{');
    json_begin(json, "application/json", '{');
    json_put_value(json, "schema", schema ? schema : &(cJSON){.type = cJSON_Object});
    json_end(json, '}');
    json_end(json, '}');
}

static void put_operation(JsonWriter *json, Arena *arena, const cJSON *tool)
{
    json_begin(json, arena_format(arena, "/v1/tools/%s", json_text(tool, "name")), '{');
    json_begin(json, "post", '{');
    json_put_text(json, "operationId", json_text(tool, "name"));
    json_put_text(json, "summary", json_text(tool, json_text(tool, "title") ? "title" : "name"));
    json_put_text(json, "description", json_text(tool, "description"));
    json_put_raw(json, "parameters", "[{\"$ref\":\"#/components/parameters/sandbox\"}]");
    json_begin(json, "requestBody", '{');
    put_content(json, json_member(tool, "inputSchema"));
    json_end(json, '}');
    json_begin(json, "responses", '{');
    json_begin(json, "200", '{');
    json_put_text(json, "description", "The tool's result. A command that failed is a result too.");
    put_content(json, json_member(tool, "outputSchema"));
    json_end(json, '}');
    json_put_raw(json, "default", "{\"$ref\":\"#/components/responses/error\"}");
    for (int depth = 0; depth < 3; depth++)
        json_end(json, '}');
}

static int describe(Call *call)
{
    static const char components[] =
        "{\"securitySchemes\":{\"bearer\":{\"type\":\"http\",\"scheme\":\"bearer\"},"
        "\"key\":{\"type\":\"apiKey\",\"in\":\"header\",\"name\":\"X-API-Key\"}},"
        "\"parameters\":{\"sandbox\":{\"name\":\"E2b-Sandbox-Id\",\"in\":\"header\",\"schema\":{\"type\":\"string\"},"
        "\"description\":\"A sandbox from POST /v2/sandboxes. Required, but under --shared.\"}},"
        "\"responses\":{\"error\":{\"description\":\"The call was refused, or the sandbox failed.\",\"content\":{"
        "\"application/json\":{\"schema\":{\"type\":\"object\",\"required\":[\"error\"],\"properties\":{\"error\":{"
        "\"type\":\"object\",\"required\":[\"code\",\"message\"],\"properties\":{\"code\":{\"type\":\"string\"},"
        "\"message\":{\"type\":\"string\"}}}}}}}}}}";
    AUTO_FREE char *text = list_tools(call);
    if (!text)
        return -1;
    SandboxError error;
    AUTO_JSON cJSON *table = json_parse(text, strlen(text), &error);
    if (!table)
        return refuse_error(call, &error);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "openapi", "3.1.0");
    json_put_raw(&json, "info", "{\"title\":\"Cordon's tools\",\"version\":\"" PACKAGE_VERSION "\"}");
    json_put_raw(&json, "servers", "[{\"url\":\"/\"}]");
    json_put_raw(&json, "security", "[{\"bearer\":[]},{\"key\":[]}]");
    json_put_raw(&json, "components", components);
    json_begin(&json, "paths", '{');
    const cJSON *tool;
    const cJSON *tools = json_member(table, "tools");
    cJSON_ArrayForEach(tool, tools)
        put_operation(&json, &call->arena, tool);
    json_end(&json, '}');
    json_end(&json, '}');
    return reply_json(call, 200, &json);
}

const Route tool_routes[] = {
    {"GET", "/v1/tools", list, DIALECT_CORDON},
    {"POST", "/v1/tools/*", use, DIALECT_CORDON, BODY_BYTES},
    {"GET", "/v1/instructions", instructions, DIALECT_CORDON},
    {"GET", "/openapi.json", describe, DIALECT_CORDON},
    {0},
};
