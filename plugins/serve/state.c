/* The server's directory on the disk. See state.h. */
#include "serve/state.h"
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "base/tree.h"
#include "serve/box.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>

#define RECORD "record.json"
#define DRAFT ".draft"
#define CHECKPOINT ".tar"
#define STOPPED "stopped"
#define TEMPORARY "temporary-"
#define OPEN_DIRECTORY (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

/* The least that a checkpoint counts for, which bounds their number too. */
enum { LEAST_CHARGE = 1 << 20, LARGEST_RECORD = 16 << 20 };

static const char *const kind_names[] = {
    [KIND_SANDBOX] = "sandboxes", [KIND_TEMPLATE] = "templates", [KIND_VOLUME] = "volumes", [KIND_SECRET] = "secrets"};

static bool ends_in(const char *name, const char *ending)
{
    return text_equal(strrchr(name, '.'), ending);
}

static const char *next_name(DIR *listing)
{
    const struct dirent *entry = listing ? tree_next(listing) : NULL;
    return entry ? entry->d_name : NULL;
}

/* Clears away the directories of killed servers that had picked their own port. */
static void sweep_temporary(Arena *arena, const char *parent)
{
    AUTO_DIR DIR *listing = tree_list(AT_FDCWD, parent);
    for (const char *name = next_name(listing); name; name = next_name(listing)) {
        if (!text_after(name, TEMPORARY))
            continue;
        AUTO_FD int lock = openat(dirfd(listing), arena_format(arena, "%s/lock", name), O_RDONLY | O_CLOEXEC);
        if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0)
            tree_remove(dirfd(listing), name);
    }
}

/* Clients find a server by its port, so that names its state. Nobody could find one again that picked a free port. */
static const char *pick_directory(Server *server)
{
    Arena *arena = &server->arena;
    const char *parent = path_xdg(arena, "XDG_STATE_HOME", ".local/state", "cordon/serve");
    const char *colon = strrchr(server->listen, ':');
    unsigned long port = strtoul(colon ? colon + 1 : server->listen, NULL, 10);
    char word[17];
    if (!parent || random_text(word, sizeof word, HEX, NULL) < 0)
        return NULL;
    if (port)
        return arena_format(arena, "%s/%lu", parent, port);
    sweep_temporary(arena, parent);
    server->state_is_temporary = true;
    return arena_format(arena, "%s/" TEMPORARY "%s", parent, word);
}

static int take_directory(Server *server, const char *path, SandboxError *error)
{
    if (!path)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "there is no home directory");
    if (tree_make_parents(AT_FDCWD, path_join(&server->arena, path, "lock"), 0700) < 0)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "make '%s'", path);
    AUTO_FD int directory = open(path, OPEN_DIRECTORY);
    AUTO_FD int lock = openat(directory, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "write to '%s'", path);
    if (flock(lock, LOCK_EX | LOCK_NB) < 0)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "another server uses '%s'", path);
    for (size_t kind = 0; kind < KINDS; kind++)
        if (mkdirat(directory, kind_names[kind], 0700) < 0 && errno != EEXIST)
            return cordon_fail(error, CORDON_E_CONFIG, errno, "write to '%s'", path);
    if (!server->state_is_temporary && system_sync_file(directory) < 0)
        return cordon_fail(error, CORDON_E_CONFIG, errno, "write to '%s'", path);
    server->stopped_cleanly = faccessat(directory, STOPPED, F_OK, 0) == 0;
    server->state_path = path;
    server->state = take_fd(&directory);
    server->state_lock = take_fd(&lock);
    return 0;
}

int state_open(Server *server, SandboxConfig *config, const char *given, SandboxError *error)
{
    if (given) {
        if (take_directory(server, arena_text(&server->arena, given), error) < 0)
            return cordon_fail_within(error, "--state");
        return cordon_config_set(config, "paths.hide", given, "cordon serve", error);
    }
    /* The core hides this one. Without it, all works but what must be stored. */
    if (take_directory(server, pick_directory(server), error) < 0)
        fprintf(stderr, "cordon: no sandbox can be paused or saved: %s; name a directory with --state\n",
                error->message);
    return 0;
}

int state_mark_in_use(Server *server, SandboxError *error)
{
    if (server->stopped_cleanly && (unlinkat(server->state, STOPPED, 0) < 0 || system_sync_file(server->state) < 0))
        return cordon_fail(error, CORDON_E_IO, errno, "write to '%s'", server->state_path);
    return 0;
}

void state_mark_stopped(Server *server)
{
    if (server->state >= 0 && tree_make_file(server->state, STOPPED, "", 0, 0600) == 0)
        system_sync_file(server->state);
}

