/* Where volumes' files are. Only a file system can bound what sandboxes write to a directory, so a tenant's volumes
 * are on one of its own, as PLACE/ID/files. The operator's place is the state's `volumes`. */
#include "base/error.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "base/tree.h"
#include "serve/box.h"
#include "serve/state.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>

#define DISCARDED ".discarded"

/* Subvolumes of one file system differ in their device, but not in their size. */
static bool shares_space_with_state(const Server *server, const char *place, dev_t device)
{
    struct stat state;
    struct statvfs own_space, state_space;
    if (fstat(server->state, &state) < 0 || fstatvfs(server->state, &state_space) < 0 || statvfs(place, &own_space) < 0)
        return true;
    return state.st_dev == device || state_space.f_blocks == own_space.f_blocks;
}

static bool is_on_device(const char *path, dev_t device)
{
    struct stat status;
    return path && stat(path, &status) == 0 && status.st_dev == device;
}

static int check_place(const Tenant *tenant, const char *place, SandboxError *error)
{
    const Server *server = tenant->server;
    struct stat status;
    if (stat(place, &status) < 0 || access(place, W_OK | X_OK) < 0)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "write to '%s'", place);
    bool is_shared = is_on_device(path_join(&tenant->server->arena, place, ".."), status.st_dev) ||
                     shares_space_with_state(server, place, status.st_dev);
    for (size_t i = 0; i < server->tenants.count; i++)
        is_shared |= is_on_device(server->tenants.items[i].volume_place, status.st_dev);
    if (is_shared)
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "the tenant could fill the disk of others; mount a file system for it alone at '%s', of "
                           "another size than the state's",
                           place);
    return 0;
}

/* What a kill left between volume_discard() and the removal. */
static void sweep(const char *place)
{
    AUTO_DIR DIR *listing = tree_list(AT_FDCWD, place);
    while (listing) {
        const struct dirent *entry = tree_next(listing);
        if (!entry)
            break;
        size_t id_size = strspn(entry->d_name, BOX_ID_ALPHABET);
        if (id_size == BOX_ID_SIZE - 1 && text_equal(entry->d_name + id_size, DISCARDED))
            tree_remove(dirfd(listing), entry->d_name);
    }
}

int volumes_take_place(Tenant *tenant, SandboxConfig *config, const char *given, SandboxError *error)
{
    Server *server = tenant->server;
    if (server->state < 0 || (!given && !is_operator(tenant)))
        return 0;
    if (!given)
        given = path_join(&server->arena, server->state_path, "volumes");
    else if (check_place(tenant, given, error) < 0 ||
             cordon_config_set(config, "paths.hide", given, "cordon serve", error) < 0)
        return cordon_fail_within(error, "plugins.serve.tenants.%s.volumes", tenant->name);
    tenant->volume_place = arena_text(&server->arena, given);
    sweep(tenant->volume_place);
    return 0;
}

/* NULL after failing. */
static const char *directory_of(Arena *arena, const Tenant *tenant, const char *id, SandboxError *error)
{
    if (!tenant->volume_place) {
        cordon_fail(error, CORDON_E_DENIED, 0, "there is no place for your volumes; the server's operator can %s",
                    is_operator(tenant) ? "pass --state" : "set your `volumes`");
        return NULL;
    }
    const char *directory = path_join(arena, tenant->volume_place, id);
    return arena_check(arena, error) < 0 ? NULL : directory;
}

int volume_make(const Tenant *tenant, const char *id, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const char *path = directory_of(&arena, tenant, id, error);
    if (!path)
        return -1;
    AUTO_FD int place = open(tenant->volume_place, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (mkdirat(place, id, 0700) < 0 || system_sync_file(place) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "make the volume");
    AUTO_FD int directory = openat(place, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (mkdirat(directory, "files", 0755) < 0 || system_sync_file(directory) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "make the volume");
    return 0;
}

const char *volume_path(Arena *arena, const Tenant *tenant, const char *id, SandboxError *error)
{
    const char *directory = directory_of(arena, tenant, id, error);
    if (!directory)
        return NULL;
    const char *path = path_join(arena, directory, "files");
    if (access(path, F_OK) == 0)
        return path;
    cordon_fail(error, CORDON_E_IO, errno, "find the volume's files, which the server's operator may have moved");
    return NULL;
}

const char *volume_discard(Arena *arena, const Tenant *tenant, const char *id, SandboxError *error)
{
    const char *directory = directory_of(arena, tenant, id, error);
    if (!directory)
        return NULL;
    const char *discarded = arena_format(arena, "%s" DISCARDED, directory);
    if (rename(directory, discarded) == 0 || errno == ENOENT)
        return discarded;
    cordon_fail(error, CORDON_E_IO, errno, "remove the volume's files");
    return NULL;
}
