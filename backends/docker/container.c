/* The container's settings, and its life. */
#include "base/ascii.h"
#include "base/error.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "docker/docker.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/resource.h>

enum {
    PERIOD_US = 100000,
    PAGE = 4096,
    LEAST_INODES = 16384,
    MOST_PIDS = 4194304,
    MOST_FILES = 1 << 20,
    EVENT_MS = 500
};

/* A private directory, and its share of a disk limit. */
typedef struct Private {
    const char *path;
    uint64_t weight, size;
    bool shared; /* open to all users, as /tmp is */
} Private;

typedef LIST(Private) Privates;

void blueprint_add_object(Arena *arena, Strings *list, JsonWriter *json)
{
    AUTO_FREE char *text = json_finish(json);
    if (text)
        strings_add(arena, list, arena_text(arena, text));
    else
        arena->failed = true;
}

void blueprint_add_mount(Arena *arena, Blueprint *blueprint, const char *source, const char *target, bool writable)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "Type", source ? "bind" : "volume");
    if (source)
        json_put_text(&json, "Source", arena_format(arena, "%s%s", blueprint->host_root, source));
    json_put_text(&json, "Target", target);
    json_put_bool(&json, "ReadOnly", !writable);
    json_end(&json, '}');
    blueprint_add_object(arena, &blueprint->mounts, &json);
    strings_add(arena, &blueprint->bound, target);
}

static void add_private(Arena *arena, Privates *privates, const Blueprint *blueprint, Private wanted)
{
    for (size_t i = 0; i < privates->count; i++)
        if (text_equal(privates->items[i].path, wanted.path))
            return;
    if (!strings_contain(blueprint->bound.items, wanted.path))
        LIST_ADD(arena, privates, wanted);
}

/* An engine cannot put several directories on one tmpfs. Their files count as memory, so a memory limit that is no
 * higher bounds their sum; otherwise each gets a share. A volume that the image declares would be on the engine's disk,
 * and unbounded, so it becomes one of them. */
static Privates plan_privates(Container *container, const Blueprint *blueprint)
{
    Arena *arena = &container->arena;
    const SandboxSpec *spec = container->setup->spec;
    SandboxFacts *facts = container->setup->facts;
    const Private usual[] = {{"/dev/shm", 1},
                             {facts->workspace, 8},
                             {facts->home, 3},
                             {"/tmp", 3, .shared = true},
                             {"/var/tmp", 1, .shared = true}};
    Privates privates = {0};
    for (size_t i = 0; i < COUNT(usual); i++)
        add_private(arena, &privates, blueprint, usual[i]);
    /* Podman would put a tmpfs of any size there. */
    if (container->engine->podman)
        add_private(arena, &privates, blueprint, (Private){"/run", 0});
    const cJSON *volumes = json_member(json_member(container->image, "Config"), "Volumes");
    const cJSON *volume;
    cJSON_ArrayForEach(volume, volumes)
        if (volume->string)
            add_private(arena, &privates, blueprint, (Private){path_join(arena, "/", volume->string), 1});
    uint64_t total = 0;
    for (size_t i = 0; i < privates.count; i++)
        total += privates.items[i].weight;
    bool bounded = (facts->guarantees & CORDON_ENFORCES_MEMORY) && spec->memory && spec->disk >= spec->memory;
    for (size_t i = 0; spec->disk && i < privates.count; i++) {
        uint64_t size = spec->disk;
        if (!bounded)
            size = spec->disk / total * privates.items[i].weight;
        privates.items[i].size = MAX(size / PAGE, 1) * PAGE;
    }
    /* Root owns /dev, which is one more tmpfs, and the API route's /etc is on the engine's disk. */
    if (spec->store || (blueprint->uid == 0 && (!bounded || blueprint->attached)))
        facts->guarantees &= ~CORDON_ENFORCES_DISK;
    return privates;
}

static void put_privates(JsonWriter *json, Container *container, const Blueprint *blueprint)
{
    Arena *arena = &container->arena;
    Privates privates = plan_privates(container, blueprint);
    json_begin(json, "Tmpfs", '{');
    for (size_t i = 0; i < privates.count; i++) {
        const Private *private = &privates.items[i];
        if (text_equal(private->path, "/dev/shm"))
            continue;
        const char *options = arena_format(arena, "rw,exec,nosuid,nodev,size=%" PRIu64, private->size);
        /* Podman takes no owner, and would copy the image's files in. */
        if (container->engine->podman)
            options = arena_format(arena, "%s,notmpcopyup,mode=1777", options);
        else
            options = arena_format(arena, "%s,nr_inodes=%" PRIu64 ",mode=%s,uid=%u,gid=%u", options,
                                   private->size ? private->size / PAGE + LEAST_INODES : 0,
                                   private->shared ? "1777" : "755", blueprint->uid, blueprint->gid);
        json_put_text(json, private->path, options);
    }
    json_end(json, '}');
    if (privates.count && text_equal(privates.items[0].path, "/dev/shm"))
        json_put_integer(json, "ShmSize", (int64_t)privates.items[0].size);
}

