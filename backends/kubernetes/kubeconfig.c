/* Finds the cluster, the user and the namespace: in the kubeconfigs, or else in the pod that Cordon itself runs in. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/schema.h"
#include "base/system.h"
#include "kubernetes/cluster.h"
#include "kubernetes/yaml-read.h"

#include <fcntl.h>

#define ACCOUNT_DIRECTORY "/var/run/secrets/kubernetes.io/serviceaccount"

enum { LARGEST_KUBECONFIG = 16 << 20, LONGEST_NAMESPACE = 63, DEFAULT_TIMEOUT_MS = 15000 };

/* In the order of `documents`. */
typedef struct Sources {
    Strings paths;
    Buffer names; /* for messages */
} Sources;

static int add_file(Cluster *cluster, Sources *sources, const char *name, bool must_exist, SandboxError *error)
{
    const char *path = path_absolute(&cluster->arena, NULL, name);
    AUTO_BUFFER Buffer text = {0};
    if (!path || io_read_file(AT_FDCWD, path, &text, LARGEST_KUBECONFIG) < 0) {
        if (errno == ENOENT && !must_exist)
            return 0;
        return cordon_fail(error, CORDON_E_CONFIG, errno, "read the kubeconfig '%s'", name);
    }
    cJSON *document = yaml_read(buffer_text(&text), text.size, error);
    if (!document)
        return cordon_fail_within(error, "the kubeconfig '%s'", path);
    cJSON_AddItemToArray(cluster->documents, document);
    if (!cJSON_IsObject(document) && !cJSON_IsNull(document))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "'%s' is not a kubeconfig", path);
    strings_add(&cluster->arena, &sources->paths, path);
    buffer_join(&sources->names, ":", path);
    return arena_check(&cluster->arena, error);
}

static int read_files(Cluster *cluster, Sources *sources, const char *named, SandboxError *error)
{
    if (named)
        return add_file(cluster, sources, named, true, error);
    Strings listed = strings_split(&cluster->arena, text_or(system_variable("KUBECONFIG"), ""), ":");
    const char *home = path_home(&cluster->arena);
    if (!listed.count && home)
        return add_file(cluster, sources, path_join(&cluster->arena, home, ".kube/config"), false, error);
    EACH_STRING(path, listed.items)
        if (add_file(cluster, sources, *path, false, error) < 0)
            return -1;
    return 0;
}

/* The first file that has the name gives the whole entry. `kind` is "cluster", "user" or "context". */
static int find_entry(Cluster *cluster, const Sources *sources, const char *kind, const char *name, Entry *entry,
                      SandboxError *error)
{
    const char *list_name = arena_format(&cluster->arena, "%ss", kind);
    Suggestion suggestion = {.word = name};
    const cJSON *document = cluster->documents->child;
    for (size_t i = 0; i < sources->paths.count; i++, document = document->next) {
        const cJSON *list = json_member(document, list_name);
        const cJSON *item;
        cJSON_ArrayForEach(item, list) {
            const char *own_name = text_or(text_at(item, "name"), "");
            if (text_equal(own_name, name)) {
                *entry = (Entry){json_member(item, kind), path_parent(&cluster->arena, sources->paths.items[i])};
                return 0;
            }
            suggestion_offer(&suggestion, own_name);
        }
    }
    const char *hint = "";
    if (suggestion.best)
        hint = arena_format(&cluster->arena, "; did you mean '%s'?", suggestion.best);
    return cordon_fail(error, CORDON_E_CONFIG, 0, "the kubeconfig '%s' has no %s '%s'%s", buffer_text(&sources->names),
                       kind, name, hint);
}

static const char *current_context(const Cluster *cluster)
{
    const cJSON *document;
    cJSON_ArrayForEach(document, cluster->documents)
        if (text_at(document, "current-context"))
            return text_at(document, "current-context");
    return NULL;
}

static int use_context(Cluster *cluster, const Sources *sources, const char *name, SandboxError *error)
{
    Entry context = {0};
    if (find_entry(cluster, sources, "context", name, &context, error) < 0)
        return -1;
    const char *site = text_or(text_at(context.fields, "cluster"), "");
    const char *user = text_at(context.fields, "user");
    if (find_entry(cluster, sources, "cluster", site, &cluster->site, error) < 0)
        return -1;
    if (user && find_entry(cluster, sources, "user", user, &cluster->user, error) < 0)
        return -1;
    cluster->namespace = text_at(context.fields, "namespace");
    cluster->server = text_at(cluster->site.fields, "server");
    if (!cluster->server)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the kubeconfig's cluster '%s' has no server", site);
    return 0;
}

static int use_own_account(Cluster *cluster, const char *host, const char *port, SandboxError *error)
{
    static const char text[] = "{\"certificate-authority\": \"ca.crt\", \"tokenFile\": \"token\"}";
    cJSON *fields = json_parse(text, strlen(text), error);
    if (!fields)
        return -1;
    cJSON_AddItemToArray(cluster->documents, fields);
    cluster->site = (Entry){fields, ACCOUNT_DIRECTORY};
    cluster->user = cluster->site;
    if (strchr(host, ':'))
        host = arena_format(&cluster->arena, "[%s]", host);
    cluster->server = arena_format(&cluster->arena, "https://%s:%s", host, port);
    char name[LONGEST_NAMESPACE + 2];
    io_read_setting(AT_FDCWD, ACCOUNT_DIRECTORY "/namespace", name, sizeof name);
    if (*name)
        cluster->namespace = arena_bytes(&cluster->arena, name, strcspn(name, "\r\n"));
    return 0;
}

