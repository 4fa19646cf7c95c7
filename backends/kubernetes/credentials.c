/* Who we are to the cluster, and whom we trust to be it: certificates, tokens and credential plugins. */
#include "base/base64.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/path.h"
#include "base/system.h"
#include "kubernetes/cluster.h"

#include <cordon/plugin.h>
#include <fcntl.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): macOS has no header for it */

/* A plugin may wait for a person to log in with a browser. */
enum { LARGEST_CREDENTIAL = 4 << 20, PLUGIN_MS = 120000 };

/* Keys and certificates, in PEM. */
typedef struct Material {
    Buffer roots, certificate, key, token;
} Material;

static void material_free(Material *material)
{
    buffer_free(&material->roots);
    buffer_free(&material->certificate);
    buffer_free(&material->key);
    buffer_free(&material->token);
}

static int read_file(Cluster *cluster, const Entry *entry, const char *field, Buffer *content, SandboxError *error)
{
    const char *name = text_at(entry->fields, field);
    if (!name)
        return 0;
    const char *path = path_join(&cluster->arena, entry->directory, name);
    if (io_read_file(AT_FDCWD, path, content, LARGEST_CREDENTIAL) < 0)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "read the cluster's %s, '%s'", field, path);
    if (!content->size)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the cluster's %s, '%s', is empty", field, path);
    return 0;
}

/* FIELD-data holds it, or else FIELD names its file. */
static int read_pem(Cluster *cluster, const Entry *entry, const char *field, Buffer *content, SandboxError *error)
{
    const char *encoded = text_at(entry->fields, arena_format(&cluster->arena, "%s-data", field));
    if (!encoded)
        return read_file(cluster, entry, field, content, error);
    if (!base64_decode(content, encoded) || !content->size)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the kubeconfig's %s-data is not base64", field);
    return 0;
}

/* Older releases of libcurl take only files, and a key must not reach a disk. */
static int as_file(Cluster *cluster, const Buffer *content, const char **path, SandboxError *error)
{
    if (buffer_check(content, error) < 0)
        return -1;
    if (!content->size)
        return 0;
    AUTO_FD int fd = system_memory_file("cordon-kubernetes");
    if (fd < 0 || io_write_all(fd, content->data, content->size) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "keep the cluster's certificates");
    *path = arena_format(&cluster->arena, "/proc/self/fd/%d", fd);
    size_t count = cluster->memory_files.count;
    LIST_ADD(&cluster->arena, &cluster->memory_files, fd);
    if (cluster->memory_files.count > count)
        take_fd(&fd);
    return arena_check(&cluster->arena, error);
}

static void put_cluster_info(JsonWriter *json, const Cluster *cluster, const Buffer *roots)
{
    static const char *const copied[] = {"tls-server-name", "insecure-skip-tls-verify", "proxy-url", NULL};
    json_begin(json, "cluster", '{');
    json_put_text(json, "server", cluster->server);
    if (roots->size)
        json_put_base64(json, "certificate-authority-data", roots->data, roots->size);
    EACH_STRING(name, copied)
        if (json_member(cluster->site.fields, *name))
            json_put_value(json, *name, json_member(cluster->site.fields, *name));
    const cJSON *extensions = json_member(cluster->site.fields, "extensions");
    const cJSON *item;
    cJSON_ArrayForEach(item, extensions)
        if (text_equal(text_at(item, "name"), "client.authentication.k8s.io/exec") && json_member(item, "extension"))
            json_put_value(json, "config", json_member(item, "extension"));
    json_end(json, '}');
}

static Strings plugin_variables(Arena *arena, const Cluster *cluster, const cJSON *plugin, const Buffer *roots)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "kind", "ExecCredential");
    json_put_text(&json, "apiVersion", text_at(plugin, "apiVersion"));
    json_begin(&json, "spec", '{');
    json_put_bool(&json, "interactive", false);
    if (cJSON_IsTrue(json_member(plugin, "provideClusterInfo")))
        put_cluster_info(&json, cluster, roots);
    json_end(&json, '}');
    json_end(&json, '}');
    AUTO_FREE char *info = json_finish(&json);
    if (!info)
        arena->failed = true;

    Strings added = {0};
    const cJSON *listed = json_member(plugin, "env");
    const cJSON *item;
    cJSON_ArrayForEach(item, listed)
        if (text_at(item, "name"))
            environment_add(arena, &added, text_at(item, "name"), text_or(text_at(item, "value"), ""));
    environment_add(arena, &added, "KUBERNETES_EXEC_INFO", text_or(info, ""));
    return environment_merge(arena, (const char *const *)environ, added.items);
}

