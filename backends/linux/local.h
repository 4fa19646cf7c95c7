/* A sandbox on this machine whose commands the guest runs: what `namespace`, `bwrap` and `landlock` have in common. */
#ifndef CORDON_LINUX_LOCAL_H
#define CORDON_LINUX_LOCAL_H

#include "base/schema.h"
#include "linux/child.h"
#include "linux/verdict.h"

typedef struct Local Local;

typedef struct LocalKind {
    const char *place; /* of its options in the config */
    const Key *keys;   /* "cgroup" among them */
    size_t size;       /* of a structure that starts with a Local */
    uint64_t abilities;
    /* `limits` are the guarantees that cgroups give. */
    uint64_t (*guarantees)(const SandboxSetup *setup, uint64_t limits);
    /* Starts `program` with `guest_end` as its socket, closes that, sets `child`, and ends in local_finish(). */
    int (*start)(Local *local, const cJSON *options, SandboxError *error);
    /* Optional. Ends what only this kind has, before the guest is killed. Called only after `begin` or `start`. */
    void (*stop)(Local *local);
    /* Optional. The part of `start` that needs only the spec's `network`, and so can come before the policy. */
    int (*begin)(Local *local, SandboxError *error);
    /* Optional, for a guest that builds its own root: may change what was planned. */
    int (*adapt)(Local *local, GuestSetup *setup, SandboxError *error);
} LocalKind;

struct Local {
    SandboxBackend backend;
    const LocalKind *kind;
    const SandboxSetup *setup;
    SandboxSpec limited; /* the spec, as the cgroups see it */
    Arena arena;
    const char *program; /* the guest's */
    int guest_end;       /* of the control socket */
    int mounts;          /* between `warm` and `create`: tells of a change in the host's mounts */
    Guest guest;
    Child child;
    Limits limits;
    Meters meters;
    bool started;
};

/* A plugin's steps. A survey's probe makes a sandbox, to see. */
void local_warm(const LocalKind *kind, SandboxSetup *setup);
int local_probe(const LocalKind *kind, SandboxSetup *setup, SandboxError *error);
int local_create(const LocalKind *kind, SandboxSetup *setup, SandboxBackend **backend, SandboxError *error);
/* Whether the host is about to exit, and init is sure to reap what it has not waited for. */
bool local_may_leave_children(const Local *local);
int local_control(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                  SandboxError *error);

/* Defines the plugin of a kind. */
#define LOCAL_PLUGIN(local_kind, title, line)                                                                          \
    static void warm(SandboxSetup *setup)                                                                              \
    {                                                                                                                  \
        local_warm(&(local_kind), setup);                                                                              \
    }                                                                                                                  \
    static int probe(SandboxSetup *setup, SandboxError *error)                                                         \
    {                                                                                                                  \
        return local_probe(&(local_kind), setup, error);                                                               \
    }                                                                                                                  \
    static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)                              \
    {                                                                                                                  \
        return local_create(&(local_kind), setup, backend, error);                                                     \
    }                                                                                                                  \
    const SandboxPlugin *cordon_plugin_v1(void)                                                                        \
    {                                                                                                                  \
        static const SandboxPlugin plugin = {.size = sizeof plugin,                                                    \
                                             .kind = CORDON_BACKEND,                                                   \
                                             .name = (title),                                                          \
                                             .summary = (line),                                                        \
                                             .probe = probe,                                                           \
                                             .create = create,                                                         \
                                             .warm = warm,                                                             \
                                             .control = local_control};                                                \
        return &plugin;                                                                                                \
    }

/* Follows the setup: sends the limits, and waits until the guest is ready. */
int local_finish(Local *local, const cJSON *options, SandboxError *error);

/* Runs a program with an empty environment. It gets `fds` as its descriptors from 2 up, and no others. */
int local_spawn(const char *const *argv, const int *fds, int count, Child *child, SandboxError *error);

/* isolated.c: for a guest that builds its own root in new namespaces. */
#define ISOLATED_ABILITIES                                                                                             \
    (CORDON_CAN_IMAGE_ROOT | CORDON_CAN_OVERLAY | CORDON_CAN_SOCKETS | CORDON_CAN_MOUNTS | CORDON_CAN_LAYERS |         \
     CORDON_CAN_MOVE_WORKSPACE)
uint64_t isolated_guarantees(const SandboxSetup *setup, uint64_t limits);

typedef struct Isolated {
    GuestSetup setup;
    int *mounts; /* by step; -1 where the guest is to make the mount */
} Isolated;

/* In turn: plans the root, for which any flags must be set; and picks the host's ids, by `pid`. */
int isolated_plan(Isolated *isolated, Local *local, SandboxError *error);
int isolated_assign(Isolated *isolated, Local *local, pid_t pid, SandboxError *error);
void isolated_close(Isolated *isolated);

/* namespaced.c: the steps of a kind that makes those namespaces itself. */
typedef struct Namespaced {
    Local local;
    GuestStart start;
} Namespaced;

int namespaced_begin(Local *local, SandboxError *error);
int namespaced_start(Local *local, const cJSON *options, SandboxError *error);
void namespaced_stop(Local *local);

/* Adds the likely fix to an error that says that namespaces are forbidden. Returns -1. */
int isolated_explain(Local *local, SandboxError *error);

#endif
