/* Lists the commits and branches among a held set's changes to one repository. Git is never run on them. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "state/held-choice.h"

#include <cordon/held.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#define LOOSE_OBJECT "objects/[0-9a-f][0-9a-f]/[0-9a-f]*"

enum { OBJECT_START = 16384, SHORT_ID = 10, LONGEST_SUBJECT = 100 };

typedef struct Commit {
    int64_t time;
    const char *line;
} Commit;

/* What one file says of a reference, before or after the changes. */
typedef struct Reference {
    const char *name, *value;
    bool is_after;
    bool is_packed; /* a file of its own overrides this */
} Reference;

typedef struct History {
    Choice *choice;
    bool with_content, packed_refs_changed;
    LIST(Commit) commits;
    LIST(Reference) references;
    Buffer files; /* the lines about all other files */
    size_t packs, deleted_objects;
} History;

static void history_end(History *history)
{
    buffer_free(&history->files);
}

static int64_t commit_time(const char *commit)
{
    const char *committer = strstr(commit, "\ncommitter ");
    const char *address_end = committer ? strchr(committer, '>') : NULL;
    if (!address_end)
        return 0;
    return strtoll(address_end + 1, NULL, 10);
}

/* A loose object is "TYPE SIZE", a NUL and its content, under zlib. It lies at objects/XX/REST, which spells its id. */
static int add_object(History *history, const HeldChange *change, SandboxError *error)
{
    HeldSet *set = &history->choice->set;
    const SandboxTextDiff *engine = choice_engine(history->choice, error);
    if (!engine)
        return -1;
    char packed[OBJECT_START];
    char object[OBJECT_START];
    AUTO_FD int fd = held_open_blob(set, &change->after);
    ssize_t size = RETRY(read(fd, packed, sizeof packed));
    if (size < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "read a held file in '%s'", set->path);
    size_t unpacked = engine->inflate_start((SandboxText){packed, (uint64_t)size}, object, sizeof object - 1);
    object[unpacked] = '\0';
    if (!text_after(object, "commit ") || strlen(object) == unpacked)
        return 0;

    const char *commit = object + strlen(object) + 1;
    const char *message = strstr(commit, "\n\n");
    const char *subject = message ? message + 2 : "";
    size_t subject_size = strcspn(subject, "\r\n");
    const char *rest = direct_leaf(change->path);
    const char *line = arena_format(&set->arena, "#   commit %.2s%.*s %.*s\n", rest - strlen("XX/"), SHORT_ID - 2, rest,
                                    (int)(subject_size < LONGEST_SUBJECT ? subject_size : LONGEST_SUBJECT), subject);
    LIST_ADD(&set->arena, &history->commits, (Commit){commit_time(commit), line});
    return 0;
}

static void add_reference(History *history, Reference reference)
{
    Arena *arena = &history->choice->set.arena;
    const char *other = text_after(reference.value, "ref: ");
    if (other)
        reference.value = other;
    LIST_ADD(arena, &history->references, reference);
}

/* packed-refs has a line "ID NAME" for each reference. */
static void add_packed_references(History *history, const char *content, bool is_after)
{
    Arena *arena = &history->choice->set.arena;
    Strings lines = strings_split(arena, content, "\r\n");
    EACH_STRING(line, lines.items) {
        const char *space = strchr(*line, ' ');
        if (!space || **line == '#')
            continue;
        const char *id = arena_bytes(arena, *line, (size_t)(space - *line));
        add_reference(history, (Reference){.name = space + 1, .value = id, .is_after = is_after, .is_packed = true});
    }
}

/* Reads one version of a reference's own file, or of packed-refs. Returns false if it cannot, as when the file is too
 * large. */
