/* MCP's Streamable HTTP transport. A session is a sandbox of its own, and its id is the sandbox's. A request with no
 * session works in the sandbox that it names, by a header or as /mcp/NAME. The message is served on a second thread,
 * so that this one can stream its notifications, and see the client leave. */
#include "base/base64.h"
#include "base/json-message.h"
#include "base/text.h"
#include "serve/http.h"

#include <sys/param.h>

enum { SESSION_IDLE_MS = 3600000, HEADER_MISMATCH = -32020, UNSUPPORTED_VERSION = -32022 };
enum { LONGEST_NAME = 64 };
enum { PARSE_ERROR = -32700, INVALID_REQUEST = -32600, METHOD_NOT_FOUND = -32601, INVALID_PARAMS = -32602 };

#define META "io.modelcontextprotocol/"
/* The first revision with no `initialize`. Revisions are dates, so they sort as text. */
#define FIRST_MODERN "2026-07-28"

typedef struct Exchange {
    Call *call;
    Visit visit;
    SandboxMcp *mcp;
    bool own; /* with no session, request ids are this exchange's alone */
    pthread_t thread;

    /* Under the box's lock. */
    pthread_cond_t changed;
    Buffer events, reply;
    int code;
    bool done, left;
} Exchange;

static int take_message(void *context, int kind, int code, const char *message, size_t size)
{
    Exchange *exchange = context;
    HOLD(&exchange->call->box->lock);
    if (kind == CORDON_MCP_REPLY) {
        exchange->code = code;
        buffer_add(&exchange->reply, message, size);
    } else if (exchange->events.size < SMALL_BODY) {
        buffer_format(&exchange->events, "data: %.*s\n\n", (int)size, message);
        pthread_cond_signal(&exchange->changed);
    }
    if (exchange->left)
        return -1;
    return 0;
}

static void stop(void *context)
{
    Exchange *exchange = context;
    if (exchange->mcp)
        exchange->call->server->mcp->stop(exchange->mcp);
}

static void *serve_message(void *context)
{
    Exchange *exchange = context;
    Call *call = exchange->call;
    call->server->mcp->handle(exchange->mcp, buffer_text(&call->body), call->body.size,
                              &(SandboxMcpPeer){take_message, NULL, exchange});
    pthread_mutex_lock(&call->box->lock);
    SandboxMcp *mcp = TAKE(exchange->mcp);
    exchange->done = true;
    pthread_cond_signal(&exchange->changed);
    pthread_mutex_unlock(&call->box->lock);
    if (exchange->own)
        call->server->mcp->close(mcp);
    box_leave(&exchange->visit);
    return NULL;
}

static void release_exchange(Call *call)
{
    Exchange *exchange = call->state;
    pthread_mutex_lock(&call->box->lock);
    exchange->left = true;
    if (exchange->own)
        stop(exchange);
    pthread_mutex_unlock(&call->box->lock);
    pthread_join(exchange->thread, NULL);
    pthread_cond_destroy(&exchange->changed);
    buffer_free(&exchange->events);
    buffer_free(&exchange->reply);
}

static Flow produce_events(Call *call, Buffer *out)
{
    Exchange *exchange = call->state;
    HOLD(&call->box->lock);
    if (!exchange->events.size && !exchange->done)
        wait_a_tick(&exchange->changed, &call->box->lock);
    buffer_add(out, exchange->events.data, exchange->events.size);
    exchange->events.size = 0;
    out->failed |= exchange->events.failed || exchange->reply.failed;
    if (exchange->done && !call_fits(call, out->size + 3 * exchange->reply.size))
        return FLOW_DROP;
    if (exchange->done && exchange->reply.size)
        buffer_format(out, "data: %s\n\n", exchange->reply.data);
    return exchange->done ? FLOW_END : FLOW_MORE;
}

static int start(Call *call, Exchange *exchange)
{
    Box *box = call->box;
    const SandboxMcpService *service = call->server->mcp;
    SandboxError error;
    HOLD(&box->lock);
    if (box->ended)
        return refuse_gone(call);
    SandboxMcp **mcp = exchange->own ? &exchange->mcp : &box->mcp;
    if (!*mcp) {
        if (service->open(box->tools, mcp, &error) < 0)
            return refuse_error(call, &error);
        service->set_structured(*mcp, call->server->structured);
    }
    exchange->mcp = *mcp;
    if (thread_start(&exchange->thread, serve_message, exchange) == 0)
        return 0;
    if (exchange->own)
        service->close(TAKE(exchange->mcp));
    return refuse(call, 503, "the server cannot start a thread");
}

