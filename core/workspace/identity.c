/* Started by root, a sandbox runs under a spare uid. Its files must be made under that uid, and read with no more
 * rights than it has. Linux keeps these ids for each thread, as long as libc's wrapper for setgroups is avoided. */
#include "workspace/area.h"

#ifdef __linux__
#include <sys/fsuid.h>
#include <sys/param.h>
#include <sys/syscall.h>

static _Thread_local const Area *acting;

Identity identity_assume(const Area *area)
{
    bool same = acting && acting->uid == area->uid && acting->gid == area->gid && acting->groups == area->groups;
    Identity before = {.changed = area->fd >= 0 && area->uid != CORDON_NO_ID && !same, .acting = acting};
    if (!before.changed)
        return before;
    acting = area;
    gid_t own[64];
    size_t own_count = 0;
    for (uint32_t i = 0; i < COUNT(own) && area->groups >> i; i++)
        if (area->groups >> i & 1)
            own[own_count++] = area->gid + 1 + i;
    int count = before.group_count = getgroups(COUNT(before.few), before.few);
    if (count < 0 && (count = getgroups(0, NULL)) > 0 && (before.many = calloc((size_t)count, sizeof(gid_t))))
        before.group_count = getgroups(count, before.many);
    before.group_count = MAX(before.group_count, 0);
    before.regrouped = before.group_count || (own_count && !count);
    if (before.regrouped)
        syscall(SYS_setgroups, own_count, own);
    before.gid = (uint32_t)setfsgid(area->gid);
    before.uid = (uint32_t)setfsuid(area->uid);
    return before;
}

void identity_restore(Identity *before)
{
    if (!before->changed)
        return;
    int saved = errno;
    acting = before->acting;
    setfsuid(before->uid);
    setfsgid(before->gid);
    if (before->regrouped)
        syscall(SYS_setgroups, before->group_count, before->many ? before->many : before->few);
    free(before->many);
    errno = saved;
}
#else
Identity identity_assume(const Area *area)
{
    (void)area;
    return (Identity){0};
}

void identity_restore(Identity *before)
{
    (void)before;
}
#endif
