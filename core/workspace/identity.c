/* Started by root, a sandbox runs under a spare uid. Its files must be made under that uid, and read with no more
 * rights than it has. Linux keeps these ids for each thread, as long as libc's wrapper for setgroups is avoided. */
#include "workspace/area.h"

#ifdef __linux__
#include <sys/fsuid.h>
#include <sys/param.h>
#include <sys/syscall.h>

Identity identity_assume(const Area *area)
{
    Identity before = {.changed = area->uid != CORDON_NO_ID};
    if (!before.changed)
        return before;
    gid_t own[64];
    size_t own_count = 0;
    for (uint32_t i = 0; i < COUNT(own) && area->groups >> i; i++)
        if (area->groups >> i & 1)
            own[own_count++] = area->gid + 1 + i;
    int count = getgroups(0, NULL);
    if (count > 0 && (before.groups = calloc((size_t)count, sizeof(gid_t))))
        before.group_count = MAX(getgroups(count, before.groups), 0);
    before.regrouped = before.group_count || (own_count && !count);
    if (before.regrouped)
        syscall(SYS_setgroups, own_count, own);
    setfsgid(area->gid);
    setfsuid(area->uid);
    return before;
}

void identity_restore(Identity *before)
{
    if (!before->changed)
        return;
    int saved = errno;
    setfsuid(geteuid());
    setfsgid(getegid());
    if (before->regrouped)
        syscall(SYS_setgroups, before->group_count, before->groups);
    free(before->groups);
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