static int answer(Call *call, Exchange *exchange, bool modern, bool request)
{
    HOLD(&call->box->lock);
    while (!exchange->done && !exchange->events.size && !call_abandoned(call))
        wait_a_tick(&exchange->changed, &call->box->lock);
    int code = exchange->code;
    if (exchange->reply.failed)
        return -1;
    /* A request that was cancelled gets a stream with no reply in it. */
    if (!exchange->done || exchange->events.size || (request && !exchange->reply.size)) {
        reply_stream(call, 200, "text/event-stream", MHD_SIZE_UNKNOWN, produce_events);
        reply_header(call, "Cache-Control", "no-cache");
        reply_header(call, "X-Accel-Buffering", "no");
        return 0;
    }
    AUTO_BUFFER Buffer reply = exchange->reply;
    exchange->reply = (Buffer){0};
    if (!reply.size)
        return reply_empty(call, 202);
    bool bad = code == PARSE_ERROR || code == INVALID_REQUEST || code == UNSUPPORTED_VERSION;
    unsigned status = 200;
    if (bad)
        status = 400;
    if (modern && code == METHOD_NOT_FOUND)
        status = 404;
    return reply_text(call, status, reply.data);
}

static int refuse_message(Call *call, const cJSON *message, int code, const char *text)
{
    const cJSON *id = json_member(message, "id");
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "jsonrpc", "2.0");
    json_put_value(&json, "id", id ? id : &(cJSON){.type = cJSON_NULL});
    json_begin(&json, "error", '{');
    json_put_integer(&json, "code", code);
    json_put_text(&json, "message", text);
    json_end(&json, '}');
    json_end(&json, '}');
    reply_json(call, 400, &json);
    return -1;
}

/* Space after a value is no part of it, but some versions of libmicrohttpd keep it. */
static const char *trimmed_header(Call *call, const char *name)
{
    const char *value = call_header(call, name);
    if (!value)
        return NULL;
    size_t size = strlen(value);
    while (size && strchr(" \t", value[size - 1]))
        size--;
    return arena_bytes(&call->arena, value, size);
}

static bool is_modern(const char *revision)
{
    return revision && strcmp(revision, FIRST_MODERN) >= 0;
}

/* A name that a header cannot hold comes as =?base64?TEXT?= */
static bool header_names(Call *call, const char *header, const char *name)
{
    const char *encoded = text_after(header, "=?base64?");
    size_t size = encoded ? strlen(encoded) : 0;
    if (size < strlen("?=") || !text_equal(encoded + size - strlen("?="), "?="))
        return text_equal(header, name);
    AUTO_BUFFER Buffer decoded = {0};
    return base64_decode(&decoded, arena_bytes(&call->arena, encoded, size - strlen("?="))) &&
           decoded.size == strlen(name) && text_equal(buffer_text(&decoded), name);
}

/* A gateway may have judged the request by its headers, so they must say what the body says. A modern request must
 * have them all. Returns the first that is wrong, or NULL. */
static const char *find_bad_header(Call *call, const cJSON *message, const char *revision, bool required)
{
    const char *version = trimmed_header(call, "MCP-Protocol-Version");
    const char *method = trimmed_header(call, "Mcp-Method");
    const char *name = trimmed_header(call, "Mcp-Name");
    const char *called = json_text(message, "method");
    const char *named = json_text(json_member(message, "params"), "name");
    if (version ? revision && !text_equal(version, revision) : required)
        return "MCP-Protocol-Version";
    if (method ? !text_equal(method, called) : required)
        return "Mcp-Method";
    if (named && (name ? !header_names(call, name, named) : required && text_equal(called, "tools/call")))
        return "Mcp-Name";
    return NULL;
}

/* Sets `*modern`. The service judges a revision that the body names, and answers with those that it has. */
static int check_request(Call *call, const cJSON *message, bool *modern)
{
    const char *version = trimmed_header(call, "MCP-Protocol-Version");
    const cJSON *meta = json_member(json_member(message, "params"), "_meta");
    const char *revision = json_text(meta, META "protocolVersion");
    *modern = is_modern(revision) || is_modern(version);
    /* It would pass a gateway under one request's headers. */
    if (*modern && cJSON_IsArray(message))
        return refuse_message(call, message, INVALID_REQUEST, "this revision has no batches");
    bool required = *modern && json_text(message, "method") && json_member(message, "id");
    if (version && !revision && !strings_contain(call->server->mcp->versions, version))
        return refuse_message(call, message, INVALID_REQUEST, "this server does not speak that MCP-Protocol-Version");
    if (required && (!revision || !cJSON_IsObject(json_member(meta, META "clientCapabilities"))))
        return refuse_message(call, message, INVALID_PARAMS,
                              "`_meta` needs the string " META "protocolVersion and the object " META
                              "clientCapabilities");
    const char *header = find_bad_header(call, message, revision, required);
    if (header)
        return refuse_message(
            call, message, HEADER_MISMATCH,
            arena_format(&call->arena, "the header %s is missing, or does not match the body", header));
    return 0;
}

