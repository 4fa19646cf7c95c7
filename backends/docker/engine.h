/* A Docker engine, or Podman in its place: where it is, what it can do, and calls to it. */
#ifndef CORDON_DOCKER_ENGINE_H
#define CORDON_DOCKER_ENGINE_H

#include "common/http-client.h"

#include <cordon/plugin.h>

/* What the engine's cgroups can limit. */
typedef struct Controllers {
    bool memory, swap, cpu, pids;
} Controllers;

typedef struct Engine {
    Arena arena;
    HttpClient http;
    const char *version; /* goes before each path, such as "/v1.41" */
    bool podman;
    cJSON *info;
    Controllers limits;
} Engine;

/* endpoint.c. Fills in `http` from the options, or else as the `docker` command would. Nothing is dialled. */
int engine_locate(Engine *engine, const cJSON *options, SandboxError *error);

/* Agrees on a version, and fetches `info` and `limits`. */
int engine_connect(Engine *engine, SandboxError *error);
void engine_close(Engine *engine);

/* As http_json(). `body` may be NULL. Safe from several threads at once. */
cJSON *engine_ask(Engine *engine, const char *method, const char *body, SandboxError *error, const char *path, ...)
    CORDON_PRINTF(5, 6);

/* For a call whose answer does not matter. */
static inline int engine_done(cJSON *answer)
{
    if (!answer)
        return -1;
    cJSON_Delete(answer);
    return 0;
}

/* Whether `info` lists a security option, such as "rootless". */
bool engine_has(const Engine *engine, const char *option);
bool engine_has_cgroup_v2(const Engine *engine);
/* What goes before a path of this machine, for a local engine to find it. */
const char *engine_host_root(const Engine *engine);
/* Whether a container can start with no_new_privs already set. */
bool engine_takes_no_new_privileges(const Engine *engine);

/* image.c. Returns the engine's description of the image, after a pull if `policy` calls for one. */
cJSON *image_obtain(Engine *engine, const char *name, const char *policy, const SandboxSetup *setup,
                    SandboxError *error);

/* attachment.c. A connection that has become a container's standard streams. Input is sent on `stream`. */
typedef struct Attachment {
    HttpStream stream;
    int fd;
    Buffer held;
    size_t used;       /* of `held` */
    size_t frame_left; /* bytes still to come in this frame */
    bool is_error_frame;
    char errors[600]; /* the start of standard error */
    size_t errors_size;
} Attachment;

/* Start from {0}. It must not move while open. */
int attachment_open(Attachment *attachment, Engine *engine, const char *path, SandboxError *error);
/* Gives standard output, as recv() does on a socket that does not block. The caller holds GUARD_PIPES. */
ssize_t attachment_receive(Attachment *attachment, void *data, size_t size);
void attachment_close(Attachment *attachment);

#endif
