/* A client's request to create a sandbox, after a host to try. It must never allow what the operator does not. */
#include "serve/narrow.c"
#include "base/json-message.h"
#include "fuzz.h"
#include "serve/templates.c"

#define RULES "{\"allow\": [{\"host\": \"*.a.test\"}, {\"host\": \"b.test:8080\"}], \"deny\": [\"no.a.test\"]}"
SEEDS(
    SEED(
        "c.a.test:443\n{\"allow_internet_access\": false, \"network\": {\"allowOut\": [\"*.test\", \"c.a.test:80\"]}}"),
    SEED("b.test:80\n{\"network\": {\"denyOut\": [\"0.0.0.0/0\", \"d.test\"], \"allowOut\": [\"*:8080\"]}, "
         "\"metadata\": {\"cordon.limits.memory\": \"64M\", \"cordon.limits.best_effort\": \"memory\"}}"));

static bool allows(const SandboxConfig *config, const SandboxHost *host)
{
    SandboxPolicy *policy;
    if (cordon_config_policy(config, &policy, NULL) < 0)
        return false;
    bool allowed = cordon_policy_check_host(policy, &(SandboxDestination){host->name, .port = host->port}, NULL);
    cordon_policy_free(policy);
    return allowed;
}

void fuzz(Input *input)
{
    static Template origin = {.spec = {.network = CORDON_NETWORK_RULES, .memory = 1 << 30}};
    if (!origin.config && cordon_config_add_json(origin.given = origin.config = cordon_config_new(),
                                                 "{\"network\": " RULES "}", "", NULL) < 0)
        abort();
    const char *name = fuzz_line(input);
    AUTO_JSON cJSON *body = message_parse(input->text, strlen(input->text), &input->error);
    AUTO(config_scope) SandboxConfig *config = NULL;
    SandboxHost host;
    if (!cJSON_IsObject(body) ||
        narrow_config(&(Box){.origin = &origin, .tenant = &(Tenant){0}}, body, &config, &input->error) < 0 || !config)
        return;
    if (cordon_host_parse(name, strlen(name), &host, NULL) == 0)
        assert(!allows(config, &host) || allows(origin.config, &host));
}
