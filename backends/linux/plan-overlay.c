/* What an image and a dry run add to the plan. */
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "guest/kernel.h"
#include "linux/plan.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>

enum { LONGEST_TABLE = 1 << 20 };

/* An image's links lead where they would inside. */
static int open_in_image(const SandboxSpec *spec, const char *path, unsigned flags, unsigned resolve)
{
    AUTO_FD int root = open(spec->image_root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | resolve};
    if (root < 0)
        return -1;
    return KERNEL(openat2, root, path, &how, sizeof how);
}

/* Making such a link would put a directory over the image's own /bin or /lib, and hide all that it leads to. */
static bool is_beneath_link(Arena *arena, const SandboxSpec *spec, const MountStep *step)
{
    if (step->kind != MOUNT_LINK || !(step->flags & MOUNT_GRANTED))
        return false;
    AUTO_FD int fd = open_in_image(spec, path_parent(arena, step->target), O_PATH, RESOLVE_NO_SYMLINKS);
    return fd < 0 && errno == ELOOP;
}

static void add_dry_run(MountPlan *plan, const char *workspace)
{
    EACH_STEP(step, plan) {
        if (step->kind != MOUNT_BIND || !(step->flags & MOUNT_WRITABLE) || !path_within(step->target, workspace))
            continue;
        if (text_equal(step->target, workspace))
            step->flags |= MOUNT_OVERLAY | MOUNT_DRY_RUN;
        else if (!(step->flags & MOUNT_DEVICE))
            step->kind = MOUNT_IN_OVERLAY;
    }
}

static void add_image(Arena *arena, MountPlan *plan, const SandboxSpec *spec)
{
    EACH_STEP(step, plan)
        if (is_beneath_link(arena, spec, step))
            step->flags |= MOUNT_ON_HOST;
    LIST_ADD(arena, plan,
             (MountStep){MOUNT_BIND, MOUNT_DIRECTORY | MOUNT_GRANTED | MOUNT_OVERLAY, spec->image_root, "/"});
}

void plan_add_overlays(Arena *arena, GuestSetup *setup, const SandboxSpec *spec)
{
    if (spec->dry_run == CORDON_DRY_OVERLAY)
        add_dry_run(&setup->plan, spec->workspace);
    if (spec->image_root) {
        setup->flags |= GUEST_IMAGE;
        add_image(arena, &setup->plan, spec);
    }
    EACH_STEP(step, &setup->plan)
        if (step->flags & (MOUNT_OVERLAY | MOUNT_STACKED))
            setup->flags |= GUEST_OVERLAYS;
}

bool plan_image_has_directory(const SandboxSpec *spec, const char *path)
{
    if (!spec->image_root)
        return false;
    AUTO_FD int fd = open_in_image(spec, path, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    return fd >= 0;
}

void plan_add_package_settings(Arena *arena, MountPlan *plan, const SandboxSpec *spec)
{
    static const struct {
        const char *directory, *text;
    } settings[] = {
        /* There is no other user for apt to download as. */
        {"/etc/apt/apt.conf.d", "APT::Sandbox::User \"root\";\n"},
        /* To flush a read-only file, dpkg opens it for writing. These files are in memory, and need no flush. */
        {"/etc/dpkg/dpkg.cfg.d", "force-unsafe-io\n"},
    };
    for (size_t i = 0; i < COUNT(settings); i++) {
        if (!plan_image_has_directory(spec, settings[i].directory))
            continue;
        const char *text = settings[i].text;
        const char *target = path_join(arena, settings[i].directory, "zz-cordon");
        LIST_ADD(arena, plan, (MountStep){.kind = MOUNT_FILE, .source = text, .target = target, .size = strlen(text)});
    }
}

bool plan_system_has(const SandboxSpec *spec, const char *program)
{
    if (!spec->image_root)
        return access(program, X_OK) == 0;
    AUTO_FD int fd = open_in_image(spec, program, O_PATH, 0);
    return fd >= 0;
}

const char *plan_with_image_accounts(Arena *arena, const SandboxSpec *spec, const char *path, const char *ours)
{
    if (!spec->image_root)
        return ours;
    AUTO_FD int fd = open_in_image(spec, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return ours;
    AUTO_BUFFER Buffer theirs = {0};
    if (io_read_all(fd, &theirs, LONGEST_TABLE) < 0)
        return ours;
    AUTO_BUFFER Buffer all = {0};
    const char *taken = arena_format(arena, "\n%s", ours);
    Strings lines = strings_split(arena, buffer_text(&theirs), "\n");
    buffer_add_text(&all, ours);
    EACH_STRING(line, lines.items)
        if (!strstr(taken, arena_format(arena, "\n%.*s:", (int)strcspn(*line, ":"), *line)))
            buffer_format(&all, "%s\n", *line);
    if (all.failed)
        arena->failed = true;
    return arena_text(arena, buffer_text(&all));
}
