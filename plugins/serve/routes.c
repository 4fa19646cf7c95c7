/* One address serves every API. The key opens the control plane and the tools; a sandbox's token opens that sandbox. */
#include "base/ascii.h"
#include "base/text.h"
#include "common/connect.h"
#include "serve/box.h"
#include "serve/replicas.h"

enum { ENVD_PORT = 49983, INTERPRETER_PORT = 49999 };

static bool matches(Call *call, const char *pattern)
{
    const char *path = call->path;
    call->item = NULL;
    for (; *pattern; pattern++) {
        if (text_equal(pattern, "**"))
            return true;
        if (*pattern != '*') {
            if (*pattern != *path)
                return false;
            path++;
            continue;
        }
        size_t size = strcspn(path, "/");
        if (!size)
            return false;
        if (call->item)
            call->subitem = arena_bytes(&call->arena, path, size);
        else
            call->item = arena_bytes(&call->arena, path, size);
        path += size;
    }
    return !*path;
}

static int find_route(Call *call, const Route *const *tables)
{
    const Route *other = NULL;
    for (; *tables; tables++) {
        for (const Route *route = *tables; route->path; route++) {
            if (!matches(call, route->path))
                continue;
            call->dialect = route->dialect;
            if (!route->method || text_equal(route->method, call->method)) {
                call->route = route;
                return 0;
            }
            other = route;
        }
    }
    if (!other)
        return refuse(call, 404, "this server has no %s %s", call->method, call->path);
    if (call->dialect == DIALECT_STREAM)
        call->dialect = DIALECT_E2B;
    refuse(call, 405, "%s takes no %s", call->path, call->method);
    reply_header(call, "Allow", other->method);
    return -1;
}

const char *call_bearer(const Call *call)
{
    const char *authorization = call_header(call, "Authorization");
    if (!authorization || ascii_compare_n(authorization, "Bearer ", strlen("Bearer ")) != 0)
        return NULL;
    return authorization + strlen("Bearer ");
}

/* Gives the call its tenant. */
static bool has_key(Call *call)
{
    const char *given = call_header(call, "X-API-Key");
    if (!given)
        given = call_bearer(call);
    call->tenant = call->asking_tenant ? call->asking_tenant : tenant_of_key(call->server, given);
    return call->tenant != NULL;
}

static bool has_token(const Call *call)
{
    return call->box && secret_equal(call_header(call, "X-Access-Token"), call->box->token);
}

static bool has_traffic_token(const Call *call)
{
    return secret_equal(call_header(call, "E2B-Traffic-Access-Token"), call->box->traffic_token);
}

static int refuse_key(Call *call)
{
    refuse(call, 401, "the API key is missing or wrong; send it as X-API-Key, or as a Bearer token");
    reply_header(call, "WWW-Authenticate", "Bearer");
    return -1;
}

static int refuse_token(Call *call)
{
    return refuse(call, 401, "the access token is missing, or is not this sandbox's");
}

static int route_health(Call *call)
{
    has_key(call);
    return find_route(call, (const Route *const[]){health_routes, NULL});
}

static int route_signed(Call *call)
{
    if (transfer_check_signature(call) < 0)
        return -1;
    call->tenant = call->box->tenant;
    call->goes_inside = true;
    return find_route(call, (const Route *const[]){transfer_routes, NULL});
}

bool call_is_signed(const Call *call)
{
    return text_equal(call->path, "/files") && call_query(call, "signature");
}

static int route_inward(Call *call)
{
    if (call->port == ENVD_PORT && text_equal(call->path, "/health"))
        return route_health(call);
    call->tenant = call->box->tenant;
    call->goes_inside = true;
    if (call->port == INTERPRETER_PORT) {
        /* The official client sends only the traffic token with its calls about contexts. That token is also given to
         * those who may only visit the ports, so it runs no code. */
        if (!has_token(call) && !(has_traffic_token(call) && text_after(call->path, "/contexts")))
            return refuse_token(call);
        return find_route(call, (const Route *const[]){interpreter_routes, NULL});
    }
    if (call->port != ENVD_PORT) {
        if (!call->box->public_ports && !has_traffic_token(call))
            return refuse(call, 403, "this sandbox's ports take its traffic token, as E2B-Traffic-Access-Token");
        call->route = &port_route;
        return 0;
    }
    if (!has_token(call) && call_is_signed(call))
        return route_signed(call);
    if (!has_token(call))
        return refuse_token(call);
    return find_route(call,
                      (const Route *const[]){process_routes, watch_routes, filesystem_routes, transfer_routes, NULL});
}

/* The id from a Host such as 3000-ID.example.com, or NULL. */
static const char *read_host(Call *call, const char **port)
{
    const char *host = call_header(call, "Host");
    if (!host)
        return NULL;
    size_t digits = strspn(host, "0123456789");
    if (!digits || host[digits] != '-' || strcspn(host + digits + 1, ".:-") != BOX_ID_SIZE - 1)
        return NULL;
    *port = arena_bytes(&call->arena, host, digits);
    return arena_bytes(&call->arena, host + digits + 1, BOX_ID_SIZE - 1);
}

