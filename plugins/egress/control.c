/* Changes a running sandbox: the operations "rules", "policy" and "ports". One that is refused changes nothing. */
#include "base/error.h"
#include "base/handles.h"
#include "base/json-message.h"
#include "base/text.h"
#include "common/journal.h"
#include "common/setting.h"
#include "egress/egress.h"

/* Adds the entries that the list lacks. False if memory ran out. */
static bool add_missing(cJSON *list, const cJSON *entries)
{
    const cJSON *entry;
    cJSON_ArrayForEach(entry, entries)
        if (!json_find(list, entry) && !cJSON_AddItemToArray(list, cJSON_Duplicate(entry, true)))
            return false;
    return true;
}

static int check_members(const cJSON *arguments, const char *const *known, const char *usage, SandboxError *error)
{
    const cJSON *member;
    cJSON_ArrayForEach(member, arguments)
        if (!strings_contain(known, member->string))
            return cordon_fail(error, CORDON_E_INVALID, 0, "%s, not `%.64s`", usage, member->string);
    return 0;
}

/* Reads the value as a config reads that key, so it takes the same spellings. Gives its full form, or NULL. */
static cJSON *read_as_setting(const char *key, const cJSON *value, SandboxError *error)
{
    AUTO(config_scope) SandboxConfig *config = cordon_config_new();
    AUTO_BUFFER Buffer layer = {0};
    buffer_format(&layer, "{\"%s\":", key);
    message_add_json(&layer, value);
    buffer_add_text(&layer, "}");
    if (!config || layer.failed) {
        fail_memory(error);
        return NULL;
    }
    if (cordon_config_add_json(config, layer.data, "the arguments", error) < 0)
        return NULL;
    /* The ceiling bounds rules when their policy is built. */
    if (text_equal(key, "ports") && cordon_config_apply_ceiling(config, error) < 0)
        return NULL;
    cJSON *setting = setting_read(config, key);
    if (!setting)
        fail_memory(error);
    return setting;
}

/* {NAME: VALUE} */
static int wrap(const char *name, const cJSON *value, char **text, SandboxError *error)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_value(&json, name, value);
    json_end(&json, '}');
    return json_deliver(&json, text, error);
}

/* A change that cannot be logged is not made. */
static int log_change(const Egress *egress, const char *operation, const cJSON *arguments, SandboxError *error)
{
    if (egress->log.kind == JOURNAL_NONE || !arguments->child)
        return 0;
    JsonWriter line = journal_begin(&egress->log, "control", NULL, NULL);
    json_put_text(&line, "operation", operation);
    json_put_value(&line, "arguments", arguments);
    return journal_write(&egress->log, &line, error);
}

/* {"allow", "deny"}: the rules of both. NULL if memory ran out. */
static cJSON *join_rules(const cJSON *current, const cJSON *added)
{
    static const char *const lists[] = {"allow", "deny", NULL};
    AUTO_JSON cJSON *rules = cJSON_CreateObject();
    EACH_STRING(name, lists) {
        cJSON *list = cJSON_AddArrayToObject(rules, *name);
        if (!list || !add_missing(list, json_member(current, *name)) || !add_missing(list, json_member(added, *name)))
            return NULL;
    }
    return TAKE(rules);
}

/* What later rules add to. */
static const SandboxConfig *base_config(const Egress *egress)
{
    return egress->replaced ? egress->replaced : egress->setup->config;
}

/* A deny beats any allow. So an allow takes back the same deny from an earlier change, and fails on the config's. */
static int lift_denies(const Egress *egress, cJSON *rules, const cJSON *added, SandboxError *error)
{
    AUTO_JSON cJSON *configured = setting_read(base_config(egress), "network");
    if (!configured)
        return fail_memory(error);
    cJSON *denies = json_member(rules, "deny");
    const cJSON *allowed;
    cJSON_ArrayForEach(allowed, json_member(added, "allow")) {
        if (json_find(json_member(configured, "deny"), allowed))
            return cordon_fail(error, CORDON_E_DENIED, 0,
                               "'%.200s' is in the config's network.deny, which no allow lifts",
                               json_text(allowed, "host"));
        cJSON *denied = json_find(denies, allowed);
        if (denied && !json_find(json_member(added, "deny"), allowed))
            cJSON_Delete(cJSON_DetachItemViaPointer(denies, denied));
    }
    return 0;
}

