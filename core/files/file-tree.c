/* What is the same on both routes: errors, rules, and the following of links. */
#include "files/file-tree.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/text.h"

enum { MOST_LINKS = 40 };

static int code_for(int cause)
{
    switch (cause) {
    case ENOENT:
        return CORDON_E_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
    case EBUSY:
        return CORDON_E_DENIED;
    case EEXIST:
    case ENOTEMPTY:
    case EISDIR:
    case ENOTDIR:
    case ELOOP:
    case EINVAL:
        return CORDON_E_INVALID;
    case ENAMETOOLONG:
        return CORDON_E_LIMIT;
    case ENOMEM:
        return CORDON_E_MEMORY;
    default:
        return CORDON_E_IO;
    }
}

int file_fail(SandboxError *error, int cause, const char *action, const char *path)
{
    if (!*path)
        path = ".";
    /* An idmapped mount has no number for such an owner, and the kernel's words for that tell nothing. */
    if (cause == EOVERFLOW)
        return cordon_fail(error, CORDON_E_DENIED, 0,
                           "%s '%.400s': it has another owner or group than the granted directory, so a sandbox that "
                           "root started cannot change it; chown it on the host",
                           action, path);
    return cordon_fail(error, code_for(cause), cause, "%s '%.400s'", action, path);
}

int file_pass_error(SandboxError *error, const SandboxError *cause)
{
    if (error)
        *error = *cause;
    return -1;
}

FileTree file_tree_on_host(const char *root, int fd)
{
    return (FileTree){.root = root, .fd = fd, .uid = CORDON_NO_ID, .gid = CORDON_NO_ID};
}

void file_tree_add_rule(Arena *arena, FileTree *tree, const char *path, uint32_t access)
{
    const char *below = plain_below(path, tree->root);
    /* A rule above the tree covers all of it. */
    if (plain_below(tree->root, path))
        below = "";
    if (below)
        LIST_ADD(arena, &tree->rules, (FileRule){below, access});
}

/* The usual file systems of macOS ignore case, and there no mount backs these rules. */
static bool covers(const char *root, const char *path)
{
#ifdef __APPLE__
    size_t size = strlen(root);
    return !size || (ascii_compare_n(root, path, size) == 0 && (!path[size] || path[size] == '/'));
#else
    return plain_below(path, root) != NULL;
#endif
}

uint32_t file_tree_access(const FileTree *tree, const char *path)
{
    const FileRule *best = NULL;
    for (size_t i = 0; i < tree->rules.count; i++) {
        const FileRule *rule = &tree->rules.items[i];
        if (!covers(rule->path, path))
            continue;
        if (rule->access == CORDON_HIDE)
            return CORDON_HIDE;
        if (!best || strlen(rule->path) >= strlen(best->path))
            best = rule;
    }
    return best ? best->access : CORDON_WRITE;
}

static int deny(SandboxError *error, int cause, const char *path, const char *reason)
{
    cordon_fail(error, CORDON_E_DENIED, 0, "'%.400s' %s", *path ? path : ".", reason);
    if (error)
        error->os_error = cause;
    return -1;
}

int file_tree_check_writable(const FileTree *tree, const char *path, bool deep, SandboxError *error)
{
    if (file_tree_access(tree, path) != CORDON_WRITE)
        return deny(error, EROFS, path, "is read-only or hidden in this sandbox");
    for (size_t i = 0; deep && i < tree->rules.count; i++)
        if (tree->rules.items[i].access != CORDON_WRITE && covers(path, tree->rules.items[i].path))
            return deny(error, EROFS, path, "holds a path that is read-only or hidden in this sandbox");
    return 0;
}

/* An absolute path, from the tree's top; or NULL. */
static const char *from_top(const FileTree *tree, const char *path)
{
    while (text_after(path, "//"))
        path++;
    const char *below = plain_below(path, tree->root);
    if (below || !tree->sandbox || plain_below(tree->root, "/workspace"))
        return below;
    /* That name works on every backend. */
    return plain_below(path, "/workspace");
}

