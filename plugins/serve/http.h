/* One request, and the ways to answer it. */
#ifndef CORDON_SERVE_HTTP_H
#define CORDON_SERVE_HTTP_H

#include "serve/box.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <poll.h>

enum { SMALL_BODY = 1 << 20, LARGE_BODY = 16 << 20 };

/* Each API has its own form of error. */
typedef enum Dialect { DIALECT_E2B, DIALECT_UNARY, DIALECT_STREAM, DIALECT_TEXT, DIALECT_CORDON } Dialect;

typedef enum BodyKind {
    BODY_JSON,       /* an object, in `json` */
    BODY_LARGE_JSON, /* the same, up to LARGE_BODY */
    BODY_FRAMES,     /* a Connect stream. The handler gets each message in `json` as it comes, and then NULL */
    BODY_BYTES,      /* in `body` */
    BODY_UPLOAD,     /* in the file `spool`, unless it is empty */
    BODY_PASSED      /* fed to the Forward in `state` as it comes */
} BodyKind;

/* Tables end with a zeroed entry. A handler makes a reply, and returns -1 if that is a refusal. */
typedef struct Route {
    const char *method; /* NULL is any */
    const char *path;   /* a * stands for one component, and ** for all the rest */
    int (*handle)(Call *call);
    Dialect dialect; /* a DIALECT_STREAM request with a JSON body is one frame */
    BodyKind body;
    const char *tool; /* the one that does the same, whose rules bind this call too; or NULL */
} Route;

typedef enum Flow {
    FLOW_MORE,
    FLOW_END,
    FLOW_DROP /* cut the connection, so that the client sees that the reply is incomplete */
} Flow;

struct Call {
    Server *server;
    Client *client;
    struct MHD_Connection *connection;
    Arena arena;
    const char *target; /* as it was sent */
    const char *method, *path;
    const char *item, *subitem; /* what the route's first and second * matched */
    const Route *route;
    Dialect dialect;
    Tenant *tenant;   /* whose key it has, or whose sandbox or volume its token opens */
    Box *box;         /* a reference; or NULL */
    const char *home; /* of the user that it names; or NULL */
    unsigned port;
    bool goes_inside; /* so its box must be running */
    Box *payer;       /* a reference to the box, if the request's head named it */
    Tenant *paying_tenant;
    int64_t taken[SHARES];
    int64_t weight; /* the memory that the request takes, with the copies that are made of it */

    /* See replicas.h. */
    bool is_from_replica;
    Tenant *asking_tenant; /* in whose name another replica asks; or NULL */
    bool is_in_transit;    /* it is a greeting, or goes on to `owner`, which counts it */
    size_t owner;

    Buffer body;
    Buffer frames; /* of BODY_FRAMES: what the handler has yet to get */
    int spool;
    const char *spool_name; /* only if it could not be removed at once */
    uint64_t size, spooled;
    cJSON *json;

    unsigned status;
    unsigned refusal; /* its status, which a stream gives only in its last frame; or 0 */
    struct MHD_Response *response;
    bool answered;

    /* For a reply that is made as it is sent. `produce` adds to `out`, and waits no longer than a tick. */
    Flow (*produce)(Call *call, Buffer *out);
    Flow flow;
    Buffer out;
    size_t sent;
    void *state;
    void (*release)(Call *call); /* at the request's end, however that came */
};

/* Once a published server has agreed to an upgrade: sends what `call->out` holds, and then carries bytes both ways.
 * `fd` is borrowed until the call is released. */
int reply_tunnel(Call *call, int *fd);

/* Gives the call the sandbox of that name, which its first use makes; or refuses. */
int tools_find_named(Call *call, const char *name);
#define HOW_TO_NAME_A_SANDBOX                                                                                          \
    "this call names no sandbox; send the header E2b-Sandbox-Id with an id from POST /v2/sandboxes, or connect an "    \
    "MCP "                                                                                                             \
    "client to /mcp/NAME with a name of your choice. `cordon serve --shared` puts all such calls into one sandbox"

/* The call's sandbox with its tools. Only under --shared may the call name none. */
int tools_enter(Call *call, Visit *visit);

/* What a call of that tool may hold in memory while it works. */
size_t tool_weight(const Call *call, const char *name, const cJSON *arguments);
/* As call_reserve(), but it waits a moment: most calls of tools end in less. */
int tools_reserve(Call *call, size_t weight);

/* Takes the listening socket over. */
int http_start(Server *server, int listener, SandboxError *error);

/* Reads `body` into `json`, or refuses. */
int call_parse_body(Call *call);
/* frames.c: both call the handler of a BODY_FRAMES route. The first returns false if memory ran out. */
bool frames_take(Call *call, const char *data, size_t size);
void frames_end(Call *call);
/* Gives the client time for its next keepalive. */
void frames_allow_silence(Call *call);
#define STREAM_INPUT "/process.Process/StreamInput"

/* From the request's head alone: sets the route, the dialect and the box, or refuses. */
int route_call(Call *call);

