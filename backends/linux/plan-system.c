/* The part of the root that no user asked for: system directories, /dev, and a generated /etc. */
#include "base/io.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "client/client.h"
#include "linux/plan.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

enum { LONGEST_HOST_FILE = 16 << 20 };

static const char table_text[] = {
#include "conf/system.inc"
    0};

void plan_add_host(Arena *arena, MountPlan *plan, const char *path, unsigned flags)
{
    struct stat status;
    if (lstat(path, &status) < 0) {
        path_note_error(arena);
        return;
    }
    if (S_ISDIR(status.st_mode))
        flags |= MOUNT_DIRECTORY;
    MountStep step = {MOUNT_BIND, flags, path, path};
    const char *target = NULL;
    if (S_ISLNK(status.st_mode))
        target = path_link(arena, path);
    if (target)
        step = (MountStep){MOUNT_LINK, 0, target, path};
    LIST_ADD(arena, plan, step);
}

static void add_devices(Arena *arena, MountPlan *plan)
{
    static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                          "/dev/random", "/dev/urandom", "/dev/tty"};
    static const MountStep rest[] = {
        {MOUNT_PROC, MOUNT_DIRECTORY, NULL, "/proc"},      {MOUNT_TERMINALS, MOUNT_DIRECTORY, NULL, "/dev/pts"},
        {MOUNT_LINK, 0, "pts/ptmx", "/dev/ptmx"},          {MOUNT_LINK, 0, "/proc/self/fd", "/dev/fd"},
        {MOUNT_LINK, 0, "/proc/self/fd/0", "/dev/stdin"},  {MOUNT_LINK, 0, "/proc/self/fd/1", "/dev/stdout"},
        {MOUNT_LINK, 0, "/proc/self/fd/2", "/dev/stderr"}, {MOUNT_LINK, 0, "/proc/self/mounts", "/etc/mtab"},
    };
    /* Read-only, so that the nodes' modes and times stay the host's; writing to a device does not need more. */
    for (size_t i = 0; i < COUNT(devices); i++)
        LIST_ADD(arena, plan, (MountStep){MOUNT_BIND, MOUNT_DEVICE, devices[i], devices[i]});
    for (size_t i = 0; i < COUNT(rest); i++)
        LIST_ADD(arena, plan, rest[i]);
    /* Monitoring libraries take an empty list of batteries, but fail where the list itself is missing. */
    LIST_ADD(arena, plan,
             (MountStep){.kind = MOUNT_EMPTY, .flags = MOUNT_DIRECTORY, .target = "/sys/class/power_supply"});
}

void plan_add_kernel(Arena *arena, MountPlan *plan)
{
    plan_add_host(arena, plan, "/sys/devices/system", 0);
    add_devices(arena, plan);
}

/* A file that cannot be examined is masked too. */
static bool needs_mask(const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return !path_is_absent(errno);
    return S_ISREG(status.st_mode) && status.st_size > 0;
}

void plan_add_mask(Arena *arena, MountPlan *plan, const char *path)
{
    if (!needs_mask(path))
        return;
    const char *real = path_real(arena, path);
    if (!real)
        real = arena_text(arena, path);
    LIST_ADD(arena, plan, (MountStep){.kind = MOUNT_HIDE, .flags = MOUNT_OPEN, .target = real});
}

void plan_add_system(Arena *arena, MountPlan *plan)
{
    AUTO_JSON cJSON *table = json_parse(table_text, sizeof table_text - 1, NULL);
    if (!table)
        arena->failed = true;
    const cJSON *item;
    cJSON_ArrayForEach(item, json_member(table, "show"))
        plan_add_host(arena, plan, arena_text(arena, item->valuestring), 0);
    plan_add_host_etc(arena, plan, table);
    cJSON_ArrayForEach(item, json_member(table, "mask"))
        plan_add_mask(arena, plan, item->valuestring);
    add_devices(arena, plan);
}

static void add_file(Arena *arena, MountPlan *plan, const char *target, const char *text)
{
    LIST_ADD(arena, plan, (MountStep){MOUNT_FILE, 0, text, target, strlen(text)});
}

/* On the host's network, names must resolve as they do there. */
static const char *host_file(Arena *arena, const SandboxSpec *spec, const char *path)
{
    AUTO_BUFFER Buffer text = {0};
    if (spec->network == CORDON_NETWORK_ALL && io_read_file(AT_FDCWD, path, &text, LONGEST_HOST_FILE) < 0)
        path_note_error(arena);
    return arena_text(arena, buffer_text(&text));
}

void plan_add_etc(Arena *arena, MountPlan *plan, const SandboxSpec *spec, const GuestSetup *setup, const char *home)
{
    const char *shell = plan_system_has(spec, "/bin/bash") ? "/bin/bash" : "/bin/sh";
    const char *users = client_users(arena, spec, (uint32_t)setup->uid, (uint32_t)setup->gid, home, shell);
    const char *groups = client_groups(arena, spec, (uint32_t)setup->gid);
    add_file(arena, plan, "/etc/passwd", plan_with_image_accounts(arena, spec, "/etc/passwd", users));
    add_file(arena, plan, "/etc/group", plan_with_image_accounts(arena, spec, "/etc/group", groups));
    add_file(arena, plan, "/etc/hosts", arena_format(arena, CLIENT_HOSTS "%s", host_file(arena, spec, "/etc/hosts")));
    add_file(arena, plan, "/etc/resolv.conf", host_file(arena, spec, "/etc/resolv.conf"));
    add_file(arena, plan, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    add_file(arena, plan, "/etc/host.conf", "multi on\n");
    if (!spec->image_root) {
        add_file(arena, plan, "/etc/hostname", SANDBOX_HOST_NAME "\n");
        /* D-Bus needs one. The host's would identify the machine, and a random one would differ in each run. */
        add_file(arena, plan, "/etc/machine-id", "c07d0000000040008000000000000001\n");
    }
    for (const SandboxFile *file = spec->files; file < spec->files + spec->file_count; file++)
        LIST_ADD(arena, plan, (MountStep){MOUNT_FILE, 0, file->data, path_join(arena, "/etc", file->name), file->size});
}
