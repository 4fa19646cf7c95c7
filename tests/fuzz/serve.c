/* A request to the server, through its routes and handlers: a line with the method and target, the headers, an empty
 * line, the body, and after a NUL what any command prints. Nothing runs or is told without the key or a token. */
#include "fuzz.h"
#include "sandbox/result.h"
#include "sandbox/sandbox.h"
#include "serve/http.c"
#include "serve/process.h"
#include "serve/state.h"

#include <strings.h>

#define KEY "the-key"
#define TOKEN "the-token"
#define TRAFFIC "the-visitor"
#define ID "abcdefghijkmnpqrstuv"
#define CONTROL(line) line "\nX-API-Key:" KEY "\n\n"
#define INWARD(line) line "\nE2b-Sandbox-Id:" ID "\nX-Access-Token:" TOKEN "\n"
#define FILES(method) INWARD("POST /filesystem.Filesystem/" method) "\n"
#define PROCESS(method) INWARD("POST /process.Process/" method) "\n"
#define CELLS(line) INWARD(line) "Host:49999-" ID ".a.test\n\n"
#define STAT "\0c"
SEEDS(
    SEED(CONTROL("POST /v2/sandboxes") "{\"templateID\":\"base\",\"timeout\":5,\"metadata\":{\"a\":\"b\"},"
                                       "\"envVars\":{\"A\":\"b\"},\"network\":{\"allowPublicTraffic\":false}}"),
    SEED(CONTROL("GET /v2/sandboxes?limit=1&order=asc&metadata=a%3Db&startedAfter=1970-01-01T00:00:00.5Z&nextToken=")),
    SEED(CONTROL("POST /sandboxes/" ID "/timeout") "{\"timeout\":1}"), SEED(CONTROL("DELETE /sandboxes/" ID)),
    SEED(CONTROL("POST /sandboxes/" ID "/connect")), SEED(CONTROL("GET /cordon/templates/base")),
    SEED(CONTROL("POST /sandboxes/" ID "/pause") "{\"memory\":false}"),
    SEED(CONTROL("POST /sandboxes/" ID "/snapshots") "{\"name\":\"a:b\"}"),
    SEED(CONTROL("POST /sandboxes/" ID "/fork") "{\"count\":2}"), SEED(CONTROL("GET /snapshots?name=a:b&limit=1")),
    SEED(CONTROL("POST /volumes") "{\"name\":\"a\"}"),
    SEED("GET /volumecontent/a/dir?path=/\nAuthorization:Bearer a\n"), SEED(CONTROL("GET /openapi.json")),
    SEED(CONTROL("PUT /sandboxes/" ID
                 "/network") "{\"rules\":{\"a\":[{\"transform\":{\"headers\":{\"b\":\"${e2b.secrets.c}\"}}}]}}"),
    SEED(CONTROL("GET /v2/sandboxes/" ID
                 "/logs?limit=1&search=a") "\0{\"events\":[{\"time\":\"1970-01-01T00:00:00Z\",\"event\":\"a\","
                                           "\"target\":\"b\",\"detail\":\"\"}]}"),
    SEED(CONTROL("GET /sandboxes/" ID "/metrics?start=1") "\0{\"cpu_ms\":1}"),
    SEED(CONTROL("POST /v3/templates") "{\"name\":\"a:b\"}"),
    SEED(CONTROL("POST /secrets") "{\"name\":\"a\",\"value\":\"b\"}"),
    SEED(CONTROL("POST /templates/tags") "{\"target\":\"a\"}"), SEED(CONTROL("POST /v1/tools/a") "{}"),
    SEED("GET /health\n"),
    SEED("POST /mcp\nAuthorization:Bearer " KEY "\nOrigin:http://a\nHost:a\nMcp-Method:ping\nMcp-Session-Id:" ID
         "\nMCP-Protocol-Version:1\n\n{\"id\":1,\"method\":\"ping\"}"),
    SEED("GET /a\nE2b-Sandbox-Id:" ID "\nE2b-Sandbox-Port:80\nE2B-Traffic-Access-Token:" TRAFFIC "\n"),
    SEED("GET /files?path=a&signature=v1_a&signature_expiration=1\n"),
    SEED(INWARD("GET /files?path=~/b&username=user") "Range:bytes=1-2\n\n\0007\n\nabc"),
    SEED(INWARD("POST /files") "Content-Type:multipart/form-data; boundary=b\nContent-Length:1\n\n--b\r\n"
                               "Content-Disposition: form-data; name=file; filename=a\r\n\r\nc\r\n--b--"),
    SEED(INWARD("POST /files?path=a") "Content-Type:application/octet-stream\nContent-Encoding:gzip\n\n\x1F\x8B\x08"),
    SEED(INWARD("POST /process.Process/Start") "Authorization:Basic dXNlcjo=\nConnect-Timeout-Ms:5\n\n{\"process\":"
                                               "{\"cmd\":\"a\",\"args\":[\"b\"],\"envs\":{\"c.d\":\"e\"},\"cwd\":\"f\"}"
                                               ",\"pty\":{\"size\":{\"rows\":1,"
                                               "\"cols\":1}},\"tag\":\"g\",\"cordonCpuTimeMs\":1}\0007\nout"),
    SEED(PROCESS("StreamInput") "{\"start\":{\"process\":{\"pid\":7}}}"),
    SEED("POST /sandboxes\nIdempotency-Key:a\nX-API-Key:" KEY "\n\n{\"templateID\":\"base\"}"),
    SEED(PROCESS("SendSignal") "{\"process\":{\"pid\":7},\"signal\":9}"), SEED(PROCESS("List")),
    SEED(FILES("Stat") "{\"path\":\"a\"}" STAT), SEED(FILES("ListDir") "{\"path\":\"a\",\"depth\":2}" STAT),
    SEED(FILES("Move") "{\"source\":\"a\",\"destination\":\"b\"}" STAT),
    SEED(FILES("WatchDir") "{\"path\":\"a\",\"recursive\":true}\0007\n\n{\"name\":\"a\"}\nb\n"),
    SEED(FILES("CreateWatcher") "{\"path\":\"a\"}\0007\n\n"), SEED(CELLS("POST /contexts") "{\"cwd\":\"a\"}"),
    SEED(CELLS("POST /execute") "{\"code\":\"1\",\"language\":\"js\",\"env_vars\":{\"A\":\"b\"}}\0007\na"));