static int refuse_interception(SandboxError *error)
{
    return cordon_fail(
        error, CORDON_E_REFUSED, 0,
        "methods and paths, which @go has too, can be checked only if the sandbox trusts Cordon's "
        "certificate authority, which it gets when it opens; open it with such a rule, or with a secret");
}

/* The config brings the secrets, pins and private ranges. That its rules are then listed twice changes no decision. */
static int build_policy(const Egress *egress, const cJSON *rules, SandboxPolicy **policy, SandboxError *error)
{
    AUTO(builder_scope) SandboxPolicyBuilder *builder = cordon_policy_builder_new();
    AUTO_FREE char *layer = NULL;
    if (!builder)
        return fail_memory(error);
    if (cordon_policy_add_config(builder, base_config(egress), error) < 0)
        return -1;
    if (wrap("network", rules, &layer, error) < 0 || cordon_policy_add_json(builder, layer, error) < 0)
        return -1;
    if (cordon_policy_build(builder, policy, error) < 0)
        return -1;
    if (!egress->service && needs_interception(*policy))
        return refuse_interception(error);
    return 0;
}

/* An allow that a wider deny overrules would seem to have worked. Patterns and groups may be denied in part. */
static int check_not_overruled(const SandboxPolicy *policy, const cJSON *added, SandboxError *error)
{
    const cJSON *allowed;
    cJSON_ArrayForEach(allowed, json_member(added, "allow")) {
        const char *text = json_text(allowed, "host");
        SandboxHost host;
        SandboxDecision decision;
        if (json_find(json_member(added, "deny"), allowed) || cordon_host_parse(text, strlen(text), &host, NULL) < 0)
            continue;
        cordon_policy_check_host(policy, &(SandboxDestination){.host = host.name, .port = host.port}, &decision);
        if (text_equal(decision.reason, "denied"))
            return cordon_fail(error, CORDON_E_DENIED, 0, "'%.200s' %s", text, decision.message);
    }
    return 0;
}

static int add_rules(Egress *egress, const cJSON *arguments, char **reply, SandboxError *error)
{
    static const char *const members[] = {"allow", "deny", NULL};
    if (!egress->carries)
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "this sandbox was opened with no allowlist; open it with network.allow, which may be empty");
    if (check_members(arguments, members, "'rules' takes `allow` and `deny`", error) < 0)
        return -1;
    AUTO_JSON cJSON *added = read_as_setting("network", arguments, error);
    if (!added)
        return -1;
    if (!egress->rules)
        egress->rules = setting_read(base_config(egress), "network");
    AUTO_JSON cJSON *rules = join_rules(egress->rules, added);
    if (!egress->rules || !rules)
        return fail_memory(error);
    if (lift_denies(egress, rules, added, error) < 0)
        return -1;

    AUTO(policy_scope) SandboxPolicy *policy = NULL;
    if (build_policy(egress, rules, &policy, error) < 0 || check_not_overruled(policy, added, error) < 0)
        return -1;
    if (egress->stub >= 0 && names_open_fixed(egress, policy, error) < 0)
        return -1;
    JsonWriter json = {0};
    json_put_value(&json, NULL, rules);
    if (json_deliver(&json, reply, error) < 0 || log_change(egress, "rules", added, error) < 0)
        return -1;

    cJSON_Delete(egress->rules);
    egress->rules = TAKE(rules);
    connections_set_policy(egress, TAKE(policy), NULL);
    names_refresh(egress);
    return 0;
}

static int read_config(const cJSON *arguments, SandboxConfig *config, SandboxError *error)
{
    static const char *const keys[] = {"network", "secrets", NULL};
    EACH_STRING(key, keys) {
        AUTO_FREE char *layer = NULL;
        const cJSON *value = json_member(arguments, *key);
        if (value && (wrap(*key, value, &layer, error) < 0 || cordon_config_add_json(config, layer, *key, error) < 0))
            return -1;
    }
    return 0;
}

