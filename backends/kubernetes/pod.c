/* The life of one pod, and of the stream to its guest. */
#include "kubernetes/pod.h"
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdio.h>

/* A guest ends after this much silence, as when the host has lost its network or its power. */
enum { ABANDONED_MS = 300000 };
/* A pod's status lags behind the end of its stream. */
enum { STATUS_LAG_MS = 2000, STATUS_PAUSE_MS = 100 };
enum { LARGEST_ENVIRONMENT = 1 << 20, NOT_FOUND = 404, SERVER_ERROR = 500 };

int pod_random_name(char name[static POD_NAME_SIZE], SandboxError *error)
{
    uint64_t random;
    if (system_random(&random, sizeof random) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "name the pod");
    snprintf(name, POD_NAME_SIZE, "cordon-%016" PRIx64, random);
    return 0;
}

int pod_create(Pod *pod, Purpose purpose, SandboxError *error)
{
    Cluster *cluster = &pod->site->cluster;
    char name[POD_NAME_SIZE];
    AUTO_JSON cJSON *description = describe_pod(pod->site, purpose, error);
    if (!description || pod_random_name(name, error) < 0)
        return -1;
    AUTO_FREE char *body = describe_one(description, name, error);
    if (!body)
        return -1;
    /* By default, a misspelt field of the user's patch would be dropped. */
    Call call = {"POST", api_pods(&pod->arena, cluster, "?fieldValidation=Strict"), body};
    pod->object = api_call(cluster, &call, error);
    /* A server that failed or timed out may still have stored it. */
    if (pod->object || error->code == CORDON_E_LOST || call.status >= SERVER_ERROR)
        memcpy(pod->name, name, sizeof name);
    if (!pod->object)
        return cordon_fail_within(error, "create a pod in the namespace '%s'", cluster->namespace);
    return 0;
}

int pod_refresh(Pod *pod, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Call call = {"GET", api_pods(&arena, &pod->site->cluster, "/%s", pod->name)};
    cJSON *object = api_call(&pod->site->cluster, &call, error);
    if (call.status == NOT_FOUND)
        return cordon_fail(error, CORDON_E_NOT_FOUND, 0, "the pod %s was deleted", pod->name);
    if (!object)
        return -1;
    cJSON_Delete(pod->object);
    pod->object = object;
    return 0;
}

/* A pod that is gone leaves its events behind. They tell some evictions from a plain deletion. */
static const char *last_event(Arena *arena, Pod *pod)
{
    static const char *const reasons[] = {"Evicted", "Preempted", "TaintManagerEviction", NULL};
    Cluster *cluster = &pod->site->cluster;
    AUTO_JSON cJSON *listing = api_events(cluster, pod->name);
    EACH_STRING(reason, reasons) {
        const cJSON *event = patch_find(json_member(listing, "items"), "reason", *reason);
        if (event)
            return arena_format(arena, "was evicted (%s: %s)", *reason,
                                api_quote(arena, text_or(text_at(event, "message"), "")));
    }
    return "was evicted or deleted";
}

/* Sets `trouble` to what the cluster knows of the pod's end, if anything. Fails if the cluster cannot be asked. */
static int find_trouble(Arena *arena, Pod *pod, int64_t deadline, const char **trouble, SandboxError *error)
{
    for (;;) {
        if (pod_refresh(pod, error) < 0) {
            if (error->code != CORDON_E_NOT_FOUND)
                return -1;
            *trouble = last_event(arena, pod);
            return 0;
        }
        *trouble = status_trouble(arena, pod->object);
        if (*trouble || clock_us() >= deadline)
            return 0;
        io_wait(-1, 0, deadline_after(STATUS_PAUSE_MS));
    }
}

/* What the exec wrote to its standard error, or the status of one that never ran. Its exit code says nothing. */
static const char *complaint_of(Arena *arena, const Pod *pod)
{
    const char *text = pod->exec.reader.complaint;
    const char *status = strstr(text, "{\"metadata\"");
    size_t size = strlen(text);
    if (status && !strstr(status, "InternalError"))
        size = (size_t)(status - text);
    if (!size)
        return "";
    return arena_format(arena, ": %s", api_quote(arena, arena_bytes(arena, text, size)));
}

