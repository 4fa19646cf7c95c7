/* Searching files. Blocks are scanned for the pattern's clues, and only a line that holds one is looked at. */
#include "workspace/search.h"
#include "util/error.h"
#include "util/io.h"
#include "util/text.h"
#include "workspace/pattern.h"
#include "workspace/workspace.h"

#include <fnmatch.h>
#include <sys/param.h>

/* libc may take time by the square of a line's length, so a longer line is searched in parts that overlap. */
enum { LONGEST_PART = 64 << 10, OVERLAP = 4 << 10, CLOCK_STEP = 1024 };
enum { LONGEST_GLOB = 1024, MOST_CHOICES = 128, LANE = 64 };

typedef struct Search {
    const SearchJob *job;
    Arena arena;
    Spot spot;
    LIST(Strings) globs; /* each as its segments; none for every file */
    LinePattern pattern;
    Buffer line, folded, shown;
    bool continued; /* `line` is a later part */
    bool settled;   /* an earlier part matched */
    uint64_t unread;
    int64_t now; /* read for each file and block, and after every few lines: the clock costs as much as a short line */
    size_t unclocked; /* bytes tried since */
    SandboxMatch match;
    int step;
} Search;

static bool goes_on(Search *search)
{
    const SearchJob *job = search->job;
    if ((job->cancelled && *job->cancelled) || (job->deadline && search->now >= job->deadline))
        search->step = CORDON_STOP;
    return search->step == CORDON_CONTINUE;
}

/* In this and the next, a fixed inner count lets the compiler use vectors. */
static uint64_t count_breaks(const char *at, const char *end)
{
    uint64_t count = 0;
    for (; end - at >= LANE; at += LANE) {
        unsigned char some = 0;
        for (size_t i = 0; i < LANE; i++)
            some += at[i] == '\n';
        count += some;
    }
    for (; at < end; at++)
        count += *at == '\n';
    return count;
}

static void fold(char *restrict to, const char *restrict from, size_t size)
{
    size_t at = 0;
    for (; size - at >= LANE; at += LANE)
        for (size_t i = 0; i < LANE; i++)
            to[at + i] = ascii_lower(from[at + i]);
    for (; at < size; at++)
        to[at] = ascii_lower(from[at]);
}

static bool has_clue(const LinePattern *pattern, const char *text)
{
    EACH_STRING(clue, pattern->clues.items)
        if (pattern->folds ? strcasestr(text, *clue) : strstr(text, *clue))
            return true;
    return !pattern->clues.count;
}

static void try_part(Search *search, bool last)
{
    const char *text = buffer_text(&search->line);
    int flags = (search->continued ? REG_NOTBOL : 0) | (last ? 0 : REG_NOTEOL);
    search->match.text = text = search->match.line == 1 && !search->continued ? text_skip_bom(text) : text;
    if ((search->unclocked += search->line.size + 1) >= CLOCK_STEP) {
        search->now = clock_us();
        search->unclocked = 0;
    }
    if (search->settled || !goes_on(search) || !has_clue(&search->pattern, text))
        return;
    int found = search->pattern.plain ? 1 : line_pattern_matches(&search->pattern, text, flags, search->now);
    search->line.failed |= found < 0;
    if (found <= 0)
        return;
    search->settled = true;
    search->step = search->job->visit(search->job->context, &search->match);
}

static void extend_line(Search *search, const char *at, const char *end)
{
    Buffer *line = &search->line;
    for (size_t size; at < end && !line->failed; at += size) {
        if (line->size == LONGEST_PART) {
            try_part(search, false);
            memcpy(line->data, line->data + LONGEST_PART - OVERLAP, OVERLAP);
            buffer_cut(line, OVERLAP);
            search->continued = true;
        }
        size = MIN((size_t)(end - at), LONGEST_PART - line->size);
        buffer_add(line, at, size);
    }
}

static void end_line(Search *search)
{
    Buffer *line = &search->line;
    buffer_cut(line, line->size - (line->size && line->data[line->size - 1] == '\r'));
    try_part(search, true);
    buffer_cut(line, 0);
    search->continued = search->settled = false;
    search->match.line++;
}

/* The place of the next clue, or `size`. `found` remembers each one's, so that no byte is scanned twice for it. */
static size_t next_clue(const Strings *clues, const char *text, size_t from, size_t size, size_t *found)
{
    size_t first = clues->count ? size : from;
    for (size_t i = 0; i < clues->count; i++) {
        if (found[i] <= from) {
            const char *place = strstr(text + from, clues->items[i]);
            found[i] = place ? (size_t)(place - text) : size;
        }
        first = MIN(first, found[i]);
    }
    return first;
}

static int scan(void *context, const void *block, size_t size)
{
    Search *search = context;
    const char *data = block;
    size_t found[MOST_CLUES] = {0};
    search->now = clock_us();
    search->unread -= MIN(size, search->unread);
    /* A copy that ends in NUL, for strstr(), which is much quicker than memmem(). */
    char *text = memchr(data, '\0', size) ? NULL : buffer_reserve(&search->folded, size);
    if (!text) {
        search->step = CORDON_SKIP;
        return -1;
    }
    if (search->pattern.folds)
        fold(text, data, size);
    else
        memcpy(text, data, size);
    text[size] = '\0';
    for (size_t at = 0; at < size && goes_on(search);) {
        size_t start = search->line.size ? at : next_clue(&search->pattern.clues, text, at, size, found);
        if (start == size && !search->unread)
            break;
        while (start > at && data[start - 1] != '\n')
            start--;
        search->match.line += count_breaks(data + at, data + start);
        const char *stop = memchr(data + start, '\n', size - start);
        extend_line(search, data + start, stop ? stop : data + size);
        if (!stop)
            break;
        end_line(search);
        at = (size_t)(stop + 1 - data);
    }
    return goes_on(search) ? 0 : -1;
}

