/* Paths as E2B's clients give them, and the core's file errors as those clients expect them. */
#include "serve/files.h"
#include "base/path.h"
#include "base/text.h"

enum { LARGEST_LISTING = 256 << 20 };

const char *call_path(Call *call, const char *path)
{
    const char *home = call->home ? call->home : call->box->home;
    const char *directory = json_text(call->box->recipe, "cwd");
    if ((!path || !*path) && directory)
        return directory;
    if (text_equal(path, "~") || (path && text_after(path, "~/")))
        path += 1 + strspn(path + 1, "/");
    if (!path || !*path)
        path = ".";
    return path_join(&call->arena, home, path);
}

int call_enter(Call *call, Visit *visit)
{
    /* A path that was cut short would name another file. */
    if (call->arena.failed)
        return -1;
    if (box_enter(call->box, visit, NULL) < 0)
        return refuse_gone(call);
    return 0;
}

static int keep_entry(void *entry, const SandboxDetails *details)
{
    *(SandboxEntry *)entry = (SandboxEntry){.type = details->type, .mode = details->mode, .size = details->bytes};
    return CORDON_STOP;
}

int box_stat(Box *box, const char *path, SandboxEntry *entry, SandboxError *error)
{
    AUTO_VISIT Visit visit = {0};
    if (box_enter(box, &visit, error) < 0)
        return -1;
    return cordon_describe_files(box->sandbox, path, 0, 0, keep_entry, entry, error);
}

int refuse_not_directory(Call *call, const char *path)
{
    return refuse(call, 400, "path '%s' is not a directory", path);
}

static int refuse_missing(Call *call, const char *path)
{
    return refuse(call, 404, "path '%s' does not exist", path);
}

int refuse_path(Call *call, const char *path, const SandboxError *error)
{
    box_note_error(call->box, error);
    if (call->box->ended)
        return refuse_error(call, error);
    switch (error->os_error) {
    case ENOENT:
        return refuse_missing(call, path);
    case EISDIR:
        return refuse(call, 400, "path '%s' is a directory", path);
    case ENAMETOOLONG:
        return refuse(call, 400, "path '%s': %s", path, strerror(error->os_error));
    case ENOSPC:
        return refuse(call, 507, "path '%s': %s", path, strerror(error->os_error));
    case 0:
        return refuse_error(call, error);
    default:
        break;
    }
    /* The client knows the path as it gave it, and not as it was resolved. */
    SandboxError reworded;
    cordon_fail(&reworded, error->code, error->os_error, "path '%.800s'", path);
    return refuse_error(call, &reworded);
}

int refuse_lookup(Call *call, const char *path, const SandboxError *error)
{
    if (error->os_error == ENOTDIR || error->os_error == ELOOP)
        return refuse_missing(call, path);
    return refuse_path(call, path, error);
}

static const char *keep_text(Listing *listing, const char *text)
{
    if (!text)
        return NULL;
    listing->held += strlen(text) + 1;
    return arena_text(&listing->call->arena, text);
}

static int keep_details(void *context, const SandboxDetails *details)
{
    Listing *listing = context;
    SandboxDetails copy = *details;
    copy.below = keep_text(listing, details->below);
    copy.owner = keep_text(listing, details->owner);
    copy.group = keep_text(listing, details->group);
    copy.target = keep_text(listing, details->target);
    LIST_ADD(&listing->call->arena, &listing->entries, copy);
    /* A list in an arena keeps each array that it has outgrown. */
    listing->held += 4 * sizeof copy;
    if (listing->held > LARGEST_LISTING || listing->call->arena.failed ||
        call_reserve(listing->call, listing->held) < 0)
        return CORDON_STOP;
    return CORDON_CONTINUE;
}

static int compare_entries(const void *a, const void *b)
{
    return path_compare(((const SandboxDetails *)a)->below, ((const SandboxDetails *)b)->below);
}

int read_listing(Listing *listing, const char *path, uint32_t levels, int flags)
{
    Call *call = listing->call;
    SandboxError error;
    if (cordon_describe_files(call->box->sandbox, path, levels, flags, keep_details, listing, &error) < 0)
        return refuse_lookup(call, path, &error);
    if (listing->held > LARGEST_LISTING)
        return refuse(call, 413, "path '%s' holds too much to list at once; ask for less depth", path);
    if (call->status || !listing->entries.count)
        return -1;
    qsort(listing->entries.items + 1, listing->entries.count - 1, sizeof(SandboxDetails), compare_entries);
    return 0;
}
