/* A manifest's users and groups. They become accounts only where its permissions tell them apart. Otherwise each user
 * is another name for the sandbox's own. */
#include "base/error.h"
#include "base/text.h"
#include "state/manifest.h"

#define OWNER "manifest-owner"
enum { MOST_ACCOUNTS = 62 };

static int check_name(cJSON *value, SandboxError *error)
{
    return schema_find(config_root.keys, "run_as")->check(value, error);
}

const Key account_user_keys[] = {{"name", KEY_TEXT, KEY_REQUIRED, .check = check_name}, {0}};
const Key account_group_keys[] = {{"name", KEY_TEXT, KEY_REQUIRED, .check = check_name},
                                  {"users", KEY_OBJECT, KEY_LIST, account_user_keys, "name"},
                                  {0}};

/* The position of the account with that name, or -1. */
static int find(const Manifest *manifest, const char *name)
{
    for (size_t i = 0; i < manifest->accounts.count; i++)
        if (text_equal(manifest->accounts.items[i].name, name))
            return (int)i;
    return -1;
}

static int add(Sandbox *sandbox, const char *name, const char *members, SandboxError *error)
{
    Manifest *manifest = manifest_of(sandbox);
    Arena *arena = &sandbox->spec.arena;
    int known = find(manifest, name);
    bool own = text_equal(name, sandbox->spec.abi.user);
    bool is_group = members != NULL;
    bool taken = text_equal(name, OWNER);
    if (is_group && (own || known >= 0))
        taken = true;
    /* A user may be named many times, but not after a group. */
    if (known >= 0 && manifest->accounts.items[known].members)
        taken = true;
    if (taken)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "'%s' is the name of another user or group", name);
    if (own)
        manifest->runs_as_listed_user = true;
    if (own || known >= 0)
        return 0;
    if (manifest->accounts.count == MOST_ACCOUNTS)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "there are more than %d users and groups", MOST_ACCOUNTS);
    SandboxAccount account = {.name = arena_text(arena, name)};
    if (is_group)
        account.members = arena_text(arena, members);
    LIST_ADD(arena, &manifest->accounts, account);
    return 0;
}

static int add_users(Sandbox *sandbox, const cJSON *users, Buffer *names, SandboxError *error)
{
    const cJSON *user;
    if (cJSON_GetArraySize(users) > MOST_ACCOUNTS)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "there are more than %d users", MOST_ACCOUNTS);
    cJSON_ArrayForEach(user, users) {
        if (add(sandbox, json_text(user, "name"), NULL, error) < 0)
            return -1;
        buffer_join(names, ",", json_text(user, "name"));
    }
    return buffer_check(names, error);
}

static bool tells_users_apart(uint32_t mode)
{
    /* The sticky bit keeps each user from removing the others' files. */
    if (mode & S_ISVTX)
        return true;
    uint32_t same_for_all = (mode & S_IRWXO) * 0111;
    return mode != USUAL_MODE && mode != same_for_all;
}

static int require_accounts(Sandbox *sandbox, SandboxError *error)
{
    Manifest *manifest = manifest_of(sandbox);
    Spec *spec = &sandbox->spec;
    if (config_value(sandbox->config, "name"))
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "its permissions tell users apart, and a named sandbox keeps no owners; drop --name");
    if (find(manifest, "root") >= 0 || find(manifest, "nobody") >= 0)
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "root and nobody are the system's own; give the users other names");
    if (manifest->runs_as_listed_user)
        LIST_ADD(&spec->arena, &manifest->accounts, (SandboxAccount){OWNER});
    spec->abi.accounts = manifest->accounts.items;
    spec->abi.account_count = manifest->accounts.count;
    spec->abi.needs |= CORDON_ENFORCES_ACCOUNTS;
    return 0;
}

