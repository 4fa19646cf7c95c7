/* Picks a dry run's way for each backend that is tried, and rewrites the spec to suit it. */
#include "workspace/dry-run.h"
#include "util/error.h"
#include "util/io.h"
#include "util/path.h"
#include "util/text.h"
#include "util/tree.h"

#define GUARDS_PATHS (CORDON_ENFORCES_HOST_PATHS | CORDON_ENFORCES_PROTECTED_PATHS)

enum { LONGEST_MOUNT_TABLE = 64 << 20, MOUNT_POINT_FIELD = 4 };

int dry_run_begin(Sandbox *sandbox, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    const char *directory = spec->abi.workspace;
    if (!spec->abi.dry_run)
        return 0;
    if (!directory)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "--dry-run needs --workspace DIR, the directory to spare");
    if (config_value(sandbox->config, "name"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "a dry run keeps nothing; drop --name or --dry-run");
    /* It is mounted entry by entry, from the host's own, so no stand-in would cover it. */
    if (text_equal(directory, "/etc"))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "a dry run cannot cover /etc; name a directory within it");
    DryRun *dry = sandbox->workspace->dry = arena_alloc(&spec->arena, sizeof *dry);
    if (!dry)
        return fail_memory(error);
    *dry = (DryRun){.original = area_on_host(directory, open(directory, OPEN_SEARCH | O_NOFOLLOW)),
                    .upper.fd = -1,
                    .scratch = {.lock = -1, .workspace = -1}};
    return dry->original.fd < 0 ? file_fail(error, errno, "open", directory) : 0;
}

static bool holds_mount(const char *directory)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_BUFFER Buffer table = {0}, start = {0};
    for (const char *c = directory; *c; c++)
        buffer_format(&start, strchr(" \t\n\\", *c) ? "\\%03o" : "%c", (unsigned char)*c);
    buffer_add_text(&start, "/");
    if (io_read_file(AT_FDCWD, "/proc/self/mountinfo", &table, LONGEST_MOUNT_TABLE) < 0 || start.failed)
        return true;
    Strings lines = strings_split(&arena, strstr(buffer_text(&table), start.data) ? table.data : "", "\n");
    EACH_STRING(line, lines.items) {
        Strings fields = strings_split(&arena, *line, " ");
        if (fields.count > MOUNT_POINT_FIELD && text_after(fields.items[MOUNT_POINT_FIELD], start.data))
            return true;
    }
    return arena.failed;
}

/* An overlay shows no mount beneath it, and copies up only what belongs to the sandbox's one user and group. It
 * takes the place of a writable mount. */
static bool suits_overlay(const Sandbox *sandbox, const DryRun *dry)
{
    struct stat status;
    return !text_equal(config_text(sandbox->config, "dry_run"), "copy") &&
           grants_writable(&sandbox->spec, dry->original.root) && (sandbox->facts.abilities & CORDON_CAN_OVERLAY) &&
           fstat(dry->original.fd, &status) == 0 &&
           (geteuid() == 0 || (status.st_uid == geteuid() && status.st_gid == getegid())) &&
           !holds_mount(dry->original.root);
}

