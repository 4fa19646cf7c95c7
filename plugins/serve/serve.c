/* Start and shutdown. */
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "serve/build.h"
#include "serve/replicas.h"
#include "serve/state.h"
#include "serve/usage.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>

/* The pipe only cuts the wait for the next tick short. */
static atomic_bool stopping;
static int stop_pipe[2];

static void ask_to_stop(int number)
{
    int saved = errno;
    stopping = true;
    (void)!write(stop_pipe[1], &number, 1);
    errno = saved;
}

static int catch_signals(SandboxError *error)
{
    if (system_pipe(stop_pipe) < 0 || io_set_nonblocking(stop_pipe[1]) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a pipe");
    struct sigaction action = {.sa_handler = ask_to_stop, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* Under nohup, a hang-up stays ignored. */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    return 0;
}

DEFINE_SCOPE(addresses, struct addrinfo *, freeaddrinfo)

static bool is_loopback(const struct addrinfo *address)
{
    char host[NI_MAXHOST];
    if (getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST))
        return false;
    return text_after(host, "127.") || text_after(host, "::ffff:127.") || text_equal(host, "::1");
}

static int open_listener(Server *server, SandboxError *error)
{
    const char *text = server->listen;
    const char *colon = strrchr(text, ':');
    const char *host = "";
    const char *port = text;
    if (colon) {
        size_t size = (size_t)(colon - text);
        port = colon + 1;
        if (*text == '[' && colon[-1] == ']')
            host = arena_bytes(&server->arena, text + 1, size - 2);
        else
            host = arena_bytes(&server->arena, text, size);
    }
    if (!*port || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX)
        return cordon_fail(error, CORDON_E_INVALID, 0, "--listen: expected HOST:PORT, as in 127.0.0.1:8790, not '%s'",
                           text);
    AUTO(addresses_scope) struct addrinfo *found = NULL;
    int cause = getaddrinfo(*host ? host : "127.0.0.1", port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (cause)
        return cordon_fail(error, CORDON_E_INVALID, 0, "--listen: find '%s': %s", host, gai_strerror(cause));
    if (!server->certificate && !server->plain_http && !is_loopback(found))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "on %s, the key and all data would travel in the clear; pass --tls-cert and --tls-key, or "
                           "--plain-http behind a proxy that adds TLS",
                           text);
    AUTO_FD int fd = socket(found->ai_family, SOCK_STREAM, 0);
    if (fd < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "listen on %s", text);
    return take_fd(&fd);
}

/* Returns the server's URL. The port may have been the kernel's choice. */
static const char *settle_address(Server *server, int listener, SandboxError *error)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[64] = "";
    char port[8] = "";
    if (getsockname(listener, (struct sockaddr *)&address, &size) < 0 ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV)) {
        cordon_fail(error, CORDON_E_SETUP, errno, "find the address that %s gave", server->listen);
        return NULL;
    }
    if (!server->domain)
        server->domain = arena_format(&server->arena, "localhost:%s", port);
    return arena_format(&server->arena, strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
                        server->certificate ? "https" : "http", host, port);
}

static int announce(const Server *server, const char *url, SandboxError *error)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "url", url);
    if (server->key_generated)
        json_put_text(&json, "api_key", server->key);
    json_end(&json, '}');
    AUTO_FREE char *text = json_finish(&json);
    if (!text)
        return fail_memory(error);
    if (server->print_json)
        puts(text);
    else if (server->key_generated)
        printf("Listening on %s\nThe key is shown only now; CORDON_API_KEY sets a lasting one. For E2B's clients:\n"
               "  export E2B_API_URL=%s E2B_SANDBOX_URL=%s E2B_VOLUME_API_URL=%s E2B_API_KEY=%s\n",
               url, url, url, url, server->key);
    else
        printf("Listening on %s\n", url);
    fflush(stdout);
    return 0;
}

