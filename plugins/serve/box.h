/* A sandbox as the server keeps it. A reference keeps the memory; only between box_enter() and box_leave(), or under a
 * claim, may the Sandbox itself be used. So a slow client, which holds only a reference, cannot hold up a kill.
 *
 *                 open                         not open
 *   running       the usual case               after a restart: the next call opens it from its stored files
 *   paused        its processes are frozen     only its stored files are left
 *
 * A box is opened at most once. To close a paused one, the server lists another with the same id in its place. */
#ifndef CORDON_SERVE_BOX_H
#define CORDON_SERVE_BOX_H

#include "base/handles.h"
#include "serve/server.h"

typedef struct Call Call;

enum { BOX_ID_SIZE = 21, BOX_TOKEN_SIZE = 49 };
#define BOX_ID_ALPHABET "abcdefghijkmnpqrstuvwxyz23456789"

#define USER_HOME "/home/user"

/* The `os_error` of a CORDON_E_LIMIT that passes once something else has ended. */
#define QUOTA_FULL (-1)
#define fail_quota(error, ...) (cordon_fail(error, CORDON_E_LIMIT, 0, __VA_ARGS__), (error)->os_error = QUOTA_FULL, -1)

/* Whether a backend failed to open a sandbox only because it has no room now, as a cluster may. */
static inline bool backend_is_full(const SandboxError *error)
{
    return error->code == CORDON_E_LIMIT && error->os_error == EAGAIN;
}

/* So much of each request and command is outside SHARE_MEMORY, and so small ones go on when that is spent. */
enum { FREE_BYTES = 64 << 10 };

typedef enum VisitKind {
    VISIT_BRIEF,   /* it may be changing files, so a pause waits for it */
    VISIT_LASTING, /* it is frozen with the sandbox */
    VISIT_PASSIVE  /* it only asks about the sandbox, which may be paused */
} VisitKind;

/* Work under way inside. `cancel` may be NULL. It runs once, under the box's lock, when the box ends. */
typedef struct Visit {
    void (*cancel)(void *context);
    void *context;
    VisitKind kind;
    Box *box; /* between box_enter() and box_leave() */
    pthread_t thread;
    struct Visit *next;
} Visit;

struct Box {
    /* Fixed once it is listed. */
    Server *server;
    Tenant *tenant;
    Arena arena;
    char id[BOX_ID_SIZE], token[BOX_TOKEN_SIZE], traffic_token[BOX_TOKEN_SIZE];
    const Template *origin;
    cJSON *recipe;         /* of the snapshot or build that it was made from, or NULL. See recipes.h */
    const char *name;      /* by which clients of the tools share it: "" under --shared; or NULL */
    Strings env, metadata; /* NAME=VALUE; and names and values in turn */
    bool is_helper;        /* it works for the server, and no client can find it */
    bool pauses_on_timeout, keeps_processes, resumes_on_traffic;
    int64_t idle_ms; /* if above 0, it ends this long after its last visit */
    int64_t started_ms, first_timeout_ms;
    int64_t restored_ms; /* if its processes were lost: when its files had been saved. Otherwise 0 */
    int64_t cost;        /* in SHARE_MEMORY, for what its client said of it */
    uint64_t serial;

    /* Fixed once it is open. */
    const char *home, *user; /* the home is that of the user whom calls mean if they name none */
    const char *own_home;    /* of the sandbox's one account */
    const char *directory;   /* where commands start */
    bool stands_for_user;    /* it is root in an image, and so also E2B's `user`, who has `sudo` */
    int64_t opened_ms;
    Sandbox *sandbox;
    int64_t reserved[QUOTAS]; /* of its tenant's */

    /* Under the server's lock. */
    Box *next;

    _Atomic int references;
    _Atomic int64_t deadline, end_ms; /* one moment, by the monotonic clock and since 1970 */
    _Atomic bool ended, is_tended, public_ports;
    _Atomic bool was_visited; /* since its last sample */
    _Atomic int64_t used[SHARES];

    /* These change under both a claim and the lock. */
    _Atomic bool is_open, paused;
    _Atomic bool is_stored;  /* it has a record on the disk */
    bool is_stored_running;  /* which does not say "paused" */
    _Atomic bool is_saved;   /* its files have not changed since they were stored */
    cJSON *request;          /* to create it, with any later change of its network; or NULL */
    const char *description; /* the facts, as JSON */
    bool internet;
    int64_t memory, disk, millicpus;
    int64_t saved_ms;

    pthread_mutex_t lock; /* for the rest, and for its processes */
    pthread_cond_t changed;
    bool claimed;
    pthread_t claimer;
    Visit *visits;
    Buffer samples; /* see usage.h */
    struct Process *processes;
    struct Watcher *watchers;
    SandboxTools *tools;
    SandboxMcp *mcp;
};

/* box.c */

bool looks_like_id(const char *name);

/* An unlisted box with one reference, to be filled in; or NULL. */
Box *box_new(Tenant *tenant, const Template *origin, SandboxError *error);
void box_list(Box *box);

