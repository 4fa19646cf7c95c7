/* Searching files, line by line. The pattern runs on the host, so its cost is bounded first. */
#include "util/error.h"
#include "util/text.h"
#include "workspace/workspace.h"

#include <ctype.h>
#include <fnmatch.h>
#include <regex.h>
#include <sys/param.h>

enum { LONGEST_LINE = 64 << 10, LONGEST_PATTERN = 1024, LARGEST_EXPANSION = 4096 };

typedef struct Search {
    const Area *area;
    const char *glob;
    const char *literal;              /* if the pattern is no more than that */
    char needed[LONGEST_PATTERN + 1]; /* text that every match holds, which is far quicker to look for */
    regex_t regex;
    int (*visit)(void *context, const SandboxMatch *match);
    void *context;
    Buffer line, shown;
    SandboxMatch match;
    int step;
} Search;

static void end_line(Search *search)
{
    Buffer *line = &search->line;
    buffer_cut(line, line->size - (line->size && line->data[line->size - 1] == '\r'));
    const char *text = ++search->match.line == 1 ? text_skip_bom(buffer_text(line)) : buffer_text(line);
    search->match.text = text;
    if (search->literal ? strstr(text, search->literal) != NULL
                        : strstr(text, search->needed) && regexec(&search->regex, text, 0, NULL, 0) == 0)
        search->step = search->visit(search->context, &search->match);
    line->size = 0;
}

static int scan(void *context, const void *data, size_t size)
{
    Search *search = context;
    if (memchr(data, '\0', size))
        search->step = CORDON_SKIP;
    for (const char *at = data, *end = at + size; at < end && search->step == CORDON_CONTINUE;) {
        const char *stop = memchr(at, '\n', (size_t)(end - at));
        buffer_add(&search->line, at, MIN((size_t)((stop ? stop : end) - at), LONGEST_LINE - search->line.size));
        if (!stop)
            break;
        end_line(search);
        at = stop + 1;
    }
    return search->step == CORDON_CONTINUE ? 0 : -1;
}

static bool glob_matches(const char *glob, const char *path)
{
    if (!strchr(glob, '/'))
        return fnmatch(glob, direct_leaf(path), 0) == 0;
    const char *stars = strstr(glob, "**");
    if (!stars)
        return fnmatch(glob, path, FNM_PATHNAME) == 0;
    /* Two stars cross directories, and may also stand for none. */
    AUTO_ARENA Arena arena = {0};
    const char *flat = arena_format(&arena, "%.*s%s", (int)(stars - glob), glob, stars + 2 + (stars[2] == '/'));
    return fnmatch(glob, path, 0) == 0 || fnmatch(flat, path, FNM_PATHNAME) == 0;
}

static int take(void *context, Item *item, SandboxError *error)
{
    Search *search = context;
    const char *name = direct_leaf(item->entry.path);
    if (*item->below && text_equal(name, ".git"))
        return CORDON_SKIP;
    if (item->entry.type != CORDON_FILE ||
        (search->glob && !glob_matches(search->glob, *item->below ? item->below : name)))
        return CORDON_CONTINUE;
    search->match = (SandboxMatch){.path = files_shown(&search->shown, search->area, item->entry.path)};
    search->line.size = 0;
    search->step = CORDON_CONTINUE;
    if (item_pour(item, 0, &(SandboxSink){scan, search, -1}, error) < 0)
        return -1;
    if (search->step == CORDON_CONTINUE && search->line.size)
        end_line(search);
    if (search->line.failed || search->shown.failed)
        return fail_memory(error);
    return search->step == CORDON_CONTINUE || search->step == CORDON_SKIP ? CORDON_CONTINUE : CORDON_STOP;
}

