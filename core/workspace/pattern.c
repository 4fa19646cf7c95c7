/* People and models write Perl's patterns, and libc reads much of that as something else without complaint. So one pass
 * writes a pattern anew for libc, weighs it, and picks its clues. */
#include "workspace/pattern.h"
#include "util/error.h"
#include "util/io.h"
#include "util/text.h"

#include <cordon/files.h>
#include <ctype.h>
#include <sys/param.h>

enum { LONGEST_PATTERN = 1024, LARGEST_EXPANSION = 4096, DEEPEST = 32, RENEWAL_MS = 100 };

#define SPECIAL "\\^$.[|()*+?{"
#define DIGITS "0123456789"

/* Texts of which every match holds one. They are worth the length of the shortest. */
typedef struct Clues {
    Strings texts;
    size_t worth;
} Clues;

/* The whole pattern, or a group. */
typedef struct Group {
    Clues best;    /* of the alternative that is being read */
    Clues all;     /* of those before it */
    uint64_t size; /* once counts are spelled out */
} Group;

typedef struct Reader {
    Arena *arena;
    LinePattern *pattern;
    const char *at;
    Buffer out;
    char run[LONGEST_PATTERN + 1]; /* the plain characters just read */
    size_t run_size;
    Group groups[DEEPEST + 1], *group;
    uint64_t last; /* the size of the last atom */
    int code;
} Reader;

static const Group new_group = {.all.worth = SIZE_MAX};

/* The size of the *, +, ? or count at this place, or 0. */
static size_t repeat_size(const char *at)
{
    if (*at != '{')
        return *at && strchr("*+?", *at);
    size_t size = 1 + strspn(at + 1, DIGITS);
    size += at[size] == ',' ? 1 + strspn(at + size + 1, DIGITS) : 0;
    return size > 1 && at[size] == '}' ? size + 1 : 0;
}

/* Whether the atom before this place is in every match. */
static bool is_certain(const char *at)
{
    return !repeat_size(at) || (*at == '+' && !repeat_size(at + 1));
}

static void offer(Group *group, Clues clues)
{
    if (clues.worth > group->best.worth)
        group->best = clues;
}

static void end_run(Reader *reader)
{
    Clues clues = {.worth = reader->run_size};
    if (clues.worth)
        strings_add(reader->arena, &clues.texts, arena_bytes(reader->arena, reader->run, reader->run_size));
    offer(reader->group, clues);
    reader->run_size = 0;
}

static void end_alternative(Reader *reader)
{
    Group *group = reader->group;
    end_run(reader);
    strings_extend(reader->arena, &group->all.texts, group->best.texts.items);
    group->all.worth = group->all.texts.count > MOST_CLUES ? 0 : MIN(group->all.worth, group->best.worth);
    group->best = (Clues){0};
}

static void weigh(Reader *reader, uint64_t size)
{
    reader->group->size += reader->last = size;
}

/* An atom that is no plain character. */
static void put_atom(Reader *reader, const char *text, size_t size)
{
    end_run(reader);
    weigh(reader, 1);
    buffer_add(&reader->out, text, size);
    reader->pattern->plain = false;
}

static void put_character(Reader *reader, const char *character, size_t size, bool may_repeat)
{
    bool folds = reader->pattern->folds;
    weigh(reader, 1);
    buffer_add(&reader->out, "\\", strchr(SPECIAL, *character) != NULL);
    buffer_add(&reader->out, character, size);
    if ((may_repeat && !is_certain(reader->at)) || (folds && size > 1)) {
        reader->pattern->plain = false;
        end_run(reader);
        return;
    }
    for (size_t i = 0; i < size; i++)
        reader->run[reader->run_size++] = (char)(folds ? ascii_lower(character[i]) : character[i]);
}

static void read_character(Reader *reader, bool may_repeat)
{
    const char *character = reader->at;
    size_t size = utf8_character(character, strnlen(character, 4));
    reader->at += size ? size : 1;
    put_character(reader, character, (size_t)(reader->at - character), may_repeat);
}

