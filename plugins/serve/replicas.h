/* Several servers that answer as one. Each has the same key, and the same list of them all.
 *
 * A sandbox stays on the replica that made it, and the first character of its id says which that is. The first replica
 * also keeps all that has a name: templates, snapshots, volumes, secrets and the tools' named sandboxes.
 *
 * A replica *passes* a client's call on as it came, and the owner judges its credentials. It *asks* when it needs an
 * answer itself, in the name of a tenant whose key it has checked. Either way the request has a mark, signed with the
 * key, and a marked request is never passed on.
 *
 *   replicas.c            the settings, and the checks at the start
 *   replica-link.c        connections, marks and asking
 *   replica-pass.c        whose call it is, and passing it on
 *   replica-lists.c       lists that cover all replicas
 *   replica-create.c      where a new sandbox goes
 *   replica-templates.c   templates from the first replica, and snapshots to it */
#ifndef CORDON_SERVE_REPLICAS_H
#define CORDON_SERVE_REPLICAS_H

#include "serve/forward.h"
#include "serve/recipes.h"

enum { FIRST_REPLICA = 0, MOST_REPLICAS = sizeof BOX_ID_ALPHABET - 1 };

/* No sandbox's port is given a header whose name starts with E2b-. */
#define MARK_HEADER "E2b-Replica-Mark"
#define REPLICA_PATHS "/cordon/replica/"

static inline bool has_replicas(const Server *server)
{
    return server->replicas.count > 0;
}

/* A server without replicas is the first. */
static inline bool is_first_replica(const Server *server)
{
    return server->replica_index == FIRST_REPLICA;
}

/* replicas.c */

int replicas_read(Server *server, const cJSON *settings, SandboxError *error);
/* Once the state is loaded: fails if clients could not find through the others what this replica has or makes. */
int replicas_check(Server *server, SandboxError *error);
/* This replica's part of an amount that all share. One below 0 stays as it is. */
int64_t replicas_part(const Server *server, int64_t amount);
/* Gives a new id this replica's character. */
void replicas_sign_id(const Server *server, char *id);
/* The replica that a sandbox's id names. For any other text, this one. */
size_t replicas_owner(const Server *server, const char *id);
/* Under the server's lock: a new box's serial. With replicas, it follows from the box's start and its id. */
uint64_t replicas_next_serial(Box *box);
uint64_t replicas_serial(int64_t started_ms, size_t replica);

/* replica-link.c */

/* A connection on which that replica has proved that it has the key; or -1. `count` gets the length of its list. */
int replica_connect(const Server *server, size_t replica, size_t *count, SandboxError *error);
/* Ends the connection if that replica takes nothing of what is sent for some seconds. */
void replica_watch_sending(int fd);
/* With no tenant, the call is passed. */
void replica_add_mark(Forward *forward, size_t replica, const Tenant *tenant);
/* For a call with a mark: notes who sent it, and answers a greeting. Returns -1 once the call has its reply. */
int replica_take_mark(Call *call);
/* Why no reply came. Returns -1. */
int replica_fail_reply(const Forward *forward, size_t replica, SandboxError *error);

typedef struct Question {
    const char *method, *target;
    const char *json;     /* the body; or NULL */
    bool sends_spool;     /* the call's spool is the body */
    bool spools_answer;   /* a successful answer goes there, and not to `body` */
    const Tenant *tenant; /* in whose name; by default the call's */
} Question;

/* Start from {0}. */
typedef struct Answer {
    unsigned status;
    Buffer body;
    const char *next_token; /* of a list; or NULL */
} Answer;

static inline void answer_free(Answer *answer)
{
    buffer_free(&answer->body);
}

/* Fails if no whole answer came. The call may then have been refused already. */
int replica_ask(Call *call, size_t replica, Question question, Answer *answer, SandboxError *error);
/* The same, but it refuses the call if that fails, or if the answer is a refusal. */
int replica_ask_or_refuse(Call *call, size_t replica, Question question, Answer *answer);
/* NULL after refusing. */
cJSON *answer_parse(Call *call, const Answer *answer);

/* replica-pass.c */

/* From the request's head, and the sandbox that its headers name. Returns 0 if the call is this replica's, 1 if it is
 * being passed on, and -1 if it has its reply. */
int replicas_route(Call *call, const char *id, bool is_for_tools);
/* For a call that is being passed on: whether it is a stream of input, to which its owner still listens. */
bool replicas_pass_input(const Call *call);
/* The routes that come before the server's usual ones, for a call with a key. */
const Route *replicas_routes(const Call *call);

/* replica-lists.c */
extern const Route gathering_routes[];

/* replica-create.c: has `create` make the sandbox here, or asks the replica that can. */
int replicas_place(Call *call, int (*create)(Call *call));

/* replica-templates.c. The first two refuse if they fail. */

/* As start_find(), with a copy of the first replica's template if need be. */
int replicas_find_start(Call *call, const char *reference, Start *start);
/* Has the first replica keep a snapshot of the call's box, whose claim this gives up. */
int replicas_send_snapshot(Call *call, Reference reference, char id[static BOX_ID_SIZE]);
int replicas_give_template(Call *call);
int replicas_take_snapshot(Call *call);

#endif
