/* Calls of the API server, and its refusals as errors. */
#include "base/error.h"
#include "base/io.h"
#include "base/thread.h"
#include "kubernetes/cluster.h"

#include <sys/param.h>
#include <time.h>

enum { LONGEST_QUOTE = 600, CONFLICT_PAUSE_MS = 50, MOST_CONFLICTS = 20, LARGEST_ANSWER = 64 << 20 };
enum { UNAUTHORIZED = 401, FORBIDDEN = 403, CONFLICT = 409, INVALID = 422, TOO_MANY_REQUESTS = 429 };

cJSON *json_at(const cJSON *value, const char *path)
{
    for (;;) {
        size_t size = strcspn(path, ".");
        if (!value || !cJSON_IsObject(value))
            return NULL;
        cJSON *member = value->child;
        while (member && (strncmp(member->string, path, size) != 0 || member->string[size]))
            member = member->next;
        if (!path[size])
            return member;
        value = member;
        path += size + 1;
    }
}

const char *api_quote(Arena *arena, const char *text)
{
    char line[LONGEST_QUOTE];
    size_t size = strnlen(text, sizeof line);
    for (size_t i = 0; i < size; i++) {
        line[i] = text[i];
        if ((unsigned char)text[i] < ' ' || text[i] == '\x7F')
            line[i] = ' ';
    }
    while (size && line[size - 1] == ' ')
        size--;
    return arena_bytes(arena, line, size);
}

const char *api_pods(Arena *arena, const Cluster *cluster, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *rest = arena_vformat(arena, format, arguments);
    va_end(arguments);
    return arena_format(arena, "/api/v1/namespaces/%s/pods%s", cluster->namespace, rest);
}

int api_fail(const Cluster *cluster, const HttpReply *reply, SandboxError *error)
{
    const char *said = buffer_text(&reply->body);
    const char *hint = "";
    int code = CORDON_E_SETUP;
    if (reply->status == UNAUTHORIZED) {
        code = CORDON_E_DENIED;
        hint = "; the credentials are wrong, or have expired";
    } else if (reply->status == FORBIDDEN && strstr(said, "exceeded quota")) {
        code = CORDON_E_LIMIT;
    } else if (reply->status == FORBIDDEN) {
        code = CORDON_E_DENIED;
        if (strstr(said, " cannot "))
            hint = "; Cordon's conf/kubernetes/role.yaml has the rights that it needs";
        if (strstr(said, "must specify"))
            hint = "; set those limits, as with --memory and --cpus";
    } else if (reply->status == INVALID) {
        code = CORDON_E_CONFIG;
    }
    SandboxError cause;
    http_fail(&cluster->http, reply, code, &cause);
    cordon_fail(error, code, 0, "%s%s", cause.message, hint);
    if (code == CORDON_E_LIMIT)
        return api_mark_full(error);
    return -1;
}

int api_mark_full(SandboxError *error)
{
    if (error) {
        error->code = CORDON_E_LIMIT;
        error->os_error = EAGAIN;
    }
    return -1;
}

static void note_clock(Cluster *cluster, const HttpReply *reply)
{
    int64_t now = http_reply_date(reply);
    if (now > 0)
        cluster->clock_lead = now - time(NULL);
}

/* How long to wait before a call that the server did not act on is repeated; or -1. */
static int64_t pause_before_repeat(const HttpReply *reply, int attempt)
{
    if (reply->status == TOO_MANY_REQUESTS)
        return MAX(http_retry_after(reply), 1) * 1000;
    /* Pods that are made at once contend for the quota's count. */
    if (reply->status == CONFLICT && attempt < MOST_CONFLICTS && strstr(buffer_text(&reply->body), "resourcequotas"))
        return CONFLICT_PAUSE_MS;
    return -1;
}

static int send_call(Cluster *cluster, const Call *call, HttpReply *reply, SandboxError *error)
{
    /* A call may replace the credentials. */
    HOLD(&cluster->turn);
    int64_t deadline = deadline_after(cluster->http.timeout_ms);
    bool has_fresh_credentials = !cluster->headers.count;
    if (has_fresh_credentials && credentials_load(cluster, error) < 0)
        return -1;
    for (int attempt = 0;; attempt++) {
        HttpRequest request = {.method = call->method,
                               .path = call->path,
                               .headers = cluster->headers.items,
                               .body = call->body,
                               .content_type = call->content_type,
                               .limit = LARGEST_ANSWER};
        SandboxError cause;
        http_reply_free(reply);
        if (http_call(&cluster->http, &request, reply, &cause) < 0) {
            /* A kept connection may have been cut meanwhile. Reading and deleting are safe to repeat. */
            if (cause.code == CORDON_E_LOST && !call->body && !attempt && clock_us() < deadline)
                continue;
            return cordon_fail(error, cause.code, 0, "%s", cause.message);
        }
        /* A sandbox may outlive the token that made it. */
        if (reply->status == UNAUTHORIZED && !has_fresh_credentials) {
            has_fresh_credentials = true;
            if (credentials_load(cluster, error) < 0)
                return -1;
            continue;
        }
        int64_t pause_ms = pause_before_repeat(reply, attempt);
        if (pause_ms < 0 || deadline_after(pause_ms) > deadline)
            return 0;
        io_wait(-1, 0, deadline_after(pause_ms));
    }
}

cJSON *api_call(Cluster *cluster, Call *call, SandboxError *error)
{
    AUTO_REPLY HttpReply reply = {0};
    call->status = 0;
    /* A path is empty if its arena ran out of memory. */
    if (!*call->path) {
        fail_memory(error);
        return NULL;
    }
    if (send_call(cluster, call, &reply, error) < 0)
        return NULL;
    call->status = reply.status;
    note_clock(cluster, &reply);
    if (reply.status / 100 != 2) {
        api_fail(cluster, &reply, error);
        return NULL;
    }
    cJSON *answer = http_reply_json(&reply, error);
    if (!answer)
        cordon_fail_within(error, "the answer of %s", cluster->http.name);
    return answer;
}

cJSON *api_events(Cluster *cluster, const char *pod)
{
    AUTO_ARENA Arena arena = {0};
    const char *path = arena_format(&arena, "/api/v1/namespaces/%s/events?fieldSelector=involvedObject.name%%3D%s",
                                    cluster->namespace, pod);
    return api_call(cluster, &(Call){"GET", path}, &(SandboxError){0});
}

HttpClient api_side_client(const Cluster *cluster)
{
    HttpClient client = cluster->http;
    client.lock = HTTP_CLIENT.lock;
    client.idle = NULL;
    return client;
}
