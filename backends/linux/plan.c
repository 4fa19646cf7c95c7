/* Joins the system's steps with the spec's, and settles which of them wins where they meet. */
#include "linux/plan.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#define PRIVATE_WORKSPACE "/workspace"

enum { MOST_ACCOUNTS = 63 };

typedef struct Entry {
    MountStep step;
    size_t order; /* at one target, the later wins */
} Entry;

static bool is_granted(const SandboxSpec *spec, const char *path)
{
    for (const SandboxPath *rule = spec->paths; rule < spec->paths + spec->path_count; rule++)
        if (path_within(path, rule->target) && rule->access != CORDON_HIDE)
            return true;
    return false;
}

static bool holds_rule(const SandboxSpec *spec, const char *directory)
{
    for (const SandboxPath *rule = spec->paths; rule < spec->paths + spec->path_count; rule++)
        if (path_within(rule->target, directory) && !(rule->flags & CORDON_PATH_IN_HOME))
            return true;
    return false;
}

static void add_private(Arena *arena, MountPlan *plan, const char *target, unsigned flags)
{
    LIST_ADD(arena, plan, (MountStep){MOUNT_PRIVATE, MOUNT_DIRECTORY | MOUNT_WRITABLE | flags, NULL, target});
}

static void add_lasting(Arena *arena, MountPlan *plan, const char *source, const char *target)
{
    LIST_ADD(arena, plan, (MountStep){MOUNT_BIND, MOUNT_DIRECTORY | MOUNT_WRITABLE | MOUNT_GRANTED, source, target});
}

/* A private directory, or the directory of that name in the store. */
static void add_kept(Arena *arena, MountPlan *plan, const SandboxSpec *spec, const char *name, const char *target)
{
    if (spec->store)
        add_lasting(arena, plan, path_join(arena, spec->store, name), target);
    else
        add_private(arena, plan, target, 0);
}

/* An image's root is writable, so a home that it has needs no mount. A stored home starts as a copy of that one. */
static void add_home(Arena *arena, MountPlan *plan, const SandboxSpec *spec, const char *home)
{
    if (spec->home)
        add_lasting(arena, plan, spec->home, home);
    else if (!spec->store && plan_image_has_directory(spec, home))
        LIST_ADD(arena, plan, (MountStep){.kind = MOUNT_IMAGE_DIRECTORY, .flags = MOUNT_DIRECTORY, .target = home});
    else
        add_kept(arena, plan, spec, "home", home);
}

/* Entry by entry, to leave room for the generated files. */
static void add_whole_etc(Arena *arena, MountPlan *plan, unsigned flags)
{
    AUTO_DIR DIR *listing = path_list(arena, "/etc");
    const struct dirent *entry;
    while ((entry = path_next(arena, listing)))
        plan_add_host(arena, plan, path_join(arena, "/etc", entry->d_name), flags);
}

static MountKind kind_of(const SandboxPath *rule)
{
    if (rule->flags & CORDON_PATH_ALIAS)
        return MOUNT_LINK;
    if (rule->access == CORDON_HIDE)
        return MOUNT_HIDE;
    return MOUNT_BIND;
}

/* Only a path that the user named can give devices. */
static bool gives_devices(const SandboxPath *rule, mode_t mode)
{
    if (rule->flags || path_within(rule->source, "/dev/shm"))
        return false;
    return S_ISCHR(mode) || S_ISBLK(mode) || path_within(rule->source, "/dev");
}

static unsigned flags_of(const SandboxPath *rule, mode_t mode)
{
    /* A toolchain that all may read is spared the cost of being treated as a grant. */
    bool is_public_toolchain = (rule->flags & CORDON_PATH_TOOLCHAIN) && (mode & S_IROTH);
    unsigned flags = is_public_toolchain ? MOUNT_EXACT : MOUNT_GRANTED;
    if (S_ISDIR(mode))
        flags |= MOUNT_DIRECTORY;
    if (rule->access == CORDON_WRITE)
        flags |= MOUNT_WRITABLE;
    if (rule->flags & CORDON_PATH_GUARD)
        flags |= MOUNT_GUARD;
    if (rule->flags & CORDON_PATH_CHECKED)
        flags |= MOUNT_CHECKED;
    if (rule->flags & CORDON_PATH_LAYERED)
        flags |= MOUNT_OVERLAY;
    if (rule->flags & CORDON_PATH_STACKED)
        flags |= MOUNT_STACKED;
    if (gives_devices(rule, mode))
        flags |= MOUNT_DEVICE;
    return flags;
}