void state_close(Server *server)
{
    if (server->state >= 0 && server->state_is_temporary)
        tree_remove(AT_FDCWD, server->state_path);
    close_fd(&server->state);
    close_fd(&server->state_lock);
}

static int open_directory(Stored stored, bool make, SandboxError *error)
{
    const Server *server = stored.tenant->server;
    if (server->state < 0)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0,
                           "the server has nowhere to store this; its operator can pass --state");
    AUTO_FD int parent = openat(server->state, kind_names[stored.kind], OPEN_DIRECTORY);
    if (make && mkdirat(parent, stored.id, 0700) == 0 && system_sync_file(parent) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "write to the server's state");
    int directory = openat(parent, stored.id, OPEN_DIRECTORY);
    if (directory < 0)
        return cordon_fail(error, make ? CORDON_E_IO : CORDON_E_NOT_FOUND, errno, "open the stored '%s'", stored.id);
    return directory;
}

/* 0 for what is absent, or no checkpoint. */
static int64_t charge_of(int directory, const char *name)
{
    struct stat status;
    if (fstatat(directory, name, &status, 0) < 0 || !S_ISREG(status.st_mode))
        return 0;
    return MAX(status.st_size, LEAST_CHARGE);
}

static int open_draft(int directory, const char *name, SandboxError *error)
{
    int fd = openat(directory, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "write to the server's state");
    return fd;
}

static int commit(int directory, int fd, const char *draft, const char *name, SandboxError *error)
{
    if (system_sync_file(fd) < 0 || renameat(directory, draft, directory, name) < 0 || system_sync_file(directory) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "write to the server's state");
    return 0;
}

int state_put_record(Stored stored, cJSON *record, SandboxError *error)
{
    if (!json_set_number(record, "format", STATE_FORMAT) || !json_set_text(record, "id", stored.id) ||
        !json_set_text(record, "tenant", stored.tenant->name))
        return fail_memory(error);
    AUTO_FREE char *text = cJSON_PrintUnformatted(record);
    if (!text)
        return fail_memory(error);
    AUTO_FD int directory = open_directory(stored, true, error);
    if (directory < 0)
        return -1;
    AUTO_FD int fd = open_draft(directory, RECORD DRAFT, error);
    if (fd < 0)
        return -1;
    if (io_write_all(fd, text, strlen(text)) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "write to the server's state");
    return commit(directory, fd, RECORD DRAFT, RECORD, error);
}

static int take_room(Tenant *tenant, int64_t more, SandboxError *error)
{
    if (!tenant->server->stopping)
        return quota_take(tenant, QUOTA_STORED, more, error);
    tenant->taken[QUOTA_STORED] += more;
    return 0;
}

static int fill_checkpoint(int fd, Source source, SandboxError *error)
{
    if (source.sandbox)
        return cordon_checkpoint_save(source.sandbox, fd, error);
    for (;;) {
        char part[65536];
        ssize_t got = RETRY(read(source.checkpoint, part, sizeof part));
        if (got == 0)
            return 0;
        if (got < 0 || io_write_all(fd, part, (size_t)got) < 0)
            return cordon_fail(error, CORDON_E_IO, errno, "write to the server's state");
    }
}

static int write_checkpoint(Tenant *tenant, int directory, const char *draft, const char *file, Source source,
                            SandboxError *error)
{
    AUTO_FD int fd = open_draft(directory, draft, error);
    if (fd < 0 || fill_checkpoint(fd, source, error) < 0)
        return -1;
    int64_t more = charge_of(directory, draft) - charge_of(directory, file);
    if (take_room(tenant, more, error) < 0)
        return -1;
    if (commit(directory, fd, draft, file, error) == 0)
        return 0;
    tenant->taken[QUOTA_STORED] -= more;
    return -1;
}

int state_put_checkpoint(Stored stored, const char *name, Source source, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const char *file = arena_format(&arena, "%s" CHECKPOINT, name);
    const char *draft = arena_format(&arena, "%s" DRAFT, name);
    if (arena_check(&arena, error) < 0)
        return -1;
    AUTO_FD int directory = open_directory(stored, true, error);
    if (directory < 0)
        return -1;
    if (write_checkpoint(stored.tenant, directory, draft, file, source, error) == 0)
        return 0;
    unlinkat(directory, draft, 0);
    return -1;
}