static int find_session(Call *call, const char *id)
{
    if (!call->box)
        call->box = call_look_up(call, id);
    if (call->box && text_equal(call->box->id, id) && !call->box->ended)
        return 0;
    return refuse(call, 404, "this session has ended; start another with `initialize`");
}

/* /mcp/NAME takes a sandbox's id, or a name of the client's choice. */
static int find_in_path(Call *call, const char *session)
{
    const char *name = call->item;
    if (!name)
        return 0;
    if (call->box && !text_equal(call->box->id, name))
        return refuse(call, 400, "the path and E2b-Sandbox-Id name different sandboxes");
    if (call->box)
        return 0;
    if (strlen(name) > LONGEST_NAME)
        return refuse(call, 400, "a sandbox's name has at most %d bytes", LONGEST_NAME);
    if (looks_like_id(name))
        call->box = call_look_up(call, name);
    else if (session)
        call->box = box_find_named(call->tenant, name);
    else
        return tools_find_named(call, name);
    if (!call->box)
        return refuse(call, 404, "there is no sandbox '%s'", name);
    return 0;
}

static int open_session(Call *call)
{
    SandboxError error;
    call->box = box_new(call->tenant, call->tenant->templates.items, &error);
    if (!call->box)
        return refuse_error(call, &error);
    call->box->idle_ms = MIN(SESSION_IDLE_MS, call->server->max_lifetime_ms);
    if (box_create(call->box, call, NO_SOURCE, call->box->idle_ms, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

/* Of one message, or of a batch. */
static size_t weigh_tools(const Call *call, const cJSON *message)
{
    size_t weight = 0;
    for (const cJSON *each = cJSON_IsArray(message) ? message->child : message; each; each = each->next) {
        const cJSON *params = json_member(each, "params");
        if (text_equal(json_text(each, "method"), "tools/call"))
            weight += tool_weight(call, json_text(params, "name"), json_member(params, "arguments"));
    }
    return weight;
}

static int post(Call *call)
{
    SandboxError error;
    AUTO_JSON cJSON *message = message_parse(buffer_text(&call->body), call->body.size, &error);
    if (!message && error.code == CORDON_E_MEMORY)
        return refuse_error(call, &error);
    const char *session = call_header(call, "Mcp-Session-Id");
    const char *method = json_text(message, "method");
    bool modern;
    if (check_request(call, message, &modern) < 0)
        return -1;
    bool opens = text_equal(method, "initialize") && !session && !modern;
    bool request = method && json_member(message, "id");
    if (find_in_path(call, session) < 0 || (session && find_session(call, session) < 0))
        return -1;
    if (method && !opens && !call->box && !call->server->shared)
        return refuse_message(call, message, INVALID_REQUEST, HOW_TO_NAME_A_SANDBOX);
    if (tools_reserve(call, weigh_tools(call, message)) < 0 || (opens && !call->box && open_session(call) < 0))
        return -1;
    Exchange *exchange = arena_alloc(&call->arena, sizeof *exchange);
    if (!exchange)
        return -1;
    *exchange = (Exchange){.call = call,
                           .visit = {.cancel = stop, .context = exchange},
                           .own = !session,
                           .changed = PTHREAD_COND_INITIALIZER};
    if (tools_enter(call, &exchange->visit) < 0)
        return -1;
    if (start(call, exchange) < 0) {
        box_leave(&exchange->visit);
        return -1;
    }
    call->state = exchange;
    call->release = release_exchange;
    answer(call, exchange, modern, request);
    if (opens)
        reply_header(call, "Mcp-Session-Id", call->box->id);
    return 0;
}

/* A sandbox that the client made or named outlives its sessions. */
static int end_session(Call *call)
{
    const char *session = call_header(call, "Mcp-Session-Id");
    if (!session)
        return refuse(call, 400, "name the session in Mcp-Session-Id");
    if (find_in_path(call, session) < 0 || find_session(call, session) < 0)
        return -1;
    SandboxError error;
    if (call->box->idle_ms && !call->box->name && box_kill(call->box, &error) < 0)
        return refuse_error(call, &error);
    return reply_empty(call, 204);
}

const Route mcp_routes[] = {
    {"DELETE", "/mcp", end_session, DIALECT_CORDON},
    {"POST", "/mcp", post, DIALECT_CORDON, BODY_BYTES},
    {"DELETE", "/mcp/*", end_session, DIALECT_CORDON},
    {"POST", "/mcp/*", post, DIALECT_CORDON, BODY_BYTES},
    {0},
};
