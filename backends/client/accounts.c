/* The users and groups that a sandbox knows by name. */
#include "client/client.h"

const char *client_users(Arena *arena, const SandboxSpec *spec, uint32_t uid, uint32_t gid, const char *home,
                         const char *shell)
{
    /* The user comes first, so that it wins if its name is one of the others. */
    const char *users =
        arena_format(arena, "%s:x:%u:%u::%s:%s\n%snobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n", spec->user,
                     uid, gid, home, shell, uid ? "root:x:0:0::/root:/bin/sh\n" : "");
    for (unsigned i = 0; i < spec->account_count; i++) {
        unsigned id = CORDON_FIRST_ACCOUNT + i;
        const SandboxAccount *account = &spec->accounts[i];
        if (!account->members)
            users = arena_format(arena, "%s%s:x:%u:%u::/tmp:%s\n", users, account->name, id, id, shell);
    }
    return users;
}

const char *client_groups(Arena *arena, const SandboxSpec *spec, uint32_t gid)
{
    const char *groups =
        arena_format(arena, "%s:x:%u:\n%snogroup:x:65534:\n", spec->user, gid, gid ? "root:x:0:\n" : "");
    for (unsigned i = 0; i < spec->account_count; i++) {
        const SandboxAccount *account = &spec->accounts[i];
        const char *members = account->members ? account->members : "";
        groups = arena_format(arena, "%s%s:x:%u:%s\n", groups, account->name, CORDON_FIRST_ACCOUNT + i, members);
    }
    return groups;
}
