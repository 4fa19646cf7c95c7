/* A sandbox's network after it has opened: the headers that its `rules` set, and changes to the whole. */
#include "base/ascii.h"
#include "base/error.h"
#include "base/text.h"
#include "common/setting.h"
#include "serve/http.h"
#include "serve/state.h"

/* E2B's limits. */
enum { MOST_HOSTS = 10, MOST_HEADERS = 20, LONGEST_NAME = 64, LONGEST_VALUE = 2048 };

#define SECRET_START "${e2b.secrets."
#define NAME_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!#$%&'*+-.^_`|~"

/* The `headers` and `hidden` of the core's operation "policy". */
typedef struct Injection {
    Tenant *tenant;
    cJSON *policy;
    bool is_strict; /* a missing secret is an error. Otherwise its header is left out, since the sandbox must open */
    SandboxError *error;
} Injection;

static int check_header(const cJSON *header, SandboxError *error)
{
    static const char *const reserved[] = {"Host",    "Content-Length", "Transfer-Encoding", "Connection",
                                           "Upgrade", "Expect",         "Accept-Encoding",   NULL};
    const char *name = header->string;
    if (!name || !*name || strlen(name) > LONGEST_NAME || name[strspn(name, NAME_CHARACTERS)])
        return cordon_fail(error, CORDON_E_INVALID, 0, "a header's name is one word of at most %d bytes", LONGEST_NAME);
    EACH_STRING(each, reserved)
        if (ascii_compare(name, *each) == 0)
            return cordon_fail(error, CORDON_E_INVALID, 0, "the header %s cannot be set", name);
    if (!cJSON_IsString(header) || strlen(header->valuestring) > LONGEST_VALUE || !is_one_line(header->valuestring))
        return cordon_fail(error, CORDON_E_INVALID, 0, "the header %s takes one line of at most %d bytes", name,
                           LONGEST_VALUE);
    if (strstr(header->valuestring, "${e2b.identity."))
        return cordon_fail(error, CORDON_E_INVALID, 0, "cordon serve does not support `iam` tokens");
    return 0;
}

/* Adds the value with its secrets filled in. Returns 1, or 0 if one is missing, or -1. */
static int fill_secrets(const Injection *self, const char *value, Buffer *filled)
{
    HOLD(&self->tenant->catalog_lock);
    for (;;) {
        const char *start = strstr(value, SECRET_START);
        const char *end = start ? strchr(start, '}') : NULL;
        if (!end)
            break;
        AUTO_FREE char *name = strndup(start + strlen(SECRET_START), (size_t)(end - start) - strlen(SECRET_START));
        if (!name)
            return fail_memory(self->error);
        const char *secret = json_text(catalog_find(self->tenant, KIND_SECRET, name), "value");
        if (!secret && self->is_strict)
            return cordon_fail(self->error, CORDON_E_INVALID, 0, "there is no secret '%.200s'", name);
        if (!secret)
            return 0;
        cJSON *hidden = json_member(self->policy, "hidden");
        if (!json_find(hidden, &(cJSON){.type = cJSON_String, .valuestring = (char *)secret}) &&
            !cJSON_AddItemToArray(hidden, cJSON_CreateString(secret)))
            return fail_memory(self->error);
        buffer_add(filled, value, (size_t)(start - value));
        buffer_add_text(filled, secret);
        if (filled->size > 2 * LONGEST_SECRET)
            return cordon_fail(self->error, CORDON_E_INVALID, 0, "with its secrets, a header is too long");
        value = end + 1;
    }
    buffer_add_text(filled, value);
    return filled->failed ? fail_memory(self->error) : 1;
}

static int add_host(const Injection *self, const cJSON *rules)
{
    const cJSON *given = json_member(json_member(rules->child, "transform"), "headers");
    if (!cJSON_IsArray(rules) || cJSON_GetArraySize(rules) > 1 || cJSON_GetArraySize(given) > MOST_HEADERS)
        return cordon_fail(self->error, CORDON_E_INVALID, 0, "a host has a list of one rule, with at most %d headers",
                           MOST_HEADERS);
    if (!cJSON_GetArraySize(given))
        return 0;
    cJSON *headers = cJSON_AddObjectToObject(json_member(self->policy, "headers"), rules->string);
    const cJSON *header;
    cJSON_ArrayForEach(header, given) {
        AUTO_BUFFER Buffer value = {0};
        if (check_header(header, self->error) < 0)
            return -1;
        int filled = fill_secrets(self, header->valuestring, &value);
        if (filled < 0)
            return -1;
        if (filled && !json_set_text(headers, header->string, buffer_text(&value)))
            return fail_memory(self->error);
    }
    return 0;
}