static int add_rule(Arena *arena, MountPlan *plan, const SandboxPath *rule, SandboxError *error)
{
    if (rule->flags & CORDON_PATH_ENDPOINT) {
        LIST_ADD(arena, plan, (MountStep){.kind = MOUNT_HIDE, .flags = MOUNT_OPTIONAL, .target = rule->target});
        return 0;
    }
    struct stat status;
    if (lstat(rule->source, &status) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "find '%s'", rule->source);
    MountStep step = {
        .kind = kind_of(rule), .flags = flags_of(rule, status.st_mode), .source = rule->source, .target = rule->target};
    if (step.kind == MOUNT_BIND && text_equal(rule->target, "/etc"))
        add_whole_etc(arena, plan, step.flags & ~(unsigned)MOUNT_DIRECTORY);
    else
        LIST_ADD(arena, plan, step);
    return 0;
}

/* Parents first. At one target the winner comes first: anything before a link, and then the one added last. */
static int compare_entries(const void *left, const void *right)
{
    const Entry *a = left;
    const Entry *b = right;
    int order = path_compare(a->step.target, b->step.target);
    if (order)
        return order;
    if ((a->step.kind == MOUNT_LINK) != (b->step.kind == MOUNT_LINK))
        return a->step.kind == MOUNT_LINK ? 1 : -1;
    return a->order > b->order ? -1 : 1;
}

/* A mount moves with the directory above it. Renaming that directory would put a fresh, unguarded path in its place,
 * so each one on the way down becomes a mount itself, which cannot be renamed. */
static void pin_parents(Arena *arena, MountPlan *plan, MountPlan *around, const char *target)
{
    MountStep above = around->items[around->count - 1];
    const char *slash = target + strlen(above.target);
    while ((slash = strchr(slash + 1, '/'))) {
        MountStep pin = above;
        pin.target = arena_bytes(arena, target, (size_t)(slash - target));
        if (arena->failed)
            return;
        pin.source = arena_format(arena, "%s%s", above.source, pin.target + strlen(above.target));
        /* It falls off only with the mounts beneath it, and they decide what happens then. */
        pin.flags |= MOUNT_ON_HOST | MOUNT_CHECKED;
        LIST_ADD(arena, plan, pin);
        LIST_ADD(arena, around, pin);
    }
}

/* Whether the step is carried out, given the one that it lies in and the one after it. Either may be NULL. */
static bool takes_effect(const MountStep *step, const MountStep *above, const MountStep *next)
{
    /* Nothing can be made beneath a link or an empty directory, and what is beneath was asked for by name. */
    bool stays_empty = step->kind == MOUNT_LINK || step->kind == MOUNT_EMPTY;
    if (stays_empty && next && path_within(next->target, step->target))
        return false;
    if (!above || above->kind == MOUNT_PRIVATE || above->kind == MOUNT_IMAGE_DIRECTORY)
        return step->kind != MOUNT_HIDE;
    return above->kind == MOUNT_BIND &&
           (step->kind == MOUNT_HIDE || (step->kind == MOUNT_BIND && (step->flags & MOUNT_GRANTED)));
}

/* For a step that narrows the bind above it. A read-only guard of Cordon's is not put back, since the new file could
 * hold what the sandbox must not see, such as git's credentials. */
static void plan_watching(GuestSetup *setup, MountStep *step, const MountStep *above)
{
    setup->flags |= GUEST_WATCH_MOUNTS;
    if (step->flags & (MOUNT_WRITABLE | MOUNT_CHECKED))
        return;
    /* Most sandboxes hide some toolchain's settings, which seldom change, and a user has few inotify instances. */
    if (!(above->flags & MOUNT_GRANTED))
        return;
    bool stands_in = step->kind == MOUNT_HIDE || !text_equal(step->source, step->target);
    if (!stands_in && (step->flags & MOUNT_GUARD))
        return;
    setup->flags |= GUEST_WATCH_NAMES;
    if (step->flags & MOUNT_DIRECTORY)
        return;
    step->flags |= MOUNT_RESTORED;
    if (stands_in)
        step->flags |= MOUNT_STAND_IN;
}

/* `around` is a stack of the steps that hold the last one, outermost first. */
static void place_step(Arena *arena, GuestSetup *setup, MountPlan *around, MountStep step, const MountStep *next)
{
    while (around->count && !path_within(step.target, around->items[around->count - 1].target))
        around->count--;
    const MountStep *above = around->count ? &around->items[around->count - 1] : NULL;
    if (!takes_effect(&step, above, next)) {
        /* There is nothing to hide here, but what lies beneath must stay out too. */
        if (step.kind == MOUNT_HIDE)
            LIST_ADD(arena, around, step);
        return;
    }
    bool in_bind = above && above->kind == MOUNT_BIND;
    if (in_bind)
        step.flags |= MOUNT_ON_HOST;
    bool narrows = !(step.flags & MOUNT_WRITABLE) || (step.flags & MOUNT_GUARD);
    if (in_bind && narrows && !(step.flags & MOUNT_OPTIONAL)) {
        plan_watching(setup, &step, above);
        if (above->flags & MOUNT_WRITABLE)
            pin_parents(arena, &setup->plan, around, step.target);
    }
    LIST_ADD(arena, &setup->plan, step);
    LIST_ADD(arena, around, step);
}

