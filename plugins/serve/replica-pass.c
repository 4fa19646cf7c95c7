/* Which replica a call is for, and passing it there. Its body goes on as it comes, so nothing is kept here of a request
 * that only the owner can authorise. */
#include "base/text.h"
#include "common/connect.h"
#include "serve/replicas.h"

#define SIGNER REPLICA_PATHS "signer"

/* The first component of the path after the prefix; or NULL. */
static const char *component_after(Call *call, const char *prefix)
{
    const char *rest = text_after(call->path, prefix);
    if (!rest)
        return NULL;
    return arena_bytes(&call->arena, rest, strcspn(rest, "/"));
}

static size_t owner_of_tools(Call *call)
{
    const Server *server = call->server;
    const char *name = component_after(call, "/mcp/");
    const char *session = call_header(call, "Mcp-Session-Id");
    if (name && looks_like_id(name))
        return replicas_owner(server, name);
    if (name)
        return FIRST_REPLICA;
    if (session)
        return replicas_owner(server, session);
    /* The sandbox that such calls share is a named one too. */
    if (server->shared)
        return FIRST_REPLICA;
    return server->replica_index;
}

/* Then it is no template of a client's, whoever calls, and every replica has it. */
static bool is_in_every_config(const Server *server, const char *name)
{
    for (size_t i = 0; i < server->tenants.count; i++)
        if (!template_named(&server->tenants.items[i], name))
            return false;
    return true;
}

static size_t owner_of_path(Call *call)
{
    static const char *const of_sandboxes[] = {"/sandboxes/", "/v2/sandboxes/", "/cordon/sandboxes/", NULL};
    static const char *const of_the_first[] = {
        "/templates",       "/v2/templates",   "/v3/templates", "/snapshots", "/cordon/templates/",
        "/cordon/uploads/", "/volumecontent/", "/volumes",      "/secrets",   NULL};
    EACH_STRING(prefix, of_sandboxes) {
        const char *id = component_after(call, *prefix);
        if (id)
            return replicas_owner(call->server, id);
    }
    if (is_in_every_config(call->server, text_after(call->path, "/cordon/templates/")))
        return call->server->replica_index;
    EACH_STRING(prefix, of_the_first)
        if (text_after(call->path, *prefix))
            return FIRST_REPLICA;
    return call->server->replica_index;
}

/* A signed URL need not name its sandbox, so each replica is asked, from this one on. If none has it, `owner` stays. */
static int find_signer(Call *call, size_t *owner, SandboxError *error)
{
    const Server *server = call->server;
    const char *query = strchr(call->target, '?');
    Question question = {text_equal(call->method, "POST") ? "POST" : "GET",
                         arena_format(&call->arena, SIGNER "%s", query ? query : ""), .tenant = server->tenants.items};
    int status = 0;
    for (size_t i = 0; i < server->replicas.count; i++) {
        size_t replica = (server->replica_index + i) % server->replicas.count;
        AUTO(answer_free) Answer answer = {0};
        if (replica_ask(call, replica, question, &answer, error) < 0)
            status = -1;
        if (answer.status == 204) {
            *owner = replica;
            return 0;
        }
    }
    return status;
}

static int say_if_signer(Call *call)
{
    transfer_check_signature(call);
    return reply_empty(call, call->box ? 204 : 404);
}

/* No route has been matched that would give the form of error which the client reads. */
static int refuse_for_owner(Call *call, const SandboxError *error)
{
    const char *type = call_header(call, "Content-Type");
    if (text_equal(type, CONNECT_STREAM_TYPE))
        call->dialect = DIALECT_STREAM;
    else if (call_header(call, "Connect-Protocol-Version"))
        call->dialect = DIALECT_UNARY;
    else
        return refuse_error(call, error);
    /* E2B's clients take Connect's `unavailable` for a sandbox that has ended. */
    return refuse(call, 500, "%s", error->message);
}

static int finish(Call *call)
{
    SandboxError error;
    Forward *forward = call->state;
    if (forward_await(forward)) {
        forward_reply(forward);
        return 0;
    }
    replica_fail_reply(forward, call->owner, &error);
    return refuse_for_owner(call, &error);
}

static enum MHD_Result pass_header(void *forward, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    forward_pass_header(forward, name, value);
    return MHD_YES;
}

static int pass(Call *call, size_t owner)
{
    static const Route route = {NULL, "/**", finish, .body = BODY_PASSED};
    SandboxError error;
    size_t count;
    Forward *forward = forward_call(call, replica_connect(call->server, owner, &count, &error));
    if (!forward)
        return refuse(call, 503, "the server is out of memory");
    if (forward->fd < 0)
        return refuse_for_owner(call, &error);
    /* A sandbox may leave what comes on a WebSocket unread for as long as it likes. */
    if (!forward->upgrade)
        replica_watch_sending(forward->fd);
    call->route = &route;
    call->owner = owner;
    call->is_in_transit = true;
    const char *length = call_header(call, "Content-Length");
    if (length)
        forward->size = strtoll(length, NULL, 10);
    if (call_header(call, "Transfer-Encoding"))
        forward->size = UNKNOWN_SIZE;
    /* The owner would cut the connection under a large body that it refuses, and its reply would be lost. */
    forward->asks_first = forward->size > SMALL_BODY || (forward->size != NO_BODY && call_header(call, "Expect"));
    /* Such a stream may be silent for minutes, which only a client that the owner accepts has earned. */
    forward->asks_first |= forward->size != NO_BODY && text_equal(call->path, STREAM_INPUT);
    MHD_get_connection_values(call->connection, MHD_HEADER_KIND, pass_header, forward);
    replica_add_mark(forward, owner, NULL);
    if (forward_begin(forward) < 0)
        return refuse(call, 503, "the server is out of memory");
    if (!forward->status && !forward->done)
        return 1;
    finish(call);
    return -1;
}

int replicas_route(Call *call, const char *id, bool is_for_tools)
{
    const Server *server = call->server;
    SandboxError error;
    if (call_header(call, MARK_HEADER))
        return replica_take_mark(call);
    if (!has_replicas(server))
        return 0;
    if (is_for_tools)
        call->dialect = DIALECT_CORDON;
    size_t owner = server->replica_index;
    if (id)
        owner = replicas_owner(server, id);
    else if (is_for_tools)
        owner = owner_of_tools(call);
    else if (!call_is_signed(call))
        owner = owner_of_path(call);
    else if (find_signer(call, &owner, &error) < 0)
        return refuse_error(call, &error);
    if (owner == server->replica_index)
        return 0;
    return pass(call, owner);
}

bool replicas_pass_input(const Call *call)
{
    const Forward *forward = call->state;
    return text_equal(call->path, STREAM_INPUT) && !forward->status && !forward->done;
}

const Route *replicas_routes(const Call *call)
{
    static const Route none[] = {{0}};
    static const Route asked[] = {
        {NULL, SIGNER, say_if_signer},
        {"GET", REPLICA_PATHS "template", replicas_give_template},
        {"POST", REPLICA_PATHS "snapshot", replicas_take_snapshot, .body = BODY_UPLOAD},
        {0},
    };
    if (call->asking_tenant)
        return asked;
    if (has_replicas(call->server))
        return gathering_routes;
    return none;
}
