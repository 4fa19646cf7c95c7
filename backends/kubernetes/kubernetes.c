/* The plugin: its options, what it promises, and the opening and closing of a sandbox. */
#include "base/error.h"
#include "base/schema.h"
#include "base/thread.h"
#include "common/image-variables.h"
#include "kubernetes/pod.h"

#include <sys/param.h>

#define GUARANTEES                                                                                                     \
    (STREAM_GUARANTEES | CORDON_ENFORCES_FILES | CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_MEMORY |                    \
     CORDON_ENFORCES_PIDS | CORDON_ENFORCES_CPUS | CORDON_ENFORCES_DISK | CORDON_ENFORCES_IMAGE)

#define DEFAULT_MEMORY (UINT64_C(2) << 30)

enum { MOST_READY = 1024 };

typedef struct Kubernetes {
    SandboxBackend backend;
    Site site;
    Pod pod;
    bool took_ready_pod;
    pthread_t housekeeper; /* fills the stock and sweeps, beside the first command */
    bool has_housekeeper;
} Kubernetes;

static const Key patch_keys[] = {{"metadata", KEY_ANY}, {"spec", KEY_ANY}, {0}};

static const Key keys[] = {{"kubeconfig", KEY_PATH},
                           {"context", KEY_TEXT},
                           {"namespace", KEY_TEXT},
                           {"image", KEY_TEXT},
                           {"runtime_class", KEY_TEXT},
                           {"pod", KEY_OBJECT, .keys = patch_keys},
                           {"ready", KEY_COUNT},
                           {"timeout", KEY_DURATION},
                           {"schedule_timeout", KEY_DURATION},
                           {0}};

static int site_open(Site *site, const SandboxSetup *setup, SandboxError *error)
{
    site->setup = setup;
    site->options = schema_options(keys, setup->options, "backends.kubernetes", setup->options_directory, error);
    if (!site->options)
        return -1;
    if (schema_amount(KEY_COUNT, json_member(site->options, "ready")) > MOST_READY)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "backends.kubernetes.ready can be at most %d", MOST_READY);
    const cJSON *patch = json_member(site->options, "pod");
    const cJSON *part;
    cJSON_ArrayForEach(part, patch)
        if (!cJSON_IsObject(part))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "backends.kubernetes.pod.%s must be an object", part->string);
    return cluster_locate(&site->cluster, site->options, error);
}

static void site_close(Site *site)
{
    cluster_close(&site->cluster);
    cJSON_Delete(site->options);
}

static size_t ready_count(const Site *site)
{
    int64_t count = schema_amount(KEY_COUNT, json_member(site->options, "ready"));
    return (size_t)MAX(count, 0);
}

static bool is_closed(const SandboxSpec *spec)
{
    return spec->network != CORDON_NETWORK_ALL;
}

/* The core's defaults follow from this machine's memory, which says nothing of a node's, or of a quota. */
static void lower_default_limits(SandboxSpec *spec)
{
    if (!(spec->asked & CORDON_ENFORCES_MEMORY) && spec->memory > DEFAULT_MEMORY) {
        if (!(spec->asked & CORDON_ENFORCES_DISK) && spec->disk == spec->memory)
            spec->disk = DEFAULT_MEMORY;
        spec->memory = DEFAULT_MEMORY;
    }
}

/* The cluster is not asked: that may run a credential plugin, which may open a browser. */
static int probe(SandboxSetup *setup, SandboxError *error)
{
    AUTO(site_close) Site site = {0};
    if (site_open(&site, setup, error) < 0)
        return -1;
    lower_default_limits(setup->spec);
    setup->facts->guarantees = GUARANTEES;
    setup->facts->abilities = STREAM_ABILITIES;
    if (setup->survey && !proof_is_recent(&site))
        setup->facts->guarantees &= ~CORDON_ENFORCES_NETWORK;
    if (text_at(site.options, "runtime_class"))
        setup->facts->guarantees &= ~CORDON_ENFORCES_PIDS;
    if (describe_is_nested(&site))
        setup->facts->guarantees &= ~CORDON_ENFORCES_DISK;
    return 0;
}

