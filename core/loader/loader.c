/* Finds and loads plugins. Constructors run on loading, so only the named file is opened, by its absolute path. */
#include "loader/loader.h"
#include "base/error.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "base/tree.h"
#include "config/config.h"

#include <cordon/cordon.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

_Static_assert(sizeof(SandboxBackend) == 2 * sizeof(void (*)(void)), "a backend has exactly two methods");

#define FIRST_DESCRIPTOR_SIZE (offsetof(SandboxPlugin, service) + sizeof(void *))

/* How many versions of the entry point to look for, to tell a plugin of another ABI from a file that is no plugin. */
enum { ABI_VERSIONS = 10 };

static const char *const kinds[] = {[CORDON_BACKEND] = "backend",
                                    [CORDON_WRAPPER] = "wrapper",
                                    [CORDON_COMMAND] = "command",
                                    [CORDON_SERVICE] = "service"};

static char library[PATH_MAX];

__attribute__((weak)) const char *loader_locate(Arena *arena)
{
    const char *path = path_of_object(arena, library);
    if (!path)
        return NULL;
    return path_real(arena, path);
}

/* At load, because the path may be relative and the host may change directory later. */
__attribute__((constructor)) static void find_library(void)
{
    AUTO_ARENA Arena arena = {0};
    const char *path = loader_locate(&arena);
    snprintf(library, sizeof library, "%s", path ? path : "");
}

const char *loader_library(void)
{
    return library;
}

const char *cordon_version(void)
{
    return PACKAGE_VERSION;
}

static const char *installed_directory(Arena *arena)
{
    if (!*library)
        return CORDON_PLUGIN_DIRECTORY;
    return path_join(arena, path_parent(arena, library), "cordon");
}

Strings loader_directories(Arena *arena, const SandboxConfig *config)
{
    Strings directories = json_strings(arena, config_value(config, "plugin_dirs"));
    Strings listed = strings_split(arena, system_variable("CORDON_PLUGIN_PATH"), ":");
    size_t configured = directories.count;
    EACH_STRING(directory, listed.items)
        if (**directory == '/')
            strings_add(arena, &directories, *directory);
    if (directories.count > configured)
        return directories;
    strings_add(arena, &directories, installed_directory(arena));
    return directories;
}

int cordon_installed_file(const char *name, char *path, size_t size, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    int length = snprintf(path, size, "%s/%s", installed_directory(&arena), name);
    if (arena_check(&arena, error) < 0)
        return -1;
    if ((size_t)length >= size)
        return cordon_fail(error, CORDON_E_INVALID, ENAMETOOLONG, "find '%s'", name);
    if (access(path, F_OK) < 0)
        return cordon_fail(error, CORDON_E_NOT_FOUND, errno, "find '%s'", path);
    return 0;
}

Strings loader_names(Arena *arena, const SandboxConfig *config)
{
    Strings names = {0};
    Strings directories = loader_directories(arena, config);
    for (size_t i = 0; i < config->plugins.count; i++)
        strings_add(arena, &names, config->plugins.items[i]->name);
    EACH_STRING(directory, directories.items) {
        AUTO_DIR DIR *listing = opendir(*directory);
        for (const struct dirent *entry; listing && (entry = tree_next(listing));) {
            const char *name = arena_bytes(arena, entry->d_name, strcspn(entry->d_name, "."));
            if (text_equal(entry->d_name + strlen(name), ".so") && config_is_plugin_name(name) &&
                !strings_contain(names.items, name))
                strings_add(arena, &names, name);
        }
    }
    strings_sort(&names);
    return names;
}

