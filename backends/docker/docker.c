/* The plugin: its options, the choice of a route, and what each can promise on a given engine. */
#include "docker/docker.h"
#include "base/error.h"
#include "base/path.h"
#include "base/schema.h"
#include "base/text.h"
#include "base/thread.h"
#include "common/image-variables.h"

#include <sys/utsname.h>

#define DEFAULT_IMAGE "docker.io/library/debian:stable-slim"
#define COMMON_GUARANTEES                                                                                              \
    (CORDON_ENFORCES_FILES | CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_DISK | CORDON_ENFORCES_USER |                   \
     CORDON_ENFORCES_IMAGE | CORDON_ENFORCES_TIMEOUT | CORDON_ENFORCES_MEMORY | CORDON_ENFORCES_PIDS |                 \
     CORDON_ENFORCES_CPUS)

#ifdef __linux__
#define BEST_ROUTE (&guest_route)
#else
#define BEST_ROUTE (&api_route)
#endif

static const Key keys[] = {{"host", KEY_TEXT},
                           {"context", KEY_TEXT},
                           {"tls", KEY_PATH},
                           {"image", KEY_TEXT},
                           {"pull", KEY_CHOICE, .choices = (const char *const[]){"never", "missing", "always", NULL}},
                           {"route", KEY_CHOICE, .choices = (const char *const[]){"auto", "guest", "api", NULL}},
                           {"runtime", KEY_TEXT},
                           {"network", KEY_TEXT},
                           {"cgroup", KEY_TEXT},
                           {"timeout", KEY_DURATION},
                           {0}};

static cJSON *read_options(const SandboxSetup *setup, SandboxError *error)
{
    return schema_options(keys, setup->options, "backends.docker", setup->options_directory, error);
}

/* Whether the container's runtime has one of these names, or its program has. */
static bool runtime_is_among(const Engine *engine, const cJSON *options, const char *const *names)
{
    const char *name = json_text(options, "runtime");
    if (!name)
        name = json_text(engine->info, "DefaultRuntime");
    if (!name)
        return false;
    const char *path = json_text(json_member(json_member(engine->info, "Runtimes"), name), "path");
    if (strings_contain(names, name))
        return true;
    return strings_contain(names, path_last_part(path ? path : name));
}

/* Whether the container's processes are those of the engine's own kernel. A runtime may be known for neither. */
static bool shares_kernel(const Engine *engine, const cJSON *options)
{
    static const char *const native[] = {"runc", "crun", "youki", "io.containerd.runc.v2", "nvidia", NULL};
    return runtime_is_among(engine, options, native);
}

static bool has_own_kernel(const Engine *engine, const cJSON *options)
{
    static const char *const apart[] = {"runsc", "io.containerd.runsc.v1", "kata-runtime", "io.containerd.kata.v2",
                                        NULL};
    return runtime_is_among(engine, options, apart) && !shares_kernel(engine, options);
}

/* Why the guest route cannot be used, or NULL. */
static const char *guest_obstacle(const Engine *engine, const cJSON *options)
{
    struct utsname here;
    const char *route = json_text(options, "route");
    if (text_equal(route, "api"))
        return "backends.docker.route says so";
    if (BEST_ROUTE == &api_route)
        return "the engine has a kernel of its own";
    if (!engine->http.unix_socket)
        return "the engine is remote";
    if (!shares_kernel(engine, options))
        return "the runtime has a kernel of its own";
    if (uname(&here) < 0 || !text_equal(json_text(engine->info, "KernelVersion"), here.release) ||
        (!text_equal(route, "guest") && !text_equal(json_text(engine->info, "Name"), here.nodename)))
        return "the engine is on another machine, or outside this container";
    if (engine_has(engine, "userns"))
        return "the engine remaps users";
    if (engine_has(engine, "selinux"))
        return "the engine uses SELinux";
    return NULL;
}