int accounts_read(Sandbox *sandbox, const cJSON *json, SandboxError *error)
{
    Manifest *manifest = manifest_of(sandbox);
    AUTO_BUFFER Buffer names = {0};
    const cJSON *group;
    if (add_users(sandbox, json_member(json, "users"), &names, error) < 0)
        return cordon_fail_within(error, "users");
    const cJSON *groups = json_member(json, "groups");
    cJSON_ArrayForEach(group, groups) {
        buffer_cut(&names, 0);
        if (add_users(sandbox, json_member(group, "users"), &names, error) < 0 ||
            add(sandbox, json_text(group, "name"), buffer_text(&names), error) < 0)
            return cordon_fail_within(error, "groups");
    }
    bool apart = false;
    for (size_t i = 0; i < manifest->entries.count; i++) {
        const ManifestEntry *entry = &manifest->entries.items[i];
        if (entry->group && find(manifest, entry->group) < 0 && !text_equal(entry->group, sandbox->spec.abi.user))
            return cordon_fail(error, CORDON_E_CONFIG, 0, "entry '%.400s': group: '%s' is in neither users nor groups",
                               entry->path, entry->group);
        if (tells_users_apart(entry->mode))
            apart = true;
    }
    for (size_t i = 0; i < manifest->accounts.count; i++)
        if (!manifest->accounts.items[i].members)
            strings_add(&sandbox->spec.arena, &sandbox->users, manifest->accounts.items[i].name);
    if (apart && (manifest->runs_as_listed_user || sandbox->users.count))
        return require_accounts(sandbox, error);
    return 0;
}

uint64_t accounts_own_groups(const Sandbox *sandbox)
{
    AUTO_ARENA Arena arena = {0};
    const SandboxSpec *spec = &sandbox->spec.abi;
    uint64_t groups = 0;
    for (size_t i = 0; i < spec->account_count; i++)
        if (strings_contain(strings_split(&arena, spec->accounts[i].members, ",").items, spec->user))
            groups |= CORDON_BIT(i);
    return groups;
}

typedef struct Owner {
    int top;
    uid_t uid;
    gid_t gid;
} Owner;

static int set_owner(const Owner *owner, const char *path, SandboxError *error)
{
    AUTO_FD int parent = direct_open(owner->top, path, plain_parent_size(path), false);
    if ((parent < 0 || fchownat(parent, direct_leaf(path), owner->uid, owner->gid, AT_SYMLINK_NOFOLLOW) < 0) &&
        errno != ENOENT)
        return file_fail(error, errno, "set the owner of", path);
    return CORDON_CONTINUE;
}

static int set_item_owner(void *context, Item *item, SandboxError *error)
{
    return set_owner(context, item->entry.path, error);
}

static bool sets_workspace_mode(const Manifest *manifest)
{
    const ManifestEntry *first = manifest->entries.items;
    return manifest->entries.count && !*first->path && first->mode != USUAL_MODE;
}

int accounts_apply(Sandbox *sandbox, SandboxError *error)
{
    const Manifest *manifest = manifest_of(sandbox);
    const FileTree *tree = &workspace_of(sandbox)->tree;
    uint32_t count = (uint32_t)sandbox->spec.abi.account_count;
    if (!count)
        return 0;
    if (tree->fd < 0 || tree->uid == CORDON_NO_ID)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0,
                           "on this backend, files cannot be given to the manifest's users");
    if (manifest->runs_as_listed_user) {
        Owner owner = {.top = tree->fd, .uid = tree->uid + count, .gid = tree->gid + count};
        Walk walk = {set_item_owner, &owner, ALL_LEVELS, .whole = true};
        if (direct_walk(tree, "", &walk, error) < 0)
            return -1;
        /* As in /tmp: each user may add files, and remove only their own. */
        if (!sets_workspace_mode(manifest) && fchmodat(tree->fd, ".", 01777, 0) < 0)
            return file_fail(error, errno, "set the mode of", "");
    }
    for (size_t i = 0; i < manifest->entries.count; i++) {
        const ManifestEntry *entry = &manifest->entries.items[i];
        if (!entry->group)
            continue;
        Owner owner = {.top = tree->fd, .uid = (uid_t)-1, .gid = tree->gid + (gid_t)(1 + find(manifest, entry->group))};
        if (set_owner(&owner, entry->path, error) < 0)
            return -1;
    }
    return 0;
}
