/* A cluster's API server: where it is, who we are to it, and calls to it. Threads take turns in api_call(); anything
 * else here is for a cluster that only one thread uses. */
#ifndef CORDON_KUBERNETES_CLUSTER_H
#define CORDON_KUBERNETES_CLUSTER_H

#include "base/text.h"
#include "common/http-client.h"

/* One of a kubeconfig's clusters, users or contexts. */
typedef struct Entry {
    const cJSON *fields;   /* NULL if there is none */
    const char *directory; /* of its file, where its relative paths start */
} Entry;

typedef struct Cluster {
    Arena arena;
    HttpClient http;
    pthread_mutex_t turn;
    cJSON *documents; /* the kubeconfigs, which the entries point into */
    Entry site, user;
    const char *server;    /* its URL */
    const char *authority; /* HOST[:PORT] of that */
    const char *prefix;    /* its path, with no slash at the end */
    const char *namespace;
    Strings headers;            /* for every call; empty until credentials_load() */
    _Atomic int64_t clock_lead; /* the seconds by which the API server's clock is ahead of this machine's */
    LIST(int) memory_files;     /* libcurl reads keys and certificates from these */
} Cluster;

/* The value at a path of names, such as "status.phase"; or NULL. */
cJSON *json_at(const cJSON *value, const char *path);

/* The same for a text. Kubernetes takes an empty one for none. */
static inline const char *text_at(const cJSON *value, const char *path)
{
    const char *text = cJSON_GetStringValue(json_at(value, path));
    if (!text || !*text)
        return NULL;
    return text;
}

static inline const char *text_or(const char *text, const char *fallback)
{
    return text ? text : fallback;
}

/* kubeconfig.c: finds the cluster as kubectl does. It neither connects nor runs anything. Close it also on failure. */
int cluster_locate(Cluster *cluster, const cJSON *options, SandboxError *error);
void cluster_close(Cluster *cluster);

/* credentials.c */
/* Sets the headers and the client's certificates. It reads files, and runs a credential plugin, anew each time. */
int credentials_load(Cluster *cluster, SandboxError *error);

/* api.c */
typedef struct Call {
    const char *method;
    const char *path;
    const char *body, *content_type; /* as in an HttpRequest */
    long status;                     /* of the answer; 0 if there was none */
} Call;

/* The path of the namespace's pods, followed by the formatted text. */
const char *api_pods(Arena *arena, const Cluster *cluster, const char *format, ...) CORDON_PRINTF(3, 4);

/* The answer, or NULL unless its status is 2xx. It repeats a call that the server turned away without acting. */
cJSON *api_call(Cluster *cluster, Call *call, SandboxError *error);

/* A client for a watch or an exec, which use their connection up. Calls thus keep theirs. */
HttpClient api_side_client(const Cluster *cluster);

/* The list of a pod's events, or NULL. */
cJSON *api_events(Cluster *cluster, const char *pod);

/* The error for an answer that is no success. */
int api_fail(const Cluster *cluster, const HttpReply *reply, SandboxError *error);
/* Makes the error one that passes when other pods have ended: CORDON_E_LIMIT, with EAGAIN. Returns -1. */
int api_mark_full(SandboxError *error);

/* A server's words, fit for one line of a terminal. */
const char *api_quote(Arena *arena, const char *text);

#endif
