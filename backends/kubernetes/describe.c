/* The pod that a sandbox asks for. */
#include "base/error.h"
#include "base/json-message.h"
#include "base/system.h"
#include "kubernetes/pod.h"
#include "kubernetes/scripts.h"

#include <inttypes.h>
#include <sys/param.h>

#define DEFAULT_IMAGE "docker.io/library/debian:stable-slim"

/* A limit on processes counts all that a user id has on a node, so each pod gets its own. These fit in a tar header. */
enum { FIRST_ID = 1000000, ID_COUNT = 1000000 };
/* Limits are ceilings, and most sandboxes idle far below them. Were they requests too, few would fit on a node. */
enum { MEMORY_REQUEST = 64 << 20, MILLICPU_REQUEST = 10 };
enum { LINK_MEMORY = 64 << 20, LINK_MEMORY_REQUEST = 8 << 20, LINK_MILLICPUS = 500 };

static const char fixed_parts[] =
    "{\"apiVersion\": \"v1\", \"kind\": \"Pod\", \"spec\": {"
    "\"hostname\": \"cordon\", \"restartPolicy\": \"Never\", \"terminationGracePeriodSeconds\": 1,"
    "\"automountServiceAccountToken\": false, \"enableServiceLinks\": false,"
    "\"nodeSelector\": {\"kubernetes.io/os\": \"linux\"},"
    "\"securityContext\": {\"runAsNonRoot\": true, \"seccompProfile\": {\"type\": \"RuntimeDefault\"}},"
    "\"topologySpreadConstraints\": [{\"maxSkew\": 1, \"topologyKey\": \"kubernetes.io/hostname\","
    "  \"whenUnsatisfiable\": \"ScheduleAnyway\","
    "  \"labelSelector\": {\"matchLabels\": {\"app.kubernetes.io/managed-by\": \"cordon\"}}}]}}";

static const char container_security[] =
    "{\"allowPrivilegeEscalation\": false, \"readOnlyRootFilesystem\": true, \"capabilities\": {\"drop\": [\"ALL\"]}}";

bool describe_is_own_id(uint32_t id)
{
    return id >= FIRST_ID && id < FIRST_ID + ID_COUNT;
}

const char *describe_image(const Site *site)
{
    return text_or(site->setup->spec->image, text_or(text_at(site->options, "image"), DEFAULT_IMAGE));
}

/* gVisor has no standard name, and a namespace's role cannot read a RuntimeClass. */
bool describe_is_nested(const Site *site)
{
    const char *name = text_or(text_at(site->options, "runtime_class"), "");
    return strstr(name, "gvisor") || strstr(name, "runsc");
}

/* The writable directories, in pairs: the name in the volume `files`, and the path for commands. */
static Strings list_directories(Arena *arena, const Site *site)
{
    const SandboxFacts *facts = site->setup->facts;
    Strings pairs = {0};
    strings_extend(arena, &pairs, (const char *const[]){"workspace", facts->workspace, "home", facts->home, NULL});
    strings_extend(arena, &pairs, (const char *const[]){"tmp", "/tmp", "var", "/var/tmp", "shm", "/dev/shm", NULL});
    return pairs;
}

Strings describe_exec(Arena *arena, const Site *site, bool is_online, const char **container)
{
    Strings argv = {0};
    if (!describe_is_nested(site)) {
        *container = "link";
        strings_extend(arena, &argv, (const char *const[]){"/bin/sh", "-c", join_script, NULL});
        return argv;
    }
    *container = "sandbox";
    strings_extend(arena, &argv, (const char *const[]){"/bin/sh", "-c", nest_script, FILES "/cordon-guest", NULL});
    strings_extend(arena, &argv, (const char *const[]){is_online ? "open" : "closed", FILES "/etc", "/etc", NULL});
    Strings pairs = list_directories(arena, site);
    for (size_t i = 0; i + 1 < pairs.count; i += 2) {
        strings_add(arena, &argv, arena_format(arena, FILES "/%s", pairs.items[i]));
        strings_add(arena, &argv, pairs.items[i + 1]);
    }
    return argv;
}

static const char *seconds_to_wait(Arena *arena, Purpose purpose)
{
    return arena_format(arena, "%d", purpose == FOR_READY ? READY_SECONDS : CONNECT_SECONDS);
}

static void put_texts(JsonWriter *json, const char *name, const char *const *texts)
{
    json_begin(json, name, '[');
    EACH_STRING(text, texts)
        json_put_text(json, NULL, *text);
    json_end(json, ']');
}

/* Zero is left out. */
static void put_amounts(JsonWriter *json, Arena *arena, const char *name, uint64_t memory, uint64_t millicpus)
{
    json_begin(json, name, '{');
    if (memory)
        json_put_text(json, "memory", arena_format(arena, "%" PRIu64, memory));
    if (millicpus)
        json_put_text(json, "cpu", arena_format(arena, "%" PRIu64 "m", millicpus));
    json_end(json, '}');
}

static uint64_t request_within(uint64_t usual, uint64_t limit)
{
    if (!limit)
        return usual;
    return MIN(usual, limit);
}