static const cJSON *sandbox_container(const cJSON *object)
{
    return patch_find(json_at(object, "spec.containers"), "name", "sandbox");
}

/* The container's setting, or else the pod's; CORDON_NO_ID if it is left to the image. */
static uint32_t id_of(const cJSON *object, const char *field)
{
    const cJSON *id = json_member(json_member(sandbox_container(object), "securityContext"), field);
    if (!id)
        id = json_member(json_at(object, "spec.securityContext"), field);
    if (!cJSON_IsNumber(id))
        return CORDON_NO_ID;
    return (uint32_t)id->valueint;
}

static bool shows_the_node(const cJSON *object)
{
    const cJSON *volumes = json_at(object, "spec.volumes");
    const cJSON *volume;
    cJSON_ArrayForEach(volume, volumes)
        if (json_member(volume, "hostPath"))
            return true;
    return cJSON_IsTrue(json_at(sandbox_container(object), "securityContext.privileged"));
}

/* Only the volume `files` has the size that the limit names. The kubelet lets no pod write to these kinds. */
static bool can_write_elsewhere(const cJSON *object)
{
    static const char *const read_only[] = {"configMap", "secret", "projected", "downwardAPI", "image", NULL};
    const cJSON *mounts = json_member(sandbox_container(object), "volumeMounts");
    const cJSON *mount;
    cJSON_ArrayForEach(mount, mounts) {
        const char *name = text_or(text_at(mount, "name"), "");
        const cJSON *volume = patch_find(json_at(object, "spec.volumes"), "name", name);
        bool is_writable = !cJSON_IsTrue(json_member(mount, "readOnly"));
        EACH_STRING(kind, read_only)
            if (json_member(volume, *kind))
                is_writable = false;
        if (is_writable && !text_equal(name, "files"))
            return true;
    }
    return !cJSON_IsTrue(json_at(sandbox_container(object), "securityContext.readOnlyRootFilesystem"));
}

/* The patch, or the cluster's admission, may have changed the pod. */
static void drop_what_is_lost(const cJSON *object, SandboxFacts *facts)
{
    if (shows_the_node(object))
        facts->guarantees &= ~(CORDON_ENFORCES_FILES | CORDON_ENFORCES_DISK);
    if (cJSON_IsTrue(json_at(object, "spec.hostNetwork")))
        facts->guarantees &= ~CORDON_ENFORCES_NETWORK;
    if (can_write_elsewhere(object))
        facts->guarantees &= ~CORDON_ENFORCES_DISK;
    if (!describe_is_own_id(id_of(object, "runAsUser")) || text_at(object, "spec.runtimeClassName"))
        facts->guarantees &= ~CORDON_ENFORCES_PIDS;
}

/* The image's and the patch's. The others tell of the cluster, which a sandbox has no business with. */
static const char *const *choose_variables(Pod *pod)
{
    Strings kept = {0};
    EACH_STRING(entry, pod->variables.items)
        if (!text_after(*entry, "KUBERNETES_PORT") && !text_after(*entry, "KUBERNETES_SERVICE_") &&
            !text_after(*entry, "HOSTNAME="))
            strings_add(&pod->arena, &kept, *entry);
    return variables_of_image(&pod->arena, kept.items);
}