/* Whoever owns a name can point it at this server once their page has loaded. Only TLS would show that. */
static bool may_be_rebound(const char *origin)
{
    const char *authority = text_after(origin, "http://");
    SandboxHost host;
    if (!authority)
        return false;
    if (cordon_host_parse(authority, strlen(authority), &host, NULL) < 0)
        return true;
    return !host.is_address && !text_equal(host.name, "localhost");
}

static bool is_cross_origin(const Call *call)
{
    const char *origin = call_header(call, "Origin");
    if (!origin)
        return false;
    const char *separator = strstr(origin, "://");
    if (!separator || may_be_rebound(origin))
        return true;
    return !text_equal(separator + strlen("://"), call_header(call, "Host"));
}

static int route_tools(Call *call, const char *id)
{
    call->dialect = DIALECT_CORDON;
    if (id)
        call->box = box_find(call->server, id);
    if (!has_key(call) && !has_token(call))
        return refuse_key(call);
    if (id && (!call->box || (!has_token(call) && !call_may_use(call, call->box))))
        return refuse(call, 404, "there is no sandbox '%s'", id);
    if (call->box)
        call->tenant = call->box->tenant;
    /* MCP asks this of every server, against pages that a browser has loaded from elsewhere. */
    if (is_cross_origin(call))
        return refuse(call, 403, "a page from another origin may not call the tools");
    return find_route(call, (const Route *const[]){tool_routes, mcp_routes, NULL});
}

static int route_sandbox(Call *call, const char *id, const char *port)
{
    char *end;
    unsigned long number = strtoul(port, &end, 10);
    if (*end || !number || number > UINT16_MAX)
        return refuse(call, 400, "a sandbox's port is a number from 1 to 65535");
    call->port = (unsigned)number;
    call->box = box_find(call->server, id);
    if (!call->box)
        return refuse_gone(call);
    return route_inward(call);
}

static int route_server(Call *call)
{
    if (text_equal(call->path, "/") || text_after(call->path, "/cordon/page/"))
        return find_route(call, (const Route *const[]){page_routes, NULL});
    if (call_is_signed(call))
        return route_signed(call);
    if (text_after(call->path, "/volumecontent/")) {
        if (volumes_check_token(call) < 0)
            return -1;
        return find_route(call, (const Route *const[]){volume_file_routes, NULL});
    }
    if (text_after(call->path, "/cordon/uploads/")) {
        if (builds_check_token(call) < 0)
            return -1;
        return find_route(call, (const Route *const[]){upload_routes, NULL});
    }
    if (!has_key(call))
        return refuse_key(call);
    /* The last table takes whatever is left. */
    const Route *const tables[] = {replicas_routes(call),
                                   list_routes,
                                   observe_routes,
                                   network_routes,
                                   template_routes,
                                   snapshot_routes,
                                   build_routes,
                                   volume_routes,
                                   secret_routes,
                                   metrics_routes,
                                   status_routes,
                                   control_routes,
                                   NULL};
    return find_route(call, tables);
}

static bool is_for_tools(const char *path)
{
    return text_after(path, "/v1/") || text_equal(path, "/mcp") || text_after(path, "/mcp/") ||
           text_equal(path, "/openapi.json");
}

static int check_tool_rules(Call *call)
{
    SandboxDecision decision;
    const char *tool = call->route->tool;
    if (!tool)
        return 0;
    const Template *origin = call->box ? call->box->origin : call->tenant->templates.items;
    if (cordon_policy_check_tool(origin->policy, tool, NULL, &decision))
        return 0;
    return refuse(call, 403, "this call does the work of a tool, and %s", decision.message);
}

int route_call(Call *call)
{
    /* A sandbox that has been saved is off the list, and must not seem to have ended. */
    if (call->server->stopping)
        return refuse(call, 503, "the server is shutting down");
    const char *port = call_header(call, "E2b-Sandbox-Port");
    const char *id = read_host(call, &port);
    if (!id)
        id = call_header(call, "E2b-Sandbox-Id");
    bool calls_tools = !(id && port) && is_for_tools(call->path);
    int passed = replicas_route(call, id, calls_tools);
    if (passed)
        return passed < 0 ? -1 : 0;
    if (calls_tools)
        return route_tools(call, id);
    if (!id && text_equal(call->path, "/health"))
        return route_health(call);
    int status;
    if (id)
        status = route_sandbox(call, id, port ? port : E2B_ENVD_PORT);
    else
        status = route_server(call);
    if (status < 0)
        return -1;
    /* A decoded name would end there, and so mean another file. A published server reads its targets itself. */
    if (call->route != &port_route && strstr(call->target, "%00"))
        return refuse(call, 400, "a URL cannot hold %%00");
    return check_tool_rules(call);
}
