/* What `namespace` and `bwrap` share: the setup of a guest that builds its own root in new namespaces. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "linux/local.h"
#include "linux/plan.h"

#include <fcntl.h>
#include <string.h>

uint64_t isolated_guarantees(const SandboxSetup *setup, uint64_t limits)
{
    uint64_t bits = limits | CORDON_ENFORCES_PROTECTED_PATHS | CORDON_ENFORCES_USER | CORDON_ENFORCES_IMAGE;
    /* A store is on the host's disk, and RLIMIT_NPROC counts each account apart. */
    if (!setup->spec->store && !setup->spec->home)
        bits |= CORDON_ENFORCES_DISK;
    if (!setup->spec->account_count)
        bits |= CORDON_ENFORCES_PIDS;
    return bits;
}

int isolated_plan(Isolated *isolated, Local *local, SandboxError *error)
{
    GuestSetup *setup = &isolated->setup;
    SandboxFacts *facts = local->setup->facts;
    if (plan_sandbox(&local->arena, local->setup->spec, facts, setup, error) < 0)
        return -1;
    /* Bubblewrap maps a single id. */
    if (setup->flags & GUEST_MAPPED)
        setup->accounts = 0;
    if (setup->uid != 0 && !setup->accounts)
        setup->flags |= GUEST_ONE_ID;
    EACH_STEP(step, &setup->plan)
        if (step->flags & MOUNT_RESTORED)
            setup->flags |= GUEST_RESTORES;
    if (local->kind->adapt && local->kind->adapt(local, setup, error) < 0)
        return -1;
    isolated->mounts = arena_alloc(&local->arena, setup->plan.count * sizeof(int));
    if (!isolated->mounts)
        return fail_memory(error);
    memset(isolated->mounts, -1, setup->plan.count * sizeof(int));
    return 0;
}

int isolated_assign(Isolated *isolated, Local *local, pid_t pid, SandboxError *error)
{
    GuestSetup *setup = &isolated->setup;
    SandboxFacts *facts = local->setup->facts;
    if (identity_assign(&local->arena, setup, pid, isolated->mounts, error) < 0)
        return -1;
    local->limits.guest_threads = setup_guest_threads(setup);
    if (!(setup->flags & GUEST_MAP_SELF)) {
        facts->owner_uid = (uint32_t)setup->host_uid;
        facts->owner_gid = (uint32_t)setup->host_gid;
    }
    return 0;
}

void isolated_close(Isolated *isolated)
{
    for (size_t i = 0; isolated->mounts && i < isolated->setup.plan.count; i++)
        close_fd(&isolated->mounts[i]);
}

static bool setting_is(const char *file, const char *wanted)
{
    char value[16];
    io_read_setting(AT_FDCWD, file, value, sizeof value);
    return strcmp(value, wanted) == 0;
}

/* A container's own profile is in force whatever the program, so there one for the program would not help. */
static bool lacks_apparmor_profile(void)
{
    char label[256];
    io_read_setting(AT_FDCWD, "/proc/self/attr/apparmor/current", label, sizeof label);
    return setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n") && !strstr(label, "(enforce)");
}

static const char *shell_word(Arena *arena, const char *text)
{
    AUTO_BUFFER Buffer word = {0};
    for (const char *at = text; *at; at++) {
        if (*at == '\'')
            buffer_add_text(&word, "'\\''");
        else
            buffer_add(&word, at, 1);
    }
    return arena_format(arena, "'%s'", buffer_text(&word));
}

static const char *likely_fix(Local *local)
{
    Arena *arena = &local->arena;
    if (setting_is("/proc/sys/user/max_user_namespaces", "0\n"))
        return "raise the sysctl user.max_user_namespaces above 0";
    if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
        return "set the sysctl kernel.unprivileged_userns_clone to 1";
    const char *self = path_link(arena, "/proc/self/exe");
    if (!self || !lacks_apparmor_profile())
        return "in a container, start it with a seccomp profile that allows them and with /proc unmasked";
    const char *script = path_join(arena, path_parent(arena, local->program), "cordon-apparmor");
    return arena_format(arena, "have AppArmor allow them to this program, with `sudo %s %s`", shell_word(arena, script),
                        shell_word(arena, self));
}

int isolated_explain(Local *local, SandboxError *error)
{
    if (error->code != CORDON_E_UNAVAILABLE)
        return -1;
    return cordon_fail(error, CORDON_E_UNAVAILABLE, 0,
                       "user namespaces cannot be used here (%s); %s; or pass --backend landlock, which needs none but "
                       "shows other processes' command lines",
                       error->message, likely_fix(local));
}
