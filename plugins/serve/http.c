/* Takes requests in: the head is routed and authorised before any of the body is kept. */
#include "serve/http.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/system.h"
#include "base/text.h"
#include "common/connect.h"
#include "serve/replicas.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>

/* A refused body is read and dropped up to this size, since a client that is still sending would miss the answer. */
enum { MOST_DROPPED = 64 << 20, LEAST_BYTES_A_SECOND = 16384, CONNECTION_MEMORY = 256 << 10 };
/* A stream keeps its buffer from one part to the next, if it is well used and no larger than this. */
enum { LARGEST_KEPT = 1 << 20 };
/* What cJSON takes for a value with a name and a text; and the most values that message_parse() lets it read. */
enum { VALUE_WEIGHT = 160, MOST_VALUES = 100000 };

#ifndef POLLRDHUP
#define POLLRDHUP POLLHUP
#endif

const char *call_header(const Call *call, const char *name)
{
    return MHD_lookup_connection_value(call->connection, MHD_HEADER_KIND, name);
}

const char *call_query(const Call *call, const char *name)
{
    return MHD_lookup_connection_value(call->connection, MHD_GET_ARGUMENT_KIND, name);
}

bool call_abandoned(const Call *call)
{
    return poll(&(struct pollfd){call->client->fd, POLLRDHUP}, 1, 0) > 0;
}

/* Sets the call's part of a share. Lowering it never fails. */
static int set_share(Call *call, Share share, int64_t total, SandboxError *error)
{
    int64_t more = MAX(total, 0) - call->taken[share];
    if (more <= 0)
        share_return(call->paying_tenant, call->payer, share, -more);
    else if (share_take(call->paying_tenant, call->payer, share, more, error) < 0)
        return -1;
    call->taken[share] += more;
    return 0;
}