static Strings headers, arguments; /* names and values in turn */
static Seed printed;
static _Atomic bool ran;

/* NOLINTBEGIN(*reserved-identifier*) */
int __wrap_cordon_execute(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    (void)sandbox;
    ran = true;
    AUTO_ARENA Arena arena = {0};
    SandboxRequest own = *request;
    *result = result_new(&own, error);
    (*result)->outcome = CORDON_EXITED;
    if (printed.size && printed.data[0] & 0x80)
        (*result)->exit_code = printed.data[0] & 0x7F;
    command_ask_for_pid(&own, &arena);
    cordon_sink_write(&own.out, printed.data, printed.size);
    return result_finish(*result, error);
}

/* A fuzzer loads no plugins, so the tools are linked in. */
const void *__wrap_cordon_service(const SandboxConfig *config, const char *name, size_t size, SandboxError *error)
{
    (void)config, (void)size, (void)error;
    assert(text_equal(name, "tools"));
    return cordon_plugin_v1()->service;
}

/* Every file call starts here. What is printed picks the errno with which it fails. */
const char *__wrap_files_command_path(Arena *arena, const Sandbox *sandbox, const char *path, SandboxError *error)
{
    (void)arena, (void)sandbox;
    ran = true;
    cordon_fail(error, CORDON_E_IO, printed.size ? printed.data[0] & 0x3F : ENOENT, "find '%.400s'", path);
    return NULL;
}

int __wrap_cordon_describe_files(Sandbox *sandbox, const char *path, uint32_t levels, int flags,
                                 int (*visit)(void *, const SandboxDetails *), void *context, SandboxError *error)
{
    (void)sandbox, (void)flags, (void)error;
    ran = true;
    SandboxDetails details = {.below = "", .type = CORDON_DIRECTORY, .owner = "a", .group = "b", .bytes = 7};
    if (!levels && !strstr(path, "/a"))
        details.type = CORDON_FILE;
    if (visit(context, &details) == CORDON_STOP)
        return 0;
    details.type = CORDON_LINK;
    details.below = details.target = printed.data;
    visit(context, &details);
    return 0;
}

int __wrap_cordon_control(Sandbox *sandbox, const char *operation, const char *given, char **reply, SandboxError *error)
{
    (void)sandbox, (void)operation, (void)given, (void)error;
    if (reply)
        *reply = strdup(printed.data);
    return 0;
}

int __wrap_cordon_checkpoint_needs_commands(Sandbox *sandbox)
{
    (void)sandbox;
    return 0;
}