static void promise(const Route *route, const Engine *engine, const cJSON *options, const SandboxSetup *setup)
{
    SandboxFacts *facts = setup->facts;
    facts->guarantees = COMMON_GUARANTEES | route->guarantees;
    facts->abilities = CORDON_SPAWN_ABILITIES | CORDON_CAN_STATE | route->abilities;
    if (!engine->info)
        return;
    if (has_own_kernel(engine, options))
        facts->guarantees |= CORDON_ENFORCES_KERNEL;
    if (!engine->limits.memory)
        facts->guarantees &= ~CORDON_ENFORCES_MEMORY;
    if (!engine->limits.cpu)
        facts->guarantees &= ~CORDON_ENFORCES_CPUS;
    /* Around another kernel, a cgroup counts that kernel's threads. */
    if (!engine->limits.pids || !shares_kernel(engine, options))
        facts->guarantees &= ~CORDON_ENFORCES_PIDS;
    if (route == &api_route || !engine_has(engine, "rootless"))
        return;
    /* The guest's commands have uid 0 here, under any name. Only a memory limit bounds what that uid puts in /dev. */
    if (!text_equal(setup->spec->user, "root"))
        facts->guarantees &= ~CORDON_ENFORCES_USER;
    if (!engine->limits.memory)
        facts->guarantees &= ~CORDON_ENFORCES_DISK;
}

/* The core would refuse these too, but could not say that the route is the cause. */
static int refuse_host_paths(const SandboxSpec *spec, const char *obstacle, SandboxError *error)
{
    if (!(spec->needs & (CORDON_ENFORCES_HOST_PATHS | CORDON_ENFORCES_PROTECTED_PATHS)))
        return 0;
    return cordon_fail(error, CORDON_E_REFUSED, 0,
                       "the docker backend cannot enforce 'host_paths' through the Engine API alone, which it uses "
                       "because %s; copy files with --in and --out, or use a local engine with runc",
                       obstacle);
}

static int check_route(const SandboxSetup *setup, const cJSON *options, const char *obstacle, SandboxError *error)
{
    if (!obstacle)
        return 0;
    if (text_equal(json_text(options, "route"), "guest"))
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "backends.docker.route is 'guest', but %s", obstacle);
    if (setup->survey)
        return 0;
    return refuse_host_paths(setup->spec, obstacle, error);
}

/* Most runs leave the engine to `create`, so that it is asked once. But the route decides who keeps a store, and
 * whether ssh's agent can be mounted, and the runtime whether there is a kernel apart. Those are settled before
 * `create`. */
static int probe(SandboxSetup *setup, SandboxError *error)
{
    const SandboxSpec *spec = setup->spec;
    bool exact = setup->survey || spec->store || spec->home ||
                 (spec->needs & (CORDON_ENFORCES_ALLOWLIST | CORDON_ENFORCES_SECRETS | CORDON_ENFORCES_KERNEL));
    AUTO_JSON cJSON *options = read_options(setup, error);
    AUTO(engine_close) Engine engine = {.http = HTTP_CLIENT};
    if (!options || engine_locate(&engine, options, error) < 0)
        return -1;
    const char *obstacle = NULL;
    if (exact) {
        if (engine_connect(&engine, error) < 0)
            return -1;
        obstacle = guest_obstacle(&engine, options);
    }
    promise(obstacle ? &api_route : BEST_ROUTE, &engine, options, setup);
    if (spec->store || spec->home)
        setup->facts->guarantees &= ~CORDON_ENFORCES_DISK;
    if (geteuid() && text_equal(spec->user, "root"))
        setup->facts->abilities &= ~(CORDON_CAN_STORE | CORDON_CAN_HOME);
    return check_route(setup, options, obstacle, error);
}

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    Container *container = (Container *)self;
    home_fill(container, result);
    if (container->route->execute(container, request, result, error) == 0) {
        packages_explain(container, request, result);
        return 0;
    }
    /* PID 1 shares the limit, and is the kernel's victim when files alone fill the memory. */
    if (error->code != CORDON_E_LOST || !container_ran_out_of_memory(container))
        return -1;
    __atomic_store_n(&container->survived_memory_limit, true, __ATOMIC_RELAXED);
    result->outcome = CORDON_OUT_OF_MEMORY;
    return 0;
}

