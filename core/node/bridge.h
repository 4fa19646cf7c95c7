/* What one JavaScript thread shares with the threads that work for it: a queue of messages, and what it has open.
 *
 * A message is [target, question, payload]. The target is a number that JavaScript chose, for a call or a listener.
 * If `question` is not 0, the sender waits until JavaScript answers under that number. */
#ifndef CORDON_NODE_BRIDGE_H
#define CORDON_NODE_BRIDGE_H

#include "node/value.h"

#include <cordon/cordon.h>

typedef struct Bridge Bridge;

typedef struct ResourceKind {
    char letter; /* in an operation's signature */
    int (*release)(void *object, SandboxError *error);
    void (*interrupt)(void *object);                /* makes the calls on it end soon. Optional */
    int (*save)(void *object, SandboxError *error); /* the part of `release` that is safe beside calls. Optional */
} ResourceKind;

/* An object of the library's that JavaScript holds. src/handle.ts keeps it open while a call uses it. */
typedef struct Resource {
    const ResourceKind *kind;
    void *object;
    struct Resource *older, *newer;
} Resource;

/* The context of a callback that goes to JavaScript. */
typedef struct Listener {
    Bridge *bridge;
    double target;
} Listener;

/* These run on JavaScript's thread. */

Bridge *bridge_open(napi_env env, napi_value receive);
bool bridge_is_closed(const Bridge *bridge);
/* Whether the event loop stays alive for messages. */
void bridge_keep_alive(Bridge *bridge, napi_env env, bool wanted);
/* Takes over the answer. One that comes too late is dropped. */
void bridge_answer(Bridge *bridge, double question, Value answer);
/* As JavaScript ends: interrupts the calls, and waits for those that release a resource. If the others end within a
 * second, it releases every resource; otherwise it saves each. */
void bridge_close(Bridge *bridge);

/* The rest may come from any thread. */

void bridge_begin_call(Bridge *bridge, bool releases);
void bridge_end_call(Bridge *bridge, bool releases);

/* Both take over the payload. The answer is VALUE_NONE if the bridge closes first, or `ended_fd` becomes readable. */
void bridge_tell(const Listener *listener, Value payload);
Value bridge_ask(const Listener *listener, Value payload, int ended_fd);

/* If memory runs out, it releases the object. */
Value bridge_adopt(Bridge *bridge, const ResourceKind *kind, void *object);
/* Gives the object back, for the caller to release. */
void *bridge_disown(Bridge *bridge, Resource *resource);

#endif