/* libc copies what a count repeats, and backtracks for a back-reference. Returns the fault, or NULL. */
static const char *weigh(const char *pattern)
{
    uint64_t sizes[LONGEST_PATTERN + 1] = {0}, last = 0;
    size_t depth = 0;
    for (const char *at = pattern; *at; at++) {
        if (*at == '\\' && at[1] && isdigit((unsigned char)*++at))
            return "back-references are not supported";
        if (*at == '{' || *at == '+') {
            char *end = NULL;
            uint64_t count = *at == '+' ? 1 : strtoull(at + 1, &end, 10);
            count = end && *end == ',' ? MAX(count, strtoull(end + 1, NULL, 10)) : count;
            count = MIN(count, LARGEST_EXPANSION);
            sizes[depth] += last * count;
            last += last * count;
            at = end && strchr(end, '}') ? strchr(end, '}') : at;
        } else if (*at == '(') {
            sizes[++depth] = last = 0;
        } else if (*at != '*' && *at != '?') {
            last = *at == ')' && depth ? sizes[depth--] : 1;
            sizes[depth] += last;
        }
        if (sizes[depth] > LARGEST_EXPANSION)
            return "its counts repeat too much";
    }
    return NULL;
}

/* The longest plain run before the first group, class or count. */
static void find_needed(Search *search, const char *pattern, const char *special)
{
    for (const char *at = strchr(pattern, '|') ? "" : pattern; *at && !strchr("([{", *at);) {
        size_t size = strcspn(at, special), kept = size;
        const char *after = at + size + strspn(at + size, "+");
        /* A last character that may be absent goes, with all of its bytes. */
        while (*after && strchr("*?{", *after) && kept && (at[--kept] & 0xC0) == 0x80)
            continue;
        if (kept > strlen(search->needed))
            ((char *)memcpy(search->needed, at, kept))[kept] = '\0';
        at += size ? size : *at == '\\' && at[1] ? 2 : 1;
    }
}

static int compile(Search *search, const char *pattern, int flags, SandboxError *error)
{
    static const char special[] = "\\^$.[]|()*+?{}";
    AUTO_BUFFER Buffer plain = {0};
    bool literal = (flags & CORDON_LITERAL) || !strpbrk(pattern, special);
    const char *fault = strlen(pattern) > LONGEST_PATTERN ? "it is longer than 1024 bytes"
                        : literal                         ? NULL
                                                          : weigh(pattern);
    if (fault)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "the pattern '%.80s': %s", pattern, fault);
    for (const char *at = pattern; *at; at++) {
        /* Everyone writes \d, which POSIX lacks. */
        bool escape = !literal && *at == '\\' && at[1];
        buffer_add(&plain, "\\", literal && strchr(special, *at));
        if (escape && at[1] == 'd')
            buffer_add_text(&plain, "[0-9]");
        else
            buffer_add(&plain, at, 1 + escape);
        at += escape;
    }
    search->literal = literal && !(flags & CORDON_IGNORE_CASE) ? pattern : NULL;
    if (!literal && !(flags & CORDON_IGNORE_CASE))
        find_needed(search, pattern, special);
    int status = plain.failed ? REG_ESPACE
                              : regcomp(&search->regex, buffer_text(&plain),
                                        REG_EXTENDED | REG_NOSUB | (flags & CORDON_IGNORE_CASE ? REG_ICASE : 0));
    char cause[128];
    if (status)
        regerror(status, &search->regex, cause, sizeof cause);
    return status ? cordon_fail(error, CORDON_E_INVALID, 0, "the pattern '%.80s': %s", pattern, cause) : 0;
}

int cordon_search_files(Sandbox *sandbox, const char *path, const char *pattern, const char *glob, int flags,
                        int (*visit)(void *context, const SandboxMatch *match), void *context, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    Spot spot;
    Search search = {&spot.area, glob && *glob ? glob : NULL, .visit = visit, .context = context};
    if (files_locate(&arena, sandbox, path, flags, "search", &spot, error) < 0 ||
        compile(&search, pattern, flags, error) < 0)
        return -1;
    Walk walk = {take, &search, ALL_LEVELS, .contents = true};
    int status = route_of(&spot.area)->walk(&spot.area, spot.path, &walk, error);
    regfree(&search.regex);
    buffer_free(&search.line);
    buffer_free(&search.shown);
    return status;
}
