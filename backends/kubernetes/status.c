/* Reads a pod's status, and puts its troubles into words. */
#include "kubernetes/pod.h"

#include <stdio.h>
#include <time.h>

static const char *const own_containers[] = {"link", "sandbox", NULL};

static const cJSON *state_of(const cJSON *object, const char *container, const char *state)
{
    const cJSON *status = patch_find(json_at(object, "status.containerStatuses"), "name", container);
    return json_member(json_member(status, "state"), state);
}

static const cJSON *condition_of(const cJSON *object, const char *type, const char *status)
{
    const cJSON *condition = patch_find(json_at(object, "status.conditions"), "type", type);
    if (!text_equal(text_at(condition, "status"), status))
        return NULL;
    return condition;
}

/* "REASON: MESSAGE", as far as they are there. */
static const char *reason_of(Arena *arena, const cJSON *part)
{
    const char *reason = text_or(text_at(part, "reason"), "no reason is given");
    const char *message = text_at(part, "message");
    if (!message)
        return api_quote(arena, reason);
    return api_quote(arena, arena_format(arena, "%s: %s", reason, message));
}

bool status_is_running(const cJSON *object)
{
    bool has_link = patch_find(json_at(object, "status.containerStatuses"), "name", "link");
    return state_of(object, "sandbox", "running") && (!has_link || state_of(object, "link", "running"));
}

bool status_ran_out_of_memory(const cJSON *object)
{
    return text_equal(text_at(state_of(object, "sandbox", "terminated"), "reason"), "OOMKilled");
}

bool status_ended_well(const cJSON *object)
{
    bool has_ended = false;
    EACH_STRING(name, own_containers) {
        const cJSON *code = json_member(state_of(object, *name, "terminated"), "exitCode");
        if (cJSON_GetNumberValue(code) > 0)
            return false;
        if (code)
            has_ended = true;
    }
    return has_ended && !text_at(object, "metadata.deletionTimestamp") && !text_at(object, "status.reason");
}

const char *status_unschedulable(Arena *arena, const cJSON *object)
{
    const cJSON *condition = condition_of(object, "PodScheduled", "False");
    if (!condition)
        return NULL;
    return reason_of(arena, condition);
}

static const char *waiting_trouble(Arena *arena, const cJSON *status)
{
    const cJSON *waiting = json_at(status, "state.waiting");
    const char *reason = text_at(waiting, "reason");
    if (!reason || text_equal(reason, "ContainerCreating") || text_equal(reason, "PodInitializing"))
        return NULL;
    if (strstr(reason, "Image") || text_equal(reason, "RegistryUnavailable"))
        return arena_format(arena, "cannot pull the image '%s' (%s)",
                            api_quote(arena, text_or(text_at(status, "image"), "")), reason_of(arena, waiting));
    return arena_format(arena, "cannot start (%s)", reason_of(arena, waiting));
}

static const char *ending_trouble(Arena *arena, const cJSON *object, const char *container)
{
    const cJSON *ended = state_of(object, container, "terminated");
    if (!ended)
        return NULL;
    const char *reason = reason_of(arena, ended);
    if (text_equal(text_at(ended, "reason"), "StartError"))
        return arena_format(arena, "cannot start, as when its image has no /bin/sh (%s)", reason);
    return arena_format(arena, "has ended: its container '%s' exited with %.0f (%s)", container,
                        cJSON_GetNumberValue(json_member(ended, "exitCode")), reason);
}

static const char *container_trouble(Arena *arena, const cJSON *object)
{
    /* The end of either container ends the other, so the one that failed is the cause. */
    EACH_STRING(name, own_containers)
        if (cJSON_GetNumberValue(json_member(state_of(object, *name, "terminated"), "exitCode")) > 0)
            return ending_trouble(arena, object, *name);
    EACH_STRING(list, ((const char *const[]){"status.initContainerStatuses", "status.containerStatuses", NULL})) {
        const cJSON *statuses = json_at(object, *list);
        const cJSON *status;
        cJSON_ArrayForEach(status, statuses) {
            const char *trouble = waiting_trouble(arena, status);
            if (trouble)
                return trouble;
        }
    }
    return text_or(ending_trouble(arena, object, "sandbox"), ending_trouble(arena, object, "link"));
}

const char *status_trouble(Arena *arena, const cJSON *object)
{
    const cJSON *disruption = condition_of(object, "DisruptionTarget", "True");
    if (text_equal(text_at(object, "status.reason"), "Evicted"))
        disruption = json_member(object, "status");
    if (disruption)
        return arena_format(arena, "was evicted (%s)", reason_of(arena, disruption));
    if (text_at(object, "metadata.deletionTimestamp"))
        return "was deleted";
    if (text_at(object, "status.reason"))
        return arena_format(arena, "was ended by its node (%s)", reason_of(arena, json_member(object, "status")));
    const char *trouble = container_trouble(arena, object);
    if (!trouble && text_equal(text_at(object, "status.phase"), "Failed"))
        return "has failed";
    return trouble;
}

int64_t status_age(const Cluster *cluster, const cJSON *object)
{
    struct tm made = {0};
    if (!strptime(text_or(text_at(object, "metadata.creationTimestamp"), ""), "%Y-%m-%dT%H:%M:%S", &made))
        return 0;
    return time(NULL) + cluster->clock_lead - timegm(&made);
}