static int choose(Cluster *cluster, const Sources *sources, const cJSON *options, SandboxError *error)
{
    const char *context = text_or(text_at(options, "context"), current_context(cluster));
    const char *host = system_variable("KUBERNETES_SERVICE_HOST");
    const char *port = system_variable("KUBERNETES_SERVICE_PORT");
    if (context && sources->paths.count)
        return use_context(cluster, sources, context, error);
    if (!context && !text_at(options, "kubeconfig") && host && port && access(ACCOUNT_DIRECTORY "/token", F_OK) == 0)
        return use_own_account(cluster, host, port, error);
    if (sources->paths.count)
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                           "the kubeconfig '%s' has no current context; set backends.kubernetes.context",
                           buffer_text(&sources->names));
    return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                       "there is no kubeconfig in $KUBECONFIG or ~/.kube/config; set backends.kubernetes.kubeconfig");
}

static bool is_loopback(const char *host)
{
    if (text_after(host, "127."))
        return !host[strspn(host, "0123456789.")];
    return text_equal(host, "localhost") || text_equal(host, "[::1]");
}

static void choose_proxy(Cluster *cluster, const char *host)
{
    const char *proxy = text_at(cluster->site.fields, "proxy-url");
    /* kubectl leaves names to a SOCKS proxy, which libcurl spells otherwise. */
    if (proxy && text_after(proxy, "socks5://"))
        proxy = arena_format(&cluster->arena, "socks5h://%s", text_after(proxy, "socks5://"));
    cluster->http.proxy = proxy;
    cluster->http.direct = !proxy && is_loopback(host);
}

static int parse_server(Cluster *cluster, SandboxError *error)
{
    Arena *arena = &cluster->arena;
    if (!strstr(cluster->server, "://"))
        cluster->server = arena_format(arena, "https://%s", cluster->server);
    const char *secure = text_after(cluster->server, "https://");
    const char *rest = text_or(secure, text_after(cluster->server, "http://"));
    if (!rest || !strcspn(rest, "/") || strpbrk(rest, " \t\r\n?#@"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "the kubeconfig's server must be https://HOST[:PORT][/PATH]");
    size_t authority_size = strcspn(rest, "/");
    size_t size = strlen(rest);
    while (rest[size - 1] == '/')
        size--;
    cluster->authority = arena_bytes(arena, rest, authority_size);
    cluster->prefix = arena_bytes(arena, rest + authority_size, size - authority_size);

    /* The colons of an IPv6 address lie within brackets. */
    const char *after_address = text_or(strchr(cluster->authority, ']'), cluster->authority);
    const char *port = after_address + strcspn(after_address, ":");
    const char *host = arena_bytes(arena, cluster->authority, (size_t)(port - cluster->authority));
    choose_proxy(cluster, host);
    const char *name = text_at(cluster->site.fields, "tls-server-name");
    if (name && secure)
        cluster->http.connect_to = arena_format(arena, "::%s:", host);
    else
        name = host;
    cluster->http.base = arena_format(arena, "%s://%s%s%s", secure ? "https" : "http", name, port, cluster->prefix);
    cluster->http.name = arena_format(arena, "the cluster at %s", cluster->server);
    cluster->http.insecure = cJSON_IsTrue(json_member(cluster->site.fields, "insecure-skip-tls-verify"));
    return 0;
}

static int choose_namespace(Cluster *cluster, const cJSON *options, SandboxError *error)
{
    const char *name = text_or(text_at(options, "namespace"), text_or(cluster->namespace, "default"));
    if (strlen(name) > LONGEST_NAMESPACE || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "'%s' cannot be a namespace, which has up to 63 small letters, digits and dashes",
                           api_quote(&cluster->arena, name));
    cluster->namespace = arena_text(&cluster->arena, name);
    return 0;
}

int cluster_locate(Cluster *cluster, const cJSON *options, SandboxError *error)
{
    *cluster = (Cluster){.http = HTTP_CLIENT, .turn = PTHREAD_MUTEX_INITIALIZER, .documents = cJSON_CreateArray()};
    if (!cluster->documents)
        return fail_memory(error);
    cluster->http.timeout_ms = schema_amount(KEY_DURATION, json_member(options, "timeout"));
    if (cluster->http.timeout_ms <= 0)
        cluster->http.timeout_ms = DEFAULT_TIMEOUT_MS;
    Sources sources = {0};
    int status = read_files(cluster, &sources, text_at(options, "kubeconfig"), error);
    if (status == 0)
        status = choose(cluster, &sources, options, error);
    buffer_free(&sources.names);
    if (status < 0 || parse_server(cluster, error) < 0 || choose_namespace(cluster, options, error) < 0)
        return -1;
    return arena_check(&cluster->arena, error);
}

void cluster_close(Cluster *cluster)
{
    http_client_close(&cluster->http);
    for (size_t i = 0; i < cluster->memory_files.count; i++)
        close(cluster->memory_files.items[i]);
    cJSON_Delete(cluster->documents);
    arena_free(&cluster->arena);
}