static int plugin_command(Arena *arena, const Cluster *cluster, const cJSON *plugin, Strings *argv, SandboxError *error)
{
    const char *name = text_at(plugin, "command");
    if (!name || !text_at(plugin, "apiVersion"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the kubeconfig's `exec` needs a command and an apiVersion");
    if (text_equal(text_at(plugin, "interactiveMode"), "Always"))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "the credential plugin '%s' must have a terminal, which Cordon does not give it", name);
    const char *program = path_find_program(arena, name);
    if (strchr(name, '/'))
        program = path_join(arena, cluster->user.directory, name);
    if (!program || access(program, X_OK) < 0)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "the credential plugin '%s' is not installed. %s", name,
                           api_quote(arena, text_or(text_at(plugin, "installHint"), "The kubeconfig names it.")));
    strings_add(arena, argv, program);
    const cJSON *arguments = json_member(plugin, "args");
    const cJSON *argument;
    cJSON_ArrayForEach(argument, arguments) {
        if (!cJSON_IsString(argument))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "each argument of the plugin '%s' must be a text", name);
        strings_add(arena, argv, argument->valuestring);
    }
    return 0;
}

static int collect(void *context, const void *data, size_t size)
{
    Buffer *buffer = context;
    if (buffer->size + size > LARGEST_CREDENTIAL)
        return -1;
    buffer_add(buffer, data, size);
    return 0;
}

static int take_plugin_answer(const cJSON *plugin, const Buffer *said, Material *material, SandboxError *error)
{
    AUTO_JSON cJSON *answer = message_parse(buffer_text(said), said->size, NULL);
    buffer_add_text(&material->token, text_or(text_at(answer, "status.token"), ""));
    buffer_add_text(&material->certificate, text_or(text_at(answer, "status.clientCertificateData"), ""));
    buffer_add_text(&material->key, text_or(text_at(answer, "status.clientKeyData"), ""));
    if (material->token.size || material->certificate.size)
        return 0;
    /* What it printed may be a secret, so it is not quoted. */
    return cordon_fail(error, CORDON_E_SETUP, 0,
                       "the credential plugin '%s' printed no ExecCredential with a token "
                       "or a certificate",
                       text_at(plugin, "command"));
}

static int run_plugin(const Cluster *cluster, const cJSON *plugin, Material *material, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Strings argv = {0};
    if (plugin_command(&arena, cluster, plugin, &argv, error) < 0)
        return -1;
    AUTO_BUFFER Buffer said = {0};
    AUTO_BUFFER Buffer complaint = {0};
    SandboxRequest request = {.size = sizeof request,
                              .argv = argv.items,
                              .env = plugin_variables(&arena, cluster, plugin, &material->roots).items,
                              .input_fd = -1,
                              .control_fd = -1,
                              .out = {collect, &said, -1},
                              .err = {collect, &complaint, -1},
                              .timeout_ms = PLUGIN_MS};
    SandboxResult result = {.size = sizeof result};
    if (arena_check(&arena, error) < 0 || cordon_spawn(NULL, &request, &result, error) < 0)
        return -1;
    if (result.outcome != CORDON_EXITED || result.exit_code)
        return cordon_fail(error, CORDON_E_SETUP, 0, "the credential plugin '%s' %s: %s", text_at(plugin, "command"),
                           result.outcome == CORDON_TIMED_OUT ? "did not finish in two minutes" : "failed",
                           api_quote(&arena, buffer_text(&complaint)));
    return take_plugin_answer(plugin, &said, material, error);
}