static const char *control_for(char letter)
{
    static const char letters[] = "tnrfv", controls[] = "\t\n\r\f\v";
    const char *found = letter ? strchr(letters, letter) : NULL;
    return found ? controls + (found - letters) : NULL;
}

/* The next three return a fault, or NULL. */

static const char *read_escape(Reader *reader)
{
    char c = *++reader->at;
    if (!c)
        return "it ends in a backslash";
    if (!isalnum((unsigned char)c) && c != '<' && c != '>') {
        read_character(reader, true);
        return NULL;
    }
    reader->at++;
    if (c == 'n')
        return "a match lies within one line, so it cannot hold \\n";
    if (isdigit((unsigned char)c))
        return "back-references are not supported";
    if (control_for(c))
        put_character(reader, control_for(c), 1, true);
    else if (c == 'd' || c == 'D')
        put_atom(reader, c == 'd' ? "[0-9]" : "[^0-9]", c == 'd' ? 5 : 6);
    else if (strchr("wWsSbB<>", c))
        put_atom(reader, reader->at - 2, 2);
    else
        return "the escapes are \\d, \\w, \\s and \\b, their capitals, and \\t";
    return NULL;
}

static const char *read_class(Reader *reader)
{
    Buffer *out = &reader->out;
    const char *at = reader->at + 1 + (reader->at[1] == '^');
    at += *at == ']';
    put_atom(reader, reader->at, (size_t)(at - reader->at));
    while (*at != ']') {
        const char *end = *at == '[' && at[1] && strchr(":.=", at[1]) ? strstr(at + 2, (char[]){at[1], ']', 0}) : NULL;
        size_t size = end ? (size_t)(end + 2 - at) : *at == '\\' && ispunct((unsigned char)at[1]) ? 2 : 1;
        if (!*at)
            return "a [ has no ]";
        if (*at != '\\')
            buffer_add(out, at, size);
        else if (size == 2) /* no escape has force between brackets, but a collating symbol has */
            buffer_format(out, strchr("[]^-", at[1]) ? "[.%c.]" : "%c", at[1]);
        else if (control_for(at[size++]))
            buffer_add(out, control_for(at[1]), 1);
        else if (at[1] && strchr("dws", at[1]))
            buffer_add_text(out, at[1] == 'd' ? "[:digit:]" : at[1] == 'w' ? "[:alnum:]_" : "[:space:]");
        else
            return "between brackets, the escapes are \\d, \\w, \\s and \\t";
        at += size;
    }
    buffer_add_text(out, "]");
    reader->at = at + 1;
    return NULL;
}

/* libc copies what a count repeats. */
static void read_repeat(Reader *reader)
{
    const char *at = reader->at;
    char *end = NULL;
    uint64_t count = *at == '{' ? strtoull(at + 1, &end, 10) : *at == '+';
    count = end && *end == ',' ? MAX(count, strtoull(end + 1, NULL, 10)) : count;
    count = MIN(count, LARGEST_EXPANSION);
    reader->group->size += reader->last * count;
    reader->last += reader->last * count;
    end_run(reader);
    buffer_add(&reader->out, at, repeat_size(at));
    reader->pattern->plain = false;
    reader->at += repeat_size(at);
    /* A lazy repeat finds the same lines. */
    reader->at += *reader->at == '?';
}

static const char *read_piece(Reader *reader)
{
    const char *at = reader->at;
    if (*at == '\\')
        return read_escape(reader);
    if (*at == '[')
        return read_class(reader);
    if (text_after(at, "(?") && at[2] != ':')
        return "look-arounds and flags such as (?i) are not supported; a search can ignore case by its own option";
    if (repeat_size(at)) {
        read_repeat(reader);
    } else if (*at == '(') {
        if (reader->group == reader->groups + DEEPEST)
            return "its groups nest more than 32 deep";
        put_atom(reader, at, 1);
        *++reader->group = new_group;
        reader->last = 0;
        reader->at += at[1] == '?' ? 3 : 1;
    } else if (*at == ')' && reader->group > reader->groups) {
        end_alternative(reader);
        const Group *inner = reader->group--;
        buffer_add(&reader->out, reader->at++, 1);
        weigh(reader, inner->size);
        if (is_certain(reader->at))
            offer(reader->group, inner->all);
    } else if (*at == '|') {
        buffer_add(&reader->out, reader->at++, 1);
        end_alternative(reader);
    } else if (strchr("^$.", *at)) {
        put_atom(reader, reader->at++, 1);
    } else {
        read_character(reader, true);
    }
    return NULL;
}

