/* Small jobs on text: prefixes, UTF-8, quoting, and suggestions for misspelt words. */
#ifndef CORDON_BASE_TEXT_H
#define CORDON_BASE_TEXT_H

#include "base/buffer.h"

#include <string.h>

static inline bool text_equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

/* What follows `prefix`, or NULL if the text does not start with it. */
static inline const char *text_after(const char *text, const char *prefix)
{
    size_t size = strlen(prefix);
    if (strncmp(text, prefix, size) != 0)
        return NULL;
    return text + size;
}

static inline const char *text_skip_bom(const char *text)
{
    const char *rest = text_after(text, "\xEF\xBB\xBF");
    return rest ? rest : text;
}

/* The number after the first `label` in the text, or 0. */
uint64_t text_number_after(const char *text, const char *label);

static inline bool byte_continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* The length of the well-formed UTF-8 character at `data`, or 0. */
size_t utf8_character(const char *data, size_t size);
/* The length of the longest start that is well-formed. */
size_t utf8_span(const char *data, size_t size);
bool utf8_valid(const char *data, size_t size);
/* The length of a character at the end that later bytes may complete. */
size_t utf8_unfinished(const char *data, size_t size);

enum { UTF8_BLOCK = 64, UTF8_LONGEST = 4 };
/* Gives utf8_character() for each of UTF8_BLOCK bytes. It reads UTF8_LONGEST - 1 more. */
void utf8_measure_block(const unsigned char *restrict byte, unsigned char *restrict lengths);

void text_add_base64(Buffer *buffer, const void *data, size_t size);

/* Adds the text in ASCII, so that `printf %b` turns it back into the same bytes. */
void text_add_printf_escaped(Buffer *buffer, const char *text);

/* Adds another program's words for a message, with one space for each run of blanks and control characters. */
void text_add_plain_line(Buffer *buffer, const char *words, size_t size);

/* Adds the word so that `sh` reads it back as it is. */
void text_add_shell_word(Buffer *buffer, const char *word);

/* Writes a size as an option would take it, such as 512M. */
const char *text_size(char text[static 24], uint64_t bytes);

/* Finds the likely fix for a misspelt word: offer each candidate, and `best` is the closest, if any is close. */
typedef struct Suggestion {
    const char *word, *best;
    size_t distance;
} Suggestion;

void suggestion_offer(Suggestion *suggestion, const char *candidate);

/* Stands for a text in a name or a key. It is not cryptographic. */
uint64_t text_digest(const char *text);
uint64_t bytes_digest(const char *data, size_t size);

#endif