static void put_mount(JsonWriter *json, const char *volume, const char *part, const char *path, bool is_read_only)
{
    json_begin(json, NULL, '{');
    json_put_text(json, "name", volume);
    if (part)
        json_put_text(json, "subPath", part);
    json_put_text(json, "mountPath", path);
    json_put_bool(json, "readOnly", is_read_only);
    json_end(json, '}');
}

/* The files of /etc that need a mount of their own, relative to it. */
static Strings list_etc(Arena *arena, const Site *site)
{
    StreamPlan plan = {0};
    stream_plan_etc(arena, &plan, site->setup);
    Strings names = {0};
    for (size_t i = 0; i < plan.files.count; i++) {
        const char *name = text_after(plan.files.items[i].path, "/etc/");
        if (name && !text_after(name, OWN_ETC "/") && !strings_contain(names.items, name))
            strings_add(arena, &names, name);
    }
    return names;
}

static void begin_container(JsonWriter *json, const Site *site, const char *name, const char *script,
                            const char *argument)
{
    json_begin(json, NULL, '{');
    json_put_text(json, "name", name);
    json_put_text(json, "image", describe_image(site));
    put_texts(json, "command", (const char *const[]){"/bin/sh", "-c", script, argument, NULL});
    json_put_text(json, "workingDir", "/");
    json_put_text(json, "terminationMessagePolicy", "FallbackToLogsOnError");
    json_put_raw(json, "securityContext", container_security);
}

static void put_link(JsonWriter *json, Arena *arena, const Site *site, Purpose purpose, const Strings *etc)
{
    begin_container(json, site, "link", link_script, seconds_to_wait(arena, purpose));
    Strings prepare = {0};
    strings_extend(arena, &prepare, (const char *const[]){"/bin/sh", "-c", prepare_script, "sh", NULL});
    strings_extend(arena, &prepare, etc->items);
    json_begin(json, "lifecycle", '{');
    json_begin(json, "postStart", '{');
    json_begin(json, "exec", '{');
    put_texts(json, "command", prepare.items);
    json_end(json, '}');
    json_end(json, '}');
    json_end(json, '}');

    /* A quota on processor limits wants one for each container. */
    json_begin(json, "resources", '{');
    put_amounts(json, arena, "requests", LINK_MEMORY_REQUEST, 1);
    put_amounts(json, arena, "limits", LINK_MEMORY, site->setup->spec->millicpus ? LINK_MILLICPUS : 0);
    json_end(json, '}');

    json_begin(json, "volumeMounts", '[');
    put_mount(json, "link", NULL, LINK, false);
    put_mount(json, "files", NULL, FILES, false);
    json_end(json, ']');
    json_end(json, '}');
}

static void put_requests(JsonWriter *json, Arena *arena, const SandboxSpec *spec)
{
    json_begin(json, "resources", '{');
    put_amounts(json, arena, "requests", request_within(MEMORY_REQUEST, spec->memory),
                request_within(MILLICPU_REQUEST, spec->millicpus));
    json_end(json, '}');
}

/* The mounts only make places for the guest's own. A subPath is made on the node, where gVisor's volume may not be. */
static void put_nested_sandbox(JsonWriter *json, Arena *arena, const Site *site, Purpose purpose)
{
    begin_container(json, site, "sandbox", holder_script, seconds_to_wait(arena, purpose));
    put_requests(json, arena, site->setup->spec);
    json_begin(json, "volumeMounts", '[');
    put_mount(json, "files", NULL, FILES, false);
    Strings pairs = list_directories(arena, site);
    for (size_t i = 0; i + 1 < pairs.count; i += 2)
        put_mount(json, "link", NULL, pairs.items[i + 1], false);
    json_end(json, ']');
    json_end(json, '}');
}

static void put_sandbox(JsonWriter *json, Arena *arena, const Site *site, const Strings *etc)
{
    begin_container(json, site, "sandbox", sandbox_script, "/tmp/cordon-guest");
    json_put_text(json, "terminationMessagePath", LINK "/" LAST_WORDS);
    put_requests(json, arena, site->setup->spec);
    json_begin(json, "volumeMounts", '[');
    put_mount(json, "link", NULL, LINK, true);
    Strings pairs = list_directories(arena, site);
    for (size_t i = 0; i + 1 < pairs.count; i += 2)
        put_mount(json, "files", pairs.items[i], pairs.items[i + 1], false);
    put_mount(json, "files", "etc/" OWN_ETC, "/etc/" OWN_ETC, false);
    EACH_STRING(name, etc->items)
        put_mount(json, "files", arena_format(arena, "etc/%s", *name), arena_format(arena, "/etc/%s", *name), false);
    json_end(json, ']');
    json_end(json, '}');
}

static void put_volume(JsonWriter *json, Arena *arena, const char *name, uint64_t size)
{
    json_begin(json, NULL, '{');
    json_put_text(json, "name", name);
    json_begin(json, "emptyDir", '{');
    json_put_text(json, "medium", "Memory");
    if (size)
        json_put_text(json, "sizeLimit", arena_format(arena, "%" PRIu64, size));
    json_end(json, '}');
    json_end(json, '}');
}