static const char *read_pattern(Reader *reader, bool literal)
{
    reader->code = CORDON_E_LIMIT;
    if (strlen(reader->at) > LONGEST_PATTERN)
        return "it is longer than 1024 bytes";
    while (*reader->at) {
        const char *fault = *reader->at == '\n' ? "a match lies within one line, so it cannot hold a line break"
                            : literal           ? (read_character(reader, false), NULL)
                                                : read_piece(reader);
        reader->code = fault ? CORDON_E_INVALID : CORDON_E_LIMIT;
        if (fault || reader->group->size > LARGEST_EXPANSION)
            return fault ? fault : "its counts repeat too much";
    }
    end_alternative(reader);
    return NULL;
}

static void reader_end(Reader *reader)
{
    buffer_free(&reader->out);
}

static bool is_ascii(const char *text)
{
    while ((signed char)*text > 0)
        text++;
    return !*text;
}

static int compile(LinePattern *pattern)
{
    locale_t before = uselocale(pattern->locale);
    int status = regcomp(&pattern->regex, pattern->source, REG_EXTENDED | REG_NOSUB | (pattern->folds ? REG_ICASE : 0));
    uselocale(before);
    pattern->renew_at = status ? 0 : deadline_after(RENEWAL_MS);
    return status;
}

int line_pattern_compile(Arena *arena, const char *text, int flags, LinePattern *pattern, SandboxError *error)
{
    *pattern = (LinePattern){.folds = flags & CORDON_IGNORE_CASE, .plain = true};
    AUTO(reader_end) Reader reader = {arena, pattern, text, .groups = {new_group}};
    reader.group = reader.groups;
    const char *fault = read_pattern(&reader, flags & CORDON_LITERAL);
    if (fault)
        return cordon_fail(error, reader.code, 0, "the pattern '%.80s': %s", text, fault);
    pattern->source = arena_text(arena, buffer_text(&reader.out));
    if (arena->failed || reader.out.failed)
        return fail_memory(error);
    pattern->clues = reader.groups->all.worth ? reader.groups->all.texts : (Strings){0};
    pattern->plain &= pattern->clues.count > 0;
    if (!is_ascii(text) && !pattern->plain && !(pattern->locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0)))
        return cordon_fail(error, CORDON_E_UNSUPPORTED, errno, "load the locale C.UTF-8 for the pattern '%.80s'", text);
    int status = compile(pattern);
    if (!status)
        return 0;
    char cause[128];
    regerror(status, &pattern->regex, cause, sizeof cause);
    if (pattern->locale)
        freelocale(pattern->locale);
    return cordon_fail(error, CORDON_E_INVALID, 0, "the pattern '%.80s': %s", text, cause);
}

int line_pattern_matches(LinePattern *pattern, const char *line, int flags, int64_t now)
{
    /* libc keeps each state that it meets, and some patterns meet a new one at every byte. */
    if (pattern->renew_at && now > pattern->renew_at) {
        regfree(&pattern->regex);
        compile(pattern);
    }
    locale_t before = uselocale(pattern->locale);
    int status = pattern->renew_at ? regexec(&pattern->regex, line, 0, NULL, flags) : REG_ESPACE;
    uselocale(before);
    return status == REG_NOMATCH ? 0 : status ? -1 : 1;
}

void line_pattern_free(LinePattern *pattern)
{
    if (pattern->renew_at)
        regfree(&pattern->regex);
    if (pattern->locale)
        freelocale(pattern->locale);
}
