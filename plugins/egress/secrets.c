/* Reads the secrets, and hands the intercept service the connections whose requests must be seen. */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "common/setting.h"
#include "egress/egress.h"

#include <fcntl.h>
#include <stdio.h>

enum { LARGEST_SECRET = 64 << 10 };

static const char *read_file(Arena *arena, SandboxSpec *spec, const char *path, SandboxError *error)
{
    AUTO_BUFFER Buffer text = {0};
    if (io_read_file(AT_FDCWD, path, &text, LARGEST_SECRET) < 0)
        cordon_fail(error, CORDON_E_CONFIG, errno, "read '%s'", path);
    else if (strlen(buffer_text(&text)) != text.size)
        cordon_fail(error, CORDON_E_CONFIG, 0, "'%s' holds a NUL byte; save it as UTF-8 text", path);
    else if (cordon_spec_guard(spec, path, CORDON_HIDE, error) == 0)
        return arena_text(arena, buffer_text(&text));
    return NULL;
}

/* The value as its source has it. The service trims and checks it. */
static const char *read_value(Arena *arena, SandboxSpec *spec, const char *name, const cJSON *from, SandboxError *error)
{
    if (json_text(from, "file"))
        return read_file(arena, spec, json_text(from, "file"), error);
    if (json_text(from, "value"))
        return json_text(from, "value");
    const char *variable = name;
    if (from)
        variable = json_text(from, "env");
    const char *value = getenv(variable);
    if (!value)
        cordon_fail(error, CORDON_E_CONFIG, 0, "$%s is not set here; export it, or give the secret a `from`", variable);
    return value;
}

static Strings git_hosts(Arena *arena, const SandboxPolicy *policy, const char *name)
{
    Strings hosts = {0};
    SandboxHostRule rule;
    char target[TARGET_SIZE];
    for (size_t i = 0; cordon_policy_host_rule(policy, i, &rule); i++)
        if (rule.name && text_equal(rule.secret, name))
            strings_add(arena, &hosts, arena_text(arena, target_text(rule.name, rule.port, target)));
    return hosts;
}

/* Several entries may name one variable, each with hosts of its own. */
static int read_secret(Arena *arena, const Egress *egress, const cJSON *entries, SandboxInterceptSecret *secret,
                       SandboxError *error)
{
    const cJSON *from = NULL;
    const cJSON *entry;
    cJSON_ArrayForEach(entry, entries) {
        const cJSON *source = json_member(entry, "from");
        if (!text_equal(json_text(entry, "env"), secret->variable))
            continue;
        if (from && source && !cJSON_Compare(from, source, true))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "it is given two sources; give each a variable of its own");
        if (source)
            from = source;
        if (json_text(entry, "prefix"))
            secret->prefix = json_text(entry, "prefix");
        if (cJSON_IsTrue(json_member(entry, "git")))
            secret->git_hosts = git_hosts(arena, egress->configured, secret->variable).items;
    }
    /* The service keeps a login's tokens itself. */
    if (json_member(from, "login"))
        return 0;
    secret->value = read_value(arena, egress->setup->spec, secret->variable, from, error);
    if (!secret->value)
        return -1;
    return cordon_spec_add_secret(egress->setup->spec, secret->variable, secret->value, error);
}

bool needs_interception(const SandboxPolicy *policy)
{
    SandboxHostRule rule;
    for (size_t i = 0; cordon_policy_host_rule(policy, i, &rule); i++)
        if (rule.secret || rule.has_request_rules)
            return true;
    return false;
}

