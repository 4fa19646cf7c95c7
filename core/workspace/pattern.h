/* A search's pattern. It runs on the host, so its size is bounded before libc sees it. */
#ifndef CORDON_WORKSPACE_PATTERN_H
#define CORDON_WORKSPACE_PATTERN_H

#include "util/arena.h"

#include <locale.h>
#include <regex.h>
#include <stdint.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

enum { MOST_CLUES = 16 };

typedef struct LinePattern {
    const char *source; /* as libc reads it */
    regex_t regex;
    int64_t renew_at; /* 0 if `regex` holds nothing */
    locale_t locale;  /* UTF-8, for a pattern that needs it; otherwise 0, since bytes are far quicker */
    /* Every match holds one of these texts, which are far quicker to look for. There may be none. */
    Strings clues;
    bool folds; /* the clues are in small letters, and the text must be too */
    bool plain; /* a clue is a match */
} LinePattern;

/* `flags` are those of cordon_search_files(). The clues live in the arena. */
int line_pattern_compile(Arena *arena, const char *text, int flags, LinePattern *pattern, SandboxError *error);
/* `flags` are those of regexec(), and `now` is a recent clock_us(). Returns 1, 0, or -1 when out of memory. */
int line_pattern_matches(LinePattern *pattern, const char *line, int flags, int64_t now);
void line_pattern_free(LinePattern *pattern);

static inline char ascii_lower(char c)
{
    return (char)(c | ((unsigned char)(c - 'A') < 26) << 5);
}

#endif
