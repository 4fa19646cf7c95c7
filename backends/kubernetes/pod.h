/* The `kubernetes` backend: a pod for each sandbox, with two containers of one image.
 *
 *   host --exec, kept open--> `link`: cat, both ways --two FIFOs--> `sandbox`: the guest, as PID 1 --fork--> command
 *
 * An attach would pass the stream through the container's log. An exec in the sandbox's own container would be within
 * reach of commands and their limits. Both containers end when the stream does, or when nobody connects in time.
 *
 * gVisor shares no FIFO between containers, but lets any user make namespaces. So a pod there is nested instead:
 *
 *   host --exec, kept open--> `sandbox`: sh --fork--> the guest, as PID 1 of its own namespaces --fork--> command */
#ifndef CORDON_KUBERNETES_POD_H
#define CORDON_KUBERNETES_POD_H

#include "kubernetes/exec.h"
#include "stream/stream.h"

#define OWN_PODS "app.kubernetes.io/managed-by=cordon"
#define NETWORK_LABEL "cordon/network"
#define READY_LABEL "cordon/ready"
#define ROLE_FILE "Cordon's conf/kubernetes/role.yaml"

/* How long a pod waits for its exec: one that is made for a sandbox, and one that is made ahead. */
enum { CONNECT_SECONDS = 60, READY_SECONDS = 600 };
/* How long a pod may take to start, with the pull of its image. */
enum { START_SECONDS = 900 };

enum { POD_NAME_SIZE = 32 };

/* What all the pods of one sandbox's opening share. */
typedef struct Site {
    Cluster cluster;
    cJSON *options;
    const SandboxSetup *setup;
} Site;

/* Start from {.site}. It must not move once connected. */
typedef struct Pod {
    Site *site;
    char name[POD_NAME_SIZE]; /* empty until the cluster may know of it */
    cJSON *object;            /* as the cluster last showed it */
    Arena arena;
    Exec exec;
    Stream *stream;
    Strings variables; /* of the sandbox's container */
    bool ran_out_of_memory;
    bool is_leaving; /* the stream is being cut on purpose */
} Pod;

/* describe.c */
typedef enum Purpose { FOR_SANDBOX, FOR_READY, FOR_PROBE } Purpose;

/* The pod to ask for, with the user's patch. It has no name yet, and is equal for equal sandboxes. */
cJSON *describe_pod(const Site *site, Purpose purpose, SandboxError *error);
/* The body that creates one such pod, with a user id of its own. Free it. */
char *describe_one(const cJSON *description, const char *name, SandboxError *error);
/* Whether the id is one that describe_one() picks. */
bool describe_is_own_id(uint32_t id);
const char *describe_image(const Site *site);
bool describe_is_nested(const Site *site);
/* The command of the exec that carries the stream, and its container. */
Strings describe_exec(Arena *arena, const Site *site, bool is_online, const char **container);
/* How many processes `link` has then. They have the sandbox's user id. */
enum { LINK_PROCESSES = 5 };

/* patch.c */
/* Objects merge, and null removes. Lists merge by the key that Kubernetes uses, and any other is replaced. Returns
 * false if memory ran out. */
bool patch_apply(cJSON *target, const cJSON *patch);
/* The item of a list whose `key` is that text, or NULL. */
cJSON *patch_find(const cJSON *list, const char *key, const char *text);

/* status.c: what a pod's object says. */
bool status_is_running(const cJSON *object);
/* Why the pod has ended, or will never start; or NULL. It reads well after the pod's name. */
const char *status_trouble(Arena *arena, const cJSON *object);
/* Why no node has it, or NULL. */
const char *status_unschedulable(Arena *arena, const cJSON *object);
/* Whether it has ended by itself, and with no failure. */
bool status_ended_well(const cJSON *object);
bool status_ran_out_of_memory(const cJSON *object);
/* The seconds since it was made, by the API server's clock. This machine's may be hours off, as after sleep. */
int64_t status_age(const Cluster *cluster, const cJSON *object);

/* wait.c */
int pod_await_running(Pod *pod, SandboxError *error);

/* pod.c */
int pod_random_name(char name[static POD_NAME_SIZE], SandboxError *error);
/* Makes the pod, with a random name. */
int pod_create(Pod *pod, Purpose purpose, SandboxError *error);
/* Reads `object` anew. Fails with CORDON_E_NOT_FOUND if the pod is gone. */
int pod_refresh(Pod *pod, SandboxError *error);
/* Waits until it runs, and connects to its guest. A nested one that is not online gets a network of its own. */
int pod_connect(Pod *pod, bool is_online, SandboxError *error);
/* Ends and deletes it, if it exists, and leaves `pod` as it was at the start. */
void pod_close(Pod *pod);
void pod_delete(Cluster *cluster, const char *name);

/* stock.c: pods that no sandbox owns. */
/* Takes one that was made ahead, and returns whether there was one. */
bool stock_take(Pod *pod);
/* Makes pods ahead, until there are `wanted`. */
void stock_fill(Site *site, size_t wanted, bool took_one);
/* Deletes the pods that have ended, and those that will never start, whose owners did not. */
void stock_sweep(Cluster *cluster);

/* proof.c */
/* Fails unless the cluster is known to keep traffic from a pod that is labelled as closed. */
int proof_require(Site *site, SandboxError *error);
/* Whether that was proved lately. It does not ask the cluster. */
bool proof_is_recent(Site *site);

#endif