const char *call_header(const Call *call, const char *name);
const char *call_query(const Call *call, const char *name);
/* The token in its Authorization header, or NULL. */
const char *call_bearer(const Call *call);
/* Whether its URL has a signature in place of a token. */
bool call_is_signed(const Call *call);
bool call_abandoned(const Call *call);
/* Sets how much memory the call holds besides its request. If there is not that much, the second refuses the call. */
bool call_fits(Call *call, size_t size);
int call_reserve(Call *call, size_t size);
/* Adds to the call's unnamed file, within the quotas; or refuses. */
int call_spool(Call *call, const void *data, size_t size);
/* Adds NAME=VALUE for each member of an object of strings. The second refuses what the first fails on. */
int read_variables(Arena *arena, const cJSON *object, Strings *env, SandboxError *error);
int call_variables(Call *call, const cJSON *object, Strings *env);
/* Milliseconds, from a member in seconds; or -1 after refusing. A `fallback` below 0 makes the member required. */
int64_t call_timeout(Call *call, const char *name, int64_t fallback);
/* A list's `limit`, and the `nextToken` of the page before, or 0; or refuses. */
int call_page(Call *call, uint64_t *limit, uint64_t *token);
/* Notes the home of the user that the call names, or refuses one that the sandbox lacks. */
int call_check_user(Call *call);

/* A tenant's key opens its own sandboxes, and the operator's opens all. */
bool call_may_use(const Call *call, const Box *box);
/* A reference to the sandbox with that id, if the call may use it; or NULL. */
Box *call_look_up(const Call *call, const char *id);
/* call-box.c. Each refuses if it fails, and may give the call its box's successor. */
/* Gives the call the sandbox that its path names. */
int call_find(Call *call);
int call_claim(Call *call);
/* Claims the box, and makes it open and running. If it was paused, it gets that timeout, and this returns 1. */
int call_claim_awake(Call *call, int64_t timeout_ms);
/* The same, but a paused one is a conflict. */
int call_claim_running(Call *call);
/* For traffic into the sandbox, which resumes one that allows it. */
int call_wake(Call *call);

/* call-catalog.c. A PutRecord adds what clients see of a record, and returns false if that is nothing. */
typedef bool (*PutRecord)(Call *call, JsonWriter *json, const cJSON *record);
/* Under the catalog's lock: the record that the call's path names, or NULL after refusing. */
const cJSON *call_find_record(Call *call, Kind kind);
int reply_record(Call *call, unsigned status, const cJSON *record, PutRecord put);
/* These two take the lock. */
int reply_named_record(Call *call, Kind kind, PutRecord put);
int reply_record_page(Call *call, Kind kind, PutRecord put);

/* idempotency.c. The first puts the call's key, if it has one, into its request, where the second finds it. */
int idempotency_mark(Call *call);
const char *idempotency_key(const cJSON *request);
/* Calls `create`, unless an earlier call with the same key has made the sandbox. */
int idempotency_create(Call *call, int (*create)(Call *call));
/* For a fork's copy of a request. */
void idempotency_forget(cJSON *request);

/* api-control.c: a sandbox as E2B's clients read it. The second has the tokens too. */
void put_box_summary(JsonWriter *json, Box *box);
void put_box(JsonWriter *json, const char *name, Box *box);
const char *box_template_id(const Box *box);
const char *box_template_name(const Box *box);

/* api-volumes.c: adds the volumes that the request mounts. */
int volumes_mount(Tenant *tenant, const cJSON *mounts, SandboxConfig *config, SandboxError *error);
/* Finds the tenant by the token of the volume in the call's path, or refuses. */
int volumes_check_token(Call *call);
/* The same for the address of an upload to a build. */
int builds_check_token(Call *call);

int transfer_download(Call *call);
int transfer_send_file(Call *call, const char *path);
/* Finds the sandbox whose token signed the URL, or refuses. */
int transfer_check_signature(Call *call);

int reply_bytes(Call *call, unsigned status, const char *type, const void *data, size_t size);
int reply_empty(Call *call, unsigned status);
int reply_text(Call *call, unsigned status, const char *json);
int reply_json(Call *call, unsigned status, JsonWriter *json); /* empties the writer */
/* Sends what `call->out` holds, and then what `produce` adds. */
int reply_stream(Call *call, unsigned status, const char *type, uint64_t size, Flow (*produce)(Call *, Buffer *));
void reply_header(Call *call, const char *name, const char *value);

unsigned status_of_error(const SandboxError *error);

/* All return -1. */
int refuse(Call *call, unsigned status, const char *format, ...) CORDON_PRINTF(3, 4);
int refuse_error(Call *call, const SandboxError *error);
int refuse_gone(Call *call);

/* The last frame of a Connect stream. With status 200 it holds no error. */
Flow add_end_frame(Buffer *out, unsigned status, const char *message);

/* A Connect stream's deadline and its keepalives, both from the request's headers. */
typedef struct Pace {
    int64_t timeout_ms, deadline, interval_ms, next;
} Pace;

Pace pace_begin(const Call *call);
/* Whether a keepalive should go out now, given that `out` is all there is to send. */
bool pace_due(Pace *pace, const Buffer *out);

/* Connections, for as long as a request is on its way in. */
struct Client {
    Client *next, **link;
    int fd;
    _Atomic int64_t deadline;
    _Atomic bool begun; /* part of a request has come */
};

void clients_notify(void *server, struct MHD_Connection *connection, void **client,
                    enum MHD_ConnectionNotificationCode code);
void clients_expire(Server *server);

extern const Route control_routes[], process_routes[], filesystem_routes[], transfer_routes[], watch_routes[],
    interpreter_routes[], tool_routes[], mcp_routes[], port_route;
extern const Route list_routes[], snapshot_routes[], volume_routes[], volume_file_routes[];
extern const Route network_routes[], secret_routes[], observe_routes[], build_routes[], upload_routes[],
    template_routes[];
extern const Route health_routes[], metrics_routes[], page_routes[], status_routes[];

/* audit.c. Both need the box to be open; the first's call may be NULL. What cannot be logged must not go ahead. */
int audit_claim(const Box *box, const Call *call, SandboxError *error);
int audit_cell(const Call *call, const char *context, const char *language, const char *code, SandboxError *error);

#endif