static int start_guest(Pod *pod, const SandboxSetup *setup, SandboxError *error)
{
    SandboxFacts *facts = setup->facts;
    StreamPlan plan = {.uid = id_of(pod->object, "runAsUser"), .gid = id_of(pod->object, "runAsGroup")};
    if (plan.uid == CORDON_NO_ID)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "backends.kubernetes.pod leaves the pod with no runAsUser");
    if (plan.gid == CORDON_NO_ID)
        plan.gid = 0;
    drop_what_is_lost(pod->object, facts);
    if (is_closed(setup->spec) && !describe_is_nested(pod->site))
        plan.flags |= STREAM_CLOSE_NETWORK;
    if (setup->spec->pids && (facts->guarantees & CORDON_ENFORCES_PIDS))
        plan.processes = setup->spec->pids + LINK_PROCESSES;
    stream_plan_etc(&pod->arena, &plan, setup);
    facts->etc = "/etc";
    facts->env = choose_variables(pod);
    if (arena_check(&pod->arena, error) < 0)
        return -1;
    return stream_start(pod->stream, setup, &plan, error);
}

static int obtain_pod(Kubernetes *self, SandboxError *error)
{
    Pod *pod = &self->pod;
    bool is_online = !is_closed(self->site.setup->spec);
    self->took_ready_pod = ready_count(&self->site) && stock_take(pod);
    if (self->took_ready_pod && pod_connect(pod, is_online, error) == 0)
        return 0;
    /* A ready pod may have been lost meanwhile. Nothing has run in it, so a new one can stand in. */
    pod_close(pod);
    if (pod_create(pod, FOR_SANDBOX, error) < 0)
        return -1;
    return pod_connect(pod, is_online, error);
}

static void *keep_house(void *context)
{
    Kubernetes *self = context;
    Site *site = &self->site;
    if (ready_count(site))
        stock_fill(site, ready_count(site), self->took_ready_pod);
    stock_sweep(&site->cluster);
    return NULL;
}

static int execute(SandboxBackend *backend, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    Pod *pod = &((Kubernetes *)backend)->pod;
    if (stream_execute(pod->stream, request, result, error) == 0)
        return 0;
    /* On cgroup v2 a node kills the whole container, guest and all. That is the outcome of one command. */
    if (error->code != CORDON_E_LOST || !__atomic_exchange_n(&pod->ran_out_of_memory, false, __ATOMIC_RELAXED))
        return -1;
    result->outcome = CORDON_OUT_OF_MEMORY;
    return 0;
}

static void dispose(SandboxBackend *backend)
{
    Kubernetes *self = (Kubernetes *)backend;
    pod_close(&self->pod);
    if (self->has_housekeeper)
        pthread_join(self->housekeeper, NULL);
    site_close(&self->site);
    free(self);
}

static int open_sandbox(Kubernetes *self, SandboxSetup *setup, SandboxError *error)
{
    if (site_open(&self->site, setup, error) < 0)
        return -1;
    if (is_closed(setup->spec) && proof_require(&self->site, error) < 0)
        return -1;
    if (!is_closed(setup->spec) && !proof_is_recent(&self->site))
        setup->facts->guarantees &= ~CORDON_ENFORCES_NETWORK;
    if (obtain_pod(self, error) < 0)
        return -1;
    return start_guest(&self->pod, setup, error);
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    Kubernetes *self = calloc(1, sizeof *self);
    if (!self)
        return fail_memory(error);
    self->backend = (SandboxBackend){execute, dispose};
    self->pod.site = &self->site;
    if (open_sandbox(self, setup, error) < 0) {
        dispose(&self->backend);
        return -1;
    }
    self->has_housekeeper = thread_start(&self->housekeeper, keep_house, self) == 0;
    *backend = &self->backend;
    return 0;
}

static int control(SandboxBackend *backend, const char *operation, const char *arguments, char **reply,
                   SandboxError *error)
{
    (void)arguments;
    return stream_control(((Kubernetes *)backend)->pod.stream, operation, reply, error);
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {.size = sizeof plugin,
                                         .kind = CORDON_BACKEND,
                                         .name = "kubernetes",
                                         .summary = "a pod on a Kubernetes cluster",
                                         .probe = probe,
                                         .create = create,
                                         .control = control};
    return &plugin;
}
