/* `cordon serve`. Each connection has a thread, and so has each running command. The main thread keeps the deadlines.
 *
 *   serve.c, settings.c     start and shutdown
 *   templates.c, narrow.c   the operator's policies, and what a client may make of them
 *   http.c, clients.c       requests in, replies out, and slow clients
 *   routes.c                which API a request is for, and whether it may call it
 *   box*.c, process.c       the sandboxes and their commands
 *   lifecycle.c             pausing, resuming and ending them
 *   state.c, catalog.c      what is kept on the disk
 *   recipes.c, build.c      the templates that clients make
 *   network.c, usage.c      changes to a sandbox's network, and what it uses
 *   files.c, download.c     the core's file calls, as envd's clients expect them
 *   tenants.c, quotas.c     who may use the server, and how much of the machine
 *   shares.c                how much of the server one tenant or sandbox may take
 *   replica*.c              several servers that answer as one
 *   the rest                a file for each API */
#ifndef CORDON_SERVE_SERVER_H
#define CORDON_SERVE_SERVER_H

#include "base/json.h"
#include "base/schema.h"
#include "base/thread.h"

#include <cordon/cordon.h>
#include <cordon/mcp.h>
#include <cordon/policy.h>
#include <cordon/pool.h>

/* How often a waiting thread looks whether its client or its sandbox has gone. */
enum { TICK_MS = 100 };

/* A command's standard output and error. */
enum { STREAM_OUT, STREAM_ERR, STREAMS };

typedef struct Box Box;
typedef struct Client Client;
typedef struct Server Server;

typedef enum Share { SHARE_CALLS, SHARE_MEMORY, SHARE_SPOOL, SHARES } Share;

/* What can be stored. */
typedef enum Kind { KIND_SANDBOX, KIND_TEMPLATE, KIND_VOLUME, KIND_SECRET, KINDS } Kind;

/* One of the operator's policies. What clients call templates may also be recipes, which build on one of these. */
typedef struct Template {
    const char *name;
    SandboxConfig *given, *config; /* as the operator wrote it; and with the server's defaults */
    Strings env;                   /* the config's, as NAME=VALUE */
    bool reaches_host_ports;       /* then a "sandbox's port" may be a service of the host's */
    bool intercepts;               /* it has a secret, or a rule for methods or paths */
    SandboxPolicy *policy;
    SandboxPool *pool; /* or NULL */
    /* From a sandbox that was opened at the start. */
    SandboxSpec spec; /* none of its pointers is kept */
    uint64_t abilities;
    bool profile_denied; /* /etc/profile is there, and cannot be read */
    const char *description;
    int64_t timeout_ms, cpu_time_ms; /* of each command; 0 is none */
    size_t output_limit;             /* of each stream that a tool captures */
} Template;

/* What a tenant may have only so much of. A sandbox counts with its limits, and not with what it uses. */
typedef enum Quota { QUOTA_SANDBOXES, QUOTA_MEMORY, QUOTA_PIDS, QUOTA_STORED, QUOTAS } Quota;
extern const char *const quota_names[QUOTAS]; /* as a tenant's settings have them */

typedef enum Counter {
    COUNT_OPENS,
    COUNT_OPEN_MICROSECONDS,
    COUNT_PAUSES,
    COUNT_COMMANDS,
    COUNT_SERVED,
    COUNT_INVALID,
    COUNT_OVER_QUOTA,
    COUNT_FAILED,
    COUNTERS
} Counter;

/* The owner of a key, and of all that was made with it. */
typedef struct Tenant {
    /* Fixed once the server listens. */
    Server *server;
    const char *name;         /* "" for the operator */
    LIST(Template) templates; /* the first is "base" */
    Strings key_hashes;
    Strings images;           /* patterns for those that its builds may start from */
    const char *volume_place; /* the directory of its volumes; or NULL */
    int64_t most[QUOTAS];     /* INT64_MAX for no bound */
    SandboxTools *tools;      /* only to list them */

    _Atomic int64_t taken[QUOTAS], used[SHARES], counts[COUNTERS];

    pthread_mutex_t build_lock; /* taken before the catalog's */
    struct Build *builds;       /* newest first */

    pthread_mutex_t catalog_lock; /* taken before the server's */
    cJSON *catalog[KINDS];        /* a list of records for each kind but sandboxes, newest first; or NULL */
    int64_t catalog_weight;       /* of them all */
} Tenant;

struct Server {
    /* Fixed once it listens. */
    Arena arena;
    const char *listen, *key, *domain, *certificate, *private_key;
    bool key_generated, print_json, public_ports, plain_http, shared, structured;
    int64_t max_sandboxes, max_commands, max_connections, max_upload, max_buffered, max_stored;
    int64_t max_lifetime_ms, client_timeout_ms, ready;
    LIST(Tenant) tenants;       /* the first is the operator */
    LIST(SandboxHost) replicas; /* with this server; or empty */
    size_t replica_index;
    const char *state_path;
    int state, state_lock; /* that directory and its lock; or -1 */
    bool state_is_temporary;
    bool stopped_cleanly; /* the last server to use it left no stale record */
    const SandboxMcpService *mcp;
    struct MHD_Daemon *daemon;