static bool read_references(History *history, const char *name, const Version *version, bool is_after)
{
    HeldSet *set = &history->choice->set;
    AUTO_BUFFER Buffer content = {0};
    if (held_read_blob(set, version, &content, LARGEST_TEXT, NULL) < 0)
        return false;
    if (text_equal(name, "packed-refs")) {
        add_packed_references(history, buffer_text(&content), is_after);
        return true;
    }
    Strings lines = strings_split(&set->arena, buffer_text(&content), "\r\n");
    if (lines.count)
        add_reference(history, (Reference){.name = name, .value = lines.items[0], .is_after = is_after});
    return true;
}

/* The set has no copy of a packed-refs that did not change, yet a branch with no file of its own has its value there.
 */
static void read_unchanged_packed_references(History *history, const char *git)
{
    const char *path = path_join(&history->choice->set.arena, git, "packed-refs");
    AUTO_FD int file = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    AUTO_BUFFER Buffer content = {0};
    if (file < 0 || io_read_all(file, &content, LARGEST_TEXT) < 0)
        return;
    add_packed_references(history, buffer_text(&content), false);
    add_packed_references(history, buffer_text(&content), true);
}

static int by_name_and_packed_first(const void *left, const void *right)
{
    const Reference *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    if (order != 0)
        return order;
    return (int)b->is_packed - (int)a->is_packed;
}

static void write_value(Arena *arena, const char *value, Buffer *text)
{
    if (strspn(value, "0123456789abcdef") > SHORT_ID)
        value = arena_bytes(arena, value, SHORT_ID);
    diff_add_name(text, "", value);
}

/* `git gc` moves references into packed-refs, so only both kinds of file together say where one goes. */
static void write_references(History *history, Buffer *text)
{
    Arena *arena = &history->choice->set.arena;
    Reference *references = history->references.items;
    size_t count = history->references.count;
    if (count)
        qsort(references, count, sizeof *references, by_name_and_packed_first);
    for (size_t i = 0; i < count;) {
        const char *name = references[i].name;
        const char *before = "nothing";
        const char *after = "nothing";
        for (; i < count && text_equal(references[i].name, name); i++) {
            if (references[i].is_after)
                after = references[i].value;
            else
                before = references[i].value;
        }
        if (text_equal(before, after))
            continue;
        buffer_add_text(text, "#   ");
        diff_add_name(text, "", name);
        buffer_add_text(text, " goes from ");
        write_value(arena, before, text);
        buffer_add_text(text, " to ");
        write_value(arena, after, text);
        buffer_add_text(text, "\n");
    }
}

/* Whether the name fits the pattern in the repository itself, or in one of its submodules or work trees. */
static bool matches(const char *pattern, const char *name)
{
    if (fnmatch(pattern, name, 0) == 0)
        return true;
    if (!text_after(name, "modules/") && !text_after(name, "worktrees/"))
        return false;
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        if (fnmatch(pattern, slash + 1, 0) == 0)
            return true;
    return false;
}

/* Git writes these in everyday work, and their lines would tell a reader nothing. */
static bool is_routine(const char *name)
{
    static const char *const patterns[] = {
        "index",     "COMMIT_EDITMSG", "ORIG_HEAD",      "FETCH_HEAD",         "description",
        "info/refs", "logs/*",         "hooks/*.sample", "objects/info/packs", NULL};
    EACH_STRING(pattern, patterns)
        if (matches(*pattern, name))
            return true;
    return false;
}

static void name_file(History *history, const char *name, const char *event)
{
    buffer_add_text(&history->files, "#   ");
    diff_add_name(&history->files, "", name);
    buffer_format(&history->files, " %s\n", event);
}

/* Some of these steer git, as the list of a rebase's next steps does. They are quoted, so `git apply` skips them. */
static int quote_diff(History *history, size_t position, SandboxError *error)
{
    AUTO_BUFFER Buffer diff = {0};
    if (diff_add_change(history->choice, position, &diff, error) < 0)
        return -1;
    Strings lines = strings_split(&history->choice->set.arena, buffer_text(&diff), "\n");
    EACH_STRING(line, lines.items)
        buffer_format(&history->files, "#     %s\n", *line);
    return buffer_check(&diff, error);
}

