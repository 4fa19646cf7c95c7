/* The wrapper's life, and what it claims over each kind of backend. */
#include "egress/egress.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/handles.h"
#include "base/text.h"
#include "common/setting.h"
#include "common/wrapper-log.h"

/* What this wrapper adds to a backend whose traffic it carries. */
#define CARRIED (CORDON_ENFORCES_ALLOWLIST | CORDON_ENFORCES_SECRETS)

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    Egress *egress = (Egress *)self;
    SandboxBackend *inner = egress->setup->inner;
    AUTO_ARENA Arena arena = {0};
    AUTO(request_scope) SandboxRequest *proxied = NULL;
    if (egress->setup->facts->proxy_port) {
        Strings env = environment_merge(&arena, request->env, egress->proxy_variables.items);
        proxied = cordon_request_clone(request);
        if (arena.failed || !proxied)
            return fail_memory(error);
        proxied->env = env.items;
        request = proxied;
    }
    Running running = {.result = result};
    report_begin(egress, &running);
    int status = inner->execute(inner, request, result, error);
    report_end(egress, &running);
    return status;
}

static void dispose(SandboxBackend *self)
{
    listeners_stop((Egress *)self);
}

static void release(void *state)
{
    Egress *egress = state;
    if (egress->service)
        egress->service->close(egress->interceptor);
    proxy_close(egress);
    journal_close(&egress->log);
    cordon_policy_free(egress->policy);
    cordon_policy_free(egress->no_proxy);
    cordon_policy_free(egress->configured);
    cordon_config_free(egress->replaced);
    cJSON_Delete(egress->changed);
    cJSON_Delete(egress->rules);
    cJSON_Delete(egress->published);
    pthread_mutex_destroy(&egress->listeners_lock);
    pthread_mutex_destroy(&egress->lock);
    pthread_mutex_destroy(&egress->report_lock);
    pthread_cond_destroy(&egress->idle);
    arena_free(&egress->arena);
    free(egress);
}

static int prepare_rules(Egress *egress, SandboxSetup *setup, SandboxError *error)
{
    static const char text[] = "nameserver " STUB_ADDRESS "\n";
    const SandboxFile resolver = {.name = "resolv.conf", .data = text, .size = sizeof text - 1, .optional = true};
    if (upstream_read(egress, error) < 0 || secrets_prepare(egress, setup, error) < 0)
        return -1;
    return cordon_spec_add_file(setup->spec, &resolver, error);
}

static int prepare(SandboxSetup *setup, SandboxError *error)
{
    Egress *egress = malloc(sizeof *egress);
    if (!egress)
        return fail_memory(error);
    *egress = (Egress){.backend = {execute, dispose},
                       .setup = setup,
                       .proxy_listeners = {-1, -1},
                       .stub = -1,
                       .stop = {-1, -1},
                       .wake = {-1, -1}};
    pthread_mutex_init(&egress->listeners_lock, NULL);
    pthread_mutex_init(&egress->lock, NULL);
    pthread_cond_init(&egress->idle, NULL);
    report_init(egress);
    setup->state = egress;
    setup->release = release;
    if (cordon_config_policy(setup->config, &egress->configured, error) < 0 ||
        cordon_config_policy(setup->config, &egress->policy, error) < 0)
        return -1;
    if (wrapper_log_open(setup, &egress->log, error) < 0)
        return -1;
    if (setup->spec->network == CORDON_NETWORK_RULES && prepare_rules(egress, setup, error) < 0)
        return -1;
    AUTO_JSON cJSON *ask = setting_read(setup->config, "network.ask");
    egress->asks = cJSON_IsTrue(ask);
    egress->published = setting_read(setup->config, "ports");
    if (!ask || !egress->published)
        return fail_memory(error);
    return arena_check(&egress->arena, error);
}

static int refuse_publishing(SandboxError *error)
{
    return cordon_fail(error, CORDON_E_REFUSED, 0,
                       "this backend gives no way into its network, so it cannot publish a port; drop --publish, or "
                       "pick another backend");
}

/* Whether the sandbox has rules, and a closed network with no allowlist of its own. */
static bool is_needed(const Egress *egress)
{
    const SandboxSetup *setup = egress->setup;
    return setup->spec->network == CORDON_NETWORK_RULES && !egress->enforces_itself &&
           (setup->facts->guarantees & CORDON_ENFORCES_NETWORK);
}

static int probe(SandboxSetup *setup, SandboxError *error)
{
    Egress *egress = setup->state;
    SandboxFacts *facts = setup->facts;
    uint64_t ways = facts->abilities & (CORDON_CAN_SOCKETS | CORDON_CAN_RELAY | CORDON_CAN_PROXY);
    bool proxy_only = ways == CORDON_CAN_PROXY;
    egress->enforces_itself = facts->guarantees & CORDON_ENFORCES_ALLOWLIST;
    if (proxy_only && !setup->survey && cJSON_GetArraySize(egress->published))
        return refuse_publishing(error);
    /* A backend that predicts neither way may still give `make_socket`, so `create` decides. A survey has none. */
    if (!is_needed(egress) || (!ways && setup->survey))
        return 0;
    facts->guarantees |= CARRIED;
    if (proxy_only)
        return proxy_open(egress, facts, error);
    return 0;
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    Egress *egress = setup->state;
    SandboxFacts *facts = setup->facts;
    if (!inside_is_reachable(facts) && cJSON_GetArraySize(egress->published))
        return refuse_publishing(error);
    /* The backend may have replaced the bits that `probe` added, or failed to close its network. */
    bool reachable = facts->proxy_port || (inside_is_reachable(facts) && text_equal(facts->etc, "/etc"));
    egress->carries = reachable && is_needed(egress);
    if (egress->carries)
        facts->guarantees |= CARRIED;
    else if (!egress->enforces_itself)
        facts->guarantees &= ~CARRIED;
    if (egress->asks && egress->enforces_itself)
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "this backend enforces the allowlist itself, so it cannot wait for an answer; drop --ask");
    if (listeners_start(egress, error) < 0)
        return -1;
    offers_start(egress);
    *backend = &egress->backend;
    return 0;
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {.size = sizeof plugin,
                                         .kind = CORDON_WRAPPER,
                                         .name = "egress",
                                         .summary = "carry traffic to allowed hosts, and to published ports",
                                         .prepare = prepare,
                                         .probe = probe,
                                         .create = create,
                                         .control = egress_control};
    return &plugin;
}
