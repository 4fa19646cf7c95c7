/* Published ports: each request goes on to the server inside, over a socket made in the sandbox's own network. */
#include "base/ascii.h"
#include "base/io.h"
#include "base/text.h"
#include "common/inside.h"
#include "serve/forward.h"

typedef struct Visitor {
    Forward *forward;
    const char *masked_host; /* in place of the Host that came; or NULL */
} Visitor;

static int dial(const SandboxFacts *facts, const char *address, uint32_t port)
{
    Endpoint endpoint;
    endpoint_parse(address, port, &endpoint);
    AUTO_FD int fd = inside_connect(facts, &endpoint);
    if (fd < 0 || io_wait(fd, POLLOUT, deadline_after(5000)) <= 0 || socket_error(fd))
        return -1;
    return take_fd(&fd);
}

static int connect_inside(Call *call)
{
    AUTO_VISIT Visit visit = {0};
    if (box_enter(call->box, &visit, NULL) < 0)
        return refuse_gone(call);
    const SandboxFacts *facts = cordon_facts(call->box->sandbox);
    if (!inside_is_reachable(facts))
        return refuse(call, 501, "the server's backend cannot reach a sandbox's ports");
    int fd = dial(facts, "127.0.0.1", call->port);
    if (fd < 0)
        fd = dial(facts, "::1", call->port);
    if (fd < 0)
        return refuse(call, 502, "The sandbox is running but port is not open: %u", call->port);
    return fd;
}

/* Code inside must not learn the key or a token, whichever header a client put them in. */
static enum MHD_Result pass_header(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    const Visitor *visitor = context;
    const Call *call = visitor->forward->call;
    if (!value)
        value = "";
    if (visitor->masked_host && ascii_compare(name, "Host") == 0) {
        forward_pass_header(visitor->forward, "X-Forwarded-Host", value);
        value = visitor->masked_host;
    }
    const char *bare = ascii_compare_n(value, "Bearer ", 7) == 0 ? value + 7 : value;
    if (ascii_compare_n(name, "E2b-", 4) != 0 && !tenant_of_key(call->server, bare) &&
        !secret_equal(bare, call->box->token))
        forward_pass_header(visitor->forward, name, value);
    return MHD_YES;
}

static void read_settings(Call *call, Visitor *visitor)
{
    static const char variable[] = "${PORT}";
    HOLD(&call->box->lock);
    const cJSON *network = json_member(call->box->request, "network");
    const cJSON *port;
    cJSON_ArrayForEach(port, json_member(network, "httpsPorts"))
        visitor->forward->is_secure |= port->valuedouble == call->port;
    const char *mask = json_text(network, "maskRequestHost");
    if (!mask)
        return;
    const char *at = strstr(mask, variable);
    if (at)
        visitor->masked_host =
            arena_format(&call->arena, "%.*s%u%s", (int)(at - mask), mask, call->port, at + strlen(variable));
    else
        visitor->masked_host = arena_text(&call->arena, mask);
}

static int forward_request(Call *call)
{
    Forward *forward = forward_call(call, connect_inside(call));
    if (!forward)
        return -1;
    Visitor visitor = {forward};
    read_settings(call, &visitor);
    if (forward->is_secure && forward->upgrade)
        return refuse(call, 501, "a WebSocket cannot go to one of `httpsPorts`; serve it on a plain port");
    if (call->size || call_header(call, "Content-Length")) {
        forward->file = call->spool;
        forward->size = (int64_t)call->size;
    }
    MHD_get_connection_values(call->connection, MHD_HEADER_KIND, pass_header, &visitor);
    if (forward->fd < 0 || forward_begin(forward) < 0)
        return -1;
    bool has_reply = forward_await(forward);
    if (call->box->ended)
        return refuse_gone(call);
    if (!has_reply)
        return refuse(call, 502, "the server on port %u gave no HTTP reply: %s", call->port,
                      curl_easy_strerror(forward->outcome));
    forward_reply(forward);
    return 0;
}

const Route port_route = {NULL, "/**", forward_request, .body = BODY_UPLOAD};