static void settle(Arena *arena, const MountPlan *wanted, GuestSetup *setup)
{
    Entry *entries = arena_alloc(arena, wanted->count * sizeof *entries);
    if (!entries)
        return;
    for (size_t i = 0; i < wanted->count; i++)
        entries[i] = (Entry){wanted->items[i], i};
    qsort(entries, wanted->count, sizeof *entries, compare_entries);
    MountPlan around = {0};
    size_t next = 0;
    while (next < wanted->count) {
        MountStep step = entries[next].step;
        while (next < wanted->count && text_equal(entries[next].step.target, step.target))
            next++;
        const MountStep *following = next < wanted->count ? &entries[next].step : NULL;
        place_step(arena, setup, &around, step, following);
    }
}

/* Tools that run as root restore owners and set-id bits. Neither may reach the host's files. */
static void act_as_root(Arena *arena, MountPlan *wanted, const SandboxSpec *spec, GuestSetup *setup)
{
    /* With accounts, owners are real, and the guest itself changes them. */
    if (spec->account_count)
        return;
    setup->flags |= GUEST_AS_ROOT;
    EACH_STEP(step, wanted)
        if (step->kind == MOUNT_BIND && (step->flags & MOUNT_WRITABLE))
            setup->flags |= GUEST_DENY_SET_ID;
    plan_add_package_settings(arena, wanted, spec);
}

int plan_sandbox(Arena *arena, const SandboxSpec *spec, SandboxFacts *facts, GuestSetup *setup, SandboxError *error)
{
    if (spec->account_count > MOST_ACCOUNTS)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "a sandbox has at most %d more users and groups", MOST_ACCOUNTS);
    if (!spec->workspace && is_granted(spec, PRIVATE_WORKSPACE))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "the host's " PRIVATE_WORKSPACE
                           " is where the private workspace goes; name it by --workspace");
    /* A grant such as /home would cover the private home, and no mount point may be made in a stored one. */
    const char *usual_home = facts->home;
    bool holds_mount = holds_rule(spec, facts->home) || path_within(facts->workspace, facts->home);
    if (is_granted(spec, facts->home) || ((spec->store || spec->home) && holds_mount))
        facts->home = "/sandbox/home";
    facts->etc = "/etc";
    setup->uid = setup->gid = text_equal(spec->user, "root") ? 0 : SANDBOX_ID;
    if (spec->network == CORDON_NETWORK_ALL)
        setup->flags |= GUEST_HOST_NETWORK;
    setup->disk = spec->disk;
    setup->pids = spec->pids;
    setup->accounts = spec->account_count;
    setup->workspace = facts->workspace;

    MountPlan wanted = {0};
    if (spec->image_root)
        plan_add_kernel(arena, &wanted);
    else
        plan_add_system(arena, &wanted);
    if (!spec->image_root && spec->network != CORDON_NETWORK_NONE)
        plan_add_ssh_settings(arena, &wanted);
    add_private(arena, &wanted, "/tmp", MOUNT_OPEN);
    add_private(arena, &wanted, "/var/tmp", MOUNT_OPEN);
    add_private(arena, &wanted, "/dev/shm", MOUNT_OPEN);
    add_home(arena, &wanted, spec, facts->home);
    if (!spec->workspace)
        add_kept(arena, &wanted, spec, "workspace", facts->workspace);
    if (spec->workspace || !path_within(facts->workspace, PRIVATE_WORKSPACE))
        LIST_ADD(arena, &wanted, (MountStep){MOUNT_LINK, 0, facts->workspace, PRIVATE_WORKSPACE});
    for (const SandboxPath *rule = spec->paths; rule < spec->paths + spec->path_count; rule++) {
        /* An image brings its own tools. */
        if (spec->image_root && (rule->flags & CORDON_PATH_TOOLCHAIN))
            continue;
        SandboxPath shown = *rule;
        if (rule->flags & CORDON_PATH_IN_HOME)
            shown.target = arena_format(arena, "%s%s", facts->home, rule->target + strlen(usual_home));
        if (add_rule(arena, &wanted, &shown, error) < 0)
            return -1;
    }
    plan_add_etc(arena, &wanted, spec, setup, facts->home);
    /* A grant of the host's own cgroups stays as it is. */
    if (!is_granted(spec, CGROUP_VIEW) && !holds_rule(spec, CGROUP_VIEW))
        plan_add_limits(arena, &wanted, spec, setup);
    if (setup->uid == 0)
        act_as_root(arena, &wanted, spec, setup);
    if (!arena->failed)
        settle(arena, &wanted, setup);
    plan_add_overlays(arena, setup, spec);
    return path_check(arena, "the system's files", error);
}
