/* Checkpoints. In format 1, one is a pax tar whose first member is ".", with the note {"checkpoint": 1}. Each other
 * name starts with a part:
 *
 *   home, workspace, tmp, var-tmp   that directory, whole
 *   image                           each file of the root that is not the image's own
 *   removed                         an empty file for each path of the image that has to go first
 *
 * A file's note holds its user attributes. */
#include "base/error.h"
#include "base/json-message.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "files/archive.h"
#include "files/cursor.h"
#include "files/workspace.h"

#include <cordon/checkpoint.h>
#include <stdio.h>

enum { FORMAT = 1 };
#define LABEL "{\"checkpoint\":1}"
#define IMAGE "image"
#define REMOVED "removed"

static const char *const parts[] = {IMAGE, "home", "workspace", "tmp", "var-tmp", NULL};

/* A sandbox's files, with the descriptor that its trees borrow. */
typedef struct Own {
    Arena arena;
    Sandbox *sandbox;
    int root; /* -1 where commands carry the files */
} Own;

static Own own_open(Sandbox *sandbox)
{
    return (Own){.sandbox = sandbox, .root = workspace_open_root(sandbox, &workspace_of(sandbox)->tree)};
}

static void own_close(Own *own)
{
    close_fd(&own->root);
    arena_free(&own->arena);
}

static bool has_image(const Own *own)
{
    return own->root >= 0 && own->sandbox->spec.abi.image_root;
}

/* Where the sandbox has the part; NULL if that is not its own. */
static const char *place_of(const Own *own, const char *part)
{
    const Sandbox *sandbox = own->sandbox;
    if (text_equal(part, IMAGE) && has_image(own))
        return "/";
    if (text_equal(part, "home") && !sandbox->spec.abi.home)
        return sandbox->facts.home;
    if (text_equal(part, "workspace") && !sandbox->spec.abi.workspace)
        return sandbox->facts.workspace;
    if (text_equal(part, "tmp"))
        return sandbox->facts.tmp;
    if (text_equal(part, "var-tmp") && own->root >= 0)
        return "/var/tmp";
    return NULL;
}

static ResolvedPath resolve_place(Own *own, const char *place)
{
    const SandboxSpec *spec = &own->sandbox->spec.abi;
    FileTree tree = workspace_beyond(own->sandbox, place);
    ResolvedPath top = file_tree_top(&tree);
    if (own->root >= 0) {
        top.tree = workspace_of(own->sandbox)->tree;
        top.tree.root = "/";
        top.tree.fd = own->root;
        top.tree.rules = (FileRules){0};
        top.tree.ours = true;
        top.path = place + 1;
    }
    for (const SandboxPath *rule = spec->paths; rule < spec->paths + spec->path_count; rule++)
        file_tree_add_rule(&own->arena, &top.tree, rule->target, CORDON_HIDE);
    return top;
}

/* Hears of each item with its part. Returns 0 or -1. */
typedef int (*Emit)(void *context, const char *part, Item *item, SandboxError *error);

typedef struct Source {
    Emit emit;
    void *context;
    const char *part;
    dev_t device;  /* of the part's top */
    int image;     /* its directory, in the part of that name; otherwise -1 */
    Cursor parent; /* in the image */
    bool changed;  /* the item that was taken last */
} Source;

static int emit_removal(const Source *source, const char *path, SandboxError *error)
{
    Item item = item_from_memory("", 0, 0);
    item.below = path;
    return source->emit(source->context, REMOVED, &item, error);
}

