/* What a client's request to create may change in the operator's policy. Each change can only take away. */
#include "base/error.h"
#include "base/schema.h"
#include "base/text.h"
#include "common/connect.h"
#include "serve/recipes.h"

#include <arpa/inet.h>
#include <cordon/policy.h>
#include <errno.h>
#include <ifaddrs.h>

enum { MOST_HOSTS = 256 };

DEFINE_SCOPE(policy, SandboxPolicy *, cordon_policy_free)

typedef struct Narrowing {
    Arena arena;
    const Template *origin;
    SandboxConfig *config; /* NULL until the first change */
    SandboxError *error;
} Narrowing;

static int clone_config(Narrowing *self)
{
    if (!self->config)
        self->config = cordon_config_clone(self->origin->given);
    if (!self->config)
        return fail_memory(self->error);
    return 0;
}

static int set(Narrowing *self, const char *key, const char *value)
{
    if (clone_config(self) < 0)
        return -1;
    return cordon_config_set(self->config, key, value, "the request", self->error);
}

static int add_layer(Narrowing *self, const char *json)
{
    if (!json)
        return fail_memory(self->error);
    if (clone_config(self) < 0)
        return -1;
    return cordon_config_add_json(self->config, json, "the request", self->error);
}

static int narrow_limit(Narrowing *self, const cJSON *given, const char *name, bool best_effort)
{
    const SandboxSpec *spec = &self->origin->spec;
    const struct {
        const char *name;
        KeyType type;
        uint64_t most, bit;
    } limits[] = {{"memory", KEY_MEBIBYTES, spec->memory, CORDON_ENFORCES_MEMORY},
                  {"disk", KEY_MEBIBYTES, spec->disk, CORDON_ENFORCES_DISK},
                  {"pids", KEY_COUNT, spec->pids, CORDON_ENFORCES_PIDS},
                  {"cpus", KEY_THOUSANDTHS, spec->millicpus, CORDON_ENFORCES_CPUS}};
    for (size_t i = 0; i < COUNT(limits); i++) {
        if (!text_equal(name, limits[i].name))
            continue;
        int64_t amount = schema_amount(limits[i].type, given);
        if (amount <= 0)
            return cordon_fail(self->error, CORDON_E_INVALID, 0, "metadata: %s takes an amount above 0", given->string);
        if (limits[i].most && (uint64_t)amount > limits[i].most)
            return 0;
        if (best_effort && !(spec->needs & limits[i].bit) && set(self, "limits.best_effort", name) < 0)
            return -1;
        return set(self, arena_format(&self->arena, "limits.%s", name), given->valuestring);
    }
    return cordon_fail(self->error, CORDON_E_INVALID, 0,
                       "metadata: there is no %.80s; the limits are memory, disk, pids and cpus", given->string);
}

static int narrow_limits(Narrowing *self, const cJSON *metadata)
{
    Strings weaker = strings_split(&self->arena, json_text(metadata, E2B_LIMIT_PREFIX "best_effort"), ", ");
    const cJSON *item;
    cJSON_ArrayForEach(item, metadata) {
        if (!item->string || !cJSON_IsString(item))
            continue;
        const char *name = text_after(item->string, E2B_LIMIT_PREFIX);
        if (name && !text_equal(name, "best_effort") &&
            narrow_limit(self, item, name, strings_contain(weaker.items, name)) < 0)
            return -1;
    }
    return 0;
}

/* No pattern allows these, so a client must not gain one by naming it. */
static int list_own_addresses(Narrowing *self, Strings *addresses)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return cordon_fail(self->error, CORDON_E_IO, errno, "list this machine's own addresses");
    for (const struct ifaddrs *item = interfaces; item; item = item->ifa_next) {
        const struct sockaddr *own = item->ifa_addr;
        char text[INET6_ADDRSTRLEN];
        if (own && own->sa_family == AF_INET)
            inet_ntop(AF_INET, &((const struct sockaddr_in *)own)->sin_addr, text, sizeof text);
        else if (own && own->sa_family == AF_INET6)
            inet_ntop(AF_INET6, &((const struct sockaddr_in6 *)own)->sin6_addr, text, sizeof text);
        else
            continue;
        strings_add(&self->arena, addresses, arena_text(&self->arena, text));
    }
    freeifaddrs(interfaces);
    return arena_check(&self->arena, self->error);
}

