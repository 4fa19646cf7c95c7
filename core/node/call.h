/* One call from JavaScript into the library. Each file of operations has a table, which addon.c lists. */
#ifndef CORDON_NODE_CALL_H
#define CORDON_NODE_CALL_H

#include "node/bridge.h"

typedef struct Call Call;

/* A signature has a letter for each argument, after a ? if that may be missing:
 *
 *   t  text with no NUL    b  bytes    n  a whole number, from 0    l  a list of texts    c  settings
 *
 * A capital letter is that of a ResourceKind, and * is any resource. */
typedef struct Operation {
    const char *name, *signature;
    int (*run)(Call *call);
    bool releases; /* it disowns a resource, and may be storing that one's files */
} Operation;

struct Call {
    Listener caller;
    const Operation *operation;
    Value arguments, result;
    SandboxError error;
};

extern const Operation sandbox_operations[], command_operations[], file_operations[], policy_operations[],
    tool_operations[], state_operations[];

/* The argument at that position. One that is missing gives NULL or 0. */
static inline const Value *argument(const Call *call, size_t position)
{
    return &call->arguments.items[position];
}

static inline const char *text_at(const Call *call, size_t position)
{
    return argument(call, position)->data;
}

static inline const char *const *texts_at(const Call *call, size_t position)
{
    return argument(call, position)->texts;
}

static inline uint64_t number_at(const Call *call, size_t position)
{
    return (uint64_t)argument(call, position)->number;
}

static inline void *object_at(const Call *call, size_t position)
{
    return argument(call, position)->resource->object;
}

static inline void *optional_object_at(const Call *call, size_t position)
{
    const Resource *resource = argument(call, position)->resource;
    return resource ? resource->object : NULL;
}

/* call.c */
int call_check(const Value *values, const char *signature, SandboxError *error);
int call_fail_memory(Call *call);
/* Each passes on the status of a library call. If that succeeded, what it made becomes the result. */
int call_give_text(Call *call, int status, char **text);
int call_give_object(Call *call, int status, const ResourceKind *kind, void *pointer_to_object);

/* libraries.c */
void libraries_load(void);

/* settings.c */
extern const ResourceKind listener_kind;
#define SETTINGS_SIGNATURE "n?tttl?L"
/* Runs `use` with the config that the first argument describes. */
int settings_use(Call *call, int (*use)(Call *call, const SandboxConfig *config));
/* A SandboxAsker, whose context is a Listener. */
int settings_ask(void *listener, const SandboxQuestion *question);

#endif