static int not_found(Arena *arena, const SandboxConfig *config, const char *name, int kind, SandboxError *error)
{
    AUTO_BUFFER Buffer places = {0};
    Suggestion suggestion = {.word = name};
    Strings names = loader_names(arena, config);
    Strings directories = loader_directories(arena, config);
    EACH_STRING(each, names.items)
        suggestion_offer(&suggestion, *each);
    EACH_STRING(each, directories.items)
        buffer_join(&places, " or ", *each);
    const char *advice = "install it, or add its directory to plugin_dirs";
    if (suggestion.best)
        advice = arena_format(arena, "did you mean '%s'?", suggestion.best);
    return cordon_fail(error, CORDON_E_NOT_FOUND, 0, "no %s '%s': there is no %s.so in %s; %s", kinds[kind], name, name,
                       buffer_text(&places), advice);
}

/* The version of the ABI whose entry point the file exports, or -1. */
static int abi_version(void *handle)
{
    for (int version = 0; version < ABI_VERSIONS; version++) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "cordon_plugin_v%d", version);
        if (dlsym(handle, symbol))
            return version;
    }
    return -1;
}

static const SandboxPlugin *open_file(const char *path, SandboxError *error)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle) {
        cordon_fail(error, CORDON_E_PLUGIN, 0, "load the plugin: %s; rebuild it for this machine", dlerror());
        return NULL;
    }
    const SandboxPlugin *(*entry)(void) = (const SandboxPlugin *(*)(void))dlsym(handle, "cordon_plugin_v1");
    if (!entry && abi_version(handle) >= 0) {
        cordon_fail(error, CORDON_E_PLUGIN, 0,
                    "%s is for version %d of the plugin ABI, and this Cordon has version 1; rebuild it with "
                    "`pkg-config cordon`",
                    path, abi_version(handle));
        return NULL;
    }
    const SandboxPlugin *plugin = NULL;
    if (entry)
        plugin = entry();
    if (!plugin)
        cordon_fail(error, CORDON_E_PLUGIN, 0,
                    "%s is not a Cordon plugin: it must export cordon_plugin_v1(), which returns its descriptor", path);
    return plugin;
}

static const char *missing_member(const SandboxPlugin *plugin)
{
    if (!plugin->name || !config_is_plugin_name(plugin->name))
        return "`name` of small letters, digits and -";
    if (plugin->kind == CORDON_BACKEND && !plugin->probe)
        return "`probe`";
    if ((plugin->kind == CORDON_BACKEND || plugin->kind == CORDON_WRAPPER) && !plugin->create)
        return "`create`";
    if (plugin->kind == CORDON_COMMAND && !plugin->main)
        return "`main`";
    if (plugin->kind == CORDON_SERVICE && !plugin->service)
        return "`service`";
    if (!plugin->kind || plugin->kind >= COUNT(kinds))
        return "`kind`";
    return NULL;
}

static int adopt(const SandboxPlugin *found, const char *label, int kind, SandboxPlugin *plugin, SandboxError *error)
{
    if (found->size < FIRST_DESCRIPTOR_SIZE)
        return cordon_fail(error, CORDON_E_PLUGIN, 0,
                           "%s: its descriptor is too short for this ABI; set `size` to sizeof(SandboxPlugin)", label);
    if (missing_member(found))
        return cordon_fail(error, CORDON_E_PLUGIN, 0, "%s: its descriptor needs a %s", label, missing_member(found));
    if (found->kind != (uint64_t)kind)
        return cordon_fail(error, CORDON_E_INVALID, 0, "'%s' is a %s, not a %s", found->name, kinds[found->kind],
                           kinds[kind]);
    uint64_t size = plugin->size;
    memset(plugin, 0, size);
    memcpy(plugin, found, MIN(size, found->size));
    plugin->size = size;
    return 0;
}

/* The file of that name in the first directory that has one, or NULL. */
static const char *search_directories(Arena *arena, const SandboxConfig *config, const char *name)
{
    Strings directories = loader_directories(arena, config);
    EACH_STRING(directory, directories.items) {
        const char *candidate = arena_format(arena, "%s/%s.so", *directory, name);
        if (access(candidate, F_OK) == 0)
            return candidate;
    }
    return NULL;
}