int state_open_checkpoint(Stored stored, const char *name, SandboxError *error)
{
    char file[NAME_MAX];
    snprintf(file, sizeof file, "%s" CHECKPOINT, name);
    AUTO_FD int directory = open_directory(stored, false, error);
    if (directory < 0)
        return -1;
    int fd = openat(directory, file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return cordon_fail(error, errno == ENOENT ? CORDON_E_NOT_FOUND : CORDON_E_IO, errno, "read the files of '%s'",
                           stored.id);
    return fd;
}

void state_remove_checkpoint(Stored stored, const char *name)
{
    char file[NAME_MAX + sizeof CHECKPOINT];
    snprintf(file, sizeof file, "%s" CHECKPOINT, name);
    AUTO_FD int directory = open_directory(stored, false, NULL);
    int64_t charge = charge_of(directory, file);
    if (unlinkat(directory, file, 0) == 0)
        stored.tenant->taken[QUOTA_STORED] -= charge;
}

void state_prune_checkpoints(Stored stored, const cJSON *kept)
{
    AUTO_FD int directory = open_directory(stored, false, NULL);
    AUTO_DIR DIR *listing = tree_list(directory, ".");
    for (const char *file = next_name(listing); file; file = next_name(listing)) {
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(file, "."), file);
        if (ends_in(file, CHECKPOINT) && !json_member(kept, name))
            state_remove_checkpoint(stored, name);
    }
}

int state_remove(Stored stored, SandboxError *error)
{
    AUTO_FD int directory = open_directory(stored, false, error);
    if (directory < 0)
        return error->code == CORDON_E_IO ? -1 : 0;
    if ((unlinkat(directory, RECORD, 0) < 0 && errno != ENOENT) || system_sync_file(directory) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "remove the stored '%s'", stored.id);
    /* It is gone now. Should the rest fail, the next start clears it away. */
    state_prune_checkpoints(stored, NULL);
    AUTO_FD int parent = openat(directory, "..", OPEN_DIRECTORY);
    tree_remove(parent, stored.id);
    return 0;
}

/* Removes the drafts, and returns what the rest counts for. */
static int64_t tidy(int parent, const char *id)
{
    int64_t charge = 0;
    AUTO_DIR DIR *listing = tree_list(parent, id);
    for (const char *name = next_name(listing); name; name = next_name(listing)) {
        if (ends_in(name, DRAFT))
            unlinkat(dirfd(listing), name, 0);
        else if (ends_in(name, CHECKPOINT))
            charge += charge_of(dirfd(listing), name);
    }
    return charge;
}

static int load_one(Server *server, int parent, const char *id, int (*take)(Tenant *, const cJSON *, SandboxError *),
                    SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_BUFFER Buffer text = {0};
    const char *path = arena_format(&arena, "%s/" RECORD, id);
    if (arena_check(&arena, error) < 0)
        return -1;
    if (io_read_file(parent, path, &text, LARGEST_RECORD) < 0) {
        if (errno != ENOENT)
            return cordon_fail(error, CORDON_E_IO, errno, "read its record");
        tree_remove(parent, id);
        return 0;
    }
    AUTO_JSON cJSON *record = json_parse(buffer_text(&text), text.size, error);
    if (!record)
        return -1;
    if (json_number(record, "format") > STATE_FORMAT)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0, "a later release of Cordon stored it; upgrade");
    if (json_number(record, "format") != STATE_FORMAT || !text_equal(json_text(record, "id"), id))
        return cordon_fail(error, CORDON_E_INVALID, 0, "its record is damaged");
    Tenant *tenant = tenant_named(server, json_text(record, "tenant"));
    if (!tenant)
        return cordon_fail(error, CORDON_E_NOT_FOUND, 0, "its tenant is not in the config");
    tenant->taken[QUOTA_STORED] += tidy(parent, id);
    return take(tenant, record, error);
}

int state_load(Server *server, Kind kind, int (*take)(Tenant *, const cJSON *, SandboxError *), SandboxError *error)
{
    if (server->state < 0)
        return 0;
    AUTO_DIR DIR *listing = tree_list(server->state, kind_names[kind]);
    if (!listing)
        return cordon_fail(error, CORDON_E_IO, errno, "list '%s/%s'", server->state_path, kind_names[kind]);
    for (const char *id = next_name(listing); id; id = next_name(listing)) {
        /* The operator may have named a directory that holds other things. */
        if (!looks_like_id(id) || load_one(server, dirfd(listing), id, take, error) == 0)
            continue;
        cordon_fail_within(error, "%s/%s/%s", server->state_path, kind_names[kind], id);
        if (error->code == CORDON_E_UNSUPPORTED || error->code == CORDON_E_MEMORY)
            return -1;
        fprintf(stderr, "cordon: left as it is, and not served: %s\n", error->message);
    }
    return 0;
}