/* Each gives a reference. */
Box *box_find(Server *server, const char *id);
Box *box_find_named(Tenant *tenant, const char *name);
Box *box_hold(Box *box);
void box_release(Box *box);
DEFINE_SCOPE(box, Box *, box_release)

/* A reference to each box that clients can find, newest first. */
typedef struct Boxes {
    Box **items;
    size_t count;
} Boxes;

/* With a NULL tenant, everyone's. False if memory ran out. */
bool boxes_gather(Server *server, const Tenant *tenant, Boxes *boxes);
void boxes_release(Boxes *boxes);

/* Under the lock. */
int64_t box_cpu_count(const Box *box);

/* A `timeout_ms` of 0 is none. */
void box_set_timeout(Box *box, int64_t timeout_ms);

/* One thread at a time may pause, resume or save a box. New visits wait meanwhile, but for that thread's own. False
 * if the box has ended. */
bool box_claim(Box *box);
void box_unclaim(Box *box);

/* Takes the box off the list, with the successor in its place unless that is NULL, and closes its sandbox. Returns once
 * nothing runs inside; or false at once, if it was not listed. What is stored stays. */
bool box_close(Box *box, Box *successor);

int box_enter(Box *box, Visit *visit, SandboxError *error);
/* Accepts a visit that never began. */
void box_leave(Visit *visit);
#define AUTO_VISIT AUTO(box_leave)
/* Under a claim: waits a few seconds at most for the brief visits to end. */
void box_drain(Box *box);

/* Marks the box as ended if the error says that its sandbox has died, as of a full memory. */
void box_note_error(Box *box, const SandboxError *error);

/* box-open.c */

/* Where a new sandbox's files come from. */
typedef struct Source {
    int checkpoint; /* borrowed; or -1 */
    Sandbox *sandbox;
} Source;

#define NO_SOURCE ((Source){.checkpoint = -1})

/* Opens the sandbox within the quotas, as the box's template, recipe and request say. The call may be NULL. */
int box_open(Box *box, const Call *call, Source source, SandboxError *error);
/* The same for a new box, which it lists. A `timeout_ms` of 0 is none. */
int box_create(Box *box, const Call *call, Source source, int64_t timeout_ms, SandboxError *error);
/* For an open box: the home of the user that a client names, or NULL if it has none such. */
const char *box_home_of(const Box *box, const char *user);
int box_fail_user(const Box *box, const char *user, SandboxError *error);
/* Closes the sandbox, in which no visit is left. */
void box_close_sandbox(Box *box);

/* box-record.c */

/* Both keep a copy, and may get NULL. The recipe comes first. */
int box_take_recipe(Box *box, const cJSON *recipe, SandboxError *error);
int box_take_request(Box *box, const cJSON *request, SandboxError *error);
/* Under a claim, for a request that differs only in its network. */
int box_replace_request(Box *box, const cJSON *request, SandboxError *error);
/* These two need a claim. The second gives an unlisted box that is not open, or NULL. */
int box_store_record(Box *box, SandboxError *error);
Box *box_successor(Box *box, SandboxError *error);
int boxes_load(Server *server, SandboxError *error);

/* lifecycle.c. The first four need a claim. */

/* Has `use` read the files of an open box while nothing changes them. */
int box_hold_still(Box *box, int (*use)(Box *box, void *context, SandboxError *error), void *context,
                   SandboxError *error);
int box_pause(Box *box, bool keep_processes, SandboxError *error);
/* Makes the box open and running. */
int box_wake(Box *box, const Call *call, SandboxError *error);
/* Closes a box that is stored, and lists a paused successor. */
int box_retire(Box *box, SandboxError *error);
/* Retires the tenant's box that has been frozen the longest. False if it has none. */
bool boxes_make_room(Tenant *tenant);
/* Ends the sandbox, and removes what is stored of it. */
int box_kill(Box *box, SandboxError *error);
void boxes_expire(Server *server);
/* Saves and closes them all. Returns how many could not be saved. */
int64_t boxes_shut_down(Server *server);

/* shares.c. `box` is NULL for work that is no one sandbox's. A refusal takes nothing. */
int share_take(Tenant *tenant, Box *box, Share share, int64_t amount, SandboxError *error);
/* Takes memory that only makes something faster, and so only while plenty is left. */
bool share_borrow(Box *box, int64_t amount);
void share_return(Tenant *tenant, Box *box, Share share, int64_t amount);

/* The template's config, changed as the recipe says and narrowed as the request asks. It stays NULL if that changes
 * nothing. */
int narrow_config(const Box *box, const cJSON *body, SandboxConfig **config, SandboxError *error);

/* network.c. The first needs a claim, or a box that is not yet listed. It gives the open sandbox the network that the
 * request asks for. Unless it is strict, a header whose secret is gone is left out. */
int network_apply(Box *box, const cJSON *request, bool is_strict, SandboxError *error);
/* For when a secret has changed. */
void network_refresh_all(Tenant *tenant);
const cJSON *network_rules_of(const cJSON *request);
const cJSON *network_proxy_of(const cJSON *request);
enum { LONGEST_SECRET = 8192 };

/* What other files keep in a box, once no reference is left. */
void processes_free(Box *box);
void watchers_free(Box *box);

#endif