static int add_headers(const Injection *self, const cJSON *rules)
{
    if (!json_set(self->policy, "headers", cJSON_CreateObject()) ||
        !json_set(self->policy, "hidden", cJSON_CreateArray()))
        return fail_memory(self->error);
    if (!rules || cJSON_IsNull(rules))
        return 0;
    if (!cJSON_IsObject(rules) || cJSON_GetArraySize(rules) > MOST_HOSTS)
        return cordon_fail(self->error, CORDON_E_INVALID, 0, "network.rules is an object of at most %d hosts",
                           MOST_HOSTS);
    const cJSON *host;
    cJSON_ArrayForEach(host, rules)
        if (add_host(self, host) < 0)
            return cordon_fail_within(self->error, "network.rules for '%.200s'", host->string);
    return 0;
}

const cJSON *network_rules_of(const cJSON *request)
{
    return json_member(json_member(request, "network"), "rules");
}

const cJSON *network_proxy_of(const cJSON *request)
{
    const cJSON *proxy = json_member(json_member(request, "network"), "egressProxy");
    return cJSON_IsNull(proxy) ? NULL : proxy;
}

/* Each connection checks this again, along with the addresses that the name then has. */
static int check_proxy_allowed(const Template *origin, const char *address, SandboxError *error)
{
    SandboxHost host;
    SandboxDecision decision;
    if (!address || cordon_host_parse(address, strlen(address), &host, NULL) < 0 || !host.port)
        return cordon_fail(error, CORDON_E_INVALID, 0, "egressProxy: its `address` is HOST:PORT");
    if (!cordon_policy_check_host(origin->policy, &(SandboxDestination){host.name, .port = host.port}, &decision))
        return cordon_fail(error, CORDON_E_DENIED, 0, "egressProxy: %.300s: %.600s", address, decision.message);
    if (decision.has_request_rules)
        return cordon_fail(error, CORDON_E_DENIED, 0, "egressProxy: %.300s is allowed only some methods or paths",
                           address);
    return 0;
}

static int check_proxy_members(const cJSON *given, SandboxError *error)
{
    static const char *const known[] = {"address", "username", "password", "tls", NULL};
    if (!cJSON_IsObject(given))
        return cordon_fail(error, CORDON_E_INVALID, 0, "egressProxy is an object with an `address`");
    const cJSON *member;
    cJSON_ArrayForEach(member, given)
        if (!strings_contain(known, member->string) && !cJSON_IsNull(member))
            return cordon_fail(error, CORDON_E_INVALID, 0, "cordon serve does not support `egressProxy.%.80s`",
                               member->string);
    const cJSON *tls = json_member(given, "tls");
    if (tls && !cJSON_IsNull(tls) && !cJSON_IsFalse(tls) && !cJSON_IsFalse(json_member(tls, "enabled")))
        return cordon_fail(error, CORDON_E_INVALID, 0, "cordon serve does not support `egressProxy.tls`");
    return 0;
}

/* The server connects to the proxy, so the operator's policy must allow that. */
static int add_proxy(const Injection *self, const Template *origin, const cJSON *given)
{
    if (!given)
        return 0;
    if (check_proxy_members(given, self->error) < 0)
        return -1;
    if (origin->spec.network != CORDON_NETWORK_RULES)
        return cordon_fail(self->error, CORDON_E_REFUSED, 0,
                           "egressProxy needs a server that filters; its operator can pass --allow-host");
    if (self->is_strict && cJSON_GetArraySize(json_member(self->policy, "secrets")))
        return cordon_fail(self->error, CORDON_E_DENIED, 0,
                           "egressProxy would carry the operator's secrets; leave their hosts out with allowOut");
    if (self->is_strict && check_proxy_allowed(origin, json_text(given, "address"), self->error) < 0)
        return -1;
    /* The operator may have added secrets since the sandbox was stored. */
    if (!json_set(self->policy, "secrets", cJSON_CreateArray()) || !json_set_copy(self->policy, "proxy", given) ||
        !json_set(json_member(self->policy, "proxy"), "network", setting_read(origin->config, "network")))
        return fail_memory(self->error);
    return 0;
}

static int add_settings(cJSON *policy, const SandboxConfig *config, SandboxError *error)
{
    if (!json_set(policy, "network", setting_read(config, "network")) ||
        !json_set(policy, "secrets", setting_read(config, "secrets")))
        return fail_memory(error);
    /* The sandbox has their values already. */
    cJSON *secret;
    cJSON_ArrayForEach(secret, json_member(policy, "secrets"))
        cJSON_DeleteItemFromObjectCaseSensitive(secret, "from");
    return 0;
}