static int find(const SandboxConfig *config, const char *name, int kind, SandboxPlugin *plugin, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    for (size_t i = 0; i < config->plugins.count; i++)
        if (text_equal(config->plugins.items[i]->name, name))
            return adopt(config->plugins.items[i], name, kind, plugin, error);
    const char *path = NULL;
    if (strchr(name, '/')) {
        path = path_real(&arena, name);
        if (!path)
            return cordon_fail(error, CORDON_E_NOT_FOUND, errno, "find the %s '%s'", kinds[kind], name);
    } else if (config_is_plugin_name(name)) {
        path = search_directories(&arena, config, name);
    }
    if (arena.failed)
        return fail_memory(error);
    if (!path)
        return not_found(&arena, config, name, kind, error);
    const SandboxPlugin *found = open_file(path, error);
    if (!found || adopt(found, path, kind, plugin, error) < 0)
        return -1;
    if (strchr(name, '/') || text_equal(name, found->name))
        return 0;
    return cordon_fail(error, CORDON_E_PLUGIN, 0, "%s: its descriptor names it '%s'; give the two the same name", path,
                       found->name);
}

/* Whether some machine that shares this config could have a plugin of that name. */
static bool is_known(Arena *arena, const SandboxConfig *config, const char *name)
{
    return strings_contain(json_strings(arena, config_value(config, "backend")).items, name) ||
           strings_contain(json_strings(arena, config_value(config, "wrappers")).items, name) ||
           strings_contain(loader_names(arena, config).items, name);
}

/* Options for an absent plugin are passed over. Those that were meant for this one must not be, or it would run without
 * them: under runc, say, where gVisor was asked for. */
static int check_options(const SandboxConfig *config, const SandboxPlugin *plugin, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const char *own = plugin->kind == CORDON_BACKEND ? "backends" : "plugins";
    EACH_STRING(section, ((const char *const[]){"backends", "plugins", NULL})) {
        const cJSON *entries = config_value(config, *section);
        const cJSON *entry;
        cJSON_ArrayForEach(entry, entries) {
            Suggestion near = {.word = entry->string};
            suggestion_offer(&near, plugin->name);
            if (!near.best)
                continue;
            bool misplaced = near.distance == 0 && !text_equal(*section, own);
            bool misspelt = near.distance > 0 && !is_known(&arena, config, entry->string);
            if (!misplaced && !misspelt)
                continue;
            const char *key = arena_format(&arena, "%s.%s", *section, entry->string);
            if (arena.failed)
                return fail_memory(error);
            return cordon_fail(error, CORDON_E_CONFIG, 0, "%s: %s: nothing reads these options; did you mean '%s.%s'?",
                               config_origin(config, key), key, own, plugin->name);
        }
    }
    return 0;
}

int cordon_plugin_load(const SandboxConfig *config, const char *name, int kind, SandboxPlugin *plugin,
                       SandboxError *error)
{
    static const SandboxConfig defaults;
    if (!config)
        config = &defaults;
    if (kind < CORDON_BACKEND || (size_t)kind >= COUNT(kinds))
        return cordon_fail(error, CORDON_E_INVALID, 0, "no kind of plugin has the number %d", kind);
    if (plugin->size < FIRST_DESCRIPTOR_SIZE)
        return cordon_fail(error, CORDON_E_INVALID, 0, "load '%s': set `size` to sizeof(SandboxPlugin) first", name);
    if (find(config, name, kind, plugin, error) < 0)
        return -1;
    if (kind == CORDON_SERVICE)
        return 0;
    return check_options(config, plugin, error);
}

const void *cordon_service(const SandboxConfig *config, const char *name, size_t size, SandboxError *error)
{
    SandboxPlugin plugin = {.size = sizeof plugin};
    if (cordon_plugin_load(config, name, CORDON_SERVICE, &plugin, error) < 0)
        return NULL;
    if (plugin.service && *(const uint64_t *)plugin.service >= size)
        return plugin.service;
    cordon_fail(error, CORDON_E_PLUGIN, 0, "the service '%s' is older than this program needs; upgrade it", name);
    return NULL;
}
