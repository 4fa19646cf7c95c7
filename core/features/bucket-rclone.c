/* Running rclone on the host. All of its settings are variables, so no key is in a file or on a command line. */
#include "base/capture.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "features/bucket.h"
#include "sandbox/result.h"

#include <cordon/plugin.h>
#include <sys/param.h>

enum { KEPT_LOG = 8 << 10 };

extern char **environ;

static const char *from_caller(const char *name)
{
    return environment_find((const char *const *)environ, name);
}

const char *rclone_endpoint(const cJSON *entry)
{
    const char *endpoint = json_text(entry, "endpoint");
    if (!endpoint)
        endpoint = from_caller("AWS_ENDPOINT_URL_S3");
    if (!endpoint)
        endpoint = from_caller("AWS_ENDPOINT_URL");
    return endpoint;
}

static void add_if_set(Arena *arena, Strings *env, const char *name, const char *value)
{
    if (value)
        environment_add(arena, env, name, value);
}

static const char *const *make_environment(Arena *arena, const cJSON *entry)
{
    static const char *const fixed[] = {"PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
                                        "RCLONE_CONFIG=/dev/null",
                                        "RCLONE_S3_NO_CHECK_BUCKET=true", /* or a misspelt bucket would be made */
                                        "RCLONE_RETRIES=1",
                                        "RCLONE_LOW_LEVEL_RETRIES=3",
                                        "RCLONE_CONTIMEOUT=10s",
                                        "RCLONE_TIMEOUT=1m",
                                        "RCLONE_TRANSFERS=16",
                                        "AWS_EC2_METADATA_DISABLED=true", /* unless the caller's says otherwise */
                                        NULL};
    static const char *const passed[] = {"AWS_",         "HOME=",        "SSL_CERT_", "http_proxy=", "HTTP_PROXY=",
                                         "https_proxy=", "HTTPS_PROXY=", "no_proxy=", "NO_PROXY=",   NULL};
    Strings env = {0};
    strings_extend(arena, &env, fixed);
    EACH_STRING(variable, (const char *const *)environ)
        EACH_STRING(start, passed)
            if (text_after(*variable, *start))
                strings_add(arena, &env, arena_text(arena, *variable));

    const char *endpoint = rclone_endpoint(entry);
    const char *region = json_text(entry, "region");
    if (!region)
        region = from_caller("AWS_REGION");
    if (!region)
        region = from_caller("AWS_DEFAULT_REGION");
    const char *key = json_text(entry, "access_key_id");
    environment_add(arena, &env, "RCLONE_S3_PROVIDER", endpoint ? "Other" : "AWS");
    environment_add(arena, &env, "RCLONE_S3_ENV_AUTH", key ? "false" : "true");
    add_if_set(arena, &env, "RCLONE_S3_ENDPOINT", endpoint);
    add_if_set(arena, &env, "RCLONE_S3_REGION", region);
    add_if_set(arena, &env, "RCLONE_S3_ACCESS_KEY_ID", key);
    add_if_set(arena, &env, "RCLONE_S3_SECRET_ACCESS_KEY", json_text(entry, "secret_access_key"));
    add_if_set(arena, &env, "RCLONE_S3_SESSION_TOKEN", json_text(entry, "session_token"));
    return environment_merge(arena, env.items, NULL).items;
}

int rclone_find(Sandbox *sandbox, Bucket *bucket, SandboxError *error)
{
    Arena *arena = &sandbox->spec.arena;
    const char *found = path_find_program(arena, "rclone");
    const char *real = found ? path_real(arena, found) : NULL;
    if (!real)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "it takes rclone, which is not on PATH; install it");
    const char *folder = path_real(arena, path_parent(arena, found));
    if (grants_writable(&sandbox->spec, real) || (folder && grants_writable(&sandbox->spec, folder)))
        return cordon_fail(error, CORDON_E_DENIED, 0,
                           "sandboxed code can change '%s', which would get the keys; put another rclone first on PATH",
                           found);
    bucket->rclone = real;
    bucket->env = make_environment(arena, bucket->entry);
    return arena_check(arena, error);
}

const char *rclone_remote(Arena *arena, const Bucket *bucket)
{
    /* The slash keeps rclone from taking a prefix for the object of that name, and then showing what lies beside it. */
    return arena_format(arena, ":s3:%s/", text_after(bucket->url, "s3://"));
}

static int discard(void *context, const void *data, size_t size)
{
    (void)context, (void)data, (void)size;
    return 0;
}

int rclone_spawn(const Bucket *bucket, const char *const *argv, int input_fd, SandboxSink log, SandboxError *error)
{
    AUTO(request_scope) SandboxRequest *request = cordon_request_new();
    if (!request)
        return fail_memory(error);
    request->argv = argv;
    request->env = bucket->env;
    request->directory = bucket->directory;
    request->input_fd = input_fd;
    request->out = (SandboxSink){discard, NULL, -1};
    request->err = log;
    request->timeout_ms = request->cpu_time_ms = request->output_limit = 0;
    AUTO(result_scope) SandboxResult *result = result_new(request, error);
    if (!result || cordon_spawn(NULL, request, result, error) < 0)
        return -1;
    if (result->outcome != CORDON_EXITED)
        return cordon_fail(error, CORDON_E_IO, 0, "rclone was ended by signal %d", result->signal);
    return result->exit_code;
}

/* Fails with the last line of rclone's log. */
static int fail_with_log(const char *log, SandboxError *error)
{
    const char *end = log + strlen(log);
    while (end > log && end[-1] == '\n')
        end--;
    const char *line = end;
    while (line > log && line[-1] != '\n')
        line--;
    /* It follows the time and the level. */
    const char *message = strstr(line, ": ");
    if (message && message < end)
        line = message + 2;
    if (line >= end)
        return cordon_fail(error, CORDON_E_IO, 0, "rclone ended");
    return cordon_fail(error, CORDON_E_IO, 0, "rclone: %.*s", (int)MIN(end - line, 500), line);
}

static int run_with_log(const Bucket *bucket, const char *const *argv, Buffer *kept, SandboxError *error)
{
    Capture log = {.limit = KEPT_LOG};
    int status = rclone_spawn(bucket, argv, -1, (SandboxSink){capture_write, &log, -1}, error);
    capture_finish(&log);
    *kept = log.kept;
    if (status > 0)
        return fail_with_log(buffer_text(kept), error);
    return status;
}

int rclone_run(const Bucket *bucket, const char *const *argv, SandboxError *error)
{
    AUTO_BUFFER Buffer log = {0};
    return run_with_log(bucket, argv, &log, error);
}

int rclone_check(Arena *arena, const Bucket *bucket, const char **date, SandboxError *error)
{
    static const char label[] = "\nDate: ";
    /* A prefix that is most likely empty, since the bucket's own listing may be long. */
    const char *remote = arena_format(arena, "%s.cordon-check/", rclone_remote(arena, bucket));
    const char *argv[] = {bucket->rclone, "lsd", "--dump=headers", remote, NULL};
    AUTO_BUFFER Buffer log = {0};
    if (run_with_log(bucket, argv, &log, error) < 0)
        return -1;
    const char *found = strstr(buffer_text(&log), label);
    *date = NULL;
    if (found)
        *date = arena_bytes(arena, found + strlen(label), strcspn(found + strlen(label), "\r\n"));
    return 0;
}
