/* A sandbox with a kernel of its own. The program that runs that kernel, its monitor, is the one command of a
 * `namespace` sandbox. So grants, guards, images and limits are that sandbox's, and code that breaks out of the kernel
 * is still in it.
 *
 *   host --> the outer guest --fork--> the monitor --> the inner guest, behind a stream --fork--> command
 *
 * The outer root is the one that was asked for, and MONITOR_DIRECTORY. The inner kernel is shown MONITOR_VIEW. */
#ifndef CORDON_MONITOR_MONITOR_H
#define CORDON_MONITOR_MONITOR_H

#include "linux/local.h"
#include "stream/program.h"

/* Where the inner kernel finds the guest. */
#define GUEST_INSIDE GUEST_OWN_DIRECTORY "/guest"

typedef struct Monitor Monitor;

typedef struct MonitorKind {
    LocalKind outer; /* from MONITOR_OUTER() */
    size_t size;     /* of a structure that starts with a Monitor */
    /* Finds what it needs on the host, or fails with CORDON_E_UNAVAILABLE. It may change `outer_spec`. */
    int (*find)(Monitor *monitor, SandboxError *error);
    /* Turns the outer sandbox's guarantees into the inner one's. */
    uint64_t (*guarantees)(const Monitor *monitor, uint64_t outer);
    /* Given the outer plan, fills in `inner`, and lists in `steps` what the monitor needs beside that. */
    int (*plan)(Monitor *monitor, GuestSetup *outer, MountPlan *steps, SandboxError *error);
    /* Ends in a connected `program`. */
    int (*start)(Monitor *monitor, SandboxError *error);
    void (*close)(Monitor *monitor); /* optional; follows every `find` */
} MonitorKind;

struct Monitor {
    SandboxBackend backend;
    const MonitorKind *kind;
    SandboxSetup *setup;
    cJSON *options;
    Arena arena;
    SandboxSpec inner_spec, outer_spec; /* the spec, with the limits that each has */
    SandboxSetup outer_setup;
    SandboxBackend *outer;
    const char *guest; /* the program, on the host */
    GuestSetup inner;
    Program program;
};

#define MONITOR_OUTER(options_place, option_keys)                                                                      \
    {                                                                                                                  \
        .place = (options_place), .keys = (option_keys), .size = sizeof(Namespaced), .abilities = ISOLATED_ABILITIES,  \
        .guarantees = isolated_guarantees, .begin = namespaced_begin, .start = namespaced_start,                       \
        .stop = namespaced_stop, .adapt = monitor_adapt                                                                \
    }

int monitor_adapt(Local *local, GuestSetup *outer, SandboxError *error);

/* A plugin's steps. */
int monitor_probe(const MonitorKind *kind, SandboxSetup *setup, SandboxError *error);
int monitor_create(const MonitorKind *kind, SandboxSetup *setup, SandboxBackend **backend, SandboxError *error);
int monitor_control(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                    SandboxError *error);

/* Defines the plugin of a kind. */
#define MONITOR_PLUGIN(monitor_kind, title, line)                                                                      \
    static int probe(SandboxSetup *setup, SandboxError *error)                                                         \
    {                                                                                                                  \
        return monitor_probe(&(monitor_kind), setup, error);                                                           \
    }                                                                                                                  \
    static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)                              \
    {                                                                                                                  \
        return monitor_create(&(monitor_kind), setup, backend, error);                                                 \
    }                                                                                                                  \
    const SandboxPlugin *cordon_plugin_v1(void)                                                                        \
    {                                                                                                                  \
        static const SandboxPlugin plugin = {.size = sizeof plugin,                                                    \
                                             .kind = CORDON_BACKEND,                                                   \
                                             .name = (title),                                                          \
                                             .summary = (line),                                                        \
                                             .probe = probe,                                                           \
                                             .create = create,                                                         \
                                             .control = monitor_control};                                              \
        return &plugin;                                                                                                \
    }

/* Adds a step that shows the host's file or directory, read-only, under that name in MONITOR_DIRECTORY. */
void monitor_show(Monitor *monitor, MountPlan *steps, const char *source, const char *name);

/* Whether the step shows files that the host may change meanwhile, so that no kernel may keep copies of them. */
bool monitor_step_is_live(const MountStep *step);

#endif
