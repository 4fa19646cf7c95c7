/* Waits for a pod to run. Kubernetes would retry most failures for ever, so this gives up on them, with their cause. */
#include "base/error.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/schema.h"
#include "kubernetes/pod.h"

#include <sys/param.h>

/* How long a watch runs before a pod that has not changed is looked into. */
enum { LOOK_MS = 2000, DEFAULT_SCHEDULE_MS = 15000 };
/* A busy node takes a while over a pod, even with no image to pull. */
enum { TIMEOUTS_TO_START = 8 };

typedef struct Waiting {
    Pod *pod;
    int64_t began, scheduled; /* by clock_us(); the second is 0 until a node has the pod */
    int64_t last_pulling;     /* likewise: when it was last seen to pull the image */
    const char *last_told;
} Waiting;

static bool is_settled(const Pod *pod)
{
    AUTO_ARENA Arena arena = {0};
    return status_is_running(pod->object) || status_trouble(&arena, pod->object);
}

/* Consumes the whole lines that have come, each of which is an event. */
static void take_events(Pod *pod, HttpStream *watch)
{
    const Buffer *body = &watch->reply.body;
    for (const char *end = strchr(buffer_text(body), '\n'); end; end = strchr(buffer_text(body), '\n')) {
        size_t size = (size_t)(end + 1 - body->data);
        AUTO_JSON cJSON *event = message_parse(body->data, size, NULL);
        http_stream_consume(watch, size);
        if (!text_equal(text_at(event, "object.kind"), "Pod"))
            continue;
        cJSON_Delete(pod->object);
        pod->object = cJSON_DetachItemFromObjectCaseSensitive(event, "object");
    }
}

/* Follows the pod until it is settled, or for LOOK_MS. A watch that breaks is no failure, since a look follows. */
static int watch_for_a_while(Pod *pod, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Cluster *cluster = &pod->site->cluster;
    const char *version = http_escape(&arena, text_or(text_at(pod->object, "metadata.resourceVersion"), ""));
    HttpRequest request = {.method = "GET", .headers = cluster->headers.items};
    request.path = api_pods(&arena, cluster, "?watch=true&fieldSelector=metadata.name%%3D%s&resourceVersion=%s",
                            pod->name, version);
    AUTO(http_client_close) HttpClient client = api_side_client(cluster);
    AUTO_STREAM HttpStream watch = {0};
    if (arena_check(&arena, error) < 0 || http_stream_open(&watch, &client, &request, error) < 0)
        return -1;
    int64_t deadline = deadline_after(LOOK_MS);
    while (!is_settled(pod) && http_stream_wait(&watch, NULL, 0, deadline, NULL) == HTTP_DATA)
        if (watch.reply.status == 200)
            take_events(pod, &watch);
    if (watch.reply.status == 403)
        return api_fail(cluster, &watch.reply, error);
    if (!is_settled(pod))
        io_wait(-1, 0, deadline);
    return 0;
}

static void tell(Waiting *waiting, const char *line)
{
    const SandboxSetup *setup = waiting->pod->site->setup;
    if (setup->progress && !text_equal(line, waiting->last_told))
        setup->progress(setup->progress_context, line);
    waiting->last_told = line;
}

static bool has_passed(int64_t since, int64_t milliseconds)
{
    return clock_us() - since >= milliseconds * 1000;
}

static int check_scheduling(Waiting *waiting, SandboxError *error)
{
    Pod *pod = waiting->pod;
    int64_t limit_ms = schema_amount(KEY_DURATION, json_member(pod->site->options, "schedule_timeout"));
    if (limit_ms <= 0)
        limit_ms = DEFAULT_SCHEDULE_MS;
    const char *why = text_or(status_unschedulable(&pod->arena, pod->object), "the scheduler has not looked at it");
    if (!has_passed(waiting->began, limit_ms)) {
        tell(waiting, arena_format(&pod->arena, "waiting for a node (%s)", why));
        return 0;
    }
    cordon_fail(error, CORDON_E_SETUP, 0,
                "no node took the pod %s within %g s (%s); if the cluster adds nodes on demand, raise "
                "backends.kubernetes.schedule_timeout",
                pod->name, (double)limit_ms / 1000, why);
    if (strstr(why, "Insufficient") || strstr(why, "Too many pods"))
        return api_mark_full(error);
    return -1;
}