    pthread_mutex_t lock; /* for the rest. Taken before a box's lock */
    pthread_cond_t changed;
    Box *boxes;
    int64_t box_count;    /* of those that are open, opening or closing */
    int64_t tender_count; /* threads that are pausing or ending one */
    int64_t builder_count;
    int64_t tunnel_count; /* upgraded connections to other replicas */
    pthread_cond_t stopped;
    uint64_t serial;
    _Atomic bool stopping;
    _Atomic int64_t unsaved_count;
    _Atomic bool has_stale_record; /* one that says "running", with a timeout that is out of date */
    Client *clients;
    struct Creation *creations; /* see idempotency.c */

    pthread_mutex_t naming_lock; /* held while a box is looked up by its name, or made for it */

    _Atomic int64_t has_room_until; /* when the machine's memory must be looked at again */
    pthread_mutex_t health_lock;    /* for these two */
    SandboxError health;            /* its code is 0 if a sandbox could be opened */
    int64_t health_known_until;
};

static inline bool has_tenants(const Server *server)
{
    return server->tenants.count > 1;
}

static inline bool is_operator(const Tenant *tenant)
{
    return !*tenant->name;
}

enum { SHORTEST_KEY = 16, KEY_HASH_SIZE = sizeof "sha256:" + 64 };
extern const Key tenant_keys[];

/* Prints a new key for a tenant, and its hash. */
int settings_print_new_key(bool as_json, SandboxError *error);

int settings_read(Server *server, SandboxConfig *config, char **arguments, SandboxError *error);
void settings_free(Server *server);

int tenants_read(Server *server, SandboxConfig *config, const cJSON *settings, SandboxError *error);
void tenants_free(Server *server);
/* Refuses a sandbox whose backend or policy would not keep tenants apart. */
int tenants_check_sandbox(const Sandbox *sandbox, SandboxError *error);
int key_hash(const char *key, char hash[static KEY_HASH_SIZE]);

/* quotas.c. An amount below 0 gives back, which never fails. */
int quota_take(Tenant *tenant, Quota quota, int64_t amount, SandboxError *error);
int quota_check_machine(Server *server, SandboxError *error);

/* Opens a sandbox of each template, since a policy that no backend meets should stop the start and not each client. */
int templates_try(Server *server, SandboxError *error);
/* Each gives NULL if there is none. */
Tenant *tenant_of_key(const Server *server, const char *key);
Tenant *tenant_named(const Server *server, const char *name);
const Template *template_named(const Tenant *tenant, const char *name);
/* For a config that is complete. */
int add_server_defaults(SandboxConfig *config, SandboxError *error);
/* What the layers gave for a key. */
cJSON *read_setting(Arena *arena, const SandboxConfig *config, const char *key);
/* What a client that is itself Cordon needs in order to claim no more than is true, as JSON. */
const char *describe_sandbox(Arena *arena, const Sandbox *sandbox);

/* `size` - 1 random characters from `alphabet`, whose length is a power of two, and a NUL. */
int random_text(char *text, size_t size, const char *alphabet, SandboxError *error);
#define HEX "0123456789abcdef"

/* In constant time. NULL equals nothing. */
bool secret_equal(const char *given, const char *secret);

/* Waits for a signal on the condition, or one tick. */
void wait_a_tick(pthread_cond_t *condition, pthread_mutex_t *lock);
int start_detached(void *(*body)(void *), void *context, SandboxError *error);

/* A whole number; 0 if the member is absent or anything else. */
int64_t json_number(const cJSON *object, const char *name);
/* The memory that its members or items take. It may be NULL. */
int64_t json_weigh(const cJSON *value);
/* Each sets or replaces a member, and returns false if memory ran out. The first takes the value over. For the next
 * two, NULL removes the member. */
bool json_set(cJSON *object, const char *name, cJSON *value);
bool json_set_copy(cJSON *object, const char *name, const cJSON *value);
bool json_set_text(cJSON *object, const char *name, const char *text);
bool json_set_number(cJSON *object, const char *name, int64_t number);

void json_put_texts(JsonWriter *json, const char *name, const char *const *texts);

/* From RFC 3339, in UTC. The text may be NULL. */
bool parse_time(const char *text, int64_t *milliseconds);
void make_lower_case(char *text);
/* Whether it has no control character but tabs. */
bool is_one_line(const char *text);
/* Whether it has from 1 to 128 letters, digits, dots, dashes and underscores. */
bool is_plain_name(const char *name);

/* Drops bytes from the start. */
void buffer_drop(Buffer *buffer, size_t size);

static inline void json_writer_free(JsonWriter *json)
{
    buffer_free(&json->buffer);
}

#endif