static int replace_policy(Egress *egress, const cJSON *arguments, char **reply, SandboxError *error)
{
    static const char *const members[] = {"network", "secrets", "headers", "hidden", "proxy", NULL};
    const cJSON *headers = json_member(arguments, "headers");
    (void)reply;
    if (!egress->carries)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0, "this sandbox was opened with no allowlist");
    if (check_members(arguments, members, "'policy' takes `network`, `secrets`, `headers`, `hidden` and `proxy`",
                      error) < 0 ||
        headers_check(headers, error) < 0)
        return -1;
    AUTO(socks_free) Socks socks = {0};
    if (socks_read(&socks, json_member(arguments, "proxy"), error) < 0)
        return -1;
    AUTO(config_scope) SandboxConfig *config = cordon_config_new();
    AUTO_JSON cJSON *changed = cJSON_Duplicate(arguments, true);
    AUTO(policy_scope) SandboxPolicy *policy = NULL;
    if (!config || !changed)
        return fail_memory(error);
    if (read_config(arguments, config, error) < 0 || cordon_config_policy(config, &policy, error) < 0)
        return -1;
    if (!egress->service && (needs_interception(policy) || cJSON_GetArraySize(headers)))
        return refuse_interception(error);
    if (egress->stub >= 0 && names_open_fixed(egress, policy, error) < 0)
        return -1;
    /* The headers may hold secrets, and so stay out of the log. */
    const cJSON *network = json_member(arguments, "network");
    if (network && log_change(egress, "policy", network, error) < 0)
        return -1;

    cJSON_Delete(TAKE(egress->rules));
    cordon_config_free(egress->replaced);
    egress->replaced = TAKE(config);
    connections_set_policy(egress, TAKE(policy), TAKE(changed));
    names_refresh(egress);
    return 0;
}

static int add_ports(Egress *egress, const cJSON *arguments, char **reply, SandboxError *error)
{
    static const char *const members[] = {"publish", NULL};
    if (check_members(arguments, members, "'ports' takes `publish`", error) < 0)
        return -1;
    AUTO_JSON cJSON *added = NULL;
    if (arguments->child) {
        added = read_as_setting("ports", json_member(arguments, "publish"), error);
        if (!added)
            return -1;
    }
    AUTO_JSON cJSON *ports = cJSON_CreateArray();
    if (!ports || !add_missing(ports, egress->published))
        return fail_memory(error);
    int old_count = cJSON_GetArraySize(ports);
    if (!add_missing(ports, added))
        return fail_memory(error);

    for (const cJSON *entry = cJSON_GetArrayItem(ports, old_count); entry; entry = entry->next)
        if (listeners_publish(egress, entry, error) < 0)
            return -1;
    if (wrap("ports", ports, reply, error) < 0 || log_change(egress, "ports", arguments, error) < 0)
        return -1;

    cJSON_Delete(egress->published);
    egress->published = TAKE(ports);
    return 0;
}

int egress_control(SandboxBackend *self, const char *operation, const char *arguments, char **reply,
                   SandboxError *error)
{
    Egress *egress = (Egress *)self;
    const SandboxSetup *setup = egress->setup;
    bool can_publish = inside_is_reachable(setup->facts) && setup->spec->network != CORDON_NETWORK_ALL;
    int (*change)(Egress *, const cJSON *, char **, SandboxError *);
    if (text_equal(operation, "rules") && !egress->enforces_itself)
        change = add_rules;
    else if (text_equal(operation, "policy") && !egress->enforces_itself)
        change = replace_policy;
    else if (text_equal(operation, "ports") && can_publish)
        change = add_ports;
    else
        return 0;
    /* That thread holds locks which a change needs. */
    if (report_is_notifying(egress))
        return cordon_fail(error, CORDON_E_INVALID, 0,
                           "'%s' cannot be called from inside notify_denial; call it once that has returned",
                           operation);
    AUTO_JSON cJSON *parsed = message_parse(arguments, strlen(arguments), error);
    if (!parsed)
        return -1;

    HOLD(&egress->listeners_lock);
    AUTO_FREE char *answer = NULL;
    size_t old_count = listeners_count(egress);
    if (change(egress, parsed, &answer, error) < 0) {
        listeners_truncate(egress, old_count);
        return -1;
    }
    listeners_wake(egress);
    *reply = TAKE(answer);
    return 1;
}
