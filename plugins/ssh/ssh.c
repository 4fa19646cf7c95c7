/* The service's table, and the files that ssh inside gets. See ssh.h. */
#include "ssh/ssh.h"
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"

#include <fcntl.h>

enum { LARGEST_PUBLIC_KEY = 64 << 10 };

static int configure(SandboxConfig *config, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Hosts hosts = {0};
    if (hosts_read(&arena, config, &hosts, error) < 0)
        return -1;
    for (const Host *host = hosts.items; host < hosts.items + hosts.count; host++) {
        const char *name = host->real.name;
        const char *target = arena_format(&arena, strchr(name, ':') ? "[%s]:%u" : "%s:%u", name, host->real.port);
        /* A company's git server is seldom public. A host's name needs no escaping. */
        const char *rule = arena_format(&arena, "{\"host\": \"%s\", \"private\": true}", target);
        if (arena_check(&arena, error) < 0 || cordon_config_set_json(config, "network.allow", rule, "--ssh", error) < 0)
            return -1;
    }
    return 0;
}

static int add_file(SandboxSpec *spec, const char *name, const Buffer *text, SandboxError *error)
{
    if (buffer_check(text, error) < 0)
        return -1;
    return cordon_spec_add_file(spec, &(SandboxFile){name, text->data, text->size}, error);
}

/* People with two accounts on one host tell them apart by the key that each alias offers. */
static int add_public_keys(SandboxSsh *ssh, const Host *host, SandboxSpec *spec, Buffer *settings, SandboxError *error)
{
    bool has_any = false;
    EACH_STRING(file, host->identity_files.items) {
        AUTO_BUFFER Buffer key = {0};
        bool is_public = text_equal(strrchr(*file, '.'), ".pub");
        const char *path = arena_format(&ssh->arena, "%s%s", *file, is_public ? "" : ".pub");
        if (io_read_file(AT_FDCWD, path, &key, LARGEST_PUBLIC_KEY) < 0)
            continue;
        Strings words = strings_split(&ssh->arena, buffer_text(&key), " \t\r\n");
        if (words.count < 2 || !text_after(words.items[1], "AAAA"))
            continue;
        key.size = 0;
        buffer_format(&key, "%s %s\n", words.items[0], words.items[1]);
        const char *name = arena_format(&ssh->arena, "ssh/key-%zu.pub", settings->size);
        if (add_file(spec, name, &key, error) < 0)
            return -1;
        buffer_format(settings, "    IdentityFile /etc/%s\n", name);
        has_any = true;
    }
    if (has_any)
        buffer_add_text(settings, "    IdentitiesOnly yes\n");
    return 0;
}

static int add_host(SandboxSsh *ssh, const Host *host, SandboxSpec *spec, Buffer *settings, SandboxError *error)
{
    buffer_format(settings, "Host %s\n    HostName %s\n    Port %u\n    UpdateHostKeys no\n", host->alias,
                  host->real.name, host->real.port);
    if (*host->key_name != '[')
        buffer_format(settings, "    HostKeyAlias %s\n", host->key_name);
    if (host->user && !strpbrk(host->user, "\"\\"))
        buffer_format(settings, "    User \"%s\"\n", host->user);
    if (!host->identities_only)
        return 0;
    return add_public_keys(ssh, host, spec, settings, error);
}

static void add_once(Arena *arena, Strings *list, const char *text)
{
    if (text && !strings_contain(list->items, text))
        strings_add(arena, list, text);
}

static int start_agents(SandboxSsh *ssh, const Hosts *hosts, const char **socket, SandboxError *error)
{
    Arena *arena = &ssh->arena;
    Strings key_files = {0};
    for (const Host *host = hosts->items; host < hosts->items + hosts->count; host++)
        EACH_STRING(file, host->identity_files.items)
            add_once(arena, &key_files, *file);
    if (scratch_open(&ssh->scratch, error) < 0 ||
        agent_start(arena, &ssh->own, ssh->scratch.path, &key_files, error) < 0)
        return -1;
    strings_add(arena, &ssh->agents, ssh->own.socket);
    for (const Host *host = hosts->items; host < hosts->items + hosts->count; host++)
        add_once(arena, &ssh->agents, host->agent);
    *socket = path_join(arena, ssh->scratch.path, "agent");
    if (arena_check(arena, error) < 0 || filter_start(ssh, *socket, error) < 0)
        return -1;
    if (!filter_count_keys(ssh))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "--ssh: you have no key at hand; if yours has a passphrase, run `ssh-add` first");
    return 0;
}

/* The sandbox's own agent would sign for any host, should a grant cover the temporary directory. */
static int hide_agents(SandboxSsh *ssh, SandboxSpec *spec, SandboxError *error)
{
    return cordon_spec_guard(spec, path_parent(&ssh->arena, ssh->scratch.path), CORDON_HIDE, error);
}

static int set_up(SandboxSsh *ssh, const SandboxConfig *config, SandboxSpec *spec, const char **socket,
                  SandboxError *error)
{
    AUTO_BUFFER Buffer settings = {0};
    AUTO_BUFFER Buffer known = {0};
    Hosts hosts = {0};
    if (hosts_read(&ssh->arena, config, &hosts, error) < 0)
        return -1;
    for (const Host *host = hosts.items; host < hosts.items + hosts.count; host++)
        if (host_find_keys(&ssh->arena, host, &ssh->host_keys, &known, error) < 0 ||
            add_host(ssh, host, spec, &settings, error) < 0)
            return -1;
    if (add_file(spec, "ssh/ssh_config", &settings, error) < 0 ||
        add_file(spec, "ssh/ssh_known_hosts", &known, error) < 0)
        return -1;
    if (start_agents(ssh, &hosts, socket, error) < 0)
        return -1;
    return hide_agents(ssh, spec, error);
}

static void close_ssh(SandboxSsh *ssh)
{
    filter_stop(ssh);
    agent_stop(&ssh->own);
    scratch_close(&ssh->scratch);
    arena_free(&ssh->arena);
    free(ssh);
}

static SandboxSsh *open_ssh(const SandboxConfig *config, SandboxSpec *spec, const char **socket, SandboxError *error)
{
    SandboxSsh *ssh = malloc(sizeof *ssh);
    if (!ssh) {
        fail_memory(error);
        return NULL;
    }
    *ssh = (SandboxSsh){.scratch = {.lock = -1, .workspace = -1},
                        .own = {.input = {-1, -1}, .output = {-1, -1}},
                        .listener = -1,
                        .closing = {-1, -1}};
    if (set_up(ssh, config, spec, socket, error) == 0)
        return ssh;
    close_ssh(ssh);
    return NULL;
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxSshService service = {sizeof service, configure, open_ssh, close_ssh};
    static const SandboxPlugin plugin = {.size = sizeof plugin,
                                         .kind = CORDON_SERVICE,
                                         .name = "ssh-agent",
                                         .summary = "an agent that signs for logins to named hosts alone",
                                         .service = &service};
    return &plugin;
}
