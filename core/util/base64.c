#include "util/base64.h"

#include <string.h>

#define SPACES " \t\r\n"

/* A table, since branches on digits cannot be predicted. */
static void fill_values(signed char values[static 256])
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    memset(values, -1, 256);
    for (int i = 0; digits[i]; i++)
        values[(unsigned char)digits[i]] = (signed char)i;
    values['-'] = values['+'];
    values['_'] = values['/'];
}

bool base64_decode(Buffer *out, const char *text)
{
    char *bytes = buffer_reserve(out, strlen(text) / 4 * 3 + 2);
    size_t size = 0;
    unsigned group = 0, bits = 0;
    if (!bytes)
        return true; /* the buffer says that memory ran out */
    signed char values[256];
    fill_values(values);
    for (; *text && *text != '='; text++) {
        signed char value = values[(unsigned char)*text];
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