static int search_file(Search *search, Item *item, SandboxError *error)
{
    buffer_cut(&search->line, 0);
    search->continued = search->settled = false;
    search->unread = item->entry.size;
    search->match.line = 1;
    if (item_pour(item, 0, &(SandboxSink){scan, search, -1}, error) < 0)
        return -1;
    if (search->line.size)
        end_line(search);
    return 0;
}

/* A segment of two stars stands for any number of them. Going back to the last such one is enough. */
static bool segments_match(const char *const *glob, const char *const *path)
{
    const char *const *after_stars = NULL, *const *resume = NULL;
    while (*path) {
        if (text_equal(*glob, "**")) {
            after_stars = ++glob;
            resume = path;
        } else if (*glob && fnmatch(*glob, *path, 0) == 0) {
            glob++;
            path++;
        } else if (after_stars) {
            glob = after_stars;
            path = ++resume;
        } else {
            return false;
        }
    }
    return !*glob;
}

static bool fits_glob(Search *search, const char *below)
{
    AUTO_ARENA Arena arena = {0};
    Strings path = strings_split(&arena, search->globs.count ? below : "", "/");
    search->arena.failed |= arena.failed;
    for (size_t i = 0; i < search->globs.count && !arena.failed; i++)
        if (segments_match(search->globs.items[i].items, path.items))
            return true;
    return !search->globs.count;
}

static void add_glob(Search *search, const char *glob)
{
    Arena *arena = &search->arena;
    Strings segments = {0}, given = strings_split(arena, glob, "/");
    if (!strchr(glob, '/'))
        strings_add(arena, &segments, "**");
    EACH_STRING(segment, given.items) {
        if (text_after(*segment, "**") && (*segment)[2])
            strings_add(arena, &segments, "**");
        if (!text_equal(*segment, "."))
            strings_add(arena, &segments, *segment);
    }
    if (!segments.count || glob[strlen(glob) - (*glob != 0)] == '/')
        strings_add(arena, &segments, "**");
    LIST_ADD(arena, &search->globs, segments);
}

/* Spells out each {a,b}. Returns false past the limit. */
static bool add_choices(Search *search, const char *glob, int *budget)
{
    const char *open = strrchr(glob, '{'), *close = open ? strchr(open, '}') : NULL;
    if (--*budget < 0)
        return false;
    if (!close)
        add_glob(search, glob);
    for (const char *choice = open; close && choice < close; choice += 1 + strcspn(choice + 1, ",}")) {
        const char *picked = arena_format(&search->arena, "%.*s%.*s%s", (int)(open - glob), glob,
                                          (int)strcspn(choice + 1, ",}"), choice + 1, close + 1);
        if (!add_choices(search, picked, budget))
            return false;
    }
    return true;
}

static int take(void *context, Item *item, SandboxError *error)
{
    Search *search = context;
    const SearchJob *job = search->job;
    const char *name = direct_leaf(item->entry.path);
    bool directory = item->entry.type == CORDON_DIRECTORY;
    search->step = CORDON_CONTINUE;
    search->now = clock_us();
    if (!goes_on(search))
        return CORDON_STOP;
    if (*item->below && (text_equal(name, ".git") || (directory && job->skips && job->skips(name))))
        return CORDON_SKIP;
    if ((job->pattern ? item->entry.type != CORDON_FILE : directory) ||
        !fits_glob(search, *item->below ? item->below : name))
        return CORDON_CONTINUE;
    search->match = (SandboxMatch){files_shown(&search->shown, &search->spot.area, item->entry.path), ""};
    if (!job->pattern)
        search->step = job->visit(job->context, &search->match);
    else if (search_file(search, item, error) < 0)
        return -1;
    if (search->line.failed || search->folded.failed || search->shown.failed)
        return fail_memory(error);
    return search->step == CORDON_CONTINUE || search->step == CORDON_SKIP ? CORDON_CONTINUE : CORDON_STOP;
}

static void search_end(Search *search)
{
    buffer_free(&search->line);
    buffer_free(&search->folded);
    buffer_free(&search->shown);
    arena_free(&search->arena);
}

int search_run(Sandbox *sandbox, const SearchJob *job, SandboxError *error)
{
    AUTO(search_end) Search search = {job};
    Spot *spot = &search.spot;
    if (job->glob && *job->glob &&
        (strlen(job->glob) > LONGEST_GLOB || !add_choices(&search, job->glob, &(int){MOST_CHOICES})))
        return cordon_fail(error, CORDON_E_LIMIT, 0, "the glob is too long, or has too many choices");
    if (search.arena.failed)
        return fail_memory(error);
    if (files_locate(&search.arena, sandbox, job->path, job->flags, "search", spot, error) < 0 ||
        (job->pattern && line_pattern_compile(&search.arena, job->pattern, job->flags, &search.pattern, error) < 0))
        return -1;
    Walk walk = {take, &search, ALL_LEVELS, .contents = job->pattern != NULL};
    int status = route_of(&spot->area)->walk(&spot->area, spot->path, &walk, error);
    if (job->pattern)
        line_pattern_free(&search.pattern);
    return status >= 0 && search.arena.failed ? fail_memory(error) : status;
}

int cordon_search_files(Sandbox *sandbox, const char *path, const char *pattern, const char *glob, int flags,
                        int (*visit)(void *context, const SandboxMatch *match), void *context, SandboxError *error)
{
    return search_run(sandbox, &(SearchJob){path, pattern, glob, flags, visit, context}, error);
}