static void put_ulimit(JsonWriter *json, const char *name, int64_t value)
{
    json_begin(json, NULL, '{');
    json_put_text(json, "Name", name);
    json_put_integer(json, "Soft", value);
    json_put_integer(json, "Hard", value);
    json_end(json, '}');
}

static int64_t own_ulimit(int resource)
{
    struct rlimit limit = {MOST_FILES, MOST_FILES};
    getrlimit(resource, &limit);
    return (int64_t)MIN(limit.rlim_max, MOST_FILES);
}

/* Where swap cannot be limited, cgroup v1 can keep the container out of it. */
static bool stops_swapping(const Container *container)
{
    return !container->engine->limits.swap && !engine_has_cgroup_v2(container->engine);
}

static void put_limits(JsonWriter *json, const Container *container, const Blueprint *blueprint)
{
    const SandboxSpec *spec = container->setup->spec;
    uint64_t able = container->setup->facts->guarantees;
    if (spec->memory && (able & CORDON_ENFORCES_MEMORY)) {
        json_put_integer(json, "Memory", (int64_t)spec->memory);
        if (container->engine->limits.swap)
            json_put_integer(json, "MemorySwap", (int64_t)spec->memory);
        else if (stops_swapping(container))
            json_put_integer(json, "MemorySwappiness", 0);
    }
    if (spec->pids && (able & CORDON_ENFORCES_PIDS))
        json_put_integer(json, "PidsLimit", (int64_t)MIN(spec->pids + blueprint->own_processes, MOST_PIDS));
    /* Unlike NanoCpus, a quota may exceed the engine's processors. */
    if (spec->millicpus && (able & CORDON_ENFORCES_CPUS)) {
        json_put_integer(json, "CpuPeriod", PERIOD_US);
        json_put_integer(json, "CpuQuota", (int64_t)spec->millicpus * (PERIOD_US / 1000));
    }
    json_begin(json, "Ulimits", '[');
    put_ulimit(json, "core", 0);
    /* Podman asks for a million of each, and fails where it may not raise its own limits. */
    if (container->engine->podman) {
        put_ulimit(json, "nofile", own_ulimit(RLIMIT_NOFILE));
        put_ulimit(json, "nproc", own_ulimit(RLIMIT_NPROC));
    }
    json_end(json, ']');
}

static void put_list(JsonWriter *json, const char *name, const char *const *items,
                     void (*put)(JsonWriter *, const char *, const char *))
{
    json_begin(json, name, '[');
    EACH_STRING(item, items)
        put(json, NULL, *item);
    json_end(json, ']');
}

const char *container_network(const Container *container, const Blueprint *blueprint)
{
    const char *named = json_text(container->options, "network");
    if (container->setup->spec->network != CORDON_NETWORK_ALL)
        return "none";
    return named ? named : blueprint->open_network;
}

static void put_host_config(JsonWriter *json, Container *container, const Blueprint *blueprint)
{
    const char *runtime = json_text(container->options, "runtime");
    const char *cgroup = json_text(container->options, "cgroup");
    json_begin(json, "HostConfig", '{');
    json_put_text(json, "NetworkMode", container_network(container, blueprint));
    json_put_raw(json, "CapDrop", "[\"ALL\"]");
    json_put_raw(json, "CapAdd", blueprint->attached ? "[\"SETUID\", \"SETGID\"]" : "[]");
    /* Otherwise the guest sets it, before any command. */
    if (engine_takes_no_new_privileges(container->engine))
        json_put_raw(json, "SecurityOpt", "[\"no-new-privileges\"]");
    json_put_bool(json, "ReadonlyRootfs", !container->root_is_writable);
    json_put_text(json, "IpcMode", "private");
    json_put_text(json, "CgroupnsMode", "private");
    json_put_bool(json, "Init", false);
    json_put_bool(json, "AutoRemove", true);
    json_put_raw(json, "LogConfig", "{\"Type\":\"none\"}");
    /* As under the other backends, a server inside, or a wrapper's listener, can have port 80. */
    if (container->setup->spec->network != CORDON_NETWORK_ALL)
        json_put_raw(json, "Sysctls", "{\"net.ipv4.ip_unprivileged_port_start\":\"0\"}");
    if (runtime)
        json_put_text(json, "Runtime", runtime);
    if (cgroup)
        json_put_text(json, "CgroupParent", cgroup);
    put_list(json, "Mounts", blueprint->mounts.items, json_put_raw);
    put_list(json, "Devices", blueprint->devices.items, json_put_raw);
    put_privates(json, container, blueprint);
    put_limits(json, container, blueprint);
    json_end(json, '}');
}