static int take_share(Call *call, Share share, int64_t total)
{
    SandboxError error;
    if (set_share(call, share, total, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

static void return_share(Call *call, Share share)
{
    set_share(call, share, 0, NULL);
}

bool call_fits(Call *call, size_t size)
{
    return set_share(call, SHARE_MEMORY, call->weight + (int64_t)size - FREE_BYTES, &(SandboxError){0}) == 0;
}

int call_reserve(Call *call, size_t size)
{
    return take_share(call, SHARE_MEMORY, call->weight + (int64_t)size - FREE_BYTES);
}

static int open_spool(Call *call)
{
    const char *directory = system_variable("TMPDIR");
    if (!directory)
        directory = "/tmp";
    AUTO_FD int parent = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    call->spool = system_open_unnamed(parent);
    if (call->spool >= 0)
        return 0;
    /* Not every file system has unnamed files. */
    char *path = (char *)arena_format(&call->arena, "%s/cordon-upload-XXXXXX", directory);
    if (call->arena.failed)
        return -1;
    call->spool = mkostemp(path, O_CLOEXEC);
    if (call->spool < 0)
        return -1;
    if (unlink(path) < 0)
        call->spool_name = path;
    return 0;
}

int call_spool(Call *call, const void *data, size_t size)
{
    call->spooled += size;
    if (take_share(call, SHARE_SPOOL, (int64_t)call->spooled) < 0)
        return -1;
    if ((call->spool < 0 && open_spool(call) < 0) || io_write_all(call->spool, data, size) < 0)
        return refuse(call, 507, "the server has no room for the upload: %s", strerror(errno));
    return 0;
}

static void drop_body(Call *call)
{
    buffer_free(&call->body);
    buffer_free(&call->frames);
    close_fd(&call->spool);
    return_share(call, SHARE_MEMORY);
    return_share(call, SHARE_SPOOL);
    call->spooled = 0;
    call->weight = 0;
}

static void *begin_call(void *server, const char *target, struct MHD_Connection *connection)
{
    Client *client = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!client || client->fd < 0)
        return NULL;
    Call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    *call = (Call){.server = server, .client = client, .connection = connection, .spool = -1};
    call->paying_tenant = call->server->tenants.items;
    call->target = arena_text(&call->arena, target);
    client->begun = true;
    client->deadline = deadline_after(call->server->client_timeout_ms);
    return call;
}

static void count_answer(const Call *call)
{
    unsigned status = call->refusal;
    Counter counter = COUNT_SERVED;
    if (status == MHD_HTTP_TOO_MANY_REQUESTS)
        counter = COUNT_OVER_QUOTA;
    else if (status >= 500 && status != MHD_HTTP_BAD_GATEWAY)
        counter = COUNT_FAILED;
    else if (status)
        counter = COUNT_INVALID;
    Tenant *tenant = call->tenant ? call->tenant : call->paying_tenant;
    tenant->counts[counter]++;
}

static void end_call(void *server, struct MHD_Connection *connection, void **slot, enum MHD_RequestTerminationCode why)
{
    (void)connection, (void)why;
    Call *call = TAKE(*slot);
    if (!call)
        return;
    if (!call->is_in_transit)
        count_answer(call);
    if (call->release)
        call->release(call);
    if (call->box && call->box->is_helper)
        box_close(call->box, NULL);
    if (call->response)
        MHD_destroy_response(call->response);
    call->client->begun = false;
    call->client->deadline = deadline_after(((Server *)server)->client_timeout_ms);
    if (call->spool_name)
        unlink(call->spool_name);
    cJSON_Delete(call->json);
    buffer_free(&call->out);
    arena_free(&call->arena);
    drop_body(call);
    return_share(call, SHARE_CALLS);
    box_release(call->payer);
    box_release(call->box);
    free(call);
}

static int check_size(Call *call, uint64_t size)
{
    uint64_t limit = LARGE_BODY;
    if (call->route->body == BODY_JSON)
        limit = SMALL_BODY;
    if (call->route->body == BODY_UPLOAD)
        limit = (uint64_t)call->server->max_upload;
    if (size <= limit || call->route->body == BODY_PASSED)
        return 0;
    char text[24];
    return refuse(call, 413, "this request's body may hold at most %s", text_size(text, limit));
}

/* Returns whether to answer at once. */
static bool take_head(Call *call)
{
    const char *length = call_header(call, "Content-Length");
    uint64_t size = 0;
    if (length)
        size = strtoull(length, NULL, 10);
    if (length && call_header(call, "Transfer-Encoding")) {
        refuse(call, 400, "give Content-Length or Transfer-Encoding, not both");
        return true;
    }
    if (route_call(call) == 0 && !call->is_in_transit && check_size(call, size) == 0) {
        if (call->tenant)
            call->paying_tenant = call->tenant;
        if (call->box)
            call->payer = box_hold(call->box);
        take_share(call, SHARE_CALLS, 1);
    }
    return call->status && (size > MOST_DROPPED || call_header(call, "Expect"));
}

static bool take_body(Call *call, const char *data, size_t size)
{
    call->size += size;
    if (call->status || check_size(call, call->size) < 0) {
        drop_body(call);
        return true;
    }
    /* Each part earns more time, but none can be saved up. */
    int64_t earned = call->client->deadline;
    if (earned == NEVER)
        return false;
    earned += (int64_t)size * 1000000 / LEAST_BYTES_A_SECOND;
    call->client->deadline = MIN(earned, deadline_after(call->server->client_timeout_ms));
    if (call->route->body == BODY_FRAMES)
        return frames_take(call, data, size);
    if (call->route->body == BODY_UPLOAD)
        call_spool(call, data, size);
    else if (call->route->body == BODY_PASSED)
        forward_feed(call->state, data, size);
    else if (call_reserve(call, call->size) == 0)
        buffer_add(&call->body, data, size);
    if (call->is_in_transit && replicas_pass_input(call))
        frames_allow_silence(call);
    return !call->body.failed;
}

/* An upper bound. A tool's arguments are parsed twice, and under MCP a third time. */
static int64_t weigh(const char *text, size_t size, int parses)
{
    int64_t values = 0;
    bool quoted = false;
    for (size_t at = 0; at < size; at++) {
        if (text[at] == '\\')
            at++;
        else if (text[at] == '"')
            quoted = !quoted;
        else if (!quoted && (text[at] == ',' || text[at] == '[' || text[at] == '{'))
            values++;
    }
    return (int64_t)size * (3 + parses) + MIN(values, MOST_VALUES) * VALUE_WEIGHT * parses;
}

int call_parse_body(Call *call)
{
    ConnectFrame frame = {.data = buffer_text(&call->body), .size = call->body.size};
    SandboxError error;
    size_t header = call->dialect == DIALECT_STREAM ? MIN(frame.size, CONNECT_HEADER) : 0;
    call->weight = weigh(frame.data + header, frame.size - header, call->route->body == BODY_BYTES ? 3 : 1);
    if (call_reserve(call, 0) < 0) {
        drop_body(call);
        return -1;
    }
    if (call->dialect == DIALECT_STREAM || call->dialect == DIALECT_UNARY) {
        const char *type = call_header(call, "Content-Type");
        if (type && strstr(type, "proto")) {
            call->dialect = DIALECT_E2B;
            return refuse(call, 415, "this server speaks Connect with JSON, not with binary protobuf");
        }
    }
    if (call->route->body != BODY_JSON && call->route->body != BODY_LARGE_JSON && call->route->body != BODY_FRAMES)
        return 0;
    if (call->dialect == DIALECT_STREAM &&
        (!frame.size || connect_read_frame(frame.data, frame.size, &frame) != call->body.size || frame.flags))
        return refuse(call, 400, "the body must be one whole, uncompressed Connect frame");
    if (!frame.size)
        frame = (ConnectFrame){.data = "{}", .size = strlen("{}")};
    call->json = message_parse(frame.data, frame.size, &error);
    if (!call->json && error.code == CORDON_E_INVALID)
        return refuse(call, 400, "the body is refused: %s", error.message);
    if (!call->json)
        return refuse_error(call, &error);
    if (message_holds_nul(call->json, false))
        return refuse(call, 400, "the body's strings cannot hold \\u0000");
    buffer_free(&call->body);
    if (!cJSON_IsObject(call->json))
        return refuse(call, 400, "the body must be a JSON object");
    return 0;
}

static unsigned idle_seconds(const Server *server)
{
    return (unsigned)(server->client_timeout_ms / 1000 + 2);
}

/* The time that the server takes is not the client's fault. Setting a timeout after none starts it afresh. */
static void restart_clock(const Call *call)
{
    MHD_set_connection_option(call->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    MHD_set_connection_option(call->connection, MHD_CONNECTION_OPTION_TIMEOUT, idle_seconds(call->server));
}

static enum MHD_Result take_request(void *server, struct MHD_Connection *connection, const char *path,
                                    const char *method, const char *version, const char *data, size_t *size,
                                    void **slot)
{
    (void)server, (void)version;
    Call *call = *slot;
    if (!call || call->answered)
        return MHD_NO;
    if (!call->method) {
        call->method = method;
        call->path = path;
        if (!take_head(call))
            return MHD_YES;
    } else if (*size) {
        bool fine = take_body(call, data, *size);
        *size = 0;
        return fine ? MHD_YES : MHD_NO;
    }
    call->client->deadline = NEVER;
    if (!call->status && call->route->body == BODY_FRAMES)
        frames_end(call);
    else if (!call->status && (call->is_in_transit || call_parse_body(call) == 0) &&
             (!call->goes_inside || call_wake(call) == 0))
        call->route->handle(call);
    restart_clock(call);
    call->answered = true;
    /* When memory has run out, the reply may lack a part, and all that can be done is to cut the connection. */
    if (call->response && !call->arena.failed)
        return MHD_queue_response(connection, call->status, call->response);
    return MHD_NO;
}

static ssize_t read_stream(void *context, uint64_t position, char *data, size_t room)
{
    (void)position;
    Call *call = context;
    Buffer *out = &call->out;
    while (call->sent == out->size && !out->failed) {
        if (call->flow != FLOW_MORE)
            return call->flow == FLOW_END ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
        if (out->size <= out->capacity / 16 || out->capacity > LARGEST_KEPT)
            buffer_free(out);
        out->size = 0;
        call->sent = 0;
        call->flow = call->produce(call, out);
        out->failed |= call->arena.failed;
        if (!out->size && call->flow == FLOW_MORE && call_abandoned(call))
            call->flow = FLOW_DROP;
        restart_clock(call);
    }
    if (out->failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = MIN(room, out->size - call->sent);
    memcpy(data, out->data + call->sent, size);
    call->sent += size;
    return (ssize_t)size;
}

int reply_stream(Call *call, unsigned status, const char *type, uint64_t size, Flow (*produce)(Call *, Buffer *))
{
    call->produce = produce;
    call->status = status;
    call->response =
        MHD_create_response_from_callback(size, size == MHD_SIZE_UNKNOWN ? 1024 : 65536, read_stream, call, NULL);
    reply_header(call, "Content-Type", type);
    return 0;
}

/* libmicrohttpd cannot go on after this, and would abort. Sandboxes end with the process. */
static _Noreturn void give_up(void *unused, const char *file, unsigned line, const char *reason)
{
    (void)unused, (void)file, (void)line;
    if (!reason)
        reason = "it gave no reason";
    fprintf(stderr, "cordon: the HTTP server failed: %.*s\n", (int)strcspn(reason, "\n"), reason);
    _exit(125);
}

int http_start(Server *server, int listener, SandboxError *error)
{
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)server->max_connections},
        {MHD_OPTION_CONNECTION_TIMEOUT, idle_seconds(server)},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY},
        {MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)begin_call, server},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)end_call, server},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)clients_notify, server},
        {server->certificate ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, (void *)server->certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)server->private_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END}};
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_ALLOW_UPGRADE |
                     (server->certificate ? MHD_USE_TLS : 0);
    MHD_set_panic_func(give_up, NULL);
    server->daemon =
        MHD_start_daemon(flags, 0, NULL, NULL, take_request, server, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (server->daemon)
        return 0;
    return cordon_fail(error, CORDON_E_SETUP, server->certificate ? 0 : errno, "start the HTTP server%s",
                       server->certificate ? ": --tls-cert and --tls-key must be a matching pair, in PEM" : "");
}