static void explain(void *context, SandboxError *error)
{
    Pod *pod = context;
    if (__atomic_load_n(&pod->is_leaving, __ATOMIC_RELAXED))
        return;
    AUTO_ARENA Arena arena = {0};
    bool is_silent = error->os_error == ETIMEDOUT;
    const char *symptom = arena_text(&arena, error->message);
    const char *node = api_quote(&arena, text_or(text_at(pod->object, "spec.nodeName"), "?"));
    const char *trouble = NULL;
    SandboxError failure = {0};
    if (find_trouble(&arena, pod, is_silent ? 0 : deadline_after(STATUS_LAG_MS), &trouble, &failure) < 0) {
        cordon_fail(error, CORDON_E_LOST, 0, "%s; %s", symptom, failure.message);
        return;
    }
    pod->ran_out_of_memory = status_ran_out_of_memory(pod->object);
    /* A pod ends in good order when its stream is cut, so that is no cause. */
    if (trouble && !status_ended_well(pod->object))
        cordon_fail(error, CORDON_E_LOST, 0, "the pod %s %s", pod->name, trouble);
    else if (is_silent)
        cordon_fail(error, CORDON_E_LOST, 0, "%s, though the API server does: its node %s may be gone", symptom, node);
    else
        cordon_fail(error, CORDON_E_LOST, 0, "the stream to the pod %s, on the node %s, was cut%s", pod->name, node,
                    complaint_of(&arena, pod));
}

static int fail_to_read(Pod *pod, bool is_silent, SandboxError *error)
{
    if (is_silent && text_at(pod->object, "spec.runtimeClassName") && !describe_is_nested(pod->site))
        return cordon_fail(error, CORDON_E_SETUP, 0,
                           "the containers of the pod %s did not join, so their runtime may not share FIFOs. If it is "
                           "gVisor, set backends.kubernetes.runtime_class to a name with 'gvisor' or 'runsc' in it",
                           pod->name);
    cordon_fail(error, CORDON_E_LOST, 0, "the pod %s %s", pod->name,
                is_silent ? "did not answer" : "closed its stream");
    if (is_silent)
        error->os_error = ETIMEDOUT;
    explain(pod, error);
    return -1;
}

/* A byte at a time, so that what follows them stays for the stream. */
static int read_variables(Pod *pod, SandboxError *error)
{
    AUTO_BUFFER Buffer entry = {0};
    int64_t deadline = deadline_after(pod->site->cluster.http.timeout_ms);
    for (size_t total = 0; total < LARGEST_ENVIRONMENT;) {
        char byte;
        ssize_t got = exec_receive(&pod->exec, &byte, 1);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            return fail_to_read(pod, false, error);
        if (got < 0 && io_wait(pod->exec.fd, POLLIN, deadline) <= 0)
            return fail_to_read(pod, true, error);
        if (got < 0)
            continue;
        total++;
        if (byte) {
            buffer_add(&entry, &byte, 1);
            continue;
        }
        if (entry.failed || !entry.size)
            return buffer_check(&entry, error);
        strings_add(&pod->arena, &pod->variables, arena_bytes(&pod->arena, entry.data, entry.size));
        entry.size = 0;
    }
    return cordon_fail(error, CORDON_E_LIMIT, 0, "the pod %s has more than 1 MiB of variables", pod->name);
}

static ssize_t send_input(void *pod, const void *data, size_t size)
{
    return exec_send(&((Pod *)pod)->exec, data, size);
}

static ssize_t receive_output(void *pod, void *data, size_t size)
{
    return exec_receive(&((Pod *)pod)->exec, data, size);
}

int pod_connect(Pod *pod, bool is_online, SandboxError *error)
{
    Cluster *cluster = &pod->site->cluster;
    const char *container;
    Strings argv = describe_exec(&pod->arena, pod->site, is_online, &container);
    if (arena_check(&pod->arena, error) < 0 || pod_await_running(pod, error) < 0)
        return -1;
    if (exec_open(&pod->exec, cluster, pod->name, container, argv.items, error) < 0)
        return cordon_fail_within(error, "exec in the pod %s, on the node %s", pod->name,
                                  api_quote(&pod->arena, text_or(text_at(pod->object, "spec.nodeName"), "?")));
    if (read_variables(pod, error) < 0)
        return -1;
    StreamLink link = {.name = arena_format(&pod->arena, "the pod %s", pod->name),
                       .fd = pod->exec.fd,
                       .send = send_input,
                       .receive = receive_output,
                       .explain = explain,
                       .context = pod,
                       .timeout_ms = cluster->http.timeout_ms,
                       .abandoned_ms = ABANDONED_MS};
    if (arena_check(&pod->arena, error) < 0)
        return -1;
    pod->stream = stream_connect(&link, error);
    if (!pod->stream)
        return -1;
    return 0;
}

/* With no grace, the pod leaves the quota at once, even if its node is gone. A node still ends what is left of it. */
void pod_delete(Cluster *cluster, const char *name)
{
    AUTO_ARENA Arena arena = {0};
    const char *path = api_pods(&arena, cluster, "/%s?gracePeriodSeconds=0", http_escape(&arena, name));
    cJSON_Delete(api_call(cluster, &(Call){"DELETE", path}, NULL));
}

void pod_close(Pod *pod)
{
    stream_close(pod->stream);
    exec_close(&pod->exec);
    if (*pod->name)
        pod_delete(&pod->site->cluster, pod->name);
    cJSON_Delete(pod->object);
    arena_free(&pod->arena);
    *pod = (Pod){.site = pod->site};
}
