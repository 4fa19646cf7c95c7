/* A backend on the stream kit. Each sandbox is on another machine, which needs only sshd and bubblewrap.
 *   cc -shared -fPIC -o ssh.so ssh.c $(pkg-config --cflags --libs cordon-kit)
 *   config   {"backend": "ssh", "backends": {"ssh": {"host": "me@builder", "arguments": ["-p", "2222"]}}} */
#include <base/error.h>
#include <base/schema.h>
#include <base/text.h>
#include <stream/stream.h>

/* The guest is PID 1. It keeps one capability, to listen on port 53 for an allowlist, and commands get none. */
static const char sandbox[] =
    "exec bwrap --unshare-all --unshare-user --uid 0 --gid 0 --cap-drop ALL --cap-add CAP_NET_BIND_SERVICE --as-pid-1 "
    "--die-with-parent --hostname cordon --proc /proc --dev /dev --perms 1777 --dir /tmp --dir /workspace --dir /etc";
static const char *const shown[] = {
    "/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ssl/certs", "/etc/ld.so.cache", NULL};

static const Key keys[] = {{.name = "host", .type = KEY_TEXT, .flags = KEY_REQUIRED},
                           {.name = "arguments", .type = KEY_TEXT, .flags = KEY_LIST},
                           {0}};

/* ssh hands its command to the far shell as one line. */
static void describe_sandbox(Buffer *line, const SandboxSetup *setup)
{
    buffer_add_text(line, sandbox);
    EACH_STRING(path, shown)
        buffer_format(line, " --ro-bind-try %s %s", *path, *path);
    if (setup->spec->network == CORDON_NETWORK_ALL)
        buffer_add_text(line,
                        " --share-net --ro-bind /etc/hosts /etc/hosts --ro-bind /etc/resolv.conf /etc/resolv.conf");
    buffer_add_text(line, " --dir ");
    text_add_shell_word(line, setup->facts->home);
    buffer_add_text(line, " /bin/sh -c ");
    text_add_shell_word(line, STREAM_BOOTSTRAP);
    buffer_add_text(line, " /tmp/guest");
}

static int probe(SandboxSetup *setup, SandboxError *error)
{
    AUTO_JSON cJSON *options = schema_options(keys, setup->options, "backends.ssh", NULL, error);
    setup->facts->guarantees =
        STREAM_GUARANTEES | CORDON_ENFORCES_FILES | CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_MEMORY_WATCH;
    setup->facts->abilities = STREAM_ABILITIES;
    return options ? 0 : -1;
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    AUTO_JSON cJSON *options = schema_options(keys, setup->options, "backends.ssh", NULL, error);
    if (!options)
        return -1;
    AUTO_ARENA Arena arena = {0};
    AUTO_BUFFER Buffer line = {0};
    describe_sandbox(&line, setup);
    const char *host = json_text(options, "host");
    Strings argv = {0};
    strings_extend(&arena, &argv, (const char *const[]){"ssh", "-T", "-a", "-x", "-oBatchMode=yes", NULL});
    strings_extend(&arena, &argv, json_strings(&arena, json_member(options, "arguments")).items);
    strings_extend(&arena, &argv, (const char *const[]){"--", host, buffer_text(&line), NULL});

    StreamPlan plan = {.flags = STREAM_WATCH_MEMORY};
    stream_plan_etc(&arena, &plan, setup);
    setup->facts->etc = "/etc";
    const char *name = arena_format(&arena, "ssh to %s", host);
    if (buffer_check(&line, error) < 0 || arena_check(&arena, error) < 0)
        return -1;
    return stream_backend_create(setup, name, argv.items, &plan, backend, error);
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {.size = sizeof plugin,
                                         .kind = CORDON_BACKEND,
                                         .name = "ssh",
                                         .summary = "an example on the stream kit: bubblewrap on another machine",
                                         .probe = probe,
                                         .create = create,
                                         .control = stream_backend_control};
    return &plugin;
}
