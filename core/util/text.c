#include "util/text.h"
#include "util/ascii.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

uint64_t text_number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

/* By hand, because mbrtowc depends on the host program's locale. */
size_t utf8_character(const char *data, size_t size)
{
    const unsigned char *byte = (const unsigned char *)data;
    if (byte[0] < 0x80)
        return 1;
    size_t length = byte[0] < 0xC2 ? 0 : byte[0] < 0xE0 ? 2 : byte[0] < 0xF0 ? 3 : byte[0] < 0xF5 ? 4 : 0;
    if (!length || length > size)
        return 0;
    uint32_t point = byte[0] & (0xFFU >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if ((byte[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (byte[i] & 0x3F);
    }
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    return point < least[length] || point > 0x10FFFF || (point >= 0xD800 && point < 0xE000) ? 0 : length;
}

bool utf8_valid(const char *data, size_t size)
{
    for (size_t at = 0, length; at < size; at += length)
        if (!(length = utf8_character(data + at, size - at)))
            return false;
    return true;
}

void text_add_base64(Buffer *buffer, const void *data, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const unsigned char *byte = data;
    char *out = buffer_reserve(buffer, (size + 2) / 3 * 4);
    if (!out)
        return;
    for (size_t at = 0; at < size; at += 3) {
        size_t have = MIN(size - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < have; i++)
            group |= (uint32_t)byte[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *out++ = (char)(i <= have ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    buffer_commit(buffer, (size + 2) / 3 * 4);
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
    size_t row[LONGEST_WORD + 1], size = strlen(b);
    if (size > LONGEST_WORD || strlen(a) > LONGEST_WORD)
        return SIZE_MAX;
    for (size_t i = 0; i <= size; i++)
        row[i] = i;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= size; i++) {
            size_t replaced = diagonal + (ascii_lower(*a) != ascii_lower(b[i - 1]));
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