static void close_route(Container *container)
{
    if (!container->route->close(container) && container->name)
        container_remove(container->engine, container->name);
    pthread_mutex_destroy(&container->home_lock);
    arena_free(&container->arena);
    free(container);
}

static void release(Container *parts)
{
    if (parts->engine)
        engine_close(parts->engine);
    free(parts->engine);
    cJSON_Delete(parts->options);
    cJSON_Delete(parts->image);
}

static void dispose(SandboxBackend *self)
{
    AUTO(release) Container parts = *(Container *)self;
    close_route((Container *)self);
}

static Container *open_route(const Container *parts, const Route *route, SandboxError *error)
{
    SandboxFacts *facts = parts->setup->facts;
    SandboxFacts before = *facts;
    Container *container = calloc(1, route->size);
    if (!container) {
        fail_memory(error);
        return NULL;
    }
    *container = *parts;
    container->route = route;
    pthread_mutex_init(&container->home_lock, NULL);
    promise(route, parts->engine, parts->options, parts->setup);
    Strings variables = json_strings(&container->arena, json_member(json_member(parts->image, "Config"), "Env"));
    facts->env = variables_of_image(&container->arena, variables.items);
    if (route->open(container, error) == 0)
        return container;
    /* An engine that has stalled would only make the error wait for a second time. */
    if (error->code == CORDON_E_LOST)
        container->name = NULL;
    close_route(container);
    *facts = before;
    return NULL;
}

static Container *open_best(const Container *parts, const char *obstacle, SandboxError *error)
{
    if (!obstacle) {
        Container *container = open_route(parts, BEST_ROUTE, error);
        if (container || error->code != CORDON_E_UNSUPPORTED)
            return container;
        obstacle = "the engine does not see this machine's files, or those in $TMPDIR";
    }
    if (check_route(parts->setup, parts->options, obstacle, error) < 0)
        return NULL;
    if (!parts->setup->spec->store && !parts->setup->spec->home)
        return open_route(parts, &api_route, error);
    cordon_fail(error, CORDON_E_REFUSED, 0,
                "the docker backend cannot keep a named sandbox in place, because %s; set backends.docker.route to "
                "'api' to have its files copied",
                obstacle);
    return NULL;
}

static const char *image_name(const SandboxSpec *spec, const cJSON *options)
{
    if (spec->image)
        return spec->image;
    const char *configured = json_text(options, "image");
    return configured ? configured : DEFAULT_IMAGE;
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    AUTO(release) Container parts = {.backend = {execute, dispose}, .setup = setup};
    parts.options = read_options(setup, error);
    if (!parts.options)
        return -1;
    parts.engine = malloc(sizeof(Engine));
    if (!parts.engine)
        return fail_memory(error);
    if (engine_locate(parts.engine, parts.options, error) < 0 || engine_connect(parts.engine, error) < 0)
        return -1;
    const char *obstacle = guest_obstacle(parts.engine, parts.options);
    if (check_route(setup, parts.options, obstacle, error) < 0)
        return -1;
    const char *image = image_name(setup->spec, parts.options);
    parts.image = image_obtain(parts.engine, image, json_text(parts.options, "pull"), setup, error);
    if (!parts.image)
        return -1;
    pthread_t sweeper;
    bool sweeping = thread_start(&sweeper, orphans_remove, parts.engine) == 0;
    Container *container = open_best(&parts, obstacle, error);
    if (sweeping)
        pthread_join(sweeper, NULL);
    if (!container)
        return -1;
    parts = (Container){0};
    packages_prepare(container);
    *backend = &container->backend;
    return 0;
}

static int control(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                   SandboxError *error)
{
    (void)arguments;
    Container *container = (Container *)self;
    return container->route->control(container, operation, reply, error);
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {.size = sizeof plugin,
                                         .kind = CORDON_BACKEND,
                                         .name = "docker",
                                         .summary = "a container on Docker or Podman",
                                         .probe = probe,
                                         .create = create,
                                         .control = control};
    return &plugin;
}