/* A rule needs something to stand on. */
static int make_stand_ins(const DryRun *dry, SandboxError *error)
{
    AUTO_FD int top = open(dry->copy, OPEN_SEARCH);
    for (size_t i = 0; i < dry->original.rules.count; i++) {
        const AreaRule *rule = &dry->original.rules.items[i];
        struct stat status, above;
        if (rule->access != CORDON_HIDE || fstatat(dry->original.fd, rule->path, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        AUTO_FD int parent = direct_open(top, rule->path, plain_parent_size(rule->path), false);
        const char *name = direct_leaf(rule->path);
        if (parent < 0 || fstat(parent, &above) < 0 || fchmodat(parent, ".", above.st_mode | S_IWUSR, 0) < 0 ||
            (S_ISDIR(status.st_mode) ? mkdirat(parent, name, 0555) : tree_make_file(parent, name, "", 0, 0)) < 0 ||
            fchmodat(parent, ".", above.st_mode, 0) < 0)
            return file_fail(error, errno, "hide", rule->path);
    }
    return 0;
}

static int copy_to(const Area *from, const Spot *to, SandboxError *error)
{
    SHOW_PROGRESS("copying for the dry run");
    Spot top = area_top(from);
    return area_copy(&top, to, (WriteStyle){0}, error) < 0 ? cordon_fail_within(error, "copy for the dry run") : 0;
}

static int copy_on_host(Arena *arena, DryRun *dry, SandboxError *error)
{
    if (dry->copy)
        return 0;
    if (scratch_open(&dry->scratch, error) < 0)
        return -1;
    if (path_within(dry->scratch.path, dry->original.root))
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "a dry run's copy cannot lie in the directory itself; set TMPDIR");
    dry->copy = path_join(arena, dry->scratch.path, "workspace");
    Spot to = {area_on_host(dry->scratch.path, dry->scratch.lock), "workspace"};
    return copy_to(&dry->original, &to, error) < 0 ? -1 : make_stand_ins(dry, error);
}

static int compare_targets(const void *a, const void *b)
{
    return path_compare(((const SandboxPath *)a)->target, ((const SandboxPath *)b)->target);
}

static uint64_t needed_for(Arena *arena, const Spec *given, const SandboxPath *rule)
{
    bool narrower = rule->access == CORDON_READ && grants_writable(given, path_parent(arena, rule->source));
    return rule->access == CORDON_HIDE ? CORDON_ENFORCES_PROTECTED_PATHS
           : narrower                  ? GUARDS_PATHS
                                       : CORDON_ENFORCES_HOST_PATHS;
}

/* Points the rules within the directory at the copy. With no copy on the host it drops them: the host
 * never runs that copy, and what is hidden is not in it. */
static int redirect(Spec *spec, const DryRun *dry, bool same_path, SandboxError *error)
{
    const char *directory = dry->original.root, *copy = dry->way == DRY_HOST_COPY ? dry->copy : NULL;
    uint64_t needs = 0;
    spec->paths = (__typeof__(spec->paths)){0};
    for (size_t i = 0; i < dry->given.paths.count; i++) {
        SandboxPath rule = dry->given.paths.items[i];
        const char *below = plain_below(rule.source, directory);
        bool alias = rule.flags & CORDON_PATH_ALIAS;
        if (!same_path && !below && !alias && path_within(directory, rule.source))
            return cordon_fail(error, CORDON_E_REFUSED, 0,
                               "a dry run here works on a copy elsewhere, and the grant of '%s' would still show '%s'",
                               rule.source, directory);
        if (!below && !(rule.flags & (CORDON_PATH_ALIAS | CORDON_PATH_TOOLCHAIN)))
            needs |= needed_for(&spec->arena, &dry->given, &rule);
        if (below && (!copy || (alias && !same_path)))
            continue;
        if (below && !alias && text_equal(rule.source, rule.target)) {
            rule.source = path_join(&spec->arena, copy, below);
            rule.target = same_path ? rule.target : rule.source;
            /* A special file is not copied. */
            if (lstat(rule.source, &(struct stat){0}) < 0 && errno == ENOENT)
                continue;
        }
        LIST_ADD(&spec->arena, &spec->paths, rule);
    }
    if (spec->paths.count)
        qsort(spec->paths.items, spec->paths.count, sizeof *spec->paths.items, compare_targets);
    spec->abi.paths = spec->paths.items;
    spec->abi.path_count = spec->paths.count;
    spec->abi.workspace = same_path ? directory : copy;
    if (!copy) {
        spec->abi.needs &= ~(GUARDS_PATHS & ~needs);
        spec->abi.asked &= ~(GUARDS_PATHS & ~needs);
    }
    return spec->arena.failed ? fail_memory(error) : 0;
}

static void describe_original(Spec *spec, DryRun *dry)
{
    dry->original.rules = (AreaRules){0};
    for (size_t i = 0; i < spec->paths.count; i++)
        if (!(spec->paths.items[i].flags & CORDON_PATH_ALIAS))
            area_add_rule(&spec->arena, &dry->original, spec->paths.items[i].target, spec->paths.items[i].access);
    for (size_t i = 0; i < spec->git_watches.count; i++)
        area_add_rule(&spec->arena, &dry->original, spec->git_watches.items[i].path, CORDON_READ);
}

/* Whether a read-only rule of the user's lies in the directory. A private copy could not keep it. */
static bool narrows(const DryRun *dry)
{
    for (const SandboxPath *rule = dry->given.paths.items; rule < dry->given.paths.items + dry->given.paths.count;
         rule++)
        if (!rule->flags && rule->access == CORDON_READ && path_within(rule->source, dry->original.root))
            return true;
    return false;
}

int dry_run_prepare(Sandbox *sandbox, const char *backend, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    DryRun *dry = sandbox->workspace->dry;
    uint64_t has = sandbox->facts.guarantees;
    if (!dry)
        return 0;
    dry->given = *spec;
    dry->changed = true;
    describe_original(spec, dry);
    if (spec->arena.failed)
        return fail_memory(error);
    if (dry->way == DRY_OVERLAY && suits_overlay(sandbox, dry)) {
        spec->abi.dry_run = CORDON_DRY_OVERLAY;
        return 0;
    }
    dry->way = dry->way == DRY_PRIVATE_COPY || (~has & GUARDS_PATHS) ? DRY_PRIVATE_COPY : DRY_HOST_COPY;
    if (dry->way == DRY_PRIVATE_COPY && narrows(dry))
        return cordon_fail(error, CORDON_E_REFUSED, 0,
                           "the %s backend cannot keep a part of a dry run's copy read-only; drop that --read",
                           sandbox->backend.plugin.name);
    if (dry->way == DRY_HOST_COPY && (spec_check(spec, &sandbox->facts, sandbox->backend.plugin.name, error) < 0 ||
                                      copy_on_host(&spec->arena, dry, error) < 0))
        return -1;
    /* Only a backend that builds a root of its own also names the user. */
    if (redirect(spec, dry, dry->way == DRY_HOST_COPY && (has & CORDON_ENFORCES_USER), error) < 0)
        return -1;
    return sandbox_probe(sandbox, backend, false, error);
}

bool dry_run_retreat(Sandbox *sandbox, const SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    DryRun *dry = sandbox->workspace->dry;
    if (!dry || !dry->changed)
        return false;
    spec->abi = dry->given.abi;
    spec->paths = dry->given.paths;
    dry->changed = false;
    bool another = error && dry->way != DRY_PRIVATE_COPY &&
                   (error->code == CORDON_E_REFUSED || (error->code == CORDON_E_SETUP && dry->way == DRY_OVERLAY));
    dry->way = another ? dry->way + 1 : DRY_OVERLAY;
    return another;
}

int dry_run_open(Sandbox *sandbox, SandboxError *error)
{
    DryRun *dry = sandbox->workspace->dry;
    Area *area = &sandbox->workspace->area;
    if (!dry)
        return 0;
    Spot top = area_top(area);
    if (dry->way == DRY_PRIVATE_COPY && (sandbox_require(sandbox, CORDON_CAN_STATE, "make a dry run", error) < 0 ||
                                         copy_to(&dry->original, &top, error) < 0))
        return -1;
    /* Git on the host never sees what is made here. */
    Spec *spec = &sandbox->spec;
    for (size_t i = spec->git_watches.count; i-- > 0;)
        if (path_within(spec->git_watches.items[i].path, dry->original.root))
            spec->git_watches.items[i] = spec->git_watches.items[--spec->git_watches.count];
    area->rules = dry->original.rules;
    area->ours = false;
    dry->upper = *area;
    dry->upper.fd = dry->way == DRY_OVERLAY ? (int)sandbox->facts.overlay_fd : -1;
    if (dry->way == DRY_OVERLAY && dry->upper.fd < 0)
        return cordon_fail(error, CORDON_E_PLUGIN, 0, "the %s backend gave no `overlay_fd`",
                           sandbox->backend.plugin.name);
    return 0;
}

void dry_run_free(DryRun *dry)
{
    if (!dry)
        return;
    close_fd(&dry->original.fd);
    scratch_close(&dry->scratch);
}
