/* Small jobs on text. */
#include "base/text.h"
#include "base/ascii.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

uint64_t text_number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    if (!at)
        return 0;
    return strtoull(at + strlen(label), NULL, 10);
}

/* By hand, because mbrtowc depends on the host program's locale. */
size_t utf8_character(const char *data, size_t size)
{
    const unsigned char *byte = (const unsigned char *)data;
    if (byte[0] < 0x80)
        return 1;
    if (byte[0] < 0xC2 || byte[0] >= 0xF5)
        return 0;
    size_t length = 2;
    if (byte[0] >= 0xF0)
        length = 4;
    else if (byte[0] >= 0xE0)
        length = 3;
    if (length > size)
        return 0;
    uint32_t point = byte[0] & (0xFFU >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if ((byte[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (byte[i] & 0x3F);
    }
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    bool is_surrogate = point >= 0xD800 && point < 0xE000;
    if (point < least[length] || point > 0x10FFFF || is_surrogate)
        return 0;
    return length;
}

enum { UTF8_LEAD_IN = 16 };

/* Judges each byte by the three before it. With a fixed count and no branch, the compiler uses vectors. */
static bool block_is_utf8(const unsigned char *byte)
{
    unsigned char faults = 0;
    unsigned char all = byte[-1];
    for (int i = 0; i < UTF8_BLOCK; i++)
        all |= byte[i];
    if (all < 0x80)
        return true;
    for (int i = 0; i < UTF8_BLOCK; i++) {
        unsigned char c = byte[i];
        unsigned char last = byte[i - 1];
        faults |= ((last >= 0xC0) | (byte[i - 2] >= 0xE0) | (byte[i - 3] >= 0xF0)) ^ ((c & 0xC0) == 0x80);
        faults |= ((c & 0xFE) == 0xC0) | (c >= 0xF5) | ((last == 0xE0) & (c < 0xA0)) | ((last == 0xED) & (c >= 0xA0)) |
                  ((last == 0xF0) & (c < 0x90)) | ((last == 0xF4) & (c >= 0x90));
    }
    return !faults;
}

/* Judges each byte by the three after it, in the same way. */
void utf8_measure_block(const unsigned char *restrict byte, unsigned char *restrict lengths)
{
    for (int i = 0; i < UTF8_BLOCK; i++) {
        unsigned char c = byte[i];
        unsigned char next = byte[i + 1];
        unsigned char is_barred = ((c == 0xE0) & (next < 0xA0)) | ((c == 0xED) & (next >= 0xA0)) |
                                  ((c == 0xF0) & (next < 0x90)) | ((c == 0xF4) & (next >= 0x90));
        unsigned char has_two = ((next & 0xC0) == 0x80) & (is_barred ^ 1);
        unsigned char has_three = has_two & ((byte[i + 2] & 0xC0) == 0x80);
        unsigned char has_four = has_three & ((byte[i + 3] & 0xC0) == 0x80);
        lengths[i] =
            (unsigned char)((c < 0x80) + 2 * (has_two & (c >= 0xC2) & (c < 0xE0)) +
                            3 * (has_three & ((c & 0xF0) == 0xE0)) + 4 * (has_four & (c >= 0xF0) & (c < 0xF5)));
    }
}

static size_t span_by_character(const char *data, size_t at, size_t stop, size_t size)
{
    for (size_t length; at < stop; at += length) {
        uint64_t word = UINT64_MAX;
        if (size - at >= sizeof word)
            memcpy(&word, data + at, sizeof word);
        if (!(word & UINT64_C(0x8080808080808080)))
            length = sizeof word; /* all ASCII */
        else
            length = utf8_character(data + at, size - at);
        if (!length)
            break;
    }
    return at;
}

size_t utf8_span(const char *data, size_t size)
{
    size_t start = span_by_character(data, 0, MIN(size, UTF8_LEAD_IN), size);
    if (start < UTF8_LEAD_IN)
        return start;
    size_t at = start;
    while (size - at >= UTF8_BLOCK && block_is_utf8((const unsigned char *)data + at))
        at += UTF8_BLOCK;
    /* The last block may have ended within a character. */
    if (at > start)
        at--;
    while (at > start && (data[at] & 0xC0) == 0x80)
        at--;
    return span_by_character(data, at, size, size);
}

/* The length of the character that this byte starts, were it whole. */
static size_t announced_length(unsigned char first)
{
    if (first >= 0xF0)
        return 4;
    if (first >= 0xE0)
        return 3;
    if (first >= 0xC2)
        return 2;
    return 1;
}

size_t utf8_unfinished(const char *data, size_t size)
{
    for (size_t length = 1; length < UTF8_LONGEST && length <= size; length++) {
        char byte = data[size - length];
        if (length < announced_length((unsigned char)byte))
            return length;
        if (!byte_continues_character(byte))
            break;
    }
    return 0;
}

bool utf8_valid(const char *data, size_t size)
{
    return utf8_span(data, size) == size;
}

static inline char *put_base64(char *out, const unsigned char byte[static 3])
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t group = (uint32_t)byte[0] << 16 | (uint32_t)byte[1] << 8 | byte[2];
    out[0] = digits[group >> 18];
    out[1] = digits[group >> 12 & 63];
    out[2] = digits[group >> 6 & 63];
    out[3] = digits[group & 63];
    return out + 4;
}

void text_add_base64(Buffer *buffer, const void *data, size_t size)
{
    const unsigned char *byte = data;
    size_t rest = size % 3;
    char *out = buffer_reserve(buffer, (size + 2) / 3 * 4);
    if (!out)
        return;
    for (size_t at = 0; at < size - rest; at += 3)
        out = put_base64(out, byte + at);
    if (rest) {
        unsigned char padded[3] = {0};
        memcpy(padded, byte + size - rest, rest);
        put_base64(out, padded);
        memset(out + rest + 1, '=', 3 - rest);
    }
    buffer_commit(buffer, (size + 2) / 3 * 4);
}

void text_add_plain_line(Buffer *buffer, const char *words, size_t size)
{
    size_t start = buffer->size;
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)words[i] <= ' ')
            continue;
        if (buffer->size > start && (unsigned char)words[i - 1] <= ' ')
            buffer_add_text(buffer, " ");
        buffer_add(buffer, &words[i], 1);
    }
}