static char *describe(Container *container, const Blueprint *blueprint)
{
    const char *network = container_network(container, blueprint);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "Image", json_text(container->image, "Id"));
    put_list(&json, "Entrypoint", blueprint->entrypoint, json_put_text);
    json_put_raw(&json, "Cmd", "[]");
    if (blueprint->attached)
        json_put_text(&json, "User", "0:0");
    else
        json_put_text(&json, "User", arena_format(&container->arena, "%u:%u", blueprint->uid, blueprint->gid));
    json_put_text(&json, "WorkingDir", "/");
    if (!text_equal(network, "host"))
        json_put_text(&json, "Hostname", "cordon");
    /* The runtime still makes a network with loopback alone, and the engine is spared setting up one of its own. */
    json_put_bool(&json, "NetworkDisabled", text_equal(network, "none"));
    json_put_raw(&json, "Healthcheck", "{\"Test\":[\"NONE\"]}");
    EACH_STRING(flag,
                ((const char *const[]){"OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr", NULL}))
        json_put_bool(&json, *flag, blueprint->attached);
    orphans_put_labels(&json);
    put_host_config(&json, container, blueprint);
    json_end(&json, '}');
    return json_finish(&json);
}

/* An engine drops a limit that its kernel cannot keep, and only warns. Warnings have no code, so their words are
 * read, and can only take a guarantee away. */
static void heed_warnings(const Container *container, const cJSON *answer)
{
    static const struct {
        const char *words;
        uint64_t bits;
    } subjects[] = {{"memory limit", CORDON_ENFORCES_MEMORY | CORDON_ENFORCES_DISK},
                    {"swappiness", CORDON_ENFORCES_MEMORY | CORDON_ENFORCES_DISK},
                    {"pids", CORDON_ENFORCES_PIDS},
                    {"cpu", CORDON_ENFORCES_CPUS}};
    const cJSON *warning, *warnings = json_member(answer, "Warnings");
    cJSON_ArrayForEach(warning, warnings) {
        /* "Memory limited without swap" is what was asked for. */
        if (!cJSON_IsString(warning) || (strstr(warning->valuestring, "swap limit") && stops_swapping(container)))
            continue;
        for (size_t i = 0; i < COUNT(subjects); i++)
            if (ascii_find(warning->valuestring, subjects[i].words))
                container->setup->facts->guarantees &= ~subjects[i].bits;
    }
}

int container_create(Container *container, const Blueprint *blueprint, SandboxError *error)
{
    uint64_t random;
    if (system_random(&random, sizeof random) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "name the container");
    container->root_is_writable = packages_can_install(container, blueprint);
    AUTO_FREE char *body = describe(container, blueprint);
    const char *name = arena_format(&container->arena, "cordon-%016" PRIx64, random);
    if (!body || container->arena.failed)
        return fail_memory(error);
    AUTO_JSON cJSON *answer = engine_ask(container->engine, "POST", body, error, "/containers/create?name=%s", name);
    if (!answer)
        return cordon_fail_within(error, "create the container");
    container->name = name;
    heed_warnings(container, answer);
    home_look(container);
    return 0;
}

int container_start(Container *container, SandboxError *error)
{
    if (engine_done(engine_ask(container->engine, "POST", NULL, error, "/containers/%s/start", container->name)) < 0)
        return cordon_fail_within(error, "start the container");
    container->started = true;
    return 0;
}

static int discard(void *context, const void *data, size_t size)
{
    (void)context, (void)data, (void)size;
    return 0;
}

SandboxRequest container_own_request(const char *const *argv)
{
    static const char *const env[] = {"PATH=/usr/bin:/bin", NULL};
    SandboxSink nowhere = {.write = discard, .fd = -1};
    return (SandboxRequest){.size = sizeof(SandboxRequest),
                            .argv = argv,
                            .env = env,
                            .directory = "/",
                            .input_fd = -1,
                            .control_fd = -1,
                            .out = nowhere,
                            .err = nowhere,
                            .timeout_ms = HTTP_DEFAULT_TIMEOUT_MS};
}

void container_remove(Engine *engine, const char *name)
{
    engine_done(engine_ask(engine, "DELETE", NULL, NULL, "/containers/%s?force=true&v=true&timeout=0", name));
}

/* Consumes the whole lines that have come, each of which is an event. */
static bool take_oom_event(HttpStream *stream)
{
    const Buffer *body = &stream->reply.body;
    const char *end;
    while ((end = strchr(buffer_text(body), '\n'))) {
        size_t size = (size_t)(end + 1 - body->data);
        AUTO_JSON cJSON *event = message_parse(body->data, size, NULL);
        if (text_equal(json_text(event, "Action"), "oom"))
            return true;
        http_stream_consume(stream, size);
    }
    return false;
}

bool container_ran_out_of_memory(Container *container)
{
    AUTO_ARENA Arena arena = {0};
    const char *filters = arena_format(&arena, "{\"container\":[\"%s\"],\"event\":[\"oom\",\"die\"]}", container->name);
    const char *path =
        arena_format(&arena, "%s/events?since=1&filters=%s", container->engine->version, http_escape(&arena, filters));
    AUTO_STREAM HttpStream stream = {0};
    if (__atomic_load_n(&container->survived_memory_limit, __ATOMIC_RELAXED) || arena.failed)
        return false;
    if (http_stream_open(&stream, &container->engine->http, &(HttpRequest){"GET", path}, NULL) < 0)
        return false;
    int64_t deadline = deadline_after(EVENT_MS);
    while (http_stream_wait(&stream, NULL, 0, deadline, NULL) == HTTP_DATA)
        if (take_oom_event(&stream))
            return true;
    return false;
}
