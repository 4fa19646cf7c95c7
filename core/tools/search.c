/* `search_files`: lines by a pattern, or files by a glob. */
#include "tools/tools.h"
#include "util/path.h"
#include "util/text.h"

#include <fnmatch.h>
#include <inttypes.h>

enum { LONGEST_GLOB = 1024, MOST_GLOBS = 64, LONGEST_SHOWN = 400, MATCH_OVERHEAD = 8 };

typedef struct Finding {
    Use *use;
    const char *top;
    Strings globs; /* none for every file */
    LIST(SandboxMatch) matches;
    size_t room;
    bool truncated;
} Finding;

/* Spells out each {a,b}, and each two stars that stand for no directory at all. Returns false past the limit. */
static bool expand(Arena *arena, Strings *globs, const char *done, const char *rest, int *budget)
{
    const char *open = strchr(rest, '{'), *close = open ? strchr(open, '}') : NULL, *stars = strstr(rest, "**/");
    if (--*budget < 0)
        return false;
    if (stars && (!close || stars < open)) {
        const char *before = arena_format(arena, "%s%.*s", done, (int)(stars - rest), rest);
        return expand(arena, globs, *before ? before : "/", stars + 3, budget) &&
               expand(arena, globs, arena_format(arena, "%s**/", before), stars + 3, budget);
    }
    if (!close)
        strings_add(arena, globs, arena_format(arena, "%s%s", done, rest));
    for (const char *choice = open; close && choice < close; choice += 1 + strcspn(choice + 1, ",}")) {
        const char *picked = arena_format(arena, "%s%.*s%.*s", done, (int)(open - rest), rest,
                                          (int)strcspn(choice + 1, ",}"), choice + 1);
        if (!expand(arena, globs, picked, close + 1, budget))
            return false;
    }
    return true;
}

static bool glob_fits(const Finding *finding, const char *below)
{
    EACH_STRING(glob, finding->globs.items) {
        const char *subject = strchr(*glob, '/') ? below : direct_leaf(below);
        if (fnmatch(*glob + (**glob == '/'), subject, strstr(*glob, "**") ? 0 : FNM_PATHNAME) == 0)
            return true;
    }
    return !finding->globs.count;
}

/* The path from where the search began; NULL if it passes through a directory that is skipped. */
static const char *path_below(const Finding *finding, const char *path)
{
    const char *below = plain_below(path, finding->top);
    if (!below || !*below)
        return direct_leaf(path);
    for (const char *at = below, *slash; (slash = strchr(at, '/')); at = slash + 1)
        if (name_is_clutter(at, (size_t)(slash - at)))
            return NULL;
    return below;
}

static int keep(Finding *finding, const SandboxMatch *match)
{
    Arena *arena = &finding->use->arena;
    AUTO_BUFFER Buffer text = {0};
    size_t size = strlen(match->text);
    buffer_add(&text, match->text, clip_head(match->text, size, LONGEST_SHOWN));
    buffer_add_text(&text, text.size < size ? " [...]" : "");
    size_t width = strlen(match->path) + text.size + MATCH_OVERHEAD;
    if ((finding->truncated = width > finding->room))
        return CORDON_STOP;
    finding->room -= width;
    arena->failed |= text.failed;
    LIST_ADD(arena, &finding->matches,
             (SandboxMatch){arena_text(arena, match->path), arena_text(arena, buffer_text(&text)), match->line});
    return CORDON_CONTINUE;
}

static int take_match(void *context, const SandboxMatch *match)
{
    Finding *finding = context;
    const char *below = path_below(finding, match->path);
    if (finding->use->call->cancelled)
        return CORDON_STOP;
    return below && glob_fits(finding, below) ? keep(finding, match) : CORDON_SKIP;
}

static int take_name(void *context, const SandboxEntry *entry)
{
    Finding *finding = context;
    const char *name = direct_leaf(entry->path), *below = path_below(finding, entry->path);
    if (finding->use->call->cancelled)
        return CORDON_STOP;
    if (entry->type == CORDON_DIRECTORY)
        return name_is_clutter(name, strlen(name)) ? CORDON_SKIP : CORDON_CONTINUE;
    return below && glob_fits(finding, below) ? keep(finding, &(SandboxMatch){entry->path, ""}) : CORDON_CONTINUE;
}

static int compare_matches(const void *first, const void *second)
{
    const SandboxMatch *a = first, *b = second;
    int order = path_compare(a->path, b->path);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

static void report(Use *use, Finding *finding)
{
    if (finding->matches.count)
        qsort(finding->matches.items, finding->matches.count, sizeof(SandboxMatch), compare_matches);
    json_begin(&use->json, "matches", '[');
    for (size_t i = 0; i < finding->matches.count; i++) {
        const SandboxMatch *match = &finding->matches.items[i];
        json_begin(&use->json, NULL, '{');
        json_put_text(&use->json, "path", match->path);
        use_note(use, "%s", match->path);
        if (match->line) {
            json_put_integer(&use->json, "line", (int64_t)match->line);
            json_put_text(&use->json, "text", match->text);
            buffer_format(&use->text, ":%" PRIu64 ":%s", match->line, match->text);
        }
        json_end(&use->json, '}');
    }
    json_end(&use->json, ']');
    json_put_bool(&use->json, "truncated", finding->truncated);
    if (finding->truncated)
        use_note(use, "[there are more matches; narrow the search, or raise max_output_tokens]");
    else if (!finding->matches.count)
        use_note(use, "[no matches]");
}

int tool_search_files(Use *use, SandboxError *error)
{
    const char *pattern = json_text(use->arguments, "pattern"), *glob = json_text(use->arguments, "glob");
    Finding finding = {use, .room = argument_budget(use)};
    Spot top;
    glob = glob && text_after(glob, "./") ? glob + 1 : glob && *glob ? glob : NULL;
    if (!(pattern && *pattern) && !glob)
        return cordon_fail(error, CORDON_E_INVALID, 0, "search_files needs the argument 'pattern' or 'glob'");
    if (glob && (strlen(glob) > LONGEST_GLOB || !expand(&use->arena, &finding.globs, "", glob, &(int){2 * MOST_GLOBS})))
        return cordon_fail(error, CORDON_E_LIMIT, 0, "the glob is too long, or has too many choices");
    if (files_locate(&use->arena, use->sandbox, json_text(use->arguments, "path"), 0, "search", &top, error) < 0)
        return -1;
    finding.top = top.path;
    use_begin_waiting(use);
    const char *path = *top.path ? top.path : ".";
    /* A glob for names alone spares the reading of other files. */
    const char *names =
        glob && !strpbrk(direct_leaf(glob), "{}") && !strstr(direct_leaf(glob), "**") ? direct_leaf(glob) : NULL;
    int flags = (cJSON_IsTrue(json_member(use->arguments, "ignore_case")) ? CORDON_IGNORE_CASE : 0) |
                (cJSON_IsTrue(json_member(use->arguments, "literal")) ? CORDON_LITERAL : 0);
    if ((pattern && *pattern
             ? cordon_search_files(use->sandbox, path, pattern, names, flags, take_match, &finding, error)
             : cordon_list_files(use->sandbox, path, 0, 0, take_name, &finding, error)) < 0)
        return -1;
    report(use, &finding);
    return 0;
}