static int run(Server *server, SandboxError *error)
{
    /* Each sandbox takes a few descriptors. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    AUTO_FD int listener = open_listener(server, error);
    if (listener < 0 || templates_try(server, error) < 0 || catch_signals(error) < 0)
        return -1;
    const char *url = settle_address(server, listener, error);
    if (!url || catalog_load(server, error) < 0 || boxes_load(server, error) < 0 || replicas_check(server, error) < 0 ||
        state_mark_in_use(server, error) < 0)
        return -1;
    pthread_t watcher;
    if (thread_start(&watcher, usage_watch, server) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start a thread");
    int status = http_start(server, take_fd(&listener), error);
    if (status == 0)
        status = announce(server, url, error);
    while (status == 0 && !stopping) {
        io_wait(stop_pipe[0], POLLIN, deadline_after(TICK_MS));
        boxes_expire(server);
        clients_expire(server);
        for (size_t i = 0; i < server->tenants.count; i++)
            builds_expire(&server->tenants.items[i], false);
    }
    int64_t unsaved = boxes_shut_down(server);
    pthread_join(watcher, NULL);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    if (!server->has_stale_record)
        state_mark_stopped(server);
    if (unsaved)
        return cordon_fail(error, CORDON_E_IO, 0, "%" PRId64 " of the sandboxes could not be saved", unsaved);
    return status;
}

static int serve(SandboxConfig *config, int argc, char **argv, SandboxError *error)
{
    (void)argc;
    /* Static, for a command's thread may still be leaving as this returns. */
    static Server server = {.state = -1,
                            .state_lock = -1,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER,
                            .stopped = PTHREAD_COND_INITIALIZER,
                            .health_lock = PTHREAD_MUTEX_INITIALIZER,
                            .naming_lock = PTHREAD_MUTEX_INITIALIZER};
    const char *const *arguments = (const char *const *)argv;
    if (strings_contain(arguments, "--new-key"))
        return settings_print_new_key(strings_contain(arguments, "--json"), error);
    curl_global_init(CURL_GLOBAL_DEFAULT);
    int status = settings_read(&server, config, argv + 1, error);
    if (status == 0)
        status = run(&server, error);
    settings_free(&server);
    return status;
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {
        .size = sizeof plugin,
        .kind = CORDON_COMMAND,
        .name = "serve",
        .summary = "serve sandboxes over HTTP: E2B's protocol, REST and MCP",
        .main = serve,
        .help = "Usage: cordon serve [OPTIONS]\n\n"
                "Serves sandboxes to E2B's clients, and the tools as REST (/v1/tools) and MCP (/mcp/NAME). The key\n"
                "comes from CORDON_API_KEY, or is generated and shown once. Clients can only narrow the policy.\n"
                "A status page is at /. `cordon serve --new-key` only prints a key for a tenant, and its hash.\n\n"
                "Server (also in the config, under plugins.serve):\n"
                "  --listen HOST:PORT      where to listen (127.0.0.1:8790); port 0 picks a free one\n"
                "  --key-file FILE         read the key from a file\n"
                "  --tls-cert FILE         serve HTTPS with this PEM certificate chain\n"
                "  --tls-key FILE          and this private key\n"
                "  --plain-http            listen beyond loopback with no TLS, behind a proxy\n"
                "  --state DIR             holds paused sandboxes, snapshots and volumes (one for each port)\n"
                "  --replicas HOST:PORT    each of several servers that answer as one, in the same order on all\n"
                "  --replica-index N       which of those this is, counted from 0\n"
                "  --images PATTERN        clients' builds may start from such an image; repeatable (none)\n"
                "  --shared                calls of tools that name no sandbox share one\n"
                "  --domain NAME[:PORT]    a sandbox's ports are at PORT-ID.NAME (localhost and the server's port)\n"
                "  --public-ports false    a sandbox's ports always take its traffic token\n"
                "  --structured            /mcp adds structuredContent and output schemas, for programs\n"
                "  --max-sandboxes N       open at once (1024)\n"
                "  --max-commands N        running at once in one sandbox (256)\n"
                "  --max-connections N     open at once (4096)\n"
                "  --max-upload SIZE       of one request to /files (1G)\n"
                "  --max-buffered SIZE     of all the requests, replies and output held in memory (1G)\n"
                "  --max-stored SIZE       of paused sandboxes, snapshots and built templates (32G)\n"
                "  --max-lifetime TIME     the longest timeout that a client may set (24h)\n"
                "  --ready N               sandboxes of each template to open ahead of need (4)\n"
                "  --client-timeout TIME   how long a client may stall (30s)"};
    return &plugin;
}
