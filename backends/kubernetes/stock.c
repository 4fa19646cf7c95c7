/* Pods that no sandbox owns: those made ahead, and those left over. They wait in the cluster, so that every process
 * and machine with the same settings shares them. A ready pod's label is a digest of its description. */
#include "base/io.h"
#include "kubernetes/pod.h"

#include <inttypes.h>
#include <stdio.h>

/* Removing the label fails if another has done so first. */
#define CLAIM "[{\"op\": \"remove\", \"path\": \"/metadata/labels/cordon~1ready\"}]"

/* A pod is not taken in its last moments. */
enum { FRESH_SECONDS = READY_SECONDS - 30, FILL_PERIOD_MS = 5000, MOST_SWEPT = 100, DIGEST_SIZE = 17, CONFLICT = 409 };

/* The description of this sandbox's ready pods, with their label. */
static cJSON *describe_ready(const Site *site, char digest[static DIGEST_SIZE])
{
    AUTO_JSON cJSON *description = describe_pod(site, FOR_READY, NULL);
    AUTO_FREE char *text = cJSON_PrintUnformatted(description);
    if (!text)
        return NULL;
    snprintf(digest, DIGEST_SIZE, "%016" PRIx64, text_digest(text));
    if (!cJSON_AddStringToObject(json_at(description, "metadata.labels"), READY_LABEL, digest))
        return NULL;
    return TAKE(description);
}

static cJSON *list_ready(Cluster *cluster, const char *digest)
{
    AUTO_ARENA Arena arena = {0};
    const char *path = api_pods(&arena, cluster, "?labelSelector=" READY_LABEL "%%3D%s", digest);
    return api_call(cluster, &(Call){"GET", path}, NULL);
}

static bool is_usable(const Cluster *cluster, const cJSON *object)
{
    AUTO_ARENA Arena arena = {0};
    return status_age(cluster, object) < FRESH_SECONDS && !status_trouble(&arena, object);
}

static bool claim(Pod *pod, const cJSON *object)
{
    Cluster *cluster = &pod->site->cluster;
    const char *name = text_or(text_at(object, "metadata.name"), "");
    if (!text_after(name, "cordon-") || strlen(name) >= POD_NAME_SIZE ||
        !text_equal(name, http_escape(&pod->arena, name)))
        return false;
    Call call = {"PATCH", api_pods(&pod->arena, cluster, "/%s", name), CLAIM, "application/json-patch+json"};
    pod->object = api_call(cluster, &call, NULL);
    if (pod->object)
        snprintf(pod->name, sizeof pod->name, "%s", name);
    return pod->object != NULL;
}

static bool claim_any(Pod *pod, const cJSON *listing, bool is_running)
{
    const cJSON *objects = json_member(listing, "items");
    const cJSON *object;
    cJSON_ArrayForEach(object, objects)
        if (status_is_running(object) == is_running && is_usable(&pod->site->cluster, object) && claim(pod, object))
            return true;
    return false;
}

bool stock_take(Pod *pod)
{
    char digest[DIGEST_SIZE];
    AUTO_JSON cJSON *description = describe_ready(pod->site, digest);
    if (!description)
        return false;
    AUTO_JSON cJSON *listing = list_ready(&pod->site->cluster, digest);
    /* One that is still starting is ahead of a new one. */
    return claim_any(pod, listing, true) || claim_any(pod, listing, false);
}

/* Returns whether a pod of that name is there now. */
static bool make_ahead(Cluster *cluster, const cJSON *description, const char *name)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_FREE char *body = describe_one(description, name, NULL);
    if (!body)
        return false;
    Call call = {"POST", api_pods(&arena, cluster, "%s", ""), body};
    AUTO_JSON cJSON *made = api_call(cluster, &call, NULL);
    return made || call.status == CONFLICT;
}

void stock_fill(Site *site, size_t wanted, bool took_one)
{
    char digest[DIGEST_SIZE];
    AUTO_JSON cJSON *description = describe_ready(site, digest);
    if (!description)
        return;
    AUTO_JSON cJSON *listing = list_ready(&site->cluster, digest);
    if (!listing)
        return;
    size_t count = 0;
    const cJSON *objects = json_member(listing, "items");
    const cJSON *object;
    cJSON_ArrayForEach(object, objects)
        if (is_usable(&site->cluster, object))
            count++;

    char name[POD_NAME_SIZE];
    if (took_one && count < wanted && pod_random_name(name, NULL) == 0 && make_ahead(&site->cluster, description, name))
        count++;
    /* Many may find the same pods missing at once. They pick the same names for them, so each is made only once. */
    AUTO_ARENA Arena arena = {0};
    int64_t period = clock_wall_ms() / FILL_PERIOD_MS;
    for (; count < wanted; count++) {
        const char *slot = arena_format(&arena, "%s %" PRId64 " %zu", digest, period, count);
        snprintf(name, sizeof name, "cordon-%016" PRIx64, text_digest(slot));
        if (!make_ahead(&site->cluster, description, name))
            return;
    }
}

/* A pod that the cluster ended stays for a while, since its owner has yet to read why. */
static bool is_left_over(const Cluster *cluster, const cJSON *object)
{
    if (status_age(cluster, object) > START_SECONDS + CONNECT_SECONDS)
        return true;
    const char *phase = text_at(object, "status.phase");
    if (text_equal(phase, "Failed"))
        return !text_at(object, "status.reason") && !status_ran_out_of_memory(object) &&
               status_age(cluster, object) > CONNECT_SECONDS;
    return text_equal(phase, "Succeeded");
}

void stock_sweep(Cluster *cluster)
{
    AUTO_ARENA Arena arena = {0};
    const char *path =
        api_pods(&arena, cluster, "?labelSelector=%s&fieldSelector=%s&limit=%d", http_escape(&arena, OWN_PODS),
                 http_escape(&arena, "status.phase!=Running"), MOST_SWEPT);
    AUTO_JSON cJSON *listing = api_call(cluster, &(Call){"GET", path}, NULL);
    const cJSON *objects = json_member(listing, "items");
    const cJSON *object;
    cJSON_ArrayForEach(object, objects)
        if (text_at(object, "metadata.name") && is_left_over(cluster, object))
            pod_delete(cluster, text_at(object, "metadata.name"));
}