/* An overlay shows the image's own change time until something is done to the file. */
static int compare_with_image(Source *source, const Item *item, SandboxError *error)
{
    struct stat original;
    source->changed = true;
    int parent = cursor_above(&source->parent, source->image, item->below, false);
    if (parent < 0 || fstatat(parent, direct_leaf(item->below), &original, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    source->changed = item_nanoseconds(original.st_ctim) != item->changed_ns;
    if (S_ISDIR(original.st_mode) != (item->entry.type == CORDON_DIRECTORY))
        return emit_removal(source, item->below, error);
    return 0;
}

static int find_removals(void *context, const char *directory, const Strings *names, SandboxError *error)
{
    const Source *source = context;
    if (source->image < 0 || !source->changed)
        return CORDON_CONTINUE;
    AUTO_FD int original = direct_open(source->image, directory, strlen(directory), false);
    if (original < 0)
        return CORDON_CONTINUE;
    AUTO_DIR DIR *listing = tree_list(original, ".");
    AUTO_BUFFER Buffer path = {0};
    while (listing) {
        const struct dirent *entry = tree_next(listing);
        if (!entry)
            break;
        if (strings_sorted_contain(names, entry->d_name))
            continue;
        plain_join(&path, directory, entry->d_name);
        if (buffer_check(&path, error) < 0 || emit_removal(source, path.data, error) < 0)
            return -1;
    }
    return CORDON_CONTINUE;
}

static int take_item(void *context, Item *item, SandboxError *error)
{
    Source *source = context;
    if (!*item->below)
        source->device = item->device;
    /* What is mounted here is not the sandbox's own. */
    if (item->entry.type == CORDON_DIRECTORY && item->device != source->device)
        return CORDON_SKIP;
    if (source->image >= 0 && compare_with_image(source, item, error) < 0)
        return -1;
    if (!source->changed)
        return CORDON_CONTINUE;
    if (item->unreadable)
        return file_fail(error, EACCES, "read", item->entry.path);
    AUTO_FREE char *attributes = NULL;
    if (item->entry.type == CORDON_FILE && item->fd >= 0 && attributes_read(item->fd, &attributes, error) < 0)
        return -1;
    item->attributes = attributes;
    return source->emit(source->context, source->part, item, error);
}

/* Each sandbox gets these anew, and they must fit its own network and certificate authority. */
static void hide_generated(Own *own, FileTree *tree)
{
    static const char *const generated[] = {"/proc", "/sys", "/dev", "/.hidden", "/etc/hosts", "/etc/resolv.conf",
                                            NULL};
    const SandboxSpec *spec = &own->sandbox->spec.abi;
    EACH_STRING(path, generated)
        file_tree_add_rule(&own->arena, tree, *path, CORDON_HIDE);
    for (const SandboxFile *file = spec->files; file < spec->files + spec->file_count; file++)
        file_tree_add_rule(&own->arena, tree, path_join(&own->arena, "/etc", file->name), CORDON_HIDE);
}

/* A home that the image has is part of the overlay, where a removed file needs a record too. */
static bool is_in_image(const Own *own, const char *part)
{
    if (!has_image(own) || !text_equal(part, "home"))
        return false;
    struct stat root, home;
    if (fstat(own->root, &root) < 0 || fstatat(own->root, own->sandbox->facts.home + 1, &home, AT_SYMLINK_NOFOLLOW) < 0)
        return true;
    return !S_ISDIR(home.st_mode) || home.st_dev == root.st_dev;
}

static int walk_part(Own *own, const char *part, Emit emit, void *context, SandboxError *error)
{
    const char *place = place_of(own, part);
    if (!place || is_in_image(own, part))
        return 0;
    ResolvedPath top = resolve_place(own, place);
    EACH_STRING(other, parts) {
        const char *inner = place_of(own, *other);
        if (inner && !is_in_image(own, *other) && !text_equal(inner, place) && path_within(inner, place))
            file_tree_add_rule(&own->arena, &top.tree, inner, CORDON_HIDE);
    }
    AUTO_FD int image = -1;
    if (text_equal(part, IMAGE)) {
        hide_generated(own, &top.tree);
        image = open(own->sandbox->spec.abi.image_root, OPEN_SEARCH);
        if (image < 0)
            return file_fail(error, errno, "read", own->sandbox->spec.abi.image_root);
    }
    if (arena_check(&own->arena, error) < 0)
        return -1;
    if (file_tree_access(&top.tree, top.path) == CORDON_HIDE)
        return 0;
    Source source = {emit, context, part, .image = image, .parent.fd = -1, .changed = true};
    Walk walk = {take_item, &source, ALL_LEVELS, .contents = true, .hard_links = true, .whole = true};
    walk.enter = find_removals;
    /* An image's directory may hold other owners' files, such as /etc/shadow, which the sandbox cannot change. */
    walk.reports_unreadable = image >= 0;
    int status = route_of(&top.tree)->walk(&top.tree, top.path, &walk, error);
    cursor_close(&source.parent);
    if (status < 0)
        return cordon_fail_within(error, "the sandbox's %s", place);
    return 0;
}

static int walk_all(Sandbox *sandbox, Emit emit, void *context, SandboxError *error)
{
    AUTO(own_close) Own own = own_open(sandbox);
    EACH_STRING(part, parts)
        if (walk_part(&own, *part, emit, context, error) < 0)
            return -1;
    return 0;
}

/* Writes items into a sandbox, one part after another. */
typedef struct Target {
    Own own;
    const char *part;
    ResolvedPath top;
    Writer *writer;
} Target;

static void target_close(Target *target)
{
    writer_scope(&target->writer);
    own_close(&target->own);
}

static int finish_part(Target *target, SandboxError *error)
{
    AUTO(writer_scope) Writer *writer = TAKE(target->writer);
    if (!writer)
        return 0;
    return writer->finish(writer, error);
}

static int begin_part(Target *target, const char *part, SandboxError *error)
{
    if (target->writer && text_equal(target->part, part))
        return 0;
    if (finish_part(target, error) < 0)
        return -1;
    const char *place = place_of(&target->own, part);
    if (!place) {
        cordon_fail(error, CORDON_E_REFUSED, 0,
                    "the checkpoint holds a '%.40s', for which this sandbox has no place; open it with the backend, "
                    "image, workspace and home that the first one had",
                    part);
        return -1;
    }
    target->part = arena_text(&target->own.arena, part);
    target->top = resolve_place(&target->own, place);
    if (arena_check(&target->own.arena, error) < 0)
        return -1;
    WriteStyle style = {.restores = true};
    if (target->own.root >= 0)
        target->writer = paired_open_writer(&target->top, style, error);
    else
        target->writer = route_of(&target->top.tree)->open_writer(&target->top, style, error);
    return target->writer ? 0 : -1;
}

static int put_item(void *context, const char *part, Item *item, SandboxError *error)
{
    Target *target = context;
    bool removes = text_equal(part, REMOVED);
    if (begin_part(target, removes ? IMAGE : part, error) < 0)
        return -1;
    if (removes)
        return file_tree_remove_all(&target->top.tree, &(Strings){(const char *[]){item->below, NULL}, 1}, error);
    /* A volume or a grant may lie where the first sandbox had files, and covers them as a mount would. */
    AUTO_BUFFER Buffer path = {0};
    if (file_tree_access(&target->top.tree, plain_join(&path, target->top.path, item->below)) == CORDON_HIDE)
        return 0;
    if (target->writer->take(target->writer, item, error) < 0)
        return -1;
    return 0;
}

static int add_member(void *context, const char *part, Item *item, SandboxError *error)
{
    Archive *archive = context;
    archive->note = item->attributes;
    return archive_add(archive, part, item, error);
}

int cordon_checkpoint_needs_commands(Sandbox *sandbox)
{
    AUTO(own_close) Own own = own_open(sandbox);
    return own.root < 0;
}

int cordon_checkpoint_save(Sandbox *sandbox, int fd, SandboxError *error)
{
    SandboxError unwanted;
    if (!error)
        error = &unwanted;
    AUTO_ARCHIVE Archive archive = {0};
    Item top = {.entry = {.type = CORDON_DIRECTORY, .mode = 0700}, .below = "", .attributes = LABEL, .fd = -1};
    if (archive_open_writer(&archive, sandbox->config, fd, CORDON_TAR_PAX, error) < 0)
        return -1;
    if (add_member(&archive, "", &top, error) < 0 || walk_all(sandbox, add_member, &archive, error) < 0)
        return -1;
    return archive_finish(&archive, error);
}

static int check_label(Archive *archive, SandboxError *error)
{
    Item top;
    int more = archive_next(archive, &top, error);
    if (more < 0)
        return -1;
    AUTO_JSON cJSON *label = NULL;
    if (more && archive->note)
        label = message_parse(archive->note, strlen(archive->note), NULL);
    double format = cJSON_GetNumberValue(json_member(label, "checkpoint"));
    if (format > FORMAT)
        return cordon_fail(error, CORDON_E_UNSUPPORTED, 0, "a later release of Cordon saved this checkpoint; upgrade");
    if (format != FORMAT)
        return cordon_fail(error, CORDON_E_IO, 0, "this is no checkpoint, or it is damaged");
    return 0;
}

/* What follows the part in a member's name. */
static const char *below_part(const char *name)
{
    const char *slash = strchr(name, '/');
    return slash ? slash + 1 : "";
}

int cordon_checkpoint_restore(Sandbox *sandbox, int fd, SandboxError *error)
{
    SandboxError unwanted;
    if (!error)
        error = &unwanted;
    AUTO_ARCHIVE Archive archive = {0};
    AUTO(target_close) Target target = {.own = own_open(sandbox)};
    /* No limit of `archives` applies: what a sandbox held, it must get back. Its own disk limit still does. */
    if (archive_open_reader(&archive, sandbox->config, fd, CORDON_TAR_PAX, (ArchiveLimits){0}, error) < 0 ||
        check_label(&archive, error) < 0)
        return -1;
    for (;;) {
        Item item;
        int more = archive_next(&archive, &item, error);
        if (more < 0)
            return -1;
        if (!more)
            return finish_part(&target, error);
        char part[16];
        snprintf(part, sizeof part, "%.*s", (int)strcspn(item.below, "/"), item.below);
        item.below = below_part(item.below);
        if (item.same_as)
            item.same_as = below_part(item.same_as);
        item.attributes = archive.note;
        if (put_item(&target, part, &item, error) < 0)
            return -1;
    }
}

int cordon_checkpoint_copy(Sandbox *from, Sandbox *to, SandboxError *error)
{
    SandboxError unwanted;
    if (!error)
        error = &unwanted;
    AUTO(target_close) Target target = {.own = own_open(to)};
    if (walk_all(from, put_item, &target, error) < 0)
        return -1;
    return finish_part(&target, error);
}