/* A policy does not say where a secret's value comes from, so that is taken from the operator's config. */
static void restore_source(Narrowing *self, cJSON *secret, const cJSON *configured)
{
    const cJSON *entry;
    cJSON_ArrayForEach(entry, configured) {
        cJSON *from = json_member(entry, "from");
        if (!from || !text_equal(json_text(entry, "env"), json_text(secret, "env")))
            continue;
        if (!cJSON_AddItemReferenceToObject(secret, "from", from))
            self->arena.failed = true;
        return;
    }
}

static int allow_only(Narrowing *self, const char *const *hosts)
{
    AUTO(policy_scope) SandboxPolicy *policy = NULL;
    AUTO_FREE char *text = NULL;
    Strings own = {0};
    if (list_own_addresses(self, &own) < 0 || cordon_config_policy(self->origin->config, &policy, self->error) < 0)
        return -1;
    if (cordon_policy_narrow(policy, hosts, own.items, &text, self->error) < 0)
        return cordon_fail_within(self->error, "allowOut");
    AUTO_JSON cJSON *configured = read_setting(&self->arena, self->origin->config, "secrets");
    AUTO_JSON cJSON *narrowed = json_parse(text, strlen(text), self->error);
    if (!narrowed)
        return -1;
    cJSON *secret;
    cJSON_ArrayForEach(secret, json_member(narrowed, "secrets"))
        restore_source(self, secret, configured);

    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "network", '{');
    json_put_value(&json, "allow", json_member(json_member(narrowed, "network"), "allow"));
    json_end(&json, '}');
    json_put_value(&json, "secrets", json_member(narrowed, "secrets"));
    json_end(&json, '}');
    AUTO_FREE char *layer = json_finish(&json);
    return add_layer(self, layer);
}

static int read_list(Narrowing *self, const cJSON *network, const char *name, Strings *list)
{
    const cJSON *given = json_member(network, name);
    *list = json_strings(&self->arena, given);
    if (!given || cJSON_IsNull(given) ||
        (cJSON_IsArray(given) && list->count == (size_t)cJSON_GetArraySize(given) && list->count <= MOST_HOSTS))
        return 0;
    return cordon_fail(self->error, CORDON_E_INVALID, 0, "network.%s must be a list of at most %d strings", name,
                       MOST_HOSTS);
}

static int check_members(Narrowing *self, const cJSON *body)
{
    static const char *const known[] = {"allowOut",        "denyOut",    "allowPublicTraffic", "rules",
                                        "maskRequestHost", "httpsPorts", "egressProxy",        NULL};
    const cJSON *network = json_member(body, "network");
    const cJSON *internet = json_member(body, "allow_internet_access");
    const cJSON *item;
    if ((network && !cJSON_IsObject(network) && !cJSON_IsNull(network)) ||
        (internet && !cJSON_IsBool(internet) && !cJSON_IsNull(internet)))
        return cordon_fail(self->error, CORDON_E_INVALID, 0,
                           "`network` must be an object, and `allow_internet_access` true or false");
    cJSON_ArrayForEach(item, network)
        if (!strings_contain(known, item->string) && (item->child || cJSON_IsString(item) || cJSON_IsTrue(item)))
            return cordon_fail(self->error, CORDON_E_INVALID, 0, "cordon serve does not support `network.%.80s`",
                               item->string);
    const cJSON *mask = json_member(network, "maskRequestHost");
    if (mask && !cJSON_IsNull(mask) && !(cJSON_IsString(mask) && *mask->valuestring && is_one_line(mask->valuestring)))
        return cordon_fail(self->error, CORDON_E_INVALID, 0, "network.maskRequestHost must be a host's name");
    const cJSON *ports = json_member(network, "httpsPorts");
    bool are_ports = !ports || cJSON_IsNull(ports) || cJSON_IsArray(ports);
    cJSON_ArrayForEach(item, ports)
        are_ports &= cJSON_IsNumber(item);
    if (!are_ports)
        return cordon_fail(self->error, CORDON_E_INVALID, 0, "network.httpsPorts must be a list of numbers");
    return 0;
}

#define EVERYWHERE "0.0.0.0/0"

