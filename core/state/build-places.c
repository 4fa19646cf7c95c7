/* Links tools' places to a workspace's cache, and fills that from them. See build-places.h.
 *
 * Every change is made as the sandbox's user, through its own mounts, and follows no link. */
#include "state/build-places.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "files/workspace.h"
#include "host/cache.h"

#include <stdio.h>

enum { USABLE_DIRECTORY = S_IFDIR | S_IRWXU, USABLE_FILE = S_IFREG | S_IRUSR | S_IWUSR };

static int open_root(const Sandbox *sandbox)
{
    if (sandbox->facts.abilities & CORDON_CAN_MOUNTS)
        return workspace_open_root(sandbox, &workspace_of(sandbox)->tree);
    return open("/", OPEN_SEARCH);
}

static int open_inside(int root, const char *path)
{
    return direct_open(root, path + 1, strlen(path + 1), false);
}

static int open_parent(int root, const char *path, bool make)
{
    return direct_open(root, path + 1, plain_parent_size(path + 1), make);
}

/* An earlier sandbox may have left something there that tools cannot use. */
static bool is_usable(int files, const char *name, mode_t wanted)
{
    struct stat status;
    if (fstatat(files, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    return (status.st_mode & (S_IFMT | wanted)) == wanted;
}

typedef struct Linking {
    Spec *spec;
    const SandboxFacts *facts;
    Places *places;
    int root, files;
} Linking;

/* The row's path as commands see it. NULL under a grant, which is the user's choice, and holds the host's files. */
static const char *private_path(const Linking *linking, const cJSON *row)
{
    Spec *spec = linking->spec;
    const char *place = json_text(row, "home");
    const char *base = linking->facts->home;
    const char *probed_base = linking->places->probed_home;
    if (!place) {
        place = json_text(row, "temporary");
        base = linking->facts->tmp;
        probed_base = base;
    }
    const char *path = path_join(&spec->arena, base, place);
    const char *probed = path_join(&spec->arena, probed_base, place);
    for (const SandboxPath *rule = spec->abi.paths; rule < spec->abi.paths + spec->abi.path_count; rule++) {
        const char *meant = rule->flags & CORDON_PATH_IN_HOME ? probed : path;
        if (path_within(meant, rule->target) || path_within(rule->target, meant))
            return NULL;
    }
    if (spec->arena.failed)
        return NULL;
    return path;
}

/* What an image has in that place stays. */
static void make_link(const Linking *linking, int parent, Place place)
{
    const char *target = path_join(&linking->spec->arena, linking->places->cache, place.name);
    int unchecked = symlinkat(target, parent, direct_leaf(place.path));
    (void)unchecked;
}

static void link_directory(const Linking *linking, const cJSON *row, Place place)
{
    Spec *spec = linking->spec;
    if (is_usable(linking->files, place.name, USABLE_DIRECTORY)) {
        AUTO_FD int parent = open_parent(linking->root, place.path, true);
        make_link(linking, parent, place);
        return;
    }
    /* With no network, a script has put those files there, and will want to do so again. */
    if (cJSON_IsTrue(json_member(row, "downloads")) && spec->abi.network == CORDON_NETWORK_NONE)
        return;
    AUTO_FD int present = open_inside(linking->root, place.path);
    if (present >= 0)
        return;
    place.name = arena_text(&spec->arena, place.name);
    LIST_ADD(&spec->arena, &linking->places->vacant, place);
}

/* A lock is shared only where something beside it is. */
static void link_file(const Linking *linking, Place place)
{
    AUTO_FD int parent = open_parent(linking->root, place.path, false);
    if (parent < 0)
        return;
    tree_make_file(linking->files, place.name, "", 0, 0644);
    if (is_usable(linking->files, place.name, USABLE_FILE))
        make_link(linking, parent, place);
}

int places_link(Sandbox *sandbox, Places *places, SandboxError *error)
{
    AUTO_JSON cJSON *table = cache_table();
    if (!table)
        return fail_memory(error);
    AUTO_FD int root = open_root(sandbox);
    if (root < 0)
        return 0;
    AUTO_FD int files = open_inside(root, places->cache);
    Linking linking = {&sandbox->spec, &sandbox->facts, places, root, files};
    AS_OWNER(&workspace_of(sandbox)->tree);
    const cJSON *row;
    cJSON_ArrayForEach(row, json_member(table, "builds")) {
        Place place = {row->string, private_path(&linking, row)};
        if (!place.path)
            continue;
        if (cJSON_IsTrue(json_member(row, "file")))
            link_file(&linking, place);
        else
            link_directory(&linking, row, place);
    }
    return arena_check(&sandbox->spec.arena, error);
}

static FileTree tree_inside(const Sandbox *sandbox, const char *path, int fd)
{
    const FileTree *workspace = &workspace_of(sandbox)->tree;
    FileTree tree = file_tree_on_host(path, fd);
    tree.uid = workspace->uid;
    tree.gid = workspace->gid;
    return tree;
}

/* The copy gets its name only if it is whole, and no background process was still at work on the original. If another
 * sandbox was first, that one's stays. */
static void keep_place(Sandbox *sandbox, int root, const FileTree *cache, const Place *place)
{
    AUTO_FD int directory = open_inside(root, place->path);
    if (directory < 0 || faccessat(cache->fd, place->name, F_OK, AT_EACCESS) == 0)
        return;
    TreeSize before = {0};
    tree_measure(directory, ".", &before);
    if (before.files <= 1)
        return;

    SHOW_PROGRESS("saving the caches");
    char draft[64];
    snprintf(draft, sizeof draft, ".new-%s", sandbox->id);
    FileTree original = tree_inside(sandbox, place->path, directory);
    ResolvedPath from = file_tree_top(&original);
    ResolvedPath to = {*cache, draft};
    bool is_whole = file_tree_copy(&from, &to, (WriteStyle){0}, &(SandboxError){0}) == 0;
    TreeSize after = {0};
    tree_measure(directory, ".", &after);
    bool is_steady = after.files == before.files && after.bytes == before.bytes;
    if (!is_whole || !is_steady || renameat(cache->fd, draft, cache->fd, place->name) < 0)
        tree_remove(cache->fd, draft);
}

void places_keep(Sandbox *sandbox, const Places *places)
{
    AUTO_FD int root = open_root(sandbox);
    if (root < 0)
        return;
    AUTO_FD int files = open_inside(root, places->cache);
    if (files < 0)
        return;
    FileTree cache = tree_inside(sandbox, places->cache, files);
    AS_OWNER(&cache);
    for (size_t i = 0; i < places->vacant.count; i++)
        keep_place(sandbox, root, &cache, &places->vacant.items[i]);
}