/* Without an allowlist, the network is fixed when the sandbox opens. */
static int check_unchanged(const Box *box, const SandboxConfig *config, SandboxError *error)
{
    bool is_open = cordon_spec(box->sandbox)->network == CORDON_NETWORK_ALL;
    bool would_be_open = text_equal(cordon_config_text(config, "network.mode"), "all");
    if (box->origin->spec.network == CORDON_NETWORK_NONE || is_open == would_be_open)
        return 0;
    return cordon_fail(error, CORDON_E_REFUSED, 0,
                       "the server's network is unfiltered, so it cannot change; its operator can pass --allow-host "
                       "'*' in place of --network all");
}

int network_apply(Box *box, const cJSON *request, bool is_strict, SandboxError *error)
{
    AUTO(config_scope) SandboxConfig *narrowed = NULL;
    AUTO_JSON cJSON *policy = cJSON_CreateObject();
    Injection injection = {box->tenant, policy, is_strict, error};
    if (narrow_config(box, request, &narrowed, error) < 0 || add_headers(&injection, network_rules_of(request)) < 0)
        return -1;
    const SandboxConfig *config = narrowed ? narrowed : box->origin->config;
    if (add_settings(policy, config, error) < 0 || add_proxy(&injection, box->origin, network_proxy_of(request)) < 0)
        return -1;
    if (box->origin->spec.network != CORDON_NETWORK_RULES)
        return check_unchanged(box, config, error);
    AUTO_FREE char *text = cJSON_PrintUnformatted(policy);
    if (!text)
        return fail_memory(error);
    if (cordon_control(box->sandbox, "policy", text, NULL, error) == 0)
        return 0;
    if (error->code == CORDON_E_REFUSED)
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "to set headers, the sandbox must trust the server's certificate authority, which it gets "
                           "only when it is created; create it with `network: {rules: {}}`");
    return -1;
}

void network_refresh_all(Tenant *tenant)
{
    AUTO(boxes_release) Boxes boxes = {0};
    boxes_gather(tenant->server, tenant, &boxes);
    for (size_t i = 0; i < boxes.count; i++) {
        Box *box = boxes.items[i];
        if (!box_claim(box))
            continue;
        if (box->is_open && cJSON_GetArraySize(network_rules_of(box->request)))
            network_apply(box, box->request, false, &(SandboxError){0});
        box_unclaim(box);
    }
}

/* The box's request, with the call's members in place of those that they replace. NULL after refusing. */
static cJSON *merge_request(Call *call)
{
    static const char *const outward[] = {"allowOut", "denyOut", "rules", "egressProxy", "dnsServers", NULL};
    const cJSON *member;
    cJSON_ArrayForEach(member, call->json) {
        if (!strings_contain(outward, member->string) && !text_equal(member->string, "allow_internet_access")) {
            refuse(call, 400, "`%s` cannot change once a sandbox has been created", member->string);
            return NULL;
        }
    }
    const Box *box = call->box;
    AUTO_JSON cJSON *request = box->request ? cJSON_Duplicate(box->request, true) : cJSON_CreateObject();
    bool whole = json_set_copy(request, "allow_internet_access", json_member(call->json, "allow_internet_access"));
    if (!cJSON_IsObject(json_member(request, "network")))
        whole &= json_set(request, "network", cJSON_CreateObject());
    EACH_STRING(name, outward)
        whole &= json_set_copy(json_member(request, "network"), *name, json_member(call->json, *name));
    return whole ? TAKE(request) : NULL;
}

/* Under a claim. */
static int change(Call *call)
{
    SandboxError error;
    Box *box = call->box;
    AUTO_JSON cJSON *request = merge_request(call);
    if (!request)
        return -1;
    if (network_apply(box, request, true, &error) < 0 || box_replace_request(box, request, &error) < 0)
        return refuse_error(call, &error);
    /* Or a crash would bring the old network back. */
    if (box->is_stored && box_store_record(box, &error) < 0)
        return refuse_error(call, &error);
    return reply_empty(call, 204);
}

static int update(Call *call)
{
    if (call_find(call) < 0 || call_claim_running(call) < 0)
        return -1;
    int status = change(call);
    box_unclaim(call->box);
    return status;
}

const Route network_routes[] = {{"PUT", "/sandboxes/*/network", update}, {0}};
