/* The `docker` backend: one container for each sandbox, reached by one of two routes.
 *
 *   guest route   host --socket in a bind mount--> the guest, as PID 1 --fork--> command
 *   API route     host --the engine's attach, as a stream--> the guest, as PID 1 --fork--> command
 *
 * Either way PID 1 ends when its connection closes, and the engine then removes the container. */
#ifndef CORDON_DOCKER_H
#define CORDON_DOCKER_H

#include "docker/engine.h"

/* An id that owns nothing, within the 65536 that a remapped or rootless engine has. */
enum { UNUSED_ID = 65532 };

typedef struct Container Container;

typedef struct Route {
    size_t size; /* of a structure that starts with a Container */
    uint64_t guarantees, abilities;
    /* Ends in a running container, and clears from the facts what did not come true. CORDON_E_UNSUPPORTED means that
     * the engine does not see this machine's files. */
    int (*open)(Container *container, SandboxError *error);
    int (*execute)(Container *container, const SandboxRequest *request, SandboxResult *result, SandboxError *error);
    /* Follows every `open`. Returns whether all commands are dead, and the container is ending by itself. */
    bool (*close)(Container *container);
    /* As a plugin's `control`. */
    int (*control)(Container *container, const char *operation, char **reply, SandboxError *error);
} Route;

extern const Route guest_route, api_route;

struct Container {
    SandboxBackend backend;
    const Route *route;
    const SandboxSetup *setup;
    Engine *engine;
    cJSON *options, *image;
    Arena arena;
    const char *name; /* set once the engine may know of it */
    bool started;
    bool root_is_writable;
    bool survived_memory_limit; /* so the engine's record of that explains no later loss */
    bool home_is_due;           /* the image may have files for the home, and they are not yet there */
    pthread_mutex_t home_lock;
};

/* What a route asks of the container, beside what the spec does. */
typedef struct Blueprint {
    const char *const *entrypoint;
    uint32_t uid, gid;        /* of commands */
    bool attached;            /* PID 1 has its streams attached, and starts as root, able to change its user */
    uint64_t own_processes;   /* the route's, on top of the spec's `pids` */
    const char *open_network; /* the engine's network for CORDON_NETWORK_ALL, unless the options name one */
    const char *host_root;    /* goes before the source of each bind mount */
    Strings mounts, devices;  /* JSON objects */
    Strings bound;            /* the targets of the mounts */
} Blueprint;

/* packages.c */
/* Whether the container's root is to be writable. */
bool packages_can_install(const Container *container, const Blueprint *blueprint);
void packages_prepare(Container *container);
/* Says so where an install may have failed on a read-only root. */
void packages_explain(const Container *container, const SandboxRequest *request, SandboxResult *result);

/* container.c */
/* For a command of the backend's own, whose output is dropped. */
SandboxRequest container_own_request(const char *const *argv);
/* Moves the writer's text to the blueprint's `mounts` or `devices`. */
void blueprint_add_object(Arena *arena, Strings *list, JsonWriter *json);
/* With no `source`, it is a new volume. */
void blueprint_add_mount(Arena *arena, Blueprint *blueprint, const char *source, const char *target, bool writable);
/* The engine's network that the container joins, or "none". */
const char *container_network(const Container *container, const Blueprint *blueprint);
int container_create(Container *container, const Blueprint *blueprint, SandboxError *error);
int container_start(Container *container, SandboxError *error);
/* Kills it too. One that is already gone counts as removed. */
void container_remove(Engine *engine, const char *name);
/* For a container that ended by itself: whether the engine saw it run out of memory. */
bool container_ran_out_of_memory(Container *container);

/* home.c */
/* Sees whether the image has a home. It must come before the start, which makes a mount point there. */
void home_look(Container *container);
/* Goes before each command, and brings the image's files in once. A failure becomes a denial in the result. */
void home_fill(Container *container, SandboxResult *result);

/* orphans.c */
void orphans_put_labels(JsonWriter *json);
/* Removes the containers whose owners ended without them. It takes an Engine, and suits a thread. */
void *orphans_remove(void *engine);

#endif
