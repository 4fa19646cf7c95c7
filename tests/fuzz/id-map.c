/* /proc/self/uid_map: the input as it is, and then as the kernel would print its numbers. The id that root's sandbox
 * gets must exist, and be neither root's nor nobody's. */
#include "fuzz.h"

#include <stdio.h>

static const char *map;
#define io_read_setting(directory, path, text, size) snprintf(text, size, "%s", map)
#include "linux/identity.c"

SEEDS(SEED("0 0 4294967295\n"), SEED("0 1000 1\n1 100000 65534\n"), SEED("0 1 3\n1879048192 9 64\n"));

void fuzz(Input *input)
{
    map = input->text;
    spare_id("", (pid_t)input->size);

    AUTO_BUFFER Buffer printed = {0};
    LIST(uint64_t) edges = {0};
    for (char *at = (char *)input->text; *at;) {
        uint32_t first = (uint32_t)strtoul(at, &at, 10), outer = (uint32_t)strtoul(at, &at, 10);
        uint32_t count = (uint32_t)strtoul(at, &at, 10);
        if (!count || count > UINT32_MAX - first)
            break;
        buffer_format(&printed, "%10u %10u %10u\n", first, outer, count);
        LIST_ADD(input->arena, &edges, first);
        LIST_ADD(input->arena, &edges, first + count);
    }
    map = buffer_text(&printed);
    uint32_t id = spare_id("", (pid_t)input->size % 3);
    bool exists = false;
    for (size_t i = 0; i < edges.count; i += 2)
        exists |= id >= edges.items[i] && id < edges.items[i + 1];
    assert(!id || (exists && id != NOBODY));
}