void text_add_shell_word(Buffer *buffer, const char *word)
{
    buffer_add_text(buffer, "'");
    for (const char *quote; (quote = strchr(word, '\'')); word = quote + 1) {
        buffer_add(buffer, word, (size_t)(quote - word));
        buffer_add_text(buffer, "'\\''");
    }
    buffer_format(buffer, "%s'", word);
}

void text_add_printf_escaped(Buffer *buffer, const char *text)
{
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        if (*byte > '~' || *byte == '\\')
            buffer_format(buffer, "\\0%03o", *byte);
        else
            buffer_add(buffer, byte, 1);
    }
}

const char *text_size(char text[static 24], uint64_t bytes)
{
    const char *unit = "BKMGT";
    for (; bytes && bytes % 1024 == 0 && unit[1]; bytes /= 1024)
        unit++;
    snprintf(text, 24, "%" PRIu64 "%c", bytes, *unit);
    return text;
}

enum { LONGEST_WORD = 63 };

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[LONGEST_WORD + 1];
    size_t size = strlen(b);
    if (size > LONGEST_WORD || strlen(a) > LONGEST_WORD)
        return SIZE_MAX;
    for (size_t i = 0; i <= size; i++)
        row[i] = i;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= size; i++) {
            size_t replaced = diagonal;
            if (ascii_lower(*a) != ascii_lower(b[i - 1]))
                replaced++;
            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[size];
}

void suggestion_offer(Suggestion *suggestion, const char *candidate)
{
    size_t distance = edit_distance(suggestion->word, candidate);
    if (distance <= 1 + strlen(candidate) / 4 && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}

/* FNV-1a. */
uint64_t bytes_digest(const char *data, size_t size)
{
    uint64_t digest = 0xCBF29CE484222325;
    for (size_t i = 0; i < size; i++)
        digest = (digest ^ (unsigned char)data[i]) * 0x100000001B3;
    return digest;
}

uint64_t text_digest(const char *text)
{
    return bytes_digest(text, strlen(text));
}