static void put_ids(JsonWriter *json, uint32_t id)
{
    json_put_integer(json, "runAsUser", id);
    json_put_integer(json, "runAsGroup", id);
}

/* What the user's patch may change. */
static void put_defaults(JsonWriter *json, Arena *arena, const Site *site, Purpose purpose)
{
    Strings etc = list_etc(arena, site);
    json_begin(json, NULL, '{');
    json_begin(json, "spec", '{');
    if (text_at(site->options, "runtime_class"))
        json_put_text(json, "runtimeClassName", text_at(site->options, "runtime_class"));
    json_begin(json, "securityContext", '{');
    put_ids(json, FIRST_ID);
    /* As under the other backends, a server inside, or a wrapper's listener, can have port 80. */
    if (site->setup->spec->network != CORDON_NETWORK_ALL && !describe_is_nested(site))
        json_put_raw(json, "sysctls", "[{\"name\": \"net.ipv4.ip_unprivileged_port_start\", \"value\": \"0\"}]");
    json_end(json, '}');
    json_begin(json, "containers", '[');
    if (describe_is_nested(site)) {
        put_nested_sandbox(json, arena, site, purpose);
    } else {
        put_link(json, arena, site, purpose, &etc);
        put_sandbox(json, arena, site, &etc);
    }
    json_end(json, ']');
    json_begin(json, "volumes", '[');
    put_volume(json, arena, "link", 0);
    put_volume(json, arena, "files", 0);
    json_end(json, ']');
    json_end(json, '}');
    json_end(json, '}');
}

static const char *network_label(const Site *site, Purpose purpose)
{
    if (purpose == FOR_PROBE)
        return "probe";
    return site->setup->spec->network == CORDON_NETWORK_ALL ? "open" : "closed";
}

/* What the policy asks for, which goes over the patch. */
static void put_policy(JsonWriter *json, Arena *arena, const Site *site, Purpose purpose)
{
    const SandboxSpec *spec = site->setup->spec;
    json_begin(json, NULL, '{');
    json_begin(json, "metadata", '{');
    json_begin(json, "labels", '{');
    json_put_text(json, "app.kubernetes.io/managed-by", "cordon");
    json_put_text(json, NETWORK_LABEL, network_label(site, purpose));
    json_end(json, '}');
    json_end(json, '}');
    json_begin(json, "spec", '{');
    json_begin(json, "containers", '[');
    json_begin(json, NULL, '{');
    json_put_text(json, "name", "sandbox");
    if (spec->image)
        json_put_text(json, "image", spec->image);
    json_begin(json, "resources", '{');
    put_amounts(json, arena, "limits", spec->memory, spec->millicpus);
    json_end(json, '}');
    json_end(json, '}');
    json_end(json, ']');
    json_begin(json, "volumes", '[');
    put_volume(json, arena, "files", spec->disk);
    json_end(json, ']');
    json_end(json, '}');
    json_end(json, '}');
}

/* Applies what the writer holds, and empties it. */
static int apply_written(cJSON *pod, JsonWriter *json, SandboxError *error)
{
    AUTO_FREE char *text = json_finish(json);
    if (!text)
        return fail_memory(error);
    AUTO_JSON cJSON *patch = message_parse(text, strlen(text), error);
    if (!patch)
        return -1;
    if (!patch_apply(pod, patch))
        return fail_memory(error);
    return 0;
}

cJSON *describe_pod(const Site *site, Purpose purpose, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_JSON cJSON *pod = message_parse(fixed_parts, strlen(fixed_parts), error);
    if (!pod)
        return NULL;
    JsonWriter defaults = {0};
    put_defaults(&defaults, &arena, site, purpose);
    if (apply_written(pod, &defaults, error) < 0)
        return NULL;
    if (!patch_apply(pod, json_member(site->options, "pod"))) {
        fail_memory(error);
        return NULL;
    }
    JsonWriter policy = {0};
    put_policy(&policy, &arena, site, purpose);
    if (apply_written(pod, &policy, error) < 0 || arena_check(&arena, error) < 0)
        return NULL;
    return TAKE(pod);
}

char *describe_one(const cJSON *description, const char *name, SandboxError *error)
{
    uint32_t random;
    if (system_random(&random, sizeof random) < 0) {
        cordon_fail(error, CORDON_E_SETUP, errno, "pick the pod's user");
        return NULL;
    }
    AUTO_JSON cJSON *pod = cJSON_Duplicate(description, true);
    cJSON *metadata = json_member(pod, "metadata");
    cJSON_DeleteItemFromObjectCaseSensitive(metadata, "name");
    EACH_STRING(field, ((const char *const[]){"runAsUser", "runAsGroup", NULL})) {
        cJSON *id = json_member(json_at(pod, "spec.securityContext"), *field);
        if (cJSON_IsNumber(id) && id->valueint == FIRST_ID)
            cJSON_SetNumberHelper(id, FIRST_ID + random % ID_COUNT);
    }
    char *body = NULL;
    if (cJSON_AddStringToObject(metadata, "name", name))
        body = cJSON_PrintUnformatted(pod);
    if (!body)
        fail_memory(error);
    return body;
}