static int probe(Arena *arena, ResolvedPath *resolved, const Buffer *done, const char *given, SandboxError *error)
{
    if (done->failed || arena->failed)
        return fail_memory(error);
    if (done->size > LONGEST_PATH)
        return file_fail(error, ENAMETOOLONG, "find", given);
    resolved->path = buffer_text(done);
    if (file_tree_access(&resolved->tree, resolved->path) == CORDON_HIDE)
        return deny(error, EACCES, given, "is hidden in this sandbox");
    return route_of(&resolved->tree)->probe(arena, resolved, error);
}

static int deny_outside(SandboxError *error, const char *path)
{
    return deny(error, EXDEV, path, "leads outside the workspace");
}

/* Each round moves parts from `pending` to `done`, up to the next "..", and probes them. It then follows the link at
 * which the probe stopped, or climbs, or has arrived. */
int file_tree_locate(Arena *arena, const FileTree *tree, const char *given, bool follow, ResolvedPath *resolved,
                     SandboxError *error)
{
    *resolved = (ResolvedPath){.tree = *tree};
    if (strlen(given) > LONGEST_PATH)
        return file_fail(error, ENAMETOOLONG, "find", given);
    AUTO_BUFFER Buffer done = {0};
    const char *pending = given;
    int links = 0;
    for (;;) {
        if (*pending == '/') {
            buffer_cut(&done, 0);
            pending = from_top(tree, pending);
            if (!pending)
                return deny_outside(error, given);
        }
        pending = plain_add_parts(&done, pending);
        if (probe(arena, resolved, &done, given, error) < 0)
            return -1;
        const char *probed = plain_rest(resolved->path, resolved->present);
        const char *unprobed = probed + strcspn(probed, "/");
        bool is_last = !*unprobed && !*pending;
        uint32_t type = resolved->entry.type;

        if (type == CORDON_LINK && (follow || !is_last)) {
            if (links++ == MOST_LINKS)
                return file_fail(error, ELOOP, "find", given);
            pending = arena_format(arena, "%s%s/%s", resolved->entry.target, unprobed, pending);
            buffer_cut(&done, resolved->present);
            continue;
        }
        if (type && type != CORDON_DIRECTORY && !is_last)
            return file_fail(error, ENOTDIR, "find", given);
        if (!*pending) {
            resolved->path = arena_text(arena, resolved->path);
            resolved->entry.path = resolved->path;
            return arena_check(arena, error);
        }

        /* What is pending starts with "..". */
        if (!type)
            return file_fail(error, ENOENT, "find", given);
        if (!done.size && !text_equal(tree->root, "/"))
            return deny_outside(error, given);
        buffer_cut(&done, plain_parent_size(resolved->path));
        pending += strlen("..");
        pending += strspn(pending, "/");
    }
}

int file_tree_copy(const ResolvedPath *from, const ResolvedPath *to, WriteStyle style, SandboxError *error)
{
    style.find_holes = from->tree.fd < 0;
    AUTO(writer_scope) Writer *writer = route_of(&to->tree)->open_writer(to, style, error);
    if (!writer)
        return -1;
    Walk walk = {.take = writer->take,
                 .context = writer,
                 .levels = ALL_LEVELS,
                 .contents = true,
                 .hard_links = true,
                 .whole = true};
    if (route_of(&from->tree)->walk(&from->tree, from->path, &walk, error) < 0)
        return -1;
    return writer->finish(writer, error);
}

int file_tree_put(const ResolvedPath *resolved, Item *item, WriteStyle style, SandboxError *error)
{
    AUTO(writer_scope) Writer *writer = route_of(&resolved->tree)->open_writer(resolved, style, error);
    item->below = "";
    if (!writer || writer->take(writer, item, error) < 0)
        return -1;
    return writer->finish(writer, error);
}

int file_tree_remove_all(const FileTree *tree, const Strings *paths, SandboxError *error)
{
    AUTO_BUFFER Buffer plain = {0};
    int status = 0;
    EACH_STRING(path, paths->items) {
        if (plain_parse(&plain, *path) || !plain.size)
            continue;
        ResolvedPath resolved = {.tree = *tree, .path = plain.data, .entry.type = CORDON_DIRECTORY};
        SandboxError cause = {0};
        if (route_of(tree)->remove(&resolved, true, &cause) == 0)
            continue;
        if (cause.os_error != ENOENT && cause.os_error != ENOTDIR)
            status = file_pass_error(error, &cause);
    }
    return status;
}