/* A loose object or a part of a pack. Its name comes from its content, so git adds and deletes these but edits none. */
static int add_stored(History *history, const HeldChange *change, const char *name, SandboxError *error)
{
    if (!change->after.type) {
        history->deleted_objects++;
    } else if (change->before.type) {
        if (!held_same_content(&history->choice->set, &change->before, &change->after))
            name_file(history, name, "is overwritten, which may damage or forge earlier commits");
    } else if (change->after.type != CORDON_FILE) {
        name_file(history, name, "is not a regular file");
    } else if (matches("objects/pack/*.pack", name)) {
        history->packs++;
    } else if (matches(LOOSE_OBJECT, name)) {
        return add_object(history, change, error);
    }
    return 0;
}

static int add_file(History *history, size_t position, SandboxError *error)
{
    const HeldSet *set = &history->choice->set;
    const HeldChange *change = &set->changes.items[position];
    const char *name = change->path + held_git_part(set, change->path) + 1;
    bool was_file = change->before.type && change->before.type != CORDON_DIRECTORY;
    bool is_file = change->after.type && change->after.type != CORDON_DIRECTORY;
    if (!was_file && !is_file)
        return 0;
    if (matches(LOOSE_OBJECT, name) || matches("objects/pack/pack-*", name))
        return add_stored(history, change, name, error);
    if (text_equal(name, "packed-refs"))
        history->packed_refs_changed = true;
    if (text_equal(name, "HEAD") || text_equal(name, "packed-refs") || text_after(name, "refs/")) {
        size_t earlier = history->references.count;
        if (read_references(history, name, &change->before, false) &&
            read_references(history, name, &change->after, true))
            return 0;
        history->references.count = earlier;
    }
    bool is_log = matches("logs/HEAD", name) || matches("logs/refs/*", name);
    if (is_log && change->after.type == CORDON_FILE)
        return 0;
    name_file(history, name, is_file ? "changes" : "goes");
    if (is_file && history->with_content && !is_routine(name))
        return quote_diff(history, position, error);
    return 0;
}

static int oldest_first(const void *left, const void *right)
{
    const Commit *a = left, *b = right;
    if (a->time == b->time)
        return strcmp(a->line, b->line);
    return a->time < b->time ? -1 : 1;
}

int diff_add_history(Choice *choice, size_t position, int flags, Buffer *text, SandboxError *error)
{
    HeldSet *set = &choice->set;
    AUTO(history_end) History history = {.choice = choice, .with_content = !(flags & CORDON_DIFF_STAT)};
    const char *first = set->changes.items[position].path;
    const char *git = arena_bytes(&set->arena, first, held_git_part(set, first));
    for (size_t i = position; i < set->changes.count && path_within(set->changes.items[i].path, git); i++)
        if (held_is_history(set, &set->changes.items[i]) && add_file(&history, i, error) < 0)
            return -1;
    if (!history.packed_refs_changed)
        read_unchanged_packed_references(&history, git);
    if (history.commits.count)
        qsort(history.commits.items, history.commits.count, sizeof(Commit), oldest_first);

    buffer_add_text(text, "# In ");
    diff_add_name(text, "", held_shown_path(set->directory, git));
    buffer_add_text(text, ":\n");
    for (size_t i = 0; i < history.commits.count; i++)
        buffer_add_text(text, history.commits.items[i].line);
    if (history.packs)
        buffer_format(text, "#   new packs of objects, whose commits are not listed: %zu\n", history.packs);
    if (history.deleted_objects)
        buffer_format(text, "#   deleted objects and files of packs: %zu\n", history.deleted_objects);
    write_references(&history, text);
    buffer_add_text(text, buffer_text(&history.files));
    return buffer_check(&history.files, error);
}