static int read_user(Cluster *cluster, Material *material, SandboxError *error)
{
    const Entry *user = &cluster->user;
    if (read_pem(cluster, user, "client-certificate", &material->certificate, error) < 0 ||
        read_pem(cluster, user, "client-key", &material->key, error) < 0 ||
        read_file(cluster, user, "tokenFile", &material->token, error) < 0)
        return -1;
    if (!material->token.size)
        buffer_add_text(&material->token, text_or(text_at(user->fields, "token"), ""));
    if (material->token.size || material->certificate.size)
        return 0;
    const cJSON *plugin = json_member(user->fields, "exec");
    if (cJSON_IsObject(plugin))
        return run_plugin(cluster, plugin, material, error);
    if (cJSON_IsObject(json_member(user->fields, "auth-provider")) || text_at(user->fields, "username"))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "the kubeconfig's user has an auth-provider or a password, which Kubernetes has retired; "
                           "use a token, a certificate or an `exec` plugin");
    return 0;
}

static void add_header(Cluster *cluster, Strings *headers, const char *name, const char *value)
{
    if (value)
        strings_add(&cluster->arena, headers, arena_format(&cluster->arena, "%s: %s", name, value));
}

/* Without these, calls would have the rights of the real user, which are likely to be wider. */
static void add_impersonation(Cluster *cluster, Strings *headers)
{
    Arena *arena = &cluster->arena;
    const cJSON *user = cluster->user.fields;
    add_header(cluster, headers, "Impersonate-User", text_at(user, "as"));
    add_header(cluster, headers, "Impersonate-Uid", text_at(user, "as-uid"));
    Strings groups = json_strings(arena, json_member(user, "as-groups"));
    EACH_STRING(group, groups.items)
        add_header(cluster, headers, "Impersonate-Group", *group);
    const cJSON *extras = json_member(user, "as-user-extra");
    const cJSON *extra;
    cJSON_ArrayForEach(extra, extras) {
        const char *name = arena_format(arena, "Impersonate-Extra-%s", http_escape(arena, text_or(extra->string, "")));
        Strings values = json_strings(arena, extra);
        EACH_STRING(value, values.items)
            add_header(cluster, headers, name, *value);
    }
}

static int set_headers(Cluster *cluster, const Buffer *token, SandboxError *error)
{
    Arena *arena = &cluster->arena;
    Strings headers = {0};
    add_header(cluster, &headers, "Host", cluster->authority);
    Strings words = strings_split(arena, text_skip_bom(buffer_text(token)), " \t\r\n");
    if (words.count > 1)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the cluster's token holds a space or a line break");
    if (words.count)
        add_header(cluster, &headers, "Authorization", arena_format(arena, "Bearer %s", words.items[0]));
    add_impersonation(cluster, &headers);
    EACH_STRING(header, headers.items)
        if (strpbrk(*header, "\r\n"))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "a name in the kubeconfig's `as` holds a line break");
    if (buffer_check(token, error) < 0 || arena_check(arena, error) < 0)
        return -1;
    cluster->headers = headers;
    return 0;
}

int credentials_load(Cluster *cluster, SandboxError *error)
{
    AUTO(material_free) Material material = {0};
    HttpClient *http = &cluster->http;
    /* As with kubectl, nothing secret goes to a server without TLS, such as `kubectl proxy`. */
    if (!text_after(cluster->server, "https://"))
        return set_headers(cluster, &material.token, error);
    if (read_pem(cluster, &cluster->site, "certificate-authority", &material.roots, error) < 0)
        return -1;
    if (material.roots.size && http->insecure)
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "the kubeconfig's cluster has both a certificate-authority and insecure-skip-tls-verify");
    if (read_user(cluster, &material, error) < 0)
        return -1;
    if (material.certificate.size && !material.key.size)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the kubeconfig's user has a certificate, and no key for it");
    if (as_file(cluster, &material.roots, &http->ca_file, error) < 0 ||
        as_file(cluster, &material.certificate, &http->cert_file, error) < 0 ||
        as_file(cluster, &material.key, &http->key_file, error) < 0)
        return -1;
    return set_headers(cluster, &material.token, error);
}