int __wrap_cordon_file_attributes(Sandbox *sandbox, const char *path, const char *changes, char **json,
                                  SandboxError *error)
{
    (void)sandbox, (void)path, (void)changes, (void)error;
    *json = strdup("{\"user.e2b.a\":\"Yg==\"}");
    return 0;
}

void __wrap_cordon_cancel_files(Sandbox *sandbox)
{
    (void)sandbox;
}

int __wrap_cordon_context_create(Sandbox *sandbox, const char *name, const char *language, const char *directory,
                                 const char *const *env, SandboxError *error)
{
    (void)sandbox, (void)name, (void)language, (void)directory, (void)env, (void)error;
    return 0;
}

int __wrap_cordon_context_list(Sandbox *sandbox, char **json, SandboxError *error)
{
    (void)sandbox, (void)error;
    *json = strdup("{\"contexts\":[{\"name\":\"a\",\"language\":\"bash\",\"directory\":\"/\",\"cells\":1}]}");
    return 0;
}

int __wrap_cordon_context_restart(Sandbox *sandbox, const char *name, SandboxError *error)
{
    (void)sandbox;
    return text_equal(name, "a") ? 0 : cordon_fail(error, CORDON_E_NOT_FOUND, 0, "none");
}

int __wrap_cordon_context_remove(Sandbox *sandbox, const char *name, SandboxError *error)
{
    return __wrap_cordon_context_restart(sandbox, name, error);
}

void __wrap_cordon_close(Sandbox *sandbox)
{
    (void)sandbox;
}

int __wrap_cordon_open(const SandboxConfig *config, Sandbox **sandbox, SandboxError *error)
{
    (void)config, (void)sandbox;
    return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "none");
}

int __wrap_cordon_tools_attach(Sandbox *sandbox, SandboxTools **tools, SandboxError *error)
{
    (void)sandbox, (void)tools;
    return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "none");
}

const SandboxFacts *__wrap_cordon_facts(const Sandbox *sandbox)
{
    (void)sandbox;
    static const SandboxFacts none;
    return &none;
}
/* NOLINTEND(*reserved-identifier*) */

/* These take the place of libmicrohttpd's, for the connection is the Client itself. */
const char *MHD_lookup_connection_value(struct MHD_Connection *connection, enum MHD_ValueKind kind, const char *key)
{
    (void)connection;
    const Strings *pairs = kind == MHD_HEADER_KIND ? &headers : &arguments;
    for (size_t i = 0; i < pairs->count; i += 2)
        if (strcasecmp(pairs->items[i], key) == 0)
            return pairs->items[i + 1];
    return NULL;
}

int MHD_get_connection_values(struct MHD_Connection *connection, enum MHD_ValueKind kind, MHD_KeyValueIterator iterator,
                              void *iterator_cls)
{
    (void)connection;
    for (size_t i = 0; i < headers.count; i += 2)
        iterator(iterator_cls, kind, headers.items[i], headers.items[i + 1]);
    return (int)headers.count / 2;
}

const union MHD_ConnectionInfo *MHD_get_connection_info(struct MHD_Connection *connection,
                                                        enum MHD_ConnectionInfoType info_type, ...)
{
    (void)info_type;
    static union MHD_ConnectionInfo info;
    info.socket_context = connection;
    return &info;
}

enum MHD_Result MHD_set_connection_option(struct MHD_Connection *connection, enum MHD_CONNECTION_OPTION option, ...)
{
    (void)connection, (void)option;
    return MHD_YES;
}

enum MHD_Result MHD_queue_response(struct MHD_Connection *connection, unsigned status_code,
                                   struct MHD_Response *response)
{
    (void)connection, (void)response;
    assert(status_code >= 200 && status_code < 600);
    return MHD_YES;
}

static const char *unescaped(Arena *arena, const char *text, size_t size)
{
    char *copy = (char *)arena_bytes(arena, text, size);
    MHD_http_unescape(copy);
    return copy;
}

static void add_pair(Arena *arena, Strings *pairs, const char *text, const char *separator)
{
    size_t size = strcspn(text, separator);
    const char *value = text + size + (text[size] != 0);
    strings_add(arena, pairs, arena_bytes(arena, text, size));
    strings_add(arena, pairs, pairs == &arguments ? unescaped(arena, value, strlen(value)) : value);
}