/* Some failures show only as events, while the status says that the containers are being made. */
static int check_events(Waiting *waiting, bool is_late, SandboxError *error)
{
    static const char *const failures[] = {"FailedCreatePodSandBox", "FailedMount", "NetworkNotReady", NULL};
    Pod *pod = waiting->pod;
    AUTO_ARENA Arena arena = {0};
    AUTO_JSON cJSON *listing = api_events(&pod->site->cluster, pod->name);
    const cJSON *events = json_member(listing, "items");
    const cJSON *pulling = patch_find(events, "reason", "Pulling");
    bool has_pulled = patch_find(events, "reason", "Pulled");
    if (pulling && !has_pulled) {
        tell(waiting, api_quote(&pod->arena, text_or(text_at(pulling, "message"), "")));
        waiting->last_pulling = clock_us();
        return 0;
    }
    int64_t limit_ms = TIMEOUTS_TO_START * pod->site->cluster.http.timeout_ms;
    if (has_passed(MAX(waiting->scheduled, waiting->last_pulling), limit_ms))
        return cordon_fail(
            error, CORDON_E_SETUP, 0, "the node %s did not start the pod %s within %g s, and gave no reason",
            api_quote(&arena, text_at(pod->object, "spec.nodeName")), pod->name, (double)limit_ms / 1000);
    /* A node often gets past a first failure. */
    if (!is_late || has_pulled)
        return 0;
    EACH_STRING(reason, failures) {
        const cJSON *event = patch_find(events, "reason", *reason);
        if (event)
            return cordon_fail(error, CORDON_E_SETUP, 0, "the pod %s cannot start (%s: %s)", pod->name, *reason,
                               api_quote(&arena, text_or(text_at(event, "message"), "")));
    }
    return 0;
}

/* A node reports on a pod as soon as it takes it, unless it is gone. */
static int check_node(Waiting *waiting, const char *node, SandboxError *error)
{
    Pod *pod = waiting->pod;
    int64_t timeout_ms = pod->site->cluster.http.timeout_ms;
    if (!waiting->scheduled)
        waiting->scheduled = clock_us() - (int64_t)LOOK_MS * 1000;
    bool is_late = has_passed(waiting->scheduled, timeout_ms);
    if (is_late && !text_at(pod->object, "status.startTime"))
        return cordon_fail(error, CORDON_E_SETUP, 0,
                           "the node %s did not take up the pod %s within %g s, so it may be gone",
                           api_quote(&pod->arena, node), pod->name, (double)timeout_ms / 1000);
    const cJSON *ready = patch_find(json_at(pod->object, "status.conditions"), "type", "Ready");
    if (text_equal(text_at(ready, "reason"), "NodeNotReady"))
        return cordon_fail(error, CORDON_E_SETUP, 0, "the node %s was lost while it started the pod %s",
                           api_quote(&pod->arena, node), pod->name);
    return check_events(waiting, is_late, error);
}

static int look_into_delay(Waiting *waiting, SandboxError *error)
{
    Pod *pod = waiting->pod;
    if (pod_refresh(pod, error) < 0)
        return -1;
    if (is_settled(pod))
        return 0;
    if (has_passed(waiting->began, (int64_t)START_SECONDS * 1000))
        return cordon_fail(error, CORDON_E_SETUP, 0, "the pod %s did not start within %d minutes", pod->name,
                           START_SECONDS / 60);
    const char *node = text_at(pod->object, "spec.nodeName");
    if (!node)
        return check_scheduling(waiting, error);
    return check_node(waiting, node, error);
}

int pod_await_running(Pod *pod, SandboxError *error)
{
    Waiting waiting = {.pod = pod, .began = clock_us()};
    while (!is_settled(pod)) {
        if (watch_for_a_while(pod, error) < 0)
            return -1;
        if (!is_settled(pod) && look_into_delay(&waiting, error) < 0)
            return -1;
    }
    const char *trouble = status_trouble(&pod->arena, pod->object);
    if (trouble)
        return cordon_fail(error, CORDON_E_SETUP, 0, "the pod %s %s", pod->name, trouble);
    return 0;
}