static int narrow_network(Narrowing *self, const cJSON *body)
{
    const cJSON *network = json_member(body, "network");
    uint64_t mode = self->origin->spec.network;
    Strings allow, deny;
    if (check_members(self, body) < 0 || read_list(self, network, "allowOut", &allow) < 0 ||
        read_list(self, network, "denyOut", &deny) < 0)
        return -1;
    bool closed = cJSON_IsFalse(json_member(body, "allow_internet_access")) || strings_contain(deny.items, EVERYWHERE);
    if (allow.count && mode == CORDON_NETWORK_NONE)
        return cordon_fail(self->error, CORDON_E_DENIED, 0,
                           "allowOut: the server's policy allows no network; its operator can pass --allow-host");
    if (allow.count && !closed)
        return cordon_fail(self->error, CORDON_E_INVALID, 0,
                           "allowOut alone would leave every other host open; add \"" EVERYWHERE "\" to denyOut");
    if (mode == CORDON_NETWORK_NONE || (!closed && !deny.count))
        return 0;
    if (closed && !allow.count && mode == CORDON_NETWORK_ALL)
        return add_layer(self, "{\"network\":\"none\"}");
    if (closed && !allow.count)
        return add_layer(self, "{\"network\":{\"allow\":[],\"deny\":\"*\"},\"secrets\":[]}");
    if (mode == CORDON_NETWORK_ALL)
        return cordon_fail(self->error, CORDON_E_REFUSED, 0,
                           "the server's network is unfiltered, so it can only be on or off; for lists of hosts, its "
                           "operator can pass --allow-host '*' in place of --network all");
    if (allow.count && allow_only(self, allow.items) < 0)
        return -1;
    EACH_STRING(entry, deny.items)
        if (!text_equal(*entry, EVERYWHERE) && !text_equal(*entry, "::/0") && set(self, "network.deny", *entry) < 0)
            return -1;
    return 0;
}

/* A sandbox trusts Cordon's certificate authority only if it opens with a rule that needs one. This rule forbids
 * nothing real, and lets headers be set, or the operator's secrets and methods apply again after a later change. */
static int keep_authority(Narrowing *self, const cJSON *body)
{
    const cJSON *rules = network_rules_of(body);
    uint64_t mode = self->origin->spec.network;
    if (mode == CORDON_NETWORK_ALL && cJSON_GetArraySize(rules))
        return cordon_fail(self->error, CORDON_E_REFUSED, 0,
                           "the server's network is unfiltered, so it cannot set headers; its operator can pass "
                           "--allow-host '*' in place of --network all");
    bool is_wanted = cJSON_IsObject(rules) || (self->config && self->origin->intercepts);
    if (mode != CORDON_NETWORK_RULES || !is_wanted)
        return 0;
    return add_layer(self, "{\"network\":{\"deny\":[{\"host\":\"cordon.invalid\",\"methods\":\"TRACE\"}]}}");
}

/* An image's files all belong to the sandbox's one account, and installers want that to be root. */
static int follow_recipe(Narrowing *self, const Box *box)
{
    const char *image = json_text(box->recipe, "image");
    if (image && (recipe_check_image(box->tenant, image, self->error) < 0 || set(self, "image", image) < 0 ||
                  set(self, "run_as", "root") < 0))
        return -1;
    const cJSON *limit;
    cJSON_ArrayForEach(limit, json_member(box->recipe, "limits"))
        if (narrow_limit(self, limit, limit->string, true) < 0)
            return -1;
    return 0;
}

static int mount_volumes(Narrowing *self, Tenant *tenant, const cJSON *mounts)
{
    if (!mounts || cJSON_IsNull(mounts) || (cJSON_IsArray(mounts) && !mounts->child))
        return 0;
    if (clone_config(self) < 0)
        return -1;
    return volumes_mount(tenant, mounts, self->config, self->error);
}

int narrow_config(const Box *box, const cJSON *body, SandboxConfig **config, SandboxError *error)
{
    Narrowing self = {.origin = box->origin, .error = error};
    int status = follow_recipe(&self, box);
    if (status == 0)
        status = narrow_limits(&self, json_member(body, "metadata"));
    if (status == 0)
        status = mount_volumes(&self, box->tenant, json_member(body, "volumeMounts"));
    if (status == 0)
        status = narrow_network(&self, body);
    if (status == 0)
        status = keep_authority(&self, body);
    if (status == 0)
        status = arena_check(&self.arena, error);
    if (status == 0 && self.config)
        status = add_server_defaults(self.config, error);
    *config = self.config;
    arena_free(&self.arena);
    return status;
}
