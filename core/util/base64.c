#include "util/base64.h"

#include <string.h>

#define SPACES " \t\r\n"

static int digit_value(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + 26;
    if (c >= '0' && c <= '9')
        return c - '0' + 52;
    return c == '+' || c == '-' ? 62 : c == '/' || c == '_' ? 63 : -1;
}

bool base64_decode(Buffer *out, const char *text)
{
    char *bytes = buffer_reserve(out, strlen(text) / 4 * 3 + 2);
    size_t size = 0;
    unsigned group = 0, bits = 0;
    if (!bytes)
        return true; /* the buffer says that memory ran out */
    for (; *text && *text != '='; text++) {
        int value = digit_value(*text);
        if (value < 0 && !strchr(SPACES, *text))
            return false;
        if (value < 0)
            continue;
        group = (group << 6 | (unsigned)value) & 0xFFFF;
        if ((bits += 6) >= 8)
            bytes[size++] = (char)(group >> (bits -= 8));
    }
    buffer_commit(out, size);
    return bits != 6 && !text[strspn(text, "=" SPACES)];
}