static void send_request(Input *input, Server *server)
{
    Arena *arena = input->arena;
    Strings words = strings_split(arena, arena_format(arena, "%s GET /", fuzz_line(input)), " ");
    const char *target = words.items[1], *query = target + strcspn(target, "?"), *given = input->text;
    const char *path = unescaped(arena, target, (size_t)(query - target));
    Strings pairs = strings_split(arena, query + (*query != 0), "&");
    headers = arguments = (Strings){0};
    EACH_STRING(pair, pairs.items)
        add_pair(arena, &arguments, *pair, "=");
    for (const char *line; *(line = fuzz_line(input));)
        add_pair(arena, &headers, line, ":");
    size_t head_size = (size_t)(input->text - given), size = strlen(input->text), skipped = MIN(size + 1, input->size);
    /* The copy ends in a NUL, so that it can also be a file's name. */
    printed = (Seed){arena_bytes(arena, input->data + skipped, input->size - skipped), input->size - skipped};
    ran = false;

    AUTO_FD int fd = fuzz_file(input);
    Client client = {.fd = fd};
    struct MHD_Connection *connection = (struct MHD_Connection *)&client;
    Call *call = begin_call(server, target, connection);
    void *slot = call;
    take_request(server, connection, path, words.items[0], "", NULL, &(size_t){0}, &slot);
    JsonWriter json = {0};
    AUTO_BUFFER Buffer body = {0};
    buffer_add(call->dialect == DIALECT_STREAM ? &json.buffer : &body, input->data, size);
    if (call->dialect == DIALECT_STREAM)
        connect_add_frame(&body, CONNECT_MESSAGE, &json);
    for (size_t left = body.size; !call->answered;)
        take_request(server, connection, path, words.items[0], "", body.data, &left, &slot);
    assert(call->response);
    for (char room[256]; call->produce && read_stream(call, 0, room, sizeof room) >= 0;)
        continue;

    bool has_key = memmem(given, head_size, KEY, strlen(KEY)),
         has_token = memmem(given, head_size, TOKEN, strlen(TOKEN));
    bool visits = memmem(given, head_size, TRAFFIC, strlen(TRAFFIC));
    assert(!ran || has_token || (visits && text_after(path, "/contexts")));
    bool is_public = text_equal(path, "/health") || text_equal(path, "/") || text_after(path, "/cordon/page/");
    assert(has_key || has_token || visits || call->status >= 400 || is_public);
    end_call(server, connection, &slot, MHD_REQUEST_TERMINATED_COMPLETED_OK);
}

void fuzz(Input *input)
{
    static Template base = {"base", .abilities = UINT64_MAX, .description = "{}"};
    static SandboxTools *tools;
    if (!tools && (cordon_tools_open(NULL, &tools, NULL) < 0 || setenv("TMPDIR", ".", 1) < 0))
        abort();
    if (!base.policy && cordon_policy_parse("{}", &base.policy, NULL) < 0)
        abort();
    base.given = base.config = base.config ? base.config : cordon_config_new();
    Tenant tenant = {.name = "",
                     .templates = {&base, 1},
                     .tools = tools,
                     .volume_place = "/absent",
                     .most = {2, INT64_MAX, INT64_MAX}};
    Server server = {.key = KEY,
                     .state = -1,
                     .max_sandboxes = 2,
                     .max_commands = 2,
                     .max_connections = 2,
                     .max_upload = 2000,
                     .max_lifetime_ms = 60000,
                     .client_timeout_ms = 60000,
                     .tenants = {&tenant, 1},
                     .mcp = &(SandboxMcpService){.versions = (const char *const[]){"1", NULL}},
                     .box_count = 1};
    tenant.server = &server;
    Box *box = box_new(&tenant, &base, NULL);
    static Sandbox sandbox = {.facts = {.abilities = UINT64_MAX}};
    sandbox.config = base.config;
    box->sandbox = &sandbox;
    box->is_open = true;
    server.boxes = box_hold(box);
    strcpy(box->id, ID), strcpy(box->token, TOKEN), strcpy(box->traffic_token, TRAFFIC);
    box->home = box->own_home = box->directory = "/home/user", box->user = "user", box->description = "{}";
    strings_extend(&box->arena, &box->metadata, (const char *const[]){"a", "b", NULL});
    send_request(input, &server);
    box_close(box, NULL);
    catalog_free(&tenant);
    /* A command's thread lets go last. A reference that is never given back shows as a timeout. */
    while (box->references > 1)
        sched_yield();
    box_release(box);
    assert(!server.box_count && !tenant.used[SHARE_CALLS] && !tenant.used[SHARE_MEMORY] && !tenant.used[SHARE_SPOOL]);
}
