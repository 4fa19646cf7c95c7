/* Builds one prebuilt entry in a sandbox of its own, and tells whether it still fits the host. See prebuilt.h. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "host/cache.h"
#include "runtimes/prebuilt.h"

#include <cordon/files.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#define DUE "prebuilt-due"
/* With no trap, bash takes a Ctrl-C that the compiler has caught for a mere failure. */
#define BUILD_STEPS                                                                                                    \
    "trap 'trap - INT; kill -INT $$' INT; arguments=$0; mkdir files; (build \"$@\"); chmod -R a+rX files"

enum { FORMAT = 1, LONGEST_LIST = 1 << 20, RUNS_AFTER_FAILURE = 20 };

typedef struct Build {
    Recipe *recipe;
    Arena *arena;
    bool is_made;
} Build;

/* Changes whenever the file, or what a link leads to, is written or replaced. */
static const char *stamp_of(Arena *arena, const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return "absent";
    return arena_format(arena, "%" PRIu64 " %" PRId64 " %lld.%09ld", (uint64_t)status.st_ino, (int64_t)status.st_size,
                        (long long)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

static char *make_key(const Recipe *recipe)
{
    Arena *arena = &recipe->job->arena;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_integer(&json, "format", FORMAT);
    json_put_text(&json, "language", recipe->job->row->string);
    json_put_text(&json, "program", recipe->program);
    json_put_text(&json, "stamp", stamp_of(arena, recipe->program));
    json_put_value(&json, "command", json_member(recipe->job->row, "compile"));
    json_put_value(&json, "row", recipe->row);
    json_put_text(&json, "script", recipe->script);
    json_begin(&json, "variables", '[');
    EACH_STRING(variable, recipe->variables.items)
        json_put_text(&json, NULL, *variable);
    json_end(&json, ']');
    json_end(&json, '}');
    return json_finish(&json);
}

static Strings read_lines(Arena *arena, const char *entry, const char *name)
{
    AUTO_BUFFER Buffer text = {0};
    if (io_read_file(AT_FDCWD, path_join(arena, entry, name), &text, LONGEST_LIST) < 0)
        return (Strings){0};
    return strings_split(arena, buffer_text(&text), "\n");
}

static const char *digest_stamps_of(Arena *arena, const Strings *paths)
{
    AUTO_BUFFER Buffer stamps = {0};
    EACH_STRING(path, paths->items)
        buffer_format(&stamps, "%s\n", stamp_of(arena, *path));
    return arena_format(arena, "%016" PRIx64, text_digest(buffer_text(&stamps)));
}

static int open_builder(const Recipe *recipe, Sandbox **builder, SandboxError *error)
{
    const Sandbox *sandbox = recipe->job->sandbox;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "backend", sandbox->backend.source);
    json_end(&json, '}');
    AUTO_FREE char *layer = json_finish(&json);
    if (!layer)
        return fail_memory(error);
    return installer_open(sandbox->config, layer, "the prebuilt cache", builder, error);
}

static bool was_interrupted(const SandboxResult *result)
{
    /* The builder has limits of its own, which end it with another outcome. */
    return result->outcome == CORDON_CANCELLED || result->outcome == CORDON_SIGNALED;
}

static int run_script(Build *build, Sandbox *builder, SandboxError *error)
{
    Recipe *recipe = build->recipe;
    Arena *arena = build->arena;
    AUTO_BUFFER Buffer arguments = {0};
    const cJSON *argument;
    cJSON_ArrayForEach(argument, json_member(recipe->row, "arguments"))
        buffer_join(&arguments, " ", argument->valuestring);
    const char *script = arena_format(arena, "%s" BUILD_STEPS, recipe->script);
    Strings argv = {0};
    strings_extend(arena, &argv, (const char *const[]){"/bin/sh", "-ec", script, buffer_text(&arguments), NULL});
    strings_extend(arena, &argv, recipe->command.items);
    /* The rest of the caller's PATH may lead into a workspace. */
    Strings env = {0};
    environment_add(arena, &env, "PATH",
                    arena_format(arena, "%s:" CORDON_DEFAULT_PATH, path_parent(arena, recipe->program)));
    strings_extend(arena, &env, recipe->variables.items);
    if (arena->failed || arguments.failed)
        return fail_memory(error);
    SandboxRequest request = request_defaults;
    request.argv = argv.items;
    request.env = env.items;
    request.purpose = "prebuild";
    request.timeout_ms = recipe->request->timeout_ms;
    request.command = recipe->request->command;
    request.control_fd = recipe->request->control_fd;
    AUTO(result_scope) SandboxResult *result = NULL;
    if (sandbox_call(builder, &request, &result, error) < 0)
        return -1;
    if (result->exit_code == 0)
        return 0;
    if (was_interrupted(result))
        recipe->interrupted = TAKE(result);
    return cordon_fail(error, CORDON_E_SETUP, 0, "the build failed");
}

static bool is_kind(const char *path, mode_t kind)
{
    struct stat status;
    return lstat(path, &status) == 0 && (status.st_mode & S_IFMT) == kind;
}

/* The link comes first, so that the files go with the entry even after a kill. */
static int publish(Arena *arena, const char *entry, SandboxError *error)
{
    const char *files = path_join(arena, entry, "files");
    const char *annex = arena_format(arena, "%s/" PREBUILT_FILES "/%s", cache_root(arena), path_last_part(entry));
    const char *link = arena_format(arena, "../../" PREBUILT_FILES "/%s", path_last_part(entry));
    if (!is_kind(files, S_IFDIR) || !is_kind(path_join(arena, entry, "sources"), S_IFREG))
        return cordon_fail(error, CORDON_E_SETUP, 0, "the build left no files");
    Strings sources = read_lines(arena, entry, "sources");
    const char *stamps = digest_stamps_of(arena, &sources);
    if (arena_check(arena, error) < 0)
        return -1;
    if (tree_make_file(AT_FDCWD, path_join(arena, entry, "stamps"), stamps, strlen(stamps), 0600) < 0 ||
        symlink(link, path_join(arena, entry, CACHE_ANNEX)) < 0 || tree_remove(AT_FDCWD, annex) < 0 ||
        rename(files, annex) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "write in '%s'", entry);
    return 0;
}

static int build_entry(Build *build, const char *entry, SandboxError *error)
{
    Arena *arena = build->arena;
    AUTO(sandbox_scope) Sandbox *builder = NULL;
    if (open_builder(build->recipe, &builder, error) < 0 || run_script(build, builder, error) < 0)
        return -1;
    if (cordon_copy_out(builder, "files", path_join(arena, entry, "files"), error) < 0 ||
        cordon_copy_out(builder, "sources", path_join(arena, entry, "sources"), error) < 0)
        return -1;
    return publish(arena, entry, error);
}

static void set_due(const char *path, long runs)
{
    char text[24];
    unlink(path);
    tree_make_file(AT_FDCWD, path, text, (size_t)snprintf(text, sizeof text, "%ld\n", runs), 0600);
}

/* A build that costs several compilations waits until that many have shown a need. */
static int make_entry(void *context, const char *entry, SandboxError *error)
{
    Build *build = context;
    const char *due = arena_format(build->arena, "%s/" DUE "/%s", cache_root(build->arena), path_last_part(entry));
    const cJSON *after = json_member(build->recipe->row, "after");
    long runs = after ? after->valueint : 0;
    char text[24];
    if (io_read_setting(AT_FDCWD, due, text, sizeof text) >= 0)
        runs = strtol(text, NULL, 10);
    if (runs > 0) {
        set_due(due, runs - 1);
        return cordon_fail(error, CORDON_E_NOT_FOUND, 0, "it is not yet due");
    }
    build->is_made = build_entry(build, entry, error) == 0;
    if (build->is_made) {
        unlink(due);
        return 0;
    }
    if (!build->recipe->interrupted)
        set_due(due, RUNS_AFTER_FAILURE);
    return -1;
}

static bool is_current(Arena *arena, const char *entry, const Strings *sources)
{
    Strings stamps = read_lines(arena, entry, "stamps");
    if (!stamps.count || access(path_join(arena, entry, CACHE_ANNEX), F_OK) < 0)
        return false;
    return text_equal(stamps.items[0], digest_stamps_of(arena, sources));
}

/* Otherwise the code would compile here with the entry, and not without it. */
static bool are_shown(Arena *arena, const Spec *spec, const Strings *sources)
{
    bool hides = false;
    for (size_t i = 0; i < spec->paths.count; i++)
        hides |= spec->paths.items[i].access == CORDON_HIDE;
    if (!hides)
        return true;
    EACH_STRING(source, sources->items) {
        const char *real = path_real(arena, *source);
        if (real && !toolchains_show(spec, real))
            return false;
    }
    return true;
}

/* Sets `is_removed` if the entry was out of date. */
static int try_hold(Build *build, const char *key, const char **name, bool *is_removed)
{
    const Sandbox *sandbox = build->recipe->job->sandbox;
    SandboxCacheOrder order = {.kind = CACHE_PREBUILT, .key = key, .make = make_entry, .context = build};
    AUTO_FREE char *entry = NULL;
    int hold = cache_hold(&order, CACHE_NO_WAIT, &entry, &(SandboxError){0});
    if (hold < 0)
        return -1;
    if (build->is_made)
        cache_tidy(sandbox->config, entry, CACHE_BRIEF_MS);
    *name = arena_text(build->arena, path_last_part(entry));
    Strings sources = read_lines(build->arena, entry, "sources");
    bool is_usable = is_current(build->arena, entry, &sources);
    if (is_usable && are_shown(build->arena, &sandbox->spec, &sources))
        return hold;
    cordon_cache_release(hold);
    *is_removed = !is_usable && cache_remove(entry, NEVER);
    return -1;
}

int prebuilt_hold(Recipe *recipe, const char **name)
{
    Build build = {recipe, &recipe->job->arena};
    AUTO_FREE char *key = make_key(recipe);
    if (!key || build.arena->failed)
        return -1;
    bool is_removed = false;
    int hold = try_hold(&build, key, name, &is_removed);
    if (is_removed && !build.is_made)
        hold = try_hold(&build, key, name, &is_removed);
    return hold;
}
