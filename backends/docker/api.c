/* The API route, which needs nothing of the engine but its API. The container's first process is a shell, which takes
 * the guest from the attachment and becomes it. The attachment is then the guest's stream. */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "docker/docker.h"
#include "stream/stream.h"

/* /etc is a volume, which starts as a copy of the image's, and which only root can change. */
static const char *const entrypoint[] = {"/bin/sh", "-c", STREAM_BOOTSTRAP, "/etc/.cordon-guest", NULL};

typedef struct Attached {
    Container container;
    Attachment attachment;
    Stream *stream;
    bool has_stalled;
} Attached;

static ssize_t send_some(void *context, const void *data, size_t size)
{
    return http_stream_send(&((Attached *)context)->attachment.stream, data, size);
}

static ssize_t receive_some(void *context, void *data, size_t size)
{
    return attachment_receive(&((Attached *)context)->attachment, data, size);
}

static void explain(void *context, SandboxError *error)
{
    Attached *attached = context;
    attached->has_stalled = error->os_error == ETIMEDOUT;
    AUTO_BUFFER Buffer words = {0};
    text_add_plain_line(&words, attached->attachment.errors, attached->attachment.errors_size);
    if (words.size)
        cordon_fail(error, CORDON_E_LOST, 0, "the sandbox on %s has ended: %s", attached->container.engine->http.name,
                    words.data);
}

static int connect_guest(Attached *attached, SandboxError *error)
{
    Container *container = &attached->container;
    const char *path =
        arena_format(&container->arena, "/containers/%s/attach?stream=1&stdin=1&stdout=1&stderr=1", container->name);
    if (attachment_open(&attached->attachment, container->engine, path, error) < 0)
        return -1;
    if (container_start(container, error) < 0)
        return cordon_fail_within(error, "on the API route, which needs /bin/sh in the image");
    StreamLink link = {.name = arena_format(&container->arena, "the container on %s", container->engine->http.name),
                       .fd = attached->attachment.fd,
                       .send = send_some,
                       .receive = receive_some,
                       .explain = explain,
                       .context = attached,
                       .timeout_ms = container->engine->http.timeout_ms};
    attached->stream = stream_connect(&link, error);
    if (attached->stream)
        return 0;
    /* To the caller, this code would mean that the other route should be tried. */
    if (error->code == CORDON_E_UNSUPPORTED)
        error->code = CORDON_E_UNAVAILABLE;
    return -1;
}

/* Podman mounts an /etc/hosts of its own, read-only. */
static void leave_hosts_out(StreamFiles *files)
{
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++)
        if (!text_equal(files->items[i].path, "/etc/hosts"))
            files->items[kept++] = files->items[i];
    files->count = kept;
}

static int open_attached(Container *container, SandboxError *error)
{
    Attached *attached = (Attached *)container;
    const SandboxSetup *setup = container->setup;
    uint32_t id = text_equal(setup->spec->user, "root") ? 0 : UNUSED_ID;
    Blueprint blueprint = {.entrypoint = entrypoint,
                           .uid = id,
                           .gid = id,
                           .attached = true,
                           .own_processes = STREAM_GUEST_THREADS,
                           .open_network = "bridge"};
    blueprint_add_mount(&container->arena, &blueprint, NULL, "/etc", true);
    if (container_create(container, &blueprint, error) < 0 || connect_guest(attached, error) < 0)
        return -1;
    StreamPlan plan = {.flags = STREAM_BECOME_USER, .uid = id, .gid = id};
    if (setup->spec->memory && !(setup->facts->guarantees & CORDON_ENFORCES_MEMORY)) {
        plan.flags |= STREAM_WATCH_MEMORY;
        setup->facts->guarantees |= CORDON_ENFORCES_MEMORY_WATCH;
    }
    stream_plan_etc(&container->arena, &plan, setup);
    if (container->engine->podman)
        leave_hosts_out(&plan.files);
    setup->facts->etc = "/etc";
    if (arena_check(&container->arena, error) < 0)
        return -1;
    return stream_start(attached->stream, setup, &plan, error);
}

static int execute(Container *container, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    if (stream_execute(((Attached *)container)->stream, request, result, error) < 0)
        return -1;
    bool has_hit_memory = result->outcome == CORDON_OUT_OF_MEMORY;
    for (size_t i = 0; i < result->denied_count; i++)
        if (text_equal(result->denied[i].target, "memory"))
            has_hit_memory = true;
    if (has_hit_memory)
        __atomic_store_n(&container->survived_memory_limit, true, __ATOMIC_RELAXED);
    return 0;
}

static int control(Container *container, const char *operation, char **reply, SandboxError *error)
{
    return stream_control(((Attached *)container)->stream, operation, reply, error);
}

static bool close_attached(Container *container)
{
    Attached *attached = (Attached *)container;
    bool is_empty = stream_close(attached->stream);
    attachment_close(&attached->attachment);
    /* An engine that has stalled would not remove it either, and does so by itself when it finds the stream closed. */
    return is_empty || attached->has_stalled;
}

const Route api_route = {.size = sizeof(Attached),
                         .guarantees = STREAM_GUARANTEES,
                         .abilities = STREAM_ABILITIES,
                         .open = open_attached,
                         .execute = execute,
                         .close = close_attached,
                         .control = control};