int secrets_prepare(Egress *egress, SandboxSetup *setup, SandboxError *error)
{
    if (!needs_interception(egress->configured))
        return 0;
    AUTO_ARENA Arena arena = {0};
    AUTO_JSON cJSON *entries = setting_read(setup->config, "secrets");
    LIST(SandboxInterceptSecret) secrets = {0};
    if (!entries)
        return fail_memory(error);
    for (size_t i = 0; cordon_policy_secret_name(egress->configured, i); i++) {
        SandboxInterceptSecret secret = {.variable = cordon_policy_secret_name(egress->configured, i)};
        if (read_secret(&arena, egress, entries, &secret, error) < 0)
            return cordon_fail_within(error, "the secret %s", secret.variable);
        LIST_ADD(&arena, &secrets, secret);
    }
    if (arena_check(&arena, error) < 0)
        return -1;
    /* Whoever could change the roots would decide where a later run sends its secrets. */
    const char *ca_file = cordon_config_text(setup->config, "network.ca_file");
    if (ca_file && cordon_spec_guard(setup->spec, ca_file, CORDON_READ, error) < 0)
        return -1;
    egress->service =
        cordon_service(setup->config, CORDON_INTERCEPT_SERVICE, offsetof(SandboxInterceptService, add_roots), error);
    if (!egress->service)
        return -1;
    return egress->service->open(setup->config, setup->spec, secrets.items, secrets.count, ca_file,
                                 &egress->interceptor, error);
}

static int has_secret(void *context, uint64_t position)
{
    const Connection *connection = context;
    const Egress *egress = connection->egress;
    const char *name = cordon_policy_secret_name(egress->configured, position);
    const SandboxDestination to = {connection->to.name, .port = connection->to.port};
    HOLD(&connection->egress->lock);
    /* A new policy can take a host from a secret, but cannot give it one. */
    return cordon_policy_check_secret(egress->policy, name, &to, NULL) &&
           cordon_policy_check_secret(egress->configured, name, &to, NULL);
}

static int check_request(void *context, const char *method, const char *path, SandboxError *error)
{
    const Connection *connection = context;
    SandboxDestination to = {connection->to.name, .method = method, .path = path, .port = connection->to.port};
    SandboxDecision decision;
    if (!connection_may_reach(connection, &to, &decision)) {
        report_request_denial(connection->egress, &connection->to, method, path, decision.message);
        return cordon_fail(error, CORDON_E_DENIED, 0, "%s", decision.message);
    }
    char request[1024];
    snprintf(request, sizeof request, "%s %s", method, path);
    return report_event(connection->egress, "request", &connection->to, "request", request, error);
}

static int connect_host(void *context, SandboxError *error)
{
    Connection *connection = context;
    int fd = dial_host(connection, error);
    if (fd < 0 || !connection->forwarder)
        return fd;
    return forward_start_relay(connection, fd, error);
}

static void note_refusal(void *context, const char *reason)
{
    const Connection *connection = context;
    report_denial(connection->egress, "network", &connection->to, reason);
}

/* From here on, a closing sandbox ends the connection by shutting it down. False if that has already begun. */
static bool hand_over(Connection *connection)
{
    HOLD(&connection->egress->lock);
    connection->intercepted = !connection->egress->closing;
    return connection->intercepted;
}

void secrets_serve(Connection *connection)
{
    const Egress *egress = connection->egress;
    AUTO_ARENA Arena arena = {0};
    Strings headers = {0};
    Strings hidden = {0};
    if (!headers_copy(connection, &arena, &headers, &hidden)) {
        note_refusal(connection, "out of memory");
        return;
    }
    SandboxInterception interception = {.size = sizeof interception,
                                        .client_fd = connection->client,
                                        .host = connection->to.name,
                                        .port = connection->to.port,
                                        .context = connection,
                                        .has_secret = has_secret,
                                        .check = connection->checks_requests ? check_request : NULL,
                                        .connect = connect_host,
                                        .refused = note_refusal,
                                        .headers = headers.items,
                                        .hidden = hidden.items};
    SandboxError error;
    if (hand_over(connection) && egress->service->serve(egress->interceptor, &interception, &error) < 0)
        note_refusal(connection, error.message);
    forward_stop_relay(connection);
}
